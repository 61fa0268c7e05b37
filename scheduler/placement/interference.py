"""The interference filter: would the pod, or anyone on the node, run too slowly?"""

from collections.abc import Sequence

from rlsched.predictor.mix import Mix, Predictor

from .cluster import Cluster
from .outcome import Effect, Outlook, Rejection
from .values import Node, Pod

# Yield is flat once a node is saturated, so a smaller fall would let the model's noise decide.
YIELD_MARGIN = 0.15
# What a newcomer may cost a resident that is below its floor already.
TOLERATED_LOSS = 0.05


def foresee(pod: Pod, nodes: Sequence[Node], cluster: Cluster, predictor: Predictor) -> list[Outlook]:
    """Predict every node with and without the pod, in one batch."""
    newcomer = cluster.tenant(pod)
    residents = [list(cluster.on(node.name).pods.values()) for node in nodes]
    mixes = []
    for node, pods in zip(nodes, residents, strict=True):
        tenants = tuple(map(cluster.tenant, pods))
        mixes += [Mix(node.cpus, tenants), Mix(node.cpus, (*tenants, newcomer))]
    forecast = predictor.predict_mixes(mixes)
    outlooks = []
    for index, pods in enumerate(residents):
        before, after = forecast.retentions(2 * index), forecast.retentions(2 * index + 1)
        effects = tuple(
            Effect(resident, cluster.floor_of(resident), was, will_be)
            for resident, was, will_be in zip(pods, before, after[:-1], strict=True)
            if resident.is_workload
        )
        outlooks.append(Outlook(forecast.prediction(2 * index + 1, len(pods)), effects))
    return outlooks


def check_interference(pod: Pod, outlook: Outlook, cluster: Cluster) -> Rejection | None:
    if not outlook.effects:  # the pod can do no better than a node to itself
        return None
    retention, floor = outlook.prediction.retention, cluster.floor_of(pod)
    if retention < floor:
        return Rejection(
            f"the pod's retention would be below its floor of {floor:g}", f"it would keep {retention:.2f}"
        )
    for effect in outlook.effects:
        was_below = effect.before < effect.floor
        if effect.after < effect.floor and (not was_below or effect.before - effect.after > TOLERATED_LOSS):
            return Rejection(
                "a neighbour's retention would be below its floor",
                f"{effect.pod.namespace}/{effect.pod.name} would go from {effect.before:.2f}"
                f" to {effect.after:.2f}, with a floor of {effect.floor:g}",
            )
    gain = retention - outlook.neighbours_lose
    if cluster.profile_of(pod) and gain < -YIELD_MARGIN:
        return Rejection("the node's yield would fall", f"by {-gain:.2f}")
    return None
