"""Follow a process that is running already. It is only read from: never signalled, confined or pressed."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from rlsched.common.errors import InputError
from rlsched.common.files.disk import naming_failures

from .running import JobFinished, RunningJob

STEPS_REGEX_VARIABLE = "RLSCHED_STEPS_REGEX"  # A sweep leaves its regex here, for whoever attaches to a job.


class AttachedJob(RunningJob):
    """An AttachedJob is a process that something else started. Its steps are read from its logs."""

    def __init__(
        self,
        pid: int,
        steps_regex: str | None,
        log: Path | None = None,
        on_wait: Callable[[], None] = lambda: None,
    ) -> None:
        try:
            self._root = psutil.Process(pid)
        except (psutil.Error, ValueError, OverflowError):
            raise InputError(f"no process has the id {pid}") from None
        if log:
            with naming_failures(log, "read"):
                # Reading a pipe or a terminal would take the job's lines away from their real reader.
                if log.is_dir() or log.is_fifo() or log.is_char_device():
                    raise InputError(f"{log}: cannot be followed: it is not a plain file")
                log.open("rb").close()
        self._named_log = log
        if steps_regex is None:
            with suppress(psutil.Error):
                steps_regex = self._root.environ().get(STEPS_REGEX_VARIABLE)
        super().__init__(f"process {pid}", steps_regex, log, on_wait)

    def processes(self) -> list[psutil.Process]:
        """Return the process and its descendants, less rlsched itself if it was started among them."""
        with suppress(psutil.Error):
            tree = [self._root, *self._root.children(recursive=True)]
            ours = {os.getpid(), *(child.pid for child in psutil.Process().children(recursive=True))}
            if self._root.pid in ours:
                return tree
            return [process for process in tree if process.pid not in ours]
        return []

    def why_no_steps(self) -> str:
        if self._named_log:
            return (
                f"{self._named_log} gained no line with a step count. A job of your own needs --steps-regex."
            )
        if not os.access(f"/proc/{self._root.pid}/fd", os.R_OK) and self._root.is_running():
            return "it is another user's, so its open files cannot be seen. Name its log with --log."
        return (
            "none of its open files gained a step count, and output to a terminal or a pipe cannot be seen"
            " from outside. Name its log with --log; a job of your own also needs --steps-regex."
        )

    def reading_problem(self) -> str | None:
        return self.why_no_steps()  # from outside, a job's reports can always be out of sight

    def last_output(self) -> str:
        return ""

    def _check_running(self) -> None:
        with suppress(psutil.Error):
            if self._root.is_running() and self._root.status() != psutil.STATUS_ZOMBIE:
                return
        raise JobFinished

    def _read_output(self, timeout_s: float) -> float | None:
        time.sleep(timeout_s)
        return None
