"""Make the namespace `default` a managed one, with the chart's webhook and Kubernetes' own controllers."""

import base64
from contextlib import contextmanager
from pathlib import Path

from rlsched.sweep.collecting import COLLECTOR_NAME

from .chart import only, render
from .objects import write
from .processes import free_port, running, self_signed


def register_webhook(plane):
    """Point the chart's webhook at loopback, and return the flags with which `serve` answers it."""
    folder = plane.folder / "webhook"
    folder.mkdir(exist_ok=True)
    certificate, _ = self_signed(folder)
    port = free_port()
    configuration = only(render(), "MutatingWebhookConfiguration")
    for webhook in configuration["webhooks"]:
        webhook["clientConfig"] = {
            "url": f"https://127.0.0.1:{port}{webhook['clientConfig']['service']['path']}",
            "caBundle": base64.b64encode(certificate.read_bytes()).decode(),
        }
    plane.kubectl("apply", "-f", write(folder / "configuration.yaml", configuration))
    return ("--webhook-port", port, "--webhook-tls", folder)


@contextmanager
def managed(plane):
    plane.kubectl("label", "namespace", "default", "rlsched.io/managed=true")
    try:
        yield
    finally:
        plane.kubectl("label", "namespace", "default", "rlsched.io/managed-")


def controllers(plane):
    """Those of Jobs and of disruption budgets, and the garbage collector."""
    program = Path(plane.programs["kube-apiserver"]).with_name("kube-controller-manager")
    flags = [f"--kubeconfig={plane.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
    return running(
        [program, *flags, "--controllers=job,disruption,garbagecollector"], plane.folder / "controllers.log"
    )


def dismiss_collectors(folder):
    """Have the processes end that `submit` has left behind for the sweeps in this folder."""
    for path in folder.glob(f"*/{COLLECTOR_NAME}"):
        path.unlink()
