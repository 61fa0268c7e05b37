"""Carry out the moves that the core plans, if the pods are sure to come back."""

from prometheus_client import Counter

from rlsched.common.kube.client import ApiError, KubeClient
from rlsched.common.kube.paths import pod_path
from rlsched.common.objects.pods import affinity_term
from rlsched.common.objects.schemas import SelectorTerm
from rlsched.common.objects.values import Pod, VolumeAffinity

from ..core.mover import Mover
from .eviction import evict, first_refusal, why_not_all_replaced
from .volumes import volume_terms


def move_once(api: KubeClient, mover: Mover, evictions: Counter, *, only_report: bool) -> None:
    """Move one pod or gang, if any crawls and has its turn."""
    crawler = mover.next_crawler()
    if crawler is None:
        return
    members = crawler.members
    try:
        cause = why_not_all_replaced(api, members)
        move = None if cause else mover.plan(crawler, {pod.key: _affinity(api, pod) for pod in members})
        if move and not only_report and (refusal := first_refusal(api, members)):
            cause = refusal.cause
    except ApiError as error:
        mover.refuse(crawler.slow, str(error))
        return
    if cause:
        mover.refuse(crawler.slow, cause)
    elif move and only_report:
        mover.report(move)
    elif move and mover.begin(move):
        if cause := evict(api, members[0]):
            mover.abandon(move, cause)
            return
        failures = [cause for pod in members[1:] if (cause := evict(api, pod))]
        evictions.labels("moved").inc(len(members) - len(failures))
        mover.finish(move)
        if failures:
            mover.refuse(
                crawler.slow, f"{len(failures)} of its gang could not follow the others: {failures[0]}"
            )


def _affinity(api: KubeClient, pod: Pod) -> VolumeAffinity:
    if "volumes" not in pod.left_to_kube_scheduler:
        return []
    return [
        [affinity_term(SelectorTerm.parse(term, "a PersistentVolume")) for term in terms]
        for terms in volume_terms(api, api.call("GET", pod_path(pod.key)))
    ]
