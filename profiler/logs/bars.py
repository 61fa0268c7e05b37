"""Read tqdm's progress bars, and tell which of a job's bars counts its training.

A bar may count steps, updates or epochs, and may start again for each epoch. Its passes then add up.
"""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from ..frameworks.framework import clock_seconds
from .log import Point

_AMOUNT = r"\d{1,18}(?:\.\d{1,20})?[kMG]?"
_CLOCK = r"(?:\d{1,5}:)?\d\d:\d\d"
# This is the end of a bar, such as `45/100 [00:04<00:05, 9.9it/s`, or `45it [00:04, 9.9it/s` with no total.
_FIGURES = re.compile(
    rf"(?<![\d.])(?P<count>{_AMOUNT})(?:/(?P<total>{_AMOUNT}|\?)|[A-Za-z ]{{1,20}}) \["
    rf"(?P<elapsed>{_CLOCK})(?:<(?P<remaining>{_CLOCK}|\?))?, +"
    rf"(?:\?|{_AMOUNT})(?P<unit>[\w ]{{1,20}}/[\w ]{{1,20}})[,\]]"
)
_PERCENTAGE = re.compile(r"\d{1,3}%(?:\|[^|]*+\|)?$")
_NUMBER = re.compile(r" ?-?\d[\d.]*")
_MAX_DESCRIPTION = 400
# Bars with such a unit or description prepare or evaluate.
_OTHER_UNIT = re.compile(r"(?:^|/) ?(?:[kMG]?i?B|examples|files?|shards?)(?:/|$)")
_OTHER_WORK = re.compile(
    r"(?i:(?:down|up)?load|fetch|map\b|filter|tokeniz|extract|resolv|sav|writ|render|compil|captur|warm|prefill|fill"
    r"|(?:eval|test|valid)[a-z]*+(?![-_])|sanity"
    r"|process(?:ed|ing) prompts|adding requests)(?![^:=]*(?:rew|return|loss)\w*[:=])"
)
# A bar with such a word in its description, or such a figure after its rate, says that it trains.
_TRAINING = re.compile(r"\b(?:train|learn|epoch|update|iter)|(?:rew|return|loss)\w*[:=]", re.IGNORECASE)
_SCALE = {"k": 1e3, "M": 1e6, "G": 1e9}
_MAX_BARS = 32
_LONGEST_EVALUATION = 5  # times the training. A longer bar shows that the first was only a preparation.


class _Drawing(NamedTuple):
    """A _Drawing holds what a bar showed at one moment."""

    description: str
    name: str  # its description, without the numbers
    done: float
    total: float | None
    elapsed_s: float
    remaining_s: float
    shows_training: bool


@dataclass(eq=False)
class Bar:
    """A Bar holds the latest drawing of one bar, and the sum of its earlier passes."""

    first: _Drawing
    latest: _Drawing
    first_drawn: int  # These two count all the job's drawings.
    last_drawn: int
    earlier_count: float = 0.0
    earlier_s: float = 0.0
    has_risen: bool = False
    points: list[Point] = field(default_factory=list)  # those in the text that is being read

    @property
    def count(self) -> float:
        return self.earlier_count + self.latest.done

    @property
    def run_s(self) -> float:
        return self.earlier_s + self.latest.elapsed_s

    @property
    def is_full(self) -> bool:
        return self.latest.total is not None and self.latest.done >= self.latest.total

    @property
    def total(self) -> float | None:
        """The count at which the job will end, unless this bar is one epoch's."""
        return None if self.earlier_count or "epoch" in self.latest.name.lower() else self.latest.total

    def add(self, drawing: _Drawing, number: int) -> None:
        """Take in the bar's next drawing."""
        previous = self.latest
        if drawing.done < previous.done or drawing.elapsed_s < previous.elapsed_s:
            self.earlier_count += previous.done
            self.earlier_s += previous.elapsed_s
        self.has_risen |= drawing.done > previous.done or (drawing.done > 0 and drawing.elapsed_s > 0)
        self.latest = drawing
        self.last_drawn = number
        if self.has_risen:
            self.points.append(Point(self.count, self.run_s))

    def outlasts(self, other: "Bar") -> bool:
        """Return whether this bar has run far longer than the other, or follows it and will run longer."""
        follows = other.is_full and self.first_drawn > other.last_drawn
        if follows and other.latest.shows_training and not self.latest.shows_training:
            return self.run_s + self.latest.remaining_s > _LONGEST_EVALUATION * max(1.0, other.run_s)
        if follows and self.run_s + self.latest.remaining_s > other.run_s:
            return True
        return self.run_s > 2 * other.run_s + 2


class Bars:
    """Bars follows all of a job's bars. The first that rises leads, until another outlasts it."""

    def __init__(self) -> None:
        self.leader: Bar | None = None
        self._bars: list[Bar] = []  # the one that was drawn last comes first
        self._drawings = 0

    @property
    def is_under_way(self) -> bool:
        """Whether the last bar to be drawn has yet to fill, so that a count is still to come."""
        return bool(self._bars) and not self._bars[0].is_full

    def read(self, text: str) -> list[Point]:
        """Take in these lines, and return the counts that the leading bar shows in them."""
        if "/s" not in text and "s/" not in text:
            return []
        for figures in _FIGURES.finditer(text):
            if drawing := _parse(figures):
                self._add(drawing)
        points = self.leader.points if self.leader else []
        for bar in self._bars:
            bar.points = []
        return points

    def _add(self, drawing: _Drawing) -> None:
        self._drawings += 1
        bar = self._find(drawing) or Bar(drawing, drawing, self._drawings, self._drawings)
        bar.add(drawing, self._drawings)
        others = [other for other in self._bars if other is not bar]
        if len(others) >= _MAX_BARS:
            others.remove(next(other for other in reversed(others) if other is not self.leader))
        self._bars = [bar, *others]
        if bar.has_risen and (self.leader is None or bar.outlasts(self.leader)):
            self.leader = bar

    def _find(self, drawing: _Drawing) -> Bar | None:
        """Return the bar that this drawing continues or starts again, if any. tqdm draws a new bar at 0."""
        is_new = not drawing.done and not drawing.elapsed_s
        continued = [] if is_new else [bar for bar in self._bars if _continues(bar.latest, drawing)]
        if continued:
            return min(
                continued,
                key=lambda bar: (
                    bar.latest.description != drawing.description,
                    bar.latest.name != drawing.name,
                    max(1.0, drawing.elapsed_s - bar.latest.elapsed_s),  # The clock ticks in seconds.
                ),
            )
        restarted = [
            bar
            for bar in self._bars
            if drawing.name in (bar.first.name, bar.latest.name)
            if is_new or drawing.elapsed_s < bar.latest.elapsed_s
            if drawing.total == bar.first.total or (drawing.name and bar.is_full)
        ]
        return min(restarted, key=lambda bar: not bar.is_full, default=None)


def _continues(earlier: _Drawing, later: _Drawing) -> bool:
    """Return whether two drawings may be of one pass. Its total goes once passed, and its name may change."""
    has_passed_total = later.total is None and later.done > (earlier.total or later.done)
    goes_on = later.done >= earlier.done and later.elapsed_s >= earlier.elapsed_s
    return goes_on and (later.total == earlier.total or has_passed_total)


def ends_in_a_bar(line: str) -> bool:
    """Return whether a line has a whole drawing of a bar, even if no line break has come."""
    return line.rstrip().endswith("]") and _FIGURES.search(line) is not None


def _parse(figures: re.Match[str]) -> _Drawing | None:
    """Return the drawing that ends in these figures, or None if its bar is not about training."""
    before = figures.string[max(0, figures.start() - _MAX_DESCRIPTION) : figures.start()].rpartition("\n")[2]
    description = _PERCENTAGE.sub("", before.strip()).rstrip(": ")
    if _OTHER_UNIT.search(figures["unit"]) or _OTHER_WORK.match(description):
        return None
    after = figures.string[figures.end() : figures.end() + _MAX_DESCRIPTION].partition("\n")[0]
    return _Drawing(
        description=description,
        name=_NUMBER.sub("", description),
        done=_amount(figures["count"]),
        total=None if figures["total"] in (None, "?") else _amount(figures["total"]),
        elapsed_s=clock_seconds(figures["elapsed"]),
        remaining_s=0.0 if figures["remaining"] in (None, "?") else clock_seconds(figures["remaining"]),
        shows_training=bool(_TRAINING.search(description) or _TRAINING.search(after)),
    )


def _amount(text: str) -> float:
    return float(text.rstrip("kMG")) * _SCALE.get(text[-1], 1)
