"""Find a better place for a pod that crawls, or for its gang, and judge whether a restart would pay."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from rlsched.common.objects.values import ObjectKey, Pod

from .cluster import Cluster
from .decide import decide
from .gangs import plan_gang
from .node_predictor import NodePredictor
from .speeds import MeasuredSpeed

_LEAST_GAIN = 0.2  # in retention, at the low end of the prediction and less what new neighbours lose
_SINCE_CHECKPOINT_S = 60.0  # the work that a restart is taken to lose, besides the time to start
_SHORTEST_FUTURE_S = 600.0  # A job is taken to go on for as long as it has run, and at least for this long.
_TIMES_THE_COST = 2.0


class Move(NamedTuple):
    """A Move says where a slow pod, and any other members of its gang, would run faster."""

    slow: MeasuredSpeed
    members: Sequence[Pod]
    nodes: frozenset[str]
    retention: float  # that is predicted there, for the slowest member


def plan_move(
    slow: MeasuredSpeed,
    members: Sequence[Pod],
    offers: Mapping[ObjectKey, Collection[str]],
    cluster: Cluster,
    predictor: NodePredictor,
    now: float,
) -> Move | str:
    """Return a move to offered nodes, or why there is none. `cluster` is changed, so it must be a copy."""
    profiles = [profile for pod in members if (profile := cluster.profile_of(pod)) and not profile.estimated]
    if len(profiles) < len(members) or slow.retention is None:
        return "its speed alone is only an estimate"
    for pod in members:
        cluster.remove_pod(pod.key, pod.node_name or "")
    pending = [replace(pod, node_name=None) for pod in members]
    if gang := slow.pod.gang:
        decisions = plan_gang(gang, pending, cluster, predictor, offered=offers).placed
    else:
        decisions = [decide(pending[0], cluster, predictor, offers[slow.pod.key])]
    candidates = {each.pod.key: each.candidates[0] for each in decisions if each.candidates}
    if len(candidates) < len(members):
        return "no other node has room for it"

    def relative_speed(pod: Pod) -> float:
        there = cluster.nodes[candidates[pod.key].node]
        return cluster.observed_speed(pod, there) / cluster.observed_speed(
            pod, cluster.nodes[pod.node_name or ""]
        )

    # A gang goes at the pace of its slowest member.
    low = min(candidates[pod.key].prediction.low * relative_speed(pod) for pod in members)
    losses = fmean(sum(effect.expected_loss for effect in each.effects) for each in candidates.values())
    gain = low - losses - slow.retention
    cost_s = _SINCE_CHECKPOINT_S + max(profile.startup_s for profile in profiles)
    future_s = max(_SHORTEST_FUTURE_S, now - slow.pod.created_at)
    if gain < _LEAST_GAIN or gain * future_s < _TIMES_THE_COST * cost_s:
        return "no other node is so much better that a restart would pay"
    nodes = frozenset(each.node for each in candidates.values())
    return Move(slow, members, nodes, min(each.prediction.retention for each in candidates.values()))
