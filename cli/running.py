"""Define `rlsched run`, which runs a sweep on this machine."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from .options import AsJson, JobCommand, ModelFile, ReportFile, StepsRegex, check_report, load_model
from .terminal import print_json, print_line, print_notice

if TYPE_CHECKING:
    from rlsched.sweep.job import SweepJob

_PACKING_NOTE = "Jobs are packed by the CPU that they are measured to use, and not by their CPU requests."


def run(
    command: JobCommand = None,
    grid: Annotated[
        list[str] | None,
        Option(
            "--grid",
            metavar="NAME=VALUES",
            help="Run COMMAND with each value, such as a,b,c or 1..5, in place of {NAME}. May be repeated.",
        ),
    ] = None,
    files: Annotated[
        list[Path] | None,
        Option(
            "--filename", "-f", metavar="FILE", help="Pods, Jobs and JobProfiles, or a command to a line."
        ),
    ] = None,
    tune: Annotated[
        bool, Option("--tune", help="Set the jobs' thread counts and wait policy, or their CPUs.")
    ] = False,
    folder: Annotated[
        Path,
        Option("--folder", metavar="FOLDER", help="For logs, profiles, and the record of finished jobs."),
    ] = Path("rlsched-run"),
    again: Annotated[bool, Option("--again", help="Run and profile finished jobs too.")] = False,
    retries: Annotated[
        int, Option(metavar="N", min=0, help="Run a job that fails up to so many more times.")
    ] = 0,
    hang_timeout: Annotated[
        float, Option(metavar="SECONDS", help="End a job that uses no CPU and prints nothing for this long.")
    ] = 600,
    steps_regex: StepsRegex = None,
    model: ModelFile = None,
    report: ReportFile = None,
    as_json: AsJson = False,
) -> None:
    """Run a sweep on this machine, with as many jobs at once as suit each other."""
    from rlsched.common.formatting import show_duration
    from rlsched.scheduler.report.page import write_report
    from rlsched.scheduler.report.timeline import Timeline
    from rlsched.sweep.folder import RESULTS_NAME
    from rlsched.sweep.results import JobResult
    from rlsched.sweep.runner import RunOptions, run_sweep
    from rlsched.sweep.specs import read_sweep

    from .sweep_display import count_states, display
    from .sweep_results import print_results

    sweep = read_sweep(files or [], steps_regex, command or (), grid or ())
    options = RunOptions(folder, tune, again, retries, hang_timeout, load_model(model))
    check_report(report, files or [])
    print_notice("note", _PACKING_NOTE)
    with display() as on_tick:
        jobs, stop_signal = run_sweep(sweep, options, on_tick)
    timeline = Timeline("rlsched", jobs)
    summary = f"{count_states(jobs)}, in {show_duration(timeline.makespan_s)}."
    results = [JobResult.of(job) for job in jobs]
    if as_json:
        documents = [result.model_dump() for result in results]
        print_json({"makespan_s": round(timeline.makespan_s, 3), "jobs": documents})
    else:
        print_results(results)
        print_line(f"{summary} The results are in {folder / RESULTS_NAME}, and the logs in {folder / 'logs'}")
    _explain_failures(jobs)
    if report:
        write_report(report, "A sweep on this machine", f"{summary} {_PACKING_NOTE}", [timeline])
    if stop_signal:
        print_notice("stopped", "the same command goes on with the jobs that have not finished")
        raise Exit(128 + stop_signal)
    raise Exit(0 if all(job.state in ("done", "skipped") for job in jobs) else 1)


def _explain_failures(jobs: Sequence["SweepJob"]) -> None:
    """Print the cause of each failure, with the end of the job's output."""
    for job in jobs:
        if job.state in ("failed", "hung", "never fits"):
            message = f"{job.name}: {job.cause}"
            if job.last_lines:
                message += "\n    ".join([f"; see {job.log_path}", *job.last_lines])
            print_notice(job.state, message)
