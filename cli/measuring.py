"""The command `profile` runs a job and measures it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from rlsched.common.errors import InputError, JobError
from rlsched.common.files.disk import STANDARD_STREAM, check_writable

from .options import JobCommand, Kubeconfig, LogFile, Pid, StartupTimeout, StepsRegex, check_command_or_pid
from .profiles import ProfileName, profile_name, save_and_print
from .terminal import print_notice, progress_bar

if TYPE_CHECKING:
    from rlsched.profiler.remote.pods import ProfilingOptions


def profile(
    command: JobCommand = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="The file to write the profile to.")
    ] = None,
    name: ProfileName = None,
    steps_regex: StepsRegex = None,
    duration: Annotated[
        float, Option(metavar="SECONDS", help="How long to watch the job, from its first report of steps.")
    ] = 60,
    startup_timeout: StartupTimeout = None,
    no_restart: Annotated[
        bool,
        Option(
            "--no-restart",
            help="Start the job only once, and skip the tests of its threads and of sharing its GPU.",
        ),
    ] = False,
    role: Annotated[
        Literal["learner", "actor"] | None,
        Option(help="Its role in a distributed job, learner or actor. Its network traffic is then measured."),
    ] = None,
    pid: Pid = None,
    log: LogFile = None,
    files: Annotated[
        list[Path] | None,
        Option("--filename", "-f", metavar="FILE", help="Pods or Jobs, to profile on the cluster instead."),
    ] = None,
    kubeconfig: Kubeconfig = None,
    image: Annotated[
        str | None, Option(help="rlsched's own image, for -f.", show_default="that of the installed chart")
    ] = None,
) -> None:
    """Measure a job for about a minute, and write its JobProfile."""
    from rlsched.profiler.jobs.job import Command
    from rlsched.profiler.measuring.measure import profile_command, profile_process

    if output:
        check_writable(output)
    if files:
        if command or pid is not None or log or role:
            raise InputError("with -f, the file says what to run: give no command, --pid, --log or --role")
        from rlsched.profiler.remote.pods import ProfilingOptions

        order = ProfilingOptions(name, steps_regex, duration, startup_timeout, not no_restart)
        _profile_on_cluster(files, kubeconfig, image, order, output)
        return
    check_command_or_pid(command, pid, log)
    if kubeconfig or image:
        raise InputError("--kubeconfig and --image are for profiling on a cluster, with -f")
    if output is None:
        raise InputError("--output: missing: say where to write the profile, as in `-o job.yaml`")
    name = profile_name(output, name)
    with progress_bar() as on_progress:
        if pid is None:
            job = Command(name, tuple(command or ()), steps_regex)
            result = profile_command(job, duration, startup_timeout, not no_restart, on_progress, role)
        else:
            result = profile_process(
                pid, name, steps_regex, log, duration, startup_timeout, on_progress, role
            )
    save_and_print([result], output)


def _profile_on_cluster(
    files: list[Path],
    kubeconfig: Path | None,
    image: str | None,
    order: "ProfilingOptions",
    output: Path | None,
) -> None:
    """Profile the manifests' jobs in pods. Every profile taken is reported, even if another job failed."""
    from rlsched.profiler.remote.profiling import profile_on_cluster

    with progress_bar() as on_progress:
        outcome = profile_on_cluster(files, kubeconfig, image, order, on_progress)
    if output is None and len(outcome.stored) < len(outcome.profiles):
        output = STANDARD_STREAM  # the cluster refused a profile, and minutes of measuring must not be lost
    if outcome.profiles:
        save_and_print(outcome.profiles, output)
    for stored in outcome.stored:
        print_notice("stored", f"JobProfile {stored}")
    if outcome.failures:
        raise JobError("\n".join(outcome.failures))
