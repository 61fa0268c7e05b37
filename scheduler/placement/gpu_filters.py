"""The filters on GPUs and their memory. `FILTERS`, in filters.py, gives them their place."""

from collections.abc import Iterator
from operator import attrgetter

import numpy as np

from rlsched.common.objects.gpus import is_nvidia_gpu
from rlsched.common.objects.values import GPU, TOPOLOGY_MANAGER_POLICY, Gpus
from rlsched.predictor.arrays import Mask

from .context import Context
from .decision import GPU_MEMORY
from .explain import show_amount
from .feasible import Failures, Nodes, RuleFailure
from .node_table import GpuKinds, GpuRequest
from .shortages import Room, shortages


def gpu_count(context: Context, nodes: Nodes) -> Failures:
    """Reject nodes whose device plugin would fail the pod, or still advertises cards that have gone."""
    table = context.table
    for (resource, replicas), kinds in _gpu_requests(context, nodes):
        if replicas > 1 and (under_mps := kinds.where(_mps_allows_only_one)) is not None:
            rule = f"under MPS a pod may request only one {resource}"
            yield RuleFailure(under_mps, rule, eviction_could_help=False)
        usable = kinds.column(lambda gpus: gpus.physical * gpus.replicas)
        gone = table.allocatable(resource) - usable
        room = Room(resource, table.free(resource) - gone, usable)
        yield from shortages(table, nodes.mask, f"insufficient {resource}", replicas, room)


def mig_slice_size(context: Context, nodes: Nodes) -> Failures:
    """Reject nodes whose MIG slices are smaller than the pod. Sizes never change, so the rule gives both."""
    for _, kinds in _gpu_requests(context, nodes):
        needed = context.cluster.gpu_memory_bytes_of(context.pod)
        for kind, gpus in enumerate(kinds.kinds):
            if gpus and gpus.mig_profile is not None and gpus.memory_bytes and needed > gpus.memory_bytes:
                rule = _small_slice_rule(needed, gpus)
                too_small = kinds.kind_of_row == kind
                yield RuleFailure(too_small, rule, eviction_could_help=False, resource=GPU_MEMORY)


def gpu_sharing_unknown(context: Context, nodes: Nodes) -> Failures:
    """Keep a pod that declares GPU memory apart from others, until the agent shows how many cards there are.

    In a cluster without agents no such word will come, and the GPUs are taken as they are advertised.
    """
    if not context.cluster.has_agents:
        return
    totals = context.table.totals
    for _, kinds in _gpu_requests(context, nodes):
        unknown = kinds.where(attrgetter("may_be_time_slices"))
        if unknown is not None and context.cluster.gpu_memory_bytes_of(context.pod):
            others = totals.gpu_replicas if context.pod.gpu_memory_bytes else totals.declared_gpu_memory_bytes
            rule = f"the node's GPUs may be time slices of one: no agent or label {GPU}.count says"
            yield RuleFailure(unknown & (others > 0), rule)


def gpu_memory(context: Context, nodes: Nodes) -> Failures:
    """Reject nodes where a GPU that the pod may get could lack the memory that it needs."""
    table = context.table
    for request, kinds, needed, among in _gpu_memory_needs(context, nodes):
        free = table.free_gpu_memory(request)
        short = among & (table.allocatable(request.resource) > 0) & (needed > free)
        if not np.count_nonzero(short):
            continue
        capacity = kinds.column(lambda gpus: gpus.memory_bytes or np.inf)
        unknown = short & np.isinf(capacity)
        yield RuleFailure(unknown, "a shared GPU's memory is unknown", lambda row: f"no {GPU_MEMORY}")
        room = Room(GPU_MEMORY, free, capacity, attrgetter("gpu_memory_bytes"))
        if (guessed := kinds.where(attrgetter("is_policy_unknown"))) is not None:
            rule = (
                "insufficient GPU memory on a NUMA node, if the Topology Manager is on"
                f" (if it is off, label the node {TOPOLOGY_MANAGER_POLICY}=none)"
            )
            yield from shortages(table, short & guessed & (needed <= capacity), rule, needed, room)
        if (narrowed := kinds.where(lambda gpus: bool(gpus.numa_nodes))) is not None:
            rule = "insufficient GPU memory on a NUMA node that the Topology Manager may choose"
            yield from shortages(table, short & narrowed & (needed <= capacity), rule, needed, room)
        yield from shortages(table, short, "insufficient GPU memory", needed, room)


def _gpu_requests(context: Context, nodes: Nodes) -> Iterator[tuple[GpuRequest, GpuKinds]]:
    """Yield each of the pod's requests for NVIDIA's GPUs, with what the nodes have behind that resource."""
    for resource, replicas in context.pod.requests.items():
        if replicas and is_nvidia_gpu(resource) and nodes.mask.any():
            yield GpuRequest(resource, replicas), context.table.gpu_kinds(resource)


def _gpu_memory_needs(context: Context, nodes: Nodes) -> Iterator[tuple[GpuRequest, GpuKinds, int, Mask]]:
    """Yield each request with the memory that it needs, and where. What JAX reserves grows with the card."""
    for request, kinds in _gpu_requests(context, nodes):
        needs = [context.cluster.gpu_memory_bytes_of(context.pod, gpus) for gpus in kinds.kinds]
        for needed in dict.fromkeys(needs):
            yield request, kinds, needed, nodes.mask & (np.array(needs) == needed).take(kinds.kind_of_row)


def _mps_allows_only_one(gpus: Gpus) -> bool:
    """Return whether a pod may have only one share under MPS. GKE gives several on a node with one GPU."""
    return gpus.equal_shares and not (gpus.has_gke_plugin and gpus.physical == 1)


def _small_slice_rule(needed: int, gpus: Gpus) -> str:
    name = f"{gpus.mig_profile} MIG slice".lstrip()
    has = "has at most" if gpus.likely_memory_bytes else "has"
    return (
        f"insufficient GPU memory: the pod needs {show_amount(GPU_MEMORY, needed)},"
        f" and a {name} {has} {show_amount(GPU_MEMORY, gpus.memory_bytes or 0)}"
    )
