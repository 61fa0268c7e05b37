"""The experiment behind `run`: profile a job's real run among other jobs, so that nothing starts twice.

The job is only read from. The kernel counts how long each thread waited for a CPU, and with that time taken
out, a job's use and rate are close to those alone.
"""

import statistics
from dataclasses import replace

from rlsched.common.api.job_profile import ProfileSpec

from ..jobs.counters import busiest_environment
from ..jobs.job import Job
from ..jobs.sampler import Interval, Sample, Sampler, SamplingPlan
from ..jobs.slices import Slice, mean_rate
from ..system.gpu import GpuWatch
from .gpu_reservation import gpu_as_seen
from .host_threads import pool_rule_as_seen
from .recording import Recording, SoloSlice
from .summary import summarise

_WARM_UP_S = 2.0
_PROFILED_S = 60.0  # counted from the first report
_LONGEST_PROFILED_S = 600.0  # for a job whose rate stays unknown
_SILENT_S = 10.0  # after this, a job that reports no steps is taken as it is
_FEWEST_SAMPLES = 3
_RESOURCES_INTERVAL_S = 4.0
# A slice in which the job queued for less than this share of the time needs little correction.
_CALM_QUEUED_SHARE = 0.15
_WARNING = (
    "It was watched among other jobs, and not probed, so predictions are less sure than after"
    " `rlsched profile`."
)


def light_plan(interval_s: float) -> SamplingPlan:
    """Return the plan for a job that is only followed: its steps, and its counters every `interval_s`."""
    return SamplingPlan(_WARM_UP_S, counters=Interval(interval_s, longest_s=10.0, budget_cores=0.004))


def is_settled(sampler: Sampler[Job]) -> bool:
    """Return whether a job has been seen for long enough that others can be admitted by its use.

    That needs only the warm-up's minimum, and no steady rate, since cores would stand idle meanwhile.
    """
    first = sampler.first_report
    settled_s = min(_SILENT_S, first.at_s + _WARM_UP_S) if first else _SILENT_S
    return sampler.job.now_s() >= settled_s


class PassiveProfiler:
    """A PassiveProfiler has a profile of a running job ready at any time, which improves as the job runs.

    Poll its `sampler`, and call `update` whenever that has read the counters.
    """

    def __init__(self, job: Job) -> None:
        self.sampler = Sampler(job, replace(light_plan(0.5), sample_history=120), GpuWatch())
        self._job = job
        self._recording = Recording(self.sampler)
        self._learning_seen_s: float | None = None
        self._resources_due_s = 0.0

    @property
    def is_complete(self) -> bool:
        """Return whether the profile is as good as it will get."""
        first = self.sampler.first_report
        if first is None or not self.knows_rate:
            return self._job.now_s() > _LONGEST_PROFILED_S
        return self._job.now_s() > first.at_s + _PROFILED_S

    @property
    def knows_rate(self) -> bool:
        return bool(self.sampler.slices)

    def update(self) -> None:
        """Ask for the costlier readings: often while the job is young, and as soon as learning begins."""
        sampler = self.sampler
        now_s = sampler.snapshot.at_s
        is_learning = sampler.warm_up.learning_from is not None
        if is_learning and self._learning_seen_s is None:
            self._learning_seen_s = now_s
            self._resources_due_s = now_s
            sampler.read_software()
        if now_s < self._resources_due_s or not sampler.samples:
            return
        self._resources_due_s = now_s + min(_RESOURCES_INTERVAL_S, now_s)
        sampler.read_memory()
        sampler.read_gpu(count_utilisation=is_learning)
        if is_learning:
            sampler.read_reservations()
        own_environment = busiest_environment(sampler.samples[-1].usage)
        self._recording.environment = {**self._job.command.environment, **own_environment}

    def spec(self) -> ProfileSpec | None:
        """Return the profile so far, if there is one. Unless `knows_rate`, its rate is a placeholder of 1."""
        sampler = self.sampler
        recording = self._recording
        if not sampler.memory:
            return None
        if sampler.first_report and self._learning_seen_s is not None:
            recording.startup_s = sampler.first_report.at_s
            recording.steady_from_s = self._steady_from_s(self._learning_seen_s)
        slices = self._typical_slices_alone()
        rate = mean_rate(slices) if slices else 1.0
        spread = statistics.pstdev(each.rate for each in slices) / rate if slices else 0.0
        usages = [sample.usage_alone for sample in self._typical_samples()]
        recording.solo = [
            SoloSlice(Slice(rate * usage.duration_s, usage.duration_s), usage, whole_cycles=True)
            for usage in usages
        ]
        recording.pool_rule = pool_rule_as_seen(recording)
        recording.training = sampler.training
        recording.gpu = gpu_as_seen(recording)
        recording.own_cpu_s = sampler.own_cpu_s
        recording.own_wall_s = self._job.now_s()
        return summarise(recording, [_WARNING], spread)

    def _steady_from_s(self, learning_seen_s: float) -> float:
        """Return the end of the warm-up, or the start of learning until memory has been read twice since.

        Two readings are the fewest that show growth, which admission needs as early as it can have it.
        """
        warm_s = self.sampler.warm_up.steady_from_s
        if warm_s is None or len([each for each in self.sampler.memory if each.at_s >= warm_s]) < 2:
            return learning_seen_s
        return warm_s

    def _typical_samples(self) -> list[Sample]:
        """Return the steady samples, or the later half of all while the job has not begun to learn."""
        samples = list(self.sampler.samples)
        if self._learning_seen_s is None:
            count = len(samples) // 2
        else:
            count = len([sample for sample in samples if sample.at_s >= self._recording.steady_from_s])
        return samples[-max(_FEWEST_SAMPLES, count) :]

    def _typical_slices_alone(self) -> list[Slice]:
        """Return the slices after the warm-up, or all until there is one, with the queueing taken out."""
        slices = self.sampler.steady_slices or list(self.sampler.slices)
        calm = [each for each in slices if each.queued_s < _CALM_QUEUED_SHARE * each.duration_s]
        if len(calm) > 1:
            slices = calm
        return [Slice(each.steps, each.duration_s - each.queued_s) for each in slices]
