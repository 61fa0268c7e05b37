"""Test how jobs are named, where their rewards are found, and the report."""

import json
import re
import sys
from pathlib import Path

import pytest

from rlsched.profiler.logs.rewards import CurvePoint
from rlsched.sweep.folder import Folder
from rlsched.sweep.params import labels_of, params_of_lines, without_secrets
from rlsched.sweep.report import sweep_page
from rlsched.sweep.results import JobResult, ranked_settings
from rlsched.sweep.reward_chart import mean_curve
from rlsched.sweep.roster import Roster
from rlsched.sweep.specs import read_sweep
from rlsched.sweep.workstation import Workstation
from tests.support.pages import MARKUP, Page, in_a_browser, written
from tests.support.processes import ROOT, rlsched

CAPTURED = ROOT / "tests/profiler/captured"
# Like PyTorch's writer, this opens its file only for each write.
WRITES_EVENTS = f"""
import os, sys, time
data = open({str(CAPTURED / "skrl.tfevents")!r}, "rb").read()
os.makedirs(sys.argv[1])
path = f"{{sys.argv[1]}}/events.out.tfevents.{{int(time.time())}}.{{os.uname().nodename}}.{{os.getpid()}}.0"
for start in range(0, len(data) // int(sys.argv[2]), 8000):
    with open(path, "ab") as file:
        file.write(data[start : start + 8000])
    time.sleep(0.1)
"""


@pytest.mark.parametrize(
    ("lines", "labels"),
    [
        (
            [
                "python t.py --lr 1 --seed 1 --gamma 9 > a.log",
                "python t.py --lr -2 --seed 1 --gamma 9 > b.log",
            ],
            ["lr=1", "lr=-2"],
        ),
        (
            ["SEED=1 python -m pkg PPO --log-dir a", "SEED=2 python -m pkg SAC --log-dir b"],
            ["SEED=1 PPO", "SEED=2 SAC"],
        ),
        (
            ["python a.py +optim.lr='1 2' API_KEY=x", "python a.py --fast API_KEY=y", "sh b.sh"],
            ["a optim.lr=1 2", "a fast=yes", "b"],
        ),
        (["echo 1", "echo 2"], ["", ""]),
        (["python ppo/train.py", "cd sac && python train.py"], ["ppo/train.py", "sac/train.py"]),
        (
            ["python t.py a.py --obs-key x --hid 6 3", "python t.py b.py --obs-key y"],
            ["a.py obs-key=x hid=6 3", "b.py obs-key=y"],
        ),
        (["zoo train --name a1 --seed 1", "zoo train --name a2 --seed 2"], ["seed=1", "seed=2"]),
    ],
)
def test_a_files_lines_are_named_by_what_differs(lines, labels):
    assert labels_of(params_of_lines(lines)) == labels


def test_secrets_are_masked_in_the_command_that_is_shown():
    line = "PGPASSWORD=a HF_TOKEN='b c' t.py --apikey d --url pg://me:e@db --pad_token x --max-tokens 9"
    masked = "PGPASSWORD=*** HF_TOKEN=*** t.py --apikey *** --url pg://me:***@db --pad_token x --max-tokens 9"
    assert without_secrets(line) == masked


def test_an_added_grid_is_a_setting_of_its_own_and_one_that_diverged_ranks_last():
    roster = Roster(Workstation.detect(), Folder(Path("none")), tune=False, again=True)
    for steps in (16, 24, 8):
        argv = ["python", "t.py", f"num_steps_per_env={steps}", "--seed", "{seed}"]
        for job in roster.add(read_sweep([], None, argv, ["seed=1..2"])):
            job.state = "done"
            job.reward = steps
    assert roster.jobs[0].name == "num_steps_per_env=16 seed=1"

    def ranking():
        return [
            setting.params["num_steps_per_env"]
            for setting in ranked_settings(list(map(JobResult.of, roster.jobs)))
        ]

    assert ranking() == ["24", "16", "8"]
    roster.jobs[2].has_diverged = True
    assert ranking() == ["16", "8", "24"]


@pytest.mark.long
def test_counts_that_go_up_and_down_cost_only_that_jobs_steps_and_rewards_alone_make_a_curve():
    script = "for n in $(seq 12); do for s in 90 20; do echo step=$s avg reward: $n; sleep 0.15; done; done"
    done = rlsched("run", "--json", "--steps-regex", r"step=(\d+)", "--", "sh", "-c", script)
    (job,) = json.loads(done.stdout)["jobs"]
    assert (job["state"], job["steps"], job["reward"], job["reward_name"]) == ("done", None, 12, "avg reward")
    assert "no longer read" in done.stderr
    assert "polyline" in Path("rlsched-run/report.html").read_text()


def test_52_jobs_that_write_only_tensorboard_files_each_get_their_own_steps(tmp_path_factory):
    Path("train.py").write_text(WRITES_EVENTS)
    elsewhere = tmp_path_factory.mktemp("elsewhere") / "run"
    Path("jobs.txt").write_text(
        f"{sys.executable} train.py a/b/c 1\n{sys.executable} train.py {elsewhere} 2\n"
    )
    done = rlsched("run", "-f", "jobs.txt", "--json")
    whole, half = json.loads(done.stdout)["jobs"]
    assert (whole["steps"], whole["reward"]) == (4000, 49)
    assert 1500 < half["steps"] < 2500
    assert "polyline" in Path("rlsched-run/report.html").read_text()


@pytest.mark.long
def test_steps_come_from_a_bar_and_the_reward_from_torchrls_file_even_after_a_resume():
    script = """
import os, sys, time
os.makedirs("dqn/scalars/train")
file = open("dqn/scalars/train/episode_reward.csv", "a+")
for step in range(0, 101, 10):
    print(f"{step},{step / 4}", file=file, flush=True)
    print(f"\\r{step}/100 [00:00<00:01, 9.5it/s]", end="", file=sys.stderr)
    time.sleep(0.1)
"""
    Path("train.py").write_text(script)
    for _ in range(2):
        (job,) = json.loads(rlsched("run", "--json", "--", sys.executable, "train.py").stdout)["jobs"]
        assert (job["steps"], job["reward"]) == (100, 25)
        assert "polyline" in Path("rlsched-run/report.html").read_text()


@pytest.mark.long
def test_a_job_that_waits_through_slow_steps_is_not_taken_to_hang():
    script = 'for step in 1 2; do echo "step:$step - timing_s/step:3.0"; sleep 3; done'
    assert rlsched("run", "--hang-timeout", 1, "--", "sh", "-c", script).returncode == 0


def test_seeds_are_averaged_over_the_steps_that_all_cover():
    curve = mean_curve(
        "", [[CurvePoint(0, 0), CurvePoint(100, 10)], [CurvePoint(50, 7), CurvePoint(150, 17)]]
    )
    assert (curve.steps[0], curve.steps[-1], curve.mean[0], curve.mean[-1]) == (50, 100, 6, 11)
    assert curve.deviation == pytest.approx(2**0.5)


def finished_jobs(*grid):
    """Return jobs whose reward rises to the number of their place in the sweep."""
    argv = ["train", *(f"{{{option.partition('=')[0]}}}" for option in grid)]
    roster = Roster(Workstation.detect(), Folder(Path("none")), tune=False, again=True)
    jobs = roster.add(read_sweep([], None, argv, grid))
    for index, job in enumerate(jobs):
        job.state = "done"
        job.node = "here"
        job.attempts = 1
        job.started_s = float(index)
        job.finished_s = index + 2.0
        job.reward = float(index)
        job.curve = [CurvePoint(step, index * step / 100) for step in range(1, 101)]
    return jobs


@pytest.mark.parametrize("read", [written, in_a_browser])
def test_the_report_opens_with_the_best_settings_and_values_stay_text(read):
    Path("report.html").write_bytes(sweep_page(finished_jobs(f"lr=1,{MARKUP}", "seed=1..2")))
    page = Page(read(Path("report.html").resolve()))
    assert not {"script", "img"} & set(page.tags)
    assert page.tags["polyline"] == page.tags["polygon"] == 2
    texts = [text.strip() for text in page.texts]
    assert texts.index("Which settings won") < texts.index(MARKUP) < texts.index("When each job ran")
    assert texts[texts.index(MARKUP) :][:3] == [MARKUP, "2 of 2", "2.5"]
    assert "1" not in texts[texts.index("mean reward") : texts.index(MARKUP)]


def test_the_report_of_500_jobs_is_small_and_compares_rewards_only_within_an_environment():
    page = sweep_page(finished_jobs("env=Hopper-v4,Ant-v4", "lr=1..50", "seed=1..5")).decode()
    assert re.findall("<h3>(.*?)</h3>", page) == ["Ant-v4", "Hopper-v4"]
    assert len(page) < 600_000
