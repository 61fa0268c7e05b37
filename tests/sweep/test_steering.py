"""A sweep goes by what is happening on the machine. These tests need it idle. Numbers are failure cases'."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
import yaml

from rlsched.profiler.system.cgroup_counters import cgroup_folders
from tests.support.processes import BUSY, RLSCHED, STEPS, running, toy
from tests.support.sweeps import CPUS, most_at_once, needs_two_cpus, run, sweep

pytestmark = [pytest.mark.long, needs_two_cpus]
MIB = 2**20


def test_49_a_script_that_has_become_busy_runs_about_one_to_a_core_and_is_profiled_anew(tmp_path):
    def lines(seeds):
        return sweep(*(f"sh train.sh --seed {seed}" for seed in seeds), tmp_path=tmp_path)

    def stored_cores():
        (path,) = Path("rlsched-run/profiles").iterdir()
        return yaml.safe_load(path.read_text())["spec"]["cpu"]["cores"]

    Path("train.sh").write_text(" ".join(toy("--end-after", 7)))
    run(lines([0]))
    assert most_at_once(run(lines(range(1, 11))).values()) > 5
    assert stored_cores() < 0.3
    Path("train.sh").write_text(" ".join(toy("--busy", "--end-after", 7)))
    assert most_at_once(run(lines(range(11, 19))).values()) <= 3
    assert stored_cores() > 0.8


def peak_and_jobs(*arguments, before=()):
    """Run a sweep, and return the most memory that its jobs held together, and their JSON."""
    command = [*before, RLSCHED, "run", "--json", "--steps-regex", STEPS, *map(str, arguments)]
    peak_bytes = 0
    with Path("out").open("w") as out, subprocess.Popen(command, stdout=out) as process:
        while process.poll() is None:
            try:
                children = psutil.Process(process.pid).children(recursive=True)
                peak_bytes = max(peak_bytes, sum(child.memory_full_info().pss for child in children))
            except psutil.Error:
                continue
            time.sleep(0.1)
    return peak_bytes, json.loads(Path("out").read_text())["jobs"]


@pytest.mark.parametrize(
    ("name", "mebibytes", "fewest_at_once"), [("seed", 300, 2), ("lr", 300, 2), ("seed", 700, 1)]
)
def test_50_growing_jobs_keep_within_the_limit_and_all_finish(name, mebibytes, fewest_at_once):
    job = toy("--end-after", 6, "--leak", mebibytes * MIB // 600, "--tag", f"{{{name}}}")
    peak_bytes, jobs = peak_and_jobs("--memory", "1Gi", "--grid", f"{name}=1..6", "--", *job)
    assert [each["state"] for each in jobs] == 6 * ["done"]
    assert 0.9 * mebibytes * MIB < peak_bytes <= 1024 * MIB
    assert most_at_once(jobs) >= fewest_at_once
    assert sum(each["attempts"] - 1 for each in jobs) <= 3


def test_a_job_that_alone_outgrows_the_users_limit_fails_with_the_cause():
    _, (job,) = peak_and_jobs("--memory", "200Mi", "--", *toy("--leak", MIB))
    assert (job["state"], job["cause"]) == (
        "failed",
        "needs more memory than the 200 MiB that --memory allows",
    )


@pytest.fixture
def memory_cgroup():
    folders = cgroup_folders(Path("/proc/self")).get("memory", [Path("/absent")])
    folder = folders[0] / f"rlsched-test-{os.getpid()}"
    try:
        folder.mkdir()
    except OSError:
        pytest.skip("needs the right to make a v1 memory cgroup")
    (folder / "memory.limit_in_bytes").write_text(str(1024 * MIB))
    (folder / "memory.swappiness").write_text("0")
    yield folder
    folder.rmdir()


def test_jobs_that_leap_past_a_cgroups_limit_run_again_with_more_room(memory_cgroup):
    leap = "import time; time.sleep(2); held = b'x' * 600 * 2**20; time.sleep(2)"
    enter = ("sh", "-c", 'echo $$ > "$0" && exec "$@"', str(memory_cgroup / "cgroup.procs"))
    _, jobs = peak_and_jobs("--grid", "seed=1,2", "--", sys.executable, "-c", leap, "{seed}", before=enter)
    assert [each["state"] for each in jobs] == ["done", "done"]
    assert sum(each["attempts"] for each in jobs) > 2


def test_51_fewer_jobs_start_while_other_work_fills_the_machine(tmp_path):
    path = sweep(
        *(toy("--busy", "--end-after", 4, "--tag", f"seed{seed}") for seed in range(4)), tmp_path=tmp_path
    )
    with ExitStack() as stack:
        for cpu in CPUS.split(","):
            stack.enter_context(running(["taskset", "-c", cpu, *BUSY]))
        assert most_at_once(run(path).values()) == 1
    assert most_at_once(run(path, "--again").values()) >= 2
