"""Turn a sweep's specs into its jobs, each of which either waits or is skipped as done."""

from dataclasses import replace

from rlsched.profiler.logs.rewards import CurvePoint
from rlsched.scheduler.placement.pod_info import DEFAULT_FLOOR

from .folder import Folder, Record
from .grouping import Grouping
from .job import SweepJob
from .params import distinct_names, params_of_lines
from .specs import Sweep, with_free_names
from .workstation import Workstation


class Roster:
    """A Roster holds all jobs of a sweep, with those that are added while it runs. It writes nothing."""

    def __init__(self, workstation: Workstation, folder: Folder, *, tune: bool, again: bool) -> None:
        self.jobs: list[SweepJob] = []
        self._folder = folder
        self._again = again
        self._grouping = Grouping(workstation, None if again else folder, tune=tune)

    def add(self, sweep: Sweep) -> list[SweepJob]:
        """Take in those of these jobs that are new, and return them."""
        keys = {job.spec.key for job in self.jobs}
        specs = [spec for spec in sweep.specs if spec.key not in keys]
        if self.jobs:
            specs = list(with_free_names(specs, {job.spec.pod.name for job in self.jobs}))
        sweep = replace(sweep, specs=specs)
        records = [None] * len(specs) if self._again and not self.jobs else self._usable_records(sweep)
        added = []
        for spec, group, record in zip(specs, self._grouping.assign(sweep, records), records, strict=True):
            floor = DEFAULT_FLOOR if spec.pod.min_retention is None else spec.pod.min_retention
            job = SweepJob(spec.pod.name, floor, spec=spec, group=group, log_path=self._folder.log_path(spec))
            if record:
                _skip(job, record)
                earlier_log = self._folder.earlier_log(spec, record)
                if earlier_log.exists():
                    job.log_path = earlier_log
            added.append(job)
        self.jobs += added
        self._name_jobs()
        return added

    def _usable_records(self, sweep: Sweep) -> list[Record | None]:
        """Return each job's record, or None if it must run. A gang runs again unless all of it succeeded."""
        records = [self._folder.record_of(spec) for spec in sweep.specs]
        gangs = [spec.pod.gang for spec in sweep.specs]
        unfinished = {gang for gang, record in zip(gangs, records, strict=True) if gang and not record}
        return [None if gang in unfinished else record for gang, record in zip(gangs, records, strict=True)]

    def _name_jobs(self) -> None:
        """Name each job by its parameters, and by its pod too if those do not tell it from another."""
        directories = {job.spec.command.cwd for job in self.jobs if job.spec.line}
        for job, differences in zip(
            self.jobs, params_of_lines([job.spec.line for job in self.jobs]), strict=True
        ):
            grid = job.spec.params
            placeholders = [f"{{{name}}}" for name in grid]
            own = {
                name: value for name, value in differences.items() if not any(map(value.count, placeholders))
            }
            if job.spec.line and len(directories) > 1:
                own["directory"] = job.spec.command.cwd or "."
            job.params = {**own, **grid}
        names = distinct_names([job.params for job in self.jobs], [job.spec.pod.name for job in self.jobs])
        for job, name in zip(self.jobs, names, strict=True):
            job.name = name


def _skip(job: SweepJob, record: Record) -> None:
    job.state = "skipped"
    job.exit_code = 0
    job.duration_s = record.duration_s
    job.steps = record.steps
    job.steps_per_s = record.steps_per_s
    job.reward = record.reward
    job.reward_name = record.reward_name
    job.has_diverged = bool(record.has_diverged)
    job.code_version = record.code_version or 1
    job.curve = [CurvePoint(*point) for point in record.curve or ()]
    job.group.solo_duration_s = record.alone_s
