"""The part of the soak that tempts the controllers to evict for ever, and to leave objects behind.

It stands in for the agents and the kubelets of nodes of its own. Every movable pod is reported as starved,
wherever it runs, while every other node looks free.
"""

import time
from collections import Counter, defaultdict
from itertools import count

from rlsched.common.files.documents import Json
from tests.support.control_plane import ControlPlane
from tests.support.measured import OURS, TOPOLOGY, seen_alone, starved
from tests.support.objects import container, marked, node, node_load, pod, profiles, workload

SETTINGS = {
    "slowAfterS": 4,
    "movesPerHour": 720,
    "profileExpiryS": 40,
    "scaleUpToNodes": 200,
    "scaleUpAfterS": 2,
}
_POOLS = {"moves": 60, "priority": 2, "profiles": 2}  # with the number of nodes in each
_PODS = "/api/v1/namespaces/loop/pods"
_JOBS = "/apis/batch/v1/namespaces/loop/jobs"
_PROFILES = "/apis/rlsched.io/v1/namespaces/loop/jobprofiles"
_SURVIVES = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
_ARRIVAL_S = 12.0
_LIFE_S = {"movable": 60.0, "low": 30.0, "urgent": 10.0, "new": 8.0}
_REPORT_S = 2.0
_IDLE_REPORT_S = 45.0


class LoopTraffic:
    """LoopTraffic makes and ends its pods in the namespace `loop`. `tally` counts them by their kind."""

    def __init__(self, plane: ControlPlane) -> None:
        self._plane = plane
        self._numbers = count()
        self._ends_at: dict[str, float] = {}  # by the object's path
        self._arrived_at = 0.0
        self._reported_at: defaultdict[str, float] = defaultdict(float)
        self._pods_of: defaultdict[str, set[str]] = defaultdict(set)
        self._evicted: set[str] = set()
        self._profiles: set[str] = set()
        self.tally = Counter[str]()
        for name in ("loop", "rlsched-scale-up"):
            plane.kubectl("create", "namespace", name)
        plane.create({"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 1000})
        self._nodes = [f"{pool}-{index}" for pool, size in _POOLS.items() for index in range(size)]
        taints = [{"key": "loop", "effect": "NoSchedule"}]
        plane.create(
            *(node(name, labels={"pool": name.partition("-")[0]}, taints=taints) for name in self._nodes)
        )
        for body in profiles():
            plane.http.post(_PROFILES, json=body).raise_for_status()

    def step(self, *, has_arrivals: bool) -> None:
        now = time.monotonic()
        if has_arrivals and now > self._arrived_at + _ARRIVAL_S:
            self._arrived_at = now
            self._arrive()
        for path in [path for path, at in self._ends_at.items() if now > at]:
            self._plane.http.delete(path, params={"gracePeriodSeconds": 0, "propagationPolicy": "Background"})
            del self._ends_at[path]
        pods = self._plane.http.get(_PODS).raise_for_status().json()["items"]
        for body in pods:
            self._look_at(body)
        self._report([body for body in pods if body["spec"].get("nodeName")], now)
        self._profiles |= set(self._automatic_profiles())

    def _arrive(self) -> None:
        number = next(self._numbers)

        def body(kind: str, pool: str, job: str | None, copy: int = 0, **fields: object) -> Json:
            where = {"nodeSelector": {"pool": pool}, "tolerations": [{"key": "loop", "operator": "Exists"}]}
            return pod(f"{kind}-{number}-{copy}", job, "100m", **OURS, **where, **fields)

        movable = marked(body("movable", "moves", "busy"), annotations={"rlsched.io/movable": "true"})
        self._create(_JOBS, workload("Job", f"movable-{number}", movable, podFailurePolicy=_SURVIVES))
        self._create(_PODS, body("urgent", "priority", "spinning", priorityClassName="high"))
        for copy in range(3):
            self._create(_PODS, body("low", "priority", "busy", copy))
        main = container(cpu="100m") | {"command": ["train", f"--size={number}"]}
        self._create(
            _PODS, marked(body("new", "profiles", None, containers=[main]), {"rlsched.io/managed": "true"})
        )

    def _create(self, collection: str, body: Json) -> None:
        name = body["metadata"]["name"]
        kind = name.partition("-")[0]
        self._plane.http.post(collection, json=body).raise_for_status()
        self._ends_at[f"{collection}/{name}"] = time.monotonic() + _LIFE_S[kind]
        self.tally[kind] += 1

    def _look_at(self, body: Json) -> None:
        """Count a pod, and end it as a kubelet would once its deletion has begun."""
        metadata = body["metadata"]
        path = f"{_PODS}/{metadata['name']}"
        if any(each["type"] == "DisruptionTarget" for each in body["status"].get("conditions", ())):
            self._evicted.add(metadata["name"])
        for owner in metadata.get("ownerReferences", ()):
            self._pods_of[owner["name"]].add(metadata["name"])
        if "deletionTimestamp" in metadata:
            headers = {"Content-Type": "application/merge-patch+json"}
            self._plane.http.patch(f"{path}/status", json={"status": {"phase": "Failed"}}, headers=headers)
            self._plane.http.delete(path, params={"gracePeriodSeconds": 0})

    def _report(self, bound: list[Json], now: float) -> None:
        loads = defaultdict(list)
        for body in bound:
            uid = body["metadata"]["uid"]
            by_kind = {"movable": starved(uid, 0.1), "new": seen_alone(uid, 0.3)}
            if load := by_kind.get(body["metadata"]["name"].partition("-")[0]):
                loads[body["spec"]["nodeName"]].append(load)
        for name in self._nodes:
            if now > self._reported_at[name] + (_REPORT_S if loads[name] else _IDLE_REPORT_S):
                self._reported_at[name] = now
                cores = sum(each["cpuCores"] for each in loads[name])
                report = node_load(name, cores, pods=loads[name], topology=TOPOLOGY)
                if self._plane.post(report).status_code == 409:
                    self._plane.patch("NodeLoad", name, report)

    def _automatic_profiles(self) -> list[str]:
        names = (each["metadata"]["name"] for each in self._plane.http.get(_PROFILES).json()["items"])
        return [name for name in names if name.startswith("auto-")]

    def leaked(self) -> list[str]:
        """Return the pods, automatic profiles and placeholders that there are."""
        paths = (_PODS, "/api/v1/namespaces/rlsched-scale-up/pods")
        pods = [each for path in paths for each in self._plane.http.get(path).json()["items"]]
        return [*(each["metadata"]["name"] for each in pods), *self._automatic_profiles()]

    def findings(self) -> Json:
        """Return the figures. A node of the pool `priority` holds at most two victims for each urgent pod."""
        evicted = Counter(name.partition("-")[0] for name in self._evicted)
        moved = Counter(name.rpartition("-")[0] for name in self._evicted if name.startswith("movable"))
        is_looping = max(moved.values(), default=0) > 1 or evicted["low"] > 2 * self.tally["urgent"]
        return {
            "arrivals": dict(self.tally),
            "evicted": dict(evicted),
            "replaced": sum(len(pods) > 1 for pods in self._pods_of.values()),
            "automatic profiles": len(self._profiles),
            "is_looping": is_looping or bool(evicted.keys() - {"movable", "low"}),
            "leaked": self.leaked(),
        }
