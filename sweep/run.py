"""Run a sweep in its folder: skip what has finished, run the rest, and store the results."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

from rlsched.common.errors import InputError

from .adding import take_additions
from .earlier_points import with_earlier_points
from .folder import REPORT_NAME, RESULTS_NAME, open_folder
from .job import SweepJob
from .options import RunOptions
from .other_work import OtherWork
from .report import sweep_page
from .results import JobResult, as_csv
from .roster import Roster
from .runner import OnTick, Runner
from .specs import Sweep
from .status import Status, StatusWriter
from .workstation import Workstation


class SweepResult(NamedTuple):
    """A SweepResult holds what became of each job, and the signal that stopped the sweep, if any did."""

    jobs: list[SweepJob]
    stop_signal: int | None
    page: bytes  # the report


def run_sweep(
    sweep: Sweep, options: RunOptions, workstation: Workstation, other_work: OtherWork, on_tick: OnTick
) -> SweepResult:
    """Run the jobs that have not yet succeeded in the folder, or all of them with `again`."""
    if not options.hang_timeout_s >= 1:  # which also refuses NaN
        raise InputError(f"the hang timeout must be at least 1 second, not {options.hang_timeout_s:g}")
    with open_folder(options.folder) as folder:
        folder.migrate_records(sweep.specs)
        whole = with_earlier_points(sweep, folder)
        if options.again:
            for spec in sweep.specs:
                folder.delete_record(spec)
            _warn_if_left_out(len(whole.specs) - len(sweep.specs))
        else:
            sweep = whole
        roster = Roster(workstation, folder, tune=options.tune, again=options.again)
        roster.add(sweep)
        status = StatusWriter(folder)

        def show(jobs: Sequence[SweepJob], now_s: float) -> None:
            status.update(jobs, now_s)
            on_tick(jobs, now_s)

        def take_added_jobs() -> list[SweepJob]:
            added = []
            for addition in take_additions(folder):
                try:
                    folder.migrate_records(addition.specs)
                    added += roster.add(addition)
                except InputError as error:
                    warnings.warn(f"no jobs were added: {error}", stacklevel=2)
                status.store_running(roster.jobs)
            return added

        stop_signal = Runner(roster.jobs, workstation, other_work, folder, options).run(show, take_added_jobs)
        results = [JobResult.of(job) for job in roster.jobs]
        page = sweep_page(roster.jobs)
        folder.save(RESULTS_NAME, as_csv(results))
        folder.save(REPORT_NAME, page)
        status.store(Status(running=False, eta_s=None, jobs=results))
    return SweepResult(roster.jobs, stop_signal, page)


def _warn_if_left_out(earlier_jobs: int) -> None:
    """Explain a smaller table. What `again` was given for may have outdated the other points too."""
    if earlier_jobs:
        warnings.warn(
            f"--again starts new tables, without {earlier_jobs:,} of the earlier jobs, which had other"
            " values. They are kept: give the whole grid without --again to see them all",
            stacklevel=2,
        )
