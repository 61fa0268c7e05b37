"""Mark where each attempt begins in a job's log, and read how the last one ended."""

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
_LAST_FRAME = re.compile(r'^  File ".*", line \d+.*\n(?:    .*\n)*[\w.]*(?:Error|Exception)\b', re.MULTILINE)
# Python prints these as it shuts down, and its workers when their parent has gone.
_HARMLESS = re.compile(r"^(?:Exception ignored|EOFError|BrokenPipeError)", re.MULTILINE)


def mark_new_attempt(log: Path) -> None:
    """Add a line that sets the next attempt's output apart, if the log holds any from an earlier one."""
    with suppress(OSError):  # Starting the job reports a log that cannot be written.
        if log.stat().st_size:
            with log.open("a") as file:
                file.write(f"\n{_ATTEMPT_MARK}, at {timestamp()}\n")


def ends_in_a_traceback(last_lines: Sequence[str]) -> bool:
    """Return whether a job's last few lines show that a Python program died of an exception."""
    text = "\n".join(last_lines)
    return bool(_LAST_FRAME.search(text)) and not _HARMLESS.search(text)


def with_chosen_rewards(jobs: Sequence[JobResult], folder: Path, pattern: re.Pattern[str]) -> list[JobResult]:
    """Return the results, each with the last figure that the pattern finds in its log as the reward."""
    figures = [_last_figure(folder / "logs" / Path(job.log).name, pattern) for job in jobs]
    if all(figure is None for figure in figures) and any(job.has_succeeded for job in jobs):
        raise InputError(f"the reward regex '{pattern.pattern}' finds no number in {folder / 'logs'}")
    return [_with_reward(job, figure) for job, figure in zip(jobs, figures, strict=True)]


def _with_reward(job: JobResult, figure: float | None) -> JobResult:
    has_diverged = figure is not None and not math.isfinite(figure)
    reward = None if has_diverged else figure
    return job.model_copy(update={"reward": reward, "reward_name": None, "has_diverged": has_diverged})


def _last_figure(log: Path, pattern: re.Pattern[str]) -> float | None:
    """Return the last number that the pattern's group captures in the job's latest attempt."""
    figure = None
    with suppress(OSError), log.open(errors="replace") as file:
        for line in iter(partial(file.readline, _LONGEST_LINE), ""):
            if line.startswith(_ATTEMPT_MARK):
                figure = None
                continue
            for match in pattern.finditer(without_colours(line)):
                with suppress(ValueError):
                    figure = float((match[1] or "").rstrip(".,;"))
    return figure
