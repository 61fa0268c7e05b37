"""Describe each job's situation on a node in ratios, which carry from small nodes to large ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .demand import demand_on
from .mix import Mix
from .prior import fair_share_retentions

Floats = NDArray[np.float64]
_NORMAL = NormalDist()
_FULL_CONTENTION = 0.04  # queued threads for each core, from which on the trees alone decide


class Features(NamedTuple):
    overload: float  # threads that the neighbours add to the queue, for each core
    shortfall: float  # the share of its CPU time that the prior says it loses
    weight_advantage: float  # log2 of its cgroup weight for each busy thread, over the neighbours'
    duty: float
    has_pool: float
    has_workers: float
    log_switches: float  # for each CPU second
    efficiency: float  # NaN if no probe applies
    neighbour_duty: float
    neighbour_pools: float


class Situation(NamedTuple):
    features: Features
    prior: float
    contention: float  # 0 while every thread has a core to itself, rising to 1 as threads queue
    occupancy: float  # how much of what the job leaves free its neighbours use
    cpus: float
    solo_steps_per_s: float | None  # None for a job with no profile
    as_profiled: bool


def situations(mix: Mix) -> list[Situation]:
    cpus = max(mix.cpus, 1e-3)
    demands = [demand_on(cpus, tenant) for tenant in mix.tenants]
    # Sums over the whole node, from which each job's own part is then taken away.
    parts = [
        (
            d.cores,
            d.runnable,
            d.threads * d.duty * (1 - d.duty),
            d.threads if d.cores else 0,
            d.weight * min(1.0, d.runnable),
            d.cores * d.duty,
            d.cores * (d.pool > 1),
        )
        for d in demands
    ]
    totals = [math.fsum(column) for column in zip(*parts, strict=True)]
    result = []
    for tenant, demand, own, prior in zip(
        mix.tenants, demands, parts, fair_share_retentions(cpus, demands), strict=True
    ):
        cores, runnable, _, _, weight, duty, pools = (
            max(0.0, a - b) for a, b in zip(totals, own, strict=True)
        )
        queued = max(0.0, _queued(cpus, *totals[1:4]) - _queued(cpus, *own[1:4]))
        # A pool waits for its slowest thread, so one of 64 is hit by a queue 32 times as often as one of 2.
        exposure = max(1.0, demand.pool / 2)
        traits = tenant.traits
        advantage = (
            demand.weight / max(1.0, demand.runnable) / (weight / runnable) if weight and runnable else 1
        )
        features = Features(
            overload=min(2.0, exposure * queued / cpus),
            shortfall=min(0.9, exposure * (1 - prior)),
            weight_advantage=max(-3.0, min(3.0, math.log2(advantage))),
            duty=demand.duty,
            has_pool=demand.pool > 1,
            has_workers=traits is not None and traits.processes > 1,
            log_switches=math.log10(10 + traits.switches_per_s / max(traits.cores, 0.01)) if traits else 1.0,
            efficiency=math.nan if demand.efficiency is None else demand.efficiency,
            neighbour_duty=min(1.0, duty / cores) if cores else 0.0,
            neighbour_pools=min(1.0, pools / cores) if cores else 0.0,
        )
        result.append(
            Situation(
                features,
                prior,
                contention=min(1.0, features.overload / _FULL_CONTENTION),
                occupancy=min(1.0, cores / max(cpus - demand.cores, 0.1)),
                cpus=cpus,
                solo_steps_per_s=traits.steps_per_s * demand.solo_speed if traits else None,
                as_profiled=demand.as_profiled,
            )
        )
    return result


def _queued(cpus: float, runnable: float, variance: float, threads: float) -> float:
    """The mean number of threads beyond the cores, if each is runnable independently of the others."""
    beyond = runnable - cpus
    if variance > 1e-9:
        deviation = math.sqrt(variance)
        beyond = beyond * _NORMAL.cdf(beyond / deviation) + deviation * _NORMAL.pdf(beyond / deviation)
    return max(0.0, min(beyond, threads - cpus))


@dataclass(frozen=True)
class Table:
    """Situations as columns."""

    features: Floats
    prior: Floats
    contention: Floats
    occupancy: Floats
    cpus: Floats
    as_profiled: NDArray[np.bool_]

    @classmethod
    def of(cls, rows: Sequence[Situation]) -> Self:
        return cls(
            features=np.array([row.features for row in rows], dtype=float).reshape(-1, len(Features._fields)),
            prior=np.array([row.prior for row in rows]),
            contention=np.array([row.contention for row in rows]),
            occupancy=np.array([row.occupancy for row in rows]),
            cpus=np.array([row.cpus for row in rows]),
            as_profiled=np.array([row.as_profiled for row in rows], dtype=bool),
        )

    def take(self, mask: NDArray[np.bool_]) -> Self:
        return type(self)(**{name: column[mask] for name, column in vars(self).items()})
