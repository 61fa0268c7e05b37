"""Watch a job from its first report, and record an Examination of it for the checks."""

import os
import re
from contextlib import suppress
from pathlib import Path

import psutil

from rlsched.common.api.job_profile import thread_settings
from rlsched.common.errors import InputError

from ..jobs.attached import AttachedJob
from ..jobs.counters import ThreadId, Usage, busiest_environment
from ..jobs.running import JobFinished, RunningJob
from ..jobs.sampler import Interval, Sampler, SamplingPlan
from ..jobs.steps import Report
from ..jobs.warm_up import WARM_UP_SHARE
from ..progress import Progress
from ..system.gpu import GpuWatch, has_driver_open
from ..system.machine import describe_machine
from ..system.procfs import command_line, read_text
from .cpu_monitor import CpuMonitor
from .cpu_speed import measure_cpu_speed
from .examination import Examination, MemoryReading, ProcessInfo, SpeedReading, WaitChannel
from .shared_memory import SharedMemoryMonitor
from .stack_recorder import StackRecorder

# Snapshots are as frequent as three limits allow: their interval, their cost and their number.
_MIN_SNAPSHOT_INTERVAL_S = 0.1
_BUDGET_CORES = 0.03
_MAX_SNAPSHOTS = 600
_MAX_RESOURCE_READINGS = 16  # of memory, the GPU, /dev/shm and cgroups, which cost more
_MAX_REPORTS = 20_000
_POOL_LIBRARY = re.compile(r"lib(?:[gi]?omp|mkl|\w*openblas|blis)")
_ARRAY_LIBRARY = re.compile(r"/(?:numpy|torch|jaxlib|tensorflow)/")


class Examiner:
    """An Examiner drives a Sampler over one job, and adds the readings that only the doctor needs.

    `patience_s` is the longest wait for the job's first report, and for its learning to begin.
    """

    def __init__(
        self, job: RunningJob, gpus: GpuWatch, duration_s: float, patience_s: float, progress: Progress
    ) -> None:
        self.exam = Examination(describe_machine())
        self._job = job
        self._gpus = gpus
        self._duration_s = duration_s
        self._patience_s = patience_s
        self._progress = progress
        self._sampler = Sampler(job, _sampling_plan(duration_s, patience_s), gpus)
        self._shared_memory = SharedMemoryMonitor()
        self._stack_recorder: StackRecorder | None = None
        self._cpu_monitor: CpuMonitor | None = None  # made when the warm-up is over

    def examine(self) -> Examination:
        """Watch the job, and return what was recorded.

        Raise JobError if the job fails. `exam` then holds what was recorded until the failure.
        """
        exam = self.exam
        self._wait_for_first_report()
        self._progress.enter("watching")
        try:
            self._watch()
        except JobFinished:
            exam.finished = True
        finally:
            exam.reports = list(self._sampler.reports)
            exam.usual_silence_s = self._job.usual_silence_s
            exam.reservations = self._sampler.reservations
            exam.software = self._sampler.software
            exam.training = self._sampler.training
            if self._stack_recorder:
                exam.stacks = self._stack_recorder.finish()
        exam.gpu = self._gpus.gpu
        exam.gpu_pids = self._gpus.pids
        exam.last_lines = self._job.counter.last_lines()
        exam.notes = self._notes()
        return exam

    # The course of the watch

    def _wait_for_first_report(self) -> None:
        """A job that has hung already never reports, so take the count at which its log stands."""
        try:
            self._sampler.wait_for_first_report()
        except InputError:
            steps = self._job.logged_steps
            if self._job.now_s() < self._patience_s or steps is None:
                raise
            self._sampler.add_report(Report(0.0, steps))

    def _watch(self) -> None:
        self._sampler.read_counters()
        self._record_sample()
        self._start_stack_recorder()
        began_s = self._job.now_s()
        self._warm_up()
        self._record_processes()
        self._start_cpu_monitor()

        # However long the warm-up took, the steady period gets half of the duration.
        end_s = max(began_s + self._duration_s, self._job.now_s() + self._duration_s / 2)
        self._run_until((self._job.now_s() + end_s) / 2)
        self._record_processes()
        self._run_until(end_s)
        self._wait_for_two_steady_reports(deadline_s=end_s + max(self._duration_s, self._job.usual_silence_s))

        self._sampler.read_counters()
        self._sampler.read_memory()
        self._sampler.read_gpu()
        self._record_sample()
        self._record_processes()

    def _warm_up(self) -> None:
        self.exam.steady_from_s = self._job.now_s()  # stands if the job ends during its warm-up
        while not self._sampler.warm_up.is_over:
            self._run_until(self._job.now_s() + _MIN_SNAPSHOT_INTERVAL_S)
        self._sampler.read_counters()
        self._record_sample()
        self.exam.steady_from_s = self.exam.end_s

    def _wait_for_two_steady_reports(self, deadline_s: float) -> None:
        """Give a job that reports rarely the time to show its speed."""
        while self._job.now_s() < deadline_s:
            steady = [report for report in self._sampler.reports if report.at_s >= self.exam.steady_from_s]
            if len(steady) >= 2:
                return
            self._run_until(self._job.now_s() + 0.5)

    def _run_until(self, end_s: float) -> None:
        while self._job.now_s() < end_s:
            if self._sampler.poll(end_s):
                self._record_sample()

    def _start_stack_recorder(self) -> None:
        processes = self.exam.snapshots[-1].processes
        python_pids = [process.pid for process in processes if "python" in _program(process).lower()]
        if python_pids:
            longest_s = 2 * self._duration_s + self._patience_s
            self._stack_recorder = StackRecorder(self._busiest(python_pids), self._job.now_s(), longest_s)

    def _start_cpu_monitor(self) -> None:
        own_pids = [os.getpid()]
        if self._stack_recorder and self._stack_recorder.pid:
            own_pids.append(self._stack_recorder.pid)
        main_pid = self._busiest(self._pids())
        with suppress(OSError):
            cpus = os.sched_getaffinity(main_pid)
            for pid in self._pids():
                cpus |= os.sched_getaffinity(pid)
            self._cpu_monitor = CpuMonitor(main_pid, cpus, own_pids)
            self.exam.cpus = len(cpus)

    # Readings

    def _record_sample(self) -> None:
        """Record the sampler's latest snapshot, and take the readings that go with it."""
        snapshot = self._sampler.snapshot
        if snapshot.threads:
            self.exam.snapshots.append(snapshot)
            self._record_main_thread()
        elif not self.exam.snapshots:  # The job has just ended, but an examination needs one snapshot.
            self.exam.snapshots.append(snapshot)
        if self._sampler.has_read_memory:
            self._record_resources()

    def _record_main_thread(self) -> None:
        """Record what the thread that makes the steps is waiting for, and how fast its CPU is."""
        exam = self.exam
        thread = _main_thread(exam.snapshots[-1].since(exam.snapshots[0]))
        function = read_text(thread.pid, f"task/{thread.tid}/wchan")
        if function not in ("", "0"):
            exam.wait_channels.append(WaitChannel(exam.end_s, function))
        if speed := measure_cpu_speed(thread.pid, thread.tid):
            exam.cpu_speeds.append(SpeedReading(exam.end_s, speed))

    def _record_resources(self) -> None:
        """Record the job's memory, its /dev/shm, its limits, and what its neighbours use."""
        exam = self.exam
        if used_bytes := self._sampler.memory[-1].use.now_bytes:
            exam.memory.append(MemoryReading(exam.end_s, used_bytes))
        pids = self._pids()
        self._shared_memory.read(self._busiest(pids), pids)
        exam.shared_memory = self._shared_memory.peak
        if self._cpu_monitor is None:
            return
        busy_cores = self._cpu_monitor.busy_cores()
        usage = exam.usage_within(exam.steady_period)
        if busy_cores is not None and usage:
            exam.neighbour_cores = max(0.0, busy_cores - usage.cores)
        exam.throttling = self._cpu_monitor.throttling()
        exam.memory_limit_bytes = self._cpu_monitor.memory_limit_bytes

    def _record_processes(self) -> None:
        """Record what changes little. This is done more than once, since the job may end at any time."""
        exam = self.exam
        snapshot = exam.snapshots[-1]
        for process in snapshot.processes:
            with suppress(psutil.Error):
                exam.processes[process.pid] = _describe_process(process)
        for thread in snapshot.threads:
            exam.thread_names[thread.tid] = read_text(thread.pid, f"task/{thread.tid}/comm").strip()
        with suppress(psutil.Error, OSError):
            exam.peers = _peers(self._busiest(self._pids()))
        exam.thread_settings = thread_settings(busiest_environment(snapshot.since(exam.snapshots[0])))
        if self._sampler.snapshot.threads:  # else the job has just ended
            self._sampler.read_software()
            self._sampler.read_reservations()

    def _pids(self) -> list[int]:
        return list(dict.fromkeys(thread.pid for thread in self.exam.snapshots[-1].threads))

    def _busiest(self, pids: list[int]) -> int:
        """Return the one of these processes that has used most CPU time in its life, or 0 for none."""
        run_s = dict.fromkeys(pids, 0.0)
        for thread, counters in self.exam.snapshots[-1].threads.items():
            if thread.pid in run_s:
                run_s[thread.pid] += counters.run_s
        return max(run_s, key=run_s.__getitem__, default=0)

    def _notes(self) -> list[str]:
        """Return a note for each thing that could not be examined."""
        exam = self.exam
        notes = []
        problem = self._stack_recorder.problem if self._stack_recorder else "it is not a Python job"
        if problem:
            notes.append(f"No call is named, since there are no Python stacks: {problem}.")
        if not any(thread.wait_s for snapshot in exam.snapshots for thread in snapshot.threads.values()):
            notes.append("The kernel does not count the time that threads wait for a CPU.")
        if self._cpu_monitor and not self._cpu_monitor.sees_cgroup:
            notes.append("Its cgroup cannot be seen, so its CPU and memory limits are unknown.")
        if not exam.cpu_speeds and not exam.finished:
            notes.append("Its CPU's own speed cannot be measured, so swings in that may pass for the job's.")
        if exam.gpu_utilisation is None and any(map(has_driver_open, self._pids())):
            notes.append("It has the GPU's driver open, but NVML does not say how busy it keeps the GPU.")
        if self._job.learning is False:
            notes.append("It reported no update, so only the steps before learning were seen.")
        if exam.finished:
            notes.append("It ended early, so less of it was seen.")
        if exam.finished and isinstance(self._job, AttachedJob):
            notes.append("Its exit status cannot be seen from outside, so it may have failed.")
        return notes


def _sampling_plan(duration_s: float, patience_s: float) -> SamplingPlan:
    """Return a plan that samples densely and retains everything, so that the checks can see short stalls."""
    snapshot_interval_s = max(_MIN_SNAPSHOT_INTERVAL_S, duration_s / _MAX_SNAPSHOTS)
    resource_interval = Interval(duration_s / _MAX_RESOURCE_READINGS, budget_cores=_BUDGET_CORES)
    return SamplingPlan(
        warm_up_s=WARM_UP_SHARE * duration_s,
        patience_s=patience_s,
        slice_s=min(1.0, duration_s / 12),
        counters=Interval(snapshot_interval_s, budget_cores=_BUDGET_CORES),
        memory=resource_interval,
        gpu=resource_interval,
        report_history=None,
        report_spacing_s=duration_s / _MAX_REPORTS,
    )


def _main_thread(usage: Usage) -> ThreadId:
    """Return the thread that makes the steps: it has run longest, or else it has slept most often."""
    activity = {
        thread: counters.run_s + 1e-3 * counters.voluntary_switches
        for thread, counters in usage.threads.items()
    }
    return max(activity, key=activity.__getitem__)


def _describe_process(process: psutil.Process) -> ProcessInfo:
    mappings = read_text(process.pid, "maps")
    command = tuple(command_line(process.pid))
    return ProcessInfo(
        parent_pid=process.ppid(),
        command=command,
        program=_program(process),
        has_pool_library=bool(_POOL_LIBRARY.search(mappings)),
        has_array_library=bool(_ARRAY_LIBRARY.search(mappings)),
    )


def _program(process: psutil.Process) -> str:
    """Return the name of the process's executable, or else its own name, or else nothing."""
    with suppress(psutil.Error):
        return Path(process.exe()).name
    with suppress(psutil.Error):
        return process.name()
    return ""


def _peers(pid: int) -> list[str]:
    """Return the remote ends of the process's connections."""
    addresses = [connection.raddr for connection in psutil.Process(pid).net_connections()]
    return sorted({f"{address.ip} port {address.port}" for address in addresses if address})
