"""Tell from two readings of a node's cgroups and GPUs how much its pods were in each other's way."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from rlsched.common.api.node_load import Topology

from .local_pods import LocalPod
from .usage import NodeUse, PodUse

_FULL_SHARE = 0.9  # of the CPUs, or of a GPU's time
_QUIET_SHARE = 0.85  # of the physical cores, up to which no two busy threads need share one
_LONELY_SHARE = 0.125  # of the CPUs, up to which neighbours do not count
_NOTICEABLE_WAIT = 0.1  # These two are shares of the time, in which some thread waited for a CPU.
_STARVING_WAIT = 0.25
_AT_FAIR_SHARE = 0.7
_NOTABLE_CORES = 0.25
_LEAST_WEIGHT = 0.002  # in cores, which the kubelet gives to a pod that requests none


class Contention(NamedTuple):
    """A Contention says how one pod fared among its neighbours in one interval."""

    is_quiet: bool  # It ran as it would alone.
    is_starved: bool  # It wanted more of the CPUs or of its GPU than it got.
    wanted_cores: float  # what it would have used alone
    cause_uid: str | None = None  # the pod that is most in its way; None for work outside pods


def contention_on(
    earlier: NodeUse, use: NodeUse, pods: Mapping[str, LocalPod], topology: Topology
) -> dict[str, Contention]:
    """Return the contention of each pod that is in both readings, by the UID in its cgroup."""
    cores_by_uid = {uid: each.cores for uid, each in use.pods.items() if each.cores is not None}
    elapsed_s = use.at_s - earlier.at_s
    if use.cores is None or elapsed_s <= 0:
        return {}
    is_full = use.cores >= _FULL_SHARE * topology.threads
    has_free_cores = use.cores <= _QUIET_SHARE * (topology.cores or topology.threads)
    weights = {uid: max(_LEAST_WEIGHT, pods[uid].pod.request_cores) for uid in cores_by_uid if uid in pods}
    # Those that want more all get the same for each unit of their weight, and no other gets more.
    busy = [cores_by_uid[uid] / weight for uid, weight in weights.items() if cores_by_uid[uid] > 0.01]
    most_for_weight = max(busy, default=0.0)

    found = {}
    for uid, weight in weights.items():
        cores = cores_by_uid[uid]
        waited = _wait_share(earlier.pods.get(uid), use.pods[uid], elapsed_s)
        is_at_fair_share = is_full and cores > 0 and cores >= _AT_FAIR_SHARE * weight * most_for_weight
        is_lonely = use.cores - cores < _LONELY_SHARE * topology.threads
        waits = is_at_fair_share if waited is None else waited >= _STARVING_WAIT
        starves_for_cpus = waits and not is_lonely
        wanted_cores = cores / (1 - min(0.95, waited or 0.0)) if not is_lonely else cores
        if starves_for_cpus and is_at_fair_share:  # Each thread that queues would keep a CPU busy.
            wanted_cores = max(wanted_cores, math.ceil(cores - 0.1), 1)
        wanted_cores = min(wanted_cores, pods[uid].pod.limit_cores or math.inf, topology.threads)
        rival = _rival_on_gpu(uid, use, pods)
        is_quiet = rival is None and (is_lonely or (has_free_cores and (waited or 0) < _NOTICEABLE_WAIT))
        if starves_for_cpus:
            found[uid] = Contention(False, True, wanted_cores, _rival_on_cpus(uid, use, pods))
        elif rival and _crowds_gpu(use.pods[rival], use):
            found[uid] = Contention(False, True, wanted_cores, pods[rival].pod.uid)
        else:
            found[uid] = Contention(is_quiet, False, cores if is_quiet else wanted_cores)
    return found


def _wait_share(earlier: PodUse | None, use: PodUse, elapsed_s: float) -> float | None:
    """Return the share of the time that a pod waited for a CPU, but not for its limit. It needs PSI."""
    if earlier is None or "cpu" not in earlier.totals.pressure_s or "cpu" not in use.totals.pressure_s:
        return None
    waited_s = use.totals.pressure_s["cpu"] - earlier.totals.pressure_s["cpu"]
    throttled_s = (use.totals.throttled_s or 0) - (earlier.totals.throttled_s or 0)
    return max(0.0, waited_s - throttled_s) / elapsed_s


def _rival_on_cpus(own_uid: str, use: NodeUse, pods: Mapping[str, LocalPod]) -> str | None:
    """Return the neighbour that is furthest beyond its request, or if none is far, the busiest.

    The node's own daemons request nothing, so they outweigh such a neighbour only by using more in all.
    """
    others = {uid: each.cores or 0.0 for uid, each in use.pods.items() if uid != own_uid and uid in pods}
    in_pods_cores = (use.pods[own_uid].cores or 0.0) + sum(others.values()) + use.passing_cores
    outside_cores = (use.cores or 0.0) - in_pods_cores

    def excess_cores(uid: str) -> float:
        excess = others[uid] - pods[uid].pod.request_cores
        return excess if excess >= _NOTABLE_CORES else 0.0

    worst = max(others, key=lambda uid: (excess_cores(uid), others[uid]), default=None)
    if worst is None or outside_cores > others[worst]:
        return None
    if outside_cores >= _NOTABLE_CORES and not excess_cores(worst):
        return None
    return pods[worst].pod.uid


def _rival_on_gpu(own_uid: str, use: NodeUse, pods: Mapping[str, LocalPod]) -> str | None:
    """Return the UID in the cgroup of the other pod that keeps this one's GPU busiest, if there is any."""
    index = use.pods[own_uid].gpu_index
    if index is None:
        return None
    others = [uid for uid, each in use.pods.items() if each.gpu_index == index and uid != own_uid]
    return max(set(others) & pods.keys(), key=lambda uid: use.pods[uid].gpu_utilisation or 0, default=None)


def _crowds_gpu(rival: PodUse, use: NodeUse) -> bool:
    """Return whether a pod's GPU is full, and the pod has a good part in that."""
    device = use.gpus.get(rival.gpu_index) if rival.gpu_index is not None else None
    is_full = device is not None and (device.utilisation or 0) >= _FULL_SHARE
    return is_full and (rival.gpu_utilisation or 0) >= _STARVING_WAIT
