"""A job's log keeps its attempts apart, shows a hidden crash, and gives any figure to rank by."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from rlsched.sweep.hidden_crashes import hides_a_crash
from rlsched.sweep.params import params_of_lines
from rlsched.sweep.status import read_status
from tests.support.processes import RLSCHED, STEPS, eventually, rlsched, running, toy
from tests.support.sweeps import sweep

FOLDER = Path("rlsched-run")


def test_a_finished_sweep_is_ranked_by_a_chosen_figure_of_each_jobs_last_attempt(tmp_path):
    lines = [
        r"echo reward=9 wins=0.1; printf '\033[1mwins=0.25\033[0m, at last\r\n'",
        "echo reward=1 wins=1e-1 wins=4,500%.",
        "echo wins=0.5; echo wins=nan",
        "test -e tried || { touch tried; printf wins=0.9; false; }",
    ]
    assert rlsched("run", "-f", sweep(*lines, tmp_path=tmp_path), "--retries", 1).returncode == 0
    stored = (FOLDER / "results.csv").read_text()
    jobs = json.loads(rlsched("status", "--reward-regex", r"wins=(\S+)", "--json").stdout)["jobs"]
    assert [job["reward"] for job in jobs] == [0.25, 4500, None, None]
    assert [job["has_diverged"] for job in jobs] == [False, False, True, False]
    assert Path(jobs[3]["log"]).read_text().startswith("wins=0.9\n--- rlsched starts this job again, at 2")
    assert "rlsched" not in Path(jobs[0]["log"]).read_text()
    assert (FOLDER / "results.csv").read_text() == stored

    slips = {
        "wins": "has no group",
        "(": "is not valid",
        "loss=(.)": "matches no line",
        "(w)ins": "matched 'w'",
    }
    for regex, cause in slips.items():
        refused = rlsched("status", "--reward-regex", regex)
        assert (refused.returncode, cause in refused.stderr) == (2, True), refused.stderr


@pytest.mark.parametrize(
    ("code", "is_a_crash"),
    [
        ("import json; json.loads('')", True),
        ("1 / 0", True),
        ("import sys; print('ValueError: only a word', file=sys.stderr)", False),
        ("class Env:\n def __del__(self): 1 / 0\nenv = Env()", False),
        ("raise KeyboardInterrupt", False),
    ],
)
def test_a_crash_is_told_from_the_noise_of_a_normal_end(code, is_a_crash):
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False).stderr
    assert hides_a_crash(["./go.sh"], [*printed.splitlines(), "all done"]) == is_a_crash


@pytest.mark.parametrize(
    ("command", "is_hidden"),
    [
        ("bash go.sh 1", True),
        ("env A=1 sh go", True),
        ("bash -c 'python t.py; echo done'", True),
        ("sh -c 'python t.py | tee log'", True),
        ("bash -c 'cd a && ./go.sh'", True),
        ("python t.py --hash 1", False),
        ("bash -c 'cd a && python t.py &> log'", False),
        ("bash -c 'python t.py; python plot.py || true'", False),
    ],
)
def test_only_a_shell_can_hide_a_crash_and_only_if_it_was_not_told_to(command, is_hidden):
    last_lines = ['  File "t.py", line 1, in <module>', "ValueError: no"]
    assert hides_a_crash(shlex.split(command), last_lines) == is_hidden


def test_a_job_whose_script_hides_a_crash_has_failed_and_runs_again():
    Path("train.sh").write_text(f"{sys.executable} -c 'open(\"data\")' | tee copy.log; echo finished\n")
    crashed = subprocess.run(
        [RLSCHED, "run", "--", "sh", "train.sh"], capture_output=True, text=True, check=False
    )
    assert (crashed.returncode, "although its script exited with 0" in crashed.stderr) == (1, True)
    Path("data").touch()
    assert rlsched("run", "--", "sh", "train.sh").returncode == 0
    assert read_status(FOLDER).jobs[0].state == "done"


@pytest.mark.long
def test_status_gives_the_process_id_that_the_doctor_needs():
    with running([RLSCHED, "run", "--steps-regex", STEPS, "--", *toy()]):
        eventually(lambda: (FOLDER / "status.json").exists() and read_status(FOLDER).jobs[0].pid)
        pid = read_status(FOLDER).jobs[0].pid
        assert psutil.Process(pid).cmdline() == list(map(str, toy()))
        assert str(pid) in rlsched("status").stdout
        seen = rlsched("doctor", "--pid", pid, "--duration", 3, "--json")
        assert json.loads(seen.stdout)["steps_per_s"] > 0, seen.stderr
    assert read_status(FOLDER).jobs[0].pid is None


@pytest.mark.parametrize("shell", ["bash", "sh"])
@pytest.mark.parametrize(
    ("script", "is_a_crash"),
    [
        ("{python} -c 'import signal; signal.raise_signal(9)'; echo done", True),
        ("{python} -c 'import ctypes; ctypes.string_at(0)'; echo done", True),
        ("{python} -c 'import time; time.sleep(9)' & kill -9 $!; wait $!; echo done", False),
        ("echo Killed 3 monsters; echo done", False),
    ],
)
def test_a_fatal_signal_is_told_from_a_helper_that_is_ended_on_purpose(shell, script, is_a_crash):
    Path("go.sh").write_text(script.format(python=sys.executable))
    printed = subprocess.check_output([shell, "go.sh"], stderr=subprocess.STDOUT, text=True)
    assert hides_a_crash([shell, "go.sh"], printed.splitlines(), Path()) == is_a_crash


def test_a_semicolon_is_no_part_of_a_parameter():
    lines = [f"python t.py --seed {seed}; echo done" for seed in (1, 2)]
    assert params_of_lines(lines) == [{"seed": "1"}, {"seed": "2"}]
