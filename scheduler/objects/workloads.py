"""Expand Pods, Jobs, Deployments and their like into the pods that they would start."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice

from rlsched.profiler.errors import InputError
from rlsched.profiler.files import Document

from .resources import resource_problem
from .shapes import Metadata, PodObject, WorkloadObject

MAX_PODS = 10_000
WORKLOAD_KINDS = ("Pod", "Job", "Deployment", "ReplicaSet", "StatefulSet")
# These start pods too, so passing over them in silence would mislead.
_UNSUPPORTED_KINDS = (
    "CronJob",
    "DaemonSet",
    "JobSet",
    "MPIJob",
    "PyTorchJob",
    "RayCluster",
    "RayJob",
    "TFJob",
)


@dataclass(frozen=True)
class Workload:
    """Pods that differ only in name."""

    template: PodObject
    namespace: str
    pod_names: tuple[str, ...]
    where: str  # how a message names the template, ready for a field to follow
    notes: tuple[str, ...]


def read_workloads(documents: Sequence[Document]) -> list[Workload]:
    parsed = [(d, *_parse(d)) for d in documents if d.kind in WORKLOAD_KINDS]
    # `kubectl get all` lists a Deployment, its ReplicaSet and its pods. Only the pods are counted.
    owners = {(o.kind, m.namespace, o.name) for _, m, _, _ in parsed for o in m.owner_references}
    taken: set[tuple[str, str]] = set()
    for document, metadata, _, _ in parsed:
        if document.kind == "Pod" and metadata.name:
            if (key := (metadata.namespace or "default", metadata.name)) in taken:
                raise InputError(f"{document.where}: metadata.name: another pod in {key[0]} has this name")
            taken.add(key)

    workloads, total = [], 0
    for document, metadata, template, replicas in parsed:
        if (document.kind, metadata.namespace, metadata.name) in owners:
            continue
        if (total := total + replicas) > MAX_PODS:
            raise InputError(f"{document.where}: the input comes to more than the limit of {MAX_PODS:,} pods")
        namespace = metadata.namespace or "default"
        if document.kind == "Pod" and metadata.name:
            names: tuple[str, ...] = (metadata.name,)
        else:
            prefix = f"{metadata.name}-" if metadata.name else metadata.generate_name
            names = tuple(islice(_free_names(namespace, prefix, taken), replicas))
        where = f"{document.where}: " + ("" if document.kind == "Pod" else "spec.template.")
        if problem := resource_problem(template.spec):
            raise InputError(f"{where}spec.{problem}")
        notes = tuple(
            f"the annotation {key} has no effect on a {document.kind}: it belongs in spec.template.metadata"
            for key in metadata.annotations
            if key.startswith("rlsched.io/") and key not in template.metadata.annotations
        )
        workloads.append(Workload(template, namespace, names, where, notes))
    return workloads


def passed_over(documents: Sequence[Document]) -> list[str]:
    """A warning for each kind that would start pods, but cannot be expanded."""
    kinds = sorted({document.kind for document in documents}.intersection(_UNSUPPORTED_KINDS))
    return [f"pods of the kind {kind} are not placed: give them as Pods or Jobs" for kind in kinds]


def _parse(document: Document) -> tuple[Metadata, PodObject, int]:
    if document.kind == "Pod":
        template = PodObject.parse(document.body, document.where)
        metadata, replicas = template.metadata, 1
    else:
        workload = WorkloadObject.parse(document.body, document.where)
        metadata, spec, template = workload.metadata, workload.spec, workload.spec.template
        at_once = spec.parallelism if spec.completions is None else min(spec.parallelism, spec.completions)
        replicas = at_once if document.kind == "Job" else spec.replicas
    if not metadata.name and not metadata.generate_name:
        raise InputError(f"{document.where}: metadata.name: missing")
    return metadata, template, replicas


def _free_names(namespace: str, prefix: str, taken: set[tuple[str, str]]) -> Iterator[str]:
    for index in count():
        if (key := (namespace, f"{prefix}{index}")) not in taken:
            taken.add(key)
            yield key[1]
