"""How the commands that make a profile name it, write it and show it."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from .terminal import complain, print_table, say, steps_per_s

if TYPE_CHECKING:
    from rlsched.profiler import JobProfile

ProfileFile = Annotated[Path, Option("--output", "-o", metavar="FILE", help="Where to write the JobProfile.")]
ProfileName = Annotated[str | None, Option(help="The profile's name.", show_default="from the file's")]


def name_for(output: Path, name: str | None) -> str:
    return (re.sub(r"[^a-z0-9]+", "-", output.stem.lower()).strip("-") or "job") if name is None else name


def deliver(profile: "JobProfile", output: Path) -> None:
    profile.save(output)
    for warning in profile.spec.warnings:
        complain("warning", warning)
    if output.is_file() and not str(output).startswith("/dev/"):  # else the profile is the output
        _show(profile)
        say(f"Wrote {output}")


def _show(profile: "JobProfile") -> None:
    spec = profile.spec
    policy = {True: "follow the host's cores", False: "fixed", None: "taken as fixed"}
    speed = f"{steps_per_s(spec.steps_per_s)} steps/s"
    if estimation := spec.estimation:
        low, high = steps_per_s(estimation.low_steps_per_s), steps_per_s(estimation.high_steps_per_s)
        speed += f", estimated (90% interval {low} to {high})"
    rows = [
        ("speed", speed),
        ("CPU", f"{spec.cpu.cores:.2f} cores"),
        ("threads", f"{spec.threads.busy} busy, {policy[spec.threads.follow_host]}"),
        ("memory", f"{spec.memory.peak_bytes / 2**20:,.0f} MiB at its peak"),
    ]
    if gpu := spec.gpu:
        rows.append(("GPU", f"{gpu.memory_bytes / 2**20:,.0f} MiB on {gpu.model}"))
        if gpu.self_retention is not None:
            rows.append(("beside a copy", f"keeps {gpu.self_retention:.0%} of its speed"))
    rows += [
        (
            f"{p.name} pressure",
            f"keeps {p.retention:.0%} of its speed (stressors: {p.stressors}, cores: {p.cores})",
        )
        for p in spec.probes
    ]
    print_table((profile.name, ""), rows)
