"""Compare `rlsched simulate` with real runs of a queue on a cluster. Run it as root.

It measures groups of the queue's jobs with `rlsched calibrate`, and replays each run with those speeds, the
same requests, and the time that each job took alone in that repeat. The simulator neither sets threads nor
learns, so rlsched runs here with profiles that were taken before, and with the jobs' own threads.
"""

import argparse
import json
from functools import partial
from pathlib import Path
from statistics import fmean

from benchmarks.scheduling import rig
from rlsched.common.files.documents import Json
from tests.support.control_plane import ControlPlane
from tests.support.objects import container, marked, node, pod, write
from tests.support.processes import ROOT, rlsched

from . import cluster
from .mix import ENDLESS, MIXES, STEPS, Job, JobType, job_types_in, queue
from .preparation import Preparation
from .trials import NO_LIMIT_S, TrialKey, Trials, mean_and_range, outcomes, run_times_by_type
from .ways import CPUS, Rival

IN_TURN = Rival("a whole node for each", 1)
MEASURED = Rival("measured requests", None)
PLACING = Rival("rlsched, with profiles and a quarter of a core for each", 4 * CPUS)


def calibrate(folder: Path, job_types: list[JobType], groups: int) -> Path:
    """Measure groups of the queue's jobs, and return the corpus."""
    pods = [
        pod(job_type.name, containers=[container() | {"command": job_type.argv(steps=ENDLESS)}])
        for job_type in job_types
    ]
    jobs = write(folder / "kinds.yaml", *pods)
    corpus = folder / "kinds.jsonl"
    options = ["--groups", groups, "--duration", 20, "--steps-regex", STEPS]
    done = rlsched("calibrate", "-f", jobs, "-o", corpus, *options, cwd=ROOT, timeout=None)
    assert done.returncode == 0, done.stderr
    return corpus


def real(plane: ControlPlane, prepared: Preparation, way: Rival, jobs: list[Job]) -> Json:
    """Run the queue, and return the trial's result."""
    if way != PLACING:
        return cluster.run(plane, prepared, way, jobs, NO_LIMIT_S)
    profiles = {job.job_type: prepared.profile(job.job_type, way) for job in jobs}
    plane.create(*(profile.to_dict() for profile in profiles.values()))
    pods = [
        marked(
            cluster.rivals_pod(job, way, prepared),
            annotations={"rlsched.io/profile": profiles[job.job_type].name},
        )
        for job in jobs
    ]
    return cluster.run_pods(plane, pods, {}, NO_LIMIT_S)


def simulated(prepared: Preparation, way: Rival, jobs: list[Job], in_turn: Json, corpus: Path) -> Json:
    """Return the figures that `rlsched simulate` gives for one run."""
    alone_s = run_times_by_type(in_turn)
    rows = ["name,profile,arrival_s,duration_s,cpu"]
    for job in jobs:
        request = cluster.request_of(job.job_type, way, prepared)
        rows.append(f"{job.name},{job.job_type.name},0,{alone_s[job.job_type.name]},{request}")
    trace = corpus.with_name("trace.csv")
    trace.write_text("\n".join(rows))
    nodes = write(corpus.with_name("node.yaml"), node("only", CPUS, memory="20Gi"))
    policy = "rlsched" if way == PLACING else "spread"
    done = rlsched(
        "simulate", "--trace", trace, "--cluster", nodes, "--corpus", corpus, "--policy", policy, "--json"
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["policies"][0]


def main() -> None:
    """Print the simulator's errors for each way."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, metavar="FOLDER", help="stores the runs, which a rerun skips")
    parser.add_argument("--mix", choices=MIXES, default="mixed")
    parser.add_argument("--groups", type=int, default=20)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    trials = Trials(args.work, "fidelity")
    prepared = Preparation(args.work)
    corpus = calibrate(trials.folder, job_types_in(args.mix), args.groups)
    errors: dict[Rival, list[tuple[float, float]]] = {IN_TURN: [], MEASURED: [], PLACING: []}
    with rig.control_plane() as plane:
        for repeat in range(args.repeats):
            jobs = queue(args.mix, repeat)
            runs = {
                way: trials.run_once(
                    TrialKey(args.mix, way.key, repeat), partial(real, plane, prepared, way, jobs)
                )
                for way in errors
            }
            for way, run in runs.items():
                figures = simulated(prepared, way, jobs, runs[IN_TURN], corpus)
                completion_s = fmean(each.finished_s for each in outcomes(run))
                errors[way].append(
                    (
                        figures["makespan_s"] / run["took_s"] - 1,
                        figures["mean_completion_s"] / completion_s - 1,
                    )
                )
    print("| how | error in makespan | error in mean completion |")
    for way, own in errors.items():
        cells = (mean_and_range(column, "+.0%") for column in zip(*own, strict=True))
        print(f"| {way.name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
