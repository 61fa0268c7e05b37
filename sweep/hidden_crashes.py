"""Tell that a job has crashed although its shell exited with 0, as after `python x.py; echo done`."""

import re
from collections.abc import Sequence

from .shell import may_drop_a_status

HIDDEN_CRASH = "crashed with a traceback, although its script exited with 0"
_LAST_FRAME = re.compile(r'^  File ".*", line \d+.*\n(?:    .*\n)*[\w.]*(?:Error|Exception)\b', re.MULTILINE)
# Python prints these as it shuts down, and its threads and workers do while their parent may live on.
_HARMLESS = re.compile(r"^(?:Exception ignored|Exception in thread|EOFError|BrokenPipeError)", re.MULTILINE)


def hides_a_crash(argv: Sequence[str], last_lines: Sequence[str]) -> bool:
    """Return whether the output ends in a Python traceback, and a shell may have dropped that status."""
    text = "\n".join(last_lines)
    return bool(_LAST_FRAME.search(text)) and not _HARMLESS.search(text) and may_drop_a_status(argv)
