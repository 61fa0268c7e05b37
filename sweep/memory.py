"""Follow and project the jobs' memory, so that together they stay within what there is."""

import math
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from rlsched.profiler.jobs.counters import memory_use
from rlsched.profiler.system.machine import read_memory_room

from .groups import SeedGroup
from .job import SweepJob

_USABLE_SHARE = 0.97
# Readings come so often that jobs which each grew at this rate could not reach the limit between two.
_FASTEST_GROWTH_BYTES_PER_S = 2**30
_SHORTEST_INTERVAL_S = 0.1
_LONGEST_INTERVAL_S = 5.0
_YOUNG_S = 15.0  # While a job of unknown size is younger than this, there is a reading every second.
_MOST_BUSY_SHARE = 0.1  # of rlsched's own time
_SHORTEST_HORIZON_S = 60.0
_LEAST_GROWTH_BYTES_PER_S = 2**16  # Below this, it is others who fill the memory.
_SILENT_START_S = 5.0  # A job that reports no steps is taken to have loaded its libraries by then.


class _Reading(NamedTuple):
    at_s: float  # on the job's clock
    size_bytes: int
    has_begun: bool


class _Growth:
    """A _Growth holds the latest readings of one job."""

    def __init__(self) -> None:
        self.now = _Reading(0.0, 0, False)
        self._latest_rates = deque([0.0], maxlen=2)
        self._spaced: deque[_Reading] = deque(maxlen=3)  # far enough apart to span a cycle of updates

    def add(self, reading: _Reading) -> None:
        if reading.at_s > self.now.at_s:
            self._latest_rates.append(_rate(self.now, reading))
        self.now = reading
        spacing_s = max(0.5, reading.at_s / 10)
        if reading.has_begun and (not self._spaced or reading.at_s >= self._spaced[-1].at_s + spacing_s):
            self._spaced.append(reading)

    @property
    def latest_bytes_per_s(self) -> float:
        """How fast it is growing right now. One jump is no growth."""
        return min(self._latest_rates)

    @property
    def is_known(self) -> bool:
        return len(self._spaced) == self._spaced.maxlen

    @property
    def projected_bytes(self) -> float:
        """Its size if it keeps growing for as long again, or for a minute."""
        bytes_per_s = min(_rate(*pair) for pair in pairwise(self._spaced)) if self.is_known else 0.0
        return self.now.size_bytes + bytes_per_s * max(_SHORTEST_HORIZON_S, self.now.at_s)


def _rate(earlier: _Reading, later: _Reading) -> float:
    return max(0, later.size_bytes - earlier.size_bytes) / (later.at_s - earlier.at_s)


class MemoryWatch:
    """A MemoryWatch says how much memory each job is to be planned for, and which must give way.

    Until a job of some group has succeeded, its peak is unknown, and its growth is projected.
    """

    def __init__(self, most_bytes: int | None) -> None:
        self.most_bytes = most_bytes  # the user's limit
        self._growths: dict[SweepJob, _Growth] = {}
        self._peak_bytes: dict[SeedGroup, float] = {}
        self._projected_bytes: dict[SeedGroup, float] = {}
        self._first_guess_bytes: dict[str, float] = {}  # by script, for groups that have not run yet
        self._finished_bytes: dict[str, float] = {}  # by script, the largest peak of a job that succeeded
        self._retry_bytes: dict[SweepJob, float] = {}
        self._interval_s = 0.0
        self._due_at_s = 0.0
        self.limit_bytes = self._read_limit_bytes()

    def need_bytes(self, job: SweepJob) -> float:
        """Return the memory to keep for a job."""
        group = job.group
        profiled_bytes = group.summary.peak_memory_bytes if group.summary else 0
        guess_bytes = 0.0 if group.has_succeeded else self._first_guess_bytes.get(job.script, 0.0)
        return max(
            profiled_bytes,
            self._peak_bytes.get(group, 0.0),
            self._projected_bytes.get(group, guess_bytes),
            self._retry_bytes.get(job, 0.0),
        )

    def update(self, alive: Sequence[SweepJob]) -> bool:
        """Read the memory of the jobs that run or are paused if that is due, and return whether it was."""
        if time.monotonic() < self._due_at_s:
            return False
        began_s = time.thread_time()
        self._projected_bytes = {}
        for job in alive:
            self._read(job)
        self._guess_from_scripts(alive)
        self.limit_bytes = self._read_limit_bytes()
        headroom_s = (self.limit_bytes - self._total_bytes) / _FASTEST_GROWTH_BYTES_PER_S / max(1, len(alive))
        is_any_new = any(
            growth.now.at_s < _YOUNG_S and not job.group.has_succeeded
            for job, growth in self._growths.items()
        )
        longest_s = 1.0 if is_any_new else _LONGEST_INTERVAL_S
        affordable_s = (time.thread_time() - began_s) / _MOST_BUSY_SHARE
        self._interval_s = max(_SHORTEST_INTERVAL_S, affordable_s, min(longest_s, headroom_s))
        self._due_at_s = time.monotonic() + self._interval_s
        return True

    def job_to_restart(self) -> SweepJob | None:
        """Return the job that loses the least by starting again, if the jobs are about to pass the limit."""
        bytes_per_s = sum(growth.latest_bytes_per_s for growth in self._growths.values())
        is_growing = bytes_per_s > _LEAST_GROWTH_BYTES_PER_S
        is_near = self._total_bytes + 2 * self._interval_s * bytes_per_s > self.limit_bytes
        if len(self._growths) < 2 or not ((is_growing and is_near) or self.is_over_users_limit):
            return None
        by_age = sorted(self._growths, key=lambda job: self._growths[job].now.at_s)
        return next((job for job in by_age if not job.spec.pod.gang), None)

    @property
    def is_over_users_limit(self) -> bool:
        return self.most_bytes is not None and self._total_bytes > self.most_bytes

    def ask_more_room(self, job: SweepJob, *, was_killed: bool) -> None:
        """Plan a job's next attempt for twice its need, or for all the memory if the kernel killed it."""
        self._retry_bytes[job] = math.inf if was_killed else 2 * self.need_bytes(job)

    def forget(self, job: SweepJob) -> None:
        """Stop following a job that has ended. It is taken to have kept growing since the last reading."""
        if growth := self._growths.pop(job, None):
            unseen_s = max(0.0, (job.duration_s or 0.0) - growth.now.at_s)
            self._raise_peak(job.group, growth.now.size_bytes + growth.latest_bytes_per_s * unseen_s)
        if job.state == "done":
            self._projected_bytes.pop(job.group, None)
            peak_bytes = self._peak_bytes.get(job.group, 0.0)
            self._finished_bytes[job.script] = max(self._finished_bytes.get(job.script, 0.0), peak_bytes)
            self._first_guess_bytes[job.script] = self._finished_bytes[job.script]

    def _read(self, job: SweepJob) -> None:
        assert job.sampler
        process = job.sampler.job
        at_s = process.now_s()
        use = memory_use(process.processes())
        growth = self._growths.setdefault(job, _Growth())
        growth.add(_Reading(at_s, use.now_bytes, job.steps is not None or at_s > _SILENT_START_S))
        self._raise_peak(job.group, use.peak_bytes)
        # A job that is no larger than others of its script became is taken to end as they did.
        is_bounded = use.now_bytes <= self._finished_bytes.get(job.script, 0.0)
        if growth.is_known and not is_bounded and not job.group.has_succeeded:
            projected_bytes = self._projected_bytes.get(job.group, 0.0)
            self._projected_bytes[job.group] = max(projected_bytes, growth.projected_bytes)

    def _guess_from_scripts(self, alive: Sequence[SweepJob]) -> None:
        self._first_guess_bytes = dict(self._finished_bytes)
        for job in alive:
            size_bytes = self._projected_bytes.get(job.group, self._growths[job].now.size_bytes)
            self._first_guess_bytes[job.script] = max(
                self._first_guess_bytes.get(job.script, 0.0), size_bytes
            )

    def _raise_peak(self, group: SeedGroup, size_bytes: float) -> None:
        self._peak_bytes[group] = max(self._peak_bytes.get(group, 0.0), size_bytes)

    @property
    def _total_bytes(self) -> int:
        return sum(growth.now.size_bytes for growth in self._growths.values())

    def _read_limit_bytes(self) -> float:
        there_is_bytes = self._total_bytes + read_memory_room().free_bytes
        return _USABLE_SHARE * min(there_is_bytes, self.most_bytes or there_is_bytes)


def count_oom_kills() -> int:
    """Return how many processes the kernel has killed for lack of memory, in any cgroup."""
    with suppress(OSError, ValueError):
        words = Path("/proc/vmstat").read_text().split()
        return int(words[words.index("oom_kill") + 1])
    return 0
