"""Store each submitted job's result as soon as the job ends.

Kubernetes deletes a pod's log with its node, and an autoscaler removes a node soon after its last job.
So `submit` leaves a process behind that runs this module.
"""

import os
import secrets
import subprocess
import sys
import time
import warnings
from contextlib import suppress
from pathlib import Path

from rlsched.common.errors import InputError
from rlsched.common.files.disk import naming_failures, write_atomically
from rlsched.common.kube.client import ApiError, KubeClient

from .cluster_results import ClusterSweep, status_of
from .folder import OUTPUT_NAME
from .submission import read_submission

# This file names the folder's latest collector, which touches it at each round. Any other then ends.
COLLECTOR_NAME = ".collector"
_LEAST_PAUSE_S = 2.0
_PAUSE_IN_LISTINGS = 5  # A large sweep is listed less often.
_LONGEST_WAIT_S = 60  # for a change, or after an error
_SILENT_S = 600.0  # after which a collector is taken to have died
_PATIENCE_S = 7 * 86_400.0  # with a cluster that does not answer


def start_collector(folder: Path) -> None:
    """Start the process that stores the sweep's results. It outlives this one, and its terminal."""
    token = secrets.token_hex(8)
    write_atomically(folder / COLLECTOR_NAME, token.encode())
    with naming_failures(folder / OUTPUT_NAME, "written"), (folder / OUTPUT_NAME).open("ab") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, folder.resolve(), token],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,
        )
    assert process.stdout
    with process.stdout:  # It closes once the kubeconfig has been read, which the user may then change.
        process.stdout.read()


def revive_collector(folder: Path) -> None:
    """Start a collector if the last has died, as at a reboot. A mere reader of the folder starts none."""
    with suppress(OSError, InputError):
        if time.time() - (folder / COLLECTOR_NAME).stat().st_mtime > _SILENT_S:
            start_collector(folder)


def _collect(api: KubeClient, folder: Path, token: str) -> None:
    """Store results until every job has ended, or another collector has taken over."""
    answered_at = time.monotonic()
    stored: set[tuple[str, int]] = set()
    while _renew(folder, token) and (submission := read_submission(folder)):
        began_at = time.monotonic()
        try:
            sweep = ClusterSweep(api, submission, folder)
            listing_s = time.monotonic() - began_at
            if sweep.store_ended(stored):
                status_of(sweep.outcomes(submission.jobs), submission, folder)
                return
            answered_at = time.monotonic()
            time.sleep(max(_LEAST_PAUSE_S, _PAUSE_IN_LISTINGS * listing_s))
            sweep.wait_for_change(_LONGEST_WAIT_S)
        except ApiError as error:
            failing_s = time.monotonic() - answered_at
            if failing_s > _PATIENCE_S:
                raise InputError(str(error)) from None
            warnings.warn(f"{error}; trying again", stacklevel=1)
            time.sleep(min(_LONGEST_WAIT_S, max(_LEAST_PAUSE_S, failing_s / 2)))


def _renew(folder: Path, token: str) -> bool:
    """Show that this collector is alive, and return whether it is still the folder's latest."""
    with suppress(OSError):
        if (folder / COLLECTOR_NAME).read_text() == token:
            os.utime(folder / COLLECTOR_NAME)
            return True
    return False


def _main(folder: Path, token: str) -> None:
    try:
        if submission := read_submission(folder):
            api = submission.connect(None)
            os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
            _collect(api, folder, token)
    except InputError as error:
        sys.exit(f"Results are no longer saved in the background: {error}")


if __name__ == "__main__":
    _main(Path(sys.argv[1]), sys.argv[2])
