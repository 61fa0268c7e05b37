"""Choose the trees' depth and number, and size intervals, by errors on rows that were left out."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from ..sharing.mix import Floats, Mask

COVERAGE = 0.9
_NOISE = 0.04  # in one measurement of a retention

# Given rows and a number of trees, its estimates for those rows.
Staged = Callable[[Mask, int], Floats]


class Hyperparameters(NamedTuple):
    depth: int
    trees: int


def select(
    grow: Callable[[Mask, Hyperparameters], Staged],
    splits: Iterable[tuple[Mask, Mask]],
    measured: Floats,
    depths: Sequence[int],
    trees: Sequence[int],
) -> tuple[Hyperparameters, Floats]:
    """The best choice, and each row's left-out estimate under it. The splits must test every row."""
    estimates = {Hyperparameters(*pair): np.full_like(measured, np.nan) for pair in product(depths, trees)}
    for (trained, tested), depth in product(splits, depths):
        estimate = grow(trained, Hyperparameters(depth, max(trees)))
        for count in trees:
            estimates[Hyperparameters(depth, count)][tested] = estimate(tested, count)
    return min(estimates.items(), key=lambda item: np.abs(item[1] - measured).mean())


def conformal_quantile(scores: Floats) -> float:
    """What a new score stays within nine times in ten, if it is like these."""
    return float(np.sort(scores)[min(len(scores), math.ceil((len(scores) + 1) * COVERAGE)) - 1])


def robust_weight(error: Floats) -> Floats:
    """Least squares with these weights counts an error within the noise by its square, and others by size.

    XGBoost's own pseudo-Huber objective does not move towards a target that is many slopes away.
    """
    weight: Floats = 1 / np.hypot(1, error / _NOISE)
    return weight
