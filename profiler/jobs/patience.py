"""Wait for a job's next step report, and if none comes, say whether the job is silent or starved of CPU.

The timeout counts only the time that the job really had: the kernel says how long its threads waited for a
CPU, and the wait is lengthened to make up for that. A job that had all its time and still reported nothing is
silent. It is starved if it never got that time, or if it has a pool of spinning threads that had to queue,
since such a pool wastes the time that it does get.

A language model's step can take minutes. So a job is given as long as its steps have been taking, and up to
half an hour if it is at work and has shown that a count will come.
"""

import os
from collections import Counter
from contextlib import suppress

from rlsched.common.errors import InputError, JobError

from ..system.machine import usable_cpus
from .counters import Usage, take_snapshot
from .running import JobFinished, RunningJob
from .steps import Report

# The counters are first read after this share of the timeout, so that a prompt report costs no reading.
_UNWATCHED_SHARE = 0.25
_LONGEST_IN_TIMEOUTS = 3
_LONGEST_STEP_S = 1800.0
_WORKING_CORES = 0.1
# A job that had this share of the timeout is taken to have had all of it.
_ENOUGH_SHARE = 0.9
# A thread that waits passively for its pool sleeps many thousand times for each second that it runs.
_SLEEPS_PER_CPU_S = 1000
# A spinning pool that is denied this much CPU loses far more than that share of its speed.
_HARMFUL_DENIED_CORES = 0.25


def wait_for_report(job: RunningJob, patience_s: float, is_first: bool) -> Report:
    """Return the job's next report.

    If there is none in time, raise InputError for a first report and JobError for a later one.
    """
    began_s = job.now_s()
    patience_s = max(patience_s, min(_LONGEST_STEP_S, job.usual_silence_s))
    try:
        if report := job.next_report(began_s + _UNWATCHED_SHARE * patience_s):
            return report
        before = take_snapshot(job)
        allowed_s = patience_s
        while not (report := job.next_report(began_s + allowed_s)):
            usage = take_snapshot(job).since(before)
            cpus = _cpus_of(usage)
            needed_s = patience_s * usage.duration_s / usage.alone_s(cpus)
            extended_s = min(needed_s, _LONGEST_IN_TIMEOUTS * patience_s)
            if allowed_s >= _ENOUGH_SHARE * extended_s:
                starvation = describe_starvation(usage, cpus, allowed_s >= _ENOUGH_SHARE * needed_s)
                is_in_a_step = job.counter.output.promises_a_count and usage.cores > _WORKING_CORES
                if starvation or not is_in_a_step or allowed_s >= _LONGEST_STEP_S:
                    raise _timeout_error(job, round(allowed_s, 1), starvation, is_first)
                extended_s = min(_LONGEST_STEP_S, 2 * allowed_s)
            allowed_s = extended_s
    except JobFinished:
        if not is_first:
            raise
        raise InputError(
            f"{job.name} ended without reporting a step: {job.why_no_steps()}{job.last_output()}"
        ) from None
    return report


def describe_starvation(usage: Usage, cpus: int, had_its_time: bool) -> str | None:
    """Return the evidence that a job was starved and the remedy, or None if it was not starved."""
    runnable_cores = (usage.run_s + usage.wait_s) / usage.duration_s
    # Threads beyond the job's CPUs would wait for each other on an idle machine too.
    denied_cores = min(cpus, runnable_cores) - usage.run_s / usage.duration_s
    pool = _largest_sleepless_pool(usage)
    pool_is_starved = pool > 1 and denied_cores > _HARMFUL_DENIED_CORES
    if had_its_time and not pool_is_starved:
        return None
    evidence = (
        f"it is starved of CPU. In the last {usage.duration_s:.0f} s its threads ran for {usage.run_s:.1f} s"
        f" and waited {usage.wait_s:.1f} s for a CPU, so other work or a CPU limit holds it back."
    )
    if not pool_is_starved:
        return f"{evidence} Stop that work or raise the limit, or else raise --startup-timeout."
    return (
        f"{evidence} {pool} threads of one process hardly ever sleep: a pool that spins like this all but"
        " stops when one of its threads must wait. Give it one thread (OMP_NUM_THREADS=1), set"
        " OMP_WAIT_POLICY=PASSIVE if the script fixes its own count, or run it on a quiet machine."
    )


def _timeout_error(
    job: RunningJob, waited_s: float, starvation: str | None, is_first: bool
) -> InputError | JobError:
    if not is_first:
        cause = "If it reports that rarely, raise --startup-timeout."
        if starvation:
            cause = f"The likely cause: {starvation}"
        return JobError(
            f"{job.name} stopped reporting steps: none in {waited_s:g} s. {cause}{job.last_output()}"
        )
    if starvation is None:
        cause = f"{job.why_no_steps()} If it is only slow to start, raise --startup-timeout."
    elif problem := job.reading_problem():
        cause = f"{starvation} Also, {problem}"
    else:
        cause = f"{starvation} If it stays silent once it has the CPU, check that it prints its steps."
    return InputError(f"{job.name} reported no step in {waited_s:g} s: {cause}{job.last_output()}")


def _cpus_of(usage: Usage) -> int:
    """Return the number of CPUs that the job's busy threads may run on."""
    cpus: set[int] = set()
    for thread in usage.busy():
        with suppress(OSError):
            cpus |= os.sched_getaffinity(thread.tid)
    return len(cpus or usable_cpus())


def _largest_sleepless_pool(usage: Usage) -> int:
    """Return the most threads in one process that work about as hard as the busiest and hardly ever sleep."""
    sleepless: Counter[int] = Counter()
    for thread in usage.busy(share=0.4):
        counters = usage.threads[thread]
        if counters.voluntary_switches < _SLEEPS_PER_CPU_S * counters.run_s:
            sleepless[thread.pid] += 1
    return max(sleepless.values(), default=0)
