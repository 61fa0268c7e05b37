"""Run a sweep in its folder: skip what has finished, run the rest, and store the results."""

from collections.abc import Sequence
from typing import NamedTuple

from rlsched.common.errors import InputError
from rlsched.profiler.system.machine import require_linux
from rlsched.scheduler.placement.pod_info import DEFAULT_FLOOR

from .folder import RESULTS_NAME, Folder, Record, open_folder
from .groups import assign_groups
from .job import SweepJob
from .results import JobResult, as_csv
from .runner import OnTick, Runner, RunOptions
from .specs import Sweep
from .status import Status, StatusWriter
from .workstation import Workstation


class SweepResult(NamedTuple):
    """A SweepResult holds what became of each job, and the signal that stopped the sweep, if any did."""

    jobs: list[SweepJob]
    stop_signal: int | None


def run_sweep(sweep: Sweep, options: RunOptions, on_tick: OnTick) -> SweepResult:
    """Run the jobs that have not yet succeeded in the folder, or all of them with `again`."""
    require_linux()
    if not options.hang_timeout_s >= 1:  # which also refuses NaN
        raise InputError(f"the hang timeout must be at least 1 second, not {options.hang_timeout_s:g}")
    workstation = Workstation.detect(options.memory_bytes)
    with open_folder(options.folder) as folder:
        jobs = _create_jobs(sweep, folder, workstation.node.cpus, options)
        status = StatusWriter(folder)

        def show(jobs: Sequence[SweepJob], now_s: float) -> None:
            status.update(jobs, now_s)
            on_tick(jobs, now_s)

        stop_signal = Runner(jobs, workstation, folder, options).run(show)
        results = [JobResult.of(job) for job in jobs]
        status.store(Status(running=False, eta_s=None, jobs=results))
        folder.save(RESULTS_NAME, as_csv(results))
    return SweepResult(jobs, stop_signal)


def _create_jobs(sweep: Sweep, folder: Folder, cpus: float, options: RunOptions) -> list[SweepJob]:
    """Return the sweep's jobs, each either waiting, or skipped because it succeeded earlier."""
    folder.migrate_records(sweep.specs)
    if options.again:
        for spec in sweep.specs:
            folder.delete_record(spec)
    records = _usable_records(sweep, folder)
    groups = assign_groups(
        sweep,
        None if options.again else folder,
        tune=options.tune,
        jobs_to_run=records.count(None),
        cpus=cpus,
    )
    jobs = []
    for spec, group, record in zip(sweep.specs, groups, records, strict=True):
        floor = DEFAULT_FLOOR if spec.pod.min_retention is None else spec.pod.min_retention
        name = spec.label or spec.pod.name
        job = SweepJob(name, floor, spec=spec, group=group, log_path=folder.log_path(spec))
        if record:
            job.state = "skipped"
            job.exit_code = 0
            job.duration_s = record.duration_s
            job.steps = record.steps
            job.reward = record.reward
            group.solo_duration_s = record.alone_s
        jobs.append(job)
    return jobs


def _usable_records(sweep: Sweep, folder: Folder) -> list[Record | None]:
    """Return each job's record, or None if it must run. A gang runs again unless all of it succeeded."""
    records = [folder.record_of(spec) for spec in sweep.specs]
    gangs = [spec.pod.gang for spec in sweep.specs]
    unfinished = {gang for gang, record in zip(gangs, records, strict=True) if gang and not record}
    return [None if gang in unfinished else record for gang, record in zip(gangs, records, strict=True)]
