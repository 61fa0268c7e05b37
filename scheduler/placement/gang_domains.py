"""Find the racks, zones or other domains that could hold a gang whose PodGroup wants it in one."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from rlsched.common.objects.values import ObjectKey, Pod
from rlsched.predictor.arrays import Floats

from .cluster import Cluster
from .context import Context
from .decide import fitting_nodes
from .gang_layout import copies_that_fit
from .member_order import equivalence_classes

Offers = Mapping[ObjectKey, Collection[str]]  # the nodes to which some of the pending pods are limited
_MOST_DOMAINS = 8


def domains_for(member: Pod, label: str, cluster: Cluster, accepted: Collection[str] = ()) -> list[set[str]]:
    """Return the nodes of each value of a label that a gang may have. Placed members settle the value."""
    nodes_by_value: defaultdict[str, set[str]] = defaultdict(set)
    for node in cluster.nodes.values():
        if label in node.labels:
            nodes_by_value[node.labels[label]].add(node.name)
    running = cluster.gang_members(member.gang) if member.gang else ()
    taken = {*accepted, *(each.node for each in running)} & cluster.nodes.keys()
    return [nodes for nodes in nodes_by_value.values() if taken <= nodes]


def offers_in_each_domain(
    label: str,
    pending: Sequence[Pod],
    cluster: Cluster,
    offered: Offers,
    accepted: Mapping[ObjectKey, str],
    drain_cost: Floats | None,
) -> list[Offers]:
    """Return the nodes that each member may have, in each of the most promising domains.

    With no domain to try, the one offer is of no nodes.
    """
    table = cluster.table
    room_by_class = _room_by_class(pending, cluster, offered)
    idle_cores = np.maximum(0, table.cpus - table.totals.cores)

    def rank(nodes: set[str]) -> tuple[bool, float, float, str]:
        rows = [table.row_of[name] for name in nodes]
        is_too_small = any(copies[rows].sum() < count for copies, count in room_by_class)
        cost = 0.0 if drain_cost is None else drain_cost[rows].mean()
        return is_too_small, cost, -idle_cores[rows].sum(), min(nodes)

    domains = sorted(domains_for(pending[0], label, cluster, accepted.values()), key=rank)
    return [
        {pod.key: nodes.intersection(offered[pod.key]) if pod.key in offered else nodes for pod in pending}
        for nodes in domains[:_MOST_DOMAINS] or [set()]
    ]


def _room_by_class(pending: Sequence[Pod], cluster: Cluster, offered: Offers) -> list[tuple[Floats, int]]:
    """Return for each kind of member how many of them each node has room for, and how many there are."""
    class_of = equivalence_classes(pending)
    alike: defaultdict[int, list[Pod]] = defaultdict(list)
    for pod in pending:
        alike[class_of[pod.key]].append(pod)
    room = []
    for example, *others in alike.values():
        fits = fitting_nodes(Context(example, cluster), offered.get(example.key)).mask
        room.append((copies_that_fit(example, cluster.table) * fits, 1 + len(others)))
    return room
