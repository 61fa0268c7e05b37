import re
import subprocess
import sys

import pytest

from rlsched.scheduler import place
from tests.manual.pages import blocks
from tests.support.processes import ROOT, free_port, running

EXAMPLES = ROOT / "examples" / "chain"
NAMES = ["ppo", "impala", "dqn"]


def example(name, *args):
    return [sys.executable, str(EXAMPLES / f"{name}.py"), *map(str, args)]


@pytest.mark.long
@pytest.mark.parametrize("name", NAMES)
def test_it_learns_cartpole_where_random_play_gets_22(name):
    done = subprocess.run(example(name), capture_output=True, text=True, check=True)
    assert max(map(float, re.findall(r"reward=(\S+)", done.stdout))) > 150
    assert not done.stderr


@pytest.mark.long
def test_roles_run_apart_and_ppo_goes_on_with_an_actor_missing():
    address = f"127.0.0.1:{free_port()}"
    with running(example("ppo", "actor", "--address", address)) as actor:
        output = subprocess.check_output(example("ppo", "learner", "--address", address, "--steps", 3000))
        assert actor.wait(10) == 0
    assert int(re.findall(rb"steps=(\d+)", output)[-1]) >= 3000


def test_the_manuals_example_runs(capsys):
    (code,) = (text for _, text in blocks(ROOT / "docs" / "python.md") if "rlsched.chain" in text)
    exec(code, {})
    assert capsys.readouterr().out == "0 1 [1. 1. 1.]\n"


@pytest.mark.parametrize("name", NAMES)
def test_its_gang_is_placed_whole(name):
    placements = place(EXAMPLES / f"{name}.yaml", cluster=ROOT / "examples/cluster.yaml")
    assert [bool(each.node) for each in placements] == [True] * 5
