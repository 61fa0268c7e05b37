from contextlib import ExitStack

import pytest

from tests.support.control_plane import ControlPlane
from tests.support.managed import register_webhook
from tests.support.objects import write
from tests.support.processes import ROOT, eventually, free_port, metric, rlsched, serving


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory, request):
    with ExitStack() as stack:
        plane = getattr(request.module, "CONTROL_PLANE", ControlPlane)(
            tmp_path_factory.mktemp("cluster"), stack
        )
        plane.kubectl("apply", "-f", ROOT / "manifests" / "rlsched" / "crds")
        plane.kubectl("wait", "--for=condition=Established", "crd", "--all")
        yield plane


@pytest.fixture
def cluster(control_plane):
    yield control_plane
    ours = ("JobProfile", "NodeLoad", "ObservationLog", "CorrectionLog", "AdoptedModel")
    for kind in ("Pod", "Node", *ours, "Event"):
        control_plane.delete(kind)


class Service:
    """`rlsched serve`, on a port that outlasts a restart."""

    def __init__(self, plane, stack, settings, flags=()):
        self._flags = flags
        self._plane = plane
        self._stack = stack
        self._settings = write(plane.folder / "settings.yaml", settings)
        self.port = free_port()
        self.start()

    def start(self):
        log = self._plane.folder / "serve.log"
        flags = ("--kubeconfig", self._plane.kubeconfig, "--settings", self._settings, *self._flags)
        self.http = self._stack.enter_context(serving(*flags, port=self.port, log=log))

    def stop(self):
        self._stack.close()

    def gauge(self, name):
        return metric(self.http, name)

    def wait_for(self, **counts):
        eventually(lambda: all(self.gauge(name) == count for name, count in counts.items()))


@pytest.fixture(scope="module")
def service(control_plane, request):
    """The extender, with a real kube-scheduler that is configured by `rlsched scheduler-config`."""
    with ExitStack() as stack:
        webhook = register_webhook(control_plane) if getattr(request.module, "HAS_WEBHOOK", False) else ()
        service = Service(control_plane, stack, getattr(request.module, "SETTINGS", {}), webhook)
        url = f"http://127.0.0.1:{service.port}"
        config = control_plane.folder / "rlsched.yaml"
        config.write_text(
            rlsched("scheduler-config", "--url", url, "--kubeconfig", control_plane.kubeconfig).stdout
        )
        # Holding a Lease, it would exit when a test stops the API server. test_chart.py has it hold one.
        flags = [
            f"--config={config}",
            "--leader-elect=false",
            *getattr(request.module, "KUBE_SCHEDULER_FLAGS", ()),
        ]
        with ExitStack() as kube_scheduler:

            def restart_kube_scheduler():
                kube_scheduler.close()
                kube_scheduler.enter_context(control_plane.scheduler("rlsched", *flags))

            service.restart_kube_scheduler = restart_kube_scheduler
            restart_kube_scheduler()
            yield service
