"""Profile a command, from its start to the finished JobProfile."""

import os
import statistics
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from rlsched.common.api.job_profile import JAX_PREALLOCATE, JobProfile, Role, profile_named
from rlsched.common.errors import InputError, JobError
from rlsched.common.files.disk import StrPath
from rlsched.common.files.schema import check_name

from ..jobs.attached import AttachedJob
from ..jobs.job import Command, Job
from ..jobs.running import JobFinished
from ..progress import OnProgress, Progress
from ..system.cgroups import find_cpu_cgroups
from ..system.gpu import GpuWatch, fit_together
from ..system.machine import require_linux, usable_cpus
from ..system.traffic import TrafficMeter
from .colocation import ColocationExperiment, GroupMember
from .gpu_reservation import gpu_as_seen, measure_need, without_reservation
from .host_threads import find_pool_rule, pool_rule_as_seen
from .probing import NO_PROBES, ProbeExperiment, Probing
from .recording import Recording
from .summary import summarise

DEFAULT_DURATION_S = 60.0
_ROUNDS_BESIDE_COPY = 12
# A job that waits for a CPU for more than this share of the time that it runs is not running alone.
_HELD_BACK_SHARE = 0.25
_BUSY_MACHINE_SHARE = 0.15  # of the CPUs, used by other programs
_NOTICEABLE_WAIT_SHARE = 0.1  # of the time in which it was measured


def default_patience_s(duration_s: float) -> float:
    """Return the start-up timeout that suits a measurement of this length."""
    return max(40.0, 2 * duration_s)


def profile(
    command: Sequence[StrPath | float],
    *,
    name: str,
    steps_regex: str | None = None,
    duration_s: float = DEFAULT_DURATION_S,
    startup_timeout_s: float | None = None,
    env: Mapping[str, StrPath | float] | None = None,
    restart: bool = True,
) -> JobProfile:
    """Run `command`, measure it for about `duration_s` from its first report, and stop it.

    The first group of `steps_regex` is the running step count; known frameworks need none. `env` adds to
    this process's environment. A job with a thread pool is started again, briefly, to see whether
    the pool follows the host's core count, and a job on a GPU is run beside a copy of itself, unless
    `restart` is false.

    Raises InputError if the command cannot be started or reports no steps, and JobError if it fails.
    """
    if isinstance(command, str):
        raise InputError("give the command as a list of arguments, such as ['python', 'train.py']")
    variables = {key: str(value) for key, value in (env or {}).items()}
    job = Command(name, tuple(map(str, command)), steps_regex, variables)
    return profile_command(job, duration_s, startup_timeout_s, restart)


def check_times(duration_s: float, startup_timeout_s: float | None) -> float:
    """Refuse times that are out of range, and return the longest wait for a step report."""
    patience_s = default_patience_s(duration_s) if startup_timeout_s is None else startup_timeout_s
    for what, seconds in (("the duration", duration_s), ("the start-up timeout", patience_s)):
        if not 1 <= seconds <= 86400:
            raise InputError(f"{what} must be from 1 to 86400 seconds, not {seconds:g}")
    return patience_s


def profile_command(
    command: Command,
    duration_s: float,
    startup_timeout_s: float | None = None,
    restart: bool = True,
    on_progress: OnProgress = lambda phase, fraction: None,
    role: Role | None = None,
    among_peers: bool = False,
) -> JobProfile:
    """Start a command, profile it, and stop it.

    A job that has a role in a distributed run is never started twice, since its peers would not take it back.
    With `among_peers`, they are being profiled too: it is not probed, and runs on until they are done.
    """
    require_linux()
    patience_s = check_times(duration_s, startup_timeout_s)
    check_name(command.name)
    progress = Progress(on_progress, duration_s)
    gpus = GpuWatch()
    meter = TrafficMeter(role) if role else None
    probing = NO_PROBES if among_peers else Probing()
    with Job(command, on_wait=progress.tick) as job:
        recording = ProbeExperiment(job, duration_s, patience_s, gpus, progress.enter, probing, meter).run()
        if among_peers:
            _let_run(job, duration_s / 3)
    may_restart = restart and role is None and recording.traffic is None
    recording.environment = {**os.environ, **command.env, **recording.environment}
    if may_restart:
        progress.enter("checking threads")
        recording.pool_rule = find_pool_rule(command, recording, progress.tick)
        recording.gpu = measure_need(command, recording, duration_s / 3, patience_s, progress.tick)
    else:
        _fill_in_as_seen(recording)
    gpu = recording.gpu
    has_cores_for_two = 2 * recording.cores <= len(usable_cpus())
    if gpu and may_restart and has_cores_for_two and fit_together([gpu, gpu], gpus.devices):
        progress.enter("sharing the GPU with a copy")
        self_retention = _retention_beside_copy(without_reservation(command), patience_s)
        recording.gpu = gpu.model_copy(update={"self_retention": self_retention})
    return _as_profile(command.name, recording, probing, meter)


def profile_process(
    pid: int,
    name: str,
    steps_regex: str | None,
    log: Path | None,
    duration_s: float,
    startup_timeout_s: float | None,
    on_progress: OnProgress,
    role: Role | None,
) -> JobProfile:
    """Profile a running process and its descendants, by reading alone."""
    require_linux()
    patience_s = check_times(duration_s, startup_timeout_s)
    check_name(name)
    progress = Progress(on_progress, duration_s)
    meter = TrafficMeter(role) if role else None
    with AttachedJob(pid, steps_regex, log, progress.tick) as job:
        gpus = GpuWatch(running=True)
        recording = ProbeExperiment(job, duration_s, patience_s, gpus, progress.enter, NO_PROBES, meter).run()
    recording.startup_s = 0.0
    _fill_in_as_seen(recording)
    return _as_profile(name, recording, NO_PROBES, meter)


def _fill_in_as_seen(recording: Recording) -> None:
    """Complete the recording of a job that may not be started again."""
    recording.pool_rule = pool_rule_as_seen(recording)
    recording.gpu = gpu_as_seen(recording)


def _as_profile(name: str, recording: Recording, probing: Probing, meter: TrafficMeter | None) -> JobProfile:
    return profile_named(name, summarise(recording, _warnings(recording, probing, meter)))


def _retention_beside_copy(command: Command, patience_s: float) -> float | None:
    """Return the job's retention beside a copy of itself, or None if two copies cannot run at once."""
    try:
        with ColocationExperiment(len(usable_cpus()), find_cpu_cgroups(), patience_s) as experiment:
            outcomes = experiment.measure([GroupMember(command)] * 2, _ROUNDS_BESIDE_COPY).outcomes
    except (InputError, JobError):  # for example, both want the same port
        return None
    return round(statistics.mean(outcome.retention for outcome in outcomes), 4)


def _let_run(job: Job, duration_s: float) -> None:
    """Go on reading the job's output for this long, or until it ends."""
    until_s = job.now_s() + duration_s
    with suppress(JobError, JobFinished):
        while job.next_report(until_s):
            pass


def _was_held_back(recording: Recording) -> bool:
    """Return whether the job queued for a CPU in its solo slices, and not only behind its own threads."""
    usages = [each.usage for each in recording.solo]
    cpus = len(usable_cpus())
    has_surplus_threads = any(sum(usage.busy_threads()) > cpus for usage in usages)
    if has_surplus_threads and recording.others_cpu_s <= _BUSY_MACHINE_SHARE * cpus * recording.own_wall_s:
        return False
    run_s = sum(usage.run_s for usage in usages)
    wait_s = sum(usage.wait_s for usage in usages)
    solo_s = sum(usage.duration_s for usage in usages)
    # A job that hardly runs waits a moment at each wake-up on any machine, which costs it nothing.
    matters = run_s > 1 or wait_s > _NOTICEABLE_WAIT_SHARE * solo_s
    return matters and wait_s > _HELD_BACK_SHARE * run_s


def _warnings(recording: Recording, probing: Probing, meter: TrafficMeter | None) -> list[str]:
    """Return the reasons to trust this profile less, for the user to read."""
    warnings = []
    if recording.finished_early:
        warnings.append("The job ended early, so its figures rest on fewer slices.")
    if recording.never_learned:
        warnings.append(
            "Stable-Baselines3 reported no update, so these may be the fast steps before learning begins."
            " Raise --startup-timeout, or lower learning_starts."
        )
    if _was_held_back(recording):
        warnings.append(
            "The job waited for a CPU, so other work or a CPU limit held it back. Profile it again on a"
            " quiet machine."
        )
    if recording.rate_spread > 0.5:
        warnings.append(
            "Its rate varied by more than half between slices. Check that the steps regex matches only the"
            " running total, or raise --duration."
        )
    if recording.pool_rule.follows_host is None:
        warnings.append(
            "Whether its threads follow the host's core count is unknown, so they are taken as fixed."
            " Set OMP_NUM_THREADS in the pod to be sure."
        )
    if len(recording.probes) < len(probing.names):
        warnings.append(
            "There was time for only one probe, or none, so predictions will be less sure."
            " Raise --duration, or make the job report more often."
        )
    if not probing.names:
        warnings.append(
            "It was not probed, so as not to disturb it or its peers, and predictions will be less sure."
        )
    if meter and recording.traffic is None:
        cause = meter.problem or "it exchanged nothing over TCP with another job"
        warnings.append(f"Its traffic is unknown: {cause}.")
    if recording.gpu and recording.gpu.reserved_share:
        warnings.append(
            f"JAX takes {recording.gpu.reserved_share:.0%} of any GPU's memory at its start."
            f" To share a GPU, set {JAX_PREALLOCATE}=false in the pod."
        )
    if recording.gpu and recording.gpu.utilisation is None:
        warnings.append("The GPU's driver does not say how busy the job keeps it.")
    if recording.gpu and recording.gpu.self_retention is None:
        warnings.append(
            "It was not run beside a copy of itself, so predictions for a shared GPU will be less sure. That"
            " needs cores and GPU memory for two, and no --no-restart."
        )
    return warnings
