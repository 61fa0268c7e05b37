"""The parts of Kubernetes' own schemas that rlsched reads. Other fields are passed over."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field

from rlsched.profiler.schema import Schema

from .quantity import Quantity


def _as_text(value: object) -> object:
    """YAML makes numbers and booleans of unquoted text, such as `min-retention: 0.8`."""
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value) if isinstance(value, int | float) else value


Text = Annotated[str, BeforeValidator(_as_text)]
TextMap = Annotated[dict[str, Text], Field(default_factory=dict)]
Quantities = Annotated[dict[str, Quantity], Field(default_factory=dict)]
Effect = Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]


class Owner(Schema):
    kind: str = ""
    name: str = ""


class Metadata(Schema):
    name: Text = ""
    generate_name: str = ""
    namespace: Text = ""
    uid: str = ""
    labels: TextMap
    annotations: TextMap
    owner_references: tuple[Owner, ...] = ()


def _no_metadata() -> Metadata:
    return Metadata.model_validate({})


class ResourceSpec(Schema):
    model_config = ConfigDict(extra="allow")  # kept, so that a misspelt key in a manifest can be named

    requests: Quantities
    limits: Quantities


class Variable(Schema):
    name: str
    value: Text = ""
    value_from: dict[str, Any] | None = None


class Port(Schema):
    host_port: int = 0


class Container(Schema):
    name: Text = ""
    command: tuple[Text, ...] = ()
    args: tuple[Text, ...] = ()
    working_dir: str | None = None
    env: tuple[Variable, ...] = ()
    ports: tuple[Port, ...] = ()
    resources: ResourceSpec | None = None
    restart_policy: str = ""


class TolerationSpec(Schema):
    key: str = ""
    operator: Literal["", "Equal", "Exists", "Gt", "Lt"] = ""
    value: Text = ""
    effect: Literal[""] | Effect = ""


class Expression(Schema):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: tuple[Text, ...] = ()


class SelectorTerm(Schema):
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()


class NodeSelector(Schema):
    node_selector_terms: tuple[SelectorTerm, ...]


class Preference(Schema):
    weight: Annotated[int, Field(ge=1, le=100)]
    preference: SelectorTerm = SelectorTerm()


class NodeAffinity(Schema):
    required_during_scheduling_ignored_during_execution: NodeSelector | None = None
    preferred_during_scheduling_ignored_during_execution: tuple[Preference, ...] = ()


class PodAffinity(Schema):
    required_during_scheduling_ignored_during_execution: tuple[Any, ...] = ()
    preferred_during_scheduling_ignored_during_execution: tuple[Any, ...] = ()


class Affinity(Schema):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class Spread(Schema):
    when_unsatisfiable: str = ""


class PodSpec(Schema):
    containers: Annotated[tuple[Container, ...], Field(min_length=1)]
    init_containers: tuple[Container, ...] = ()
    resources: ResourceSpec | None = None
    overhead: Quantities
    node_name: Text = ""
    node_selector: TextMap
    affinity: Affinity = Affinity()
    tolerations: tuple[TolerationSpec, ...] = ()
    topology_spread_constraints: tuple[Spread, ...] = ()
    volumes: tuple[dict[str, Any], ...] = ()


class ContainerStatus(Schema):
    name: str = ""
    resources: ResourceSpec | None = None
    allocated_resources: Quantities


class Condition(Schema):
    type: str = ""
    reason: str = ""


class PodStatus(Schema):
    phase: str = ""
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()


class PodObject(Schema):
    metadata: Metadata = Field(default_factory=_no_metadata)
    spec: PodSpec
    status: PodStatus = PodStatus()


class WorkloadSpec(Schema):
    template: PodObject
    replicas: Annotated[int, Field(ge=0, strict=True)] = 1
    parallelism: Annotated[int, Field(ge=0, strict=True)] = 1
    completions: Annotated[int, Field(ge=0, strict=True)] | None = None


class WorkloadObject(Schema):
    metadata: Metadata
    spec: WorkloadSpec


class TaintSpec(Schema):
    key: str
    value: Text = ""
    effect: Effect


class NodeSpec(Schema):
    taints: tuple[TaintSpec, ...] = ()
    unschedulable: bool = False


class NodeStatus(Schema):
    allocatable: Quantities
    capacity: Quantities


class NodeObject(Schema):
    metadata: Metadata
    spec: NodeSpec = NodeSpec()
    status: NodeStatus | None = None
