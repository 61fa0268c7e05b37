"""Group a sweep's jobs into seeds of one experiment, which share a profile."""

import math
import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field

from rlsched.common.api.job_profile import JobProfile, ProfileSpec, thread_settings
from rlsched.common.files.schema import as_name
from rlsched.common.objects.values import NamespacedName
from rlsched.predictor.sharing.profile_summary import ProfileSummary
from rlsched.profiler.measuring.tuning import settings_for_sweep
from rlsched.profiler.system.machine import describe_machine

from .folder import Folder
from .seeds import without_seeds
from .specs import JobSpec, Sweep, digest_of

# A new estimate of a profile reaches placement only if it differs by this much.
_SIGNIFICANT_CORES = 0.15  # times the square root of the job's cores
_SIGNIFICANT_MEMORY_GROWTH = 1.2
_SIGNIFICANT_GPU_MEMORY_GROWTH = 1.05
_LIGHT_CORES = 0.6


@dataclass(eq=False)
class SeedGroup:
    """A SeedGroup holds what is known of jobs that differ only in their seed, name or output paths.

    Its profile is given by the user, stored by an earlier sweep, or measured while one of its jobs runs. A
    measured profile begins as a rough estimate, becomes stable, and is final when profiling ends.
    """

    name: str  # also that of its stored profile
    tuned_env: Mapping[str, str] = field(default_factory=dict)  # the variables that --tune adds
    needs_affinity: bool = False  # --tune confines its jobs to their CPUs, since they ignore those variables
    profile: ProfileSpec | None = None  # the latest estimate
    summary: ProfileSummary | None = None  # what placement uses; it follows only significant changes
    is_profile_stable: bool = False  # the measured CPU use can be trusted, so CPU requests no longer count
    is_profile_final: bool = False  # no further job of the group will be profiled
    is_profile_doubted: bool = False  # it was stored by an earlier sweep, and the script may have changed
    has_step_rate: bool = False  # the profile's steps/s were measured, and are no placeholder
    has_succeeded: bool = False  # one of its jobs succeeded in this run of the sweep
    min_memory_bytes: int = 0  # what it needed before --tune changed its settings
    solo_duration_s: float | None = None  # how long one job takes with the machine to itself

    @property
    def is_light(self) -> bool:
        """Whether its jobs are known to leave much of a core idle."""
        return self.summary is not None and self.summary.cores < _LIGHT_CORES

    def set_final_profile(self, profile: JobProfile) -> None:
        """Use a complete profile from now on."""
        self.profile = profile.spec
        self.summary = ProfileSummary.of(profile.spec)
        self.is_profile_stable = True
        self.is_profile_final = True
        self.has_step_rate = True
        training = profile.spec.training
        if training and training.total_steps:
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


def assign_groups(
    sweep: Sweep, folder: Folder | None, *, tune: bool, jobs_to_run: int, cpus: float
) -> list[SeedGroup]:
    """Return the group of each job, in the sweep's order. With no folder, stored profiles are ignored."""
    machine = describe_machine()
    # Stored profiles are found by this, and version 0.1.0 did not tell Arm's processors apart.
    cpu_model = "unknown" if machine.cpu_model.startswith("Arm 0x") else machine.cpu_model
    groups: dict[str, SeedGroup] = {}
    assigned = []
    for spec in sweep.specs:
        # Pods that name the same profile are trusted to be alike, unless their thread settings differ.
        identity = spec.pod.profile or without_seeds(spec.unseeded or spec.command)
        threads = thread_settings(_environment_of(spec))
        fingerprint = digest_of(identity, threads, cpu_model, machine.cpus)
        if fingerprint not in groups:
            group = _new_group(spec, fingerprint, sweep.profiles, folder)
            if tune and jobs_to_run:
                settings = settings_for_sweep(group.profile, cpus, jobs_to_run)
                group = _tuned(group, settings, spec, fingerprint, folder)
            groups[fingerprint] = group
        assigned.append(groups[fingerprint])
    return assigned


def _new_group(
    spec: JobSpec, fingerprint: str, given: Mapping[NamespacedName, JobProfile], folder: Folder | None
) -> SeedGroup:
    """Return a group for this job, with the profile that was given or else stored, if there is one."""
    pod = spec.pod
    group = SeedGroup(_group_name(spec, fingerprint))
    profile = given.get(pod.profile or NamespacedName(pod.namespace, group.name))
    if profile:
        group.set_final_profile(profile)
    elif folder:
        group.set_stored_profile(folder.load_profile(group.name))
    if pod.profile and not group.profile:
        warnings.warn(f"JobProfile {pod.profile_name} was not given, so it is taken here", stacklevel=2)
    return group


def _tuned(
    group: SeedGroup, settings: Mapping[str, str], spec: JobSpec, fingerprint: str, folder: Folder | None
) -> SeedGroup:
    """Return the group as it runs under `settings`. If they change anything, it needs another profile."""
    environment = _environment_of(spec)
    changes = {name: value for name, value in settings.items() if environment.get(name) != value}
    if not changes:
        return group
    tuned = SeedGroup(_group_name(spec, digest_of(fingerprint, changes)), tuned_env=changes)
    if group.profile:
        tuned.min_memory_bytes = group.profile.memory.most_bytes
    if folder:
        tuned.set_stored_profile(folder.load_profile(tuned.name))
    return tuned


def _group_name(spec: JobSpec, digest: str) -> str:
    name = spec.unseeded.name if spec.unseeded else spec.pod.profile_name or spec.pod.name
    stem = as_name(name).rstrip("0123456789-")
    return f"{stem or 'job'}-{digest[:8]}"


def _environment_of(spec: JobSpec) -> dict[str, str]:
    return {**os.environ, **spec.command.env}
