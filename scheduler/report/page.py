"""Write the report that compares the timelines of policies."""

import heapq
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from rlsched.common.files.disk import write_atomically
from rlsched.common.formatting import show_duration

from . import charts
from .markup import collapsible, element, legend, page, table
from .timeline import JobHistory, Timeline, figures_to_show

_MAX_ROWS = 500
JOB_COLOURS = {charts.BLUE: "finished", charts.ORANGE: "fell below its floor", charts.RED: "did not finish"}


def write_report(path: Path, title: str, caveat: str, timelines: Sequence[Timeline]) -> None:
    """Write the page for one policy's timeline, or for several side by side. `caveat` stands at its top."""
    sections = [
        *_figures_section(timelines),
        *_nodes_section(timelines),
        *_accuracy_section(timelines),
        *_waits_section(timelines),
    ]
    write_atomically(path, page(title, caveat, sections))


def _figures_section(timelines: Sequence[Timeline]) -> Iterator[str]:
    figures = figures_to_show(timelines)
    if len(timelines) == 1:
        row = [figure.text(timelines[0]) for figure in figures]
        yield table([figure.label for figure in figures], [row])
        return
    yield element("h2", "The policies side by side")
    for figure in figures:
        arrow = "↑" if figure.more_is_better else "↓"
        bars = [
            charts.Bar(timeline.policy, figure.value(timeline) or 0.0, figure.text(timeline))
            for timeline in timelines
        ]
        yield charts.bar_chart(f"{figure.label} {arrow}", bars)
    yield element("p", "Each arrow points the way that is better.")


def _nodes_section(timelines: Sequence[Timeline]) -> Iterator[str]:
    yield element("h2", "Jobs on nodes")
    yield legend(JOB_COLOURS)
    end_s = max(timeline.makespan_s for timeline in timelines)
    for index, timeline in enumerate(timelines):
        content, drawn = charts.gantt_chart(timeline.jobs, end_s)
        ran = sum(job.finished_s is not None for job in timeline.jobs)
        if drawn < ran:
            content += element("p", f"The first {drawn:,} of {ran:,} jobs on the busiest nodes.")
        yield collapsible(timeline.policy, content, is_open=index < 2)


def _accuracy_section(timelines: Sequence[Timeline]) -> Iterator[str]:
    jobs = []
    errors = []
    for timeline in timelines:
        for job in timeline.jobs:
            if job.predicted_retention is not None and job.observed_retention is not None:
                jobs.append(job)
                errors.append(abs(job.predicted_retention - job.observed_retention))
    if not jobs:
        return
    error = statistics.fmean(errors)
    yield element("h2", "Predicted against observed speed")
    yield element(
        "p", f"As a share of each job's speed alone. The mean error of {len(jobs):,} is {error:.3f}."
    )
    yield charts.retention_scatter(jobs)


def _waits_section(timelines: Sequence[Timeline]) -> Iterator[str]:
    yield element("h2", "Why jobs waited")
    for index, timeline in enumerate(timelines):
        yield collapsible(timeline.policy, wait_tables(timeline.jobs), is_open=index == 0)


def wait_tables(jobs: Sequence[JobHistory]) -> str:
    """Return a table of the total wait for each reason, and one of the jobs that failed or waited longest."""
    notable = [job for job in jobs if job.waited_s or job.cause]
    if not notable:
        return element("p", "No job waited.")
    totals_s: defaultdict[str, float] = defaultdict(float)
    for job in notable:
        for reason, seconds in job.waited_s.items():
            totals_s[reason] += seconds
    html = table(["reason", "all jobs together"], _longest_first(totals_s).items())
    shown = heapq.nlargest(_MAX_ROWS, notable, key=lambda job: (bool(job.cause), sum(job.waited_s.values())))
    if len(shown) < len(notable):
        html += element("p", f"The {len(shown)} longest of {len(notable):,}.")
    return html + table(["job", "outcome", "waited"], map(_wait_row, shown))


def _longest_first(waited_s: dict[str, float]) -> dict[str, str]:
    """Return the waits by reason, formatted and in falling order."""
    reasons = sorted(waited_s, key=lambda reason: -waited_s[reason])
    return {reason: show_duration(waited_s[reason]) for reason in reasons}


def _wait_row(job: JobHistory) -> list[str]:
    outcome = f"{job.state}: {job.cause}" if job.cause else job.state
    waits = "; ".join(f"{duration}: {reason}" for reason, duration in _longest_first(job.waited_s).items())
    return [job.name, outcome, waits]
