"""The notes that go with a decision, on what a pod's owner may have expected to count and does not."""

from collections.abc import Iterator

from rlsched.common.api.job_profile import JAX_PREALLOCATE, THREAD_VARIABLES, threads_set_by
from rlsched.common.objects.values import GPU, Gpus, Node, Pod
from rlsched.predictor.sharing.correction import NO_CORRECTION
from rlsched.predictor.sharing.profile_summary import ProfileSummary

from .cluster import Cluster
from .pod_info import DEFAULT_FLOOR


def pod_notes(pod: Pod, cluster: Cluster) -> Iterator[str]:
    """Yield the notes on a pod that hold on any node."""
    if profile := cluster.profile_of(pod):
        yield from _thread_notes(pod, profile)
        can_be_set = profile.follows_environment and not threads_set_by(pod.thread_environment)
        if profile.follows_host and profile.may_spin and can_be_set:
            yield "the pod starts a spinning thread for each core, and shares badly: set OMP_NUM_THREADS"
    else:
        yield cluster.why_no_profile(pod) or "the pod has no profile, so it is taken to use its requests"
    floor = cluster.floor_of(pod)
    if pod.min_retention is not None and pod.min_retention > floor:
        yield f"the floor of {pod.min_retention:g} is lowered to {floor:g}, the cap for this namespace"
    if floor > DEFAULT_FLOOR and profile and pod.request_cores < floor * profile.cores:
        yield (
            f"against later pods, a floor above {DEFAULT_FLOOR:g} holds only as far as the pod requests"
            f" what it uses: it requests {pod.request_cores:g} of {profile.cores:.2g} cores"
        )
    yield from pod.notes


def node_notes(pod: Pod, node: Node, cluster: Cluster) -> Iterator[str]:
    """Yield the notes on a pod's use of one node and its GPUs."""
    if cluster.correction_of(pod, cluster.profile_of(pod), node) != NO_CORRECTION:
        yield f"the prediction is corrected by what was observed on nodes of type {node.processor.node_type}"
    for resource, replicas in pod.requests.items():
        if replicas and (gpus := node.gpus_of(resource)):
            yield from node.notes
            if gpus.replicas > 1 and pod.gpu_reserved_share is None and cluster.gpu_reserved_share_of(pod):
                yield f"JAX takes most of the shared GPU's memory at its start: set {JAX_PREALLOCATE}=false"
            yield from _gpu_notes(gpus, replicas, cluster.gpu_memory_bytes_of(pod))


def _gpu_notes(gpus: Gpus, replicas: int, needed_bytes: int) -> Iterator[str]:
    if needed_bytes and gpus.may_be_time_slices:
        yield "no agent or label says whether the node's GPUs are whole or time slices"
    if needed_bytes and gpus.memory_bytes is None:
        yield f"the node has no label {GPU}.memory, so GPU memory was not checked"
    elif needed_bytes and gpus.is_mixed and not gpus.is_measured:
        yield "the node's labels describe only some of its GPUs, so the memory of the others was not checked"
    if gpus.likely_memory_bytes and needed_bytes > gpus.likely_memory_bytes:
        yield (
            f"the pod may not fit: a {gpus.mig_profile} MIG slice has a little less than its name says,"
            " and no label or agent gives the figure"
        )
    if replicas > 1 and gpus.has_gke_plugin:
        if not gpus.equal_shares:
            yield "the GPUs are time-shared, so GKE fails this pod if one container requests more than one"
    elif gpus.replicas > 1 and replicas > 1:
        yield "the GPUs are shared, so the kubelet fails this pod if failRequestsGreaterThanOne is set"
    if gpus.replicas > 1 and not needed_bytes:
        yield "the GPU is shared, and no memory is counted for this pod: give it rlsched.io/gpu-memory"


def _thread_notes(pod: Pod, profile: ProfileSummary) -> Iterator[str]:
    """Yield a note for each thread variable that differs from the profile's in a way that is not modelled."""
    for name in THREAD_VARIABLES:
        profiled = profile.thread_environment.get(name)
        given = pod.thread_environment.get(name)
        differs = (profiled or "").lower() != (given or "").lower()
        is_modelled = given is not None and name != "OMP_WAIT_POLICY" and profile.follows_environment
        has_no_effect = profiled is None and profile.pool == 1
        if differs and not is_modelled and not has_no_effect:
            yield (
                f"{name} was {profiled or 'unset'} in the profile but is {given or 'unset'} in the"
                " pod's spec; the prediction is for the job as it was profiled"
            )
