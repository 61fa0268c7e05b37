"""Track the pods of the agent's node, as the API server describes them."""

from typing import NamedTuple

from rlsched.common.files.documents import Json
from rlsched.common.kube.handler import EventHandler
from rlsched.common.objects.annotations import RETENTION, STEPS_REGEX
from rlsched.common.objects.pods import to_pod
from rlsched.common.objects.raw import key_of
from rlsched.common.objects.schemas import PodObject, seconds_of
from rlsched.common.objects.values import ObjectKey, Pod

from ..logs.log import as_number

_MIRROR = "kubernetes.io/config.mirror"
_DIGEST_CHARACTERS = 12


class LocalPod(NamedTuple):
    """A LocalPod is a pod on this node, with what the agent needs to find its cgroup and read its log."""

    pod: Pod
    container: str  # the first, which is taken to be the job
    steps_regex: str | None
    predicted_retention: float | None  # as the scheduler predicted at binding
    running_since_s: float | None  # since 1970; None until its job has started
    mirror_of: str | None = None  # for a static pod's mirror, the kubelet's own UID for that pod
    image_digest: str | None = None  # the end of that of its job's image, once a kubelet has reported it
    memory_limit_bytes: int | None = None  # None unless each of its containers has one

    @property
    def cgroup_uid(self) -> str:
        """Return the UID in the names of the pod's cgroup and log folder."""
        return self.pod.uid if self.mirror_of is None else self.mirror_of


class LocalPods(EventHandler):
    """A LocalPods holds the node's unfinished pods, which a watch keeps up to date."""

    kind = "Pod"
    path = "/api/v1/pods"

    def __init__(self, node: str) -> None:
        super().__init__()
        self.selector = f"spec.nodeName={node},status.phase!=Failed,status.phase!=Succeeded"
        self._pods: dict[ObjectKey, LocalPod] = {}

    def by_cgroup(self) -> dict[str, LocalPod]:
        """Return the pods by their `cgroup_uid`. This is safe while the watch runs in another thread."""
        return {local.cgroup_uid: local for local in self._pods.copy().values()}

    def key(self, body: Json) -> ObjectKey:
        return key_of(body)

    def put(self, body: Json, where: str) -> None:
        parsed = PodObject.parse(body, where)
        pod = to_pod(parsed)
        annotations = parsed.metadata.annotations
        container = parsed.spec.containers[0].name
        statuses = parsed.status.container_statuses
        predicted = as_number(annotations.get(RETENTION))
        self._pods[pod.key] = LocalPod(
            pod=pod,
            container=container,
            steps_regex=annotations.get(STEPS_REGEX),
            predicted_retention=predicted if predicted is not None and 0 <= predicted <= 1 else None,
            running_since_s=_running_since_s(parsed, container),
            mirror_of=annotations.get(_MIRROR),
            memory_limit_bytes=_memory_limit_bytes(parsed),
            image_digest=next(
                (each.image_id[-_DIGEST_CHARACTERS:] for each in statuses if each.name == container), None
            )
            or None,
        )

    def remove(self, key: ObjectKey) -> None:
        self._pods.pop(key, None)


def _memory_limit_bytes(pod: PodObject) -> int | None:
    limits = [each.resources.limits.get("memory", 0) if each.resources else 0 for each in pod.spec.containers]
    return int(sum(limits)) if all(limits) else None


def _running_since_s(pod: PodObject, container: str) -> float | None:
    """Return when the container started. If no kubelet reports on it, return when the pod was created."""
    for status in pod.status.container_statuses:
        if status.name == container:  # a kubelet lists it as soon as it takes the pod
            running = status.state.running
            return seconds_of(running.started_at) if running and running.started_at else None
    return seconds_of(pod.metadata.creation_timestamp) if pod.metadata.creation_timestamp else None
