"""The physical prior: CPU time shared by cgroup weight, with speed in proportion to the time received."""

from collections.abc import Sequence

from .demand import Demand


def fair_share_retentions(cpus: float, demands: Sequence[Demand]) -> list[float]:
    """Weighted max-min fairness: what a job leaves of its share goes to the others."""
    retentions = [1.0] * len(demands)
    cores_left, weight_left = cpus, sum(demand.weight for demand in demands)
    for index in sorted(range(len(demands)), key=lambda i: demands[i].cores / demands[i].weight):
        demand = demands[index]
        share = min(demand.cores, cores_left * demand.weight / max(weight_left, demand.weight))
        if demand.cores:
            retentions[index] = share / demand.cores
        cores_left = max(0.0, cores_left - share)
        weight_left -= demand.weight
    return retentions
