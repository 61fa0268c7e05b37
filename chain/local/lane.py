"""Rollouts on one node. Each actor has a lane of its own, so none can block another.

The actor copies a rollout into a slot of its arena, and then names the slot on a Unix socket. A write that
was cut short is never named, and the socket orders the memory on any processor. The learner reads the slot
in place. It answers when it has taken a rollout, which makes room in the queue, and again when the last view
of the slot has gone.
"""

import mmap
import select
import socket
import struct
import weakref
from array import array
from collections import deque

import numpy as np

from ..deadline import Deadline
from ..errors import Malformed
from ..layout import Array, Layout, layout_in
from ..memory import Segment
from ..meter import ROLLOUT_BYTES, ROLLOUT_WAIT_S, ROLLOUTS, Meter
from ..rollout import Rollout
from .meeting import SEND_FLAGS, give, take

MAX_QUEUE_SIZE = 128  # a socket's default buffer holds twice as many records

_RECORD = struct.Struct("<qq")  # a slot and a version; or, with a new arena, minus its slots and their size
_TAKEN = -1  # any other answer is a slot that is free again. Slots are numbered on from arena to arena.
# A learner that keeps more than this of one actor's rollouts gets copies, so that the arena stays bounded.
_LENT_BYTES, _LEAST_LENT, _MOST_LENT = 128 << 20, 3, 128
_BYTE = np.dtype(np.uint8)


class Sender:
    def __init__(self, connection: socket.socket, queue_size: int, meter: Meter) -> None:
        self._connection, self._queue_size, self._counts = connection, queue_size, meter.counts
        self.is_waiting = False
        self._answers = select.poll()
        self._answers.register(connection, select.POLLIN)
        self._queued = self._first = self._slots = self._slot_bytes = 0
        self._free: list[int] = []  # the last is the likeliest to be in a cache
        self._prepared: dict[int, tuple[Layout, list[Array]]] = {}  # for each slot that was ever used

    def send(self, layout: Layout, arrays: list[Array], version: int, timeout_s: float | None) -> None:
        """Raises ConnectionError if the learner's end has closed."""
        if self._queued >= self._queue_size:
            self._wait(timeout_s)
        if layout.size > self._slot_bytes:
            self._renew(layout.size)
        if not self._free and self._answers.poll(0):
            self._listen()
        slot = self._free[-1] if self._free else self._first + len(self._prepared)
        prepared = self._prepared.get(slot)
        if prepared is None or prepared[0] is not layout:
            at = (slot - self._first) * self._slot_bytes
            self._segment.reserve(at, layout.size)
            self._prepared[slot] = prepared = layout, layout.prepare(self._arena, at)
            self._free = self._free or [slot]
        for place, values in zip(prepared[1], arrays):  # noqa: B905, which would cost as much as a copy
            place[...] = values
        self._connection.send(_RECORD.pack(self._free.pop(), version), SEND_FLAGS)
        self._queued += 1

    def _wait(self, timeout_s: float | None) -> None:
        deadline = Deadline(timeout_s, "the learner made no room")
        try:
            while self._queued >= self._queue_size:
                self.is_waiting = True
                while not self._answers.poll(1000 * deadline.left_s):
                    deadline.check()
                self.is_waiting = False
                self._listen()
        finally:
            self._counts[ROLLOUT_WAIT_S] += deadline.waited_s

    def _listen(self) -> None:
        if not (answers := array("q", self._connection.recv(65536))):
            raise ConnectionResetError
        self._queued -= answers.count(_TAKEN)
        first = self._first
        self._free += [slot for slot in answers if slot >= first]

    def _renew(self, size: int) -> None:
        """Slots at least double, so rollouts that vary in size need few arenas."""
        slot_bytes = -(-max(size, 2 * self._slot_bytes) // mmap.PAGESIZE) * mmap.PAGESIZE
        slots = self._queue_size + min(_MOST_LENT, max(_LEAST_LENT, _LENT_BYTES // slot_bytes))
        segment = Segment.create("rollouts", slots * slot_bytes)
        arena = segment.map()
        give(self._connection, _RECORD.pack(-slots, slot_bytes), segment)
        self._segment, self._arena, self._free, self._prepared = segment, arena, [], {}
        self._first, self._slots, self._slot_bytes = self._first + self._slots, slots, slot_bytes


class _Loan(weakref.ref[Array]):
    __slots__ = ("slot",)
    slot: int


class _Arena:
    def __init__(self, memory: mmap.mmap, first: int, slots: int, slot_bytes: int) -> None:
        self.memory, self.first, self.slots, self.slot_bytes = memory, first, slots, slot_bytes
        self.latest: Layout | None = None
        self.lent: dict[int, _Loan] = {}
        self.returned: deque[_Loan] = deque()  # by whichever thread drops a last view


class Receiver:
    def __init__(self, connection: socket.socket, actor: int, queue_size: int, meter: Meter) -> None:
        self.connection, self.actor, self._queue_size = connection, actor, queue_size
        self.pending: deque[tuple[_Arena, int, int]] = deque()
        self._counts = meter.counts
        self._arena: _Arena | None = None
        self._answers, self._unanswered = array("q"), 0
        self._batch = max(1, queue_size // 4)

    def read(self) -> bool:
        """Note what has been sent. False once the actor has gone."""
        records, segment = take(self.connection, _RECORD)
        arena = self._arena
        for slot, value in _RECORD.iter_unpack(records):
            if slot < 0:
                self._arena = arena = self._open(segment, -slot, value)
            elif arena and 0 <= slot - arena.first < arena.slots:
                self.pending.append((arena, slot, value))
            else:
                raise Malformed(f"there is no slot {slot}")
        return bool(records)

    def take(self) -> Rollout:
        arena, slot, version = self.pending.popleft()
        at, lent, answers = (slot - arena.first) * arena.slot_bytes, arena.lent, self._answers
        layout = arena.latest
        if layout is None or arena.memory[at : at + len(layout.header)] != layout.header:
            arena.latest = layout = layout_in(arena.memory, at, arena.slot_bytes)
        # NumPy makes every view, however derived, refer to this array, since its own base is no array.
        message: Array = np.ndarray(layout.size, _BYTE, arena.memory, at)
        while arena.returned:
            answers.append(freed := arena.returned.popleft().slot)
            lent.pop(freed, None)
        if len(lent) < arena.slots - self._queue_size:
            lent[slot] = loan = _Loan(message, arena.returned.append)
            loan.slot = slot
        else:
            message = message.copy()
            answers.append(slot)
        answers.append(_TAKEN)
        self._unanswered += 1
        if self._unanswered >= self._batch or not self.pending:
            self._answer()
        self._counts[ROLLOUTS] += 1
        self._counts[ROLLOUT_BYTES] += layout.size
        return Rollout(layout.read(message), version, self.actor)

    def _answer(self) -> None:
        try:  # noqa: SIM105, which is slower
            self.connection.send(self._answers, SEND_FLAGS)
        except OSError:  # the actor has gone, and what it sent is still good
            pass
        del self._answers[:]
        self._unanswered = 0

    def _open(self, segment: Segment | None, slots: int, slot_bytes: int) -> _Arena:
        if segment is None or segment.size != slots * slot_bytes:
            raise Malformed("an arena is not of the size that was announced")
        first = self._arena.first + self._arena.slots if self._arena else 0
        return _Arena(segment.map(), first, slots, slot_bytes)
