"""Follow a job that runs among others, and tell what it would use alone. It is only read from.

The kernel counts how long each thread waited for a CPU. With that time taken out, a job's use and rate are
close to those alone. A spinning pool is the exception: it wastes the time that it does get.
"""

import math
import time
from collections import deque
from dataclasses import replace
from typing import NamedTuple

from ..system.machine import usable_cpus
from .counters import Usage, take_snapshot
from .job import Job
from .pace import Slice

_LOOK_CORES = 0.004  # what following one job may cost
_IDLE_CORES = 0.005
_KEPT = 120


class Stretch(NamedTuple):
    """From one report to another, a second or more later."""

    steps: float
    duration_s: float
    alone_s: float  # that its CPU work and its sleeps would have taken

    def as_alone(self) -> Slice:
        return Slice(self.steps, self.alone_s)


class Gauge:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.snapshot = take_snapshot(job)
        self.usages: deque[Usage] = deque(maxlen=_KEPT)  # as if alone
        self.stretches: deque[Stretch] = deque(maxlen=_KEPT)
        self.first_report_s: float | None = None
        self.own_cpu_s = 0.0
        self.cores = 0.0  # that it really had, of late
        self._cpus = len(usable_cpus())
        self._alone_s, self._pace = 0.0, 1.0
        self._active_s = self._cost_s = 0.0
        self._mark: Stretch | None = None  # the totals at the last stretch's end
        self._steps = self._stepping_s = 0.0

    @property
    def alone_s(self) -> float:
        """How long it would have taken to come this far alone."""
        return self._alone_s + self._pace * (self.job.now_s() - self.snapshot.at_s)

    @property
    def idle_s(self) -> float:
        """Since it last used the CPU or printed."""
        return self.snapshot.at_s - max(self._active_s, self.job.last_output_s)

    @property
    def steps_per_s(self) -> float | None:
        """Since its first report."""
        return self._steps / self._stepping_s if self._stepping_s else None

    def look(self, interval_s: float) -> bool:
        """Read its output, and its counters if they are due. True if they were."""
        if report := self.job.read():
            self._note(Stretch(report.steps, report.at_s, self.alone_s))
        if self.job.now_s() < self.snapshot.at_s + max(interval_s, min(10, self._cost_s / _LOOK_CORES)):
            return False
        before, began_s = self.snapshot, time.thread_time()
        self.snapshot = take_snapshot(self.job)
        self._cost_s = time.thread_time() - began_s
        self.own_cpu_s += self._cost_s
        usage = self.snapshot.since(before)
        self.usages.append(alone := as_alone(usage, self._cpus))
        self._alone_s, self._pace = self._alone_s + alone.duration_s, alone.duration_s / usage.duration_s
        self.cores = usage.cpu_s / usage.duration_s
        if self.cores > _IDLE_CORES or usage.read_bytes or usage.write_bytes:
            self._active_s = self.snapshot.at_s
        return True

    def _note(self, now: Stretch) -> None:
        if self.first_report_s is None:
            self.first_report_s = now.duration_s
        if self._mark is None or self.job.learning is False:  # steps before the first update are not typical
            self._mark = now
        elif now.duration_s - self._mark.duration_s >= 1:
            steps, duration_s, alone_s = (a - b for a, b in zip(now, self._mark, strict=True))
            self.stretches.append(Stretch(steps, duration_s, min(duration_s, max(alone_s, duration_s / 50))))
            self._steps, self._stepping_s = self._steps + steps, self._stepping_s + duration_s
            self._mark = now


def as_alone(usage: Usage, cpus: int) -> Usage:
    """The time in which any thread could run shrinks by the share of it that was spent in the queue."""
    run_s = sum(thread.run_s for thread in usage.threads.values())
    wait_s = sum(thread.wait_s for thread in usage.threads.values())
    if not run_s or not wait_s:
        return usage
    active_s = min(usage.duration_s, run_s + wait_s)
    alone_s = usage.duration_s - active_s * wait_s / (run_s + wait_s)
    alone_s = min(usage.duration_s, max(alone_s, usage.cpu_s / cpus, run_s / cpus))
    # Threads beyond the machine's cores wait for each other even then.
    own_wait_s = max(0.0, (run_s + wait_s) / usage.duration_s - cpus) * alone_s
    share = min(1.0, own_wait_s / wait_s)
    threads = {ids: thread._replace(wait_s=share * thread.wait_s) for ids, thread in usage.threads.items()}
    return replace(usage, duration_s=max(alone_s, math.ulp(1)), threads=threads)
