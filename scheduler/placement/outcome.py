"""What placement records as it decides."""

from collections.abc import Mapping
from dataclasses import dataclass

from rlsched.predictor.mix import Prediction

from .values import Pod


@dataclass(frozen=True)
class Rejection:
    """Why one node was turned away.

    `rule` goes to kube-scheduler, which counts equal texts together and retries a pod whenever its message
    changes. It therefore holds no node's figures; those are in `detail`.
    """

    rule: str
    detail: str = ""
    eviction_could_help: bool = True


@dataclass(frozen=True)
class Effect:
    """What the newcomer does to one resident's retention."""

    pod: Pod
    floor: float
    before: float
    after: float


@dataclass(frozen=True)
class Outlook:
    """What is predicted if the pod joins one node."""

    prediction: Prediction
    effects: tuple[Effect, ...]

    @property
    def neighbours_lose(self) -> float:
        return sum(max(0.0, effect.before - effect.after) for effect in self.effects)


@dataclass(frozen=True)
class Option:
    node: str
    outlook: Outlook
    score_parts: Mapping[str, float]

    @property
    def score(self) -> float:
        return sum(self.score_parts.values())


@dataclass(frozen=True)
class Decision:
    pod: Pod
    options: tuple[Option, ...]  # best first
    rejections: Mapping[str, Rejection]  # by node
    notes: tuple[str, ...]
