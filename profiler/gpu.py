"""Find out, through NVML, which NVIDIA GPU a job uses and how much of its memory."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pynvml

from .job_profile import Gpu

_SMALLEST_CONTEXT_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Device:
    model: str
    free_bytes: int
    bytes_by_pid: dict[int, int]


def read_devices() -> dict[int, Device]:
    """By index. Empty on a machine with no NVIDIA driver."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return {}
    devices = {}
    try:
        for index in range(pynvml.nvmlDeviceGetCount()):
            with suppress(pynvml.NVMLError):  # one that is lost, or closed to this container
                devices[index] = _read_device(index)
    finally:
        pynvml.nvmlShutdown()
    return devices


def _read_device(index: int) -> Device:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    bytes_by_pid = {}
    with suppress(pynvml.NVMLError):
        processes = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
        bytes_by_pid = {process.pid: process.usedGpuMemory or 0 for process in processes}
    return Device(pynvml.nvmlDeviceGetName(handle), pynvml.nvmlDeviceGetMemoryInfo(handle).free, bytes_by_pid)


def gpu_in_use(pids: Collection[int], before: dict[int, Device]) -> Gpu | None:
    """The GPU on which these processes hold most memory. `before` is a reading from before they started."""
    now = read_devices() if before else {}
    held = [
        (sum(size for pid, size in device.bytes_by_pid.items() if pid in pids), device.model)
        for device in now.values()
    ]
    # Inside a container NVML gives the host's process ids, or none, so only the device's total can tell.
    if not any(size for size, _ in held) and now and any(map(_has_driver_open, pids)):
        held = [(before[i].free_bytes - now[i].free_bytes, now[i].model) for i in now.keys() & before.keys()]
    size, model = max(held, default=(0, ""))
    return Gpu(model=model, memory_bytes=size) if size >= _SMALLEST_CONTEXT_BYTES else None


def fit_together(gpus: Sequence[Gpu], devices: dict[int, Device]) -> bool:
    free = [device.free_bytes for device in devices.values() if all(g.model == device.model for g in gpus)]
    return sum(gpu.memory_bytes for gpu in gpus) <= max(free, default=0)


def _has_driver_open(pid: int) -> bool:
    with suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                if str(link.readlink()).startswith("/dev/nvidia"):
                    return True
    return False
