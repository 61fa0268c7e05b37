"""Read a plain file of shell commands, one to a line."""

import re
import warnings
from collections.abc import Iterator
from pathlib import PurePath

from rlsched.profiler.errors import InputError
from rlsched.profiler.files import decode_text
from rlsched.profiler.job import Command
from rlsched.profiler.schema import as_name

MAX_LINE_BYTES = 100_000  # Linux takes no argument beyond 128 KiB
_MANIFEST = re.compile(r"^(?:- )?[ \t]*[\"']?(?:apiVersion|kind)[\"']?[ \t]*:|\A\s*(?:\{\s*\"|\[\s*\{)", re.M)
_SCRIPT = re.compile(r"([\w-]{1,60})\.(?:py|sh|jar|jl)\b|\s-m\s+([\w.]{1,60})")
_SHELL_STATE = re.compile(r"(?:cd|export|source|set|\.|conda activate)\s[^;&|]*$|\w+=\S*$")


def is_manifest(data: bytes, source: str) -> bool:
    """A broken manifest must be refused as one, and never run as commands."""
    if PurePath(source).suffix.lower() in (".yaml", ".yml", ".json"):
        return True
    return bool(_MANIFEST.search(decode_text(data, source)))


def read_lines(data: bytes, source: str, steps_regex: str | None) -> Iterator[Command]:
    """Each is named after its script and its line. No argument goes into a name, as it may be a secret."""
    for number, line in _joined(decode_text(data, source)):
        where = f"{source}: line {number}"
        if "\0" in line or len(line.encode()) > MAX_LINE_BYTES:
            raise InputError(f"{where}: not a command: it holds a NUL, or over {MAX_LINE_BYTES:,} bytes")
        if _SHELL_STATE.match(line):
            raise InputError(
                f"{where}: has no effect, since each line gets a shell of its own: do it before"
                " `rlsched run`, or join it to each command with &&"
            )
        if line.endswith("&") and not line.endswith(("&&", "\\&")):
            warnings.warn(f"{where}: its & is dropped, or the job would seem to end at once", stacklevel=2)
            line = line[:-1]
        script = _SCRIPT.search(line)
        stem = (script[1] or script[2]) if script else "line"
        yield Command(f"{as_name(stem)}-{number}", ("/bin/sh", "-c", line), steps_regex)


def _joined(text: str) -> Iterator[tuple[int, str]]:
    """Lines that are neither blank nor comments. One that ends in a backslash goes on in the next."""
    first, parts = 0, list[str]()
    for number, line in enumerate([*re.split(r"\r\n?|\n", text), ""], 1):
        if not parts and (not line.strip() or line.lstrip().startswith("#")):
            continue
        first = first if parts else number
        parts.append(line.rstrip().removesuffix("\\"))
        if not line.rstrip().endswith("\\"):
            yield first, "".join(parts).strip()
            parts = []
