"""Follow the speeds that agents measure, and close the nodes on which a pod stays below its floor.

Nothing here is stored. After a restart or an agent's silence, a pod must be measured slow anew.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from threading import RLock
from typing import NamedTuple

from rlsched.common.api.node_load import NodeLoadSpec
from rlsched.common.objects.schemas import seconds_of
from rlsched.common.objects.values import ObjectKey

from ..placement.cluster import Cluster
from ..placement.speeds import MeasuredSpeed, measured_speeds
from .cache import SchedulerCache
from .events import EventRecorder, PodEvent
from .queue import SchedulingQueue

FRESH_S = 90.0  # An agent that is well reports once a minute.


def has_reported_lately(node: str, cluster: Cluster, now: float) -> bool:
    """Return whether a node's agent is well, so that an eviction may rest on what it has said."""
    usage = cluster.usage.get(node)
    return usage is not None and now - usage.observed_at < FRESH_S


class _NodeReport(NamedTuple):
    """A _NodeReport holds the pods that starved in a node's latest report."""

    observed_at: float  # by the agent's clock
    received_at: float
    starved: list[MeasuredSpeed]
    below_floor_since: dict[ObjectKey, float]


@dataclass
class SlowPods:
    """SlowPods know who starves, and who has crawled for `slowAfterS`. Any thread may use them."""

    lock: RLock
    cache: SchedulerCache
    queue: SchedulingQueue
    events: EventRecorder
    clock: Callable[[], float]
    _reports: dict[str, _NodeReport] = field(default_factory=dict)  # only of nodes where a pod starves

    def observe(self, node: str, load: NodeLoadSpec | None) -> None:
        """Take in a node's report. None stands for its deletion."""
        now = self.clock()
        with self.lock:
            observed_at = seconds_of(load.observed_at) if load else -FRESH_S
            earlier = self._reports.get(node)
            if earlier and earlier.observed_at == observed_at:
                return
            self._reports.pop(node, None)
            starved = self._starved(node, load) if load and abs(now - observed_at) < FRESH_S else []
            if starved:
                since = earlier.below_floor_since if earlier and now - earlier.received_at < FRESH_S else {}
                below = {
                    each.pod.key: since.get(each.pod.key, now) for each in starved if each.is_below_floor
                }
                self._reports[node] = _NodeReport(observed_at, now, starved, below)
            self._close_or_open(node)

    def _starved(self, node: str, load: NodeLoadSpec) -> list[MeasuredSpeed]:
        if not any(pod.lately and pod.lately.is_starved for pod in load.pods):
            return []
        info = self.cache.cluster.node_info(node)
        speeds = measured_speeds(info, load) if info else ()
        return [each for each in speeds if each.is_starved and not each.is_cause_unseen]

    def expire(self) -> None:
        """Open the nodes whose agents have fallen silent."""
        with self.lock:
            too_old = self.clock() - FRESH_S
            for node in [node for node, report in self._reports.items() if report.received_at <= too_old]:
                del self._reports[node]
                self._close_or_open(node)

    def starved(self) -> list[MeasuredSpeed]:
        """Return the pods that starved when they were last measured."""
        with self.lock:
            speeds = [each for report in self._reports.values() for each in report.starved]
            return [each for each in speeds if each.pod.key in self.cache.bound]

    def crawling(self, within_s: float = FRESH_S) -> list[MeasuredSpeed]:
        """Return the pods that close their nodes, by reports that are no older than this."""
        with self.lock:
            cluster = self.cache.cluster
            nodes = [
                node for node in cluster.crawling if self.clock() - self._reports[node].received_at < within_s
            ]
            return [each for node in nodes for each in cluster.crawling_on(node)]

    def _close_or_open(self, node: str) -> None:
        cluster = self.cache.cluster
        report = self._reports.get(node)
        crawling = []
        if report:
            long_since = report.received_at - cluster.settings.slow_after_s
            keys = {key for key, since in report.below_floor_since.items() if since <= long_since}
            crawling = [each for each in report.starved if each.pod.key in keys]
        if not crawling and node not in cluster.crawling:
            return
        cluster.set_crawling(node, crawling)
        if crawling:
            self.cache.mark_stale(node)
        else:
            self.queue.unschedulable.note_change([node])
        for each in crawling:
            about = "about " if each.is_estimate else ""
            message = (
                f"the pod runs at {about}{each.retention:.2f} of its speed alone, below its floor of"
                f" {each.floor:.2g}. The likely cause is {each.describe_cause()}. While that lasts, rlsched"
                f" puts no more pods on {node}"
            )
            self.events.record(PodEvent(each.pod.key, "BelowFloor", message), topic=each.describe_cause())
