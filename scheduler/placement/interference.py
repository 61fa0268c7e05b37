"""The interference filter: would the pod, or anyone on the node, run too slowly?"""

from collections.abc import Sequence
from typing import NamedTuple

from .occupant import Occupant

# What a newcomer may cost a resident that is below its floor already.
TOLERATED_LOSS = 0.05


class Objection(NamedTuple):
    rule: str
    detail: str
    resident: int | None = None  # the one of whom `detail` speaks


def below_floor(newcomer: Occupant) -> str:
    return f"the pod's retention would be below its floor of {newcomer.floor:g}"


def find_objection(
    newcomer: Occupant,
    retention: float,
    residents: Sequence[Occupant],
    before: Sequence[float],
    after: Sequence[float],
    expected_retention: float,
    expected_losses: Sequence[float],
    least_gain: float,
) -> Objection | None:
    workloads = [at for at, resident in enumerate(residents) if resident.weight]
    if not workloads:  # the pod can do no better than a node to itself
        return None
    if retention < newcomer.floor:
        return Objection(below_floor(newcomer), f"it would keep {retention:.2f}")
    for at in workloads:
        floor, was, will_be = residents[at].floor, before[at], after[at]
        if will_be < floor and (was >= floor or was - will_be > TOLERATED_LOSS):
            detail = f"would go from {was:.2f} to {will_be:.2f}, with a floor of {floor:g}"
            return Objection("a neighbour's retention would be below its floor", detail, at)
    gain = expected_retention - sum(expected_losses[at] for at in workloads)
    if newcomer.profile and gain < least_gain:
        if gain < 0:
            return Objection("the node's yield would fall", f"by {-gain:.2f}")
        return Objection(f"the node's yield would rise by less than {least_gain:g}", f"by {gain:.2f}")
    return None
