"""Fit a model to corpora."""

from collections.abc import Sequence

from rlsched.profiler.files import StrPath

from .corpus import DEFAULT_CORPUS
from .cpu_training import fit_cpu
from .dataset import Dataset, learnable
from .gpu import shipped_gpu_model
from .gpu_training import Measured, fit_gpu
from .model import Estimator, Model
from .observed import Case
from .runs import cpu_runs, gpu_rows, read_runs


def train(*corpora: StrPath, with_shipped: bool = False) -> Model:
    """Fit a model to corpora that `rlsched calibrate` wrote, or with none to the shipped one.

    `with_shipped` adds the shipped corpus to them. Pairs on a GPU always refine the shipped GPU model. Where
    the corpora measure only the CPU or only the GPU, the other part of the model is the shipped one.
    """
    return fit_model(*gather(corpora or ([] if with_shipped else [DEFAULT_CORPUS]), with_shipped))


def gather(
    corpora: Sequence[StrPath], with_shipped: bool, observed: Sequence[Case] = ()
) -> tuple[Dataset | None, list[Measured]]:
    paths = [*corpora, *[DEFAULT_CORPUS] * with_shipped]
    runs = read_runs(paths) if paths else []
    return learnable(cpu_runs(runs), gpu_rows(runs), observed)


def fit_model(data: Dataset | None, pairs: list[Measured]) -> Model:
    cpu = fit_cpu(data) if data else Estimator().cpu
    return Model(cpu, fit_gpu(pairs, shipped_gpu_model()) if pairs else None)
