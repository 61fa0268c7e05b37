"""Print what a sweep's jobs achieved, and which settings won."""

import statistics
from collections import Counter
from collections.abc import Sequence

from rlsched.common.formatting import show_duration
from rlsched.sweep.job import SweepJob
from rlsched.sweep.results import JobResult, Setting, ranked_settings

from .terminal import format_rate, print_line, print_table

_MOST_ROWS = 40


def count_states(jobs: Sequence[SweepJob | JobResult]) -> str:
    """Return how many jobs are in each state, such as "3 done, 1 failed"."""
    counts = Counter(job.state for job in jobs)
    return ", ".join(f"{count} {state}" for state, count in counts.items())


def print_results(jobs: Sequence[JobResult]) -> None:
    """Print a row for each job, and below them one for each setting of a grid, with the best first."""
    if len(jobs) > _MOST_ROWS:  # Those that need attention are then the ones to show.
        jobs = sorted(jobs, key=lambda job: (job.state == "waiting", job.has_succeeded))
    _print_rows(("job", "outcome", "time", "steps", "steps/s", "reward"), [_job_row(job) for job in jobs])
    settings = ranked_settings(jobs)
    if len(jobs) > 1 and any(setting.figures("reward") for setting in settings):
        headings = (*settings[0].params, "seeds that succeeded", "mean reward", "standard deviation", "time")
        _print_rows(headings, [_setting_row(setting) for setting in settings])


def _print_rows(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    print_table(headings, rows[:_MOST_ROWS])
    if len(rows) > _MOST_ROWS:
        print_line(f"and {len(rows) - _MOST_ROWS:,} more")
    print_line()


def _job_row(job: JobResult) -> list[str]:
    return [
        job.name,
        job.state + (f" (attempt {job.attempts})" if job.attempts > 1 else ""),
        "" if job.duration_s is None else show_duration(job.duration_s),
        "" if job.steps is None else f"{job.steps:,.0f}",
        "" if job.steps_per_s is None else format_rate(job.steps_per_s),
        "" if job.reward is None else f"{job.reward:.4g}",
    ]


def _setting_row(setting: Setting) -> list[str]:
    rewards = setting.figures("reward")
    durations_s = setting.figures("duration_s")
    return [
        *setting.params.values(),
        f"{sum(job.has_succeeded for job in setting.jobs)} of {len(setting.jobs)}",
        f"{statistics.mean(rewards):.4g}" if rewards else "",
        f"{statistics.stdev(rewards):.2g}" if len(rewards) > 1 else "",
        show_duration(statistics.fmean(durations_s)) if durations_s else "",
    ]
