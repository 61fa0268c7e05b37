"""Tell that a job has crashed although its shell exited with 0, as after `python x.py; echo done`."""

import re
from collections.abc import Sequence

from .shell import mask_quoted, script_index

HIDDEN_CRASH = "crashed with a traceback, although its script exited with 0"
_LAST_FRAME = re.compile(r'^  File ".*", line \d+.*\n(?:    .*\n)*[\w.]*(?:Error|Exception)\b', re.MULTILINE)
# Python prints these as it shuts down, and its threads and workers do while their parent may live on.
_HARMLESS = re.compile(r"^(?:Exception ignored|Exception in thread|EOFError|BrokenPipeError)", re.MULTILINE)
_GOES_ON_AFTER_A_FAILURE = re.compile(r"[;\n]|(?<![&>|])&(?![&>])")
_ALLOWS_FAILURE = re.compile(r"\|\||\+o pipefail|\bif\b")
_RUNS_A_SCRIPT = re.compile(r"\.(?:ba)?sh\b|(?<![\w.-])(?:ba|da|z)?sh\b")


def hides_a_crash(argv: Sequence[str], last_lines: Sequence[str]) -> bool:
    """Return whether the output ends in a Python traceback, and a shell may have dropped that status."""
    text = "\n".join(last_lines)
    return bool(_LAST_FRAME.search(text)) and not _HARMLESS.search(text) and _may_drop_a_status(argv)


def _may_drop_a_status(argv: Sequence[str]) -> bool:
    """A program that exits with 0 by itself has handled the error, and so has a line with `|| true`."""
    index = script_index(argv)
    if index is None:
        return bool(_RUNS_A_SCRIPT.search(" ".join(argv)))
    syntax = mask_quoted(argv[index])
    if _ALLOWS_FAILURE.search(syntax):
        return False
    return "|" in syntax or bool(_GOES_ON_AFTER_A_FAILURE.search(syntax) or _RUNS_A_SCRIPT.search(syntax))
