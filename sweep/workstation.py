"""Describe what a sweep may use of this machine."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from rlsched.common.objects.values import Node
from rlsched.common.objects.workloads import MAX_PODS
from rlsched.profiler.system.gpu import Device, read_devices, visible_to_cuda
from rlsched.profiler.system.machine import local_node, read_memory_room, usable_cpus

from .specs import digest_of

_OWN_OPEN_FILES = 24
_OPEN_FILES_PER_JOB = 6  # three, and as many for an earlier job that is still terminating


@dataclass(frozen=True)
class Workstation:
    """A Workstation holds what a sweep may use of this machine."""

    node: Node  # its CPUs and its memory
    gpus: Mapping[int, Device]
    max_jobs: int  # how many the limit on open files allows at once
    most_memory_bytes: int | None = None  # by --memory, or by Slurm

    @classmethod
    def detect(cls, most_bytes: int | None = None) -> Self:
        """Describe this machine, within a container's or Slurm's limits and less others' memory."""
        node = local_node()
        cpus = min(node.cpus, _slurm_cpus() or node.cpus)
        most_bytes = min(filter(None, (most_bytes, _slurm_memory_bytes())), default=None)
        memory_bytes = read_memory_room().free_bytes
        memory_bytes = min(memory_bytes, most_bytes or memory_bytes)
        allocatable = {"cpu": round(1000 * cpus), "memory": memory_bytes, "pods": MAX_PODS}
        devices = read_devices()
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        if visible is not None:
            devices = visible_to_cuda(devices, visible)
        max_jobs = max(1, (os.sysconf("SC_OPEN_MAX") - _OWN_OPEN_FILES) // _OPEN_FILES_PER_JOB)
        return cls(replace(node, cpus=cpus, allocatable=allocatable), devices, max_jobs, most_bytes)


def allocation_digest() -> str:
    """Return a digest that is equal for commands that may use the same CPUs and GPUs of one machine."""
    variables = [os.environ.get(name) for name in ("SLURM_JOB_ID", "CUDA_VISIBLE_DEVICES")]
    return digest_of(os.uname().nodename, usable_cpus(), variables)


def _slurm_cpus() -> int:
    """Return the CPUs that Slurm has granted here, or 0. Not every cluster enforces that with a cgroup."""
    of_task = _slurm_number("CPUS_PER_TASK")
    # A batch script has the CPUs of all its tasks on this node, and a task under srun only its own.
    has_all_tasks = _slurm_number("NTASKS") > 1 and "SLURM_STEP_ID" not in os.environ
    of_node = _slurm_number("CPUS_ON_NODE")
    return (of_node or of_task) if has_all_tasks else (of_task or of_node)


def _slurm_memory_bytes() -> int:
    return 2**20 * (_slurm_number("MEM_PER_NODE") or _slurm_number("MEM_PER_CPU") * _slurm_cpus())


def _slurm_number(name: str) -> int:
    text = os.environ.get(f"SLURM_{name}", "")
    return int(text) if text.isdecimal() and len(text) < 18 else 0
