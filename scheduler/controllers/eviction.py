"""Evict pods through the Eviction API, and find out beforehand whether that would work and be safe."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rlsched.common.files.documents import Json
from rlsched.common.kube.client import ApiError, KubeClient
from rlsched.common.kube.paths import collection_path, object_path, pod_path
from rlsched.common.objects.raw import part_of
from rlsched.common.objects.schemas import LabelSelector
from rlsched.common.objects.topology_rules import selector_of
from rlsched.common.objects.values import Owner, Pod

from ..core.events import PodEvent
from ..placement.matching import is_met

# These replace a pod that has gone, and count nothing against their workload for it. The keys are API groups.
_ALWAYS_REPLACE = {
    "apps": ("ReplicaSet", "StatefulSet"),
    "": ("ReplicationController",),
    "ray.io": ("RayCluster",),
}
_DEFAULT_BACKOFF_LIMIT = 6
_JOB_HAS_GONE = "its Job has gone"


class Refusal(NamedTuple):
    """A Refusal names a pod that may not be evicted."""

    pod: Pod
    cause: str


def evict_members(api: KubeClient, members: Sequence[Pod]) -> Iterator[PodEvent]:
    """Evict those of a partly bound gang's members that will come back, and yield an event for each."""
    for owner, pods in _by_owner(members).items():
        obstacle = _why_not_replaced(api, owner, pods)
        for pod in pods:
            cause = obstacle if obstacle not in (None, _JOB_HAS_GONE) else evict(api, pod)
            if cause:
                yield PodEvent(
                    pod.key, "GangMemberKept", f"its gang is not whole, but the pod is not evicted: {cause}"
                )
            else:
                yield PodEvent(
                    pod.key, "GangMemberEvicted", "the pod is evicted, so that its gang can start whole"
                )


def why_not_all_replaced(api: KubeClient, pods: Sequence[Pod]) -> str | None:
    """Return why one of these pods might not come back if all were evicted, or None if all would."""
    causes = (_why_not_replaced(api, owner, own) for owner, own in _by_owner(pods).items())
    return next(filter(None, causes), None)


def _by_owner(pods: Sequence[Pod]) -> dict[Owner | None, list[Pod]]:
    by_owner: defaultdict[Owner | None, list[Pod]] = defaultdict(list)
    for pod in pods:
        by_owner[pod.owner].append(pod)
    return by_owner


def _why_not_replaced(api: KubeClient, owner: Owner | None, pods: Sequence[Pod]) -> str | None:
    if owner is None:
        return "no controller would make it again"
    group = owner.api_version.rpartition("/")[0]
    if owner.kind in _ALWAYS_REPLACE.get(group, ()):
        return None
    if (group, owner.kind) != ("batch", "Job"):
        return f"its {owner.kind} might not make it again"
    path = object_path("/apis/batch/v1", "jobs", pods[0].namespace, owner.name)
    try:
        job = api.call("GET", path)
    except ApiError as error:
        return _JOB_HAS_GONE if error.status == 404 else f"its Job cannot be read: {error}"
    if part_of(job, "metadata").get("uid") != owner.uid:
        return _JOB_HAS_GONE
    if part_of(job, "spec").get("completions") is None and part_of(job, "status").get("succeeded"):
        return "its Job makes no more pods, since one has succeeded"
    if _survives(job, evictions=len(pods)):
        return None
    return "its Job could fail for it. A podFailurePolicy that ignores DisruptionTarget would allow it"


def _survives(job: Json, evictions: int) -> bool:
    """Return whether a Job is sure to replace this many evicted pods, each of which may count as failed."""
    spec = part_of(job, "spec")
    status = part_of(job, "status")
    for rule in part_of(spec, "podFailurePolicy").get("rules") or ():  # The first that matches decides.
        conditions = rule.get("onPodConditions") or ()
        is_for_eviction = any(
            each.get("type") == "DisruptionTarget" and each.get("status", "True") == "True"
            for each in conditions
        )
        if is_for_eviction and rule.get("action") == "Ignore":
            return True
        if rule.get("action") in ("FailJob", "FailIndex"):
            return False
        if is_for_eviction or (rule.get("action") == "Count" and rule.get("onExitCodes")):
            break
    failed = status.get("failed") or 0
    per_index = spec.get("backoffLimitPerIndex")
    if per_index is not None and failed >= per_index:
        return False
    return bool(failed + evictions <= spec.get("backoffLimit", _DEFAULT_BACKOFF_LIMIT))


def first_refusal(api: KubeClient, pods: Sequence[Pod]) -> Refusal | None:
    """Return a pod that stands in the way of evicting all of these. Nothing is evicted.

    A dry run uses up no disruption budget, so each budget is also compared with all the pods that it covers.
    """
    for pod in pods:
        if cause := evict(api, pod, dry_run=True):
            return Refusal(pod, cause)
    for namespace in {pod.namespace for pod in pods} if len(pods) > 1 else ():
        own = [pod for pod in pods if pod.namespace == namespace]
        for budget in api.items(collection_path("/apis/policy/v1", "poddisruptionbudgets", namespace)):
            covered = [pod for pod in own if _covers(budget, pod)]
            allowed = part_of(budget, "status").get("disruptionsAllowed") or 0
            if len(covered) > max(1, allowed):
                name = budget["metadata"]["name"]
                return Refusal(
                    covered[-1], f"the disruption budget {name} allows {allowed} of {len(covered)}"
                )
    return None


def _covers(budget: Json, pod: Pod) -> bool:
    given = part_of(budget, "spec").get("selector")
    selector = None if given is None else LabelSelector.parse(given, "a PodDisruptionBudget")
    return all(is_met(each, pod.labels.get(each.key)) for each in selector_of(selector))


def evict(api: KubeClient, pod: Pod, *, dry_run: bool = False) -> str | None:
    """Evict a pod, or return why that failed, as it does for a disruption budget."""
    options: Json = {"preconditions": {"uid": pod.uid}}
    if dry_run:
        options["dryRun"] = ["All"]
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace},
        "deleteOptions": options,
    }
    try:
        api.call("POST", f"{pod_path(pod.key)}/eviction", eviction, {"dryRun": "All"} if dry_run else None)
    except ApiError as error:
        return None if error.status == 404 else str(error)
    return None
