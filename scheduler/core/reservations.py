"""Keep large pods and gangs from starving. One at a time gets a turn, in which nodes are drained for it."""

from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from rlsched.common.objects.values import NamespacedName, ObjectKey, Pod, Rank

from ..placement.cluster import ReservedNodes
from ..placement.settings import Settings
from .deadlines import unexpired

Owner = ObjectKey | NamespacedName  # a pod, or a gang
_RULE = "node is reserved for a pod that has waited longer"
_FIRST_TURN = 3  # An owner's first turn lasts this many times `reserveAfterS`.
_MAX_DOUBLINGS = 4
_RETRY_S = 30.0  # This long passes before an owner that no nodes would help is considered again.
_REVIEW_S = 30.0  # This is longer than kube-scheduler's backoff.


class Turn(NamedTuple):
    """A Turn names the pod or gang for which nodes are to be chosen."""

    owner: Owner
    rank: Rank


@dataclass
class Reservation:
    """A Reservation is the turn that is under way."""

    reserved: ReservedNodes
    blockers: frozenset[ObjectKey]  # the pods that were on those nodes when it began
    for_s: float
    expires_at: float
    review_at: float
    was_needed: bool = True  # at the last review


class Reservations:
    """Reservations decide whose turn it is, and for how long. `placement/draining.py` chooses the nodes."""

    def __init__(
        self,
        settings: Settings,
        clock: Callable[[], float],
        ready_pods: Callable[[Owner], list[Pod]],
        bound: Container[ObjectKey],
    ) -> None:
        self.current: Reservation | None = None
        self._wait_s = settings.reserve_after_s
        self._clock = clock
        self._ready_pods = ready_pods
        self._bound = bound
        self._not_before: dict[Owner, float] = {}
        self._turns_had: dict[Owner, int] = {}
        self._outlasted: dict[Owner, frozenset[ObjectKey]] = {}  # the pods that sat out each one's last turn
        self._first_granted_at: dict[Owner, float] = {}

    def end_if_due(self) -> None:
        """End the reservation if its time is up, or if its owner no longer waits."""
        if self.current is None:
            return
        owner = self.current.reserved.owner
        now = self._clock()
        if now >= self.current.expires_at:  # Others get their turn, and small pods get the room.
            # A pod that says it will end may not, and nodes must not idle behind it for most of the time.
            left = frozenset(key for key in self.current.blockers if key in self._bound)
            was_in_vain = left == self.current.blockers or not left.isdisjoint(self._outlasted.get(owner, ()))
            self._outlasted[owner] = left
            self._not_before[owner] = now + (2 * self.current.for_s if was_in_vain else self._wait_s)
            self._turns_had[owner] = self._turns_had.get(owner, 0) + 1
            self.current = None
        elif not self._ready_pods(owner):
            self.current = None

    def next_turn(self, waiting: Iterable[Pod]) -> Turn | None:
        """Return the turn of the oldest pod of the highest priority, if that has waited long enough.

        A reservation that is under way gives way only to a higher priority.
        """
        now = self._clock()
        self._drop_old_records(now)
        starving = (
            pod
            for pod in waiting
            if now - pod.created_at >= self._wait_s and pod.gang_or_key not in self._not_before
        )
        first = max(starving, key=lambda pod: pod.rank, default=None)
        if first is None or (self.current and first.priority <= self.current.reserved.rank.priority):
            return None
        return Turn(first.gang_or_key, first.rank)

    def due_for_review(self) -> Turn | None:
        """Return the turn that is under way, if it is time to check that it is still needed."""
        if self.current and self._clock() >= self.current.review_at:
            return Turn(self.current.reserved.owner, self.current.reserved.rank)
        return None

    def review(self, *, is_needed: bool) -> None:
        """End the reservation if its owner had room at two reviews running: it waits for something else."""
        if self.current is None:
            return
        if is_needed or self.current.was_needed:
            self.current.was_needed = is_needed
            self.current.review_at = self._clock() + _REVIEW_S
        else:
            self._not_before[self.current.reserved.owner] = self._clock() + self._wait_s
            self.current = None

    def grant(self, turn: Turn, nodes: frozenset[str], blockers: frozenset[ObjectKey]) -> float | None:
        """Reserve these nodes, and return for how long. With no nodes, postpone the turn and return None.

        Each of an owner's turns is twice as long as the last, up to a limit, so that it outlasts long jobs.
        """
        now = self._clock()
        if not nodes:
            self._not_before[turn.owner] = now + min(_RETRY_S, self._wait_s)
            return None
        for_s: float = (
            self._wait_s * _FIRST_TURN * 2 ** min(_MAX_DOUBLINGS, self._turns_had.get(turn.owner, 0))
        )
        # Pods that were starving too may still pass, or a long queue would idle a node for each in turn.
        # There are only so many of them, so the owner's time comes.
        starving_if_created_by = self._first_granted_at.setdefault(turn.owner, now) - self._wait_s
        rank = Rank(turn.rank.priority, min(turn.rank.seniority_s, -starving_if_created_by))
        self.current = Reservation(
            ReservedNodes(nodes, rank, turn.owner, _RULE), blockers, for_s, now + for_s, now + _REVIEW_S
        )
        return for_s

    def _drop_old_records(self, now: float) -> None:
        self._not_before = unexpired(self._not_before, now)
        self._turns_had = {
            owner: turns for owner, turns in self._turns_had.items() if self._ready_pods(owner)
        }
        self._outlasted = {owner: pods for owner, pods in self._outlasted.items() if self._ready_pods(owner)}
        self._first_granted_at = {
            owner: at for owner, at in self._first_granted_at.items() if self._ready_pods(owner)
        }
