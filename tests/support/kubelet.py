"""A stand-in for the kubelet: it runs a pod's command in cgroups like a node's, and keeps a CRI log."""

import os
import secrets
import shlex
import signal
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import httpx
import pytest

from rlsched.profiler.system.cgroup_counters import UNIFIED, cgroup_folders

from .processes import RLSCHED, eventually, free_port, running


class Kubelet:
    """Its cgroups lie inside our own. Under v2 they have systemd's names, and under v1 cgroupfs's.

    The version "hybrid" is v1 with pressure from v2, or else v2 where the machine has no v1.
    """

    def __init__(self, folder, stack, version=None):
        own = {name: folders[0] for name, folders in cgroup_folders(Path("/proc/self")).items()}
        self._is_v2 = version == "v2" or (version != "v1" and "cpuacct" not in own)
        names = [UNIFIED] if self._is_v2 else ["cpu", "cpuacct", "memory"]
        if version == "hybrid" and UNIFIED in own and not self._is_v2:
            names.append(UNIFIED)
        if not all(name in own and os.access(own[name] / "cgroup.procs", os.W_OK) for name in names):
            pytest.skip(f"needs the right to make cgroups under {'v2' if self._is_v2 else 'v1'}")
        self._stack = stack
        self.folder = folder
        self.logs = folder / "logs"
        self.cgroup_root = folder / "cgroup"
        mine = f"rlsched-{secrets.token_hex(4)}"
        self.logs.mkdir(parents=True)
        self._roots = list(dict.fromkeys(own[name] / mine for name in names))
        self._above = "kubepods.slice/kubepods-burstable.slice" if self._is_v2 else "kubepods/burstable"
        for inner in ("", *reversed(Path(self._above).parents[:-1]), self._above):
            self._make(inner, stack)
        if self._is_v2:
            self.cgroup_root = self._roots[0]
        else:
            self.cgroup_root.mkdir()
            for name in names:
                (self.cgroup_root / (name or "unified")).symlink_to(own[name] / mine)

    def _make(self, inner, stack):
        folders = [root / inner for root in self._roots]
        for folder in folders:
            folder.mkdir()
            stack.callback(eventually, lambda folder=folder: _removed(folder))
        return folders

    def sandbox(self, body, stack=None):
        """Makes the pod's cgroups, and returns them and the path of its log."""
        metadata = body["metadata"]
        stack = stack or self._stack
        uid = metadata["uid"]
        container = body["spec"]["containers"][0]["name"]
        name = f"kubepods-burstable-pod{uid.replace('-', '_')}.slice" if self._is_v2 else f"pod{uid}"
        log = self.logs / f"{metadata['namespace']}_{metadata['name']}_{uid}" / container / "0.log"
        log.parent.mkdir(parents=True)
        return self._make(f"{self._above}/{name}", stack), log

    def set_weight(self, folders, request_cores):
        """Under v2 it does nothing, since our own cgroup need not hand down the CPU controller."""
        if not self._is_v2:
            (folders[0] / "cpu.shares").write_text(str(max(2, round(1024 * request_cores))))

    @contextmanager
    def run(self, body, command):
        """`body` is the pod as the API server has it."""
        with ExitStack() as stack:
            folders, log = self.sandbox(body, stack)
            joins = "".join(f"echo $$ > {shlex.quote(str(each))}/cgroup.procs; " for each in folders)
            variables = {each["name"]: each["value"] for each in body["spec"]["containers"][0].get("env", ())}
            process = subprocess.Popen(
                ["sh", "-ec", f'{joins}exec "$@"', "sh", *map(str, command)],
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env={**os.environ, "PYTHONUNBUFFERED": "1", **variables},
                process_group=0,
            )
            relaying = threading.Thread(target=relay, args=(process.stdout, log))
            relaying.start()
            try:
                yield log
            finally:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                relaying.join()

    @contextmanager
    def agent(self, node, kubeconfig, *flags):
        """The real agent. Yields a client for its metrics."""
        port = free_port()
        log = self.folder / "agent.log"
        command = [RLSCHED, "agent", "--node", node, "--kubeconfig", kubeconfig, "--port", port, *flags]
        command += ["--cgroup-root", self.cgroup_root, "--pod-logs", self.logs]
        with (
            running(command, log) as process,
            httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client,
        ):

            def has_read():
                assert process.poll() is None, log.read_text()
                with suppress(httpx.TransportError):
                    return "rlsched_node_cpu_seconds" in client.get("/metrics").text

            eventually(has_read, 60)
            client.process = process
            yield client


def cri_line(text, at=None, tag="F"):
    stamp = (at or datetime.now(UTC)).strftime("%Y-%m-%dT%H:%M:%S.%f000Z")
    return f"{stamp} stdout {tag} {text}\n"


def relay(output, log):
    with output, log.open("w", buffering=1) as file:
        for line in output:
            file.write(cri_line(line.decode(errors="replace").rstrip("\n")))


def _removed(folder):
    with suppress(OSError):  # busy, until its last process has gone
        folder.rmdir()
    return not folder.exists()
