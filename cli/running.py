"""Define `rlsched run`, which runs a sweep on this machine."""

import gc
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from rlsched.common.errors import InputError

from .following import read_sweep_status, show_sweep
from .options import (
    DEFAULT_FOLDER,
    AsJson,
    Grid,
    JobCommand,
    ModelFile,
    ReportFile,
    StepsRegex,
    SweepFolder,
    check_report,
    folder_option,
    load_model,
    parse_memory,
)
from .terminal import print_json, print_line, print_notice

if TYPE_CHECKING:
    from rlsched.sweep.job import SweepJob
    from rlsched.sweep.options import RunOptions
    from rlsched.sweep.specs import Sweep

    from .detaching import Detachment

_PACKING_NOTE = "Jobs are packed by the CPU that they are measured to use, and not by their CPU requests."


def run(
    command: JobCommand = None,
    grid: Grid = None,
    files: Annotated[
        list[Path] | None,
        Option(
            "--filename",
            "-f",
            metavar="FILE",
            help="A file with one command on each line, or with Pods, Jobs and JobProfiles.",
        ),
    ] = None,
    tune: Annotated[
        bool,
        Option("--tune/--no-tune", help="Set each job's number of threads, unless you have set it yourself."),
    ] = True,
    folder: SweepFolder = DEFAULT_FOLDER,
    detach: Annotated[bool, Option("--detach", help="Run the sweep in the background.")] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Say how many would run at once, and for how long, and run nothing.")
    ] = False,
    again: Annotated[bool, Option("--again", help="Run all jobs afresh, even those that are done.")] = False,
    retries: Annotated[
        int, Option(metavar="N", min=0, help="How many more times to try a job that fails.")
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
    """Run a sweep on this machine, with as many jobs at once as really fit.

    If a sweep is running in the folder, the jobs are added to it.
    """
    from rlsched.profiler.system.machine import require_linux

    from .detaching import Detachment

    require_linux()
    detach &= not dry_run
    detachment = Detachment.fork() if detach else None  # before any library has started a thread
    if detach and detachment is None:
        _say_it_has_begun(folder, as_json)
        return

    gc.disable()  # Imports leave no garbage, and take a fifth longer if it is looked for.
    from rlsched.sweep.adding import hand_over
    from rlsched.sweep.folder import Folder
    from rlsched.sweep.options import RunOptions
    from rlsched.sweep.specs import check_programs, read_sweep

    sweep = read_sweep(files or [], steps_regex, command or (), grid or ())
    check_programs(sweep)
    memory_bytes = None if memory is None else parse_memory(memory)
    options = RunOptions(
        folder, tune, again, retries, memory_bytes, hang_timeout, load_model(model) if model else None
    )
    check_report(report, files or [])
    if dry_run:
        _import_predictor()
        from rlsched.sweep.dry_run import forecast

        from .sweep_results import print_forecast

        print_forecast(forecast(sweep, options), as_json)
        return
    if (again or report) and Folder(folder).is_in_use:
        raise InputError(f"{folder}: another `rlsched run` is using it, so --again and --report cannot apply")
    if hand_over(sweep, Folder(folder)):
        _follow_added_jobs(sweep, folder, detachment, as_json)
    else:
        _run_here(sweep, options, detachment, report, as_json)


def _import_predictor() -> None:
    """Finish the imports, and collect garbage again.

    XGBoost is imported as if scikit-learn were absent. A sweep, which needs none, starts a second sooner.
    """
    if "sklearn" not in sys.modules:
        sys.modules["sklearn"] = None  # type: ignore[assignment]
        import_module("xgboost")
        del sys.modules["sklearn"]
    import_module("rlsched.sweep.planner")
    gc.freeze()
    gc.enable()


def _run_here(
    sweep: "Sweep", options: "RunOptions", detachment: "Detachment | None", report: Path | None, as_json: bool
) -> None:
    from rlsched.sweep.other_work import OtherWork
    from rlsched.sweep.workstation import Workstation

    # Other programs' load is measured while the rest is imported.
    workstation = Workstation.detect(options.memory_bytes)
    other_work = OtherWork(workstation.node.cpus)
    other_work.claim_share(True)
    _import_predictor()

    from rlsched.common.files.disk import write_atomically
    from rlsched.scheduler.report.timeline import Timeline
    from rlsched.sweep.folder import OUTPUT_NAME, REPORT_NAME, RESULTS_NAME
    from rlsched.sweep.report import summary_of
    from rlsched.sweep.results import JobResult
    from rlsched.sweep.run import run_sweep

    from .detaching import outlive_the_terminal
    from .sweep_display import display
    from .sweep_results import print_results

    folder = options.folder
    if any(spec.pod.requests.get("cpu") for spec in sweep.specs):
        print_notice("note", _PACKING_NOTE)
    outlive_the_terminal(folder / OUTPUT_NAME)
    with display(has_table=detachment is None) as show:

        def on_tick(jobs: Sequence["SweepJob"], now_s: float) -> None:
            if detachment:
                detachment.complete(folder / OUTPUT_NAME)
            show(jobs, now_s)

        jobs, stop_signal, page = run_sweep(sweep, options, workstation, other_work, on_tick)
    results = [JobResult.of(job) for job in jobs]
    try:
        if as_json:
            documents = [result.model_dump() for result in results]
            print_json({"makespan_s": round(Timeline("rlsched", jobs).makespan_s, 3), "jobs": documents})
        else:
            print_results(results)
            print_line(f"{summary_of(jobs)} {folder} has {RESULTS_NAME}, {REPORT_NAME} and the logs.")
        _explain_failures(jobs)
    finally:  # whoever reads the output may have gone
        if report:
            write_atomically(report, page)
    if stop_signal:
        print_notice("stopped", "the same command goes on with the jobs that have not finished")
        raise Exit(128 + stop_signal)
    raise Exit(0 if all(result.has_succeeded for result in results) else 1)


def _follow_added_jobs(sweep: "Sweep", folder: Path, detachment: "Detachment | None", as_json: bool) -> None:
    gc.enable()
    from rlsched.sweep.adding import wait_for_results
    from rlsched.sweep.folder import OUTPUT_NAME, Folder

    from .sweep_results import print_results

    print_notice(
        "added", f"the jobs have joined the sweep in {folder}, under its options. `rlsched stop` ends it all."
    )
    if detachment:
        detachment.complete(folder / OUTPUT_NAME)
        return
    results = wait_for_results(sweep.specs, Folder(folder))
    if as_json:
        makespan_s = max(result.finished_s or 0.0 for result in results)
        print_json({"makespan_s": makespan_s, "jobs": [result.model_dump() for result in results]})
    else:
        print_results(results)
    for result in results:
        if result.cause:
            print_notice(result.state, f"{result.name}: {result.cause}; see {result.log}")
    raise Exit(0 if all(result.has_succeeded for result in results) else 1)


def _say_it_has_begun(folder: Path, as_json: bool) -> None:
    if as_json:
        show_sweep(read_sweep_status(folder, None), folder, as_json=True)
    else:
        where = folder_option(folder)
        print_line(
            f"The sweep has begun. `rlsched status{where}` shows it, and `rlsched stop{where}` ends it."
        )


def _explain_failures(jobs: Sequence["SweepJob"]) -> None:
    """Print the cause of each failure, with the end of the job's output."""
    for job in jobs:
        if job.state in ("failed", "hung", "never fits"):
            message = f"{job.name}: {job.cause}"
            if job.last_lines:
                message += "\n    ".join([f"; see {job.log_path}", *job.last_lines])
            print_notice(job.state, message)
