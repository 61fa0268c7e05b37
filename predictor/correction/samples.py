"""Pair what a node's jobs were seen to do with what the model says of them."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from rlsched.common.api.correction_log import ProfileSamples, Sample
from rlsched.common.api.observation_log import Observation, ObservationLogSpec, ObservedPod
from rlsched.common.formatting import rounded

from ..measured.observed import FindProfile, counts_alike, mix_of
from ..sharing.batch import Batch, JobMix
from ..sharing.demand import demand_of, follows_host, occupancy_of
from ..sharing.gpu_names import short_name
from ..sharing.profile_summary import ProfileSummary
from ..sharing.protocol import Predictor
from .table import ProfileKey, profile_key, version_of

_AS_FAST = 0.98


class UncorrectedPrediction(NamedTuple):
    """An UncorrectedPrediction holds what the model says of one job, in the terms of a `Sample`."""

    on_cpus: float
    on_gpu: float
    occupancy: float
    half_width: float
    solo_speed: float  # under its threads and its limit, over that in its profile
    is_as_profiled: bool = True  # It has the threads and the cores that it had in its profile.
    depends_on_node_size: bool = False


def predict_uncorrected(mixes: Sequence[JobMix], predictor: Predictor) -> list[list[UncorrectedPrediction]]:
    """Return the model's answer for each job of each mix."""
    batch = Batch(mixes)
    demand = demand_of(batch)
    estimate = predictor.predict_mixes(mixes).estimate
    on_cpus = estimate
    if (batch["gpu_index"] >= 0).any():
        apart = [mix._replace(jobs=tuple(replace(job, gpu_index=None) for job in mix.jobs)) for mix in mixes]
        on_cpus = predictor.predict_mixes(apart).estimate
    columns = (
        on_cpus.retention,
        (estimate.retention / on_cpus.retention).clip(0, 1),
        occupancy_of(batch, demand),
        on_cpus.half_width,
        demand.solo_speed,
        (demand.pool == batch["pool"]) & (demand.solo_speed > _AS_FAST),
        follows_host(batch) | (demand.unconfined_cores > batch.cpus_alone),
    )
    rows = list(map(UncorrectedPrediction, *(column.tolist() for column in columns)))
    return [rows[start : start + len(mix.jobs)] for start, mix in zip(batch.starts, mixes, strict=False)]


def as_sample(steps_per_s: float, prediction: UncorrectedPrediction, taken_at: str, source: str) -> Sample:
    """Return the sample for a job that ran at this rate."""
    return Sample(
        taken_at=taken_at,
        source=hashlib.sha256(source.encode()).hexdigest()[:8],
        steps_per_s=rounded(min(1e18, steps_per_s)),
        on_cpus=round(prediction.on_cpus, 3),
        on_gpu=round(prediction.on_gpu, 3) if prediction.on_gpu < 1 else None,
        occupancy=round(prediction.occupancy, 2),
        half_width=round(prediction.half_width, 3),
    )


def samples_in(
    log: ObservationLogSpec,
    observation: Observation,
    members: Sequence[int],
    node: str,
    find: FindProfile,
    predictor: Predictor,
) -> Iterator[ProfileSamples]:
    """Yield a sample for each profile among these members of an observation.

    Pods that are alike share their luck, so together they give one sample: that of the median pod.
    """
    mix = mix_of(log, observation, find)
    by_key: defaultdict[ProfileKey, list[int]] = defaultdict(list)
    for index in members:
        profile = mix.jobs[index].profile
        if profile and _is_comparable(profile, observation, index, find):
            by_key[key_of(observation.members[index], profile, log)].append(index)
    if not by_key:
        return
    (predictions,) = predict_uncorrected([mix], predictor)
    for key, indexes in by_key.items():
        rates = {index: observation.members[index].steps_per_s or 0 for index in indexes}
        indexes.sort(key=lambda index: rates[index] / max(1e-3, predictions[index].on_cpus))
        median = indexes[len(indexes) // 2]
        profile = mix.jobs[median].profile
        prediction = predictions[median]
        assert profile
        yield ProfileSamples(
            profile=key.profile,
            version=version_of(profile),
            gpu=key.gpu,
            settings=key.settings,
            steps_per_s=max(1e-18, rounded(profile.steps_per_s * prediction.solo_speed)),
            is_rate_of_node_type=prediction.is_as_profiled and _was_profiled_on(profile, log, key),
            depends_on_node_size=prediction.depends_on_node_size,
            samples=(as_sample(rates[median], prediction, observation.taken_at, node),),
        )


def key_of(member: ObservedPod, profile: ProfileSummary, log: ObservationLogSpec) -> ProfileKey:
    """Return the key under which a member's samples are kept."""
    return profile_key(member.profile or "", profile, log.gpu_model or "", member.threads, member.limit_cores)


def _was_profiled_on(profile: ProfileSummary, log: ObservationLogSpec, key: ProfileKey) -> bool:
    """Return whether the profile's rate is the job's alone here. Only a job that was probed ran alone."""
    is_same_gpu = not profile.gpu or short_name(profile.gpu.model) == key.gpu
    return profile.is_probed and profile.cpu_model == log.cpu_model and is_same_gpu


def _is_comparable(profile: ProfileSummary, observation: Observation, index: int, find: FindProfile) -> bool:
    """Return whether the model can be blamed for a member's rate.

    It cannot if the profile is newer than the observation, or if it is unknown who else had the job's GPU.
    """
    if math.isnan(profile.steps_per_s):  # Its profile has gone.
        return False
    if not counts_alike(observation.members[index], profile):
        return False
    if profile.taken_at and profile.taken_at > observation.taken_at:
        return False
    if not profile.gpu:
        return True
    gpu = observation.members[index].gpu
    on_same_gpu = [find(each.profile or "") for each in observation.members if each.gpu == gpu]
    return gpu is not None and all(each and each.gpu for each in on_same_gpu)
