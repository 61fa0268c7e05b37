"""What jobs keep of their speed when they share CPUs: the fair-share prior, times a learned factor."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import xgboost
from pydantic import Field

from rlsched.profiler.schema import Amount, Count

from .features import LOAD_FEATURES, Table
from .mix import Estimate, Floats
from .model_file import Versioned

_WIDENING = 1.3  # for each of: an extrapolation, a missing feature, a neighbour that was never measured
_LEAST_TRUST = 0.5
_USUAL_EFFICIENCY = 0.8


class CpuMetadata(Versioned):
    lowest: tuple[float, ...]
    highest: tuple[float, ...]
    fewest_cpus: Count
    most_cpus: Count
    calm_loss: Annotated[float, Field(ge=0, le=1)]  # what a job loses on a full node where no thread queues
    spread_weights: tuple[float, ...]  # of `spread_inputs`, in the log of an interval's half-width
    prior_half_width: Amount  # for a job with no profile, on a full node
    jobs: tuple[str, ...]
    command_digests: tuple[str, ...]
    groups: Count


def starting_point(table: Table) -> Floats:
    """What the trees scale. They can only fall with load, so it must fall more slowly than any job does."""
    share = np.sqrt(np.minimum(table.prior, 1 - table["shortfall"]) * table.queueing_prior)
    efficiency = np.nan_to_num(table["efficiency"], nan=_USUAL_EFFICIENCY).clip(0.05, 1)
    start: Floats = share / np.maximum(share, 0.1) ** 0.2 * np.sqrt(efficiency)
    return start


def corrected_prior(table: Table, log_factor: Floats, calm_loss: float) -> Floats:
    calm = 1 - calm_loss * table.occupancy  # jobs that never queue still share caches and memory
    learned = np.minimum(calm, starting_point(table) * np.exp(log_factor))
    contention = table.contention
    retention: Floats = contention * learned + (1 - contention) * calm * table.prior
    return retention


def spread_inputs(table: Table, retention: Floats) -> Floats:
    """What makes a prediction hard."""
    kind = (table.duty, table["has_pool"], table["has_workers"], table.contention)
    understated = table.stops_spinning * np.sqrt(np.maximum(0, table.prior - retention))
    return np.array([np.ones_like(retention), retention, retention**2, understated, *kind]).T


@dataclass(frozen=True)
class CpuModel:
    booster: xgboost.Booster
    metadata: CpuMetadata

    def estimate(self, table: Table) -> Estimate:
        metadata = self.metadata
        log_factor = np.zeros_like(table.prior)
        if (contended := table.contention > 0).any():
            log_factor[contended] = self.booster.inplace_predict(
                table.features[contended], validate_features=False
            )
        retention = corrected_prior(table, log_factor, metadata.calm_loss)
        beyond_load, distance = self._distances(table)
        retention -= np.minimum(1, beyond_load) * np.maximum(0, retention - table.prior)
        trust = np.maximum(_LEAST_TRUST, 1 / (1 + distance))
        retention = np.clip(table.prior + trust * (retention - table.prior), 0, 1)
        extrapolated = (beyond_load > 0) | (distance > 0) | ~table.as_profiled
        doubts = extrapolated.astype(int) + np.isnan(table.features.sum(axis=1)) + table.beside_unmeasured
        half_width = table.presence * np.exp(spread_inputs(table, retention) @ metadata.spread_weights)
        return Estimate.around(retention, half_width * _WIDENING**doubts, extrapolated)

    def estimate_by_prior(self, table: Table) -> Estimate:
        half_width = table.presence * self.metadata.prior_half_width
        return Estimate.around(table.prior, half_width, np.zeros(len(half_width), dtype=bool))

    def _distances(self, table: Table) -> tuple[Floats, Floats]:
        """How far outside the training data the load lies, and how far the job and the node do.

        The units are widths of a feature's range. Past the greatest load the trees are flat, and the
        prior may only lower their answer, or a further neighbour could raise it.
        """
        metadata = self.metadata
        lowest, highest = np.array([metadata.lowest]).T, np.array([metadata.highest]).T
        columns, loads = table.features.T, len(LOAD_FEATURES)
        above, below = columns - highest, lowest - columns
        below[:loads] = 0
        outside = np.fmax(0, np.fmax(above, below) / np.maximum(highest - lowest, 1) - 0.1)
        nearest_size = table.cpus.clip(metadata.fewest_cpus, metadata.most_cpus)
        doublings = np.abs(np.log2(table.cpus / nearest_size))
        return outside[:loads].max(axis=0), outside[loads:].max(axis=0) + 0.03 * doublings
