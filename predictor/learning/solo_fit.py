"""Fit the model of solo runs to profiles whose settings are known."""

from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np
import xgboost
from scipy.optimize import least_squares

from ..measured.corpus import Corpus, JobRecord
from ..sharing.mix import Floats, Mask
from ..solo.costs import (
    FEATURES,
    Shape,
    Solo,
    SoloMetadata,
    SoloModel,
    corrected,
    other_matrices,
    step_costs,
    summed_costs,
    time_terms,
    waiting_s,
)
from .dataset import splits
from .selection import Hyperparameters, Staged, conformal_quantile, select

_INNER_FOLDS = 5
_PARAMETERS = {
    "objective": "reg:pseudohubererror",
    "huber_slope": 0.3,
    "base_score": 0,
    "eta": 0.04,
    "subsample": 0.7,
    "colsample_bynode": 0.6,
    "min_child_weight": 3,
    "nthread": 1,
}


def described(corpus: Corpus) -> list[JobRecord]:
    """Jobs with known settings. A pool larger than its machine stops spinning, so it would mislead."""
    records = corpus.described.values()
    return [r for r in records if r.config and r.config.threads <= r.profile.spec.machine.cpus]


def measured_solo(records: Sequence[JobRecord]) -> Solo:
    specs = [record.profile.spec for record in records]
    rows = [
        (1 / s.steps_per_s, s.cpu.cores, s.cpu.cores + s.cpu.queue_wait_cores, s.memory.peak_bytes)
        for s in specs
    ]
    return Solo(*np.array(rows).T)


def environment_splits(records: Sequence[JobRecord], most: int) -> Iterator[tuple[Mask, Mask]]:
    environments = np.array([record.config.environment for record in records if record.config], dtype=str)
    return splits(environments, np.arange(len(records)), most)


def fit_solo(records: Sequence[JobRecord]) -> SoloModel:
    """Every record must have a `config`."""
    configs = [record.config for record in records if record.config]
    shapes = [Shape.of(config) for config in configs]
    measured = np.column_stack(measured_solo(records))

    def fit(trained: Mask, chosen: Hyperparameters) -> tuple[list[list[float]], xgboost.Booster]:
        own = list(compress(shapes, trained))
        weights = _fit_weights(own, measured[trained])
        sums, features = summed_costs(own, weights)
        matrix = xgboost.DMatrix(features, np.log(measured[trained] / sums), nthread=1)
        return weights, xgboost.train(_PARAMETERS | {"max_depth": chosen.depth}, matrix, chosen.trees)

    def grow(trained: Mask, chosen: Hyperparameters) -> Staged:
        weights, booster = fit(trained, chosen)
        sums, features = summed_costs(shapes, weights)
        return lambda tested, trees: np.log(
            corrected(sums, features, booster, trees).seconds_per_step[tested]
        )

    log_seconds = np.log(measured[:, 0])
    folds = environment_splits(records, _INNER_FOLDS)
    chosen, left_out = select(grow, folds, log_seconds, depths=(2, 4), trees=(50, 100, 200))
    weights, booster = fit(np.ones(len(records), dtype=bool), chosen)
    metadata = SoloMetadata(
        features=FEATURES,
        weights=tuple(map(tuple, weights)),
        log_rate_error=conformal_quantile(np.abs(left_out - log_seconds)),
        highest=tuple(np.array(shapes, dtype=float).max(axis=0).tolist()),
        measured_kinds=tuple(sorted({(config.framework, config.algorithm) for config in configs})),
        machine=records[-1].profile.spec.machine,
        rows=len(records),
    )
    return SoloModel(booster, metadata)


def _fit_weights(shapes: Sequence[Shape], measured: Floats) -> list[list[float]]:
    terms = np.array([[*sampling, *learning] for sampling, learning in map(time_terms, shapes)], dtype=float)
    time = _fit_sum(terms, measured[:, 0], np.array([waiting_s(shape) for shape in shapes]))
    matrices = other_matrices(shapes, step_costs(shapes, time)[1])
    return [time, *(_fit_sum(m, values, 0.0) for m, values in zip(matrices, measured.T[1:], strict=True))]


def _fit_sum(terms: Floats, target: Floats, known: Floats | float) -> list[float]:
    """Positive weights, by relative error, since the rates span four orders of magnitude."""
    unit = 1 / np.maximum((terms / target[:, None]).max(axis=0), 1e-300)
    unit[~terms.any(axis=0)] = 0
    scaled = terms * unit
    found = least_squares(
        lambda weights: np.log((scaled @ weights + known) / target),
        np.full(len(unit), 0.3),
        jac=lambda weights: scaled / (scaled @ weights + known)[:, None],
        bounds=(1e-6, np.inf),
        loss="soft_l1",
        f_scale=0.2,
    )
    weights: list[float] = (found.x * unit).tolist()
    return weights
