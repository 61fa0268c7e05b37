"""Steps against time for a run of any length, in a bounded number of points."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise

from .log import Point
from .total import RunningTotal

_MOST_POINTS = 4096
_WARM_UP_SHARE = 0.2
_WINDOWS = 20
# A job was down in a gap that is this long, and takes this many times as long as its steps should.
_DOWN_S, _DOWN_FACTOR = 120, 20


class Curve:
    """Time and steps go on rising across restarts of the job, and the time between is left out."""

    def __init__(self) -> None:
        self.steps = 0.0
        self._total = RunningTotal()
        self._points: list[tuple[float, float]] = []  # seconds and steps; all but the last are thinned
        self._previous: tuple[float, float] | None = None  # as the log gave it
        self._stride = self._since_kept = 1

    def add(self, point: Point) -> None:
        if (steps := self._total.advance(point.steps)) is None:
            return
        self.steps, previous = steps, self._previous
        if point.at_s is None or (previous and point.at_s == previous[0]):  # some clocks tick in seconds
            return
        self._previous = point.at_s, steps
        if not self._points:
            self._points.append(self._previous)
        elif previous and point.at_s > previous[0]:
            at_s, done = self._points[-1]
            gap_s, gained = point.at_s - previous[0], steps - previous[1]
            if not self._was_down(gap_s, gained):
                self._append(at_s + gap_s, done + gained)

    def interrupt(self) -> None:
        """The job did not run between the last point and the next."""
        self._previous = None

    def _was_down(self, gap_s: float, gained: float) -> bool:
        (first_s, first), (last_s, last) = self._points[0], self._points[-1]
        return gap_s > _DOWN_S and gap_s * (last - first) > _DOWN_FACTOR * gained * (last_s - first_s)

    def _append(self, at_s: float, steps: float) -> None:
        if self._since_kept < self._stride:
            self._points.pop()
            self._since_kept += 1
        else:
            self._since_kept = 1
        self._points.append((at_s, steps))
        if len(self._points) > _MOST_POINTS:
            self._points, self._stride = self._points[::2], 2 * self._stride

    @property
    def span_s(self) -> tuple[float, float] | None:
        return (self._points[0][0], self._points[-1][0]) if len(self._points) > 1 else None

    def steps_at(self, at_s: float) -> float:
        index = min(len(self._points) - 1, max(1, bisect_left(self._points, (at_s, 0))))
        (start_s, start), (end_s, end) = self._points[index - 1 : index + 1]
        return start + (end - start) * min(1, max(0, (at_s - start_s) / ((end_s - start_s) or 1)))


def longest_overlap(curves: Sequence[Curve]) -> list[Curve]:
    """Of the sets of curves that ran at the same time, the one that made the most steps."""
    sets: list[list[Curve]] = []
    end_s = -math.inf
    for span, curve in sorted(((span, c) for c in curves if (span := c.span_s)), key=lambda pair: pair[0]):
        if span[0] > end_s:
            sets.append([])
        sets[-1].append(curve)
        end_s = max(end_s, span[1])
    return max(sets, key=lambda each: sum(curve.steps for curve in each), default=[])


def steady_rates(curves: Sequence[Curve]) -> list[float]:
    """The sum of these curves' steps a second, in equal windows that follow the warm-up."""
    timed = {curve: span for curve in curves if (span := curve.span_s)}
    if not timed:
        return []
    # Each environment's curve runs from its first episode's end to its last, so the ends are incomplete.
    start_s, end_s = max(start for start, _ in timed.values()), min(end for _, end in timed.values())
    if end_s <= start_s:
        start_s, end_s = min(start for start, _ in timed.values()), max(end for _, end in timed.values())
    start_s += _WARM_UP_SHARE * (end_s - start_s)
    if not (window_s := (end_s - start_s) / _WINDOWS):
        return []
    totals = [sum(curve.steps_at(start_s + i * window_s) for curve in timed) for i in range(_WINDOWS + 1)]
    return [(after - before) / window_s for before, after in pairwise(totals)]
