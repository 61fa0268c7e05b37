"""A node's real use of CPU and GPU memory, as its agent reports it in a NodeLoad."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from rlsched.common.api.node_load import GpuCard, NodeLoadSpec, Topology
from rlsched.common.objects.processors import NO_PROCESSOR_REPORT, ProcessorReport
from rlsched.common.objects.schemas import seconds_of
from rlsched.common.objects.values import NO_GPU_REPORT, Card, GpuReport

_CORES_STEP = 0.05  # Finer figures would only keep similar nodes from sharing their cached predictions.


class PodUsage(NamedTuple):
    """A PodUsage holds what one pod was seen to use. `cores` is None if that was not measured."""

    cores: float | None
    gpu_memory_bytes: int
    gpu_numa_node: int | None = None


class NodeUsage(NamedTuple):
    """A NodeUsage holds what a node's agent last saw in use."""

    observed_at: float  # in seconds since 1970
    by_uid: Mapping[str, PodUsage]
    other_cores: float  # used outside any pod
    other_gpu_memory_bytes: int  # used outside any pod, on the GPU where that is most
    gpu_report: GpuReport = NO_GPU_REPORT
    processor_report: ProcessorReport = NO_PROCESSOR_REPORT


def usage_of(spec: NodeLoadSpec) -> NodeUsage:
    """Reduce a NodeLoad to what placement needs."""
    by_uid = {}
    for pod in spec.pods:
        cores = None if pod.cpu_cores is None else _round_cores(pod.cpu_cores)
        by_uid[pod.uid] = PodUsage(cores, pod.gpu_memory_bytes, pod.gpu_numa_node)
    pods_cores = sum(pod.cpu_cores or 0 for pod in spec.pods)
    other_cores = _round_cores(max(0.0, spec.cpu_cores - pods_cores))
    observed_at = seconds_of(spec.observed_at)
    gpu_report = _gpu_report(spec.gpus, spec.topology_manager_policy)
    processor_report = _processor_report(spec.topology, spec.cgroup_version, spec.cpu_manager_policy)
    return NodeUsage(
        observed_at, by_uid, other_cores, spec.other_gpu_memory_bytes, gpu_report, processor_report
    )


@lru_cache(maxsize=256)
def _processor_report(
    topology: Topology | None, cgroup_version: int | None, policy: str | None
) -> ProcessorReport:
    if topology is None:
        return ProcessorReport(cgroup_version=cgroup_version, cpu_manager_policy=policy)
    return ProcessorReport(topology.cpu_model, topology.threads_per_core, cgroup_version, policy)


@lru_cache(maxsize=256)  # Nodes that are alike share the result, which saves memory.
def _gpu_report(reported: tuple[GpuCard, ...], policy: str | None) -> GpuReport:
    cards = tuple(
        Card(card.model or "", card.memory_bytes, card.numa_node, card.mig, card.mig_slice_bytes or ())
        for card in reported
    )
    return GpuReport(cards, policy or None)


def _round_cores(cores: float) -> float:
    return round(cores / _CORES_STEP) * _CORES_STEP
