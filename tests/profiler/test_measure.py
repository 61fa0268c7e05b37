"""Profiles of jobs whose true figures are known."""

import os
import shlex
import shutil
import sys

import pytest

from rlsched.profiler import InputError, JobError, profile
from tests.support.processes import STEPS, sb3, toy
from tests.support.quiet import ahead_of_other_work

needs_two_cpus = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")


def measure(command, duration_s=4, **options):
    return profile(command, name="toy", steps_regex=STEPS, duration_s=duration_s, **options).spec


@ahead_of_other_work()
def test_a_busy_job_uses_one_core_and_gets_its_fair_share_under_pressure():
    spec = measure(toy("--busy", "--report-every", 1), 8)
    assert spec.steps_per_s == pytest.approx(100, rel=0.15)
    assert spec.cpu.cores == pytest.approx(1, abs=0.15)
    assert (spec.threads.busy, spec.threads.follow_host) == (1, False)
    assert spec.probe("light").retention == pytest.approx(1 / 2, abs=0.12)
    assert spec.probe("heavy").retention == pytest.approx(1 / 3, abs=0.12)
    assert spec.measurement.profiler_cores < 0.05


def test_a_waiting_job_is_unharmed_by_pressure_and_its_memory_and_writes_are_seen(tmp_path):
    spec = measure(toy("--leak", 100_000, "--write", tmp_path / "out"), 6)
    assert spec.cpu.cores < 0.3
    assert spec.cpu.voluntary_switches_per_s == pytest.approx(100, rel=0.3)
    assert spec.probe("light").retention > 0.75
    assert spec.memory.growth_bytes_per_s == pytest.approx(1e7, rel=0.25)
    assert spec.memory.peak_bytes > 3e7
    if os.major(tmp_path.stat().st_dev):  # a memory-backed folder sees no storage traffic
        assert spec.io.write_bytes_per_s == pytest.approx(409_600, rel=0.3)


@pytest.mark.parametrize(
    ("args", "duration_s"),
    [
        pytest.param(("--startup", 4), 3, id="start-up longer than the duration"),
        pytest.param(("--fast-for", 1), 6, id="fast steps within the warm-up"),
        pytest.param(("--fast-for", 4), 7, id="fast steps for most of the duration", marks=pytest.mark.long),
        pytest.param(("--report-every", 200), 4, id="a report every two seconds", marks=pytest.mark.long),
        pytest.param(
            ("--rate", 200, "--update", 100, 0.5),
            12,
            id="half of the time in updates with no steps",
            marks=pytest.mark.long,
        ),
    ],
)
def test_the_steady_rate_is_found(args, duration_s):
    assert measure(toy(*args), duration_s).steps_per_s == pytest.approx(100, rel=0.12)


@pytest.mark.long
def test_a_job_that_reports_rarely_is_still_probed():
    spec = measure(toy("--busy", "--report-every", 150), 18)
    assert spec.probe("light").retention == pytest.approx(1 / 2, abs=0.12)
    assert spec.probe("heavy").retention == pytest.approx(1 / 3, abs=0.12)


@pytest.mark.parametrize("pipeline", ["{} | cat", "{} | sed s/=/=/", "{} >&2"])
def test_output_that_a_pipe_would_buffer_arrives_in_time(pipeline, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    spec = measure([shutil.which("sh"), "-c", pipeline.format(shlex.join(toy()))], 3)
    assert spec.steps_per_s == pytest.approx(100, rel=0.12)


def test_a_flood_of_output_neither_slows_the_job_nor_costs_much():
    spec = measure(toy("--rate", 5000, "--report-every", 1))
    assert spec.steps_per_s == pytest.approx(5000, rel=0.12)
    assert spec.measurement.profiler_cores < 0.05


@pytest.mark.long
def test_a_descendant_that_detached_is_still_measured(tmp_path):
    assert measure(toy("--orphan", "--tag", tmp_path), 3).cpu.cores > 0.7


@needs_two_cpus
@pytest.mark.parametrize(
    ("threads", "restart", "follows"),
    [("host", True, True), pytest.param(2, True, False, marks=pytest.mark.long), (2, False, None)],
)
def test_threads_that_follow_the_host_are_told_from_a_fixed_number(threads, restart, follows):
    spec = measure(toy("--threads", threads), 3, restart=restart)
    assert spec.threads.largest_pool >= 2
    assert spec.threads.follow_host is follows


@pytest.mark.long
@needs_two_cpus
@pytest.mark.parametrize(("env", "follows"), [({}, True), ({"OMP_NUM_THREADS": "2"}, False)])
def test_pytorchs_default_threads_follow_the_host(env, follows):
    assert (
        profile(sb3("SAC", "Pendulum-v1"), name="sac", duration_s=15, env=env).spec.threads.follow_host
        is follows
    )


def test_only_thread_settings_are_copied_from_the_environment():
    env = {"OMP_WAIT_POLICY": "PASSIVE", "WANDB_API_KEY": "hunter2"}
    spec = measure(toy("--tag", "hunter2"), 2, env=env)
    assert spec.threads.environment["OMP_WAIT_POLICY"] == "PASSIVE"
    assert "hunter2" not in str(spec.to_dict())


@pytest.mark.long
def test_a_job_that_ends_early_is_profiled_from_what_it_ran():
    spec = measure(toy("--end-after", 5), 12)
    assert spec.steps_per_s == pytest.approx(100, rel=0.12)
    assert any("ended early" in warning for warning in spec.measurement.warnings)


def test_a_job_too_short_to_measure_is_refused():
    with pytest.raises(InputError, match="give it more steps"):
        measure(toy("--end-after", 0.3))


def test_a_job_that_hangs_is_reported():
    with pytest.raises(JobError, match="stopped reporting steps"):
        measure(toy("--hang-after", 1), startup_timeout_s=2)


def test_memory_that_is_held_only_between_reports_and_a_wrappers_thread_settings_are_seen():
    job = "import time\nfor n in range(999):\n b'x' * 200_000_000; time.sleep(0.1); print(f'step={n}')"
    spec = measure(["env", "OMP_NUM_THREADS=3", sys.executable, "-c", job], 2)
    assert 2e8 < spec.memory.peak_bytes < 2.6e8
    assert spec.threads.environment["OMP_NUM_THREADS"] == "3"


@pytest.mark.long
def test_a_job_that_lowers_its_own_priority_is_pressed_no_harder():
    spec = measure(["nice", "-n", "15", *toy("--busy", "--report-every", 1)], 6)
    assert spec.probe("light").retention == pytest.approx(1 / 2, abs=0.15)


@needs_two_cpus
def test_a_pool_that_is_mostly_idle_is_probed_with_a_core_for_each_thread():
    code = """
import hashlib, itertools, time
from concurrent.futures import ThreadPoolExecutor
pool, block = ThreadPoolExecutor(2), bytes(2**22)
for step in itertools.count(1):
    list(pool.map(hashlib.sha256, [block] * 2))
    time.sleep(0.04)
    print(f"step={step}")
"""
    spec = profile(
        [sys.executable, "-c", code], name="p", steps_regex=STEPS, duration_s=3, restart=False
    ).spec
    assert spec.cpu.cores < 1
    assert spec.probes[0].cores >= 2
