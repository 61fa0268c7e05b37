"""The Sampler watches one running job, for `profile`, `doctor`, `tune`, `calibrate` and `run` alike.

It reads the job's step reports and cuts them into slices, applies the warm-up rule, and reads the kernel's
counters, memory and GPU as often as its plan allows. It never changes the job: the experiments decide when to
press or pause it, and how to summarise what the sampler holds.

There are two ways to drive it. A caller that has other things to do calls `poll` again and again, and the
sampler cuts slices and takes readings as they fall due. An experiment that must act between slices calls
`wait_for_first_report` and then `next_slice`, and asks for readings when they will not disturb it.
"""

import math
import time
from collections import deque
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

from rlsched.common.api.job_profile import Gpu, Training

from ..system.gpu import GpuWatch
from ..system.growth import GrowingProcesses, MappingSizes, read_reservations
from ..system.libraries import library_versions, loaded_runtimes
from ..system.machine import usable_cpus
from .counters import MemoryUse, Usage, memory_use, take_snapshot
from .description import settings_of, training_of
from .patience import wait_for_report
from .running import RunningJob
from .slices import Cycle, Slice
from .steps import Report
from .warm_up import WarmUp

# A job is active if it uses more CPU than this, or if it has more threads than this queueing for a CPU.
_IDLE_CORES = 0.005
_IDLE_QUEUED_CORES = 0.5
# However long a job queued, a slice is never taken to have been more than this many times faster alone.
_MOST_SPEEDUP_ALONE = 50
_PROCESSES_READ_FOR_RUNTIMES = 4

JobT_co = TypeVar("JobT_co", bound=RunningJob, covariant=True)


@dataclass(frozen=True)
class Interval:
    """An Interval says how often one kind of reading is taken.

    A reading of a large process tree costs more, so it is repeated later: late enough that it costs
    `budget_cores`, but within the two bounds.
    """

    shortest_s: float
    longest_s: float = math.inf
    budget_cores: float = math.inf

    def after(self, cost_s: float) -> float:
        """Return the time to leave after a reading that took this much CPU time."""
        return max(self.shortest_s, min(self.longest_s, cost_s / self.budget_cores))


_EVERY_SECOND = Interval(1.0)


@dataclass(frozen=True)
class SamplingPlan:
    """A SamplingPlan says what a Sampler reads, how often, and how much of it is retained."""

    warm_up_s: float  # the warm-up's minimum
    patience_s: float = math.inf  # the longest wait for a report, or for learning to begin
    slice_s: float = 1.0  # the shortest slice that `poll` cuts
    counters: Interval = _EVERY_SECOND
    memory: Interval | None = None
    gpu: Interval | None = None
    sample_history: int = 1  # how many of the latest slices and samples are retained
    report_history: int | None = 1  # the same for reports, with None for all of them
    report_spacing_s: float = 0.0  # reports that come closer together than this are thinned out


@dataclass(frozen=True)
class Sample:
    """A Sample holds what a job used between two readings of the kernel's counters."""

    at_s: float  # the time of the second reading
    usage: Usage
    cpus: int

    @cached_property
    def usage_alone(self) -> Usage:
        """Return an estimate of what the same work would have used with the machine to itself."""
        return self.usage.as_alone(self.cpus)


class MemorySample(NamedTuple):
    """A MemorySample holds a job's memory use at one time."""

    at_s: float
    use: MemoryUse


class Sampler(Generic[JobT_co]):
    """A Sampler reads one job and holds what it has read. All times are on the job's clock."""

    def __init__(self, job: JobT_co, plan: SamplingPlan, gpus: GpuWatch | None = None) -> None:
        self.job = job
        self.plan = plan
        self.gpus = gpus
        self.warm_up = WarmUp(plan.warm_up_s, plan.patience_s)

        self.first_report: Report | None = None
        self.reports: deque[Report] = deque(maxlen=plan.report_history)
        self.slices: deque[Slice] = deque(maxlen=plan.sample_history)
        self.slice_start = Report(0.0, 0.0)  # where the open slice began, once there is a first report
        self.cycle = Cycle()

        self.snapshot = take_snapshot(job)  # the latest
        self.samples: deque[Sample] = deque(maxlen=plan.sample_history)
        self.memory: list[MemorySample] = []
        self.reservations: list[MappingSizes] = []
        self.software: dict[str, str] = {}
        self.runtimes: set[str] = set()  # see `loaded_runtimes`
        self.own_cpu_s = 0.0  # spent on reading the counters

        self._settings: Training | None = None
        self._cpus = len(usable_cpus())
        self._counters_cost_s = 0.0
        self._memory_due_s = 0.0
        self._gpu_due_s = 0.0
        self._active_at_s = 0.0
        self._queued_s = 0.0  # lost in waiting for a CPU, up to the latest snapshot
        self._queued_share = 0.0  # of the latest sample
        self._queued_at_slice_start_s = 0.0
        self._unit_changes = 0
        self._steady_slice_count = 0
        self._steady_start: Report | None = None  # where the first slice after the warm-up began

    # Polling

    def poll(self, wait_until_s: float | None = None) -> bool:
        """Take in the job's reports and any readings that are due. Return whether the counters were read.

        With `wait_until_s`, first wait for a report, for a reading to fall due, or for that time, and raise
        JobFinished or JobError if the job ends. Without it, never wait or raise for the job's end.
        """
        counters_due_s = self.snapshot.at_s + self.counters_interval_s
        if wait_until_s is None:
            report = self.job.read()
        else:
            report = self.job.next_report(min(wait_until_s, counters_due_s))
        if report:
            self.add_report(report)
        now_s = self.job.now_s()
        self.warm_up.update(now_s, self.job.learning)
        if now_s < counters_due_s:
            return False
        self.read_counters()
        self.read_due_resources()
        return True

    def add_report(self, report: Report) -> None:
        """Take in a report, and cut a slice there if the open one is long enough."""
        self._retain(report)
        self._start_over_if_unit_changed(report)
        if self.first_report is None:
            self.first_report = report
            self._open_slice(report)
        elif self.job.learning is False:  # steps before the first update make no slice
            self._open_slice(report)
        elif report.at_s - self.slice_start.at_s >= self.plan.slice_s:
            self.cut_slice(report)

    # Waiting for slices

    def wait_for_first_report(self) -> Report:
        """Wait for the job's first report, which opens the first slice. Raise InputError if none comes."""
        report = wait_for_report(self.job, self.plan.patience_s, is_first=True)
        self.add_report(report)
        return report

    def next_slice(self, at_least_s: float) -> Slice:
        """Wait for the open slice to end, with the job running alone, and learn its cycle from that slice.

        Raise JobError if the job fails or stops reporting, and JobFinished if it ends.
        """
        reports = self._reports_to_slice_end(at_least_s)
        self.cycle.observe(reports)
        return self.cut_slice(reports[-1])

    def finish_shared_slice(self, shared_s: float) -> Slice:
        """End the open slice as soon as it can end. The job had neighbours for `shared_s` of it."""
        return self.cut_slice(self._reports_to_slice_end(0)[-1], shared_s)

    def wait_for_slice_end(self, at_least_s: float, deadline_s: float) -> Report | None:
        """Return the first report at which the open slice may be cut, or None at the deadline."""
        previous = self.job.last_report or self.slice_start
        while report := self.job.next_report(deadline_s):
            self._retain(report)
            if self._may_end_slice(previous, report, at_least_s):
                return report
            previous = report
        return None

    def cut_slice(self, end: Report, shared_s: float = 0.0) -> Slice:
        """End the open slice at this report, open the next there, and return the one that ended."""
        start = self.slice_start
        duration_s = end.at_s - start.at_s
        queued_s = self._queued_until(end.at_s) - self._queued_at_slice_start_s
        queued_s = min(max(0.0, queued_s), duration_s * (1 - 1 / _MOST_SPEEDUP_ALONE))
        ended = Slice(end.steps - start.steps, duration_s, min(shared_s, duration_s), queued_s)
        self.slices.append(ended)
        self._open_slice(end)
        if self.warm_up.steady_from_s is not None and start.at_s >= self.warm_up.steady_from_s:
            self._steady_slice_count += 1
            self._steady_start = self._steady_start or start
        return ended

    def restart_warm_up(self) -> None:
        """Begin the warm-up again from the open slice, since what came before proved not to be typical."""
        self.warm_up = WarmUp(self.plan.warm_up_s, self.plan.patience_s)
        self._steady_slice_count = 0
        self._steady_start = None
        self._open_slice(self.slice_start)

    def _start_over_if_unit_changed(self, report: Report) -> bool:
        """Forget the slices so far if the job's count now comes from a source that counts something else."""
        if self._unit_changes == self.job.counter.unit_changes:
            return False
        self._unit_changes = self.job.counter.unit_changes
        self.reports.clear()
        self.reports.append(report)
        self.slices.clear()
        self.cycle = Cycle()
        self.slice_start = report
        self.restart_warm_up()
        return True

    def _reports_to_slice_end(self, at_least_s: float) -> list[Report]:
        reports = [self.slice_start]
        while True:
            previous = self.job.last_report or self.slice_start
            report = wait_for_report(self.job, self.plan.patience_s, is_first=False)
            self._retain(report)
            if self._start_over_if_unit_changed(report):
                reports.clear()
            reports.append(report)
            if self._may_end_slice(previous, report, at_least_s):
                return reports

    def _may_end_slice(self, previous: Report, report: Report, at_least_s: float) -> bool:
        start = self.slice_start
        is_long_enough = report.steps > start.steps and report.at_s - start.at_s >= at_least_s
        return is_long_enough and self.cycle.ends_between(start, previous, report)

    def _open_slice(self, start: Report) -> None:
        self.slice_start = start
        self._queued_at_slice_start_s = self._queued_until(start.at_s)
        self.warm_up.update(start.at_s, self.job.learning, start)

    def _retain(self, report: Report) -> None:
        if len(self.reports) > 1 and report.at_s - self.reports[-2].at_s < self.plan.report_spacing_s:
            self.reports.pop()
        self.reports.append(report)

    # Readings

    @property
    def counters_interval_s(self) -> float:
        """Return the time to leave between readings of the counters, given what the last one cost."""
        return self.plan.counters.after(self._counters_cost_s)

    @property
    def has_read_memory(self) -> bool:
        """Return whether the memory was read along with the latest counters."""
        return bool(self.memory) and self.memory[-1].at_s == self.snapshot.at_s

    def read_counters(self) -> Usage:
        """Read the kernel's counters now, and return what the job has used since they were last read."""
        began_s = time.thread_time()
        earlier = self.snapshot
        self.snapshot = take_snapshot(self.job)
        self._counters_cost_s = time.thread_time() - began_s
        self.own_cpu_s += self._counters_cost_s
        usage = self.snapshot.since(earlier)
        if usage.duration_s <= 0:  # the job is paused, and so is its clock
            return usage
        self.samples.append(Sample(self.snapshot.at_s, usage, self._cpus))
        queued_s = usage.duration_s - usage.alone_s(self._cpus)
        self._queued_s += queued_s
        self._queued_share = queued_s / usage.duration_s
        is_starved = usage.wait_s > _IDLE_QUEUED_CORES * usage.duration_s or usage.has_thread_that_never_slept
        if usage.cores > _IDLE_CORES or is_starved or usage.read_bytes or usage.write_bytes:
            self._active_at_s = self.snapshot.at_s
        return usage

    def note_activity(self) -> None:
        """Count the job as active now, for work that the kernel's counters do not show."""
        self._active_at_s = self.job.now_s()

    def read_due_resources(self) -> None:
        """Read the memory and the GPU, each if the plan asks for it and it is due."""
        if self.plan.memory and self.snapshot.at_s >= self._memory_due_s:
            self.read_memory()
        if self.plan.gpu and self.snapshot.at_s >= self._gpu_due_s:
            self.read_gpu(count_utilisation=self.warm_up.is_over)

    def read_memory(self) -> None:
        """Read the memory of the processes in the latest snapshot."""
        began_s = time.thread_time()
        self.memory.append(MemorySample(self.snapshot.at_s, memory_use(self.snapshot.processes)))
        self._memory_due_s = self._next_due_s(self.plan.memory, time.thread_time() - began_s)

    def read_gpu(self, count_utilisation: bool = True) -> None:
        """Read the job's GPU memory, and how busy it keeps the GPU unless that is not yet typical."""
        began_s = time.thread_time()
        if self.gpus:
            self.gpus.sample(set(self.snapshot.pids), count_utilisation=count_utilisation)
        self._gpu_due_s = self._next_due_s(self.plan.gpu, time.thread_time() - began_s)

    def read_reservations(self, growers: GrowingProcesses | None = None) -> None:
        """Read how full the job's large memory mappings are: in every process, or in those that grow."""
        processes = self.snapshot.processes
        self.reservations.append(read_reservations(growers.among(processes) if growers else processes))

    def read_software(self) -> None:
        """Read the versions of the libraries that the job has loaded, and its framework's settings."""
        self.software |= library_versions(self.snapshot.processes)
        self.read_runtimes()
        if self._settings is None:
            self._settings = settings_of(self.job)

    def read_runtimes(self) -> None:
        """Read which libraries with thread pools the job's first few processes have loaded."""
        self.runtimes |= loaded_runtimes(self.snapshot.processes[:_PROCESSES_READ_FOR_RUNTIMES])

    def _next_due_s(self, interval: Interval | None, cost_s: float) -> float:
        return self.snapshot.at_s + interval.after(cost_s) if interval else math.inf

    # What the readings show

    @property
    def steady_slices(self) -> list[Slice]:
        """Return those of the retained slices that lie after the warm-up."""
        return list(self.slices)[-self._steady_slice_count :] if self._steady_slice_count else []

    @property
    def cores(self) -> float:
        """Return the cores that the job used in the latest sample."""
        return self.samples[-1].usage.cores if self.samples else 0.0

    @property
    def steps_per_s(self) -> float | None:
        """Return the job's mean rate since its warm-up, or until that is over, since it began to learn."""
        start = self._steady_start or self.warm_up.learning_from
        if start is None or self.slice_start.at_s <= start.at_s:
            return None
        return (self.slice_start.steps - start.steps) / (self.slice_start.at_s - start.at_s)

    @property
    def alone_s(self) -> float:
        """Return how long the job would have taken to come this far with the machine to itself."""
        now_s = self.job.now_s()
        return now_s - self._queued_until(now_s)

    @property
    def idle_s(self) -> float:
        """Return the time since the job last printed, used storage, or used or queued for a CPU."""
        return self.snapshot.at_s - max(self._active_at_s, self.job.last_output_s)

    @property
    def gpu(self) -> Gpu | None:
        return self.gpus.gpu if self.gpus else None

    @property
    def training(self) -> Training | None:
        """Return the framework's settings, with the steps and the reward so far."""
        return training_of(self.job, self._settings)

    def _queued_until(self, at_s: float) -> float:
        """Return the time lost in waiting for a CPU, carrying the latest sample's share on to `at_s`."""
        return self._queued_s + self._queued_share * (at_s - self.snapshot.at_s)
