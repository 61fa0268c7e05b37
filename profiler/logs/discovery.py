"""Find the log files that a running job writes."""

import heapq
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ..system.procfs import command_line, path_in
from .formats import format_of
from .log import Log
from .output import Output

_STDOUT_AND_STDERR = ("1", "2")
_EVENT_FILE = re.compile(r"events\.out\.tfevents\.(?P<made_at>\d{10})\.(?P<host>.+)\.(?P<pid>\d+)\.\d+")
_NO_LOGS_INSIDE = re.compile(r"\.git|\.?venv|\.\w*cache|__pycache__|node_modules|site-packages")
_SYSTEM_FOLDERS = ("/dev", "/proc", "/sys", "/usr")  # One inside is searched only if the job names it.
MAX_FOLDERS = 1000
_MAX_ENTRIES = 20_000  # of one folder
_MAX_ROOTS = 8
_CLOCK_TICK_S = 2.0  # of the coarsest file systems


def open_logs(pids: Iterable[int]) -> Iterator[tuple[Path, type[Log]]]:
    """Yield the path and format of each log that these processes have open for writing.

    The paths work from this process, even if the writer is in a container.
    """
    for pid in pids:
        with suppress(OSError):
            for link in list(os.scandir(f"/proc/{pid}/fd")):
                with suppress(OSError):
                    target = os.readlink(link)  # noqa: PTH115
                    if not target.startswith("/"):
                        continue  # most are pipes and sockets, and a Path for each would be slow
                    kind = format_of(Path(target))
                    if kind is None and link.name in _STDOUT_AND_STDERR:
                        kind = Output
                    if kind and link.stat(follow_symlinks=False).st_mode & stat.S_IWUSR and link.is_file():
                        yield path_in(pid, target), kind


class EventFileFinder:
    """An EventFileFinder finds a job's TensorBoard files by the process id in their names.

    PyTorch's writer opens its file only for the moment of each write. So the finder looks below the job's
    working directories, and below the folders that its command lines name.
    """

    def __init__(self, began_at: float) -> None:
        self._began_at = int(began_at)  # An older file is that of an earlier process with the same id.
        self._pids: set[int] = set()
        self._roots: dict[Path, None] = {}

    def note(self, pids: Iterable[int]) -> None:
        """Remember these processes and their folders, so that their files are found after their end too."""
        for pid in pids:
            self._pids.add(pid)
            with suppress(OSError):
                directory = Path(f"/proc/{pid}/cwd").readlink()
                for folder in (directory, *_named_paths(command_line(pid), directory)):
                    if len(self._roots) < _MAX_ROOTS and str(folder) not in _SYSTEM_FOLDERS:
                        self._roots[path_in(pid, str(folder))] = None

    def find(self) -> Iterator[Path]:
        """Yield the event files that the processes have made."""
        host = os.uname().nodename
        for root in self._roots:
            for file in _event_files_below(root):
                if file.pid in self._pids and file.host == host and file.made_at >= self._began_at:
                    yield file.path.resolve() if not str(root).startswith("/proc/") else file.path


def _named_paths(argv: list[str], directory: Path) -> Iterator[Path]:
    """Yield each argument that is or may become a folder, as in `--logdir /a/b` and `logdir=../b`."""
    for word in argv[1:]:
        value = word.rpartition("=")[2]
        path = directory / value
        if "/" in value and not value.endswith(".py") and not os.path.isfile(path):  # noqa: PTH113
            yield path


class _EventFile(NamedTuple):
    path: Path
    made_at: int
    host: str
    pid: int


class _Listing(NamedTuple):
    """A _Listing holds what matters of one folder, as long as that has not changed."""

    changed_at: float | None  # None if it changed so lately that another change could go unnoticed
    files: list[_EventFile]
    folders: list[str]


def _event_files_below(root: Path) -> Iterator[_EventFile]:
    """Yield the event files in up to MAX_FOLDERS folders, of which those that changed last are read first."""
    to_read = [_Folder(-_changed_at(str(root)), str(root))]
    for _ in range(MAX_FOLDERS):
        if not to_read:
            return
        folder = heapq.heappop(to_read)
        listing = _list(folder.path, -folder.minus_changed_at, is_at_top=folder.path == str(root))
        yield from listing.files
        for inner in listing.folders:
            heapq.heappush(to_read, _Folder(-_changed_at(inner), inner))


class _Folder(NamedTuple):
    minus_changed_at: float
    path: str


def _changed_at(folder: str) -> float:
    with suppress(OSError):
        return os.stat(folder).st_mtime  # noqa: PTH116
    return 0.0


_listings: dict[str, _Listing] = {}  # All jobs share these.


def _list(folder: str, changed_at: float, is_at_top: bool) -> _Listing:
    if folder in _listings and _listings[folder].changed_at == changed_at:
        return _listings[folder]
    listing = _Listing(changed_at if time.time() > changed_at + _CLOCK_TICK_S else None, [], [])
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in islice(entries, _MAX_ENTRIES):
            if name := _EVENT_FILE.match(entry.name):
                file = _EventFile(Path(entry.path), int(name["made_at"]), name["host"], int(name["pid"]))
                listing.files.append(file)
            elif _may_hold_logs(entry, is_at_top):
                listing.folders.append(entry.path)
    _listings[folder] = listing
    return listing


def _may_hold_logs(entry: os.DirEntry[str], is_at_top: bool) -> bool:
    """Return whether to look inside. A link is followed only at the top, where `runs` often is one."""
    if _NO_LOGS_INSIDE.fullmatch(entry.name) or entry.path in _SYSTEM_FOLDERS:
        return False
    return entry.is_dir(follow_symlinks=is_at_top)
