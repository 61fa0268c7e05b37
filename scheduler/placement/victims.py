"""Choose the fewest pods of lower priority whose eviction lets a pod or a gang start.

As kube-scheduler does, the search takes all such pods off some nodes, and then puts back as many as it can.
"""

import random
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rlsched.common.objects.values import Pod

from .cluster import Cluster
from .context import Context
from .decide import decide
from .decision import Level
from .feasible import FeasibleNodes
from .filters import run_filters
from .gang_domains import Offers, domains_for
from .gangs import plan_gang
from .node_predictor import NodePredictor

_SAMPLED_NODES = 32  # and two more for each member of a gang
_SEARCH_S = 20.0  # After so long, no more pods are put back on the nodes that are needed.


class Preemption(NamedTuple):
    """A Preemption names the nodes that the pending pods would get, and who must leave them."""

    nodes: frozenset[str]
    victims: list[Pod]  # It is empty if enough pods are leaving already.

    @property
    def cost(self) -> tuple[bool, int, list[int]]:
        """A victim in a gang takes the rest of its job with it, so that is avoided first."""
        priorities = sorted((pod.priority for pod in self.victims), reverse=True)
        return any(pod.gang for pod in self.victims), len(self.victims), priorities


class VictimSearch:
    """A VictimSearch is for one pod, or one gang's members. It changes `cluster`, which must be a copy."""

    def __init__(
        self, pending: Sequence[Pod], offers: Offers, cluster: Cluster, predictor: NodePredictor
    ) -> None:
        self._pending = pending
        self._offers = offers
        self._cluster = cluster
        self._predictor = predictor
        self._priority = min(pod.priority for pod in pending)
        self._give_up_at = time.monotonic() + _SEARCH_S

    def run(self, may_evict: Callable[[Pod], bool]) -> Preemption | None:
        """Return the cheapest preemption, or None if the pods fit as it is, or no eviction would help."""
        if self._place():
            return None
        victims_by_node = self._sample(may_evict)
        if self._pending[0].gang:
            return self._for_gang(victims_by_node)
        found = []
        for node, victims in victims_by_node.items():
            self._remove(victims)
            if self._place([node]):
                found.append(Preemption(frozenset([node]), self._fewest(victims, [node])))
            if found and time.monotonic() > self._give_up_at:
                break
        return min(found, key=lambda each: (each.cost, min(each.nodes)), default=None)

    def confirm(self, preemption: Preemption) -> list[Pod] | None:
        """Return all who must go for an earlier result, or None if that is needless or not enough."""
        if self._place():
            return None
        keys = {pod.key for pod in preemption.victims}
        on_nodes = [pod for node in preemption.nodes for pod in self._cluster.pods_on(node).values()]
        going = [pod for pod in on_nodes if pod.key in keys or (pod.terminating and self._is_lower(pod))]
        self._remove(going)
        return going if self._place(preemption.nodes) else None

    def _sample(self, may_evict: Callable[[Pod], bool]) -> dict[str, list[Pod]]:
        """Return who could be evicted on some nodes that allow the pods, and remove those who are leaving."""
        victims_by_node = {}
        for node in self._nodes_in_random_order():
            lower = [pod for pod in self._cluster.pods_on(node).values() if self._is_lower(pod)]
            leaving = [pod for pod in lower if pod.terminating]
            victims = [pod for pod in lower if not pod.terminating and may_evict(pod)]
            if leaving or victims:
                self._remove(leaving)
                victims_by_node[node] = victims
            if len(victims_by_node) >= _SAMPLED_NODES + 2 * (len(self._pending) - 1):
                break
        return victims_by_node

    def _nodes_in_random_order(self) -> list[str]:
        """Return the allowed nodes, a whole domain at a time for a gang that must keep to one."""
        nodes = self._allowed_nodes()
        random.shuffle(nodes)
        label = self._cluster.topology_key_of(self._pending[0])
        if label is None:
            return nodes
        domains = domains_for(self._pending[0], label, self._cluster)
        random.shuffle(domains)
        place_of = {node: place for place, domain in enumerate(domains) for node in domain}
        return sorted((node for node in nodes if node in place_of), key=place_of.__getitem__)

    def _is_lower(self, pod: Pod) -> bool:
        is_own_member = pod.gang is not None and pod.gang == self._pending[0].gang
        return bool(pod.priority < self._priority and pod.is_workload and pod.node_name and not is_own_member)

    def _allowed_nodes(self) -> list[str]:
        table = self._cluster.table
        allowed = np.zeros(len(table), dtype=bool)
        for pod in self._pending:
            offered = self._offers.get(pod.key)
            among = np.ones(len(table), dtype=bool) if offered is None else table.mask_of_names(offered)
            feasible = FeasibleNodes(table, among)
            run_filters(Level.CONSTRAINTS, Context(pod, self._cluster), feasible)
            allowed |= feasible.mask
        names: list[str] = table.names[allowed].tolist()
        return names

    def _for_gang(self, victims_by_node: Mapping[str, list[Pod]]) -> Preemption | None:
        """Put back all the pods of each node that the gang can do without, and then single pods."""
        for victims in victims_by_node.values():
            self._remove(victims)
        used = self._place()
        if not used:
            return None
        needed: list[Pod] = []
        dearest_first = sorted(
            victims_by_node, key=lambda node: Preemption(used, victims_by_node[node]).cost, reverse=True
        )
        for node in dearest_first:
            victims = victims_by_node[node]
            self._restore(victims)
            if node not in used or not victims:
                continue
            if time.monotonic() < self._give_up_at and (elsewhere := self._place()):
                used = elsewhere
            else:
                self._remove(victims)
                needed += victims
        self._restore([pod for pod in needed if pod.node_name not in used])
        return Preemption(used, self._fewest([pod for pod in needed if pod.node_name in used], used))

    def _fewest(self, removed: Sequence[Pod], nodes: Collection[str]) -> list[Pod]:
        """Put back all that fit, and return the rest. Of two pods that would do, the lower priority goes."""
        victims = []
        spared = []
        for pod in sorted(removed, key=self._order_of_sparing):
            if self._try_to_restore(pod, nodes):
                spared.append(pod)
            else:
                victims.append(pod)
        for index, victim in enumerate(victims):
            lower = [pod for pod in spared if pod.priority < victim.priority and not pod.gang]
            for other in sorted(lower, key=lambda pod: pod.priority):
                self._remove([other])
                if self._try_to_restore(victim, nodes):
                    victims[index] = other
                    spared.remove(other)
                    break
                self._restore([other])
        return victims

    def _order_of_sparing(self, pod: Pod) -> tuple[bool, float, int, float]:
        """Gangs' members come first, and then small pods, since more of those fit. Age settles a tie."""
        node = self._cluster.nodes[pod.node_name or ""]
        usage = self._cluster.usage.get(node.name)
        info = self._cluster.pod_info(pod, node, usage.by_uid.get(pod.uid) if usage else None)
        shares = [
            max(info.cpu_demand(node).cores, pod.request_cores) / node.cpus,
            info.memory_bytes / max(1, node.allocatable.get("memory", 0)),
            info.gpu_memory_bytes / (node.gpus.memory_bytes or np.inf) if node.gpus else 0.0,
        ]
        return not pod.gang, round(max(shares), 1), -pod.priority, pod.created_at

    def _try_to_restore(self, pod: Pod, nodes: Collection[str]) -> bool:
        self._restore([pod])
        if time.monotonic() < self._give_up_at and self._place(nodes):
            return True
        self._remove([pod])
        return False

    def _place(self, among: Collection[str] | None = None) -> frozenset[str]:
        """Return the nodes that the pending pods would get. There are none if they cannot start."""
        offers = dict(self._offers)
        if among is not None:
            offers = {pod.key: set(among).intersection(offers.get(pod.key, among)) for pod in self._pending}
        first = self._pending[0]
        if first.gang:
            decisions = plan_gang(
                first.gang, self._pending, self._cluster, self._predictor, offered=offers
            ).placed
        else:
            decisions = [decide(first, self._cluster, self._predictor, offers.get(first.key))]
        return frozenset(decision.nodes[0] for decision in decisions if decision.candidates)

    def _remove(self, pods: Sequence[Pod]) -> None:
        for pod in pods:
            self._cluster.remove_pod(pod.key, pod.node_name or "")

    def _restore(self, pods: Sequence[Pod]) -> None:
        for pod in pods:
            self._cluster.add_pod(pod, pod.node_name or "")
