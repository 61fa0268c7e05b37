"""Find the gangs that have stayed partly bound, since Kubernetes cannot bind several pods at once."""

import math
from collections.abc import Callable
from typing import NamedTuple

from rlsched.common.objects.values import SCHEDULER_NAME, NamespacedName, ObjectKey, Pod

from ..placement.quorum import gang_size, succeeded_count
from .cache import SchedulerCache
from .events import EventRecorder
from .queue import SchedulingQueue
from .stand_ins import STAND_IN_TIMEOUTS

_MARK_AGAIN_S = 10.0


class _Progress(NamedTuple):
    bound: int
    has_pending: bool
    since: float
    was_handed_over_at: float = -math.inf  # for eviction


class PartlyBoundGangs:
    """PartlyBoundGangs tell a gang that never became whole from one that has lost a member while it ran.

    Only the first kind may be evicted. Members get a mark once their gang is whole, so a restart knows too.
    """

    def __init__(
        self, cache: SchedulerCache, queue: SchedulingQueue, events: EventRecorder, clock: Callable[[], float]
    ) -> None:
        self.stuck_count = 0  # the number that have been only partly bound for longer than `gangTimeoutS`
        self._cache = cache
        self._queue = queue
        self._events = events
        self._clock = clock
        # These gangs have a bound member of ours that lacks the mark. The time is that of the next try.
        self._unmarked: dict[NamespacedName, float] = {}
        self._progress: dict[NamespacedName, _Progress] = {}

    def note_bound(self, pod: Pod) -> None:
        """Record that the watch has shown a pod on its node."""
        if pod.gang and _lacks_mark(pod):
            self._unmarked.setdefault(pod.gang, -math.inf)

    def take_members_to_mark(self) -> list[ObjectKey]:
        """Return our members that lack the mark, of gangs that are whole or once were.

        They are returned again after a while, until the watch shows the mark.
        """
        now = self._clock()
        keys = []
        for gang in [gang for gang, due_at in self._unmarked.items() if due_at <= now]:
            bound = self._bound(gang)
            unmarked = [pod.key for pod in bound if _lacks_mark(pod)]
            if not unmarked:
                del self._unmarked[gang]
            elif any(pod.saw_gang_whole for pod in bound) or self._missing(gang, len(bound)) <= 0:
                keys += unmarked
                self._unmarked[gang] = now + _MARK_AGAIN_S
        return keys

    def drop_old_records(self) -> None:
        """Forget the gangs that have left, which a replica that only stands by would otherwise collect."""
        for gang in self._unmarked.keys() - self._cache.cluster.gangs.keys():
            del self._unmarked[gang]

    def unfinished(self) -> list[NamespacedName]:
        """Return the gangs that have some members bound but too few, and others pending or yet to be made."""
        found = []
        for gang in (self._queue.gangs.keys() | self._unmarked.keys()) & self._cache.cluster.gangs.keys():
            bound = self._bound(gang)
            is_growing = any(pod.precedes_members and not pod.saw_gang_whole for pod in bound)
            if not bound or not (gang in self._queue.gangs or is_growing):
                continue
            assumed = map(self._cache.assumed.get, self._cache.cluster.gangs[gang])
            being_bound = sum(1 for each in assumed if each and not each.awaits_bind)
            if self._missing(gang, len(bound) + being_bound) > 0:
                found.append(gang)
        return sorted(found)

    def take_members_to_evict(self) -> list[list[Pod]]:
        """Report the gangs that are stuck, and return the bound members of each that never became whole.

        A gang is stuck once it has bound no more members for `gangTimeoutS` while some were pending, or for
        as long as their room is held while none were.
        """
        now = self._clock()
        timeout_s = self._cache.cluster.settings.gang_timeout_s
        earlier = self._progress
        self._progress = {}
        self.stuck_count = 0
        to_evict = []
        for gang in self.unfinished():
            bound = self._bound(gang)
            has_pending = gang in self._queue.gangs
            progress = earlier.get(gang)
            if progress is None or len(bound) > progress.bound or has_pending != progress.has_pending:
                progress = _Progress(len(bound), has_pending, since=now)
            patience_s = timeout_s if has_pending else STAND_IN_TIMEOUTS * timeout_s
            if now - progress.since >= patience_s:
                self.stuck_count += 1
                obstacle = self._why_not_evicted(gang, bound)
                self._report(gang, bound, patience_s, obstacle)
                if obstacle is None and now - progress.was_handed_over_at >= timeout_s:
                    progress = progress._replace(was_handed_over_at=now)
                    to_evict.append([pod for pod in bound if _is_ours(pod)])
            self._progress[gang] = progress
        return to_evict

    def _report(self, gang: NamespacedName, bound: list[Pod], for_s: float, obstacle: str | None) -> None:
        message = f"the gang {gang.name} has been only partly on nodes for {for_s:g} s. "
        if obstacle:
            message += f"{obstacle}, so nothing is evicted: the rest start as soon as they all can"
        else:
            message += "Its members that a controller will make again are evicted, and the others stay"
        members = [*self._queue.gangs.get(gang, ()), *(pod.key for pod in bound)]
        self._events.record_for_gang(members, "GangIncomplete", message)

    def _why_not_evicted(self, gang: NamespacedName, bound: list[Pod]) -> str | None:
        """Return why a stuck gang must stay. It may have been whole while no replica was there to mark it."""
        if gang not in self._queue.gangs:
            return "Its controller has not made the other members"
        making_s = self._cache.cluster.settings.gang_timeout_s
        if any(pod.precedes_members for pod in bound):
            making_s *= STAND_IN_TIMEOUTS
        oldest_pending = min(queued.pod.created_at for queued in self._queue.gangs[gang].values())
        are_replacements = oldest_pending - max(pod.created_at for pod in bound) > making_s
        return "It has run" if are_replacements or any(pod.saw_gang_whole for pod in bound) else None

    def _bound(self, gang: NamespacedName) -> list[Pod]:
        members = map(self._cache.bound.get, self._cache.cluster.gangs.get(gang, ()))
        return [pod for pod in members if pod and not pod.terminating]

    def _missing(self, gang: NamespacedName, on_nodes: int) -> int:
        """Return how many more members must be bound, beyond this many."""
        cluster = self._cache.cluster
        unbound = [queued.pod for queued in self._queue.gangs.get(gang, {}).values()]
        unassumed = [pod for pod in unbound if pod.key not in self._cache.assumed and not pod.terminating]
        size = gang_size(gang, unbound, cluster)
        if size is None:  # Its PodGroup may be yet to come, or gone.
            return 0
        return size - on_nodes - succeeded_count(gang, unassumed, cluster)


def _lacks_mark(pod: Pod) -> bool:
    return _is_ours(pod) and not pod.saw_gang_whole


def _is_ours(pod: Pod) -> bool:
    return pod.scheduler_name == SCHEDULER_NAME
