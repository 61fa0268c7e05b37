"""Print what a sweep's jobs achieved and which settings won, or how a sweep would run."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rlsched.common.formatting import show_duration
from rlsched.sweep.results import (
    JobResult,
    Table,
    ranked_settings,
    reward_note,
    table_of_jobs,
    table_of_settings,
)

from .terminal import print_json, print_line, print_table

if TYPE_CHECKING:
    from rlsched.sweep.dry_run import Forecast

_MOST_ROWS = 40


def print_results(jobs: Sequence[JobResult]) -> None:
    """Print a row for each job, and below them one for each setting of a grid, with the best first."""
    if len(jobs) > _MOST_ROWS:  # Those that need attention are then the ones to show.
        jobs = sorted(jobs, key=lambda job: (job.state == "waiting", job.has_succeeded))
    _print_rows(table_of_jobs(jobs))
    settings = ranked_settings(jobs)
    if len(jobs) > 1 and any(setting.figures("reward") for setting in settings):
        _print_rows(table_of_settings(settings))
    if note := reward_note(jobs):
        print_line(note)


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
