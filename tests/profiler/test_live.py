"""Running jobs: their log files, attaching, traffic, and memory still to come."""

import os
import socket
import sys
import threading
import time
from contextlib import suppress

import psutil
import pytest

from rlsched.profiler import profile, read_profiles
from rlsched.profiler.jobs.steps import StepCounter
from rlsched.profiler.logs.follow import Follower
from rlsched.profiler.logs.output import Output
from rlsched.profiler.logs.tables import Csv, Monitor
from rlsched.scheduler import place
from tests.support.objects import node, pod
from tests.support.processes import STEPS, q_job, rlsched, running, toy
from tests.support.quiet import ahead_of_other_work

UNBUFFERED = {**os.environ, "PYTHONUNBUFFERED": "1"}


def append(path, text):
    with path.open("a") as file:
        file.write(text)


@pytest.mark.parametrize("rotation", ["rename", "truncate", "delete"])
def test_a_log_is_followed_through_half_lines_and_rotation(tmp_path, rotation):
    path = tmp_path / "job.log"
    follower = Follower(STEPS)
    follower.add(path, Output)
    seen = []
    for text in ("step=100\n", "step=200\nstep=3", "00\n", None, "step=400\n", "step=500\n"):
        if text:
            append(path, text)
        elif rotation == "rename":
            path.rename(tmp_path / "job.log.1")
        else:
            path.write_text("") if rotation == "truncate" else path.unlink()
        seen.append(follower.read())
    follower.close()
    assert seen == [None, 200, 300, None, 400, 500]


def test_of_a_large_log_only_the_header_and_the_end_are_read(tmp_path):
    path = tmp_path / "progress.csv"
    follower = Follower(None)
    path.write_text("x,time/total_timesteps\n" + "".join(f"{'0' * 500},{n}\n" for n in range(1, 20_001)))
    follower.add(path, Csv)
    append(path, "0,20500\n")
    assert follower.read() == 20_500
    follower.close()


def test_environments_add_up_and_a_better_source_takes_over_with_no_jump(tmp_path):
    follower = Follower(None)
    counter = StepCounter(None)
    paths = [tmp_path / f"{n}.monitor.csv" for n in range(2)]
    for path in paths:
        path.write_text('#{"t_start": 5, "env_id": "PongNoFrameskip-v4"}\nr,l,t\n1,400,1\n')
        follower.add(path, Monitor)
        append(path, "1,400,2\n")
    assert counter.advance(follower.read(), follower.best.rank) == 300
    follower.close()
    assert [counter.feed(1, b"global_step=%d, episodic_return=1\n" % n) for n in (9000, 9050)] == [None, 350]


def test_a_printed_stop_condition_is_not_taken_for_the_count():
    counter = StepCounter(None)
    counts = [counter.feed(1, b"{'timesteps_total': %d}\n" % n) for n in (200_000, 4000, 8000, 12_000)]
    assert counts == [None, None, 8000, 12_000]


def test_tunes_files_outrank_its_output_which_mixes_trials():
    counter = StepCounter(None)
    for count in (10, 20):
        counter.feed(1, b"timesteps_total: %d\n" % count)
    assert not counter.reads_output
    counter.advance(500, rank=0)
    assert {counter.feed(1, b"timesteps_total: %d\n" % n) for n in [900, 30] * 20} == {None}
    assert counter.advance(600, rank=0) == 120


def test_a_job_whose_output_goes_to_a_file_is_read_from_there(tmp_path):
    command = ["sh", "-c", f'exec "$@" > {tmp_path}/out', "sh", *toy()]
    assert profile(command, name="j", steps_regex=STEPS, duration_s=2).spec.steps_per_s == pytest.approx(
        100, rel=0.15
    )


@ahead_of_other_work()
def test_attaching_only_reads(tmp_path):
    with running(toy("--busy", "--report-every", 1), tmp_path / "out", env=UNBUFFERED) as job:
        process = psutil.Process(job.pid)
        affinities = set()
        done = threading.Event()

        def watch():
            while not done.wait(0.05):
                affinities.add((tuple(process.cpu_affinity()), process.status() == psutil.STATUS_STOPPED))

        threading.Thread(target=watch, daemon=True).start()
        options = ("--pid", job.pid, "--steps-regex", STEPS, "--duration", 3, "-o", tmp_path / "p.yaml")
        result = rlsched("profile", *options, env={**os.environ, "OMP_WAIT_POLICY": "ours"})
        done.set()
        assert (result.returncode, job.poll()) == (0, None), result.stderr
    spec = read_profiles(tmp_path / "p.yaml")[0].spec
    assert (spec.steps_per_s, spec.cpu.cores) == pytest.approx((100, 1), rel=0.15)
    assert (spec.probes, len(affinities)) == ((), 1)
    assert spec.threads.environment.get("OMP_WAIT_POLICY") != "ours"


@pytest.mark.long
def test_a_process_that_ends_meanwhile_is_profiled_from_what_it_ran(tmp_path):
    with running(toy("--end-after", 5), tmp_path / "job.log", env=UNBUFFERED) as job:
        options = ("--pid", job.pid, "--log", tmp_path / "job.log", "--steps-regex", STEPS, "--duration", 10)
        assert "ended early" in rlsched("profile", *options, "-o", tmp_path / "p.yaml").stderr
    assert read_profiles(tmp_path / "p.yaml")[0].spec.steps_per_s == pytest.approx(100, rel=0.15)


def test_a_pipe_is_never_read_and_a_silent_process_is_explained(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with running(toy()) as job:
        options = ("--pid", job.pid, "--startup-timeout", 1, "-o", tmp_path / "p.yaml")
        assert "not a plain file" in rlsched("profile", *options, "--log", tmp_path / "pipe").stderr
        assert "Name its log with --log" in rlsched("profile", *options).stderr


ROLE = """
import socket, sys, time
peer = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
with socket.create_server(("127.0.0.1", 0)) as own:
    inner, other_end = socket.create_connection(own.getsockname()), own.accept()[0]
for step in range(1, 10**6):
    inner.sendall(bytes(30_000)), other_end.recv(30_000, socket.MSG_WAITALL)
    peer.sendall(bytes(20_000)), peer.recv(5000, socket.MSG_WAITALL)
    time.sleep(0.01)
    print(f"step={step}")
"""


@pytest.mark.parametrize(
    ("role", "per_step"),
    [("actor", (20_000, 5000)), pytest.param("learner", (5000, 20_000), marks=pytest.mark.long)],
)
def test_a_roles_traffic_leaves_out_what_it_sends_to_itself(tmp_path, role, per_step):
    def answer():
        with suppress(OSError), listener.accept()[0] as connection:
            while connection.recv(20_000, socket.MSG_WAITALL):
                connection.sendall(bytes(5000))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer, daemon=True).start()
        options = ("--role", role, "--steps-regex", STEPS, "--duration", 3, "-o", tmp_path / "p.yaml")
        done = rlsched("profile", *options, "--", sys.executable, "-c", ROLE, listener.getsockname()[1])
    assert done.returncode == 0, done.stderr
    spec = read_profiles(tmp_path / "p.yaml")[0].spec
    rates = spec.traffic.rollout_bytes_per_s, spec.traffic.weight_bytes_per_s
    assert [rate / spec.steps_per_s for rate in rates] == pytest.approx(per_step, rel=0.15)


def test_a_buffer_that_fills_late_is_projected_and_placement_counts_it():
    measured = profile(q_job("--frame-buffer", 200_000), name="late", steps_regex=STEPS, duration_s=4)
    memory = measured.spec.memory
    assert memory.peak_bytes < 1e9
    assert memory.projected_peak_bytes == pytest.approx(200_000 * 84 * 84 * 3, rel=0.05)
    assert {"gymnasium", "numpy", "python"} <= measured.spec.software.keys()
    small, large = (place(pod("p", "late"), measured, node("a", memory=size))[0] for size in ("2Gi", "8Gi"))
    assert (small.node, large.node) == (None, "a")


SB3_WITH_IMAGES = """
import ale_py, stable_baselines3 as sb3, torch
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.logger import configure
torch.set_num_threads(1)
model = sb3.DQN("CnnPolicy", make_atari_env("BreakoutNoFrameskip-v4"), buffer_size=200_000, train_freq=32)
model.set_logger(configure(__import__("sys").argv[1], ["csv"]))
model.learn(10**7, log_interval=1)
"""


@pytest.mark.long
def test_a_silent_stable_baselines3_job_is_read_from_its_csv_and_its_buffer_is_projected(tmp_path):
    began = time.monotonic()
    spec = profile([sys.executable, "-c", SB3_WITH_IMAGES, tmp_path], name="dqn", duration_s=20).spec
    assert time.monotonic() - began < 90
    assert (spec.training.framework, spec.training.algorithm) == ("stable-baselines3", "dqn")
    assert spec.training.reward is not None
    assert spec.memory.projected_peak_bytes - spec.memory.peak_bytes == pytest.approx(
        2 * 200_000 * 84 * 84, rel=0.1
    )
