"""Hold what is known of the seeds of one experiment, which share a profile."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from rlsched.common.api.job_profile import Gpu, JobProfile, ProfileSpec
from rlsched.predictor.sharing.profile_summary import ProfileSummary

# A new estimate of a profile reaches placement only if it differs by this much.
_SIGNIFICANT_CORES = 0.15  # times the square root of the job's cores
_SIGNIFICANT_MEMORY_GROWTH = 1.2
_SIGNIFICANT_GPU_MEMORY_GROWTH = 1.05
_LIGHT_CORES = 0.6


@dataclass(eq=False)
class Family:
    """A Family is all points of one grid. The one that was profiled last is a first guess for the others."""

    summary: ProfileSummary | None = None


@dataclass(eq=False)
class SeedGroup:
    """A SeedGroup holds what is known of jobs that differ only in their seed, name or output paths.

    Its profile is given by the user, stored by an earlier sweep, or measured while one of its jobs runs. A
    measured profile begins as a rough estimate, becomes stable, and is final when profiling ends.
    """

    name: str  # also that of its stored profile
    tuned_env: Mapping[str, str] = field(default_factory=dict)  # the variables that tuning adds
    tuned_threads: int | None = None  # its share of the cores, if it is tuned
    threads: int | None = None  # that share, or else the count that the user's variables set
    may_be_confined: bool = False  # to its share of the CPUs, if it ignores those variables
    starts_confined: bool = False  # its script shows that it does
    family: Family = field(default_factory=Family)
    given_gpu: Gpu | None = None  # its use of a GPU, by a profile that the user gave
    profile: ProfileSpec | None = None  # the latest estimate
    summary: ProfileSummary | None = None  # what placement uses; it follows only significant changes
    is_profile_stable: bool = False  # the measured CPU use can be trusted, so CPU requests no longer count
    is_profile_final: bool = False  # no further job of the group will be profiled
    is_profile_doubted: bool = False  # it was stored by an earlier sweep, and the script may have changed
    has_step_rate: bool = False  # the profile's steps/s were measured, and are no placeholder
    has_succeeded: bool = False  # one of its jobs succeeded in this run of the sweep
    min_memory_bytes: int = 0  # what it needed before tuning changed its settings
    solo_duration_s: float | None = None  # how long one job takes with the machine to itself

    @property
    def expected(self) -> ProfileSummary | None:
        """What its jobs use, or else what those of another point of its grid did."""
        return self.summary or self.family.summary

    @property
    def is_light(self) -> bool:
        """Whether its jobs are expected to leave much of a core idle."""
        return self.expected is not None and self.expected.cores < _LIGHT_CORES

    def set_final_profile(self, profile: JobProfile) -> None:
        """Use a complete profile from now on."""
        self.profile = profile.spec
        self.summary = ProfileSummary.of(profile.spec)
        self.is_profile_stable = True
        self.is_profile_final = True
        self.has_step_rate = profile.spec.steps_per_s is not None
        training = profile.spec.training
        if training and training.total_steps and profile.spec.steps_per_s:
            self.solo_duration_s = training.total_steps / profile.spec.steps_per_s

    def set_stored_profile(self, profile: JobProfile | None) -> None:
        """Use an earlier sweep's profile, if there is one, until a job shows that it no longer holds."""
        if profile:
            self.set_final_profile(profile)
            self.is_profile_doubted = True

    def drop_profile(self, cores: float) -> None:
        """Go by this use of the CPUs, until the next job to start has been profiled."""
        peak_bytes = self.summary.peak_memory_bytes if self.summary else 0
        self.summary = ProfileSummary.of_use(cores)._replace(peak_memory_bytes=peak_bytes)
        self.is_profile_final = False
        self.is_profile_doubted = False
        self.has_step_rate = False
        self.solo_duration_s = None

    def update_estimate(self, profile: ProfileSpec, *, has_step_rate: bool, is_stable: bool) -> bool:
        """Take a new estimate of the profile, and return whether it changed enough to plan again."""
        self.profile = profile
        self.has_step_rate = has_step_rate
        summary = ProfileSummary.of(profile)
        became_stable = is_stable and not self.is_profile_stable
        if not became_stable and not self._differs_significantly(profile, summary):
            return False
        self.summary = summary
        if is_stable:
            self.is_profile_stable = True
            self.family.summary = summary
        return True

    def _differs_significantly(self, profile: ProfileSpec, new: ProfileSummary) -> bool:
        old = self.summary
        if old is None:
            return True
        old_gpu_bytes = old.gpu.memory_bytes if old.gpu else 0
        new_gpu_bytes = profile.gpu.memory_bytes if profile.gpu else 0
        return (
            abs(new.cores - old.cores) > _SIGNIFICANT_CORES * math.sqrt(max(1, profile.cpu.cores))
            or new.pool != old.pool
            or new.threads != old.threads
            or new.peak_memory_bytes > _SIGNIFICANT_MEMORY_GROWTH * old.peak_memory_bytes
            or new_gpu_bytes > _SIGNIFICANT_GPU_MEMORY_GROWTH * old_gpu_bytes
        )
