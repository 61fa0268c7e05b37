"""Observe a sweep's jobs as an agent does a node's pods, and correct the predictions by what is seen."""

import time
import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rlsched.common.api.observation_log import (
    MAX_MEMBERS,
    Observation,
    ObservationLogSpec,
    ObservedPod,
)
from rlsched.common.errors import InputError
from rlsched.common.formatting import timestamp
from rlsched.predictor.correction.corrector import Corrector
from rlsched.predictor.correction.local import load_log, save_log
from rlsched.predictor.correction.table import Corrections
from rlsched.predictor.model import ModelPredictor
from rlsched.predictor.sharing.profile_summary import ProfileSummary
from rlsched.profiler.jobs.steps import Report
from rlsched.profiler.system.machine import busy_cpu_s, usable_cpus
from rlsched.profiler.system.topology import cpu_model

from .job import SweepJob
from .workstation import Workstation

_SHORTEST_S = 4.0  # for a period that a change of jobs ends
_LONGEST_S = 60.0
_NAMED_CORES = 0.05


class _Reading(NamedTuple):
    """A _Reading holds one job's latest report and its CPU time, each with the time on the job's clock."""

    report: Report | None  # None until it has warmed up
    at_s: float
    cpu_s: float


class _Moment(NamedTuple):
    """A _Moment holds a reading of each running job, and of the whole machine."""

    at_s: float
    busy_cpu_s: float
    readings: Mapping[SweepJob, _Reading]

    @property
    def state(self) -> list[tuple[SweepJob, bool]]:
        return [(job, reading.report is None) for job, reading in self.readings.items()]


class SweepObserver:
    """A SweepObserver learns from each period in which the same jobs ran, and stores what it has learnt."""

    def __init__(self, workstation: Workstation, predictor: ModelPredictor) -> None:
        self._node = workstation.node
        self._node_type = workstation.node.processor.node_type
        self._corrector = Corrector(predictor)
        self._profiles: dict[str, ProfileSummary] = {}
        self._first: _Moment | None = None
        self._last: _Moment | None = None
        self._may_save = True
        try:
            load_log(self._corrector, self._node_type)
        except InputError as error:
            self._stop_saving(error)

    @property
    def corrections(self) -> Corrections:
        return self._corrector.corrections()

    def update(self, running: Sequence[SweepJob]) -> bool:
        """Take in the running jobs' latest samples, and return whether the corrections have changed."""
        now = _Moment(time.monotonic(), busy_cpu_s(), {job: _read(job) for job in running})
        first = self._first
        last = self._last
        is_same_period = first is not None and first.state == now.state
        self._last = now
        if first and is_same_period and now.at_s - first.at_s < _LONGEST_S:
            return False
        self._first = now
        if first is None or last is None or last.at_s - first.at_s < _SHORTEST_S:
            return False
        before = self.corrections
        self._learn(self._observation(first, last))
        return self.corrections is not before

    def _observation(self, first: _Moment, last: _Moment) -> Observation:
        duration_s = last.at_s - first.at_s
        members = [
            self._member(job, start, last.readings[job], duration_s) for job, start in first.readings.items()
        ]
        members = members[: MAX_MEMBERS - 1]
        other_cores = (last.busy_cpu_s - first.busy_cpu_s) / duration_s - sum(
            each.cpu_cores for each in members
        )
        # Under a CPU limit, the machine's other work has the CPUs that ours may not use.
        other_cores -= len(usable_cpus()) - self._node.cpus
        if other_cores >= _NAMED_CORES:
            members.append(ObservedPod(request_cores=max(1.0, other_cores), cpu_cores=other_cores))
        return Observation(taken_at=timestamp(), duration_s=duration_s, members=tuple(members))

    def _member(self, job: SweepJob, start: _Reading, end: _Reading, duration_s: float) -> ObservedPod:
        """Describe a job. Until it has warmed up and its profile is complete, only its use is known.

        So it is for a job that is confined to some CPUs or uses a GPU, since that may be what slows it.
        """
        sampled_s = end.at_s - start.at_s
        cores = max(0.0, end.cpu_s - start.cpu_s) / sampled_s if sampled_s > 0 else job.current_cores
        group = job.group
        is_predictable = group.is_profile_final and group.has_step_rate and not job.cpus and not job.holds_gpu
        if not (start.report and end.report and group.summary and is_predictable):
            return ObservedPod(request_cores=1.0, cpu_cores=cores)
        name = f"{job.spec.pod.namespace}/{group.name}"
        self._profiles[name] = group.summary
        spanned_s = end.report.at_s - start.report.at_s
        steps = end.report.steps - start.report.steps
        return ObservedPod(
            profile=name,
            uid=job.spec.key[:8],
            request_cores=1.0,
            threads=job.environment_threads,
            cpu_cores=cores,
            steps_per_s=min(1e18, steps / spanned_s) if spanned_s > duration_s / 2 and steps > 0 else None,
        )

    def _learn(self, observation: Observation) -> None:
        log = ObservationLogSpec(
            cpus=self._node.cpus,
            cpu_model=cpu_model(),
            threads_per_core=self._node.processor.threads_per_core,
            observations=(observation,),
        )
        self._corrector.observe(self._node_type, self._node.name, log, self._profiles.get)
        if self._corrector.unsaved and self._may_save:
            try:
                save_log(self._corrector, self._node_type)
            except InputError as error:
                self._stop_saving(error)

    def _stop_saving(self, error: InputError) -> None:
        self._may_save = False
        warnings.warn(f"{error}; what this sweep learns of the machine will not be kept", stacklevel=2)


def _read(job: SweepJob) -> _Reading:
    sampler = job.sampler
    assert sampler
    report = sampler.slice_start if sampler.warm_up.is_over else None
    return _Reading(report, sampler.snapshot.at_s, sampler.snapshot.cpu_s)
