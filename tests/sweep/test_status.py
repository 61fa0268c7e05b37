"""A sweep goes on without its terminal, and can be followed and stopped from another."""

import json
import os
import pty
import shlex
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from rlsched.profiler import InputError
from rlsched.sweep.status import read_status, time_left_s
from tests.support.processes import RLSCHED, eventually, rlsched, running, tagged, toy
from tests.support.sweeps import sweep
from tests.sweep.test_planner import job

FOLDER = Path("rlsched-run")


def states():
    return [each.state for each in read_status(FOLDER).jobs] if (FOLDER / "status.json").exists() else []


@pytest.mark.long
def test_a_detached_sweep_can_be_followed_and_stopped(tmp_path):
    path = sweep("true", toy("--tag", tmp_path), tmp_path=tmp_path)
    begun = rlsched("run", "-f", path, "--detach")
    try:
        assert (begun.returncode, "has begun" in begun.stdout) == (0, True), begun.stderr
        eventually(lambda: states() == ["done", "running"])
        assert json.loads(rlsched("status", "--json").stdout)["running"] is True
    finally:
        stopped = rlsched("stop")
    assert (stopped.returncode, tagged(tmp_path), states()) == (0, [], ["done", "stopped"])
    assert "stopped: " in (FOLDER / "run.log").read_text()


@pytest.mark.long
@pytest.mark.parametrize(("line", "exit_status"), [("sleep 4", 0), ("sleep 4; echo slept; false", 1)])
def test_a_script_can_wait_for_a_detached_sweep(line, exit_status, tmp_path):
    assert rlsched("run", "-f", sweep(line, tmp_path=tmp_path), "--detach").returncode == 0
    done = rlsched("status", "--wait", "--json")
    assert (done.returncode, json.loads(done.stdout)["running"]) == (exit_status, False)
    assert ("    slept" in rlsched("status").stdout) == bool(exit_status), "a failure shows its last lines"


@pytest.mark.long
def test_bad_input_reaches_the_user_who_detaches():
    done = rlsched("run", "--detach", "--", "train", "{seed}")
    assert (done.returncode, "no --grid seed" in done.stderr) == (2, True)


@pytest.mark.long
def test_a_sweep_that_was_killed_is_not_said_to_run(tmp_path):
    with running([RLSCHED, "run", "--", *toy()]) as process:
        eventually(lambda: states() == ["running"])
        process.kill()
        process.wait()
    assert (read_status(FOLDER).running, states()) == (False, ["stopped"])
    assert "not running" in rlsched("stop").stdout


@pytest.mark.long
def test_52_a_sweep_outlives_its_terminal_and_writes_its_report(tmp_path):
    path = sweep(f"touch started; {shlex.join(toy('--end-after', 3))}", "sleep 2; false", tmp_path=tmp_path)
    ours, theirs = pty.openpty()
    command = [RLSCHED, "run", "-f", path, "--report", "report.html", "--retries", "1"]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        eventually(Path("started").exists)
        os.close(ours)
        process.send_signal(signal.SIGHUP)
    assert (process.returncode, states()) == (1, ["done", "failed"])
    assert "1 done, 1 failed" in Path("report.html").read_text()
    assert "1 done, 1 failed" in (FOLDER / "run.log").read_text()


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "holds no sweep"), ('{"version": 2}', "newer rlsched")]
)
def test_a_folder_with_no_readable_status_is_named(tmp_path, content, cause):
    if content:
        (tmp_path / "status.json").write_text(content)
    with pytest.raises(InputError, match=cause):
        read_status(tmp_path)


def test_the_time_left_follows_from_the_jobs_that_have_ended():
    done, young, old, *waiting = jobs = [job(name) for name in "abcdef"]
    for each, age_s in ((young, 10), (old, 70)):
        each.state = "running"
        each.sampler = SimpleNamespace(job=SimpleNamespace(now_s=lambda age_s=age_s: age_s))
    assert time_left_s(jobs) is None
    done.state = "done"
    done.duration_s = 100
    assert (len(waiting), time_left_s(jobs)) == (3, 230)
    done.duration_s = 50
    assert time_left_s([done, old]) is None
