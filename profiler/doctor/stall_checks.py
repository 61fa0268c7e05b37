"""Check whether a job stops making steps for longer than its updates explain."""

import re
import statistics
from bisect import bisect_left
from itertools import accumulate, pairwise
from typing import NamedTuple

from ..jobs.counters import Usage
from .examination import Examination
from .finding import Finding
from .stacks import Period, Stack

BUSY_GPU_UTILISATION = 0.3  # above this, a job whose CPUs are idle is waiting for its GPU, as it should
_MIN_STALL_S = 0.4
_MIN_BUSY_STALL_S = 2.0
_MIN_BUSY_STALL_RATIO = 8  # to the length of an update
_HUNG_CORES = 0.01
_JVM_COLLECTOR_THREAD = re.compile(r"GC |G1 |VM Thread|ZWorker|Shenandoah")
_UPDATE_FUNCTION = re.compile(r"backward|^train|^_?update|^optimi[sz]e|^fit$|compile")


class Stall(NamedTuple):
    """A Stall is a gap between two reports that normal training does not explain."""

    period: Period
    at_steps: float  # the step count when it began
    lost_s: float  # the time beyond what its steps usually take
    is_idle: bool
    busiest_thread: str


class _Gap(NamedTuple):
    """A gap is the time from one report to the next."""

    period: Period
    at_steps: float  # the step count when it began
    steps: float  # the steps made in it

    @property
    def duration_s(self) -> float:
        return self.period.duration_s

    @property
    def s_per_step(self) -> float:
        return self.duration_s / self.steps


def stalls(exam: Examination) -> Finding | None:
    """Report a job that loses at least a second, and a twentieth of its time, to stalls."""
    found = find_stalls(exam)
    watched_s = exam.end_s - exam.reports[0].at_s
    lost_s = sum(stall.lost_s for stall in found)
    if lost_s < max(1.0, 0.05 * watched_s):
        return None
    lost_share = lost_s / watched_s
    evidence = _describe_timing(exam, found, lost_share) + _describe_activity(exam, found)
    remedy = (
        f"Look at what starts at about step {found[0].at_steps:,.0f}: learning, a checkpoint, an evaluation,"
        " a remote call or garbage collection. If it once ran smoothly, go back to those library versions:"
        " --against lists what differs from an earlier profile."
    )
    gain = 1 / (1 - lost_share) if lost_share < 0.95 else None
    return Finding("stalls", evidence, remedy, gain)


def _describe_timing(exam: Examination, found: list[Stall], lost_share: float) -> str:
    first = found[0]
    if len(exam.reports) == 1:
        return f"It has stood at step {first.at_steps:,.0f} for at least {first.lost_s:.0f} s."
    after_s = first.period.start_s - exam.reports[0].at_s
    longest_s = max(stall.period.duration_s for stall in found)
    how_many = "was 1, of" if len(found) == 1 else f"were {len(found)}, of up to"
    text = (
        f"The stalls began after step {first.at_steps:,.0f}, {after_s:.1f} s after its first report."
        f" There {how_many} {longest_s:.1f} s, taking {lost_share:.0%} of the time."
    )
    last = found[-1]
    if last.period.end_s == exam.end_s and last.lost_s == max(stall.lost_s for stall in found):
        text += " The last had not ended."
    return text


def _describe_activity(exam: Examination, found: list[Stall]) -> str:
    """Say what the job did during its stalls."""
    periods = [stall.period for stall in found]
    idle = [stall for stall in found if stall.is_idle]
    text = ""
    if len(idle) > len(found) / 2:
        cause = exam.blocked_on(periods)
        text = " Its CPUs were idle meanwhile"
        text += f", and it blocked on {cause}." if cause else "."
    elif thread := statistics.mode(stall.busiest_thread for stall in found):
        text = f" Its thread {thread!r} was busy meanwhile."
    if call := exam.stacks.dominant_call(periods):
        text += f" It was in {call}."
    return text


def find_stalls(exam: Examination) -> list[Stall]:
    """Return the gaps in which the job did nothing, collected garbage, or took far longer than an update."""
    last = exam.reports[-1]
    since_last = Period(last.at_s, exam.end_s)
    if len(exam.reports) == 1:
        is_in_a_step = since_last.duration_s < exam.usual_silence_s
        if exam.finished or is_in_a_step or exam.cores + exam.queued_cores >= _HUNG_CORES:
            return []
        return [Stall(since_last, last.steps, since_last.duration_s, is_idle=True, busiest_thread="")]

    gaps = [
        _Gap(Period(earlier.at_s, later.at_s), earlier.steps, later.steps - earlier.steps)
        for earlier, later in pairwise(exam.reports)
    ]
    usual_s_per_step = _usual_s_per_step(gaps)
    if not exam.finished:  # It may never report again, so the silence at the end is a gap too.
        gaps.append(_Gap(since_last, last.steps, max(gap.steps for gap in gaps[-10:])))
    long_gaps = [gap for gap in gaps if _is_long(gap, usual_s_per_step)]

    found = []
    for gap in long_gaps:
        lost_s = gap.duration_s - gap.steps * usual_s_per_step
        usage = exam.usage_within(gap.period)
        if lost_s < _MIN_STALL_S or usage is None or not usage.threads:
            continue
        busiest_thread = _busiest_thread_name(exam, usage)
        is_idle = _is_idle(exam, usage, lost_s / gap.duration_s)
        collects_garbage = _JVM_COLLECTOR_THREAD.match(busiest_thread)
        if is_idle or collects_garbage or _is_far_longer_than_an_update(exam, gap, long_gaps, gaps):
            found.append(Stall(gap.period, gap.at_steps, lost_s, is_idle, busiest_thread))
    return found


def _usual_s_per_step(gaps: list[_Gap]) -> float:
    """Return the time within which the quickest quarter of steps were made.

    The time of the opening steps counts if it is shorter, since the job may have stalled ever since.
    """
    quickest_first = sorted(gaps, key=lambda gap: gap.s_per_step)
    running_steps = list(accumulate(gap.steps for gap in quickest_first))
    quartile = quickest_first[bisect_left(running_steps, running_steps[-1] / 4)]
    return min(quartile.s_per_step, _median_s_per_step(gaps[:7]))


def _median_s_per_step(gaps: list[_Gap]) -> float:
    return statistics.median(gap.s_per_step for gap in gaps)


def _is_long(gap: _Gap, usual_s_per_step: float) -> bool:
    """Return whether the gap holds more than its steps: an update, or else a stall."""
    expected_s = gap.steps * usual_s_per_step
    return gap.duration_s - expected_s > 0.15 and gap.duration_s > 2.5 * expected_s


def _busiest_thread_name(exam: Examination, usage: Usage) -> str:
    busiest = max(usage.threads, key=lambda thread: usage.threads[thread].run_s)
    return exam.thread_names.get(busiest.tid, "")


def _is_idle(exam: Examination, usage: Usage, lost_share: float) -> bool:
    """Return whether the job wanted a CPU, in a gap, for little longer than the gap's steps needed."""
    if (exam.gpu_utilisation or 0) > BUSY_GPU_UTILISATION:
        return False
    runnable_s = usage.cpu_s + usage.wait_s
    return runnable_s / usage.duration_s < 0.2 + (1 - lost_share)


def _is_far_longer_than_an_update(
    exam: Examination, gap: _Gap, long_gaps: list[_Gap], gaps: list[_Gap]
) -> bool:
    """Return whether a gap in which the job was busy is a stall. Other long gaps are taken for updates."""
    updates_s = [other.duration_s for other in long_gaps if other is not gap]
    if gap.duration_s < _MIN_BUSY_STALL_S:
        return False
    if updates_s and gap.duration_s < _MIN_BUSY_STALL_RATIO * statistics.median(updates_s):
        return False
    shares = exam.stacks.shares([gap.period])
    if sum(share for stack, share in shares.items() if _is_in_update(stack)) > 0.5:
        return False
    if len(updates_s) > 1:
        return True
    # With no updates to compare it with, it may be the first one, which compiles. If so, steps are slower
    # after it, since learning has begun.
    before = [other for other in gaps if other.period.end_s <= gap.period.start_s]
    after = [other for other in gaps if other.period.start_s >= gap.period.end_s]
    if len(before) < 5:
        return False
    if gap.duration_s < _MIN_BUSY_STALL_RATIO * statistics.median(other.duration_s for other in before):
        return False
    return len(after) < 3 or _median_s_per_step(after[:-1]) < 1.5 * _median_s_per_step(before)


def _is_in_update(stack: Stack) -> bool:
    """Ignore the frames up to the first call into a library, since a `train` there spans the whole run."""
    entry = next((depth for depth, frame in enumerate(stack) if not frame.is_user_code), 0)
    return any(_UPDATE_FUNCTION.search(frame.function) for frame in stack[entry + 1 :])
