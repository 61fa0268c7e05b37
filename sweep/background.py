"""Tell work that a command left in the background, which is waited for, from helpers, which end with it."""

import signal
import time
from collections.abc import Sequence
from contextlib import suppress

import psutil

from rlsched.profiler.jobs.counters import take_snapshot
from rlsched.profiler.jobs.job import Job

from .shell import starts_a_helper

_JUST_STARTED_S = 1.0
_MOST_LAUNCHER_CPU_S = 0.5  # A command that used more has done work of its own.
_WATCHED_S = 1.5
_WORKING_CORES = 0.2
_ENDED_ON_PURPOSE = (-signal.SIGTERM, 128 + signal.SIGTERM)  # as a script ends its helper when it exits


class Background:
    """A Background judges the processes that are left once a job's command has exited with 0.

    They are the job's work if the command returned as soon as it had started them, or if they are busy
    and it did next to nothing itself. Anything else is a helper, such as a display or a simulator.
    """

    def __init__(self, job: Job, argv: Sequence[str]) -> None:
        self._job = job
        self._at_exit = take_snapshot(job)
        self._is_watching = job.reaped_cpu_s() < _MOST_LAUNCHER_CPU_S
        # A real job's own leftovers, such as a pool's workers, are not worth a warning.
        self.may_be_misjudged = self._is_watching or starts_a_helper(argv)
        ages_s = _ages_of_orphans_s(self._at_exit.processes)
        # With none left, any work has ended already, and only a launcher's status is of interest.
        has_only_launched = min(ages_s) < _JUST_STARTED_S if ages_s else self._is_watching
        is_silent = job.counter.steps is None
        self.is_work = has_only_launched and is_silent and not starts_a_helper(argv)

    @property
    def has_helpers(self) -> bool:
        """Whether processes are left that are not the job's work."""
        return not self.is_work and self._job.background_status is None and bool(self._at_exit.processes)

    def status(self) -> int | None:
        """Return the job's exit status, or None while that is still open."""
        if not self.is_work and self._is_watching and self.has_helpers:
            if self._job.now_s() < self._at_exit.at_s + _WATCHED_S:
                return None
            self._is_watching = False
            self.is_work = take_snapshot(self._job).since(self._at_exit).cores > _WORKING_CORES
        status = self._job.background_status if self.is_work else 0
        is_just_after_exit = self._job.now_s() < self._at_exit.at_s + _WATCHED_S
        return 0 if status in _ENDED_ON_PURPOSE and is_just_after_exit else status


def _ages_of_orphans_s(processes: list[psutil.Process]) -> list[float]:
    """Return the age of each of these processes whose parent is not among them."""
    pids = {process.pid for process in processes}
    now_s = psutil.boot_time() + time.clock_gettime(time.CLOCK_BOOTTIME)  # as `create_time` counts
    ages_s = []
    for process in processes:
        with suppress(psutil.Error):
            if process.ppid() not in pids:
                ages_s.append(now_s - process.create_time())
    return ages_s
