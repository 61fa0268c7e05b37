"""Let a sweep go on without its terminal: from the start, or once the terminal has closed."""

import os
import signal
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

from typer import Exit

_OUTPUTS = (1, 2)


def outlive_the_terminal(log: Path) -> None:
    """Go on after a hang-up, and print from then on to `log` whatever went to the terminal."""
    terminals = [descriptor for descriptor in _OUTPUTS if os.isatty(descriptor)]
    signal.signal(signal.SIGHUP, lambda *_: _redirect(terminals, log))


class Detachment:
    """A Detachment is a forked process's tie to the one that the user started, which waits for its word.

    Until it is completed, errors reach the user as they do from any command.
    """

    def __init__(self, word: int) -> None:
        self._word: int | None = word

    @classmethod
    def fork(cls) -> Self | None:
        """Return a Detachment in the new process, and None in this one once that has been completed."""
        ours, theirs = os.pipe()
        child = os.fork()
        if child == 0:
            os.close(ours)
            return cls(theirs)
        os.close(theirs)
        if os.read(ours, 1):
            return None
        _, status = os.waitpid(child, 0)
        raise Exit(abs(os.waitstatus_to_exitcode(status)))

    def complete(self, log: Path) -> None:
        """Leave the terminal, print to `log` from now on, and let the first process end. Once is enough."""
        if self._word is None:
            return
        os.setsid()
        sys.stdout.flush()
        _redirect(_OUTPUTS, log)
        with open(os.devnull) as nothing:  # noqa: PTH123
            os.dup2(nothing.fileno(), 0)
        with suppress(BrokenPipeError):
            os.write(self._word, b".")
        os.close(self._word)
        self._word = None


def _redirect(descriptors: Iterable[int], log: Path) -> None:
    with suppress(OSError), log.open("ab") as file:
        for descriptor in descriptors:
            os.dup2(file.fileno(), descriptor)
