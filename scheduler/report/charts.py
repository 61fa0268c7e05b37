"""Draw the report's charts as inline SVG."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rlsched.common.formatting import show_duration

from .markup import GRID_COLOUR, round_step, svg, svg_tag, svg_text
from .timeline import JobHistory

BLUE = "#2166ac"
GREY = "#8c96a0"
ORANGE = "#e08214"
RED = "#b2182b"

# One chart shows no more than these, so that a page stays small.
_MAX_JOBS = 2_000
_MAX_NODES = 24

# Sizes are in pixels.
_GANTT_WIDTH = 960
_NODE_LABEL_WIDTH = 130
_SCATTER_SIDE = 300
_SCATTER_LEFT = 50
_SCATTER_BOTTOM = 310
_RETENTION_TICKS = (0.0, 0.25, 0.5, 0.75, 1.0, 1.25)


class Bar(NamedTuple):
    """A Bar is one row of a bar chart."""

    name: str
    value: float
    text: str  # the value as it is printed


class GanttChart(NamedTuple):
    """A GanttChart holds the drawing, and how many of the jobs it had room for."""

    svg: str
    jobs_drawn: int


def bar_chart(title: str, bars: Sequence[Bar], label_width: int = 80, length: int = 150) -> str:
    """Return a chart of horizontal bars. Those whose names begin with "rlsched" are highlighted."""
    scale = length / (max(bar.value for bar in bars) or 1)
    parts = [svg_text(title, 4, 14, font_weight="bold")]
    for index, bar in enumerate(bars):
        top = 26 + 22 * index
        colour = BLUE if bar.name.startswith("rlsched") else GREY
        parts += [
            svg_text(bar.name, label_width - 6, top + 12, "end"),
            svg_tag("rect", x=label_width, y=top, width=bar.value * scale, height=16, fill=colour),
            svg_text(bar.text, label_width + bar.value * scale + 5, top + 12),
        ]
    text_width = 8 * max(len(bar.text) for bar in bars)
    return svg(title, label_width + length + text_width + 10, 30 + 22 * len(bars), parts)


def gantt_chart(jobs: Sequence[JobHistory], end_s: float) -> GanttChart:
    """Draw the first jobs of the busiest nodes as bars over time, with a row of lanes for each node."""
    jobs_on: defaultdict[str, list[JobHistory]] = defaultdict(list)
    for job in sorted(jobs, key=lambda job: job.started_s or 0.0):
        if job.node and job.finished_s is not None:
            jobs_on[job.node].append(job)
    nodes = sorted(heapq.nlargest(_MAX_NODES, jobs_on, key=lambda node: len(jobs_on[node])))
    lane_height = 18 if len(nodes) <= 4 else 6
    pixels_per_s = (_GANTT_WIDTH - _NODE_LABEL_WIDTH - 20) / (end_s or 1)

    parts: list[str] = []
    top = 4
    jobs_drawn = 0
    for node in nodes:
        shown = jobs_on[node][: _MAX_JOBS // len(nodes)]
        lanes = _assign_lanes(shown)
        for job, lane in zip(shown, lanes, strict=True):
            parts += _job_bar(job, top + lane * lane_height, lane_height, pixels_per_s)
        label = _shorten(node, 18)
        parts.append(svg_tag("text", label, node, x=_NODE_LABEL_WIDTH - 6, y=top + 11, text_anchor="end"))
        top += max(14, (max(lanes) + 1) * lane_height) + 6
        jobs_drawn += len(shown)
    axis = _time_axis(end_s, pixels_per_s, top)
    return GanttChart(svg("Jobs on nodes over time", _GANTT_WIDTH, top + 20, [*axis, *parts]), jobs_drawn)


def _assign_lanes(jobs: Sequence[JobHistory]) -> list[int]:
    """Return for each job, in order of start, the first lane in which it overlaps no other."""
    free_at_s: list[float] = []  # by lane
    lanes = []
    for job in jobs:
        start_s = job.started_s or 0.0
        lane = next((index for index, free_s in enumerate(free_at_s) if free_s <= start_s), len(free_at_s))
        if lane == len(free_at_s):
            free_at_s.append(0.0)
        free_at_s[lane] = job.finished_s or 0.0
        lanes.append(lane)
    return lanes


def _job_bar(job: JobHistory, y: int, height: int, pixels_per_s: float) -> Iterator[str]:
    """Yield a job's bar, and its name if that fits inside."""
    x = _NODE_LABEL_WIDTH + (job.started_s or 0.0) * pixels_per_s
    width = job.run_time_s * pixels_per_s
    box = {"x": x, "y": y, "width": max(1.0, width - 1), "height": height - 1}
    yield svg_tag("rect", "", _tooltip(job), fill=_colour(job), **box)
    if height > 12 and width > 30:
        name = _shorten(job.name, int((width - 6) / 6))
        yield svg_text(name, x + 3, y + 12, fill="white", font_size=10, pointer_events="none")


def _time_axis(end_s: float, pixels_per_s: float, bottom: int) -> Iterator[str]:
    """Yield grid lines and labels at up to ten round steps."""
    unit, unit_s = _time_unit(end_s)
    end = end_s / unit_s
    step = round_step(max(1e-3, end), 10)
    for tick in range(int(end / step) + 1):
        x = _NODE_LABEL_WIDTH + tick * step * unit_s * pixels_per_s
        yield svg_tag("line", x1=x, x2=x, y1=0, y2=bottom, stroke=GRID_COLOUR)
        yield svg_text(f"{tick * step:g} {unit}", x, bottom + 14, "middle")


def _time_unit(end_s: float) -> tuple[str, int]:
    """Return the name and the seconds of the largest unit that fits five times into the axis."""
    for unit, unit_s in {"d": 86400, "h": 3600, "min": 60}.items():
        if end_s >= 5 * unit_s:
            return unit, unit_s
    return "s", 1


def retention_scatter(jobs: Sequence[JobHistory]) -> str:
    """Return a plot of observed against predicted retention. Each job must have both."""
    parts = list(_scatter_axes())
    stride = math.ceil(len(jobs) / _MAX_JOBS)
    for job in jobs[::stride]:
        x = _SCATTER_LEFT + _scatter_offset(job.predicted_retention or 0.0)
        y = _SCATTER_BOTTOM - _scatter_offset(job.observed_retention or 0.0)
        parts.append(svg_tag("circle", "", _tooltip(job), cx=x, cy=y, r=3.5, fill=_colour(job), opacity=0.6))
    width = _SCATTER_LEFT + _SCATTER_SIDE + 20
    return svg("Predicted against observed retention", width, _SCATTER_BOTTOM + 40, parts)


def _scatter_axes() -> Iterator[str]:
    """Yield the grid, its labels, and the diagonal on which a perfect prediction lies."""
    left = _SCATTER_LEFT
    bottom = _SCATTER_BOTTOM
    side = _SCATTER_SIDE
    for tick in _RETENTION_TICKS:
        x = left + _scatter_offset(tick)
        y = bottom - _scatter_offset(tick)
        yield svg_tag("path", d=f"M{x} {bottom}v-{side}M{left} {y}h{side}", stroke=GRID_COLOUR)
        yield svg_text(f"{tick:g}", x, bottom + 15, "middle")
        yield svg_text(f"{tick:g}", left - 5, y + 4, "end")
    yield svg_tag("path", d=f"M{left} {bottom}l{side} -{side}", stroke=GREY, stroke_dasharray="4")
    yield svg_text("predicted share of its speed alone", left + side / 2, bottom + 32, "middle")
    yield svg_text(
        "observed share of its speed alone", -bottom + side / 2, 12, "middle", transform="rotate(-90)"
    )


def _scatter_offset(retention: float) -> float:
    return _SCATTER_SIDE * min(1, retention / _RETENTION_TICKS[-1])


def _colour(job: JobHistory) -> str:
    if job.state != "done":
        return RED
    return ORANGE if job.met_floor is False else BLUE


def _tooltip(job: JobHistory) -> str:
    text = f"{job.name}: {job.state} after {show_duration(job.run_time_s)}"
    if job.observed_retention is not None:
        text += f", and kept {job.observed_retention:.2f} of its speed"
    return text


def _shorten(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[: max_length - 1] + "…"
