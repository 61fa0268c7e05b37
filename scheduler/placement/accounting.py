"""Work out what a pod counts as: its profile, floor and weight, and the CPUs and memory that it takes."""

import math
from collections.abc import Mapping

from rlsched.common.api.job_profile import threads_set_by
from rlsched.common.objects.annotations import MANAGED
from rlsched.common.objects.values import (
    Gpus,
    NamespacedName,
    Node,
    ObjectKey,
    Pod,
    PodGroup,
)
from rlsched.predictor.correction.table import Corrections, ProfileKey, profile_key
from rlsched.predictor.sharing.correction import NO_CORRECTION, Correction
from rlsched.predictor.sharing.profile_summary import ProfileSummary, is_far_more

from .pod_info import DEFAULT_FLOOR, PodInfo, job_and_cache_key
from .settings import Settings
from .usage import PodUsage

_UNOBSERVED = PodUsage(cores=None, gpu_memory_bytes=0)


class PodAccounting:
    """PodAccounting is the part of a Cluster that describes one pod, whichever others are on its node."""

    def __init__(self, settings: Settings, *, requests_are_weights: bool) -> None:
        self.settings = settings
        self.profiles: dict[NamespacedName, ProfileSummary | str] = {}  # Text says why one cannot be used.
        self.pod_groups: dict[NamespacedName, PodGroup] = {}
        self.namespace_labels: dict[str, Mapping[str, str]] = {}
        self.requests_are_weights = requests_are_weights
        self.corrections = Corrections()
        self._pod_profiles: dict[ObjectKey, ProfileSummary] = {}

    def profile_of(self, pod: Pod) -> ProfileSummary | None:
        """Return the pod's profile, if it has one that can be used."""
        if self._pod_profiles and pod.key in self._pod_profiles:
            return self._pod_profiles[pod.key]
        name = pod.profile
        profile = self.profiles.get(name) if name else None
        return profile if isinstance(profile, ProfileSummary) else None

    def counts_as_busy(self, pod: Pod) -> bool:
        """Return whether the pod lacks a profile that it names, or is a managed job that is not yet known."""
        if pod.profile_name is None:
            own_label = pod.labels.get(MANAGED)
            is_managed = own_label == "true" or (own_label != "false" and self._is_managed(pod.namespace))
            if not (pod.fingerprint and pod.will_end and is_managed):
                return False
        return self.profile_of(pod) is None

    def is_placed_by_use(self, pod: Pod) -> bool:
        """Return whether the pod has a profile or counts as busy. Any other goes by its requests."""
        return self.profile_of(pod) is not None or self.counts_as_busy(pod)

    def _is_managed(self, namespace: str) -> bool:
        labels = self.namespace_labels.get(namespace)
        return labels is not None and labels.get(MANAGED) == "true"

    def why_no_profile(self, pod: Pod) -> str | None:
        """Say why the profile that a pod names cannot be used. Return None if it can, or if it names none."""
        if pod.profile is None or pod.profile_name is None or self.profile_of(pod):
            return None
        cause = self.profiles.get(pod.profile)
        state = f"cannot be used ({cause})" if cause else "was not found"
        return f"JobProfile {pod.namespace}/{pod.profile_name} {state}, so the pod counts as busy"

    def floor_of(self, pod: Pod) -> float:
        """Return the lowest retention that the pod accepts, within its namespace's cap."""
        return self._floor(pod, self.profile_of(pod))

    def gang_size_of(self, pod: Pod) -> int | None:
        """Return the size that the pod gives for its gang, or else the size of the gang's PodGroup."""
        if pod.gang_size:
            return pod.gang_size
        gang = pod.gang
        group = self.pod_groups.get(gang) if gang else None
        return group.size if group else None

    def topology_key_of(self, pod: Pod) -> str | None:
        """Return the node label in which the pod's PodGroup wants all its members' nodes to agree."""
        group = self.pod_groups.get(NamespacedName(pod.namespace, pod.pod_group_name or ""))
        return group.topology_key if group else None

    def weight_of(self, pod: Pod) -> float:
        """Return the pod's weight in the yield. A daemon has none, and a whole gang counts as one job."""
        if not pod.is_workload:
            return 0.0
        size = self.gang_size_of(pod) if pod.gang_name else None
        return 1 / (size or 1)

    def memory_bytes_of(self, pod: Pod) -> int:
        """Return the larger of the pod's memory request and its profiled peak."""
        return _memory_bytes(pod, self.profile_of(pod))

    def gpu_memory_bytes_of(self, pod: Pod, gpus: Gpus | None = None) -> int:
        """Return the most of what the pod declares, its profile needs, and it reserves on `gpus`."""
        profile = self.profile_of(pod)
        profiled_bytes = profile.gpu.memory_bytes if profile and profile.gpu else 0
        # Under MPS, a process sees only its own share.
        card_bytes = (gpus.memory_bytes or 0) if gpus and not gpus.equal_shares else 0
        return max(
            pod.gpu_memory_bytes or 0, profiled_bytes, int(self.gpu_reserved_share_of(pod) * card_bytes)
        )

    def gpu_reserved_share_of(self, pod: Pod) -> float:
        """Return the share of any GPU's memory that the pod takes at its start, as JAX does."""
        if pod.gpu_reserved_share is not None:
            return pod.gpu_reserved_share
        profile = self.profile_of(pod)
        return (profile.gpu.reserved_share or 0.0) if profile and profile.gpu else 0.0

    def observed_speed(self, pod: Pod, node: Node) -> float:
        """Return how fast a profiled pod runs alone on a node, over its speed on middling hardware."""
        profile = self.profile_of(pod)
        if profile is None:
            return 1.0
        return self.corrections.speed(node.processor.node_type, _profile_key(pod, profile, node))

    def pod_info(self, pod: Pod, node: Node, usage: PodUsage | None = None) -> PodInfo:
        """Describe a pod on a node. One that has no profile counts by its `usage`, or else its requests."""
        usage = usage or _UNOBSERVED
        profile = self.profile_of(pod)
        floor = self._floor(pod, profile)
        weight = self.weight_of(pod)
        cgroup_share = pod.request_cores if self.requests_are_weights else 1.0
        gpu_replicas = pod.requests.get(node.gpus.resource, 0) if node.gpus else 0
        gpu_memory_bytes = 0
        if gpu_replicas or (node.other_gpus and pod.wants_gpu):
            gpus = next(filter(None, map(node.gpus_of, pod.requests)), None)
            gpu_memory_bytes = max(self.gpu_memory_bytes_of(pod, gpus), usage.gpu_memory_bytes)
        exclusive_cpus = pod.whole_cpus if node.processor.has_static_cpu_manager else 0
        correction = self.correction_of(pod, profile, node)
        # An automatic profile may have been taken before its job got going.
        is_beyond_profile = profile and pod.fingerprint and is_far_more(usage.cores or 0.0, profile.cores)
        if profile and not is_beyond_profile:
            threads = threads_set_by(pod.thread_environment) if pod.thread_environment else None
            shared = job_and_cache_key(
                profile,
                cgroup_share,
                pod.limit_cores,
                threads,
                None,
                floor,
                weight,
                gpu_replicas,
                exclusive_cpus,
                correction,
            )
        else:
            cores = usage.cores
            # What it was seen to use may only show that it is starting, or starved.
            if self.counts_as_busy(pod):
                cores = min(max(1.0, pod.request_cores, cores or 0.0), pod.limit_cores or math.inf)
            shared = job_and_cache_key(
                None, cgroup_share, None, None, cores, floor, weight, gpu_replicas, exclusive_cpus, correction
            )
        job, cache_key = shared
        memory_bytes = _memory_bytes(pod, profile)
        return PodInfo(
            pod, profile, job, cache_key, floor, weight, memory_bytes, gpu_replicas, gpu_memory_bytes
        )

    def correction_of(self, pod: Pod, profile: ProfileSummary | None, node: Node) -> Correction:
        """Return the correction for a pod, which has this profile, on a node."""
        node_type = node.processor.node_type
        if node_type not in self.corrections.by_type:
            return NO_CORRECTION
        own = self.corrections.of(node_type, _profile_key(pod, profile, node), profile)
        # What a running pod has printed must not keep others off a node, unless other jobs bear it out.
        return own.within_reason(self.corrections.by_type[node_type].default) if pod.node_name else own

    def _floor(self, pod: Pod, profile: ProfileSummary | None) -> float:
        floor = pod.min_retention
        if floor is None:
            # A floor that nobody asked for could keep a large gang from ever starting.
            is_unasked_member = pod.fingerprint and pod.gang_name
            floor = DEFAULT_FLOOR if (profile or self.counts_as_busy(pod)) and not is_unasked_member else 0.0
        return min(floor, self.settings.highest_floor(pod.namespace))


def _profile_key(pod: Pod, profile: ProfileSummary | None, node: Node) -> ProfileKey:
    gpu_model = node.gpus.model if node.gpus else ""
    threads = threads_set_by(pod.thread_environment) if pod.thread_environment else None
    return profile_key("/".join(pod.profile or ()), profile, gpu_model, threads, pod.limit_cores)


def _memory_bytes(pod: Pod, profile: ProfileSummary | None) -> int:
    return max(pod.requests.get("memory", 0), profile.peak_memory_bytes if profile else 0)
