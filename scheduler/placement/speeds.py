"""Work out how fast a node's pods really run, from what its agent has measured lately.

A pod counts as slowed only if the kernel shows that it starves. Its log can then show that it is faster than
its time on the CPUs or the GPU suggests. It can show that it is slower only for a job with a pool that spins,
whose CPU time says nothing.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from rlsched.common.api.node_load import NodeLoadSpec, PodLately
from rlsched.common.objects.values import Node, Pod

from .floors import paid_floor
from .node_info import NodeInfo
from .pod_info import PodInfo

SLOWED_BELOW = 0.85  # the retention from which a starved pod is worth an operator's notice
_AS_PROFILED = 0.25  # A job runs as it was profiled if it would use the same cores, to within this share.


class MeasuredSpeed(NamedTuple):
    """A MeasuredSpeed says how one pod has fared lately on its node."""

    pod: Pod
    node: str
    cores: float
    steps_per_s: float | None
    retention: float | None  # None if the pod does not starve and its steps do not tell
    is_estimate: bool  # What the job does alone has not been measured.
    floor: float
    is_starved: bool
    cause: Pod | None  # of its starving; None stands for work outside any pod, unless `is_cause_unseen`
    is_cause_unseen: bool  # The cause is a pod that has gone, or that the caller does not know of.

    @property
    def is_below_floor(self) -> bool:
        return self.is_starved and self.retention is not None and self.retention < self.floor

    def describe_cause(self) -> str:
        """Name what is most in the pod's way."""
        if self.is_cause_unseen:
            return "a pod of another namespace, or one that has gone"
        return f"{self.cause.namespace}/{self.cause.name}" if self.cause else "work outside any pod"


def measured_speeds(info: NodeInfo, load: NodeLoadSpec) -> Iterator[MeasuredSpeed]:
    """Yield the speed of each job on the node that its agent has followed for long enough."""
    by_uid = {each.pod.uid: each for each in info.pods if each.pod}
    cpu_model = load.topology.cpu_model if load.topology else None
    for pod_load in load.pods:
        own = by_uid.get(pod_load.uid)
        lately = pod_load.lately
        if not (own and own.pod and own.weight and lately) or own.pod.terminating:
            continue
        cause = by_uid.get(lately.starved_by or "")
        yield MeasuredSpeed(
            pod=own.pod,
            node=info.node.name,
            cores=lately.cpu_cores,
            steps_per_s=lately.steps_per_s,
            retention=_retention(own, info.node, lately, cpu_model),
            is_estimate=own.profile is None or own.profile.estimated,
            floor=paid_floor(own, info.node),
            is_starved=bool(lately.is_starved),
            cause=cause.pod if cause else None,
            is_cause_unseen=cause is None and lately.starved_by is not None,
        )


def _retention(info: PodInfo, node: Node, lately: PodLately, cpu_model: str | None) -> float | None:
    profile = info.profile
    if profile is None:
        return None
    demand = info.cpu_demand(node)
    by_steps = None
    is_as_profiled = profile.cpu_model == cpu_model and math.isclose(
        demand.cores, profile.cores, rel_tol=_AS_PROFILED
    )
    counts_alike = profile.counts_bar or not lately.is_from_bar
    if lately.steps_per_s is not None and is_as_profiled and counts_alike and profile.steps_per_s > 0:
        by_steps = min(1.0, lately.steps_per_s / profile.steps_per_s)
    if not lately.is_starved or (by_steps is not None and demand.spinning_threads):
        return by_steps
    by_kernel = lately.cpu_cores / demand.cores
    if profile.gpu and profile.gpu.utilisation and lately.gpu_utilisation is not None:
        by_kernel = lately.gpu_utilisation / profile.gpu.utilisation
    return max(min(1.0, by_kernel), by_steps or 0.0)
