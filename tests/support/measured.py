"""A scheduler's core that is fed Kubernetes objects and agents' reports, on a clock that the tests move."""

from datetime import UTC, datetime

from rlsched.common.objects.pods import parse_pod
from rlsched.predictor.model import ModelPredictor
from rlsched.predictor.sharing.fallback import FallbackPredictor
from rlsched.scheduler.core import handlers
from rlsched.scheduler.core.scheduler import Scheduler
from rlsched.scheduler.placement.settings import Settings

from .objects import node, profiles

OURS = {"schedulerName": "rlsched", "restartPolicy": "Never"}
TOPOLOGY = {"cpuModel": "test", "threads": 2, "cores": 2}


def starved(uid, cores, by=None, **lately):
    """A pod's entry in a NodeLoad."""
    return {
        "uid": uid,
        "cpuCores": cores,
        "lately": {"cpuCores": cores, "isStarved": True, "starvedBy": by, **lately},
    }


def seen_alone(uid, cores, *, is_quiet=True, **fields):
    alone = {
        "isQuiet": is_quiet,
        "durationS": 30,
        "usedCores": cores,
        "wantedCores": cores,
        "peakMemoryBytes": 2**28,
    }
    return {"uid": uid, "cpuCores": cores, "alone": alone | fields}


class Lab:
    """A pod's UID is its name."""

    def __init__(self, nodes="ab", **settings):
        self.now = 1.8e9
        self.nodes = list(nodes)
        predictor = FallbackPredictor(ModelPredictor())
        self.scheduler = Scheduler(predictor, Settings(**settings), clock=lambda: self.now)
        kinds = ("Node", "Pod", "Profile", "NodeLoad", "Namespace")
        self._handlers = {
            each.kind: each
            for each in (getattr(handlers, f"{kind}Handler")(self.scheduler) for kind in kinds)
        }
        self.bodies = {}
        self.put(*map(node, nodes), *profiles())

    def put(self, *bodies):
        for body in bodies:
            if body["kind"] == "Pod":
                body["metadata"].setdefault("creationTimestamp", self._timestamp())
                body["metadata"]["uid"] = body["metadata"]["name"]
                self.bodies[body["metadata"]["name"]] = body
            self._handlers[body["kind"]].put(body, "test")

    def delete(self, body):
        self._handlers[body["kind"]].delete(body)

    def manage(self):
        self.put(
            {"kind": "Namespace", "metadata": {"name": "default", "labels": {"rlsched.io/managed": "true"}}}
        )

    def filter(self, body):
        self.put(body)
        return self.scheduler.cycle.filter(parse_pod(body, "test"), self.nodes)

    def place(self, body):
        """Returns the pod's node, or None if it waits."""
        nodes = self.filter(body).nodes
        if nodes:
            body["spec"]["nodeName"] = nodes[0]
            self.put(body)
        return next(iter(nodes), None)

    def report(self, name, *pods, age_s=0):
        cores = sum(each["cpuCores"] for each in pods)
        spec = {"observedAt": self._timestamp(age_s), "cpuCores": cores, "pods": pods, "topology": TOPOLOGY}
        self.put({"kind": "NodeLoad", "metadata": {"name": name}, "spec": spec})

    def store_profiles(self):
        """Does as the controller and the watch do, and returns the writes."""
        writes = list(self.scheduler.profiles.take_writes(10**6))
        for write in writes:
            if write.body:
                write.body["metadata"]["resourceVersion"] = str(self.now)
                self.put(write.body)
            else:
                self.delete({"kind": "JobProfile", "metadata": write.name._asdict()})
        return writes

    def wait(self, seconds):
        self.now += seconds
        self.scheduler.upkeep.expire()
        self.scheduler.slow_pods.expire()
        self.scheduler.upkeep.reserve_nodes()

    def events(self, reason):
        return {each.pod.name: each.message for each in self.scheduler.events.unsent if each.reason == reason}

    def _timestamp(self, age_s=0):
        return datetime.fromtimestamp(self.now - age_s, UTC).isoformat()
