"""The end that sends rollouts and fetches weights."""

import socket
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NoReturn, Self

import zmq

from .deadline import Deadline
from .errors import ChainError, whole
from .exits import at_exit
from .forks import drop_tcp_sockets, in_children
from .layout import Tree, flatten, unpack
from .local.lane import Sender
from .local.meeting import Place
from .loop import Loop
from .meter import COMPRESSED_ROLLOUT_BYTES, ROLLOUT_BYTES, ROLLOUTS, WEIGHT_WAIT_S, Meter
from .network.compression import share_left
from .network.joining import join
from .network.uplink import Standing, Uplink
from .network.wire import Socket
from .relay import Relay
from .trust import Key

_VERDICT_S = 5.0  # for the network to tell why a lane has closed


@dataclass(frozen=True, slots=True, eq=False)
class Weights:
    """One whole version. Later ones do not change it, and changes to it reach no other actor."""

    data: Tree
    version: int


class Actor:
    """Joins the learner at `address`, and waits up to `timeout_s` for it to start.

    `secret` defaults to RLSCHED_CHAIN_SECRET. Once the learner has gone, `send` and `fetch` raise
    `LearnerClosed` or `LearnerLost`.
    """

    def __init__(
        self, address: str, *, secret: str | bytes | None = None, timeout_s: float | None = 300
    ) -> None:
        key, self._standing = Key(secret), Standing()
        self._sending, self._fetching = threading.RLock(), threading.RLock()
        self._weights: Weights | None = None
        self._lane: socket.socket | None = None
        self._is_closed = False
        self._share_left, self._sample_at = 1.0, 0.0
        self._loop = loop = Loop(self._standing.conclude)
        try:
            context: zmq.Context[Socket] = zmq.Context()
            loop.cleanup.callback(context.term)
            joined = join(context, address, key, timeout_s)
            self._number, self._terms = number, terms = joined.number, joined.terms
            self._learner, self._meter = joined.learner, Meter("actor", terms.queue_size)
            self._uplink = uplink = Uplink(joined, loop, self._standing, self._meter)
            with suppress(OSError):  # the network will do
                self._lane = Place(terms.session, "rollouts", key).visit(number)
            loop.cleanup.callback(self._shut_lane)
            self._sender = Sender(self._lane, terms.queue_size, self._meter) if self._lane else uplink
            place = Place(terms.session, "weights", key)
            self._relay = Relay(place, number, uplink, loop, self._standing, self._meter)
            self._relay.connect(is_remote=self._lane is None)
        except BaseException:
            loop.stop()
            raise
        self._skip_at_exit = at_exit(self.close)
        loop.cleanup.callback(self._skip_at_exit)  # so that an actor whose learner has gone can be freed
        loop.start()
        in_children(self, Actor._let_go)

    @property
    def number(self) -> int:
        """Counts from 0 in the order of joining. A replacement gets a new one, so it can serve as a seed."""
        return self._number

    @property
    def transport(self) -> Literal["memory", "network"]:
        """The way that its rollouts take."""
        return "memory" if self._lane else "network"

    def send(
        self, rollout: Mapping[str, Any], *, version: int | None = None, timeout_s: float | None = None
    ) -> None:
        """Copy a nested dict of arrays to the learner. The arrays may be reused at once.

        `version` defaults to that of the last `fetch`. While the queue is full this waits, and past
        `timeout_s` raises TimeoutError with nothing sent.
        """
        if self._standing.end:
            self._standing.check()
        fetched = self._weights.version if self._weights else 0
        version = fetched if version is None else whole("version", version, 0, fetched)
        layout, arrays = flatten(rollout, self._terms.max_message_bytes)
        if not self._sending.acquire(blocking=False):
            (deadline := Deadline(timeout_s, "the learner made no room")).acquire(self._sending)
            timeout_s = timeout_s and deadline.left_s
        try:
            self._sender.send(layout, arrays, version, timeout_s)
        except BaseException as error:
            was_waiting, self._sender.is_waiting = self._sender.is_waiting, False
            if isinstance(error, OSError) and not isinstance(error, TimeoutError):
                self._explain_closed_lane()
            if not (was_waiting or isinstance(error, ChainError)):
                self._standing.conclude(ChainError("a send was interrupted midway: make a new Actor"))
            raise
        else:
            counts = self._meter.counts
            if counts[ROLLOUTS] >= self._sample_at:  # ever more seldom
                self._share_left, self._sample_at = share_left(arrays, layout.size), 4 * counts[ROLLOUTS] + 1
            counts[ROLLOUTS] += 1
            counts[ROLLOUT_BYTES] += layout.size
            counts[COMPRESSED_ROLLOUT_BYTES] += self._share_left * layout.size
        finally:
            self._sending.release()

    def fetch(self, *, newer_than: int = 0, timeout_s: float | None = None) -> Weights:
        """The newest weights that have arrived. It waits only until their version is above `newer_than`."""
        relay, newer_than = self._relay, max(0, whole("newer_than", newer_than, -1))
        self._standing.check()
        if relay.version <= newer_than:
            deadline = Deadline(timeout_s, f"no weights newer than version {newer_than} came")
            try:
                self._standing.wait(lambda: relay.version > newer_than, deadline)
            finally:
                self._meter.counts[WEIGHT_WAIT_S] += deadline.waited_s
        with self._fetching:
            edition = relay.newest
            assert edition
            if self._weights is None or self._weights.version != edition.version:
                self._weights = Weights(unpack(edition.segment.map(frozen=True)), edition.version)
            return self._weights

    def stats(self) -> dict[str, float]:
        """Counts, bytes, rates and waiting times since the start."""
        return self._meter.read()

    def close(self, *, timeout_s: float | None = None) -> None:
        """Waits until all that was sent is on the learner's node, or the learner has gone.

        Past `timeout_s` it closes all the same, and raises TimeoutError.
        """
        try:
            with suppress(ChainError):
                self._uplink.flush(timeout_s)
        finally:
            self._abandon()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, KeyboardInterrupt):
            self._abandon()
        else:
            self.close()

    def _explain_closed_lane(self) -> NoReturn:
        with suppress(TimeoutError, ChainError):
            self._standing.wait(lambda: False, Deadline(_VERDICT_S, ""))
        self._standing.conclude(ChainError("the learner cut this actor off; its log says why"))
        assert self._standing.end
        raise type(self._standing.end)(*self._standing.end.args) from None

    def _shut_lane(self) -> None:
        """This wakes a caller that waits for room. What was sent can still be read."""
        if self._lane:
            with suppress(OSError):
                self._lane.shutdown(socket.SHUT_RDWR)

    def _abandon(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        self._standing.conclude(ChainError("the actor is closed"))
        self._loop.stop()
        with self._sending:
            self._sender = self._uplink  # which frees the arena
            if self._lane:
                self._lane.close()

    def _let_go(self) -> None:
        self._standing.end = ChainError("an Actor works only in the process that made it")
        if not self._is_closed:
            drop_tcp_sockets(lambda found: found.getpeername()[:2] == self._learner)
        self._is_closed = True
        self._skip_at_exit()
