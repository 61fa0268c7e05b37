"""Test how a sweep fills GPUs. The driver is a stand-in, and the jobs are real processes where any run."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from rlsched.common.objects.values import GPU
from rlsched.profiler.jobs.steps import Report
from rlsched.profiler.system.gpu import Device
from rlsched.sweep.gpu_limit import GpuLimit
from rlsched.sweep.gpus import GpuSharing
from rlsched.sweep.groups import SeedGroup
from tests.support.processes import ROOT, STEPS
from tests.support.sweeps import GIB, idle_gpus, most_at_once, planned_job

JOB = [sys.executable, "-S", str(ROOT / "tests/support/gpu_job.py")]


def run_on_gpus(monkeypatch, count, *arguments):
    folder = Path("gpus").resolve()
    for index in range(count):
        (folder / str(index)).mkdir(parents=True)
    monkeypatch.setenv("STAND_IN_GPUS", str(folder))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    script = f"from tests.support.nvml import install_shared; install_shared({str(folder)!r}, {count})\n"
    script += "from rlsched.cli.app import main; main()"
    command = [sys.executable, "-c", script, "run", "--json", "--steps-regex", STEPS, *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["jobs"]


def assigned(sharing, *jobs):
    """Return the GPUs of each job, or why it waits."""
    alive = []
    answers = []
    for job in jobs:
        reason = sharing.assign([job], alive)
        answers.append(reason or job.gpu_indexes)
        alive += [] if reason else [job]
    return answers


def test_jobs_that_ask_for_no_gpu_are_spread_and_jax_may_not_reserve_it(monkeypatch):
    jobs = run_on_gpus(
        monkeypatch, 2, "--grid", "seed=1..2", "--", *JOB, "--seed", "{seed}", "--seconds", "0.2"
    )
    seen = [Path(job["log"]).read_text().splitlines()[0] for job in jobs]
    assert seen == ["sees 0 false", "sees 1 false"]
    assert [job["gpus"] for job in jobs] == [[0], [1]]


@pytest.mark.long
def test_jobs_that_die_for_gpu_memory_together_run_again_alone(monkeypatch):
    jobs = run_on_gpus(monkeypatch, 1, "--grid", "seed=1..3", "--", *JOB, "--seed", "{seed}", "--gib", "10")
    assert max(job["attempts"] for job in jobs) == 2
    assert most_at_once(jobs) == 1


@pytest.mark.long
def test_a_script_that_names_a_second_gpu_runs_again_with_all_in_sight(monkeypatch):
    (job,) = run_on_gpus(monkeypatch, 2, "--", *JOB, "--device", "1")
    assert (job["attempts"], job["gpus"]) == (2, None)


@pytest.mark.long
@pytest.mark.parametrize(("gib", "capacity", "least", "most"), [(1, 3, 3, 5), (4.5, 100, 3, 3)])
def test_a_gpu_is_filled_while_throughput_rises_and_memory_fits(monkeypatch, gib, capacity, least, most):
    flags = ["--seed", "{seed}", "--seconds", "14", "--gib", str(gib), "--capacity", str(capacity)]
    jobs = run_on_gpus(monkeypatch, 1, "--grid", "seed=1..12", "--", *JOB, *flags)
    assert least <= most_at_once(jobs) <= most
    assert {job["attempts"] for job in jobs} == {1}


@pytest.mark.parametrize(("capacity", "limits"), [(1, {1}), (3, {3}), (7, {8}), (100, {32})])
def test_the_limit_settles_where_more_jobs_bring_no_more_steps(capacity, limits):
    limit = GpuLimit()
    jobs = [planned_job(str(index)) for index in range(32)]
    group = SeedGroup("all")
    for job in jobs:
        job.group = group
    steps = 0.0
    for now_s in range(200):
        steps += min(1, capacity / limit.jobs)
        limit.update(dict.fromkeys(jobs[: limit.jobs], Report(now_s, steps)), 1.0, now_s)
    assert limit.jobs in limits


def test_jobs_without_steps_are_added_while_the_gpu_has_idle_time():
    limit = GpuLimit()
    jobs = [planned_job(str(index)) for index in range(32)]
    for now_s in range(100):
        limit.update(dict.fromkeys(jobs[: limit.jobs]), min(1, 0.15 * limit.jobs), now_s)
    assert 6 <= limit.jobs <= 8


def test_only_jobs_of_known_size_share_a_gpu_and_only_within_its_memory():
    def answers(**fields):
        return assigned(GpuSharing(idle_gpus(1)), *(planned_job(name, {GPU: 1}, **fields) for name in "ab"))

    assert answers() == [[0], "the jobs' use of the GPUs is not known yet"]
    assert answers(gpu_memory_bytes=8 * GIB) == [[0], [0]]
    assert answers(gpu_memory_bytes=9 * GIB) == [[0], "insufficient GPU memory"]
    assert answers(gpu_memory_bytes=GIB, min_retention=0.8) == [[0], "sharing a GPU would break a floor"]


@pytest.mark.parametrize(
    ("argv", "gpus", "visible"),
    [
        (("python", "train.py"), [0], "0"),
        (("python", "train.py", "--device", "cuda:1"), [1], None),
        (("bash", "-c", "CUDA_VISIBLE_DEVICES=1 python train.py"), [1], None),
        (("bash", "-c", "CUDA_VISIBLE_DEVICES= python train.py"), [], None),
        (("torchrun", "--nproc-per-node", "2", "train.py"), [0, 1], "0,1"),
    ],
)
def test_a_command_that_chooses_or_spans_gpus_keeps_them(argv, gpus, visible):
    sharing = GpuSharing(idle_gpus(2))
    job = planned_job("a", argv=argv)
    assert assigned(sharing, job) == [gpus]
    assert sharing.environment(job).get("CUDA_VISIBLE_DEVICES") == visible


def test_a_job_that_names_its_gpu_waits_for_it_after_running_out_of_memory():
    jobs = [planned_job(name, argv=("python", "train.py", "cuda:1")) for name in "ab"]
    jobs[1].needs_own_gpu = True
    assert assigned(GpuSharing(idle_gpus(2)), *jobs) == [[1], "no GPU is free for a job that needs its own"]


def test_jobs_of_unknown_size_avoid_a_gpu_that_others_have_filled():
    gpus = idle_gpus(2) | {0: Device("V100", GIB, 15 * GIB, {})}
    assert assigned(GpuSharing(gpus), planned_job("a"), planned_job("b")) == [[1], [1]]
