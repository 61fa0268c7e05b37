"""List the kinds of object that start pods, and find the pod templates of the plainer ones."""

from collections.abc import Callable, Iterator, Mapping
from typing import Annotated

from pydantic import Field

from ..files.kinds import VOLCANO_JOB
from ..files.schema import Schema
from .job_sets import job_set_templates
from .kuberay import ray_cluster_templates, ray_job_templates
from .membership import (
    JOB,
    KUBEFLOW_JOB,
    KUBEFLOW_REPLICA_TYPE,
    KUEUE_GROUP,
    KUEUE_GROUP_SIZE,
    MAX_GANG_SIZE,
)
from .schemas import Metadata, OwnerReference, PodObject, SchedulingGroup
from .templates import JobSpec, Parent, Replicas, Template, with_keys, with_spec
from .train_jobs import train_job_templates
from .values import PodGroup
from .volcano import volcano_job_templates

_KUEUE_QUEUE = "kueue.x-k8s.io/queue-name"


class WithMetadata(Schema):
    """This parses only the metadata of an object of any kind."""

    metadata: Metadata


class PyTorchJobSpec(Schema):
    """This is the spec of a Kubeflow PyTorchJob."""

    pytorch_replica_specs: Annotated[dict[str, Replicas], Field(min_length=1)]


def _pod(parent: Parent) -> Iterator[Template]:
    yield Template(PodObject.parse(parent.document.body, parent.document.where), replicas=1, path="")


def _replicas(parent: Parent) -> Iterator[Template]:
    spec = parent.spec(Replicas)
    yield Template(spec.template, spec.replicas, "spec.template.")


def _stateful_set(parent: Parent) -> Iterator[Template]:
    """Give the pods their owner and, if the StatefulSet is in one of Kueue's queues, Kueue's pod group."""
    spec = parent.spec(Replicas)
    owner = OwnerReference(api_version="apps/v1", kind="StatefulSet", name=parent.name, controller=True)
    metadata = spec.template.metadata.model_copy(update={"owner_references": (owner,)})
    pod = spec.template.model_copy(update={"metadata": metadata})
    if parent.metadata.labels.get(_KUEUE_QUEUE) and 0 < spec.replicas <= MAX_GANG_SIZE:
        group = f"StatefulSet/{parent.name}"
        pod = with_keys(pod, {KUEUE_GROUP: group}, {KUEUE_GROUP_SIZE: str(spec.replicas)})
    yield Template(pod, spec.replicas, "spec.template.")


def _job(parent: Parent) -> Iterator[Template]:
    spec = parent.spec(JobSpec)
    template = Template(spec.template, spec.at_once, "spec.template.", labels={JOB: parent.name}, job=spec)
    gang = spec.scheduling.scheduling_policy.gang
    topology_key = spec.scheduling.scheduling_constraints.topology_key
    if (gang is not None or topology_key) and not spec.template.spec.scheduling_group.pod_group_name:
        name = f"Job/{parent.name}"
        pod = with_spec(spec.template, scheduling_group=SchedulingGroup(pod_group_name=name))
        size = 1 if gang is None else gang.min_count or max(1, spec.at_once)
        group = PodGroup(size, topology_key=topology_key)
        template = template._replace(pod=pod, pod_groups={name: group})
    yield template


def _pytorch_job(parent: Parent) -> Iterator[Template]:
    for kind, spec in parent.spec(PyTorchJobSpec).pytorch_replica_specs.items():
        yield Template(
            spec.template,
            replicas=spec.replicas,
            path=f"spec.pytorchReplicaSpecs.{kind}.template.",
            infix=f"{kind.lower()}-",
            labels={KUBEFLOW_JOB: parent.name, KUBEFLOW_REPLICA_TYPE: kind.lower()},
            gang=parent.name,
        )


# For each `Document.kind` that starts pods, this gives the function that finds its templates.
TEMPLATES: Mapping[str, Callable[[Parent], Iterator[Template]]] = {
    "Pod": _pod,
    "Job": _job,
    "Deployment": _replicas,
    "ReplicaSet": _replicas,
    "StatefulSet": _stateful_set,
    "RayJob": ray_job_templates,
    "RayCluster": ray_cluster_templates,
    "PyTorchJob": _pytorch_job,
    "JobSet": job_set_templates,
    "TrainJob": train_job_templates,
    VOLCANO_JOB: volcano_job_templates,
}
