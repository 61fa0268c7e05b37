"""Measure each job's step rate over periods in which its neighbours on the node stay the same."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rlsched.common.api.job_profile import threads_set_by
from rlsched.common.api.observation_log import MAX_MEMBERS, Observation, ObservedPod
from rlsched.common.formatting import rounded, timestamp

from ..jobs.steps import Report
from ..jobs.warm_up import WarmUp
from .local_pods import LocalPod
from .pod_logs import PodLog
from .usage import NodeUse

_NOTABLE_CORES = 0.25  # a pod with no profile that uses less may come and go
_NAMED_CORES = 0.05  # one that uses less is counted with all else
_UID_CHARACTERS = 8  # which tell a pod from the others on its node
_WARM_UP_SHARE = 0.2  # of a window: the minimum for a job's warm-up
_SHORTEST_SHARE = 0.3  # of a window, for a period that a change of neighbours ends


class _Neighbours(NamedTuple):
    """These are the uids of the pods that matter to a period. It ends when either set changes."""

    notable: frozenset[str]
    # A job that loads or warms up is not yet the neighbour that its profile describes.
    warmed_up: frozenset[str]


@dataclass
class _FollowedJob:
    """A _FollowedJob is a pod whose log is read for steps."""

    log: PodLog
    warm_up: WarmUp


class _Period:
    """A _Period holds the first and the latest readings of a time in which the neighbours did not change."""

    def __init__(self, use: NodeUse, pods: Mapping[str, LocalPod], neighbours: _Neighbours) -> None:
        self.first = use
        self.last = use
        self.pods = pods
        self.neighbours = neighbours
        self._first_reports: dict[str, Report] = {}
        self._last_reports: dict[str, Report] = {}

    @property
    def duration_s(self) -> float:
        return self.last.at_s - self.first.at_s

    def add_report(self, uid: str, report: Report) -> None:
        """Take in a job's latest report. If its count has started again, so does the measurement."""
        if report.at_s < self.first.at_s:
            return
        last = self._last_reports.get(uid)
        if last is None or report.steps < last.steps:
            self._first_reports[uid] = report
        self._last_reports[uid] = report

    def rate_of(self, uid: str) -> float | None:
        """Return the job's steps a second, or None unless its reports span half of the period."""
        if uid not in self._last_reports:
            return None
        first = self._first_reports[uid]
        last = self._last_reports[uid]
        spanned_s = last.at_s - first.at_s
        return (last.steps - first.steps) / spanned_s if spanned_s > self.duration_s / 2 > 0 else None

    def cores_of(self, uid: str) -> float:
        """Return the mean number of cores that the pod used."""
        first = self.first.pods.get(uid)
        last = self.last.pods.get(uid)
        if first is None or last is None:
            return 0.0
        used_s = (last.totals.cpu_s or 0) - (first.totals.cpu_s or 0)
        return max(0.0, used_s / self.duration_s)


class Observer:
    """An Observer turns a node's readings and its pods' logs into observations, each of up to `window_s`."""

    def __init__(self, logs: Path, window_s: float) -> None:
        self.rates: dict[str, float] = {}  # steps a second between each job's last two readings, by uid
        self._logs_folder = logs
        self._window_s = window_s
        self._jobs: dict[str, _FollowedJob] = {}
        self._notable: frozenset[str] = frozenset()
        self._period: _Period | None = None

    @property
    def logs(self) -> dict[str, PodLog]:
        """Return the log of each job that is followed, as it was last read."""
        return {uid: job.log for uid, job in self._jobs.items()}

    def observe(
        self, use: NodeUse, pods: Mapping[str, LocalPod], *, has_exclusive_cpus: bool = False
    ) -> Observation | None:
        """Take in a reading, and return an observation if it ends a period in which a job's rate was seen."""
        present = {uid: local for uid, local in pods.items() if uid in use.pods}
        self._read_logs(use.at_s, present)
        self._notable = frozenset(
            uid
            for uid, local in present.items()
            if local.pod.profile or uid in self._notable or (use.pods[uid].cores or 0) > _NOTABLE_CORES
        )
        warmed_up = frozenset(uid for uid, job in self._jobs.items() if job.warm_up.is_over)
        neighbours = _Neighbours(self._notable, warmed_up)
        period = self._period
        if period and period.neighbours == neighbours and use.at_s > period.last.at_s:
            period.last = use
            for uid in warmed_up:
                if report := self._jobs[uid].log.latest:
                    period.add_report(uid, report)
            if period.duration_s < self._window_s:
                return None
        self._period = _Period(use, present, neighbours)
        if period and period.duration_s >= _SHORTEST_SHARE * self._window_s:
            with_bars = {uid for uid, job in self._jobs.items() if job.log.reads_bar}
            return _summarise(period, with_bars, has_exclusive_cpus)
        return None

    def _read_logs(self, now_s: float, present: Mapping[str, LocalPod]) -> None:
        wanted = {uid: local for uid, local in present.items() if local.pod.profile or local.steps_regex}
        self._jobs = {uid: job for uid, job in self._jobs.items() if uid in wanted}
        self.rates = {uid: rate for uid, rate in self.rates.items() if uid in wanted}
        for uid, local in wanted.items():
            if uid not in self._jobs:
                self._jobs[uid] = _FollowedJob(PodLog(self._logs_folder, uid, local), self._new_warm_up())
            self._read_log(uid, now_s)

    def _read_log(self, uid: str, now_s: float) -> None:
        """Read one job's latest report, and bring its rate and its warm-up up to date."""
        job = self._jobs[uid]
        before = job.log.latest
        job.log.read()
        latest = job.log.latest
        if latest is None or (before and latest.steps < before.steps):  # it has not begun, or begins again
            job.warm_up = self._new_warm_up()
            self.rates.pop(uid, None)
            return
        is_new = before is None or latest.at_s > before.at_s
        if before and is_new:
            self.rates[uid] = (latest.steps - before.steps) / (latest.at_s - before.at_s)
        elif now_s - latest.at_s > self._window_s + 2 * job.log.step_s:  # it has stopped
            self.rates[uid] = 0.0
        job.warm_up.update(now_s, job.log.learning, latest if is_new else None)

    def _new_warm_up(self) -> WarmUp:
        return WarmUp(_WARM_UP_SHARE * self._window_s)


def _summarise(period: _Period, with_bars: set[str], has_exclusive_cpus: bool) -> Observation | None:
    """Return the period as an observation, or None if it has no rate for any job with a profile."""
    members = []
    for uid, local in period.pods.items():
        cores = period.cores_of(uid)
        rate = period.rate_of(uid)
        pod = local.pod
        exclusive_cpus = pod.whole_cpus if has_exclusive_cpus else 0
        if rate is None and cores < _NAMED_CORES and not exclusive_cpus:
            continue
        member = ObservedPod(
            profile="/".join(pod.profile) if pod.profile else None,
            uid=pod.uid[:_UID_CHARACTERS] if pod.profile else None,
            request_cores=pod.request_cores,
            limit_cores=min(pod.limit_cores, 1e6) if pod.limit_cores else None,
            threads=threads_set_by(pod.thread_environment),
            exclusive_cpus=exclusive_cpus or None,
            gpu=period.first.pods[uid].gpu_index,
            cpu_cores=round(cores, 3),
            steps_per_s=None if rate is None else rounded(min(rate, 1e18)),
            is_from_bar=True if rate is not None and uid in with_bars else None,
            predicted_retention=local.predicted_retention,
        )
        members.append(member)
    if not any(member.profile and member.steps_per_s is not None for member in members):
        return None
    members = sorted(members, key=lambda member: -member.cpu_cores)[: MAX_MEMBERS - 1]
    node_cores = (period.last.cpu_s - period.first.cpu_s) / period.duration_s
    other_cores = node_cores - sum(member.cpu_cores for member in members)
    if other_cores >= _NAMED_CORES:
        members.append(ObservedPod(request_cores=1.0, cpu_cores=round(other_cores, 3)))
    return Observation(
        taken_at=timestamp(period.last.at_s), duration_s=round(period.duration_s, 2), members=tuple(members)
    )
