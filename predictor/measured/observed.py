"""Turn observed step rates into retentions, which need a job's speed alone on that kind of node."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from rlsched.common.api.observation_log import Observation, ObservationLogSpec, ObservedPod
from rlsched.common.objects.values import Processor

from ..sharing.batch import Batch, ColocatedJob, JobMix
from ..sharing.demand import demand_of
from ..sharing.profile_summary import ProfileSummary
from ..sharing.protocol import Predictor

_ALONE_BELOW = 0.125  # a job counts as alone if its neighbours use less than this share of the node's cores
_HIGHEST_RETENTION = 2.0  # beyond this, the pod is not the job that was profiled

FindProfile = Callable[[str], ProfileSummary | None]  # by "namespace/name"


class ObservedMix(NamedTuple):
    """An ObservedMix is a mix that really ran, with each job's name and retention. NaN stands for unknown."""

    mix: JobMix
    jobs: tuple[str, ...]
    retentions: tuple[float, ...]
    taken_at: str = ""


class _Speeds(NamedTuple):
    """_Speeds holds one observation, and each member's speed over what its profile promises on that node."""

    log: ObservationLogSpec
    observation: Observation
    mix: JobMix
    relative: list[float]


class _JobOnCpu(NamedTuple):
    """A _JobOnCpu identifies a profile on one model of CPU."""

    profile: str | None
    cpu_model: str


def observed_mixes(logs: Iterable[ObservationLogSpec], find: FindProfile) -> list[ObservedMix]:
    """Return the observed mixes in which at least one job's retention can be worked out.

    A job's speed alone is as it was seen alone on that CPU model, or else as it was profiled on that model.
    """
    observed = [_speeds(log, observation, find) for log in logs for observation in log.observations]
    seen_alone = _speeds_alone(observed)

    def retention(job: _JobOnCpu, relative_speed: float) -> float:
        profile = find(job.profile) if job.profile else None
        if job in seen_alone:
            relative_speed /= seen_alone[job]
        elif not profile or profile.cpu_model != job.cpu_model:
            return math.nan
        return relative_speed if relative_speed <= _HIGHEST_RETENTION else math.nan

    mixes = []
    for log, observation, mix, speeds in observed:
        retentions = tuple(
            retention(_JobOnCpu(member.profile, log.cpu_model), speed)
            for member, speed in zip(observation.members, speeds, strict=True)
        )
        if all(map(math.isnan, retentions)):
            continue
        # The namespace is dropped, so that a sweep's job is one job in all the namespaces that run it.
        names = tuple((member.profile or "").rpartition("/")[2] for member in observation.members)
        mixes.append(ObservedMix(mix, names, retentions, observation.taken_at))
    return mixes


def prediction_errors(
    logs: Iterable[ObservationLogSpec], find: FindProfile, predictor: Predictor, since: str = ""
) -> list[float]:
    """Return how far the predicted retention is from each that was observed after the time `since`."""
    cases = [case for case in observed_mixes(logs, find) if case.taken_at > since]
    if not cases:
        return []
    forecast = predictor.predict_mixes([case.mix for case in cases])
    return [
        abs(predicted - min(1.0, measured))
        for index, case in enumerate(cases)
        for predicted, measured in zip(forecast.retentions(index), case.retentions, strict=True)
        if not math.isnan(measured)
    ]


def _speeds_alone(observed: Iterable[_Speeds]) -> dict[_JobOnCpu, float]:
    """Return each job's median relative speed over the observations in which it was nearly alone."""
    alone: defaultdict[_JobOnCpu, list[float]] = defaultdict(list)
    for log, observation, _, speeds in observed:
        used_cores = sum(member.cpu_cores for member in observation.members)
        for member, speed in zip(observation.members, speeds, strict=True):
            if speed > 0 and used_cores - member.cpu_cores < _ALONE_BELOW * log.cpus:
                alone[_JobOnCpu(member.profile, log.cpu_model)].append(speed)
    return {job: statistics.median(speeds) for job, speeds in alone.items()}


def mix_of(log: ObservationLogSpec, observation: Observation, find: FindProfile) -> JobMix:
    """Return an observation's members as the predictor is asked about them, in the same order."""
    jobs = []
    for member in observation.members:
        profile = find(member.profile) if member.profile else None
        job = ColocatedJob(
            profile or ProfileSummary.of_use(member.cpu_cores),
            member.request_cores,
            member.limit_cores if profile else None,
            member.threads,
            member.gpu,
            member.exclusive_cpus or 0,
        )
        jobs.append(job)
    return JobMix(log.cpus, tuple(jobs), Processor(log.threads_per_core, log.cgroup_version or 2))


def _speeds(log: ObservationLogSpec, observation: Observation, find: FindProfile) -> _Speeds:
    mix = mix_of(log, observation, find)
    rates = []
    for member, job in zip(observation.members, mix.jobs, strict=True):
        is_comparable = (
            job.profile and _is_comparable(job.profile, observation) and counts_alike(member, job.profile)
        )
        if is_comparable and member.steps_per_s is not None:
            rates.append(member.steps_per_s)
        else:
            rates.append(math.nan)
    if not mix.jobs:
        return _Speeds(log, observation, mix, [])
    batch = Batch([mix])
    promised = batch["steps_per_s"] * demand_of(batch).solo_speed
    return _Speeds(log, observation, mix, (rates / promised).tolist())


def counts_alike(member: ObservedPod, profile: ProfileSummary) -> bool:
    """Return whether a pod's rate is in its profile's unit. A bar may count epochs where that has steps."""
    return profile.counts_bar or not member.is_from_bar


def _is_comparable(profile: ProfileSummary, observation: Observation) -> bool:
    """Return whether a speed below the profile's can be put down to the job's neighbours on the CPUs.

    It cannot for a job on a GPU, for a profile that was not measured, or for a profile newer than the
    observation, which may be of a changed job.
    """
    if profile.gpu or not profile.taken_at:
        return False
    return profile.taken_at <= observation.taken_at
