"""Export the agent's latest reading as Prometheus metrics."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from .local_pods import LocalPod
from .usage import NodeUse, PodUse


class _PodReading(NamedTuple):
    local: LocalPod
    use: PodUse
    steps_per_s: float | None


class _Reading(NamedTuple):
    node: NodeUse
    pods: list[_PodReading]


class _PodMetric(NamedTuple):
    name: str  # after `rlsched_pod_`; one that ends in _total is a counter's
    description: str
    value_of: Callable[[_PodReading], float | None]


_POD_METRICS = (
    _PodMetric("cpu_seconds_total", "CPU time used", lambda pod: pod.use.totals.cpu_s),
    _PodMetric(
        "cpu_throttled_seconds_total", "Time held back by a limit", lambda pod: pod.use.totals.throttled_s
    ),
    _PodMetric("cpu_request_cores", "The CPU request", lambda pod: pod.local.pod.request_cores),
    _PodMetric(
        "memory_request_bytes", "The memory request", lambda pod: pod.local.pod.requests.get("memory", 0)
    ),
    _PodMetric("memory_bytes", "The working set", lambda pod: pod.use.totals.memory_bytes),
    _PodMetric(
        "gpu_memory_bytes", "On the GPU where it has most", lambda pod: pod.use.gpu_memory_bytes or None
    ),
    _PodMetric(
        "gpu_utilisation", "The share of time in which it ran a kernel", lambda pod: pod.use.gpu_utilisation
    ),
    _PodMetric("steps_per_second", "The step rate that its log shows", lambda pod: pod.steps_per_s),
    _PodMetric(
        "predicted_retention", "As predicted at its binding", lambda pod: pod.local.predicted_retention
    ),
)
_PRESSURE_DESCRIPTION = "Time in which some task waited for a resource"


class AgentMetrics(Collector):
    """An AgentMetrics holds the latest reading, and turns it into metrics only when they are scraped."""

    def __init__(self) -> None:
        self._latest: _Reading | None = None
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.registry.register(self)
        self.writes = Counter(
            "rlsched_agent_writes", "Writes to the API server", ["kind", "result"], registry=self.registry
        )

    def update(self, use: NodeUse, pods: Mapping[str, LocalPod], rates: Mapping[str, float]) -> None:
        """Replace the reading. The pods, and their rates in steps a second, are keyed by cgroup UID."""
        readings = [
            _PodReading(pods[uid], pod_use, rates.get(uid))
            for uid, pod_use in use.pods.items()
            if uid in pods
        ]
        self._latest = _Reading(use, readings)

    def collect(self) -> Iterator[Metric]:
        latest = self._latest  # a scrape runs in another thread, and must see one reading throughout
        if latest is not None:
            yield from _node_metrics(latest.node)
            yield from _gpu_metrics(latest.node)
            yield from _pod_metrics(latest.pods)


def _node_metrics(use: NodeUse) -> Iterator[Metric]:
    yield GaugeMetricFamily("rlsched_agent_reading_timestamp_seconds", "When it last read", use.at_s)
    yield CounterMetricFamily("rlsched_node_cpu_seconds", "CPU time used", use.cpu_s)
    pressure = CounterMetricFamily(
        "rlsched_node_pressure_seconds", _PRESSURE_DESCRIPTION, labels=["resource"]
    )
    for resource, waited_s in use.pressure_s.items():
        pressure.add_metric([resource], waited_s)
    yield pressure


def _gpu_metrics(use: NodeUse) -> Iterator[Metric]:
    labels = ["gpu", "model"]
    memory = GaugeMetricFamily("rlsched_gpu_memory_bytes", "Memory in use", labels=labels)
    utilisation = GaugeMetricFamily(
        "rlsched_gpu_utilisation", "The share of time with a kernel", labels=labels
    )
    for index, device in use.gpus.items():
        memory.add_metric([str(index), device.model], device.used_bytes)
        if device.utilisation is not None:
            utilisation.add_metric([str(index), device.model], device.utilisation)
    yield memory
    yield utilisation


def _pod_metrics(pods: list[_PodReading]) -> Iterator[Metric]:
    for metric in _POD_METRICS:
        kind = CounterMetricFamily if metric.name.endswith("_total") else GaugeMetricFamily
        family = kind(f"rlsched_pod_{metric.name}", metric.description, labels=["namespace", "pod"])
        for reading in pods:
            value = metric.value_of(reading)
            if value is not None:
                family.add_metric(reading.local.pod.key.namespaced_name, value)
        yield family
    pressure = CounterMetricFamily(
        "rlsched_pod_pressure_seconds", _PRESSURE_DESCRIPTION, labels=["namespace", "pod", "resource"]
    )
    for reading in pods:
        for resource, waited_s in reading.use.totals.pressure_s.items():
            pressure.add_metric([*reading.local.pod.key.namespaced_name, resource], waited_s)
    yield pressure
