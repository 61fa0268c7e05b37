"""Test the share of the machine that a sweep gives its jobs, and the share that it takes itself."""

import json
import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from rlsched.common.objects.values import Node
from rlsched.sweep.folder import Record
from rlsched.sweep.grouping import Grouping
from rlsched.sweep.other_work import OtherWork
from rlsched.sweep.specs import read_sweep
from rlsched.sweep.workstation import Workstation
from tests.support.processes import RLSCHED, rlsched, running, toy
from tests.support.sweeps import CPUS, most_at_once, needs_two_cpus

MACHINE = Workstation(Node("here", 64, {}), {}, 100)


@pytest.fixture(autouse=True)
def _no_thread_variables(monkeypatch):
    for name in os.environ:
        if name.endswith(("_NUM_THREADS", "_WAIT_POLICY")):
            monkeypatch.delenv(name)


def groups_for(seeds, argv=("train", "{seed}"), done=(), machine=MACHINE, tune=True):
    """`done` has the thread count of each seed that has succeeded before."""
    sweep = read_sweep([], None, argv, [f"seed=1..{seeds}"])
    records = [Record(pod="p", finished_at="", duration_s=1, alone_s=1, threads=count) for count in done]
    return Grouping(machine, None, tune=tune).assign(sweep, [*records, *[None] * (seeds - len(done))])


def threads(groups):
    return {group.tuned_env.get("OMP_NUM_THREADS") for group in groups}


def test_each_job_gets_its_share_of_the_physical_cores():
    assert [threads(groups_for(seeds)) for seeds in (1, 4, 100)] == [{None}, {"16"}, {"1"}]
    processor = MACHINE.node.processor._replace(threads_per_core=2)
    with_siblings = replace(MACHINE, node=replace(MACHINE.node, processor=processor))
    assert threads(groups_for(4, machine=with_siblings)) == {"8"}
    assert threads(groups_for(4, tune=False)) == {None}


def test_the_last_seeds_of_a_resumed_sweep_get_the_count_of_the_first():
    assert threads(groups_for(32, done=[2] * 31)) == {"2"}
    assert threads(groups_for(4, done=[1])) == {"1"}
    with pytest.warns(UserWarning, match="other thread counts"):
        assert threads(groups_for(64, done=[32, 32])) == {"1"}


@pytest.mark.parametrize(
    "name", ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OMP_WAIT_POLICY"]
)
def test_if_the_user_set_any_thread_variable_none_is_set(monkeypatch, name):
    in_the_line = groups_for(4, ("env", f"{name}=3", "train", "{seed}"))
    monkeypatch.setenv(name, "3")
    for group in (*in_the_line, *groups_for(4)):
        assert (group.tuned_env, group.may_be_confined) == ({}, False)


@pytest.mark.parametrize(
    ("script", "is_confined"), [("import jax.numpy", True), ("import jax\nimport torch", False)]
)
def test_a_script_that_imports_jax_is_confined_from_its_start(script, is_confined):
    Path("train.py").write_text(script)
    assert groups_for(4, ("python", "train.py", "{seed}"))[0].starts_confined is is_confined


@needs_two_cpus
def test_by_default_all_seeds_get_one_count_and_that_is_said_once():
    Path("train.py").write_text(
        '"""\nimport jax\n"""\nimport os\nprint(os.environ["OMP_NUM_THREADS"], len(os.sched_getaffinity(0)))'
    )
    line = ["run", "--json", "--grid", "seed=1..3", "--", sys.executable, "train.py", "{seed}"]
    done = rlsched("-c", CPUS, RLSCHED, *line, program="taskset")
    assert [Path(job["log"]).read_text() for job in json.loads(done.stdout)["jobs"]] == ["1 1\n"] * 3
    assert done.stderr.count("OMP_NUM_THREADS=1") == 1


@pytest.mark.parametrize(
    ("variables", "cpus", "mebibytes"),
    [
        ({"CPUS_PER_TASK": "1", "MEM_PER_NODE": "300"}, 1, 300),
        ({"CPUS_ON_NODE": "1", "MEM_PER_CPU": "200"}, 1, 200),
        ({"CPUS_PER_TASK": "1", "NTASKS": "2", "CPUS_ON_NODE": "2", "MEM_PER_CPU": "200"}, 2, 400),
        (
            {"CPUS_PER_TASK": "1", "NTASKS": "2", "CPUS_ON_NODE": "2", "STEP_ID": "0", "MEM_PER_CPU": "200"},
            1,
            200,
        ),
    ],
)
@needs_two_cpus
def test_only_what_slurm_granted_is_used(monkeypatch, variables, cpus, mebibytes):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    workstation = Workstation.detect(2**30)
    assert (workstation.node.cpus, workstation.most_memory_bytes) == (cpus, mebibytes * 2**20)


def test_a_sweep_leaves_an_equal_share_to_each_that_wants_cores():
    cpus = len(os.sched_getaffinity(0))
    ours, *others = (OtherWork(cpus) for _ in range(4))
    for each in (ours, *others):
        each.claim_share(True)
    ours.wait_for_first_reading()
    for each in (ours, *others):
        each.claim_share(False)
    assert ours.cores >= 0.75 * cpus


@pytest.mark.long
@needs_two_cpus
def test_two_sweeps_that_start_together_share_the_cores():
    job = [*toy("--busy", "--end-after", 3), "--tag", "{seed}"]
    line = ["taskset", "-c", CPUS, RLSCHED, "run", "--grid", "seed=1..3"]
    with (
        running([*line, "--folder", "a", "--", *job]) as a,
        running([*line, "--folder", "b", "--", *job]) as b,
    ):
        assert (a.wait(90), b.wait(90)) == (0, 0)
    for folder in "ab":
        jobs = json.loads(rlsched("status", "--json", "--folder", folder).stdout)["jobs"]
        assert most_at_once(jobs[:2]) == 1
