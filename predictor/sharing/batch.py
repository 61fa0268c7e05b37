"""Describe the mixes of jobs that a predictor is asked about, one by one and as a batch of columns."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from rlsched.common.objects.values import UNKNOWN_PROCESSOR, Processor

from ..arrays import Floats
from .correction import NO_CORRECTION, Correction
from .profile_summary import ProfileSummary

_PROFILE_COLUMNS = ProfileSummary._fields[: ProfileSummary._fields.index("gpu")]
_JOB_COLUMNS = (
    "request_cores",
    "limit_cores",
    "environment_threads",
    "gpu_index",
    "exclusive_cpus",
    "lost_cpus",
)
_COLUMNS = (*_PROFILE_COLUMNS, *_JOB_COLUMNS, *Correction._fields)
_ROW = struct.Struct(f"{len(_COLUMNS)}d")
_FEWEST_CPUS = 1e-3


@dataclass(frozen=True, slots=True)
class ColocatedJob:
    """A ColocatedJob is one job on a node. Without a profile, it is taken to use what it requests."""

    profile: ProfileSummary | None
    request_cores: float
    limit_cores: float | None = None
    environment_threads: int | None = None  # as set by a variable such as OMP_NUM_THREADS
    gpu_index: int | None = None  # which of the node's GPUs it has a time slice of
    exclusive_cpus: int = 0  # how many the kubelet's static CPU manager keeps for it alone
    correction: Correction = NO_CORRECTION
    # Shared CPUs that have become exclusive to others since it started. Its thread pool has not shrunk.
    lost_cpus: int = 0
    # Its row of a Batch is packed once, because a job appears in many batches.
    row: bytes = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        profile = self.profile or ProfileSummary.of_use(self.request_cores)
        row = _ROW.pack(
            *profile[: len(_PROFILE_COLUMNS)],
            self.request_cores,
            self.limit_cores or math.inf,
            self.environment_threads or 0,
            -1 if self.gpu_index is None or profile.gpu is None else self.gpu_index,
            self.exclusive_cpus,
            self.lost_cpus,
            *self.correction,
        )
        object.__setattr__(self, "row", row)

    def after_losing(self, cpus: int) -> Self:
        """Return the running job as it is once others have taken so many more CPUs for themselves."""
        return replace(self, lost_cpus=self.lost_cpus + cpus)


class JobMix(NamedTuple):
    """A JobMix is a set of jobs on one node. `cpus` counts hardware threads, as Kubernetes does."""

    cpus: float
    jobs: tuple[ColocatedJob, ...]
    processor: Processor = UNKNOWN_PROCESSOR


class Batch:
    """A Batch holds many mixes as columns, with a row for each job, so that NumPy handles all at once.

    A job's neighbours are the others in its CPU set. One with exclusive CPUs has a set to itself, and all
    other jobs of a mix share what is left.
    """

    def __init__(self, mixes: Sequence[JobMix]) -> None:
        self.jobs = [job for mix in mixes for job in mix.jobs]
        rows = np.frombuffer(b"".join([job.row for job in self.jobs])).reshape(-1, len(_COLUMNS))
        self._columns = dict(zip(_COLUMNS, rows.T.copy(), strict=True))
        sizes = np.array([len(mix.jobs) for mix in mixes], dtype=int)
        self.starts: list[int] = [0, *sizes.cumsum().tolist()]  # each mix's first row, and then the end
        self.mix = np.arange(len(mixes)).repeat(sizes)  # the index of each row's mix

        nodes = np.array([_node_row(mix) for mix in mixes], dtype=float).reshape(-1, 3)
        cpus, threads_per_core, cgroup_version = nodes.T.repeat(sizes, axis=1)
        self.threads_per_core: Floats = threads_per_core  # 0 if that is unknown
        self.cgroup_version: Floats = cgroup_version
        self.cpus: Floats = cpus  # in the job's CPU set
        self.cpus_alone: Floats = cpus  # that it would have with the node to itself
        self.cpus_seen: Floats = cpus  # when it started
        self._cpu_set = self.mix
        if self["exclusive_cpus"].any():
            self._set_exclusive_cpus_apart()

    def __getitem__(self, name: str) -> Floats:
        """Return the column for a numeric field of `ProfileSummary`, `ColocatedJob` or `Correction`."""
        column: Floats = self._columns[name]
        return column

    def total(self, values: Floats) -> Floats:
        """Return, for each row, the sum of `values` over its CPU set."""
        return np.asarray(np.bincount(self._cpu_set, values), dtype=float)[self._cpu_set]

    def others(self, values: Floats) -> Floats:
        """Return, for each row, the sum of `values` over its neighbours."""
        return np.maximum(0.0, self.total(values) - values)

    def _set_exclusive_cpus_apart(self) -> None:
        own = self["exclusive_cpus"]
        is_exclusive = own > 0
        # The kubelet always leaves a CPU to the shared set.
        shared = np.maximum(np.minimum(1, self.cpus), self.cpus - self.total(own))
        self.cpus_alone = np.where(is_exclusive, own, self.cpus)
        self.cpus_seen = np.where(is_exclusive, own, shared + self["lost_cpus"])
        self.cpus = np.where(is_exclusive, own, shared)
        self._cpu_set = np.where(is_exclusive, len(self.starts) + np.arange(len(own)), self.mix)


def _node_row(mix: JobMix) -> tuple[float, ...]:
    processor = mix.processor
    cpus = max(_FEWEST_CPUS, mix.cpus)
    return cpus, processor.threads_per_core or 0, processor.cgroup_version
