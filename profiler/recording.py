"""Run the alternation of solo slices and probes, and keep what was seen."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from .counters import MemoryUse, Snapshot, Usage, busiest_environment, memory_use, take_snapshot
from .gpu import Device, gpu_in_use
from .job import Job, JobFinished
from .job_profile import Gpu, ProbeName
from .machine import usable_cpus
from .pace import Pacer, Slice, mean_rate
from .pressure import pressure, stressor_count
from .warm_up import warm_up

_SLICE_S = 1.0
# The share of a core that each kind of reading may cost. A large tree is read less often.
_SNAPSHOT_CORES = 0.004
_MEMORY_CORES = 0.002
# A rate that falls to this share of what it was means that learning has only now begun.
_SLOWDOWN = 0.6
_MAX_FRESH_STARTS = 2


@dataclass(frozen=True)
class SoloSlice:
    slice: Slice
    usage: Usage
    whole_cycles: bool


@dataclass(frozen=True)
class ProbeSlice:
    name: ProbeName
    cores: int
    slice: Slice
    usage: Usage
    after: int  # the index of the solo slice that came before


@dataclass
class Recording:
    startup_s: float = 0.0
    steady_from_s: float = 0.0
    steady_from_steps: float = 0.0
    solo: list[SoloSlice] = field(default_factory=list)
    probes: list[ProbeSlice] = field(default_factory=list)
    memory: list[tuple[float, MemoryUse]] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict, repr=False)
    gpu: Gpu | None = None
    own_cpu_s: float = 0.0
    own_wall_s: float = 0.0
    finished_early: bool = False

    @property
    def cores(self) -> float:
        return sum(s.usage.cpu_s for s in self.solo) / sum(s.usage.duration_s for s in self.solo)

    @property
    def largest_pool(self) -> int:
        """The most busy threads in any one process."""
        return typical_peak([max(s.usage.busy_threads()) for s in self.solo])

    @property
    def rate(self) -> float:
        """Slices cut before the job's cycle was known tend to end while it steps, which overstates it."""
        slices, whole = [s.slice for s in self.solo], [s.slice for s in self.solo if s.whole_cycles]
        enough = sum(s.duration_s for s in whole) > sum(s.duration_s for s in slices) / 3
        return mean_rate(whole if enough else slices)

    @property
    def rate_spread(self) -> float:
        return statistics.pstdev(s.slice.rate for s in self.solo) / self.rate


def typical_peak(counts: list[int]) -> int:
    """The upper quartile: it sees a pool that works only during updates, and not a passing helper."""
    return sorted(counts)[len(counts) * 3 // 4]


class Recorder:
    def __init__(
        self,
        job: Job,
        duration_s: float,
        patience_s: float,
        gpus_before: dict[int, Device],
        on_phase: Callable[[str], None],
    ):
        self._gpus_before = gpus_before
        self._duration_s = duration_s
        self._patience_s = patience_s
        self._on_phase = on_phase
        self._job = job
        self._pacer = Pacer(job, patience_s)
        self._recording = Recording(startup_s=self._pacer.mark.at_s)
        self._slice_s = self._shortest_s = min(_SLICE_S, duration_s / 12)
        self._memory_due_s = 0.0
        self._snapshot = self._take_snapshot()
        self._latest: SoloSlice

    def record(self) -> Recording:
        recording = self._recording
        try:
            for starts_left in range(_MAX_FRESH_STARTS, -1, -1):
                self._settle()
                end_s = max(
                    recording.startup_s + self._duration_s, recording.steady_from_s + self._duration_s / 2
                )
                if self._alternate(end_s, heed_slowdown=starts_left > 0):
                    break
            self._look_at_gpu()
        except JobFinished:
            recording.finished_early = True
        return recording

    def _settle(self) -> None:
        self._on_phase("warming up")
        recording = self._recording
        recording.solo.clear()
        recording.probes.clear()
        last = warm_up(self._job, self._solo, self._duration_s / 10, self._patience_s)
        recording.environment = busiest_environment(self._latest.usage)
        recording.steady_from_s = self._pacer.mark.at_s - last.duration_s
        recording.steady_from_steps = self._pacer.mark.steps - last.steps
        recording.solo.append(self._latest)
        self._look_at_gpu()

    def _look_at_gpu(self) -> None:
        pids = {process.pid for process in self._snapshot.processes}
        self._recording.gpu = gpu_in_use(pids, self._gpus_before) or self._recording.gpu

    def _alternate(self, end_s: float, heed_slowdown: bool) -> bool:
        """False if the job slowed down for good, so that what came before was not typical."""
        self._on_phase("measuring")
        recording = self._recording
        while not recording.probes or self._job.now_s() + 2 * self._latest.slice.duration_s < end_s:
            usual_rate = mean_rate([s.slice for s in recording.solo])
            self._probe("heavy" if len(recording.probes) % 2 else "light", end_s)
            slow = self._solo().rate < _SLOWDOWN * usual_rate
            recording.solo.append(self._latest)
            if slow and heed_slowdown and self._stays_below(_SLOWDOWN * usual_rate):
                return False
        return True

    def _stays_below(self, rate: float) -> bool:
        """Tells a lasting slowdown from a checkpoint or an evaluation."""
        for _ in range(2):
            slow = self._solo().rate < rate
            self._recording.solo.append(self._latest)
            if not slow:
                return False
        return True

    def _solo(self) -> Slice:
        cpu_s, wall_s = time.process_time(), time.monotonic()
        whole_cycles = self._pacer.knows_cycle
        piece = self._pacer.solo(self._slice_s)
        before, self._snapshot = self._snapshot, self._take_snapshot()
        self._latest = SoloSlice(piece, self._snapshot.since(before), whole_cycles)
        self._sample_memory()
        self._recording.own_cpu_s += time.process_time() - cpu_s
        self._recording.own_wall_s += time.monotonic() - wall_s
        return piece

    def _probe(self, name: ProbeName, end_s: float) -> None:
        """Press the job until it reports. If it all but stops, let go, and let it finish the slice alone."""
        recording, cpus = self._recording, usable_cpus()
        # A pool that is often idle still needs a core for each thread, or it would be pressed by itself.
        cores = min(len(cpus), max(recording.largest_pool, math.ceil(recording.cores - 0.15)))
        busy = [thread for _, thread in recording.solo[-1].usage.busy()]
        usual_s = min(s.slice.duration_s for s in recording.solo[-2:])
        longest_s = max(usual_s, min(2.2 * usual_s, end_s - self._job.now_s() - usual_s))
        with pressure(self._job, cpus[-cores:], stressor_count(name, cores), busy):
            end = self._pacer.wait(self._slice_s, self._job.now_s() + longest_s)
            pressed = self._take_snapshot()
        usage = pressed.since(self._snapshot)
        if end is None:
            lifted_s = self._job.now_s() - self._pacer.mark.at_s
            piece = self._pacer.close(self._pacer.finish(0, learn_cycle=False), lifted_s)
            pressed = self._take_snapshot()
        else:
            piece = self._pacer.close(end, math.inf)
        self._snapshot = pressed
        recording.probes.append(ProbeSlice(name, cores, piece, usage, len(recording.solo) - 1))

    def _take_snapshot(self) -> Snapshot:
        before_s = time.process_time()
        snapshot = take_snapshot(self._job)
        affordable_s = (time.process_time() - before_s) / _SNAPSHOT_CORES
        self._slice_s = max(self._shortest_s, min(affordable_s, self._duration_s / 6))
        return snapshot

    def _sample_memory(self) -> None:
        if (now_s := self._job.now_s()) >= self._memory_due_s:
            before_s = time.process_time()
            self._recording.memory.append((now_s, memory_use(self._snapshot.processes)))
            affordable_s = (time.process_time() - before_s) / _MEMORY_CORES
            self._memory_due_s = now_s + min(affordable_s, self._duration_s / 3)
