"""These functions name, save and print the profiles that `profile` and `estimate` make."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from rlsched.common.files.disk import is_stream
from rlsched.common.formatting import show_bytes, show_rate

from .terminal import print_line, print_notice, print_table

if TYPE_CHECKING:
    from rlsched.profiler import JobProfile

_MAX_PRINTED_IN_FULL = 3  # more profiles than this get one row each
_THREAD_POLICIES = {True: "follow the host's cores", False: "fixed", None: "taken as fixed"}

ProfileFile = Annotated[
    Path, Option("--output", "-o", metavar="FILE", help="The file to write the profile to.")
]
ProfileName = Annotated[str | None, Option(help="The profile's name.", show_default="from the file's")]


def profile_name(output: Path, name: str | None) -> str:
    """Return `--name` if it was given, or else a Kubernetes name made from the output file's."""
    from rlsched.common.files.schema import as_name

    return as_name(output.stem) if name is None else name


def save_and_print(profiles: "Sequence[JobProfile]", output: Path | None) -> None:
    """Write the profiles to `output`, if there is one, and print their warnings and a summary."""
    from rlsched.common.api.job_profile import save_profiles

    if output:
        save_profiles(profiles, output)
    _print_warnings(profiles)
    if output and is_stream(output):  # a summary would spoil the YAML on standard output
        return
    if len(profiles) > _MAX_PRINTED_IN_FULL:
        print_table(("profile", "steps/s", "cores", "memory"), map(_summary_row, profiles))
    else:
        for profile in profiles:
            rows = [*_job_rows(profile), *_communication_rows(profile), *_sharing_rows(profile)]
            print_table((profile.name, ""), rows)
    if output:
        print_line(f"Wrote {output}")


def _print_warnings(profiles: "Sequence[JobProfile]") -> None:
    """Print each distinct warning once. Among several profiles, say which ones it is about."""
    names_by_warning: dict[str, list[str]] = {}
    for profile in profiles:
        for warning in profile.spec.warnings:
            names_by_warning.setdefault(warning, []).append(profile.name)
    for warning, names in names_by_warning.items():
        if len(profiles) == 1:
            print_notice("warning", warning)
        elif len(names) == 1:
            print_notice("warning", f"{names[0]}: {warning}")
        else:
            print_notice("warning", f"{names[0]} and {len(names) - 1} more: {warning}")


def _summary_row(profile: "JobProfile") -> list[str]:
    spec = profile.spec
    memory = show_bytes(spec.memory.most_bytes)
    return [profile.name, show_rate(spec.steps_per_s), f"{spec.cpu.cores:.2f}", memory]


def _job_rows(profile: "JobProfile") -> Iterator[list[str]]:
    """Yield the rows that say what the job is, how fast it runs alone, and what it uses."""
    spec = profile.spec
    training = spec.training
    if training:
        words = (training.framework, training.algorithm, training.environment)
        yield ["job", " ".join(word for word in words if word)]
    speed = f"{show_rate(spec.steps_per_s)} steps/s"
    if spec.estimation:
        low = show_rate(spec.estimation.low_steps_per_s)
        high = show_rate(spec.estimation.high_steps_per_s)
        speed += f", estimated (90% interval {low} to {high})"
    yield ["speed", speed]
    yield ["CPU", f"{spec.cpu.cores:.2f} cores"]
    yield ["threads", f"{spec.threads.busy} busy, {_THREAD_POLICIES[spec.threads.follow_host]}"]
    yield ["memory", f"{show_bytes(spec.memory.peak_bytes)} at its peak"]
    if spec.memory.projected_peak_bytes:
        yield ["projected memory", f"{show_bytes(spec.memory.projected_peak_bytes)} once its buffer is full"]
    if training and training.steps is not None and training.reward is not None:
        yield ["reward", f"{training.reward:,.5g} after {training.steps:,} steps"]


def _communication_rows(profile: "JobProfile") -> Iterator[list[str]]:
    """Yield the rows about what actors and learner exchange, and how long each waits on the chain."""
    spec = profile.spec
    if spec.traffic:
        rollouts = _megabytes_per_s(spec.traffic.rollout_bytes_per_s)
        weights = _megabytes_per_s(spec.traffic.weight_bytes_per_s)
        yield ["traffic", f"{rollouts} of rollouts, {weights} of weights"]
    for group in spec.chain or ():
        label = f"{group.members} {group.role}s" if group.members > 1 else group.role
        rate = f"{group.rollouts_per_s:,.3g} rollouts/s, {_megabytes_per_s(group.rollout_bytes_per_s)}"
        awaited = f"room, {group.weight_wait_share:.0%} for weights" if group.role == "actor" else "rollouts"
        yield [label, f"{rate}; waits {group.rollout_wait_share:.0%} of the time for {awaited}"]


def _sharing_rows(profile: "JobProfile") -> Iterator[list[str]]:
    """Yield the rows about the job's GPU, and the speed that it keeps when it shares a GPU or its cores."""
    gpu = profile.spec.gpu
    if gpu:
        busy = "" if gpu.utilisation is None else f", busy {gpu.utilisation:.0%} of the time"
        yield ["GPU", f"{show_bytes(gpu.memory_bytes)} on {gpu.model}{busy}"]
        if gpu.self_retention is not None:
            yield ["beside a copy", f"keeps {gpu.self_retention:.0%} of its speed"]
    for probe in profile.spec.probes:
        conditions = f"busy processes: {probe.stressors}, cores: {probe.cores}"
        yield [f"{probe.name} pressure", f"keeps {probe.retention:.0%} of its speed ({conditions})"]


def _megabytes_per_s(bytes_per_s: float) -> str:
    return f"{bytes_per_s / 1e6:.3g} MB/s"
