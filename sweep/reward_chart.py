"""Draw each setting's reward against its steps, as the mean and spread of its seeds."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlsched.profiler.logs.rewards import CurvePoint
from rlsched.scheduler.report.markup import GRID_COLOUR, round_step, svg, svg_tag, svg_text

# People with the common kinds of colour blindness can tell these apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
OTHER_COLOUR = "#c3c9cf"
MAX_CURVES = 100
_POINTS = 60

# Sizes are in pixels.
_WIDTH = 960
_LEFT = 80
_RIGHT = 930
_TOP = 12
_BOTTOM = 350


class MeanCurve(NamedTuple):
    """A MeanCurve holds one setting's mean reward and its standard deviation, at a series of steps."""

    name: str
    steps: NDArray[np.float64]
    mean: NDArray[np.float64]
    deviation: NDArray[np.float64]


def mean_curve(name: str, seeds: Sequence[Sequence[CurvePoint]]) -> MeanCurve:
    """Average the seeds over the steps that all cover, or if there are none, average their last rewards."""
    first = max(curve[0].steps for curve in seeds)
    last = min(curve[-1].steps for curve in seeds)
    if first < last:
        steps = np.linspace(first, last, _POINTS)
        rewards = np.array([np.interp(steps, *np.transpose(curve)) for curve in seeds])
    else:
        steps = np.array([np.mean([curve[-1].steps for curve in seeds])])
        rewards = np.array([[curve[-1].reward] for curve in seeds])
    return MeanCurve(name, steps, rewards.mean(axis=0), rewards.std(axis=0, ddof=min(1, len(seeds) - 1)))


class _Axis(NamedTuple):
    low: float
    high: float
    low_pixel: float
    high_pixel: float

    def pixel(self, value: float) -> float:
        share = (value - self.low) / (self.high - self.low)
        return float(self.low_pixel + min(1.0, max(0.0, share)) * (self.high_pixel - self.low_pixel))

    def ticks(self) -> list[float]:
        """Return up to eight round values."""
        step = round_step(self.high - self.low, 8)
        return [index * step for index in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]


def reward_chart(curves: Sequence[MeanCurve], unit: str) -> str:
    """Draw the first few curves in colour and with their spread, in front of the others.

    The axis ends not far below those few, so that one setting that diverged does not flatten them.
    """
    best = curves[: len(COLOURS)]
    low = min((curve.mean - curve.deviation).min() for curve in best)
    high = max((curve.mean + curve.deviation).max() for curve in best)
    low = max(low - 2 * (high - low), min(low, *(curve.mean.min() for curve in curves[:MAX_CURVES])))
    margin = max(0.04 * (high - low), 0.001 * abs(high), 1e-9)
    rewards = _Axis(low - margin, high + margin, _BOTTOM, _TOP)
    steps = _Axis(0.0, 1.01 * max(1.0, *(curve.steps[-1] for curve in curves[:MAX_CURVES])), _LEFT, _RIGHT)

    parts = list(_grid(steps, rewards, unit))
    for curve in curves[len(COLOURS) : MAX_CURVES]:
        parts.append(_line(curve, OTHER_COLOUR, 1.0, steps, rewards))
    in_colour = list(zip(best, COLOURS, strict=False))[::-1]
    for curve, colour in in_colour:
        upper = _pixels(curve.steps, curve.mean + curve.deviation, steps, rewards)
        lower = _pixels(curve.steps[::-1], (curve.mean - curve.deviation)[::-1], steps, rewards)
        parts.append(svg_tag("polygon", points=f"{upper} {lower}", fill=colour, opacity="0.13"))
    parts += (_line(curve, colour, 2.2, steps, rewards) for curve, colour in in_colour)
    return svg("Reward against steps, for each setting", _WIDTH, _BOTTOM + 42, parts)


def _line(curve: MeanCurve, colour: str, width: float, steps: _Axis, rewards: _Axis) -> str:
    if len(curve.steps) == 1:
        place = {"cx": steps.pixel(curve.steps[0]), "cy": rewards.pixel(curve.mean[0])}
        return svg_tag("circle", "", curve.name, r=2 * width, fill=colour, **place)
    points = _pixels(curve.steps, curve.mean, steps, rewards)
    return svg_tag("polyline", "", curve.name, points=points, fill="none", stroke=colour, stroke_width=width)


def _pixels(xs: NDArray[np.float64], ys: NDArray[np.float64], steps: _Axis, rewards: _Axis) -> str:
    return " ".join(f"{steps.pixel(x):.1f},{rewards.pixel(y):.1f}" for x, y in zip(xs, ys, strict=True))


def _grid(steps: _Axis, rewards: _Axis, unit: str) -> Iterator[str]:
    for tick in steps.ticks():
        x = steps.pixel(tick)
        yield svg_tag("line", x1=x, x2=x, y1=_TOP, y2=_BOTTOM, stroke=GRID_COLOUR)
        yield svg_text(f"{tick:,.10g}", x, _BOTTOM + 16, "middle")
    for tick in rewards.ticks():
        y = rewards.pixel(tick)
        yield svg_tag("line", x1=_LEFT, x2=_RIGHT, y1=y, y2=y, stroke=GRID_COLOUR)
        yield svg_text(f"{tick:,.6g}", _LEFT - 6, y + 4, "end")
    yield svg_text(unit, (_LEFT + _RIGHT) / 2, _BOTTOM + 36, "middle")
    yield svg_text("reward", -(_TOP + _BOTTOM) / 2, 14, "middle", transform="rotate(-90)")
