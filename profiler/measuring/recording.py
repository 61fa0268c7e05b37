"""A Recording holds the slices and readings of one run, from which a profile is summarised."""

import math
import statistics
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from rlsched.common.api.job_profile import ChainRole, Gpu, ProbeName, Traffic, Training

from ..jobs.counters import Usage
from ..jobs.running import RunningJob
from ..jobs.sampler import Sampler
from ..jobs.slices import Slice, mean_rate
from ..system.machine import usable_cpus


@dataclass(frozen=True)
class SoloSlice:
    """A SoloSlice holds the steps and the usage of a slice in which the job ran alone."""

    slice: Slice
    usage: Usage
    whole_cycles: bool  # whether the job's cycle was known when the slice was cut


@dataclass(frozen=True)
class ProbeSlice:
    """A ProbeSlice holds the steps and the usage of a slice in which the job was under CPU pressure."""

    name: ProbeName
    cores: int
    slice: Slice
    usage: Usage
    after: int  # the index of the solo slice that came before


class PoolRule(NamedTuple):
    """A PoolRule says how a job sizes its largest thread pool, as a profile's `threads` do."""

    follows_host: bool | None
    one_for_each: Literal["core", "hardware-thread"] | None = None
    ignores_variables: bool | None = None


UNKNOWN_POOL = PoolRule(follows_host=None)
FIXED_POOL = PoolRule(follows_host=False)


@dataclass
class Recording:
    """A Recording holds the slices that an experiment chose as typical of a job, and what else it found."""

    sampler: Sampler[RunningJob]  # which has the readings of memory and software
    startup_s: float = 0.0  # the time of the first report
    steady_from_s: float = 0.0
    steady_from_steps: float = 0.0
    solo: list[SoloSlice] = field(default_factory=list)
    probes: list[ProbeSlice] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict, repr=False)
    training: Training | None = None
    gpu: Gpu | None = None
    traffic: Traffic | None = None
    chain: tuple[ChainRole, ...] = ()
    pool_rule: PoolRule = UNKNOWN_POOL
    never_learned: bool = False
    finished_early: bool = False
    # rlsched spent `own_cpu_s` on watching the job for `own_wall_s`.
    own_cpu_s: float = 0.0
    own_wall_s: float = 0.0
    others_cpu_s: float = 0.0  # what other programs used of the same CPUs meanwhile

    @property
    def cores(self) -> float:
        """Return the cores that the job uses alone."""
        return sum(each.usage.cpu_s for each in self.solo) / sum(each.usage.duration_s for each in self.solo)

    @property
    def largest_pool(self) -> int:
        """Return the most busy threads in any one process."""
        return typical_peak([max(each.usage.busy_threads()) for each in self.solo])

    @property
    def cores_needed(self) -> int:
        """Return the whole cores that a probe must leave the job.

        A pool that is often idle still needs a core for each thread, or it would be pressed by itself.
        """
        return min(len(usable_cpus()), max(self.largest_pool, math.ceil(self.cores - 0.15)))

    @property
    def rate(self) -> float:
        """Return the job's steps a second alone, from slices of whole cycles if there are enough of them.

        Slices cut before the job's cycle was known tend to end while it steps, which overstates the rate.
        """
        slices = [each.slice for each in self.solo]
        whole = [each.slice for each in self.solo if each.whole_cycles]
        is_enough = sum(each.duration_s for each in whole) > sum(each.duration_s for each in slices) / 3
        return mean_rate(whole if is_enough else slices)

    @property
    def rate_spread(self) -> float:
        """Return the standard deviation of the solo slices' rates, as a share of the rate."""
        return statistics.pstdev(each.slice.rate for each in self.solo) / self.rate


def typical_peak(counts: list[int]) -> int:
    """Return the upper quartile, which shows a pool that works only in updates, but no passing helper."""
    return sorted(counts)[len(counts) * 3 // 4]
