"""Fit the solo model to the profiles of jobs whose settings are known."""

from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np
import xgboost
from scipy.optimize import least_squares

from ..arrays import Floats, Mask
from ..measured.corpus import Corpus, JobRecord
from ..model_file import ModelMetadata
from ..solo.costs import CostPrior, Workload
from ..solo.model import SOLO_REGISTRY, SoloFigures, SoloMetadata, SoloModel, compute_inputs, corrected_prior
from .selection import (
    Fold,
    Hyperparameters,
    StagedPredictor,
    conformal_quantile,
    leave_out,
    select_hyperparameters,
)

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


def solo_records(corpus: Corpus) -> list[JobRecord]:
    """Return the jobs that the solo model can learn from: those whose settings are known.

    A job with more threads than its machine has CPUs is left out. Its pool stops spinning, so it would
    mislead.
    """
    return [
        record
        for record in corpus.described.values()
        if record.config and record.config.threads <= record.profile.spec.machine.cpus
    ]


def measured_solo(records: Sequence[JobRecord]) -> SoloFigures:
    """Return the figures that were measured for these jobs."""
    specs = [record.profile.spec for record in records]
    return SoloFigures(
        seconds_per_step=np.array([1 / (spec.steps_per_s or np.nan) for spec in specs]),
        cores=np.array([spec.cpu.cores for spec in specs]),
        runnable=np.array([spec.cpu.cores + spec.cpu.queue_wait_cores for spec in specs]),
        memory_bytes=np.array([spec.memory.peak_bytes for spec in specs], dtype=float),
    )


def environment_folds(records: Sequence[JobRecord], most: int) -> Iterator[Fold]:
    """Yield up to `most` folds, each of which tests environments that it does not train on."""
    environments = np.array([record.config.environment for record in records if record.config], dtype=str)
    return leave_out(environments, np.arange(len(records)), most)


def fit_solo(records: Sequence[JobRecord]) -> SoloModel:
    """Return a model that uses the newest prior and every feature. Every record must have a `config`."""
    names = ModelMetadata(prior=SOLO_REGISTRY.newest_prior, features=tuple(SOLO_REGISTRY.features))
    configs = [record.config for record in records if record.config]
    jobs = [Workload.of(config) for config in configs]
    measured = np.column_stack(measured_solo(records))

    def fit(trained: Mask, chosen: Hyperparameters) -> tuple[list[list[float]], xgboost.Booster]:
        trained_jobs = list(compress(jobs, trained))
        weights = _fit_weights(SOLO_REGISTRY.priors[names.prior], trained_jobs, measured[trained])
        inputs = compute_inputs(trained_jobs, names, weights)
        matrix = xgboost.DMatrix(inputs.features, np.log(measured[trained] / inputs.prior), nthread=1)
        return weights, xgboost.train(_PARAMETERS | {"max_depth": chosen.depth}, matrix, chosen.trees)

    def fit_fold(trained: Mask, chosen: Hyperparameters) -> StagedPredictor:
        weights, booster = fit(trained, chosen)
        inputs = compute_inputs(jobs, names, weights)
        return lambda tested, trees: np.log(corrected_prior(booster, inputs, trees).seconds_per_step[tested])

    log_seconds = np.log(measured[:, 0])
    chosen, left_out = select_hyperparameters(
        fit_fold, environment_folds(records, _INNER_FOLDS), log_seconds, depths=(2, 4), trees=(50, 100, 200)
    )
    weights, booster = fit(np.ones(len(records), dtype=bool), chosen)
    metadata = SoloMetadata(
        prior=names.prior,
        features=names.features,
        weights=tuple(map(tuple, weights)),
        log_rate_error=conformal_quantile(np.abs(left_out - log_seconds)),
        highest=tuple(compute_inputs(jobs, names, weights).features.max(axis=0).tolist()),
        measured_kinds=tuple(sorted({(config.framework, config.algorithm) for config in configs})),
        machine=records[-1].profile.spec.machine,
        rows=len(records),
    )
    return SoloModel(booster, metadata)


def _fit_weights(prior: CostPrior, jobs: Sequence[Workload], measured: Floats) -> list[list[float]]:
    """Return the weights of the prior's terms, for each column of `measured`."""
    seconds_per_step, *resources = measured.T
    time_terms = np.array(
        [prior.sampling_terms(job) + prior.learning_terms(job) for job in jobs], dtype=float
    )
    time_weights = _fit_sum(time_terms, seconds_per_step, known=np.array([job.waiting_s for job in jobs]))
    matrices = prior.resource_matrices(jobs, prior.step_time(jobs, time_weights))
    resource_weights = [_fit_sum(terms, target) for terms, target in zip(matrices, resources, strict=True)]
    return [time_weights, *resource_weights]


def _fit_sum(terms: Floats, target: Floats, known: Floats | float = 0.0) -> list[float]:
    """Return the positive weights for which `terms @ weights + known` is nearest to `target`.

    The error is relative, since speeds span four orders of magnitude.
    """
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
