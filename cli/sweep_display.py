"""Show a sweep as it runs: a live table on a terminal, and elsewhere a line for each change."""

import math
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from rlsched.common.formatting import show_duration, show_rate
from rlsched.scheduler.report.timeline import UNFINISHED
from rlsched.sweep.job import SweepJob
from rlsched.sweep.results import count_states
from rlsched.sweep.runner import OnTick

from .terminal import print_notice

_REDRAW_INTERVAL_S = 1.0
_HEADINGS = ("time", "steps", "cores", "predicted", "observed", "reward")
_MAX_WAIT_REASONS = 4


@contextmanager
def display(has_table: bool) -> Iterator[OnTick]:
    """Yield the callback that shows a sweep on standard error. The live table is erased at the end."""
    live = Live(console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False)
    if has_table and sys.stderr.isatty():
        live.start()
    try:
        yield _Display(live).update
    finally:
        with suppress(OSError):
            live.stop()


class _Display:
    def __init__(self, live: Live) -> None:
        self._live = live
        self._drawn_at_s = -math.inf
        self._shown_states: dict[SweepJob, str] = {}
        self._shown_notes: set[str] = set()

    def update(self, jobs: Sequence[SweepJob], now_s: float) -> None:
        """Redraw if that is due, or if the sweep has ended."""
        if now_s < self._drawn_at_s + _REDRAW_INTERVAL_S and any(job.state in UNFINISHED for job in jobs):
            return
        self._drawn_at_s = now_s
        with suppress(OSError):  # the jobs must outlive a terminal that has gone
            self._print_state_changes(jobs)
            if not os.isatty(2):  # the terminal may have closed
                self._live.stop()
            if self._live.is_started:
                self._live.update(_screen(jobs, now_s, self._live.console.height), refresh=True)

    def _print_state_changes(self, jobs: Sequence[SweepJob]) -> None:
        for job in jobs:
            if job.state in ("skipped", self._shown_states.get(job, "waiting")):
                continue
            self._shown_states[job] = job.state
            self._print_what_was_set(job)
            is_in_table = self._live.is_started and job.state in UNFINISHED
            if not is_in_table:
                print_notice(job.state, job.name)

    def _print_what_was_set(self, job: SweepJob) -> None:
        """Say once what tuning gives to jobs."""
        given = [f"{name}={value}" for name, value in job.group.tuned_env.items()]
        if job.cpus:
            given.append("and their share of the CPUs" if given else "their share of the CPUs")
        note = f"jobs get {' '.join(given)}. --no-tune leaves them as they are."
        if given and job.attempts and note not in self._shown_notes:
            self._shown_notes.add(note)
            print_notice("tuned", note)


def _screen(jobs: Sequence[SweepJob], now_s: float, height: int) -> Group:
    """Return a table of the running jobs, above a line for each common reason to wait and a total."""
    waits = Counter(
        f"{job.state}: {job.wait_reason or 'next in line'}"
        for job in jobs
        if job.state in ("waiting", "paused")
    )
    lines = [f"{count} {wait}" for wait, count in waits.most_common(_MAX_WAIT_REASONS)]
    lines.append(f"{count_states(jobs)}, after {show_duration(now_s)}. Speeds are in steps/s.")
    table = Table(box=None, pad_edge=False, collapse_padding=True)
    table.add_column("job", overflow="ellipsis")  # the only column that a narrow terminal shortens
    for heading in _HEADINGS:
        table.add_column(heading, justify="right", no_wrap=True)
    running = [job for job in jobs if job.state == "running"]
    max_rows = max(3, height - len(lines) - 2)
    for job in running[:max_rows]:
        table.add_row(*(Text(cell, no_wrap=True) for cell in _row(job, now_s)))
    return Group(table, *(Text(line, no_wrap=True, overflow="ellipsis") for line in lines))


def _row(job: SweepJob, now_s: float) -> list[str]:
    solo_rate = job.solo_steps_per_s
    observed_rate = job.current_steps_per_s
    return [
        job.name,
        show_duration(now_s - (job.started_s or 0.0)),
        _progress(job),
        f"{job.current_cores:.2f}",
        show_rate(solo_rate * job.current_retention) if solo_rate else "",
        "" if observed_rate is None else show_rate(observed_rate),
        "" if job.reward is None else f"{job.reward:.4g}",
    ]


def _progress(job: SweepJob) -> str:
    """Return the job's steps so far, with their share of the total if the profile knows that."""
    if job.steps is None:
        return ""
    training = job.group.profile.training if job.group.profile else None
    if job.steps and training and training.total_steps:
        return f"{job.steps:,.0f} ({min(1, job.steps / training.total_steps):.0%})"
    return f"{job.steps:,.0f}"
