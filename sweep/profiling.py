"""Profile each group of seeds by watching one of its jobs during its real run."""

from collections import Counter
from typing import NamedTuple

from rlsched.common.api.job_profile import profile_named
from rlsched.predictor.sharing.profile_summary import is_far_more
from rlsched.profiler.jobs.job import Job
from rlsched.profiler.jobs.sampler import Sampler
from rlsched.profiler.measuring.passive import PassiveProfiler, is_settled

from .folder import Folder
from .groups import SeedGroup
from .job import SweepJob

_SAMPLES_TO_REFUTE = 3


class _Profiled(NamedTuple):
    job: SweepJob
    profiler: PassiveProfiler


class GroupProfiler:
    """A GroupProfiler updates the profiles of groups as their jobs run, and stores the complete ones."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._profiled: dict[SeedGroup, _Profiled] = {}
        self._samples_beyond = Counter[SeedGroup]()

    def start_if_needed(self, job: SweepJob, process: Job) -> Sampler[Job] | None:
        """Begin to profile a job that has just started, and return the sampler to poll for that.

        Return None if its group has a final profile or is getting one.
        """
        if job.group.is_profile_final or job.group in self._profiled:
            return None
        profiler = PassiveProfiler(process)
        self._profiled[job.group] = _Profiled(job, profiler)
        return profiler.sampler

    def is_profiling(self, job: SweepJob) -> bool:
        """Return whether this is the job by which its group is being profiled."""
        return job.group in self._profiled and self._profiled[job.group].job is job

    def update(self, job: SweepJob) -> bool:
        """Use a profiled job's new sample, and return whether the profile changed enough to plan again."""
        profiler = self._profiled[job.group].profiler
        profiler.update()
        return self._update_group(job.group, is_last=profiler.is_complete)

    def check(self, job: SweepJob, sampler: Sampler[Job]) -> bool:
        """Compare any other job's new sample with its profile, and return whether to plan again."""
        group = job.group
        if group.summary is None or not sampler.samples or job.state != "running":
            return False
        cores = sampler.samples[-1].usage_alone.cores
        was_beyond = job.cores_beyond_profile is not None
        is_beyond = is_far_more(cores, group.summary.cores)
        job.cores_beyond_profile = cores if is_beyond else None
        if not group.is_profile_doubted or not is_settled(sampler):
            return is_beyond != was_beyond
        self._samples_beyond[group] += is_beyond
        if not is_beyond:
            group.is_profile_doubted = False
        elif self._samples_beyond[group] >= _SAMPLES_TO_REFUTE:
            group.drop_profile(cores)
        return True

    def finish(self, job: SweepJob) -> None:
        """Stop profiling a job that has ended."""
        if job.state == "done":
            self._update_group(job.group, is_last=True)
        else:
            # A failed run says little about a healthy one, so the next seed to start is profiled instead.
            del self._profiled[job.group]

    def _update_group(self, group: SeedGroup, *, is_last: bool) -> bool:
        profiler = self._profiled[group].profiler
        estimate = profiler.spec()
        changed = False
        if estimate:
            changed = group.update_estimate(
                estimate, has_step_rate=profiler.knows_rate, is_stable=is_settled(profiler.sampler)
            )
            if is_last and profiler.knows_rate:
                profile = profile_named(group.name, estimate)
                group.set_final_profile(profile)
                self._folder.save_profile(profile)
        if is_last:
            if group.is_profile_stable:
                group.is_profile_final = True
            del self._profiled[group]
        return changed
