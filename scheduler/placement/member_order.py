"""Decide in which order a gang's members get their nodes, and which of them could change places."""

from collections.abc import Hashable, Mapping, Sequence

from rlsched.common.objects.values import ObjectKey, Pod

from .cluster import Cluster
from .topology import GangTopology, is_attracted_to, selected_label_keys


def equivalence_classes(members: Sequence[Pod]) -> dict[ObjectKey, int]:
    """Number the members, so that those which placement cannot tell apart have the same number."""
    label_keys = sorted(selected_label_keys(members))
    numbers: dict[Hashable, int] = {}
    return {pod.key: numbers.setdefault(_traits(pod, label_keys), len(numbers)) for pod in members}


def dependencies_first(members: Sequence[Pod], topology: GangTopology, cluster: Cluster) -> list[Pod]:
    """Put each member that others must be near before those others, who follow it at once.

    Otherwise the order stays as it is.
    """
    if not any(pod.topology_rules.affinity for pod in members):
        return list(members)
    class_of = equivalence_classes(members)
    classes: dict[int, list[Pod]] = {}
    for pod in members:
        classes.setdefault(class_of[pod.key], []).append(pod)
    examples = {number: pods[0] for number, pods in classes.items()}
    attracted = {number: pod for number, pod in examples.items() if pod.topology_rules.affinity}
    followers = {
        number: [other for other, follower in attracted.items() if is_attracted_to(follower, pod, cluster)]
        for number, pod in examples.items()
    }

    def readiness(number: int) -> tuple[bool, ...]:
        needs_a_member = number in attracted and not topology.has_match(examples[number])
        return needs_a_member, needs_a_member and number not in followers[number], not followers[number]

    ordered: list[Pod] = []
    to_visit = sorted(classes, key=readiness)[::-1]
    while to_visit:
        number = to_visit.pop()
        if number in classes:
            ordered += classes.pop(number)
            to_visit += reversed(followers[number])
    return ordered


def spare_members_last(members: Sequence[Pod], needed_by_task: Mapping[str, int]) -> list[Pod]:
    """Put the members that their tasks could do without last, so that they take no room from the others."""
    left = dict(needed_by_task)
    needed = []
    spare = []
    for pod in members:
        if pod.task is not None and left.get(pod.task, 0) > 0:
            left[pod.task] -= 1
            needed.append(pod)
        else:
            spare.append(pod)
    return needed + spare


def _traits(pod: Pod, label_keys: Sequence[str]) -> Hashable:
    """Return all that placement reads of a member."""
    return (
        frozenset(pod.requests.items()),
        pod.limit_cores,
        frozenset(pod.thread_environment.items()),
        pod.profile,
        pod.min_retention,
        pod.gpu_memory_bytes,
        pod.role,
        pod.task,
        tuple(map(pod.labels.get, label_keys)),
        pod.topology_rules,
        frozenset(pod.node_selector.items()),
        pod.required_affinity,
        pod.tolerations,
        pod.priority,
    )
