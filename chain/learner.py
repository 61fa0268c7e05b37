"""The end that receives rollouts and publishes weights."""

import atexit
import secrets
import threading
from collections.abc import Mapping
from typing import Any, Self

from .deadline import Deadline
from .errors import ChainError, whole
from .forks import in_children
from .inbox import Inbox
from .layout import flatten
from .local.feed import Edition, Source
from .local.lane import MAX_QUEUE_SIZE
from .local.meeting import Host, Place
from .loop import Loop
from .meter import STALE, WEIGHT_BYTES, WEIGHTS, Meter
from .network.hub import Hub
from .network.wire import Terms
from .rollout import Rollout
from .trust import Key

_FAREWELL_S, _FAREWELL_BEHIND_WEIGHTS_S = 5.0, 60.0


class Learner:
    """Listens at `address`, a host and a port. Port 0 takes a free one, which `address` then gives.

    `secret` defaults to RLSCHED_CHAIN_SECRET, and is needed unless the host is loopback. Each actor may be
    `queue_size` rollouts ahead of `receive`. A rollout that is more than `max_staleness` versions behind the
    newest weights is dropped. `max_message_bytes` bounds both rollouts and weights.
    """

    def __init__(
        self,
        address: str = "127.0.0.1:0",
        *,
        secret: str | bytes | None = None,
        queue_size: int = 4,
        max_staleness: int | None = None,
        max_message_bytes: int = 256 << 20,
    ) -> None:
        self._terms = terms = Terms(
            secrets.token_hex(8),
            whole("queue_size", queue_size, 1, MAX_QUEUE_SIZE),
            whole("max_message_bytes", max_message_bytes, 1024, 1 << 40),
        )
        self._max_staleness = None if max_staleness is None else whole("max_staleness", max_staleness, 0)
        key, self._meter = Key(secret), Meter("learner", terms.queue_size)
        self._edition: Edition | None = None
        self._oldest, self._is_closed = 0, False  # the oldest version that is fresh enough
        self._receiving, self._publishing = threading.RLock(), threading.Lock()
        self._inbox = inbox = Inbox(terms.queue_size, self._meter)
        self._loop = loop = Loop(lambda error: inbox.shut(f"the learner's connections failed: {error!r}"))
        try:
            self._hub = Hub(address, key, terms, loop, inbox, self._meter, lambda: self._edition)
            self._source = Source(Place(terms.session, "weights", key), loop, lambda: self._edition)
            Host(Place(terms.session, "rollouts", key), loop, inbox.admit)
        except BaseException:
            loop.stop()
            inbox.close()
            raise
        loop.start()
        in_children(self, Learner._let_go)
        atexit.register(self._abandon)

    @property
    def address(self) -> str:
        return self._hub.address

    @property
    def version(self) -> int:
        """Of the newest weights. The first are version 1."""
        return self._edition.version if self._edition else 0

    def receive(self, *, timeout_s: float | None = None) -> Rollout:
        """The next rollout. Each actor's come in the order sent. Raises TimeoutError past `timeout_s`."""
        inbox, deadline = self._inbox, None
        if not (lock := self._receiving).acquire(blocking=False):
            (deadline := Deadline(timeout_s, "no rollout came")).acquire(lock)
        try:
            while not inbox.why_shut:
                if (rollout := inbox.take()) is None:
                    inbox.gather(deadline := deadline or Deadline(timeout_s, "no rollout came"))
                elif rollout.version >= self._oldest:
                    return rollout
                else:
                    self._meter.counts[STALE] += 1
                    if deadline and timeout_s:  # stale ones may never stop coming
                        inbox.is_waiting = True
                        deadline.check()
                        inbox.is_waiting = False
        except BaseException as error:
            if not (inbox.is_waiting or isinstance(error, ChainError)):
                inbox.shut(
                    "a receive was interrupted midway, and may have lost a rollout: make a new Learner"
                )
            inbox.is_waiting = False
            raise
        finally:
            lock.release()
        raise ChainError(inbox.why_shut)

    def publish(self, weights: Mapping[str, Any]) -> int:
        """Copy these for all actors, and return their version. It waits for nobody."""
        layout, arrays = flatten(weights, self._terms.max_message_bytes)
        with self._publishing:
            if self._inbox.why_shut:
                raise ChainError(self._inbox.why_shut)
            self._edition = edition = Edition.of_arrays(self.version + 1, layout, arrays)
            if self._max_staleness is not None:
                self._oldest = edition.version - self._max_staleness
            self._meter.counts[WEIGHTS] += 1
            self._meter.counts[WEIGHT_BYTES] += layout.size
        self._loop.call(self._spread)
        return edition.version

    def stats(self) -> dict[str, float]:
        """Counts, bytes, rates and waiting times since the start."""
        return self._meter.read()

    def close(self) -> None:
        """Actors get `LearnerClosed`. After a `with` block that raised, they get `LearnerLost`."""
        if not self._inbox.why_shut:
            self._inbox.shut("the learner is closed")
            all_left = threading.Event()
            self._loop.call(lambda: self._hub.dismiss(all_left.set))
            all_left.wait(_FAREWELL_BEHIND_WEIGHTS_S if self._hub.is_sending_weights else _FAREWELL_S)
        self._abandon()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is None or (isinstance(error, SystemExit) and not error.code):
            self.close()
        else:
            self._abandon()

    def _spread(self) -> None:
        self._source.spread()
        self._hub.spread()

    def _abandon(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        atexit.unregister(self._abandon)
        self._inbox.shut("the learner is closed")
        self._loop.stop()
        with self._receiving:
            self._inbox.close()

    def _let_go(self) -> None:
        self._inbox.why_shut, self._is_closed = "a Learner works only in the process that made it", True
        self._receiving, self._publishing = threading.RLock(), threading.Lock()
