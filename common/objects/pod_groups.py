"""Read the PodGroups by which Kubernetes, Coscheduling and Volcano give a gang's size and domain."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from ..errors import InputError
from ..files.kinds import API_VERSIONS
from ..files.schema import Schema
from .values import NamespacedName, PodGroup

POD_GROUP_VERSIONS = API_VERSIONS["PodGroup"]
NO_GANG = PodGroup(1)  # This very object stands for a PodGroup whose policy is `basic`, with no constraint.
_Count = Annotated[int, Field(ge=0, strict=True)]


class GangPolicy(Schema):
    """This parses a Kubernetes GangSchedulingPolicy. Only a Job may leave its count out."""

    min_count: Annotated[int, Field(ge=1, strict=True)] | None = None


class SchedulingPolicy(Schema):
    """This parses a Kubernetes PodGroupSchedulingPolicy."""

    basic: dict[str, Any] | None = None
    gang: GangPolicy | None = None


class _TopologyConstraint(Schema):
    key: Annotated[str, Field(min_length=1)]


class SchedulingConstraints(Schema):
    """This parses a Kubernetes PodGroupSchedulingConstraints."""

    topology: Annotated[tuple[_TopologyConstraint, ...], Field(max_length=1)] = ()

    @property
    def topology_key(self) -> str | None:
        return self.topology[0].key if self.topology else None


class PodGroupSpec(Schema):
    """This is the spec of any of the three PodGroups."""

    min_member: _Count = 0
    min_task_member: dict[str, _Count] = Field(default_factory=dict)
    scheduling_policy: SchedulingPolicy | None = None
    scheduling_constraints: SchedulingConstraints = SchedulingConstraints()


class _PodGroupObject(Schema):
    api_version: str = ""
    spec: PodGroupSpec = PodGroupSpec()


def parse_pod_group(body: object, where: str) -> PodGroup:
    """Return the PodGroup for an object's JSON, or raise an InputError that starts with `where`."""
    group = _PodGroupObject.parse(body, where)
    spec = group.spec
    # The items of a list have no version, and then the fields tell.
    is_native = group.api_version.startswith("scheduling.k8s.io/")
    if group.api_version and not is_native and spec.scheduling_policy:
        raise InputError(
            f"{where}: spec.schedulingPolicy: unknown in {group.api_version}: give spec.minMember"
        )
    if not is_native and not spec.scheduling_policy:
        return volcano_pod_group(spec.min_member, spec.min_task_member)
    policy = spec.scheduling_policy or SchedulingPolicy()
    if (policy.basic is None) == (policy.gang is None):
        raise InputError(f"{where}: spec.schedulingPolicy: expected either `gang` or `basic: {{}}`")
    topology_key = spec.scheduling_constraints.topology_key
    if policy.gang is None:
        return PodGroup(1, topology_key=topology_key) if topology_key else NO_GANG
    if policy.gang.min_count is None:
        raise InputError(f"{where}: spec.schedulingPolicy.gang.minCount: missing")
    return PodGroup(policy.gang.min_count, topology_key=topology_key)


def volcano_pod_group(size: int, size_by_task: Mapping[str, int]) -> PodGroup:
    """Return the PodGroup for a size, which is 0 if none was given, and a size for each task.

    As in Volcano, the tasks' sizes do not count if they add up to more than the whole.
    """
    total = sum(size_by_task.values())
    if 0 < size < total:
        return PodGroup(size)
    return PodGroup(max(1, size, total), {task: count for task, count in size_by_task.items() if count})


class PodGroupVersions:
    """PodGroupVersions keeps what each API version says of each PodGroup, so that none undoes another.

    A cluster may serve one object under two versions, and two schedulers' PodGroups may have one name.
    """

    def __init__(self) -> None:
        self._groups: dict[str, dict[NamespacedName, PodGroup]] = {each: {} for each in POD_GROUP_VERSIONS}

    def update(self, api_version: str, name: NamespacedName, group: PodGroup | None) -> PodGroup | None:
        """Record a PodGroup, or with None its absence. Return what the first version that has it says."""
        if group is None:
            self._groups[api_version].pop(name, None)
        else:
            self._groups[api_version][name] = group
        return next((groups[name] for groups in self._groups.values() if name in groups), None)
