import pytest

from rlsched.profiler.cgroups import find_cpu_cgroups
from rlsched.profiler.colocation import Bench
from rlsched.profiler.job import Command
from tests.support.processes import STEPS, toy

BUSY = Command("busy", tuple(toy("--busy", "--report-every", 2)), STEPS)


def test_two_busy_jobs_on_one_core_keep_half_each_or_what_their_weights_give():
    cgroups = find_cpu_cgroups()
    with Bench(1, cgroups, patience_s=20) as bench:
        equal = bench.measure([BUSY, BUSY], [1, 1], rounds=2)
        unequal = bench.measure([BUSY, BUSY], [2, 0.5], rounds=2)
    assert [outcome.retention for outcome in equal] == pytest.approx([0.5, 0.5], abs=0.1)
    assert equal[0].solo_steps_per_s == pytest.approx(100, rel=0.15)
    assert [outcome.retention for outcome in unequal] == pytest.approx(
        [0.8, 0.2] if cgroups else [0.5, 0.5], abs=0.1
    )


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
        assert (cgroups.isolation, group.parent, (group / "cpu.weight").read_text()) == (
            "cgroup-v2",
            parent,
            "25",
        )
