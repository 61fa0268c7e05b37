"""Print what a sweep's jobs achieved and which settings won, or how a sweep would run."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from rlsched.common.formatting import show_duration
from rlsched.profiler.logs.lines import without_colours
from rlsched.sweep.results import (
    JobResult,
    Table,
    code_note,
    ranked_settings,
    reward_note,
    table_of_jobs,
    table_of_settings,
)

from .terminal import explain_waits, print_json, print_line, print_table

if TYPE_CHECKING:
    from rlsched.sweep.dry_run import Forecast

_MOST_ROWS = 40
_MOST_CAUSES = 5
_LAST_LINES = 5
_LAST_BYTES = 1000


def print_results(jobs: Sequence[JobResult]) -> None:
    """Print a row for each job, and below them one for each setting of a grid, with the best first."""
    if len(jobs) > _MOST_ROWS:  # Those that need attention are then the ones to show.
        jobs = sorted(jobs, key=lambda job: (job.state == "waiting", job.has_succeeded))
    _print_rows(table_of_jobs(jobs))
    settings = ranked_settings(jobs)
    if len(jobs) > 1 and any(setting.figures("reward") for setting in settings):
        _print_rows(table_of_settings(settings))
    for note in filter(None, (reward_note(jobs), code_note(jobs), *_hints(jobs))):
        print_line(note)


def _hints(jobs: Sequence[JobResult]) -> Iterator[str]:
    """Yield what to do about empty columns, and about results that an earlier run left."""
    succeeded = [job for job in jobs if job.has_succeeded and not job.cause]
    if succeeded and all(job.steps is None for job in succeeded):
        yield "No steps were found. For lines like `step 1200`, start jobs with --steps-regex 'step (\\d+)'."
    elif succeeded and all(job.steps_per_s is None for job in succeeded):
        yield "No speed was found, since that needs a job to report its steps at least twice."
    unrewarded = sum(job.reward is None and not job.has_diverged for job in succeeded)
    if 0 < unrewarded < len(succeeded):
        yield f"The means leave out {unrewarded:,} of the jobs that succeeded, for which no reward was found."
    elif unrewarded:
        yield "No reward was found. To rank by a figure that the jobs print, give `status` --reward-regex."
    if any(job.state == "skipped" for job in jobs):
        yield "Skipped jobs succeeded in an earlier run. To run them anew, give --again."


def print_causes(jobs: Sequence[JobResult], folder: Path) -> None:
    """Print what went wrong with a few of the jobs that ran, and count the reasons why others do not run."""
    ran = [job for job in jobs if job.cause and job.state in ("done", "failed", "hung")]
    for job in ran[:_MOST_CAUSES]:
        log = job.log_in(folder)
        last_lines = _last_lines(log)
        print_line(f"{job.state}: {job.name}: {job.cause}" + (f"; see {log}" if last_lines else ""))
        for line in last_lines:
            print_line(f"    {line}")
    others = [*ran[_MOST_CAUSES:], *(job for job in jobs if job.state not in ("done", "failed", "hung"))]
    causes = Counter(f"{job.state}: {job.cause}" for job in others if job.cause)
    for cause, count in causes.most_common(_MOST_CAUSES):
        print_line(f"{count} {cause}")
    explain_waits(causes)


def _last_lines(log: Path) -> list[str]:
    with suppress(OSError), log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _LAST_BYTES))
        lines = without_colours(file.read(_LAST_BYTES).decode(errors="replace")).splitlines()
        return [line for line in lines if line.strip()][-_LAST_LINES:]
    return []


def print_forecast(forecast: "Forecast", as_json: bool) -> None:
    """Print the commands, how many would run at once, what limits that, and how long they would take."""
    jobs = [JobResult.of(job) for job in forecast.jobs]
    if as_json:
        figures = {
            "makespan_s": forecast.makespan_s,
            "at_once": forecast.at_once,
            "limited_by": forecast.limited_by,
        }
        print_json({**figures, "jobs": [job.model_dump() for job in jobs]})
        return
    plans = {"waiting": "runs", "skipped": "is done"}
    rows = [[job.name, plans.get(job.state, f"never fits: {job.cause}"), job.command] for job in jobs]
    _print_rows(Table(("job", "plan", "command"), rows))
    to_run = sum(job.state == "waiting" for job in jobs)
    if not to_run:
        print_line("Nothing would run.")
        return
    limit = f": {forecast.limited_by}" if forecast.limited_by else ""
    print_line(f"{to_run:,} would run, {forecast.at_once:,} at once{limit}.")
    if forecast.unprofiled:
        print_line(f"{forecast.unprofiled:,} have no profile yet, and count as busy until they are measured.")
    if forecast.makespan_s is None:
        print_line("How long they take is not known yet.")
    else:
        print_line(f"They would take about {show_duration(forecast.makespan_s)}.")


def _print_rows(table: Table) -> None:
    print_table(table.headings, table.rows[:_MOST_ROWS])
    if len(table.rows) > _MOST_ROWS:
        print_line(f"and {len(table.rows) - _MOST_ROWS:,} more")
    print_line()
