"""Carry out the preemptions that the core plans: all of the evictions, or as a rule none."""

from prometheus_client import Counter

from rlsched.common.kube.client import KubeClient

from ..core.preemptor import Preemptor
from .eviction import evict, first_refusal


def preempt_once(api: KubeClient, preemptor: Preemptor, evictions: Counter) -> None:
    """Make room for one pod or gang, if any has its turn. Raise ApiError if the budgets cannot be read."""
    planned = preemptor.plan()
    if planned is None:
        return
    victims = planned.preemption.victims
    if refusal := first_refusal(api, victims):
        preemptor.spare(planned, *refusal)
        return
    if not preemptor.begin(planned):
        return
    for victim in victims:
        if cause := evict(api, victim):  # A budget has been used up since the dry run.
            preemptor.spare(planned, victim, cause)
            return
        evictions.labels("preempted").inc()
    preemptor.finish(planned)
