"""Define pods and nodes as frozen values, reduced to what placement needs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..api.job_profile import Role as Role

# Amounts are as kube-scheduler counts them: `cpu` in thousandths of a core, everything else in whole units.
Resources = Mapping[str, int]

# These are resource names. NVIDIA's device plugin can advertise shared GPUs under the second.
GPU = "nvidia.com/gpu"
SHARED_GPU = "nvidia.com/gpu.shared"
MIG_PREFIX = "nvidia.com/mig-"
SCHEDULER_NAME = "rlsched"  # A pod opts in by giving this as its `schedulerName`.
# These are node labels.
HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
RACK = "rlsched.io/rack"
TOPOLOGY_MANAGER_POLICY = "rlsched.io/topology-manager-policy"
CPU_MANAGER_POLICY = "rlsched.io/cpu-manager-policy"
NODE_TYPE = "rlsched.io/node-type"


class NamespacedName(NamedTuple):
    """A NamespacedName is a name, such as a profile's or a gang's, with the namespace where it is unique."""

    namespace: str
    name: str


class ObjectKey(NamedTuple):
    """An ObjectKey identifies an object. A pod that is made again under its old name has a new UID."""

    namespace: str
    name: str
    uid: str = ""

    @property
    def namespaced_name(self) -> NamespacedName:
        return NamespacedName(self.namespace, self.name)


class Rank(NamedTuple):
    """A Rank orders pods in the queue. The greater goes first: higher priority, and then the older pod."""

    priority: int
    seniority_s: float  # its creation time, negated


class Owner(NamedTuple):
    """An Owner is the object that made a pod, in the pod's namespace."""

    api_version: str
    kind: str
    name: str
    uid: str


class Taint(NamedTuple):
    """A Taint on a node keeps away the pods that do not tolerate it."""

    key: str
    value: str
    effect: str


class Toleration(NamedTuple):
    """A Toleration lets a pod onto nodes with the taints that it matches."""

    key: str
    operator: str
    value: str
    effect: str


class Requirement(NamedTuple):
    """A Requirement is one expression of a selector, such as `zone In (a, b)`."""

    key: str
    operator: str
    values: tuple[str, ...]


class AffinityTerm(NamedTuple):
    """An AffinityTerm matches a node whose labels and fields meet all of its requirements."""

    labels: tuple[Requirement, ...]
    fields: tuple[Requirement, ...]


VolumeAffinity = Sequence[Sequence[AffinityTerm]]  # A node must match one term of each volume's.


class PreferredTerm(NamedTuple):
    """A PreferredTerm is one term of a pod's preferred node affinity."""

    weight: int  # from 1 to 100
    term: AffinityTerm


class HostPort(NamedTuple):
    """A HostPort is a port of the node's that a pod takes."""

    number: int
    protocol: str
    address: str  # "" stands for all of the node's addresses


class PodTerm(NamedTuple):
    """A PodTerm selects pods, and names the label by which two nodes count as near each other."""

    topology_key: str
    selector: tuple[Requirement, ...]
    # It covers these namespaces, and those whose labels meet the selector. With neither, it covers its own.
    namespaces: tuple[str, ...] = ()
    namespace_selector: tuple[Requirement, ...] | None = None


class SpreadConstraint(NamedTuple):
    """A SpreadConstraint limits how unevenly the pods of a term may lie over the term's domains."""

    term: PodTerm
    max_skew: int
    min_domains: int
    honours_node_affinity: bool  # Only the nodes that the pod selects make up domains.
    honours_taints: bool  # Only the nodes whose taints it tolerates do.


class TopologyRules(NamedTuple):
    """TopologyRules are the required rules by which one pod's node depends on where other pods are."""

    host_ports: tuple[HostPort, ...] = ()
    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    spread: tuple[SpreadConstraint, ...] = ()


NO_TOPOLOGY_RULES = TopologyRules()


class PodGroup(NamedTuple):
    """A PodGroup says how many of a gang's pods must start together: in all, and of each task."""

    size: int
    size_by_task: Mapping[str, int] = {}
    topology_key: str | None = None  # a node label that must have the same value for all members


@dataclass(frozen=True, slots=True)
class Pod:
    """A Pod is all that rlsched keeps of a Kubernetes pod. `pods.parse_pod` makes one.

    The scheduler holds one for every pod in the cluster, so each new field costs memory.
    """

    namespace: str
    name: str
    uid: str = ""  # empty for a pod that exists only in a manifest
    # The resource version, while the pod has no node. It spares parsing an unchanged pod again.
    version: str = field(default="", compare=False)
    node_name: str | None = None  # None until it is bound
    requests: Resources = field(default_factory=dict)  # with init containers and overhead counted
    limit_cores: float | None = None  # its CPU limit
    whole_cpus: int = 0  # how many exclusive CPUs it gets where the kubelet has the static CPU manager
    # The share of a GPU's memory that JAX would take at its start, if the pod's variables say.
    gpu_reserved_share: float | None = None
    thread_environment: Mapping[str, str] = field(default_factory=dict)  # such as OMP_NUM_THREADS

    # The name of its automatic profile. Only our jobs and gangs' members have one, if they name none.
    fingerprint: str | None = None

    # These four come from its `rlsched.io/` annotations.
    is_movable: bool = False  # It may be evicted to a better node, and does not replace a pod that was.
    profile_name: str | None = None  # a JobProfile in its namespace
    min_retention: float | None = None  # its floor: the lowest retention that it accepts
    gpu_memory_bytes: int | None = None  # the GPU memory that it says it needs

    gang_name: str | None = None
    gang_size: int | None = None  # None where a PodGroup or another member gives it
    pod_group_name: str | None = None  # its Kubernetes PodGroup, which a label may give another `gang_name`
    role: Role | None = None
    # These four are filled in only for members of gangs, and `owner` for movable pods too.
    task: str | None = None  # its part of the gang, for a PodGroup that gives a size for each
    owner: Owner | None = None  # its controller, which also tells two runs of a gang with one name apart
    precedes_members: bool = False  # Its controller may make other members only once this one has a node.
    saw_gang_whole: bool = field(default=False, compare=False)  # rlsched marked it once all were bound

    labels: Mapping[str, str] = field(default_factory=dict)
    topology_rules: TopologyRules = NO_TOPOLOGY_RULES
    claims: tuple[str, ...] = ()  # the names of its ResourceClaims, as far as they have been made
    node_selector: Mapping[str, str] = field(default_factory=dict)
    # A node must match one of these terms. None allows every node, and an empty tuple allows none.
    required_affinity: tuple[AffinityTerm, ...] | None = None
    preferred_affinity: tuple[PreferredTerm, ...] = ()
    tolerations: tuple[Toleration, ...] = ()  # with the two that the API server adds
    # Whether it has preferred affinity or topology spread, by which kube-scheduler also scores nodes.
    has_soft_preferences: bool = False
    # The names of its rules that only kube-scheduler checks, such as "volumes". A gang's plan also takes
    # account of topology rules, so for a member those are not among them.
    left_to_kube_scheduler: tuple[str, ...] = ()
    # What kube-scheduler said, if its own rules left no node. It does not call the extender then.
    kube_scheduler_refusal: str | None = field(default=None, compare=False)

    scheduler_name: str = ""
    priority: int = 0
    may_preempt: bool = True  # false under `preemptionPolicy: Never`
    instructs_autoscalers: bool = False  # It says itself whether its node may be removed under it.
    created_at: float = math.inf  # in seconds since 1970; a pod that does not exist yet is the newest
    started_at: float = math.inf  # when the first of its running containers started
    nominated_node: str | None = None  # where kube-scheduler expects to put it, as after preempting for it
    is_workload: bool = True  # false for DaemonSet and static pods
    will_end: bool = True  # false for a service or a notebook, whose containers are always restarted
    gated: bool = False  # it has scheduling gates, so it may not be scheduled yet
    terminating: bool = False  # its deletion has begun
    finished: bool = False  # its phase is Succeeded or Failed
    # A message about an invalid annotation or label. Such a pod is not placed, but counts where it runs.
    problem: str | None = None
    notes: tuple[str, ...] = ()  # messages for the user about keys that have no effect
    key: ObjectKey = field(init=False, repr=False, compare=False)  # stored, since it is read so often

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", ObjectKey(self.namespace, self.name, self.uid))

    @property
    def profile(self) -> NamespacedName | None:
        """Return the JobProfile that it names, or else its automatic one. That need not exist."""
        name = self.profile_name or self.fingerprint
        return NamespacedName(self.namespace, name) if name else None

    @property
    def gang(self) -> NamespacedName | None:
        """Return the name of its gang, or None if it is in none."""
        return NamespacedName(self.namespace, self.gang_name) if self.gang_name else None

    @property
    def gang_or_key(self) -> NamespacedName | ObjectKey:
        """Return what names all that starts, waits and moves with it: its gang, or else the pod itself."""
        return self.gang or self.key

    @property
    def owner_uid(self) -> str:
        return self.owner.uid if self.owner else ""

    @property
    def rank(self) -> Rank:
        return Rank(self.priority, -self.created_at)

    @property
    def request_cores(self) -> float:
        """Return its CPU request in cores."""
        return self.requests.get("cpu", 0) / 1000

    @property
    def wants_gpu(self) -> bool:
        return any(amount and is_gpu(name) for name, amount in self.requests.items())


def is_gpu(resource: str) -> bool:
    """Return whether a resource name is that of a GPU, or of a share or MIG slice of one."""
    return resource.startswith((GPU, MIG_PREFIX, "amd.com/gpu"))


class Card(NamedTuple):
    """A Card is a physical GPU, as its node's agent reports it. None stands for what it could not read."""

    model: str
    memory_bytes: int | None
    numa_node: int | None
    has_mig: bool | None
    slice_bytes: tuple[int, ...]  # the memory of each of its MIG slices, if those could be read


class GpuReport(NamedTuple):
    """A GpuReport is what an agent says of its node's GPUs that does not change with their use."""

    cards: tuple[Card, ...] = ()
    topology_manager_policy: str | None = None  # the kubelet's, if the agent asked and was told


NO_GPU_REPORT = GpuReport()


class NumaNode(NamedTuple):
    """A NumaNode is a part of a machine to which the kubelet's Topology Manager may confine a pod."""

    number: int | None  # None stands for any of them
    gpus: int  # how many it has at least


class Gpus(NamedTuple):
    """Gpus describes the NVIDIA GPUs or MIG slices behind one resource of a node, and how they are shared."""

    resource: str  # the name that pods request
    physical: int  # how many devices there are
    replicas: int  # how many units of `resource` the device plugin advertises for each device
    memory_bytes: int | None  # of the smallest device whose memory is known
    model: str  # the product name, or "" if that is unknown
    equal_shares: bool  # whether MPS caps each replica at an equal share of the memory
    may_be_time_slices: bool = False  # Nothing says whether they are shared. They are described as whole.
    is_mixed: bool = False  # The labels describe only some of the devices, as when there are several models.
    is_measured: bool = False  # The agent has read every device's memory.
    mig_profile: str | None = None  # such as "1g.10gb"; "" for slices of no known name; None for cards
    compute_instances: int = 1  # how many MIG devices may share one slice's memory
    numa_nodes: tuple[NumaNode, ...] = ()  # empty if the plugin is free to choose among all the devices
    is_policy_unknown: bool = False  # `numa_nodes` are set only because the Topology Manager may be on.
    # For a slice that is known only by its name, `memory_bytes` is the most that it can have. This is less.
    likely_memory_bytes: int | None = None
    has_gke_plugin: bool = False  # GKE's own device plugin shares them, and does not spread pods.
    highest_count: int = 0  # the highest count label so far, for the same model and capacity


class Processor(NamedTuple):
    """A Processor says how a node's CPUs are built and handed out. `processors.py` works it out."""

    threads_per_core: float | None = None  # a mean, since not all cores need have two; None if unknown
    cgroup_version: int = 2
    has_static_cpu_manager: bool = False  # Guaranteed pods with whole CPUs get exclusive ones.
    node_type: str = ""  # a name that is equal for nodes of the same hardware, or "" if that is unknown


UNKNOWN_PROCESSOR = Processor()


@dataclass(frozen=True, slots=True)
class Node:
    """A Node is all that rlsched keeps of a Kubernetes node. `nodes.parse_node` makes one."""

    name: str
    cpus: float  # its capacity: pods run on every CPU, even those that are reserved and cannot be requested
    allocatable: Resources  # what pods may request in all, and under `pods` how many there may be
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False  # it is cordoned
    # These two follow from the other fields and from its agent's report. See `gpus.with_gpus`.
    gpus: Gpus | None = field(default=None, compare=False)  # those of GPU or SHARED_GPU, if it has any
    other_gpus: tuple[Gpus, ...] = field(default=(), compare=False)  # those of other resources, as for MIG
    # This follows from its labels and its agent's report.
    processor: Processor = field(default=UNKNOWN_PROCESSOR, compare=False)
    gpu_capacity: int = 0  # the units of the resource of `gpus`, with those of unhealthy devices
    notes: tuple[str, ...] = ()  # messages for the user about labels that could not be read

    def gpus_of(self, resource: str) -> Gpus | None:
        """Return the GPUs or MIG slices that it advertises under this name."""
        if self.gpus and self.gpus.resource == resource:
            return self.gpus
        return next((gpus for gpus in self.other_gpus if gpus.resource == resource), None)
