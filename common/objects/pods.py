"""Reduce a Kubernetes Pod or pod template to the Pod value that placement works on."""

import math
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from operator import attrgetter

from ..api.job_profile import THREAD_VARIABLES, reserved_share_set_by
from .annotations import (
    GANG,
    GANG_SIZE,
    GANG_WHOLE,
    GPU_MEMORY,
    KEEP_NODE,
    MIN_RETENTION,
    MOVABLE,
    MOVED,
    PROFILE,
    ineffective_key_notes,
    parse_annotations,
)
from .fingerprint import fingerprint_of
from .membership import (
    JOB,
    JOBSET,
    KUBEFLOW_JOB,
    RAY_CLUSTER,
    RAY_ORIGIN,
    VOLCANO_JOB_NAME,
    is_ray_clean_up,
    membership_of,
)
from .resources import declared_requests, effective_requests, limit_cores, whole_cpus
from .schemas import Container, Metadata, PodObject, PodSpec, PodStatus, SelectorTerm, Variable, seconds_of
from .topology_rules import requirements_of, topology_rules_of
from .values import (
    NO_TOPOLOGY_RULES,
    SCHEDULER_NAME,
    AffinityTerm,
    Owner,
    Pod,
    PreferredTerm,
    Resources,
    Toleration,
    TopologyRules,
    is_gpu,
)

_CACHED_LABEL_SETS = 4096
_JOB_LABELS = (JOB, JOBSET, KUBEFLOW_JOB, VOLCANO_JOB_NAME)
ADVICE_ON_PREEMPTION = re.compile(r"\.?,? (preemption: |no new claims to deallocate|still not schedulable).*")
# The API server adds these to every pod.
_DEFAULT_TOLERATIONS = tuple(
    Toleration(f"node.kubernetes.io/{state}", "Exists", "", "NoExecute")
    for state in ("not-ready", "unreachable")
)


def parse_pod(body: object, where: str) -> Pod:
    """Return the Pod for an object's JSON, or raise an InputError that starts with `where`."""
    return to_pod(PodObject.parse(body, where))


def to_pod(pod: PodObject) -> Pod:
    """Return the Pod for a validated object. An invalid annotation sets `problem`, and raises nothing."""
    metadata = pod.metadata
    spec = pod.spec
    requests = effective_requests(pod)
    annotations, problem = parse_annotations(_own_annotations(metadata, requests))
    required = spec.affinity.node_affinity.required_during_scheduling_ignored_during_execution
    preferred = spec.affinity.node_affinity.preferred_during_scheduling_ignored_during_execution
    is_daemon_or_static = "kubernetes.io/config.mirror" in metadata.annotations or any(
        owner.kind in ("DaemonSet", "Node") for owner in metadata.owner_references
    )
    membership = membership_of(pod)
    gpu_memory = annotations.get(GPU_MEMORY)
    created = metadata.creation_timestamp
    topology_rules = topology_rules_of(spec, metadata.labels)
    in_gang = membership.gang_name is not None
    will_end = _will_end(pod)
    is_job = spec.scheduler_name == SCHEDULER_NAME and (will_end or in_gang)
    is_movable = annotations.get(MOVABLE, False)
    value = Pod(
        namespace=sys.intern(metadata.namespace or "default"),
        name=metadata.name,
        uid=metadata.uid,
        version="" if spec.node_name else metadata.resource_version,
        node_name=spec.node_name or None,
        requests=requests,
        limit_cores=limit_cores(spec),
        whole_cpus=whole_cpus(spec),
        gpu_reserved_share=_gpu_reserved_share(spec),
        thread_environment=_thread_environment(spec),
        fingerprint=sys.intern(fingerprint_of(pod, membership))
        if is_job and PROFILE not in annotations
        else None,
        is_movable=is_movable and MOVED not in metadata.annotations,
        profile_name=annotations.get(PROFILE),
        min_retention=annotations.get(MIN_RETENTION),
        gpu_memory_bytes=None if gpu_memory is None else math.ceil(gpu_memory),
        gang_name=membership.gang_name,
        gang_size=membership.gang_size,
        pod_group_name=spec.scheduling_group.pod_group_name or None,
        role=membership.role,
        task=membership.task,
        owner=_owner(metadata) if in_gang or is_movable else None,
        precedes_members=membership.precedes_members,
        saw_gang_whole=GANG_WHOLE in metadata.annotations,
        labels=_shared_labels(tuple(metadata.labels.items())),
        topology_rules=topology_rules,
        claims=_claims(pod),
        node_selector=spec.node_selector,
        required_affinity=None
        if required is None
        else tuple(map(affinity_term, required.node_selector_terms)),
        preferred_affinity=tuple(
            PreferredTerm(each.weight, affinity_term(each.preference)) for each in preferred
        ),
        tolerations=_tolerations(spec),
        has_soft_preferences=_has_soft_preferences(spec),
        scheduler_name=sys.intern(spec.scheduler_name),
        priority=spec.priority,
        may_preempt=spec.preemption_policy != "Never",
        instructs_autoscalers=not KEEP_NODE.keys().isdisjoint(metadata.annotations),
        created_at=seconds_of(created) if created else math.inf,
        started_at=_started_at(pod),
        nominated_node=pod.status.nominated_node_name or None,
        is_workload=not is_daemon_or_static,
        will_end=will_end,
        gated=bool(spec.scheduling_gates),
        terminating=metadata.deletion_timestamp is not None,
        finished=pod.status.phase in ("Succeeded", "Failed"),
        problem=problem or membership.problem,
        notes=tuple(_notes(pod)),
        left_to_kube_scheduler=tuple(_left_to_kube_scheduler(spec, topology_rules, in_gang=in_gang)),
        kube_scheduler_refusal=_kube_scheduler_refusal(pod.status),
    )
    if gpu_memory and not value.wants_gpu:
        return replace(value, notes=(*value.notes, f"{GPU_MEMORY} has no effect: the pod requests no GPU"))
    return value


def _own_annotations(metadata: Metadata, requests: Resources) -> Mapping[str, str]:
    """Return a pod's annotations, less those that Ray's clean-up pod has only because it copies the head."""
    if not is_ray_clean_up(metadata):
        return metadata.annotations
    if GPU_MEMORY in metadata.annotations and any(map(is_gpu, requests)):
        return {GPU_MEMORY: metadata.annotations[GPU_MEMORY]}
    return {}


def _started_at(pod: PodObject) -> float:
    running = (status.state.running for status in pod.status.container_statuses)
    return min(
        (seconds_of(each.started_at) for each in running if each and each.started_at), default=math.inf
    )


def _will_end(pod: PodObject) -> bool:
    """Return whether a pod ends by itself, or is ended by its controller once its job is done."""
    labels = pod.metadata.labels
    if pod.spec.active_deadline_seconds is not None or any(key in labels for key in _JOB_LABELS):
        return True
    if RAY_CLUSTER in labels:  # Ray runs until it is deleted, whatever the restart policy.
        return labels.get(RAY_ORIGIN) == "RayJob" or any(
            variable.name == "RAY_USAGE_STATS_EXTRA_TAGS" and "kuberay_crd=RayJob" in variable.value
            for variable in pod.spec.containers[0].env
        )
    return pod.spec.restart_policy in ("Never", "OnFailure")


def _notes(pod: PodObject) -> Iterator[str]:
    yield from ineffective_key_notes(pod.metadata.annotations, pod.metadata.labels)
    if pod.spec.workload_ref:
        yield f"spec.workloadRef has no effect: give the labels {GANG} and {GANG_SIZE}"


def _tolerations(spec: PodSpec) -> tuple[Toleration, ...]:
    given = (Toleration(t.key, t.operator or "Equal", t.value, t.effect) for t in spec.tolerations)
    return _DEFAULT_TOLERATIONS + tuple(each for each in given if each not in _DEFAULT_TOLERATIONS)


@lru_cache(maxsize=_CACHED_LABEL_SETS)
def _shared_labels(items: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    """Return one mapping for all pods that have these labels, since those of one template often do."""
    return {sys.intern(key): sys.intern(value) for key, value in items}


def _owner(metadata: Metadata) -> Owner | None:
    """Return the pod's controller, or else its first owner."""
    reference = max(metadata.owner_references, key=attrgetter("controller"), default=None)
    if reference is None:
        return None
    return Owner(reference.api_version, reference.kind, reference.name, reference.uid)


def _claims(pod: PodObject) -> tuple[str, ...]:
    """Return the claims that the pod names, and those that have been made from its templates."""
    references = (*pod.spec.resource_claims, *pod.status.resource_claim_statuses)
    return tuple(each.resource_claim_name for each in references if each.resource_claim_name)


def _kube_scheduler_refusal(status: PodStatus) -> str | None:
    """Return why the pod is unschedulable, unless rlsched was among those that rejected nodes."""
    for condition in status.conditions:
        is_refusal = condition.type == "PodScheduled" and condition.reason == "Unschedulable"
        if is_refusal and " rlsched: " not in condition.message:
            return ADVICE_ON_PREEMPTION.sub("", condition.message)
    return None


def affinity_term(term: SelectorTerm) -> AffinityTerm:
    """Return a node selector term as a value."""
    return AffinityTerm(requirements_of(term.match_expressions), requirements_of(term.match_fields))


def _thread_environment(spec: PodSpec) -> dict[str, str]:
    """Return the variables that govern threads. If containers disagree, the first is taken to be the job."""
    environment = {}
    for container in reversed(spec.containers):
        for variable in container.env:
            if variable.name in THREAD_VARIABLES:
                value = variable_value(variable, container)
                if value:
                    environment[variable.name] = value
    return environment


def _gpu_reserved_share(spec: PodSpec) -> float | None:
    variables = spec.containers[0].env
    return reserved_share_set_by(
        {each.name: each.value for each in variables if each.name.startswith("XLA_")}
    )


def variable_value(variable: Variable, container: Container) -> str:
    """Return an environment variable's value, or "" if the manifest alone does not give it.

    That is its literal value, or the container's CPU request or limit in whole cores, by the downward API.
    """
    source = variable.value_from.get("resourceFieldRef") if variable.value_from else None
    if not isinstance(source, dict) or not container.resources:
        return variable.value
    if str(source.get("divisor", 1)) not in ("0", "1"):  # it is not counted in whole cores
        return variable.value
    cores = None
    if source.get("resource") == "limits.cpu":
        cores = container.resources.limits.get("cpu")
    elif source.get("resource") == "requests.cpu":
        cores = declared_requests(container.resources).get("cpu")
    return str(math.ceil(cores)) if cores else ""


def _has_soft_preferences(spec: PodSpec) -> bool:
    affinities = (spec.affinity.node_affinity, spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity)
    return bool(spec.topology_spread_constraints) or any(
        affinity.preferred_during_scheduling_ignored_during_execution for affinity in affinities
    )


def _left_to_kube_scheduler(spec: PodSpec, rules: TopologyRules, *, in_gang: bool) -> Iterator[str]:
    """Name the rules that kube-scheduler applies before it calls the extender, and placement does not."""
    unplanned = NO_TOPOLOGY_RULES if in_gang else rules
    if unplanned.affinity or unplanned.anti_affinity:
        yield "affinity between pods"
    if unplanned.spread:
        yield "topology spread"
    if unplanned.host_ports:
        yield "host ports"
    if any("persistentVolumeClaim" in volume or "ephemeral" in volume for volume in spec.volumes):
        yield "volumes"
    if spec.resource_claims:
        yield "resource claims"
