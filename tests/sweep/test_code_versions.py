"""Seeds that ran different code are not averaged together."""

import csv
import json
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlsched.profiler.jobs.job import Command
from rlsched.sweep.code_files import code_digests
from rlsched.sweep.code_versions import CodeVersions
from tests.support.processes import rlsched

PROJECT = {
    "train.py": "import json\nimport agents.ppo\n",
    "agents/__init__.py": "",
    "agents/__main__.py": "from . import ppo\n",
    "agents/ppo.py": "def learn():\n    from .nets import Mlp\n",
    "agents/nets.py": "from . import ppo\nWIDTH = 64\n",
    "plot.py": "import train\n",
    "my config.yaml": "lr: 1\n",
    "ppo.yaml": "lr: 1\n",
    "go.sh": "# python plot.py\npython train.py $1\n",
    "c.json": "{}",
    "hydra_train.py": "import hydra, lab\n@hydra.main(config_path='conf')\ndef main(config): pass\n",
    "conf/algo/ppo.yaml": "lr: 1\n",
    "src/lab/__init__.py": "",
    "elsewhere/json.py": "",
    "old/train.py": "print 'Python 2'\n",
}


def run(seeds, *flags):
    done = rlsched("run", *flags, "--grid", f"seed={seeds}", "--", sys.executable, "train.py", "{seed}")
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def means_in(printed):
    """Return the code version, if there is one, the seeds and the mean reward of each row of settings."""
    rows = [line.split() for line in printed.splitlines() if " of " in line]
    return [" ".join(row[: row.index("of") + 3]) for row in rows if row[0].isdigit()]


def test_seeds_from_before_and_after_an_edit_have_their_own_means():
    Path("train.py").write_text("from settings import REWARD\nprint(f'reward={REWARD}')\n")
    Path("settings.py").write_text("REWARD = 10\n")
    assert means_in(run("1,2")) == ["2 of 2 10"]
    Path("settings.py").write_text("# as in the paper\nREWARD  =  10\n")
    printed = run("3")
    assert (means_in(printed), "changed" in printed) == (["3 of 3 10"], False)

    Path("settings.py").write_text("REWARD = 50\n")
    outdated = "settings.py changed since some of the finished jobs ran"
    assert outdated in run("1..3")
    assert outdated in run("1..4", "--dry-run")
    printed = run("1..4")
    assert means_in(printed) == ["2 1 of 1 50", "1 3 of 3 10"]
    assert "settings.py changed, so seed=4 runs version 2 of the code" in printed
    assert means_in(run("1..4")) == means_in(rlsched("status").stdout) == means_in(printed)
    assert means_in(rlsched("status", "--merge-versions").stdout) == ["4 of 4 20"]
    with Path("rlsched-run/results.csv").open() as file:
        assert [row["code_version"] for row in csv.DictReader(file)] == ["1", "1", "1", "2"]
    assert "The code changed between jobs" in Path("rlsched-run/report.html").read_text()

    Path("rlsched-run/code.json").write_text("{")
    assert "code.json: is damaged" in rlsched("run", "--", "true").stderr


def test_running_part_of_a_grid_again_says_what_is_left_out_and_keeps_one_log_for_each_job():
    def run_at(values, *flags):
        grid = ["--grid", f"lr={values}", "--grid", "seed=1,2"]
        return rlsched("run", *flags, *grid, "--", "echo", "reward={lr}{seed}")

    run_at("1,2")
    assert "without 2 of the earlier jobs" in run_at("2", "--again").stderr
    assert sorted(log.read_text().count("reward=") for log in Path("rlsched-run/logs").iterdir()) == [
        1,
        1,
        2,
        2,
    ]
    assert "4 skipped" in run_at("1,2").stdout


def test_an_edit_while_jobs_wait_is_noticed():
    Path("train.py").write_text(
        "import sys\nopen('train.py', 'a').write('edited = True\\n' * (sys.argv[1] == '1'))\n"
    )
    pods = [
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": f"seed-{seed}"},
            "spec": {
                "containers": [
                    {
                        "name": "job",
                        "command": ["sh", "-c", f"sleep 1; {sys.executable} train.py {seed}"],
                        "resources": {"requests": {"memory": "600Mi"}},
                    }
                ]
            },
        }
        for seed in (1, 2)
    ]
    Path("pods.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": pods}))
    done = rlsched("run", "-f", "pods.json", "--memory", "1Gi", "--json")
    assert [job["code_version"] for job in json.loads(done.stdout)["jobs"]] == [1, 2]


@pytest.mark.parametrize(
    ("argv", "edited", "is_noticed"),
    [
        (["python", "train.py"], "train.py", True),
        (["python", "train.py"], "agents/nets.py", True),
        (["python", "train.py"], "plot.py", False),
        (["python", "-m", "agents"], "agents/nets.py", True),
        (["python", "-m", "agents.ppo"], "agents/nets.py", True),
        (["python", "-m", "agents.ppo"], "train.py", False),
        (["python", "train.py", "my config.yaml"], "my config.yaml", True),
        (["python", "train.py", "--config=ppo.yaml"], "ppo.yaml", True),
        (["bash", "-c", "python train.py > ppo.yaml"], "ppo.yaml", False),
        (["bash", "-c", "cd old && python 'train.py'"], "old/train.py", True),
        (["./go.sh"], "go.sh", True),
        (["bash", "go.sh"], "agents/nets.py", True),
        (["bash", "go.sh"], "plot.py", False),
        (["bash", "-c", "python $CODE/train.py"], "train.py", True),
        (["python", "train.py"], "elsewhere/json.py", True),
        (["python", "train.py", "--config", "c.json"], "c.json", True),
        (["python", "train.py", "c.json"], "c.json", False),
        (["python", "train.py", "--save-config", "ppo.yaml"], "ppo.yaml", False),
        (["python", "train.py", "--dropout", "ppo.yaml"], "ppo.yaml", True),
        (["python", "hydra_train.py"], "conf/algo/ppo.yaml", True),
        (["python", "hydra_train.py"], "src/lab/__init__.py", True),
    ],
)
def test_which_files_count_as_a_commands_code(argv, edited, is_noticed):
    for name, text in PROJECT.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    command = Command("job", tuple(argv), env={"CODE": str(Path.cwd()), "PYTHONPATH": "elsewhere"})
    before = code_digests(command)
    Path(edited).write_text(PROJECT[edited] + "edited = True\n")
    assert (code_digests(command) != before) == is_noticed


@given(st.lists(st.text(), min_size=1, max_size=4))
def test_any_words_can_be_looked_at(words):
    argv = ("-m", *words, *(f"cd {word}.py" for word in words))
    assert code_digests(Command("job", argv)) == {}


def test_one_edit_makes_one_version_for_all_scripts_that_it_affects():
    versions = CodeVersions()
    before = [{"ppo": "a", "utils": "a"}, {"sac": "a", "utils": "a"}, {"alone": "a"}]
    after = [{"ppo": "a", "utils": "b"}, {"sac": "a", "utils": "b"}, {"dqn": "a", "utils": "b"}]
    assert [versions.add(digests) for digests in (*before, *after, *before)] == [1, 1, 1, 2, 2, 2, 1, 1, 1]


@given(st.lists(st.dictionaries(st.sampled_from("abc"), st.sampled_from("xyz"))))
def test_jobs_share_a_version_only_if_their_files_agree(jobs):
    versions = CodeVersions()
    numbers = [versions.add(digests) for digests in jobs]
    for first, first_number in zip(jobs, numbers, strict=True):
        for second, second_number in zip(jobs, numbers, strict=True):
            if first_number == second_number:
                assert first | second == second | first
