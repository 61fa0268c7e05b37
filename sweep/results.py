"""Define the results of a sweep, as `--json`, the CSV and the tables show them."""

import csv
import io
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import BaseModel

from rlsched.common.formatting import rounded, show_duration, show_rate
from rlsched.profiler.logs.log import as_number
from rlsched.scheduler.report.timeline import UNFINISHED, JobHistory, JobState

from .job import SweepJob
from .seeds import is_seed

_CSV_COLUMNS = (
    "state",
    "exit_code",
    "attempts",
    "duration_s",
    "steps",
    "steps_per_s",
    "reward",
    "reward_name",
    "command",
    "log",
    "code_version",
)
_TASK = re.compile(r"(?:^|[-_.])(?:env(?:ironment)?|task|game|gym)(?:[-_.]?(?:id|name))?$", re.IGNORECASE)
_GYM_ID = re.compile(r"[A-Z][\w-]{0,80}-v\d+$")
_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?", re.IGNORECASE)


class JobResult(BaseModel):
    """A JobResult says what became of one job, or how far it has come."""

    namespace: str
    pod: str
    name: str  # as tables show it
    command: str  # as a shell would take it
    params: dict[str, str]
    state: JobState
    exit_code: int | None
    cause: str | None
    attempts: int
    started_s: float | None
    finished_s: float | None
    duration_s: float | None
    steps: float | None
    steps_per_s: float | None
    predicted_retention: float | None
    observed_retention: float | None
    reward: float | None
    reward_name: str | None = None
    has_diverged: bool = False
    env: dict[str, str]
    cpus: list[int] | None
    gpus: list[int] | None = None
    pid: int | None = None  # while it runs on this machine
    log: str
    code_version: int | None = None  # counts from 1, and is None if the job has not started
    key: str = ""  # names its record in the folder

    @classmethod
    def of(cls, job: SweepJob) -> Self:
        """Return a job's result as it stands."""
        spec = job.spec
        return cls(
            namespace=spec.pod.namespace,
            pod=spec.pod.name,
            name=job.name,
            command=job.shown_command,
            params=dict(job.params),
            state=job.state,
            exit_code=job.exit_code,
            cause=job.cause,
            attempts=job.attempts,
            started_s=_rounded(job.started_s),
            finished_s=_rounded(job.finished_s),
            duration_s=_rounded(job.sampler.job.now_s() if job.sampler else job.duration_s),
            steps=job.steps,
            steps_per_s=_rounded(job.steps_per_s),
            predicted_retention=_rounded(job.predicted_retention),
            observed_retention=_rounded(job.observed_retention),
            reward=job.reward,
            reward_name=job.reward_name,
            has_diverged=job.has_diverged,
            env={} if job.state == "skipped" else dict(job.group.tuned_env),
            cpus=job.cpus or None,
            gpus=job.gpu_indexes if job.attempts and job.gpu_indexes else None,
            pid=job.sampler.job.pid if job.sampler else None,
            log=str(job.log_path),
            code_version=job.code_version,
            key=spec.key,
        )

    @property
    def has_ended(self) -> bool:
        return self.state not in UNFINISHED

    @property
    def has_succeeded(self) -> bool:
        return self.state in ("done", "skipped")

    def log_in(self, folder: Path) -> Path:
        """Return the job's log in the sweep's folder. `log` is relative to where its writer was started."""
        return folder / "logs" / Path(self.log).name


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 3)


class Setting(NamedTuple):
    """A Setting holds the jobs that ran the same code, and whose parameters differ only in the seed."""

    params: dict[str, str]
    jobs: list[JobResult]

    @property
    def task(self) -> str:
        """Its environment, if that is a parameter. Rewards can be compared only within one."""
        return " ".join(value for name, value in self.params.items() if _is_task(name, value))

    @property
    def diverged(self) -> int:
        """The number of its seeds whose reward turned to NaN."""
        return sum(job.has_diverged for job in self.jobs)

    def figures(self, field: str) -> list[float]:
        """Return a field of each job that succeeded and has it."""
        values = (getattr(job, field) for job in self.jobs if job.has_succeeded)
        return [value for value in values if value is not None]


def _is_task(name: str, value: str) -> bool:
    is_a_count = as_number(value) is not None and not name.endswith("id")  # as in num_steps_per_env=24
    return bool(_GYM_ID.search(value) or (_TASK.search(name) and not is_a_count))


def reward_note(jobs: Sequence[JobResult]) -> str:
    """Return a sentence that says which of the jobs' figures was taken for the reward, if one was guessed."""
    names = sorted({f"`{job.reward_name}`" for job in jobs if job.reward_name})
    return f"The reward is what the jobs call {' or '.join(names[:5])}." if names else ""


def _code_versions(jobs: Sequence[JobResult]) -> set[int]:
    """Return the versions of the code that these jobs have run."""
    return {job.code_version for job in jobs if job.code_version}


def code_note(jobs: Sequence[JobResult]) -> str:
    """Return two sentences that explain the column of the code's version, if there is one."""
    if len(_code_versions(jobs)) < 2:
        return ""
    return (
        "The code changed between jobs, so each version has its own means."
        " If the change does not affect results, `rlsched status --merge-versions` prints the joint ones."
    )


def ranked_settings(jobs: Sequence[JobResult]) -> list[Setting]:
    """Return the settings for each task, from the highest mean final reward to those that have none."""
    versions = _code_versions(jobs)
    by_params = defaultdict(list)
    for job in jobs:
        if job.params:
            params = {name: value for name, value in job.params.items() if not is_seed(name)}
            if len(versions) > 1:
                params["code version"] = str(job.code_version or max(versions))
            by_params[tuple(params.items())].append(job)
    settings = [Setting(dict(params), own) for params, own in by_params.items()]

    def rank(setting: Setting) -> tuple[str, bool, bool, float]:
        rewards = setting.figures("reward")
        return setting.task, not rewards, setting.diverged > 0, -statistics.mean(rewards or [0])

    return sorted(settings, key=rank)


class Table(NamedTuple):
    """A Table holds results as the terminal and the report show them."""

    headings: Sequence[str]
    rows: list[list[str]]


def table_of_jobs(jobs: Sequence[JobResult]) -> Table:
    """Return a row for each job."""
    rows = [
        [
            job.name,
            job.state + (f" (attempt {job.attempts})" if job.attempts > 1 else ""),
            "" if job.duration_s is None else show_duration(job.duration_s),
            "" if job.steps is None else f"{job.steps:,.0f}",
            "" if job.steps_per_s is None else show_rate(job.steps_per_s),
            "diverged" if job.has_diverged else "" if job.reward is None else f"{job.reward:.4g}",
        ]
        for job in jobs
    ]
    headings = ["job", "outcome", "time", "steps", "steps/s", "reward"]
    if any(job.pid for job in jobs):
        headings.append("pid")
        for row, job in zip(rows, jobs, strict=True):
            row.append(str(job.pid or ""))
    return Table(headings, rows)


def table_of_settings(settings: Sequence[Setting]) -> Table:
    """Return a row for each setting, with a column for each parameter."""
    names = list(dict.fromkeys(name for setting in settings for name in setting.params))
    rows = []
    for setting in settings:
        rewards = setting.figures("reward")
        durations_s = setting.figures("duration_s")
        row = [
            *(setting.params.get(name, "") for name in names),
            f"{sum(job.has_succeeded for job in setting.jobs)} of {len(setting.jobs)}"
            + (f", {setting.diverged} diverged" if setting.diverged else ""),
            f"{statistics.mean(rewards):.4g}" if rewards else "",
            f"{rounded(statistics.stdev(rewards), 2):g}" if len(rewards) > 1 else "",
            show_duration(statistics.fmean(durations_s)) if durations_s else "",
        ]
        rows.append(row)
    return Table((*names, "seeds that succeeded", "mean reward", "standard deviation", "time"), rows)


def count_states(jobs: Sequence[JobHistory | JobResult]) -> str:
    """Return how many jobs are in each state, such as "3 done, 1 failed"."""
    counts = Counter(job.state for job in jobs)
    return ", ".join(f"{count} {state}" for state, count in counts.items())


def as_csv(jobs: Sequence[JobResult]) -> bytes:
    """Return a row for each job, with a column for each parameter."""
    names = list(dict.fromkeys(name for job in jobs for name in job.params))
    text = io.StringIO()
    writer = csv.writer(text)
    taken = ("job", *_CSV_COLUMNS)
    writer.writerow(["job", *(f"{name} (grid)" if name in taken else name for name in names), *_CSV_COLUMNS])
    for job in jobs:
        # One word for success keeps a filter from dropping the jobs that an earlier run finished.
        fields = dict(job) | ({"state": "done"} if job.has_succeeded else {})
        cells = [job.name, *map(job.params.get, names), *map(fields.get, _CSV_COLUMNS)]
        writer.writerow(map(_as_text, cells))
    return text.getvalue().encode(errors="replace")


def _as_text(cell: object) -> object:
    """Put an apostrophe before any text that a spreadsheet would run as a formula."""
    if (
        isinstance(cell, str)
        and cell.lstrip().startswith(("=", "+", "-", "@"))
        and not _NUMBER.fullmatch(cell)
    ):
        return f"'{cell}"
    return cell
