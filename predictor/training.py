"""Fit a model to corpora."""

from rlsched.profiler.files import StrPath

from .corpus import DEFAULT_CORPUS
from .cpu_training import fit_cpu
from .dataset import Dataset, cpu_runs, gpu_rows, read_runs
from .gpu import shipped_gpu_model
from .gpu_training import check_pairs, fit_gpu
from .model import Estimator, Model


def train(*corpora: StrPath, with_shipped: bool = False) -> Model:
    """Fit a model to corpora that `rlsched calibrate` wrote, or with none to the shipped one.

    `with_shipped` adds the shipped corpus to them. Pairs on a GPU always refine the shipped GPU model. Where
    the corpora measure only the CPU or only the GPU, the other part of the model is the shipped one.
    """
    runs = read_runs([*corpora, DEFAULT_CORPUS] if with_shipped else corpora)
    pairs = gpu_rows(runs)
    if pairs:
        check_pairs(pairs)
    data = Dataset.of(cpu_runs(runs))
    if pairs and not data.group_count:
        cpu = Estimator().cpu
    else:
        data.check_size()
        cpu = fit_cpu(data)
    return Model(cpu, fit_gpu(pairs, shipped_gpu_model()) if pairs else None)
