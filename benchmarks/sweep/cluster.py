"""Send a queue through a real kube-scheduler to one stand-in node, which has this machine's cores."""

import time
from collections.abc import Sequence
from contextlib import ExitStack

from benchmarks.scheduling import rig
from rlsched.common.files.documents import Json
from tests.support.control_plane import ControlPlane
from tests.support.managed import register_webhook
from tests.support.objects import container, marked, pod
from tests.support.stand_in_node import StandInNode

from .mix import STEPS, Job, JobType, reward_in
from .preparation import Preparation
from .trials import Outcome, given_up
from .ways import CPUS, WITHOUT_PROFILES, WITHOUT_TREES, WITHOUT_TUNING, Ours, Rival, Way

CARELESS_REQUEST = "250m"


def run(plane: ControlPlane, prepared: Preparation, way: Way, jobs: list[Job], limit_s: float) -> Json:
    """Run the queue in one way, and return the trial's result."""
    if isinstance(way, Rival):
        return run_pods(plane, [rivals_pod(job, way, prepared) for job in jobs], None, limit_s)
    flags = register_webhook(plane)
    if way == WITHOUT_TREES:
        flags = [*flags, "--model", prepared.prior_alone()]
    pods = [_managed_pod(job, way) for job in jobs]
    return run_pods(plane, pods, {}, limit_s, flags=flags, has_agent=way != WITHOUT_PROFILES)


def request_of(job_type: JobType, rival: Rival, prepared: Preparation) -> str:
    """Return a job's CPU request. A measured one is rounded down, or jobs of 1.01 cores would idle others."""
    if rival.jobs_at_once:
        return f"{1000 * CPUS // rival.jobs_at_once}m"
    tenths = int(10 * prepared.profile(job_type, rival).spec.cpu.cores + 0.2)
    return f"{100 * min(10 * CPUS, max(1, tenths))}m"


def rivals_pod(job: Job, rival: Rival, prepared: Preparation) -> Json:
    """Return a pod for the stock scheduler, which runs here under rlsched's name."""
    main = container(env=dict(rival.variables), cpu=request_of(job.job_type, rival, prepared))
    main["command"] = job.job_type.argv(job.seed, rival.threads_in_code)
    return pod(job.name, containers=[main], schedulerName="rlsched", restartPolicy="Never")


def _managed_pod(job: Job, way: Ours) -> Json:
    """Return the job as a researcher wrote it. Its label stands for that of a managed namespace."""
    main = container(cpu=CARELESS_REQUEST) | {"command": job.job_type.argv(job.seed)}
    annotations = {"rlsched.io/steps-regex": STEPS}
    if way == WITHOUT_TUNING:
        annotations["rlsched.io/tune"] = "false"
    body = pod(job.name, containers=[main], restartPolicy="Never")
    return marked(body, {"rlsched.io/managed": "true"}, annotations)


def run_pods(
    plane: ControlPlane,
    pods: list[Json],
    settings: Json | None,
    limit_s: float,
    *,
    flags: Sequence[object] = (),
    has_agent: bool = False,
) -> Json:
    """Create the pods in order, and return the trial's result. No `settings` means the stock scheduler."""
    names = [body["metadata"]["name"] for body in pods]
    with ExitStack() as stack:
        for kind in ("Node", "Pod", "JobProfile", "NodeLoad", "ObservationLog", "CorrectionLog"):
            stack.callback(plane.delete, kind)
        node = StandInNode(plane, "only", stack, memory="20Gi")
        stack.enter_context(rig.scheduler(plane, settings, flags))
        if has_agent:
            stack.enter_context(node.agent())
        began_s = time.monotonic()
        plane.create(*pods)
        while not node.runs.keys() >= set(names):
            if time.monotonic() > began_s + limit_s:
                return given_up(limit_s)
            time.sleep(0.5)
    done = []
    for name in names:
        ran = node.runs[name]
        assert ran.status == 0, ran.output
        done.append(Outcome(name, ran.started_s - began_s, ran.finished_s - began_s, reward_in(ran.output)))
    return {
        "took_s": max(each.finished_s for each in done),
        "jobs": done,
        "cpu_s": sum(node.runs[name].cpu_s for name in names),
    }
