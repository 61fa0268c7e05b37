"""Define `rlsched simulate`, which compares policies on a trace of jobs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from .options import AsJson, ModelFile, ReportFile, SettingsFile, check_report, load_model
from .terminal import print_json, print_line, print_notice, print_table, progress_bar

if TYPE_CHECKING:
    from rlsched.scheduler.simulation.comparison import Comparison

_MAX_NAMED_JOBS = 5  # in the warning about those that never fit


def simulate(
    trace: Annotated[Path, Option(metavar="FILE", help="A CSV file with a row for each job.")],
    clusters: Annotated[
        list[Path],
        Option(
            "--cluster", metavar="FILE", help="The nodes, the JobProfiles, and any pods that run throughout."
        ),
    ],
    corpora: Annotated[
        list[Path] | None,
        Option("--corpus", metavar="FILE", help="The jobs' measured speeds.", show_default="predicted ones"),
    ] = None,
    policies: Annotated[
        list[str] | None,
        Option(
            "--policy",
            metavar="NAME",
            help="rlsched, spread, binpack, load-aware, exclusive or oracle.",
            show_default="all that apply",
        ),
    ] = None,
    model: ModelFile = None,
    settings: SettingsFile = None,
    report: ReportFile = None,
    as_json: AsJson = False,
) -> None:
    """Replay a trace of jobs on a cluster, and compare policies."""
    from rlsched.scheduler.report.page import write_report
    from rlsched.scheduler.simulation.comparison import simulate as compare_policies

    corpora = corpora or []
    check_report(report, [trace, *clusters, *corpora])
    with progress_bar() as on_progress:
        comparison = compare_policies(
            trace, clusters, corpora, policies or [], load_model(model), settings, on_progress
        )
    if as_json:
        print_json(_as_json(comparison))
    else:
        _print_figures(comparison)
    never_fit = comparison.never_fit
    if never_fit:
        named = "; ".join(f"{job.name} ({job.cause})" for job in never_fit[:_MAX_NAMED_JOBS])
        print_notice("warning", f"{len(never_fit):,} never fit, and are left out under every policy: {named}")
    if report:
        write_report(report, f"A replay of {trace.name}", comparison.caveat, comparison.timelines)
    raise Exit(1 if never_fit else 0)


def _as_json(comparison: "Comparison") -> dict[str, object]:
    from rlsched.scheduler.report.timeline import FIGURES

    policies = [
        {
            "policy": timeline.policy,
            **{figure.key: figure.value(timeline) for figure in FIGURES},
            "inferred_share": timeline.inferred_share if comparison.is_measured else None,
        }
        for timeline in comparison.timelines
    ]
    return {
        "speeds": "measured" if comparison.is_measured else "predicted",
        "policies": policies,
        "never_fit": [job.name for job in comparison.never_fit],
    }


def _print_figures(comparison: "Comparison") -> None:
    from rlsched.scheduler.report.timeline import figures_to_show

    figures = figures_to_show(comparison.timelines)
    rows = [
        [timeline.policy, *(figure.text(timeline) for figure in figures)] for timeline in comparison.timelines
    ]
    print_table(["policy", *(figure.label for figure in figures)], rows)
    print_line(comparison.caveat)
