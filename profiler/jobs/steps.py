"""Keep a running count of a live job's steps, from its output or else from its logs."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Callable
from typing import NamedTuple

from rlsched.common.errors import InputError

from ..logs.bars import Bar, ends_in_a_bar
from ..logs.formats import AXIS_RANK, BAR_RANK, LAST_RESORT_RANK, OUTPUT_RANK
from ..logs.lines import Lines, without_colours
from ..logs.output import Output
from ..logs.total import RunningTotal

_MOST_BAR_CHARACTERS = 2**15  # of one chunk, so that a bar which is drawn at every step costs little
_LEAST_SILENCE_S = 5.0  # after a full bar, before a log file takes its place


class Report(NamedTuple):
    """A Report says that a job had made so many steps in all at a certain time."""

    at_s: float
    steps: float


class StepCounter:
    """A StepCounter follows the count in a job's output, or in the files that it is told of."""

    def __init__(self, steps_regex: str | None) -> None:
        self.output = Output(steps_regex)
        self.steps: float | None = None  # It only ever rises, even if the source changes.
        self.unit_changes = 0  # how often a source took over that may count something else
        # If this is set, counts that go up and down are dropped with a call to it, and raise no InputError.
        self.on_refusal: Callable[[InputError], None] | None = None
        self._is_refused = False
        self._streams: defaultdict[int, Lines] = defaultdict(lambda: Lines(is_file=False))
        self._total = RunningTotal()
        self._rank: int | None = None
        self._bar: Bar | None = None  # the source, if that is a bar in the output
        self._advanced_at = 0.0
        self._offset = 0.0
        # A last-resort count may be a printed setting, so none is believed until one has risen.
        self._unconfirmed_count = math.inf
        self._tail: deque[str] = deque(maxlen=12)

    @property
    def reads_output(self) -> bool:
        """Return whether the count comes from the job's output, so that its log files are not needed."""
        return self._rank == OUTPUT_RANK

    @property
    def reads_bar(self) -> bool:
        """Return whether the count comes from a bar in the job's output."""
        return self._bar is not None

    @property
    def count(self) -> float | None:
        """Return the steps as their present source gives them."""
        return None if self.steps is None or self._is_refused else self.steps - self._offset

    @property
    def own_regex_missed(self) -> bool:
        """Return whether the user gave a regex, and the job printed lines in which it found no count."""
        return self.output.user_pattern is not None and self.steps is None and bool(self._tail)

    def feed(self, stream: int, chunk: bytes) -> float | None:
        """Return the steps so far, if this chunk advanced them. Lines that arrive together are one report."""
        text = self._streams[stream].feed(chunk) if chunk else ""
        self._tail.extend(line[:300] for line in text.rsplit("\n", 24)[-24:] if line.strip())
        # A bar is drawn after a carriage return, so its latest drawing is an unfinished line.
        unfinished = without_colours(self._streams[stream].unfinished) if chunk else ""
        with_bar = f"{text}\n{unfinished}" if ends_in_a_bar(unfinished) else text
        self.output.scan(with_bar)
        steps = self._take_count(with_bar, text)
        self.output.mark_rewards(self.count)
        return steps

    def _take_count(self, text: str, whole_lines: str) -> float | None:
        if points := self.output.read_bars(text[-_MOST_BAR_CHARACTERS:]):
            return self.advance(points[-1].steps, BAR_RANK, self.output.bar)
        count = self.output.last_count(whole_lines)
        if count is None:
            return None
        if not self.output.is_last_resort:
            return self.advance(count, OUTPUT_RANK)
        if self._rank is None and count <= self._unconfirmed_count:
            self._unconfirmed_count = count
            return None
        return self.advance(count, LAST_RESORT_RANK)

    def advance(self, count: float, rank: int, bar: Bar | None = None) -> float | None:
        """Take in a count from a source of this rank, and return the steps so far if it advanced them.

        A better source takes over from the present one, with no jump in the steps.
        """
        if self._is_better(rank, bar):
            if self._rank is not None and self._rank >= BAR_RANK:
                self.unit_changes += 1
            self._rank = rank
            self._bar = bar
            self._total = RunningTotal()
            self._advanced_at = time.monotonic()
            if self.steps is not None:
                self._total.advance(count)
                self._offset = self.steps - count
                return None
        if rank != self._rank or bar is not self._bar or self._is_refused:
            return None
        try:
            total = self._total.advance(count)
        except InputError as error:
            if self.on_refusal is None:
                raise
            self._is_refused = True
            self.on_refusal(error)
            return None
        if total is None:
            return None
        self._advanced_at = time.monotonic()
        self.steps = total + self._offset
        return self.steps

    def _is_better(self, rank: int, bar: Bar | None) -> bool:
        if self._rank is None or rank < self._rank:
            return True
        if self._bar is None:
            return False
        if rank == AXIS_RANK:  # The bar has ended long since, so it was not the training's.
            silent_s = time.monotonic() - self._advanced_at
            return self._bar.is_full and silent_s > _LEAST_SILENCE_S + 2 * self._bar.run_s
        return bar is not None and bar is not self._bar

    def why_no_steps(self) -> str:
        """Return the likeliest reason why the output has given no count, with its remedy."""
        output = self.output
        if output.not_a_count is not None:
            return f"the steps regex matched, but its first group, {output.not_a_count!r}, is not a count"
        if not self._tail and not self._unfinished():
            return (
                "its output is silent, redirected or held in a buffer. Stable-Baselines3 needs verbose=1;"
                " in a pipeline, use `grep --line-buffered` or `stdbuf -oL`"
            )
        if output.user_pattern is None:
            return (
                "it printed and logged no progress that rlsched knows. Stable-Baselines3 needs verbose=1;"
                " for other jobs, give --steps-regex with the step count as its first group"
            )
        return f"no line of its output matched the steps regex '{output.user_pattern.pattern}'"

    def last_lines(self) -> list[str]:
        """Return the last few lines of output, with any that are unfinished."""
        return [*self._tail, *self._unfinished()]

    def last_output(self) -> str:
        """Return the end of the output, ready to follow an error message."""
        lines = self.last_lines()
        return "\nIts last output:\n  " + "\n  ".join(lines) if lines else "\nIt printed nothing."

    def _unfinished(self) -> list[str]:
        return [lines.unfinished[-300:] for lines in self._streams.values() if lines.unfinished]
