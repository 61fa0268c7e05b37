"""The thread that moves data while the caller computes. It sleeps unless there is something to do."""

import math
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress

import zmq

from .forks import own

Handler = Callable[[], None]
Source = socket.socket | zmq.Socket[bytes]


class Bell:
    """Wakes a thread that polls `ear`."""

    def __init__(self) -> None:
        self.ear, self._rope = map(own, socket.socketpair())

    def ring(self) -> None:
        with suppress(OSError):  # it is ringing already, or nobody listens any more
            self._rope.send(b"!", socket.MSG_NOSIGNAL)

    def hush(self) -> None:
        with suppress(BlockingIOError):
            self.ear.recv(65536)

    def close(self) -> None:
        self.ear.close()
        self._rope.close()


class Loop:
    """Once it has started, other threads may use only `call` and `stop`."""

    def __init__(self, on_failure: Callable[[Exception], None]) -> None:
        self.cleanup = ExitStack()
        self._poller, self._bell, self._on_failure = zmq.Poller(), Bell(), on_failure
        self._handlers: dict[object, Handler] = {}
        self._calls: deque[Handler] = deque()
        self._timers: dict[Handler, float] = {}
        self._is_stopped = False
        self._thread = threading.Thread(target=self._run, name="rlsched-chain", daemon=True)
        self.cleanup.callback(self._bell.close)
        self.watch(self._bell.ear, self._answer)

    def start(self) -> None:
        self._thread.start()

    def call(self, handler: Handler) -> None:
        self._calls.append(handler)
        self._bell.ring()

    def stop(self) -> None:
        self._is_stopped = True
        if self._thread.ident is None:
            self.cleanup.close()
        elif threading.current_thread() is not self._thread:
            self._bell.ring()
            self._thread.join()

    def watch(self, source: Source, handler: Handler) -> None:
        """The handler may be called when there is nothing to read."""
        self._handlers[_key(source)] = handler
        self._poller.register(_key(source), zmq.POLLIN)

    def forget(self, source: Source) -> None:
        if self._handlers.pop(_key(source), None):
            self._poller.unregister(_key(source))

    def after(self, delay_s: float, handler: Handler) -> None:
        """Replaces an earlier timer for the same handler."""
        self._timers[handler] = time.monotonic() + delay_s

    def _run(self) -> None:
        with self.cleanup:
            try:
                while not self._is_stopped:
                    self._turn()
            except Exception as error:
                self._on_failure(error)
        self._handlers.clear()

    def _turn(self) -> None:
        due_s = min(self._timers.values(), default=None)
        wait_ms = None if due_s is None else max(0, math.ceil(1000 * (due_s - time.monotonic())))
        for key, _ in self._poller.poll(wait_ms):
            if handler := self._handlers.get(key):
                handler()
        for handler in [each for each, at_s in self._timers.items() if at_s <= time.monotonic()]:
            del self._timers[handler]
            handler()

    def _answer(self) -> None:
        self._bell.hush()
        for _ in range(len(self._calls)):
            self._calls.popleft()()


def _key(source: Source) -> int | zmq.Socket[bytes]:
    return source.fileno() if isinstance(source, socket.socket) else source
