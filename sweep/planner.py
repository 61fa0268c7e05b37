"""Choose which of a sweep's jobs start now, by placing them on a cluster of one node.

Nothing here touches a process: the runner does that.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from rlsched.common.objects.values import GPU, NamespacedName, Node, Pod, is_gpu
from rlsched.common.objects.workloads import MAX_PODS
from rlsched.predictor.correction.table import Corrections
from rlsched.predictor.sharing.fallback import FallbackPredictor
from rlsched.predictor.sharing.profile_summary import ProfileSummary
from rlsched.scheduler.placement.cluster import Cluster
from rlsched.scheduler.placement.decide import decide, evaluate_on
from rlsched.scheduler.placement.decision import Decision, Level
from rlsched.scheduler.placement.gangs import plan_gang
from rlsched.scheduler.placement.node_predictor import NodePredictor
from rlsched.scheduler.placement.pod_info import DEFAULT_FLOOR, profiled_cpu_demand
from rlsched.scheduler.placement.settings import Settings
from rlsched.scheduler.placement.yield_gain import TOLERATED_FALL

from .groups import SeedGroup
from .job import SweepJob
from .memory import MemoryWatch
from .workstation import Workstation

# A job that adds less than this to the yield would only slow the others, and delay their results.
_MIN_YIELD_GAIN = 0.2
# So few busy seeds of an unprofiled group run at once that a wrong guess about them is soon corrected.
_MAX_UNPROFILED_SEEDS = 2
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
    state: str
    owner: str  # empty unless the owner limits its parallelism
    gang: NamespacedName | None
    floor: float | None
    gpu_memory_bytes: int | None
    requests: tuple[tuple[str, int], ...]


class Planner:
    """A Planner mirrors the live jobs as pods on one node, and asks placement which others fit there."""

    def __init__(self, workstation: Workstation, predictor: FallbackPredictor, memory: MemoryWatch) -> None:
        self._memory = memory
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
        """Return the newest job that would have been rejected, had its spinning threads been known."""
        for job, pod in reversed(list(self._placed.items())):
            if job.may_be_paused and pod.is_workload and not pod.gang and self._spinning_threads(job):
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
        if cause := _why_too_few_gpus(jobs, self._node):
            for job in jobs:
                job.cause = cause
            return cause
        running = [job for job, pod in self._placed.items() if pod.is_workload]
        if reason := _concurrency_limit(jobs[0], running, self._node.cpus):
            return reason
        paused = [job for job in jobs if job in self._placed]
        if self._placed and not paused and len(self._placed) + len(jobs) > self._max_jobs:
            return "the limit on open files allows no more jobs"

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
                self._add(job, paused=False)
        return reason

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

        Of what the user's pod asks of a node, only resources mean anything here, so selectors are left out.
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
            gpu_reserved_share=_gpu_reserved_share_of(job),
            min_retention=0.0 if is_idle else _floor_of(job),
            gpu_memory_bytes=self._gpu_memory_bytes_of(job),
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
        if count := gpus_needed(job, self._node):
            requests[GPU] = count
        return requests

    def _gpu_memory_bytes_of(self, job: SweepJob) -> int:
        declared_bytes = job.spec.pod.gpu_memory_bytes or 0
        measured = job.group.profile.gpu if job.group.profile else None
        is_known = declared_bytes or (measured and job.group.is_profile_stable)
        gpus = self._node.gpus
        if gpus and not is_known and gpus_needed(job, self._node):
            # It takes all of the memory, so that nothing shares a GPU with a job of unknown size.
            return gpus.memory_bytes or 0
        return max(declared_bytes, measured.memory_bytes if measured else 0)


def gpus_needed(job: SweepJob, node: Node) -> int:
    """Return how many GPUs a job gets. One that was seen to use a GPU gets one, even if it requests none."""
    requested = sum(amount for name, amount in job.spec.pod.requests.items() if is_gpu(name))
    if requested:
        return requested
    return 1 if node.gpus and job.group.profile and job.group.profile.gpu else 0


def _gpu_reserved_share_of(job: SweepJob) -> float:
    """Return what the user has JAX reserve, unless the job was seen not to. `run` itself allows none."""
    measured = job.group.profile.gpu if job.group.profile else None
    if measured and job.group.is_profile_stable and not measured.reserved_share:
        return 0.0
    return job.gpu_reserved_share or 0.0


def _why_too_few_gpus(jobs: Sequence[SweepJob], node: Node) -> str:
    """Return why a job can never start, if it needs more whole GPUs than the machine has."""
    needed = max(gpus_needed(job, node) for job in jobs)
    present = node.gpus.physical if node.gpus else 0
    if needed > present:
        return f"insufficient {GPU} (needs {needed}, and the machine has {present})"
    return ""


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
    elif group.summary:
        profile = group.summary
    else:  # Whatever it requests, a job of which nothing is known may keep a core busy.
        profile = ProfileSummary.of_use(max(1.0, job.spec.pod.request_cores))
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
        job.state,
        job.spec.owner if job.spec.owner_parallelism < MAX_PODS else "",
        pod.gang,
        pod.min_retention,
        pod.gpu_memory_bytes,
        tuple(pod.requests.items()),
    )


def _floor_of(job: SweepJob) -> float:
    """Return the job's own floor, or else the default, which applies only to a profiled job in no gang."""
    pod = job.spec.pod
    if pod.min_retention is not None:
        return pod.min_retention
    return DEFAULT_FLOOR if job.group.summary and not pod.gang else 0.0


def _concurrency_limit(job: SweepJob, running: Sequence[SweepJob], cpus: float) -> str:
    """Return why the job must wait for others of its owner or its group, or "" if it need not."""
    if job.spec.pod.gang or job.state == "paused":
        return ""
    if sum(other.spec.owner == job.spec.owner for other in running) >= job.spec.owner_parallelism:
        return "its Job runs as many pods as its parallelism allows"
    if sum(other.group is job.group for other in running) >= _max_running_seeds(job.group, cpus):
        return "another seed of it is being profiled"
    return ""


def _max_running_seeds(group: SeedGroup, cpus: float) -> float:
    """Return how many of a group's jobs may run at once, which is few until its profile can be trusted."""
    if group.has_succeeded:
        return math.inf
    if not group.is_light:
        return math.inf if group.is_profile_stable else _MAX_UNPROFILED_SEEDS
    if group.is_profile_stable and group.has_step_rate:
        return math.inf
    # A job that seems light before its first steps may only be waiting for something.
    return max(_MAX_UNPROFILED_SEEDS, 2 * cpus)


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
