"""Keep the record of a sweep that runs on a cluster: what was submitted, where, and how each job ended."""

import json
import os
import platform
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self, TypeVar

from pydantic import BaseModel

from rlsched.common.errors import InputError
from rlsched.common.files.disk import read_bytes, write_atomically
from rlsched.common.files.schema import as_name
from rlsched.common.kube.client import KubeClient

from .cluster_jobs import ClusterJob
from .folder import SUBMISSION_NAME
from .results import JobResult
from .specs import digest_of

_Stored = TypeVar("_Stored", bound=BaseModel)


class SubmittedJob(BaseModel):
    """A SubmittedJob names one of the sweep's Jobs. It holds no secret."""

    key: str
    name: str
    version: str
    params: dict[str, str]
    command: str
    manifest_digest: str = ""  # of the Job that was last made
    round: int = 0  # how often a Job has been made for it


class Outcome(BaseModel):
    """An Outcome is all that is known of a job. It is stored once the job has ended, and outlasts its Job."""

    version: Literal[1] = 1
    round: int  # An outcome of an earlier round no longer counts.
    result: JobResult
    node: str | None = None
    image_digest: str = ""
    curve: list[tuple[float, float]] = []  # steps and reward


class Submission(BaseModel):
    """A Submission is stored before any of its Jobs is made, so that a kill loses track of none."""

    version: Literal[1] = 1
    id: str  # the value of the label on its Jobs
    server: str
    namespace: str
    kubeconfig: str | None  # None stands for the usual one
    submitted_at: float  # in seconds since 1970
    jobs: list[SubmittedJob] = []

    @classmethod
    def new(cls, folder: Path, api: KubeClient, namespace: str) -> Self:
        return cls(
            id=id_for(folder), server=api.host, namespace=namespace, kubeconfig=None, submitted_at=time.time()
        )

    def add(self, jobs: Sequence[ClusterJob]) -> None:
        """Take in those of these jobs that are new."""
        known = {job.key for job in self.jobs}
        self.jobs += [
            SubmittedJob(
                key=job.key,
                name=job.manifest["metadata"]["name"],
                version=job.version,
                params=job.params,
                command=job.command,
            )
            for job in jobs
            if job.key not in known
        ]

    def connect(self, kubeconfig: Path | None) -> KubeClient:
        """Return a client for the sweep's cluster. Raise InputError if the kubeconfig now names another."""
        api = KubeClient.require(kubeconfig or self.kubeconfig, "that has this sweep")
        if api.host != self.server:
            raise InputError(
                f"the sweep is on the cluster at {self.server}, and the kubeconfig names {api.host}: give"
                " that cluster's with --kubeconfig, or another --folder"
            )
        return api

    def save(self, folder: Path) -> None:
        write_atomically(folder / SUBMISSION_NAME, self.model_dump_json().encode())


def id_for(folder: Path) -> str:
    """Return the id of a new sweep. It follows from the folder, so a dry run shows the real Jobs."""
    return digest_of(platform.node(), os.path.abspath(folder))  # noqa: PTH100


def read_submission(folder: Path) -> Submission | None:
    """Return the submission in a folder, or None if it holds none."""
    return _read(folder / SUBMISSION_NAME, Submission)


def read_outcome(folder: Path, job: SubmittedJob) -> Outcome | None:
    """Return how a job's latest round ended, if that has been stored."""
    outcome = _read(_outcome_path(folder, job.key), Outcome)
    return outcome if outcome and outcome.round == job.round else None


def save_outcome(folder: Path, outcome: Outcome) -> None:
    write_atomically(_outcome_path(folder, outcome.result.key), outcome.model_dump_json().encode())


def _outcome_path(folder: Path, key: str) -> Path:
    return folder / "finished" / f"{as_name(key)}.json"


def _read(path: Path, kind: type[_Stored]) -> _Stored | None:
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises if the folder may not be entered)
        return None
    try:
        return kind.model_validate(json.loads(read_bytes(path)))
    except (ValueError, RecursionError):
        raise InputError(f"{path}: is damaged, or from a newer rlsched") from None
