"""Keep a sweep's status in its folder, for `rlsched status` to read."""

import heapq
import json
import os
import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from rlsched.common.errors import InputError
from rlsched.common.files.disk import read_bytes
from rlsched.profiler.jobs.sampler import Interval

from .folder import STATUS_NAME, Folder
from .job import SweepJob
from .results import JobResult
from .workstation import allocation_digest

_INTERVAL = Interval(2.0, longest_s=30.0, budget_cores=0.002)


class Status(BaseModel):
    """A Status holds all of a sweep's jobs as they stood a moment ago."""

    version: Literal[1] = 1
    running: bool
    eta_s: float | None
    jobs: list[JobResult]
    allocation: str = ""  # Only a command that has the same may add jobs.


class StatusWriter:
    """A StatusWriter stores the status every few seconds, and less often for a very large sweep."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._due_at_s = 0.0

    def update(self, jobs: Sequence[SweepJob], now_s: float) -> None:
        """Store the status of a sweep that runs, if that is due."""
        if now_s >= self._due_at_s:
            began_s = time.thread_time()
            self.store_running(jobs)
            if any(job.attempts for job in jobs):  # Otherwise the first jobs are about to start.
                self._due_at_s = now_s + _INTERVAL.after(time.thread_time() - began_s)

    def store_running(self, jobs: Sequence[SweepJob]) -> None:
        """Store the status of a sweep that runs, now."""
        results = list(map(JobResult.of, jobs))
        self.store(
            Status(running=True, eta_s=time_left_s(jobs), jobs=results, allocation=allocation_digest())
        )

    def store(self, status: Status) -> None:
        """Store this status now."""
        self._folder.save(STATUS_NAME, json.dumps(status.model_dump()).encode())


def read_status(path: Path) -> Status:
    """Return the status of the sweep in a folder. If it was killed, its running jobs count as stopped."""
    file = path / STATUS_NAME
    is_running = Folder(path).is_in_use
    if not os.path.exists(file):  # noqa: PTH110 (Path.exists raises if the folder may not be entered)
        raise InputError(
            f"{path}: holds no sweep's status: give the --folder that `run` or `submit` was given."
            " To see a cluster's pods, give --namespace or -A"
        )
    try:
        status = Status.model_validate(json.loads(read_bytes(file)))
    except (ValueError, RecursionError):
        raise InputError(
            f"{file}: is damaged, or from a newer rlsched. `rlsched run` writes it anew"
        ) from None
    if status.running and not is_running:
        status.running = False
        status.eta_s = None
        for job in status.jobs:
            if job.state in ("running", "paused"):
                job.state = "stopped"
                job.pid = None
    return status


def time_left_s(jobs: Sequence[SweepJob]) -> float | None:
    """Estimate how long the sweep will go on, if as many jobs keep running at once. None is for unknown."""
    succeeded = [job for job in jobs if job.state in ("done", "skipped") and job.duration_s is not None]
    running = [job for job in jobs if job.state == "running"]
    durations_s = defaultdict(list)
    for job in (*succeeded, *running):
        if (duration_s := _whole_duration_s(job)) is not None:
            durations_s[job.group].append(duration_s)
    if not durations_s or not running:
        return None
    mean_s = {group: statistics.fmean(own) for group, own in durations_s.items()}
    usual_s = statistics.fmean(mean_s.values())

    def left_s(job: SweepJob) -> float:
        age_s = job.sampler.job.now_s() if job.sampler else 0.0
        return max(0.0, mean_s.get(job.group, usual_s) - age_s)

    waiting = [job for job in jobs if job.state in ("waiting", "paused")]
    return end_of_queue_s(list(map(left_s, running)), list(map(left_s, waiting)))


def end_of_queue_s(running_s: Sequence[float], waiting_s: Sequence[float]) -> float | None:
    """Return when the last job ends, if each that waits takes the place that falls free first.

    With no time left, the jobs have outlasted the estimate, which then says nothing, so it is None.
    """
    ends_s = sorted(running_s)
    for duration_s in waiting_s:
        heapq.heapreplace(ends_s, ends_s[0] + duration_s)
    return round(max(ends_s), 1) or None


def _whole_duration_s(job: SweepJob) -> float | None:
    """Return how long a job took, or will take if its framework says how many steps it is to make."""
    if job.sampler is None:
        return job.duration_s
    training = job.group.profile.training if job.group.profile else None
    if not (training and training.total_steps and job.steps and job.steps_per_s):
        return None
    return job.sampler.job.now_s() + max(0.0, training.total_steps - job.steps) / job.steps_per_s
