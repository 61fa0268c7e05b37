"""Tell which of the figures that a job prints or logs is its reward, and keep that reward's curve."""

import math
import re
import statistics
from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

RECENT_EPISODES = 100
MAX_CURVE_POINTS = 100

# A reward's name ends in one of these words, followed at most by words that say what it is a mean of.
_REWARD_WORD = re.compile(
    r"(?:ep|episode|episodic|mean|avg|eval|train|test|total)?(?:rew|reward|return|score)s?"
)
_QUALIFIER = re.compile(
    r"mean|avg|average|total|sum|stat|last|per|ep|episodes?|episodic|train(?:ing)?|eval(?:uation)?|test|\d+"
    r"|eps|over|the"
)
# One of these anywhere makes it an extreme, a part of the reward, or a setting.
_OTHER_FIGURE = re.compile(
    r"min|max|minimum|maximum|std|var|best|loss|norm\w*|clip\w*|scaled?|target|instantaneous|intrinsic"
    r"|num|n|predicted|discounted|init\w*|use|cost"
)
_OF_EPISODES = re.compile(r"ep(?:isod\w+|rew\w*|return)?|returns?|total|sum|cumulative")
_MEAN = re.compile(r"mean\w*|avg\w*|average|running|smoothed")
_OF_EVALUATION = re.compile(r"eval\w*|test\w*|val|valid\w*")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")

_NUMBER = r"[-+]?(?:(?:\d{1,3}(?:,\d{3})+|\d{1,20})(?:\.\d{0,25})?(?:e[-+]?\d{1,3})?(?![\d/%:])|nan\b|inf\b)"
_WRAPPER = r"(?:np\.float\d\d\(|tensor\(|Array\(|['\"\[])?"
_ASIDE = r" \([\w ]{1,30}\)"
_SPAN = rf"(?:{_ASIDE}| over [\w ]{{1,30}})?"  # as in `reward over the last 20 episodes`
# With only a space before the number, a `return` that follows no other figure is a line of a traceback.
_BEFORE_RETURN = r"(?<=[_/])|(?<=[|,;\d] )|(?<=eval )|(?<=mean )|(?<=avg )|(?<=episode )"
_SPACED = rf"(?:reward|score|(?:{_BEFORE_RETURN})return)(?:{_ASIDE})? {{1,20}}"
_PRINTED = re.compile(
    rf"(?:(?:re[wt]|score)[\w/]{{0,30}}{_SPAN}['\"]? {{0,20}}[:=|] {{0,20}}|{_SPACED})"
    rf"{_WRAPPER}({_NUMBER})",
    re.IGNORECASE,
)
_NAME_BEFORE = re.compile(r"(?:[A-Za-z]+ ){0,2}[\w/]*\Z")
_NAME_CHARACTERS = 60
_FEWEST_NANS = 3
_SEARCHED_CHARACTERS = 16_384  # at the end of a text, so that a flood of output costs little


class RewardRank(NamedTuple):
    """A RewardRank orders the names under which a job may give its reward. The lowest is used."""

    is_guessed: bool  # It is not a known framework's name.
    is_of_training: bool = False  # Such a figure may be a single episode's, and an evaluation's is a mean.
    is_per_step: bool = False
    is_single: bool = False  # Its name does not say that it is a mean.
    is_vague: bool = False  # Nor does it say that it is of whole episodes.
    words: int = 0
    name: str = ""


OF_FRAMEWORK = RewardRank(is_guessed=False)


@lru_cache(maxsize=4096)
def reward_rank(name: str) -> RewardRank | None:
    """Return the rank of a name such as `eval/mean_reward`, or None if it names something else."""
    words = [word.lower() for word in _WORD.findall(name)]
    if len(words) > 1 and all(word == "ret" or _QUALIFIER.fullmatch(word) for word in words):
        words = ["return" if word == "ret" else word for word in words]  # Alone, `ret` is an exit code.
    subject = next((word for word in reversed(words) if not _QUALIFIER.fullmatch(word)), "")
    if not _REWARD_WORD.fullmatch(subject) or any(map(_OTHER_FIGURE.fullmatch, words)):
        return None
    words = [word for word in words if not word.isdigit()]
    return RewardRank(
        is_guessed=True,
        is_per_step="step" in words,
        is_single=not any(map(_MEAN.fullmatch, words)),
        is_vague=not any(map(_OF_EPISODES.fullmatch, words)),
        is_of_training=not any(map(_OF_EVALUATION.fullmatch, words)),
        words=len(words),
        name=" ".join(words),
    )


def printed_rewards(text: str) -> Iterator[tuple[str, str]]:
    """Yield the name and the value of each figure, such as `mean reward: 9.5`, that may be a reward."""
    for match in _PRINTED.finditer(text, max(0, len(text) - _SEARCHED_CHARACTERS)):
        before = _NAME_BEFORE.search(text[max(0, match.start() - _NAME_CHARACTERS) : match.start()])
        name = re.split(r"['\":=|]", text[match.start() : match.start(1)])[0]
        yield (before[0] if before else "") + name, match[1].replace(",", "")


class CurvePoint(NamedTuple):
    """A CurvePoint holds a job's reward after so many steps."""

    steps: float
    reward: float


class RewardSeries:
    """A RewardSeries holds the latest rewards under one name, and their curve in bounded memory."""

    def __init__(self, rank: RewardRank, leader: "RewardSeries | None" = None) -> None:
        """`leader` is the series that counts so far. An evaluation after it is a result, and no setting."""
        self._rank = rank
        is_after_training = leader is not None and leader._count > 1 and not rank.is_of_training
        self._training = leader if is_after_training else None
        self._recent: deque[float] = deque(maxlen=RECENT_EPISODES)
        self._count: int = 0
        self._nans = 0  # since the last number
        self._most_nans = 0  # between two numbers
        self._marked_count = 0
        self._curve: list[CurvePoint] = []
        self._has_steps = False
        self._spacing = 0.0  # in steps, between the points that are kept

    @property
    def reward(self) -> float | None:
        """The latest reward, or None if there is none or it has diverged."""
        if not self._recent or self.has_diverged:
            return None
        if not self._rank.is_guessed:
            return statistics.fmean(self._recent)
        # A figure that jumps about may be one episode's, so its last tenth is averaged.
        is_mean = not self._rank.is_single or not self._rank.is_of_training
        window = list(self._recent)[-max(1, self._count // 10) :]
        is_steady = len({later > earlier for earlier, later in pairwise(window)}) < 2
        return window[-1] if is_mean or is_steady else statistics.fmean(window)

    @property
    def has_diverged(self) -> bool:
        """Whether it has turned to NaN for good. A mean over no episodes is NaN too, but only for a while."""
        return self._nans >= max(_FEWEST_NANS, 2 * self._most_nans)

    @property
    def curve(self) -> list[CurvePoint]:
        """Its points, or for one final evaluation those of the training before it."""
        return self._training.curve if self._training and self._count < 2 else list(self._curve)

    @property
    def name(self) -> str | None:
        """The words of its name, unless it is a known framework's."""
        return self._rank.name or None

    @property
    def is_guessed(self) -> bool:
        return self._rank.is_guessed

    @property
    def preference(self) -> tuple[bool, bool, RewardRank]:
        """Of several series, the one with the lowest is used. A figure that came once may be a setting."""
        return self._rank.is_guessed, self._count < 2 and self._training is None, self._rank

    def add(self, reward: float, replaces_earlier: bool) -> None:
        """Take in a reward. A framework's mean replaces the earlier ones, and any other joins them."""
        if not math.isfinite(reward):
            self._nans += 1
            return
        self._most_nans = max(self._most_nans, self._nans)
        self._nans = 0
        if replaces_earlier:
            self._recent.clear()
        self._recent.append(reward)
        self._count += 1

    def mark(self, steps: float | None) -> None:
        """Extend the curve to this count, if a reward has come. With no count, the rewards are counted."""
        if self._count == self._marked_count or (reward := self.reward) is None:
            return
        if steps is None:
            steps = self._count
        elif not self._has_steps:
            self._has_steps = True
            self._curve = []
            self._spacing = 0.0
        curve = self._curve
        if curve and steps < curve[-1].steps:
            return
        self._marked_count = self._count
        is_last_too_close = len(curve) > 1 and curve[-1].steps - curve[-2].steps < self._spacing
        if is_last_too_close or (curve and steps == curve[-1].steps):
            curve.pop()
        curve.append(CurvePoint(steps, reward))
        if len(curve) > MAX_CURVE_POINTS:
            self._curve = curve[::2]
            self._spacing = (steps - curve[0].steps) / len(self._curve)
