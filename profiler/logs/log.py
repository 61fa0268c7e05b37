"""What the readers of all log formats share."""

import math
import statistics
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from ..frameworks.framework import Framework

_RECENT_EPISODES = 100


class Point(NamedTuple):
    steps: float
    at_s: float | None  # on the log's own clock


class Log(ABC):
    """One file or stream. It is of no framework until a record shows which."""

    def __init__(self) -> None:
        self.framework: Framework | None = None
        self.environment: str | None = None
        self.damaged = 0  # records that were cut off or could not be read
        self._rewards: deque[float] = deque(maxlen=_RECENT_EPISODES)
        self._marks: set[str] = set()

    @abstractmethod
    def feed(self, chunk: bytes) -> Iterator[Point]:
        """The points that this chunk completes. An empty chunk marks the end of a finished file."""

    @property
    def reward(self) -> float | None:
        """The mean over recent episodes."""
        return statistics.fmean(self._rewards) if self._rewards else None

    @property
    def algorithm(self) -> str | None:
        marks = self.framework.marks if self.framework else {}
        return next((algorithm for mark, algorithm in marks.items() if mark in self._marks), None)

    def _note_marks(self, text: str) -> None:
        self._marks.update(mark for mark in (self.framework.marks if self.framework else ()) if mark in text)

    def _note_reward(self, value: object, of_one_episode: bool = False) -> None:
        if (reward := as_number(value)) is not None:
            if not (of_one_episode or (self.framework and self.framework.rewards_are_episodes)):
                self._rewards.clear()
            self._rewards.append(reward)


def as_number(value: object) -> float | None:
    """None for a blank, NaN or anything else that is no finite number."""
    with suppress(ValueError, OverflowError):
        if isinstance(value, int | float | str) and math.isfinite(number := float(value)):
            return number if abs(number) <= 1e18 else None
    return None
