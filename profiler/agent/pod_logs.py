"""Read a pod's latest step count from the end of its log, where each line has its time."""

import json
import logging
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rlsched.common.errors import InputError

from ..jobs.steps import Report
from ..logs.lines import without_colours
from ..logs.output import Output, timestamp_in
from .local_pods import LocalPod

_TAIL_BYTES = (4096, 65536)  # the longer is read if the shorter has no count
_REGEX_CPU_S = 0.1
# One slow read proves nothing: a virtual machine that is paused may count the pause as CPU time.
_MOST_SLOW_READS_IN_A_ROW = 3
_log = logging.getLogger(__name__)


class PodLog:
    """A PodLog finds the latest step count in the log that the container runtime writes for one pod.

    It reads only the end, so neither a flood of output nor rotation matters.
    """

    def __init__(self, root: Path, uid: str, local: LocalPod) -> None:
        pod = local.pod
        self.latest: Report | None = None  # its time is in seconds since 1970
        self._name = f"{pod.namespace}/{pod.name}"
        self._folder = root / f"{pod.namespace}_{pod.name}_{uid}" / local.container
        self._last_stat: os.stat_result | None = None  # of the file, when it was last read
        self._output: Output | None = None  # None if the pod's regex is invalid or too slow
        self._slow_reads_in_a_row = 0
        self._bars_read_up_to_s = 0.0
        try:
            self._output = Output(local.steps_regex)
        except InputError as error:
            _log.warning("%s: %s", self._name, error)

    @property
    def learning(self) -> bool | None:
        """Return whether the job's updates have begun, or None if its framework does not say."""
        return self._output.learning if self._output else None

    @property
    def reads_bar(self) -> bool:
        """Return whether the count is a progress bar's."""
        return self._output is not None and self._output.bar is not None

    @property
    def step_s(self) -> float:
        """Return the least time to expect between two counts, or 0 if the job does not say."""
        return self._output.step_s if self._output else 0.0

    def read(self) -> None:
        """Update `latest` from the log. Call this from the main thread, since its time limit is a signal."""
        if self._output is None:
            return
        try:
            with suppress(OSError, ValueError), _cpu_time_limit():  # there is no log yet, or none any more
                self._read_end(self._current_file(), self._output)
        except _RegexTooSlow:
            self._last_stat = None  # so that the same lines are tried again
            self._slow_reads_in_a_row += 1
        else:
            self._slow_reads_in_a_row = 0
        if self._slow_reads_in_a_row == _MOST_SLOW_READS_IN_A_ROW:
            self._output = None
            self.latest = None
            _log.warning("%s: its steps are no longer read: its regex takes too long", self._name)

    def _current_file(self) -> Path:
        """Return the log of the container's latest run. The kubelet names each by the count of restarts."""
        names = os.listdir(self._folder)  # noqa: PTH208
        restarts = max(int(name.removesuffix(".log")) for name in names if name.endswith(".log"))
        return self._folder / f"{restarts}.log"

    def _read_end(self, path: Path, output: Output) -> None:
        with path.open("rb", buffering=0) as file:
            stat = os.fstat(file.fileno())
            read_up_to = 0
            if self._last_stat and self._last_stat.st_ino == stat.st_ino:
                read_up_to = self._last_stat.st_size
            if read_up_to == stat.st_size:
                return
            self._last_stat = stat
            for size in _TAIL_BYTES:
                start = max(0, stat.st_size - size)
                lines = _whole_lines(file.fileno(), start, size)
                output.scan(without_colours("\n".join(lines)))
                if report := _last_report(lines, output):
                    self.latest = report
                    return
                if start <= read_up_to <= stat.st_size:  # everything new has been read
                    break
            self._read_bars(lines, output)

    def _read_bars(self, lines: list[str], output: Output) -> None:
        """Give the bars those lines that they have not had, since they add up their passes."""
        if output.user_pattern or output.framework:
            return
        for line in lines:
            timestamp, text = _timestamp_and_text(line)
            at_s = timestamp_in(timestamp)
            if at_s is None or at_s <= self._bars_read_up_to_s:
                continue
            self._bars_read_up_to_s = at_s
            if points := output.read_bars(without_colours(text).replace("\r", "\n")):
                self.latest = Report(at_s, points[-1].steps)


def _whole_lines(descriptor: int, start: int, size: int) -> list[str]:
    """Read a part of a file, less its first line if that may be cut off, and its unfinished last one."""
    lines = os.pread(descriptor, size, start).decode(errors="replace").split("\n")
    return lines[1:-1] if start else lines[:-1]


def _last_report(lines: list[str], output: Output) -> Report | None:
    if not output.user_pattern and not output.framework:
        return None
    for line in reversed(lines):
        timestamp, text = _timestamp_and_text(line)
        count = output.last_count(without_colours(text).replace("\r", "\n"))
        if count is None:
            continue
        at_s = timestamp_in(timestamp)
        if at_s is not None:
            return Report(at_s, count)
    return None


def _timestamp_and_text(line: str) -> tuple[str, str]:
    """Split a runtime's line. Docker writes JSON, and CRI runtimes write `TIME STREAM TAG TEXT`."""
    if line.startswith("{"):
        with suppress(ValueError, KeyError, TypeError, RecursionError):
            record = json.loads(line)
            return str(record["time"]), str(record["log"])
    fields = line.split(" ", 3)
    if len(fields) < 4:
        return fields[0], ""
    timestamp, _, tag, text = fields
    if tag == "P":  # a partial line, as of a progress bar, is whole only up to its last carriage return
        text, _, _ = text.rpartition("\r")
    return timestamp, text


class _RegexTooSlow(Exception):
    pass


@contextmanager
def _cpu_time_limit() -> Iterator[None]:
    """Raise _RegexTooSlow in a block that uses too much CPU time.

    Anyone who can make a pod can choose its regex, and one that backtracks forever must not stop the agent.
    """
    began_s = time.thread_time()

    def stop(*_: object) -> None:
        if time.thread_time() - began_s > _REGEX_CPU_S:  # the timer counts the other threads too
            raise _RegexTooSlow

    signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, _REGEX_CPU_S, _REGEX_CPU_S)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
