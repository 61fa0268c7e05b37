"""Fit a model to corpora."""

from rlsched.profiler.files import StrPath

from .corpus import DEFAULT_CORPUS
from .cpu_training import fit_cpu
from .dataset import learnable
from .gpu import shipped_gpu_model
from .gpu_training import fit_gpu
from .model import Estimator, Model
from .runs import cpu_runs, gpu_rows, read_runs


def train(*corpora: StrPath, with_shipped: bool = False) -> Model:
    """Fit a model to corpora that `rlsched calibrate` wrote, or with none to the shipped one.

    `with_shipped` adds the shipped corpus to them. Pairs on a GPU always refine the shipped GPU model. Where
    the corpora measure only the CPU or only the GPU, the other part of the model is the shipped one.
    """
    runs = read_runs([*corpora, DEFAULT_CORPUS] if with_shipped else corpora)
    data, pairs = learnable(cpu_runs(runs), gpu_rows(runs))
    cpu = fit_cpu(data) if data else Estimator().cpu
    return Model(cpu, fit_gpu(pairs, shipped_gpu_model()) if pairs else None)
