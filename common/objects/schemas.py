"""Declare the parts of Kubernetes' own schemas that rlsched reads. All other fields are ignored."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field

from ..files.schema import Schema, without_nulls
from .quantity import Quantity


def _as_text(value: object) -> object:
    """Undo YAML's reading of unquoted text, such as `min-retention: 0.8`, as a number or a boolean."""
    if isinstance(value, bool):
        return str(value).lower()
    if value is None:
        return ""
    return str(value) if isinstance(value, int | float) else value


def seconds_of(time: datetime) -> float:
    """Return a time in seconds since 1970. A time with no zone is in UTC."""
    if time.tzinfo is None:
        time = time.replace(tzinfo=UTC)
    return time.timestamp()


Text = Annotated[str, BeforeValidator(_as_text)]
TextMap = Annotated[dict[str, Text], Field(default_factory=dict)]
Quantities = Annotated[dict[str, Quantity], BeforeValidator(without_nulls), Field(default_factory=dict)]
Effect = Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]


class OwnerReference(Schema):
    """This parses a Kubernetes OwnerReference."""

    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Metadata(Schema):
    """This parses a Kubernetes ObjectMeta."""

    name: Text = ""
    generate_name: str = ""
    namespace: Text = ""
    uid: str = ""
    resource_version: Text = ""
    labels: TextMap
    annotations: TextMap
    owner_references: tuple[OwnerReference, ...] = ()
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None


def empty_metadata() -> Metadata:
    """Return the metadata of a template that gives none."""
    return Metadata.model_validate({})


class ResourceSpec(Schema):
    """This parses a Kubernetes ResourceRequirements."""

    model_config = ConfigDict(extra="allow")  # so that a misspelt key in a manifest can be named

    requests: Quantities
    limits: Quantities


class Variable(Schema):
    """This parses a Kubernetes EnvVar."""

    name: str
    value: Text = ""
    value_from: dict[str, Any] | None = None


class ContainerPort(Schema):
    """This parses a Kubernetes ContainerPort."""

    host_port: int = 0
    container_port: int = 0
    protocol: str = ""
    host_ip: str = Field("", alias="hostIP")


class Container(Schema):
    """This parses a Kubernetes Container."""

    name: Text = ""
    image: Text = ""
    command: tuple[Text, ...] = ()
    args: tuple[Text, ...] = ()
    working_dir: str | None = None
    env: tuple[Variable, ...] = ()
    env_from: tuple[dict[str, Any], ...] = ()
    ports: tuple[ContainerPort, ...] = ()
    resources: ResourceSpec | None = None
    restart_policy: str = ""


class TolerationSpec(Schema):
    """This parses a Kubernetes Toleration."""

    key: str = ""
    operator: Literal["", "Equal", "Exists", "Gt", "Lt"] = ""
    value: Text = ""
    effect: Literal[""] | Effect = ""


class Expression(Schema):
    """This parses a Kubernetes NodeSelectorRequirement or LabelSelectorRequirement."""

    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: tuple[Text, ...] = ()


class SelectorTerm(Schema):
    """This parses a Kubernetes NodeSelectorTerm."""

    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()


class NodeSelector(Schema):
    """This parses a Kubernetes NodeSelector."""

    node_selector_terms: tuple[SelectorTerm, ...]


class PreferredSchedulingTerm(Schema):
    """This parses a Kubernetes PreferredSchedulingTerm."""

    weight: Annotated[int, Field(ge=1, le=100)]
    preference: SelectorTerm = SelectorTerm()


class NodeAffinity(Schema):
    """This parses a Kubernetes NodeAffinity."""

    required_during_scheduling_ignored_during_execution: NodeSelector | None = None
    preferred_during_scheduling_ignored_during_execution: tuple[PreferredSchedulingTerm, ...] = ()


class LabelSelector(Schema):
    """This parses a Kubernetes LabelSelector."""

    match_labels: TextMap
    match_expressions: tuple[Expression, ...] = ()


class PodAffinityTerm(Schema):
    """This parses a Kubernetes PodAffinityTerm."""

    topology_key: str = ""
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()
    namespaces: tuple[Text, ...] = ()
    namespace_selector: LabelSelector | None = None


class PodAffinity(Schema):
    """This parses a Kubernetes PodAffinity or PodAntiAffinity."""

    required_during_scheduling_ignored_during_execution: tuple[PodAffinityTerm, ...] = ()
    preferred_during_scheduling_ignored_during_execution: tuple[Any, ...] = ()


class Affinity(Schema):
    """This parses a Kubernetes Affinity."""

    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class TopologySpreadConstraint(Schema):
    """This parses a Kubernetes TopologySpreadConstraint."""

    topology_key: str = ""
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    max_skew: int = 1
    min_domains: int = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"
    when_unsatisfiable: str = ""


class PodResourceClaim(Schema):
    """This parses a Kubernetes PodResourceClaim or PodResourceClaimStatus."""

    resource_claim_name: str = ""


class SchedulingGroup(Schema):
    """This parses a Kubernetes PodSchedulingGroup."""

    pod_group_name: Text = ""


class PodSpec(Schema):
    """This parses a Kubernetes PodSpec."""

    containers: Annotated[tuple[Container, ...], Field(min_length=1)]
    init_containers: tuple[Container, ...] = ()
    resources: ResourceSpec | None = None
    overhead: Quantities
    node_name: Text = ""
    node_selector: TextMap
    affinity: Affinity = Affinity()
    tolerations: tuple[TolerationSpec, ...] = ()
    topology_spread_constraints: tuple[TopologySpreadConstraint, ...] = ()
    volumes: tuple[dict[str, Any], ...] = ()
    resource_claims: tuple[PodResourceClaim, ...] = ()
    host_network: bool = False
    restart_policy: str = ""
    scheduler_name: str = ""
    scheduling_gates: tuple[Any, ...] = ()
    scheduling_group: SchedulingGroup = SchedulingGroup()
    workload_ref: dict[str, Any] | None = None  # Only Kubernetes 1.35 has this.
    priority: int = 0
    preemption_policy: str = ""
    active_deadline_seconds: Annotated[int, Field(ge=1, le=10**10)] | None = None


class ContainerStateRunning(Schema):
    """This parses a Kubernetes ContainerStateRunning."""

    started_at: datetime | None = None


class ContainerState(Schema):
    """This parses a Kubernetes ContainerState."""

    running: ContainerStateRunning | None = None


class ContainerStatus(Schema):
    """This parses a Kubernetes ContainerStatus."""

    name: str = ""
    image_id: str = Field("", alias="imageID")
    state: ContainerState = ContainerState()
    resources: ResourceSpec | None = None
    allocated_resources: Quantities


class PodCondition(Schema):
    """This parses a Kubernetes PodCondition."""

    type: str = ""
    reason: str = ""
    message: str = ""


class PodStatus(Schema):
    """This parses a Kubernetes PodStatus."""

    phase: str = ""
    nominated_node_name: str = ""
    conditions: tuple[PodCondition, ...] = ()
    resource_claim_statuses: tuple[PodResourceClaim, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()


class PodObject(Schema):
    """This parses a Kubernetes Pod or PodTemplateSpec."""

    metadata: Metadata = Field(default_factory=empty_metadata)
    spec: PodSpec
    status: PodStatus = PodStatus()


class TaintSpec(Schema):
    """This parses a Kubernetes Taint."""

    key: str
    value: Text = ""
    effect: Effect


class NodeSpec(Schema):
    """This parses a Kubernetes NodeSpec."""

    taints: tuple[TaintSpec, ...] = ()
    unschedulable: bool = False


class NodeStatus(Schema):
    """This parses a Kubernetes NodeStatus."""

    allocatable: Quantities
    capacity: Quantities


class NodeObject(Schema):
    """This parses a Kubernetes Node."""

    metadata: Metadata
    spec: NodeSpec = NodeSpec()
    status: NodeStatus | None = None
