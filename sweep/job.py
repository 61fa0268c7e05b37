"""Hold the state of one job of a sweep, as it waits, runs and ends."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from rlsched.common.api.job_profile import reserved_share_set_by, threads_set_by
from rlsched.common.command_lines import without_secrets
from rlsched.profiler.jobs.job import Job
from rlsched.profiler.jobs.sampler import Sampler
from rlsched.profiler.logs.rewards import CurvePoint
from rlsched.scheduler.report.timeline import JobHistory

from .background import Background
from .command_file import script_name
from .groups import SeedGroup
from .specs import JobSpec

_STALLED_AFTER_S = 30


@dataclass(eq=False, kw_only=True)
class SweepJob(JobHistory):
    """A SweepJob is a job's history, as reports show it, with what it takes to run the job here."""

    spec: JobSpec
    group: SeedGroup
    log_path: Path
    params: Mapping[str, str] = field(default_factory=dict)  # its grid's, and how its command differs

    # What the planner decided.
    wait_reason: str = ""
    current_retention: float = 1.0  # as predicted beside its present neighbours

    # Its process.
    sampler: Sampler[Job] | None = None  # set while the job runs or is paused
    background: Background | None = None  # set once its command has exited with 0
    oom_kills_at_start: int = 0  # the machine's count
    had_neighbours: bool = False
    cores_beyond_profile: float | None = None  # what it would now use alone, if that is far more
    expected_cores: float = 1.0  # what it was started as
    gpu_indexes: list[int] = field(default_factory=list)  # those that it sees, if it was given any
    holds_gpu: bool = False  # it was seen to use one
    has_shared_gpu: bool = False
    needs_own_gpu: bool = False  # it ran out of memory beside others
    must_see_all_gpus: bool = False  # it asked for one that was hidden
    cpus: list[int] = field(default_factory=list)  # those that it is confined to, if it is
    may_be_paused: bool = False  # it started before its profile was final, and has not been paused yet
    paused_at_s: float = 0.0
    code_version: int | None = None  # that which it was started with
    attempts: int = 0  # how often it was started in this run of the sweep
    duration_s: float | None = None  # of its latest attempt, or of its success in an earlier run
    exit_code: int | None = None
    last_lines: list[str] = field(default_factory=list)  # the end of its output, if it did not succeed

    # Its progress.
    steps: float | None = None
    steps_per_s: float | None = None  # since its warm-up, or for a short job since its first report
    reward: float | None = None
    reward_name: str | None = None  # unless it is a known framework's
    has_diverged: bool = False  # its reward turned to NaN
    curve: list[CurvePoint] = field(default_factory=list)  # set once it has ended
    training_s: float = 0.0  # how long it has run, unpaused, since it first reported steps
    predicted_work_s: float = 0.0  # that time, weighted by `current_retention`

    @cached_property
    def script(self) -> str:
        """What it runs, without the arguments. Such jobs are a first guess for each other."""
        return script_name(
            " ".join(self.spec.command.argv), default=self.spec.owner or self.spec.command.argv[0]
        )

    @cached_property
    def shown_command(self) -> str:
        """Its command as a shell would take it, less any secret."""
        argv = self.spec.command.argv
        return without_secrets(argv[-1] if self.spec.origin == "line" else shlex.join(argv))

    @property
    def is_stalled(self) -> bool:
        """Whether it has used no CPU and printed nothing for so long that its cores may go to others."""
        return self.is_idle_for(_STALLED_AFTER_S)

    def is_idle_for(self, seconds: float) -> bool:
        """Return whether it has done nothing for this long, and for longer than its steps take."""
        sampler = self.sampler
        return sampler is not None and sampler.idle_s > max(seconds, sampler.job.usual_silence_s)

    @property
    def thread_environment(self) -> Mapping[str, str]:
        """Its thread variables, unless its profile is being measured with them already."""
        return self.spec.pod.thread_environment if self.group.is_profile_final else {}

    @property
    def environment_threads(self) -> int | None:
        """The thread count that those variables set."""
        return threads_set_by(self.thread_environment)

    @cached_property
    def gpu_reserved_share(self) -> float | None:
        """The share of a GPU's memory that the user's variables have JAX take, or None if they do not say."""
        return reserved_share_set_by(self.spec.command.environment)

    @property
    def current_cores(self) -> float:
        """The cores that it used most recently."""
        return self.sampler.cores if self.sampler else 0.0

    @property
    def current_steps_per_s(self) -> float | None:
        """Its speed between its latest reports."""
        if not self.sampler or not self.sampler.slices:
            return None
        return self.sampler.slices[-1].rate

    @property
    def solo_steps_per_s(self) -> float | None:
        """Its speed with the machine to itself, if the profile knows that."""
        if self.group.profile and self.group.has_step_rate:
            return self.group.profile.steps_per_s
        return None

    def exit_status(self, process: Job) -> int | None:
        """Return how the job has ended, or None while its command or its work in the background goes on."""
        if process.exit_status != 0:
            return process.exit_status
        if self.spec.origin == "pod":  # A pod ends with its command, as it would on a cluster.
            return 0
        self.background = self.background or Background(process, self.spec.command.argv)
        return self.background.status()

    def note_progress(self, sampler: Sampler[Job]) -> None:
        """Take over the steps, the speed and the reward that its process has reported."""
        self.steps = sampler.job.steps
        self.steps_per_s = sampler.steps_per_s
        first = sampler.first_report
        last = sampler.job.last_report
        is_too_short = self.steps_per_s is None and not sampler.job.counter.unit_changes
        if is_too_short and first and last and last.at_s > first.at_s:
            self.steps_per_s = (last.steps - first.steps) / (last.at_s - first.at_s)
        if rewards := sampler.job.rewards:
            self.reward = rewards.reward
            self.reward_name = rewards.name
            self.has_diverged = rewards.has_diverged

    def wait_again(self) -> None:
        """Forget an attempt that has ended, so that the job starts afresh."""
        self.state = "waiting"
        self.cause = None
        self.exit_code = None
        self.finished_s = None
        self.background = None
        self.code_version = None
        self.cores_beyond_profile = None
        self.gpu_indexes = []
        self.holds_gpu = False
        self.reward = None
        self.has_diverged = False
        self.cpus = []
        self.last_lines = []
        self.training_s = 0.0
        self.predicted_work_s = 0.0

    def summarize_retention(self) -> None:
        """Set the predicted and the observed retention over the whole run, for the report."""
        if self.training_s:
            self.predicted_retention = self.predicted_work_s / self.training_s
        if self.steps_per_s and self.solo_steps_per_s:
            self.observed_retention = self.steps_per_s / self.solo_steps_per_s
