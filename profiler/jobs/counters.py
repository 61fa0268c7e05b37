"""Read the kernel's counters for a job's whole process tree."""

import os
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import psutil

from .watched import Watched

_SWITCHES = re.compile(rb"\nvoluntary_ctxt_switches:\s+(\d+)\s+nonvoluntary_ctxt_switches:\s+(\d+)")
_RESIDENT = re.compile(rb"\nVmHWM:\s+(\d+) kB\s+VmRSS:\s+(\d+) kB")
_BUSY_SHARE = 0.05
_GONE = (psutil.Error, OSError)  # any process or thread may end while it is being read


class ThreadCounters(NamedTuple):
    run_s: float = 0.0
    wait_s: float = 0.0
    voluntary_switches: float = 0.0
    involuntary_switches: float = 0.0


@dataclass(frozen=True)
class Usage:
    """What a tree used between two snapshots."""

    duration_s: float
    cpu_s: float
    read_bytes: int
    write_bytes: int
    threads: dict[tuple[int, int], ThreadCounters]

    def busy(self, share: float = _BUSY_SHARE) -> list[tuple[int, int]]:
        """The process and thread ids of the threads that ran at least `share` as long as the busiest."""
        busiest_s = max((thread.run_s for thread in self.threads.values()), default=0.0)
        return [ids for ids, thread in self.threads.items() if thread.run_s > share * busiest_s]

    def busy_threads(self, share: float = _BUSY_SHARE) -> list[int]:
        """How many there are in each process that has any."""
        return list(Counter(pid for pid, _ in self.busy(share)).values()) or [1]


@dataclass(frozen=True)
class Snapshot:
    at_s: float
    processes: list[psutil.Process]
    cpu_s: float
    read_bytes: int
    write_bytes: int
    threads: dict[tuple[int, int], ThreadCounters]

    def since(self, earlier: "Snapshot") -> Usage:
        threads = {
            key: ThreadCounters(
                *(max(0, a - b) for a, b in zip(now, earlier.threads.get(key, ThreadCounters()), strict=True))
            )
            for key, now in self.threads.items()
        }
        return Usage(
            duration_s=self.at_s - earlier.at_s,
            cpu_s=max(0.0, self.cpu_s - earlier.cpu_s),
            read_bytes=max(0, self.read_bytes - earlier.read_bytes),
            write_bytes=max(0, self.write_bytes - earlier.write_bytes),
            threads=threads,
        )


def take_snapshot(job: Watched) -> Snapshot:
    processes = job.processes()
    at_s = job.now_s()
    cpu_s, read_bytes, write_bytes = 0.0, 0, 0
    threads = {}
    # A process that ends leaves its CPU time and I/O to the parent that reaps it, so the sums never lose it.
    with suppress(*_GONE):
        cpu_s += job.reaped_cpu_s()
    for process in processes:
        with suppress(*_GONE):
            times = process.cpu_times()
            cpu_s += times.user + times.system + times.children_user + times.children_system
            for thread in thread_ids(process.pid):
                with suppress(*_GONE):
                    threads[process.pid, thread] = _read_thread(f"/proc/{process.pid}/task/{thread}")
        with suppress(*_GONE, AttributeError, ValueError):  # some kernels keep no I/O counters, or gVisor's
            io = process.io_counters()
            read_bytes += io.read_bytes
            write_bytes += io.write_bytes
    return Snapshot(at_s, processes, cpu_s, read_bytes, write_bytes, threads)


def thread_ids(pid: int) -> list[int]:
    with suppress(OSError):
        return [int(name) for name in os.listdir(f"/proc/{pid}/task")]  # noqa: PTH208
    return []


def _read_thread(folder: str) -> ThreadCounters:
    switches = _SWITCHES.search(_read(f"{folder}/status"))
    voluntary, involuntary = map(int, switches.groups()) if switches else (0, 0)
    try:
        run_ns, wait_ns, _ = map(int, _read(f"{folder}/schedstat").split())
    except FileNotFoundError:  # a kernel without scheduler statistics gives run time in ticks, and no waits
        user, system = _read(f"{folder}/stat").rpartition(b")")[2].split()[11:13]
        run_ns, wait_ns = (int(user) + int(system)) * 10**9 // os.sysconf("SC_CLK_TCK"), 0
    return ThreadCounters(run_ns / 1e9, wait_ns / 1e9, voluntary, involuntary)


def _read(path: str) -> bytes:
    """Several times cheaper than `Path.read_bytes`, which matters with hundreds of threads."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 16384)
    finally:
        os.close(descriptor)


class MemoryUse(NamedTuple):
    now_bytes: int
    peak_bytes: int


def memory_use(processes: list[psutil.Process]) -> MemoryUse:
    """Proportional set size, so that pages shared between workers count once.

    Readings fall on the job's reports, and so always on the same phase of its cycle. The peak therefore adds
    how far each process is below the kernel's high-water mark for it.
    """
    now = given_back = 0
    for process in processes:
        with suppress(*_GONE):
            try:
                now += process.memory_full_info().pss
            except psutil.AccessDenied:
                now += process.memory_info().rss
            if marks := _RESIDENT.search(_read(f"/proc/{process.pid}/status")):
                given_back += 1024 * (int(marks[1]) - int(marks[2]))
    return MemoryUse(now, now + given_back)


def busiest_environment(usage: Usage) -> dict[str, str]:
    """What the hardest-working process was started with, which a wrapper script may have changed."""
    with suppress(*_GONE, ValueError):
        pid, _ = max(usage.threads, key=lambda thread: usage.threads[thread].run_s)
        return psutil.Process(pid).environ()
    return {}
