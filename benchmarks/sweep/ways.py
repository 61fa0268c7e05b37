"""Name the ways of running a queue that are compared."""

import os
from typing import NamedTuple

from rlsched.profiler.measuring.thread_variables import PASSIVE, thread_count_variables

CPUS = len(os.sched_getaffinity(0))
ONE_THREAD = thread_count_variables(1)


class Rival(NamedTuple):
    """A Rival is the stock scheduler on a cluster, and `xargs` on a workstation."""

    name: str
    jobs_at_once: int | None  # None gives each pod a request of what it was measured to use.
    variables: tuple[tuple[str, str], ...] = ()
    threads_in_code: int | None = None  # replaces the count that a job's own code sets

    @property
    def key(self) -> str:
        return f"{self.name}, {self.jobs_at_once} at once" if self.jobs_at_once else self.name


class Ours(NamedTuple):
    """Ours is rlsched with its default settings and nothing learnt, less at most one of its parts."""

    without: str | None = None

    @property
    def name(self) -> str:
        return f"rlsched without {self.without}" if self.without else "rlsched"

    @property
    def key(self) -> str:
        return self.name


Way = Rival | Ours
RLSCHED = Ours()
WITHOUT_TUNING = Ours("thread settings")
WITHOUT_TREES = Ours("XGBoost")
WITHOUT_PROFILES = Ours("automatic profiles")  # only on a cluster
WITHOUT_CORRECTION = Ours("correction")  # only on a workstation; an agent observes too seldom for these mixes
WITHOUT_PLACING = Rival("rlsched's thread settings alone", CPUS, tuple((ONE_THREAD | PASSIVE).items()))


def by_default(jobs_at_once: int) -> Rival:
    """Return what someone does who measures nothing, and leaves the jobs as they are."""
    return Rival("default", jobs_at_once)


def by_an_expert(jobs_at_once: int | None) -> Rival:
    """Return what someone does who has measured the jobs, and has edited each to use one thread."""
    return Rival("expert", jobs_at_once, tuple(ONE_THREAD.items()), threads_in_code=1)
