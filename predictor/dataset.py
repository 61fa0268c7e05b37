"""Turn corpora into rows: one for each member of each measured group."""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from rlsched.profiler.files import StrPath

from .corpus import DEFAULT_CORPUS, read_corpus
from .features import Floats, Table, situations
from .mix import Mix, Tenant, Traits

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Dataset:
    table: Table
    measured: Floats
    job: NDArray[np.str_]
    group: NDArray[np.int_]
    digests: dict[str, set[str]]

    @classmethod
    def read(cls, paths: Sequence[StrPath]) -> Self:
        """With no paths, the corpus that ships with rlsched. Jobs of one name count as one job."""
        corpora = [read_corpus(path) for path in paths or [DEFAULT_CORPUS]]
        groups = [(corpus, group) for corpus in corpora for group in corpus.groups]
        isolated = [(corpus, group) for corpus, group in groups if group.isolation != "none"]
        if 0 < len(isolated) < len(groups):
            warnings.warn(
                f"{len(groups) - len(isolated)} groups were measured without cgroups, where jobs share"
                " the CPU differently from pods, and are left out",
                stacklevel=2,
            )
            groups = isolated
        rows, members, numbers = [], [], []
        digests: dict[str, set[str]] = {}
        for number, (corpus, group) in enumerate(groups):
            tenants = (
                Tenant(Traits.of(corpus.jobs[m.job].profile.spec), m.request_cores, m.limit_cores)
                for m in group.members
            )
            rows += situations(Mix(group.cpus, tuple(tenants)))
            for member in group.members:
                members.append(member)
                numbers.append(number)
                digests.setdefault(member.job, set()).add(corpus.jobs[member.job].command_digest)
        return cls(
            table=Table.of(rows),
            measured=np.array([member.retention for member in members]),
            job=np.array([member.job for member in members], dtype=str),
            group=np.array(numbers, dtype=int),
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

    def without(self, jobs: Collection[str]) -> Self:
        """Drop every group in which one of these jobs appears, as victim or as neighbour."""
        return self.take(~np.isin(self.group, self.group[self.rows_of(jobs)]))
