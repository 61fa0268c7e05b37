"""Define the service's Prometheus metrics."""

from collections.abc import Iterator
from heapq import nsmallest
from operator import itemgetter

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, Summary
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ..core.scheduler import Scheduler
from ..placement.speeds import SLOWED_BELOW
from .backend import Backend

_MOST_SERIES = 100
_GAUGES = {
    "ready": "1 while the cache is in step with the cluster",
    "active": "1 on the replica that decides",
    "model_loaded": "0 if the model could not be loaded, and fair sharing stands in",
    "model_adopted": "1 while the cluster's AdoptedModel is in use",
    "nodes": "Nodes in the cache",
    "observed_nodes": "Nodes with a NodeLoad that has not expired",
    "reserved_nodes": "Nodes that are being drained for a waiting pod or gang",
    "closed_nodes": "Nodes that take no more pods, since one there is measured below its floor",
    "pods": "Bound pods in the cache",
    "waiting_pods": "Pods of rlsched's that have no node",
    "longest_wait_seconds": "The age of the oldest of those that has no scheduling gate",
    "incomplete_gangs": "Gangs that have been only partly on nodes for too long",
    "profiles": "JobProfiles in the cache",
    "holds": "Pods that hold room, and that the watch has not yet shown as bound",
    "waiting_binds": "Binds that are held open until the rest of their gangs have come",
}


class Metrics(Collector):
    """Metrics holds the counters and histograms that requests update, and reads the gauges at each scrape."""

    def __init__(self, scheduler: Scheduler, backend: Backend) -> None:
        self._scheduler = scheduler
        self._backend = backend
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.registry.register(self)
        self.request_seconds = Histogram(
            "rlsched_request_duration_seconds",
            "Time to answer an extender verb or a REST call",
            ["route"],
            buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10),
            registry=self.registry,
        )
        self.filters = self._result_counter("filters", "Filter calls", "placed", "unplaced", "error")
        self.binds = self._result_counter("binds", "Bind calls", "bound", "error")
        self.admissions = self._result_counter("admissions", "New pods", "changed", "unchanged")
        self.evictions = self._result_counter("evictions", "Evicted pods", "preempted", "moved")
        self.profile_writes = self._result_counter(
            "profile_writes", "Writes of automatic profiles", "created", "renewed", "deleted", "error"
        )
        self.placeholders = Gauge(
            "rlsched_placeholders", "Pods that ask an autoscaler for nodes", registry=self.registry
        )
        self.shadow_placements = self._result_counter(
            "shadow_placements", "Other schedulers' pods, in shadow mode,", "same", "other", "waiting"
        )
        self.shadow_gain = Summary(
            "rlsched_shadow_gain",
            "Predicted gain in yield over the other scheduler's node",
            registry=self.registry,
        )
        self.retention = Histogram(
            "rlsched_predicted_retention",
            "Predicted retention of the pods that were bound",
            buckets=[tenth / 10 for tenth in range(1, 11)],
            registry=self.registry,
        )
        self.prediction_error = Histogram(
            "rlsched_prediction_error",
            "How far the model's retention is from that which an agent observed",
            buckets=(0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 1),
            registry=self.registry,
        )

    def collect(self) -> Iterator[Metric]:
        """Yield the metrics that are read from the present state. The registry calls this."""
        predictor = self._scheduler.predictor
        values = self._scheduler.counts() | {
            "ready": self._backend.why_not_ready() is None,
            "active": self._backend.why_not_active() is None,
            "model_loaded": not isinstance(predictor.model, str),
            "model_adopted": self._scheduler.has_adopted_model,
        }
        for name, description in _GAUGES.items():
            yield GaugeMetricFamily(f"rlsched_{name}", description, values[name])
        description = "Batches of predictions in which fair sharing stood in for the model"
        yield CounterMetricFamily("rlsched_model_fallbacks", description, predictor.failures)
        yield from self._causes()

    def _causes(self) -> Iterator[Metric]:
        """Yield why pods wait and what slows them. Only the worst have a series, so that those stay few."""
        waiting = GaugeMetricFamily(
            "rlsched_waiting_pods_by_rule",
            "Waiting pods, by the rule that rejects most nodes",
            labels=["rule"],
        )
        for rule, count in self._scheduler.waiting_by_rule().most_common(_MOST_SERIES):
            waiting.add_metric([rule], count)
        yield waiting
        slowed = GaugeMetricFamily(
            "rlsched_slowed_pod_retention",
            "The measured share of its speed alone, for each pod that its neighbours starve",
            labels=["namespace", "pod", "node", "cause"],
        )
        speeds = [(each.retention, each) for each in self._scheduler.slow_pods.starved()]
        known = [
            (retention, each)
            for retention, each in speeds
            if retention is not None and retention < SLOWED_BELOW
        ]
        for retention, each in nsmallest(_MOST_SERIES, known, key=itemgetter(0)):
            slowed.add_metric(
                [each.pod.namespace, each.pod.name, each.node, each.describe_cause()], retention
            )
        yield slowed

    def _result_counter(self, name: str, subject: str, *results: str) -> Counter:
        """Return a counter with a `result` label, whose series all exist from the start, at zero."""
        counter = Counter(f"rlsched_{name}", f"{subject} by their result", ["result"], registry=self.registry)
        for result in results:
            counter.labels(result)
        return counter
