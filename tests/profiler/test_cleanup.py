"""However rlsched ends, nothing of the job is left."""

import os
import signal
from pathlib import Path

import psutil
import pytest

from rlsched.profiler.jobs.job import Command, Job
from rlsched.profiler.jobs.pressure import pressure
from rlsched.profiler.system.cgroups import find_cpu_cgroups
from tests.support.objects import pod, write
from tests.support.processes import RLSCHED, STEPS, eventually, rlsched, running, tagged, toy

SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGKILL]


def restore_ctrl_c():
    """Tests that run in a shell's background inherit an ignored SIGINT."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def alive(processes):
    return [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


def test_a_finished_profile_leaves_no_process(tmp_path):
    command = toy("--orphan", "--tag", tmp_path)
    assert (
        rlsched(
            "profile", "-o", tmp_path / "p.yaml", "--steps-regex", STEPS, "--duration", 2, "--", *command
        ).returncode
        == 0
    )
    assert not tagged(tmp_path)


@pytest.mark.parametrize(
    "number",
    [pytest.param(each, marks=() if each == signal.SIGKILL else pytest.mark.long) for each in SIGNALS],
    ids=lambda number: number.name,
)
def test_a_signal_in_the_middle_of_a_probe_leaves_no_process_and_the_old_file(tmp_path, number):
    output = tmp_path / "p.yaml"
    output.write_text("earlier")
    command = [RLSCHED, "profile", "-o", output, "--steps-regex", STEPS, "--duration", 20, "--"]
    with running(
        [*command, *toy("--orphan", "--tag", tmp_path)],
        tmp_path / "log",
        process_group=0,
        preexec_fn=restore_ctrl_c,
    ) as process:
        parent = psutil.Process(process.pid)
        eventually(lambda: len(parent.children()) > 1)  # the supervisor and a stressor
        tree = parent.children(recursive=True)
        os.killpg(process.pid, number)
        assert process.wait(20) == (-number if number == signal.SIGKILL else 128 + number)
    eventually(lambda: not alive(tree), 10 if number == signal.SIGKILL else 0)
    assert output.read_text() == "earlier"
    assert "Traceback" not in (tmp_path / "log").read_text()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["log", "p.yaml"]


@pytest.mark.parametrize("number", SIGNALS[1:], ids=lambda number: number.name)
@pytest.mark.long
def test_a_signal_during_calibration_leaves_no_paused_job_and_no_cgroup(tmp_path, number):
    jobs = write(tmp_path / "jobs.yaml", pod("toy", containers=[{"command": toy("--tag", tmp_path)}]))
    command = [
        RLSCHED,
        "calibrate",
        "-f",
        jobs,
        "-o",
        tmp_path / "c.jsonl",
        "--steps-regex",
        STEPS,
        "--duration",
        1,
    ]
    cgroups = find_cpu_cgroups()
    with running(command) as process:

        def groups():
            return list(Path(cgroups.parent).glob(f"rlsched-{process.pid}-*")) if cgroups else []

        eventually(lambda: any(job.status() == psutil.STATUS_STOPPED for job in tagged(tmp_path)))
        assert groups() or not cgroups
        process.send_signal(number)
        process.wait(20)
        eventually(lambda: not tagged(tmp_path) and not groups(), 10 if number == signal.SIGKILL else 0)


def test_a_probe_gives_the_job_its_cpus_back():
    cpus = sorted(os.sched_getaffinity(0))
    with Job(Command("toy", tuple(toy()), STEPS)) as job:
        (process,) = job.processes()
        with pressure(job, cpus[-1:], stressors=1, busy_threads=[process.pid]):
            assert process.cpu_affinity() == cpus[-1:]
        assert process.cpu_affinity() == cpus
