"""Read a cgroup's counters and limits, under v1, v2, or both at once."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

UNIFIED = ""  # stands for v2's hierarchy among v1's controllers, as in /proc/PID/cgroup
PRESSURES = ("cpu", "memory", "io")
_NO_LIMIT_BYTES = 2**60


class CgroupUse(NamedTuple):
    """A CgroupUse holds a cgroup's memory, and its totals since it was made.

    A figure is None, or absent from `pressure_s`, where the kernel does not count it.
    """

    cpu_s: float | None
    periods: int | None
    throttled_periods: int | None
    throttled_s: float | None
    memory_bytes: int | None  # the working set, as the kubelet counts it
    pressure_s: dict[str, float]  # the time in which some task waited for each resource
    anonymous_bytes: int | None = None  # the memory that no file backs, and that cannot be given back


def cgroup_folders(process: Path, observer: Path = Path("/proc/self")) -> dict[str, list[Path]]:
    """Return, for each controller, the folder of a process's cgroup and then those of the cgroups above it.

    Both arguments are folders in /proc. The paths returned are where `observer` has the cgroups mounted.
    """
    cgroup_by_controller = {}
    for line in _read(process / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        for controller in controllers.split(","):
            cgroup_by_controller[controller] = Path(path)
    folders: dict[str, list[Path]] = {}
    for line in _read(observer / "mountinfo").splitlines():
        mount, _, filesystem = line.partition(" - ")
        root, mount_point = map(_unescaped, mount.split()[3:5])
        for controller in _controllers_of(filesystem):
            with suppress(KeyError, ValueError):  # this mount does not show the process's cgroup
                inner = cgroup_by_controller[controller].relative_to(root)
                if ".." not in inner.parts:
                    folders.setdefault(controller, [mount_point / each for each in (inner, *inner.parents)])
    return folders


def _controllers_of(filesystem: str) -> list[str]:
    """Return a mount's controllers, among its other options, from the end of its line in mountinfo."""
    fields = filesystem.split()
    if fields[0] == "cgroup":
        return fields[-1].split(",")
    return [UNIFIED] if fields[0] == "cgroup2" else []


def _unescaped(field: str) -> Path:
    """Decode a path from mountinfo, which writes a space or a backslash in octal."""
    return Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), field))


def read_use(folders: Iterable[Path | str]) -> CgroupUse:
    """Read the counters of one cgroup. It has one folder under v2, and one in each hierarchy under v1."""
    counts: dict[str, int] = {}
    pressure_s = {}
    for folder in folders:
        counts |= _read_stat_file(f"{folder}/cpu.stat")
        for name in ("cpuacct.usage", "memory.usage_in_bytes", "memory.current"):
            text = _read(f"{folder}/{name}").strip()
            if text.isdigit():
                counts[name] = int(text)
                if name.startswith("memory"):
                    counts |= _read_stat_file(f"{folder}/memory.stat")
        for resource in PRESSURES:
            waited_s = read_pressure_s(f"{folder}/{resource}.pressure")
            if waited_s is not None:
                pressure_s[resource] = waited_s
    return CgroupUse(
        cpu_s=_seconds(counts, v1_nanoseconds="cpuacct.usage", v2_microseconds="usage_usec"),
        periods=counts.get("nr_periods"),
        throttled_periods=counts.get("nr_throttled"),
        throttled_s=_seconds(counts, v1_nanoseconds="throttled_time", v2_microseconds="throttled_usec"),
        memory_bytes=_working_set_bytes(counts),
        pressure_s=pressure_s,
        anonymous_bytes=_anonymous_bytes(counts),
    )


def _seconds(counts: dict[str, int], v1_nanoseconds: str, v2_microseconds: str) -> float | None:
    if v1_nanoseconds in counts:
        return counts[v1_nanoseconds] * 1e-9
    if v2_microseconds in counts:
        return counts[v2_microseconds] * 1e-6
    return None


def _working_set_bytes(counts: dict[str, int]) -> int | None:
    used_bytes = counts.get("memory.usage_in_bytes", counts.get("memory.current"))
    if used_bytes is None:
        return None
    inactive_bytes = counts.get("total_inactive_file", counts.get("inactive_file", 0))
    return max(0, used_bytes - inactive_bytes)


def _anonymous_bytes(counts: dict[str, int]) -> int | None:
    private_bytes = counts.get("total_rss", counts.get("anon"))
    if private_bytes is None:
        return None
    return private_bytes + counts.get("total_shmem", counts.get("shmem", 0))


def read_pressure_s(path: str) -> float | None:
    """Return the total time in which some task waited, from a pressure (PSI) file."""
    first_line, _, _ = _read(path).partition("\n")
    _, _, total_us = first_line.partition(" total=")
    return int(total_us) / 1e6 if total_us.isdigit() else None


def limit_cores(folder: Path) -> float | None:
    """Return this cgroup's own CPU limit, or None if it has none."""
    words = _read(folder / "cpu.max").split()
    if not words:
        words = [_read(folder / "cpu.cfs_quota_us"), _read(folder / "cpu.cfs_period_us")]
    with suppress(ValueError, ZeroDivisionError):  # "max", or no such file
        quota_us, period_us = map(int, words)
        return quota_us / period_us if quota_us > 0 else None
    return None


def limit_bytes(folder: Path) -> int | None:
    """Return this cgroup's own memory limit, or None if it has none."""
    text = (_read(folder / "memory.max") or _read(folder / "memory.limit_in_bytes")).strip()
    return int(text) if text.isdigit() and int(text) < _NO_LIMIT_BYTES else None


def _read_stat_file(path: str) -> dict[str, int]:
    """Read a file that has a name and a count on each line."""
    words = _read(path).split()
    return {name: int(count) for name, count in zip(words[::2], words[1::2], strict=False) if count.isdigit()}


def _read(path: Path | str) -> str:
    """Return a file's text. It is empty if the cgroup has gone, or if this kernel lacks the file."""
    with suppress(OSError), open(path, "rb", buffering=0) as file:  # noqa: PTH123
        return os.fsdecode(file.readall())
    return ""
