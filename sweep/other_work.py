"""Measure the CPU that everything but this sweep uses."""

import time
from collections import deque
from contextlib import suppress
from typing import NamedTuple

import psutil

from rlsched.profiler.jobs.sampler import Interval
from rlsched.profiler.system.machine import busy_cpu_s, usable_cpus

_FIRST_PERIOD_S = 0.2
_INTERVAL = Interval(1.0, longest_s=10.0, budget_cores=0.003)
_NOTICEABLE_CORES = 0.4


class _Reading(NamedTuple):
    at_s: float
    others_cpu_s: float


class OtherWork:
    """OtherWork holds the cores that other programs keep from the sweep. A short burst does not count."""

    def __init__(self, cpus: float) -> None:
        self.cores = 0.0
        # Under a CPU limit, other work first fills the CPUs that ours may not use.
        self._spare_cores = len(usable_cpus()) - cpus
        self._recent_cores: deque[float] = deque(maxlen=2)
        self._last = _read()
        self._due_at_s = self._last.at_s + _FIRST_PERIOD_S

    def wait_for_first_reading(self) -> None:
        """Measure for a moment, so that the first jobs do not start blindly."""
        time.sleep(max(0.0, self._due_at_s - time.monotonic()))
        self.update()

    def update(self) -> bool:
        """Measure if that is due, and return whether `cores` has changed."""
        if time.monotonic() < self._due_at_s:
            return False
        began_s = time.thread_time()
        earlier = self._last
        self._last = _read()
        self._due_at_s = self._last.at_s + _INTERVAL.after(time.thread_time() - began_s)
        used_cores = (self._last.others_cpu_s - earlier.others_cpu_s) / (self._last.at_s - earlier.at_s)
        self._recent_cores.append(used_cores - self._spare_cores)
        cores = min(self._recent_cores)
        if cores < _NOTICEABLE_CORES:
            cores = 0.0
        if cores == self.cores or (cores and abs(cores - self.cores) < _NOTICEABLE_CORES):
            return False
        self.cores = cores
        return True


def _read() -> _Reading:
    own = psutil.Process()
    own_cpu_s = 0.0
    for process in (own, *own.children(recursive=True)):
        with suppress(psutil.Error):
            times = process.cpu_times()
            own_cpu_s += times.user + times.system + times.children_user + times.children_system
    return _Reading(time.monotonic(), busy_cpu_s() - own_cpu_s)
