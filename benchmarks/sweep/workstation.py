"""Compare `rlsched run` with an expert's `OMP_NUM_THREADS=1 xargs -P N`, on one file of commands.

Every run of ours has default settings and starts with no profiles and no corrections. Its time includes its
own start. One pilot of each N finds the best, and the two then run in interleaved pairs. A machine's
speed drifts from one run to the next, so with --side-by-side the two run at once, each on half of the CPUs.

The targets: at most 1.03 times as long on identical jobs. On the lab's mix, ahead or within 5% of the limit.
"""

import argparse
import json
import math
import os
import shlex
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import psutil
from scipy import stats

from rlsched.common.files.documents import Json
from tests.support.processes import RLSCHED, ROOT

from .mix import STEPS, Job, queue, reward_in
from .trials import NO_LIMIT_S, Outcome, TrialKey, Trials, fastest_arm, outcomes, reward_shift

OURS = "rlsched run"
ALL_CPUS = sorted(os.sched_getaffinity(0))


def run(arm: str, jobs: list[Job], limit_s: float, cpus: Sequence[int] = ALL_CPUS) -> Json:
    """Run the queue with the command that the arm names, and return the trial's result."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        lines = [shlex.join(job.job_type.argv(job.seed)) for job in jobs]
        logs = [folder / f"{job.name}.log" for job in jobs]
        if arm == OURS:
            command = [
                RLSCHED,
                "run",
                "-f",
                f"{name}/jobs.txt",
                "--json",
                "--steps-regex",
                STEPS,
                "--folder",
                name,
            ]
            variables = {"XDG_STATE_HOME": name}
        else:
            lines = [f"{line} > {shlex.quote(str(log))}" for line, log in zip(lines, logs, strict=True)]
            command = [
                "timeout",
                str(limit_s),
                *arm.split(),
                "-a",
                f"{name}/jobs.txt",
                "-d",
                "\n",
                "-n",
                "1",
                "sh",
                "-c",
            ]
            variables = {"OMP_NUM_THREADS": "1"}
        (folder / "jobs.txt").write_text("\n".join(lines))

        began_at = time.time()
        result = _timed(command, variables, folder / "output", cpus)
        if result["took_s"] >= limit_s:
            return result | {"gave_up": True}
        if arm == OURS:
            logs = [Path(each["log"]) for each in json.loads((folder / "output").read_text())["jobs"]]
        # xargs does not say when a job ended, so under every arm that is when its log was last written.
        result["jobs"] = [
            Outcome(job.name, 0, log.stat().st_mtime - began_at, reward_in(log.read_text()))
            for job, log in zip(jobs, logs, strict=True)
        ]
        return result


def _timed(command: Sequence[str], variables: dict[str, str], output: Path, cpus: Sequence[int]) -> Json:
    """Run a command, and return its time, its own and its children's CPU time, and the cores' idle time."""

    def idle_s() -> float:
        return sum(psutil.cpu_times(percpu=True)[cpu].idle for cpu in cpus)

    command = ["taskset", "--cpu-list", ",".join(map(str, cpus)), *command]
    earlier_idle_s = idle_s()
    began_s = time.monotonic()
    with output.open("w") as file:
        process = psutil.Popen(
            command, stdout=file, stderr=subprocess.DEVNULL, cwd=ROOT, env=os.environ | variables
        )
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)  # Its times can be read until it is collected.
    took_s = time.monotonic() - began_s
    times = process.cpu_times()
    assert process.wait() in (0, 124), command  # 124 is from `timeout`.
    return {
        "took_s": took_s,
        "own_cpu_s": times.user + times.system,
        "jobs_cpu_s": times.children_user + times.children_system,
        "idle_s": idle_s() - earlier_idle_s,
    }


def ratio_and_interval(ours: Sequence[float], theirs: Sequence[float]) -> str:
    """Return the geometric mean of the pairs' ratios, with its 95% interval."""
    logs = [math.log(own / other) for own, other in zip(ours, theirs, strict=True)]
    mean = statistics.fmean(logs)
    low, high = stats.t.interval(0.95, len(logs) - 1, mean, stats.sem(logs))
    return f"{math.exp(mean):.3f} ({math.exp(low):.3f} to {math.exp(high):.3f})"


def mean_completion_s(trial: Json) -> float:
    return statistics.fmean(each.finished_s for each in outcomes(trial))


def main() -> None:
    """Find the best N for xargs, run the pairs, and print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, metavar="FOLDER", help="stores the runs, which a rerun skips")
    parser.add_argument("--mix", choices=["lab", "same", "same-16", "same-32"], default="lab")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument(
        "--side-by-side", action="store_true", help="against one job for each CPU, with no pilot"
    )
    args = parser.parse_args()
    trials = Trials(args.work, "side-by-side" if args.side_by_side else "workstation")
    cpu_count = len(ALL_CPUS) // 2 if args.side_by_side else len(ALL_CPUS)

    def trial(arm: str, repeat: int, limit_s: float = NO_LIMIT_S, cpus: Sequence[int] = ALL_CPUS) -> Json:
        key = TrialKey(args.mix, arm, repeat)
        return trials.run_once(key, partial(run, arm, queue(args.mix, repeat), limit_s, cpus))

    counts = dict.fromkeys(math.ceil(cpu_count * share) for share in (1, 1.5, 0.5, 2, 3, 4))
    rivals = [f"xargs -P {count}" for count in counts]
    best = rivals[0] if args.side_by_side else fastest_arm(rivals, lambda arm, s: trial(arm, 0, s)["took_s"])
    repeats = range(1, args.repeats + 1)  # The pilot that won is left out, since it may have been lucky.
    halves = (ALL_CPUS[:cpu_count], ALL_CPUS[-cpu_count:])
    for repeat in repeats:
        arms = (OURS, best) if repeat % 2 else (best, OURS)
        with ThreadPoolExecutor(2 if args.side_by_side else 1) as pool:
            runs = [
                pool.submit(trial, arm, repeat, cpus=half) for arm, half in zip(arms, halves, strict=True)
            ]
        for each in runs:
            each.result()

    ours, theirs = ([trial(arm, repeat) for repeat in repeats] for arm in (OURS, best))
    print("| how | makespan, s | over the limit | mean completion, s | idle core-s | own core-s |")
    for arm, own in ((best, theirs), (OURS, ours)):
        took_s, jobs_cpu_s, idle_s, own_cpu_s = (
            statistics.fmean(each[key] for each in own)
            for key in ("took_s", "jobs_cpu_s", "idle_s", "own_cpu_s")
        )
        completion_s = statistics.fmean(map(mean_completion_s, own))
        over_limit = took_s / (jobs_cpu_s / cpu_count)
        cells = (f"{figure:.1f}" for figure in (completion_s, idle_s, own_cpu_s))
        print(f"| {arm} | {took_s:.1f} | {over_limit:.3f} | {' | '.join(cells)} |")
    print("makespan:", ratio_and_interval(*([each["took_s"] for each in own] for own in (ours, theirs))))
    print(
        "mean completion:", ratio_and_interval(*(list(map(mean_completion_s, own)) for own in (ours, theirs)))
    )
    jobs = queue(args.mix, 0)
    shifts = (
        reward_shift(outcomes(own), outcomes(other), jobs) for own, other in zip(ours, theirs, strict=True)
    )
    print(f"largest shift of a mean reward, in ranges of its seeds: {max(shifts):.2f}")


if __name__ == "__main__":
    main()
