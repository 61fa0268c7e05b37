"""Install the chart, and run its pod as a kubelet would, with namespaces in place of a container engine."""

import base64
import json
import os
import shlex
import ssl
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import pytest
import yaml

from .control_plane import VERSION, find_programs
from .processes import ROOT, eventually, free_port, metric, running

CHART = ROOT / "manifests" / "rlsched"
_ACCOUNT = "/run/secrets/kubernetes.io/serviceaccount"
_UNSHARE = ["unshare", "--map-root-user", "--uts", "--mount"]


def helm(*args, values=None, check=True):
    command = [find_programs()["helm"], *map(str, args), "--values", "-"]
    done = subprocess.run(
        command, input=json.dumps(values or {}), capture_output=True, text=True, check=False
    )
    assert not check or done.returncode == 0, done.stderr
    return done


def render(values=None, namespace="rlsched", kubernetes=f"v{VERSION or 1.34}"):
    where = ("--namespace", namespace, "--kube-version", kubernetes)
    text = helm("template", "rlsched", CHART, *where, values=values).stdout
    return [body for body in yaml.safe_load_all(text) if body]


def only(objects, kind):
    (body,) = (body for body in objects if body["kind"] == kind)
    return body


class Replica:
    """Its files are the pod's volumes, and its one credential is its service account's token.

    Replicas share our loopback, so each is rendered with ports of its own.
    """

    def __init__(self, plane, stack, name, namespace, values=None):
        if subprocess.run([*_UNSHARE, "true"], capture_output=True, check=False).returncode:
            pytest.skip("standing in for a container needs user namespaces")
        self._plane = plane
        self._stack = stack.enter_context(ExitStack())
        self.name = name
        values = values or {}
        port = free_port()
        service = values.get("service", {}) | {"port": port, "listenAddress": "127.0.0.1"}
        objects = render(
            values | {"service": service, "extenderPort": free_port(), "webhook": {"port": free_port()}},
            namespace,
        )
        self._spec = spec = only(objects, "Deployment")["spec"]["template"]["spec"]
        self._containers = {c["name"]: c for c in spec.get("initContainers", []) + spec["containers"]}
        self._volumes = {
            "account": {
                "token": plane.kubectl("create", "token", spec["serviceAccountName"], "-n", namespace),
                "ca.crt": (plane.folder / "certs" / "apiserver.crt").read_text(),
                "namespace": namespace,
            }
        }
        for volume in spec["volumes"]:
            if "secret" in volume:
                path = f"/api/v1/namespaces/{namespace}/secrets/{volume['secret']['secretName']}"
                data = plane.http.get(path).json()["data"]
                self._volumes[volume["name"]] = {k: base64.b64decode(v).decode() for k, v in data.items()}
            else:
                found = (o for o in objects if o["metadata"]["name"] == volume["configMap"]["name"])
                self._volumes[volume["name"]] = next((o["data"] for o in found if "data" in o), {})
        probe = self._containers["extender"]["startupProbe"]["httpGet"]
        trusted = self._volumes.get("tls", {}).get("tls.crt")
        self.url = f"{probe['scheme'].lower()}://127.0.0.1:{probe['port']}"
        self.http = stack.enter_context(
            httpx.Client(
                base_url=self.url, verify=ssl.create_default_context(cadata=trusted), trust_env=False
            )
        )
        self.processes = {}
        for container in self._containers:
            self.start(container)

    def start(self, name):
        container = self._containers[name]
        script = [f"hostname {self.name}", "mount -t tmpfs none /run"]
        for mount in [*container["volumeMounts"], {"name": "account", "mountPath": _ACCOUNT}]:
            script.append(f"mkdir -p {mount['mountPath']}")
            for file, text in self._volumes[mount["name"]].items():
                script.append(f"printf %s {shlex.quote(text)} > {mount['mountPath']}/{file}")
        assert container["securityContext"]["readOnlyRootFilesystem"]
        for folder in ("/run", "/tmp", ROOT, "/"):
            script.append(f'mount -o remount,bind,ro "$(findmnt -n -o TARGET -T {folder} | tail -1)"')
        user = ["unshare", f"--map-user={self._spec['securityContext']['runAsUser']}"]
        script.append(shlex.join(["exec", *user, *container["command"], *container["args"]]))
        programs = (sys.executable, self._plane.programs["kube-scheduler"])
        environment = {
            "PATH": os.pathsep.join([*(str(Path(each).parent) for each in programs), os.environ["PATH"]]),
            "HOME": "/nonexistent",
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": self._plane.url.rpartition(":")[2],
        }
        command = [*_UNSHARE, "sh", "-ec", "\n".join(script)]
        self.processes[name] = process = self._stack.enter_context(
            running(command, self._log(name), env=environment, cwd="/")
        )

        def started():
            assert process.poll() is None, self._log(name).read_text()
            return self.passes(name, "startupProbe")

        if "startupProbe" in container:
            eventually(started, 60)

    def passes(self, container, probe):
        request = self._containers[container][probe]["httpGet"]
        assert request["port"] == self.http.base_url.port
        with suppress(httpx.TransportError):
            return self.http.get(request["path"]).is_success
        return False

    def metric(self, name):
        return metric(self.http, name)

    @property
    def logs(self):
        return "".join(self._log(name).read_text() for name in self._containers)

    def _log(self, container):
        return self._plane.folder / f"{self.name}-{container}.log"
