"""Turn corpora into rows: one for each member of each measured group."""

import warnings
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from rlsched.profiler.errors import InputError
from rlsched.profiler.files import StrPath

from .corpus import DEFAULT_CORPUS, Run, read_corpus
from .demand import demand_of
from .features import Table, describe
from .gpu import Pair, Sharer
from .gpu_training import Measured
from .mix import Batch, Floats, Mask, Mix, Tenant, Traits

MIN_JOBS = 3
MIN_GROUPS = 10
MAX_FOLDS = 24


def read_runs(paths: Sequence[StrPath]) -> list[Run]:
    """With no paths, those that ship with rlsched."""
    return [run for path in paths or [DEFAULT_CORPUS] for run in read_corpus(path).runs]


def cpu_runs(runs: Sequence[Run]) -> list[Run]:
    runs = [run for run in runs if not _shares_gpu(run)]
    isolated = [run for run in runs if run.group.isolation != "none"]
    if 0 < len(isolated) < len(runs):
        warnings.warn(
            f"{len(runs) - len(isolated)} groups were measured without cgroups, where jobs share"
            " the CPU differently from pods, and are left out",
            stacklevel=2,
        )
    return isolated or runs


def gpu_rows(runs: Sequence[Run]) -> list[Measured]:
    rows = []
    for group, jobs in filter(_shares_gpu, runs):
        sharers = [Sharer.of(Traits.of(job.profile.spec)) for job in jobs]
        for own, other in ((0, 1), (1, 0)):
            if len(jobs) == 2 and (gpu := jobs[own].profile.spec.gpu):
                member, pair = group.members[own], Pair(gpu.model, sharers[own], sharers[other])
                rows.append(Measured(pair, member.retention, member.job, group.members[other].job))
    return rows


def _shares_gpu(run: Run) -> bool:
    return sum(job.profile.spec.gpu is not None for job in run.jobs) > 1


@dataclass(frozen=True)
class Dataset:
    """Rows for the CPU model. Jobs of one name count as one job."""

    table: Table
    measured: Floats
    job: NDArray[np.str_]
    group: NDArray[np.int_]
    digests: dict[str, set[str]]

    @classmethod
    def of(cls, runs: Sequence[Run]) -> Self:
        mixes = []
        digests: dict[str, set[str]] = {}
        for group, jobs in runs:
            tenants = []
            for member, job in zip(group.members, jobs, strict=True):
                tenants.append(Tenant(Traits.of(job.profile.spec), member.request_cores, member.limit_cores))
                digests.setdefault(member.job, set()).add(job.command_digest)
            mixes.append(Mix(group.cpus, tuple(tenants)))
        batch = Batch(mixes)
        members = [member for group, _ in runs for member in group.members]
        return cls(
            table=describe(batch, demand_of(batch)),
            measured=np.array([member.retention for member in members]),
            job=np.array([member.job for member in members], dtype=str),
            group=batch.mix,
            digests=digests,
        )

    @property
    def jobs(self) -> list[str]:
        return sorted(set(self.job.tolist()))

    @property
    def group_count(self) -> int:
        return len(np.unique(self.group))

    def take(self, mask: Mask) -> Self:
        return type(self)(
            self.table.take(mask), self.measured[mask], self.job[mask], self.group[mask], self.digests
        )

    def rows_of(self, jobs: Collection[str]) -> Mask:
        return np.isin(self.job, list(jobs))

    def check_size(self) -> None:
        if len(self.jobs) < MIN_JOBS or self.group_count < MIN_GROUPS:
            raise InputError(
                f"too little to learn from: {len(self.jobs)} jobs in {self.group_count} groups, where at"
                f" least {MIN_JOBS} jobs in {MIN_GROUPS} groups are needed. `rlsched calibrate` measures more"
            )


def splits(
    label: NDArray[np.str_], group: NDArray[np.int_], most: int = MAX_FOLDS
) -> Iterator[tuple[Mask, Mask]]:
    """Rows to train on and rows to test, which share no group and no label. Every row is tested once."""
    labels = sorted(set(label.tolist()))
    for first in range(min(len(labels), most)):
        tested = np.isin(label, labels[first::most])
        trained = ~np.isin(group, group[tested])
        if not trained.any():
            raise InputError(
                f"no group lacks {' and '.join(labels[first::most])}, so it cannot be left out:"
                " measure more jobs"
            )
        yield trained, tested
