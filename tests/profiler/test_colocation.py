import os
import sys
import time
from importlib.metadata import version

import pytest

from rlsched.common.errors import JobError
from rlsched.profiler.jobs.job import Command
from rlsched.profiler.measuring import colocation
from rlsched.profiler.measuring.colocation import ColocationExperiment, GroupMember
from rlsched.profiler.system.cgroups import find_cpu_cgroups
from tests.support.processes import STEPS, tagged, toy

BUSY = Command("busy", tuple(toy("--busy", "--report-every", 2)), STEPS)


@pytest.mark.long
def test_two_busy_jobs_on_one_core_keep_half_each_or_what_their_weights_give():
    cgroups = find_cpu_cgroups()
    with ColocationExperiment(1, cgroups, patience_s=20) as experiment:
        equal = experiment.measure([GroupMember(BUSY), GroupMember(BUSY)], rounds=4).outcomes
        unequal = experiment.measure([GroupMember(BUSY, 2), GroupMember(BUSY, 0.5)], rounds=4).outcomes
    assert [outcome.retention for outcome in equal] == pytest.approx([0.5, 0.5], abs=0.1)
    assert equal[0].solo_steps_per_s == pytest.approx(100, rel=0.15)
    assert [outcome.retention for outcome in unequal] == pytest.approx(
        [0.8, 0.2] if cgroups else [0.5, 0.5], abs=0.1
    )


@pytest.mark.long
def test_a_limit_slows_a_job_alone_too_so_it_costs_no_retention_and_leaves_room_for_others():
    if not (cgroups := find_cpu_cgroups()):
        pytest.skip("needs the right to make CPU cgroups")
    with ColocationExperiment(1, cgroups, patience_s=20) as experiment:
        limited, free = experiment.measure([GroupMember(BUSY, 1, 0.25), GroupMember(BUSY)], rounds=8).outcomes
        lifted, _ = experiment.measure([GroupMember(BUSY), GroupMember(BUSY)], rounds=1).outcomes
    assert (limited.solo_steps_per_s, limited.retention) == pytest.approx((25, 1), rel=0.25)
    assert free.retention == pytest.approx(0.75, abs=0.1)
    assert lifted.solo_steps_per_s == pytest.approx(100, rel=0.25)


@pytest.mark.long
def test_a_result_names_the_libraries_of_the_jobs_and_not_those_of_rlsched():
    count = "import itertools, time\nfor n in itertools.count(): time.sleep(0.01); print(f'step={n}')"
    with_numpy = Command("numpy", (sys.executable, "-c", f"import numpy\n{count}"), STEPS)
    bare = Command("bare", (sys.executable, "-I", "-S", "-u", "-c", count), STEPS)
    with ColocationExperiment(1, None, patience_s=20) as experiment:
        assert experiment.measure([GroupMember(with_numpy)], rounds=1).libraries["numpy"] == version("numpy")
        assert "numpy" not in experiment.measure([GroupMember(bare)], rounds=1).libraries


@pytest.mark.long
def test_a_paused_job_is_ended_once_no_group_needs_it(tmp_path):
    with ColocationExperiment(1, None, patience_s=20) as experiment:
        experiment.measure([GroupMember(Command("toy", tuple(toy("--tag", tmp_path)), STEPS))], rounds=1)
        experiment.keep_only({"toy": 1})
        assert tagged(tmp_path)
        experiment.keep_only({"another": 1})
        assert not tagged(tmp_path)


def test_a_mount_point_may_have_a_space_and_the_least_limit_above_binds(tmp_path):
    inner = tmp_path / "c groups" / "job"
    inner.mkdir(parents=True)
    (inner / "cgroup.procs").write_text("")
    for folder, quota_us in ((inner, 400_000), (inner.parent, 150_000)):
        (folder / "cpu.cfs_quota_us").write_text(f"{quota_us}\n")
        (folder / "cpu.cfs_period_us").write_text("100000\n")
    (tmp_path / "cgroup").write_text("3:cpu,cpuacct:/job\n")
    (tmp_path / "mountinfo").write_text(
        rf"35 24 0:30 / {tmp_path}/c\040groups rw - cgroup cgroup rw,cpu,cpuacct"
    )

    cgroups = find_cpu_cgroups(tmp_path)
    assert (cgroups.parent, cgroups.limit_cores) == (inner, 1.5)


@pytest.mark.parametrize(("delegated", "found"), [("cpu memory", True), ("memory", False)])
def test_under_cgroup_v2_groups_are_made_beside_our_own_if_the_cpu_controller_is_there(
    tmp_path, delegated, found
):
    """Plain folders stand in for the kernel, since a machine has the CPU controller as v1 or v2, not both."""
    parent = tmp_path / "fs" / "app.slice"
    (parent / "shell.scope").mkdir(parents=True)
    (parent / "shell.scope" / "cgroup.subtree_control").write_text("")
    (parent / "cgroup.subtree_control").write_text(delegated)
    (parent / "cgroup.procs").write_text("")
    (tmp_path / "cgroup").write_text("0::/app.slice/shell.scope\n")
    (tmp_path / "mountinfo").write_text(
        f"35 24 0:30 / {tmp_path / 'fs'} rw shared:9 - cgroup2 cgroup2 rw,nsdelegate\n"
    )

    cgroups = find_cpu_cgroups(tmp_path)
    assert bool(cgroups) == found
    if found:
        (group := cgroups.new_path()).mkdir()
        cgroups.set_request(group, 0.25)
        for limit, written in ((1.5, "150000 100000"), (None, "max 100000")):
            cgroups.set_limit(group, limit)
            assert (group / "cpu.max").read_text() == written
        assert (cgroups.isolation, group.parent, (group / "cpu.weight").read_text()) == (
            "cgroup-v2",
            parent,
            "25",
        )


def test_an_error_in_one_start_does_not_wait_for_the_others(monkeypatch):
    monkeypatch.setattr(colocation, "_CPUS_FOR_EACH_START", 1)
    failing = Command("failing", (sys.executable, "-c", "raise SystemExit(3)"), STEPS)
    silent = Command("silent", ("sleep", "100"), STEPS)
    began = time.monotonic()
    with ColocationExperiment(min(2, len(os.sched_getaffinity(0))), None, patience_s=60) as experiment:
        with pytest.raises(JobError, match="failing"):
            experiment.measure([GroupMember(failing), GroupMember(silent)], rounds=1)
        assert time.monotonic() - began < 30
