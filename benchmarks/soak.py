"""Soak a real control plane: pods and gangs come and go while the API server and the extender restart.

    python -m benchmarks.soak --minutes 30

The extender is killed only in the first quarter, so that its bounded caches have time to fill. The exit
status is 1 if a pod was lost, a node was overbooked, a hold or an object was left, evictions looped, or
memory kept growing.
"""

import argparse
import json
import random
import statistics
import sys
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from itertools import count

import psutil

from benchmarks.scheduling import fleet, rig
from benchmarks.soak_loop import SETTINGS, LoopTraffic
from rlsched.common.files.documents import Json
from rlsched.common.objects.pods import parse_pod
from rlsched.scheduler.kube_scheduler_config import scheduler_configuration
from tests.support.control_plane import ControlPlane
from tests.support.managed import controllers
from tests.support.objects import gpu_node, gpu_pod, in_gang, node, write
from tests.support.processes import free_port, metric, serving

NODES = [node(f"cpu-{i}", 4, "6Gi") for i in range(10)] + [
    gpu_node(f"gpu-{i}", replicas=4, cpu=2) for i in range(3)
]
ROOM = {
    "cpu": {"cpu": 4000, "memory": 6 * 2**30},
    "gpu": {"cpu": 2000, "nvidia.com/gpu": 4, "on the GPU": 2**34},
}
MOST_JOBS = 45  # at once, which is more than fit
FLAT = 1.02  # the last sixth's memory, over that of the sixth before it


class Traffic:
    """Makes jobs, ends each a few seconds after all of it is bound, and checks the nodes meanwhile."""

    def __init__(self, plane: ControlPlane) -> None:
        self._plane = plane
        self._rng = random.Random(0)
        self._numbers = count()
        self._arrivals = fleet.arrivals(self._rng)
        self.jobs: dict[tuple[str, ...], float | None] = {}  # each one's pods, and when it is to end
        self.tally = Counter[str]()
        self.overbooked = set[str]()

    def arrive(self) -> None:
        rng = self._rng
        number = next(self._numbers)
        if (draw := rng.random()) < 0.15:
            pods = [gpu_pod(f"gpu-{number}", rng.choice(["5Gi", "7Gi", "10Gi"]), schedulerName="rlsched")]
        elif draw < 0.3:
            size = rng.randint(2, 4)
            pods = [in_gang(next(self._arrivals), f"gang-{number}", size) for _ in range(size)]
        else:
            pods = [next(self._arrivals)]
        self._plane.create(*pods)
        # Some are withdrawn at once, wherever they have got to.
        self.jobs[tuple(pod["metadata"]["name"] for pod in pods)] = 0 if rng.random() < 0.1 else None
        self.tally["pods"] += len(pods)

    def look(self) -> None:
        bound = set()
        used = defaultdict[str, Counter[str]](Counter)
        for pod in (parse_pod(body, "the API server") for body in self._plane.get("Pod")["items"]):
            if pod.node_name:
                bound.add(pod.name)
                used[pod.node_name].update({**pod.requests, "on the GPU": pod.gpu_memory_bytes or 0})
        for name, amounts in used.items():
            self.overbooked |= {
                f"{name}: {key}" for key, room in ROOM[name[:3]].items() if amounts[key] > room
            }
        for pods, ends_at in list(self.jobs.items()):
            if ends_at is None and bound.issuperset(pods):
                self.jobs[pods] = time.monotonic() + self._rng.uniform(2, 12)
                self.tally["bound"] += len(pods)
            elif ends_at is not None and time.monotonic() > ends_at:
                self.tally["withdrawn"] += len(pods) * (ends_at == 0)
                for name in pods:
                    self._plane.delete("Pod", name)
                del self.jobs[pods]


def soak(duration_s: float) -> Json:
    with rig.control_plane() as plane, ExitStack() as stack:
        plane.create(*NODES, *fleet.profiles())
        port = free_port()
        extender = stack.enter_context(ExitStack())
        traffic = Traffic(plane)
        log = plane.folder / "serve.log"
        loop = LoopTraffic(plane)
        stack.enter_context(controllers(plane))
        options = (
            "--kubeconfig",
            plane.kubeconfig,
            "--settings",
            write(plane.folder / "settings.yaml", SETTINGS),
        )
        http = extender.enter_context(serving(*options, port=port, log=log))
        config = write(
            plane.folder / "config.yaml", scheduler_configuration(str(http.base_url), plane.kubeconfig)
        )
        stack.enter_context(plane.scheduler("soak", f"--config={config}", "--leader-elect=false"))

        pause_s = min(100, duration_s / 5)  # between restarts of each
        began = time.monotonic()
        restarts = 0
        memory = defaultdict[int, list[int]](list)
        while (now_s := time.monotonic() - began) < duration_s:
            is_due = now_s > (restarts + 1) * pause_s / 2
            for _ in range(
                8 if is_due else 2 * (len(traffic.jobs) < MOST_JOBS)
            ):  # so that binds are under way
                traffic.arrive()
            restarts += is_due
            if is_due and restarts % 2 == 0:
                plane.restart_apiserver()
                traffic.tally["restarts of the API server"] += 1
            elif is_due and now_s < duration_s / 4:
                http.process.kill()
                extender.close()
                http = extender.enter_context(serving(*options, port=port, log=log))
                traffic.tally["kills of the extender"] += 1
            time.sleep(0.4)
            traffic.look()
            loop.step(has_arrivals=True)
            # Pages of files are left out, since the kernel may take them back, which would hide growth.
            sizes = psutil.Process(http.process.pid).memory_info()
            memory[int(6 * now_s / duration_s)].append(sizes.rss - sizes.shared)

        give_up_at = time.monotonic() + 240  # less than kube-scheduler leaves a pod that nobody wakes
        while (traffic.jobs or loop.leaked()) and time.monotonic() < give_up_at:
            time.sleep(0.4)
            traffic.look()
            loop.step(has_arrivals=False)
        time.sleep(3)
        return {
            **traffic.tally,
            **loop.findings(),
            "lost": [name for pods in traffic.jobs for name in pods],
            "overbooked": sorted(traffic.overbooked),
            "left": {
                name: metric(http, name) for name in ("holds", "pods", "waiting_pods", "reserved_nodes")
            },
            "tracebacks": log.read_text().count("Traceback"),
            "megabytes": [round(statistics.median(sixth) / 1e6, 1) for sixth in memory.values()],
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=30)
    print(json.dumps(found := soak(60 * parser.parse_args().minutes)))
    grew = found["megabytes"][-1] > FLAT * found["megabytes"][-2]
    sys.exit(
        bool(
            found["lost"]
            or found["overbooked"]
            or found["is_looping"]
            or found["leaked"]
            or any(found["left"].values())
            or found["tracebacks"]
            or grew
        )
    )


if __name__ == "__main__":
    main()
