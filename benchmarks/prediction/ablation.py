"""What each group of features buys: take away those that the model has, and add those that it lacks."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from tables import Rows

from rlsched.predictor.learning.cpu_fit import fit_cpu
from rlsched.predictor.learning.dataset import Dataset, splits
from rlsched.predictor.measured.corpus import Corpus, JobRecord
from rlsched.predictor.sharing.features import FEATURES, OPTIONAL_FEATURES, PROBE_FEATURES
from rlsched.predictor.sharing.mix import Floats
from rlsched.predictor.solo.config import OFF_POLICY, JobConfig

_FOLDS = 12
_TAKEN_AWAY = {
    "the probes": ("efficiency", *PROBE_FEATURES),
    "limits and weights": ("allowance", "shortfall_at_limit", "shortfall_by_weight"),
    "the neighbours' totals": ("neighbour_cores", "neighbour_threads", "steady_neighbours"),
    "its thread pool": ("has_pool", "passive"),
    "how tightly its processes wait on each other": ("has_workers", "log_switches"),
}
_ADDED: dict[str, Callable[[JobRecord, JobConfig], float | None]] = {
    "on- or off-policy": lambda _, config: config.algorithm in OFF_POLICY,
    "updates per step": lambda _, config: config.updates_per_step,
    "number of environments": lambda _, config: config.environments,
    "share of time in learning": lambda record, _: record.learning_share,
}


def table(corpus: Corpus) -> Rows:
    data = Dataset.of(corpus.runs)
    folds = list(splits(data.job, data.group, _FOLDS))

    def errors(features: Floats) -> Floats:
        """Each row's error with its whole profile, and with no probes or switch counts."""
        table, bare = replace(data.table, features=features), features.copy()
        bare[:, [FEATURES.index(name) for name in OPTIONAL_FEATURES]] = np.nan
        estimates = np.zeros((2, len(features)))
        for trained, tested in folds:
            model = fit_cpu(replace(data, table=table).take(trained))
            for estimate, rows in zip(estimates, (table, replace(table, features=bare)), strict=True):
                estimate[tested] = model.estimate(rows.take(tested)).retention
        return np.abs(estimates - data.measured)

    def cell(change: Floats) -> str:
        by_job = np.array([(change - change.mean())[data.job == job].sum() for job in data.jobs])
        return f"{change.mean():+.4f} ± {math.sqrt(by_job @ by_job) / len(change):.4f}"

    features = data.table.features
    records = [corpus.described.get(job) or corpus.jobs[job] for job in data.job]
    settings = {
        name: np.array([read(r, r.config) if r.config else None for r in records], dtype=float)
        for name, read in _ADDED.items()
    }
    variants = {
        **{
            f"without {name}": np.where(np.isin(FEATURES, away), 1, features)
            for name, away in _TAKEN_AWAY.items()
        },
        "with its threads' duty": np.column_stack([features, data.table.duty]),
        **{f"with {name}": np.column_stack([features, column]) for name, column in settings.items()},
        "with all four of those": np.column_stack([features, *settings.values()]),
    }
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        whole, *others = pool.map(errors, [features, *variants.values()])
    return [
        ["features", "whole profiles", "no probes or switch counts"],
        ["the model's error", *(f"{error:.4f}" for error in whole.mean(axis=1))],
        *([name, *map(cell, error - whole)] for name, error in zip(variants, others, strict=True)),
    ]
