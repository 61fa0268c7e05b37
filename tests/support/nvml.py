"""A stand-in for NVIDIA's driver. Each process with a given tag holds 1 GiB on its first GPU."""

from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import pynvml
import pytest

from .processes import ROOT, tagged

MODEL = "Tesla V100-SXM2-16GB"


class FakeCard(NamedTuple):
    gib: float = 16
    model: str = MODEL
    slices_gib: tuple[float, ...] | None = None  # None if MIG is off
    bus: int = 0


def install_gpu(
    monkeypatch, tag, total_gib=16, hides_pids=False, utilisation=60, cards=None, held_bytes=lambda _: 2**30
):
    cards = cards or [FakeCard(total_gib)]

    def holders(handle):
        return tagged(tag) if handle == 0 else []

    def processes(handle):
        return [
            SimpleNamespace(pid=process.pid, usedGpuMemory=held_bytes(process)) for process in holders(handle)
        ]

    def memory(handle, *_):
        if isinstance(handle, FakeCard):  # a MIG slice
            return SimpleNamespace(free=int(handle.gib * 2**30), used=0)
        if cards[handle].slices_gib is not None:  # as in a container without the right to monitor MIG
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION)
        used = sum(map(held_bytes, holders(handle)))
        return SimpleNamespace(free=int(cards[handle].gib * 2**30) - used, used=used)

    def mig_mode(handle):
        if cards[handle].slices_gib is None:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return [pynvml.NVML_DEVICE_MIG_ENABLE] * 2

    def mig_slice(handle, index):
        if index >= len(cards[handle].slices_gib):
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        return FakeCard(cards[handle].slices_gib[index])

    functions = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: len(cards),
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetName": lambda handle: cards[handle].model,
        "nvmlDeviceGetUUID": lambda handle: f"GPU-8932f937-d72{0xC + handle:x}",
        "nvmlDeviceGetPciInfo": lambda handle: SimpleNamespace(
            busId=f"0000FFFE:{cards[handle].bus:02X}:00.0"
        ),
        "nvmlDeviceGetMigMode": mig_mode,
        "nvmlDeviceGetMaxMigDeviceCount": lambda _: 7,
        "nvmlDeviceGetMigDeviceHandleByIndex": mig_slice,
        "nvmlDeviceGetGraphicsRunningProcesses": lambda _: [],
        "nvmlDeviceGetMemoryInfo": memory,
        "nvmlDeviceGetUtilizationRates": lambda _: SimpleNamespace(gpu=utilisation),
        "nvmlDeviceGetProcessUtilization": lambda handle, *_: [
            SimpleNamespace(pid=process.pid, smUtil=utilisation) for process in holders(handle)
        ],
        "nvmlDeviceGetComputeRunningProcesses": (lambda _: []) if hides_pids else processes,
    }
    for name, function in functions.items():
        monkeypatch.setattr(pynvml, name, function)


def install_in_children(monkeypatch, folder, tag):
    """Give the stand-in, with its one GPU, to each Python process that is started from now on."""
    lines = ["import pytest", "from tests.support.nvml import install_gpu"]
    lines.append(f"install_gpu(pytest.MonkeyPatch(), {tag!r})")
    (folder / "sitecustomize.py").write_text("\n".join(lines))
    monkeypatch.setenv("PYTHONPATH", f"{folder}:{ROOT}")


def install_shared(folder, count):
    """Show so many GPUs, on which `gpu_job.py` holds memory. One job makes a GPU's utilisation 100%."""

    def processes(index):
        names = (each.name.partition("-") for each in Path(folder, str(index)).iterdir())
        return [SimpleNamespace(pid=int(pid), usedGpuMemory=int(float(gib) * 2**30)) for pid, _, gib in names]

    def memory(index, *_):
        used = sum(process.usedGpuMemory for process in processes(index))
        return SimpleNamespace(free=max(0, 16 * 2**30 - used), used=used)

    install_gpu(pytest.MonkeyPatch(), "nothing has this tag", cards=[FakeCard()] * count)
    pynvml.nvmlDeviceGetComputeRunningProcesses = processes
    pynvml.nvmlDeviceGetMemoryInfo = memory
    pynvml.nvmlDeviceGetUtilizationRates = lambda index: SimpleNamespace(gpu=100 * bool(processes(index)))
    pynvml.nvmlDeviceGetProcessUtilization = lambda *_: []
