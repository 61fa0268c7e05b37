"""Write sweeps, and run them with the real command."""

import json
import os
import shlex
from pathlib import Path

import pytest

from rlsched.common.objects.values import Pod
from rlsched.predictor.sharing.profile_summary import ProfileSummary
from rlsched.profiler.jobs.job import Command
from rlsched.profiler.system.gpu import Device
from rlsched.sweep.groups import SeedGroup
from rlsched.sweep.job import SweepJob
from rlsched.sweep.specs import JobSpec

from .objects import container, pod, profiles, write
from .processes import RLSCHED, STEPS, rlsched

GIB = 2**30
CPUS = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
needs_two_cpus = pytest.mark.skipif("," not in CPUS, reason="needs two CPUs")


def job(name, command, profile=None, cpu="100m", **requests):
    return pod(name, profile, containers=[container(cpu=cpu, **requests) | {"command": command}])


def planned_job(name, requests=None, cores=None, peak_gib=0, argv=("true",), **fields):
    """Return a job for the planner alone. With `cores`, its use has been measured."""
    group = SeedGroup(name)
    if cores is not None:
        group.summary = ProfileSummary.of_use(cores)._replace(peak_memory_bytes=peak_gib * GIB)
        group.is_profile_stable = group.has_step_rate = True
    spec = JobSpec(Pod("default", name, requests=requests or {}, **fields), Command(name, argv, None))
    return SweepJob(name=name, spec=spec, group=group, log_path=Path(name))


def idle_gpus(count):
    return {index: Device("V100", 16 * GIB, 0, {}) for index in range(count)}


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
