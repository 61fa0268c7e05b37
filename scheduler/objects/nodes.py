"""Make a Node value of a Kubernetes Node."""

from rlsched.profiler.errors import InputError

from ..placement.values import Node, Taint
from .quantity import in_scheduler_units
from .shapes import NodeObject

_KUBELET_MAX_PODS = 110


def parse_node(body: object, where: str) -> Node:
    node = NodeObject.parse(body, where)
    if not node.metadata.name:
        raise InputError(f"{where}: metadata.name: missing")
    capacity = node.status.capacity if node.status else {}
    allocatable = (node.status.allocatable if node.status else {}) or capacity
    return Node(
        name=node.metadata.name,
        # Reserved CPU lowers what may be requested, but pods still run on every core.
        cpus=float(capacity.get("cpu") or allocatable.get("cpu", 0)),
        allocatable={"pods": _KUBELET_MAX_PODS}
        | {name: in_scheduler_units(name, amount) for name, amount in allocatable.items()},
        labels=node.metadata.labels,
        taints=tuple(Taint(taint.key, taint.value, taint.effect) for taint in node.spec.taints),
        unschedulable=node.spec.unschedulable,
    )
