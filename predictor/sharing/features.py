"""Describe each job's situation on a node in ratios, which carry from small nodes to large ones.

Every feature that depends on the neighbours or on the node's size can only grow with one more neighbour or
one core fewer. The trees are constrained to fall with each, so a fuller node is never predicted to be faster.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr

from .demand import SPINS_BELOW, Demand
from .mix import Batch, Floats, Mask
from .prior import fair_share

LOAD_FEATURES = (
    "overload",  # threads that the neighbours add to the queue, for each core
    "shortfall",  # the share of its CPU time that the prior says it loses
    "shortfall_if_busy",  # the same, if its threads never slept
    "shortfall_at_limit",  # that again, for a job whose CPU limit would stop it anyway
    "shortfall_by_weight",  # that again, if the neighbours never slept either
    "neighbour_cores",  # for each core
    "neighbour_threads",  # that run or queue, for each core
    "steady_neighbours",  # the same for lone threads that never sleep, which hurt a pool most
)
PROBE_FEATURES = ("light_retention", "light_cpu_retention", "heavy_retention", "heavy_cpu_retention")
JOB_FEATURES = (
    "allowance",  # the share of its cores that its CPU limit allows
    "has_pool",
    "passive",
    "has_workers",
    "log_switches",  # for each CPU second, which shows how tightly its threads wait on each other
    "efficiency",
    *PROBE_FEATURES,
)
FEATURES = LOAD_FEATURES + JOB_FEATURES
# Those that a profile may lack, each with the share of training's second copies in which it is hidden.
OPTIONAL_FEATURES = {"log_switches": 0.4, "efficiency": 0.7} | dict.fromkeys(PROBE_FEATURES, 1.0)
_FULL_CONTENTION = 0.04  # queued threads for each core, from which on the trees alone decide


@dataclass(frozen=True)
class FeatureTable:
    """A row for each job in each mix."""

    features: Floats
    prior: Floats
    queueing_prior: Floats  # lower for a job that sleeps, which must wait its turn whenever it wakes
    occupancy: Floats  # how much of what the job leaves free its neighbours use
    cpus: Floats
    duty: Floats  # the share of the time for which each of its threads could run
    as_profiled: Mask
    beside_unmeasured: Mask
    # OpenMP stops spinning when its pool is larger than the node, so there one core fewer does help.
    stops_spinning: Mask

    @property
    def contention(self) -> Floats:
        """0 while every thread has a core to itself, rising to 1 as threads queue."""
        return np.minimum(1, np.maximum(self["overload"], self["shortfall"]) / _FULL_CONTENTION)

    @property
    def presence(self) -> Floats:
        """How much the neighbours matter: 0 for a job alone, whose retention is certain."""
        return np.maximum(self.contention, self.occupancy)

    def __getitem__(self, feature: str) -> Floats:
        return self.features[:, FEATURES.index(feature)]

    def take(self, mask: Mask) -> Self:
        return type(self)(**{name: column[mask] for name, column in vars(self).items()})


def describe(batch: Batch, demand: Demand) -> FeatureTable:
    cpus = batch.cpus
    share = fair_share(batch, demand.cores, demand.weight)
    prior = share / demand.cores
    runnable = demand.runnable * demand.throttle
    duty = runnable / demand.threads
    own = (runnable, runnable * (1 - duty), demand.threads)
    queued = np.maximum(0, _queued(cpus, *map(batch.total, own)) - _queued(cpus, *own))
    probed = np.where(demand.probes_apply, 1, np.nan)
    may_spin = (demand.pool > 1) & (batch["passive"] == 0) & ~(probed * batch["efficiency"] > SPINS_BELOW)
    # A pool waits for its slowest thread, so one of 64 is hit by a queue 32 times as often as one of 2.
    exposure = np.where(may_spin, demand.pool / 2, 1)
    neighbour_cores = batch.others(demand.cores)
    neighbour_weight = batch.others(demand.weight * np.minimum(1, runnable))
    weight_share = demand.weight / (demand.weight + neighbour_weight)
    share_if_busy = np.maximum(cpus - neighbour_cores, cpus * weight_share)
    usable_cores = np.minimum(cpus, demand.threads)
    working = np.minimum(1, demand.cores / usable_cores)

    def lacking(granted: Floats, wanted: Floats) -> Floats:
        return np.clip(exposure * (1 - granted / wanted), 0, 1)

    shortfall_if_busy = lacking(share_if_busy, usable_cores)
    # A spinning pool's threads run all at once or not at all, so its idle time leaves no core free.
    shortfall = np.maximum(exposure * (1 - prior), may_spin * working * shortfall_if_busy)
    columns: dict[str, Floats | Mask] = {
        "overload": np.minimum(2, exposure * queued / cpus),
        "shortfall": np.minimum(0.9, shortfall),
        "shortfall_if_busy": shortfall_if_busy,
        "shortfall_at_limit": lacking(share_if_busy, np.minimum(usable_cores, batch["limit_cores"])),
        "shortfall_by_weight": lacking(cpus * weight_share, usable_cores),
        "neighbour_cores": exposure * neighbour_cores / cpus,
        "neighbour_threads": np.minimum(4, exposure * batch.others(runnable) / cpus),
        "steady_neighbours": exposure * batch.others(demand.cores * duty**2 / demand.threads) / cpus,
        "allowance": np.minimum(1, batch["limit_cores"] / demand.unconfined_cores),
        "has_pool": demand.pool > 1,
        "has_workers": batch["processes"] > 1,
        "log_switches": np.log10(10 + batch["switches_per_s"] / np.maximum(batch["cores"], 0.01)),
        "efficiency": probed * batch["efficiency"],
        "passive": batch["passive"],
        **{name: probed * batch[name] for name in PROBE_FEATURES},
    }
    stretch = 1 / np.maximum(0.02, 1 - shortfall_if_busy)
    unmeasured = np.isnan(batch["steps_per_s"]) + batch["estimated"]
    return FeatureTable(
        features=np.array([columns[name] for name in FEATURES], dtype=float).T,
        prior=prior,
        queueing_prior=np.minimum(prior, 1 / (1 - working + working * stretch)),
        occupancy=np.minimum(1, neighbour_cores / np.maximum(cpus - demand.cores, 0.1)),
        cpus=cpus,
        duty=demand.runnable / demand.threads,
        as_profiled=(demand.pool == batch["pool"]) & (batch["unfamiliar"] == 0),
        beside_unmeasured=batch.others(unmeasured * demand.cores) > 0.25 * neighbour_cores + 1e-6,
        stops_spinning=may_spin & (demand.pool > np.ceil(cpus)),
    )


def _queued(cpus: Floats, runnable: Floats, variance: Floats, threads: Floats) -> Floats:
    """The mean number of threads beyond the cores, if each is runnable independently of the others."""
    deviation = np.sqrt(np.maximum(variance, 1e-12))
    z = (runnable - cpus) / deviation
    beyond = deviation * (z * ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi))
    queued: Floats = np.maximum(0, np.minimum(beyond, threads - cpus))
    return queued
