"""Choose the pods to move off nodes where they crawl: one move at a time, seldom, and each pod only once."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from threading import RLock
from typing import NamedTuple

from rlsched.common.objects.values import SCHEDULER_NAME, ObjectKey, Pod, VolumeAffinity

from ..placement.matching import matches
from ..placement.moves import Move, plan_move
from ..placement.node_predictor import NodePredictor
from ..placement.speeds import MeasuredSpeed
from .cache import SchedulerCache
from .deadlines import unexpired
from .events import EventRecorder, PodEvent
from .queue import SchedulingQueue
from .slow_pods import SlowPods, has_reported_lately

_JUST_MEASURED_S = 30.0
_RETRY_S = 60.0
_MARK_AGAIN_S = 10.0
_NODE_REST_S = 600.0  # After a move, its nodes take part in no other for this long.


class Crawler(NamedTuple):
    """A Crawler is a movable pod that is too slow, with all the pods that would have to move with it."""

    slow: MeasuredSpeed
    members: Sequence[Pod]


@dataclass
class Mover:
    """A Mover plans moves outside the scheduler's lock. One thread may use it."""

    lock: RLock
    cache: SchedulerCache
    queue: SchedulingQueue
    slow_pods: SlowPods
    new_predictor: Callable[[], NodePredictor]
    events: EventRecorder
    clock: Callable[[], float]
    _next_move_at: float = 0.0
    _not_before: dict[ObjectKey | str, float] = field(default_factory=dict)  # by pod, or by a node's name

    def next_crawler(self) -> Crawler | None:
        """Return the slowest movable pod whose turn it is, if a move is allowed now."""
        now = self.clock()
        self._not_before = unexpired(self._not_before, now)
        if now < self._next_move_at or not self.cache.cluster.settings.moves_per_hour:
            return None
        due = [
            each
            for each in self.slow_pods.crawling(_JUST_MEASURED_S)
            if each.pod.is_movable and not self._not_before.keys() & {each.pod.key, each.node}
        ]
        slow = min(due, key=lambda each: each.retention or 0.0, default=None)
        if slow is None:
            return None
        self._not_before[slow.pod.key] = now + _RETRY_S
        with self.lock:
            gang = slow.pod.gang
            members = [each.pod for each in self.cache.cluster.gang_members(gang)] if gang else [slow.pod]
            obstacle = self._obstacle(members)
        if obstacle:
            self.refuse(slow, obstacle)
            return None
        return Crawler(slow, members)

    def _obstacle(self, members: Sequence[Pod]) -> str | None:
        cluster = self.cache.cluster
        for pod in members:
            if not pod.is_movable or pod.key in self.queue.kept.replacements:
                return f"{pod.name} is not movable, or has been moved once"
            if pod.key not in self.cache.bound or pod.gang in self.queue.gangs:
                return "its gang is not whole"
            if rules := [rule for rule in cluster.left_to_kube_scheduler(pod) if rule != "volumes"]:
                return f"rlsched cannot tell where it may go, since it has {rules[0]}"
        return None

    def plan(self, crawler: Crawler, volumes: Mapping[ObjectKey, VolumeAffinity]) -> Move | None:
        """Return a move to nodes whose agents have reported lately, or else tell the pod why it stays."""
        now = self.clock()
        with self.lock:
            cluster = self.cache.cluster.copy()
        watched = [
            node
            for name, node in cluster.nodes.items()
            if has_reported_lately(name, cluster, now) and name not in self._not_before
        ]
        offers: dict[ObjectKey, Collection[str]] = {
            pod.key: {
                node.name
                for node in watched
                if node.name != crawler.slow.node
                and all(any(matches(term, node) for term in terms) for terms in volumes[pod.key])
            }
            for pod in crawler.members
        }
        move = plan_move(crawler.slow, crawler.members, offers, cluster, self.new_predictor(), now)
        if isinstance(move, str):
            self.refuse(crawler.slow, move)
            return None
        return move

    def refuse(self, slow: MeasuredSpeed, cause: str) -> None:
        """Tell a movable pod why it stays where it is."""
        self.events.record(PodEvent(slow.pod.key, "NotMoved", f"the pod is movable, but stays: {cause}"))

    def report(self, move: Move) -> None:
        """Say what would be done, as shadow mode does."""
        message = f"rlsched would move the pod {_describe(move)}"
        self.events.record(PodEvent(move.slow.pod.key, "ShadowMove", message, is_warning=False), topic="move")

    def begin(self, move: Move) -> bool:
        """Keep the new nodes, and return whether to evict. That is so only while the pod still crawls."""
        now = self.clock()
        if any(pod.scheduler_name != SCHEDULER_NAME for pod in move.members):
            self.refuse(move.slow, "another scheduler would place its replacement")
            return False
        with self.lock:
            cluster = self.cache.cluster
            if all(each.pod.key != move.slow.pod.key for each in cluster.crawling_on(move.slow.node)):
                return False
            self.queue.kept.keep_for_move(move)
        self._next_move_at = now + 3600 / cluster.settings.moves_per_hour
        self._not_before |= dict.fromkeys((move.slow.node, *move.nodes), now + _NODE_REST_S)
        return True

    def abandon(self, move: Move, cause: str) -> None:
        """Give up the new nodes, since no pod could be evicted."""
        self.refuse(move.slow, cause)
        with self.lock:
            self.queue.kept.release(move.slow.pod.gang_or_key)

    def finish(self, move: Move) -> None:
        """Tell the evicted pods why."""
        for pod in move.members:
            subject = "the pod" if pod.key == move.slow.pod.key else f"the gang of {move.slow.pod.name}"
            message = f"{subject} is evicted, to move it {_describe(move)}"
            self.events.record(PodEvent(pod.key, "Moved", message, is_warning=False))

    def take_replacements_to_mark(self) -> list[ObjectKey]:
        """Return the pods that replace moved ones, again and again until the watch shows their mark."""
        now = self.clock()
        with self.lock:
            unmarked = self.queue.kept.replacements
            for key in list(unmarked):
                queued = self.queue.pods.get(key)
                assumed = self.cache.assumed.get(key)
                pod = (
                    self.cache.bound.get(key)
                    or (queued.pod if queued else None)
                    or (assumed.pod if assumed else None)
                )
                if pod is None or not pod.is_movable:
                    del unmarked[key]
            due = [key for key, at in unmarked.items() if at <= now]
            unmarked |= dict.fromkeys(due, now + _MARK_AGAIN_S)
            return due


def _describe(move: Move) -> str:
    slow = move.slow
    return (
        f"from {slow.node}, where it keeps {slow.retention:.2f} of its speed, to"
        f" {', '.join(sorted(move.nodes)[:5])}, where it should keep {move.retention:.2f}"
    )
