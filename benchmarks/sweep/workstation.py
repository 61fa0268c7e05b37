"""Run a queue on this machine with no cgroups, from one file of commands, by `rlsched run` or by `xargs`."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import psutil

from rlsched.common.files.documents import Json
from tests.support.processes import RLSCHED, ROOT

from .mix import STEPS, Job, reward_in
from .preparation import Preparation
from .trials import Outcome, given_up
from .ways import WITHOUT_CORRECTION, WITHOUT_TREES, WITHOUT_TUNING, Ours, Rival, Way

_TIMED_OUT = 124
# The product has no switch for its correction.
_UNCORRECTED = """
from rlsched.cli.app import main
from rlsched.sweep.planner import Planner
assert Planner.set_corrections
Planner.set_corrections = lambda *_: None
main()
"""


def run(prepared: Preparation, way: Way, jobs: list[Job], limit_s: float) -> Json:
    """Run the queue in one way, and return the trial's result."""
    with tempfile.TemporaryDirectory() as name:
        if isinstance(way, Rival):
            return _run_xargs(way, jobs, Path(name), limit_s)
        return _run_ours(prepared, way, jobs, Path(name), limit_s)


def _run_xargs(rival: Rival, jobs: list[Job], folder: Path, limit_s: float) -> Json:
    """xargs does not say when a job began or ended, so the times of two files stand for that."""
    lines = []
    for job in jobs:
        command = shlex.join(job.job_type.argv(job.seed, rival.threads_in_code))
        path = shlex.quote(str(folder / job.name))
        lines.append(f": > {path}.began; {command} > {path}.log")
    (folder / "jobs.txt").write_text("\n".join(lines))
    xargs = ["xargs", "-P", rival.jobs_at_once, "-a", folder / "jobs.txt", "-d", "\n", "-n", 1, "sh", "-c"]
    began_at = time.time()
    result = _timed(xargs, dict(rival.variables), folder / "output", limit_s)
    if result.get("gave_up"):
        return result
    done = []
    for job in jobs:
        log = folder / f"{job.name}.log"
        started_s = log.with_suffix(".began").stat().st_mtime - began_at
        done.append(Outcome(job.name, started_s, log.stat().st_mtime - began_at, reward_in(log.read_text())))
    return result | {"jobs": done}


def _run_ours(prepared: Preparation, way: Ours, jobs: list[Job], folder: Path, limit_s: float) -> Json:
    (folder / "jobs.txt").write_text("\n".join(shlex.join(job.job_type.argv(job.seed)) for job in jobs))
    program = [sys.executable, "-c", _UNCORRECTED] if way == WITHOUT_CORRECTION else [RLSCHED]
    command = [
        *program,
        "run",
        "-f",
        folder / "jobs.txt",
        "--json",
        "--steps-regex",
        STEPS,
        "--folder",
        folder,
    ]
    if way == WITHOUT_TUNING:
        command.append("--no-tune")
    if way == WITHOUT_TREES:
        command += ["--model", prepared.prior_alone()]
    began_at = time.time()
    result = _timed(command, {"XDG_STATE_HOME": str(folder)}, folder / "output", limit_s)
    if result.get("gave_up"):
        return result
    done = []
    for job, reported in zip(jobs, json.loads((folder / "output").read_text())["jobs"], strict=True):
        log = Path(reported["log"])
        finished_s = log.stat().st_mtime - began_at  # as under xargs
        started_s = finished_s - (reported["finished_s"] - reported["started_s"])
        done.append(Outcome(job.name, started_s, finished_s, reward_in(log.read_text())))
    return result | {"jobs": done}


def _timed(command: Sequence[object], variables: dict[str, str], output: Path, limit_s: float) -> Json:
    """Run a command, and return its time and the CPU time that it and its jobs took."""
    began_s = time.monotonic()
    with output.open("w") as file:
        process = psutil.Popen(
            ["timeout", str(limit_s), *map(str, command)],
            stdout=file,
            stderr=subprocess.DEVNULL,
            cwd=ROOT,
            env=os.environ | variables,
        )
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)  # Its times can be read until it is collected.
    took_s = time.monotonic() - began_s
    times = process.cpu_times()
    status = process.wait()
    if status == _TIMED_OUT:
        return given_up(limit_s)
    assert status == 0, command
    return {"took_s": took_s, "cpu_s": times.children_user + times.children_system}
