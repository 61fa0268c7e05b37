"""Real frameworks are run, to see that the profiler tells how each sizes its thread pool."""

import json
import os
import shlex
import sys
from pathlib import Path

import pytest

from rlsched.profiler import profile
from tests.support.processes import ROOT, STEPS, rlsched

pytestmark = [pytest.mark.long, pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")]
JOB = ROOT / "tests" / "support" / "framework_job.py"


def command(framework):
    if framework != "tensorflow":
        return [sys.executable, str(JOB), framework]
    if "RLSCHED_TENSORFLOW_PYTHON" not in os.environ:
        pytest.skip("needs RLSCHED_TENSORFLOW_PYTHON")
    return [os.environ["RLSCHED_TENSORFLOW_PYTHON"], str(JOB), framework]


def threads_of(framework, **env):
    return profile(command(framework), name="job", steps_regex=STEPS, duration_s=5, env=env).spec.threads


@pytest.mark.parametrize(
    ("framework", "one_for_each", "ignores_variables"),
    [
        ("torch", "core", None),
        ("numpy", "hardware-thread", None),
        ("jax", "hardware-thread", True),
        ("tensorflow", "hardware-thread", True),
    ],
)
def test_each_frameworks_default_follows_the_host_in_its_own_way(framework, one_for_each, ignores_variables):
    threads = threads_of(framework)
    assert (threads.follow_host, threads.one_for_each, threads.ignore_variables) == (
        True,
        one_for_each,
        ignores_variables,
    )


@pytest.mark.parametrize(("framework", "follows"), [("torch", False), ("numpy", False), ("jax", True)])
def test_a_variable_fixes_the_pool_unless_the_framework_ignores_it(framework, follows):
    assert threads_of(framework, OMP_NUM_THREADS=2).follow_host is follows


def test_one_thread_on_a_machine_of_one_core_is_not_taken_for_a_fixed_number():
    usable = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(usable)})
    try:
        by_default = threads_of("torch")
        by_variable = threads_of("torch", OMP_NUM_THREADS=1)
    finally:
        os.sched_setaffinity(0, usable)
    assert (by_default.largest_pool, by_default.follow_host, by_variable.follow_host) == (1, True, False)


def test_a_pool_that_ignores_its_affinity_as_on_arm_is_seen_to_follow_the_host():
    script = "import os, runpy, sys, torch\n"
    script += "torch.set_num_threads(int(os.environ.get('OMP_NUM_THREADS', 2)))\n"
    script += f"sys.argv[1:] = ['torch']\nrunpy.run_path({str(JOB)!r})"
    assert profile(
        [sys.executable, "-c", script], name="job", steps_regex=STEPS, duration_s=5
    ).spec.threads.follow_host


@pytest.mark.parametrize(("count", "follows"), [("os.cpu_count()", True), ("min(2, os.cpu_count())", False)])
def test_a_pool_that_a_script_sizes_by_the_machine_follows_the_host(count, follows):
    script = f"import os, runpy, sys, torch\ntorch.set_num_threads({count})\n"
    script += f"sys.argv[1:] = ['torch']\nrunpy.run_path({str(JOB)!r})"
    taken = profile([sys.executable, "-c", script], name="job", steps_regex=STEPS, duration_s=5)
    assert taken.spec.threads.follow_host is follows


@pytest.mark.parametrize("framework", ["jax", "tensorflow"])
def test_row_44_a_tuned_job_that_ignores_variables_keeps_to_its_share_of_the_cores(framework, tmp_path):
    cpus = len(os.sched_getaffinity(0))
    script = "import os, runpy, sys\n"
    script += f"sys.argv[1:] = [{framework!r}, '1500']\nrunpy.run_path({str(JOB)!r})\n"
    script += "threads = map(int, os.listdir('/proc/self/task'))\n"
    script += "print(len(set().union(*map(os.sched_getaffinity, threads))))"
    (tmp_path / "job.py").write_text(script)
    line = shlex.join([command(framework)[0], str(tmp_path / "job.py")])
    (tmp_path / "jobs.txt").write_text("".join(f"{line} --seed {seed}\n" for seed in range(cpus + 1)))
    done = rlsched(
        "run", "-f", tmp_path / "jobs.txt", "--folder", tmp_path, "--tune", "--steps-regex", STEPS, "--json"
    )
    assert done.returncode == 0, done.stderr
    jobs = sorted(json.loads(done.stdout)["jobs"], key=lambda job: job["finished_s"])
    assert all(job["cpus"] for job in jobs[:cpus])
    assert Path(jobs[0]["log"]).read_text().split()[-1] == "1"  # The last ones get the CPUs that fall free.
