"""Findings about how a job gets and spends its CPU time."""

import math
from collections import defaultdict
from typing import NamedTuple

from ..jobs.counters import ThreadCounters
from .examination import Examination
from .finding import Finding
from .pace_checks import find_stalls

_THROTTLED_SHARE = 0.25
_SLEEPS_PER_CPU_S = 1000  # a pool that waits passively sleeps many thousand times a second
_IDLE_BELOW_CORES = 0.5


class Pool(NamedTuple):
    threads: int  # with the one that leads them
    workers_cores: float
    spins: bool
    is_openmp: bool


def suspect_pool(seen: Examination) -> Pool | None:
    """Threads that work in step and never sleep, or that far outnumber the CPUs."""
    by_process: defaultdict[int, list[ThreadCounters]] = defaultdict(list)
    for pid, thread in seen.usage.busy():
        if seen.thread_names.get(thread) == seen.thread_names.get(pid) or not _has_library(seen, pid):
            by_process[pid].append(seen.usage.threads[pid, thread])
    for pid, threads in sorted(by_process.items(), key=lambda item: -len(item[1])):
        leader, *workers = sorted(threads, key=lambda thread: -thread.run_s)
        sleepless = [w for w in workers if w.voluntary_switches < _SLEEPS_PER_CPU_S * w.run_s]
        cores = sum(w.run_s for w in sleepless) / seen.usage.duration_s
        if sleepless and sleepless[0].run_s > 0.4 * leader.run_s and cores > 0.1:
            return Pool(1 + len(sleepless), cores, True, _has_library(seen, pid))
        alike = workers and workers[len(workers) // 2].run_s > 0.5 * workers[0].run_s
        if len(threads) >= seen.cpus + 2 and alike and _has_library(seen, pid):
            return Pool(len(threads), sum(w.run_s for w in workers) / seen.usage.duration_s, False, True)
    return None


def _has_library(seen: Examination, pid: int) -> bool:
    return pid in seen.processes and seen.processes[pid].has_pool_library


def spinning_threads(seen: Examination) -> Finding | None:
    if (pool := suspect_pool(seen)) is None:
        return None
    remedy = (
        "Set OMP_NUM_THREADS=1, or OMP_WAIT_POLICY=PASSIVE if the script fixes its own thread count."
        " `rlsched tune` measures both. Another thread count can change seeded results."
    )
    if not pool.spins:
        evidence = f"One process has {pool.threads} threads working in step on {_count(seen.cpus, 'CPU')}."
        remedy = f"Cap its threads at {seen.cpus} or fewer, in the script or with OMP_NUM_THREADS."
        return Finding("spinning-threads", evidence, f"{remedy} That can change seeded results.")
    evidence = (
        f"{pool.threads} threads of one process hardly ever sleep, and those that help the first use"
        f" {pool.workers_cores:.2f} cores."
    )
    if (pressed := seen.pressed) is None:
        evidence += " Such a pool spins while it waits, and all but stops when one thread must queue."
        return Finding("spinning-threads", evidence, remedy) if pool.is_openmp else None
    efficiency = pressed.retention / max(pressed.cpu_retention, 0.01)
    # Beside a busy neighbour it has collapsed already, and a probe has little left to take.
    collapsed = pool.is_openmp and (seen.others_cores or 0) > 0.25
    if efficiency > (0.8 if pool.is_openmp else 0.6) and not collapsed:
        return None
    evidence += (
        f" Sharing {_count(pressed.cores, 'core')} with {_count(pressed.stressors, 'busy process')}, it kept"
        f" {pressed.retention:.0%} of its speed on {pressed.cpu_retention:.0%} of its CPU time."
    )
    gain = None if collapsed else min(20, 1 / max(efficiency, 0.01))
    if not pool.is_openmp:
        remedy = "Give it fewer threads, or make them sleep while they wait for each other."
    return Finding(
        "spinning-threads", evidence, remedy + " The gain is for a shared node." * bool(gain), gain
    )


def is_throttled(seen: Examination) -> bool:
    return seen.throttling is not None and seen.throttling.share > _THROTTLED_SHARE


def cpu_throttled(seen: Examination) -> Finding | None:
    if seen.throttling is None or not is_throttled(seen):
        return None
    limit, threads = seen.throttling.limit_cores, sum(seen.usage.busy_threads())
    evidence = (
        f"Its cgroup ran out of its limit of {limit:g} cores in {seen.throttling.share:.0%} of its periods."
        f" The job has {_count(threads, 'busy thread')}, and got {seen.cores:.2f} cores."
    )
    remedy = f"Raise the CPU limit to {threads}, or remove it"
    if threads > math.ceil(limit):
        remedy = (
            f"Match its threads to the limit, as with OMP_NUM_THREADS={max(1, int(limit))}; or r{remedy[1:]}"
        )
    return Finding("cpu-throttled", evidence, f"{remedy}.", _gain_without_queueing(seen))


def noisy_neighbour(seen: Examination) -> Finding | None:
    gain, others = _gain_without_queueing(seen), seen.others_cores
    if (
        gain is None
        or gain < 1.2
        or (is_throttled(seen) and seen.throttling and seen.cores > 0.8 * seen.throttling.limit_cores)
    ):
        return None
    if others is None and sum(seen.usage.busy_threads()) > seen.cpus:  # its own threads may be the cause
        return None
    if others is not None and others < max(0.25, 0.5 * (gain - 1) * seen.cores):
        return None
    evidence = (
        f"It ran on {seen.cores:.2f} cores, while on average {seen.queued_cores:.2f} threads waited for one."
    )
    if others is not None:
        evidence += f" Other work took {others:.2f} cores of its {_count(seen.cpus, 'CPU')}."
    remedy = (
        "Run it on a quieter node, or raise its CPU request. With a profile, rlsched keeps such pods apart."
    )
    return Finding("noisy-neighbour", evidence, remedy, gain)


def _gain_without_queueing(seen: Examination) -> float | None:
    wanted = min(seen.cpus, seen.cores + seen.queued_cores)
    return wanted / seen.cores if wanted > seen.cores > 0.02 else None


def waiting(seen: Examination) -> Finding | None:
    if seen.gpu and (seen.gpu.utilisation is None or seen.gpu.utilisation > 0.3):  # for its GPU, as it should
        return None
    idle = [stall for stall in find_stalls(seen) if stall.is_idle]
    stalled_s = sum(max(0, min(s.end_s, seen.end_s) - max(s.start_s, seen.steady_from_s)) for s in idle)
    working_share = 1 - stalled_s / seen.usage.duration_s
    runnable = seen.cores + seen.queued_cores
    if working_share < 0.3 or runnable / working_share > _IDLE_BELOW_CORES or is_throttled(seen):
        return None
    evidence = f"It uses {seen.cores:.2f} cores, and hardly waits for more."
    if cause := seen.blocked_on(seen.steady):
        evidence += f" It mostly blocks on {cause}."
        if seen.peers and ("network" in cause or "socket" in cause):
            evidence += f" It is connected to {', '.join(seen.peers[:3])}."
    if call := seen.stacks.commonest(seen.steady):
        evidence += f" It waits in {call}."
    remedy = (
        "Speed up what it waits for, such as a simulator or a display, or step several environments at once."
        f" More CPU will not help: request {50 * math.floor(20 * seen.cores + 1)}m, and it packs well"
        " beside others."
    )
    return Finding("waiting", evidence, remedy)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")
