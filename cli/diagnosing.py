"""The commands for a slow job: `doctor` and `tune`."""

import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from rlsched.profiler.errors import InputError

from .options import AsJson, JobCommand, LogFile, Pid, StartupTimeout, StepsRegex, check_subject
from .terminal import complain, print_json, progress_bar, say, steps_per_s


def doctor(
    command: JobCommand = None,
    steps_regex: StepsRegex = None,
    duration: Annotated[float, Option(metavar="SECONDS", help="Counted from the first step count.")] = 30,
    startup_timeout: StartupTimeout = None,
    against: Annotated[
        Path | None, Option(metavar="FILE", help="An earlier profile of this job, to compare it with.")
    ] = None,
    pid: Pid = None,
    log: LogFile = None,
    as_json: AsJson = False,
) -> None:
    """Say why a job is slow, and what to do about it."""
    from rlsched.profiler import read_profiles
    from rlsched.profiler.doctor.diagnose import diagnose
    from rlsched.profiler.job import Command

    check_subject(command, pid, log)
    earlier = read_profiles(against) if against else []
    if len(earlier) > 1:
        raise InputError(f"{against}: holds {len(earlier)} profiles; give a file with only this job's")
    subject = (
        Command("the job", tuple(command or ()), steps_regex) if pid is None else (pid, steps_regex, log)
    )
    with progress_bar() as on_progress:
        diagnosis = diagnose(subject, duration, startup_timeout, next(iter(earlier), None), on_progress)
    if as_json:
        print_json(asdict(diagnosis))
        return
    for unknown in diagnosis.unknown:
        complain("note", unknown)
    for finding in diagnosis.findings:
        say(finding.code + (f" (likely gain: {finding.gain:g} times)" if finding.gain else ""))
        for label, text in (("Evidence", finding.evidence), ("Remedy", finding.remedy)):
            say(textwrap.fill(f"{label}: {text}", 100, initial_indent="  ", subsequent_indent="    "))
        say()
    speed = f"{steps_per_s(diagnosis.steps_per_s)} steps/s" if diagnosis.steps_per_s else "an unknown speed"
    verdict = "" if diagnosis.findings else "No finding. "
    say(f"{verdict}It ran at {speed} on {diagnosis.cpu_cores:.2f} cores.")
