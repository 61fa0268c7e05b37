"""A job whose steps and processes can be followed, whether or not we started it."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Self

import psutil

from ..logs.follow import Follower, open_logs
from ..logs.formats import format_of
from ..logs.log import Log
from ..logs.output import Output
from .steps import Report, StepCounter

_LOG_POLL_S = 0.04
# How often to look for open logs while no count is known, and afterwards.
_SEARCH_S, _LATER_SEARCH_S = 2.0, 15.0


class JobFinished(Exception):
    """The job came to its own end, with status 0."""


class Watched(ABC):
    """Times are on the job's own clock, which starts when we begin to watch."""

    def __init__(
        self, name: str, steps_regex: str | None, log: Path | None, on_wait: Callable[[], None]
    ) -> None:
        self.name = name
        self.counter = StepCounter(steps_regex)
        self.last_report: Report | None = None
        self._on_wait = on_wait
        self._next_read = 0.0
        self._zero = time.monotonic()
        self._follower = Follower(steps_regex)
        self._search_due_s = 0.0
        if log:
            self._follower.add(log, (steps_regex is None and format_of(log.name)) or Output)
            self._search_due_s = math.inf

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @abstractmethod
    def processes(self) -> list[psutil.Process]:
        """The job's whole tree, parents first."""

    @abstractmethod
    def _check_running(self) -> None:
        """Raises JobFinished or JobError."""

    @abstractmethod
    def _read_output(self, timeout_s: float) -> float | None:
        """The steps so far, if what the job printed within this time advanced them."""

    def reaped_cpu_s(self) -> float:
        """Used by those of its processes that have ended and left no parent in the tree."""
        return 0.0

    def why_no_steps(self) -> str:
        return f"{self.counter.why_no_steps()}."

    def last_output(self) -> str:
        return self.counter.last_output()

    def stop(self) -> None:
        self._follower.close()

    def now_s(self) -> float:
        return time.monotonic() - self._zero

    @property
    def log(self) -> Log:
        """Where its count comes from."""
        best = None if self.counter.reads_output else self._follower.best
        return best.log if best else self.counter.output

    @property
    def learning(self) -> bool | None:
        """Whether updates have begun. None if the job does not say, and only its rate can tell."""
        return self.log.learning if isinstance(self.log, Output) else None

    @property
    def standing_steps(self) -> float | None:
        """The count in its logs, even if that has never advanced."""
        return self._follower.standing_steps

    def next_report(self, deadline_s: float) -> Report | None:
        """Wait for the step count to advance; None if it has not by the deadline."""
        while (left_s := deadline_s - self.now_s()) > 0:
            self._check_running()
            self._on_wait()
            if (rest_s := min(left_s, self._next_read - time.monotonic())) > 0:
                time.sleep(rest_s)
            if report := self.read(min(left_s, 0.5 if self.counter.reads_output else _LOG_POLL_S)):
                return report
        return None

    def read(self, timeout_s: float = 0.0) -> Report | None:
        """Take in whatever the job has printed or logged, waiting at most this long for it to print."""
        steps = self._read_output(timeout_s)
        if self.counter.reads_output:
            self._follower.close()
        else:
            steps = self._read_logs() or steps
        if steps is None:
            return None
        self.last_report = Report(self.now_s(), steps)
        return self.last_report

    def _read_logs(self) -> float | None:
        follower = self._follower
        if self.now_s() >= self._search_due_s:
            self._search_due_s = self.now_s() + (_LATER_SEARCH_S if follower.best else _SEARCH_S)
            for path, kind in open_logs(process.pid for process in self.processes()):
                follower.add(path, kind)
        count = follower.read()
        return self.counter.advance(count, follower.best.rank) if count and follower.best else None
