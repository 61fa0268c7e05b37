"""Mark where each attempt begins in a job's log, and read a reward of the user's choice from the last one."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from rlsched.common.errors import InputError
from rlsched.common.formatting import timestamp
from rlsched.profiler.logs.lines import without_colours

from .results import JobResult

_ATTEMPT_MARK = "--- rlsched starts this job again"
_LONGEST_LINE = 2**16  # A longer one is read in parts.
_THOUSANDS_MARK = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")


def mark_new_attempt(log: Path) -> None:
    """Add a line that sets the next attempt's output apart, if the log holds any from an earlier one."""
    with suppress(OSError):  # Starting the job reports a log that cannot be written.
        if log.stat().st_size:
            with log.open("a") as file:
                file.write(f"\n{_ATTEMPT_MARK}, at {timestamp()}\n")


def with_chosen_rewards(jobs: Sequence[JobResult], folder: Path, pattern: re.Pattern[str]) -> list[JobResult]:
    """Return the results, each with the last figure that the pattern finds in its log as the reward."""
    figures = [_last_figure(job.log_in(folder), pattern) for job in jobs]
    if all(figure is None for figure in figures) and any(job.has_succeeded for job in jobs):
        raise InputError(f"the reward regex '{pattern.pattern}' matches no line in {folder / 'logs'}")
    return [_with_reward(job, figure) for job, figure in zip(jobs, figures, strict=True)]


def _with_reward(job: JobResult, figure: float | None) -> JobResult:
    is_finite = figure is None or math.isfinite(figure)
    changes = {
        "reward": figure if is_finite else None,
        "reward_name": None,
        "has_diverged": job.has_diverged or not is_finite,
    }
    return job.model_copy(update=changes)


def _last_figure(log: Path, pattern: re.Pattern[str]) -> float | None:
    """Return the number in the pattern's last match. Raise InputError if that holds none."""
    text = _last_capture(log, pattern)
    if text is None:
        return None
    with suppress(ValueError):
        return float(_THOUSANDS_MARK.sub("", text.strip().rstrip("%.,;)")))
    raise InputError(f"{log}: the reward regex last matched {text[:60]!r}, which is not a number")


def _last_capture(log: Path, pattern: re.Pattern[str]) -> str | None:
    """Return what the pattern's first group last captures in the job's latest attempt."""
    captured = None
    with suppress(OSError), log.open(errors="replace") as file:
        for line in iter(partial(file.readline, _LONGEST_LINE), ""):
            if line.startswith(_ATTEMPT_MARK):
                captured = None
                continue
            for match in pattern.finditer(without_colours(line)):
                captured = match[1] or captured
    return captured
