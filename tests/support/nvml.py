"""A stand-in for NVIDIA's driver, on whose one GPU each process with a given tag holds 1 GiB."""

from types import SimpleNamespace

import pynvml

from .processes import tagged

MODEL = "Tesla V100-SXM2-16GB"


def install_gpu(monkeypatch, tag, total_gib=16, hides_pids=False):
    def processes(_):
        return [SimpleNamespace(pid=process.pid, usedGpuMemory=2**30) for process in tagged(tag)]

    functions = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: 1,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetName": lambda _: MODEL,
        "nvmlDeviceGetMemoryInfo": lambda _: SimpleNamespace(free=(total_gib - len(tagged(tag))) * 2**30),
        "nvmlDeviceGetComputeRunningProcesses": (lambda _: []) if hides_pids else processes,
    }
    for name, function in functions.items():
        monkeypatch.setattr(pynvml, name, function)
