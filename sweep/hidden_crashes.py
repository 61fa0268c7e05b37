"""Tell that a job has crashed although its shell exited with 0, as after `python x.py; echo done`."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from .shell import may_drop_a_status

HIDDEN_CRASH = "crashed, although its script exited with 0"
_LAST_FRAME = re.compile(r'^  File ".*", line \d+.*\n(?:    .*\n)*[\w.]*(?:Error|Exception)\b', re.MULTILINE)
# Python prints these as it shuts down, and its threads and workers do while their parent may live on.
_HARMLESS = re.compile(r"^(?:Exception ignored|Exception in thread|EOFError|BrokenPipeError)", re.MULTILINE)
_FATAL_SIGNAL = (
    r"(?:Killed|Segmentation fault|Aborted|Bus error|Illegal instruction|Floating point exception)"
)
# Bash names the command that a signal has ended. Dash prints only the signal's name.
_SHELLS_REPORT = re.compile(
    rf": line \d+: +\d+ {_FATAL_SIGNAL} .*python|^{_FATAL_SIGNAL}(?: \(core dumped\))?$", re.MULTILINE
)
_KILL = re.compile(r"\bp?kill(?:all)?\b")


def hides_a_crash(argv: Sequence[str], last_lines: Sequence[str], directory: Path | None = None) -> bool:
    """Return whether the output ends in a traceback or a fatal signal, whose status a shell may have dropped.

    `directory` is where the job ran, if that was on this machine.
    """
    if not may_drop_a_status(argv):
        return False
    text = "\n".join(last_lines)
    if _LAST_FRAME.search(text) and not _HARMLESS.search(text):
        return True
    return bool(_SHELLS_REPORT.search(text)) and not _kills_on_purpose(argv, directory)


def _kills_on_purpose(argv: Sequence[str], directory: Path | None) -> bool:
    """Return whether the command, or a shell script that it names, may have ended a helper of its own."""
    texts = [" ".join(argv)]
    for name in re.findall(r"[^\s;&|'\"]+", texts[0]):
        if directory and name.endswith(".sh"):
            with suppress(OSError):
                texts.append(os.fsdecode((directory / name).read_bytes()))
    return any(map(_KILL.search, texts))
