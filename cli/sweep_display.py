"""Show a sweep as it runs: a live table on a terminal, and elsewhere a line for each change."""

import math
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from rlsched.scheduler.sweep.runner import Watcher
from rlsched.scheduler.sweep.tasks import Task
from rlsched.scheduler.timeline import show_duration

from .terminal import complain, steps_per_s, table_of

_REDRAW_S = 1.0
_HEADINGS = ("job", "state", "time", "steps", "cores", "predicted/s", "observed/s", "reward", "waits because")
_FIRST = {"running": 0, "paused": 1, "waiting": 2}


def tally(tasks: Sequence[Task]) -> str:
    return ", ".join(f"{count} {state}" for state, count in Counter(t.passage.state for t in tasks).items())


@contextmanager
def display() -> Iterator[Watcher]:
    console, drawn_s = Console(stderr=True), -math.inf
    states: dict[Task, str] = {}
    live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)

    def show(tasks: Sequence[Task], now_s: float) -> None:
        nonlocal drawn_s
        if now_s < drawn_s + _REDRAW_S and any(task.passage.state in _FIRST for task in tasks):
            return
        drawn_s = now_s
        with suppress(OSError):  # the jobs must outlive a terminal that has gone
            for task in tasks:
                if (state := task.passage.state) != states.get(task, "waiting") and state != "skipped":
                    states[task] = state
                    if not (live.is_started and state in _FIRST):
                        complain(state, task.passage.name + _tuned(task))
            if live.is_started:
                active = sorted((t for t in tasks if t.passage.state in _FIRST), key=_place)
                rows = (_row(task, now_s) for task in active[: max(3, console.height - 6)])
                footer = Text(f"{tally(tasks)}, after {show_duration(now_s)}")
                live.update(Group(table_of(_HEADINGS, rows), footer), refresh=True)

    if sys.stderr.isatty():
        live.start()
    try:
        yield show
    finally:
        with suppress(OSError):
            live.stop()


def _place(task: Task) -> int:
    return _FIRST[task.passage.state]


def _tuned(task: Task) -> str:
    return "".join(f" {name}={value}" for name, value in task.kind.env.items() if "OMP_" in name)


def _row(task: Task, now_s: float) -> list[str]:
    passage, gauge, solo = task.passage, task.gauge, task.solo_steps_per_s
    if gauge is None or passage.state != "running":
        return [passage.name, passage.state, *[""] * 6, task.why_waiting]
    training = task.kind.spec and task.kind.spec.training
    total = training.total_steps if training else None
    share = f" ({min(1, task.steps / total):.0%})" if task.steps and total else ""
    recent = gauge.stretches[-1] if gauge.stretches else None
    return [
        passage.name,
        passage.state,
        show_duration(now_s - (passage.started_s or 0.0)),
        "" if task.steps is None else f"{task.steps:,.0f}{share}",
        f"{gauge.cores:.2f}",
        steps_per_s(solo * task.retention) if solo else "",
        steps_per_s(recent.steps / recent.duration_s) if recent else "",
        "" if task.reward is None else f"{task.reward:.4g}",
        "",
    ]
