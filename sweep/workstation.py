"""Describe this machine as a node, and hand out its GPUs."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from rlsched.common.objects.values import GPU, Gpus, Node
from rlsched.common.objects.workloads import MAX_PODS
from rlsched.profiler.system.gpu import read_devices, visible_to_cuda
from rlsched.profiler.system.machine import local_node, read_memory_room

_MAX_JOBS_PER_GPU = 4
_OWN_OPEN_FILES = 24
_OPEN_FILES_PER_JOB = 6  # three, and as many for an earlier job that is still terminating


@dataclass(frozen=True)
class Workstation:
    """A Workstation holds what a sweep may use of this machine."""

    node: Node
    gpu_indexes: Sequence[int]
    max_jobs: int  # how many the limit on open files allows at once

    @classmethod
    def detect(cls, most_bytes: int | None = None) -> Self:
        """Describe this machine, within a container's limits and less the memory that others hold."""
        node = local_node()
        memory_bytes = read_memory_room().free_bytes
        memory_bytes = min(memory_bytes, most_bytes or memory_bytes)
        allocatable = {"cpu": round(1000 * node.cpus), "memory": memory_bytes, "pods": MAX_PODS}
        devices = read_devices()
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        if visible is not None:
            devices = visible_to_cuda(devices, visible)
        gpus = None
        if devices:
            smallest = min(devices.values(), key=lambda device: device.free_bytes)
            gpus = Gpus(GPU, len(devices), _MAX_JOBS_PER_GPU, smallest.free_bytes, smallest.model, False)
            allocatable[GPU] = len(devices) * _MAX_JOBS_PER_GPU
        max_jobs = max(1, (os.sysconf("SC_OPEN_MAX") - _OWN_OPEN_FILES) // _OPEN_FILES_PER_JOB)
        return cls(replace(node, allocatable=allocatable, gpus=gpus), sorted(devices), max_jobs)

    def pick_gpus(self, count: int, in_use: Iterable[int]) -> list[int]:
        """Return the GPUs with the fewest jobs, as placement assumes that NVIDIA's device plugin does.

        `in_use` repeats a GPU's index once for each job on it.
        """
        jobs_on = Counter(in_use)
        return sorted(self.gpu_indexes, key=lambda index: jobs_on[index])[:count]


def gpu_environment(indexes: Sequence[int]) -> dict[str, str]:
    """Return the variables that confine a job to these GPUs."""
    if not indexes:
        return {}
    # NVML numbers GPUs by their place on the bus, and CUDA does so only if told.
    return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": ",".join(map(str, indexes))}
