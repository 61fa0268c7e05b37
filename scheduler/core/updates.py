"""Apply the API server's news to the cache and the queue. For each setter, None stands for a deletion."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from threading import RLock

from rlsched.common.objects.values import NamespacedName, Node, ObjectKey, Pod, PodGroup
from rlsched.predictor.sharing.profile_summary import ProfileSummary

from ..placement.cluster import Cluster
from ..placement.explain import show_amount
from ..placement.node_predictor import NodePredictor
from ..placement.usage import NodeUsage
from .cache import SchedulerCache
from .events import EventRecorder, PodEvent
from .partly_bound import PartlyBoundGangs
from .queue import SchedulingQueue

_GPU_MEMORY_MARGIN = 1.1  # A pod is told once it uses this many times what it declares.


@dataclass
class ClusterUpdates:
    """ClusterUpdates change the cache, and mark the holds and rejections that each change outdates.

    They are safe to call from any thread.
    """

    lock: RLock
    cache: SchedulerCache
    queue: SchedulingQueue
    partly_bound: PartlyBoundGangs
    predictor: NodePredictor
    events: EventRecorder
    clock: Callable[[], float]
    # Shadow mode sets this. It is called, under the lock, just before a pod that we did not place is counted.
    on_bound_by_other: Callable[[Pod, Cluster, NodePredictor], None] | None = None

    def set_node(self, name: str, node: Node | None) -> None:
        with self.lock:
            if self.cache.cluster.nodes.get(name) != node:
                self.cache.cluster.set_node(name, node)
                self.cache.mark_stale(name)
                self.queue.unschedulable.note_change([name])

    def set_profile(self, key: NamespacedName, profile: ProfileSummary | str | None) -> None:
        """Set a JobProfile, or the reason why it cannot be used."""
        with self.lock:
            if self.cache.cluster.profiles.get(key) != profile:
                self.cache.cluster.set_profile(key, profile)
                self.cache.mark_stale()
                self.queue.unschedulable.note_change()

    def set_pod_group(self, gang: NamespacedName, group: PodGroup | None) -> None:
        with self.lock:
            if self.cache.cluster.pod_groups.get(gang) != group:
                self.cache.cluster.set_pod_group(gang, group)
                self.queue.unschedulable.note_gang_change()

    def set_namespace_labels(self, name: str, labels: Mapping[str, str] | None) -> None:
        with self.lock:
            if self.cache.cluster.namespace_labels.get(name) != labels:
                self.cache.cluster.set_namespace_labels(name, labels)
                self.queue.unschedulable.note_change()

    def set_device_class(self, name: str, resource: str | None) -> None:
        """Set the extended resource that a DeviceClass serves."""
        with self.lock:
            if self.cache.cluster.device_classes.get(name) != resource:
                self.cache.cluster.set_device_class(name, resource)
                self.queue.unschedulable.note_change()

    def set_usage(self, node: str, usage: NodeUsage | None) -> None:
        """Set what a node's agent reported. A report that only renews the last one wakes no pod."""
        with self.lock:
            cluster = self.cache.cluster
            if usage:
                self.cache.nodes_with_agents.add(node)
            else:
                self.cache.nodes_with_agents.discard(node)
            earlier = cluster.usage.get(node)
            cluster.set_usage(node, usage, self.clock())
            current = cluster.usage.get(node)
            if _without_time(current) == _without_time(earlier):
                return
            self.queue.unschedulable.note_change([node])
            if current:
                self._report_gpu_memory_overruns(node, current)

    def set_pod(self, key: ObjectKey, pod: Pod | None) -> None:
        """Put a pod in the cache if it is bound, and in the queue if it is pending."""
        with self.lock:
            succeeded = pod if pod and pod.finished else None
            self.cache.set_succeeded(key, succeeded)
            if succeeded and succeeded.gang:
                self.queue.unschedulable.note_gang_change()

            if pod is None or pod.finished:
                self._remove_pod(key)
            elif pod.node_name:
                self._add_bound_pod(pod, pod.node_name)
            elif key not in self.cache.bound:
                self.queue.add(pod, confirmed=True)

    def _add_bound_pod(self, pod: Pod, node: str) -> None:
        self.partly_bound.note_bound(pod)
        if pod == self.cache.bound.get(pod.key):
            if pod.saw_gang_whole:  # That mark changes no placement.
                self.cache.bound[pod.key] = pod
            return
        unschedulable = self.queue.unschedulable
        counted_on = self.cache.forget(pod.key)
        was_assumed_here = node in counted_on
        self.queue.remove(pod.key)
        earlier_node = self.cache.remove_bound(pod.key)
        if earlier_node:  # The pod has changed, as by a resize.
            counted_on.append(earlier_node)
            unschedulable.note_change([earlier_node])
        elif not was_assumed_here and self.on_bound_by_other:
            self.on_bound_by_other(pod, self.cache.cluster, self.predictor)
        if earlier_node or not was_assumed_here:
            self.cache.mark_stale(node)

        self.cache.add_bound(pod, node)
        if counted_on:
            self.cache.cluster.refresh()  # It is done now, so that the next filter call need not.

        # A bound pod can no longer start after a newer one, which may free GPU memory on its own node.
        freed = [other for other in counted_on if other != node or pod.wants_gpu]
        if freed:
            unschedulable.note_change(freed)
        elif pod.gang and node not in counted_on:
            unschedulable.note_gang_change()

    def _remove_pod(self, key: ObjectKey) -> None:
        self.cache.mark_deleted(key)
        self.queue.remove(key)
        if assumed := self.cache.assumed.get(key):
            self.queue.unschedulable.note_change(self.cache.forget_with_gang(assumed))
        if node := self.cache.remove_bound(key):
            self.cache.departures += 1
            self.queue.unschedulable.note_change([node])

    def _report_gpu_memory_overruns(self, node: str, usage: NodeUsage) -> None:
        cluster = self.cache.cluster
        gpus = cluster.nodes[node].gpus if node in cluster.nodes else None
        for pod in cluster.pods_on(node).values():
            used = usage.by_uid.get(pod.uid)
            declared_bytes = cluster.gpu_memory_bytes_of(pod, gpus)
            if used and declared_bytes and used.gpu_memory_bytes > _GPU_MEMORY_MARGIN * declared_bytes:
                message = (
                    f"the pod declares {show_amount('memory', declared_bytes)} of GPU memory, but uses"
                    f" {show_amount('memory', used.gpu_memory_bytes)}, which is what rlsched counts"
                )
                self.events.record(PodEvent(pod.key, "GpuMemoryExceeded", message), topic="GPU memory")


def _without_time(usage: NodeUsage | None) -> NodeUsage | None:
    return usage._replace(observed_at=0.0) if usage else None
