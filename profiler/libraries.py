"""The versions of Python and of the libraries that decide an RL job's speed, read from outside the job."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path

import psutil

LIBRARIES = (
    "ale-py",
    "gym",
    "gymnasium",
    "jax",
    "keras",
    "mujoco",
    "numpy",
    "ray",
    "sample-factory",
    "stable-baselines3",
    "tensorflow",
    "torch",
)
_PACKAGE_FOLDER = re.compile(r" (/.*?/(?:site|dist)-packages)/")
_PYTHON = re.compile(r"/python(3\.\d+)t?/")


def library_versions(processes: Iterable[psutil.Process]) -> dict[str, str]:
    """What is installed in the folders from which these processes have loaded an extension module."""
    folders: set[str] = set()
    versions = {}
    for process in processes:
        with suppress(OSError):
            mapped = os.fsdecode(Path(f"/proc/{process.pid}/maps").read_bytes())
            folders.update(_PACKAGE_FOLDER.findall(mapped))
            if python := _PYTHON.search(mapped):
                versions["python"] = python[1]
    for name in LIBRARIES:
        if found := next(iter(distributions(name=name, path=sorted(folders))), None):
            versions[name] = found.version
    return versions
