"""Small readings from /proc. A process that has ended, or is closed to us, has nothing."""

import os
from contextlib import suppress
from pathlib import Path


def read_text(pid: int, name: str) -> str:
    with suppress(OSError):
        return os.fsdecode(Path(f"/proc/{pid}/{name}").read_bytes())
    return ""


def command_line(pid: int) -> list[str]:
    return read_text(pid, "cmdline").rstrip("\0").split("\0")


def open_files(pid: int) -> list[str]:
    """Paths, and such names as `socket:[1234]`."""
    return [name for _, name in descriptors(pid)]


def descriptors(pid: int) -> list[tuple[Path, str]]:
    """Each one's link in /proc, and what that names."""
    targets = []
    with suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                targets.append((link, str(link.readlink())))
    return targets


def path_in(pid: int, path: str) -> Path:
    """An absolute path as that process sees it, which may be inside a container."""
    with suppress(OSError):
        if all(Path(f"/proc/{pid}/{name}").samefile(f"/proc/self/{name}") for name in ("root", "ns/mnt")):
            return Path(path)
    return Path(f"/proc/{pid}/root{path}")
