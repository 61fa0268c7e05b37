"""Name the parts of a manifest that its author meant to count, but that placement would ignore."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from typing import get_args, get_origin

from pydantic.alias_generators import to_camel

from ..errors import InputError
from ..files.documents import Document, Json
from ..files.kinds import API_VERSIONS, KINDS, VOLCANO_JOB, is_another_projects
from ..files.schema import Schema
from .controllers import TEMPLATES, PyTorchJobSpec
from .job_sets import JobSetSpec
from .kuberay import RayClusterSpec, RayJobSpec
from .pod_groups import PodGroupSpec
from .raw import part_of
from .schemas import Container, Metadata, PodObject, PodSpec, ResourceSpec
from .spelling import nearest
from .templates import JobSpec, Replicas
from .train_jobs import RUNTIME_KINDS, RuntimeSpec, TrainJobSpec
from .volcano import VolcanoJobSpec

_MIN_SIMILARITY = 0.85  # no other field of Kubernetes' own comes this close to one that we read
_MAX_NAME_LENGTH = 40
_MAX_KEYS = 100  # how many keys of one mapping are checked
_MAX_WARNINGS = 20
_SPECS: Mapping[str, type[Schema]] = {
    "Job": JobSpec,
    "Deployment": Replicas,
    "ReplicaSet": Replicas,
    "StatefulSet": Replicas,
    "RayJob": RayJobSpec,
    "RayCluster": RayClusterSpec,
    "PyTorchJob": PyTorchJobSpec,
    "JobSet": JobSetSpec,
    "TrainJob": TrainJobSpec,
    VOLCANO_JOB: VolcanoJobSpec,
    "PodGroup": PodGroupSpec,
    **dict.fromkeys(RUNTIME_KINDS, RuntimeSpec),
}
# These fields of Volcano's PodGroup and Job say where or in what parts a gang may start.
_UNCHECKED_FIELDS = ("subGroupPolicy", "networkTopology")


def check_manifests(documents: Sequence[Document], warn: Callable[[str], None]) -> None:
    """Raise InputError for a wrong `apiVersion`, and warn once of each kind and field that is ignored."""
    for document in filter(_is_unread_version, documents):
        if not is_another_projects(document.api_version, document.written_kind):
            raise InputError(f"{document.where}: apiVersion: unknown: {_versions_read(document)}")
    _warn_once_of_each(documents, warn)


def warn_of_cluster_file(documents: Iterable[Document], warn: Callable[[str], None]) -> None:
    """Warn once of each kind with an `apiVersion` that is not read, and each ignored field of a PodGroup."""
    checked = (each for each in documents if each.kind == "PodGroup" or _is_unread_version(each))
    _warn_once_of_each(checked, warn)


def _warn_once_of_each(documents: Iterable[Document], warn: Callable[[str], None]) -> None:
    document_by_warning = {text: document for document in documents for text in _warnings(document)}
    for text, document in islice(document_by_warning.items(), _MAX_WARNINGS):
        warn(f"{document.where}: {text}")


def _is_unread_version(document: Document) -> bool:
    return document.kind not in TEMPLATES and document.kind != document.written_kind


def _versions_read(document: Document) -> str:
    return f"rlsched reads the {document.written_kind} of {' or '.join(API_VERSIONS[document.written_kind])}"


def _ignored_version_warning(document: Document) -> str:
    return f"the kind {document.kind} is ignored: {_versions_read(document)}"


def _warnings(document: Document) -> Iterator[str]:
    """Yield a warning for each misspelt field or kind, and for a kind whose pods rlsched cannot place."""
    if document.kind in _SPECS:
        yield from _misspelt_fields_within(_SPECS[document.kind], document.body.get("spec"))
    if document.kind in ("PodGroup", VOLCANO_JOB):
        yield from _unchecked_fields(part_of(document.body, "spec"))
    if document.kind in TEMPLATES or document.kind in RUNTIME_KINDS:
        for template in _templates(document.body):
            spec = template["spec"]
            yield from _misspelt_fields_of(Metadata, template.get("metadata"))
            yield from _misspelt_fields_of(PodSpec, spec)
            for container in spec["containers"]:
                yield from _misspelt_fields_of(Container, container)
    elif _is_unread_version(document):
        yield _ignored_version_warning(document)
    elif document.kind not in KINDS:
        kind = document.kind[:_MAX_NAME_LENGTH]
        if meant := nearest(kind, KINDS, _MIN_SIMILARITY):
            yield f"the kind {kind} is unknown, and is ignored: did you mean {meant}?"
        elif (
            kind.endswith("Job") or any(_templates(document.body)) or _names_image(document.body.get("spec"))
        ):
            yield f"pods of the kind {kind} are not placed: give them as Pods or Jobs"


def _unchecked_fields(spec: Json) -> Iterator[str]:
    """Name the rules for a gang that placement does not model."""
    yield from _misspelt_fields(spec, _UNCHECKED_FIELDS)
    for name in _UNCHECKED_FIELDS:
        if spec.get(name):
            yield f"the field {name} is not checked: rlsched may place the gang against it"


def _misspelt_fields_within(annotation: object, value: object) -> Iterator[str]:
    """Check a value against its type, down to pod templates and resources, which are checked apart."""
    if isinstance(annotation, type) and issubclass(annotation, Schema):
        if annotation in (PodObject, ResourceSpec) or not isinstance(value, dict):
            return
        yield from _misspelt_fields_of(annotation, value)
        for name, field in annotation.model_fields.items():
            yield from _misspelt_fields_within(field.annotation, value.get(to_camel(name), value.get(name)))
        return
    items = [value]  # A union has one value, which may be of any of its types.
    if get_origin(annotation) is tuple and isinstance(value, list):
        items = value
    elif get_origin(annotation) is dict and isinstance(value, dict):
        items = list(value.values())
    for argument in get_args(annotation):
        for item in items:
            yield from _misspelt_fields_within(argument, item)


def _names_image(value: object) -> bool:
    """Return whether a value names a container's image at any depth, as a workload's spec does."""
    if isinstance(value, dict):
        return isinstance(value.get("image"), str) or any(map(_names_image, value.values()))
    return isinstance(value, list) and any(map(_names_image, value))


def _templates(value: object) -> Iterator[Json]:
    """Yield everything shaped like a pod template, at any depth."""
    if isinstance(value, list):
        for item in value:
            yield from _templates(item)
    elif isinstance(value, dict):
        spec = value.get("spec")
        if isinstance(spec, dict) and isinstance(spec.get("containers"), list):
            yield value
        else:
            for item in value.values():
                yield from _templates(item)


def _misspelt_fields_of(schema: type[Schema], mapping: object) -> Iterator[str]:
    # A Schema accepts the snake_case name of each field too.
    return _misspelt_fields(mapping, _camel_case_fields(schema), also_accepted=schema.model_fields)


def _misspelt_fields(
    mapping: object, known: tuple[str, ...], also_accepted: Collection[str] = ()
) -> Iterator[str]:
    if not isinstance(mapping, dict):
        return
    for key in islice(mapping, _MAX_KEYS):
        name = str(key)[:_MAX_NAME_LENGTH]
        if name in known or name in also_accepted:
            continue
        if meant := nearest(name, known, _MIN_SIMILARITY):
            yield f"the field {name} is unknown and has no effect: did you mean {meant}?"


@cache
def _camel_case_fields(schema: type[Schema]) -> tuple[str, ...]:
    return tuple(map(to_camel, schema.model_fields))
