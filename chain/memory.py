"""Shared memory that has no name.

The kernel frees a memfd with its last user, however that ends, and the size of /dev/shm does not bound it.
Seals fix its size, so that no peer can make another's reads fault.
"""

import ctypes
import fcntl
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import FileIO
from typing import Any

from .errors import ChainError, Malformed

# From linux/memfd.h and fcntl.h. Pythons built for an old glibc, such as conda's, lack these and the call.
_CLOEXEC_AND_SEALABLE, _ADD_SEALS, _GET_SEALS = 3, 1033, 1034
_FIXED_SIZE, _NO_WRITES = 2 | 4, 8
_LIBC = ctypes.CDLL(None, use_errno=True)


class Segment:
    def __init__(self, descriptor: int) -> None:
        self._file = FileIO(descriptor, "r")
        self.size = os.fstat(descriptor).st_size

    def __del__(self) -> None:
        self._file.close()

    @classmethod
    def create(cls, purpose: str, size: int) -> "Segment":
        """It takes no memory until it is written to."""
        with _explained(size):
            descriptor = _LIBC.memfd_create(f"rlsched-chain-{purpose}".encode(), _CLOEXEC_AND_SEALABLE)
            if descriptor < 0:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
            segment = cls(descriptor)
            os.ftruncate(descriptor, size)
            fcntl.fcntl(descriptor, _ADD_SEALS, _FIXED_SIZE)
        segment.size = size
        return segment

    def fileno(self) -> int:
        return self._file.fileno()

    def reserve(self, at: int, size: int) -> None:
        """Fail now for want of memory, and not with SIGBUS at a later write."""
        with _explained(size):
            os.posix_fallocate(self.fileno(), at, size)

    def write(self, at: int, data: Any) -> None:
        left = memoryview(data)
        with _explained(self.size):
            while left:
                written = os.pwrite(self.fileno(), left, at)
                left, at = left[written:], at + written

    def freeze(self) -> None:
        fcntl.fcntl(self, _ADD_SEALS, _NO_WRITES)

    def map(self, *, frozen: bool = False) -> mmap.mmap:
        """Writes to the map of a frozen segment stay in this process."""
        needed = _FIXED_SIZE | _NO_WRITES * frozen
        try:
            is_sealed = fcntl.fcntl(self, _GET_SEALS) & needed == needed
        except OSError:
            is_sealed = False
        if not (is_sealed and self.size):
            raise Malformed("what was passed is not sealed shared memory")
        with _explained(self.size):
            return mmap.mmap(self.fileno(), 0, access=mmap.ACCESS_COPY if frozen else mmap.ACCESS_WRITE)


@contextmanager
def _explained(size: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ChainError(
            f"{size:,} bytes of shared memory cannot be had ({error.strerror}): send less at once, lower the"
            " learner's queue_size, or raise the limits on memory, file size and open files"
        ) from error
