"""Tell a log's format from its file's name."""

import re

from .events import Events
from .log import Log
from .output import Output
from .tables import Csv, JsonLines, Monitor

# Where a job has several, the earlier gives the better count.
FORMATS: tuple[type[Log], ...] = (JsonLines, Csv, Output, Events, Monitor)
_ROTATED = re.compile(r"(?:[.-](\d[\d_-]*))?(?:\.gz)?$")
_ENDINGS: dict[tuple[str, ...], type[Log]] = {
    ("monitor.csv",): Monitor,
    (".csv", ".tsv"): Csv,
    (".jsonl", "result.json", "progress.json"): JsonLines,
    (".log", ".txt", ".out", ".err", "stdout", "stderr"): Output,
}


def format_of(name: str) -> type[Log] | None:
    if "tfevents" in name:
        return Events
    name = before_rotation(name)[0].lower()
    return next((kind for endings, kind in _ENDINGS.items() if name.endswith(endings)), None)


def before_rotation(name: str) -> tuple[str, tuple[float, str]]:
    """The name that the file was written under, and a key that sorts that log's parts from the oldest."""
    match = _ROTATED.search(name)
    assert match  # all of it is optional
    stem, suffix = name[: match.start()], match[1] or ""
    if not suffix:
        return stem, (1, "")
    return stem, (-int(suffix), "") if suffix.isdigit() and len(suffix) < 6 else (0, suffix)  # or a date
