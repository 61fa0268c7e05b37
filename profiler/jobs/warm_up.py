"""Wait out the start of a run, whose steps are not typical of it."""

from collections.abc import Callable

from .pace import Slice
from .watched import Watched

_AGREEMENT = 1.3


def warm_up(job: Watched, take_slice: Callable[[], Slice], at_least_s: float, patience_s: float) -> Slice:
    """Take solo slices until learning has begun and the rate holds, and return the last of them.

    A job that never says that it learns is waited for `patience_s`. One whose rate never holds is given
    a few more slices than the minimum, and then measured as it is.
    """
    started_s = job.now_s()
    slices: list[Slice] = []
    while True:
        was_learning = job.learning
        latest = take_slice()
        if job.learning is False and job.now_s() - started_s < patience_s:
            continue
        if was_learning and latest.duration_s > 2 * at_least_s:
            return latest  # too long a slice to spend on a second opinion
        slices.append(latest)
        learning_s = sum(s.duration_s for s in slices)
        if len(slices) < 2 or learning_s < at_least_s:
            continue
        holds = 1 / _AGREEMENT < latest.rate / slices[-2].rate < _AGREEMENT
        if holds or (len(slices) >= 4 and learning_s > 3 * at_least_s):
            return latest
