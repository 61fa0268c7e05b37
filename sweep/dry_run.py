"""Foresee how a sweep would run, by asking the planner again at each job's end. Nothing is run or written."""

import statistics
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from rlsched.predictor.model import ModelPredictor
from rlsched.predictor.sharing.fallback import FallbackPredictor

from .code_watch import CodeWatch
from .folder import Folder
from .gpus import GpuSharing
from .groups import Family
from .job import SweepJob
from .memory import MemoryWatch
from .observer import SweepObserver
from .options import RunOptions
from .other_work import OtherWork
from .planner import Planner
from .roster import Roster
from .specs import Sweep
from .workstation import Workstation

_MOST_PLANS = 200  # What is left after so many is taken to go at the same pace.


class Forecast(NamedTuple):
    """A Forecast says how a sweep would run on the machine as it is now."""

    jobs: list[SweepJob]
    at_once: int  # at the start
    limited_by: str | None  # why no more start
    unprofiled: int  # These jobs count as busy.
    makespan_s: float | None


def forecast(sweep: Sweep, options: RunOptions) -> Forecast:
    """Plan a sweep as if its profiles held."""
    workstation = Workstation.detect(options.memory_bytes)
    other_work = OtherWork(workstation.node.cpus)
    folder = Folder(options.folder)
    jobs = Roster(workstation, folder, tune=options.tune, again=options.again).add(sweep)
    CodeWatch(folder, jobs).warn_of_outdated_results()
    queue = [job for job in jobs if job.state == "waiting"]
    for job in jobs:
        job.group.family.summary = job.group.summary or job.group.family.summary
        job.group.is_profile_doubted = False
        job.group.has_succeeded = True

    predictor = ModelPredictor(options.model)
    memory = MemoryWatch(workstation.most_memory_bytes)
    planner = Planner(workstation, FallbackPredictor(predictor), memory, GpuSharing(workstation.gpus))
    planner.set_corrections(SweepObserver(workstation, predictor).corrections)
    other_work.wait_for_first_reading()
    planner.set_other_work(other_work.cores)

    first = list(planner.choose(queue, 0.0))
    for job in queue:
        if job.cause:
            job.state = "never fits"
    started = set(first)
    waiting = [job for job in queue if job not in started and not job.cause]
    reasons = Counter(job.wait_reason for job in waiting).most_common(1)
    unprofiled = sum(job.group.expected is None for job in queue)
    return Forecast(
        jobs,
        len(first),
        reasons[0][0] if reasons else None,
        unprofiled,
        _makespan_s(planner, jobs, first, waiting),
    )


def _makespan_s(
    planner: Planner, jobs: Sequence[SweepJob], running: Sequence[SweepJob], waiting: list[SweepJob]
) -> float | None:
    """Play the sweep through. Return None unless each job, or another point of its grid, has been timed."""
    timed_s: dict[Family, list[float]] = {}
    for job in jobs:
        if job.group.solo_duration_s is not None:
            timed_s.setdefault(job.group.family, []).append(job.group.solo_duration_s)
    usual_s = {family: statistics.fmean(own) for family, own in timed_s.items()}
    if any(job.group.family not in usual_s for job in (*running, *waiting)):
        return None
    work_s = {job: job.group.solo_duration_s or usual_s[job.group.family] for job in (*running, *waiting)}

    all_work_s = sum(work_s.values())
    now_s = 0.0
    for _ in range(_MOST_PLANS):
        if not running:
            return None if waiting else now_s
        planner.predict_retentions()
        step_s = min(work_s[job] / max(0.01, job.current_retention) for job in running)
        now_s += step_s
        for job in running:
            work_s[job] -= step_s * max(0.01, job.current_retention)
        running = [job for job in running if work_s[job] > 1e-6]
        planner.sync(running)
        started = set(planner.choose(waiting, 0.0))
        running += [job for job in waiting if job in started]
        waiting = [job for job in waiting if job not in started]
    done_s = all_work_s - sum(work_s.values())
    return now_s * all_work_s / done_s if done_s > 0 else None
