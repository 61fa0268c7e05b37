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
    unknown: list[str]  # what could not be looked at, and why


def size(size_bytes: float) -> str:
    return f"{size_bytes / 2**30:,.1f} GiB" if size_bytes >= 2**30 else f"{size_bytes / 2**20:,.0f} MiB"


def span(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:,.0f} hours"
