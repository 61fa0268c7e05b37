"""Parse what a job prints: what the user's regex matches, a known framework's reports, or a bar."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from rlsched.common.api.job_profile import PROGRESS_BAR
from rlsched.common.errors import InputError

from ..frameworks import frameworks
from ..frameworks.framework import OutputPatterns
from .bars import Bar, Bars
from .lines import Lines
from .log import Log, Point, as_number
from .rewards import RECENT_EPISODES, printed_rewards

_COUNT = re.compile(r"(\d{1,3}(?:[,_' ]\d{3})+|\d+(?:\.\d*)?(?:[eE]\+?\d{1,2})?)\s*([kKMG]?)", re.ASCII)
_SCALE = {"": 1.0, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9}
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:\d\d)?")
_ELAPSED_WITHIN_CHARACTERS = 600  # how far above a step count its elapsed time may be printed


def compile_steps_regex(text: str) -> re.Pattern[str]:
    """Compile a user's steps regex. Raise InputError if it is invalid or has no group for the count."""
    return _compile(text, "steps", r"put the step count in parentheses, as in 'step=(\d+)'")


def compile_reward_regex(text: str) -> re.Pattern[str]:
    """Compile a user's reward regex. Raise InputError if it is invalid or has no group for the figure."""
    return _compile(text, "reward", r"put the figure in parentheses, as in 'success=(\S+)'")


def _compile(text: str, subject: str, remedy: str) -> re.Pattern[str]:
    try:
        pattern = re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(f"the {subject} regex {text!r} is not valid: {error}") from None
    if not pattern.groups:
        raise InputError(f"the {subject} regex {text!r} has no group: {remedy}")
    return pattern


def parse_count(text: str) -> float | None:
    """Parse a count as logs print it, such as 12000, 12,000, 1.2e4 or 12k. Return None for anything else."""
    if len(text) >= 40:
        return None
    match = _COUNT.fullmatch(text.strip().rstrip(","))
    if match is None:
        return None
    digits, unit = match.groups()
    return float(re.sub(r"[,_' ]", "", digits)) * _SCALE[unit]


def timestamp_in(line: str) -> float | None:
    """Return the line's first ISO 8601 time, in seconds since 1970. A time with no zone is taken as UTC."""
    with suppress(ValueError, OverflowError):
        if match := _TIMESTAMP.search(line):
            time = datetime.fromisoformat(match[0])
            if time.tzinfo is None:
                time = time.replace(tzinfo=UTC)
            return time.timestamp()
    return None


class Output(Log):
    """An Output parses a job's printed text, whether that comes from a pipe or from a file.

    A caller that has whole lines already can use `scan`, `last_count` and `read_bars` in place of `feed`.
    """

    def __init__(self, steps_regex: str | None = None) -> None:
        super().__init__()
        self.user_pattern = None if steps_regex is None else compile_steps_regex(steps_regex)  # the user's
        self.not_a_count: str | None = None  # the last text that the pattern captured in place of a count
        self.learning: bool | None = None  # whether updates have begun; None if the framework does not say
        self._patterns: OutputPatterns | None = None  # the framework's
        self._step_s = 0.0
        self._bars = Bars()
        self._lines = Lines()

    @property
    def bar(self) -> Bar | None:
        """Return the bar that gives the count, if one does."""
        return self._bars.leader if self.fallback else None

    @property
    def total_steps(self) -> float | None:
        return self.bar.total if self.bar else None

    @property
    def step_s(self) -> float:
        """Return the least time to expect between two counts, or 0 if the job does not say."""
        return self.bar.run_s / max(1.0, self.bar.count) if self.bar else self._step_s

    @property
    def promises_a_count(self) -> bool:
        """Return whether the job has shown that it will print a count, however long its next step takes."""
        return self._bars.is_under_way or self._step_s > 0

    @property
    def is_last_resort(self) -> bool:
        """Return whether this count is so unreliable that any log file's should be preferred."""
        return self.user_pattern is None and self._patterns is not None and self._patterns.is_last_resort

    def feed(self, chunk: bytes) -> Iterator[Point]:
        text = self._lines.feed(chunk)
        self.scan(text)
        if self.user_pattern:
            count = self.last_count(text)
            if count is not None:
                yield Point(count, None)
        elif self._patterns:
            for match in self._patterns.steps.finditer(text):
                count = parse_count(match[1])
                if count is not None:
                    yield Point(count, _time_of(match, self._patterns))
        yield from self.read_bars(text)

    def read_bars(self, text: str) -> list[Point]:
        """Return the counts of the leading bar, if nothing better gives any. Give no line twice."""
        if self.user_pattern or self._patterns:
            return []
        points = self._bars.read(text)
        if points:
            self.fallback = PROGRESS_BAR
        return points

    def scan(self, text: str) -> None:
        """Record what these lines show besides the count: framework, reward, algorithm and `learning`."""
        if self._patterns is None:
            self._detect_framework(text)
        if self.rewards is None or self.rewards.is_guessed:
            for name, value in printed_rewards(text):
                self._record_if_reward(name, value)
        patterns = self._patterns
        if patterns is None:
            return
        if patterns.step_time and (times := patterns.step_time.findall(text)):
            self._step_s = as_number(times[-1]) or 0.0
        if patterns.learning and not self.learning:
            self.learning = bool(patterns.learning.search(text))
        if patterns.reward:
            for reward in patterns.reward.findall(text)[-RECENT_EPISODES:]:
                self._record_reward(reward)
        if first_count := patterns.steps.search(text):
            # Before its first report, a job may list settings that are named like another algorithm's keys.
            start = 0 if self._algorithm_keys else first_count.start()
            self._record_algorithm_keys(text[start:])

    def last_count(self, text: str) -> float | None:
        """Return the last step count in these lines. Call `scan` first, so that the framework is known."""
        if self.user_pattern:
            pattern = self.user_pattern
        elif self._patterns:
            pattern = self._patterns.steps
        else:
            return None
        for line in reversed(text.split("\n")):
            match = pattern.search(line)
            if match and match[1] is not None:
                count = parse_count(match[1])
                if count is not None:
                    return count
                self.not_a_count = match[1][:60]
        return None

    def _detect_framework(self, text: str) -> None:
        for framework in frameworks():
            if framework.output and (framework.output.marker or framework.output.steps).search(text):
                self.framework = framework
                self.fallback = None
                self._patterns = framework.output
                return


def _time_of(count: re.Match[str], patterns: OutputPatterns) -> float | None:
    """Return the time of a printed count: its line's timestamp, or else the elapsed time printed with it."""
    text = count.string
    line_start = text.rfind("\n", 0, count.start()) + 1
    timestamp = timestamp_in(text[line_start : count.start()])
    if timestamp is not None or not patterns.elapsed:
        return timestamp
    line_end = text.find("\n", count.end())
    if line_end < 0:
        line_end = len(text)
    elapsed = patterns.elapsed.findall(text, max(0, line_start - _ELAPSED_WITHIN_CHARACTERS), line_end)
    return patterns.to_seconds(elapsed[-1]) if elapsed else None
