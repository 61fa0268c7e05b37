"""Find by trial how many jobs one GPU should run: more, for as long as their total speed rises.

A GPU's utilisation only says that some kernel was running, so 100% does not show that it is full.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from rlsched.profiler.jobs.steps import Report

from .groups import SeedGroup
from .job import SweepJob

_MOST_JOBS = 32
_SHORTEST_TRIAL_S = 3.0
_LONGEST_TRIAL_S = 900.0
_REST_S = 900.0  # after a step that gained nothing, since the jobs may change
_LEAST_GAIN = 0.2  # of what the added jobs would bring if they slowed nobody
_FULL_UTILISATION = 0.9
_LARGEST_STEP = 4

# This holds the latest report of each job on the GPU, or None for a job that gives no steps.
Reports = Mapping[SweepJob, Report | None]


class _Level(NamedTuple):
    """A _Level holds how fast each group's jobs ran with so many on the GPU."""

    jobs: int
    steps_per_s: dict[SeedGroup, float]


@dataclass
class _Trial:
    began_s: float
    reports: Reports
    utilisations: list[float] = field(default_factory=list)


class GpuLimit:
    """A GpuLimit holds the most jobs that one GPU is to run for now."""

    def __init__(self) -> None:
        self.jobs = 1
        self.is_measured = False
        self._below: _Level | None = None  # the level before the latest step up
        self._trial: _Trial | None = None
        self._rests_until_s = 0.0

    def update(self, reports: Reports | None, utilisation: float | None, now_s: float) -> bool:
        """Take in a reading, and return whether `jobs` has changed. Give no reports while a job warms up."""
        trial = self._trial
        if reports is None or len(reports) < self.jobs or now_s < self._rests_until_s:
            self._trial = None
            return False
        if trial is None or trial.reports.keys() != reports.keys():
            self._trial = _Trial(now_s, reports)
            return False
        if utilisation is not None:
            trial.utilisations.append(utilisation)
        is_any_due = any(report and report == reports[job] for job, report in trial.reports.items())
        if now_s < trial.began_s + (_LONGEST_TRIAL_S if is_any_due else _SHORTEST_TRIAL_S):
            return False
        self._trial = None
        before = self.jobs
        self._judge(_Level(len(reports), _rates(trial.reports, reports)), trial.utilisations, now_s)
        self.is_measured = True
        return self.jobs != before

    def _judge(self, level: _Level, utilisations: list[float], now_s: float) -> None:
        below = self._below
        utilisation = statistics.fmean(utilisations) if utilisations else 1.0
        speedup = _speedup(below, level) if below else None
        if below and speedup is not None:
            goes_on = speedup >= 1 + _LEAST_GAIN * (level.jobs / below.jobs - 1)
        else:
            is_worth_a_try = below is None and bool(level.steps_per_s)
            goes_on = is_worth_a_try or utilisation < _FULL_UTILISATION
        if goes_on:
            to_fill = math.floor(level.jobs * min(_LARGEST_STEP, _FULL_UTILISATION / max(0.01, utilisation)))
            # A gain in speed must stand out from the noise, so it takes a larger step.
            at_least = math.ceil(1.5 * level.jobs) if level.steps_per_s else level.jobs + 1
            self.jobs = min(_MOST_JOBS, max(at_least, to_fill))
            self._below = level if self.jobs > level.jobs else None
        elif below:
            self.jobs = level.jobs if speedup is None else below.jobs
            self._below = None
            self._rests_until_s = now_s + _REST_S


def _rates(first: Reports, last: Reports) -> dict[SeedGroup, float]:
    rates = defaultdict(list)
    for job, start in first.items():
        end = last[job]
        if start and end and end.at_s > start.at_s and end.steps > start.steps:
            rates[job.group].append((end.steps - start.steps) / (end.at_s - start.at_s))
    return {group: statistics.fmean(own) for group, own in rates.items()}


def _speedup(below: _Level, level: _Level) -> float | None:
    """Return the total speed at one level over that at the other, by the groups that ran at both."""
    groups = below.steps_per_s.keys() & level.steps_per_s.keys()
    if not groups:
        return None
    retention = statistics.fmean(level.steps_per_s[group] / below.steps_per_s[group] for group in groups)
    return retention * level.jobs / below.jobs
