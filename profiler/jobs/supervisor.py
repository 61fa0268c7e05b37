"""The supervisor is a small parent for a job, which ends the job's whole tree once rlsched is done with it.

rlsched holds the other end of standard input. That pipe closes however rlsched ends, even by SIGKILL, so
nothing is left running or paused. As a subreaper, the supervisor also inherits descendants that detach. For
the same reason, it is the supervisor that makes and removes the job's cgroup.

This file runs as a script under `python -I -S`, and so imports only the standard library. It reads one
line of JSON, and answers `started PID` or `failed REASON`, then `exited STATUS`. Once every process
has gone it adds `ended STATUS`, with the first failure among those that outlived the job's own, or 0.
"""

import ctypes
import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

GRACE_S = 3.0
_PR_SET_CHILD_SUBREAPER = 36


def _descendants() -> list[int]:
    """Return the ids of all processes below this one."""
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):
            parent = int(stat.read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(stat.parent.name))
    found = children.pop(os.getpid(), [])
    for pid in found:
        found.extend(children.pop(pid, ()))
    return found


def _signal_tree(*signals: signal.Signals) -> None:
    for pid in _descendants():
        for number in signals:
            with suppress(OSError):
                os.kill(pid, number)


def _cause(error: Exception, program: str, environment: dict[str, str]) -> str:
    """Return why the program could not be started."""
    if not isinstance(error, OSError):
        return str(error)
    # A folder on PATH that this user cannot enter makes every missing program look forbidden.
    if isinstance(error, PermissionError) and error.filename == program and "/" not in program:
        places = (Path(folder, program) for folder in os.get_exec_path(environment))
        if not any(map(os.path.exists, places)):
            return f"No such file or directory: {program}"
    return f"{error.strerror}: {error.filename}"


def _say(message: str) -> None:
    with suppress(OSError):
        os.write(1, message.encode(errors="replace") + b"\n")


def _reap(job: int) -> None:
    """Collect children until none is left, and report how the job's own process and the later ones ended."""
    has_exited = False
    background_status = 0
    with suppress(ChildProcessError):
        while True:
            pid, wait_status = os.wait()
            status = os.waitstatus_to_exitcode(wait_status)
            if pid == job:
                has_exited = True
                _say(f"exited {status}")
            elif has_exited:
                background_status = background_status or status
    _say(f"ended {background_status}")


def _end_tree(reaper: threading.Thread) -> None:
    _signal_tree(signal.SIGTERM, signal.SIGCONT)
    reaper.join(GRACE_S)
    give_up = time.monotonic() + 30
    while reaper.is_alive() and time.monotonic() < give_up:
        _signal_tree(signal.SIGKILL)
        reaper.join(0.1)


def main() -> None:
    """Start the job that standard input describes, and end its tree when standard input closes."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)  # unlike SIG_IGN, a handler is not inherited by the job
    line = sys.stdin.readline()
    if not line.endswith("\n"):  # rlsched has gone already
        return
    request = json.loads(line)
    cgroup = Path(request["cgroup"]) if request["cgroup"] else None

    def prepare_child() -> None:
        os.setpgid(0, 0)
        if request["cpus"]:
            os.sched_setaffinity(0, request["cpus"])
        if cgroup:
            (cgroup / "cgroup.procs").write_text(str(os.getpid()))

    try:
        if cgroup:
            cgroup.mkdir()
        job = subprocess.Popen(
            request["argv"],
            env=request["env"],
            cwd=request["cwd"],
            stdin=subprocess.DEVNULL,
            stdout=request["stdout"],
            stderr=request["stderr"],
            preexec_fn=prepare_child,
        )
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        _say(f"failed {_cause(error, request['argv'][0], request['env'])}")
    else:
        _say(f"started {job.pid}")
        reaper = threading.Thread(target=_reap, args=(job.pid,), daemon=True)
        reaper.start()
        sys.stdin.read()
        _end_tree(reaper)
    if cgroup:
        with suppress(OSError):
            cgroup.rmdir()


if __name__ == "__main__":
    main()
