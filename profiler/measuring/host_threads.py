"""Find out whether, and how, a job's thread pool follows the host.

Two threads on a two-core machine may be a setting, or may become 64 on a large node. Nothing in the running
process tells which, so the job is started again, and its busy threads are counted. PyTorch and NumPy's BLAS
obey variables such as OMP_NUM_THREADS. JAX and TensorFlow ignore those, and count the CPUs in their affinity.
Some scripts ask `os.cpu_count()`, which heeds neither.
"""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from rlsched.common.api.job_profile import threads_set_by
from rlsched.common.errors import InputError, JobError

from ..jobs.job import Command, Job
from ..jobs.running import JobFinished
from ..jobs.sampler import Interval, Sampler, SamplingPlan
from ..system.libraries import IGNORE_THREAD_VARIABLES
from ..system.machine import usable_cpus
from ..system.topology import group_by_core
from .recording import FIXED_POOL, UNKNOWN_POOL, PoolRule, Recording
from .thread_variables import thread_count_variables

_PLAN = SamplingPlan(warm_up_s=0.0, counters=Interval(1.0))
_COUNTS_CORES = frozenset({"torch", "mkl"})
_IGNORING_VARIABLES = PoolRule(follows_host=True, one_for_each="hardware-thread", ignores_variables=True)
# Python imports this at its start. psutil asks `sysconf`. Any module of the same name is then imported too.
_SITECUSTOMIZE = """
import os, sys
os.cpu_count = lambda: {cpus}
os.sysconf = lambda name, real=os.sysconf: {cpus} if name == "SC_NPROCESSORS_ONLN" else real(name)
sys.path.remove(os.path.dirname(__file__))
del sys.modules["sitecustomize"]
import sitecustomize
"""


def pool_rule_as_seen(recording: Recording) -> PoolRule:
    """Return what one run shows. One busy thread is a choice, unless the machine has only one core."""
    has_pool = recording.largest_pool > 1
    if len(usable_cpus()) == 1 and has_pool:
        return FIXED_POOL
    return FIXED_POOL if not has_pool and len(group_by_core(usable_cpus())) > 1 else UNKNOWN_POOL


def find_pool_rule(command: Command, recording: Recording, on_wait: Callable[[], None]) -> PoolRule:
    """Start the recorded job up to three more times, and return how it sizes its largest pool."""
    rule = pool_rule_as_seen(recording)
    if rule != UNKNOWN_POOL:
        return rule

    def reaches(size: int, variables: dict[str, str], cpus: Sequence[int] = ()) -> bool:
        with Job(replace(command, env={**command.env, **variables}), cpus=cpus, on_wait=on_wait) as job:
            return _pool_reaches(size, Sampler(job, _PLAN), recording)

    pool = recording.largest_pool
    set_threads = threads_set_by(recording.environment)
    sets_variables = set_threads is not None
    # OpenBLAS never takes more threads than its affinity has, which must not pass for following the host.
    if pool <= (set_threads or 0) and not IGNORE_THREAD_VARIABLES & recording.sampler.runtimes:
        return FIXED_POOL
    try:
        if pool == 1:  # MKL takes no more threads than there are cores, unless it is told to.
            grows = not sets_variables and reaches(2, thread_count_variables(2) | {"MKL_DYNAMIC": "FALSE"})
            return _obeying_variables(recording) if grows else FIXED_POOL
        # The variables come first, since on Arm PyTorch counts the machine's cores whatever its affinity.
        if not sets_variables and not reaches(pool, thread_count_variables(1)):
            return _obeying_variables(recording)
        if not reaches(pool, {}, usable_cpus()[-1:]):
            return _IGNORING_VARIABLES
        if "python" not in recording.sampler.software:
            return FIXED_POOL
        # With two more CPUs, a pool grows even if the script halves their number.
        with _python_counting((os.cpu_count() or 1) + 2, command) as variables:
            return _IGNORING_VARIABLES if reaches(pool + 1, variables) else FIXED_POOL
    except (InputError, JobError, JobFinished, OSError):
        return UNKNOWN_POOL


@contextmanager
def _python_counting(cpus: int, command: Command) -> Iterator[dict[str, str]]:
    """Yield the variables under which `os.cpu_count()` returns this number in the command's processes."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sitecustomize.py").write_text(_SITECUSTOMIZE.format(cpus=cpus))
        own_path = command.environment.get("PYTHONPATH")
        yield {"PYTHONPATH": os.pathsep.join([folder, own_path]) if own_path else folder}


def _obeying_variables(recording: Recording) -> PoolRule:
    """Return the rule of a pool that follows the host. Without shared cores, its library must tell."""
    cpus = usable_cpus()
    cores = len(group_by_core(cpus))
    if cores < len(cpus):
        counts_cores = recording.largest_pool <= cores
    else:
        counts_cores = bool(_COUNTS_CORES & recording.sampler.runtimes)
    return PoolRule(follows_host=True, one_for_each="core" if counts_cores else "hardware-thread")


def _pool_reaches(size: int, sampler: Sampler[Job], first_run: Recording) -> bool:
    """Watch until so many threads are busy, or the job has done the work that it warmed up on before."""
    job = sampler.job
    give_up_s = 3 * first_run.steady_from_s + 10
    is_past_imports = False  # imports start threads too
    while job.now_s() < give_up_s:
        if not sampler.poll(give_up_s):
            continue
        if is_past_imports:
            if max(sampler.samples[-1].usage.busy_threads(share=0.02)) >= size:
                return True
            if job.last_report and job.last_report.steps >= first_run.steady_from_steps:
                return False
        is_past_imports = job.last_report is not None or job.now_s() >= first_run.startup_s / 2
    raise JobError(f"{job.name} did not get as far as in its first run")
