"""The scheduler's cache: the cluster, with the pods that are bound and the pods that are assumed.

Lists and watches rebuild all of it but the assumed pods, and a lost hold is decided again at bind.
"""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from cachetools import LRUCache

from rlsched.common.objects.values import NamespacedName, ObjectKey, Pod

from ..placement.cluster import Cluster
from ..placement.decision import Decision
from ..placement.settings import Settings

_REMEMBERED_DELETIONS = 10_000
_log = logging.getLogger(__name__)


@dataclass
class AssumedPod:
    """An AssumedPod holds room on its nodes until the watch shows it as bound.

    Only a gang's member can be `planned`, which means that it has not passed filter yet.
    """

    decision: Decision  # whose candidates are the nodes that are held
    expires_at: float = math.inf
    state: Literal["planned", "filtered", "binding", "bound"] = "filtered"
    is_stale: bool = False  # Something has changed since the decision, which must be made again before bind.
    # For a gang's member: its place in the plan's order, and a number that members which are alike share.
    turn: int = 0
    equivalence_class: int = 0

    @property
    def awaits_bind(self) -> bool:
        return self.state in ("planned", "filtered")

    @property
    def pod(self) -> Pod:
        return self.decision.pod

    @property
    def nodes(self) -> list[str]:
        return self.decision.nodes


class SchedulerCache:
    """A SchedulerCache keeps `cluster` in step with the bound and assumed pods, which count alike there.

    A method that frees room returns the nodes, so that its caller can tell the queue.
    """

    def __init__(self, settings: Settings | None, clock: Callable[[], float]) -> None:
        self.cluster = Cluster(settings)
        self.bound: dict[ObjectKey, Pod] = {}
        self.assumed: dict[ObjectKey, AssumedPod] = {}
        self.nodes_with_agents: set[str] = set()  # those that have a NodeLoad, however old
        self.departures = 0  # how many bound pods have left so far
        self._clock = clock
        self._next_expiry = math.inf
        self._gang_of_succeeded: dict[ObjectKey, NamespacedName] = {}
        self._deleted: LRUCache[ObjectKey, bool] = LRUCache(_REMEMBERED_DELETIONS)

    # Bound pods

    def add_bound(self, pod: Pod, node: str) -> None:
        self.bound[pod.key] = pod
        self.cluster.add_pod(pod, node)

    def remove_bound(self, key: ObjectKey) -> str | None:
        """Stop counting a bound pod, and return its node. Return None if it was not bound."""
        pod = self.bound.pop(key, None)
        if pod is None or pod.node_name is None:
            return None
        self.cluster.remove_pod(key, pod.node_name)
        return pod.node_name

    def settled_node(self, key: ObjectKey) -> str | None:
        """Return the node that a pod is bound to, or is being bound to."""
        if pod := self.bound.get(key):
            return pod.node_name
        assumed = self.assumed.get(key)
        return assumed.nodes[0] if assumed and not assumed.awaits_bind else None

    # Pods that have ended

    def set_succeeded(self, key: ObjectKey, pod: Pod | None) -> None:
        """Remember a gang's member that has succeeded. None stands for a pod that has not, or is gone."""
        if gang := self._gang_of_succeeded.pop(key, None):
            self.cluster.set_succeeded(gang, key, None)
        if pod and pod.gang:
            self._gang_of_succeeded[key] = pod.gang
            self.cluster.set_succeeded(pod.gang, key, pod)

    def mark_deleted(self, key: ObjectKey) -> None:
        """Remember for a while that a pod is gone, since a filter call for it may still be on its way."""
        if key.uid:
            self._deleted[key] = True

    def is_deleted(self, key: ObjectKey) -> bool:
        return key in self._deleted

    # Assumed pods

    def assume(self, assumed: AssumedPod, for_s: float | None = None) -> None:
        """Hold room for a pod on each of its candidates, for as long as `renew` would."""
        self.assumed[assumed.pod.key] = assumed
        self.renew(assumed, for_s)
        for node in assumed.nodes:
            self.cluster.add_pod(assumed.pod, node)

    def renew(self, assumed: AssumedPod, for_s: float | None = None) -> None:
        """Make a hold last this long from now, or by default for the setting `holdS`."""
        if for_s is None:
            for_s = self.cluster.settings.hold_s
        assumed.expires_at = self._clock() + for_s
        self._next_expiry = min(self._next_expiry, assumed.expires_at)

    def begin_binding(self, assumed: AssumedPod, node: str) -> list[str]:
        """Narrow a hold to one node, and keep it for as long as the bind takes. Return the other nodes."""
        freed = [other for other in assumed.nodes if other != node]
        for other in freed:
            self.cluster.remove_pod(assumed.pod.key, other)
        candidates = tuple(each for each in assumed.decision.candidates if each.node == node)
        assumed.decision = replace(assumed.decision, candidates=candidates)
        assumed.state = "binding"
        assumed.expires_at = math.inf
        return freed

    def finish_binding(self, assumed: AssumedPod, confirmation_s: float) -> None:
        """Count the pod as bound until the watch shows it, for at most `confirmation_s`."""
        assumed.state = "bound"
        self.renew(assumed, confirmation_s)
        node = assumed.nodes[0]
        self.cluster.add_pod(replace(assumed.pod, node_name=node), node)

    def forget(self, key: ObjectKey) -> list[str]:
        """End a pod's hold, if it has one, and return the nodes."""
        assumed = self.assumed.pop(key, None)
        if assumed is None:
            return []
        for node in assumed.nodes:
            self.cluster.remove_pod(key, node)
        return assumed.nodes

    def forget_with_gang(self, assumed: AssumedPod) -> list[str]:
        """End a pod's hold and those of its gang, whose plan is void without it. Return the nodes."""
        freed = self.forget(assumed.pod.key)
        if gang := assumed.pod.gang:
            for member in self.awaiting_bind(gang):
                freed += self.forget(member.pod.key)
        return freed

    def forget_expired(self) -> list[str]:
        """End the holds whose time is up, and return the nodes."""
        now = self._clock()
        if now < self._next_expiry:
            return []
        expired = [each for each in self.assumed.values() if each.expires_at <= now]
        later = (each.expires_at for each in self.assumed.values() if each.expires_at > now)
        self._next_expiry = min(later, default=math.inf)
        freed = []
        for assumed in expired:
            _log.info("the hold for %s/%s expired", assumed.pod.namespace, assumed.pod.name)
            freed += self.forget_with_gang(assumed)
        return freed

    def mark_stale(self, node: str | None = None) -> None:
        """Have the pods that are assumed on one node, or on any, decided again before they are bound."""
        keys = self.assumed if node is None else self.cluster.pods_on(node)
        for key in keys:
            if assumed := self.assumed.get(key):
                assumed.is_stale = True

    def awaiting_bind(self, gang: NamespacedName) -> list[AssumedPod]:
        """Return a gang's assumed members whose bind has not begun."""
        members = map(self.assumed.get, self.cluster.gangs.get(gang, ()))
        return [assumed for assumed in members if assumed and assumed.awaits_bind]
