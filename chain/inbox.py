"""Where rollouts wait for `receive`, whichever way they came. Actors take turns."""

import logging
import select
import socket
from collections import deque
from collections.abc import Callable

from .deadline import Deadline
from .errors import ChainError
from .local.lane import Receiver
from .loop import Bell
from .meter import ROLLOUT_BYTES, ROLLOUT_WAIT_S, ROLLOUTS, Meter
from .rollout import Rollout

_log = logging.getLogger("rlsched.chain")


class Tray:
    """The rollouts of one actor that uses the network, with their sizes."""

    def __init__(self, actor: int, meter: Meter, on_taken: Callable[[], None]) -> None:
        self.actor, self._counts, self._on_taken = actor, meter.counts, on_taken
        self.pending: deque[tuple[Rollout, int]] = deque()

    def take(self) -> Rollout:
        rollout, size = self.pending.popleft()
        self._counts[ROLLOUTS] += 1
        self._counts[ROLLOUT_BYTES] += size
        self._on_taken()
        return rollout


class Inbox:
    """Any thread may `admit`, `deliver` and `shut`. The rest is for one at a time."""

    def __init__(self, queue_size: int, meter: Meter) -> None:
        self.why_shut: str | None = None
        self.is_waiting = False
        self._queue_size, self._meter, self._bell = queue_size, meter, Bell()
        self._poll = select.poll()
        self._poll.register(self._bell.ear, select.POLLIN)
        self._lanes: dict[int, Receiver] = {}
        self._admitted: deque[Receiver] = deque()
        self._delivered: deque[tuple[Tray, Rollout, int]] = deque()
        self._turns: deque[Receiver | Tray] = deque()

    def admit(self, connection: socket.socket, actor: int) -> None:
        self._admitted.append(Receiver(connection, actor, self._queue_size, self._meter))
        self._bell.ring()

    def deliver(self, tray: Tray, rollout: Rollout, size: int) -> None:
        self._delivered.append((tray, rollout, size))
        self._bell.ring()

    def shut(self, why: str) -> None:
        self.why_shut = self.why_shut or why
        self._bell.ring()

    def take(self) -> Rollout | None:
        """The next of those that have been gathered."""
        turns = self._turns
        while turns:
            source = turns.popleft()
            try:
                rollout = source.take()
            except ChainError as error:
                self._cut_off(source, error)
                continue
            if source.pending:
                turns.append(source)
            return rollout
        return None

    def gather(self, deadline: Deadline) -> None:
        """Wait until there is something to take, or the inbox is shut."""
        began_s = deadline.waited_s
        try:
            while not (self._turns or self.why_shut):
                self.is_waiting = True
                while not (events := self._poll.poll(1000 * deadline.left_s)):
                    deadline.check()
                self.is_waiting = False
                for descriptor, _ in () if self.why_shut else events:
                    if lane := self._lanes.get(descriptor):
                        self._read(lane)
                    else:
                        self._answer_bell()
        finally:
            self._meter.counts[ROLLOUT_WAIT_S] += deadline.waited_s - began_s

    def close(self) -> None:
        for lane in (*self._lanes.values(), *self._admitted):
            lane.connection.close()
        for each in (self._lanes, self._admitted, self._delivered, self._turns):
            each.clear()
        self._bell.close()

    def _read(self, lane: Receiver) -> None:
        try:
            if not lane.read():
                self._remove(lane)
        except ChainError as error:
            self._cut_off(lane, error)
        if lane.pending:
            self._turns.append(lane)

    def _answer_bell(self) -> None:
        self._bell.hush()
        while self._admitted:
            lane = self._admitted.popleft()
            self._lanes[lane.connection.fileno()] = lane
            self._poll.register(lane.connection, select.POLLIN)
        for _ in range(len(self._delivered)):
            tray, rollout, size = self._delivered.popleft()
            if not tray.pending:
                self._turns.append(tray)
            tray.pending.append((rollout, size))

    def _cut_off(self, source: Receiver | Tray, error: ChainError) -> None:
        _log.warning("actor %d is cut off: %s", source.actor, error)
        if isinstance(source, Receiver):
            self._remove(source)

    def _remove(self, lane: Receiver) -> None:
        if self._lanes.pop(lane.connection.fileno(), None):
            self._poll.unregister(lane.connection)
            lane.connection.close()
