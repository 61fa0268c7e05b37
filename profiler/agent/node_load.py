"""Decide what a node's NodeLoad says, and when it is worth writing."""

from collections.abc import Mapping
from datetime import UTC, datetime

from rlsched.common.api.node_load import MAX_GPUS, MAX_PODS, NodeLoadSpec, PodAlone, PodLoad

from .local_pods import LocalPod
from .measuring import LATELY_INTERVALS, PodMeter
from .usage import NodeUse

HEARTBEAT_S = 60.0
# A job may be loading for this long after it starts, so until then it counts for at least its request.
STARTUP_S = 60.0
# A change in CPU use is worth a write if it exceeds both this many cores and this share of the use.
_SIGNIFICANT_CORES = 0.25
_SIGNIFICANT_SHARE = 0.25
_SIGNIFICANT_GPU_BYTES = 256 * 2**20


def describe_load(
    use: NodeUse,
    pods: Mapping[str, LocalPod],
    topology_manager_policy: str | None = None,
    cpu_manager_policy: str | None = None,
    meters: Mapping[str, PodMeter] | None = None,
    first_seen: Mapping[str, PodAlone] | None = None,
) -> NodeLoadSpec | None:
    """Return the NodeLoad for this reading, or None at the first reading, which gives no rates.

    The scheduler counts a pod that has no `cpuCores` by its request. `first_seen` stands in for meters
    that know nothing yet.
    """
    if use.cores is None:
        return None
    # The scheduler knows which pods have come and gone. Their use must not seem to be work outside pods.
    node_cores = use.cores - use.passing_cores
    loads = []
    for uid, pod_use in use.pods.items():
        local = pods.get(uid)
        if local is None:
            node_cores -= pod_use.cores or 0.0
            continue
        cores = pod_use.cores
        if cores is not None and cores < local.pod.request_cores and _is_starting(local, use.at_s):
            node_cores -= cores  # or it would count twice: by its request, and as use outside pods
            cores = None
        meter = meters.get(uid) if meters else None
        alone = meter.alone() if meter and local.pod.fingerprint else None
        load = PodLoad(
            uid=local.pod.uid,
            cpu_cores=None if cores is None else round(cores, 3),
            gpu_memory_bytes=pod_use.gpu_memory_bytes,
            gpu_numa_node=pod_use.gpu_numa_node,
            lately=meter.lately() if meter else None,
            alone=alone or (first_seen or {}).get(uid),
        )
        loads.append(load)
    loads.sort(key=lambda load: load.cpu_cores or 0, reverse=True)
    return NodeLoadSpec(
        observed_at=datetime.fromtimestamp(use.at_s, UTC),
        cpu_cores=round(max(0.0, node_cores), 3),
        pods=tuple(loads[:MAX_PODS]),
        other_gpu_memory_bytes=use.other_gpu_memory_bytes,
        gpus=tuple(use.cards.values())[:MAX_GPUS],
        topology_manager_policy=topology_manager_policy,
        cpu_manager_policy=cpu_manager_policy,
    )


def _is_starting(local: LocalPod, now_s: float) -> bool:
    return local.running_since_s is None or now_s - local.running_since_s < STARTUP_S


def is_due(load: NodeLoadSpec, written: NodeLoadSpec | None, interval_s: float = HEARTBEAT_S) -> bool:
    """Return whether to write this load: a heartbeat is due, or it differs much from the last one written.

    Writes are rationed because each reaches every scheduler replica, which then retries its pending pods.
    """
    if written is None or load.gpus != written.gpus:
        return True
    if load.topology_manager_policy != written.topology_manager_policy:
        return True
    if load.cpu_manager_policy != written.cpu_manager_policy:
        return True
    age_s = (load.observed_at - written.observed_at).total_seconds()
    heartbeat_s = HEARTBEAT_S
    if any(pod.lately and pod.lately.is_starved for pod in (*load.pods, *written.pods)):
        heartbeat_s = min(HEARTBEAT_S, LATELY_INTERVALS * interval_s)  # The reports then leave no gap.
    if not 0 <= age_s < heartbeat_s:
        return True
    written_pods = {pod.uid: pod for pod in written.pods}
    for pod in load.pods:
        before = written_pods.pop(pod.uid, None) or PodLoad(uid=pod.uid)
        if _pod_differs(pod, before):
            return True
    return (
        any(_cores_differ(0, gone.cpu_cores or 0) for gone in written_pods.values())
        or _cores_differ(_cores_outside_pods(load), _cores_outside_pods(written))
        or abs(load.other_gpu_memory_bytes - written.other_gpu_memory_bytes) > _SIGNIFICANT_GPU_BYTES
    )


def _pod_differs(pod: PodLoad, before: PodLoad) -> bool:
    return (
        (pod.cpu_cores is None) != (before.cpu_cores is None)
        or _cores_differ(pod.cpu_cores or 0, before.cpu_cores or 0)
        or abs(pod.gpu_memory_bytes - before.gpu_memory_bytes) > _SIGNIFICANT_GPU_BYTES
        or pod.gpu_numa_node != before.gpu_numa_node
        or _knowledge(pod.alone) > _knowledge(before.alone)
    )


def _knowledge(alone: PodAlone | None) -> tuple[bool, ...]:
    """Return what a measurement can say, so that the greater gives the better profile."""
    return () if alone is None else (not alone.is_brief, alone.is_quiet, alone.steps_per_s is not None)


def _cores_outside_pods(load: NodeLoadSpec) -> float:
    return max(0.0, load.cpu_cores - sum(pod.cpu_cores or 0 for pod in load.pods))


def _cores_differ(cores: float, before: float) -> bool:
    return abs(cores - before) > max(_SIGNIFICANT_CORES, _SIGNIFICANT_SHARE * max(cores, before))
