"""A job's log keeps its attempts apart, shows a hidden crash, and gives any figure to rank by."""

import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from rlsched.sweep.job_logs import ends_in_a_traceback
from rlsched.sweep.status import read_status
from tests.support.processes import RLSCHED, eventually, rlsched, running, toy
from tests.support.sweeps import sweep

FOLDER = Path("rlsched-run")


def test_a_finished_sweep_is_ranked_by_a_chosen_figure_of_each_jobs_last_attempt(tmp_path):
    lines = [
        r"echo reward=9 wins=0.1; printf '\033[1mwins=0.25\033[0m, at last\r\n'",
        "echo reward=1 wins=1e-1 wins=0.75.",
        "echo wins=0.5; echo wins=nan",
        "test -e tried || { touch tried; printf wins=0.9; false; }",
    ]
    assert rlsched("run", "-f", sweep(*lines, tmp_path=tmp_path), "--retries", 1).returncode == 0
    stored = (FOLDER / "results.csv").read_text()
    jobs = json.loads(rlsched("status", "--reward-regex", r"wins=(\S+)", "--json").stdout)["jobs"]
    assert [job["reward"] for job in jobs] == [0.25, 0.75, None, None]
    assert [job["has_diverged"] for job in jobs] == [False, False, True, False]
    assert Path(jobs[3]["log"]).read_text().startswith("wins=0.9\n--- rlsched starts this job again, at 2")
    assert "rlsched" not in Path(jobs[0]["log"]).read_text()
    assert (FOLDER / "results.csv").read_text() == stored

    for regex, cause in [("wins", "has no group"), ("(", "is not valid"), (r"loss=(\S+)", "finds no number")]:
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
    assert ends_in_a_traceback([*printed.splitlines(), "all done"]) == is_a_crash


@pytest.mark.long
def test_a_script_that_hides_a_crash_gets_a_warning():
    Path("train.sh").write_text(f"{sys.executable} -c '1 / 0' | tee copy.log\n")
    assert (
        "exited with 0, but its output ends in a traceback" in rlsched("run", "--", "sh", "train.sh").stderr
    )


@pytest.mark.long
def test_status_gives_the_process_id_that_the_doctor_needs():
    with running([RLSCHED, "run", "--", *toy()]):
        eventually(lambda: (FOLDER / "status.json").exists() and read_status(FOLDER).jobs[0].pid)
        pid = read_status(FOLDER).jobs[0].pid
        assert psutil.Process(pid).cmdline() == list(map(str, toy()))
        assert str(pid) in rlsched("status").stdout
        seen = rlsched("doctor", "--pid", pid, "--duration", 3, "--steps-regex", r"steps?=(\d+)", "--json")
        assert json.loads(seen.stdout)["steps_per_s"] > 0, seen.stderr
    assert read_status(FOLDER).jobs[0].pid is None
