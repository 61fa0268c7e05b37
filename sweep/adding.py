"""Hand more jobs to a sweep that is running, through its folder, and wait for them."""

import json
import os
import secrets
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel

from rlsched.common.errors import InputError
from rlsched.common.files.disk import naming_failures
from rlsched.common.objects.values import Pod
from rlsched.profiler.jobs.job import Command

from .folder import Folder
from .results import JobResult
from .specs import JobSpec, Sweep
from .status import Status, read_status
from .workstation import allocation_digest

_POLL_S = 0.2
_PATIENCE_S = 30.0


class _AddedJob(BaseModel):
    """An _AddedJob holds the parts of a JobSpec that a line or a point on a grid has."""

    name: str
    argv: tuple[str, ...]
    steps_regex: str | None
    key: str
    origin: Literal["line", "command"]
    params: dict[str, str]
    line: str
    family: str
    unseeded_name: str
    unseeded_argv: tuple[str, ...]

    @classmethod
    def of(cls, spec: JobSpec) -> Self:
        assert spec.origin != "pod"
        return cls(
            name=spec.pod.name,
            argv=spec.command.argv,
            steps_regex=spec.command.steps_regex,
            key=spec.key,
            origin=spec.origin,
            params=dict(spec.params),
            line=spec.line,
            family=spec.family,
            unseeded_name=spec.unseeded.name if spec.unseeded else "",
            unseeded_argv=spec.unseeded.argv if spec.unseeded else (),
        )


class _Addition(BaseModel):
    """An _Addition holds jobs, with the directory and the variables of the shell that they came from."""

    directory: str
    environment: dict[str, str]
    jobs: list[_AddedJob]

    def as_sweep(self) -> Sweep:
        cwd = None if self.directory == str(Path.cwd()) else self.directory
        specs = []
        for job in self.jobs:
            command = Command(job.name, job.argv, job.steps_regex, cwd=cwd, inherited=self.environment)
            unseeded = replace(command, name=job.unseeded_name, argv=job.unseeded_argv)
            spec = JobSpec(
                Pod("default", job.name),
                command,
                key=job.key,
                first_key=job.key,
                origin=job.origin,
                params=job.params,
                line=job.line,
                family=job.family,
                unseeded=unseeded if unseeded.argv else None,
            )
            specs.append(spec)
        return Sweep(specs, {})


def hand_over(sweep: Sweep, folder: Folder) -> bool:
    """Give these jobs to the sweep that runs in the folder. Return False if there is none to take them."""
    status = _running_status(folder)
    if status is None:
        return False
    refusal = f"{folder.path}: another `rlsched run` is using it"
    if {spec.key for spec in sweep.specs} <= {job.key for job in status.jobs}:
        raise InputError(
            f"{refusal}, and has these jobs already: `rlsched status` with that --folder shows them"
        )
    if status.allocation != allocation_digest():
        raise InputError(
            f"{refusal}, on another machine or with other CPUs or GPUs: give this one a --folder"
        )
    if any(spec.origin == "pod" for spec in sweep.specs):
        raise InputError(f"{refusal}, and only commands can be added to it: give this one a --folder")
    addition = _Addition(
        directory=str(Path.cwd()), environment=dict(os.environ), jobs=list(map(_AddedJob.of, sweep.specs))
    )
    path = folder.inbox / f"{time.time_ns()}-{secrets.token_hex(4)}.json"
    draft = path.with_suffix(".draft")
    with naming_failures(folder.inbox, "written"):
        if folder.inbox.stat().st_uid != os.geteuid():
            raise InputError(f"{refusal}, for another user: give this one a --folder")
        try:
            draft.touch(mode=0o600)  # The variables may hold secrets.
            draft.write_text(json.dumps(addition.model_dump()))
            draft.rename(path)
            while path.exists() and folder.is_in_use:
                time.sleep(_POLL_S)
            return not path.exists()
        finally:
            draft.unlink(missing_ok=True)
            path.unlink(missing_ok=True)


def _running_status(folder: Folder) -> Status | None:
    """Wait until a sweep that holds the folder has begun. Return None if it ends, or says nothing."""
    give_up_at = time.monotonic() + _PATIENCE_S
    while folder.is_in_use and time.monotonic() < give_up_at:
        with suppress(InputError):
            status = read_status(folder.path)
            if status.running:
                return status
        time.sleep(_POLL_S)
    return None


def wait_for_results(specs: Sequence[JobSpec], folder: Folder) -> list[JobResult]:
    """Return the results of jobs that were handed over, once they have all ended or the sweep has."""
    keys = {spec.key for spec in specs}
    while True:
        began_s = time.monotonic()
        status = read_status(folder.path)
        results = [job for job in status.jobs if job.key in keys]
        if len(results) < len(keys):
            raise InputError(f"{folder.path}: the sweep did not take the jobs, and its output says why")
        if not status.running or all(job.has_ended for job in results):
            return results
        time.sleep(max(2 * _POLL_S, 50 * (time.monotonic() - began_s)))


def take_additions(folder: Folder) -> Iterator[Sweep]:
    """Yield what has been handed over. Its file goes, which tells the sender, when the next is asked for."""
    for path in sorted(folder.inbox.glob("*.json")):
        try:
            with path.open("rb") as file:
                if os.fstat(file.fileno()).st_uid != os.geteuid():
                    raise PermissionError("it is another user's")
                addition = _Addition.model_validate(json.load(file))
        except (OSError, ValueError, RecursionError):
            warnings.warn(f"{path}: is not this user's list of jobs, and is left out", stacklevel=2)
        else:
            yield addition.as_sweep()
        with suppress(OSError):
            path.unlink()
