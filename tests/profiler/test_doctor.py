"""Each finding, on a real job that has the fault, and on the same job after the remedy."""

import json
import os
import re
import shlex
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

import httpx
import pytest

from rlsched.profiler import profile
from rlsched.profiler.doctor.cpu_checks import noisy_neighbour
from rlsched.profiler.doctor.diagnose import diagnose, run_checks
from rlsched.profiler.doctor.examination import Examination
from rlsched.profiler.jobs.counters import Snapshot, ThreadCounters, ThreadId
from rlsched.profiler.jobs.job import Command
from rlsched.profiler.system.cgroups import find_cpu_cgroups
from rlsched.profiler.system.machine import describe_machine
from tests.support.jvm import build_service
from tests.support.nvml import install_gpu
from tests.support.processes import (
    BUSY,
    RLSCHED,
    ROOT,
    corpus_job,
    eventually,
    free_port,
    q_job,
    rlsched,
    running,
    sb3,
    toy,
)

STEPS = r"steps?=(\d+)"
KERAS = [sys.executable, ROOT / "examples" / "keras_dqn.py"]
CPUS = sorted(os.sched_getaffinity(0))
long = pytest.mark.long
needs_two_cpus = pytest.mark.skipif(len(CPUS) < 2, reason="needs two CPUs")


class Findings(dict):
    """Findings holds the doctor's findings by their code, and all its output in `whole`."""

    def __init__(self, text):
        self.whole = json.loads(text)
        super().__init__((finding["code"], finding) for finding in self.whole["findings"])
        assert all(finding["evidence"] and finding["remedy"] for finding in self.values())


def doctor(command, *options, duration=6, regex=STEPS, **settings):
    flags = ["--json", "--duration", duration, *options, *(["--steps-regex", regex] if regex else [])]
    done = rlsched("doctor", *flags, *(["--", *command] if command else []), **settings)
    assert done.returncode == 0, done.stderr
    return Findings(done.stdout)


def only(code, findings):
    assert list(findings) == [code], findings
    return findings[code]


def pinned(cpus, command):
    return ["taskset", "-c", ",".join(map(str, cpus)), *command]


@long
@needs_two_cpus
@pytest.mark.parametrize(("threads", "remedy"), [(2, "OMP_WAIT_POLICY=PASSIVE"), (None, "OMP_NUM_THREADS=1")])
def test_spinning_threads(threads, remedy):
    job = pinned(
        CPUS[-2:],
        sb3("A2C", "CartPole-v1", "--log-interval", 5, *(["--threads", threads] if threads else [])),
    )
    finding = only("spinning-threads", doctor(job, regex=None))
    assert remedy in finding["remedy"]
    assert finding["gain"] > 1.2
    assert doctor(["env", remedy, *job], regex=None) == {}


@long
def test_far_more_threads_than_cpus():
    job = pinned(CPUS[-2:], corpus_job("sb3", "SAC", "Pendulum-v1", "--threads"))
    evidence = only("spinning-threads", doctor([*job, 8]))["evidence"]
    assert re.search("[4-8] threads", evidence)  # some may get too little time to count as busy
    assert doctor([*job, 1]) == {}


@long
def test_cpu_throttled():
    if (cgroups := find_cpu_cgroups()) is None:
        pytest.skip("needs the right to make CPU cgroups")
    (group := cgroups.new_path()).mkdir()
    job = ["sh", "-c", f'echo $$ > {group}/cgroup.procs && exec "$@"', "sh", *q_job()]
    try:
        cgroups.set_limit(group, 0.4)
        finding = only("cpu-throttled", doctor(job))
        assert "limit of 0.4 cores" in finding["evidence"]
        assert finding["gain"] == pytest.approx(2.5, rel=0.2)
        cgroups.set_limit(group, 2)
        assert doctor(job) == {}
    finally:
        group.rmdir()


@long
@needs_two_cpus
def test_noisy_neighbour():
    with running(pinned(CPUS[-1:], BUSY)):
        finding = only("noisy-neighbour", doctor(pinned(CPUS[-1:], q_job())))
        assert finding["gain"] == pytest.approx(2, rel=0.2)
        assert doctor(pinned(CPUS[:1], q_job())) == {}


@pytest.mark.parametrize(("cores", "queued", "gain"), [(0.5, 0.5, 2), (0.05, 0.2, 1.25), (0.05, 0.1, 1)])
def test_a_job_that_sleeps_gains_no_more_than_the_time_for_which_it_queued(cores, queued, gain):
    counters = {ThreadId(1, 1): ThreadCounters(run_s=10 * cores, wait_s=10 * queued)}
    snapshots = [Snapshot(0, [], 0, 0, 0, {}), Snapshot(10, [], 10 * cores, 0, 0, counters)]
    finding = noisy_neighbour(Examination(describe_machine(), snapshots=snapshots, neighbour_cores=0.9))
    assert (finding.gain if finding else 1) == pytest.approx(gain, rel=0.05)


@long
def test_a_job_whose_own_processes_queue_has_no_noisy_neighbour():
    job = pinned(CPUS[-1:], corpus_job("actor_learner", "async", "CartPole-v1", "--envs", 3))
    assert "noisy-neighbour" not in doctor(job)


@long
def test_per_call_overhead():
    before = doctor(KERAS, duration=10)
    after = doctor([*KERAS, "--mended"], duration=10)
    evidence = only("per-call-overhead", before)["evidence"]
    assert "`predict`, called from q_values (keras_dqn.py" in evidence
    assert "`fit`, called from learn (keras_dqn.py" in evidence
    assert after == {}
    assert after.whole["steps_per_s"] > 1.5 * before.whole["steps_per_s"]


@long
def test_without_stacks_keras_progress_bars_give_its_calls_away(tmp_path, monkeypatch):
    script = tmp_path / "noisy.py"
    script.write_text(KERAS[1].read_text().replace("verbose=0", "verbose=1"))
    monkeypatch.setattr("shutil.which", lambda *_, **__: None)
    diagnosis = diagnose(Command("job", (sys.executable, str(script)), STEPS), 5)
    assert "per-call-overhead" in [finding.code for finding in diagnosis.findings]
    assert any("py-spy is not installed" in note for note in diagnosis.notes)


@long
def test_slowing_down():
    findings = doctor(q_job("--rescan"), duration=30)
    assert "sample (q_job.py" in only("slowing-down", findings)["evidence"]
    assert doctor(q_job(), duration=30) == {}


@pytest.fixture
def examine(monkeypatch):
    """Return a function that runs a command under the doctor, and gives the Examination that it records."""
    monkeypatch.setattr("rlsched.profiler.doctor.diagnose.run_checks", lambda exam, earlier: exam)
    return lambda command, duration_s: diagnose(Command("job", tuple(command), STEPS), duration_s)


@long
def test_one_drop_when_learning_starts_is_not_slowing_down(examine):
    before_learning = examine(q_job("--learning-starts", 10**9), 3)
    learning_starts = round(8 * before_learning.steps_per_s)  # about 8 s in, on any machine
    exam = examine(q_job("--learning-starts", learning_starts, "--batch", 256), 20)
    assert exam.steady_reports[0].steps < learning_starts < exam.steady_reports[-1].steps
    assert run_checks(exam).findings == []


def test_the_speed_of_the_jobs_cpu_is_read_while_it_is_watched(examine):
    exam = examine(toy("--busy"), 2)
    assert any(reading.at_s > exam.steady_from_s for reading in exam.cpu_speeds)


@long
def test_stalls():
    evidence = only("stalls", doctor(q_job("--upload", 1), duration=9))["evidence"]
    assert "after step 8,000" in evidence
    assert "idle" in evidence
    assert "upload_checkpoint (q_job.py" in evidence
    assert doctor(q_job(), duration=3) == {}


@long
def test_a_busy_gap_far_beyond_the_usual_is_a_stall():
    assert "evaluate (q_job.py" in only("stalls", doctor(q_job("--evaluate", 4), duration=10))["evidence"]


@long
def test_a_job_that_hangs_gets_a_finding_and_no_error():
    finding = only("stalls", doctor(toy("--busy", "--hang-after", 2)))
    assert "had not ended" in finding["evidence"]


@contextmanager
def started_by_rest(port):
    def start():
        with suppress(httpx.TransportError):
            return httpx.post(f"http://127.0.0.1:{port}/train", trust_env=False).is_success

    caller = threading.Thread(target=eventually, args=(start,))
    caller.start()
    yield
    caller.join()


@long
def test_a_jvm_job_that_stalls_after_an_upgrade(tmp_path):
    port = free_port()
    earlier = tmp_path / "earlier.yaml"
    old = build_service(tmp_path, "1.4.0", port)
    new = build_service(tmp_path, "2.0.1", port)
    with started_by_rest(port):
        profile(old, name="earlier", steps_regex=STEPS, duration_s=8, restart=False).save(earlier)
    assert "hunter2" not in earlier.read_text()
    with started_by_rest(port):
        findings = doctor(new, "--against", earlier, duration=10)
    assert list(findings) == ["stalls", "regression"]
    assert "after step 80," in findings["stalls"]["evidence"]
    assert "replay 1.4.0 -> 2.0.1" in findings["regression"]["evidence"]
    assert any("not a Python job" in note for note in findings.whole["notes"])
    with started_by_rest(port):
        assert doctor(old, "--against", earlier, duration=10) == {}


@long
def test_a_running_service_is_examined_from_its_log_and_left_running(tmp_path):
    port = free_port()
    with running(build_service(tmp_path, "2.0.1", port), tmp_path / "output") as service:
        command = [
            RLSCHED,
            "doctor",
            "--json",
            "--duration=8",
            "--steps-regex",
            STEPS,
            f"--pid={service.pid}",
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as attached:
            assert "waiting" in attached.stderr.readline()
            with started_by_rest(port):
                findings = Findings(attached.communicate()[0])
        assert service.poll() is None
    assert "after step 80," in only("stalls", findings)["evidence"]


def test_a_job_that_has_hung_already_is_examined_where_it_stands(tmp_path):
    with (tmp_path / "out").open("w") as out:
        print("step=70\nstep=80", file=out, flush=True)
        with subprocess.Popen(["sleep", "60"], stdout=out) as hung:
            options = ("--duration=1", "--startup-timeout=1", "--steps-regex", STEPS, "--pid", hung.pid)
            done = rlsched("doctor", "--json", *options)
            hung.kill()
    assert "stood at step 80 for" in only("stalls", Findings(done.stdout))["evidence"]


@long
def test_regression_lists_the_settings_that_differ(tmp_path):
    earlier = tmp_path / "earlier.yaml"
    profile(q_job(), name="earlier", steps_regex=STEPS, duration_s=6).save(earlier)
    slower = ["env", "OMP_WAIT_POLICY=PASSIVE", *q_job("--batch", 256)]
    finding = only("regression", doctor(slower, "--against", earlier))
    assert "OMP_WAIT_POLICY absent -> PASSIVE" in finding["evidence"]
    assert finding["gain"] > 1.5
    assert doctor(q_job(), "--against", earlier) == {}


@long
def test_memory_growth_of_a_leak():
    assert "No end" in only("memory-growth", doctor(q_job("--keep-frames")))["evidence"]
    assert doctor(q_job()) == {}


@long
def test_memory_growth_of_a_buffer_that_fills_late():
    evidence = only("memory-growth", doctor(q_job("--frame-buffer", 200_000)))["evidence"]
    assert "peak at 4.0 GiB" in evidence  # 200,000 frames of 84 by 84 by 3, and the rest
    assert doctor(q_job("--frame-buffer", 20_000)) == {}


@contextmanager
def simulator(delay_s):
    def answer():
        with suppress(OSError), listener.accept()[0] as connection:
            while connection.recv(1):
                time.sleep(delay_s)
                connection.sendall(b"!")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer, daemon=True).start()
        yield listener.getsockname()[1]


@long
def test_waiting():
    with simulator(0.03) as port:
        evidence = only("waiting", doctor(q_job("--simulator", port, "--batch", 512)))["evidence"]
    assert f"127.0.0.1 port {port}" in evidence
    assert "transitions (q_job.py" in evidence
    with simulator(0) as port:
        assert doctor(q_job("--simulator", port, "--batch", 512)) == {}


@long
def test_subprocess_overhead():
    job = corpus_job("sb3", "A2C", "CartPole-v1", "--envs", 4)
    assert "4 workers" in only("subprocess-overhead", doctor([*job, "--subprocess"]))["evidence"]
    assert doctor(job) == {}


@long
@needs_two_cpus
def test_starved_learner():
    job = pinned(CPUS[-2:], q_job("--ahead", 55, "--actors"))
    assert only("starved-learner", doctor([*job, 1]))["gain"] > 1.3
    assert doctor([*job, 2]) == {}


@long
@pytest.mark.parametrize(("utilisation", "codes"), [(4, ["idle-gpu"]), (70, [])])
def test_idle_gpu_from_a_stand_in_for_the_driver(monkeypatch, utilisation, codes):
    install_gpu(monkeypatch, 4321, utilisation=utilisation)
    diagnosis = diagnose(Command("job", tuple(q_job("--ahead", 4321)), STEPS), 3)
    assert [finding.code for finding in diagnosis.findings] == codes


def with_shm(size, command):
    unshare = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"], check=False).returncode:
        pytest.skip("needs user namespaces")
    script = f"mount -t tmpfs -o size={size} none /dev/shm && exec {shlex.join(command)}"
    return [*unshare, "sh", "-c", script]


@long
def test_small_shm():
    job = q_job("--frame-buffer", 2800, "--shared")
    assert "64 MiB" in only("small-shm", doctor(with_shm("64m", job)))["evidence"]
    assert doctor(with_shm("1g", job)) == {}
    assert doctor(with_shm("64m", q_job())) == {}


@long
def test_a_buffer_that_is_still_filling_in_shared_memory_is_no_leak():
    assert doctor(with_shm("1g", q_job("--frame-buffer", 20_000, "--shared"))) == {}


@long
def test_small_shm_makes_ray_use_the_disk():
    job = corpus_job("rllib", "PPO", "CartPole-v1", "--rollout", 256)
    assert "on disk" in only("small-shm", doctor(with_shm("64m", job), "--startup-timeout", 120))["evidence"]
    assert doctor(with_shm("1g", job), "--startup-timeout", 120) == {}


@long
def test_a_job_that_dies_of_a_small_shm_is_told_so():
    job = with_shm("128m", q_job("--frame-buffer", 20_000, "--shared"))
    done = rlsched("doctor", "--steps-regex", STEPS, "--duration", 24, "--", *job)
    assert done.returncode == 1
    assert "Bus error" in done.stderr
    assert "small-shm" in done.stderr


HEALTHY = {
    "PPO, a table for each rollout": (sb3("PPO", "CartPole-v1", "--threads", 1), None),
    "SAC, a table for each episode": (sb3("SAC", "Pendulum-v1", "--threads", 1), None),
    "DQN with a million transitions": (sb3("DQN", "MountainCar-v0", "--threads", 1), None),
    "TD3 with passive threads": (
        ["env", "OMP_WAIT_POLICY=PASSIVE", *corpus_job("sb3", "TD3", "Hopper-v5", "--threads", 2)],
        STEPS,
    ),
    "PPO on Atari, with long updates": (
        corpus_job("sb3", "PPO", "PongNoFrameskip-v4", "--rollout", 128, "--updates", 4),
        STEPS,
    ),
    "A2C on Atari in subprocesses": (
        corpus_job("sb3", "A2C", "BreakoutNoFrameskip-v4", "--envs", 2, "--subprocess"),
        STEPS,
    ),
    "RLlib PPO": (corpus_job("rllib", "PPO", "CartPole-v1", "--runners", 1, "--rollout", 256), STEPS),
    "RLlib IMPALA": (corpus_job("rllib", "IMPALA", "CartPole-v1", "--runners", 2), STEPS),
    "Keras DQN": (corpus_job("keras", "DQN", "CartPole-v1"), STEPS),
    "actors and a learner": (corpus_job("actor_learner", "async", "CartPole-v1", "--envs", 2), STEPS),
    "evolution strategies": (corpus_job("search", "ES", "HalfCheetah-v5"), STEPS),
    "a loop behind a launcher": (
        [sys.executable, "-c", "import subprocess, sys; subprocess.run(sys.argv[1:])", *q_job()],
        STEPS,
    ),
}


@long
@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_job_gets_no_finding(name):
    command, regex = HEALTHY[name]
    findings = doctor(command, "--startup-timeout", 120, duration=12, regex=regex)
    assert findings == {}
    assert findings.whole["steps_per_s"], "most checks say nothing of a job whose speed is unknown"


def test_without_the_right_to_trace_it_says_so_and_goes_on():
    hidden = "import ctypes, runpy, sys; ctypes.CDLL(None).prctl(4, 0); sys.argv.pop(0)"  # PR_SET_DUMPABLE
    job = [sys.executable, "-c", f"{hidden}; runpy.run_path(sys.argv[0])", *toy("--rate", 50)[1:]]
    drop = ["setpriv", "--bounding-set=-sys_ptrace"] if os.geteuid() == 0 else []
    command = [*drop, RLSCHED, "doctor", "--json", "--duration=2", "--steps-regex", STEPS, "--", *job]
    findings = Findings(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    assert list(findings) == ["waiting"]
    assert any("no Python stacks: there is no right to trace it" in note for note in findings.whole["notes"])


@pytest.mark.parametrize(
    ("args", "status", "cause"),
    [
        ([], 2, "either a command"),
        (["--pid", 2**22 + 1], 2, "no process has the id"),
        (["--steps-regex", STEPS, "--", *toy("--end-after", 0.2)], 2, "ended too soon"),
        (["--steps-regex", STEPS, "--", *toy("--end-after", 0.5, "--status", 3)], 1, "caught fire"),
    ],
)
def test_what_cannot_be_examined_is_refused_with_its_cause(args, status, cause):
    done = rlsched("doctor", *args)
    assert (done.returncode, done.stdout) == (status, "")
    assert cause in done.stderr
