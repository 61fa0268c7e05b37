"""Write sweeps, and run them with the real command."""

import json
import os
import shlex

import pytest

from .objects import container, pod, profiles, write
from .processes import RLSCHED, STEPS, rlsched

CPUS = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
needs_two_cpus = pytest.mark.skipif("," not in CPUS, reason="needs two CPUs")


def job(name, command, profile=None, cpu="100m", **requests):
    return pod(name, profile, containers=[container(cpu=cpu, **requests) | {"command": command}])


def sweep(*jobs, tmp_path):
    """Write manifests, or else commands, to a file and return its path."""
    if isinstance(jobs[0], dict):
        return write(tmp_path / "sweep.yaml", *jobs, *profiles())
    lines = (each if isinstance(each, str) else shlex.join(each) for each in jobs)
    path = tmp_path / "sweep.txt"
    path.write_text("\n".join(lines))
    return path


def run(path, *flags, status=0):
    """Run a sweep on two CPUs, and return each job's JSON by its name."""
    done = rlsched(
        "-c", CPUS, RLSCHED, "run", "-f", path, "--json", "--steps-regex", STEPS, *flags, program="taskset"
    )
    assert done.returncode == status, done.stderr
    return {each["pod"]: each for each in json.loads(done.stdout)["jobs"]}


def overlap_s(one, other):
    return min(one["finished_s"], other["finished_s"]) - max(one["started_s"], other["started_s"])


def most_at_once(jobs):
    return max(sum(b["started_s"] <= a["started_s"] < b["finished_s"] for b in jobs) for a in jobs)
