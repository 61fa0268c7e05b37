"""What a job would ask of one node's CPUs if it had the node to itself."""

import math
from functools import lru_cache
from typing import NamedTuple

from .mix import Tenant, Traits

_SMALLEST_WEIGHT = 2 / 1024  # what the kubelet gives a pod that requests no CPU


class Demand(NamedTuple):
    cores: float
    runnable: float  # the mean number of its threads that are running or queued
    threads: int
    pool: int
    weight: float
    efficiency: float | None = None
    solo_speed: float = 1.0  # alone on this node, over the rate in its profile
    as_profiled: bool = True  # false if its thread count changed, or a CPU limit binds

    @property
    def duty(self) -> float:
        return min(1.0, self.runnable / self.threads)


@lru_cache(maxsize=4096)
def demand_on(cpus: float, tenant: Tenant) -> Demand:
    weight = max(_SMALLEST_WEIGHT, tenant.request_cores)
    traits = tenant.traits
    if traits is None:
        cores = min(cpus, tenant.request_cores)
        return Demand(cores, cores, threads=max(1, math.ceil(cores)), pool=1, weight=weight)

    pool = _pool_on(cpus, traits, tenant.environment_threads)
    threads = traits.threads + (pool - traits.pool) * max(1, traits.threads // traits.pool)
    scale = threads / traits.threads
    cores = max(min(1.0, traits.cores), traits.cores * scale)
    runnable = max(cores, min(threads, (traits.cores + traits.queue_wait_cores) * scale))
    # A job that filled the machine that it was profiled on will use on a larger one the time that it queued.
    was_confined = traits.cores > 0.85 * traits.profiled_cpus and cpus > traits.profiled_cpus
    wanted = min(cpus, runnable if was_confined else cores)
    granted = min(wanted, tenant.limit_cores or math.inf)
    throttle = granted / wanted if wanted else 1.0
    return Demand(
        cores=granted,
        runnable=runnable * throttle,
        threads=threads,
        pool=pool,
        weight=weight,
        # Probes of a pool say nothing about one thread, nor the other way round.
        efficiency=traits.efficiency if (pool > 1) == (traits.pool > 1) else None,
        solo_speed=min(1.0, granted / cores) if cores else 1.0,
        as_profiled=pool == traits.pool and throttle > 0.95,
    )


def share_of_demand_met(cpus: float, tenant: Tenant) -> float:
    """Below 1 on a node with fewer cores than the job used when profiled, which retention does not show."""
    wanted = demand_on(tenant.traits.profiled_cpus, tenant).cores if tenant.traits else 0.0
    return cpus / wanted if wanted > cpus else 1.0


def _pool_on(cpus: float, traits: Traits, environment_threads: int | None) -> int:
    if traits.heeds_environment and environment_threads:
        return environment_threads
    if traits.follows_host and math.ceil(cpus) != traits.profiled_cpus:
        return max(1, math.ceil(cpus))
    return traits.pool
