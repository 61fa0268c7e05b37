"""The scheduling queue: our pods that have no node yet, and the nodes that are reserved for them.

kube-scheduler keeps the order in which pods are tried. This queue knows who is pending, which a gang's plan
needs, and who should be tried again or has waited too long.
"""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from rlsched.common.objects.values import NamespacedName, ObjectKey, Pod, Rank

from ..placement.cluster import ReservedNodes
from .cache import SchedulerCache
from .kept_nodes import NOMINATED_RULE, KeptNodes
from .reservations import Owner, Reservations
from .unschedulable import UnschedulablePods

_UNCONFIRMED_S = 600.0  # A pod that only a filter call has shown is dropped after this long.


class Refusal(NamedTuple):
    """A Refusal is kube-scheduler's word that its own rules leave no node for a pod."""

    message: str
    seen_at: float


@dataclass(slots=True)
class QueuedPod:
    """A QueuedPod is a pending pod, with what its filter calls have shown."""

    pod: Pod
    queued_at: float
    unconfirmed_since: float | None = None  # when filter last saw it, if the watch has not shown it yet
    # For a pod that cannot have every node: those that kube-scheduler offered, outside its gang's attempts.
    offered: frozenset[str] | None = None
    refusal: Refusal | None = None  # if kube-scheduler has found no node for it since its last filter call
    watched_refusal: str | None = None  # as the watch last showed it, which tells a new refusal from an old
    passed: Collection[str] = ()  # the nodes that its last filter gave it
    # A pod that was rejected before its gang was complete, or before the cache had all the nodes that it was
    # offered, may have the wrong cause in its status.
    was_rejected_early: bool = False
    unseen_nodes: frozenset[str] = frozenset()
    # These four say why it waits.
    rule: str = ""  # the one that rejected most nodes at its last filter
    is_blocked_by_us: bool = False  # Some node failed then only by a rule that kube-scheduler does not have.
    victims_could_help: bool = False  # It was rejected, or kube-scheduler's victims were not enough for it.
    preemption_nodes: frozenset[str] = frozenset()  # some that kube-scheduler would allow, given room

    @property
    def is_ready(self) -> bool:
        """Return whether the pod could be placed, given room."""
        return not (self.pod.gated or self.pod.terminating or self.pod.problem)


class SchedulingQueue:
    """A SchedulingQueue holds each pod from its creation until it is bound, so assumed pods are in it too."""

    def __init__(self, cache: SchedulerCache, clock: Callable[[], float]) -> None:
        self.pods: dict[ObjectKey, QueuedPod] = {}
        self.gangs: dict[NamespacedName, dict[ObjectKey, QueuedPod]] = {}
        self.unschedulable = UnschedulablePods(clock)
        self.reservations = Reservations(cache.cluster.settings, clock, self.ready_pods, cache.bound)
        self.kept = KeptNodes(clock, self.ready_pods, cache.bound, self.update_reserved_nodes)
        self.may_hold_devices: set[ObjectKey] = set()  # gangs' members whose claims may be allocated
        self._cache = cache
        self._clock = clock
        self._nominated: dict[ObjectKey, QueuedPod] = {}

    def add(self, pod: Pod, *, confirmed: bool) -> None:
        """Add a pod or update it. It is `confirmed` if it comes from the watch, and not from filter."""
        assumed = self._cache.assumed.get(pod.key)
        if assumed and assumed.state == "bound":  # The watch lags behind our own bind.
            return
        queued = self.pods.get(pod.key)
        earlier = queued.pod if queued else None
        self._store(pod, confirmed)
        if pod.gang:
            self._update_member(self.pods[pod.key], earlier, confirmed)

        if assumed and assumed.awaits_bind and (pod.terminating or pod.gang != assumed.pod.gang):
            self.unschedulable.note_change(self._cache.forget_with_gang(assumed))
        if pod.gang and pod != earlier:
            self.unschedulable.note_gang_change()
        is_replacement = earlier is None and pod.is_movable and self.kept.note_new_pod(pod)
        if is_replacement or pod.nominated_node != (earlier.nominated_node if earlier else None):
            self.update_reserved_nodes()

    def remove(self, key: ObjectKey) -> None:
        """Remove a pod that has been bound or deleted. Nothing happens if it is not in the queue."""
        queued = self.pods.pop(key, None)
        if queued is None:
            return
        self._leave_gang(queued.pod)
        self._nominated.pop(key, None)
        self.may_hold_devices.discard(key)
        self.unschedulable.discard(key)
        if self._cache.cluster.reserved:
            self.update_reserved_nodes()

    def remove_unconfirmed(self) -> None:
        """Remove the pods that the watch has failed to show for too long, since no deletion will come."""
        now = self._clock()
        for key, queued in list(self.pods.items()):
            since = queued.unconfirmed_since
            if since is not None and now - since > _UNCONFIRMED_S and key not in self._cache.assumed:
                self.remove(key)

    def ready_pods(self, owner: Owner) -> list[Pod]:
        """Return one pod, or a gang's members, as far as they are pending and could be placed."""
        if isinstance(owner, NamespacedName):
            return [queued.pod for queued in self.gangs.get(owner, {}).values() if queued.is_ready]
        queued = self.pods.get(owner)
        return [queued.pod] if queued and queued.is_ready else []

    def update_reserved_nodes(self) -> None:
        """Tell placement which nodes are kept for nominated pods, after evictions, and by the reservation."""
        self.reservations.end_if_due()
        reserved = [*self._nominations(), *self.kept.reserved()]
        if reservation := self.reservations.current:
            reserved.append(reservation.reserved)
        cluster = self._cache.cluster
        ended = set(cluster.reserved).difference(reserved)
        cluster.reserved = tuple(reserved)
        if ended:
            self.unschedulable.note_change([node for each in ended for node in each.nodes])

    def _store(self, pod: Pod, confirmed: bool) -> None:
        queued = self.pods.get(pod.key)
        if queued is None:
            queued = QueuedPod(pod, self._clock(), unconfirmed_since=self._clock())
            self.pods[pod.key] = queued
        elif queued.pod.gang != pod.gang:
            self._leave_gang(queued.pod)
        queued.pod = pod
        if confirmed:
            queued.unconfirmed_since = None
        elif queued.unconfirmed_since is not None:
            queued.unconfirmed_since = self._clock()
        if gang := pod.gang:
            self.gangs.setdefault(gang, {})[pod.key] = queued
        if pod.nominated_node and not pod.terminating:
            self._nominated[pod.key] = queued
        else:
            self._nominated.pop(pod.key, None)

    def _update_member(self, queued: QueuedPod, earlier: Pod | None, confirmed: bool) -> None:
        """Keep track of whether kube-scheduler refuses a gang's member, and of the member's claims."""
        pod = queued.pod
        if pod.claims and (earlier is None or earlier.claims != pod.claims):
            self.may_hold_devices.add(pod.key)  # Nothing says what happened before a restart.
        if not confirmed:
            queued.refusal = None
        elif pod.kube_scheduler_refusal != queued.watched_refusal:
            queued.watched_refusal = pod.kube_scheduler_refusal
            queued.refusal = None
            if pod.kube_scheduler_refusal is not None:
                queued.refusal = Refusal(pod.kube_scheduler_refusal, self._clock())
                queued.offered = None
            self.unschedulable.note_gang_change()

    def _leave_gang(self, pod: Pod) -> None:
        if gang := pod.gang:
            del self.gangs[gang][pod.key]
            if not self.gangs[gang]:
                del self.gangs[gang]

    def _nominations(self) -> Iterator[ReservedNodes]:
        """Yield the nodes that kube-scheduler is clearing by preemption.

        From Kubernetes 1.35, a pod that has passed is nominated too, while its volumes are bound. Its hold
        is enough for that one.
        """
        for key, queued in self._nominated.items():
            pod = queued.pod
            if pod.nominated_node and pod.nominated_node not in queued.passed:
                rank = Rank(pod.priority, -math.inf)  # Only pods of lower priority are kept off.
                yield ReservedNodes(frozenset([pod.nominated_node]), rank, pod.gang or key, NOMINATED_RULE)
