"""Define `rlsched status` and `rlsched stop`, for a sweep here or on a cluster, and for a cluster's pods."""

import time
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from rlsched.common.errors import InputError, JobError

from .options import DEFAULT_FOLDER, AsJson, Kubeconfig, SweepFolder
from .terminal import print_json, print_line, print_notice

if TYPE_CHECKING:
    from rlsched.sweep.status import Status

_STOP_PATIENCE_S = 60
_OUTAGE_PATIENCE_S = 600


def status(
    folder: SweepFolder = DEFAULT_FOLDER,
    wait: Annotated[
        bool, Option("--wait", help="Wait for the sweep to end, and exit with 1 unless every job succeeded.")
    ] = False,
    reward_regex: Annotated[
        str | None,
        Option(
            metavar="RE", help="Rank by this regex's first group, at its last match in each job's output."
        ),
    ] = None,
    merge_versions: Annotated[
        bool, Option("--merge-versions", help="Average seeds together even if the code changed between them.")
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
        from rlsched.profiler.logs.output import compile_reward_regex
        from rlsched.sweep.job_logs import with_chosen_rewards

        pattern = None if reward_regex is None else compile_reward_regex(reward_regex)
        found = _wait_for_end(folder, kubeconfig) if wait else read_sweep_status(folder, kubeconfig)
        if pattern:
            found.jobs = with_chosen_rewards(found.jobs, folder, pattern)
        if merge_versions:
            found.jobs = [job.model_copy(update={"code_version": None}) for job in found.jobs]
        show_sweep(found, folder, as_json)
        if pattern and not as_json:
            print_line("The rewards above are what --reward-regex matched. The files keep their own.")
        raise Exit(1 if wait and not all(job.has_succeeded for job in found.jobs) else 0)
    if wait or merge_versions or reward_regex is not None:
        option = "--wait" if wait else "--merge-versions" if merge_versions else "--reward-regex"
        raise InputError(f"{option} is for a sweep: give its --folder, and neither --namespace nor -A")
    if (namespace is not None and all_namespaces) or folder != DEFAULT_FOLDER:
        raise InputError("give only one of --folder, --namespace and -A")
    from rlsched.common.files.schema import check_name
    from rlsched.common.kube.client import KubeClient
    from rlsched.scheduler.pod_status import read_cluster_status

    from .pod_status import print_cluster_status

    checked = None if namespace is None else check_name(namespace)
    print_cluster_status(read_cluster_status(KubeClient.require(kubeconfig, "to look at"), checked), as_json)


def read_sweep_status(folder: Path, kubeconfig: Path | None) -> "Status":
    """Return the status of the sweep in a folder, whether it was run here or submitted."""
    from rlsched.sweep.status import read_status
    from rlsched.sweep.submission import read_submission

    if submission := read_submission(folder):
        from rlsched.sweep.submit import status_on_cluster

        return status_on_cluster(submission, folder, kubeconfig)
    if kubeconfig:
        raise InputError(
            f"{folder}: holds no submitted sweep. To see the cluster's pods, give --namespace or -A"
        )
    return read_status(folder)


def _wait_for_end(folder: Path, kubeconfig: Path | None) -> "Status":
    """Return the sweep's status once it has ended, and say meanwhile how it goes."""
    from rlsched.sweep.folder import Folder
    from rlsched.sweep.results import count_states

    began_at = time.monotonic()
    answered_at = None
    said = ""
    while True:
        asked_at = time.monotonic()
        is_being_changed = Folder(folder).is_in_use  # A `submit` may have Jobs yet to make.
        try:
            found = read_sweep_status(folder, kubeconfig)
        except InputError as error:
            if answered_at is None or asked_at - answered_at > _OUTAGE_PATIENCE_S:
                raise
            warnings.warn(f"{error}; trying again", stacklevel=1)
        else:
            if not (found.running or is_being_changed or Folder(folder).is_in_use):
                return found
            answered_at = asked_at
            cause = next((job.cause for job in found.jobs if job.state == "waiting" and job.cause), None)
            progress = count_states(found.jobs) + (f": {cause}" if cause else "")
            if progress != said:
                print_notice("so far", progress)
            said = progress
        # A long wait asks less often, and so does one for a sweep that is slow to read.
        pause_s = min(60.0, max(1.0, (asked_at - began_at) / 20))
        time.sleep(pause_s + 2 * (time.monotonic() - asked_at))


def show_sweep(found: "Status", folder: Path, as_json: bool) -> None:
    """Print a sweep's jobs, with an estimate of the time left."""
    from rlsched.common.formatting import show_duration
    from rlsched.sweep.folder import REPORT_NAME, RESULTS_NAME
    from rlsched.sweep.results import count_states

    from .sweep_results import print_causes, print_results

    if as_json:
        print_json(found.model_dump(exclude={"version", "allocation"}))
        return
    print_results(found.jobs)
    print_causes(found.jobs, folder)
    if not found.running:
        outlook = "The sweep is not running."
    elif found.eta_s is None:
        outlook = "The time left is not known yet."
    else:
        outlook = f"About {show_duration(found.eta_s)} is left."
    print_line(f"{count_states(found.jobs)}. {outlook}")
    if not found.running and (folder / RESULTS_NAME).exists():
        print_line(f"{folder} has {RESULTS_NAME}, {REPORT_NAME} and the logs.")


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
