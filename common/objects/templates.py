"""Define what is read from an object that starts pods, and the parts that several kinds of them share."""

from collections.abc import Mapping
from typing import Annotated, Generic, NamedTuple, TypeVar

from pydantic import Field

from ..files.documents import Document
from ..files.schema import Schema
from .pod_groups import SchedulingConstraints, SchedulingPolicy
from .schemas import Metadata, PodObject
from .values import PodGroup

Number = Annotated[int, Field(ge=0, strict=True)]
Spec = TypeVar("Spec", bound=Schema)


class Reference(NamedTuple):
    """A Reference names an object of any kind."""

    kind: str  # as `Document.kind` gives it
    namespace: str
    name: str


class Parent(NamedTuple):
    """A Parent is an object that starts pods, with all that is needed to tell which."""

    document: Document
    metadata: Metadata
    name: str  # its own, or one that was made up so that no other object in the input has it
    runtimes: Mapping[Reference, Document]  # those that a TrainJob may name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace or "default"

    def spec(self, schema: type[Spec]) -> Spec:
        """Return the object's validated spec, or raise InputError."""
        return spec_of(self.document, schema)


class Prerequisite(NamedTuple):
    """A Prerequisite is a number of pods that must be ready, or have ended, before others are made."""

    names: tuple[str, ...]  # In a Template these are templates' infixes, and in a Workload the names of pods.
    count_needed: int
    must_end: bool = False


class Template(NamedTuple):
    """A Template is one pod template of an object, with what its controller does when it starts pods."""

    pod: PodObject
    replicas: int
    path: str  # its field path in the object, such as "spec.template.", ready for a field to follow
    infix: str = ""  # what its pods' names have between the object's name and their number
    labels: Mapping[str, str] = {}  # the labels that the controller adds to its pods
    gang: str | None = None  # templates with the same gang start together, if they are given its size
    pod_groups: Mapping[str, PodGroup] = {}  # those that the controller makes for its pods, by name
    job: "JobSpec | None" = None  # the spec of the Job whose template this is
    spare: int = 0  # how many replicas an autoscaler may remove, and so the gang must be able to do without
    stage: int = 0  # Its pods are made only once those of an earlier stage are ready.
    prerequisites: tuple[Prerequisite, ...] = ()  # These are all of earlier stages.
    notes: tuple[str, ...] = ()  # advice to show beside its pods' placements, or as warnings if it has none


class Controller(Schema, Generic[Spec]):
    """This parses only the spec of an object that starts pods."""

    spec: Spec


class Replicas(Schema):
    """This is any spec that has a pod template and a count, such as a Deployment's."""

    template: PodObject
    replicas: Number = 1


class JobScheduling(Schema):
    """This parses a Kubernetes JobSchedulingConfiguration."""

    scheduling_policy: SchedulingPolicy = SchedulingPolicy()
    scheduling_constraints: SchedulingConstraints = SchedulingConstraints()


class JobSpec(Schema):
    """This is the spec of a batch/v1 Job."""

    template: PodObject
    parallelism: Number = 1
    completions: Number | None = None
    completion_mode: str = "NonIndexed"
    active_deadline_seconds: Annotated[int, Field(ge=0, le=10**10)] | None = None
    scheduling: JobScheduling = JobScheduling()

    @property
    def at_once(self) -> int:
        """Return how many pods the Job runs at the same time."""
        return self.parallelism if self.completions is None else min(self.parallelism, self.completions)


def spec_of(document: Document, schema: type[Spec]) -> Spec:
    """Return an object's validated spec, or raise InputError."""
    controller: type[Controller[Spec]] = Controller[schema]  # type: ignore[valid-type]
    return controller.parse(document.body, document.where).spec


def with_keys(
    pod: PodObject, labels: Mapping[str, str] = {}, annotations: Mapping[str, str] = {}
) -> PodObject:
    """Return a pod with more labels and annotations, which replace any of its own that have their keys."""
    own = pod.metadata
    keys = {"labels": {**own.labels, **labels}, "annotations": {**own.annotations, **annotations}}
    return pod.model_copy(update={"metadata": own.model_copy(update=keys)})


def with_spec(pod: PodObject, **fields: object) -> PodObject:
    """Return a pod with other values in some fields of its spec."""
    return pod.model_copy(update={"spec": pod.spec.model_copy(update=fields)})
