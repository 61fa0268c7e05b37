"""Define the results of a sweep, as `--json`, the CSV and the tables show them."""

import csv
import io
import re
import shlex
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, Self

from pydantic import BaseModel

from rlsched.scheduler.report.timeline import JobState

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
    "command",
    "log",
)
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
    env: dict[str, str]
    cpus: list[int] | None
    log: str

    @classmethod
    def of(cls, job: SweepJob) -> Self:
        """Return a job's result as it stands."""
        spec = job.spec
        return cls(
            namespace=spec.pod.namespace,
            pod=spec.pod.name,
            name=job.name,
            command=spec.command.argv[-1] if spec.origin == "line" else shlex.join(spec.command.argv),
            params=dict(spec.params),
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
            env=dict(job.group.tuned_env),
            cpus=job.cpus or None,
            log=str(job.log_path),
        )

    @property
    def has_succeeded(self) -> bool:
        return self.state in ("done", "skipped")


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 3)


class Setting(NamedTuple):
    """A Setting holds the jobs whose parameters differ only in the seed."""

    params: dict[str, str]
    jobs: list[JobResult]

    def figures(self, field: str) -> list[float]:
        """Return a field of each job that succeeded and has it."""
        values = (getattr(job, field) for job in self.jobs if job.has_succeeded)
        return [value for value in values if value is not None]


def ranked_settings(jobs: Sequence[JobResult]) -> list[Setting]:
    """Return the settings of a grid, from the highest mean final reward to those that have none."""
    by_params = defaultdict(list)
    for job in jobs:
        if job.params:
            by_params[tuple(item for item in job.params.items() if not is_seed(item[0]))].append(job)
    settings = [Setting(dict(params), own) for params, own in by_params.items()]

    def rank(setting: Setting) -> tuple[bool, float]:
        rewards = setting.figures("reward")
        return not rewards, -statistics.mean(rewards or [0])

    return sorted(settings, key=rank)


def as_csv(jobs: Sequence[JobResult]) -> bytes:
    """Return a row for each job, with a column for each parameter."""
    names = list(dict.fromkeys(name for job in jobs for name in job.params))
    text = io.StringIO()
    writer = csv.writer(text)
    taken = ("job", *_CSV_COLUMNS)
    writer.writerow(["job", *(f"{name} (grid)" if name in taken else name for name in names), *_CSV_COLUMNS])
    for job in jobs:
        cells = [job.name, *map(job.params.get, names), *(getattr(job, column) for column in _CSV_COLUMNS)]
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
