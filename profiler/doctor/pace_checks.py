"""Findings about how a job's pace changes as it runs."""

import re
import statistics
from bisect import bisect_left
from collections import Counter
from itertools import accumulate, combinations, pairwise
from typing import NamedTuple

from ..jobs.counters import Usage
from .examination import Examination
from .finding import Finding
from .stacks import by_call, describe

_SHORTEST_STALL_S = 0.4
_SHORTEST_BUSY_STALL_S = 2.0
_HUNG_CORES = 0.01
_COLLECTOR = re.compile(r"GC |G1 |VM Thread|ZWorker|Shenandoah")  # the JVM's threads
_UPDATE = re.compile(r"backward|^train|^_?update|^optimi[sz]e|^fit$|compile")
_WINDOWS = 9


class Gap(NamedTuple):
    start_s: float
    end_s: float
    at_steps: float
    steps: float

    @property
    def duration_s(self) -> float:
        return self.end_s - self.start_s


class Stall(NamedTuple):
    start_s: float
    end_s: float
    at_steps: float
    lost_s: float
    is_idle: bool
    busiest_thread: str


def find_stalls(seen: Examination) -> list[Stall]:
    """Gaps between reports in which it did nothing, collected garbage, or took far longer than an update."""
    gaps = [Gap(a.at_s, b.at_s, a.steps, b.steps - a.steps) for a, b in pairwise(seen.reports)]
    if not gaps:
        at_s, steps = seen.reports[0]
        hangs = not seen.finished and seen.cores + seen.queued_cores < _HUNG_CORES
        return [Stall(at_s, seen.end_s, steps, seen.end_s - at_s, True, "")] if hangs else []
    pace_s = _usual_s_per_step(gaps)
    last = seen.reports[-1]
    if not seen.finished:  # it may never report again
        gaps.append(Gap(last.at_s, seen.end_s, last.steps, max(gap.steps for gap in gaps[-10:])))
    long = [
        g for g in gaps if g.duration_s - g.steps * pace_s > 0.15 and g.duration_s > 2.5 * g.steps * pace_s
    ]
    stalls = []
    for gap in long:
        lost_s, usage = gap.duration_s - gap.steps * pace_s, seen.usage_within(gap.start_s, gap.end_s)
        if lost_s < _SHORTEST_STALL_S or usage is None or not usage.threads:
            continue
        busiest = seen.thread_names.get(max(usage.threads, key=lambda ids: usage.threads[ids].run_s)[1], "")
        is_idle = _is_idle(seen, usage, lost_s / gap.duration_s)
        if is_idle or _COLLECTOR.match(busiest) or _is_far_beyond_an_update(seen, gap, long, gaps):
            stalls.append(Stall(gap.start_s, gap.end_s, gap.at_steps, lost_s, is_idle, busiest))
    return stalls


def _usual_s_per_step(gaps: list[Gap]) -> float:
    """That of its quickest quarter of steps, or of its opening if it has stalled ever since."""
    ordered = sorted(gaps, key=lambda gap: gap.duration_s / gap.steps)
    done = list(accumulate(gap.steps for gap in ordered))
    quick = ordered[bisect_left(done, done[-1] / 4)]
    opening = statistics.median(gap.duration_s / gap.steps for gap in gaps[:7])
    return min(opening, quick.duration_s / quick.steps)


def _is_idle(seen: Examination, usage: Usage, lost_share: float) -> bool:
    """It ran in the gap for little more than the steps in it needed."""
    runnable = (usage.cpu_s + sum(thread.wait_s for thread in usage.threads.values())) / usage.duration_s
    on_gpu = seen.gpu is not None and (seen.gpu.utilisation or 0) > 0.3
    return runnable < 0.2 + (1 - lost_share) and not on_gpu


def _is_far_beyond_an_update(seen: Examination, gap: Gap, long: list[Gap], gaps: list[Gap]) -> bool:
    others = [other.duration_s for other in long if other is not gap]
    if gap.duration_s < max(_SHORTEST_BUSY_STALL_S, 8 * statistics.median(others or [0])):
        return False
    if stacks := seen.stacks.shares([(gap.start_s, gap.end_s)]):
        inner = {
            stack: stack[next((i for i, f in enumerate(stack) if not f.is_the_users), 0) :]
            for stack in stacks
        }
        if (
            sum(share for s, share in stacks.items() if any(_UPDATE.search(f.function) for f in inner[s][1:]))
            > 0.5
        ):
            return False
    if len(others) > 1:
        return True
    # With no update to compare it with, it may be the first, which compiles. Steps are slower after that.
    before, after = ([g for g in gaps if g.end_s <= gap.start_s], [g for g in gaps if g.start_s >= gap.end_s])
    if len(before) < 5 or gap.duration_s < 8 * statistics.median(g.duration_s for g in before):
        return False
    return len(after) < 3 or _pace_s(after[:-1]) < 1.5 * _pace_s(before)


def _pace_s(gaps: list[Gap]) -> float:
    return statistics.median(gap.duration_s / gap.steps for gap in gaps)


def stalls(seen: Examination) -> Finding | None:
    found, began_s = find_stalls(seen), seen.reports[0].at_s
    lost_s = sum(stall.lost_s for stall in found)
    if lost_s < max(1.0, 0.05 * (seen.end_s - began_s)):
        return None
    first, periods = found[0], [(stall.start_s, stall.end_s) for stall in found]
    longest_s, share = max(end_s - start_s for start_s, end_s in periods), lost_s / (seen.end_s - began_s)
    how_many = "was 1, of" if len(found) == 1 else f"were {len(found)}, of up to"
    evidence = (
        f"The stalls began after step {first.at_steps:,.0f}, {first.start_s - began_s:.1f} s after its first"
        f" report. There {how_many} {longest_s:.1f} s,"
        f" taking {share:.0%} of the time."
    )
    if len(seen.reports) == 1:
        evidence = f"It has stood at step {first.at_steps:,.0f} for at least {lost_s:.0f} s."
    elif found[-1].end_s == seen.end_s and found[-1].lost_s == max(stall.lost_s for stall in found):
        evidence += " The last had not ended."
    if 2 * sum(stall.is_idle for stall in found) > len(found):
        cause = seen.blocked_on(periods)
        evidence += " Its CPUs were idle meanwhile" + (f", and it blocked on {cause}." if cause else ".")
    elif thread := Counter(stall.busiest_thread for stall in found).most_common(1)[0][0]:
        evidence += f" Its thread {thread!r} was busy meanwhile."
    if call := seen.stacks.commonest(periods):
        evidence += f" It was in {call}."
    remedy = (
        f"Look at what starts at about step {first.at_steps:,.0f}: learning, a checkpoint, an evaluation, a"
        " remote call or garbage collection. If it once ran smoothly, go back to those library versions:"
        " --against lists what differs from an earlier profile."
    )
    return Finding("stalls", evidence, remedy, 1 / (1 - share) if share < 0.95 else None)


def slowing_down(seen: Examination) -> Finding | None:
    """One drop, as when learning starts, is normal. So the rise must hold without its largest jump."""
    reports = seen.steady_reports
    count = min(_WINDOWS, len(reports) - 1)
    if count < 6:
        return None
    times = [report.at_s for report in reports]
    ends = (times[0] + (times[-1] - times[0]) * index / count for index in range(count + 1))
    marks = [reports[i] for i in sorted({min(len(times) - 1, bisect_left(times, end_s)) for end_s in ends})]
    costs = [
        (seen.cpu_s_at(b.at_s) - seen.cpu_s_at(a.at_s)) / (b.steps - a.steps) for a, b in pairwise(marks)
    ]
    if len(costs) < 5 or min(costs) <= 0 or seen.cores < 0.1:
        return None
    rising = statistics.fmean(later > earlier for earlier, later in combinations(costs, 2))
    # A drop within a window raises that one and the next.
    jump = max(later / earlier for earlier, later in zip(costs, costs[2:], strict=False))
    first, last = statistics.fmean(costs[:2]), statistics.fmean(costs[-2:])
    if rising < 0.88 or last / first < 1.35 or costs[-1] / costs[0] / jump < 1.15:
        return None
    evidence = (
        f"The CPU time of a step kept rising, from {1e3 * costs[0]:.3g} ms at step {marks[0].steps:,.0f}"
        f" to {1e3 * costs[-1]:.3g} ms at step {marks[-1].steps:,.0f}."
    )
    if call := _growing_call(seen, last / first):
        evidence += f" The call that grew is {call}."
    remedy = (
        "Find what each step goes through that grows with the run, such as a replay buffer that is copied or"
        " scanned, or a graph or a history that is never cleared, and bound it."
    )
    return Finding("slowing-down", evidence, remedy, costs[-1] / costs[0])


def _growing_call(seen: Examination, rise: float) -> str | None:
    """The innermost that explains most of the rise in the cost of a step."""
    third_s = (seen.end_s - seen.steady_from_s) / 3
    early = by_call(seen.stacks.shares([(seen.steady_from_s, seen.steady_from_s + third_s)]))
    late = by_call(seen.stacks.shares([(seen.end_s - third_s, seen.end_s)]))
    grown = [stack for stack, share in late.items() if share * rise - early.get(stack, 0) > 0.6 * (rise - 1)]
    return describe(max(grown, key=len)) if grown else None
