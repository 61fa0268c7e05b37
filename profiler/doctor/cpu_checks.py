"""Check how a job gets and spends its CPU time."""

import math
from collections import defaultdict
from typing import NamedTuple

from ..jobs.counters import ThreadCounters
from .examination import Examination
from .finding import Finding
from .stall_checks import BUSY_GPU_UTILISATION, find_stalls

_THROTTLED_SHARE = 0.25
_MIN_PASSIVE_SLEEPS_PER_CPU_S = 1000  # a pool that waits passively sleeps many thousand times a second
_IDLE_BELOW_CORES = 0.5
_BUSY_NEIGHBOUR_CORES = 0.25


class ThreadPool(NamedTuple):
    """A ThreadPool is a group of threads in one process that work in step."""

    threads: int  # including the busiest, which leads the others
    worker_cores: float  # what those others use
    spins: bool  # they keep running while they wait
    is_openmp: bool  # the process has loaded OpenMP or a BLAS


def find_suspect_pool(exam: Examination) -> ThreadPool | None:
    """Return a pool whose threads hardly ever sleep, or far outnumber the CPUs, if the job has one."""
    by_process: defaultdict[int, list[ThreadCounters]] = defaultdict(list)
    for thread in exam.usage.busy():
        # OpenMP's threads keep the name of their process, so one that is named otherwise is not of its pool.
        has_own_name = exam.thread_names.get(thread.tid) != exam.thread_names.get(thread.pid)
        if not (has_own_name and _has_pool_library(exam, thread.pid)):
            by_process[thread.pid].append(exam.usage.threads[thread])
    for pid in sorted(by_process, key=lambda pid: len(by_process[pid]), reverse=True):
        if pool := _as_suspect_pool(exam, by_process[pid], _has_pool_library(exam, pid)):
            return pool
    return None


def _as_suspect_pool(exam: Examination, threads: list[ThreadCounters], is_openmp: bool) -> ThreadPool | None:
    leader, *workers = sorted(threads, key=lambda thread: thread.run_s, reverse=True)
    spinning = [
        worker
        for worker in workers
        if worker.voluntary_switches < _MIN_PASSIVE_SLEEPS_PER_CPU_S * worker.run_s
    ]
    spinning_cores = sum(worker.run_s for worker in spinning) / exam.usage.duration_s
    if spinning and spinning[0].run_s > 0.4 * leader.run_s and spinning_cores > 0.1:
        return ThreadPool(1 + len(spinning), spinning_cores, spins=True, is_openmp=is_openmp)
    if not is_openmp or len(threads) < exam.cpus + 2:
        return None
    median_worker = workers[len(workers) // 2]
    if median_worker.run_s <= 0.5 * workers[0].run_s:  # they do not work in step
        return None
    worker_cores = sum(worker.run_s for worker in workers) / exam.usage.duration_s
    return ThreadPool(len(threads), worker_cores, spins=False, is_openmp=True)


def _has_pool_library(exam: Examination, pid: int) -> bool:
    return pid in exam.processes and exam.processes[pid].has_pool_library


def spinning_threads(exam: Examination) -> Finding | None:
    """Report a thread pool that spins while it waits, or that has far more threads than there are CPUs."""
    pool = find_suspect_pool(exam)
    if pool is None:
        return None
    if pool.spins:
        return _spinning_pool_finding(exam, pool)
    evidence = f"One process has {pool.threads} threads working in step on {_count(exam.cpus, 'CPU')}."
    remedy = (
        f"Cap its threads at {exam.cpus} or fewer, in the script or with OMP_NUM_THREADS."
        " That can change seeded results."
    )
    return Finding("spinning-threads", evidence, remedy)


def _spinning_pool_finding(exam: Examination, pool: ThreadPool) -> Finding | None:
    """Threads that never sleep may be doing real work, so go by what the probe cost them, if it ran."""
    evidence = (
        f"{pool.threads} threads of one process hardly ever sleep, and those that help the first use"
        f" {pool.worker_cores:.2f} cores."
    )
    if pool.is_openmp:
        remedy = (
            "Set OMP_NUM_THREADS=1, or OMP_WAIT_POLICY=PASSIVE if the script fixes its own thread count."
            " `rlsched tune` measures both. Another thread count can change seeded results."
        )
    else:
        remedy = "Give it fewer threads, or make them sleep while they wait for each other."
    probe = exam.probe
    if probe is None:
        if not pool.is_openmp:
            return None
        evidence += " Such a pool spins while it waits, and all but stops when one thread must queue."
        return Finding("spinning-threads", evidence, remedy)

    evidence += (
        f" Sharing {_count(probe.cores, 'core')} with {_count(probe.stressors, 'busy process')}, it kept"
        f" {probe.retention:.0%} of its speed on {probe.cpu_retention:.0%} of its CPU time."
    )
    if pool.is_openmp and (exam.neighbour_cores or 0) > _BUSY_NEIGHBOUR_CORES:
        # Beside a busy neighbour the pool has collapsed already, and the probe had little left to take.
        return Finding("spinning-threads", evidence, remedy)
    efficiency = probe.retention / max(probe.cpu_retention, 0.01)
    healthy_efficiency = 0.8 if pool.is_openmp else 0.6
    if efficiency > healthy_efficiency:
        return None
    gain = min(20, 1 / max(efficiency, 0.01))
    return Finding("spinning-threads", evidence, f"{remedy} The gain is for a shared node.", gain)


def is_throttled(exam: Examination) -> bool:
    """Return whether the job's cgroup ran out of CPU quota in more than a quarter of its periods."""
    return exam.throttling is not None and exam.throttling.share > _THROTTLED_SHARE


def cpu_throttled(exam: Examination) -> Finding | None:
    """Report a job that its CPU limit holds back."""
    if exam.throttling is None or not is_throttled(exam):
        return None
    limit = exam.throttling.limit_cores
    threads = sum(exam.usage.busy_threads())
    evidence = (
        f"Its cgroup ran out of its limit of {limit:g} cores in {exam.throttling.share:.0%} of its periods."
        f" The job has {_count(threads, 'busy thread')}, and got {exam.cores:.2f} cores."
    )
    if threads > math.ceil(limit):
        remedy = (
            f"Match its threads to the limit, as with OMP_NUM_THREADS={max(1, int(limit))};"
            f" or raise the CPU limit to {threads}, or remove it."
        )
    else:
        remedy = f"Raise the CPU limit to {threads}, or remove it."
    return Finding("cpu-throttled", evidence, remedy, _gain_without_queueing(exam))


def noisy_neighbour(exam: Examination) -> Finding | None:
    """Report a job that loses a sixth of its speed by waiting for CPUs that other work is using."""
    gain = _gain_without_queueing(exam)
    if gain is None or gain < 1.2:
        return None
    if exam.throttling and is_throttled(exam) and exam.cores > 0.8 * exam.throttling.limit_cores:
        return None  # Its own limit explains the waits.
    evidence = (
        f"It ran on {exam.cores:.2f} cores, while on average {exam.queued_cores:.2f} threads waited for one."
    )
    if exam.neighbour_cores is None:
        if sum(exam.usage.busy_threads()) > exam.cpus:
            return None  # Its threads may be waiting for each other.
    else:
        missing_cores = (gain - 1) * exam.cores
        if exam.neighbour_cores < max(_BUSY_NEIGHBOUR_CORES, 0.5 * missing_cores):
            return None
        evidence += f" Other work took {exam.neighbour_cores:.2f} cores of its {_count(exam.cpus, 'CPU')}."
    remedy = "Run it on a quieter machine. On a cluster, raise its CPU request, or let rlsched place it."
    return Finding("noisy-neighbour", evidence, remedy, gain)


def _gain_without_queueing(exam: Examination) -> float | None:
    wanted_cores = min(exam.cpus, exam.cores + exam.queued_cores)
    if not wanted_cores > exam.cores > 0.02:
        return None
    # A job that mostly sleeps saves no more than the time for which it queued.
    most_gain = 1 / (1 - exam.queued_cores) if exam.queued_cores < 1 else math.inf
    return min(wanted_cores / exam.cores, most_gain)


def waiting(exam: Examination) -> Finding | None:
    """Report a job that wants under half a core, apart from its stalls, because it waits for something."""
    if exam.gpu and (exam.gpu.utilisation is None or exam.gpu.utilisation > BUSY_GPU_UTILISATION):
        return None
    working_share = 1 - _idle_stalls_s(exam) / exam.usage.duration_s
    wanted_cores = exam.cores + exam.queued_cores
    if working_share < 0.3 or wanted_cores / working_share > _IDLE_BELOW_CORES or is_throttled(exam):
        return None
    evidence = f"It uses {exam.cores:.2f} cores, and hardly waits for more."
    if cause := exam.blocked_on([exam.steady_period]):
        evidence += f" It mostly blocks on {cause}."
        if exam.peers and ("network" in cause or "socket" in cause):
            evidence += f" It is connected to {', '.join(exam.peers[:3])}."
    if call := exam.stacks.dominant_call([exam.steady_period]):
        evidence += f" It waits in {call}."
    request_millicores = 50 * math.floor(20 * exam.cores + 1)  # the next multiple of 50 above its use
    remedy = (
        "Speed up what it waits for, such as a simulator or a display, or step several environments at once."
        f" More CPU will not help, and several such jobs can share a core."
        f" On a cluster, request {request_millicores}m."
    )
    return Finding("waiting", evidence, remedy)


def _idle_stalls_s(exam: Examination) -> float:
    """Return how much of the steady period went on stalls in which the job did nothing."""
    return sum(stall.period.overlap_s(exam.steady_period) for stall in find_stalls(exam) if stall.is_idle)


def _count(number: int, noun: str) -> str:
    """Return the number with its noun, in the plural where that is needed."""
    if number == 1:
        return f"1 {noun}"
    return f"{number} {noun}es" if noun.endswith("s") else f"{number} {noun}s"
