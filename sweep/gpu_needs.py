"""Work out what a job needs of the GPUs: from its pod, its command, and what its like were seen to use."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from rlsched.common.objects.values import is_gpu
from rlsched.profiler.measuring.passive import is_settled

from .groups import SeedGroup
from .job import SweepJob

_SETS_VISIBLE_GPUS = re.compile(r"CUDA_VISIBLE_DEVICES=['\"]?([\d,]*)")
_NAMES_A_GPU = re.compile(r"cuda:([1-9]\d?)")
_GPU_PARAMETER = re.compile(
    r"(?:^|(?<!num)(?<!use)(?<!\bn)[-_.])(?:gpu|cuda|device)(?:[-_]?id)?s?$", re.IGNORECASE
)
_LAUNCHER = re.compile(
    r"\b(?:torchrun|deepspeed|mpirun|mpiexec|accelerate launch|torch\.distributed\.\w+)\b"
    r"|(?:gpus_per_node|num[-_]gpus|n_gpus)[= ](?:[2-9]|\d\d)"
)
_STEADY_S = 3.0  # A job's size is known once it has not grown for this long.
_LONGEST_LOADING_S = 60.0  # for a silent job that has CUDA's libraries, and may yet use them


@dataclass
class _Seen:
    """This is what the jobs of one group, or of one script, were seen to do."""

    uses_gpu: bool | None = None
    peak_bytes: int = 0
    is_size_known: bool = False


def requested_gpus(job: SweepJob) -> int:
    """Return how many GPUs a job's pod requests."""
    return sum(amount for name, amount in job.spec.pod.requests.items() if is_gpu(name))


def chosen_gpus(job: SweepJob, indexes: Sequence[int]) -> list[int] | None:
    """Return those of these GPUs that the user has placed a job on, or None if that is left to the sweep."""
    if requested_gpus(job):
        return None
    command = job.spec.command
    line = " ".join(command.argv)
    setting = _SETS_VISIBLE_GPUS.search(line)
    visible = setting[1] if setting else command.env.get("CUDA_VISIBLE_DEVICES")
    if visible is not None:
        return [index for index in indexes if str(index) in visible.split(",")]
    values = [value for name, value in job.params.items() if _GPU_PARAMETER.search(name)]
    places = set(re.findall(r"\d+", " ".join(values))) | set(_NAMES_A_GPU.findall(line))
    if places or job.must_see_all_gpus:
        return [index for place, index in enumerate(indexes) if str(place) in places]
    return None


def is_launcher(job: SweepJob) -> bool:
    """Return whether a command spreads itself over several GPUs."""
    return bool(_LAUNCHER.search(" ".join(job.spec.command.argv)))


class GpuNeeds:
    """GpuNeeds learns from the running jobs. Other jobs of a script are a first guess for each group."""

    def __init__(self) -> None:
        self._of_group: defaultdict[SeedGroup, _Seen] = defaultdict(_Seen)
        self._of_script: defaultdict[str, _Seen] = defaultdict(_Seen)
        self._grew_at_s: dict[SeedGroup, float] = {}

    def uses_gpu(self, job: SweepJob) -> bool | None:
        """Return whether a job uses a GPU, or None if that is not known yet."""
        group = job.group
        if requested_gpus(job) or job.holds_gpu or (group.profile and group.profile.gpu):
            return True
        if (seen := self._of_group[group].uses_gpu) is not None:
            return seen
        if group.is_profile_final and not group.is_profile_doubted:
            return False
        return self._of_script[job.script].uses_gpu

    def size_bytes(self, job: SweepJob, gpu_bytes: int) -> int | None:
        """Return the memory that a job needs on each of its GPUs, or None if that is not known yet."""
        own = self._of_group[job.group]
        known = [job.spec.pod.gpu_memory_bytes, stated_bytes(job)]
        if own.is_size_known:
            known.append(own.peak_bytes)
        elif not any(known) and self._of_script[job.script].is_size_known:
            known.append(self._of_script[job.script].peak_bytes)
        if not own.is_size_known and job.gpu_reserved_share:
            known.append(round(job.gpu_reserved_share * gpu_bytes))
        return max(own.peak_bytes, *filter(None, known)) if any(known) else None

    def learn(self, job: SweepJob, held_bytes: int, now_s: float) -> bool:
        """Take in the memory that a running job holds on a GPU, and return whether that was news."""
        seen = self._of_group[job.group]
        before = (seen.uses_gpu, seen.is_size_known)
        if held_bytes > 1.02 * seen.peak_bytes:
            self._grew_at_s[job.group] = now_s
        if held_bytes:
            is_steady = is_warm(job) and now_s > self._grew_at_s[job.group] + _STEADY_S
            self._note_use(job, held_bytes, is_steady)
        elif seen.uses_gpu is None and _has_had_time(job):
            self._note_no_use(job)
        return before != (seen.uses_gpu, seen.is_size_known)

    def note_success(self, job: SweepJob) -> None:
        """Take what was seen of a job that has run to its end for all that there is."""
        if job.holds_gpu:
            self._note_use(job, 0, is_size_known=True)
        elif self._of_group[job.group].uses_gpu is None:
            self._note_no_use(job)

    def _note_use(self, job: SweepJob, held_bytes: int, is_size_known: bool) -> None:
        for seen in (self._of_group[job.group], self._of_script[job.script]):
            seen.uses_gpu = True
            seen.peak_bytes = max(seen.peak_bytes, held_bytes)
            seen.is_size_known |= is_size_known

    def _note_no_use(self, job: SweepJob) -> None:
        self._of_group[job.group].uses_gpu = False
        of_script = self._of_script[job.script]
        of_script.uses_gpu = bool(of_script.uses_gpu)


def stated_bytes(job: SweepJob) -> int | None:
    """Return the GPU memory in a profile that the user gave. One from a sweep may be of a changed script."""
    return job.group.given_gpu.memory_bytes if job.group.given_gpu else None


def is_warm(job: SweepJob) -> bool:
    """Return whether a job has begun to train, as far as that can be seen."""
    sampler = job.sampler
    if sampler is None or not is_settled(sampler):
        return False
    process = sampler.job
    if process.now_s() > _LONGEST_LOADING_S and not process.counter.output.promises_a_count:
        return True
    is_in_first_step = sampler.first_report is None and process.counter.output.promises_a_count
    return process.learning is not False and not is_in_first_step


def _has_had_time(job: SweepJob) -> bool:
    """Return whether a job would have touched a GPU by now, if it were going to."""
    sampler = job.sampler
    if sampler is None or not is_settled(sampler):
        return False
    if sampler.first_report or sampler.job.now_s() > _LONGEST_LOADING_S:
        return True
    sampler.read_runtimes()
    return "cuda" not in sampler.runtimes
