"""Time-outs, as the blocking calls take them."""

import math
import threading
import time

from .errors import ChainError

_LONGEST_S = 86_400.0  # at a stretch, which poll's milliseconds can hold


class Deadline:
    def __init__(self, timeout_s: float | None, otherwise: str) -> None:
        try:
            self._timeout_s = math.inf if timeout_s is None else float(timeout_s)
        except (TypeError, ValueError):
            self._timeout_s = math.nan
        if not self._timeout_s >= 0:
            raise ChainError(f"timeout_s must be None, or at least 0, not {timeout_s!r}")
        self._otherwise = otherwise
        self._began_s = time.monotonic()

    @property
    def waited_s(self) -> float:
        return time.monotonic() - self._began_s

    @property
    def left_s(self) -> float:
        return max(0.0, min(_LONGEST_S, self._timeout_s - self.waited_s))

    def check(self) -> None:
        if not self.left_s:
            raise TimeoutError(f"{self._otherwise} within {self._timeout_s:g} s")

    def acquire(self, lock: "threading.RLock") -> None:
        while not lock.acquire(timeout=self.left_s):
            self.check()
