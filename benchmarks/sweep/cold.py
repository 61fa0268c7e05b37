"""Send a queue with no profiles and a careless request to a managed namespace. Run it as root.

rlsched starts with nothing learnt, and with its default settings, webhook and agent. The targets on the lab's
mix: 1.5 times sooner than the stock scheduler's best single request, and within 10% of an expert, who sets
one thread in each job's code and requests what that uses. On jobs that mostly wait on a simulator: 1.3 times
sooner than with no agent, and so no automatic profiles.
"""

import argparse
from functools import partial
from pathlib import Path
from statistics import fmean

from benchmarks.scheduling import rig
from rlsched.common.files.documents import Json
from tests.support.control_plane import ControlPlane
from tests.support.managed import register_webhook
from tests.support.objects import container, marked, pod

from . import cluster
from .kubelet import run_pods
from .mix import STEPS, Job, queue
from .preparation import Preparation
from .trials import NO_LIMIT_S, TrialKey, Trials, fastest_arm, interleaved, mean_and_range, outcomes

OURS = "rlsched"
NO_AGENT = "rlsched, with no agent"
EXPERT = "(c)"


def run_ours(plane: ControlPlane, jobs: list[Job], *, has_agent: bool) -> Json:
    """Run the jobs as a researcher wrote them. The label stands for that on a namespace."""
    pods = []
    for job in jobs:
        main = container(cpu=str(cluster.SMALL_REQUEST)) | {"command": job.job_type.argv(job.seed)}
        body = pod(job.name, containers=[main], restartPolicy="Never")
        pods.append(marked(body, {"rlsched.io/managed": "true"}, {"rlsched.io/steps-regex": STEPS}))
    return run_pods(plane, pods, {}, NO_LIMIT_S, flags=register_webhook(plane), has_agent=has_agent)


def main() -> None:
    """Run every arm, and print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, metavar="FOLDER", help="stores the runs, which a rerun skips")
    parser.add_argument("--mix", choices=["lab", "waiting"], default="lab")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    trials = Trials(args.work, "cold")
    prepared = Preparation(trials)
    with rig.control_plane() as plane:

        def trial(arm: str, repeat: int, limit_s: float = NO_LIMIT_S) -> Json:
            jobs = queue(args.mix, repeat)
            run = partial(cluster.run, plane, arm, jobs, prepared, limit_s)
            if arm in (OURS, NO_AGENT):
                run = partial(run_ours, plane, jobs, has_agent=arm == OURS)
            return trials.run_once(TrialKey(args.mix, arm, repeat), run)

        rival = NO_AGENT
        if args.mix == "lab":
            requests = [f"(a) {request:g}" for request in cluster.REQUESTS]
            rival = fastest_arm(requests, lambda arm, limit_s: trial(arm, 0, limit_s)["took_s"])
        arms = [rival, OURS, EXPERT]
        repeats = [{arm: trial(arm, each) for arm in interleaved(arms, each)} for each in range(args.repeats)]

    print("| how | makespan, s | over rlsched's | mean completion, s | CPU use | profiles made |")
    for arm in arms:
        own = [each[arm] for each in repeats]
        cells = (
            mean_and_range(each["took_s"] for each in own),
            mean_and_range((each[arm]["took_s"] / each[OURS]["took_s"] for each in repeats), ".2f"),
            mean_and_range(fmean(job.finished_s for job in outcomes(each)) for each in own),
            mean_and_range(
                (sum(job.cpu_s for job in outcomes(each)) / 2 / each["took_s"] for each in own), ".0%"
            ),
            mean_and_range(each["profiles"] for each in own),
        )
        print(f"| {arm} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
