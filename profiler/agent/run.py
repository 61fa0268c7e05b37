"""Start the agent, and run it until a signal ends it."""

import itertools
import logging
import signal
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from prometheus_client import start_http_server

from rlsched.common.api.node_load import NodeLoadSpec, PodAlone
from rlsched.common.errors import InputError
from rlsched.common.files.schema import check_name
from rlsched.common.kube.client import ApiError, KubeClient
from rlsched.common.kube.watch import Watcher

from ..system.machine import require_linux
from ..system.topology import read_topology
from .cpu_manager import CpuManagerWatch
from .first_look import LOOK_INTERVAL_S, FirstLook
from .kubelet import Kubelet, PolicyCache
from .local_pods import LocalPod, LocalPods
from .measuring import PodMeters
from .metrics import AgentMetrics
from .node_load import HEARTBEAT_S, describe_load
from .observer import Observer
from .reporter import Reporter
from .usage import NodeUse, UsageReader

_log = logging.getLogger(__name__)


def run_agent(
    node: str,
    kubeconfig: Path | None,
    address: tuple[str, int],
    *,
    cgroup_root: Path,
    pod_logs: Path,
    interval_s: float,
    window_s: float,
    kubelet_account: str | None,
) -> None:
    """Read the node every `interval_s`, and report on it, until SIGINT or SIGTERM.

    Metrics are served at `address`, a host and a port. An observation of step rates covers `window_s`.
    The kubelet is asked for its Topology Manager policy as `kubelet_account`, or with None not at all.
    Raise InputError if the agent cannot start.
    """
    require_linux()
    _check_periods(interval_s, window_s)
    usage = UsageReader(cgroup_root)
    metrics = AgentMetrics()
    local_pods = LocalPods(check_name(node))
    api = KubeClient.require(kubeconfig, "to report to")
    watcher = Watcher(api, local_pods)
    observer = Observer(pod_logs, window_s)
    topology = read_topology()
    meters = PodMeters(topology, interval_s)
    first_look = FirstLook(UsageReader(cgroup_root), pod_logs, topology)
    cpu_manager = CpuManagerWatch(topology.threads, usage.cgroup_version)
    policies = PolicyCache(Kubelet(api, node, check_name(kubelet_account))) if kubelet_account else None
    try:
        reporter = Reporter(api, node, metrics.writes, topology, usage.cgroup_version)
        watcher.list()
    except ApiError as error:
        raise InputError(str(error)) from None
    _log_what_cannot_be_read(usage.read(), pod_logs)
    if topology.cores is None:
        _log.info("cores are not reported: sysfs does not say which CPUs share one")
    port = _serve_metrics(metrics, *address)
    _log.info("reporting on %s; metrics are on port %d", node, port)

    stop = threading.Event()
    threading.Thread(target=watcher.run, args=(stop,), daemon=True).start()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())

    def describe(
        use: NodeUse, pods: Mapping[str, LocalPod], first_seen: Mapping[str, PodAlone] | None = None
    ) -> NodeLoadSpec | None:
        # With a stale list of pods, a new pod's use would be missing. So no load is written, and the last
        # one expires.
        if not watcher.fresh:
            return None
        policy = policies.policy_for(use.cards.values()) if policies else None
        return describe_load(use, pods, policy, cpu_manager.policy, meters.by_uid, first_seen)

    def read_node() -> None:
        use = usage.read()
        pods = local_pods.by_cgroup()
        cpu_manager.update(use, pods)
        observation = None
        with _surviving_logs():
            observation = observer.observe(use, pods, has_exclusive_cpus=cpu_manager.policy == "static")
            meters.update(use, pods, observer.logs)
        metrics.update(use, pods, observer.rates)
        reporter.report(describe(use, pods), observation, interval_s)

    def look_at_new_jobs() -> None:
        pods = local_pods.by_cgroup()
        with _surviving_logs():
            if sighting := first_look.look(pods, time.time()):
                reporter.report(describe(sighting.use, pods, sighting.alone), None, interval_s)

    ticks_in_interval = max(1, round(interval_s / LOOK_INTERVAL_S))
    for tick in _ticks(interval_s / ticks_in_interval, stop):
        if tick % ticks_in_interval == 0:
            read_node()
        if ticks_in_interval > 1:
            look_at_new_jobs()


def _ticks(period_s: float, stop: threading.Event) -> Iterator[int]:
    """Count from 1, once in each period, until `stop` is set. Slow work still leaves half a period's rest."""
    spent_s = 0.0
    for tick in itertools.count(1):
        if stop.wait(max(period_s / 2, period_s - spent_s)):
            return
        began_s = time.monotonic()
        yield tick
        spent_s = time.monotonic() - began_s


@contextmanager
def _surviving_logs() -> Iterator[None]:
    """Log any failure of a block that parses whatever pods print, so that the NodeLoad is still written."""
    try:
        yield
    except Exception:
        _log.exception("observing step rates")


def _check_periods(interval_s: float, window_s: float) -> None:
    if not 0.1 <= interval_s <= HEARTBEAT_S:
        raise InputError(f"--interval: expected from 0.1 to {HEARTBEAT_S:g} seconds, found {interval_s:g}")
    if not 4 * interval_s <= window_s <= 86400:
        raise InputError(f"--window: expected from four intervals to a day, found {window_s:g} seconds")


def _serve_metrics(metrics: AgentMetrics, host: str, port: int) -> int:
    """Serve the metrics from another thread, and return the port. The system picks one if `port` is 0."""
    try:
        server, _ = start_http_server(port, host, metrics.registry)
    except OSError as error:
        raise InputError(f"cannot listen on {host} port {port}: {error.strerror}") from None
    return server.server_port


def _log_what_cannot_be_read(use: NodeUse, pod_logs: Path) -> None:
    if not use.pods:
        _log.info("no pod's cgroup was found; is --cgroup-root the host's?")
    if not use.pressure_s:
        _log.info("pressure is not reported: the kernel has no PSI")
    if use.pods and not any(pod.totals.pressure_s for pod in use.pods.values()):
        _log.info("pods' pressure is not reported: that needs cgroup v2")
    if not use.cards:
        _log.info("GPUs are not reported: NVML finds none, and there is none on the PCI bus")
    elif not use.gpus:
        _log.info("GPUs are counted, but their use is not reported: NVML cannot read it")
    if not pod_logs.is_dir():
        _log.info("step rates are not reported: %s is not a folder", pod_logs)
