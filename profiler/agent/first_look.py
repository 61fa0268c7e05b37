"""Look often at a job that is new to the node, since the rest of its sweep waits until it is known.

What so short a look shows is only an estimate. The agent's usual readings replace it.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from cachetools import LRUCache

from rlsched.common.api.node_load import PodAlone, Topology
from rlsched.common.objects.values import NamespacedName

from .local_pods import LocalPod
from .measuring import PodMeters
from .node_load import STARTUP_S
from .pod_logs import PodLog
from .usage import NodeUse, UsageReader

LOOK_INTERVAL_S = 2.0
_REMEMBERED_JOBS = 1000


class Sighting(NamedTuple):
    """A Sighting is a reading that has shown what some new jobs use."""

    use: NodeUse
    alone: dict[str, PodAlone]  # by the UID in each pod's cgroup


class FirstLook:
    """A FirstLook follows the pods in their first minute whose fingerprints it has not yet reported."""

    def __init__(self, usage: UsageReader, logs_folder: Path, topology: Topology) -> None:
        """Begin with no job known. `usage` must serve nobody else, since its rates span its own readings."""
        self._usage = usage
        self._logs_folder = logs_folder
        self._meters = PodMeters(topology, LOOK_INTERVAL_S, waits_for_reports=True)
        self._logs: dict[str, PodLog] = {}
        self._reported: LRUCache[NamespacedName | None, bool] = LRUCache(_REMEMBERED_JOBS)

    def look(self, pods: Mapping[str, LocalPod], now_s: float) -> Sighting | None:
        """Read the node if it has a new job, and return the reading if one has come to a steady pace."""
        self._logs = {
            uid: self._logs.get(uid) or PodLog(self._logs_folder, uid, local)
            for uid, local in pods.items()
            if self._is_new(local, now_s)
        }
        if not self._logs:
            self._meters.by_uid.clear()
            return None
        use = self._usage.read()
        for log in self._logs.values():
            log.read()
        self._meters.update(use, pods, self._logs)

        found = {}
        for uid, meter in self._meters.by_uid.items():
            alone = meter.alone()
            # A job that is silent may be loading its data, and a bar may be that of a download.
            if alone and alone.steps_per_s and not alone.is_from_bar:
                found[uid] = _as_brief(alone)
                self._reported[pods[uid].pod.profile] = True
        return Sighting(use, found) if found else None

    def _is_new(self, local: LocalPod, now_s: float) -> bool:
        if not local.pod.fingerprint or local.running_since_s is None:
            return False
        return now_s - local.running_since_s < STARTUP_S and local.pod.profile not in self._reported


def _as_brief(alone: PodAlone) -> PodAlone:
    """Keep only what a few seconds can show.

    A job that queued is taken to want one whole core, but no further one. Otherwise a learner with two light
    workers would count as two cores, and have a small node to itself.
    """
    wanted_cores = min(alone.wanted_cores, max(1.0, alone.used_cores))
    return alone.model_copy(
        update={
            "is_brief": True,
            "is_quiet": False,
            "wanted_cores": wanted_cores,
            "projected_memory_bytes": None,
        }
    )
