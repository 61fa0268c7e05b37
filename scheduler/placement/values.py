"""Pods and nodes, reduced to what placement needs."""

from collections.abc import Mapping
from dataclasses import dataclass, field

# As kube-scheduler counts them: `cpu` in thousandths of a core, everything else in whole units.
Resources = Mapping[str, int]
Identity = tuple[str, str, str]  # namespace, name and UID: a pod made again under its old name is another pod


@dataclass(frozen=True)
class Taint:
    key: str
    value: str
    effect: str


@dataclass(frozen=True)
class Toleration:
    key: str
    operator: str
    value: str
    effect: str


@dataclass(frozen=True)
class Requirement:
    key: str
    operator: str
    values: tuple[str, ...]


@dataclass(frozen=True)
class AffinityTerm:
    labels: tuple[Requirement, ...]
    fields: tuple[Requirement, ...]


@dataclass(frozen=True)
class Pod:
    namespace: str
    name: str
    uid: str = ""
    node_name: str | None = None
    requests: Resources = field(default_factory=dict)
    limit_cores: float | None = None
    thread_environment: Mapping[str, str] = field(default_factory=dict)
    profile_name: str | None = None
    min_retention: float | None = None
    node_selector: Mapping[str, str] = field(default_factory=dict)
    required_affinity: tuple[AffinityTerm, ...] | None = None
    preferred_affinity: tuple[tuple[int, AffinityTerm], ...] = ()  # with their weights
    tolerations: tuple[Toleration, ...] = ()
    has_soft_preferences: bool = False
    is_workload: bool = True  # false for DaemonSet and static pods
    finished: bool = False
    problem: str | None = None  # a broken annotation: the pod is not placed, but counts where it runs
    notes: tuple[str, ...] = ()
    left_to_kube_scheduler: tuple[str, ...] = ()

    @property
    def identity(self) -> Identity:
        return self.namespace, self.name, self.uid

    @property
    def request_cores(self) -> float:
        return self.requests.get("cpu", 0) / 1000


@dataclass(frozen=True)
class Node:
    name: str
    cpus: float
    allocatable: Resources
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False
