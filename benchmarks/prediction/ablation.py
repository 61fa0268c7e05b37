"""What each group of features buys: take away those that the model has, and add those that it lacks."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from tables import Rows

from rlsched.predictor.config import OFF_POLICY, JobConfig
from rlsched.predictor.corpus import Corpus, JobRecord
from rlsched.predictor.dataset import Dataset, splits
from rlsched.predictor.evaluation import estimate_left_out
from rlsched.predictor.features import FEATURES, PROBE_FEATURES
from rlsched.predictor.mix import Floats

_FOLDS = 12
_TAKEN_AWAY = {
    "the probes": ("efficiency", *PROBE_FEATURES),
    "limits and weights": ("allowance", "shortfall_at_limit", "shortfall_by_weight"),
    "the neighbours' totals": ("neighbour_cores", "neighbour_threads", "steady_neighbours"),
    "its threads' duty and cores": ("duty", "parallelism"),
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
        estimate = estimate_left_out(replace(data, table=replace(data.table, features=features)), folds)
        return np.abs(estimate.retention - data.measured)

    def row(name: str, features: Floats) -> list[str]:
        change = errors(features) - whole
        by_job = np.array([(change - change.mean())[data.job == job].sum() for job in data.jobs])
        standard_error = math.sqrt(by_job @ by_job) / len(change)
        return [name, f"{(whole + change).mean():.4f}", f"{change.mean():+.4f} ± {standard_error:.4f}"]

    features = data.table.features
    whole = errors(features)
    rows = [["features", "error", "change"], ["the model's", f"{whole.mean():.4f}", ""]]
    for name, members in _TAKEN_AWAY.items():
        rows.append(row(f"without {name}", np.where(np.isin(FEATURES, members), 1, features)))
    records = [corpus.described.get(job) or corpus.jobs[job] for job in data.job]
    added = {
        name: np.array([read(r, r.config) if r.config else None for r in records], dtype=float)
        for name, read in _ADDED.items()
    }
    rows += [row(f"with {name}", np.column_stack([features, column])) for name, column in added.items()]
    return [*rows, row("with all four of those", np.column_stack([features, *added.values()]))]
