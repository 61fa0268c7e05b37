"""Tell whether a new node would let a waiting pod start, and how much of one the pod really needs."""

import math

from rlsched.common.objects.values import HOSTNAME, Pod, Resources

from .cluster import Cluster
from .decide import decide
from .matching import label_keys
from .node_predictor import NodePredictor

_NAMES_OF_A_NODE = {HOSTNAME, "metadata.name"}


def is_tied_to_named_nodes(pod: Pod) -> bool:
    """Return whether a pod selects nodes by their names, which no new node can have."""
    return not _NAMES_OF_A_NODE.isdisjoint({*pod.node_selector, *label_keys(pod.required_affinity or ())})


def with_nodes_emptied(cluster: Cluster) -> Cluster:
    """Return a cluster of one node of each kind, as each would be when new: with only its daemons."""
    emptied = Cluster(cluster.settings)
    emptied.profiles = cluster.profiles
    emptied.namespace_labels = cluster.namespace_labels
    kinds = {}
    for node in cluster.nodes.values():
        labels = frozenset(item for item in node.labels.items() if node.name not in item[1])
        kinds[node.cpus, frozenset(node.allocatable.items()), node.taints, node.unschedulable, labels] = node
    for node in kinds.values():
        emptied.set_node(node.name, node)
        for pod in cluster.pods_on(node.name).values():
            if not pod.is_workload:
                emptied.add_pod(pod, node.name)
    return emptied


def needs_on_new_node(pod: Pod, emptied: Cluster, predictor: NodePredictor) -> Resources | None:
    """Return the pod's requests, raised to what it would use, or None if no new node would take it."""
    decision = decide(pod, emptied, predictor)
    if is_tied_to_named_nodes(pod) or not decision.candidates:
        return None
    node = emptied.nodes[decision.nodes[0]]
    table = emptied.table
    free_millicores = int(table.free("cpu")[table.row_of[node.name]])
    used_millicores = math.ceil(1000 * emptied.pod_info(pod, node).cpu_demand(node).cores)
    millicores = max(pod.requests.get("cpu", 0), min(used_millicores, free_millicores))
    return {**pod.requests, "cpu": millicores, "memory": emptied.memory_bytes_of(pod)}
