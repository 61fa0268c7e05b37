"""The scheduler's core with no service around it, on a clock that the tests move."""

from dataclasses import replace

from rlsched.common.objects.values import HOSTNAME, Node, Owner, Pod
from rlsched.predictor.sharing.fallback import FallbackPredictor, PriorPredictor
from rlsched.scheduler.core.scheduler import Scheduler


def job(uid):
    return Owner("batch/v1", "Job", "job", uid) if uid else None


class World:
    """Two nodes of four cores."""

    def __init__(self, settings=None):
        self.now = 0.0
        self.nodes = []
        self.to_evict = []
        self.scheduler = Scheduler(FallbackPredictor(PriorPredictor()), settings, clock=lambda: self.now)
        self.add_node("a")
        self.add_node("b")

    def add_node(self, name, cores=4, **labels):
        self.nodes.append(name)
        room = {"cpu": cores * 1000, "pods": 110}
        self.scheduler.updates.set_node(
            name, Node(name, cores, room, {"name": name, HOSTNAME: name, **labels})
        )

    def add(self, name, cores, **fields):
        self.now += 0.01
        requests = {"cpu": cores * 1000}
        pod = Pod(
            "default", name, name, requests=requests, created_at=self.now, scheduler_name="rlsched", **fields
        )
        return self.update(pod)

    def update(self, pod, **changes):
        pod = replace(pod, **changes)
        self.scheduler.updates.set_pod(pod.key, pod)
        return pod

    def gang(self, name, size, cores, **fields):
        return [self.add(f"{name}{i}", cores, gang_name=name, gang_size=size, **fields) for i in range(size)]

    def filter(self, pod, offered=None):
        return self.scheduler.cycle.filter(pod, offered or self.nodes)[1]

    def come_to_bind(self, pod, offered=None):
        """Returns the permit, which is done once the pod may be bound or is refused."""
        (node,) = self.filter(pod, offered)
        return self.scheduler.cycle.begin_bind(pod.key, node)

    def finish_bind(self, permit):
        decision = permit.result(timeout=0)
        self.scheduler.cycle.end_bind(decision.pod.key, "bound", 300)
        self.update(decision.pod, node_name=decision.nodes[0])
        return decision.nodes[0]

    def run(self, pod):
        return self.finish_bind(self.come_to_bind(pod))

    def run_gang(self, members):
        permits = [self.come_to_bind(pod) for pod in members]
        return [self.finish_bind(permit) for permit in permits]

    def delete(self, pod):
        self.scheduler.updates.set_pod(pod.key, None)

    def wait(self, seconds):
        """Returns the names of the pods that are then woken."""
        self.now += seconds
        self.scheduler.upkeep.expire()
        gangs = self.scheduler.gang_upkeep
        gangs.review_attempts()
        self.marked = [key.name for key in gangs.take_members_to_mark()]
        self.to_evict += [pod.name for members in gangs.take_members_to_evict() for pod in members]
        self.scheduler.upkeep.reserve_nodes()
        return [name for _, name, _ in self.scheduler.upkeep.take_pods_to_wake()]

    def count(self, name):
        return self.scheduler.counts()[name]

    def events(self, reason):
        return {
            event.pod.name: event.message for event in self.scheduler.events.unsent if event.reason == reason
        }
