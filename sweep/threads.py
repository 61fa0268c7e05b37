"""Choose the thread settings of a sweep's jobs, without any trial."""

import math
import re
from contextlib import suppress
from pathlib import Path

from rlsched.common.api.job_profile import ProfileSpec
from rlsched.common.command_lines import sets_threads
from rlsched.common.objects.values import Node
from rlsched.profiler.jobs.job import Command
from rlsched.profiler.measuring.thread_variables import PASSIVE, thread_count_variables

_SETS_CPUS = re.compile(r"\b(?:taskset|numactl)\b")
_PYTHON_FILE = re.compile(r"(?<![\w./-])[\w./-]{1,300}\.py\b")
_IMPORT = re.compile(rb"^(?:import|from) (\w+)", re.MULTILINE)
_ON_JAX_OR_TENSORFLOW = {b"jax", b"flax", b"brax", b"gymnax", b"optax", b"sbx", b"tensorflow"}
_SCRIPT_BYTES = 2**16


def share_of_cores(node: Node, jobs: int) -> int:
    """Return how many threads each of so many jobs should have. A core's second thread adds little to one."""
    return max(1, math.floor(node.cpus / (node.processor.threads_per_core or 1) / jobs))


def has_own_threads(command: Command) -> bool:
    """Return whether the user has set a thread variable: for all jobs, for this one, or in its line."""
    return sets_threads([name for name, value in command.environment.items() if value], command.argv)


def has_own_cpus(command: Command) -> bool:
    """Return whether a command chooses its CPUs itself."""
    return bool(_SETS_CPUS.search(" ".join(command.argv)))


def settings_for(profile: ProfileSpec | None, threads: int, *, has_neighbours: bool) -> dict[str, str]:
    """Return the variables that keep a job to so many threads, or none if its profile shows no need.

    Threads never add as much as further jobs do. A job may fix its own count, so its pool is also told not to
    spin.
    """
    if profile and profile.threads.largest_pool <= threads and not profile.threads.follow_host:
        return {}
    return thread_count_variables(threads) | (PASSIVE if has_neighbours else {})


def imports_jax_or_tensorflow(command: Command) -> bool:
    """Return whether the top of the command's script shows that only CPU affinity can size its pool."""
    script = _PYTHON_FILE.search(" ".join(command.argv))
    path = Path(command.cwd or ".", script[0] if script else "")
    modules = set()
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                modules = set(_IMPORT.findall(file.read(_SCRIPT_BYTES)))
    return bool(modules & _ON_JAX_OR_TENSORFLOW) and b"torch" not in modules
