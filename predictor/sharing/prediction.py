"""These types hold a predictor's answers, for one job and for a whole batch."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np

from ..arrays import Floats, Mask
from .batch import Batch

Basis = Literal["measured", "estimated", "requests"]


@dataclass(frozen=True)
class Prediction:
    """A Prediction gives the share of its solo speed that a job keeps, with a 90% interval.

    The interval runs from `low` to `high`. `basis` is that of the job's profile: "measured" or "estimated".
    For a job without one, it is "requests". `steps_per_s` is None unless a profile gives the job's rate.
    `extrapolated` is true where the node or the load lies outside what the model was trained on.
    """

    retention: float
    low: float
    high: float
    steps_per_s: float | None
    basis: Basis
    extrapolated: bool


class PredictionColumns(NamedTuple):
    """PredictionColumns holds the predictions for many jobs, with a row for each."""

    retention: Floats
    low: Floats
    high: Floats
    extrapolated: Mask

    @classmethod
    def around(cls, retention: Floats, half_width: Floats, extrapolated: Mask | None = None) -> Self:
        """Return predictions whose intervals are centred on `retention`, and cut off at 0 and 1."""
        if extrapolated is None:
            extrapolated = np.zeros(len(retention), dtype=bool)
        low = np.maximum(0, retention - half_width)
        high = np.minimum(1, retention + half_width)
        return cls(retention, low, high, extrapolated)

    @classmethod
    def blank(cls, size: int) -> Self:
        """Return `size` rows of unknown retention, to be set with `fill`."""
        return cls(np.full(size, np.nan), np.zeros(size), np.ones(size), np.zeros(size, dtype=bool))

    @property
    def half_width(self) -> Floats:
        """Return the longer side of each interval, since the other may have been cut off."""
        return np.maximum(self.high - self.retention, self.retention - self.low)

    def where(self, rows: Mask, otherwise: "PredictionColumns") -> "PredictionColumns":
        """Return the selected rows from these predictions, and the rest from the others."""
        return PredictionColumns(*(np.where(rows, *pair) for pair in zip(self, otherwise, strict=True)))

    def fill(self, rows: Mask, part: "PredictionColumns") -> None:
        """Overwrite the selected rows with those of `part`."""
        for column, values in zip(self, part, strict=True):
            column[rows] = values


class BatchPrediction:
    """A BatchPrediction holds the answers for a Batch.

    Placement needs only the retention of most jobs, so a whole `Prediction` is built only on request.
    """

    def __init__(self, batch: Batch, estimate: PredictionColumns, solo_steps_per_s: Floats) -> None:
        self._batch = batch
        self.estimate = estimate
        self._solo_steps_per_s = solo_steps_per_s
        self._retentions: list[float] = estimate.retention.tolist()

    def retentions(self, mix: int) -> list[float]:
        """Return the retention of each job in the mix with this index."""
        return self._retentions[self._batch.starts[mix] : self._batch.starts[mix + 1]]

    def prediction(self, mix: int, job: int) -> Prediction:
        """Return the prediction for one job, given the index of its mix and its index in that mix."""
        row = self._batch.starts[mix] + job
        retention, low, high, extrapolated = (column[row].item() for column in self.estimate)
        profile = self._batch.jobs[row].profile
        if profile is None:
            return Prediction(retention, low, high, None, "requests", False)
        steps_per_s = self._solo_steps_per_s[row].item() * retention
        basis: Basis = "estimated" if profile.estimated else "measured"
        known_rate = None if math.isnan(steps_per_s) else steps_per_s
        return Prediction(retention, low, high, known_rate, basis, extrapolated)
