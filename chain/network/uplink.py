"""An actor's end of the network. On the learner's own node, it only tells how the learner ends."""

import threading
from collections.abc import Callable
from functools import partial

from ..deadline import Deadline
from ..errors import ChainError, LearnerClosed, LearnerLost
from ..layout import Array, Layout
from ..local.feed import Edition
from ..loop import Loop
from ..meter import NETWORK_BYTES, ROLLOUT_WAIT_S, Meter
from .compression import Compressor
from .joining import Joined, refusal
from .wire import SILENCE_S, Kind, Note, waiting_frames


class Standing:
    """Whether an actor can go on. Its callers wait here for whatever its loop brings."""

    def __init__(self) -> None:
        self.end: ChainError | None = None
        self._changed = threading.Condition()

    def announce(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def conclude(self, error: Exception) -> None:
        """The first cause stands."""
        known = error if isinstance(error, ChainError) else ChainError(f"the connection failed: {error!r}")
        self.end = self.end or known
        self.announce()

    def check(self) -> None:
        if self.end:
            raise type(self.end)(*self.end.args)

    def wait(self, is_ready: Callable[[], object], deadline: Deadline) -> None:
        with self._changed:
            while not (self.end or is_ready()):
                deadline.check()
                self._changed.wait(deadline.left_s)
        self.check()


class Uplink:
    def __init__(self, joined: Joined, loop: Loop, standing: Standing, meter: Meter) -> None:
        self._socket, self._terms = joined.socket, joined.terms
        self._loop, self._standing, self._counts = loop, standing, meter.counts
        self.is_waiting = False
        self._compressor = Compressor()
        self._sent = self._arrived = self._taken = 0
        self._on_edition: Callable[[Edition], None] | None = None
        loop.watch(joined.socket, self._listen)
        loop.watch(joined.breaks, self._mourn)
        loop.cleanup.callback(self._leave, joined)

    def send(self, layout: Layout, arrays: list[Array], version: int, timeout_s: float | None) -> None:
        """For the caller's thread. The loop compresses and sends, while the caller goes on."""
        if not self._has_room():
            deadline = Deadline(timeout_s, "the learner made no room")
            try:
                self.is_waiting = True
                self._standing.wait(self._has_room, deadline)
                self.is_waiting = False
            finally:
                self._counts[ROLLOUT_WAIT_S] += deadline.waited_s
        self._loop.call(partial(self._transmit, layout.pack(arrays), version))
        self._sent += 1

    def flush(self, timeout_s: float | None) -> None:
        """For the caller's thread."""
        deadline = Deadline(timeout_s, "not all rollouts reached the learner")
        self._standing.wait(lambda: self._arrived >= self._sent, deadline)

    def subscribe(self, version: int, on_edition: Callable[[Edition], None]) -> None:
        self._on_edition = on_edition
        Note(Kind.WANTED, version).send(self._socket)

    def _has_room(self) -> bool:
        return self._sent - self._taken < self._terms.queue_size

    def _transmit(self, message: bytearray, version: int) -> None:
        body = self._compressor.body_for(message)
        self._counts[NETWORK_BYTES] += len(body)
        Note(Kind.ROLLOUT, version, len(message), body).send(self._socket)

    def _listen(self) -> None:
        while frames := waiting_frames(self._socket):
            note = Note.parse(frames)
            if note.kind is Kind.ARRIVED:
                self._arrived += 1
                self._compressor.note_arrival()
            elif note.kind is Kind.TAKEN:
                self._taken += 1
            elif note.kind is Kind.WEIGHTS and self._on_edition:
                Note(Kind.WANTED, note.number).send(self._socket)
                self._counts[NETWORK_BYTES] += len(note.body)
                self._on_edition(Edition.of_message(note.number, note.message(self._terms.max_message_bytes)))
            elif note.kind is Kind.GOODBYE:
                raise LearnerClosed("the learner has closed")
            elif note.kind is not Kind.PROBE:
                raise refusal(note)
            self._standing.announce()

    def _mourn(self) -> None:
        self._listen()  # for its last words
        raise LearnerLost(f"the learner has died, or the connection stood still for {SILENCE_S} s")

    def _leave(self, joined: Joined) -> None:
        Note(Kind.GOODBYE).send(joined.socket)
        joined.socket.disable_monitor()
        joined.breaks.close(0)
        joined.socket.close(linger=1000)
