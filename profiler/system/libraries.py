"""The versions of a job's runtime and of the libraries that decide its speed, read from outside the job."""

import os
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from .procfs import command_line, open_files, path_in, read_text

# Looked for whether or not they have an extension module loaded.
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


def library_versions(processes: Iterable[psutil.Process]) -> dict[str, str]:
    """Of processes with one command line, such as a parent and its forks, the first and the last are read."""
    alike: defaultdict[str, list[int]] = defaultdict(list)
    for process in processes:
        alike[read_text(process.pid, "cmdline")].append(process.pid)
    versions: dict[str, str] = {}
    for pid in dict.fromkeys(pid for pids in alike.values() for pid in (pids[0], pids[-1])):
        mapped = read_text(pid, "maps")
        versions = _of_python(pid, mapped) | _of_java(pid, mapped) | versions
    first = sorted(versions, key=lambda name: name not in LIBRARIES)[:MAX_LIBRARIES]
    return {name: versions[name] for name in sorted(first)}


def _of_python(pid: int, mapped: str) -> dict[str, str]:
    """What is installed in the folders from which the process has loaded an extension module."""
    loaded = set(_EXTENSION.findall(mapped))
    wanted = LIBRARIES.union(_normal(package) for _, package in loaded)
    versions = {"python": python[1]} if (python := _PYTHON.search(mapped)) else {}
    for folder in sorted({folder for folder, _ in loaded}):
        with suppress(OSError):
            for entry in path_in(pid, folder).iterdir():
                if (installed := _INSTALLED.fullmatch(entry.name)) and _normal(installed[1]) in wanted:
                    versions[_normal(installed[1])] = installed[2]
    return versions


def _normal(name: str) -> str:
    return re.sub(r"[_.]+", "-", name.lower())


def _of_java(pid: int, mapped: str) -> dict[str, str]:
    """The JVM keeps open each jar that it has looked into. Flags with free text are left out."""
    if not (home := _JVM.search(mapped)):
        return {}
    versions = {}
    with suppress(OSError):
        text = path_in(pid, f"{home[1]}/release").read_text(errors="replace")
        if release := re.search(r'JAVA_VERSION="([\w.+-]{1,40})"', text):
            versions["java"] = release[1]
    if settings := list(filter(_JVM_SETTING.fullmatch, command_line(pid))):
        versions["java-options"] = " ".join(settings)[:300]
    for path in open_files(pid):
        if jar := _JAR.fullmatch(os.path.basename(path)):  # noqa: PTH119
            versions |= _packed_in(path_in(pid, path), jar[1])
            if jar[2]:
                versions[jar[1]] = jar[2]
    return versions


def _packed_in(path: Path, name: str) -> dict[str, str]:
    """The jar's own version, and those of the libraries that a fat jar holds."""
    versions = {}
    with suppress(OSError, zipfile.BadZipFile, RuntimeError, EOFError), zipfile.ZipFile(path) as jar:
        for member in jar.namelist():
            folder, _, file = member.rpartition("/")
            if (inner := _JAR.fullmatch(file)) and inner[2]:
                versions[inner[1]] = inner[2]
            elif member == "META-INF/MANIFEST.MF" or file == "pom.properties":
                with jar.open(member) as text:
                    stated = re.search(
                        rb"^(?:Implementation-Version: |version=)(\d[\w.+-]{0,39})", text.read(65536), re.M
                    )
                if stated:
                    versions[name if file == "MANIFEST.MF" else folder.rpartition("/")[2][:80]] = stated[
                        1
                    ].decode()
    return versions
