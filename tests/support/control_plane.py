"""A real etcd and kube-apiserver on loopback. There is no kubelet: nodes are plain objects."""

import fcntl
import json
import os
import secrets
import shutil
import ssl
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from .processes import ROOT, eventually, free_port, running

PROGRAMS = ("etcd", "kube-apiserver", "kube-scheduler", "kubectl", "helm", "prometheus")
VERSION = os.environ.get("RLSCHED_KUBERNETES", "")  # such as 1.30, in place of PATH's or the usual one
PACKAGES = (
    "etcd",
    f"kubernetes-server={VERSION or 1.34}",
    f"kubernetes-client={VERSION or 1.34}",
    "kubernetes-helm",
    "prometheus",
)
_PLURALS = {
    "Node": "/api/v1/nodes",
    "Pod": "/api/v1/namespaces/default/pods",
    "JobProfile": "/apis/rlsched.io/v1/namespaces/default/jobprofiles",
    "NodeLoad": "/apis/rlsched.io/v1/nodeloads",
    "ObservationLog": "/apis/rlsched.io/v1/observationlogs",
    "CorrectionLog": "/apis/rlsched.io/v1/correctionlogs",
    "AdoptedModel": "/apis/rlsched.io/v1/adoptedmodels",
    "PersistentVolume": "/api/v1/persistentvolumes",
    "PersistentVolumeClaim": "/api/v1/namespaces/default/persistentvolumeclaims",
    "StorageClass": "/apis/storage.k8s.io/v1/storageclasses",
    "ValidatingWebhookConfiguration": "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
    "Event": "/api/v1/namespaces/default/events",
    "RuntimeClass": "/apis/node.k8s.io/v1/runtimeclasses",
    "LimitRange": "/api/v1/namespaces/default/limitranges",
    "Job": "/apis/batch/v1/namespaces/default/jobs",
    "PodDisruptionBudget": "/apis/policy/v1/namespaces/default/poddisruptionbudgets",
    "PriorityClass": "/apis/scheduling.k8s.io/v1/priorityclasses",
}


def find_programs(prefix=ROOT / f".cluster{VERSION}"):
    """From PATH, or installed from conda-forge into the checkout."""

    def found():
        path = os.pathsep.join([*[os.environ["PATH"]] * (not VERSION), str(prefix / "bin")])
        programs = {name: shutil.which(name, path=path) for name in PROGRAMS}
        return programs if all(programs.values()) else None

    installer = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    with Path(__file__).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Tests run in two processes, of which only one may install.
        if not found() and installer:
            channel = ["--override-channels", "-c", "conda-forge"]
            subprocess.run([installer, "create", "-y", "-q", "-p", prefix, *channel, *PACKAGES], check=True)
    if programs := found():
        return programs
    advice = (
        f"the cluster tests need {', '.join(PROGRAMS)} on PATH, or micromamba, mamba or conda to install them"
    )
    return pytest.fail(advice) if os.environ.get("CI", "").lower() == "true" else pytest.skip(advice)


class ControlPlane:
    # tests/nodes has real nodes, and replaces these three.
    address = "127.0.0.1"
    more_users = ""  # lines of the API server's token file
    apiserver_flags = (
        "--endpoint-reconciler-type=none",
        "--authorization-mode=RBAC",
        "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
        "--kubelet-preferred-address-types=InternalIP",
    )

    def __init__(self, folder, stack):
        self.folder = folder
        self.programs = find_programs()
        self._etcd_url = f"http://127.0.0.1:{free_port()}"
        self._port = free_port()
        self.url = f"https://{self.address}:{self._port}"
        self.token = token = secrets.token_hex(16)
        users = f"{token},admin,1,system:masters\nno-rights,nobody,2\n{self.more_users}"
        (folder / "tokens.csv").write_text(users)
        subprocess.run(
            ["openssl", "genrsa", "-out", folder / "sa.key", "2048"], check=True, capture_output=True
        )
        etcd = [
            self.programs["etcd"],
            f"--data-dir={folder / 'etcd'}",
            f"--listen-client-urls={self._etcd_url}",
            f"--advertise-client-urls={self._etcd_url}",
            f"--listen-peer-urls=http://127.0.0.1:{free_port()}",
            "--unsafe-no-fsync",
        ]
        stack.enter_context(running(etcd, folder / "etcd.log"))
        self._apiserver = stack.enter_context(ExitStack())
        self._start_apiserver()
        certificate = folder / "certs" / "apiserver.crt"
        eventually(lambda: certificate.exists() and certificate.with_suffix(".key").exists(), 60)
        self.http = stack.enter_context(
            httpx.Client(
                base_url=self.url,
                headers={"Authorization": f"Bearer {token}"},
                verify=ssl.create_default_context(cafile=certificate),
                trust_env=False,
                timeout=30,
            )
        )
        self.kubeconfig = self.write_kubeconfig("admin", token)
        self._wait_until_ready()

    def _start_apiserver(self):
        folder = self.folder
        command = [
            self.programs["kube-apiserver"],
            f"--etcd-servers={self._etcd_url}",
            f"--bind-address={self.address}",
            f"--advertise-address={self.address}",
            f"--secure-port={self._port}",
            "--service-cluster-ip-range=10.0.0.0/24",
            f"--cert-dir={folder / 'certs'}",
            f"--token-auth-file={folder / 'tokens.csv'}",
            f"--service-account-key-file={folder / 'sa.key'}",
            f"--service-account-signing-key-file={folder / 'sa.key'}",
            "--service-account-issuer=https://kubernetes.default.svc",
            *self.apiserver_flags,
        ]
        self.apiserver = self._apiserver.enter_context(running(command, folder / "apiserver.log"))

    def _wait_until_ready(self):
        def ready():
            with suppress(httpx.TransportError):
                return all(
                    self.http.get(path).is_success for path in ("/readyz", "/api/v1/namespaces/default")
                )

        eventually(ready, 90)

    def restart_apiserver(self):
        self._apiserver.close()
        self._start_apiserver()
        self._wait_until_ready()

    def write_kubeconfig(self, name, token, namespace=None, **user):
        cluster = {"server": self.url, "certificate-authority": str(self.folder / "certs" / "apiserver.crt")}
        path = self.folder / f"{name}.kubeconfig"
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token} | user}],
            "contexts": [
                {"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}
            ],
        }
        path.write_text(json.dumps(config))
        return path

    def kubectl(self, *args):
        command = [
            self.programs["kubectl"],
            "--kubeconfig",
            self.kubeconfig,
            "--cache-dir",
            self.folder / "cache",
        ]
        done = subprocess.run([*command, *args], capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    @contextmanager
    def scheduler(self, name, *flags):
        command = [self.programs["kube-scheduler"], "--secure-port=0", *flags]
        with running(command, self.folder / f"{name}.log") as process:
            yield process

    def post(self, body, **params):
        return self.http.post(_PLURALS[body["kind"]], json=body, params=params)

    def create(self, *objects):
        for body in objects:
            answer = self.post(body)
            assert answer.is_success, answer.text

    def get(self, kind, name=""):
        return self.http.get(f"{_PLURALS[kind]}/{name}".rstrip("/")).raise_for_status().json()

    def delete(self, kind, name=""):
        self.http.delete(
            f"{_PLURALS[kind]}/{name}".rstrip("/"), params={"gracePeriodSeconds": 0}
        ).raise_for_status()

    def patch(self, kind, name, change):
        headers = {"Content-Type": "application/merge-patch+json"}
        answer = self.http.patch(f"{_PLURALS[kind]}/{name}", json=change, headers=headers)
        assert answer.is_success, answer.text

    def bound(self):
        """The node of each pod that has one."""
        pods = self.get("Pod")["items"]
        return {pod["metadata"]["name"]: node for pod in pods if (node := pod["spec"].get("nodeName"))}

    def events(self, reason):
        return [event for event in self.get("Event")["items"] if event["reason"] == reason]

    def node_of(self, name):
        return self.get("Pod", name)["spec"].get("nodeName")

    def why_pending(self, name):
        conditions = self.get("Pod", name)["status"].get("conditions", [])
        return next((c.get("message", "") for c in conditions if c["type"] == "PodScheduled"), "")
