"""Keep the nodes that evictions have freed, until the pods that they were freed for have started."""

import math
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rlsched.common.objects.values import ObjectKey, Pod, Rank

from ..placement.cluster import ReservedNodes
from ..placement.moves import Move
from .reservations import Owner

NOMINATED_RULE = "node is being cleared for a pod of higher priority"
_TARGET_RULE = "node is kept for a pod that is being moved"
_SOURCE_RULE = "a pod that was too slow is being moved off the node"
_NOBODY = ObjectKey("", "")
_LONGEST_S = 1800.0  # however long the evicted pods take to go
_AFTER_PREEMPTION_S = 60.0  # These two count from when the evicted pods have gone.
_AFTER_MOVE_S = 420.0  # A Job may wait for six minutes before it replaces a pod.


@dataclass
class _Keep:
    """A _Keep holds the nodes of one preemption or one move."""

    reserved: ReservedNodes
    evicted: Sequence[Pod]
    patience_s: float
    ends_at: float
    source: str | None = None  # the node that a move leaves
    unreplaced: list[Pod] = field(default_factory=list)  # moved pods whose replacements are yet to be made


class _Moved(NamedTuple):
    pod: Pod
    remembered_until: float


def _may_replace(new: Pod, old: Pod) -> bool:
    return new.owner == old.owner and new.labels == old.labels and new.key != old.key


class KeptNodes:
    """KeptNodes take no pod of the same or a lower priority than the one that they are kept for."""

    def __init__(
        self,
        clock: Callable[[], float],
        ready_pods: Callable[[Owner], list[Pod]],
        bound: Container[ObjectKey],
        on_change: Callable[[], None],
    ) -> None:
        """Start with no nodes. `on_change` is called each time that nodes are kept or released."""
        self.replacements: dict[ObjectKey, float] = {}  # those that lack their mark, with when to write it
        self._moved: dict[ObjectKey, _Moved] = {}
        self._clock = clock
        self._ready_pods = ready_pods
        self._bound = bound
        self._on_change = on_change
        self._keeps: list[_Keep] = []

    def keep_for_preemptor(self, pod: Pod, nodes: frozenset[str], victims: Sequence[Pod]) -> None:
        """Keep nodes for a pending pod, or for its gang."""
        reserved = ReservedNodes(nodes, Rank(pod.priority, math.inf), pod.gang_or_key, NOMINATED_RULE)
        self._keeps.append(_Keep(reserved, victims, _AFTER_PREEMPTION_S, self._clock() + _LONGEST_S))
        self._on_change()

    def keep_for_move(self, move: Move) -> None:
        """Keep a move's nodes for the pods that will replace its members, and keep those off the old node."""
        pod = move.slow.pod
        reserved = ReservedNodes(move.nodes, Rank(pod.priority, math.inf), pod.gang_or_key, _TARGET_RULE)
        ends_at = self._clock() + _LONGEST_S
        self._moved |= {member.key: _Moved(member, ends_at) for member in move.members}
        self._keeps.append(
            _Keep(reserved, move.members, _AFTER_MOVE_S, ends_at, move.slow.node, list(move.members))
        )
        self._on_change()

    def release(self, owner: Owner) -> None:
        """Give up the nodes that are kept for a pod or a gang, since its evictions have failed."""
        self._keeps = [keep for keep in self._keeps if keep.reserved.owner != owner]
        self._on_change()

    def are_kept_for(self, owner: Owner) -> bool:
        return any(keep.reserved.owner == owner for keep in self._keeps)

    def note_new_pod(self, pod: Pod) -> bool:
        """Return whether a new pod may have the node that is kept for a replacement.

        Pods of one controller cannot be told apart, so for a while each that may be a replacement is marked.
        """
        if any(_may_replace(pod, each.pod) for each in self._moved.values()):
            self.replacements[pod.key] = -math.inf
        for keep in self._keeps:
            for old in keep.unreplaced:
                if _may_replace(pod, old):
                    keep.unreplaced.remove(old)
                    keep.reserved = keep.reserved._replace(owner=pod.gang_or_key)
                    return True
        return False

    def reserved(self) -> Iterator[ReservedNodes]:
        """End the keeps that are over, and yield the nodes of the others."""
        self._keeps = [keep for keep in self._keeps if not self._is_over(keep)]
        self._moved = {
            key: each for key, each in self._moved.items() if each.remembered_until > self._clock()
        }
        for keep in self._keeps:
            yield keep.reserved
            if keep.source:
                yield ReservedNodes(frozenset([keep.source]), keep.reserved.rank, _NOBODY, _SOURCE_RULE)

    def _is_over(self, keep: _Keep) -> bool:
        now = self._clock()
        if not any(pod.key in self._bound for pod in keep.evicted):
            keep.ends_at = min(keep.ends_at, now + keep.patience_s)
        return now >= keep.ends_at or not (keep.unreplaced or self._ready_pods(keep.reserved.owner))
