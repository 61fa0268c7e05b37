"""Define `rlsched run`, which runs a sweep on this machine, and `status` and `stop`, which follow it."""

import shlex
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from rlsched.common.errors import JobError

from .options import (
    AsJson,
    JobCommand,
    ModelFile,
    ReportFile,
    StepsRegex,
    check_report,
    load_model,
    parse_memory,
)
from .terminal import print_json, print_line, print_notice

if TYPE_CHECKING:
    from rlsched.sweep.job import SweepJob

_PACKING_NOTE = "Jobs are packed by the CPU that they are measured to use, and not by their CPU requests."
_DEFAULT_FOLDER = Path("rlsched-run")
_STOP_PATIENCE_S = 60

SweepFolder = Annotated[
    Path, Option("--folder", metavar="FOLDER", help="Where the sweep keeps its results, logs and profiles.")
]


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
    folder: SweepFolder = _DEFAULT_FOLDER,
    detach: Annotated[bool, Option("--detach", help="Return once it has begun, and let it go on.")] = False,
    again: Annotated[bool, Option("--again", help="Run and profile finished jobs too.")] = False,
    retries: Annotated[
        int, Option(metavar="N", min=0, help="Run a job that fails up to so many more times.")
    ] = 0,
    memory: Annotated[
        str | None,
        Option(metavar="QUANTITY", help="The most that the jobs may use together. By default, what is free."),
    ] = None,
    hang_timeout: Annotated[
        float, Option(metavar="SECONDS", help="End a job that uses no CPU and prints nothing for this long.")
    ] = 600,
    steps_regex: StepsRegex = None,
    model: ModelFile = None,
    report: ReportFile = None,
    as_json: AsJson = False,
) -> None:
    """Run a sweep on this machine, with as many jobs at once as suit each other."""
    from rlsched.profiler.system.machine import require_linux

    from .detaching import Detachment, outlive_the_terminal

    require_linux()
    detachment = Detachment.fork() if detach else None  # before any library has started a thread
    if detach and detachment is None:
        _say_it_has_begun(folder, as_json)
        return

    from rlsched.common.formatting import show_duration
    from rlsched.scheduler.report.page import write_report
    from rlsched.scheduler.report.timeline import Timeline
    from rlsched.sweep.folder import OUTPUT_NAME, RESULTS_NAME
    from rlsched.sweep.results import JobResult
    from rlsched.sweep.run import run_sweep
    from rlsched.sweep.runner import RunOptions
    from rlsched.sweep.specs import read_sweep

    from .sweep_display import display
    from .sweep_results import count_states, print_results

    sweep = read_sweep(files or [], steps_regex, command or (), grid or ())
    memory_bytes = None if memory is None else parse_memory(memory)
    options = RunOptions(folder, tune, again, retries, memory_bytes, hang_timeout, load_model(model))
    check_report(report, files or [])
    print_notice("note", _PACKING_NOTE)
    outlive_the_terminal(folder / OUTPUT_NAME)
    with display(has_table=not detach) as show:

        def on_tick(jobs: Sequence["SweepJob"], now_s: float) -> None:
            if detachment:
                detachment.complete(folder / OUTPUT_NAME)
            show(jobs, now_s)

        jobs, stop_signal = run_sweep(sweep, options, on_tick)
    timeline = Timeline("rlsched", jobs)
    summary = f"{count_states(jobs)}, in {show_duration(timeline.makespan_s)}."
    results = [JobResult.of(job) for job in jobs]
    try:
        if as_json:
            documents = [result.model_dump() for result in results]
            print_json({"makespan_s": round(timeline.makespan_s, 3), "jobs": documents})
        else:
            print_results(results)
            print_line(
                f"{summary} The results are in {folder / RESULTS_NAME}, and the logs in {folder / 'logs'}"
            )
        _explain_failures(jobs)
    finally:  # whoever reads the output may have gone
        if report:
            write_report(report, "A sweep on this machine", f"{summary} {_PACKING_NOTE}", [timeline])
    if stop_signal:
        print_notice("stopped", "the same command goes on with the jobs that have not finished")
        raise Exit(128 + stop_signal)
    raise Exit(0 if all(job.state in ("done", "skipped") for job in jobs) else 1)


def _say_it_has_begun(folder: Path, as_json: bool) -> None:
    if as_json:
        status(folder, as_json=True)
    else:
        where = "" if folder == _DEFAULT_FOLDER else f" --folder {shlex.quote(str(folder))}"
        print_line(
            f"The sweep has begun. `rlsched status{where}` shows it, and `rlsched stop{where}` ends it."
        )


def status(folder: SweepFolder = _DEFAULT_FOLDER, as_json: AsJson = False) -> None:
    """Show a sweep that runs or has ended, with an estimate of the time left."""
    from rlsched.common.formatting import show_duration
    from rlsched.sweep.status import read_status

    from .sweep_results import count_states, print_results

    found = read_status(folder)
    if as_json:
        print_json(found.model_dump(exclude={"version"}))
        return
    print_results(found.jobs)
    if not found.running:
        outlook = "The sweep is not running."
    elif found.eta_s is None:
        outlook = "The time left is not known yet."
    else:
        outlook = f"About {show_duration(found.eta_s)} is left."
    print_line(f"{count_states(found.jobs)}. {outlook}")


def stop(folder: SweepFolder = _DEFAULT_FOLDER) -> None:
    """Stop a sweep, as Ctrl-C does. The same `run` then goes on with the jobs that have not finished."""
    from rlsched.sweep.folder import Folder
    from rlsched.sweep.status import read_status

    sweep = Folder(folder)
    if not sweep.is_in_use:
        read_status(folder)  # which refuses a folder that is no sweep's
        print_line("The sweep is not running.")
        return
    sweep.ask_to_stop()
    give_up_at = time.monotonic() + _STOP_PATIENCE_S
    while sweep.is_in_use:
        if time.monotonic() > give_up_at:
            raise JobError(
                f"{folder}: the sweep was asked to stop, and still runs after {_STOP_PATIENCE_S} s"
            )
        time.sleep(0.1)
    print_line("The sweep has stopped.")


def _explain_failures(jobs: Sequence["SweepJob"]) -> None:
    """Print the cause of each failure, with the end of the job's output."""
    for job in jobs:
        if job.state in ("failed", "hung", "never fits"):
            message = f"{job.name}: {job.cause}"
            if job.last_lines:
                message += "\n    ".join([f"; see {job.log_path}", *job.last_lines])
            print_notice(job.state, message)
