"""Say which nodes lack room for a pod, and whether evicting others could make it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rlsched.predictor.arrays import Floats, Mask

from .explain import show_amount
from .feasible import Failures, RuleFailure
from .node_table import NodeTable
from .pod_info import PodInfo


class Room(NamedTuple):
    """A Room says how much of one resource each node has."""

    resource: str
    free: Floats
    capacity: Floats
    used_by: Callable[[PodInfo], int] | None = None  # a pod's share, where no request shows who has the room


def shortages(table: NodeTable, among: Mask, rule: str, needed: int, room: Room) -> Failures:
    """Yield the nodes with too little room: first those where evicting pods could make it, then the rest."""
    resource = room.resource

    def detail(row: int) -> str:
        text = f"needs {show_amount(resource, needed)}, {show_amount(resource, max(0, room.free[row]))} free"
        if room.used_by:
            largest = max(table.infos[row].pods, key=room.used_by, default=None)
            if largest and largest.pod and room.used_by(largest):
                amount = show_amount(resource, room.used_by(largest))
                text += f"; {largest.pod.namespace}/{largest.pod.name} counts as {amount}"
        return text

    short = among & (needed > room.free)
    if np.count_nonzero(short):
        yield RuleFailure(short & (needed <= room.capacity), rule, detail, resource=resource)
        yield RuleFailure(short, rule, detail, eviction_could_help=False, resource=resource)
