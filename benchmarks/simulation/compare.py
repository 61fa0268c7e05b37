"""Replay public traces and our corpus under each policy, and print a table for each scenario.

DATA holds `gavel/` (stanford-futuredata/gavel at c4fa400) and `openb/` (Alibaba's 2023 trace, from
hkust-adsl/kubernetes-scheduler-simulator at 8f3d641). WORK keeps the models that leave jobs out.
The targets: ahead of every policy but the oracle, at 95% of its throughput; all of Alibaba in 300 s.
"""

import argparse
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from statistics import fmean, geometric_mean

from rlsched.scheduler.placement.cluster import DEFAULT_FLOOR
from rlsched.scheduler.report.page import write_report
from rlsched.scheduler.report.timeline import Timeline
from rlsched.scheduler.simulation.study import POLICIES, Study, replay_under

from . import scenarios
from .gpu_jobs import GavelJobs

NO_FLOORS = "rlsched, no floors"  # like the baselines, which protect nobody; it is still judged by them


def best_of(policy: str, scenario: scenarios.Scenario) -> Timeline:
    if policy == NO_FLOORS:
        trace = [replace(each, pod=replace(each.pod, min_retention=0.0)) for each in scenario.trace]
        timeline = best_of("rlsched", replace(scenario, trace=trace))
        passages = [
            replace(each, floor=DEFAULT_FLOOR * bool(job.pod.profile))
            for each, job in zip(timeline.passages, trace, strict=True)
        ]
        return replace(timeline, policy=policy, passages=passages)
    traces = (
        [scenario.trace] if policy in ("rlsched", "oracle") else scenario.stock_traces or [scenario.trace]
    )
    found = [
        replay_under(policy, each, scenario.cluster, scenario.predictor, scenario.truth) for each in traces
    ]
    assert all(passage.state == "done" for each in found for passage in each.passages)
    return max(found, key=lambda each: each.throughput or 0)


def compare(title: str, cases: Iterable[scenarios.Scenario], work: Path) -> None:
    cases = list(cases)
    has_gpus = any(each.pod.wants_gpu for each in cases[0].trace)
    results, took_s = {}, {}
    for policy in [policy for policy in (*POLICIES, NO_FLOORS) if has_gpus or policy != "exclusive"]:
        began_s = time.perf_counter()
        results[policy] = [best_of(policy, case) for case in cases]
        took_s[policy] = time.perf_counter() - began_s

    def over_ours(policy: str, figure: str) -> list[float]:
        pairs = zip(results[policy], results["rlsched"], strict=True)
        return [getattr(own, figure) / (getattr(ours, figure) or 1) or 1 for own, ours in pairs]

    print(
        f"\n{title}: {[(len(c.trace), len(c.cluster.nodes)) for c in cases]} jobs and nodes; over rlsched's"
    )
    print("| policy | throughput | range | completion | GPU-hours | floors kept | inferred | replay, s |")
    for policy, timelines in results.items():
        rates = over_ours(policy, "throughput")
        print(
            f"| {policy} | {geometric_mean(rates):.3f} | {min(rates):.2f} to {max(rates):.2f}"
            f" | {geometric_mean(over_ours(policy, 'mean_completion_s')):.2f}"
            f" | {geometric_mean(over_ours(policy, 'gpu_hours')):.2f}"
            f" | {fmean(each.floors_kept for each in timelines):.0%}"
            f" | {fmean(each.inferred_share for each in timelines):.0%} | {took_s[policy]:.0f} |",
            flush=True,
        )
    first = Study([timelines[0] for timelines in results.values()], is_measured=True)
    write_report(work / f"{title}.html", title, first.caveat, first.timelines)


def main() -> None:
    def on(gpu: str) -> GavelJobs:
        return GavelJobs(args.data / "gavel" / "simulation_throughputs.json", gpu, args.work)

    known = {
        "corpus": lambda: scenarios.corpus(args.work),
        "gavel-v100": lambda: scenarios.gavel(args.data, on("v100"), 4),
        "gavel-v100-single": lambda: scenarios.gavel(args.data, on("v100"), 1),
        "gavel-p100": lambda: scenarios.gavel(args.data, on("p100"), 4),
        "gavel-k80": lambda: scenarios.gavel(args.data, on("k80"), 4),
        "alibaba-busy": lambda: scenarios.alibaba(args.data, on("v100"), busy=True),
        "alibaba": lambda: scenarios.alibaba(args.data, on("v100"), busy=False),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("work", type=Path, metavar="WORK")
    parser.add_argument("--only", nargs="+", choices=known, default=known)
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    for name in args.only:
        compare(name, known[name](), args.work)


if __name__ == "__main__":
    main()
