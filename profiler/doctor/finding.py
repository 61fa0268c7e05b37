"""What the doctor reports."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    code: str
    evidence: str
    remedy: str
    gain: float | None = None  # how many times as fast the job is likely to be after the remedy


@dataclass(frozen=True)
class Diagnosis:
    findings: list[Finding]
    steps_per_s: float | None
    cpu_cores: float
    notes: list[str]  # what could not be looked at, and why
