"""Python stacks over time, from py-spy. It only reads the job's memory, and never pauses it."""

import json
import math
import os
import shutil
import signal
import subprocess
import sysconfig
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

_MOST_SAMPLES, _HIGHEST_RATE = 1500, 29  # a prime, so as not to keep step with a timer


class Frame(NamedTuple):
    name: str  # with its class, if the interpreter keeps that
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.name} ({Path(self.file).name}:{self.line})"

    @property
    def function(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def is_the_users(self) -> bool:
        return not any(part in self.file for part in ("-packages/", "/lib/python3", "<frozen"))


Stack = tuple[Frame, ...]  # the outermost frame first


class Stacks:
    """Where one thread was, on the job's clock."""

    def __init__(self, spells: Iterable[tuple[float, float, Stack]] = ()) -> None:
        self._spells = list(spells)

    def __bool__(self) -> bool:
        return bool(self._spells)

    def shares(self, periods: Iterable[tuple[float, float]]) -> dict[Stack, float]:
        """Of the time within these periods."""
        seconds: defaultdict[Stack, float] = defaultdict(float)
        for start_s, end_s in periods:
            for first_s, last_s, stack in self._spells:
                if (overlap_s := min(end_s, last_s) - max(start_s, first_s)) > 0:
                    seconds[stack] += overlap_s
        total_s = sum(seconds.values())
        return {stack: spent_s / total_s for stack, spent_s in seconds.items()}

    def commonest(self, periods: Iterable[tuple[float, float]]) -> str | None:
        """The innermost call that holds most of these periods."""
        shares = by_call(self.shares(periods))
        return describe(max(held, key=len)) if (held := [s for s in shares if shares[s] > 0.5]) else None


def by_call(shares: dict[Stack, float]) -> dict[Stack, float]:
    """Each call's share, with that of the calls that it makes."""
    totals: defaultdict[Stack, float] = defaultdict(float)
    for stack, share in shares.items():
        for depth in range(1, len(stack) + 1):
            totals[stack[:depth]] += share
    return totals


def describe(stack: Stack) -> str:
    """The innermost frame, and the user's own line that led there, or else its caller."""
    if stack[-1].is_the_users or len(stack) == 1:
        return str(stack[-1])
    own = next((frame for frame in reversed(stack) if frame.is_the_users), stack[-2])
    return f"{stack[-1]}, called from {own}"


class Sampler:
    def __init__(self, pid: int, began_s: float, longest_s: float) -> None:
        self.problem: str | None = None
        self._began_s = began_s
        self._folder = tempfile.TemporaryDirectory(prefix="rlsched-")
        self._trace, self._errors = Path(self._folder.name, "trace.json"), Path(self._folder.name, "errors")
        self._process: subprocess.Popen[bytes] | None = None
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
        if (program := shutil.which("py-spy", path=path)) is None:
            self.problem = "py-spy is not installed"
            return
        rate = max(1, min(_HIGHEST_RATE, round(2 * _MOST_SAMPLES / longest_s)))
        command = [program, "record", "--nonblocking", "--idle", "--full-filenames", "--format=chrometrace"]
        command += [f"--pid={pid}", f"--rate={rate}", f"--duration={math.ceil(longest_s)}"]
        try:
            with self._errors.open("wb") as errors:
                self._process = subprocess.Popen(
                    [*command, f"--output={self._trace}"],
                    stdin=subprocess.DEVNULL,
                    stdout=errors,
                    stderr=errors,
                )
        except OSError as error:
            self.problem = f"py-spy cannot be started: {error.strerror}"

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def finish(self) -> Stacks:
        process, self._process = self._process, None
        with self._folder:
            if process is None:
                return Stacks()
            process.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()
            process.wait()
            with suppress(OSError, ValueError, KeyError, TypeError):
                if stacks := Stacks(_main_thread(json.loads(self._trace.read_bytes()), self._began_s)):
                    return stacks
            said = self._errors.read_text(errors="replace").strip().partition("\n")[0][:200]
        denied = "permission" in said.lower() or "not permitted" in said.lower()
        self.problem = (
            "there is no right to trace it: use root, or add SYS_PTRACE" if denied else f"py-spy: {said}"
        )
        return Stacks()


def _main_thread(events: list[dict[str, Any]], began_s: float) -> Iterator[tuple[float, float, Stack]]:
    """The one that runs the script, unless that only waits while another does the work."""
    threads = defaultdict(list)
    for event in events:
        threads[event["tid"]].append(event)
    changes = Counter({thread: len({event["ts"] for event in own}) for thread, own in threads.items()})
    for thread, own in threads.items():
        if "threading" not in own[0]["args"]["filename"]:
            changes[thread] *= 5
    stack: Stack = ()
    since_s = began_s
    for event in threads[changes.most_common(1)[0][0]] if changes else ():
        at_s = began_s + event["ts"] / 1e6
        if stack and at_s > since_s:
            yield since_s, at_s, stack
        frame = Frame(event["name"], event["args"]["filename"], event["args"].get("line") or 0)
        stack, since_s = (*stack, frame) if event["ph"] == "B" else stack[:-1], at_s
