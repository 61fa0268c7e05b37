"""The service's Prometheus metrics."""

from collections.abc import Callable
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from ..ledger import Ledger


class Metrics:
    def __init__(self, ledger: Ledger, is_ready: Callable[[], bool]) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.request_seconds = Histogram(
            "rlsched_request_duration_seconds",
            "Time to answer an extender verb or a REST call",
            ["route"],
            buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10),
            registry=registry,
        )
        self.filters = Counter(
            "rlsched_filters", "Filter calls by their result", ["result"], registry=registry
        )
        self.binds = Counter("rlsched_binds", "Bind calls by their result", ["result"], registry=registry)
        for result in ("placed", "unplaced", "error"):
            self.filters.labels(result)
        for result in ("bound", "error"):
            self.binds.labels(result)
        self.retention = Histogram(
            "rlsched_predicted_retention",
            "Predicted retention of the pods that were bound",
            buckets=[tenth / 10 for tenth in range(1, 11)],
            registry=registry,
        )
        Gauge(
            "rlsched_ready", "1 while the cache is in step with the cluster", registry=registry
        ).set_function(is_ready)

        def count(what: str) -> int:
            return ledger.counts()[what]

        for what, description in (
            ("nodes", "Nodes in the cache"),
            ("pods", "Bound pods in the cache"),
            ("profiles", "JobProfiles in the cache"),
            ("holds", "Pods that hold room, and that the watch has not yet shown as bound"),
        ):
            Gauge(f"rlsched_{what}", description, registry=registry).set_function(partial(count, what))
