"""What filters are given and what they yield, and the record of which nodes are still feasible."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from rlsched.predictor.arrays import Mask

from .decision import Level, Rejection
from .node_prediction import NodePrediction
from .node_table import NodeTable


class Nodes(NamedTuple):
    """Nodes are those that a filter is asked to judge.

    At the interference level they are one batch of the shortlist, and `predictions` has each one, by its row.
    At the other levels it is empty.
    """

    mask: Mask
    predictions: Mapping[int, NodePrediction] = {}


class RuleFailure(NamedTuple):
    """A RuleFailure is what a filter yields: the nodes that break one rule. It becomes a Rejection.

    `nodes` may include nodes that were rejected earlier, which keep their first reason. `detail` is given a
    node's row, and is called for the first node only, so that no text is built for thousands.
    """

    nodes: Mask
    rule: str
    detail: Callable[[int], str] | None = None
    eviction_could_help: bool = True
    resource: str | None = None
    is_by_requests: bool = False


Failures = Iterator[RuleFailure]


class FeasibleNodes:
    """FeasibleNodes are those that no filter has rejected so far."""

    def __init__(self, table: NodeTable, mask: Mask) -> None:
        self.table = table
        self.mask = mask
        self.rejections: list[Rejection] = []
        self.predictions: dict[int, NodePrediction] = {}  # by row, for every node that was on the shortlist

    def reject(self, level: Level, failure: RuleFailure) -> None:
        """Take the failing nodes out of `mask`, and record why."""
        rejected = self.mask & failure.nodes
        if not np.count_nonzero(rejected):
            return
        self.mask = self.mask ^ rejected
        names = self.table.names[rejected].tolist()
        detail = failure.detail(int(rejected.argmax())) if failure.detail else ""
        self.rejections.append(
            Rejection(
                level,
                failure.rule,
                names,
                detail,
                failure.eviction_could_help,
                failure.resource,
                failure.is_by_requests,
            )
        )
