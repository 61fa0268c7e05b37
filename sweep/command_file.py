"""Read a plain file of shell commands, one to a line."""

import re
import shutil
import warnings
from collections.abc import Iterator
from pathlib import PurePath
from typing import NamedTuple

from rlsched.common.errors import InputError
from rlsched.common.files.schema import as_name
from rlsched.common.files.text import decode_text
from rlsched.profiler.jobs.job import Command

from .shell import mask_quoted

MAX_LINE_BYTES = 100_000  # Linux takes no argument beyond 128 KiB
_MANIFEST = re.compile(r"^(?:- )?[ \t]*[\"']?(?:apiVersion|kind)[\"']?[ \t]*:|\A\s*(?:\{\s*\"|\[\s*\{)", re.M)
_SCRIPT = re.compile(r"(?P<file>[\w-]{1,60})\.(?:py|sh|jar|jl)\b|\s-m\s+(?P<module>[\w.]{1,60})")
_COMMENT = re.compile(r"(?<!\S)#")
_SETS_SHELL_STATE = re.compile(
    r"(?:cd|export|source|set|unset|ulimit|umask|alias|\.|conda activate|module load)\s[^&|>]*+"
    r"|(?:\w+=\S*+\s*+)++"
)
_END_OF_BLOCK = re.compile(r"(?:done|fi|esac|\})(?:[\s;]|$)")


class _Line(NamedTuple):
    number: int  # where the command begins
    text: str


def is_manifest(data: bytes, source: str) -> bool:
    """Return whether a file looks like a manifest. Even a broken one must never be run as commands."""
    if PurePath(source).suffix.lower() in (".yaml", ".yml", ".json"):
        return True
    return bool(_MANIFEST.search(decode_text(data, source)))


def read_commands(data: bytes, source: str, steps_regex: str | None) -> Iterator[Command]:
    """Yield a shell command for each line, named after its script and its line number."""
    shell = shutil.which("bash") or "/bin/sh"  # dash would take `&>` for `&`, and seem to finish at once
    for number, line in _logical_lines(decode_text(data, source)):
        text = _as_job(line, where=f"{source}: line {number}")
        yield Command(f"{script_name(text)}-{number}", (shell, "-c", text), steps_regex)


def _as_job(line: str, where: str) -> str:
    """Return the line as it is to be run, or refuse it if it cannot be a job by itself."""
    if "\0" in line or len(line.encode()) > MAX_LINE_BYTES:
        raise InputError(f"{where}: not a command: it holds a NUL, or over {MAX_LINE_BYTES:,} bytes")
    syntax = mask_quoted(line)
    if _END_OF_BLOCK.match(syntax):
        raise InputError(
            f"{where}: ends a block of several lines, but each line is a job: let the loop echo its"
            " commands, and pipe them into `rlsched run -f -`"
        )
    statements = re.split(";|&&", syntax.rstrip("; "))
    if all(_SETS_SHELL_STATE.fullmatch(statement.strip()) for statement in statements):
        raise InputError(
            f"{where}: has no effect, since each line gets a shell of its own: do it before"
            " `rlsched run`, or join it to each command with &&"
        )
    if syntax.endswith("&") and not syntax.endswith("&&"):
        warnings.warn(f"{where}: its & is dropped, or the job would seem to end at once", stacklevel=2)
        return line[:-1]
    return line


def script_name(line: str, default: str = "line") -> str:
    """Return the script or module that a line runs. No argument is used, since one may be a secret."""
    match = _SCRIPT.search(line)
    if not match:
        return default
    return as_name(match["file"] or match["module"])


def _logical_lines(text: str) -> Iterator[_Line]:
    """Yield the commands without their comments. A line that ends in a backslash goes on in the next."""
    first_number = 0
    command = ""
    lines = [*re.split(r"\r\n?|\n", text), ""]  # the empty one ends a command that was left open
    for number, line in enumerate(lines, 1):
        if not command:
            first_number = number
        command += line.rstrip()
        if len(command) <= MAX_LINE_BYTES:
            comment = _COMMENT.search(mask_quoted(command)) if "#" in line else None
            if comment:
                command = command[: comment.start()]
            elif command.endswith("\\"):
                command = command[:-1]
                continue
        if command.strip():
            yield _Line(first_number, command.strip())
        command = ""
