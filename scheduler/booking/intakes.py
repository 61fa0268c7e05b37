"""Bring a cluster's objects into the ledger, from lists, watch events or files."""

import warnings
from collections.abc import Callable, Sequence

from rlsched.predictor.measured.observations import ObservationLog, ObservationLogSpec
from rlsched.profiler.errors import InputError
from rlsched.profiler.files.documents import Document, Json
from rlsched.profiler.job_profile import JobProfile

from ..kube.api import Api, ApiError
from ..kube.config import SCHEDULER_NAME
from ..kube.intake import Intake
from ..kube.watch import Watcher
from ..objects.annotations import misspelt_node_labels
from ..objects.loads import parse_reading
from ..objects.models import MODEL_NAME, MODELS_PATH, parse_model
from ..objects.nodes import parse_node
from ..objects.pods import parse_pod
from ..objects.raw import identity_of, part_of
from ..objects.shapes import PodGroupObject
from ..placement.values import Identity, KnownProfile
from .ledger import Ledger


class LedgerIntake(Intake):
    def __init__(self, ledger: Ledger) -> None:
        super().__init__()
        self.ledger = ledger


class Nodes(LedgerIntake):
    kind, path = "Node", "/api/v1/nodes"

    def put(self, body: Json, where: str) -> None:
        node = parse_node(body, where)
        self.ledger.set_node(node.name, node)
        for note in misspelt_node_labels(node.labels):  # with no name, so that it is said once for all nodes
            warnings.warn(f"on a node, {note}", stacklevel=2)

    def remove(self, key: Identity) -> None:
        self.ledger.set_node(key[1], None)


class Pods(LedgerIntake):
    kind, path = "Pod", "/api/v1/pods"
    selector = "status.phase!=Failed"  # one that succeeded still counts for its gang

    def key(self, body: Json) -> Identity:
        return identity_of(body)

    def put(self, body: Json, where: str) -> None:
        spec, phase = part_of(body, "spec"), part_of(body, "status").get("phase")
        ours = spec.get("schedulerName") == SCHEDULER_NAME
        if phase == "Failed" or (phase == "Succeeded" and not ours):
            self.remove(self.key(body))
        elif ours or spec.get("nodeName") or not spec:  # another scheduler's pending pod takes no room
            pod = parse_pod(body, where)
            if not pod.name:
                raise InputError(f"{where}: metadata.name: missing")
            self.ledger.set_pod(pod.identity, pod)

    def remove(self, key: Identity) -> None:
        self.ledger.set_pod(key, None)


class Profiles(LedgerIntake):
    kind, path, absent_on = "JobProfile", "/apis/rlsched.io/v1/jobprofiles", (404,)
    is_expected = True

    def put(self, body: Json, where: str) -> None:
        try:
            self.ledger.set_profile(self.key(body)[:2], KnownProfile.of(JobProfile.parse(body, where)))
        except InputError as error:
            self.ledger.set_profile(self.key(body)[:2], str(error).removeprefix(f"{where}: "))
            raise

    def remove(self, key: Identity) -> None:
        self.ledger.set_profile(key[:2], None)


class Loads(LedgerIntake):
    kind, path, absent_on = "NodeLoad", "/apis/rlsched.io/v1/nodeloads", (403, 404)

    def put(self, body: Json, where: str) -> None:
        self.ledger.set_reading(self.key(body)[1], parse_reading(body, where))

    def remove(self, key: Identity) -> None:
        self.ledger.set_reading(key[1], None)


class PodGroups(LedgerIntake):
    kind, absent_on = "PodGroup", (403, 404)

    def __init__(self, ledger: Ledger, api_version: str) -> None:
        super().__init__(ledger)
        self.path = f"/apis/{api_version}/podgroups"

    def put(self, body: Json, where: str) -> None:
        self.ledger.set_group_size(self.key(body)[:2], PodGroupObject.parse(body, where).size)

    def remove(self, key: Identity) -> None:
        self.ledger.set_group_size(key[:2], None)


class Models(LedgerIntake):
    kind, path, absent_on = "AdoptedModel", MODELS_PATH, (403, 404)
    selector = f"metadata.name={MODEL_NAME}"

    def put(self, body: Json, where: str) -> None:
        from rlsched.predictor.model import ModelPredictor

        try:
            self.ledger.adopt(ModelPredictor(parse_model(body, where)))
        except InputError:  # so that all replicas agree, whatever each had before
            self.ledger.adopt(None)
            raise

    def remove(self, key: Identity) -> None:
        self.ledger.adopt(None)


class Observations(Intake):
    """The ledger has no use for these. `on_change` gets each node's log, or None once that has gone."""

    kind, path, absent_on = "ObservationLog", "/apis/rlsched.io/v1/observationlogs", (403, 404)

    def __init__(self, on_change: Callable[[str, ObservationLogSpec | None], None]) -> None:
        super().__init__()
        self._on_change = on_change

    def put(self, body: Json, where: str) -> None:
        self._on_change(self.key(body)[1], ObservationLog.parse(body, where).spec)

    def remove(self, key: Identity) -> None:
        self._on_change(key[1], None)


def intakes(ledger: Ledger) -> list[Intake]:
    """In an order in which none makes another's work be done again."""
    groups = [PodGroups(ledger, v) for v in ("scheduling.x-k8s.io/v1alpha1", "scheduling.volcano.sh/v1beta1")]
    return [Models(ledger), Profiles(ledger), *groups, Nodes(ledger), Pods(ledger), Loads(ledger)]


def load_documents(ledger: Ledger, documents: Sequence[Document]) -> None:
    for kind, intake in {intake.kind: intake for intake in intakes(ledger)}.items():
        for document in documents:
            try:
                if document.kind == kind:
                    intake.put(document.body, document.where)
            except InputError as error:
                if kind != Profiles.kind:
                    raise
                warnings.warn(f"{error}; pods that name it are placed by their requests", stacklevel=2)


def list_once(api: Api, ledger: Ledger) -> list[Watcher]:
    """Fill the ledger, and return watchers that can go on from there."""
    watchers = [Watcher(api, intake) for intake in intakes(ledger)]
    try:
        for watcher in watchers:
            watcher.list()
    except ApiError as error:
        raise InputError(str(error)) from None
    return watchers
