"""Define the ObservationLog, in which a node's agent records how fast jobs ran beside one another."""

from typing import ClassVar, Literal

from pydantic import Field

from ..files.schema import Amount, Count, PositiveAmount, Schema
from .job_profile import Cores, Ratio
from .node_load import CgroupVersion, ThreadsPerCore
from .resource import API_VERSION, ApiResource

MAX_OBSERVATIONS = 100
MAX_MEMBERS = 250
MAX_LOG_BYTES = 64 * 2**10  # the agent drops the oldest observations to stay within this


class ObservedPod(Schema):
    """A member is one pod or, with no profile and no request, everything else that ran on the node."""

    profile: str | None = Field(
        None, description="NAMESPACE/NAME of its JobProfile.", json_schema_extra={"maxLength": 317}
    )
    uid: str | None = Field(None, max_length=64, description="The beginning of its UID, if it has a profile.")
    request_cores: Cores = Field(description="Its CPU request.")
    limit_cores: PositiveAmount | None = Field(None, description="Its CPU limit. Absent if it has none.")
    threads: Count | None = Field(None, description="Its thread count, as its environment sets it.")
    exclusive_cpus: Count | None = Field(None, description="The CPUs that it had to itself.")
    gpu: int | None = Field(None, ge=0, le=65_535, description="The index of the one GPU that it used.")
    cpu_cores: Cores = Field(description="The cores that it used.")
    steps_per_s: Amount | None = Field(None, description="The rate at which it ran. Absent if unknown.")
    is_from_bar: bool | None = Field(None, description="Whether that is the rate of a progress bar.")
    predicted_retention: Ratio | None = Field(None, description="The retention predicted when it was bound.")


class Observation(Schema):
    """An observation covers a stretch of time in which no pod of note came or went."""

    taken_at: str = Field(description="When it ended.", json_schema_extra={"maxLength": 32})
    duration_s: PositiveAmount = Field(description="How long it lasted.")
    members: tuple[ObservedPod, ...] = Field(
        max_length=MAX_MEMBERS, description="The pods that used CPU time, and last all else that did."
    )


class ObservationLogSpec(Schema):
    """The spec holds the node's hardware, and the latest observations that were made on it."""

    cpus: PositiveAmount = Field(description="The node's CPU count, as Kubernetes gives it.")
    cpu_model: str = Field(
        description="The name of the node's processor.", json_schema_extra={"maxLength": 256}
    )
    threads_per_core: ThreadsPerCore | None = Field(None, description="Hardware threads for each core.")
    cgroup_version: CgroupVersion | None = Field(None, description="That of the node's cgroups.")
    gpu_model: str | None = Field(None, max_length=256, description="The name of the node's GPUs.")
    observations: tuple[Observation, ...] = Field(
        (),
        max_length=MAX_OBSERVATIONS,
        description="The oldest first. In each, no pod of note came or went.",
    )


class ObservationLog(Schema):
    """An ObservationLog says how fast jobs ran on the node of the same name, and beside whom.

    `rlsched train` learns from it.
    """

    resource: ClassVar[ApiResource] = ApiResource(
        kind="ObservationLog", plural="observationlogs", scope="Cluster"
    )

    api_version: Literal["rlsched.io/v1"] = API_VERSION
    spec: ObservationLogSpec
