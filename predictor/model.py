"""Load and save a trained model, and predict with it."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np

from rlsched.common.api.job_profile import JobProfile, read_profiles
from rlsched.common.errors import InputError
from rlsched.common.files.disk import StrPath, as_path, read_bytes, write_atomically
from rlsched.common.objects.values import Processor

from .model_file import DATA, encode, interpret, read_model_file
from .sharing.batch import Batch, ColocatedJob, JobMix
from .sharing.correction import corrected
from .sharing.cpu import CPU_REGISTRY, CpuMetadata, CpuModel
from .sharing.demand import Demand, demand_of, occupancy_of
from .sharing.fallback import PriorPredictor
from .sharing.first_model.model import FIRST_REGISTRY, FirstMetadata, FirstModel
from .sharing.gpu import GPU_REGISTRY, GpuJob, GpuModel, Pair, decode_gpu_model, shipped_gpu_model
from .sharing.prediction import BatchPrediction, Prediction, PredictionColumns
from .sharing.profile_summary import ProfileSummary
from .sharing.protocol import GpuPair, Predictor

DEFAULT_MODEL = DATA / "model.ubj"
MAX_CPUS = 4096
MAX_THREADS_PER_CORE = 8
MAX_JOBS = 1000
MAX_JOBS_ON_A_GPU = 100  # each pair of them is predicted
_GPU_ATTRIBUTE = "rlsched_gpu"


class Model:
    """A Model predicts retention on shared CPUs and GPUs. Get one from `Model.load` or `train`."""

    def __init__(self, cpu: CpuModel | FirstModel, gpu: GpuModel | None = None) -> None:
        self._cpu = cpu
        self._gpu = gpu  # None stands for the one that ships with rlsched

    @classmethod
    def load(cls, path: StrPath | None = None) -> Self:
        """Open a file that `train` wrote, or with no path the model that ships with rlsched."""
        path = Path(path or DEFAULT_MODEL)
        return cls(*_decode_parts(read_bytes(path), str(path)))

    def save(self, path: StrPath) -> None:
        """Write the model to a file, whole or not at all."""
        write_atomically(Path(path), encode_model(self))


def encode_model(model: Model) -> bytes:
    """Return the content of a model's file: the CPU model, with any GPU model in one of its attributes."""
    gpu_file = None
    if model._gpu:
        gpu_file = encode(model._gpu.booster, model._gpu.metadata, GPU_REGISTRY, "json").decode()
    booster = model._cpu.booster.copy()
    booster.set_attr(**{_GPU_ATTRIBUTE: gpu_file})
    return encode(booster, model._cpu.metadata, CPU_REGISTRY)


def decode_model(data: bytes, where: str) -> Model:
    """Return the model in a file's content. `where` names the file in any error."""
    return Model(*_decode_parts(data, where))


def _decode_parts(data: bytes, where: str) -> tuple[CpuModel | FirstModel, GpuModel | None]:
    file = read_model_file(data, CPU_REGISTRY.format_1_prior, where)
    cpu: CpuModel | FirstModel
    if file.fields["prior"] in FIRST_REGISTRY.priors:
        cpu = FirstModel(*interpret(file, FirstMetadata, FIRST_REGISTRY, where))
    else:
        cpu = CpuModel(*interpret(file, CpuMetadata, CPU_REGISTRY, where))
    gpu_file = cpu.booster.attr(_GPU_ATTRIBUTE)
    if not gpu_file:
        return cpu, None
    return cpu, decode_gpu_model(gpu_file.encode(), where)


def with_cpu_part(model: Model | None, cpu: CpuModel) -> Model:
    """Return a model that has this CPU part and the GPU part of `model`, or else the shipped one."""
    return Model(cpu, model._gpu if model else None)


def as_model(model: Model | StrPath | None) -> Model | None:
    """Load the model if it is given as a path, and otherwise return the argument as it is."""
    if model is None or isinstance(model, Model):
        return model
    return Model.load(as_path(model))


class ModelPredictor:
    """A ModelPredictor is the `Predictor` for a Model, or by default for the shipped one.

    It is apart from `Model` because every method of that class is public API.
    """

    def __init__(self, model: Model | None = None) -> None:
        self._model = model or _shipped_model()
        self.cpu = self._model._cpu

    @property
    def gpu(self) -> GpuModel:
        return self._model._gpu or shipped_gpu_model()

    @cached_property
    def digest(self) -> str:
        """Return a name for the model's trees, which is "" for those that ship with rlsched."""
        digest = _digest_of(self._model)
        return "" if digest == _digest_of(_shipped_model()) else digest

    def predict_mixes(self, mixes: Sequence[JobMix]) -> BatchPrediction:
        """Predict every job of every mix, with one call to each model's trees."""
        batch = Batch(mixes)
        demand = demand_of(batch)
        estimate = _with_corrections(self.cpu.predict(batch, demand), batch, demand)
        if (batch["gpu_index"] >= 0).any():
            estimate = self.gpu.slow_down(batch, estimate)
        return BatchPrediction(
            batch, estimate, batch["steps_per_s"] * demand.solo_speed * batch["solo_speed"]
        )

    def predict_gpu_pairs(self, pairs: Sequence[GpuPair]) -> PredictionColumns:
        """Predict by the model where both jobs were profiled on a GPU, and otherwise by the prior."""
        estimate = PriorPredictor().predict_gpu_pairs(pairs)
        profiled = {
            index: Pair(gpu_model, GpuJob.of(job), GpuJob.of(neighbour))
            for index, (gpu_model, job, neighbour) in enumerate(pairs)
            if job and job.gpu and neighbour and neighbour.gpu
        }
        if profiled:
            rows = np.isin(np.arange(len(pairs)), list(profiled))
            estimate.fill(rows, self.gpu.estimate_pairs(list(profiled.values())))
        return estimate


def _with_corrections(estimate: PredictionColumns, batch: Batch, demand: Demand) -> PredictionColumns:
    """Apply each job's `Correction` to the prediction for its CPUs."""
    exponent = batch["cpu_exponent"]
    occupancy_loss = batch["occupancy_loss"]
    scale = batch["interval_scale"]
    is_corrected = (exponent != 1) | (occupancy_loss != 0) | (scale != 1)
    if not is_corrected.any():
        return estimate
    retention = corrected(estimate.retention, occupancy_of(batch, demand), exponent, occupancy_loss)
    return PredictionColumns.around(retention, scale * estimate.half_width, estimate.extrapolated)


def _digest_of(model: Model) -> str:
    parts = [model._cpu.booster, *([model._gpu.booster] if model._gpu else [])]
    trees = "".join(tree for booster in parts for tree in booster.get_dump())
    return hashlib.sha256(trees.encode()).hexdigest()[:8]


@cache
def _shipped_model() -> Model:
    return Model.load()


def predict(
    profiles: Iterable[JobProfile | StrPath],
    cpus: float,
    *,
    threads_per_core: float | None = None,
    model: Model | StrPath | None = None,
) -> list[Prediction]:
    """Predict what each of these jobs keeps of its speed when all share a node, with equal requests.

    `cpus` counts hardware threads, as Kubernetes does, and `threads_per_core` says how many share a core.
    A path stands for the profiles in it. Jobs that were profiled on a GPU take turns on one.
    """
    sources = [profiles] if isinstance(profiles, JobProfile | str | PathLike) else profiles
    jobs: list[JobProfile] = []
    for source in sources:
        if isinstance(source, JobProfile):
            jobs.append(source)
        else:
            jobs.extend(read_profiles(source))
    summaries = [ProfileSummary.of(job.spec) for job in jobs]
    return predict_with(ModelPredictor(as_model(model)), summaries, cpus, threads_per_core)


def predict_with(
    predictor: Predictor, profiles: Sequence[ProfileSummary], cpus: float, threads_per_core: float | None
) -> list[Prediction]:
    """Do as `predict` does, with any predictor and with profiles that have been read already."""
    if not (math.isfinite(cpus) and 0 < cpus <= MAX_CPUS):
        raise InputError(f"cpus: expected a number above 0 and up to {MAX_CPUS}, found {cpus:g}")
    if threads_per_core is not None and not 1 <= threads_per_core <= MAX_THREADS_PER_CORE:
        raise InputError(
            f"threads per core: expected from 1 to {MAX_THREADS_PER_CORE}, found {threads_per_core:g}"
        )
    if len(profiles) > MAX_JOBS:
        raise InputError(f"profiles: {len(profiles):,} are more than the limit of {MAX_JOBS:,} on one node")
    on_gpu = [profile for profile in profiles if profile.gpu is not None]
    if len(on_gpu) > MAX_JOBS_ON_A_GPU:
        raise InputError(f"profiles: {len(on_gpu)} are more than the limit of {MAX_JOBS_ON_A_GPU} on one GPU")
    jobs = tuple(ColocatedJob(profile, request_cores=1.0, gpu_index=0) for profile in profiles)
    predictions = predictor.predict_mixes([JobMix(cpus, jobs, Processor(threads_per_core))])
    return [predictions.prediction(0, index) for index in range(len(jobs))]
