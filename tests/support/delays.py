"""Make a real control plane slow or unwilling at a chosen moment."""

import base64
import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .processes import eventually, self_signed

_CLASS = {
    "kind": "StorageClass",
    "metadata": {"name": "on-demand"},
    "provisioner": "rlsched.io/test",
    "volumeBindingMode": "WaitForFirstConsumer",
}
_DISK = {"accessModes": ["ReadWriteOnce"], "storageClassName": "on-demand"}


def with_volume(plane, body):
    """kube-scheduler stops between this pod's filter and its bind, until `provision`."""
    name = body["metadata"]["name"]
    plane.post(_CLASS)
    spec = _DISK | {"resources": {"requests": {"storage": "1Gi"}}}
    plane.create({"kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec})
    body["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]
    return body


def awaits_volume(plane, name):
    annotations = plane.get("PersistentVolumeClaim", name)["metadata"].get("annotations", {})
    return "volume.kubernetes.io/selected-node" in annotations


def provision(plane, name):
    spec = _DISK | {"capacity": {"storage": "1Gi"}, "hostPath": {"path": "/data"}}
    spec["claimRef"] = {"namespace": "default", "name": name}
    plane.create({"kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec})
    done = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    plane.patch("PersistentVolumeClaim", name, {"metadata": done, "spec": {"volumeName": name}})


@contextmanager
def judging_bindings(plane, allows):
    """An admission webhook. `allows` is given the name of each pod that is being bound, and may be slow."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = review.pop("request")
            allowed = request["name"] != "canary" and allows(request["name"])
            body = json.dumps(review | {"response": {"uid": request["uid"], "allowed": allowed}}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    def canary_is_refused():
        binding = {"metadata": {"name": "canary"}, "target": {"name": "nowhere"}}
        answer = plane.http.post("/api/v1/namespaces/default/pods/canary/binding", json=binding)
        return "webhook" in answer.text

    certificate, key = self_signed(plane.folder)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with Server(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
        webhook = {
            "name": "bindings.rlsched.io",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
            "rules": [rule | {"resources": ["pods/binding"]}],
            "clientConfig": {
                "url": f"https://127.0.0.1:{server.server_port}",
                "caBundle": base64.b64encode(certificate.read_bytes()).decode(),
            },
        }
        kind = "ValidatingWebhookConfiguration"
        plane.create({"kind": kind, "metadata": {"name": "bindings"}, "webhooks": [webhook]})
        try:
            eventually(canary_is_refused)
            yield
        finally:
            plane.delete(kind)
            eventually(lambda: not canary_is_refused())
            server.shutdown()
