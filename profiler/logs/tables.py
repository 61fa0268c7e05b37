"""Parse logs that have a record for each report: JSON lines, CSV, and Stable-Baselines3's monitor files."""

import csv
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import PurePath

from rlsched.common.api.job_profile import UNKNOWN_FRAMEWORK
from rlsched.common.files.text import SEPARATORS

from ..frameworks import frameworks, sb3
from ..frameworks.config import as_label
from .lines import Lines
from .log import Log, Point, as_number
from .rewards import reward_rank

MAX_RECORD_CHARACTERS = 4 * 2**20
_ATARI_FRAMES_PER_STEP = 4  # the monitor counts frames, since it sits inside the wrapper that skips them
_GROUPED_INTEGER = re.compile(r"[1-9]\d{0,2}([,.])\d{3}(?:\1\d{3})*")
# Whitespace can only separate thousands, and so can a comma or a point that the other one follows.
_CERTAIN_THOUSANDS_MARK = re.compile(r"\s|,(?=.*\.)|\.(?=.*,)")


class _Table(Log):
    """A _Table is a log whose records have values under a framework's `LogKeys`."""

    def __init__(self) -> None:
        super().__init__()
        self._lines = Lines(MAX_RECORD_CHARACTERS)

    def _parse_record(self, value_of: Callable[[str], object]) -> Point | None:
        """Record the reward of one record, and return its point, if it has a step count."""
        for framework in self._possible_frameworks():
            keys = framework.log_keys
            steps = _first_number(value_of, keys.steps)
            if steps is not None and steps >= 0:
                self.framework = framework
                self._record_reward(_first_number(value_of, keys.reward))
                return Point(steps, _first_number(value_of, keys.seconds))
        return None


def _first_number(value_of: Callable[[str], object], keys: tuple[str, ...]) -> float | None:
    for key in keys:
        number = as_number(value_of(key))
        if number is not None:
            return number
    return None


class JsonLines(_Table):
    """A JsonLines parses a log with one JSON object on each line, such as Tune's result.json."""

    def feed(self, chunk: bytes) -> Iterator[Point]:
        for line in self._lines.feed(chunk).split("\n"):
            try:
                record = json.loads(line)  # this parser takes NaN, which Tune writes
            except (ValueError, RecursionError):
                if line.strip():
                    self.damaged += 1
                continue
            if isinstance(record, dict):
                if point := self._parse_record(partial(_nested_value, record)):
                    yield point
                self._record_algorithm_keys(line)


def _nested_value(record: dict[str, object], key: str) -> object:
    """Return the value of a key such as `a/b`, whether the record nests it or spells it out."""
    outer, _, inner = key.partition("/")
    part = record.get(outer)
    return part.get(inner) if inner and isinstance(part, dict) else record.get(key)


class Csv(_Table):
    """A Csv parses a log such as progress.csv.

    It also takes a copy that a spreadsheet saved, with other separators and number formats, and a title.
    """

    def __init__(self) -> None:
        super().__init__()
        self._columns: dict[str, int] = {}  # by name; empty until the header is found
        self._separator = ","
        self._width = 0
        self._integer_columns: list[int] = []  # a comma or a point in these can only separate thousands
        self._thousands_mark = ""
        self._open_record = ""  # a record so far, if a line ended inside its quotes

    def feed(self, chunk: bytes) -> Iterator[Point]:
        for row in self._rows(chunk):
            if point := self._parse_record(partial(self._cell, row)):
                yield point
            if not self._algorithm_keys:
                self._record_algorithm_keys(" ".join(self._columns))

    def _rows(self, chunk: bytes) -> Iterator[list[str]]:
        """Yield the cells of each row that this chunk completes, and count the rows that are damaged."""
        if csv.field_size_limit() < MAX_RECORD_CHARACTERS:
            csv.field_size_limit(MAX_RECORD_CHARACTERS)
        for line in self._lines.feed(chunk).split("\n"):
            if not self._columns:
                self._parse_header(line)
                continue
            if self._open_record and self._is_whole_row(line):  # the row before was cut off inside quotes
                self._drop_open_record()
            record = self._open_record + line
            self._open_record = ""
            if _ends_inside_quotes(record):
                if len(record) < MAX_RECORD_CHARACTERS:
                    self._open_record = record
                continue
            row = _split(record, self._separator)
            if len(row) >= self._width:
                self._detect_thousands_mark(row)
                yield row
            elif record.strip():
                self.damaged += 1
        if not chunk and self._open_record:
            self._drop_open_record()

    def _drop_open_record(self) -> None:
        self._open_record = ""
        self.damaged += 1

    def _is_whole_row(self, line: str) -> bool:
        return not _ends_inside_quotes(line) and len(_split(line, self._separator)) == self._width

    def _parse_header(self, line: str) -> None:
        """Take the columns and the separator from this line, unless it is still above the header."""
        for separator in SEPARATORS:
            names = [name.strip().lower() for name in _split(line, separator)]
            if len(names) > 1 and self._is_header(names):
                self._columns = {name: index for index, name in enumerate(names)}
                self._separator = separator
                self._width = len(names)
                integers = {"l", *_step_keys()}  # "l" is an episode's length, in a monitor file
                self._integer_columns = [index for index, name in enumerate(names) if name in integers]
                return
        self._parse_preamble(line)

    def _is_header(self, names: list[str]) -> bool:
        return not _step_keys().isdisjoint(names)

    def _parse_preamble(self, line: str) -> None:
        """Take what is useful from a line above the header. In plain CSV, nothing is."""

    def _cell(self, row: list[str], key: str) -> str | None:
        """Return the row's number in this column, spelt as `float` takes it."""
        if key not in self._columns:
            return None
        text = row[self._columns[key]].replace("\N{MINUS SIGN}", "-")
        if self._thousands_mark:
            text = re.sub(rf"[{self._thousands_mark}](?=\d{{3}}(?!\d))", "", text)
        if len(text) < 40:  # the pattern is slow on long text, which is no number anyway
            text = _CERTAIN_THOUSANDS_MARK.sub("", text)
        return text.replace(",", ".")

    def _detect_thousands_mark(self, row: list[str]) -> None:
        for index in self._integer_columns:
            if grouped := _GROUPED_INTEGER.fullmatch(row[index]):
                mark = grouped[1]
                is_plain_float = mark == "." and self._separator == ","  # as a program writes 100.000
                if not is_plain_float:
                    self._thousands_mark = mark


def _step_keys() -> set[str]:
    return {key for framework in frameworks() for key in framework.log_keys.steps}


def _ends_inside_quotes(text: str) -> bool:
    return text.count('"') % 2 == 1


def _split(record: str, separator: str) -> list[str]:
    if '"' not in record:
        return record.split(separator)
    with suppress(csv.Error):
        return next(csv.reader([record], delimiter=separator))
    return []


class Monitor(Csv):
    """A Monitor parses one environment's monitor.csv, as Stable-Baselines3 writes it.

    Each row is an episode: its reward `r`, its length `l`, and the time `t` at which it ended.
    """

    def __init__(self) -> None:
        super().__init__()
        self._steps = 0.0
        self._frames_per_step = 1
        self._started_at_s = 0.0

    def feed(self, chunk: bytes) -> Iterator[Point]:
        for row in self._rows(chunk):
            length = as_number(self._cell(row, "l"))
            elapsed_s = as_number(self._cell(row, "t"))
            if length is None or length < 0 or elapsed_s is None:
                continue
            self.framework = sb3.FRAMEWORK
            self._steps += length / self._frames_per_step
            reward = as_number(self._cell(row, "r"))
            if reward is None:
                self.damaged += 1
            self._record_reward(reward, of_one_episode=True)
            yield Point(self._steps, self._started_at_s + elapsed_s)

    def _is_header(self, names: list[str]) -> bool:
        return {"r", "l", "t"}.issubset(names)

    def _parse_preamble(self, line: str) -> None:
        """Read the JSON comment above the header. A spreadsheet doubles its quotes, so patterns are used."""
        if "NoFrameskip" in line:
            self._frames_per_step = _ATARI_FRAMES_PER_STEP
        if started := re.search(r't_start"+: *([\d.]+)', line):
            self._started_at_s = as_number(started[1]) or 0.0
        if environment := re.search(r'env_id"+: *"+([^"]+)', line):
            self.environment = as_label(environment[1].removesuffix("None"))


class Scalar(Log):
    """A Scalar parses a reward's file from TorchRL's CSV logger, whose rows have a step and a value."""

    def __init__(self, name: str = "reward") -> None:
        super().__init__()
        self.fallback = UNKNOWN_FRAMEWORK
        self._name = name
        self._lines = Lines()

    @staticmethod
    def name_of(path: PurePath) -> str | None:
        """Return the name of the reward in a file such as `scalars/train/reward.csv`, if it is one."""
        _, folder, name = path.as_posix().rpartition("/scalars/")
        stem = name.removesuffix(".csv")
        return stem if folder and stem != name and reward_rank(stem) else None

    def feed(self, chunk: bytes) -> Iterator[Point]:
        for line in self._lines.feed(chunk).split("\n"):
            step, _, value = line.partition(",")
            steps = as_number(step)
            if steps is not None and steps >= 0:
                self._record_if_reward(self._name, value)
                yield Point(steps, None)
