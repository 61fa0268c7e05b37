"""Judge predictions, always on jobs that the model never saw."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_absolute_error
from sklearn.pipeline import make_pipeline

from rlsched.profiler.errors import InputError
from rlsched.profiler.files import Json, StrPath

from .dataset import Dataset
from .features import Floats, Table
from .model import Estimator, Model
from .training import conformal_quantile, estimate_left_out, folds

_LEARNED_BASELINES: dict[str, Callable[[], Any]] = {
    "linear": lambda: Ridge(alpha=0.1),
    "random_forest": lambda: RandomForestRegressor(min_samples_leaf=3, max_features=0.5, random_state=0),
}


def evaluate(*corpora: StrPath, model: Model | None = None) -> Json:
    """Errors in retention on these corpora, or with none on the one that ships with rlsched.

    Each job is predicted by a model trained on the groups that lack it. If `model` is given, that model is
    judged instead, on the jobs that it was not trained on. The result is as `rlsched evaluate --json`.
    """
    data = Dataset.read(corpora)
    if model is None:
        retention, spread, _ = estimate_left_out(data)
        half_width = np.zeros_like(spread)
        for _, own in folds(data):  # a job's interval is sized by the other jobs' errors
            half_width[own] = spread[own] * conformal_quantile(
                data.measured[~own], retention[~own], spread[~own]
            )
        learned = {name: _baseline(data, make) for name, make in _LEARNED_BASELINES.items()}
    else:
        estimator = Estimator(model)
        data = _unseen(data, estimator)
        retention, spread, _ = estimator.estimate(data.table)
        half_width, learned = spread * estimator.metadata.error_quantile, {}

    low, high = np.maximum(0, retention - half_width), np.minimum(1, retention + half_width)
    capped = np.minimum(data.measured, 1)
    estimates = {
        "model": retention,
        **learned,
        "fair_share": data.table.prior,
        "no_interference": np.ones_like(low),
    }
    return {
        "jobs": len(data.jobs),
        "groups": data.group_count,
        "rows": len(data.measured),
        "mean_absolute_error": {name: _error(data.measured, values) for name, values in estimates.items()},
        "interval_coverage": round(float(np.mean((low <= capped) & (capped <= high))), 4),
        "interval_mean_width": round(float(np.mean(high - low)), 4),
        "by_job": [
            {
                "name": job,
                "rows": int((own := data.job == job).sum()),
                "model": _error(data.measured[own], retention[own]),
                "fair_share": _error(data.measured[own], data.table.prior[own]),
            }
            for job in data.jobs
        ],
    }


def _unseen(data: Dataset, estimator: Estimator) -> Dataset:
    metadata = estimator.metadata
    jobs = [
        j
        for j in data.jobs
        if j not in metadata.jobs and data.digests[j].isdisjoint(metadata.command_digests)
    ]
    if not jobs:
        raise InputError(
            "this corpus has no measured job that the model was not trained on:"
            " evaluate with no model, which leaves each job out in turn"
        )
    return data.take(data.rows_of(jobs))


def _baseline(data: Dataset, make: Callable[[], Any]) -> Floats:
    """Another learner, given the same inputs and folds, fitted to what the prior misses."""

    def inputs(table: Table) -> Floats:
        return np.column_stack([table.features, table.prior, table.occupancy])

    estimates = data.table.prior.copy()
    for rest, tested in folds(data):
        learner = make_pipeline(SimpleImputer(keep_empty_features=True), make())
        learner.fit(inputs(rest.table), rest.measured - rest.table.prior)
        estimates[tested] += learner.predict(inputs(data.table.take(tested)))
    return estimates.clip(0, 1)


def _error(measured: Floats, estimated: Floats) -> float:
    return round(float(mean_absolute_error(measured, estimated)), 4)
