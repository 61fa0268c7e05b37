"""Lay out a sweep's report: which settings won, what became of each job, and how the machine was shared."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from itertools import groupby

from rlsched.common.formatting import show_duration
from rlsched.profiler.logs.rewards import CurvePoint
from rlsched.scheduler.report import charts
from rlsched.scheduler.report.markup import collapsible, element, legend, page, table
from rlsched.scheduler.report.page import JOB_COLOURS, wait_tables
from rlsched.scheduler.report.timeline import JobHistory, Timeline

from .job import SweepJob
from .params import labels_of
from .results import (
    JobResult,
    Setting,
    code_note,
    count_states,
    ranked_settings,
    reward_note,
    table_of_jobs,
    table_of_settings,
)
from .reward_chart import COLOURS, MAX_CURVES, OTHER_COLOUR, MeanCurve, mean_curve, reward_chart

_MAX_TASKS = 30
_OPEN_ROWS = 12  # The rest of a longer table is folded.
_MAX_ROWS = 2000

Curves = Mapping[str, Sequence[CurvePoint]]  # each job's rewards, by its key


def summary_of(jobs: Sequence[JobHistory]) -> str:
    """Return a sentence such as "9 done, 1 failed, in 3 min 5 s."."""
    return f"{count_states(jobs)}, in {show_duration(Timeline('rlsched', jobs).makespan_s)}."


def sweep_page(jobs: Sequence[SweepJob]) -> bytes:
    """Return the report of a sweep that has ended."""
    results = [JobResult.of(job) for job in jobs]
    curves = {job.spec.key: job.curve for job in jobs}
    sections = [*_rewards_section(results, curves), *_jobs_section(results), *_machine_section(jobs)]
    return page("A sweep on this machine", summary_of(jobs), sections)


def cluster_page(results: Sequence[JobResult], curves: Curves, histories: Sequence[JobHistory]) -> bytes:
    """Return the report of a sweep on a cluster, as it stands."""
    sections = [*_rewards_section(results, curves), *_jobs_section(results)]
    if makespan_s := Timeline("rlsched", histories).makespan_s:
        sections += [element("h2", "When each job ran"), charts.gantt_chart(histories, makespan_s).svg]
    return page("A sweep on a cluster", summary_of(histories), sections)


def _rewards_section(results: Sequence[JobResult], curve_of: Curves) -> Iterator[str]:
    yield element("h2", "Which settings won")
    if all(result.reward is None or not result.has_succeeded for result in results):
        yield element("p", "No reward was found for any job that succeeded.")
        return
    yield element(
        "p",
        "Each line is the mean of a setting's seeds that succeeded, and its band reaches one standard"
        " deviation to each side. The best final reward comes first. "
        + " ".join(filter(None, (reward_note(results), code_note(results)))),
    )
    settings = ranked_settings(results)
    with_own_names = [Setting({"job": result.name}, [result]) for result in results if not result.params]
    with_own_names.sort(
        key=lambda setting: [-reward for reward in setting.figures("reward")] or [float("inf")]
    )
    by_task = [(task, list(own)) for task, own in groupby(settings, key=lambda setting: setting.task)]
    for task, own in [*by_task[:_MAX_TASKS], ("", with_own_names)]:
        if not own:
            continue
        if task and len(by_task) > 1:
            yield element("h3", task)
        if curves := _curves_of(own, curve_of):
            has_steps = any(job.steps for setting in own for job in setting.jobs)
            yield reward_chart(curves, "steps" if has_steps else "rewards reported")
            yield _legend_of(curves)
        yield _folded_table(*table_of_settings(own))
    if len(by_task) > _MAX_TASKS:
        yield element("p", f"These are the first {_MAX_TASKS} of {len(by_task):,} environments.")


def _curves_of(settings: Sequence[Setting], curve_of: Curves) -> list[MeanCurve]:
    curves: list[MeanCurve] = []
    for setting, label in zip(settings, labels_of([setting.params for setting in settings]), strict=True):
        seeds = [curve_of[job.key] for job in setting.jobs if job.has_succeeded and curve_of[job.key]]
        if seeds and len(curves) < MAX_CURVES:
            curves.append(mean_curve(label or "all seeds", seeds))
    return curves


def _legend_of(curves: Sequence[MeanCurve]) -> str:
    meanings = {colour: curve.name for colour, curve in zip(COLOURS, curves, strict=False)}
    if len(curves) > len(COLOURS):
        meanings[OTHER_COLOUR] = f"the next {len(curves) - len(COLOURS)}"
    return legend(meanings)


def _jobs_section(results: Sequence[JobResult]) -> Iterator[str]:
    yield element("h2", "Each job")
    ordered = sorted(results, key=lambda result: (result.has_succeeded, result.state == "waiting"))
    headings, rows = table_of_jobs(ordered)
    for row, result in zip(rows, ordered, strict=True):
        if result.cause:
            row[headings.index("outcome")] += f": {result.cause}"
        row.append(result.command)
    yield _folded_table([*headings, "command"], rows)


def _folded_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    html = table(headings, rows[:_OPEN_ROWS])
    if rest := rows[_OPEN_ROWS:_MAX_ROWS]:
        html += collapsible(f"{len(rest):,} more", table(headings, rest), is_open=False)
    if len(rows) > _MAX_ROWS:
        html += element("p", f"results.csv has all {len(rows):,}.")
    return html


def _machine_section(jobs: Sequence[SweepJob]) -> Iterator[str]:
    ran = [job for job in jobs if job.attempts]
    if not ran:
        return
    yield element("h2", "When each job ran")
    for variables in dict.fromkeys(" ".join(map("=".join, job.group.tuned_env.items())) for job in ran):
        if variables:
            yield f"<p>To share the cores, jobs were given <code>{escape(variables)}</code>.</p>"
    yield legend(JOB_COLOURS)
    yield charts.gantt_chart(ran, Timeline("rlsched", jobs).makespan_s).svg
    yield collapsible("Why jobs waited", wait_tables(jobs), is_open=False)
    compared = [
        job for job in ran if job.predicted_retention is not None and job.observed_retention is not None
    ]
    if compared:
        explanation = element(
            "p",
            "Each dot is a job. At 1, it ran as fast as it would alone. For a job that was profiled in this"
            " sweep, the speed alone is itself an estimate.",
        )
        chart = charts.retention_scatter(compared)
        yield collapsible("How much the jobs slowed each other", explanation + chart, is_open=False)
