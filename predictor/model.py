"""The trained model: the fair-share prior, times a correction that XGBoost learned from measured groups."""

import json
import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
import xgboost
from numpy.typing import NDArray
from pydantic import Field

from rlsched.profiler.errors import InputError
from rlsched.profiler.files import StrPath, read_bytes, write_whole
from rlsched.profiler.job_profile import JobProfile
from rlsched.profiler.schema import Amount, ClosedSchema, Count

from .features import Features, Floats, Table, situations
from .mix import Mix, Prediction, Tenant, Traits

FORMAT_VERSION = 1
DEFAULT_MODEL = Path(__file__).parent / "data" / "model.ubj"
MAX_CPUS = 4096
_METADATA_KEY = "rlsched"
_WIDENING = 1.5  # for each of: an extrapolation, a profile with no probe that applies


class Metadata(ClosedSchema):
    """Stored as JSON inside XGBoost's own file, so that a model is one file and is replaced in one step."""

    version: Literal[1] = 1
    features: tuple[str, ...]
    lowest: tuple[float, ...]
    highest: tuple[float, ...]
    fewest_cpus: Count
    most_cpus: Count
    calm_loss: Annotated[float, Field(ge=0, le=1)]  # what a job loses on a full node where no thread queues
    error_quantile: Amount = 0.0
    prior_error_quantile: Amount = 0.0
    jobs: tuple[str, ...]
    command_digests: tuple[str, ...]
    groups: Count


class Estimate(NamedTuple):
    retention: Floats
    spread: Floats  # the interval's half-width is this times a quantile of left-out errors
    extrapolated: NDArray[np.bool_]


def calm_factor(table: Table, calm_loss: float) -> Floats:
    """Jobs that never queue still share caches, memory and often hyper-threads."""
    return 1 - calm_loss * table.occupancy


def error_spread(table: Table, retention: Floats) -> Floats:
    """Errors grow with the neighbours' presence, and, as a machine's drift does, with the speed itself."""
    return np.maximum(table.contention, table.occupancy) * (0.4 + 0.6 * retention)


class Model:
    """Predicts retention. Get one from `Model.load` or `train`."""

    def __init__(self, booster: xgboost.Booster, metadata: Metadata) -> None:
        booster.set_param({"nthread": 1})  # a pool of its own would spin beside the jobs that it places
        self._booster = booster
        self._metadata = metadata

    @classmethod
    def load(cls, path: StrPath | None = None) -> Self:
        """Open a file that `train` wrote, or with no path the model that ships with rlsched."""
        path = Path(path or DEFAULT_MODEL)
        data = read_bytes(path)
        booster = xgboost.Booster()
        try:
            if not data.startswith(b"{") or not data.endswith(b"}"):  # XGBoost's reader can abort on the rest
                raise ValueError
            booster.load_model(bytearray(data))
            stored = json.loads(booster.attr(_METADATA_KEY) or "")
            version = stored["version"]
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{path}: not a model that `rlsched train` wrote, or a damaged one") from None
        if version != FORMAT_VERSION:
            raise InputError(
                f"{path}: model format {version!r} needs a newer rlsched; this one reads {FORMAT_VERSION}"
            )
        metadata = Metadata.parse(stored, str(path))
        if metadata.features != Features._fields:
            raise InputError(f"{path}: features: expected {', '.join(Features._fields)}")
        return cls(booster, metadata)

    def save(self, path: StrPath) -> None:
        self._booster.set_attr(**{_METADATA_KEY: json.dumps(self._metadata.to_dict())})
        write_whole(Path(path), bytes(self._booster.save_raw("ubj")))


class Estimator:
    """The arithmetic of a model. It is kept out of `Model`, whose every method is promised to users."""

    def __init__(self, model: Model | None = None) -> None:
        model = model or _default_model()
        self._booster = model._booster
        self.metadata = model._metadata

    def estimate(self, table: Table) -> Estimate:
        learned = np.ones_like(table.prior)
        if (contended := table.contention > 0).any():
            learned[contended] = self._booster.inplace_predict(
                table.features[contended], validate_features=False
            )
        factor = table.contention * learned + (1 - table.contention) * calm_factor(
            table, self.metadata.calm_loss
        )
        distance = self._distance(table)
        trust = np.maximum(0.5, 1 / (1 + distance))
        retention = np.clip(table.prior * (1 + trust * (factor - 1)), 0, 1)
        extrapolated = (distance > 0) | ~table.as_profiled
        doubts = extrapolated.astype(int) + (contended & np.isnan(table.features).any(axis=1))
        return Estimate(retention, error_spread(table, retention) * _WIDENING**doubts, extrapolated)

    def _distance(self, table: Table) -> Floats:
        """How far outside the training data: in widths of a feature's range, and doublings of the node."""
        metadata = self.metadata
        lowest, highest = np.array(metadata.lowest), np.array(metadata.highest)
        outside = np.maximum(lowest - table.features, table.features - highest) / np.maximum(
            highest - lowest, 1
        )
        features = np.nan_to_num(outside - 0.1).clip(min=0).max(axis=1) * table.contention
        nearest_size = table.cpus.clip(metadata.fewest_cpus, metadata.most_cpus)
        distance: Floats = features + 0.03 * np.abs(np.log2(table.cpus / nearest_size))
        return distance

    def predict_mixes(self, mixes: Sequence[Mix]) -> list[tuple[Prediction, ...]]:
        """One call to XGBoost for all mixes, with equal mixes worked out once."""
        distinct = {mix: situations(mix) for mix in dict.fromkeys(mixes)}
        rows = [row for found in distinct.values() for row in found]
        if not rows:
            return [() for _ in mixes]
        table = Table.of(rows)
        estimate = self.estimate(table)
        profiled = np.array([row.solo_steps_per_s is not None for row in rows])
        retentions = np.where(profiled, estimate.retention, table.prior)
        half_widths = np.where(
            profiled,
            estimate.spread * self.metadata.error_quantile,
            error_spread(table, table.prior) * self.metadata.prior_error_quantile,
        )
        predictions = (
            Prediction(
                retention=retention,
                low=max(0.0, retention - half_width),
                high=min(1.0, retention + half_width),
                steps_per_s=None if row.solo_steps_per_s is None else row.solo_steps_per_s * retention,
                basis="requests" if row.solo_steps_per_s is None else "measured",
                extrapolated=extrapolated and row.solo_steps_per_s is not None,
            )
            for row, retention, half_width, extrapolated in zip(
                rows, retentions.tolist(), half_widths.tolist(), estimate.extrapolated.tolist(), strict=True
            )
        )
        answers = {mix: tuple(next(predictions) for _ in found) for mix, found in distinct.items()}
        return [answers[mix] for mix in mixes]


@cache
def _default_model() -> Model:
    return Model.load()


def predict(profiles: Sequence[JobProfile], cpus: float, *, model: Model | None = None) -> list[Prediction]:
    """What each of these jobs keeps of its speed when all share `cpus` cores, with equal requests."""
    if not (math.isfinite(cpus) and 0 < cpus <= MAX_CPUS):
        raise InputError(f"cpus: expected a number above 0 and up to {MAX_CPUS}, found {cpus:g}")
    tenants = tuple(Tenant(Traits.of(profile.spec), request_cores=1.0) for profile in profiles)
    return list(Estimator(model).predict_mixes([Mix(cpus, tenants)])[0])
