"""A stand-in for a whole node: it runs its pods, reports on them, and serves their logs."""

import os
import shlex
import signal
import ssl
import subprocess
import threading
import time
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

from rlsched.common.kube.client import ApiError, KubeClient
from rlsched.common.kube.handler import EventHandler
from rlsched.common.kube.paths import pod_path
from rlsched.common.kube.watch import Watcher
from rlsched.common.objects.pods import parse_pod
from rlsched.common.objects.raw import key_of

from .kubelet import Kubelet, relay
from .objects import node
from .processes import ROOT, self_signed


class Run(NamedTuple):
    """Times are on the monotonic clock."""

    started_s: float
    finished_s: float
    status: int
    cpu_s: float
    output: str


class StandInNode(EventHandler):
    """All of them share this machine's cores. `runs` has each pod that has ended, by its name."""

    kind = "Pod"
    path = "/api/v1/pods"

    def __init__(self, plane, name, stack, version="hybrid", **fields):
        super().__init__()
        self.name = name
        self.selector = f"spec.nodeName={name}"
        self.kubelet = Kubelet(plane.folder / f"{name}-{time.monotonic_ns()}", stack, version)
        self.runs = {}
        self.image_id = ""
        self._plane = plane
        self._api = KubeClient([plane.kubeconfig])
        self._threads = {}
        self._stops = {}
        self._logs = {}
        body = node(name, len(os.sched_getaffinity(0)), **fields)
        body["status"] |= {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._serve_logs(stack)}},
        }
        plane.create(body)
        self._closed = threading.Event()
        stack.callback(self._close)
        threading.Thread(target=Watcher(self._api, self).run, args=(self._closed,), daemon=True).start()

    def agent(self, *flags):
        return self.kubelet.agent(self.name, self._plane.kubeconfig, *flags)

    def key(self, body):
        return key_of(body)

    def put(self, body, where):
        key = key_of(body)
        is_leaving = "deletionTimestamp" in body["metadata"]
        if key not in self._stops and not self._closed.is_set():
            self._stops[key] = threading.Event()
            self._threads[key] = threading.Thread(target=self._run, args=(body, self._stops[key]))
            self._threads[key].start()
        if is_leaving:
            self._stops[key].set()

    def remove(self, key):
        if key in self._stops:
            self._stops[key].set()

    def _close(self):
        self._closed.set()
        for key, thread in list(self._threads.items()):
            self._stops[key].set()
            thread.join()

    def _run(self, body, stop):
        """Run a pod to its end, and remove it once its deletion has been asked for."""
        pod = parse_pod(body, "a pod")
        container = body["spec"]["containers"][0]
        with ExitStack() as stack:
            folders, log = self.kubelet.sandbox(body, stack)
            self._logs[pod.namespace, pod.name] = log
            self.kubelet.set_weight(folders, pod.request_cores)
            joins = "".join(f"echo $$ > {shlex.quote(str(each))}/cgroup.procs; " for each in folders)
            variables = {each["name"]: each.get("value", "") for each in container.get("env", ())}
            command = [word.replace("$$", "$") for word in container.get("command", ["sleep", "1000"])]
            started_s = time.monotonic()
            process = subprocess.Popen(
                ["sh", "-ec", f'{joins}exec "$@"', "sh", *command],
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env={**os.environ, "PYTHONUNBUFFERED": "1", **variables},
                cwd=ROOT,
                process_group=0,
            )
            started = {"startedAt": _now()}
            self._report(pod, container, "Running", {"running": started})
            has_ended = threading.Event()
            threading.Thread(target=_kill_when, args=(stop, has_ended, process.pid)).start()
            relay(process.stdout, log)
            _, wait_status, usage = os.wait4(process.pid, 0)
            has_ended.set()
            process.returncode = os.waitstatus_to_exitcode(wait_status)
            status = process.returncode if process.returncode >= 0 else 128 - process.returncode
            output = "".join(line.split(" ", 3)[3] for line in log.read_text().splitlines(keepends=True))
            self.runs[pod.name] = Run(
                started_s, time.monotonic(), status, usage.ru_utime + usage.ru_stime, output
            )
            ended = started | {"finishedAt": _now(), "exitCode": status}
            self._report(pod, container, "Failed" if status else "Succeeded", {"terminated": ended})
        stop.wait()
        self._call("DELETE", pod_path(pod.key), {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid}})

    def _report(self, pod, container, phase, state):
        is_ready = phase == "Running"
        status = {"name": container["name"], "image": container["image"], "state": state}
        status["imageID"] = self.image_id
        status |= {"ready": is_ready, "restartCount": 0}
        self._call(
            "PATCH",
            f"{pod_path(pod.key)}/status",
            {"status": {"phase": phase, "containerStatuses": [status]}},
        )

    def _call(self, method, path, body):
        for _ in range(60):  # The API server may be restarting.
            try:
                self._api.call(method, path, body)
            except ApiError as error:
                if error.status in (None, 401, 403, 500, 503) and not self._closed.wait(1):
                    continue
            return

    def _serve_logs(self, stack):
        logs = self._logs

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                url = urlsplit(self.path)
                _, _, namespace, name, _ = url.path.split("/")
                query = parse_qs(url.query)
                assert query["timestamps"] == ["true"]
                lines = [
                    line.split(" ", 3) for line in logs[namespace, name].read_text().splitlines(keepends=True)
                ]
                text = "".join(
                    f"{at} {text}" for at, _, _, text in lines[-int(query.get("tailLines", [0])[0]) :]
                )
                self.send_response(200)
                self.end_headers()
                self.wfile.write(text.encode())

            def log_message(self, *_):
                pass

        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self_signed(self.kubelet.folder))
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        stack.callback(server.shutdown)
        return server.server_port


def _kill_when(stop, has_ended, group):
    while not has_ended.is_set():
        if stop.wait(0.5) and not has_ended.is_set():
            with suppress(ProcessLookupError):
                os.killpg(group, signal.SIGKILL)
            return


def _now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
