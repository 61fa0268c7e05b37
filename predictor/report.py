"""Shape predictions as `rlsched predict --json` prints them and the service returns them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from rlsched.common.api.job_profile import JobProfile
from rlsched.common.formatting import rounded

from .model import predict_with
from .sharing.profile_summary import ProfileSummary
from .sharing.protocol import Predictor


@dataclass(frozen=True)
class PredictedJob:
    """A PredictedJob is a job's name and its `Prediction`, rounded for display."""

    name: str
    retention: float
    low: float
    high: float
    steps_per_s: float | None  # None if the job's profile has no rate
    basis: str
    extrapolated: bool


class NamedProfile(NamedTuple):
    """A NamedProfile is a job to predict."""

    name: str
    summary: ProfileSummary

    @classmethod
    def of(cls, profile: JobProfile) -> Self:
        return cls(profile.name, ProfileSummary.of(profile.spec))


def predict_jobs(
    profiles: Sequence[NamedProfile], cpus: float, threads_per_core: float | None, predictor: Predictor
) -> list[PredictedJob]:
    """Return a row for each of these jobs, when all share one node."""
    predictions = predict_with(predictor, [each.summary for each in profiles], cpus, threads_per_core)
    return [
        PredictedJob(
            profile.name,
            round(prediction.retention, 4),
            round(prediction.low, 4),
            round(prediction.high, 4),
            None if prediction.steps_per_s is None else rounded(prediction.steps_per_s, 6),
            prediction.basis,
            prediction.extrapolated,
        )
        for profile, prediction in zip(profiles, predictions, strict=True)
    ]


def memory_needed_bytes(profiles: Sequence[NamedProfile]) -> int:
    """Return the memory that these jobs need together, each at its peak and with a full replay buffer."""
    return sum(profile.summary.peak_memory_bytes for profile in profiles)
