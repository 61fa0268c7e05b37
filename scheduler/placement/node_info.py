"""A node together with its pods and their totals, which serve every decision until the node changes."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Generic, NamedTuple, TypeVar

from rlsched.common.objects.values import Node
from rlsched.predictor.arrays import Floats

from .gpu_memory import free_memory_bytes
from .pod_info import PodInfo, job_and_cache_key
from .usage import NodeUsage

# kube-scheduler counts this much for a pod that requests no CPU, when it spreads pods over nodes.
NOMINAL_MILLICORES = 100

Value = TypeVar("Value", float, Floats)


class NodeTotals(NamedTuple, Generic[Value]):
    """NodeTotals sum up a node's pods. Each is a number in a NodeInfo, and a column in the NodeTable."""

    state: Value  # a hash that is equal for nodes on which every prediction is equal
    busiest_state: Value  # the same hash, if each node had only its busiest pod
    memory_bytes: Value  # the larger of each pod's request and its profiled peak
    free_gpu_memory_bytes: Value  # that a pod with one replica of the node's `gpus` is sure to find
    declared_gpu_memory_bytes: Value  # by the annotations of the pods that have such replicas
    gpu_replicas: Value  # in use
    requested_millicores: Value  # with NOMINAL_MILLICORES for each pod that requests none
    cores: Value  # that the pods would use, each on its own
    runnable_threads: Value
    queued_per_core: Value  # threads that wait for a CPU
    spinning_threads: Value  # each pod's, times its weight
    jobs: Value  # the sum of the pods' weights, so daemons do not count
    has_usage: Value  # 1 if the node's agent has reported lately, and otherwise 0
    is_closed: Value  # 1 if a pod there has long been measured below its floor


class NodeInfo:
    """A NodeInfo holds a node and the pods that are bound to it or assumed on it. It is never changed."""

    __slots__ = ("busiest", "node", "pods", "requested", "totals", "usage")

    def __init__(
        self, node: Node, pods: Iterable[PodInfo], usage: NodeUsage | None, *, is_closed: bool
    ) -> None:
        self.node = node
        self.usage = usage
        infos = list(pods)
        if node.processor.has_static_cpu_manager:
            infos = _with_lost_cpus(infos)
        if usage and usage.other_cores:
            job, cache_key = job_and_cache_key(None, usage.other_cores)
            infos.append(PodInfo(None, None, job, cache_key))
        # The order depends on no name, so that nodes in the same state can share their predictions.
        self.pods: Sequence[PodInfo] = sorted(infos, key=attrgetter("cache_key"))
        self.requested: Counter[str] = Counter()
        self.busiest: PodInfo | None = None
        self.totals = self._add_up(is_closed)

    def gpu_neighbours(self, replicas: int) -> int:
        """Return the most replicas that can be in use already on a GPU that a new pod gets.

        The device plugin hands out a replica of the GPU with the fewest in use, which has at most the mean.
        That holds whatever came and went before, and however ties were broken. It is for predictions of
        speed, and takes the Topology Manager to be off. `gpu_memory.py` does not.
        """
        gpus = self.node.gpus
        if gpus is None or not replicas:
            return 0
        in_use = sum(info.gpu_replicas for info in self.pods)
        return min(gpus.replicas - 1, (in_use + replicas - 1) // gpus.physical)

    def free_gpu_memory_bytes(self, resource: str, replicas: int) -> float:
        """Return the GPU memory that a new pod is sure to find. It is negative if no new pod is safe."""
        gpus = self.node.gpus_of(resource)
        return free_memory_bytes(gpus, replicas, self.pods, self.usage) if gpus else math.inf

    def weighted_sum(self, values: Sequence[float]) -> float:
        """Add up one value for each of `pods`, each times its pod's weight in the yield."""
        return sum(value * info.weight for value, info in zip(values, self.pods, strict=True))

    def _add_up(self, is_closed: bool) -> NodeTotals[float]:
        """Fill in `requested` and `busiest`, and return the totals, all in one pass over the pods."""
        node = self.node
        requested = self.requested
        memory_bytes = 0
        gpu_replicas = 0
        declared_gpu_memory_bytes = 0
        millicores = 0
        cores = 0.0
        busiest_cores = 0.0
        runnable_threads = 0.0
        spinning_threads = 0.0
        jobs = 0.0
        for info in self.pods:
            if pod := info.pod:
                requested["pods"] += 1
                for resource, amount in pod.requests.items():
                    requested[resource] += amount
                millicores += pod.requests.get("cpu") or NOMINAL_MILLICORES
                if info.gpu_replicas:
                    declared_gpu_memory_bytes += pod.gpu_memory_bytes or 0
            demand = info.cpu_demand(node)
            if demand.cores > busiest_cores:
                busiest_cores = demand.cores
                self.busiest = info
            cores += demand.cores
            runnable_threads += demand.runnable_threads
            spinning_threads += demand.spinning_threads * info.weight
            jobs += info.weight
            memory_bytes += info.memory_bytes
            gpu_replicas += info.gpu_replicas
        return NodeTotals(
            state=_hash_as_float(
                node.cpus, node.processor, node.gpus, *(info.cache_key for info in self.pods)
            ),
            busiest_state=_hash_as_float(
                node.cpus, node.processor, self.busiest.cache_key if self.busiest else None
            ),
            memory_bytes=memory_bytes,
            free_gpu_memory_bytes=self.free_gpu_memory_bytes(node.gpus.resource, 1)
            if node.gpus
            else math.inf,
            declared_gpu_memory_bytes=declared_gpu_memory_bytes,
            gpu_replicas=gpu_replicas,
            requested_millicores=millicores,
            cores=cores,
            runnable_threads=runnable_threads,
            queued_per_core=queued_per_core(cores, runnable_threads, node.cpus),
            spinning_threads=spinning_threads,
            jobs=jobs,
            has_usage=self.usage is not None,
            is_closed=is_closed,
        )


def _with_lost_cpus(infos: Sequence[PodInfo]) -> list[PodInfo]:
    """Tell each pod how many of the CPUs that it saw at its start have since become exclusive to others."""
    newest_first = sorted(infos, key=_start_order, reverse=True)
    updated = []
    taken_cpus = 0
    for info in newest_first:
        if taken_cpus and not info.job.exclusive_cpus:
            job = info.job.after_losing(taken_cpus)
            updated.append(info._replace(job=job, cache_key=job.row + info.cache_key[len(job.row) :]))
        else:
            updated.append(info)
        taken_cpus += info.job.exclusive_cpus
    return updated


def _start_order(info: PodInfo) -> tuple[float, bool]:
    """Of two pods that start together, the one with exclusive CPUs is taken to have had them first."""
    assert info.pod
    return info.pod.started_at, not info.job.exclusive_cpus


def queued_per_core(cores: Value, runnable_threads: Value, cpus: Value) -> Value:
    """Estimate how many threads wait for each CPU. Bursts make some wait before the node is full."""
    excess = (cores + runnable_threads) / 2 - cpus
    queued: Value = (excess + (excess * excess + 0.05 * runnable_threads) ** 0.5) / (2 * cpus + 1e-3)
    return queued


def _hash_as_float(*parts: object) -> float:
    """Return a hash of 52 bits, which a column of floats holds exactly."""
    return hash(parts) >> 12
