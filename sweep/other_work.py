"""Measure the CPU that everything but this sweep uses, and leave other sweeps their share.

A sweep that wants more cores binds a socket of no file, which others see listed. Nothing is sent through it,
and it goes when its process does.
"""

import os
import secrets
import socket
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from rlsched.profiler.jobs.sampler import Interval
from rlsched.profiler.system.machine import busy_cpu_s, own_cgroups, usable_cpus
from rlsched.profiler.system.process_tree import descendants

from .specs import digest_of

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
        self._cpus = cpus
        limited_by = [os.environ.get("SLURM_JOB_ID"), *map(str, own_cgroups())] if self._spare_cores else []
        self._claim_prefix = f"rlsched-sweep-{digest_of(usable_cpus(), limited_by)}-"
        self._claim: socket.socket | None = None
        self._recent_cores: deque[float] = deque(maxlen=2)
        self._last = _read()
        self._due_at_s = self._last.at_s + _FIRST_PERIOD_S

    def claim_share(self, is_wanted: bool) -> None:
        """Ask other sweeps on these CPUs to leave this one an equal share, or stop asking."""
        if is_wanted and self._claim is None:
            with suppress(OSError):
                self._claim = socket.socket(socket.AF_UNIX)
                self._claim.bind(f"\0{self._claim_prefix}{secrets.token_hex(4)}")
        elif self._claim and not is_wanted:
            self._claim.close()
            self._claim = None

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
        claims = self._count_others_claims()
        cores = max(min(self._recent_cores), self._cpus * claims / (claims + 1))
        if cores < _NOTICEABLE_CORES:
            cores = 0.0
        if cores == self.cores or (cores and abs(cores - self.cores) < _NOTICEABLE_CORES):
            return False
        self.cores = cores
        return True

    def _count_others_claims(self) -> int:
        with suppress(OSError):
            claims = Path("/proc/net/unix").read_bytes().count(f"@{self._claim_prefix}".encode())
            return max(0, claims - (self._claim is not None))
        return 0


def _read() -> _Reading:
    own = psutil.Process()
    own_cpu_s = 0.0
    for process in (own, *descendants(own.pid)):
        with suppress(psutil.Error):
            times = process.cpu_times()
            own_cpu_s += times.user + times.system + times.children_user + times.children_system
    return _Reading(time.monotonic(), busy_cpu_s() - own_cpu_s)
