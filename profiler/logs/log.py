"""This module defines the interface that the parsers of all log formats share."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

from ..frameworks import frameworks
from ..frameworks.framework import Framework
from .rewards import OF_FRAMEWORK, RewardRank, RewardSeries, reward_rank

_MAX_REWARD_NAMES = 64
_NOT_FINITE = re.compile(r'"?[-+]?(?:nan|inf|infinity)"?', re.IGNORECASE)
_MAX_NUMBER = 1e18


class Point(NamedTuple):
    """A Point is one step count that a log gives."""

    steps: float
    at_s: float | None  # on the log's own clock, if it has one


class Log(ABC):
    """A Log parses one file or stream into points, and gathers what else it shows of the job.

    Its `framework` is None until a record shows which one wrote it.
    """

    is_binary: ClassVar[bool] = False  # Its records can then be found only from the file's start.

    def __init__(self) -> None:
        self.framework: Framework | None = None
        # This is PROGRESS_BAR or UNKNOWN_FRAMEWORK, while no framework gives a count.
        self.fallback: str | None = None
        self.environment: str | None = None
        self.damaged = 0  # the number of records that were cut off or could not be read
        self._rewards: dict[RewardRank, RewardSeries] = {}
        self._algorithm_keys: set[str] = set()  # the keys of `framework.algorithm_by_key` seen so far

    @abstractmethod
    def feed(self, chunk: bytes) -> Iterator[Point]:
        """Yield the points that this chunk completes. An empty chunk marks the end of a finished file."""

    @property
    def rewards(self) -> RewardSeries | None:
        """Return the framework's rewards, or else the figures whose name is most like a reward's."""
        return min(self._rewards.values(), key=lambda series: series.preference, default=None)

    @property
    def reward(self) -> float | None:
        """Return the latest reward. For a known framework, that is the mean of recent episodes."""
        return self.rewards.reward if self.rewards else None

    @property
    def total_steps(self) -> float | None:
        """Return the count at which the job will end, if the log shows that."""
        return None

    def mark_rewards(self, steps: float | None) -> None:
        """Put the rewards that have come since the last call on their curves, at this count."""
        for series in self._rewards.values():
            series.mark(steps)

    @property
    def algorithm(self) -> str | None:
        """Return the algorithm, if the log has a key that only one algorithm writes."""
        if self.framework:
            for key, algorithm in self.framework.algorithm_by_key.items():
                if key in self._algorithm_keys:
                    return algorithm
        return None

    def _possible_frameworks(self) -> tuple[Framework, ...]:
        return (self.framework,) if self.framework else frameworks()

    def _record_algorithm_keys(self, text: str) -> None:
        if self.framework:
            self._algorithm_keys.update(key for key in self.framework.algorithm_by_key if key in text)

    def _record_reward(self, value: object, of_one_episode: bool = False) -> None:
        """Record the framework's reward."""
        is_mean = not of_one_episode and not (self.framework and self.framework.rewards_are_episodes)
        self._add_reward(OF_FRAMEWORK, value, is_mean)

    def _record_if_reward(self, name: str, value: object) -> None:
        """Record any other figure, if it is named like a reward."""
        if rank := reward_rank(name[-200:]):
            self._add_reward(rank, value, replaces_earlier=False)

    def _add_reward(self, rank: RewardRank, value: object, replaces_earlier: bool) -> None:
        reward = as_number(value)
        if reward is None:
            if rank in self._rewards and _NOT_FINITE.fullmatch(str(value)[:20]):
                self._rewards[rank].add(math.nan, replaces_earlier)
        elif rank in self._rewards or rank == OF_FRAMEWORK or len(self._rewards) < _MAX_REWARD_NAMES:
            if rank not in self._rewards:
                self._rewards[rank] = RewardSeries(rank, self.rewards)
            self._rewards[rank].add(reward, replaces_earlier)


def as_number(value: object) -> float | None:
    """Return the value as a float, or None if it is blank, NaN, beyond 1e18 or not a number at all."""
    if not isinstance(value, int | float | str):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) and abs(number) <= _MAX_NUMBER else None
