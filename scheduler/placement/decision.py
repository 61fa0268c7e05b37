"""The result of placing one pod: the best nodes, and why the others were rejected."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from rlsched.common.objects.values import GPU, Pod
from rlsched.predictor.sharing.prediction import Prediction

GPU_MEMORY = f"{GPU}.memory"  # This node label also names the resource in a Rejection.


class Level(Enum):
    """A Level is a step of the filter hierarchy. Each sees only the nodes that passed those before it."""

    CONSTRAINTS = auto()  # May the pod run on the node at all?
    RESOURCES = auto()  # Is there room for it?
    GANG = auto()  # Does the node suit the members of its gang that are placed already?
    AVOIDANCE = auto()  # Should it rather keep off? Such a node comes back if no other passes the next level.
    INTERFERENCE = auto()  # Would it, and its neighbours, run fast enough? Only this level has predictions.


class Rejection(NamedTuple):
    """A Rejection lists the nodes that one rule rejected.

    Code acts on `level`, `resource` and `eviction_could_help`; the texts are for people, and may change.
    `rule` goes to kube-scheduler, which counts equal texts together and retries a pod whenever its message
    changes. It therefore holds no node's figures, and those of the first node are in `detail`.
    """

    level: Level
    rule: str
    nodes: Sequence[str]
    detail: str = ""
    eviction_could_help: bool = True
    resource: str | None = None  # the one that the nodes are short of, if that is the cause
    is_by_requests: bool = False  # kube-scheduler and autoscalers know this rule too.


class NeighbourEffect(NamedTuple):
    """A NeighbourEffect says what the new pod does to the retention of one pod on its node.

    `before` and `after` assume that the two share a GPU wherever they can. `expected_loss` is the mean over
    the GPUs that the device plugin may pick.
    """

    pod: Pod
    floor: float
    before: float
    after: float
    expected_loss: float


@dataclass(frozen=True)
class Candidate:
    """A Candidate is a node that passed every filter, with the pod's prediction and score there."""

    node: str
    prediction: Prediction
    effects: tuple[NeighbourEffect, ...]
    score_parts: Mapping[str, float]  # by the names in `scores.SCORES`
    notes: tuple[str, ...] = ()

    @property
    def score(self) -> float:
        return sum(self.score_parts.values())


@dataclass(frozen=True)
class Decision:
    """A Decision says where a pod should go, and why. With no candidates, the pod must wait."""

    pod: Pod
    candidates: tuple[Candidate, ...] = ()  # the best few, best first
    scores: Mapping[str, float] = field(default_factory=dict)  # of every node that passed
    rejections: Sequence[Rejection] = ()  # in the order in which they were made
    notes: tuple[str, ...] = ()
    unpredicted: int = 0  # nodes that fit, but were left off the shortlist
    obstacle: str | None = None  # what keeps the pod off every node, such as a gang that is not complete
    is_guess: bool = False  # The pod counts as busy, so its predicted retention is not to be shown.

    @property
    def nodes(self) -> list[str]:
        """Return the candidates' nodes, best first."""
        return [candidate.node for candidate in self.candidates]

    @property
    def prediction(self) -> Prediction | None:
        """Return the prediction for the best node, unless there is none or it rests on a guess."""
        return self.candidates[0].prediction if self.candidates and not self.is_guess else None

    @property
    def rules(self) -> list[str]:
        """Return each rule that rejected a node, once, in alphabetical order."""
        return sorted({rejection.rule for rejection in self.rejections})
