"""Parse the cluster's objects, from lists, watch events or files, and hand them to the scheduler."""

import warnings
from collections.abc import Callable, Sequence

from rlsched.common.api.adopted_model import MODEL_NAME, AdoptedModel
from rlsched.common.api.correction_log import CorrectionLog
from rlsched.common.api.job_profile import JobProfile
from rlsched.common.api.node_load import NodeLoad
from rlsched.common.api.observation_log import ObservationLog, ObservationLogSpec
from rlsched.common.errors import InputError
from rlsched.common.files.documents import Document, Json
from rlsched.common.kube.client import ApiError, KubeClient
from rlsched.common.kube.handler import EventHandler
from rlsched.common.kube.watch import Watcher
from rlsched.common.objects.annotations import misspelt_node_labels
from rlsched.common.objects.device_classes import DEVICE_CLASSES_PATH, parse_device_class
from rlsched.common.objects.namespaces import parse_namespace_labels
from rlsched.common.objects.nodes import parse_node
from rlsched.common.objects.pod_groups import POD_GROUP_VERSIONS, PodGroupVersions, parse_pod_group
from rlsched.common.objects.pods import parse_pod
from rlsched.common.objects.raw import key_of, part_of
from rlsched.common.objects.values import SCHEDULER_NAME, ObjectKey, PodGroup
from rlsched.predictor.adopted_model import parse_model
from rlsched.predictor.model import ModelPredictor
from rlsched.predictor.sharing.profile_summary import ProfileSummary

from ..placement.usage import usage_of
from .scheduler import Scheduler

_OPTIONAL = (403, 404)  # The scheduler does without a kind that it may not list, or whose CRD is missing.


class _SchedulerHandler(EventHandler):
    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__()
        self._scheduler = scheduler
        self._updates = scheduler.updates


class NodeHandler(_SchedulerHandler):
    """A NodeHandler keeps the cache's nodes current."""

    kind = "Node"
    path = "/api/v1/nodes"

    def put(self, body: Json, where: str) -> None:
        node = parse_node(body, where)
        self._updates.set_node(node.name, node)
        for note in misspelt_node_labels(node.labels):
            warnings.warn(f"on a node, {note}", stacklevel=2)  # With no name in it, it is said only once.

    def remove(self, key: ObjectKey) -> None:
        self._updates.set_node(key.name, None)


class PodHandler(_SchedulerHandler):
    """A PodHandler follows every pod that has a node, and our own pods from their creation."""

    kind = "Pod"
    path = "/api/v1/pods"
    selector = "status.phase!=Failed"  # A pod that has succeeded still counts for its gang.

    def key(self, body: Json) -> ObjectKey:
        return key_of(body)

    def put(self, body: Json, where: str) -> None:
        spec = part_of(body, "spec")
        phase = part_of(body, "status").get("phase")
        is_ours = spec.get("schedulerName") == SCHEDULER_NAME
        if phase == "Failed" or (phase == "Succeeded" and not is_ours):
            self.remove(self.key(body))
        elif is_ours or spec.get("nodeName") or not spec:  # Another scheduler's pending pod takes no room.
            pod = parse_pod(body, where)
            if not pod.name:
                raise InputError(f"{where}: metadata.name: missing")
            self._updates.set_pod(pod.key, pod)

    def remove(self, key: ObjectKey) -> None:
        self._updates.set_pod(key, None)


class ProfileHandler(_SchedulerHandler):
    """A ProfileHandler keeps each JobProfile or, for a broken one, the cause to tell its pods."""

    kind = JobProfile.resource.kind
    path = JobProfile.resource.path
    absent_on = (404,)
    is_expected = True

    def put(self, body: Json, where: str) -> None:
        name = self.key(body).namespaced_name
        try:
            profile = JobProfile.parse(body, where)
        except InputError as error:
            self._updates.set_profile(name, str(error).removeprefix(f"{where}: "))
            self._scheduler.profiles.set_stored(name, body, None)
            raise
        self._scheduler.profiles.set_stored(name, body, profile)
        self._updates.set_profile(name, ProfileSummary.of(profile.spec))

    def remove(self, key: ObjectKey) -> None:
        self._updates.set_profile(key.namespaced_name, None)
        self._scheduler.profiles.remove_stored(key.namespaced_name)


class NodeLoadHandler(_SchedulerHandler):
    """A NodeLoadHandler keeps each node's usage, and passes on what its agent has measured of its pods."""

    kind = NodeLoad.resource.kind
    path = NodeLoad.resource.path
    absent_on = _OPTIONAL

    def put(self, body: Json, where: str) -> None:
        node = self.key(body).name
        load = NodeLoad.parse(body, where).spec
        self._updates.set_usage(node, usage_of(load))
        self._scheduler.slow_pods.observe(node, load)
        self._scheduler.profiles.observe(node, load)

    def remove(self, key: ObjectKey) -> None:
        self._updates.set_usage(key.name, None)
        self._scheduler.slow_pods.observe(key.name, None)


class PodGroupHandler(_SchedulerHandler):
    """A PodGroupHandler takes gangs' sizes from the PodGroups of one API group."""

    kind = "PodGroup"
    absent_on = _OPTIONAL

    def __init__(self, scheduler: Scheduler, api_version: str, versions: PodGroupVersions) -> None:
        super().__init__(scheduler)
        self._api_version = api_version
        self._all_versions = versions
        self.path = f"/apis/{api_version}/podgroups"

    def put(self, body: Json, where: str) -> None:
        self._set(self.key(body), parse_pod_group(body, where))

    def remove(self, key: ObjectKey) -> None:
        self._set(key, None)

    def _set(self, key: ObjectKey, group: PodGroup | None) -> None:
        name = key.namespaced_name
        with self._updates.lock:  # Each version's watch has a thread of its own.
            self._updates.set_pod_group(name, self._all_versions.update(self._api_version, name, group))


class NamespaceHandler(_SchedulerHandler):
    """A NamespaceHandler keeps the labels that make a namespace managed, or let pod affinity select it."""

    kind = "Namespace"
    path = "/api/v1/namespaces"
    absent_on = _OPTIONAL

    def put(self, body: Json, where: str) -> None:
        self._updates.set_namespace_labels(self.key(body).name, parse_namespace_labels(body, where))

    def remove(self, key: ObjectKey) -> None:
        self._updates.set_namespace_labels(key.name, None)


class DeviceClassHandler(_SchedulerHandler):
    """A DeviceClassHandler keeps the extended resources that are served by dynamic resource allocation."""

    kind = "DeviceClass"
    path = DEVICE_CLASSES_PATH
    absent_on = _OPTIONAL

    def put(self, body: Json, where: str) -> None:
        self._updates.set_device_class(self.key(body).name, parse_device_class(body, where))

    def remove(self, key: ObjectKey) -> None:
        self._updates.set_device_class(key.name, None)


class AdoptedModelHandler(_SchedulerHandler):
    """An AdoptedModelHandler switches the scheduler to the cluster's AdoptedModel, while there is one."""

    kind = AdoptedModel.resource.kind
    path = AdoptedModel.resource.path
    absent_on = _OPTIONAL
    selector = f"metadata.name={MODEL_NAME}"

    def put(self, body: Json, where: str) -> None:
        try:
            model = parse_model(body, where)
        except InputError:
            self._scheduler.adopt_model(None)  # All replicas then agree, whatever each had before.
            raise
        self._scheduler.adopt_model(ModelPredictor(model))

    def remove(self, key: ObjectKey) -> None:
        self._scheduler.adopt_model(None)


class CorrectionLogHandler(_SchedulerHandler):
    """A CorrectionLogHandler passes on what earlier replicas, and `calibrate`, have learnt of the nodes."""

    kind = CorrectionLog.resource.kind
    path = CorrectionLog.resource.path
    absent_on = _OPTIONAL

    def put(self, body: Json, where: str) -> None:
        self._scheduler.corrections.set_correction_log(
            self.key(body).name, CorrectionLog.parse(body, where).spec
        )

    def remove(self, key: ObjectKey) -> None:
        self._scheduler.corrections.set_correction_log(key.name, None)


class ObservationLogHandler(_SchedulerHandler):
    """An ObservationLogHandler passes each node's log (None if gone) to the corrections and `on_change`."""

    kind = ObservationLog.resource.kind
    path = ObservationLog.resource.path
    absent_on = _OPTIONAL

    def __init__(
        self,
        scheduler: Scheduler,
        on_change: Callable[[str, ObservationLogSpec | None], None] = lambda node, log: None,
    ) -> None:
        super().__init__(scheduler)
        self._on_change = on_change

    def put(self, body: Json, where: str) -> None:
        self._set(self.key(body).name, ObservationLog.parse(body, where).spec)

    def remove(self, key: ObjectKey) -> None:
        self._set(key.name, None)

    def _set(self, node: str, log: ObservationLogSpec | None) -> None:
        self._on_change(node, log)
        self._scheduler.corrections.set_observation_log(node, log)


def load_documents(scheduler: Scheduler, documents: Sequence[Document]) -> None:
    """Fill the scheduler from a cluster's dump. Any broken object but a profile raises InputError."""
    handlers = [*_handlers(scheduler), ObservationLogHandler(scheduler)]
    handler_of_kind = {handler.kind: handler for handler in handlers}
    for kind, handler in handler_of_kind.items():
        for document in documents:
            if document.kind != kind:
                continue
            try:
                handler.put(document.body, document.where)
            except InputError as error:
                if kind != ProfileHandler.kind:
                    raise
                warnings.warn(f"{error}; pods that name it count as busy", stacklevel=2)
    scheduler.corrections.apply()


def list_once(api: KubeClient, scheduler: Scheduler) -> list[Watcher]:
    """Fill the scheduler from the API server, and return watchers that can go on from there."""
    watchers = [Watcher(api, handler) for handler in _handlers(scheduler)]
    try:
        for watcher in watchers:
            watcher.list()
    except ApiError as error:
        raise InputError(str(error)) from None
    scheduler.corrections.apply()
    return watchers


def _handlers(scheduler: Scheduler) -> list[EventHandler]:
    """Return a handler for each kind, in an order in which none makes another's work be done again."""
    pod_group_versions = PodGroupVersions()
    return [
        AdoptedModelHandler(scheduler),
        CorrectionLogHandler(scheduler),
        ProfileHandler(scheduler),
        *(PodGroupHandler(scheduler, version, pod_group_versions) for version in POD_GROUP_VERSIONS),
        DeviceClassHandler(scheduler),
        NamespaceHandler(scheduler),
        NodeHandler(scheduler),
        PodHandler(scheduler),
        NodeLoadHandler(scheduler),
    ]
