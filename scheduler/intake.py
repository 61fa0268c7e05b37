"""Bring a cluster's objects into the ledger, from lists, watch events or files."""

import logging
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from rlsched.profiler.errors import InputError
from rlsched.profiler.files import Document, Json
from rlsched.profiler.job_profile import JobProfile

from .booking.ledger import Ledger
from .kube.config import SCHEDULER_NAME
from .objects.loads import parse_reading
from .objects.nodes import parse_node
from .objects.pods import parse_pod
from .objects.shapes import PodGroupObject
from .placement.values import Identity, KnownProfile

_log = logging.getLogger(__name__)


def identity_of(body: Json) -> Identity:
    fields = _part(body, "metadata")
    return (
        str(fields.get("namespace") or "default"),
        str(fields.get("name") or ""),
        str(fields.get("uid") or ""),
    )


def version_of(body: Json) -> object:
    return _part(body, "metadata").get("resourceVersion")


def _part(body: Json, name: str) -> Json:
    part = body.get(name)
    return part if isinstance(part, dict) else {}


class Intake(ABC):
    """One kind of object."""

    kind: str
    path: str
    selector = ""
    absent_on: tuple[int, ...] = ()  # answers to a list that mean a cluster with none of them

    def __init__(self) -> None:
        self._versions: dict[Identity, object] = {}

    @abstractmethod
    def put(self, body: Json, where: str) -> None:
        """Raises InputError if the object is broken."""

    @abstractmethod
    def remove(self, key: Identity) -> None: ...

    def key(self, body: Json) -> Identity:
        """Only for a pod does it matter that one was made again under its old name."""
        return *identity_of(body)[:2], ""

    def put_or_log(self, body: Json) -> None:
        """On a live cluster, one broken object must not stop the others."""
        key, version = self.key(body), version_of(body)
        if version is None or self._versions.get(key) != version:
            try:
                self.put(body, f"{self.kind} {key[1]}")
            except InputError as error:
                _log.warning("%s", error)
            self._versions[key] = version

    def delete(self, body: Json) -> None:
        self._versions.pop(self.key(body), None)
        self.remove(self.key(body))

    def replace_all(self, bodies: Iterable[Json]) -> None:
        gone = set(self._versions)
        for body in bodies:
            gone.discard(self.key(body))
            self.put_or_log(body)
        for key in gone:
            del self._versions[key]
            self.remove(key)


class LedgerIntake(Intake):
    def __init__(self, ledger: Ledger) -> None:
        super().__init__()
        self.ledger = ledger


class Nodes(LedgerIntake):
    kind, path = "Node", "/api/v1/nodes"

    def put(self, body: Json, where: str) -> None:
        node = parse_node(body, where)
        self.ledger.set_node(node.name, node)

    def remove(self, key: Identity) -> None:
        self.ledger.set_node(key[1], None)


class Pods(LedgerIntake):
    kind, path = "Pod", "/api/v1/pods"
    selector = "status.phase!=Failed"  # one that succeeded still counts for its gang

    def key(self, body: Json) -> Identity:
        return identity_of(body)

    def put(self, body: Json, where: str) -> None:
        spec, phase = _part(body, "spec"), _part(body, "status").get("phase")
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


def intakes(ledger: Ledger) -> list[Intake]:
    """In an order in which none makes another's work be done again."""
    groups = [PodGroups(ledger, v) for v in ("scheduling.x-k8s.io/v1alpha1", "scheduling.volcano.sh/v1beta1")]
    return [Profiles(ledger), *groups, Nodes(ledger), Pods(ledger), Loads(ledger)]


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
