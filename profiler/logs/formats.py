"""Tell a log's format, and its place among rotated files, from the file's name."""

import re
from pathlib import PurePath

from rlsched.common.api.job_profile import PROGRESS_BAR

from .events import Events
from .log import Log
from .output import Output
from .tables import Csv, JsonLines, Monitor, Scalar
from .weights_and_biases import WeightsAndBiases

# Where a job writes several formats, the earlier one here gives the better count.
FORMATS: tuple[type[Log], ...] = (JsonLines, Csv, Output, Events, Monitor, WeightsAndBiases, Scalar)
# Of several sources of counts, the one with the lowest rank is used. A file's rank is its format's index.
OUTPUT_RANK = -1
LAST_RESORT_RANK = len(FORMATS)  # for output that may mix the counts of several runs
BAR_RANK = LAST_RESORT_RANK + 1
AXIS_RANK = BAR_RANK + 1  # for an unknown framework's files, which are often written only in lumps
_ENDINGS: dict[type[Log], tuple[str, ...]] = {
    Monitor: ("monitor.csv",),
    WeightsAndBiases: (".wandb",),
    Csv: (".csv", ".tsv"),
    JsonLines: (".jsonl", "result.json", "progress.json"),
    Output: (".log", ".txt", ".out", ".err", "stdout", "stderr"),
}
_ROTATION_SUFFIX = re.compile(r"(?:[.-](\d[\d_-]*))?(?:\.gz)?$")
_MAX_ROTATION_DIGITS = 5  # a longer number is a date


def rank_of(log: Log) -> int:
    """Return the rank of a file's count."""
    if log.fallback is None:
        return FORMATS.index(type(log))
    return BAR_RANK if log.fallback == PROGRESS_BAR else AXIS_RANK


def format_of(path: PurePath) -> type[Log] | None:
    """Return the parser for a file, or None if it is not named like a log."""
    if "tfevents" in path.name:
        return Events
    if Scalar.name_of(path):
        return Scalar
    name = name_before_rotation(path.name).lower()
    return next((kind for kind, endings in _ENDINGS.items() if name.endswith(endings)), None)


def name_before_rotation(name: str) -> str:
    """Return the name that a file was written under, such as `train.log` for `train.log.2.gz`."""
    return name[: _rotation_suffix(name).start()]


def rotation_order(name: str) -> tuple[int, str]:
    """Return a key that sorts one log's files from the oldest: numbered ones, dated ones, the current one."""
    suffix = _rotation_suffix(name)[1]
    if not suffix:
        return 1, ""
    if suffix.isdigit() and len(suffix) <= _MAX_ROTATION_DIGITS:
        return -int(suffix), ""
    return 0, suffix


def _rotation_suffix(name: str) -> re.Match[str]:
    match = _ROTATION_SUFFIX.search(name)
    assert match  # every part of the pattern is optional
    return match
