"""Preempt for pods and gangs that only rlsched's own rules keep waiting. kube-scheduler never would."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from threading import RLock
from typing import NamedTuple

from rlsched.common.objects.values import NamespacedName, ObjectKey, Pod

from ..placement.cluster import Cluster
from ..placement.gang_domains import Offers
from ..placement.node_predictor import NodePredictor
from ..placement.victims import Preemption, VictimSearch
from .attempts import Attempts
from .cache import SchedulerCache
from .deadlines import unexpired
from .events import EventRecorder, PodEvent
from .gang_planner import GangPlanner
from .queue import QueuedPod, SchedulingQueue
from .refusals import room_could_help
from .reservations import Owner
from .slow_pods import has_reported_lately

_GRACE_S = 2.0  # in which kube-scheduler may preempt for the pod by itself
_RETRY_S = 15.0
_MEASURING_S = 120.0  # A pod waits at most this long for the jobs in its way to be measured.
_PROTECTED_S = 120.0  # A pod whose eviction was refused is left alone for this long.


class PlannedPreemption(NamedTuple):
    """A PlannedPreemption holds the victims for a pod or a gang, and the nodes that it is limited to."""

    pending: Sequence[Pod]
    preemption: Preemption
    offers: Offers

    @property
    def owner(self) -> Owner:
        return self.pending[0].gang_or_key


@dataclass
class Preemptor:
    """A Preemptor plans one preemption at a time, outside the scheduler's lock. One thread may use it."""

    lock: RLock
    cache: SchedulerCache
    queue: SchedulingQueue
    attempts: Attempts
    planner: GangPlanner
    new_predictor: Callable[[], NodePredictor]
    events: EventRecorder
    clock: Callable[[], float]
    own_namespace: str | None = None  # The service must not evict itself.
    _not_before: dict[Owner, float] = field(default_factory=dict)
    # An owner waits for measurements in the first half of its time here, and may preempt in the second.
    _deferred: dict[Owner, float] = field(default_factory=dict)
    _protected_until: dict[ObjectKey, float] = field(default_factory=dict)

    def plan(self) -> PlannedPreemption | None:
        """Search for the victims of the highest pod or gang whose turn it is."""
        now = self.clock()
        self._not_before = unexpired(self._not_before, now)
        self._deferred = unexpired(self._deferred, now)
        self._protected_until = unexpired(self._protected_until, now)
        with self.lock:
            waiting = [each for each in self.queue.pods.values() if each.victims_could_help]
            bound = list(self.cache.bound.values()) if waiting else []
        lowest = min((pod.priority for pod in bound if pod.is_workload), default=None)
        higher = [each for each in waiting if lowest is not None and each.pod.priority > lowest]
        if not higher:
            return None
        with self.lock:
            first = max(filter(self._has_its_turn, higher), key=lambda each: each.pod.rank, default=None)
            if first is None:
                return None
            owner = first.pod.gang_or_key
            self._not_before[owner] = now + _RETRY_S
            members = [self.queue.pods[pod.key] for pod in self.queue.ready_pods(owner)]
            offers = self._offers(members)
            if offers is None or not all(each.pod.may_preempt for each in members):
                return None
            pending = [each.pod for each in members if room_could_help(each)]
            if isinstance(owner, NamespacedName):
                pending += self.planner.stand_ins(owner)
            if not pending:
                return None
            cluster = self.cache.cluster.copy()

        search = VictimSearch(pending, offers, cluster, self.new_predictor())
        preemption = search.run(lambda pod: self._may_evict(pod, cluster, now))
        if preemption is None:
            return None
        if self._rests_on_a_guess(preemption):
            remembered_until = self._deferred.setdefault(owner, now + 2 * _MEASURING_S)
            if now < remembered_until - _MEASURING_S:
                return None
        return PlannedPreemption(pending, preemption, offers)

    def _rests_on_a_guess(self, preemption: Preemption) -> bool:
        """Return whether a job on the chosen nodes only counts as busy, and an agent is measuring it."""
        with self.lock:
            cluster = self.cache.cluster
            return bool(preemption.victims) and any(
                pod.fingerprint and cluster.counts_as_busy(pod) and not pod.terminating
                for node in preemption.nodes & cluster.usage.keys()
                for pod in cluster.pods_on(node).values()
            )

    def _has_its_turn(self, queued: QueuedPod) -> bool:
        pod = queued.pod
        owner = pod.gang_or_key
        if owner in self._not_before or self.clock() - queued.queued_at < _GRACE_S:
            return False
        if pod.key not in self.queue.pods or pod.key in self.cache.assumed or not queued.is_ready:
            return False
        if pod.nominated_node or self.queue.kept.are_kept_for(owner):
            return False
        return not pod.gang or self.attempts.may_preempt(pod.gang)

    def _offers(self, members: Sequence[QueuedPod]) -> dict[ObjectKey, Collection[str]] | None:
        """Return the nodes of each pod with rules that only kube-scheduler checks, if all are known."""
        offers: dict[ObjectKey, Collection[str]] = {}
        for each in members:
            if self.cache.cluster.left_to_kube_scheduler(each.pod):
                offers[each.pod.key] = (each.offered or frozenset()) | each.preemption_nodes
        return offers if all(offers.values()) else None

    def _may_evict(self, pod: Pod, cluster: Cluster, now: float) -> bool:
        node = pod.node_name or ""
        is_agent_silent = node in self.cache.nodes_with_agents and not has_reported_lately(node, cluster, now)
        return not (
            is_agent_silent or pod.key in self._protected_until or pod.namespace == self.own_namespace
        )

    def spare(self, planned: PlannedPreemption, victim: Pod, cause: str) -> None:
        """Note that a victim may not be evicted, so that the next search does without it."""
        self._protected_until[victim.key] = self.clock() + _PROTECTED_S
        self._not_before.pop(planned.owner, None)
        message = f"a pod of lower priority is in the way, but cannot be evicted: {cause}"
        self.events.record(PodEvent(planned.pending[0].key, "PreemptionRefused", message), topic="protected")
        with self.lock:
            self.queue.kept.release(planned.owner)

    def begin(self, planned: PlannedPreemption) -> bool:
        """Keep the nodes, and return whether to evict. The cluster may have changed during the search."""
        preemption = planned.preemption
        first = planned.pending[0]
        with self.lock:
            queued = self.queue.pods.get(first.key)
            if queued is None or queued.pod.nominated_node or first.key in self.cache.assumed:
                return False
            search = VictimSearch(
                planned.pending, planned.offers, self.cache.cluster.copy(), self.new_predictor()
            )
            evicted = search.confirm(preemption)
            if evicted is None:
                return False
            self.queue.kept.keep_for_preemptor(first, preemption.nodes, evicted)
            return True

    def finish(self, planned: PlannedPreemption) -> None:
        """Tell all concerned. If the owner fails to start all the same, it does not soon preempt again."""
        first = planned.pending[0]
        victims = planned.preemption.victims
        if not victims:
            return
        with self.lock:
            self._not_before[planned.owner] = self.clock() + self.cache.cluster.settings.reserve_after_s
            if first.gang:
                self.attempts.note_preemption(first.gang)
        for victim in victims:
            message = (
                f"the pod is evicted for one of priority {first.priority}, which it would slow or crowd out"
            )
            self.events.record(PodEvent(victim.key, "Preempted", message))
        message = f"pods of lower priority that are evicted so that it can start: {len(victims)}"
        self.events.record(PodEvent(first.key, "Preempting", message, is_warning=False))
