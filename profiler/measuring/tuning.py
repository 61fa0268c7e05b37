"""The experiment behind `tune`: try a job's thread settings, alone and under pressure, and choose one."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace

from rlsched.common.api.job_profile import Memory
from rlsched.common.errors import InputError, JobError
from rlsched.common.formatting import rounded

from ..jobs.job import Command, Job
from ..progress import OnProgress, Progress
from ..system.cgroups import CpuCgroups, find_cpu_cgroups
from ..system.gpu import GpuWatch
from ..system.machine import usable_cpus
from .measure import check_times
from .probing import ProbeExperiment, Probing
from .recording import Recording
from .summary import summarise
from .thread_variables import COUNT_VARIABLES, PASSIVE, thread_count_variables

# Trials follow one another, and a machine drifts by up to this much meanwhile.
_DRIFT = 0.15


@dataclass(frozen=True)
class Trial:
    """A Trial holds what a job did with one set of thread settings, alone and beside a busy process."""

    env: Mapping[str, str]  # what was set, beyond the job's own
    threads: int  # the most that were busy in one process
    busy_threads: int
    cpu_cores: float
    alone_steps_per_s: float
    pressed_steps_per_s: float
    pressed_is_bound: bool  # it reported too rarely to tell, and made at most that many
    pressed_on_cores: int
    memory: Memory

    @property
    def label(self) -> str:
        return _label(self.env)

    @property
    def merit(self) -> float:
        """Return the geometric mean of the two rates, since a pod is sometimes alone and sometimes not."""
        return math.sqrt(self.alone_steps_per_s * self.pressed_steps_per_s)


@dataclass(frozen=True)
class Tuning:
    """A Tuning holds all the trials of a job, and the one that is advised."""

    trials: list[Trial]  # the job as it is comes first
    best: Trial
    notes: list[str]

    @property
    def gain_alone(self) -> float:
        return self.best.alone_steps_per_s / self.trials[0].alone_steps_per_s

    @property
    def gain_pressed(self) -> float:
        return self.best.pressed_steps_per_s / self.trials[0].pressed_steps_per_s


def tune(
    command: Command, duration_s: float, startup_timeout_s: float | None, on_progress: OnProgress
) -> Tuning:
    """Try the job as it is, with a passive wait policy, and with more and more threads while those help.

    Each trial starts the job afresh, and lasts about `duration_s`.
    """
    patience_s = check_times(duration_s, startup_timeout_s)
    cpus = len(usable_cpus())
    cgroups = find_cpu_cgroups()
    notes = [] if cgroups else ["Without the right to make a cgroup, pressure is milder than between pods."]

    def run_trial(env: Mapping[str, str], least_cores: int) -> Trial:
        progress = Progress(
            lambda phase, fraction: on_progress(f"{_label(env)}: {phase}", fraction), duration_s
        )
        variant = replace(command, env={**command.env, **env})
        return _trial(env, _record(variant, duration_s, patience_s, least_cores, cgroups, progress))

    present = run_trial({}, min(2, cpus))
    trials = [present]

    def add_trial(env: Mapping[str, str]) -> Trial | None:
        try:
            trials.append(run_trial(env, present.pressed_on_cores))
        except (InputError, JobError) as error:
            warnings.warn(f"with {_label(env)}, {error}", stacklevel=2)
            return None
        return trials[-1]

    is_passive = command.environment.get("OMP_WAIT_POLICY", "").upper() == "PASSIVE"
    if present.threads > 1 and not is_passive:
        add_trial(PASSIVE)
    with_fewer: Trial | None = None
    for power in range(cpus.bit_length()):
        count = 2**power
        env = thread_count_variables(count)
        trial = present if count == present.threads else add_trial(env)
        if trial and trial is not present:
            if trial.threads == present.threads:
                notes.append(
                    f"OMP_NUM_THREADS has no effect on it: it keeps {present.threads} busy in a process."
                )
                trials.pop()
                break
            if count > 1 and not is_passive:
                add_trial(env | PASSIVE)
        if trial and with_fewer and trial.alone_steps_per_s < (1 + _DRIFT) * with_fewer.alone_steps_per_s:
            break  # more threads will not help
        with_fewer = trial
    if present.pressed_is_bound:
        notes.append(
            "It reports rarely, so its speed under pressure is an upper bound, and the gain may be more."
        )
    return Tuning(trials, choose(trials), notes)


def _label(env: Mapping[str, str]) -> str:
    return " ".join(f"{name}={value}" for name, value in env.items() if name.startswith("OMP")) or "as it is"


def _record(
    command: Command,
    duration_s: float,
    patience_s: float,
    least_cores: int,
    cgroups: CpuCgroups | None,
    progress: Progress,
) -> Recording:
    """Run one trial.

    In a cgroup of its own, the job weighs as much as each busy process, as pods with equal requests do.
    """
    probing = Probing(("light",), least_cores, longest_slices=8, overrun_s=2 * duration_s)
    gpus = GpuWatch()
    with Job(command, cgroup=cgroups.new_path() if cgroups else None, on_wait=progress.tick) as job:
        recording = ProbeExperiment(job, duration_s, patience_s, gpus, progress.enter, probing).run()
    if not recording.probes:
        raise InputError(
            f"{command.name} ended before it could be put under pressure: give it more steps to run"
        )
    return recording


def _trial(env: Mapping[str, str], recording: Recording) -> Trial:
    spec = summarise(recording)
    slices = [probe.slice for probe in recording.probes]
    (probe,) = spec.probes
    assert spec.steps_per_s, "a profile with probes has a rate"
    # Steps made once the pressure was lifted are told from the others only by the rate alone, which drifts.
    resolution = _DRIFT * sum(s.duration_s - s.shared_s for s in slices) / sum(s.shared_s for s in slices)
    retention = min(1.0, max(probe.retention, resolution, 1e-4))
    return Trial(
        env=env,
        threads=spec.threads.largest_pool,
        busy_threads=spec.threads.busy,
        cpu_cores=spec.cpu.cores,
        alone_steps_per_s=spec.steps_per_s,
        pressed_steps_per_s=rounded(retention * spec.steps_per_s),
        pressed_is_bound=resolution > probe.retention,
        pressed_on_cores=probe.cores,
        memory=spec.memory,
    )


def choose(trials: list[Trial]) -> Trial:
    """Return the cheapest trial of those level with the best, or the job as it is if that costs no more."""
    best_merit = max(trial.merit for trial in trials)
    level = [trial for trial in trials if trial.merit * (1 + _DRIFT) >= best_merit]
    # A pool that sleeps can look like one thread, but it still grows with the node unless its size is set.
    cheapest = min(level, key=lambda t: (t.threads, COUNT_VARIABLES[0] not in t.env, t.cpu_cores))
    present = trials[0]
    # Alone, a job that mostly waits uses little CPU with any pool. Beside others, they spin.
    costs_no_more = present.threads <= cheapest.threads and present.cpu_cores < cheapest.cpu_cores + 0.3
    return present if present in level and costs_no_more else cheapest
