"""What pods' owners are to be told. The service sends each notice as an event."""

from collections import deque
from typing import NamedTuple

from cachetools import LRUCache

from ..placement.values import Identity

_MOST = 10_000


class Notice(NamedTuple):
    pod: Identity
    reason: str
    message: str
    is_warning: bool = True


class Notices:
    def __init__(self) -> None:
        self.unsent: deque[Notice] = deque(maxlen=_MOST)
        self._told: LRUCache[tuple[Identity, str], bool] = LRUCache(_MOST)

    def once(self, notice: Notice, topic: str | None = None) -> None:
        """A pod hears of each topic once. By default, the message is the topic."""
        if not self._told.get(key := (notice.pod, topic or notice.message)):
            self._told[key] = True
            self.unsent.append(notice)
