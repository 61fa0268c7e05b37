"""Record what became of each job under one policy, in a real sweep or a simulated one."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from rlsched.common.formatting import show_duration

JobState = Literal[
    "waiting", "running", "paused", "done", "failed", "hung", "stopped", "never fits", "skipped"
]
UNFINISHED = ("waiting", "running", "paused")


@dataclass(eq=False)
class JobHistory:
    """A JobHistory says when and where one job ran, how fast, and why it waited.

    Times are in seconds from the start of the sweep or trace. Retentions are over the job's whole run.
    """

    name: str
    floor: float = 0.0
    arrived_s: float = 0.0
    state: JobState = "waiting"
    cause: str | None = None  # why it did not succeed
    node: str | None = None
    started_s: float | None = None
    finished_s: float | None = None
    predicted_retention: float | None = None
    observed_retention: float | None = None
    waited_s: dict[str, float] = field(default_factory=dict)  # by reason

    def add_wait(self, reason: str, seconds: float) -> None:
        """Count time that the job spent waiting. An empty reason is ignored."""
        if reason and seconds > 0:
            self.waited_s[reason] = self.waited_s.get(reason, 0.0) + seconds

    @property
    def run_time_s(self) -> float:
        """The time from its start to its end, once it has ended."""
        return (self.finished_s or 0.0) - (self.started_s or 0.0)

    @property
    def met_floor(self) -> bool | None:
        """Whether its retention reached its floor, or None if it lacks either."""
        if self.observed_retention is None or not self.floor:
            return None
        return self.observed_retention >= self.floor


@dataclass(frozen=True)
class Timeline:
    """A Timeline holds the histories of all jobs under one policy, and the figures that follow from them."""

    policy: str
    jobs: Sequence[JobHistory]
    # Only a simulation knows the rest.
    throughput: float | None = None  # in jobs at full speed
    gpu_hours: float | None = None
    inferred_share: float | None = None  # of the jobs' run time, in which their speed was extrapolated

    @property
    def makespan_s(self) -> float:
        """The time at which the last job ended."""
        return max((job.finished_s or 0.0 for job in self.jobs), default=0.0)

    @property
    def mean_completion_s(self) -> float | None:
        """The mean time from a successful job's arrival to its end."""
        return _mean([(job.finished_s or 0.0) - job.arrived_s for job in self.jobs if job.state == "done"])

    @property
    def floors_kept(self) -> float | None:
        """The share of the successful jobs with a floor that reached it."""
        return _mean(
            [job.met_floor for job in self.jobs if job.state == "done" and job.met_floor is not None]
        )


def _mean(values: Sequence[float]) -> float | None:
    return statistics.fmean(values) if values else None


class Figure(NamedTuple):
    """A Figure is a measure by which policies are compared."""

    key: str  # its attribute of `Timeline`, and its key in JSON
    label: str
    show: Callable[[float], str]
    more_is_better: bool

    def value(self, timeline: Timeline) -> float | None:
        """Return the figure under one policy, or None if it is unknown."""
        value: float | None = getattr(timeline, self.key)
        return value

    def text(self, timeline: Timeline) -> str:
        """Return the figure formatted for a table, or "" if it is unknown."""
        value = self.value(timeline)
        return "" if value is None else self.show(value)


FIGURES = (
    Figure("throughput", "throughput, in jobs at full speed", "{:,.2f}".format, True),
    Figure("mean_completion_s", "mean completion time", show_duration, False),
    Figure("makespan_s", "makespan", show_duration, False),
    Figure("gpu_hours", "GPU-hours", "{:,.1f}".format, False),
    Figure("floors_kept", "floors kept", "{:.0%}".format, True),
)


def figures_to_show(timelines: Sequence[Timeline]) -> list[Figure]:
    """Return the figures that are known, and not zero, under at least one policy."""
    return [figure for figure in FIGURES if any(figure.value(timeline) for timeline in timelines)]
