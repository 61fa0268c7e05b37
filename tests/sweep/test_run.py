"""Test `rlsched run` with real processes."""

import json
import os
import pty
import shlex
import signal
import subprocess
from contextlib import suppress

import pytest

from tests.support.objects import profiles, workload
from tests.support.processes import RLSCHED, ROOT, STEPS, eventually, rlsched, running, tagged, toy
from tests.support.sweeps import CPUS, job, most_at_once, needs_two_cpus, overlap_s, run, sweep


def test_a_crash_a_hang_and_a_job_that_never_fits_are_reported_and_the_rest_go_on(tmp_path):
    path = sweep(
        job("huge", ["true"], memory="900Ti"),
        job("crashes", toy("--end-after", 0.2, "--status", 3)),
        job("hangs", toy("--hang-after", 0.2, "--tag", tmp_path)),
        job("absent", ["no-such-program"]),
        job("fine", ["echo", "hello"]),
        tmp_path=tmp_path,
    )
    jobs = run(path, "--hang-timeout", 2, status=1)
    assert {name: (each["state"], each["exit_code"]) for name, each in jobs.items()} == {
        "huge": ("never fits", None),
        "crashes": ("failed", 3),
        "hangs": ("hung", 143),
        "absent": ("failed", 127),
        "fine": ("done", 0),
    }
    assert "memory" in jobs["huge"]["cause"]
    assert (tmp_path / jobs["fine"]["log"]).read_text() == "hello\n"
    assert "caught fire" in (tmp_path / jobs["crashes"]["log"]).read_text()
    assert not tagged(tmp_path)


@needs_two_cpus
def test_profiled_jobs_are_packed_by_their_use_and_spinning_threads_avoid_busy_ones(tmp_path):
    nap = ["sleep", "1.5"]
    light = [job(f"light-{index}", nap, "waiting", cpu="2") for index in range(4)]
    others = [job("spins", nap, "spinning"), job("busy-0", nap, "busy"), job("busy-1", nap, "busy")]
    jobs = run(sweep(*others, *light, tmp_path=tmp_path), "--no-tune")
    assert most_at_once([jobs[f"light-{index}"] for index in range(4)]) == 4
    assert max(overlap_s(jobs["spins"], jobs[name]) for name in ("busy-0", "busy-1")) <= 0


@needs_two_cpus
@pytest.mark.long
def test_one_profile_serves_all_seeds_and_lets_light_ones_pack(tmp_path):
    lines = [f"SEED={seed} {shlex.join(toy('--end-after', 5))}" for seed in range(6)]
    jobs = run(sweep(*lines, tmp_path=tmp_path))
    assert len(list(tmp_path.glob("rlsched-run/profiles/*"))) == 1
    assert most_at_once(jobs.values()) > 3
    assert all(each["observed_retention"] == pytest.approx(1, abs=0.25) for each in jobs.values())


@pytest.mark.parametrize(
    "number",
    [
        signal.SIGINT,
        *(pytest.param(each, marks=pytest.mark.long) for each in (signal.SIGTERM, signal.SIGKILL)),
    ],
)
def test_a_stop_leaves_nothing_running_and_a_rerun_skips_what_finished(tmp_path, number):
    slow = f"test -e go || {shlex.join(toy('--tag', tmp_path))}"
    path = sweep("echo once >> count", slow, tmp_path=tmp_path)
    with running([RLSCHED, "run", "-f", path]) as process:
        eventually(lambda: tagged(tmp_path) and list(tmp_path.glob("rlsched-run/finished/*.json")))
        assert "another `rlsched run`" in rlsched("run", "-f", path).stderr
        process.send_signal(number)
        assert process.wait(20) == (-number if number == signal.SIGKILL else 128 + number)
    eventually(lambda: not tagged(tmp_path))
    (tmp_path / "go").touch()
    assert [each["state"] for each in run(path).values()] == ["skipped", "done"]
    assert (tmp_path / "count").read_text() == "once\n"


@pytest.mark.long
def test_again_runs_everything_and_a_failed_job_is_always_rerun(tmp_path):
    path = sweep("echo a >> good", "echo a >> bad; false", tmp_path=tmp_path)
    for flags in ((), (), ("--again",)):
        run(path, *flags, status=1)
    assert [len((tmp_path / name).read_text().split()) for name in ("good", "bad")] == [2, 3]


@needs_two_cpus
@pytest.mark.long
def test_no_tune_leaves_the_threads_alone(tmp_path, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    path = sweep(*(f'echo "{index} [$OMP_NUM_THREADS]"' for index in range(3)), tmp_path=tmp_path)
    for flags, expected in ((("--no-tune",), "0 []\n"), (("--tune", "--folder", "other"), "0 [1]\n")):
        assert (tmp_path / run(path, *flags)["line-1"]["log"]).read_text() == expected


@pytest.mark.long
def test_an_indexed_job_runs_each_completion_within_its_parallelism(tmp_path):
    template = job("seeds", ["sh", "-c", "echo $JOB_COMPLETION_INDEX; sleep 0.2"])
    body = workload("Job", "seeds", template, completions=3, parallelism=1, completionMode="Indexed")
    jobs = run(sweep(body, tmp_path=tmp_path)).values()
    assert [(tmp_path / each["log"]).read_text() for each in jobs] == ["0\n", "1\n", "2\n"]
    assert most_at_once(jobs) == 1


@pytest.mark.long
def test_a_jobs_deadline_counts_from_its_first_pod(tmp_path):
    template = job("slow", ["sleep", "1.4"])
    body = workload("Job", "slow", template, completions=3, parallelism=1, activeDeadlineSeconds=2)
    jobs = run(sweep(body, tmp_path=tmp_path), status=1).values()
    assert [each["state"] for each in jobs] == ["done", "hung", "failed"]


@pytest.mark.long
def test_a_gang_is_run_again_unless_all_of_it_succeeded(tmp_path):
    members = [job("a", ["true"]), job("b", ["test", "-e", "ok"])]
    for each in members:
        each["metadata"] |= {"labels": {"rlsched.io/gang": "g"}, "annotations": {"rlsched.io/gang-size": "2"}}
    path = sweep(*members, tmp_path=tmp_path)
    run(path, status=1)
    (tmp_path / "ok").touch()
    assert [each["state"] for each in run(path).values()] == ["done", "done"]


def test_a_line_is_read_as_bash_reads_it_and_a_flood_does_not_hide_the_last_line(tmp_path):
    lines = ["(sleep 0.5; echo late) &> out", "sleep 50 & true", "seq 3000000; echo the cause; exit 1"]
    done = rlsched("run", "-f", sweep(*lines, tmp_path=tmp_path))
    assert (tmp_path / "out").read_text() == "late\n"
    assert "line-2 left processes running" in done.stderr
    assert done.stderr.rstrip().endswith("the cause")


@needs_two_cpus
@pytest.mark.long
def test_seeds_that_are_quiet_at_first_do_not_all_start(tmp_path):
    jobs = run(sweep(*(f"SEED={seed} sleep 2.5" for seed in range(8)), tmp_path=tmp_path)).values()
    assert sum(each["started_s"] < 2.4 for each in jobs) <= 4


@pytest.mark.long
def test_jobs_wait_for_open_files_and_none_starts_after_a_stop(tmp_path):
    path = sweep(*(job(f"j{at}", ["sleep", "0.5"], "waiting") for at in range(3)), tmp_path=tmp_path)
    done = rlsched("-c", f'ulimit -n 32; exec "$0" run -f {path} --json', RLSCHED, program="sh")
    assert most_at_once(json.loads(done.stdout)["jobs"]) == 1
    stop = ["sh", "-c", "kill -INT $(cat pid); sleep 50"]
    path = sweep(*(job(f"k{at}", stop, "waiting") for at in range(6)), tmp_path=tmp_path)
    done = rlsched("-c", f'echo $$ > pid; exec "$0" run -f {path} --json', RLSCHED, program="sh")
    assert sum(each["started_s"] is not None for each in json.loads(done.stdout)["jobs"]) <= 2


@pytest.mark.long
def test_a_terminal_gets_a_live_table(tmp_path):
    path = sweep(toy("--end-after", 4), tmp_path=tmp_path)
    ours, theirs = pty.openpty()
    shown = b""
    command = [RLSCHED, "run", "-f", path, "--steps-regex", STEPS]
    env = os.environ | {"TERM": "xterm", "COLUMNS": "80"}
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=env) as process, suppress(OSError):
        os.close(theirs)
        while chunk := os.read(ours, 65536):
            shown += chunk
    os.close(ours)
    assert process.returncode == 0
    live, _, _results = shown.decode().partition("outcome")
    rows = [line.split() for line in live.splitlines() if "toy-job-1" in line and " s " in line]
    assert [float(rate) for rate in rows[-1][-2:]] == pytest.approx([100, 100], rel=0.3)


@pytest.mark.long
@needs_two_cpus
def test_a_job_that_turns_out_to_spin_is_paused_beside_busy_ones_and_nothing_is_started_twice(tmp_path):
    train = f"cd {shlex.quote(str(ROOT))} && echo started && python -m benchmarks.sweep.job"
    lines = [
        f"{train} DQN CartPole-v1 --threads 1 --steps 20000",
        f"{train} SAC Pendulum-v1 --threads 2 --steps 900",
    ]
    path = sweep(*lines, tmp_path=tmp_path)
    done = rlsched(
        "-c",
        CPUS,
        RLSCHED,
        "run",
        "--no-tune",
        "-f",
        path,
        "--steps-regex",
        r"steps=(\d+)",
        program="taskset",
    )
    assert done.returncode == 0, done.stderr
    assert "paused: " in done.stderr
    logs = [log.read_text() for log in tmp_path.glob("rlsched-run/logs/*")]
    assert [(log.count("started"), log.count("reward=")) for log in logs] == [(1, 1)] * 2


@needs_two_cpus
@pytest.mark.long
def test_a_sweep_learns_what_the_model_cannot_know_and_the_next_one_remembers(tmp_path):
    """These jobs confine themselves to one CPU, so two of them halve each other on a machine that has two.

    It needs an idle machine, or other work would explain the loss.
    """

    def pinned(name, seconds):
        command = toy("--busy", "--rate", rate, "--report-every", 20, "--end-after", seconds, "--tag", name)
        return job(name, ["taskset", "-c", CPUS.split(",")[0], *command], "busy")

    rate = profiles()[2]["spec"]["stepsPerS"]
    first = run(sweep(*(pinned(f"j{index}", 12 + index % 2 * 7) for index in range(8)), tmp_path=tmp_path))
    second = run(sweep(pinned("k0", 5), pinned("k1", 5), tmp_path=tmp_path), "--folder", "other")
    assert first["j0"]["predicted_retention"] > 0.85
    assert second["k0"]["predicted_retention"] < 0.8 or overlap_s(*second.values()) < 1
