"""Profile a command, from its start to the finished JobProfile."""

import math
import os
import statistics
import time
from collections.abc import Callable, Mapping, Sequence

from .cgroups import find_cpu_cgroups
from .colocation import Bench, Entrant
from .errors import InputError, JobError
from .gpu import fit_together, read_devices
from .host_threads import threads_follow_host
from .job import Command, Job
from .job_profile import Gpu, JobProfile, ProfileMetadata
from .machine import usable_cpus
from .recording import Recorder, Recording
from .schema import check_name
from .summary import summarise

DEFAULT_DURATION_S = 60.0
_TWIN_ROUNDS = 12
OnProgress = Callable[[str, float], None]


def default_patience_s(duration_s: float) -> float:
    return max(40.0, 2 * duration_s)


def profile(
    command: Sequence[str],
    *,
    name: str,
    steps_regex: str | None = None,
    duration_s: float = DEFAULT_DURATION_S,
    startup_timeout_s: float | None = None,
    env: Mapping[str, str] | None = None,
    restart: bool = True,
) -> JobProfile:
    """Run `command`, measure it for about `duration_s` from its first report, and stop it.

    The first group of `steps_regex` is the running step count; Stable-Baselines3 needs none. `env` adds to
    this process's environment. A job with a thread pool is started a second time, briefly, to see whether
    the pool follows the host's core count, and a job on a GPU is run beside a copy of itself, unless
    `restart` is false.

    Raises InputError if the command cannot be started or reports no steps, and JobError if it fails.
    """
    if isinstance(command, str):
        raise InputError("give the command as a list of arguments, such as ['python', 'train.py']")
    job = Command(name, tuple(map(os.fspath, command)), steps_regex, env or {})
    return profile_command(job, duration_s, startup_timeout_s, restart)


def profile_command(
    command: Command,
    duration_s: float,
    startup_timeout_s: float | None = None,
    restart: bool = True,
    on_progress: OnProgress = lambda phase, fraction: None,
) -> JobProfile:
    patience_s = default_patience_s(duration_s) if startup_timeout_s is None else startup_timeout_s
    for what, seconds in (("the duration", duration_s), ("the start-up timeout", patience_s)):
        if not 1 <= seconds <= 86400:
            raise InputError(f"{what} must be from 1 to 86400 seconds, not {seconds:g}")
    if not command.argv:
        raise InputError("no command to profile: give it after --, as in `-- python train.py`")
    check_name(command.name)
    usable_cpus()

    progress = _Progress(on_progress, duration_s)
    devices = read_devices()
    with Job(command, on_wait=progress.tick) as job:
        recording = Recorder(job, duration_s, patience_s, devices, progress.enter).record()
    if not recording.solo:
        raise InputError(
            f"{command.name} ended after {job.now_s():.1f} s, before its rate could be measured:"
            f" give it more steps to run, or make it report more often.{job.counter.last_output()}"
        )
    progress.enter("checking threads")
    follow_host = threads_follow_host(command, recording, restart, progress.tick)
    gpu = recording.gpu
    if gpu and restart and 2 * recording.cores <= len(usable_cpus()) and fit_together([gpu, gpu], devices):
        progress.enter("sharing the GPU with a copy")
        gpu = gpu.model_copy(update={"self_retention": _retention_beside_copy(command, patience_s)})
    warnings = _warnings(recording, job.counter.learning is False, follow_host, gpu)
    environment = {**os.environ, **command.env, **recording.environment}
    return JobProfile(
        api_version="rlsched.io/v1",
        kind="JobProfile",
        metadata=ProfileMetadata(name=command.name),
        spec=summarise(recording, follow_host, gpu, environment, warnings),
    )


def _retention_beside_copy(command: Command, patience_s: float) -> float | None:
    try:
        with Bench(len(usable_cpus()), find_cpu_cgroups(), patience_s) as bench:
            outcomes = bench.measure([Entrant(command)] * 2, _TWIN_ROUNDS).outcomes
    except (InputError, JobError):  # the copies want one port, say
        return None
    return round(statistics.mean(outcome.retention for outcome in outcomes), 4)


def _warnings(
    recording: Recording, never_learned: bool, follow_host: bool | None, gpu: Gpu | None
) -> list[str]:
    threads = [thread for s in recording.solo for thread in s.usage.threads.values()]
    fits = all(sum(s.usage.busy_threads()) <= len(usable_cpus()) for s in recording.solo)
    crowded = fits and sum(t.wait_s for t in threads) > 0.25 * sum(t.run_s for t in threads) > 0.25
    observed = {
        "The job ended early, so its figures rest on fewer slices.": recording.finished_early,
        "Stable-Baselines3 reported no update, so these may be the fast steps before learning begins."
        " Raise --startup-timeout, or lower learning_starts.": never_learned,
        "The job waited for a CPU although it had cores enough, so other work or a CPU limit held it back."
        " Profile it again on a quiet machine.": crowded,
        "Its rate varied by more than half between slices. Check that the steps regex matches only the"
        " running total, or raise --duration.": recording.rate_spread > 0.5,
        "Whether its threads follow the host's core count is unknown, so they are taken as fixed."
        " Set OMP_NUM_THREADS in the pod to be sure.": follow_host is None,
        "There was time for only one probe, or none, so predictions will be less sure."
        " Raise --duration, or make the job report more often.": len(recording.probes) < 2,
        "It was not run beside a copy of itself, so predictions for a shared GPU will be less sure. That"
        " needs --restart, and cores and GPU memory for two.": gpu is not None and gpu.self_retention is None,
    }
    return [warning for warning, applies in observed.items() if applies]


class _Progress:
    """Passes on the phase and the share of the time that has gone, at most once a second."""

    def __init__(self, on_progress: OnProgress, duration_s: float) -> None:
        self._on_progress = on_progress
        self._duration_s = duration_s
        self._phase = "waiting for the first step count"
        self._began = math.inf
        self._due = 0.0

    def enter(self, phase: str) -> None:
        self._phase = phase
        self._began = min(self._began, time.monotonic())

    def tick(self) -> None:
        if (now := time.monotonic()) >= self._due:
            self._due = now + 1
            self._on_progress(self._phase, min(0.99, max(0.0, now - self._began) / self._duration_s))
