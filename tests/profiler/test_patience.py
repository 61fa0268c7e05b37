"""A job that reports nothing is told whether it is starved of CPU or silent."""

import os
import shlex
import sys
from contextlib import ExitStack, contextmanager

import pytest

from rlsched.profiler import InputError, JobError, profile
from rlsched.profiler.jobs.counters import ThreadCounters, ThreadId, Usage
from rlsched.profiler.jobs.job import Command, Job
from rlsched.profiler.jobs.patience import describe_starvation, wait_for_report
from rlsched.profiler.jobs.sampler import Interval, Sampler, SamplingPlan
from tests.support.objects import pod, write
from tests.support.processes import BUSY, STEPS, eventually, rlsched, running, toy

CPUS = sorted(os.sched_getaffinity(0))
QUIET = [sys.executable, "-c", "import time; time.sleep(600)"]


def on(cpus, command):
    return ["taskset", "-c", ",".join(map(str, cpus)), *command]


@contextmanager
def busy_processes(count, cpus):
    with ExitStack() as stack:
        for _ in range(count):
            stack.enter_context(running(on(cpus, BUSY)))
        yield


@pytest.mark.parametrize(
    "command",
    ["profile", *(pytest.param(each, marks=pytest.mark.long) for each in ("doctor", "tune", "calibrate"))],
)
def test_a_starved_pool_is_told_so_by_every_command(command, tmp_path):
    job = on(CPUS[-1:], toy("--threads", 2, "--startup", 600))
    arguments = {
        "profile": ["-o", tmp_path / "p.yaml", "--", *job],
        "calibrate": [
            *("-f", write(tmp_path / "jobs.yaml", pod("job", containers=[{"command": job}]))),
            *("-o", tmp_path / "corpus.jsonl"),
        ],
    }.get(command, ["--", *job])
    with busy_processes(2, CPUS[-1:]):
        done = rlsched(command, "--startup-timeout", 2, *arguments)
    assert done.returncode == 2
    message = " ".join(done.stderr.split())
    assert "starved of CPU" in message
    assert "OMP_NUM_THREADS=1" in message
    assert "verbose=1" not in message


def test_a_job_that_is_starved_after_its_first_report_is_told_so():
    job = on(CPUS[-1:], [sys.executable, "-S", "-c", "print('step=1')\nwhile True: pass"])
    with busy_processes(5, CPUS[-1:]), pytest.raises(JobError, match=r"stopped reporting.*starved of CPU"):
        profile(job, name="job", steps_regex=STEPS, startup_timeout_s=1)


def test_time_in_the_queue_does_not_count_against_the_timeout():
    job = on(CPUS[-1:], toy("--busy", "--report-every", 150))  # 1.5 s alone, and 3 s beside a busy process
    with busy_processes(1, CPUS[-1:]), Job(Command("job", tuple(job), STEPS)) as process:
        first = Sampler(process, SamplingPlan(warm_up_s=0, patience_s=2.5)).wait_for_first_report()
    assert first.at_s > 2.5


def test_a_silent_job_is_advised_to_print_however_busy_the_machine_is():
    with busy_processes(2, CPUS[-1:]), pytest.raises(InputError, match="verbose=1") as raised:
        profile(on(CPUS[-1:], QUIET), name="job", startup_timeout_s=2)
    assert "starved" not in str(raised.value)


def test_a_starved_job_that_has_never_reported_may_be_silent_too():
    with busy_processes(5, CPUS[-1:]), pytest.raises(InputError, match=r"starved of CPU.*prints its steps"):
        profile(on(CPUS[-1:], BUSY), name="job", startup_timeout_s=1)


def test_a_job_that_only_queues_is_not_idle():
    """`run` ends a job as hung once it has been idle for long. This one gets a CPU once in seconds."""
    script = "import os; os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))\nwhile True: pass"
    with Job(Command("job", tuple(on(CPUS[-1:], [sys.executable, "-S", "-c", script])))) as process:
        eventually(lambda: os.sched_getscheduler(process.processes()[0].pid) == os.SCHED_IDLE)
        with busy_processes(2, CPUS[-1:]):
            sampler = Sampler(process, SamplingPlan(warm_up_s=0, counters=Interval(0.1), sample_history=10))
            idle_s = []
            while len(idle_s) < 10:
                if sampler.poll(wait_until_s=60):
                    idle_s.append(sampler.idle_s)
    assert any(sample.usage.wait_s == sample.usage.run_s == 0 for sample in sampler.samples)
    assert idle_s == [0] * 10


@pytest.mark.parametrize(
    ("before", "sleeps", "after", "expected"),
    [(True, 0, True, True), (True, 1, True, False), (False, 0, True, False), (True, 0, False, False)],
)
def test_a_thread_that_merely_wakes_at_a_reading_did_not_queue_throughout(before, sleeps, after, expected):
    later = ThreadCounters(voluntary_switches=sleeps, is_runnable=after)
    assert later.since(ThreadCounters(is_runnable=before)).is_runnable == expected


def usage(threads, run_s, wait_s, sleeps=0):
    each = ThreadCounters(run_s, wait_s, voluntary_switches=sleeps)
    return Usage(60, threads * run_s, 0, 0, {ThreadId(1, tid): each for tid in range(threads)})


@pytest.mark.parametrize(
    ("used", "is_starved"),
    [
        pytest.param(usage(2, run_s=30, wait_s=30), True, id="a spinning pool beside other work"),
        pytest.param(usage(2, run_s=60, wait_s=0), False, id="the same alone"),
        pytest.param(usage(4, run_s=30, wait_s=30), False, id="threads that only wait for each other"),
        pytest.param(usage(2, run_s=30, wait_s=30, sleeps=10**6), False, id="a pool that sleeps"),
        pytest.param(usage(1, run_s=30, wait_s=30), False, id="one thread"),
    ],
)
def test_of_jobs_that_had_all_their_time_only_a_preempted_spinning_pool_is_starved(used, is_starved):
    description = describe_starvation(used, cpus=2, had_its_time=True)
    assert (description is not None) == is_starved
    if is_starved:
        assert "OMP_WAIT_POLICY=PASSIVE" in description


def test_a_profile_taken_on_a_busy_machine_says_so_even_of_a_job_that_runs_little():
    job = on(CPUS[-1:], toy("--busy", "--report-every", 1))
    with busy_processes(5, CPUS[-1:]):
        spec = profile(job, name="job", steps_regex=STEPS, duration_s=3).spec
    assert spec.cpu.cores * spec.measurement.solo_s < 1
    assert any("waited for a CPU" in warning for warning in spec.warnings)


def test_a_job_at_work_under_a_bar_is_given_time_for_a_slow_first_step():
    script = "import time\nprint('0/9 [00:00<?, ?it/s]')\nwhile time.process_time() < 1.2: pass\n"
    script += "print('1/9 [00:01<00:09, 1.2s/it]')\ntime.sleep(60)"
    with Job(Command("slow", (sys.executable, "-c", script))) as job:
        assert wait_for_report(job, 0.5, is_first=True).steps == 1


@pytest.mark.long
@pytest.mark.parametrize("others", [0, 4])
def test_a_job_with_more_threads_than_cpus_is_warned_only_of_other_work(others):
    cpus = sorted(os.sched_getaffinity(0))
    helpers = shlex.join(map(str, BUSY)) + " & "
    command = ["sh", "-c", helpers * 2 * len(cpus) + shlex.join(map(str, toy()))]
    with busy_processes(others * len(cpus), cpus):
        spec = profile(command, name="crowd", steps_regex=STEPS, duration_s=3, restart=False).spec
    assert any("waited for a CPU" in warning for warning in spec.measurement.warnings) == bool(others)
