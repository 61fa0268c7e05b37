"""This module declares and checks the options that several commands share."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from rlsched.common.errors import InputError
from rlsched.common.files.disk import check_writable

if TYPE_CHECKING:
    from rlsched.predictor import Model

AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]
ModelFile = Annotated[Path | None, Option("--model", metavar="FILE", help="A model that `train` wrote.")]
ClusterFiles = Annotated[
    list[Path] | None,
    Option("--cluster", metavar="FILE", help="What `kubectl get nodes,pods,jobprofiles -A -o yaml` prints."),
]
Kubeconfig = Annotated[
    Path | None, Option("--kubeconfig", metavar="FILE", help="The kubeconfig of the cluster to use.")
]
ReportFile = Annotated[
    Path | None, Option("--report", metavar="FILE", help="Write a report to this HTML file.")
]
SettingsFile = Annotated[
    Path | None, Option("--settings", metavar="FILE", help="Scheduler settings, such as leastGain.")
]

DEFAULT_FOLDER = Path("rlsched-run")
SweepFolder = Annotated[
    Path, Option("--folder", metavar="FOLDER", help="Where the sweep keeps its results, logs and profiles.")
]
Grid = Annotated[
    list[str] | None,
    Option(
        "--grid",
        metavar="NAME=VALUES",
        help="Run COMMAND with each value, such as a,b,c or 1..5, in place of {NAME}. May be repeated.",
    ),
]
StepsRegex = Annotated[
    str | None,
    Option(
        metavar="RE",
        help="A regex whose first group is the job's total of steps. Known frameworks need none.",
    ),
]
StartupTimeout = Annotated[
    float | None,
    Option(
        metavar="SECONDS",
        help="How long to wait for each report of steps, including the first.",
        show_default="twice the duration, and at least 40",
    ),
]
JobCommand = Annotated[
    list[str] | None, Argument(metavar="[-- COMMAND...]", help="The job, as you would start it.")
]
Pid = Annotated[
    int | None, Option(metavar="N", help="Watch this running process instead, and leave it running.")
]
LogFile = Annotated[
    Path | None,
    Option(
        "--log",
        metavar="FILE",
        help="With --pid, the file where the job prints its steps.",
        show_default="a log that it has open",
    ),
]


def folder_option(folder: Path) -> str:
    """Return what another command needs after its name to find this folder."""
    return "" if folder == DEFAULT_FOLDER else f" --folder {shlex.quote(str(folder))}"


def check_command_or_pid(command: list[str] | None, pid: int | None, log: Path | None) -> None:
    """Raise InputError unless the job is named in exactly one way: by a command, or by a process id."""
    has_command = bool(command)
    has_pid = pid is not None
    if has_command == has_pid:
        raise InputError("give either a command after --, as in `-- python train.py`, or --pid")
    if log and not has_pid:
        raise InputError("--log goes with --pid. A command's open logs are found without it")


def parse_memory(text: str) -> int:
    """Return the bytes that `--memory` gives, as a Kubernetes quantity."""
    from rlsched.common.objects.quantity import parse_quantity

    try:
        size_bytes = int(parse_quantity(text))
    except ValueError as error:
        raise InputError(f"--memory: {error}") from None
    if size_bytes < 2**20:
        raise InputError(f"--memory: {text[:40]} is {size_bytes} bytes: give a unit, as in 64Gi")
    return size_bytes


def load_model(path: Path | None) -> "Model | None":
    """Load the model that `--model` names. None, for no option, stands for the default model."""
    from rlsched.predictor.model import as_model

    return as_model(path)


def check_report(report: Path | None, inputs: Sequence[Path]) -> None:
    """Raise InputError if the `--report` file cannot be written, or would replace one of the inputs."""
    if report is None:
        return
    check_writable(report)
    if report.resolve() in {each.resolve() for each in inputs}:
        raise InputError(f"{report}: is an input, which the report would replace: give another --report")
