"""Test adding jobs to a sweep that runs, and foreseeing one that does not."""

import json
import os
from pathlib import Path

import pytest

from rlsched.common.errors import InputError
from rlsched.sweep.adding import hand_over, take_additions
from rlsched.sweep.folder import open_folder
from rlsched.sweep.specs import read_sweep
from rlsched.sweep.status import StatusWriter
from tests.support.objects import profiles, write
from tests.support.processes import RLSCHED, eventually, rlsched, running
from tests.support.sweeps import CPUS, job, needs_two_cpus, sweep


@needs_two_cpus
@pytest.mark.long
def test_added_jobs_run_with_their_own_directory_and_variables_and_are_recorded(monkeypatch, tmp_path):
    folder = tmp_path / "rlsched-run"
    with running([RLSCHED, "run", "--", "sh", "-c", "until test -e go; do sleep 0.1; done"]) as first:
        eventually((folder / "status.json").exists)
        (tmp_path / "other").mkdir()
        monkeypatch.chdir("other")
        monkeypatch.setenv("WORD", "hunter2")
        line = [
            "run",
            "--folder",
            folder,
            "--json",
            "--grid",
            "n=0,1",
            "--",
            "sh",
            "-c",
            "echo $WORD >> seen; exit {n}",
        ]
        added = rlsched(*line)
        assert (added.returncode, Path("seen").read_text()) == (1, "hunter2\n" * 2), added.stderr
        assert [each["state"] for each in json.loads(added.stdout)["jobs"]] == ["done", "failed"]
        assert "has these jobs already" in rlsched(*line).stderr
        (tmp_path / "go").touch()
        assert first.wait(30) == 1
    assert len((folder / "results.csv").read_text().splitlines()) == 4
    assert not any(b"hunter2" in path.read_bytes() for path in folder.rglob("*") if path.is_file())
    assert [each["state"] for each in json.loads(rlsched(*line).stdout)["jobs"]] == ["skipped", "failed"]


def test_manifests_cannot_be_added_and_a_file_that_is_damaged_or_anothers_is_never_run(tmp_path, monkeypatch):
    with open_folder(tmp_path) as folder:
        StatusWriter(folder).store_running([])
        with pytest.raises(InputError, match="only commands can be added"):
            hand_over(read_sweep([sweep(job("a", ["true"]), tmp_path=tmp_path)], None), folder)
        monkeypatch.setenv("SLURM_JOB_ID", "2")
        with pytest.raises(InputError, match="other CPUs or GPUs"):
            hand_over(read_sweep([], None, ["true"]), folder)
        (folder.inbox / "a.json").write_text("{")
        with pytest.warns(UserWarning, match="is left out"):
            assert list(take_additions(folder)) == []
        (folder.inbox / "b.json").write_text('{"directory": "/", "environment": {}, "jobs": []}')
        monkeypatch.setattr(os, "geteuid", lambda: 12345)
        with pytest.warns(UserWarning, match="is left out"):
            assert list(take_additions(folder)) == []


@needs_two_cpus
def test_a_dry_run_says_how_many_run_at_once_and_for_how_long_and_touches_nothing(tmp_path):
    busy = next(each for each in profiles() if each["metadata"]["name"] == "busy")
    busy["spec"]["training"] = {"framework": "any", "totalSteps": round(100 * busy["spec"]["stepsPerS"])}
    path = write(tmp_path / "sweep.yaml", *(job(f"j{n}", ["touch", "ran"], "busy") for n in range(6)), busy)
    done = rlsched("-c", CPUS, RLSCHED, "run", "-f", path, "--dry-run", "--json", program="taskset")
    plan = json.loads(done.stdout)
    assert plan["limited_by"]
    assert plan["at_once"] in (1, 2)  # One, if other work fills a core.
    assert plan["makespan_s"] == pytest.approx(600 / plan["at_once"], rel=0.3) or plan["at_once"] == 1
    assert [each.name for each in tmp_path.iterdir()] == ["sweep.yaml"]


@pytest.mark.long
def test_a_dry_run_lists_the_commands_and_times_new_points_by_those_that_are_done():
    def line(seeds):
        return ["--grid", f"lr=1..{seeds}", "--", "sh", "-c", "sleep 0.5 # {lr}"]

    assert "not known yet" in rlsched("run", "--dry-run", *line(2)).stdout
    rlsched("run", *line(2))
    shown = rlsched("run", "--dry-run", *line(3)).stdout
    assert "sleep 0.5 # 3" in shown
    assert "1 would run, 1 at once." in shown
    assert "would take about 0." in shown
