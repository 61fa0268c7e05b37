"""Store each submitted job's result as soon as the job ends.

Kubernetes deletes a pod's log with its node, and an autoscaler removes a node soon after its last job.
So `submit` leaves a process behind that runs this module.
"""

import secrets
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rlsched.common.errors import InputError
from rlsched.common.files.disk import naming_failures, write_atomically
from rlsched.common.kube.client import ApiError

from .cluster_results import ClusterSweep, status_of
from .folder import OUTPUT_NAME
from .submission import read_submission

COLLECTOR_NAME = ".collector"  # It names the folder's latest collector, and any other then ends.
_LEAST_PAUSE_S = 2.0
_PAUSE_IN_LISTINGS = 5  # A large sweep is listed less often.
_LONGEST_WATCH_S = 60
_RETRY_S = 10.0
_PATIENCE_S = 3600.0  # with a cluster that does not answer


def start_collector(folder: Path) -> None:
    """Start the process that stores the sweep's results. It outlives this one, and its terminal."""
    token = secrets.token_hex(8)
    write_atomically(folder / COLLECTOR_NAME, token.encode())
    with naming_failures(folder / OUTPUT_NAME, "written"), (folder / OUTPUT_NAME).open("ab") as log:
        subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, folder.resolve(), token],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )


def collect(folder: Path, kubeconfig: Path | None, is_wanted: Callable[[], bool] = lambda: True) -> None:
    """Store results until every job has ended. Raise InputError if the cluster stays out of reach."""
    api = None
    answered_at = time.monotonic()
    while is_wanted() and (submission := read_submission(folder)):
        # One client serves throughout, so that the user may switch the kubeconfig to another cluster.
        api = api or submission.connect(kubeconfig)
        began_at = time.monotonic()
        try:
            sweep = ClusterSweep(api, submission, folder)
            listing_s = time.monotonic() - began_at
            if sweep.store_ended():
                status_of(sweep.outcomes(submission.jobs), submission, folder)
                return
            answered_at = time.monotonic()
            time.sleep(max(_LEAST_PAUSE_S, _PAUSE_IN_LISTINGS * listing_s))
            sweep.wait_for_change(_LONGEST_WATCH_S)
        except ApiError as error:
            if time.monotonic() - answered_at > _PATIENCE_S:
                raise InputError(str(error)) from None
            warnings.warn(f"{error}; trying again", stacklevel=1)
            time.sleep(_RETRY_S)


def _main(folder: Path, token: str) -> None:
    def is_latest() -> bool:
        with suppress(OSError):
            return (folder / COLLECTOR_NAME).read_text() == token
        return False

    try:
        collect(folder, None, is_latest)
    except InputError as error:
        sys.exit(f"Results are now stored only by `rlsched status`: {error}")


if __name__ == "__main__":
    _main(Path(sys.argv[1]), sys.argv[2])
