"""Find the waiting pods for which to ask an autoscaler for nodes, within the cap `scaleUpToNodes`."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cached_property
from threading import RLock
from typing import NamedTuple

from rlsched.common.objects.values import ObjectKey, Pod, Resources

from ..placement.cluster import Cluster
from ..placement.new_nodes import needs_on_new_node, with_nodes_emptied
from ..placement.node_predictor import NodePredictor
from .cache import SchedulerCache
from .deadlines import unexpired
from .queue import QueuedPod, SchedulingQueue
from .reservations import Owner

MAX_PLACEHOLDERS = 100
_RETRY_S = 300.0  # for a pod that no new node would help
_NODE_START_S = 600.0
_MOST_JUDGED = 200  # in one round


class Demand(NamedTuple):
    """A Demand is a waiting pod that a new node would let start."""

    pod: Pod
    needs: Resources
    busy_namespaces: Collection[str]  # A node that has a pod of any of these is not a new one.


@dataclass
class UnmetDemand:
    """UnmetDemand remembers its verdict on each pod for as long as that waits. One thread may use it."""

    lock: RLock
    cache: SchedulerCache
    queue: SchedulingQueue
    new_predictor: Callable[[], NodePredictor]
    clock: Callable[[], float]
    _demands: dict[ObjectKey, Demand] = field(default_factory=dict)
    _not_before: dict[Owner, float] = field(default_factory=dict)
    _came_at: dict[str, float] = field(default_factory=dict)  # by node

    def current(self) -> list[Demand]:
        """Return the demands of the highest pods, as many as there may be more nodes. A gang's come whole."""
        now = self.clock()
        self._not_before = unexpired(self._not_before, now)
        with self.lock:
            if not self.cache.cluster.settings.scale_up_to_nodes:
                return []
            waiting = sorted(filter(self._waits_for_room, self.queue.pods.values()), key=_rank, reverse=True)
            owners = dict.fromkeys(each.pod.gang_or_key for each in waiting)
            groups = {
                owner: self.queue.ready_pods(owner) for owner in owners if owner not in self._not_before
            }
            cluster = self.cache.cluster.copy() if groups else None
        if cluster is None:
            self._demands = {}
            return []

        room = min(MAX_PLACEHOLDERS, cluster.settings.scale_up_to_nodes - self._count_nodes(cluster))
        judge = _Judge(cluster, self.new_predictor())
        demands: dict[ObjectKey, Demand] = {}
        for owner, pods in list(groups.items())[:_MOST_JUDGED]:
            if len(demands) + len(pods) > room:
                continue
            found = [self._demands.get(pod.key) or judge.demand_of(pod) for pod in pods]
            if all(found):
                demands |= {each.pod.key: each for each in found if each}
            else:
                self.put_off(owner)
        self._demands = demands
        return list(demands.values())

    def put_off(self, owner: Owner) -> None:
        """Ask for no node for a pod or a gang for a while, since none would help."""
        self._not_before[owner] = self.clock() + _RETRY_S

    def _waits_for_room(self, queued: QueuedPod) -> bool:
        """Return whether only our rules keep a pod waiting. Autoscalers see the other kind anyway."""
        pod = queued.pod
        if not queued.is_blocked_by_us or pod.kube_scheduler_refusal or pod.key in self.cache.assumed:
            return False
        if pod.nominated_node or not queued.is_ready or self.queue.kept.are_kept_for(pod.gang_or_key):
            return False
        return self.clock() - pod.created_at >= self.cache.cluster.settings.scale_up_after_s

    def _count_nodes(self, cluster: Cluster) -> int:
        """Count the nodes, but not those that have just come for the present demand and are still empty."""
        now = self.clock()
        newest = now if self._demands else -math.inf
        self._came_at = {name: self._came_at.get(name, newest) for name in cluster.nodes}
        return sum(
            now - came_at >= _NODE_START_S or any(pod.is_workload for pod in cluster.pods_on(name).values())
            for name, came_at in self._came_at.items()
        )


def _rank(queued: QueuedPod) -> tuple[int, float]:
    return queued.pod.rank


class _Judge:
    """A _Judge works out the demands of pods in one state of the cluster, and looks at that only if asked."""

    def __init__(self, cluster: Cluster, predictor: NodePredictor) -> None:
        self._cluster = cluster
        self._predictor = predictor

    def demand_of(self, pod: Pod) -> Demand | None:
        if any(rule != "volumes" for rule in self._cluster.left_to_kube_scheduler(pod)):
            return None
        needs = needs_on_new_node(pod, self._emptied, self._predictor)
        return Demand(pod, needs, sorted({pod.namespace, *self._busy_namespaces})) if needs else None

    @cached_property
    def _emptied(self) -> Cluster:
        return with_nodes_emptied(self._cluster)

    @cached_property
    def _busy_namespaces(self) -> set[str]:
        """Those with daemons are left out, since an autoscaler expects their pods on a new node too."""
        pods = [pod for pods in self._cluster.pods_by_node.values() for pod in pods.values()]
        with_daemons = {pod.namespace for pod in pods if not pod.is_workload}
        return {pod.namespace for pod in pods} - with_daemons
