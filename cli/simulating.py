"""`simulate`."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from .options import AsJson, ModelFile, ReportFile, SettingsFile, check_report, load_model
from .terminal import complain, print_json, print_table, progress_bar, say

_NAMED = 5  # jobs that never fit


def simulate(
    trace: Annotated[Path, Option(metavar="FILE", help="A CSV file with a row for each job.")],
    clusters: Annotated[
        list[Path], Option("--cluster", metavar="FILE", help="Nodes, JobProfiles, and pods that stay.")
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
    from rlsched.scheduler.report.timeline import FIGURES
    from rlsched.scheduler.simulation import study

    check_report(report, [trace, *clusters, *(corpora or [])])
    with progress_bar() as on_progress:
        found = study.simulate(
            trace, clusters, corpora or [], policies or [], load_model(model), settings, on_progress
        )
    unplaced = [each for each in found.timelines[0].passages if each.state != "done"]
    if as_json:
        rows = [
            {"policy": each.policy, **{figure.key: figure.of(each) for figure in FIGURES}}
            | {"inferred_share": each.inferred_share if found.is_measured else None}
            for each in found.timelines
        ]
        speeds = "measured" if found.is_measured else "predicted"
        print_json({"speeds": speeds, "policies": rows, "never_fit": [each.name for each in unplaced]})
    else:
        figures = [figure for figure in FIGURES if any(map(figure.of, found.timelines))]
        cells = ([each.policy, *(figure.text(each) for figure in figures)] for each in found.timelines)
        print_table(["policy", *(figure.label for figure in figures)], cells)
        say(found.caveat)
    if unplaced:
        named = "; ".join(f"{each.name} ({each.cause})" for each in unplaced[:_NAMED])
        complain("warning", f"{len(unplaced):,} never fit, and are left out under every policy: {named}")
    if report:
        write_report(report, f"A replay of {trace.name}", found.caveat, found.timelines)
    raise Exit(1 if unplaced else 0)
