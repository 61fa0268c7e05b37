"""An Examination holds all that was recorded about a job. The checks read nothing else."""

import statistics
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from rlsched.common.api.job_profile import Gpu, Machine, Training

from ..jobs.counters import Snapshot, Usage
from ..jobs.steps import Report
from ..system.growth import MappingSizes
from .stacks import Period, StackTimeline

# What a thread waits for, by part of the name of the kernel function in which it sleeps.
_BLOCKED_ON = {
    "nanosleep": "a timer",
    "futex": "a lock, a timer or another thread",
    "pipe": "a pipe",
    "unix_stream": "a local socket",
    "poll": "a socket, a pipe or a timer",
    "select": "a socket, a pipe or a timer",
    "sk_wait": "the network",
    "wait_woken": "the network or a terminal",
    "io_schedule": "storage",
    "folio_wait": "storage",
    "jbd2": "storage",
    "nfs": "a network file system",
    "rpc_wait": "a network file system",
    "do_wait": "a child process",
}


class ProcessInfo(NamedTuple):
    """A ProcessInfo describes one of the job's processes."""

    parent_pid: int
    command: tuple[str, ...]  # compared and searched, but never shown, since it may hold a secret
    program: str  # the name of its executable
    has_pool_library: bool  # it has loaded OpenMP or a BLAS
    has_array_library: bool  # it has loaded NumPy or a deep-learning framework


class Throttling(NamedTuple):
    """Throttling says how often the job's cgroup ran out of its CPU quota."""

    limit_cores: float
    share: float  # of the cgroup's periods


class SharedMemoryUse(NamedTuple):
    """SharedMemoryUse describes the job's /dev/shm when it was fullest."""

    size_bytes: int
    used_bytes: int
    used_by_job: bool
    ray_store_on_disk: bool


class ProbeResult(NamedTuple):
    """A ProbeResult says how the job fared while it shared its cores with a few busy processes."""

    retention: float  # the share of its speed that it kept
    cpu_retention: float  # the share of its CPU time that it kept
    stressors: int  # the number of busy processes
    cores: int


class WaitChannel(NamedTuple):
    """A WaitChannel is the kernel function in which the job's main thread was found asleep."""

    at_s: float
    function: str


class MemoryReading(NamedTuple):
    """A MemoryReading is the memory that all the job's processes used at one time."""

    at_s: float
    used_bytes: int


class SpeedReading(NamedTuple):
    """A SpeedReading says how fast one of the job's CPUs was at one time."""

    at_s: float
    speed: float  # only its ratio to other readings has a meaning


@dataclass
class Examination:
    """An Examination holds the readings of one job, and the figures that several checks derive from them.

    All times are on the job's clock. Most figures cover only the steady period, which follows the warm-up.
    """

    machine: Machine
    reports: list[Report] = field(default_factory=list)
    snapshots: list[Snapshot] = field(default_factory=list)
    steady_from_s: float = 0.0
    finished: bool = False  # the job ended while it was watched
    usual_silence_s: float = 0.0  # how long it may go without a report, by the length of its steps

    cpus: int = 1  # the number that it may run on
    processes: dict[int, ProcessInfo] = field(default_factory=dict)  # by process id
    thread_names: dict[int, str] = field(default_factory=dict)  # by thread id
    thread_settings: dict[str, str] = field(default_factory=dict)  # such as OMP_NUM_THREADS
    software: dict[str, str] = field(default_factory=dict)  # versions, by library
    training: Training | None = None
    last_lines: list[str] = field(default_factory=list)  # of its output

    stacks: StackTimeline = field(default_factory=StackTimeline)
    wait_channels: list[WaitChannel] = field(default_factory=list)
    peers: list[str] = field(default_factory=list)  # the remote ends of its connections
    neighbour_cores: float | None = None  # what other work used of its CPUs
    cpu_speeds: list[SpeedReading] = field(default_factory=list)
    throttling: Throttling | None = None
    probe: ProbeResult | None = None

    memory: list[MemoryReading] = field(default_factory=list)
    reservations: list[MappingSizes] = field(default_factory=list)
    memory_limit_bytes: int | None = None  # that of its cgroup
    shared_memory: SharedMemoryUse | None = None
    gpu: Gpu | None = None
    gpu_pids: set[int] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)  # what could not be examined, and why

    @property
    def end_s(self) -> float:
        """Return the time of the latest snapshot."""
        return self.snapshots[-1].at_s

    @property
    def steady_period(self) -> Period:
        """Return the time from the end of the warm-up to the latest snapshot."""
        return Period(self.steady_from_s, self.end_s)

    @cached_property
    def usage(self) -> Usage:
        """Return what the job used in the steady period, or from the start if it ended before that."""
        steady = (snapshot for snapshot in self.snapshots[:-1] if snapshot.at_s >= self.steady_from_s)
        return self.snapshots[-1].since(next(steady, self.snapshots[0]))

    @property
    def cores(self) -> float:
        """Return the mean number of cores that the job used."""
        return self.usage.cores

    @property
    def queued_cores(self) -> float:
        """Return the mean number of the job's threads that waited for a CPU."""
        return self.usage.wait_s / self.usage.duration_s

    @cached_property
    def cores_by_process(self) -> dict[int, float]:
        """Return the mean number of cores that each process used, by its id."""
        cores: defaultdict[int, float] = defaultdict(float)
        for thread, counters in self.usage.threads.items():
            cores[thread.pid] += counters.run_s / self.usage.duration_s
        return dict(cores)

    @property
    def gpu_utilisation(self) -> float | None:
        """Return the share of the time that the job kept its GPU busy, if it has one and that is known."""
        return self.gpu.utilisation if self.gpu else None

    @cached_property
    def steady_reports(self) -> list[Report]:
        """Return the reports of the steady period, or the last two if that period has fewer."""
        steady = [report for report in self.reports if report.at_s >= self.steady_from_s]
        return steady if len(steady) > 1 else self.reports[-2:]

    @cached_property
    def steps_per_s(self) -> float | None:
        """Return the job's speed, or None if it reported only once.

        A silence at the end lowers the speed only as far as it outlasts the longest earlier gap.
        """
        reports = self.steady_reports
        if len(reports) < 2:
            return None
        end_s = reports[-1].at_s
        if not self.finished:
            longest_gap_s = max(later.at_s - earlier.at_s for earlier, later in pairwise(reports))
            end_s = max(end_s, self.end_s - longest_gap_s)
        return (reports[-1].steps - reports[0].steps) / (end_s - reports[0].at_s)

    @property
    def mean_report_gap_s(self) -> float | None:
        """Return the mean time between two reports, or None if the job reported only once."""
        gaps_s = [later.at_s - earlier.at_s for earlier, later in pairwise(self.steady_reports)]
        return statistics.fmean(gaps_s) if gaps_s else None

    def cpu_s_at(self, at_s: float) -> float:
        """Return the CPU time that the job had used by this time, interpolated between two snapshots."""
        index = bisect_left(self.snapshots, at_s, key=lambda snapshot: snapshot.at_s)
        index = min(len(self.snapshots) - 1, max(1, index))
        before = self.snapshots[index - 1]
        after = self.snapshots[index]
        share = (at_s - before.at_s) / (after.at_s - before.at_s)
        return before.cpu_s + (after.cpu_s - before.cpu_s) * min(1, max(0, share))

    def usage_within(self, period: Period) -> Usage | None:
        """Return what the job used in this period, or None if it holds fewer than two snapshots."""
        inside = [snapshot for snapshot in self.snapshots if period.includes(snapshot.at_s)]
        return inside[-1].since(inside[0]) if len(inside) > 1 else None

    def blocked_on(self, periods: Sequence[Period]) -> str | None:
        """Return what the job most often waited for in these periods, in words if the cause is known."""
        counts = Counter(
            channel.function
            for channel in self.wait_channels
            if any(period.includes(channel.at_s) for period in periods)
        )
        if not counts:
            return None
        function = max(counts, key=counts.__getitem__)
        return next((words for part, words in _BLOCKED_ON.items() if part in function), function)
