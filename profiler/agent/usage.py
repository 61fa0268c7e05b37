"""Read a node's cgroups and GPUs, and turn totals into rates."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from rlsched.common.api.node_load import GpuCard
from rlsched.common.errors import InputError

from ..system.cgroup_counters import PRESSURES, CgroupUse, read_pressure_s, read_use
from ..system.gpu import Device, read_devices
from ..system.gpu_cards import read_cards

# The cgroupfs driver names a pod's cgroup podUID. The systemd driver names it, for example,
# kubepods-burstable-podUID.slice, with underscores for the UID's dashes.
_POD_FOLDER = re.compile(r"(?:.*-)?pod([0-9a-f][0-9a-f_-]{31,35})(?:\.slice)?")
_FOLDER_ABOVE_PODS = re.compile(r".*kube.*|burstable|besteffort")
_FOLDERS_OF_ALL_PODS = ("kubepods", "kubepods.slice", "*kube*/kubepods", "*kube*/*kubepods.slice")
_V1_HIERARCHIES = ("cpu", "cpuacct", "memory", "unified", "cpuset")
_MAX_DEPTH = 5


@dataclass
class PodUse:
    """A PodUse is what one pod uses at one reading."""

    totals: CgroupUse
    cores: float | None  # the mean since the previous reading; None at the pod's first
    gpu_memory_bytes: int = 0  # on the GPU where it has most
    gpu_utilisation: float | None = None
    gpu_numa_node: int | None = None  # that of the GPUs on which it holds memory, if they are all on one
    gpu_index: int | None = None  # that of the GPU on which it holds memory, if that is just one
    folders: list[str] = field(default_factory=list, compare=False)  # of its cgroup


@dataclass
class NodeUse:
    """A NodeUse is one reading of a whole node and of each pod on it."""

    at_s: float  # since 1970
    cpu_s: float  # a running total
    cores: float | None  # the mean since the previous reading; None at the first
    pressure_s: dict[str, float]  # running totals, by resource
    pods: dict[str, PodUse]  # by the UID in the cgroup's name
    gpus: dict[int, Device] = field(default_factory=dict)
    other_gpu_memory_bytes: int = 0  # held outside pods, on the GPU where that is most
    cards: dict[int, GpuCard] = field(default_factory=dict)  # These are known even without NVML.
    # This part of `cores` was used by pods that came or went since the previous reading.
    passing_cores: float = 0.0


class UsageReader:
    """A UsageReader takes readings of the node whose cgroups are mounted at `root`, under v1 or v2."""

    def __init__(self, root: Path) -> None:
        self.cgroup_version = 2 if (root / "cgroup.controllers").exists() else 1
        if self.cgroup_version == 2:
            hierarchies = [root]
        else:
            hierarchies = [root / name for name in _V1_HIERARCHIES if (root / name).is_dir()]
        # cpu and cpuacct may be links to one hierarchy.
        self._hierarchies = list(dict.fromkeys(str(each.resolve()) for each in hierarchies))
        if read_use(self._hierarchies).cpu_s is None:
            raise InputError(
                f"{root}: holds no cgroup that counts CPU time; give the host's with --cgroup-root"
            )
        self._previous: NodeUse | None = None
        self._previous_s = 0.0  # on the monotonic clock
        self._all_pods_cpu_s: float | None = None

    def read(self) -> NodeUse:
        """Take a reading. Its rates are means since the previous one."""
        now_s = time.monotonic()
        elapsed_s = now_s - self._previous_s
        node_totals = read_use(self._hierarchies)
        folders = self._folders_by_pod()
        pods = self._read_pods(folders, elapsed_s)
        cores = None
        if self._previous:
            cores = _mean_cores(self._previous.cpu_s, node_totals.cpu_s, elapsed_s)
        use = NodeUse(
            at_s=time.time(),
            cpu_s=node_totals.cpu_s or 0.0,
            cores=cores,
            pressure_s=node_totals.pressure_s or _host_pressure_s(),
            pods=pods,
            passing_cores=self._passing_cores(pods, elapsed_s),
        )
        _add_gpus(use, folders)
        self._previous = use
        self._previous_s = now_s
        return use

    def _passing_cores(self, pods: dict[str, PodUse], elapsed_s: float) -> float:
        """Return what the cgroup above all pods has counted, beyond the pods that have a rate."""
        before_s = self._all_pods_cpu_s
        self._all_pods_cpu_s = read_use(_find_all_pods_folders(self._hierarchies)).cpu_s
        cores = _mean_cores(before_s, self._all_pods_cpu_s, elapsed_s) or 0.0
        return max(0.0, cores - sum(pod.cores or 0.0 for pod in pods.values()))

    def _folders_by_pod(self) -> dict[str, list[str]]:
        """Return each pod's cgroup folders by its UID. Under v1 it has one in each hierarchy."""
        folders: dict[str, list[str]] = {}
        for hierarchy in self._hierarchies:
            for uid, folder in _find_pod_folders(hierarchy, _MAX_DEPTH):
                folders.setdefault(uid, []).append(folder)
        return folders

    def _read_pods(self, folders: dict[str, list[str]], elapsed_s: float) -> dict[str, PodUse]:
        previous_pods = self._previous.pods if self._previous else {}
        pods = {}
        for uid, pod_folders in folders.items():
            totals = read_use(pod_folders)
            if totals.cpu_s is None:  # the pod has just gone
                continue
            cores = None
            if uid in previous_pods:
                cores = _mean_cores(previous_pods[uid].totals.cpu_s, totals.cpu_s, elapsed_s)
            pods[uid] = PodUse(totals, cores, folders=pod_folders)
        return pods


def _mean_cores(before_s: float | None, after_s: float | None, elapsed_s: float) -> float | None:
    """Return the cores used between two totals of CPU time. A total falls if its cgroup was made again."""
    if before_s is None or after_s is None or after_s < before_s:
        return None
    return (after_s - before_s) / elapsed_s


def _host_pressure_s() -> dict[str, float]:
    pressure_s = {}
    for resource in PRESSURES:
        if waited_s := read_pressure_s(f"/proc/pressure/{resource}"):
            pressure_s[resource] = waited_s
    return pressure_s


def _find_all_pods_folders(hierarchies: list[str]) -> list[Path]:
    """Return the folders of the cgroup that holds every pod. kind puts it in a cgroup of the kubelet's."""
    return [
        path for each in hierarchies for pattern in _FOLDERS_OF_ALL_PODS for path in Path(each).glob(pattern)
    ]


def _find_pod_folders(folder: str, depth: int) -> Iterator[tuple[str, str]]:
    """Yield the UID and path of each pod's cgroup below this folder."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in [entry for entry in entries if entry.is_dir()]:
            if pod := _POD_FOLDER.fullmatch(entry.name):
                yield pod[1].replace("_", "-"), entry.path
            elif depth and _FOLDER_ABOVE_PODS.fullmatch(entry.name):
                yield from _find_pod_folders(entry.path, depth - 1)


def _add_gpus(use: NodeUse, folders: dict[str, list[str]]) -> None:
    """Add the GPUs to a reading, and divide their use among its pods.

    NVML names processes by the host's ids. The cgroups do so too only if we share the host's PID namespace.
    """
    use.cards = read_cards()
    use.gpus = read_devices()
    busy = [device for device in use.gpus.values() if device.bytes_by_pid]
    if not busy:
        return
    bytes_outside_pods = [sum(device.bytes_by_pid.values()) for device in busy]
    for uid, pod in use.pods.items():
        pids = _pids_in(folders[uid][0])
        indexes = [index for index, device in use.gpus.items() if device.bytes_of(pids)]
        pod.gpu_index = indexes[0] if len(indexes) == 1 else None
        pod.gpu_numa_node = _numa_node_of(pids, use)
        for index, device in enumerate(busy):
            held_bytes = device.bytes_of(pids)
            bytes_outside_pods[index] -= held_bytes
            if held_bytes > pod.gpu_memory_bytes:
                pod.gpu_memory_bytes = held_bytes
                pod.gpu_utilisation = device.utilisation_of(pids)
    # Without the host's ids, every pod's GPU memory would seem to be held outside pods.
    if any(pod.gpu_memory_bytes for pod in use.pods.values()) or _sees_host_processes():
        use.other_gpu_memory_bytes = max(bytes_outside_pods)


def _numa_node_of(pids: set[int], use: NodeUse) -> int | None:
    """Return the NUMA node of the GPUs on which these processes hold memory, if they are all on one."""
    cards = [use.cards.get(index) for index, device in use.gpus.items() if device.bytes_of(pids)]
    numa_nodes = {card.numa_node if card else None for card in cards}
    return numa_nodes.pop() if len(numa_nodes) == 1 else None


def _pids_in(folder: str) -> set[int]:
    """Return the processes in this cgroup and in those below it."""
    pids: set[int] = set()
    for inner, _, _ in os.walk(folder):
        with suppress(OSError):
            pids.update(map(int, Path(inner, "cgroup.procs").read_bytes().split()))
    return pids


def _sees_host_processes() -> bool:
    """Return whether we are in the host's PID namespace, where process 2 is the kernel's."""
    with suppress(OSError):
        return Path("/proc/2/comm").read_text() == "kthreadd\n"
    return False
