"""Define the JobProfile, which is both a Kubernetes object and the file that `rlsched profile` writes."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from ..errors import InputError
from ..files.disk import StrPath, write_atomically
from ..files.documents import read_documents
from ..files.schema import Amount, ClosedSchema, Count, Name, PositiveAmount, Schema
from ..files.yaml_dialect import to_yaml
from .resource import API_VERSION, ApiResource, PrinterColumn

THREAD_COUNT_VARIABLES = ("MKL_NUM_THREADS", "OMP_NUM_THREADS")  # in PyTorch's order of precedence
# A profile copies only these variables from the environment, since others may hold secrets.
THREAD_VARIABLES = (*THREAD_COUNT_VARIABLES, "OMP_WAIT_POLICY")
# A profile names one of these as its framework, if its count is a progress bar's or a log's horizontal axis.
PROGRESS_BAR = "tqdm"
UNKNOWN_FRAMEWORK = "unknown"
JAX_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
JAX_RESERVED_SHARE = 0.75  # of a GPU's memory, unless a variable says otherwise


def thread_settings(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables of an environment that govern threads."""
    return {name: environment[name] for name in THREAD_VARIABLES if name in environment}


def threads_set_by(environment: Mapping[str, str]) -> int | None:
    """Return the thread count that an environment sets, or None if it sets no valid one."""
    for name in THREAD_COUNT_VARIABLES:
        with suppress(KeyError, ValueError):
            count = int(environment[name].partition(",")[0])  # OpenMP takes one for each level of nesting
            if 0 < count < 10**6:
                return count
    return None


def reserved_share_set_by(environment: Mapping[str, str]) -> float | None:
    """Return the share of a GPU's memory that JAX takes at its start, or None if no variable says."""
    is_off = environment.get(JAX_PREALLOCATE) in ("false", "False", "0")
    if is_off or environment.get("XLA_PYTHON_CLIENT_ALLOCATOR", "").lower() == "platform":
        return 0.0
    for name in ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"):
        with suppress(KeyError, ValueError):
            share = float(environment[name])
            if share > 0:
                return min(1.0, share)
    return JAX_RESERVED_SHARE if environment.get(JAX_PREALLOCATE) else None


Cores = Annotated[float, Field(ge=0, le=1e6, strict=True)]
Ratio = Annotated[float, Field(ge=0, le=100, strict=True)]
Bytes = Annotated[int, Field(ge=0, le=10**18)]
Share = Annotated[float, Field(ge=0, le=1, strict=True)]
Steps = Annotated[int, Field(ge=0, le=10**18)]
Role = Literal["learner", "actor"]
ProbeName = Literal["light", "heavy"]
Pacing = Literal["overlap", "turns"]
LABEL = r"^[A-Za-z0-9][A-Za-z0-9_./:+-]{0,79}$"
Label = Annotated[str, Field(pattern=LABEL)]


class Cpu(ClosedSchema):
    """This is the CPU use of the job's whole process tree, when it runs alone."""

    cores: Cores = Field(description="CPU seconds used in each second.")
    queue_wait_cores: Cores = Field(description="The mean number of threads waiting for a CPU.")
    voluntary_switches_per_s: Amount | None = Field(
        None, description="How often a thread gave up its CPU to wait."
    )
    involuntary_switches_per_s: Amount | None = Field(None, description="How often a thread was preempted.")


class Threads(ClosedSchema):
    """This says how the job spreads its work over threads and processes."""

    busy: Count = Field(description="Threads that ran at least a twentieth as long as the busiest.")
    largest_pool: Count = Field(description="The most busy threads in one process.")
    busy_processes: Count = Field(description="Processes that have a busy thread.")
    follow_host: bool | None = Field(
        None, description="Whether the pool grows with the host's core count. Absent if unknown."
    )
    one_for_each: Literal["core", "hardware-thread"] | None = Field(
        None, description="What a pool that follows the host has a thread for. If absent, each core."
    )
    ignore_variables: bool | None = Field(
        None, description="Whether such a pool ignores OMP_NUM_THREADS, and follows only the number of CPUs."
    )
    environment: dict[str, str] = Field(
        default_factory=dict, description="The variables that govern threads, as they were set."
    )


class Memory(ClosedSchema):
    """This is the job's proportional set size, summed over its process tree."""

    peak_bytes: Bytes = Field(description="The most that was seen.")
    growth_bytes_per_s: Amount | None = Field(None, description="How fast it was growing.")
    projected_peak_bytes: Bytes | None = Field(None, description="The peak once its replay buffer is full.")

    @property
    def most_bytes(self) -> int:
        """Return the memory to plan for: the larger of the measured and the projected peak."""
        return max(self.peak_bytes, self.projected_peak_bytes or 0)


class Io(ClosedSchema):
    """This is the job's traffic to and from storage."""

    read_bytes_per_s: Amount = Field(description="From storage.")
    write_bytes_per_s: Amount = Field(description="To storage.")


class Gpu(ClosedSchema):
    """This describes the NVIDIA GPU that the job used. It is absent if the job used none."""

    model: str = Field(description="The GPU's product name.")
    memory_bytes: Bytes = Field(description="The GPU memory that the job needs.")
    reserved_share: Share | None = Field(
        None, description="The share of any GPU's memory that it takes at its start, as JAX does."
    )
    utilisation: Share | None = Field(None, description="The share of the time in which it ran a kernel.")
    self_retention: Ratio | None = Field(
        None, description="Its rate beside a copy of itself over its rate alone."
    )
    batch: Count | None = Field(None, description="Samples in one gradient step.")


class Traffic(ClosedSchema):
    """This is what the role exchanges with all its peers in a gang, at full speed."""

    rollout_bytes_per_s: Amount = Field(description="From actors to learners.")
    weight_bytes_per_s: Amount = Field(description="From learners to actors.")
    same_weights: bool | None = Field(
        None, description="Whether the weights' bytes are those of one copy, which every actor gets."
    )
    pacing: Pacing | None = Field(
        None,
        description="With `overlap`, actors work on while data is on its way."
        " With `turns`, they and the learner never work at once.",
    )


class ChainRole(ClosedSchema):
    """This holds the counters of one role. Rates are sums over its members, and shares are means."""

    role: Role = Field(description="Whose counters these are.")
    members: Count = Field(description="How many had this role.")
    rollouts_per_s: Amount = Field(description="Rollouts that actors sent, or that a learner received.")
    rollout_bytes_per_s: Amount = Field(description="From actors to learners.")
    weight_bytes_per_s: Amount = Field(description="From learners to actors.")
    rollout_wait_share: Share = Field(
        description="The share of the time spent waiting: a learner for rollouts,"
        " an actor for room in its queue."
    )
    weight_wait_share: Share = Field(description="The share of the time spent waiting on weights.")


class Training(ClosedSchema):
    """This is what the job's framework says of it. Whatever the framework does not say is absent."""

    framework: Label = Field(description="The RL framework.")
    algorithm: Label | None = Field(None, description="The RL algorithm.")
    environment: Label | None = Field(None, description="The name of the environment that it trains in.")
    images: bool | None = Field(None, description="Whether its observations are images.")
    environments: Count | None = Field(None, description="How many copies of the environment it steps.")
    workers: int | None = Field(None, ge=0, le=1_000_000, description="Processes that step the environments.")
    hidden: tuple[Count, ...] | None = Field(
        None, max_length=100, description="The sizes of the dense layers."
    )
    batch: int | None = Field(None, ge=1, le=10**9, description="Samples in one gradient step.")
    updates_per_step: Amount | None = Field(None, description="Gradient steps for each environment step.")
    buffer_size: Steps | None = Field(None, description="Transitions in the full replay buffer.")
    frames_per_step: Count | None = Field(None, description="Frames that the framework counts for each step.")
    threads: Count | None = Field(None, description="The thread count that the framework is set to use.")
    uses_gpu: bool | None = Field(None, description="Whether it trains on a GPU.")
    total_steps: Steps | None = Field(None, description="The steps that it is to take.")
    steps: Steps | None = Field(None, description="The steps that it had taken.")
    reward: float | None = Field(None, ge=-1e18, le=1e18, description="The mean over its last episodes.")


class Probe(ClosedSchema):
    """A probe records how the job fared when it shared `cores` cores with `stressors` busy processes."""

    name: ProbeName = Field(description="How hard the probe pressed.")
    cores: Count = Field(description="The cores that were shared.")
    stressors: Count = Field(description="The busy processes that ran beside the job.")
    retention: Ratio = Field(description="Its rate over its rate alone.")
    cpu_retention: Ratio = Field(description="Its CPU use over its use alone.")
    duration_s: PositiveAmount = Field(description="The time measured under this probe.")


class Machine(ClosedSchema):
    """This describes the machine where the profile was taken."""

    cpus: Count = Field(description="The CPUs that the job was allowed to run on.")
    cores: Count | None = Field(None, description="The physical cores that those CPUs are on.")
    cpu_model: str = Field(description="The name of its processor.")
    memory_bytes: Bytes = Field(description="The size of its memory.")
    architecture: str = Field(description="Its instruction set, such as x86_64.")
    kernel: str = Field(description="Its kernel's release.")


class Measurement(ClosedSchema):
    """This says how a profile was measured, and so how far it can be trusted."""

    taken_at: str = Field(description="When it was measured.")
    rlsched_version: str = Field(description="The version that measured it.")
    startup_s: Amount = Field(description="From the start to the first step count.")
    warmup_s: Amount = Field(description="From the first step count until the rate held.")
    solo_s: Amount = Field(description="The time measured without a probe.")
    rate_spread: Amount = Field(description="The solo slices' standard deviation over their mean.")
    profiler_cores: Amount = Field(description="The profiler's own CPU use outside probes.")
    warnings: tuple[str, ...] = Field((), description="What to know before relying on the figures.")


class Estimation(ClosedSchema):
    """This gives a 90% interval for the rate of a job that never ran, or never ran alone."""

    low_steps_per_s: PositiveAmount | None = Field(None, description="The interval's lower end.")
    high_steps_per_s: PositiveAmount | None = Field(None, description="The interval's upper end.")
    extrapolated: bool = Field(False, description="Whether its settings lie beyond those that were measured.")
    warnings: tuple[str, ...] = Field((), description="What to know before relying on the figures.")


class ProfileSpec(ClosedSchema):
    """The spec holds everything that was measured or estimated of the job."""

    basis: Literal["measured", "estimated"] = Field(
        "measured",
        description="Whether the job was seen alone, or its figures were estimated.",
        json_schema_extra={"default": "measured"},  # the API server fills it in, for the rule on `spec`
    )
    steps_per_s: PositiveAmount | None = Field(
        None, description="The rate alone, after the warm-up. Absent if the job's progress could not be read."
    )
    cpu: Cpu
    threads: Threads
    memory: Memory
    io: Io | None = None
    gpu: Gpu | None = None
    traffic: Traffic | None = None
    chain: tuple[ChainRole, ...] | None = Field(
        None, description="What the job's actors or its learner counted on rlsched.chain."
    )
    training: Training | None = None
    software: dict[str, str] | None = Field(
        None, description="The versions of its runtime and libraries, and its image."
    )
    probes: tuple[Probe, ...] = Field(
        (), description="How the job fared when it shared its cores with busy processes."
    )
    machine: Machine
    measurement: Measurement | None = None
    estimation: Estimation | None = None

    @model_validator(mode="after")
    def _check_basis(self) -> Self:
        """Apply the rule that `JobProfile.spec` gives the API server in CEL."""
        needed = "measurement" if self.basis == "measured" else "estimation"
        if getattr(self, needed) is None:
            raise ValueError(f"{needed}: missing from a profile whose basis is {self.basis}")
        if self.probes and self.steps_per_s is None:
            raise ValueError("stepsPerS: missing from a profile that has probes")
        return self

    @property
    def warnings(self) -> tuple[str, ...]:
        """Return the warnings of the measurement, or else those of the estimate."""
        source = self.measurement or self.estimation
        return source.warnings if source else ()

    def probe(self, name: ProbeName) -> Probe | None:
        """Return the probe of this name, or None if it was not run."""
        return next((probe for probe in self.probes if probe.name == name), None)


class ProfileMetadata(Schema):
    """This is the part of a JobProfile's metadata that rlsched reads."""

    name: Name
    namespace: Name | None = None


class JobProfile(Schema):
    """A JobProfile says what one job needs and does when alone, and how it reacts to pressure.

    `rlsched profile` writes it.
    """

    resource: ClassVar[ApiResource] = ApiResource(
        kind="JobProfile",
        plural="jobprofiles",
        scope="Namespaced",
        columns=(
            PrinterColumn("Steps/s", "number", ".spec.stepsPerS"),
            PrinterColumn("Cores", "number", ".spec.cpu.cores"),
            PrinterColumn("Threads", "integer", ".spec.threads.busy"),
            PrinterColumn("Basis", "string", ".spec.basis"),
            PrinterColumn("Age", "date", ".metadata.creationTimestamp"),
        ),
    )

    api_version: Literal["rlsched.io/v1"]
    kind: Literal["JobProfile"]
    metadata: ProfileMetadata
    spec: ProfileSpec = Field(
        json_schema_extra={
            "x-kubernetes-validations": [
                {
                    "rule": "self.basis == 'measured' ? has(self.measurement) : has(self.estimation)",
                    "message": "a measured profile needs `measurement`, and an estimated one `estimation`",
                }
            ]
        }
    )

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace or "default"

    def save(self, path: StrPath) -> None:
        """Write a file that is ready for `kubectl apply`: JSON if it is named so, and otherwise YAML."""
        save_profiles([self], Path(path))


def profile_named(name: str, spec: ProfileSpec) -> JobProfile:
    """Return a JobProfile with this name and spec, and no namespace."""
    metadata = ProfileMetadata(name=name)
    return JobProfile(api_version=API_VERSION, kind="JobProfile", metadata=metadata, spec=spec)


def save_profiles(profiles: Sequence[JobProfile], path: Path) -> None:
    """Write profiles to one file for `kubectl apply`: JSON if it is named so, and otherwise YAML."""
    bodies = [profile.to_dict() for profile in profiles]
    if path.suffix == ".json":
        document = bodies[0] if len(bodies) == 1 else {"apiVersion": "v1", "kind": "List", "items": bodies}
        text = json.dumps(document, indent=2) + "\n"
    else:
        text = to_yaml(*bodies)
    write_atomically(path, text.encode())


def read_profiles(*paths: StrPath) -> list[JobProfile]:
    """Return the JobProfiles in these files, in order. Objects of other kinds are ignored."""
    profiles = []
    for path in paths:
        found = [document for document in read_documents([path]) if document.kind == JobProfile.resource.kind]
        if not found:
            raise InputError(f"{path}: holds no JobProfile; `rlsched profile` writes one")
        profiles += [JobProfile.parse(document.body, document.where) for document in found]
    return profiles
