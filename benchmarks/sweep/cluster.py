"""Send a queue of real RL jobs through a real kube-scheduler to one two-core node. Run it as root.

The stock scheduler gets (a) one request for all jobs, the best in a pilot of each value; (b) each job's
measured use; (c) one thread in each job's code, and the use measured with that. rlsched gets a small request
and the profiles; with tuning, also the variables from `rlsched tune`, and profiles taken with those.
It runs with its default settings, and with a `leastGain` that lets in jobs which add nothing, as 0.1.0 did.
The targets: with tuning, 1.5 times sooner than (a), 1.2 times sooner than (b), and level with (c); placing
alone ahead of (a); 90% of floors kept; at most 3% lost on the mix `same`.
"""

import argparse
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from benchmarks.scheduling import rig
from rlsched.common.files.documents import Json
from rlsched.scheduler.placement.pod_info import DEFAULT_FLOOR
from rlsched.scheduler.report.charts import Bar, bar_chart
from tests.support.control_plane import ControlPlane
from tests.support.objects import container, pod

from .kubelet import run_pods
from .mix import Job, JobType, queue
from .preparation import Preparation
from .trials import (
    NO_LIMIT_S,
    TrialKey,
    Trials,
    fastest_arm,
    interleaved,
    mean_and_range,
    outcomes,
    reward_shift,
)

REQUESTS = (2.0, 1.0, 0.66, 0.5, 0.33)  # one job at a time, two, and so on
SMALL_REQUEST = 0.25
PLACING = "rlsched placing"
TUNING = "rlsched tuning"
LAX = {"leastGain": -0.15}
RLSCHED_ARMS = {
    PLACING: {},
    TUNING: {},
    f"{PLACING}, lax": LAX,
    f"{TUNING}, lax": LAX,
}  # with each arm's settings
ALONE = "alone 2"  # one seed of each job type, with the whole node for its request


def variant_of(arm: str) -> str:
    """Return the variant of the jobs that an arm runs, as Preparation names it."""
    if arm == "(c)":
        return "expert"
    return "tuned" if arm.startswith(TUNING) else "plain"


def request_of(job_type: JobType, arm: str, prepared: Preparation) -> str:
    """Return the CPU request that an arm gives to a job."""
    if arm in ("(b)", "(c)"):  # rounded down, or two jobs of 1.01 cores would never share the node
        used = prepared.profile(job_type, variant_of(arm)).spec.cpu.cores
        cores = min(2.0, max(0.1, int(10 * used + 0.2) / 10))
    else:
        cores = SMALL_REQUEST if arm in RLSCHED_ARMS else float(arm.split()[-1])
    return f"{round(1000 * cores)}m"


def pod_of(job: Job, arm: str, prepared: Preparation) -> Json:
    """Return the pod that runs a job under an arm."""
    env = prepared.env(job.job_type) if variant_of(arm) == "tuned" else None
    main = container(env=env, cpu=request_of(job.job_type, arm, prepared))
    main["command"] = job.job_type.argv(job.seed, 1 if arm == "(c)" else None)
    profile_name = prepared.profile(job.job_type, variant_of(arm)).name if arm in RLSCHED_ARMS else None
    return pod(job.name, profile_name, containers=[main], schedulerName="rlsched", restartPolicy="Never")


def run(plane: ControlPlane, arm: str, jobs: list[Job], prepared: Preparation, limit_s: float) -> Json:
    """Run the queue under one arm, and return the trial's result."""
    pods = [pod_of(job, arm, prepared) for job in jobs]
    if arm in RLSCHED_ARMS:
        job_types = {job.job_type for job in jobs}
        plane.create(*(prepared.profile(job_type, variant_of(arm)).to_dict() for job_type in job_types))
    return run_pods(plane, pods, RLSCHED_ARMS.get(arm), limit_s)


class Figures(NamedTuple):
    """Figures holds the columns of the table, for one arm in one repeat."""

    makespan_s: float
    over_tuning: float
    mean_completion_s: float
    steps_per_s: float
    cpu_use: float
    useful_cpu_use: float  # counts only the CPU time that the jobs took with one thread each, under (c)
    floors_kept: float  # a floor is half the speed that the job had alone, as submitted, in the same repeat
    reward_shift: float


def floors_kept(arm: str, trials: dict[str, Json], jobs: list[Job]) -> float:
    """Return the share of an arm's jobs that kept their floor, in one repeat."""
    type_of = {job.name: job.job_type.name for job in jobs}
    alone_s = {type_of[each.job]: each.run_time_s for each in outcomes(trials[ALONE])}
    return fmean(
        alone_s[type_of[each.job]] / each.run_time_s >= DEFAULT_FLOOR for each in outcomes(trials[arm])
    )


def print_settings_table(repeats: list[dict[str, Json]], jobs: list[Job]) -> None:
    """Print how rlsched's arms compare with each other."""
    print("| how | makespan, s | over the lax setting's | floors kept |")
    for arm in RLSCHED_ARMS:
        lax = arm if RLSCHED_ARMS[arm] else f"{arm}, lax"
        makespans = mean_and_range(trials[arm]["took_s"] for trials in repeats)
        ratios = mean_and_range((trials[arm]["took_s"] / trials[lax]["took_s"] for trials in repeats), ".2f")
        kept = mean_and_range((floors_kept(arm, trials, jobs) for trials in repeats), ".0%")
        print(f"| {arm} | {makespans} | {ratios} | {kept} |")


def figures_of(arm: str, trials: dict[str, Json], jobs: list[Job]) -> Figures:
    """Return one arm's figures, from the trials of all arms in one repeat."""
    took_s = trials[arm]["took_s"]
    done = outcomes(trials[arm])
    return Figures(
        makespan_s=took_s,
        over_tuning=took_s / trials[TUNING]["took_s"],
        mean_completion_s=fmean(each.finished_s for each in done),
        steps_per_s=sum(job.job_type.steps for job in jobs) / took_s,
        cpu_use=sum(each.cpu_s for each in done) / (2 * took_s),
        useful_cpu_use=sum(each.cpu_s for each in outcomes(trials["(c)"])) / (2 * took_s),
        floors_kept=floors_kept(arm, trials, jobs),
        reward_shift=reward_shift(done, outcomes(trials["(b)"]), jobs),
    )


def row(arm: str, repeats: list[dict[str, Json]], jobs: list[Job]) -> str:
    """Return an arm's row of the table, with each figure's mean and range over the repeats."""
    columns = zip(*(figures_of(arm, trials, jobs) for trials in repeats), strict=True)
    forms = (".0f", ".2f", ".0f", ".0f", ".0%", ".0%", ".0%", ".2f")
    return f"| {arm} | {' | '.join(map(mean_and_range, columns, forms))} |"


def chart(best: str, repeats: list[dict[str, Json]]) -> str:
    """Return an SVG chart of the main arms' makespans. `best` is the fastest arm of type (a)."""
    labels = {
        best: "stock, the best single request",
        "(b)": "stock, measured requests",
        PLACING: PLACING,
        "(c)": "stock, an expert's threads",
        TUNING: "rlsched placing and tuning",
    }
    times = {label: [trials[arm]["took_s"] for trials in repeats] for arm, label in labels.items()}
    bars = [Bar(label, fmean(each), mean_and_range(each)) for label, each in times.items()]
    return bar_chart(
        "Seconds to finish a queue of real RL jobs on two cores (mean and range)", bars, 200, 360
    )


def main() -> None:
    """Find the best single request, run every arm, and print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, metavar="FOLDER", help="stores the runs, which a rerun skips")
    parser.add_argument("--mix", choices=["lab", "same"], default="lab")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only-rlsched", action="store_true", help="compare its settings, and run no rival")
    args = parser.parse_args()
    trials = Trials(args.work, "cluster")
    all_jobs = queue(args.mix, 0)
    prepared = Preparation(trials)
    job_types = sorted({job.job_type for job in all_jobs})
    for label, tuned in {"profiling": False, "profiling and tuning": True}.items():
        print(f"{label}: {sum(prepared.cost_s(job_type, tuned) for job_type in job_types):.0f} s")
    with rig.control_plane() as plane:

        def trial(arm: str, repeat: int, limit_s: float = NO_LIMIT_S) -> Json:
            jobs = [Job(job_type, 0) for job_type in job_types] if arm == ALONE else queue(args.mix, repeat)
            return trials.run_once(
                TrialKey(args.mix, arm, repeat), partial(run, plane, arm, jobs, prepared, limit_s)
            )

        placing = [arm for arm in RLSCHED_ARMS if arm.startswith(PLACING)]
        tuning = [arm for arm in RLSCHED_ARMS if arm.startswith(TUNING)]

        def repeat_all(arms: list[str]) -> list[dict[str, Json]]:
            return [
                {arm: trial(arm, each) for arm in interleaved(arms, each)} for each in range(args.repeats)
            ]

        if args.only_rlsched:
            print_settings_table(repeat_all([*placing, ALONE, *tuning]), all_jobs)
            return
        best = fastest_arm(
            [f"(a) {request:g}" for request in REQUESTS], lambda arm, s: trial(arm, 0, s)["took_s"]
        )
        repeats = repeat_all(
            [best, "(b)", *placing, ALONE, tuning[0], "(c)", tuning[1]]
        )  # Rivals run close in time.
    print(
        "| how | makespan, s | over ours with tuning | mean completion, s | steps/s | CPU use | useful"
        " | floors kept | reward's shift |"
    )
    for arm in (best, "(b)", "(c)", *RLSCHED_ARMS):
        print(row(arm, repeats, all_jobs))
    (trials.folder / f"{args.mix}.svg").write_text(chart(best, repeats) + "\n")


if __name__ == "__main__":
    main()
