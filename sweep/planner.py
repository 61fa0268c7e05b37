"""Choose which of a sweep's jobs start now, by placing them on a cluster of one node.

GPUs are handed out by what is measured on them. Nothing here touches a process: the runner does that.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from rlsched.common.objects.values import NamespacedName, Pod
from rlsched.common.objects.workloads import MAX_PODS
from rlsched.predictor.correction.table import Corrections
from rlsched.predictor.sharing.fallback import FallbackPredictor
from rlsched.predictor.sharing.profile_summary import ProfileSummary, is_far_more
from rlsched.scheduler.placement.cluster import Cluster
from rlsched.scheduler.placement.decide import decide, evaluate_on
from rlsched.scheduler.placement.decision import Decision, Level
from rlsched.scheduler.placement.gangs import plan_gang
from rlsched.scheduler.placement.node_predictor import NodePredictor
from rlsched.scheduler.placement.pod_info import DEFAULT_FLOOR, profiled_cpu_demand
from rlsched.scheduler.placement.settings import Settings
from rlsched.scheduler.placement.yield_gain import TOLERATED_FALL

from .gpus import GpuSharing
from .groups import Family, SeedGroup
from .job import SweepJob
from .memory import MemoryWatch
from .workstation import Workstation

# A job that adds less than this to the yield would only slow the others, and delay their results.
_MIN_YIELD_GAIN = 0.2
# So few busy seeds of an unprofiled group run at once that a wrong guess about them is soon corrected.
_MAX_UNPROFILED_SEEDS = 2
_UNKNOWN_BYTES = 2**30  # what each seed is taken to need, before any has been measured
LACKS_MEMORY = "insufficient memory for what the jobs use or are growing to"
_OTHER_WORK = "other work"  # No namespace has such a name.


class _GroupRank(NamedTuple):
    """A _GroupRank orders the groups among jobs of equal priority. The lowest starts first."""

    needs_whole_machine: bool  # these go last, where they hold nobody up
    is_busy: bool  # light jobs fit beside busy ones, and if left to the end would idle the cores
    is_profiled: bool  # unknown groups go early, so that they become known
    minus_duration_s: float  # long jobs go before short ones, which then fill the end


class _EquivalenceClass(NamedTuple):
    """Jobs of one _EquivalenceClass get the same answer, so a plan stops trying them after one rejection."""

    group: SeedGroup | None  # None for all groups of which nothing is known
    family: Family | None  # None unless it has a first guess
    script: str
    state: str
    owner: str  # empty unless the owner limits its parallelism
    gang: NamespacedName | None
    floor: float | None
    gpu_memory_bytes: int | None
    attempts: int
    requests: tuple[tuple[str, int], ...]


class Planner:
    """A Planner mirrors the live jobs as pods on one node, and asks placement which others fit there."""

    def __init__(
        self, workstation: Workstation, predictor: FallbackPredictor, memory: MemoryWatch, gpus: GpuSharing
    ) -> None:
        self._memory = memory
        self._gpus = gpus
        self._node = workstation.node
        self._max_jobs = workstation.max_jobs
        self._node_predictor = NodePredictor(predictor)
        # The planner has a rule of its own for jobs that add little, which knows when a sweep nears its end.
        settings = Settings(least_gain=-TOLERATED_FALL)
        self._cluster = Cluster(settings, requests_are_weights=False)
        self._cluster.set_node(self._node.name, self._node)
        self._placed: dict[SweepJob, Pod] = {}  # the jobs that run or are paused
        self._other_work: list[Pod] = []

    def set_corrections(self, corrections: Corrections) -> None:
        """Correct all predictions from now on by what has been seen on this machine."""
        self._cluster.recorrect(self._cluster.set_corrections(corrections))

    def set_other_work(self, cores: float) -> None:
        """Count other programs' use of the CPUs as jobs of one thread each, whose losses weigh as ours do."""
        for pod in self._other_work:
            self._cluster.remove_pod(pod.key, self._node.name)
        count = math.ceil(cores)
        self._other_work = [
            Pod(_OTHER_WORK, str(index), node_name=self._node.name, min_retention=0.0)
            for index in range(count)
        ]
        for pod in self._other_work:
            self._cluster.set_pod_profile(pod.key, ProfileSummary.of_use(cores / count))
            self._cluster.add_pod(pod, self._node.name)

    def sync(self, alive: Sequence[SweepJob]) -> None:
        """Replace the node's pods by these running and paused jobs, with their latest profiles."""
        for job in list(self._placed):
            self._remove(job)
        for job in alive:
            self._add(job, paused=job.state == "paused")

    def find_job_to_pause(self) -> SweepJob | None:
        """Return the newest job that would have been rejected, had its threads and its use been known."""
        for job, pod in reversed(list(self._placed.items())):
            if job.may_be_paused and pod.is_workload and not pod.gang and self._was_misjudged(job):
                self._remove(job)
                decision = decide(self._register(job, paused=False), self._cluster, self._node_predictor)
                self._add(job, paused=job.state == "paused")
                if any(rejection.level is Level.INTERFERENCE for rejection in decision.rejections):
                    return job
        return None

    def choose(self, queue: Sequence[SweepJob], now_s: float) -> Iterator[SweepJob]:
        """Yield the jobs to start or resume, in order.

        Each of the others gets a `wait_reason`, and also a `cause` if it can never start.
        """
        rejections: dict[_EquivalenceClass, str] = {}
        active_groups = {job.group for job in self._placed}
        jobs_left = len(queue)
        is_reserved = False
        free_bytes = self._memory.limit_bytes - sum(map(self._memory.need_bytes, self._placed))
        for leader, members in _gather_gangs(queue, self._in_start_order(queue, now_s)):
            equivalence_class = _equivalence_class(leader, active_groups)
            need_bytes = sum(self._memory.need_bytes(job) for job in members if job not in self._placed)
            if self._placed and leader.state != "paused" and need_bytes >= free_bytes:
                for job in members:
                    job.wait_reason = LACKS_MEMORY
                continue
            if is_reserved:
                reason = "the machine is kept for a paused job"
            elif equivalence_class in rejections:
                reason = rejections[equivalence_class]
            else:
                reason = self._try_to_place(
                    members, is_tail=jobs_left < self._node.cpus - len(self._other_work)
                )
            for job in members:
                job.wait_reason = reason
            if not reason:
                jobs_left -= len(members)
                free_bytes -= need_bytes
                active_groups.add(leader.group)
                yield from members
            elif not leader.cause:
                rejections[equivalence_class] = reason
                is_reserved |= self._is_paused_too_long(leader, now_s)

    def predict_retentions(self) -> None:
        """Set each running job's `current_retention`, as predicted beside the others."""
        for job, pod in self._placed.items():
            if pod.is_workload:
                self._cluster.remove_pod(pod.key, self._node.name)
                decision = evaluate_on(pod, self._node.name, self._cluster, self._node_predictor)
                self._cluster.add_pod(pod, self._node.name)
                job.current_retention = decision.candidates[0].prediction.retention

    def _was_misjudged(self, job: SweepJob) -> bool:
        summary = job.group.summary if job.group.is_profile_stable else None
        return bool(
            self._spinning_threads(job) or (summary and is_far_more(summary.cores, job.expected_cores))
        )

    def _in_start_order(self, queue: Sequence[SweepJob], now_s: float) -> list[SweepJob]:
        """Sort the queue: jobs that were paused too long, then by priority, then by their group's rank."""
        one_job_of = {job.group: job for job in queue}
        ranks = {group: self._rank(job) for group, job in one_job_of.items()}
        return sorted(
            queue,
            key=lambda job: (
                not self._is_paused_too_long(job, now_s),
                -job.spec.pod.priority,
                ranks[job.group],
            ),
        )

    def _is_paused_too_long(self, job: SweepJob, now_s: float) -> bool:
        return job.state == "paused" and now_s - job.paused_at_s > self._cluster.settings.reserve_after_s

    def _rank(self, job: SweepJob) -> _GroupRank:
        group = job.group
        return _GroupRank(
            needs_whole_machine=self._spinning_threads(job) > max(1, self._node.cpus - 1),
            is_busy=not group.is_light,
            is_profiled=group.summary is not None,
            minus_duration_s=-(group.solo_duration_s or math.inf),
        )

    def _spinning_threads(self, job: SweepJob) -> float:
        """Return how many of the job's threads busy-wait while it runs."""
        profile = _profile_of(job, is_idle=job.is_stalled)
        node = self._node
        demand = profiled_cpu_demand(
            profile, None, job.environment_threads, node.cpus, node.processor.threads_per_core
        )
        return demand.spinning_threads

    def _try_to_place(self, jobs: Sequence[SweepJob], *, is_tail: bool) -> str:
        """Add one job or a whole gang to the node and return "", or return why it must wait.

        `is_tail` says that fewer jobs are left to start than the machine has cores.
        """
        if cause := max(map(self._gpus.why_never, jobs)):
            for job in jobs:
                job.cause = cause
            return cause
        running = [job for job, pod in self._placed.items() if pod.is_workload]
        if reason := self._concurrency_limit(jobs[0], running):
            return reason
        paused = [job for job in jobs if job in self._placed]
        if self._placed and not paused and len(self._placed) + len(jobs) > self._max_jobs:
            return "the limit on open files allows no more jobs"
        if not paused and (reason := self._gpus.assign(jobs, self._placed)):
            return reason

        for job in paused:
            self._remove(job)
        decisions = self._decide(jobs)
        rejected = next((decision for decision in decisions if not decision.candidates), None)
        if rejected is None:
            # The last few start even for no gain, so that they do not end alone on an idle machine.
            starts_anyway = not running or (is_tail and jobs[0].group.is_profile_stable)
            reason = "" if starts_anyway or _yield_gain(decisions) >= _MIN_YIELD_GAIN else self._why_full()
        elif paused and not running:
            reason = ""  # a paused job holds its memory already, and must end for any to be freed
        elif self._other_work and not running and _is_only_crowded(rejected):
            reason = ""  # other work may never end, so one job always runs
        else:
            reason = _why_rejected(rejected)
            if not self._placed and not paused:  # it does not fit even on the empty machine
                for job in jobs:
                    job.cause = reason + _detail_of(rejected)

        if reason:
            for job in paused:
                self._add(job, paused=True)
        else:
            for job in jobs:
                job.expected_cores = _profile_of(job, is_idle=False).cores
                self._add(job, paused=False)
        return reason

    def _concurrency_limit(self, job: SweepJob, running: Sequence[SweepJob]) -> str:
        """Return why the job must wait for others of its owner, its group or its grid, or else ""."""
        group = job.group
        if job.spec.pod.gang or job.state == "paused":
            return ""
        if sum(other.spec.owner == job.spec.owner for other in running) >= job.spec.owner_parallelism:
            return "its Job runs as many pods as its parallelism allows"
        if sum(other.group is group for other in running) >= self._max_running_seeds(group):
            return "another seed of it is being profiled"
        if group.is_light and not group.is_profile_stable and not group.has_succeeded:
            on_a_guess = [other for other in running if not other.group.is_profile_stable]
            if sum(other.group.family is group.family for other in on_a_guess) >= self._max_seeming_light:
                return "other points of its grid are being profiled"
        return ""

    def _max_running_seeds(self, group: SeedGroup) -> float:
        """Return how many of a group's jobs may run at once. That is few until its profile is trusted."""
        if group.has_succeeded or (group.is_profile_stable and (group.has_step_rate or not group.is_light)):
            return math.inf
        if group.is_light:
            return self._max_seeming_light
        if group.threads:  # Its pool cannot flood the cores, so only its memory is in doubt.
            return max(
                _MAX_UNPROFILED_SEEDS, min(self._node.cpus, self._memory.limit_bytes // _UNKNOWN_BYTES)
            )
        return _MAX_UNPROFILED_SEEDS

    @property
    def _max_seeming_light(self) -> float:
        """A job that seems light before its first steps may only be waiting for something."""
        return max(_MAX_UNPROFILED_SEEDS, 2 * self._node.cpus)

    def _why_full(self) -> str:
        return "the cores are full" + (", in part with other programs" if self._other_work else "")

    def _decide(self, jobs: Sequence[SweepJob]) -> list[Decision]:
        """Ask placement about one job, or about all members of a gang."""
        pods = [self._register(job, paused=False) for job in jobs]
        if gang := pods[0].gang:
            return list(plan_gang(gang, pods, self._cluster, self._node_predictor).decisions.values())
        return [decide(pods[0], self._cluster, self._node_predictor)]

    def _add(self, job: SweepJob, *, paused: bool) -> None:
        pod = replace(self._register(job, paused=paused), node_name=self._node.name)
        self._placed[job] = pod
        self._cluster.add_pod(pod, self._node.name)

    def _remove(self, job: SweepJob) -> None:
        self._cluster.remove_pod(self._placed.pop(job).key, self._node.name)

    def _register(self, job: SweepJob, *, paused: bool) -> Pod:
        """Tell the cluster what a job uses, and return the pod that stands for it. It must be off the node.

        Of what the user's pod asks of a node, placement gets only the CPUs and the memory.
        A job that is paused or stalled is idle: it holds its memory, but uses no CPU and has no floor.
        """
        given = job.spec.pod
        is_idle = paused or job.is_stalled
        pod = Pod(
            given.namespace,
            given.name,
            requests=self._requests_of(job, is_idle=is_idle),
            thread_environment=job.thread_environment,
            profile_name=job.group.name,  # by which its correction is found
            min_retention=0.0 if is_idle else _floor_of(job),
            gang_name=given.gang_name,
            gang_size=given.gang_size,
            is_workload=not paused,
        )
        self._cluster.set_pod_profile(pod.key, _profile_of(job, is_idle=is_idle))
        return pod

    def _requests_of(self, job: SweepJob, *, is_idle: bool) -> dict[str, int]:
        """Return the job's requests. That for CPU counts only until the job's real use is known."""
        given = job.spec.pod.requests
        requests = {"memory": given.get("memory", 0)}
        if not job.group.is_profile_stable and not is_idle:
            requests["cpu"] = given.get("cpu", 0)
        return requests


def _profile_of(job: SweepJob, *, is_idle: bool) -> ProfileSummary:
    """Return what the job uses, as far as that is known by now."""
    group = job.group
    memory_bytes = max(group.min_memory_bytes, group.summary.peak_memory_bytes if group.summary else 0)
    if is_idle:
        profile = ProfileSummary.of_use(0.0)
    elif job.cores_beyond_profile is not None:
        profile = ProfileSummary.of_use(job.cores_beyond_profile)
    elif group.is_profile_doubted and group.is_light:
        profile = ProfileSummary.of_use(1.0)
    elif group.expected:
        profile = group.expected
    else:  # Whatever it requests, a job of which nothing is known may keep all its threads busy.
        profile = ProfileSummary.of_use(max(group.threads or 1.0, job.spec.pod.request_cores))
    return profile._replace(peak_memory_bytes=memory_bytes)


class _Batch(NamedTuple):
    """A _Batch holds jobs that start together: a gang, or a single job."""

    leader: SweepJob  # the member that comes first in the start order
    members: list[SweepJob]


def _gather_gangs(queue: Sequence[SweepJob], in_start_order: Sequence[SweepJob]) -> Iterator[_Batch]:
    """Yield each job by itself, but a gang as a whole, where its first member stands."""
    gangs: defaultdict[NamespacedName, list[SweepJob]] = defaultdict(list)
    for job in queue:
        if gang := job.spec.pod.gang:
            gangs[gang].append(job)
    for job in in_start_order:
        gang = job.spec.pod.gang
        if not gang:
            yield _Batch(job, [job])
        elif gang in gangs:
            yield _Batch(job, gangs.pop(gang))


def _equivalence_class(job: SweepJob, active_groups: set[SeedGroup]) -> _EquivalenceClass:
    pod = job.spec.pod
    group = job.group
    is_distinct = group.summary or group.min_memory_bytes or group in active_groups
    return _EquivalenceClass(
        group if is_distinct else None,
        group.family if group.family.summary else None,
        job.script,
        job.state,
        job.spec.owner if job.spec.owner_parallelism < MAX_PODS else "",
        pod.gang,
        pod.min_retention,
        pod.gpu_memory_bytes,
        job.attempts,
        tuple(pod.requests.items()),
    )


def _floor_of(job: SweepJob) -> float:
    """Return the job's own floor, or else the default, which applies only to a profiled job in no gang."""
    pod = job.spec.pod
    if pod.min_retention is not None:
        return pod.min_retention
    return DEFAULT_FLOOR if job.group.summary and not pod.gang else 0.0


def _yield_gain(decisions: Sequence[Decision]) -> float:
    """Return what the jobs would add to the yield: their own retentions, less what their neighbours lose."""
    scores = [decision.candidates[0].score_parts for decision in decisions]
    return sum(parts["retention"] + parts["neighbours"] for parts in scores)


def _is_only_crowded(decision: Decision) -> bool:
    return all(rejection.level is Level.INTERFERENCE for rejection in decision.rejections)


def _why_rejected(decision: Decision) -> str:
    if decision.obstacle:
        return decision.obstacle
    rejection = decision.rejections[0]  # There is one node, and so one rejection.
    return "insufficient CPU for its request" if rejection.resource == "cpu" else rejection.rule


def _detail_of(decision: Decision) -> str:
    """Return the figures behind a rejection, to follow its reason in a message."""
    for rejection in decision.rejections:
        if rejection.resource == "cpu":
            return f" ({rejection.detail}): lower the request, or give it a profile"
        if rejection.detail:
            return f" ({rejection.detail})"
    return ""
