"""Turn a job's output into a running count of steps."""

import re
from collections import deque
from typing import NamedTuple

from .errors import InputError

MAX_LINE_BYTES = 65536
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_SB3_STEPS = re.compile(r"\|\s+total[_ ]timesteps\s+\|\s+(\d+)\s+\|")
_SB3_TRAINING = re.compile(r"\|\s+train/\s+\|")
_COUNT = re.compile(r"(\d{1,3}(?:[,_' ]\d{3})+|\d+(?:\.\d*)?(?:[eE]\+?\d{1,2})?)\s*([kKMG]?)", re.ASCII)
_SCALE = {"": 1.0, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9}


class Report(NamedTuple):
    at_s: float
    steps: float


def compile_steps_regex(text: str) -> re.Pattern[str]:
    try:
        pattern = re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(f"the steps regex {text!r} is not valid: {error}") from None
    if not pattern.groups:
        raise InputError(
            f"the steps regex {text!r} has no group: put the step count in parentheses, as in 'step=(\\d+)'"
        )
    return pattern


def parse_count(text: str) -> float | None:
    """A count as logs print it: 12000, 12,000, 1.2e4 or 12k."""
    match = _COUNT.fullmatch(text.strip().rstrip(",")) if len(text) < 40 else None
    return float(re.sub(r"[,_' ]", "", match[1])) * _SCALE[match[2]] if match else None


class _RunningTotal:
    """Sums a count that may start again, and passes over other numbers that the regex happens to match."""

    def __init__(self) -> None:
        self._previous = self._last = self._reported = -1.0
        self._before_restarts = 0.0
        self._abandoned = 0.0  # where the count stood when it last seemed to start again
        self._rises = self._falls = 0

    def advance(self, count: float) -> float | None:
        previous, self._previous = self._previous, count
        self._rises += count > previous
        self._falls += count < previous
        if self._falls >= 8 and self._falls * 3 > self._rises:
            raise InputError(
                f"the numbers that the steps regex finds go up and down ({previous:g}, then {count:g}):"
                " its first group must be the running total of steps"
            )
        if self._last < self._abandoned / 2 and count >= self._abandoned > 0:  # it had not started again
            self._before_restarts -= self._abandoned
            self._abandoned = 0.0
        elif count <= self._last:
            if not previous < min(count, self._last / 2):  # a restart shows as a low count that then rises
                return None
            self._before_restarts += self._last
            self._abandoned = self._last
        self._last = count
        if (total := self._before_restarts + count) <= self._reported:
            return None
        self._reported = total
        return total


class StepCounter:
    """Follows the count in chunks of output, by the user's regex or in Stable-Baselines3's tables."""

    def __init__(self, steps_regex: str | None) -> None:
        self._pattern = _SB3_STEPS if steps_regex is None else compile_steps_regex(steps_regex)
        self._unfinished: dict[int, bytes] = {}
        self._total = _RunningTotal()
        self._not_a_count: str | None = None
        self._tail: deque[str] = deque(maxlen=12)
        # Stable-Baselines3 says whether updates have begun. For other jobs only the rate can tell.
        self.learning: bool | None = None

    def feed(self, stream: int, chunk: bytes) -> float | None:
        """The steps so far, if this chunk advanced them. Lines that arrive together are one report."""
        data = (self._unfinished.get(stream, b"") + chunk).replace(b"\r", b"\n")
        whole, _, rest = data.rpartition(b"\n")
        self._unfinished[stream] = rest[-MAX_LINE_BYTES:]
        text = _TERMINAL_CODE.sub("", whole.decode(errors="replace"))
        lines = text.split("\n")
        self._tail.extend(line[:300] for line in lines[-24:] if line.strip())
        if not self.learning and "|" in text:
            if _SB3_TRAINING.search(text):
                self.learning = True
            elif _SB3_STEPS.search(text):
                self.learning = False
        for line in reversed(lines):
            if (match := self._pattern.search(line)) and match[1] is not None:
                if (count := parse_count(match[1])) is not None:
                    return self._total.advance(count)
                self._not_a_count = match[1][:60]
        return None

    def why_no_steps(self) -> str:
        if self._not_a_count is not None:
            return f"the steps regex matched, but its first group, {self._not_a_count!r}, is not a count"
        if not self._tail and not any(self._unfinished.values()):
            return (
                "its output is silent, redirected or held in a buffer. Stable-Baselines3 needs verbose=1;"
                " in a pipeline, use `grep --line-buffered` or `stdbuf -oL`"
            )
        if self._pattern is _SB3_STEPS:
            return (
                "it printed no Stable-Baselines3 table: pass verbose=1 to the algorithm,"
                " or give --steps-regex with the step count as its first group"
            )
        return f"no line of its output matched the steps regex '{self._pattern.pattern}'"

    def last_output(self) -> str:
        """The end of the output, ready to follow an error message."""
        unfinished = [rest[-300:].decode(errors="replace") for rest in self._unfinished.values() if rest]
        lines = [*self._tail, *unfinished]
        return "\nIts last output:\n  " + "\n  ".join(lines) if lines else "\nIt printed nothing."
