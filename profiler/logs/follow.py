"""Follow the log files of a running job, for when its output has no step count or cannot be seen."""

import os
import stat
import warnings
from contextlib import suppress
from pathlib import Path

from rlsched.common.errors import InputError

from .formats import AXIS_RANK, rank_of
from .log import Log
from .output import Output
from .tables import Scalar
from .total import RunningTotal

MAX_FILES = 256
_CHUNK_BYTES = 2**20


class FollowedFile:
    """A FollowedFile reads one log as it grows, as `tail -F` does.

    The file need not exist yet, and may be rotated by renaming or by truncation.
    """

    def __init__(self, path: Path, kind: type[Log], steps_regex: str | None) -> None:
        self.log = _parser_for(path, kind, steps_regex)
        self.steps: float | None = None
        self._path = path
        self._descriptor: int | None = None
        self._total = RunningTotal()
        self.read()

    @property
    def rank(self) -> int:
        return rank_of(self.log)

    def read(self) -> float:
        """Read what is new in the file, and return the steps gained.

        Its first count is no gain, since the time in which those steps were made is unknown.
        """
        before = self.steps
        with suppress(OSError):
            self._read_to_end()
            if self._needs_opening():
                self.close()
                self._descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
                self._read_to_end()
        if self.steps is None or before is None:
            return 0.0
        return self.steps - before

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _needs_opening(self) -> bool:
        """Return whether the file has appeared, been replaced or been truncated."""
        at_path = self._path.stat()
        if self._descriptor is None:
            return stat.S_ISREG(at_path.st_mode)
        if not os.path.samestat(at_path, os.fstat(self._descriptor)):
            return True
        return at_path.st_size < os.lseek(self._descriptor, 0, os.SEEK_CUR)

    def _read_to_end(self) -> None:
        descriptor = self._descriptor
        if descriptor is None:
            return
        while chunk := os.read(descriptor, _CHUNK_BYTES):
            count = None
            for count, _ in self.log.feed(chunk):
                self.log.mark_rewards(count)
            if count is not None:
                self.steps = self._total.advance(count) or self.steps
            if not self.log.is_binary:
                self._skip_backlog(descriptor)

    def _skip_backlog(self, descriptor: int) -> None:
        """Jump to near the end of a long file, where its latest count is. Its header has been read."""
        unread_bytes = os.fstat(descriptor).st_size - os.lseek(descriptor, 0, os.SEEK_CUR)
        if unread_bytes > _CHUNK_BYTES:
            even_bytes = unread_bytes - unread_bytes % 2  # so that UTF-16 stays aligned
            os.lseek(descriptor, even_bytes - _CHUNK_BYTES, os.SEEK_CUR)
            os.read(descriptor, _CHUNK_BYTES // 2)
            list(self.log.feed(b"\n"))  # this ends the line that the jump cut off


def _parser_for(path: Path, kind: type[Log], steps_regex: str | None) -> Log:
    if kind is Output:
        return Output(steps_regex)
    if name := Scalar.name_of(path):
        return Scalar(name)
    return kind()


class Follower:
    """A Follower counts a running job's steps from its log files.

    It uses the best format, by the order of FORMATS, in which the count advances. Files of that format add
    up, since a job may write one for each environment or trial. Those of an unknown framework are taken
    to share one axis. If the user gave a regex, only text gives a count, and other files only rewards.
    """

    def __init__(self, steps_regex: str | None) -> None:
        self.best: FollowedFile | None = None  # the first file of that format that advanced
        self._steps_regex = steps_regex
        self._files: dict[Path, FollowedFile] = {}
        self._steps = 0.0

    @property
    def logged_steps(self) -> float | None:
        """Return the count in the best file that has one, even if that count has never advanced."""
        counted = [file for file in self._files.values() if file.steps is not None and self._may_count(file)]
        return min(counted, key=lambda file: (file.rank, -(file.steps or 0))).steps if counted else None

    @property
    def logs(self) -> list[Log]:
        """Return the parsers of all files, with the best first."""
        return [file.log for file in sorted(self._files.values(), key=lambda file: file is not self.best)]

    def add(self, path: Path, kind: type[Log]) -> None:
        """Follow one more file."""
        if path in self._files:
            return
        if len(self._files) >= MAX_FILES:
            warnings.warn(
                f"logs past the limit of {MAX_FILES} are not followed, so steps may be missed", stacklevel=1
            )
            return
        with suppress(InputError):
            self._files[path] = FollowedFile(path, kind, self._steps_regex)

    def read(self) -> float | None:
        """Read the files, and return the steps so far. Return None if they have not advanced."""
        steps_before = self._steps
        best_before = self.best
        for path, file in list(self._files.items()):
            if self.best and self.best.log.rewards and self._is_redundant(file) and file.rank != AXIS_RANK:
                continue
            try:
                gain = file.read()
            except InputError:  # its counts go up and down
                self._files.pop(path).close()
                continue
            if not gain or self._is_redundant(file):
                continue
            if self.best is None or file.rank < self.best.rank:
                self.best = file
                self._steps = file.steps or 0.0
            elif file.rank == AXIS_RANK:
                self._steps = max(self._steps, file.steps or 0.0)
            else:
                self._steps += gain
        if self._steps == steps_before and self.best is best_before:
            return None
        return self._steps

    def close(self) -> None:
        while self._files:
            _, file = self._files.popitem()
            file.close()

    def _may_count(self, file: FollowedFile) -> bool:
        return self._steps_regex is None or isinstance(file.log, Output)

    def _is_redundant(self, file: FollowedFile) -> bool:
        if not self._may_count(file):
            return True
        if self.best is None or file is self.best:
            return False
        # Text is often written twice, as by `tee`, so only one file of it counts.
        both_are_text = isinstance(file.log, Output) and isinstance(self.best.log, Output)
        return both_are_text or file.rank > self.best.rank
