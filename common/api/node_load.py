"""Define the NodeLoad, in which a node's agent reports what is in use there."""

from datetime import datetime
from typing import Annotated, ClassVar

from pydantic import Field, WithJsonSchema

from ..files.schema import Amount, Count, Schema
from .job_profile import Bytes, Cores, Share
from .resource import ApiResource, PrinterColumn

MAX_PODS = 1000
MAX_GPUS = 256

# Version v1 of the CRD sets no maximum on these, and to add one would refuse objects that it has accepted.
_ReportedCores = Annotated[Cores, WithJsonSchema({"type": "number", "minimum": 0})]
_ReportedBytes = Annotated[Bytes, WithJsonSchema({"type": "integer", "minimum": 0})]
_NumaNode = Annotated[int, Field(ge=0, le=65_535)]
CgroupVersion = Annotated[int, Field(ge=1, le=2)]
ThreadsPerCore = Annotated[float, Field(ge=1, le=1024, strict=True)]


class Topology(Schema):
    """This says how a machine's CPUs are built."""

    cpu_model: str = Field(max_length=256, description="The name of its processor.")
    threads: Count = Field(description="Its hardware threads, which Kubernetes calls CPUs.")
    cores: Count | None = Field(None, description="The physical cores. Absent if the kernel does not say.")
    sockets: Count | None = Field(None, description="The sockets that those are in.")
    numa_nodes: Count | None = Field(None, description="The NUMA nodes that have CPUs.")

    @property
    def threads_per_core(self) -> float | None:
        """Return the mean, since a processor may mix cores of one thread and of two."""
        return min(1024.0, max(1.0, self.threads / self.cores)) if self.cores else None


class GpuCard(Schema):
    """This is one physical NVIDIA GPU. Without NVML, only its NUMA node can be read."""

    model: str | None = Field(None, max_length=256, description="The product name.")
    memory_bytes: _ReportedBytes | None = Field(None, description="All of its memory.")
    numa_node: _NumaNode | None = Field(None, description="The NUMA node that it is attached to.")
    mig: bool | None = Field(None, description="Whether it is divided by MIG.")
    mig_slice_bytes: tuple[_ReportedBytes, ...] | None = Field(
        None, max_length=64, description="The memory of each of its MIG slices."
    )


class PodLately(Schema):
    """This says how a pod has fared in the agent's last six readings."""

    cpu_cores: Cores = Field(description="The cores that it used.")
    steps_per_s: Amount | None = Field(None, description="The rate that its log shows.")
    is_from_bar: bool | None = Field(None, description="Whether that is the rate of a progress bar.")
    gpu_utilisation: Share | None = Field(None, description="The share of the time in which it ran a kernel.")
    is_starved: bool | None = Field(None, description="Whether it wanted more CPU or GPU time than it got.")
    starved_by: str | None = Field(
        None,
        max_length=64,
        description="The UID of the pod that was most in its way. Absent if that was no pod.",
    )


class PodAlone(Schema):
    """This is what a pod has shown of how it runs alone. The service makes a JobProfile of it."""

    is_quiet: bool = Field(description="Whether no neighbour was in its way while this was measured.")
    is_brief: bool | None = Field(None, description="It comes from a first look of a few seconds.")
    duration_s: Amount = Field(description="How long it was measured.")
    used_cores: Cores = Field(description="The cores that it used.")
    wanted_cores: Cores = Field(description="The cores that it would have used alone.")
    steps_per_s: Amount | None = Field(None, description="The rate that its log shows.")
    is_from_bar: bool | None = Field(None, description="Whether that is the rate of a progress bar.")
    startup_s: Amount | None = Field(
        None, description="From its start to the first step count that was read."
    )
    peak_memory_bytes: Bytes = Field(description="The most that it has held, without cached files.")
    projected_memory_bytes: Bytes | None = Field(
        None, description="What it will hold if it keeps growing. Absent while that is unknown."
    )
    gpu_memory_bytes: Bytes | None = Field(None, description="The most that it has held on one GPU.")
    gpu_utilisation: Share | None = Field(None, description="The share of the time in which it ran a kernel.")
    image_digest: str | None = Field(None, max_length=64, description="The end of its image's digest.")


class PodLoad(Schema):
    """This is what one pod was using."""

    uid: str = Field(description="The pod's UID.", json_schema_extra={"maxLength": 64})
    cpu_cores: _ReportedCores | None = Field(None, description="CPU seconds used in each second.")
    gpu_memory_bytes: _ReportedBytes = Field(
        0, description="Memory in use on the GPU where the pod uses most."
    )
    gpu_numa_node: _NumaNode | None = Field(
        None, description="The NUMA node of the GPUs that the pod uses, if they are all on one."
    )
    lately: PodLately | None = None
    alone: PodAlone | None = None


class NodeLoadSpec(Schema):
    """The spec holds one reading of the node's CPU and GPU memory use."""

    observed_at: datetime = Field(
        description="When the reading was taken. It expires a few minutes after this."
    )
    cpu_cores: _ReportedCores = Field(
        description="Cores in use on the whole node, within pods and outside them."
    )
    pods: tuple[PodLoad, ...] = Field(
        (),
        description="What each pod was using.",
        json_schema_extra={
            "maxItems": MAX_PODS,
            "x-kubernetes-list-type": "map",
            "x-kubernetes-list-map-keys": ["uid"],
        },
    )
    other_gpu_memory_bytes: _ReportedBytes = Field(
        0, description="Memory in use outside any pod, on the GPU where that is most."
    )
    topology: Topology | None = Field(None, description="It is remembered when the reading expires.")
    cgroup_version: CgroupVersion | None = Field(None, description="That of the node's cgroups.")
    cpu_manager_policy: str | None = Field(
        None, max_length=64, description="The kubelet's policy, as far as the pods' CPU sets show it."
    )
    gpus: tuple[GpuCard, ...] = Field(
        (), max_length=MAX_GPUS, description="The node's cards. They are remembered when the reading expires."
    )
    topology_manager_policy: str | None = Field(
        None,
        max_length=64,
        description="The kubelet's policy. It is asked for only if the cards are on several NUMA nodes.",
    )


class NodeLoad(Schema):
    """A NodeLoad says what was last seen in use on the node of the same name."""

    resource: ClassVar[ApiResource] = ApiResource(
        kind="NodeLoad",
        plural="nodeloads",
        scope="Cluster",
        columns=(
            PrinterColumn("Cores", "number", ".spec.cpuCores"),
            PrinterColumn("Observed", "date", ".spec.observedAt"),
        ),
    )

    spec: NodeLoadSpec
