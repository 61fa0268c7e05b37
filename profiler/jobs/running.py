"""A RunningJob is a job whose steps and processes can be followed, whether or not rlsched started it."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

from ..logs.discovery import EventFileFinder, open_logs
from ..logs.events import Events
from ..logs.follow import Follower
from ..logs.formats import format_of
from ..logs.log import Log
from ..logs.output import Output
from ..logs.rewards import RewardSeries
from .steps import Report, StepCounter

_LOG_POLL_S = 0.04
_OUTPUT_POLL_S = 0.5
# The job's open files are searched for logs this often at first, and less often afterwards.
_SEARCH_S = 2.0
_SEARCH_BUDGET_CORES = 0.002
_YOUNG_S = 30.0
_LATER_SEARCH_S = 15.0
_MOST_REPORT_GAPS = 3


class JobFinished(Exception):
    """The job came to its own end, with status 0."""


class RunningJob(ABC):
    """A RunningJob turns a job's output and logs into step reports, and lists its processes.

    Times are on the job's own clock, which starts when rlsched begins to follow it. `on_wait` is called
    again and again during a wait for a report, so that a progress bar can move.
    """

    def __init__(
        self, name: str, steps_regex: str | None, log: Path | None, on_wait: Callable[[], None]
    ) -> None:
        self.name = name
        self.counter = StepCounter(steps_regex)
        self.last_report: Report | None = None
        self.last_output_s = 0.0  # when it last printed, if its output can be seen
        self._on_wait = on_wait
        self._clock_zero = time.monotonic()
        self._next_read_at = 0.0  # on the monotonic clock
        self._follower = Follower(steps_regex)
        self._event_files: EventFileFinder | None = None
        self._own_log: Path | None = None  # which is read as its output, and so is not followed
        self._report_gap_s = 0.0
        self._search_due_s = 0.0
        if log:
            log_format = format_of(log) if steps_regex is None else None
            self._follower.add(log, log_format or Output)
            self._search_due_s = math.inf

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @abstractmethod
    def processes(self) -> list[psutil.Process]:
        """Return the job's whole process tree, parents first."""

    @abstractmethod
    def _check_running(self) -> None:
        """Raise JobFinished if the job has ended well, and JobError if it has failed."""

    @abstractmethod
    def _read_output(self, timeout_s: float) -> float | None:
        """Return the steps so far, if what the job printed within this time advanced them."""

    def reaped_cpu_s(self) -> float:
        """Return the CPU time of the job's processes that have ended and left no parent in the tree."""
        return 0.0

    def why_no_steps(self) -> str:
        """Return a sentence that says why a job with all the CPU it wants may have given no step count."""
        return f"{self.counter.why_no_steps()}."

    def reading_problem(self) -> str | None:
        """Return a sentence on any sign that the job's steps would not be seen even if it reported them."""
        return self.why_no_steps() if self.counter.own_regex_missed else None

    def last_output(self) -> str:
        """Return the end of the job's output, ready to follow an error message."""
        return self.counter.last_output()

    def stop(self) -> None:
        """Stop following the job."""
        self._follower.close()

    def now_s(self) -> float:
        """Return the time on the job's clock."""
        return time.monotonic() - self._clock_zero

    @property
    def log(self) -> Log:
        """Return the log that the step count comes from: a file, or else the job's output."""
        best = self._follower.best
        is_from_file = not self.counter.reads_output and not self.counter.reads_bar
        return best.log if best and is_from_file else self.counter.output

    @property
    def rewards(self) -> RewardSeries | None:
        """Return the job's rewards, from whichever log or output has the most fitting."""
        found = filter(None, (log.rewards for log in (self.log, self.counter.output, *self._follower.logs)))
        return min(found, key=lambda series: series.preference, default=None)

    @property
    def reward(self) -> float | None:
        """Return the latest of those rewards."""
        rewards = self.rewards
        return rewards.reward if rewards else None

    @property
    def steps(self) -> float | None:
        """Return how far the job has come, as it counts that itself."""
        return self.logged_steps if self.counter.count is None else self.counter.count

    @property
    def usual_silence_s(self) -> float:
        """Return how long the job may go without a report, given how long its steps have taken."""
        return _MOST_REPORT_GAPS * max(self._report_gap_s, self.counter.output.step_s)

    @property
    def learning(self) -> bool | None:
        """Return whether updates have begun, or None if the job does not say and only its rate can tell."""
        log = self.log
        return log.learning if isinstance(log, Output) else None

    @property
    def logged_steps(self) -> float | None:
        """Return the count in the job's logs, even if that has never advanced."""
        return self._follower.logged_steps

    def next_report(self, deadline_s: float) -> Report | None:
        """Wait for the step count to advance, and return None if it has not by the deadline."""
        while (left_s := deadline_s - self.now_s()) > 0:
            self._check_running()
            self._on_wait()
            rest_s = min(left_s, self._next_read_at - time.monotonic())
            if rest_s > 0:
                time.sleep(rest_s)
            poll_s = _OUTPUT_POLL_S if self.counter.reads_output else _LOG_POLL_S
            if report := self.read(min(left_s, poll_s)):
                return report
        return None

    def read(self, timeout_s: float = 0.0) -> Report | None:
        """Take in whatever the job has printed or logged, waiting at most this long for it to print."""
        steps = self._read_output(timeout_s)
        rewards = self.counter.output.rewards
        if self.counter.reads_output and rewards and not rewards.is_guessed:
            self._follower.close()
        elif logged_steps := self._read_logs():
            steps = logged_steps
        if steps is None:
            return None
        report = Report(self.now_s(), steps)
        if self.last_report:
            self._report_gap_s = report.at_s - self.last_report.at_s
        self.last_report = report
        return report

    def read_rest(self) -> None:
        """Take in what a job printed and logged just before it ended."""
        if self._search_due_s < math.inf:
            self._search_due_s = 0.0
        self.read()

    def _read_logs(self) -> float | None:
        follower = self._follower
        now_s = self.now_s()
        if now_s >= self._search_due_s:
            is_known = follower.best is not None and self.rewards is not None
            is_silent = self.counter.steps is None
            is_urgent = not is_known and (is_silent or now_s < _YOUNG_S)
            began_s = time.thread_time()
            self._search_for_logs()
            affordable_s = (time.thread_time() - began_s) / _SEARCH_BUDGET_CORES
            interval_s = min(max(_SEARCH_S, affordable_s), 0.3 + now_s) if is_urgent else math.inf
            self._search_due_s = now_s + min(interval_s, _LATER_SEARCH_S)
        count = follower.read()
        if not count or not follower.best:
            return None
        return self.counter.advance(count, follower.best.rank)

    def _search_for_logs(self) -> None:
        processes = self.processes()
        pids = [process.pid for process in processes]
        for path, kind in open_logs(pids):
            if path != self._own_log:
                self._follower.add(path, kind)
        if self._event_files is None and processes:
            with suppress(psutil.Error):
                self._event_files = EventFileFinder(processes[0].create_time() - 1)
        if self._event_files:
            self._event_files.note(pids)
            for path in self._event_files.find():
                self._follower.add(path, Events)
