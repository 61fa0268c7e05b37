"""Say how rlsched's pods on a cluster fare: how fast they run, what slows them, and why others wait."""

import statistics
import time
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from rlsched.common.api.adopted_model import MODEL_NAME, AdoptedModel
from rlsched.common.api.job_profile import JobProfile
from rlsched.common.api.node_load import NodeLoad, NodeLoadSpec
from rlsched.common.api.observation_log import ObservationLog
from rlsched.common.api.resource import API_VERSION
from rlsched.common.errors import InputError
from rlsched.common.files.documents import Json
from rlsched.common.kube.client import ApiError, KubeClient
from rlsched.common.kube.paths import collection_path
from rlsched.common.objects.annotations import RETENTION
from rlsched.common.objects.nodes import parse_node
from rlsched.common.objects.pod_states import why_waiting
from rlsched.common.objects.pods import parse_pod
from rlsched.common.objects.raw import key_of, part_of
from rlsched.common.objects.schemas import seconds_of
from rlsched.common.objects.values import SCHEDULER_NAME, NamespacedName, Pod
from rlsched.predictor.adopted_model import parse_model
from rlsched.predictor.measured.observed import prediction_errors
from rlsched.predictor.model import ModelPredictor
from rlsched.predictor.sharing.profile_summary import ProfileSummary
from rlsched.profiler.logs.log import as_number

from .health import Health, scheduler_runs, service_is_unreachable, webhook_answers, webhook_is_installed
from .placement.cluster import Cluster
from .placement.speeds import SLOWED_BELOW, MeasuredSpeed, measured_speeds

_UNFINISHED = "status.phase!=Failed,status.phase!=Succeeded"
_JUDGED_NODES = 100  # whose observations the model is judged by
# A request is far too large at this many times the use, and so much more.
_OVERSIZED = 2.0
_SPARE_CORES = 0.5
_SPARE_BYTES = 2**30


@dataclass(frozen=True)
class PodStatus:
    """A PodStatus describes one pod. A figure is None where nothing has measured it."""

    namespace: str
    pod: str
    node: str | None
    waits_for: str | None  # None once it runs
    profile: str | None
    steps_per_s: float | None
    retention: float | None  # as measured lately
    is_estimate: bool  # Its speed alone, and so that retention, has only been estimated.
    predicted_retention: float | None  # at its binding
    floor: float
    slowed_by: str | None
    cpu_cores: float | None
    cpu_request_cores: float
    memory_bytes: int | None  # the most that its profile expects
    memory_request_bytes: int
    oversized: list[str] = field(default_factory=list)  # the resources of which it asks far more than it uses


@dataclass(frozen=True)
class ClusterStatus:
    """A ClusterStatus lists the pods, with the model's mean error in retention on observed jobs."""

    pods: list[PodStatus]
    prediction_error: float | None
    observations: int
    health: Health


def read_cluster_status(api: KubeClient, namespace: str | None) -> ClusterStatus:
    """Return the status of one namespace's pods, or with None of all. Raise InputError if that fails."""
    try:
        path = collection_path("/api/v1", "pods", namespace) if namespace else "/api/v1/pods"
        bodies = list(api.items(path, _UNFINISHED))
        if namespace and not bodies and _is_missing(api, f"/api/v1/namespaces/{namespace}"):
            raise InputError(f"the cluster has no namespace {namespace}")
        if _is_missing(api, f"/apis/{API_VERSION}"):
            raise InputError("rlsched is not installed on this cluster, which has none of its CRDs")
        profiles = _optional(
            api, JobProfile.resource.path_in(namespace) if namespace else JobProfile.resource.path
        )
        cluster = _cluster_of(list(profiles), list(_optional(api, "/api/v1/nodes")))
        loads = {
            key_of(body).name: NodeLoad.parse(body, "a NodeLoad").spec
            for body in _optional(api, NodeLoad.resource.path)
        }
        errors = _prediction_errors(api, cluster)
    except ApiError as error:
        raise InputError(str(error)) from None
    pods = [parse_pod(body, "a pod") for body in bodies]
    for pod in pods:
        if pod.node_name:
            cluster.add_pod(pod, pod.node_name)
    speeds = {speed.pod.key: speed for speed in _speeds(cluster, loads)}
    # A researcher may make pods only in some namespaces, while the webhook leaves others alone on purpose.
    answers = webhook_answers(api, "default")
    if answers is None and namespace:
        answers = webhook_answers(api, namespace)
    ours = [
        (pod, body) for pod, body in zip(pods, bodies, strict=True) if pod.scheduler_name == SCHEDULER_NAME
    ]
    statuses = [_status_of(pod, body, speeds.get(pod.key), cluster) for pod, body in ours]
    return ClusterStatus(
        statuses,
        round(statistics.fmean(errors), 3) if errors else None,
        len(errors),
        Health(
            scheduler_runs(api, has_bound_pods=any(pod.node_name for pod, _ in ours)),
            service_is_unreachable(pod.waits_for or "" for pod in statuses),
            answers or webhook_is_installed(api),
            answers,
            reporting_agents=len(_current(loads, cluster)) if cluster.nodes else None,
            nodes=len(cluster.nodes) or None,
        ),
    )


def _is_missing(api: KubeClient, path: str) -> bool:
    try:
        api.call("GET", path)
    except ApiError as error:
        return error.status == 404
    return False


def _optional(api: KubeClient, path: str, selector: str = "") -> Iterator[Json]:
    """Yield the objects of a kind that a researcher may have no right to list."""
    try:
        yield from api.items(path, selector)
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        warnings.warn(
            f"some figures are missing, since {path.rpartition('/')[2]} cannot be listed", stacklevel=2
        )


def _cluster_of(profiles: list[Json], nodes: list[Json]) -> Cluster:
    cluster = Cluster()
    for body in profiles:
        with suppress(InputError):
            cluster.set_profile(
                key_of(body).namespaced_name, ProfileSummary.of(JobProfile.parse(body, "").spec)
            )
    for body in nodes:
        cluster.set_node(key_of(body).name, parse_node(body, "a node"))
    return cluster


def _current(loads: dict[str, NodeLoadSpec], cluster: Cluster) -> dict[str, NodeLoadSpec]:
    """Return the reports that have not expired, of the nodes that exist."""
    oldest = time.time() - cluster.settings.load_expiry_s
    return {
        node: load
        for node, load in loads.items()
        if node in cluster.nodes and seconds_of(load.observed_at) > oldest
    }


def _speeds(cluster: Cluster, loads: dict[str, NodeLoadSpec]) -> Iterator[MeasuredSpeed]:
    for node, load in _current(loads, cluster).items():
        if info := cluster.node_info(node):
            yield from measured_speeds(info, load)


def _prediction_errors(api: KubeClient, cluster: Cluster) -> list[float]:
    bodies = islice(_optional(api, ObservationLog.resource.path), _JUDGED_NODES)
    logs = [ObservationLog.parse(body, "an ObservationLog").spec for body in bodies]
    if not logs:
        return []
    model = None
    for body in _optional(api, AdoptedModel.resource.path, f"metadata.name={MODEL_NAME}"):
        model = parse_model(body, "the AdoptedModel")

    def find(reference: str) -> ProfileSummary | None:
        namespace, _, name = reference.partition("/")
        profile = cluster.profiles.get(NamespacedName(namespace, name))
        return profile if isinstance(profile, ProfileSummary) else None

    return prediction_errors(logs, find, ModelPredictor(model))


def _status_of(pod: Pod, body: Json, speed: MeasuredSpeed | None, cluster: Cluster) -> PodStatus:
    profile = cluster.profile_of(pod)
    is_slowed = speed and speed.is_starved and (speed.retention or 0.0) < SLOWED_BELOW
    retention = speed.retention if speed else None
    memory_request_bytes = pod.requests.get("memory", 0)
    oversized = []
    if speed and not speed.is_starved:
        used_cores = max(speed.cores, profile.cores if profile else 0.0)
        if pod.request_cores > _OVERSIZED * used_cores + _SPARE_CORES:
            oversized.append("cpu")
    if profile and 0 < _OVERSIZED * profile.peak_memory_bytes < memory_request_bytes - _SPARE_BYTES:
        oversized.append("memory")
    return PodStatus(
        namespace=pod.namespace,
        pod=pod.name,
        node=pod.node_name,
        waits_for=why_waiting(body)
        if part_of(body, "status").get("phase") == "Pending" and not speed
        else None,
        profile=pod.profile.name if pod.profile and profile else None,
        steps_per_s=speed.steps_per_s if speed else None,
        retention=None if retention is None else round(retention, 3),
        is_estimate=bool(speed and speed.is_estimate and retention is not None),
        predicted_retention=as_number(part_of(body["metadata"], "annotations").get(RETENTION)),
        floor=cluster.floor_of(pod),
        slowed_by=speed.describe_cause() if speed and is_slowed else None,
        cpu_cores=speed.cores if speed else None,
        cpu_request_cores=pod.request_cores,
        memory_bytes=profile.peak_memory_bytes if profile else None,
        memory_request_bytes=memory_request_bytes,
        oversized=oversized,
    )
