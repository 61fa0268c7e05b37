"""The commands `doctor` and `tune` explain a slow job, and find better thread settings for it."""

import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from rlsched.common.errors import InputError
from rlsched.common.formatting import show_rate

from .options import AsJson, JobCommand, LogFile, Pid, StartupTimeout, StepsRegex, check_command_or_pid
from .terminal import print_json, print_line, print_notice, progress_bar

if TYPE_CHECKING:
    from rlsched.profiler import JobProfile
    from rlsched.profiler.doctor.finding import Diagnosis
    from rlsched.profiler.measuring.tuning import Tuning


def doctor(
    command: JobCommand = None,
    steps_regex: StepsRegex = None,
    duration: Annotated[
        float, Option(metavar="SECONDS", help="How long to watch the job, from its first report of steps.")
    ] = 30,
    startup_timeout: StartupTimeout = None,
    against: Annotated[
        Path | None, Option(metavar="FILE", help="An earlier profile of this job, to compare it with.")
    ] = None,
    pid: Pid = None,
    log: LogFile = None,
    as_json: AsJson = False,
) -> None:
    """Say why a job is slow, and what to do about it."""
    from rlsched.profiler.doctor.diagnose import diagnose
    from rlsched.profiler.jobs.job import Command

    check_command_or_pid(command, pid, log)
    baseline = _read_baseline(against) if against else None
    subject = (
        Command("the job", tuple(command or ()), steps_regex) if pid is None else (pid, steps_regex, log)
    )
    with progress_bar() as on_progress:
        diagnosis = diagnose(subject, duration, startup_timeout, baseline, on_progress)
    if as_json:
        print_json(asdict(diagnosis))
    else:
        _print_diagnosis(diagnosis)


def _read_baseline(path: Path) -> "JobProfile":
    """Return the one profile in the file that `--against` names."""
    from rlsched.profiler import read_profiles

    profiles = read_profiles(path)
    if len(profiles) > 1:
        raise InputError(f"{path}: holds {len(profiles)} profiles; give a file with only this job's")
    return profiles[0]


def _print_diagnosis(diagnosis: "Diagnosis") -> None:
    for note in diagnosis.notes:
        print_notice("note", note)
    for finding in diagnosis.findings:
        gain = f" (likely gain: {finding.gain:g} times)" if finding.gain else ""
        print_line(finding.code + gain)
        for paragraph in (f"Evidence: {finding.evidence}", f"Remedy: {finding.remedy}"):
            print_line(textwrap.fill(paragraph, 100, initial_indent="  ", subsequent_indent="    "))
        print_line()
    speed = f"{show_rate(diagnosis.steps_per_s)} steps/s" if diagnosis.steps_per_s else "an unknown speed"
    verdict = "" if diagnosis.findings else "No finding. "
    print_line(f"{verdict}It ran at {speed} on {diagnosis.cpu_cores:.2f} cores.")


def tune(
    command: JobCommand = None,
    files: Annotated[
        list[Path] | None,
        Option("--filename", "-f", metavar="FILE", help="A Pod or Job, whose command is run here instead."),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write the patch here too.")
    ] = None,
    container: Annotated[str, Option(help="The container's name in the patch, for a command.")] = "main",
    steps_regex: StepsRegex = None,
    duration: Annotated[float, Option(metavar="SECONDS", help="The length of each trial.")] = 20,
    startup_timeout: StartupTimeout = None,
    as_json: AsJson = False,
) -> None:
    """Find a job's best thread settings and requests, and print them as a patch for its pod."""
    from rlsched.common.files.disk import check_writable, write_atomically
    from rlsched.common.files.yaml_dialect import to_yaml
    from rlsched.common.objects.schemas import Container
    from rlsched.profiler.jobs.job import Command
    from rlsched.profiler.measuring import tuning
    from rlsched.profiler.measuring.tuning_patch import Target, patch_for, read_target

    if bool(command) == bool(files):
        raise InputError("give either a command after --, as in `-- python train.py`, or -f FILE")
    if files:
        job, target = read_target(files, steps_regex)
    else:
        job = Command("the job", tuple(command or ()), steps_regex)
        target = Target(Container(name=container))
    if output:
        check_writable(output)
        manifests = [file for file in files or () if file.exists()]
        if output.exists() and any(output.samefile(file) for file in manifests):
            raise InputError(f"{output}: is the manifest itself; write the patch to another file")
    with progress_bar() as on_progress:
        result = tuning.tune(job, duration, startup_timeout, on_progress)
    patch = patch_for(result.best, target)
    if as_json:
        print_json({"patch": patch, **_trials_as_json(result)})
    else:
        _print_trials(result)
        print(to_yaml(patch), end="")
    if output:
        write_atomically(output, to_yaml(patch).encode())


def _trials_as_json(result: "Tuning") -> dict[str, object]:
    trials = [
        {
            "env": trial.env,
            "threads": trial.threads,
            "cpu_cores": trial.cpu_cores,
            "alone_steps_per_s": trial.alone_steps_per_s,
            "pressed_steps_per_s": trial.pressed_steps_per_s,
            "chosen": trial is result.best,
        }
        for trial in result.trials
    ]
    return {
        "gain_alone": round(result.gain_alone, 2),
        "gain_pressed": round(result.gain_pressed, 2),
        "trials": trials,
        "notes": result.notes,
    }


def _print_trials(result: "Tuning") -> None:
    """Print the trials as YAML comments, so that all of standard output is a valid patch."""
    lines = [f"{'setting':<44}{'cores':>6}{'alone':>10}{'contended':>10}  (steps/s)"]
    for trial in result.trials:
        alone = show_rate(trial.alone_steps_per_s)
        contended = show_rate(trial.pressed_steps_per_s)
        chosen = "  <- chosen" if trial is result.best else ""
        lines.append(f"{trial.label:<44}{trial.cpu_cores:>6.2f}{alone:>10}{contended:>10}{chosen}")
    if result.best.env:
        lines.append(
            f"It is then {result.gain_alone:.2g} times as fast alone, and {result.gain_pressed:.3g} times"
            " beside a busy neighbour."
        )
        if "OMP_NUM_THREADS" in result.best.env:
            lines.append("Another thread count can change seeded results.")
    else:
        lines.append("Its thread settings are as good as any that were tried.")
    for line in (*lines, *result.notes):
        print_line(f"# {line}")
