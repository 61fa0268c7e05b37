"""This module registers the commands of `rlsched`, and turns errors into exit statuses.

Each command imports what it needs when it runs, so that `--help` is quick.
"""

import errno
import io
import os
import signal
import sys
import warnings
from types import FrameType
from typing import Annotated

import typer

from rlsched.common.errors import InputError, JobError

from . import (
    calibrating,
    diagnosing,
    estimating,
    following,
    measuring,
    predicting,
    running,
    scheduling,
    simulating,
    submitting,
)
from .terminal import print_notice

app = typer.Typer(
    help="Get reinforcement-learning jobs done sooner, on this machine or on Kubernetes. Begin with `run`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
# Everything after the job's first word is the job's, even without `--`.
for job_command in (measuring.profile, diagnosing.doctor, diagnosing.tune, running.run, submitting.submit):
    app.command(context_settings={"allow_interspersed_args": False})(job_command)
for command in (
    estimating.estimate,
    predicting.predict,
    scheduling.place,
    following.status,
    following.stop,
    simulating.simulate,
    scheduling.serve,
    scheduling.agent,
    scheduling.scheduler_config,
    calibrating.calibrate,
    predicting.train,
    predicting.evaluate,
):
    app.command()(command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(version("rlsched"))
        raise typer.Exit


@app.callback()
def _global_options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Declare the options that come before a command's name."""


def _exit_on_signal(number: int, _: FrameType | None) -> None:
    """Exit by raising, so that `finally` blocks still stop jobs and remove temporary files."""
    raise SystemExit(128 + number)


def main() -> None:
    """Run the command line. Bad input exits with 2 and a failed job with 1, both without a traceback."""
    signal.signal(signal.SIGTERM, _exit_on_signal)
    warnings.showwarning = lambda message, *_, **__: print_notice("warning", str(message))
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may hold what the terminal's encoding lacks
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    try:
        app()
    except InputError as error:
        print_notice("error", str(error))
        sys.exit(2)
    except JobError as error:
        print_notice("error", str(error))
        sys.exit(1)
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        print_notice("error", f"{error.filename or 'the output'}: cannot be written: {error.strerror}")
        os._exit(2)  # an ordinary exit would try the write again
