"""How processes on one node find each other: a Unix socket, over which shared memory can be passed.

It is abstract, and so leaves no file, but reaches only its own network namespace. Pods that share a folder
name it in RLSCHED_CHAIN_FOLDER. Anyone on the node can connect, so both sides prove that they know the key.
"""

import errno
import fcntl
import os
import socket
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

from ..errors import ChainError, Malformed
from ..forks import own
from ..loop import Loop
from ..memory import Segment
from ..trust import Key

FOLDER_VARIABLE = "RLSCHED_CHAIN_FOLDER"
_PREFIX = "rlsched-chain-"
_NONCE_BYTES, _PROOF_BYTES = 16, 32
_CLAIM = struct.Struct("<32s16sQ")  # the caller's proof, its challenge, and its number as an actor
_DESCRIPTOR = struct.Struct("i")
_ANSWER_S, _MOST_UNPROVED, _LONGEST_FOLDER = 5.0, 512, 64
_ANCILLARY_BYTES, _CUT_SHORT = socket.CMSG_SPACE(_DESCRIPTOR.size), int(socket.MSG_CTRUNC)
_RECEIVE_FLAGS, SEND_FLAGS = int(socket.MSG_CMSG_CLOEXEC), int(socket.MSG_NOSIGNAL)


class Place:
    def __init__(self, session: str, purpose: str, key: Key) -> None:
        name = f"{_PREFIX}{session}-{purpose}"
        self.key, self.name = key, name.encode()
        self.path = folder / name if (folder := _folder()) else None
        self.address = str(self.path or f"\0{name}")

    def visit(self, number: int) -> socket.socket | None:
        """None if nobody is there. Raises OSError if whoever is there gives no proof."""
        connection = own(socket.socket(socket.AF_UNIX))
        try:
            connection.settimeout(_ANSWER_S)
            connection.connect(self.address)
            theirs, ours = connection.recv(_NONCE_BYTES), os.urandom(_NONCE_BYTES)
            proof = self.key.sign(b"guest", self.name, theirs)
            connection.sendall(_CLAIM.pack(proof, ours, number), SEND_FLAGS)
            if not self.key.has_signed(connection.recv(_PROOF_BYTES), b"host", self.name, ours):
                raise PermissionError(errno.EACCES, "its host does not know the secret")
        except OSError as error:
            connection.close()
            if isinstance(error, ConnectionRefusedError | FileNotFoundError):
                return None
            raise
        connection.setblocking(False)
        return connection


class Host:
    """Listens at a place, and hands on each guest that has given its proof. Raises OSError if it is taken."""

    def __init__(self, place: Place, loop: Loop, admit: Callable[[socket.socket, int], None]) -> None:
        self._place, self._loop, self._admit = place, loop, admit
        self._unproved: dict[socket.socket, bytes] = {}
        self._door = own(socket.socket(socket.AF_UNIX))
        try:
            with _cleared(place.path) if place.path else nullcontext():
                self._door.bind(place.address)
                self._door.listen(_MOST_UNPROVED)
        except OSError:
            self._door.close()
            raise
        self._open()
        loop.cleanup.callback(self._close)

    def _open(self) -> None:
        self._loop.watch(self._door, self._accept)

    def _accept(self) -> None:
        try:
            guest = own(self._door.accept()[0])
        except BlockingIOError:
            return
        except OSError:  # out of descriptors; the guest gives up, and uses the network
            self._loop.forget(self._door)
            self._loop.after(1, self._open)
            return
        if len(self._unproved) == _MOST_UNPROVED:
            self._release(next(iter(self._unproved))).close()
        self._unproved[guest] = nonce = os.urandom(_NONCE_BYTES)
        self._loop.watch(guest, partial(self._examine, guest))
        with suppress(OSError):
            guest.send(nonce, SEND_FLAGS)

    def _examine(self, guest: socket.socket) -> None:
        key, name, number = self._place.key, self._place.name, None
        try:
            proof, theirs, claimed = _CLAIM.unpack(guest.recv(_CLAIM.size))
            if key.has_signed(proof, b"guest", name, self._unproved[guest]):
                guest.send(key.sign(b"host", name, theirs), SEND_FLAGS)
                number = claimed
        except BlockingIOError:
            return
        except (OSError, struct.error):
            pass
        self._release(guest)
        if number is None:
            guest.close()
        else:
            self._admit(guest, number)

    def _release(self, guest: socket.socket) -> socket.socket:
        del self._unproved[guest]
        self._loop.forget(guest)
        return guest

    def _close(self) -> None:
        if self._place.path:
            with suppress(OSError):
                self._place.path.unlink()
        for each in (self._door, *self._unproved):
            each.close()


def give(connection: socket.socket, record: bytes, segment: Segment) -> None:
    rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, _DESCRIPTOR.pack(segment.fileno()))
    connection.sendmsg([record], [rights], SEND_FLAGS)


def take(connection: socket.socket, record: struct.Struct) -> tuple[bytes, Segment | None]:
    """Whole records, and the segment that came with the last. Nothing, once the peer has gone."""
    try:
        data, ancillary, flags, _ = connection.recvmsg(256 * record.size, _ANCILLARY_BYTES, _RECEIVE_FLAGS)
    except ConnectionError:
        return b"", None
    segments = [Segment(each) for *_, passed in ancillary for (each,) in _DESCRIPTOR.iter_unpack(passed)]
    if flags & _CUT_SHORT:
        raise ChainError("shared memory could not be taken over: raise the limit on open files")
    if len(data) % record.size:
        raise Malformed("a record is cut short")
    return data, segments[0] if segments else None


def _folder() -> Path | None:
    if not (given := os.environ.get(FOLDER_VARIABLE)):
        return None
    folder = Path(given).absolute()
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise ChainError(f"{FOLDER_VARIABLE} must name a folder that can be written to, not {given}")
    if len(bytes(folder)) > _LONGEST_FOLDER:
        raise ChainError(f"{FOLDER_VARIABLE} may be at most {_LONGEST_FOLDER} bytes long, to hold a socket")
    return folder


@contextmanager
def _cleared(path: Path) -> Iterator[None]:
    """One at a time may make a socket in the folder. If that one hangs, a node gets two hosts at worst."""
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        for _ in range(100):
            with suppress(OSError):
                fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.01)
        _sweep(path)
        yield
        path.chmod(0o666)  # pods may run as different users
    finally:
        os.close(folder)


def _sweep(wanted: Path) -> None:
    """Remove the sockets of killed hosts. A young one may be about to listen, so only `wanted` is risked."""
    for path in wanted.parent.glob(f"{_PREFIX}*"):
        with suppress(OSError), socket.socket(socket.AF_UNIX) as caller:
            caller.setblocking(False)
            is_due = path.is_socket() and (path == wanted or path.stat().st_mtime < time.time() - 60)
            if is_due and caller.connect_ex(str(path)) == errno.ECONNREFUSED:
                path.unlink()
