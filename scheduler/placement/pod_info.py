"""A pod together with all that placement works out about it once: its profile, its floor and its memory."""

import struct
from functools import lru_cache
from typing import NamedTuple

from rlsched.common.objects.values import Node, Pod, Processor
from rlsched.predictor.sharing.batch import Batch, ColocatedJob, JobMix
from rlsched.predictor.sharing.correction import NO_CORRECTION, Correction
from rlsched.predictor.sharing.demand import demand_of
from rlsched.predictor.sharing.profile_summary import ProfileSummary

DEFAULT_FLOOR = 0.5  # for a pod that is placed by its use, and gives no floor
_CACHED_JOBS = 16_384


class CpuDemand(NamedTuple):
    """A CpuDemand says what a pod would ask of a node's CPUs if it had them to itself."""

    cores: float
    runnable_threads: float  # those that are running or waiting for a CPU, on average
    spinning_threads: float  # those of a pool that busy-waits, and collapses when one of them is preempted


class PodInfo(NamedTuple):
    """A PodInfo describes a pod that is on a node, or is being tried there. `pod_info` makes one."""

    pod: Pod | None  # None stands for all that runs on the node outside any pod
    profile: ProfileSummary | None
    job: ColocatedJob  # the pod as the predictor is asked about it
    cache_key: bytes  # equal for pods that get the same predictions
    floor: float = 0.0
    weight: float = 0.0  # in the yield: 1 for a job, 1/size for a member of a gang, and 0 for a daemon
    memory_bytes: int = 0
    gpu_replicas: int = 0  # of the node's GPUs, as the device plugin advertises them
    gpu_memory_bytes: int = 0

    def cpu_demand(self, node: Node) -> CpuDemand:
        """Return what the pod asks of a node. It takes exclusive CPUs whether or not it uses them."""
        job = self.job
        if job.exclusive_cpus:
            return CpuDemand(job.exclusive_cpus, job.exclusive_cpus, 0.0)
        if self.profile and job.profile and job.profile.cores == self.profile.cores:
            threads_per_core = node.processor.threads_per_core
            return profiled_cpu_demand(
                self.profile, job.limit_cores, job.environment_threads, node.cpus, threads_per_core
            )
        cores = min(node.cpus, job.profile.cores if job.profile else job.request_cores)
        return CpuDemand(cores, cores, 0.0)


@lru_cache(maxsize=_CACHED_JOBS)
def job_and_cache_key(
    profile: ProfileSummary | None,
    request_cores: float,
    limit_cores: float | None = None,
    environment_threads: int | None = None,
    observed_cores: float | None = None,
    floor: float = 0.0,
    weight: float = 0.0,
    gpu_replicas: int = 0,
    exclusive_cpus: int = 0,
    correction: Correction = NO_CORRECTION,
) -> tuple[ColocatedJob, bytes]:
    """Return a PodInfo's `job` and `cache_key`. Pods that are alike share both, which saves memory."""
    summary = profile or (None if observed_cores is None else ProfileSummary.of_use(observed_cores))
    job = ColocatedJob(
        summary, request_cores, limit_cores, environment_threads, None, exclusive_cpus, correction
    )
    cache_key = job.row + struct.pack("3d", floor, weight, gpu_replicas)
    if profile and gpu_replicas:
        cache_key += repr(profile.gpu).encode()
    return job, cache_key


@lru_cache(maxsize=_CACHED_JOBS)
def profiled_cpu_demand(
    profile: ProfileSummary,
    limit_cores: float | None,
    environment_threads: int | None,
    cpus: float,
    threads_per_core: float | None,
) -> CpuDemand:
    """Return what a profiled job asks of a node with these CPUs, under its limit and thread settings."""
    job = ColocatedJob(profile, 1, limit_cores, environment_threads)
    demand = demand_of(Batch([JobMix(cpus, (job,), Processor(threads_per_core))]))
    runnable_threads = (demand.runnable * demand.throttle).item()
    return CpuDemand(
        demand.cores.item(), runnable_threads, (demand.pool * demand.spins * demand.throttle).item()
    )
