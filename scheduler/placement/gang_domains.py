"""Find the racks, zones or other domains that could hold a gang whose PodGroup wants it in one."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from rlsched.common.objects.values import NamespacedName, ObjectKey, Pod

from .cluster import Cluster
from .context import Context
from .decide import fitting_nodes
from .gang_layout import copies_that_fit
from .member_order import equivalence_classes

Offers = Mapping[ObjectKey, Collection[str]]
_MOST_DOMAINS = 8


def offers_in_each_domain(
    gang: NamespacedName,
    label: str,
    pending: Sequence[Pod],
    cluster: Cluster,
    offered: Offers,
    accepted: Mapping[ObjectKey, str],
) -> list[Offers]:
    """Return the nodes that each member may have, for each of the most promising values of a node label.

    Members that have a node already settle the value. With no value to try, the one offer is of no nodes.
    """
    nodes_by_value: defaultdict[str, set[str]] = defaultdict(set)
    for node in cluster.nodes.values():
        if label in node.labels:
            nodes_by_value[node.labels[label]].add(node.name)
    taken = {*accepted.values(), *(member.node for member in cluster.gang_members(gang))}
    taken &= cluster.nodes.keys()
    domains = [nodes for nodes in nodes_by_value.values() if taken <= nodes]
    roomiest = _by_room(domains, pending, cluster, offered)[:_MOST_DOMAINS] or [set()]
    return [
        {pod.key: nodes.intersection(offered[pod.key]) if pod.key in offered else nodes for pod in pending}
        for nodes in roomiest
    ]


def _by_room(
    domains: list[set[str]], pending: Sequence[Pod], cluster: Cluster, offered: Offers
) -> list[set[str]]:
    """Sort domains by their room for the kind of member that is hardest to fit there, most first."""
    table = cluster.table
    class_of = equivalence_classes(pending)
    alike: defaultdict[int, list[Pod]] = defaultdict(list)
    for pod in pending:
        alike[class_of[pod.key]].append(pod)
    shares = []
    for pods in alike.values():
        fits = fitting_nodes(Context(pods[0], cluster), offered.get(pods[0].key)).mask
        shares.append(copies_that_fit(pods[0], table) * fits / len(pods))

    def room(nodes: set[str]) -> tuple[float, str]:
        rows = [table.row_of[name] for name in nodes]
        return -min(share[rows].sum() for share in shares), min(nodes)

    return sorted(domains, key=room)
