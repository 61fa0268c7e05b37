"""Define `rlsched status` and `rlsched stop`, for a sweep here or on a cluster, and for a cluster's pods."""

import time
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from rlsched.common.errors import InputError, JobError

from .options import DEFAULT_FOLDER, AsJson, Kubeconfig, SweepFolder
from .terminal import print_json, print_line

if TYPE_CHECKING:
    from rlsched.sweep.status import Status

_STOP_PATIENCE_S = 60
_MOST_CAUSES = 5


def status(
    folder: SweepFolder = DEFAULT_FOLDER,
    wait: Annotated[
        bool, Option("--wait", help="Wait for the sweep to end, and exit with 1 unless every job succeeded.")
    ] = False,
    namespace: Annotated[
        str | None,
        Option("--namespace", "-n", metavar="NS", help="Show this namespace's pods instead of a sweep."),
    ] = None,
    all_namespaces: Annotated[
        bool, Option("--all-namespaces", "-A", help="Show the pods of all namespaces.")
    ] = False,
    kubeconfig: Kubeconfig = None,
    as_json: AsJson = False,
) -> None:
    """Show a sweep that runs or has ended, or how fast a cluster's pods run and why others wait."""
    if namespace is None and not all_namespaces:
        if wait:
            _wait_for_end(folder, kubeconfig)
        found = show_sweep(folder, kubeconfig, as_json)
        raise Exit(1 if wait and not all(job.has_succeeded for job in found.jobs) else 0)
    if wait:
        raise InputError("--wait is for a sweep: give its --folder, and neither --namespace nor -A")
    if (namespace is not None and all_namespaces) or folder != DEFAULT_FOLDER:
        raise InputError("give only one of --folder, --namespace and -A")
    from rlsched.common.files.schema import check_name
    from rlsched.common.kube.client import KubeClient
    from rlsched.scheduler.pod_status import read_cluster_status

    from .pod_status import print_cluster_status

    checked = None if namespace is None else check_name(namespace)
    print_cluster_status(read_cluster_status(KubeClient.require(kubeconfig, "to look at"), checked), as_json)


def _wait_for_end(folder: Path, kubeconfig: Path | None) -> None:
    from rlsched.sweep.folder import Folder
    from rlsched.sweep.submission import read_submission

    if submission := read_submission(folder):
        from rlsched.sweep.submit import wait_on_cluster

        wait_on_cluster(submission, folder, kubeconfig)
    else:
        while Folder(folder).is_in_use:
            time.sleep(1)


def show_sweep(folder: Path, kubeconfig: Path | None, as_json: bool) -> "Status":
    """Print a sweep's jobs, with an estimate of the time left, and return what was found."""
    from rlsched.common.formatting import show_duration
    from rlsched.sweep.folder import REPORT_NAME, RESULTS_NAME
    from rlsched.sweep.results import count_states
    from rlsched.sweep.status import read_status
    from rlsched.sweep.submission import read_submission

    from .sweep_results import print_results

    if submission := read_submission(folder):
        from rlsched.sweep.submit import status_on_cluster

        found = status_on_cluster(submission, folder, kubeconfig)
    elif kubeconfig:
        raise InputError(
            f"{folder}: holds no submitted sweep. To see the cluster's pods, give --namespace or -A"
        )
    else:
        found = read_status(folder)
    if as_json:
        print_json(found.model_dump(exclude={"version", "allocation"}))
        return found
    print_results(found.jobs)
    causes = Counter(f"{job.state}: {job.cause}" for job in found.jobs if job.cause)
    for cause, count in causes.most_common(_MOST_CAUSES):
        print_line(f"{count} {cause}")
    if not found.running:
        outlook = "The sweep is not running."
    elif found.eta_s is None:
        outlook = "The time left is not known yet."
    else:
        outlook = f"About {show_duration(found.eta_s)} is left."
    print_line(f"{count_states(found.jobs)}. {outlook}")
    if submission:
        print_line(f"{folder} has {RESULTS_NAME}, {REPORT_NAME} and the logs.")
    return found


def stop(folder: SweepFolder = DEFAULT_FOLDER, kubeconfig: Kubeconfig = None) -> None:
    """Stop a sweep. The same `run` or `submit` then goes on with the jobs that have not finished."""
    from rlsched.sweep.folder import Folder
    from rlsched.sweep.status import read_status
    from rlsched.sweep.submission import read_submission

    sweep = Folder(folder)
    if submission := read_submission(folder):
        from rlsched.sweep.submit import stop_on_cluster

        was_running = stop_on_cluster(submission, folder, kubeconfig) > 0
    elif was_running := sweep.is_in_use:
        sweep.ask_to_stop()
        give_up_at = time.monotonic() + _STOP_PATIENCE_S
        while sweep.is_in_use:
            if time.monotonic() > give_up_at:
                raise JobError(
                    f"{folder}: the sweep was asked to stop, and still runs after {_STOP_PATIENCE_S} s"
                )
            time.sleep(0.1)
    else:
        read_status(folder)  # which refuses a folder that is no sweep's
    print_line("The sweep has stopped." if was_running else "The sweep is not running.")
