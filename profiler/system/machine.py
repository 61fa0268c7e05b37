"""Describe the machine that measurements are taken on."""

import os
import platform
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil

from rlsched.common.api.job_profile import Machine
from rlsched.common.errors import InputError
from rlsched.common.objects.processors import ProcessorReport, with_processor
from rlsched.common.objects.values import Node

from .cgroup_counters import cgroup_folders, limit_bytes, limit_cores, read_use
from .topology import online_cpus, read_topology

NODE_NAME = "this machine"


def require_linux() -> None:
    """Raise InputError on any other system, with advice on what works there."""
    if sys.platform != "linux":
        raise InputError(
            "this needs Linux, since it follows jobs through /proc. Here, `rlsched profile -f` can measure a"
            " job on a cluster"
        )


def usable_cpus() -> list[int]:
    """Return the CPUs that this process, and so a job that it starts, may run on."""
    require_linux()
    return sorted(os.sched_getaffinity(0))


def describe_machine() -> Machine:
    """Describe this machine as a profile records it. Only the CPUs that we may use are counted."""
    topology = read_topology(usable_cpus())
    return Machine(
        cpus=topology.threads,
        cores=topology.cores,
        cpu_model=topology.cpu_model,
        memory_bytes=psutil.virtual_memory().total,
        architecture=platform.machine(),
        kernel=platform.release().partition("-")[0],
    )


@cache
def own_cgroups() -> list[Path]:
    """Return the folders of this process's cgroups, and of all those above them."""
    return [folder for chain in cgroup_folders(Path("/proc/self")).values() for folder in chain]


def local_node() -> Node:
    """Describe the CPUs that we may use, within a container's limit, as a node with nothing to allocate."""
    topology = read_topology(usable_cpus())
    cpus = min([topology.threads, *filter(None, map(limit_cores, own_cgroups()))])
    # Under a limit, the kernel spreads our threads over all the cores, so fewer of them share one.
    threads_per_core = max(1.0, cpus / topology.cores) if topology.cores else None
    return with_processor(Node(NODE_NAME, cpus, {}), ProcessorReport(topology.cpu_model, threads_per_core))


class MemoryRoom(NamedTuple):
    """A MemoryRoom holds the memory that we may use, and how much of it is free."""

    total_bytes: int
    free_bytes: int


def read_memory_room() -> MemoryRoom:
    """Return the machine's memory, or that of a cgroup above us if less of that is free."""
    memory = psutil.virtual_memory()
    rooms = [MemoryRoom(memory.total, memory.available)]
    for folder in own_cgroups():
        if limit := limit_bytes(folder):
            used_bytes = read_use([folder]).memory_bytes or 0
            rooms.append(MemoryRoom(limit, max(0, limit - used_bytes)))
    return min(rooms, key=lambda room: room.free_bytes)


def busy_cpu_s() -> float:
    """Return a running total of the time that anything has used on the CPUs that we may use."""
    # psutil lists the CPUs that are online, in order.
    online = online_cpus()
    usable = set(usable_cpus())
    total_s = 0.0
    for cpu, times in zip(online, psutil.cpu_times(percpu=True), strict=False):
        if cpu in usable:
            total_s += times.user + times.nice + times.system + times.irq + times.softirq
    return total_s


def allow_many_open_files() -> None:
    """Raise this process's limit on open files, which is often 1,024, as far as it may."""
    if sys.platform == "linux":
        process = psutil.Process()
        _, hard_limit = process.rlimit(psutil.RLIMIT_NOFILE)
        process.rlimit(psutil.RLIMIT_NOFILE, (hard_limit, hard_limit))
