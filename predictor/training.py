"""Fit a model, and size its intervals by its errors on jobs that were left out."""

import math
from collections.abc import Iterator

import numpy as np
import xgboost

from rlsched.profiler.errors import InputError
from rlsched.profiler.files import StrPath

from .dataset import Dataset, Mask
from .features import Features, Floats
from .model import Estimate, Estimator, Metadata, Model, calm_factor, error_spread

COVERAGE = 0.9
MIN_JOBS = 3
MIN_GROUPS = 10
_MAX_FOLDS = 24
_ROUNDS = 250
_PARAMETERS = {
    "objective": "reg:absoluteerror",
    "max_depth": 4,
    "eta": 0.04,
    "subsample": 0.8,
    "colsample_bynode": 0.7,
    "min_child_weight": 3,
    "seed": 0,
    "nthread": 1,
}
_UNPROBED_WEIGHT = 0.25


def train(*corpora: StrPath) -> Model:
    """Fit a model to corpora that `rlsched calibrate` wrote, or with none to the shipped one."""
    data = Dataset.read(corpora)
    left_out = estimate_left_out(data)
    prior = data.table.prior
    booster, metadata = _fit(data)
    quantiles = {
        "error_quantile": conformal_quantile(data.measured, left_out.retention, left_out.spread),
        "prior_error_quantile": conformal_quantile(data.measured, prior, error_spread(data.table, prior)),
    }
    return Model(booster, metadata.model_copy(update=quantiles))


def folds(data: Dataset) -> Iterator[tuple[Dataset, Mask]]:
    """Training data, and the rows of the jobs that appear nowhere in it. Every row is tested once."""
    jobs = data.jobs
    if len(jobs) < MIN_JOBS or data.group_count < MIN_GROUPS:
        raise InputError(
            f"too little to learn from: {len(jobs)} jobs in {data.group_count} groups, where at least"
            f" {MIN_JOBS} jobs in {MIN_GROUPS} groups are needed. `rlsched calibrate` measures more"
        )
    for start in range(min(len(jobs), _MAX_FOLDS)):
        held_out = jobs[start::_MAX_FOLDS]
        rest = data.without(held_out)
        if not rest.group_count:
            raise InputError(
                f"no group lacks {' and '.join(held_out)}, so it cannot be left out: measure more jobs"
            )
        yield rest, data.rows_of(held_out)


def estimate_left_out(data: Dataset) -> Estimate:
    """Each row's estimate by a model that never saw that row's job."""
    size = len(data.measured)
    whole = Estimate(np.zeros(size), np.zeros(size), np.zeros(size, dtype=bool))
    for rest, tested in folds(data):
        part = Estimator(Model(*_fit(rest))).estimate(data.table.take(tested))
        for column, values in zip(whole, part, strict=True):
            column[tested] = values
    return whole


def conformal_quantile(measured: Floats, estimated: Floats, spread: Floats) -> float:
    """A measured retention above 1 is noise, which an interval that ends at 1 need not cover."""
    scores = np.sort(np.abs(np.minimum(measured, 1) - estimated) / np.maximum(spread, 1e-3))
    return float(scores[min(len(scores), math.ceil((len(scores) + 1) * COVERAGE)) - 1])


def _fit(data: Dataset) -> tuple[xgboost.Booster, Metadata]:
    table = data.table
    factor = data.measured / np.maximum(table.prior, 1e-3)
    calm = table.occupancy * (1 - table.contention)
    calm_loss = float(np.clip(calm @ (1 - factor) / max(float(calm @ table.occupancy), 1e-9), 0, 1))

    # With these targets and weights, the trees minimise the absolute error of the final retention.
    rows = table.contention > 0.05
    target = (factor - (1 - table.contention) * calm_factor(table, calm_loss))[rows] / table.contention[rows]
    weight = (table.prior * table.contention)[rows]
    features = table.features[rows]
    if not rows.any():
        raise InputError("no group that is left has more busy threads than cores: measure larger groups")
    # Every row again without its probes, so that the trees learn what to do with a profile that has none.
    unprobed = features.copy()
    unprobed[:, Features._fields.index("efficiency")] = np.nan
    matrix = xgboost.DMatrix(
        np.vstack([features, unprobed]),
        label=np.tile(target, 2),
        weight=np.concatenate([weight, _UNPROBED_WEIGHT * weight]),
        feature_names=Features._fields,
        nthread=1,
    )
    metadata = Metadata(
        features=Features._fields,
        lowest=tuple(np.nan_to_num(table.features, nan=1).min(axis=0).tolist()),
        highest=tuple(np.nan_to_num(table.features, nan=0).max(axis=0).tolist()),
        fewest_cpus=int(table.cpus.min()),
        most_cpus=int(table.cpus.max()),
        calm_loss=calm_loss,
        jobs=tuple(data.jobs),
        command_digests=tuple(sorted(digest for job in data.jobs for digest in data.digests[job])),
        groups=data.group_count,
    )
    return xgboost.train(_PARAMETERS, matrix, _ROUNDS), metadata
