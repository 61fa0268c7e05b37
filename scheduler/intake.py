"""Bring a cluster's objects into the ledger, from lists, watch events or files."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Generic, TypeVar

from rlsched.profiler.errors import InputError
from rlsched.profiler.files import Document, Json
from rlsched.profiler.job_profile import JobProfile

from .ledger import Ledger
from .objects.nodes import parse_node
from .objects.pods import parse_pod
from .placement.cluster import KnownProfile
from .placement.values import Identity

_log = logging.getLogger(__name__)
Key = TypeVar("Key", bound=Hashable)


def identity_of(body: Json) -> Identity:
    metadata = body.get("metadata")
    fields = metadata if isinstance(metadata, dict) else {}
    return (
        str(fields.get("namespace") or "default"),
        str(fields.get("name") or ""),
        str(fields.get("uid") or ""),
    )


class Intake(ABC, Generic[Key]):
    """One kind of object."""

    kind: str
    path: str
    selector = ""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger

    @abstractmethod
    def key(self, body: Json) -> Key: ...

    @abstractmethod
    def put(self, body: Json, where: str) -> None:
        """Raises InputError if the object is broken."""

    @abstractmethod
    def remove(self, key: Key) -> None: ...

    @abstractmethod
    def known(self) -> Collection[Key]: ...

    def put_or_log(self, body: Json) -> None:
        """On a live cluster, one broken object must not stop the others."""
        try:
            self.put(body, f"{self.kind} {identity_of(body)[1]}")
        except InputError as error:
            _log.warning("%s", error)

    def replace_all(self, bodies: Iterable[Json]) -> None:
        gone = set(self.known())
        for body in bodies:
            gone.discard(self.key(body))
            self.put_or_log(body)
        for key in gone:
            self.remove(key)


class Nodes(Intake[str]):
    kind, path = "Node", "/api/v1/nodes"

    def key(self, body: Json) -> str:
        return identity_of(body)[1]

    def put(self, body: Json, where: str) -> None:
        node = parse_node(body, where)
        self.ledger.set_node(node.name, node)

    def remove(self, key: str) -> None:
        self.ledger.set_node(key, None)

    def known(self) -> Collection[str]:
        return self.ledger.known()[0]


class Pods(Intake[Identity]):
    kind, path = "Pod", "/api/v1/pods"
    selector = "status.phase!=Succeeded,status.phase!=Failed"

    def key(self, body: Json) -> Identity:
        return identity_of(body)

    def put(self, body: Json, where: str) -> None:
        spec = body.get("spec")
        if isinstance(spec, dict) and not spec.get("nodeName"):  # a pending pod takes no room
            return
        pod = parse_pod(body, where)
        if not pod.name:
            raise InputError(f"{where}: metadata.name: missing")
        self.ledger.set_pod(pod.identity, None if pod.finished else pod)

    def remove(self, key: Identity) -> None:
        self.ledger.set_pod(key, None)

    def known(self) -> Collection[Identity]:
        return self.ledger.known()[1]


class Profiles(Intake[tuple[str, str]]):
    kind, path = "JobProfile", "/apis/rlsched.io/v1/jobprofiles"

    def key(self, body: Json) -> tuple[str, str]:
        return identity_of(body)[:2]

    def put(self, body: Json, where: str) -> None:
        try:
            self.ledger.set_profile(self.key(body), KnownProfile.of(JobProfile.parse(body, where)))
        except InputError as error:
            self.ledger.set_profile(self.key(body), str(error).removeprefix(f"{where}: "))
            raise

    def remove(self, key: tuple[str, str]) -> None:
        self.ledger.set_profile(key, None)

    def known(self) -> Collection[tuple[str, str]]:
        return self.ledger.known()[2]


def intakes(ledger: Ledger) -> tuple[Nodes, Pods, Profiles]:
    return Nodes(ledger), Pods(ledger), Profiles(ledger)


def load_documents(ledger: Ledger, documents: Sequence[Document]) -> None:
    by_kind = {intake.kind: intake for intake in intakes(ledger)}
    for document in documents:
        if intake := by_kind.get(document.kind):
            intake.put(document.body, document.where)
