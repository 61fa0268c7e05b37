"""Readings of what lies around a job: other work on its CPUs, its cgroup's limits, and /dev/shm."""

import os
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from ..system.cgroup_counters import UNIFIED, cgroup_folders, limit_bytes, limit_cores, read_use
from ..system.procfs import open_files, path_in, read_text
from .examination import SharedMemory, Throttling


class CpuWatch:
    """From when it is made, for the CPUs and the cgroups of this process."""

    def __init__(self, pid: int, cpus: Collection[int], own_pids: Sequence[int]) -> None:
        folders = cgroup_folders(Path(f"/proc/{pid}"))
        self.sees_cgroup = bool(folders)
        unified = folders.get(UNIFIED, [])
        limits = filter(None, map(limit_bytes, folders.get("memory", unified)))
        self.memory_limit_bytes = min(limits, default=None)
        self._limited = {
            folder: (limit, read_use([folder]))
            for folder in folders.get("cpu", unified)
            if (limit := limit_cores(folder))
        }
        self._cpus, self._own_pids = cpus, own_pids
        self._began_s, self._busy_s = time.monotonic(), self._others_and_job_s()

    def busy_cores(self) -> float | None:
        """In use on those CPUs, by anything but the doctor."""
        if self._busy_s is None or (busy_s := self._others_and_job_s()) is None:
            return None
        return (busy_s - self._busy_s) / (time.monotonic() - self._began_s)

    def throttling(self) -> Throttling | None:
        """Under the limit that bit hardest."""
        found = []
        for folder, (limit, before) in self._limited.items():
            now = read_use([folder])
            if (periods := (now.periods or 0) - (before.periods or 0)) > 0:
                throttled = (now.throttled_periods or 0) - (before.throttled_periods or 0)
                found.append(Throttling(limit, throttled / periods))
        return max(found, key=lambda each: each.share, default=None)

    def _others_and_job_s(self) -> float | None:
        ticks = {}
        for line in Path("/proc/stat").read_text().splitlines():
            name, *counts = line.split()
            if name[3:].isdigit() and name.startswith("cpu"):
                # Not stolen time: a virtual CPU gathers that whenever it wakes, with no neighbour at all.
                ticks[int(name[3:])] = sum(map(int, counts[:3] + counts[5:7]))
        if not ticks.keys() >= set(self._cpus):
            return None
        busy_s = sum(ticks[cpu] for cpu in self._cpus) / os.sysconf("SC_CLK_TCK")
        for pid in self._own_pids:
            with suppress(psutil.Error):
                busy_s -= sum(psutil.Process(pid).cpu_times()[:2])
        return busy_s


def shared_memory_use(pid: int) -> tuple[int, int] | None:
    """The size of the /dev/shm that this process sees, and what is used of it."""
    with suppress(OSError):
        space = os.statvfs(path_in(pid, "/dev/shm"))
        if space.f_blocks:  # else it has no limit
            return space.f_blocks * space.f_frsize, (space.f_blocks - space.f_bfree) * space.f_frsize
    return None


def shared_memory(pids: Sequence[int], size_bytes: int, used_bytes: int, grew: bool) -> SharedMemory:
    files = "\n".join(text for pid in pids for text in (read_text(pid, "maps"), *open_files(pid)))
    stores = [line for line in files.splitlines() if "/plasma" in line]
    on_disk = any("/dev/shm/" not in line for line in stores)
    return SharedMemory(size_bytes, used_bytes, grew or "/dev/shm/" in files, on_disk)
