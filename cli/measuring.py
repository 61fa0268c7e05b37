"""The commands that run jobs: `profile` and `calibrate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .profiles import ProfileFile, ProfileName, deliver, name_for
from .terminal import progress_bar, say

StepsRegex = Annotated[
    str | None,
    Option(metavar="RE", help="Its first group is the running step count. Stable-Baselines3 needs none."),
]
StartupTimeout = Annotated[
    float | None,
    Option(
        metavar="SECONDS",
        help="How long to wait for the first step count, or for any later one.",
        show_default="twice the duration, and at least 40",
    ),
]


def profile(
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", help="The job, as you would start it.")],
    output: ProfileFile,
    name: ProfileName = None,
    steps_regex: StepsRegex = None,
    duration: Annotated[float, Option(metavar="SECONDS", help="Counted from the first step count.")] = 60,
    startup_timeout: StartupTimeout = None,
    restart: Annotated[
        bool, Option(help="Start the job again, to test its thread pool or to share its GPU with a copy.")
    ] = True,
) -> None:
    """Run a command for about a minute, and write its JobProfile."""
    from rlsched.profiler.files import check_writable
    from rlsched.profiler.job import Command
    from rlsched.profiler.measure import profile_command

    check_writable(output)
    with progress_bar() as on_progress:
        job = Command(name_for(output, name), tuple(command), steps_regex)
        result = profile_command(job, duration, startup_timeout, restart, on_progress)
    deliver(result, output)


def calibrate(
    files: Annotated[
        list[Path], Option("--filename", "-f", metavar="FILE", help="Pods or Jobs to run here.")
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The corpus to begin or resume.")],
    groups: Annotated[int, Option(min=0, help="How many groups the corpus should have at this size.")] = 100,
    cpus: Annotated[int | None, Option(min=1, help="The node's size.", show_default="every CPU")] = None,
    rounds: Annotated[int, Option(min=1, help="Shared slices for each group. More give less noise.")] = 12,
    steps_regex: StepsRegex = None,
    duration: Annotated[float, Option(metavar="SECONDS", help="For each job's solo profile.")] = 60,
    startup_timeout: StartupTimeout = None,
    seed: Annotated[int, Option(help="Chooses the groups.")] = 0,
) -> None:
    """Measure groups of real jobs running together. Run it again to resume."""
    from rlsched.predictor import calibration
    from rlsched.scheduler.objects.commands import read_commands

    commands = read_commands(files, steps_regex)
    with progress_bar() as on_progress:
        corpus = calibration.calibrate(
            commands,
            output,
            groups=groups,
            cpus=cpus,
            rounds=rounds,
            profile_duration_s=duration,
            startup_timeout_s=startup_timeout,
            seed=seed,
            on_progress=on_progress,
        )
    say(f"{output} holds {len(corpus.jobs)} jobs and {len(corpus.groups)} groups")
