"""Make a JobProfile's spec from what an agent has measured, and tell when a stored one needs renewing."""

import math
from importlib.metadata import version

from rlsched.common.api.job_profile import (
    PROGRESS_BAR,
    Cpu,
    Estimation,
    Gpu,
    Machine,
    Measurement,
    Memory,
    ProfileSpec,
    Threads,
    Training,
    threads_set_by,
)
from rlsched.common.api.node_load import NodeLoadSpec, PodAlone
from rlsched.common.formatting import rounded, timestamp
from rlsched.common.objects.schemas import seconds_of
from rlsched.common.objects.values import Node, Pod
from rlsched.predictor.sharing.profile_summary import is_far_more

_VERSION = version("rlsched")
_IMAGE = "imageDigest"
_ALWAYS_RUNNING = 0.85  # Threads that each use this share of a core may be spinning.
_MOST_OF_A_NODE = 0.75  # A projection never goes beyond this share of the memory, or the job might never fit.
_MEMORY_STEP = 1.1
_SPEED_FACTOR = 1.5
_HIGHEST_OVER_ESTIMATE = 1.5  # for what neighbours cost it in caches and shared cores
# A job that was seen for a few seconds may not have shown all its phases, and must not flood the cluster.
_LEAST_CORES_IF_BRIEF = 0.25
_WATCHED = (
    "It was watched as it ran, and not probed, so predictions are less sure than after `rlsched profile`."
)
_NEVER_ALONE = "The job has only been seen beside busy neighbours."
_BRIEF = "The job has only been seen for a few seconds."  # It also marks a profile that any other replaces.


def spec_of(alone: PodAlone, pod: Pod, node: Node, load: NodeLoadSpec) -> ProfileSpec:
    """Return the profile of a pod's job. Of its command and variables, only the thread settings are in it."""
    cores = alone.wanted_cores
    seen_rate = alone.steps_per_s or None
    rate = rounded(min(1e17, seen_rate * max(1, cores / max(0.01, alone.used_cores)))) if seen_rate else None
    if alone.is_brief:
        cores = max(cores, _LEAST_CORES_IF_BRIEF)
    topology = load.topology
    machine = Machine(
        cpus=topology.threads if topology else math.ceil(node.cpus),
        cores=topology.cores if topology else None,
        cpu_model=topology.cpu_model if topology else "unknown",
        memory_bytes=node.allocatable.get("memory", 0),
        architecture=node.labels.get("kubernetes.io/arch", "unknown"),
        kernel="unknown",
    )
    measurement = Measurement(
        taken_at=timestamp(seconds_of(load.observed_at)),
        rlsched_version=_VERSION,
        startup_s=alone.startup_s or 0.0,
        warmup_s=0.0,
        solo_s=alone.duration_s,
        rate_spread=0.0,
        profiler_cores=0.0,
        warnings=(_WATCHED,),
    )
    estimation = Estimation(
        low_steps_per_s=seen_rate,
        high_steps_per_s=rounded(_HIGHEST_OVER_ESTIMATE * rate) if rate else None,
        warnings=(_BRIEF if alone.is_brief else _NEVER_ALONE,),
    )
    projected_bytes = min(alone.projected_memory_bytes or 0, int(_MOST_OF_A_NODE * machine.memory_bytes))
    return ProfileSpec(
        basis="measured" if alone.is_quiet else "estimated",
        steps_per_s=rate,
        cpu=Cpu(cores=cores, queue_wait_cores=0.0),
        threads=_threads(cores, pod, machine),
        memory=Memory(
            peak_bytes=alone.peak_memory_bytes,
            projected_peak_bytes=projected_bytes if projected_bytes > alone.peak_memory_bytes else None,
        ),
        gpu=_gpu(alone, node),
        training=Training(framework=PROGRESS_BAR) if alone.is_from_bar else None,
        software={_IMAGE: alone.image_digest} if alone.image_digest else None,
        machine=machine,
        measurement=measurement if alone.is_quiet else None,
        estimation=None if alone.is_quiet else estimation,
    )


def _threads(cores: float, pod: Pod, machine: Machine) -> Threads:
    """Guess the threads from the CPU time, which is all that a cgroup shows of them."""
    busy = max(1, math.ceil(cores - (1 - _ALWAYS_RUNNING)))
    given = threads_set_by(pod.thread_environment)
    pool = min(busy, given or busy) if cores >= _ALWAYS_RUNNING * busy else 1
    fills_machine = given is None and pool > 1 and pool in (machine.cpus, machine.cores)
    return Threads(
        busy=busy,
        largest_pool=pool,
        busy_processes=math.ceil(busy / pool),
        follow_host=fills_machine or None,
        environment=dict(pod.thread_environment),
    )


def _gpu(alone: PodAlone, node: Node) -> Gpu | None:
    if not alone.gpu_memory_bytes:
        return None
    model = node.gpus.model if node.gpus else ""
    return Gpu(model=model, memory_bytes=alone.gpu_memory_bytes, utilisation=alone.gpu_utilisation)


def bears_out(seen: ProfileSpec, stored: ProfileSpec) -> bool:
    """Return whether a pod's measurement shows the same job, and no lighter one."""
    if seen.software != stored.software:
        return False
    if seen.basis == "estimated":
        return True
    if is_far_more(stored.cpu.cores, seen.cpu.cores):
        return False
    if not (seen.steps_per_s and stored.steps_per_s and seen.machine.cpu_model == stored.machine.cpu_model):
        return True
    return 1 / _SPEED_FACTOR < seen.steps_per_s / stored.steps_per_s < _SPEED_FACTOR


def renewed(stored: ProfileSpec, seen: ProfileSpec, alone: PodAlone, *, is_refuted: bool) -> ProfileSpec:
    """Return the profile to store. `is_refuted` says that pods have long contradicted it, and none agreed.

    What makes the job heavier or better known counts at once.
    """
    if is_refuted and seen.software != stored.software:
        return seen
    is_heavier = is_far_more(alone.used_cores, stored.cpu.cores)
    spec = stored
    if is_refuted or _knowledge(seen) > _knowledge(stored) or (is_heavier and seen.basis == stored.basis):
        spec = seen
    elif is_heavier:  # An estimate does not replace a measurement, but what the pod did use is certain.
        spec = stored.model_copy(
            update={"cpu": Cpu(cores=alone.used_cores, queue_wait_cores=0.0), "threads": seen.threads}
        )
    gpu = spec.gpu or stored.gpu or seen.gpu
    if gpu:
        stored_bytes, seen_bytes = (each.gpu.memory_bytes if each.gpu else 0 for each in (stored, seen))
        needed_bytes = seen_bytes if seen_bytes > _MEMORY_STEP * stored_bytes else stored_bytes
        gpu = gpu.model_copy(update={"memory_bytes": needed_bytes})
    return spec.model_copy(update={"memory": _memory(stored.memory, seen.memory, alone), "gpu": gpu})


def _memory(stored: Memory, seen: Memory, alone: PodAlone) -> Memory:
    """Return the memory to store. A peak never falls, since the pod that was seen may be young.

    A projection does, once a pod has come as far as the one that it was made for, and grows less.
    """
    has_grown = seen.most_bytes > _MEMORY_STEP * stored.most_bytes
    has_come_as_far = alone.projected_memory_bytes is not None and seen.peak_bytes >= stored.peak_bytes
    has_levelled = has_come_as_far and _MEMORY_STEP * seen.most_bytes < stored.most_bytes
    return seen if has_grown or has_levelled else stored


def _knowledge(spec: ProfileSpec) -> tuple[bool, bool, bool]:
    is_brief = spec.estimation is not None and _BRIEF in spec.estimation.warnings
    return not is_brief, spec.basis == "measured", spec.steps_per_s is not None
