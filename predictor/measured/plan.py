"""Which groups a calibration measures, and in what order."""

import random
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import combinations, count, cycle, islice
from typing import NamedTuple

_REQUESTS_CORES = (0.1, 0.25, 0.5, 1.0, 2.0)
_LIMITS_CORES = (0.25, 0.5, 1.0, 1.5, 2.0, 4.0)
_TWINS_SHARE = 0.05
_UNEQUAL_SHARE = 0.3
_LIMITED_SHARE = 0.15
# A job stays in memory, paused, for as long as it may be dealt, and takes seconds to start. So groups are
# dealt from a cast of a few jobs, one of which is replaced after each stint.
_CAST = 12
_STINT = 5
_REPEAT_EVERY = 10


class PlannedMember(NamedTuple):
    job: str
    request_cores: float = 1.0
    limit_cores: float | None = None


class PlannedGroup(NamedTuple):
    number: int  # from 1; a repeat has the number of the group that it repeats
    seats: tuple[PlannedMember, ...]
    cast: frozenset[str]


def plan_groups(names: Sequence[str], cpus: int, groups: int, seed: int) -> Iterator[PlannedGroup]:
    """A repeatable series, which asking for more groups only extends.

    Groups have from one job for each CPU to three, which spans light load and overload on any size of node.
    Some hold a job twice, as a sweep of seeds does, and some have unequal requests or CPU limits. One in ten
    is measured again a few groups later, which shows the noise.
    """
    if not names:
        return
    rng = random.Random(f"{seed}/{cpus}")
    waiting = rng.sample(sorted(names), len(names))
    cast = deque(waiting.pop() for _ in range(min(len(names), _CAST)))
    deck: list[str] = []
    for first in count(1, _STINT):
        stint = []
        for number in range(first, first + _STINT):
            size = round(max(2, cpus) + 2 * cpus * rng.random() ** 2)
            kinds = min(size, max(2, len(cast) // 2))  # a job can be left out only if many groups lack it
            while len(deck) < kinds:  # dealt from shuffled decks, every job appears about equally often
                deck += rng.sample(cast, len(cast))
            jobs, deck = list(islice(cycle(deck[:kinds]), size)), deck[kinds:]
            stint.append(PlannedGroup(number, _seats(jobs, cpus, rng), frozenset(cast)))
        if first > groups:
            return
        repeats = [trial for trial in stint if trial.number % _REPEAT_EVERY == 1]
        yield from (trial for trial in stint + repeats if trial.number <= groups)
        if len(cast) < len(names):
            leaving = cast.popleft()
            deck = [job for job in deck if job != leaving]
            waiting = waiting or rng.sample(sorted(names), len(names))  # in a new order, to meet other jobs
            cast.append(next(job for job in waiting if job not in cast))
            waiting.remove(cast[-1])


def plan_gpu_pairs(names: Sequence[str], groups: int, seed: int) -> Iterator[PlannedGroup]:
    """Pairs only, with nobody else in the cast: a paused job keeps its GPU memory."""
    pairs = list(combinations(sorted(names), 2))
    random.Random(seed).shuffle(pairs)
    for number, pair in enumerate(pairs[:groups], 1):
        yield PlannedGroup(number, tuple(map(PlannedMember, pair)), frozenset(pair))


def _seats(jobs: list[str], cpus: int, rng: random.Random) -> tuple[PlannedMember, ...]:
    if rng.random() < _TWINS_SHARE:
        jobs[-1] = jobs[0]
    unequal, limited = rng.random() < _UNEQUAL_SHARE, rng.random() < _LIMITED_SHARE
    limits = [limit for limit in _LIMITS_CORES if cpus / 4 <= limit < cpus] or [cpus / 2]
    seats = []
    for index, job in enumerate(jobs):
        request = rng.choice(_REQUESTS_CORES) if unequal else 1.0
        limit = rng.choice(limits) if limited and (index == 0 or rng.random() < 0.5) else None
        seats.append(PlannedMember(job, min(request, limit or request), limit))
    return tuple(sorted(seats, key=lambda seat: seat.job))
