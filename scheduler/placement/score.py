"""The score: the gain in yield, and two small terms that settle near ties."""

from rlsched.predictor.demand import share_of_demand_met

from .cluster import Cluster
from .matching import matches, tolerates
from .outcome import Outlook
from .values import Node, Pod

_FRAGMENTATION_WEIGHT = 0.01
_PREFERENCE_WEIGHT = 0.05
# What kube-scheduler, when it spreads pods, counts for one that requests no CPU.
_NOMINAL_MILLICORES = 100


def score_parts(pod: Pod, node: Node, outlook: Outlook, cluster: Cluster) -> dict[str, float]:
    residents = cluster.on(node.name).pods.values()
    millicores = sum(p.requests.get("cpu") or _NOMINAL_MILLICORES for p in (pod, *residents))
    used = millicores / max(1, node.allocatable.get("cpu", 0))
    parts = {"retention": outlook.prediction.retention, "neighbours": -outlook.neighbours_lose}
    if (met := share_of_demand_met(node.cpus, cluster.tenant(pod))) < 1:
        parts["hardware"] = -outlook.prediction.retention * (1 - met)
    if cluster.profile_of(pod):  # it packs safely, and so leaves whole nodes for jobs that need them
        parts["fragmentation"] = -_FRAGMENTATION_WEIGHT * max(0.0, 1 - used)
    else:  # its real use is unknown, so it spreads, as under the default scheduler
        parts["crowding"] = -_FRAGMENTATION_WEIGHT * used
    if unmet := _unmet_preferences(pod, node):
        parts["preferences"] = -_PREFERENCE_WEIGHT * unmet
    return parts


def _unmet_preferences(pod: Pod, node: Node) -> float:
    """Up to 1 for preferred node affinity, and 1 for a PreferNoSchedule taint."""
    weights = sum(weight for weight, _ in pod.preferred_affinity)
    missed = sum(weight for weight, term in pod.preferred_affinity if not matches(term, node))
    unwelcome = any(taint.effect == "PreferNoSchedule" and not tolerates(pod, taint) for taint in node.taints)
    return missed / max(1, weights) + unwelcome
