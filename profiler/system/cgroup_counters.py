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
    """Totals since the group was made. None, or absent, where the kernel does not keep one."""

    cpu_s: float | None
    periods: int | None
    throttled_periods: int | None
    throttled_s: float | None
    memory_bytes: int | None  # the working set, as the kubelet counts it
    pressure_s: dict[str, float]  # the time in which some task waited for each resource


def cgroup_folders(process: Path, observer: Path = Path("/proc/self")) -> dict[str, list[Path]]:
    """For each controller, the process's folder and then those above it, as the observer has them mounted."""
    paths, folders = {}, dict[str, list[Path]]()
    for line in _read(process / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        paths.update(dict.fromkeys(controllers.split(","), Path(path)))
    for line in _read(observer / "mountinfo").splitlines():
        mount, _, filesystem = line.partition(" - ")
        root, point = map(_unescaped, mount.split()[3:5])
        kind, options = filesystem.split()[0], filesystem.split()[-1].split(",")
        for controller in {"cgroup": options, "cgroup2": [UNIFIED]}.get(kind, ()):
            with suppress(KeyError, ValueError):
                if ".." not in (inner := paths[controller].relative_to(root)).parts:
                    folders.setdefault(controller, [point / each for each in (inner, *inner.parents)])
    return folders


def _unescaped(field: str) -> Path:
    """mountinfo writes a space or a backslash in octal."""
    return Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), field))


def read_use(folders: Iterable[Path | str]) -> CgroupUse:
    """Of one group, which under v1 has a folder in each hierarchy."""
    counts: dict[str, int] = {}
    pressure_s = {}
    for folder in folders:
        counts |= _pairs(f"{folder}/cpu.stat")
        for name in ("cpuacct.usage", "memory.usage_in_bytes", "memory.current"):
            if (text := _read(f"{folder}/{name}").strip()).isdigit():
                counts[name] = int(text)
                if name.startswith("memory"):
                    counts |= _pairs(f"{folder}/memory.stat")
        for resource in PRESSURES:
            if (waited_s := read_pressure_s(f"{folder}/{resource}.pressure")) is not None:
                pressure_s[resource] = waited_s

    def scaled(*choices: tuple[str, float]) -> float | None:
        return next((counts[name] * unit for name, unit in choices if name in counts), None)

    memory = counts.get("memory.usage_in_bytes", counts.get("memory.current"))
    return CgroupUse(
        cpu_s=scaled(("cpuacct.usage", 1e-9), ("usage_usec", 1e-6)),
        periods=counts.get("nr_periods"),
        throttled_periods=counts.get("nr_throttled"),
        throttled_s=scaled(("throttled_time", 1e-9), ("throttled_usec", 1e-6)),
        memory_bytes=memory
        and max(0, memory - counts.get("total_inactive_file", counts.get("inactive_file", 0))),
        pressure_s=pressure_s,
    )


def read_pressure_s(path: str) -> float | None:
    _, found, total = _read(path).partition("\n")[0].partition(" total=")
    return int(total) / 1e6 if found and total.isdigit() else None


def limit_cores(folder: Path) -> float | None:
    words = _read(folder / "cpu.max").split() or [
        _read(folder / f"cpu.cfs_{x}_us") for x in ("quota", "period")
    ]
    with suppress(ValueError, ZeroDivisionError):  # "max", or no such file
        quota_us, period_us = map(int, words)
        return quota_us / period_us if quota_us > 0 else None
    return None


def limit_bytes(folder: Path) -> int | None:
    text = (_read(folder / "memory.max") or _read(folder / "memory.limit_in_bytes")).strip()
    return int(text) if text.isdigit() and int(text) < _NO_LIMIT_BYTES else None


def _pairs(path: str) -> dict[str, int]:
    words = _read(path).split()
    return {name: int(count) for name, count in zip(words[::2], words[1::2], strict=False) if count.isdigit()}


def _read(path: Path | str) -> str:
    """Nothing, for a group that has gone or a file that this kernel lacks."""
    with suppress(OSError), open(path, "rb", buffering=0) as file:  # noqa: PTH123
        return os.fsdecode(file.readall())
    return ""
