"""Put a job under CPU pressure for a while, and then leave it as it was."""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from .counters import thread_ids
from .job import Job
from .job_profile import ProbeName

# It ends with its parent, even if that is killed.
_STRESSOR = "import os, sys\nwhile os.getppid() == int(sys.argv[1]):\n    for _ in range(100_000): pass"


def stressor_count(probe: ProbeName, cores: int) -> int:
    """`light` leaves half of the job's cores alone, if it has several; `heavy` puts two on each."""
    return (cores + 1) // 2 if probe == "light" else 2 * cores


@contextmanager
def pressure(job: Job, cpus: Sequence[int], stressors: int, busy_threads: Sequence[int]) -> Iterator[None]:
    """Confine the job to these CPUs with busy processes, since on a large machine it would just move away."""
    niceness = _lowest_priority(busy_threads)
    with ExitStack() as stack:
        stack.enter_context(_confined(job, set(cpus)))
        for _ in range(stressors):
            stressor = stack.enter_context(
                subprocess.Popen(
                    [sys.executable, "-I", "-S", "-c", _STRESSOR, str(os.getpid())],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                )
            )
            stack.callback(stressor.kill)
            os.sched_setaffinity(stressor.pid, cpus)
            os.setpriority(os.PRIO_PROCESS, stressor.pid, niceness)
        yield


def _lowest_priority(threads: Sequence[int]) -> int:
    """Niceness counts only inside a pod, so a stressor must not outrank a job's nice workers, as Ray has."""
    niceness = os.getpriority(os.PRIO_PROCESS, 0)
    for thread in threads:
        with suppress(OSError):
            niceness = max(niceness, os.getpriority(os.PRIO_PROCESS, thread))
    return niceness


@contextmanager
def _confined(job: Job, cpus: set[int]) -> Iterator[None]:
    everywhere = os.sched_getaffinity(0)
    if cpus == everywhere:
        yield
        return
    before = {}
    try:
        for thread in _threads(job):
            with suppress(OSError):
                before[thread] = os.sched_getaffinity(thread)
                os.sched_setaffinity(thread, cpus)
        yield
    finally:
        for thread in _threads(job):  # threads born meanwhile inherited the confinement
            with suppress(OSError):
                os.sched_setaffinity(thread, before.get(thread, everywhere))


def _threads(job: Job) -> list[int]:
    return [thread for process in job.processes() for thread in thread_ids(process.pid)]
