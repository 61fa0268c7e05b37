"""List the descendants of a process that adopts its orphans.

psutil reads every process of the machine for each such question, and a sweep asks several a second. Here a
process is read only when it appears, or when its parent has gone.
"""

import os
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

import psutil

from .procfs import read_text


class _Entry(NamedTuple):
    inode: int  # of its folder in /proc, which tells it from a later process with the same id
    parent: int


_entries: dict[int, _Entry] = {}


def descendants(pid: int) -> list[psutil.Process]:
    """Return all processes below this one, parents first."""
    children = defaultdict(list)
    for child, entry in _read_entries().items():
        children[entry.parent].append(child)
    found = children.pop(pid, [])
    processes = []
    for each in found:
        found.extend(children.pop(each, ()))
        with suppress(psutil.Error):
            processes.append(psutil.Process(each))
    return processes


def _read_entries() -> dict[int, _Entry]:
    global _entries
    inodes = {int(entry.name): entry.inode() for entry in os.scandir("/proc") if entry.name.isdigit()}
    unchanged = {pid for pid, entry in _entries.items() if inodes.get(pid) == entry.inode}
    entries = {}
    for pid, inode in inodes.items():
        if pid in unchanged and (_entries[pid].parent in unchanged or not _entries[pid].parent):
            entries[pid] = _entries[pid]
        elif fields := read_text(pid, "stat").rpartition(")")[2].split():
            entries[pid] = _Entry(inode, int(fields[1]))
    _entries = entries
    return entries
