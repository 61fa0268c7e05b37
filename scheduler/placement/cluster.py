"""A snapshot of a cluster: its nodes, the pods on them, and the profiles."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Self

from rlsched.predictor.mix import Tenant, Traits, threads_set_by
from rlsched.profiler.job_profile import JobProfile

from .values import Identity, Node, Pod

DEFAULT_FLOOR = 0.5


@dataclass(frozen=True)
class KnownProfile:
    traits: Traits
    peak_memory_bytes: int
    thread_environment: Mapping[str, str]

    @classmethod
    def of(cls, profile: JobProfile) -> Self:
        return cls(Traits.of(profile.spec), profile.spec.memory.peak_bytes, profile.spec.threads.environment)


@dataclass(frozen=True)
class Residents:
    """The pods on one node, bound or holding room there."""

    pods: Mapping[Identity, Pod] = field(default_factory=dict)

    @cached_property
    def requested(self) -> Counter[str]:
        total = Counter(pods=len(self.pods))
        for pod in self.pods.values():
            total.update(pod.requests)
        return total


_NOBODY = Residents()
_tenant = lru_cache(maxsize=4096)(Tenant)  # a cluster's pods are of few kinds


@dataclass
class Cluster:
    """Placement only reads this. Its values are frozen, so a shallow copy is a snapshot."""

    nodes: dict[str, Node] = field(default_factory=dict)
    # By namespace and name. Text says why a profile that exists cannot be used.
    profiles: dict[tuple[str, str], KnownProfile | str] = field(default_factory=dict)
    residents: dict[str, Residents] = field(default_factory=dict)

    def copy(self) -> "Cluster":
        return Cluster(dict(self.nodes), dict(self.profiles), dict(self.residents))

    def on(self, node_name: str) -> Residents:
        return self.residents.get(node_name, _NOBODY)

    def seat(self, pod: Pod, node_name: str) -> None:
        self.residents[node_name] = Residents({**self.on(node_name).pods, pod.identity: pod})

    def unseat(self, identity: Identity, node_name: str) -> None:
        if rest := {other: pod for other, pod in self.on(node_name).pods.items() if other != identity}:
            self.residents[node_name] = Residents(rest)
        else:
            self.residents.pop(node_name, None)

    def profile_of(self, pod: Pod) -> KnownProfile | None:
        profile = self.profiles.get((pod.namespace, pod.profile_name or ""))
        return profile if isinstance(profile, KnownProfile) else None

    def why_no_profile(self, pod: Pod) -> str | None:
        """None unless the pod names a profile that cannot be had."""
        if pod.profile_name is None or self.profile_of(pod):
            return None
        cause = self.profiles.get((pod.namespace, pod.profile_name))
        state = f"cannot be used ({cause})" if cause else "was not found"
        return f"JobProfile {pod.namespace}/{pod.profile_name} {state}, so the pod is placed by its requests"

    def floor_of(self, pod: Pod) -> float:
        if pod.min_retention is not None:
            return pod.min_retention
        return DEFAULT_FLOOR if self.profile_of(pod) else 0.0

    def memory_bytes_of(self, pod: Pod) -> int:
        profile = self.profile_of(pod)
        return max(pod.requests.get("memory", 0), profile.peak_memory_bytes if profile else 0)

    def tenant(self, pod: Pod) -> Tenant:
        if profile := self.profile_of(pod):
            return _tenant(
                profile.traits, pod.request_cores, pod.limit_cores, threads_set_by(pod.thread_environment)
            )
        return _tenant(None, pod.request_cores)
