"""Weights on one node. Each version is frozen shared memory, so nobody can see half of it.

The node's source is the learner, or else one of the actors. A follower says which version it has, and is
passed the newest as soon as there is a newer one. A slow one therefore skips versions, and holds up none.
"""

import socket
import struct
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ..errors import ChainError
from ..layout import Array, Layout
from ..loop import Loop
from ..memory import Segment
from .meeting import SEND_FLAGS, Host, Place, give, take

_VERSION = struct.Struct("<Q")
_NOTHING_NEW = _VERSION.pack(0)  # the answer to a follower that asks twice
_ASK_EVERY_S, _MOST_UNANSWERED = 2.0, 5


class Edition(NamedTuple):
    version: int
    segment: Segment

    @classmethod
    def of_arrays(cls, version: int, layout: Layout, arrays: list[Array]) -> "Edition":
        segment = Segment.create("weights", layout.size)
        segment.write(0, layout.header)
        for offset, values in zip(layout.offsets, arrays, strict=True):
            segment.write(offset, values.ravel().view(np.uint8))
        segment.freeze()
        return cls(version, segment)

    @classmethod
    def of_message(cls, version: int, message: bytearray) -> "Edition":
        segment = Segment.create("weights", len(message))
        segment.write(0, message)
        segment.freeze()
        return cls(version, segment)


class Source:
    """Raises OSError if the node has one already."""

    def __init__(self, place: Place, loop: Loop, newest: Callable[[], Edition | None]) -> None:
        self._loop, self._newest = loop, newest
        self._followers: dict[socket.socket, int | None] = {}  # with the version of each that waits
        Host(place, loop, self._admit)
        loop.cleanup.callback(self._close)

    def spread(self) -> None:
        for follower in list(self._followers):
            self._serve(follower)

    def _admit(self, follower: socket.socket, _: int) -> None:
        self._followers[follower] = None
        self._loop.watch(follower, partial(self._listen, follower))

    def _listen(self, follower: socket.socket) -> None:
        try:
            records, _ = take(follower, _VERSION)
            (version,) = _VERSION.unpack(records[-_VERSION.size :])
            if self._followers[follower] is not None:
                follower.send(_NOTHING_NEW, SEND_FLAGS)
        except BlockingIOError:
            return
        except (OSError, ChainError, struct.error):
            self._drop(follower)
            return
        self._followers[follower] = version
        self._serve(follower)

    def _serve(self, follower: socket.socket) -> None:
        version, edition = self._followers[follower], self._newest()
        if version is not None and edition and edition.version > version:
            self._followers[follower] = None
            try:
                give(follower, _VERSION.pack(edition.version), edition.segment)
            except OSError:
                self._drop(follower)

    def _drop(self, follower: socket.socket) -> None:
        del self._followers[follower]
        self._loop.forget(follower)
        follower.close()

    def _close(self) -> None:
        for follower in self._followers:
            follower.close()


class Follower:
    """Calls `on_end` once its source has gone or, if `is_wary`, has not answered for ten seconds."""

    def __init__(
        self,
        connection: socket.socket,
        loop: Loop,
        version: int,
        on_edition: Callable[[Edition], None],
        on_end: Callable[[], None],
        is_wary: bool,
    ) -> None:
        self._connection, self._loop, self._version = connection, loop, version
        self._on_edition, self._on_end, self._unanswered = on_edition, on_end, 0
        loop.watch(connection, self._listen)
        loop.cleanup.callback(connection.close)
        if is_wary:
            loop.after(_ASK_EVERY_S, self._check)
        self._ask()

    def _ask(self) -> None:
        try:
            self._connection.send(_VERSION.pack(self._version), SEND_FLAGS)
        except OSError:
            self._loop.call(self._end)

    def _listen(self) -> None:
        try:
            records, segment = take(self._connection, _VERSION)
        except BlockingIOError:
            return
        self._unanswered = 0
        if not records:
            self._end()
        elif segment:
            (version,) = _VERSION.unpack(records[-_VERSION.size :])
            self._on_edition(Edition(version, segment))
            self._version = max(version, self._version)
            self._ask()

    def _check(self) -> None:
        """Turns are counted, not seconds, so that a job that was paused as a whole sees no silence."""
        self._unanswered += 1
        if self._unanswered > _MOST_UNANSWERED:
            self._end()
        elif self._connection.fileno() >= 0:
            self._ask()
            self._loop.after(_ASK_EVERY_S, self._check)

    def _end(self) -> None:
        if self._connection.fileno() >= 0:
            self._loop.forget(self._connection)
            self._connection.close()
            self._on_end()
