"""A stand-in for the kubelet: it runs each bound pod in a CPU cgroup of its own, and reports its end."""

import json
import os
import shlex
import subprocess
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from rlsched.profiler.cgroups import CpuCgroups
from rlsched.profiler.files import Json
from rlsched.scheduler.objects.pods import parse_pod
from tests.support.control_plane import ControlPlane
from tests.support.processes import ROOT, eventually

from .mix import reward_in
from .trials import Outcome

_PODS = "/api/v1/namespaces/default/pods"


def run_pods(plane: ControlPlane, pods: list[Json], cgroups: CpuCgroups) -> list[Outcome]:
    """Create them in order, and return when all have succeeded."""
    query = {"watch": "true", "resourceVersion": "0", "fieldSelector": "spec.nodeName!="}
    started: dict[str, Future[Outcome]] = {}
    with (
        ThreadPoolExecutor(len(pods)) as pool,
        plane.http.stream("GET", _PODS, params=query, timeout=1800) as watch,
    ):
        zero = time.monotonic()
        plane.create(*pods)
        for event in map(json.loads, watch.iter_lines()):
            if event["type"] == "ADDED":
                started[event["object"]["metadata"]["name"]] = pool.submit(
                    _run, plane, event["object"], cgroups, zero
                )
            if len(started) == len(pods):
                break
    plane.delete("Pod")
    return [started[pod["metadata"]["name"]].result() for pod in pods]


def _run(plane: ControlPlane, body: Json, cgroups: CpuCgroups, zero: float) -> Outcome:
    pod, container, started_s = (
        parse_pod(body, "a pod"),
        body["spec"]["containers"][0],
        time.monotonic() - zero,
    )
    (group := cgroups.new_path()).mkdir()
    log = Path(plane.folder / f"{pod.name}.log")
    try:
        cgroups.set_request(group, pod.request_cores)
        cgroups.set_limit(group, pod.limit_cores)
        joined = f'echo $$ > {shlex.quote(str(group))}/cgroup.procs; exec "$@" > {shlex.quote(str(log))} 2>&1'
        env = {**os.environ, **{each["name"]: each["value"] for each in container.get("env", ())}}
        process = subprocess.Popen(["sh", "-ec", joined, "sh", *container["command"]], env=env, cwd=ROOT)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        finished_s = time.monotonic() - zero
        status = {"status": {"phase": "Failed" if process.returncode else "Succeeded"}}
        plane.patch("Pod", f"{pod.name}/status", status)
    finally:
        eventually(lambda: not (group / "cgroup.procs").read_text())
        group.rmdir()
    assert process.returncode == 0, log.read_text()
    return Outcome(
        pod.name, started_s, finished_s, reward_in(log.read_text()), usage.ru_utime + usage.ru_stime
    )
