"""Read a job's steps, speed and reward from its pod's log, with the readers that `run` uses."""

from itertools import islice
from typing import NamedTuple

from rlsched.profiler.jobs.steps import Report, StepCounter
from rlsched.profiler.logs.output import timestamp_in
from rlsched.profiler.logs.rewards import RewardSeries

_MOST_CHUNKS = 2000  # A longer log is read several lines at a time.


class Progress(NamedTuple):
    """Progress holds what a log shows."""

    text: bytes  # the log as the job printed it
    steps: float | None
    steps_per_s: float | None
    rewards: RewardSeries | None
    last_lines: list[str]


def read_progress(log: bytes, steps_regex: str | None) -> Progress:
    """Parse a log that has a time at the start of each line, as the API server gives it."""
    counter = StepCounter(steps_regex)
    counter.on_refusal = lambda error: None
    lines = [line.partition(b" ") for line in log.removesuffix(b"\n").split(b"\n")] if log else []
    remaining = iter(lines)
    first = None
    last = None
    unit_changes = 0
    while chunk := list(islice(remaining, 1 + len(lines) // _MOST_CHUNKS)):
        steps = counter.feed(0, b"".join(text + b"\n" for _, _, text in chunk))
        at_s = timestamp_in(chunk[-1][0].decode(errors="replace"))
        if steps is not None and at_s is not None:
            last = Report(at_s, steps)
            first = first if first and unit_changes == counter.unit_changes else last
            unit_changes = counter.unit_changes
    rate = None
    if first and last and last.at_s > first.at_s and counter.count is not None:
        rate = (last.steps - first.steps) / (last.at_s - first.at_s)
    printed = b"".join(text + b"\n" for _, _, text in lines)
    return Progress(printed, counter.count, rate, counter.output.rewards, counter.last_lines())
