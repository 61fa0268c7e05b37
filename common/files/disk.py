"""Read files within a size limit, and write them atomically. The path `-` is standard input or output."""

import os
import reprlib
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal

from ..errors import InputError

StrPath = str | os.PathLike[str]

MAX_FILE_BYTES = 2**30
STANDARD_STREAM = Path("-")
_CHUNK_BYTES = 2**24


@contextmanager
def naming_failures(path: StrPath, action: Literal["read", "written"]) -> Iterator[None]:
    """Turn any OSError in the block into an InputError that names the path.

    Even asking whether a path exists can fail, as it does inside another user's folder.
    """
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot be {action}: {error.strerror}") from None


def as_path(value: StrPath) -> Path:
    """Convert a caller's argument to a Path, or raise InputError. In a notebook, nothing checks types."""
    try:
        return Path(value)
    except TypeError:
        advice = ": give several as separate arguments" if isinstance(value, list | tuple) else ""
        raise InputError(f"expected a path, found {reprlib.repr(value)}{advice}") from None


def name_of(path: Path) -> str:
    """Return the name by which a message refers to an input."""
    return "standard input" if path == STANDARD_STREAM else str(path)


def read_bytes(path: Path, max_bytes: int = MAX_FILE_BYTES) -> bytes:
    """Return the contents of a file or of standard input. Raise InputError if unreadable or too large."""
    with naming_failures(path, "read"):
        if path == STANDARD_STREAM:
            data = _read_within(sys.stdin.buffer, 0, max_bytes)
        else:
            with path.open("rb") as file:
                data = _read_within(file, os.fstat(file.fileno()).st_size, max_bytes)
    if data is None:
        raise InputError(f"{name_of(path)}: larger than the limit of {max_bytes // 2**20:,} MiB")
    if path == STANDARD_STREAM and not data:
        raise InputError("standard input: is empty, or `-` was given twice")
    return data


def _read_within(file: BinaryIO, stated_bytes: int, max_bytes: int) -> bytes | None:
    """Read to the end, or return None past the limit. A pipe or a growing file holds more than it states."""
    chunks: list[bytes] = []
    size = 0
    while max(stated_bytes, size) <= max_bytes:
        chunk = file.read(max(stated_bytes - size, _CHUNK_BYTES))
        if not chunk:
            return b"".join(chunks)
        chunks.append(chunk)
        size += len(chunk)
    return None


def check_writable(path: Path) -> None:
    """Raise InputError if an output path cannot be written, before minutes are spent on measuring."""
    if path == STANDARD_STREAM:
        return
    with naming_failures(path, "written"):
        folder = path.resolve().parent
        with suppress(FileNotFoundError, NotADirectoryError):
            path.stat()  # from Python 3.14, is_dir() hides every error
        if path.is_dir():
            raise InputError(f"{path}: cannot be written: it is a folder")
        if not folder.is_dir():
            raise InputError(f"{path}: cannot be written: the folder {folder} does not exist")
        if not os.access(path if is_stream(path) else folder, os.W_OK):
            raise InputError(f"{path}: cannot be written: permission denied")


def write_atomically(path: Path, data: bytes) -> None:
    """Replace `path` in one step, so that a failure leaves the earlier file as it was."""
    with naming_failures(path, "written"):
        if path == STANDARD_STREAM:
            sys.stdout.buffer.write(data)
            sys.stdout.flush()
        elif is_stream(path):
            path.write_bytes(data)
        else:
            _replace_atomically(path.resolve(), data)


def is_stream(path: Path) -> bool:
    """Return whether a path, such as /dev/stdout, must be written to in place and not replaced."""
    return path in (STANDARD_STREAM, Path("/dev/stdout")) or path.is_char_device() or path.is_fifo()


def _replace_atomically(path: Path, data: bytes) -> None:
    temporary = path.with_name(f".rlsched-{secrets.token_hex(4)}")
    try:
        with temporary.open("xb") as file:
            with suppress(OSError):  # there is no earlier file, or the file system has no modes
                shutil.copymode(path, temporary)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def lock(file: BinaryIO, refusal: str, is_shared: bool = False) -> None:
    """Lock a file until it is closed. Raise InputError with `refusal` if another process has the lock."""
    import fcntl  # absent on Windows, where the rest of this module must still load

    try:
        fcntl.flock(file, (fcntl.LOCK_SH if is_shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        raise InputError(refusal) from None
    except OSError:  # some network file systems have no locks, which is no reason to refuse
        pass
