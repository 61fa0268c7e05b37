"""Find out, through NVML, which NVIDIA GPU a job uses, and how much of its memory and time."""

import statistics
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psutil
import pynvml

from rlsched.common.api.job_profile import Gpu

from .procfs import open_files

SMALLEST_CONTEXT_BYTES = 64 * 2**20
_RECENT_S = 2.0  # the driver keeps only a few seconds of samples


@dataclass(frozen=True)
class Device:
    """A Device is one reading of a GPU's memory and utilisation, in all and by process."""

    model: str
    free_bytes: int
    used_bytes: int
    bytes_by_pid: dict[int, int]
    # This is the share of recent time in which a kernel ran, or None if the driver does not say, as in MIG.
    utilisation: float | None = None
    utilisation_by_pid: dict[int, float] | None = None
    uuid: str = ""

    def bytes_of(self, pids: Collection[int]) -> int:
        """Return the memory that these processes hold on this GPU."""
        return sum(size for pid, size in self.bytes_by_pid.items() if pid in pids)

    def utilisation_of(self, pids: Collection[int]) -> float | None:
        """Return these processes' utilisation. If they have the GPU to themselves, that is the GPU's."""
        if all(pid in pids for pid in self.bytes_by_pid) and self.utilisation is not None:
            return self.utilisation
        if self.utilisation_by_pid is None:
            return None
        return min(1.0, sum(share for pid, share in self.utilisation_by_pid.items() if pid in pids))


def read_devices() -> dict[int, Device]:
    """Read every GPU, and return them by index. A machine with no NVIDIA driver has none."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return {}
    devices = {}
    try:
        with suppress(pynvml.NVMLError):
            for index in range(pynvml.nvmlDeviceGetCount()):
                with suppress(pynvml.NVMLError):  # one that is lost, or closed to this container
                    devices[index] = _read_device(index)
    finally:
        with suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()
    return devices


def _read_device(index: int) -> Device:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    bytes_by_pid: dict[int, int] = {}
    # A simulator that only renders is in the second list alone. A process in both has its whole use in each.
    for running in (
        pynvml.nvmlDeviceGetComputeRunningProcesses,
        pynvml.nvmlDeviceGetGraphicsRunningProcesses,
    ):
        with suppress(pynvml.NVMLError):
            for process in running(handle):
                bytes_by_pid[process.pid] = max(bytes_by_pid.get(process.pid, 0), process.usedGpuMemory or 0)
    utilisation = None
    with suppress(pynvml.NVMLError):
        utilisation = min(1.0, pynvml.nvmlDeviceGetUtilizationRates(handle).gpu / 100)
    uuid = ""
    with suppress(pynvml.NVMLError):
        uuid = pynvml.nvmlDeviceGetUUID(handle)
    model = pynvml.nvmlDeviceGetName(handle)
    free_bytes, used_bytes = _free_and_used_bytes(handle, sum(bytes_by_pid.values()))
    return Device(model, free_bytes, used_bytes, bytes_by_pid, utilisation, _utilisation_by_pid(handle), uuid)


def _free_and_used_bytes(handle: Any, held_bytes: int) -> tuple[int, int]:
    # The newer call is tried first, since the older counts what the driver reserves, some 300 MB, as used.
    for version in (pynvml.nvmlMemory_v2, None):
        try:
            memory = pynvml.nvmlDeviceGetMemoryInfo(handle, version)
        except pynvml.NVMLError as error:
            failure = error
        else:
            return memory.free, memory.used
    if (
        failure.value == pynvml.NVML_ERROR_NOT_SUPPORTED
    ):  # the GPU shares the machine's memory, as a GB10 does
        return psutil.virtual_memory().available, held_bytes
    raise failure


def _utilisation_by_pid(handle: Any) -> dict[int, float] | None:
    try:
        samples = pynvml.nvmlDeviceGetProcessUtilization(handle, int((time.time() - _RECENT_S) * 1e6))
    except pynvml.NVMLError as error:
        no_kernel_has_run = error.value == pynvml.NVML_ERROR_NOT_FOUND
        return {} if no_kernel_has_run else None
    shares = defaultdict(list)
    for sample in samples:
        if sample.smUtil <= 100:
            shares[sample.pid].append(sample.smUtil / 100)
    return {pid: statistics.fmean(values) for pid, values in shares.items()}


class GpuWatch:
    """A GpuWatch finds the GPU that one job uses, with the job's peak memory and mean utilisation there.

    Make it before the job starts, so that it knows what others hold, or say that the job is `running`.
    """

    def __init__(self, running: bool = False) -> None:
        self.devices = read_devices()
        self.pids: set[int] = set()  # those of the job's processes that use a GPU
        self._others_bytes = {} if running else {i: device.used_bytes for i, device in self.devices.items()}
        self._peak_bytes = 0
        self._peak_model = ""
        self._utilisations: list[float] = []

    def sample(self, pids: Collection[int], count_utilisation: bool = True) -> None:
        """Take one sample of the GPU use of the job, which has these processes now."""
        devices = read_devices() if self.devices else {}
        if not devices:
            return
        held_bytes = {index: device.bytes_of(pids) for index, device in devices.items()}
        gpu_pids = {pid for device in devices.values() for pid in device.bytes_by_pid if pid in pids}
        is_hidden = pids_are_hidden(devices)
        if is_hidden:  # only the growth of a device's total can tell what the job holds
            gpu_pids = set(filter(has_driver_open, pids))
            if gpu_pids:
                held_bytes = {i: gpu.used_bytes - self._others_bytes.get(i, 0) for i, gpu in devices.items()}
        index = max(held_bytes, key=held_bytes.__getitem__)
        if held_bytes[index] < SMALLEST_CONTEXT_BYTES:
            return
        device = devices[index]
        self.pids = gpu_pids
        if (held_bytes[index], device.model) > (self._peak_bytes, self._peak_model):
            self._peak_bytes = held_bytes[index]
            self._peak_model = device.model
        utilisation = device.utilisation if is_hidden else device.utilisation_of(pids)
        if count_utilisation and utilisation is not None:
            self._utilisations.append(utilisation)

    @property
    def gpu(self) -> Gpu | None:
        """Return the job's use of the GPU on which it held most memory, or None if it used none."""
        if not self._peak_bytes:
            return None
        utilisation = round(statistics.fmean(self._utilisations), 3) if self._utilisations else None
        return Gpu(model=self._peak_model, memory_bytes=self._peak_bytes, utilisation=utilisation)


def pids_are_hidden(devices: dict[int, Device]) -> bool:
    """Return whether NVML names no process that we can see. In a container it gives the host's, or none."""
    holders = (pid for device in devices.values() for pid, size in device.bytes_by_pid.items() if size)
    return not any(map(psutil.pid_exists, holders))


def visible_to_cuda(devices: dict[int, Device], setting: str) -> dict[int, Device]:
    """Return the GPUs that this value of CUDA_VISIBLE_DEVICES shows, in its order.

    It lists indexes or beginnings of UUIDs. CUDA stops at the first that does not name exactly one GPU.
    """
    visible = {}
    for word in setting.replace(" ", "").split(","):
        may_be_uuid = len(word) > len("GPU-")
        matches = [
            index
            for index, device in devices.items()
            if word == str(index) or (may_be_uuid and device.uuid.startswith(word))
        ]
        if len(matches) != 1:
            break
        (index,) = matches
        visible[index] = devices[index]
    return visible


def fit_together(gpus: Sequence[Gpu], devices: dict[int, Device]) -> bool:
    """Return whether one device, of the model that all these jobs used, has free memory for them all."""
    free = [device.free_bytes for device in devices.values() if all(g.model == device.model for g in gpus)]
    return sum(gpu.memory_bytes for gpu in gpus) <= max(free, default=0)


def has_driver_open(pid: int) -> bool:
    """Return whether the process has NVIDIA's driver open. Under WSL, that is /dev/dxg."""
    return any(target.startswith(("/dev/nvidia", "/dev/dxg")) for target in open_files(pid))
