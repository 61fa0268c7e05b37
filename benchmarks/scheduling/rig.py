"""A real control plane, and the baseline's server, for the benchmarks beside this file."""

import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx

from rlsched.common.files.documents import Json
from rlsched.scheduler.kube_scheduler_config import scheduler_configuration
from tests.support.control_plane import ControlPlane
from tests.support.objects import pod, write
from tests.support.processes import ROOT, eventually, free_port, running, serving


@contextmanager
def control_plane() -> Iterator[ControlPlane]:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        plane = ControlPlane(Path(folder), stack)
        plane.kubectl("apply", "-f", ROOT / "manifests" / "rlsched" / "crds")
        plane.kubectl("wait", "--for=condition=Established", "crd", "--all")
        yield plane


@contextmanager
def scheduler(plane: ControlPlane, settings: Json | None, flags: Sequence[object] = ()) -> Iterator[None]:
    """Under one name, with the extender if it has settings. It has bound a pod before the clock starts."""
    with ExitStack() as stack:
        if settings is not None:
            path = write(plane.folder / "settings.yaml", settings)
            service = stack.enter_context(
                serving("--kubeconfig", plane.kubeconfig, "--settings", path, *flags)
            )
            config = scheduler_configuration(str(service.base_url), plane.kubeconfig)
        else:
            config = scheduler_configuration("http://none", plane.kubeconfig) | {"extenders": []}
        path = write(plane.folder / "scheduler.yaml", config)
        stack.enter_context(plane.scheduler("benchmark", f"--config={path}", "--leader-elect=false"))
        plane.create(pod("first", schedulerName="rlsched"))
        eventually(plane.bound, 60)
        plane.delete("Pod")
        yield


def create(plane: ControlPlane, objects: Iterable[Json]) -> None:
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(plane.create, objects))


@contextmanager
def idle_extender() -> Iterator[int]:
    """Yields its port."""
    port = free_port()

    def ready() -> bool:
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/readyz", trust_env=False).is_success
        return False

    with running([sys.executable, Path(__file__).with_name("idle_extender.py"), port]):
        eventually(ready)
        yield port
