"""The fit filter: may the pod run on this node, and is there room?"""

from .cluster import Cluster
from .matching import matches, tolerates
from .outcome import Rejection
from .values import Node, Pod, Taint

_CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


def check_fit(pod: Pod, node: Node, cluster: Cluster) -> Rejection | None:
    return (
        _check_admission(pod, node) or _check_requests(pod, node, cluster) or _check_peak(pod, node, cluster)
    )


def _check_admission(pod: Pod, node: Node) -> Rejection | None:
    if node.unschedulable and not tolerates(pod, _CORDON):
        return Rejection("node is unschedulable", eviction_could_help=False)
    for taint in node.taints:
        if taint.effect != "PreferNoSchedule" and not tolerates(pod, taint):
            return Rejection("untolerated taint", f"{taint.key}:{taint.effect}", eviction_could_help=False)
    for key, value in pod.node_selector.items():
        if node.labels.get(key) != value:
            return Rejection(
                "node selector does not match", f"lacks {key}={value}", eviction_could_help=False
            )
    if pod.required_affinity is not None and not any(matches(term, node) for term in pod.required_affinity):
        return Rejection("required node affinity does not match", eviction_could_help=False)
    return None


def _check_requests(pod: Pod, node: Node, cluster: Cluster) -> Rejection | None:
    requested = cluster.on(node.name).requested
    for resource, amount in (*pod.requests.items(), ("pods", 1)):
        allocatable = node.allocatable.get(resource, 0)
        if amount > (free := max(0, allocatable - requested[resource])):
            return Rejection(
                "too many pods" if resource == "pods" else f"insufficient {resource}",
                f"needs {_show(resource, amount)}, {_show(resource, free)} free",
                eviction_could_help=amount <= allocatable,
            )
    return None


def _check_peak(pod: Pod, node: Node, cluster: Cluster) -> Rejection | None:
    """Requests may understate memory. A pod with no profile is held to its requests alone."""
    if not cluster.profile_of(pod):
        return None
    needed, allocatable = cluster.memory_bytes_of(pod), node.allocatable.get("memory", 0)
    free = allocatable - sum(map(cluster.memory_bytes_of, cluster.on(node.name).pods.values()))
    if needed > free:
        return Rejection(
            "insufficient memory for the profiled peak",
            f"needs {_show('memory', needed)}, {_show('memory', max(0, free))} free",
            eviction_could_help=needed <= allocatable,
        )
    return None


def _show(resource: str, amount: int) -> str:
    if resource == "cpu":
        return f"{amount / 1000:g}"
    in_bytes = resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")
    return f"{amount / 2**20:,.0f} MiB" if in_bytes else str(amount)
