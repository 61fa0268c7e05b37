"""Read, from outside a job, the versions of its runtime and of the libraries that decide its speed."""

import os
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from .procfs import command_line, open_files, path_in, read_text

# These are reported if they are installed. Others are only if the job has loaded an extension of theirs.
LIBRARIES = frozenset(
    {
        *("ale-py", "cleanrl", "dm-control", "envpool", "flax", "gym", "gymnasium", "jax", "keras", "mujoco"),
        *("numpy", "optax", "pettingzoo", "pybullet", "ray", "rl-zoo3", "sample-factory", "sb3-contrib"),
        *("stable-baselines3", "tensordict", "tensorflow", "tensorflow-cpu", "tianshou", "torch", "torchrl"),
    }
)
MAX_LIBRARIES = 150
_EXTENSION = re.compile(r" (/.*?/(?:site|dist)-packages)/(\w+)")
_PYTHON = re.compile(r"/python(3\.\d+)t?/")
_INSTALLED = re.compile(r"([\w.]+)-(\w[\w.+!]{0,39})\.dist-info")
_JVM = re.compile(r" (/.*)/lib/(?:\w+/)?server/libjvm\.so")
_JAR = re.compile(r"([\w.-]{1,80}?)(?:-(\d[\w.+-]{0,39}))?\.jar")
_JVM_SETTING = re.compile(r"-Xm[sxn]\d+[kKmMgG]?|-XX:[+-]\w+|-XX:\w+=\d+[kKmMgG]?")
_JAR_VERSION = re.compile(rb"^(?:Implementation-Version: |version=)(\d[\w.+-]{0,39})", re.MULTILINE)
# These shared libraries each bring threads of their own.
_RUNTIMES = {
    "cuda": "/libcuda",
    "torch": "/libtorch_cpu",
    "mkl": "/libmkl_",
    "jax": "/jaxlib/",
    "tensorflow": "/libtensorflow",
}
IGNORE_THREAD_VARIABLES = frozenset({"jax", "tensorflow"})  # They count the CPUs in their affinity.


def loaded_runtimes(processes: Iterable[psutil.Process]) -> set[str]:
    """Return which of "cuda", "torch", "mkl", "jax" and "tensorflow" these processes have loaded."""
    maps = "".join(read_text(process.pid, "maps") for process in processes)
    return {name for name, mark in _RUNTIMES.items() if mark in maps}


def library_versions(processes: Iterable[psutil.Process]) -> dict[str, str]:
    """Return the versions of Python or Java and of the libraries in these processes, by name.

    Of processes with one command line, such as a parent and its forks, only the first and the last are read.
    If there are more than MAX_LIBRARIES, those in LIBRARIES are preferred.
    """
    pids_by_command: defaultdict[str, list[int]] = defaultdict(list)
    for process in processes:
        pids_by_command[read_text(process.pid, "cmdline")].append(process.pid)
    versions: dict[str, str] = {}
    for pids in pids_by_command.values():
        for pid in dict.fromkeys([pids[0], pids[-1]]):
            maps = read_text(pid, "maps")
            versions = _python_versions(pid, maps) | _java_versions(pid, maps) | versions
    names = sorted(versions, key=lambda name: name not in LIBRARIES)[:MAX_LIBRARIES]
    return {name: versions[name] for name in sorted(names)}


def _python_versions(pid: int, maps: str) -> dict[str, str]:
    """Read what is installed in the folders from which the process has loaded an extension module."""
    loaded = set(_EXTENSION.findall(maps))
    wanted = LIBRARIES.union(_normalised(package) for _, package in loaded)
    versions = {}
    if python := _PYTHON.search(maps):
        versions["python"] = python[1]
    for folder in sorted({folder for folder, _ in loaded}):
        with suppress(OSError):
            for entry in path_in(pid, folder).iterdir():
                if installed := _INSTALLED.fullmatch(entry.name):
                    name = _normalised(installed[1])
                    if name in wanted:
                        versions[name] = installed[2]
    return versions


def _normalised(name: str) -> str:
    return re.sub(r"[_.]+", "-", name.lower())


def _java_versions(pid: int, maps: str) -> dict[str, str]:
    """Read the JVM's version and options, and its jars, each of which stays open once it has been used."""
    home = _JVM.search(maps)
    if not home:
        return {}
    versions = {}
    with suppress(OSError):
        text = path_in(pid, f"{home[1]}/release").read_text(errors="replace")
        if release := re.search(r'JAVA_VERSION="([\w.+-]{1,40})"', text):
            versions["java"] = release[1]
    # Options that take free text are left out, since they may hold secrets.
    if settings := list(filter(_JVM_SETTING.fullmatch, command_line(pid))):
        versions["java-options"] = " ".join(settings)[:300]
    for path in open_files(pid):
        if jar := _JAR.fullmatch(os.path.basename(path)):  # noqa: PTH119
            name, version = jar.groups()
            versions |= _versions_inside_jar(path_in(pid, path), name)
            if version:
                versions[name] = version
    return versions


def _versions_inside_jar(path: Path, name: str) -> dict[str, str]:
    """Read the jar's own version, and those of the libraries that a fat jar holds."""
    versions = {}
    with suppress(OSError, zipfile.BadZipFile, RuntimeError, EOFError), zipfile.ZipFile(path) as jar:
        for member in jar.namelist():
            folder, _, file = member.rpartition("/")
            inner_jar = _JAR.fullmatch(file)
            if inner_jar and inner_jar[2]:
                versions[inner_jar[1]] = inner_jar[2]
                continue
            if member == "META-INF/MANIFEST.MF":
                library = name
            elif file == "pom.properties":  # Maven puts it in a folder that is named for the library
                library = folder.rpartition("/")[2][:80]
            else:
                continue
            with jar.open(member) as text:
                if version := _JAR_VERSION.search(text.read(65536)):
                    versions[library] = version[1].decode()
    return versions
