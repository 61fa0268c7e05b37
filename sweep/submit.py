"""Start a sweep on a cluster, follow it and stop it. The same command goes on with what has not finished."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from rlsched.common.errors import InputError
from rlsched.common.files.documents import Json
from rlsched.common.files.schema import check_name
from rlsched.common.kube.client import ApiError, KubeClient
from rlsched.common.kube.paths import collection_path

from .cluster_fit import warn_if_too_large
from .cluster_jobs import ClusterJob, JobOptions, check_grid, job_for, read_template
from .cluster_results import ClusterSweep, status_of
from .collecting import revive_collector, start_collector
from .folder import open_folder
from .specs import digest_of, read_grid
from .status import Status
from .submission import (
    Outcome,
    Submission,
    id_for,
    read_outcome,
    read_submission,
    save_outcome,
)

_WITH_ITS_PODS = {"propagationPolicy": "Background"}


class Submitted(NamedTuple):
    """Submitted counts the jobs of one `rlsched submit`, by what it did with them."""

    namespace: str
    created: int
    under_way: int
    done: int


def jobs_of(
    argv: Sequence[str], grid: Sequence[str], options: JobOptions, folder: Path, namespace: str | None
) -> list[ClusterJob]:
    """Return the sweep's Jobs. They name a namespace only if the option or their template does."""
    specs = read_grid(argv, grid, options.steps_regex)
    template = read_template(options)
    if namespace is not None:
        template["metadata"]["namespace"] = check_name(namespace)
    earlier = read_submission(folder)
    check_grid(specs[0].params, template)
    jobs = [job_for(spec, template, earlier.id if earlier else id_for(folder)) for spec in specs]
    names = {job.key: job.name for job in earlier.jobs} if earlier else {}
    for (
        job
    ) in jobs:  # A name says how its job differs from the rest of a grid, so another grid would change it.
        metadata = job.manifest["metadata"]
        metadata["name"] = names.get(job.key, metadata["name"])
    return jobs


def submit(jobs: Sequence[ClusterJob], folder: Path, kubeconfig: Path | None, *, again: bool) -> Submitted:
    """Create the Jobs that have neither succeeded nor are under way, or with `again` all of them."""
    named: str | None = jobs[0].manifest["metadata"].get("namespace")
    submission = read_submission(folder)
    api = submission.connect(kubeconfig) if submission else KubeClient.require(kubeconfig, "to submit to")
    if submission and named not in (None, submission.namespace):
        raise InputError(
            f"{folder}: holds a sweep in the namespace {submission.namespace}: give another --folder."
            " If that one was a slip, `rlsched stop` with its folder ends its jobs"
        )
    with _as_input_error():
        # What the API server would refuse is refused before anything is stored.
        namespace = submission.namespace if submission else named or api.namespace
        _try_out(api, jobs[0].manifest, namespace)
        warn_if_too_large(api, jobs[0].manifest)
        with open_folder(folder, is_on_cluster=True):
            submission = read_submission(folder) or Submission.new(folder, api, namespace)
            if kubeconfig:
                submission.kubeconfig = str(kubeconfig.resolve())
            submission.add(jobs)
            submission.save(folder)
            try:
                return _create(api, jobs, submission, folder, again)
            finally:  # Some Jobs may have been made before an error.
                start_collector(folder)


def _try_out(api: KubeClient, manifest: Json, namespace: str) -> None:
    try:
        api.call("POST", collection_path("/apis/batch/v1", "jobs", namespace), manifest, {"dryRun": "All"})
    except ApiError as error:
        if error.status != 409:
            raise


def _create(
    api: KubeClient, jobs: Sequence[ClusterJob], submission: Submission, folder: Path, again: bool
) -> Submitted:
    """Delete the old Jobs, store the new rounds, and then create, so that `status` never mixes rounds."""
    sweep = ClusterSweep(api, submission, folder)
    by_key = {job.key: job for job in submission.jobs}
    outcomes = sweep.outcomes([by_key[job.key] for job in jobs])
    to_create = []
    done = 0
    for job, outcome in zip(jobs, outcomes, strict=True):
        record = by_key[job.key]
        result = outcome.result
        digest = digest_of(json.dumps(job.manifest["spec"], sort_keys=True, default=str))
        is_corrected = result.state == "waiting" and not result.attempts and digest != record.manifest_digest
        if not (again or is_corrected or result.state in ("failed", "stopped")):
            done += result.has_succeeded
            continue
        if record.name in sweep.jobs:
            api.call("DELETE", f"{sweep.jobs_path}/{record.name}", _WITH_ITS_PODS)
        record.round += 1
        record.manifest_digest = digest
        to_create.append(job)
    submission.save(folder)
    for job in to_create:
        api.call("POST", sweep.jobs_path, job.manifest)
    return Submitted(submission.namespace, len(to_create), len(jobs) - len(to_create) - done, done)


def status_on_cluster(submission: Submission, folder: Path, kubeconfig: Path | None) -> Status:
    """Return a submitted sweep's status, and store its results. One that has ended needs no cluster."""
    ended = _stored_outcomes(submission, folder)
    if ended is not None:
        return status_of(ended, submission, folder)
    with _as_input_error():
        sweep = ClusterSweep(submission.connect(kubeconfig), submission, folder)
        status = status_of(sweep.outcomes(submission.jobs), submission, folder)
    if status.running:
        revive_collector(folder)
    return status


def _stored_outcomes(submission: Submission, folder: Path) -> list[Outcome] | None:
    """Return the outcomes of all jobs, if all are stored."""
    stored = [outcome for job in submission.jobs if (outcome := read_outcome(folder, job))]
    return stored if len(stored) == len(submission.jobs) else None


def stop_on_cluster(submission: Submission, folder: Path, kubeconfig: Path | None) -> int:
    """Store how far the unfinished jobs have come, delete their Jobs, and return how many there were."""
    with _as_input_error(), open_folder(folder, is_on_cluster=True):
        api = submission.connect(kubeconfig)
        sweep = ClusterSweep(api, submission, folder)
        outcomes = sweep.outcomes(submission.jobs, is_stopping=True)
        stopped = [
            (job, outcome)
            for job, outcome in zip(submission.jobs, outcomes, strict=True)
            if outcome.result.state == "stopped" and job.name in sweep.jobs
        ]
        for job, outcome in stopped:
            api.call("DELETE", f"{sweep.jobs_path}/{job.name}", _WITH_ITS_PODS)
            save_outcome(folder, outcome)
        status_of(outcomes, submission, folder)
        return len(stopped)


@contextmanager
def _as_input_error() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        raise InputError(str(error)) from None
