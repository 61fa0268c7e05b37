"""Measure pods as they run, with no pause and no stressor: what each would use alone, and whether it starves.

Only the step counts come from a pod's log. Whether it starves, and because of whom, the kernel alone says.
"""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from itertools import groupby
from statistics import fmean, mode
from typing import NamedTuple

from rlsched.common.api.node_load import PodAlone, PodLately, Topology
from rlsched.common.formatting import rounded

from ..jobs.steps import Report
from ..jobs.warm_up import WarmUp
from .contention import Contention, contention_on
from .local_pods import LocalPod
from .pod_logs import PodLog
from .usage import NodeUse, PodUse

# These count the agent's intervals, each of ten seconds by default.
LATELY_INTERVALS = 6
_KEPT_INTERVALS = 60
_FEWEST_QUIET_INTERVALS = 3
_SILENT_START_INTERVALS = 3  # are left out for a job that reports no steps, and as many are then measured
_IDLE_START_INTERVALS = 30  # A job that does nothing may be waiting for its data or its peers for this long.
_IDLE_CORES = 0.02
_MOST_INTERVALS_OF_GROWTH = 360  # by which memory is projected


class _Interval(NamedTuple):
    """An _Interval holds what one pod did between two of the agent's readings."""

    ends_at_s: float
    duration_s: float
    cores: float
    contention: Contention
    first_report: Report | None  # the latest at its start
    last_report: Report | None
    memory_bytes: int
    gpu_utilisation: float | None


class PodMeter:
    """A PodMeter follows one run of one pod's job."""

    def __init__(self, local: LocalPod, interval_s: float, now_s: float, *, waits_for_reports: bool) -> None:
        self.running_since_s = local.running_since_s
        self._waits_for_reports = waits_for_reports
        self._image = local.image_digest
        self._limit_bytes = local.memory_limit_bytes
        self._interval_s = interval_s
        self._warm_up = WarmUp(interval_s, patience_s=_IDLE_START_INTERVALS * interval_s)
        self._intervals: deque[_Interval] = deque(maxlen=_KEPT_INTERVALS)
        self._steady_count = 0  # how many of the latest intervals follow the warm-up
        self._seen_since_s = now_s
        self._age_s = 0.0  # since it was first seen
        self._report: Report | None = None
        self._is_from_bar = False
        self._startup_s: float | None = None
        self._peak_bytes = 0
        self._peak_gpu_bytes = 0

    def add(self, use: PodUse, contention: Contention, log: PodLog, now_s: float) -> None:
        """Take in the interval that has just ended."""
        earlier = self._report
        report = log.latest
        is_new = report is not None and (earlier is None or report.at_s > earlier.at_s)
        if report and earlier is None:
            self._steady_count = 0  # What it did before its first step is not typical.
            if self.running_since_s is not None and report.at_s > self._seen_since_s:
                self._startup_s = max(0.0, report.at_s - self.running_since_s)
        self._report = report
        self._is_from_bar = log.reads_bar
        if is_new or not self._waits_for_reports:
            self._warm_up.update(now_s, log.learning, report if is_new else None)

        duration_s = now_s - self._seen_since_s - self._age_s
        self._age_s += duration_s
        memory_bytes = use.totals.anonymous_bytes or 0
        self._peak_bytes = max(self._peak_bytes, memory_bytes)
        self._peak_gpu_bytes = max(self._peak_gpu_bytes, use.gpu_memory_bytes)
        cores = use.cores or 0.0
        self._intervals.append(
            _Interval(
                now_s, duration_s, cores, contention, earlier, report, memory_bytes, use.gpu_utilisation
            )
        )
        self._steady_count = self._steady_count + 1 if self._is_past_start(cores) else 0
        if self._steady_count == 1 and is_new and earlier:
            # A job that plays and learns by turns must be measured from one report to the next.
            middles_s = (each.ends_at_s - each.duration_s / 2 for each in self._intervals)
            self._steady_count = max(1, sum(middle_s > earlier.at_s for middle_s in middles_s))

    def _is_past_start(self, cores: float) -> bool:
        if self._report:
            return self._warm_up.is_over
        age_in_intervals = self._age_s / self._interval_s
        has_begun = cores >= _IDLE_CORES or self._steady_count > 0
        return age_in_intervals > (_SILENT_START_INTERVALS + 0.5 if has_begun else _IDLE_START_INTERVALS)

    def lately(self) -> PodLately | None:
        """Return how the pod has fared in the last few intervals, once it has been seen for so many."""
        intervals = list(self._intervals)[-LATELY_INTERVALS:]
        if len(intervals) < LATELY_INTERVALS:
            return None
        starved = [each.contention for each in intervals if each.contention.is_starved]
        is_starved = len(starved) >= LATELY_INTERVALS - 1
        return PodLately(
            cpu_cores=round(fmean(each.cores for each in intervals), 3),
            steps_per_s=_rate_over(intervals),
            is_from_bar=self._is_from_bar or None,
            gpu_utilisation=_gpu_utilisation(intervals),
            is_starved=is_starved or None,
            starved_by=mode(each.cause_uid for each in starved) if is_starved else None,
        )

    def alone(self) -> PodAlone | None:
        """Return what the job does alone: as seen in its longest quiet period, or else as an estimate."""
        if self._steady_count < (1 if self._report else _SILENT_START_INTERVALS):
            return None
        steady = list(self._intervals)[-self._steady_count :]
        runs = groupby(steady, key=lambda each: each.contention.is_quiet)
        quiet = max((list(run) for is_quiet, run in runs if is_quiet), key=len, default=[])
        is_quiet = len(quiet) >= min(len(steady), _FEWEST_QUIET_INTERVALS)
        if is_quiet and _rate_over(quiet) is None and _rate_over(steady) is not None:
            is_quiet = False  # It reports too seldom for so short a period.
        intervals = quiet if is_quiet else steady
        used_cores = fmean(each.cores for each in intervals)
        return PodAlone(
            is_quiet=is_quiet,
            duration_s=round(sum(each.duration_s for each in intervals), 1),
            used_cores=round(used_cores, 3),
            wanted_cores=round(fmean(each.contention.wanted_cores for each in intervals), 3),
            steps_per_s=_rate_over(intervals),
            is_from_bar=self._is_from_bar or None,
            startup_s=None if self._startup_s is None else round(self._startup_s, 1),
            peak_memory_bytes=self._peak_bytes,
            projected_memory_bytes=self._projected_bytes(steady),
            gpu_memory_bytes=self._peak_gpu_bytes or None,
            gpu_utilisation=_gpu_utilisation(intervals),
            image_digest=self._image,
        )

    def _projected_bytes(self, steady: Sequence[_Interval]) -> int | None:
        """Return its memory if it keeps growing for as long again, up to an hour. One jump is no growth."""
        half = (len(steady) - 1) // 2
        if not half:
            return None
        first, middle, last = (steady[-1 - count * half].memory_bytes for count in (2, 1, 0))
        bytes_per_interval = min(middle - first, last - middle) / half
        intervals = min(_MOST_INTERVALS_OF_GROWTH, self._age_s / self._interval_s)
        projected_bytes = last + math.ceil(max(0.0, bytes_per_interval) * intervals)
        return min(projected_bytes, self._limit_bytes or projected_bytes)


def _gpu_utilisation(intervals: Sequence[_Interval]) -> float | None:
    known = [each.gpu_utilisation for each in intervals if each.gpu_utilisation is not None]
    return round(min(1.0, fmean(known)), 3) if known else None


def _rate_over(intervals: Sequence[_Interval]) -> float | None:
    """Return the steps a second, or None unless the reports span half of the time and only rise."""
    reports = [each.first_report for each in intervals[:1]] + [each.last_report for each in intervals]
    known = [report for report in reports if report]
    counts = [report.steps for report in known]
    if not known or counts != sorted(counts):
        return None
    spanned_s = known[-1].at_s - known[0].at_s
    if spanned_s <= sum(each.duration_s for each in intervals) / 2:
        return None
    return rounded(min(1e18, (counts[-1] - counts[0]) / spanned_s))


class PodMeters:
    """PodMeters hold a meter for each running pod that has a profile, or is to get one."""

    def __init__(self, topology: Topology, interval_s: float, *, waits_for_reports: bool = False) -> None:
        """With `waits_for_reports`, time alone never ends the warm-up of a job that reports seldom."""
        self._waits_for_reports = waits_for_reports
        self.by_uid: dict[str, PodMeter] = {}
        self._topology = topology
        self._interval_s = interval_s
        self._previous: NodeUse | None = None

    def update(self, use: NodeUse, pods: Mapping[str, LocalPod], logs: Mapping[str, PodLog]) -> None:
        """Take in a reading. All three mappings are keyed by the UID in a pod's cgroup."""
        previous = self._previous
        self._previous = use
        contentions = contention_on(previous, use, pods, self._topology) if previous else {}
        meters = {}
        for uid, log in logs.items():
            local = pods.get(uid)
            if local is None or not local.pod.profile or local.running_since_s is None:
                continue
            meter = self.by_uid.get(uid)
            if meter and meter.running_since_s == local.running_since_s and uid in contentions:
                meter.add(use.pods[uid], contentions[uid], log, use.at_s)
            else:
                meter = PodMeter(local, self._interval_s, use.at_s, waits_for_reports=self._waits_for_reports)
            meters[uid] = meter
        self.by_uid = meters
