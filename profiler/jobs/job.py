"""Run a command, follow its step count, pause it, and end it with nothing left behind."""

import json
import os
import select
import signal
import subprocess
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import psutil

from rlsched.common.errors import InputError, JobError
from rlsched.common.files.disk import naming_failures

from ..system.process_tree import descendants
from .counters import thread_ids
from .interpreter import python_command
from .running import JobFinished, RunningJob

# Each wake-up costs CPU time, so the output of a job that prints often is read in batches.
_READ_INTERVAL_S = 0.08
_FLOOD_BYTES = 2**20
_BUSY_OUTPUT_BYTES = 12_000  # a terminal buffers little more than this, and the job must not wait


@dataclass(frozen=True)
class Command:
    """A Command says how to start a job. Its `env` adds to this process's environment."""

    name: str
    argv: tuple[str, ...]
    steps_regex: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str | None = None
    inherited: Mapping[str, str] | None = None  # stands in for this process's environment

    @property
    def environment(self) -> dict[str, str]:
        """All the variables that the job gets."""
        return {**(os.environ if self.inherited is None else self.inherited), **self.env}


class Job(RunningJob):
    """A Job is a command that rlsched runs, under a supervisor. Its clock stands still while it is paused.

    With `output`, the job appends to that file itself, so it never waits for rlsched, which polls the file.
    """

    def __init__(
        self,
        command: Command,
        *,
        cpus: Collection[int] = (),
        cgroup: Path | None = None,
        output: Path | None = None,
        read_interval_s: float = _READ_INTERVAL_S,
        on_wait: Callable[[], None] = lambda: None,
    ) -> None:
        if not command.argv:
            raise InputError("no command to run: give it after --, as in `-- python train.py`")
        super().__init__(command.name, command.steps_regex, None, on_wait)
        self.command = command
        self._read_interval_s = read_interval_s
        self._paused_at: float | None = None
        self._process_groups: set[int] = set()
        self.exit_status: int | None = None  # negative for a signal
        self.background_status: int | None = None  # that of what outlived the command, once all has gone
        self._outputs: list[int] = []
        self._own_log = output.resolve() if output else None
        self._start(list(cpus), cgroup, output)
        self._clock_zero = time.monotonic()

    def _start(self, cpus: list[int], cgroup: Path | None, output: Path | None) -> None:
        # Programs that buffer a pipe write to a terminal line by line. The variable covers Python
        # programs that are piped through something else.
        if output:
            log, job_stdout = _open_log(output)
            job_stderr = os.dup(job_stdout)
            self._outputs = [log]
        else:
            stdout, job_stdout = _open_terminal()
            stderr, job_stderr = _open_terminal()
            self._outputs = [stdout, stderr]
        request = {
            "argv": self.command.argv,
            "env": {**self.command.environment, "PYTHONUNBUFFERED": "1", **self.command.env},
            "cwd": self.command.cwd,
            "cpus": cpus,
            "cgroup": str(cgroup) if cgroup else None,
            "stdout": job_stdout,
            "stderr": job_stderr,
        }
        # A new process group, but not a new session: the kernel would give a session its own share of the
        # CPU on some machines and not on others, and probes must mean the same everywhere.
        self._supervisor = subprocess.Popen(
            [*python_command(), "-I", "-S", str(Path(__file__).with_name("supervisor.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=job_stderr,
            pass_fds=(job_stdout, job_stderr),
            process_group=0,
            bufsize=0,
        )
        os.close(job_stdout)
        os.close(job_stderr)
        assert self._supervisor.stdin
        assert self._supervisor.stdout
        self._supervisor_input = self._supervisor.stdin  # closing this ends the job
        self._status = self._supervisor.stdout
        self._poll = select.poll()
        for descriptor in (*self._outputs, self._status.fileno()):
            self._poll.register(descriptor, select.POLLIN)
        self._supervisor_input.write(json.dumps(request).encode() + b"\n")
        word, _, detail = self._status.readline().decode().strip().partition(" ")
        if word != "started":
            self.stop()
            raise InputError(f"cannot start {self.command.argv[0]!r}: {detail or 'no cause was given'}")
        self.pid = int(detail)

    def now_s(self) -> float:
        now = time.monotonic() if self._paused_at is None else self._paused_at
        return now - self._clock_zero

    def processes(self) -> list[psutil.Process]:
        """Return the job's whole process tree, with the descendants that have detached from it."""
        return descendants(self._supervisor.pid) if self._supervisor.returncode is None else []

    def reaped_cpu_s(self) -> float:
        times = psutil.Process(self._supervisor.pid).cpu_times()
        return times.children_user + times.children_system

    def _read_output(self, timeout_s: float) -> float | None:
        steps = None
        size = 0
        for descriptor, _ in self._poll.poll(timeout_s * 1000):
            if descriptor in self._outputs:
                chunk = _newest(descriptor) if self._own_log else _drain(descriptor)
                size += len(chunk)
                count = self.counter.feed(descriptor, chunk)
                if count is not None:
                    steps = count
            else:
                self._read_status()
        if size:
            self.last_output_s = self.now_s()
            rest_s = 0 if size > _BUSY_OUTPUT_BYTES else self._read_interval_s
            self._next_read_at = time.monotonic() + rest_s
        return steps

    def _read_status(self) -> None:
        line = self._status.readline().split()
        status = int(line[1]) if line else -signal.SIGKILL
        if self.exit_status is None:
            self.exit_status = status
        else:
            self.background_status = status
            self._poll.unregister(self._status.fileno())

    def _check_running(self) -> None:
        if self.exit_status is None:
            return
        self.read(0.05)
        if self.exit_status == 0:
            raise JobFinished
        cause = describe_exit(self.exit_status)
        raise JobError(f"{self.name} {cause} after {self.now_s():.1f} s.{self.last_output()}")

    def find_process_groups(self) -> None:
        """Find the process groups that `pause` must signal. Call it first: `pause` has to be quick."""
        self._process_groups = set()
        for process in self.processes():
            with suppress(ProcessLookupError):
                self._process_groups.add(os.getpgid(process.pid))

    def set_affinity(self, cpus: Collection[int]) -> None:
        """Confine all the job's threads to these CPUs. Those that it starts later inherit that."""
        for process in self.processes():
            for thread in thread_ids(process.pid):
                with suppress(OSError):
                    os.sched_setaffinity(thread, cpus)

    def pause(self) -> None:
        """Stop the job's processes and its clock."""
        self._signal(signal.SIGSTOP)
        if self._paused_at is None:
            self._paused_at = time.monotonic()

    def resume(self) -> None:
        """Let the job's processes and its clock run again."""
        if self._paused_at is not None:
            self._clock_zero += time.monotonic() - self._paused_at
            self._paused_at = None
        self._signal(signal.SIGCONT)

    def _signal(self, number: int) -> None:
        for group in self._process_groups:
            with suppress(ProcessLookupError):
                os.killpg(group, number)

    def fileno(self) -> int:
        """Return a descriptor that becomes readable when the job ends, for use with a selector."""
        return self._status.fileno()

    def terminate(self) -> None:
        """Have the whole tree sent SIGTERM, and SIGKILL after a few seconds, without waiting for that."""
        self._supervisor_input.close()

    @property
    def has_terminated(self) -> bool:
        """Return whether every process of the job has gone, after `terminate`."""
        return self._supervisor.poll() is not None

    def stop(self) -> None:
        """End the job, wait until all of it has gone, and close its output."""
        super().stop()
        self.terminate()
        while not self.has_terminated:
            for descriptor in self._outputs:
                _drain(descriptor)
            time.sleep(0.02)
        self._status.close()
        while self._outputs:
            os.close(self._outputs.pop())


def describe_exit(status: int) -> str:
    """Return how a job ended, in words that follow its name."""
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"


class _Ends(NamedTuple):
    """These are the two descriptors of a job's output: rlsched reads one, and the job writes the other."""

    ours: int
    theirs: int


def _open_log(path: Path) -> _Ends:
    with naming_failures(path, "written"):
        theirs = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        ours = os.open(path, os.O_RDONLY)
    os.lseek(ours, 0, os.SEEK_END)
    return _Ends(ours, theirs)


def _open_terminal() -> _Ends:
    import termios  # absent on Windows, where the rest of this package must still load

    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (50, 200))  # progress bars print nothing on a terminal of no size
    settings = termios.tcgetattr(theirs)
    settings[1] &= ~termios.OPOST
    termios.tcsetattr(theirs, termios.TCSANOW, settings)
    os.set_blocking(ours, False)
    return _Ends(ours, theirs)


def _newest(log: int) -> bytes:
    """Return what is new in the log, or only the end of that if there is a flood of it."""
    start = os.fstat(log).st_size - _FLOOD_BYTES
    if start <= os.lseek(log, 0, os.SEEK_CUR):
        return _drain(log)
    os.lseek(log, start, os.SEEK_SET)
    return _drain(log).partition(b"\n")[2]


def _drain(descriptor: int) -> bytes:
    chunks: list[bytes] = []
    with suppress(OSError):
        for _ in range(64):  # a job may print faster than this can read
            chunk = os.read(descriptor, 65536)
            if not chunk:
                break
            chunks.append(chunk)
    return b"".join(chunks)
