"""A stand-in for NVIDIA's driver, on whose one GPU each process with a given tag holds 1 GiB."""

from types import SimpleNamespace

import pynvml

from .processes import tagged

MODEL = "Tesla V100-SXM2-16GB"


def install_gpu(monkeypatch, tag, total_gib=16, hides_pids=False, utilisation=60):
    def processes(_):
        return [SimpleNamespace(pid=process.pid, usedGpuMemory=2**30) for process in tagged(tag)]

    def memory(*_):
        used = len(tagged(tag)) * 2**30
        return SimpleNamespace(free=total_gib * 2**30 - used, used=used)

    functions = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: 1,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetName": lambda _: MODEL,
        "nvmlDeviceGetUUID": lambda _: "GPU-8932f937-d72c",
        "nvmlDeviceGetGraphicsRunningProcesses": lambda _: [],
        "nvmlDeviceGetMemoryInfo": memory,
        "nvmlDeviceGetUtilizationRates": lambda _: SimpleNamespace(gpu=utilisation),
        "nvmlDeviceGetProcessUtilization": lambda *_: [
            SimpleNamespace(pid=process.pid, smUtil=utilisation) for process in tagged(tag)
        ],
        "nvmlDeviceGetComputeRunningProcesses": (lambda _: []) if hides_pids else processes,
    }
    for name, function in functions.items():
        monkeypatch.setattr(pynvml, name, function)
