"""Print the figures of the races that a folder holds, and draw the mixed queue's in race.svg there."""

import argparse
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean

from scipy import stats

from rlsched.common.files.documents import Json
from rlsched.scheduler.placement.pod_info import DEFAULT_FLOOR
from rlsched.scheduler.report.charts import Bar, bar_chart

from .mix import MIXES, job_types_in
from .preparation import Preparation
from .trials import ALONE, PLACES, TrialKey, Trials, outcomes, reward_shift, run_times_by_type
from .ways import CPUS, RLSCHED, by_an_expert, by_default

Repeats = Mapping[int, Json]
_COLUMNS = (
    "way | runs | makespan, s | over rlsched's | mean completion, s | over rlsched's | CPU use | floors kept"
    " | reward shift"
)


def runs_by_way(trials: Trials, mix: str) -> dict[str, Repeats]:
    """Return each way's runs. Of a rival's pilots, only the one with the best first run is kept."""
    by_key: defaultdict[str, dict[int, Json]] = defaultdict(dict)
    for key, result in trials.results.items():
        if key.mix == mix and key.way != ALONE:
            by_key[key.way][key.repeat] = result
    ranked = sorted(by_key, key=lambda key: ("gave_up" in by_key[key][0], by_key[key][0]["took_s"]))
    best_by_name = {key.partition(",")[0]: key for key in reversed(ranked)}
    return {key: by_key[key] for key in sorted(best_by_name.values())}


def ratio_and_interval(theirs: Repeats, ours: Repeats, figure: Callable[[Json], float]) -> str:
    """Return the geometric mean of the repeats' ratios, with its 95% interval if there are several."""
    logs = [math.log(figure(theirs[repeat]) / figure(ours[repeat])) for repeat in theirs.keys() & ours.keys()]
    if theirs is ours or not logs:
        return ""
    mean = fmean(logs)
    if len(logs) == 1:
        return f"{math.exp(mean):.2f}"
    low, high = stats.t.interval(0.95, len(logs) - 1, mean, stats.sem(logs))
    return f"{math.exp(mean):.2f} ({math.exp(low):.2f} to {math.exp(high):.2f})"


def makespan_s(trial: Json) -> float:
    return trial["took_s"]


def mean_completion_s(trial: Json) -> float:
    return fmean(each.finished_s for each in outcomes(trial))


def floors_kept(trial: Json, alone: Json) -> float:
    """Return the share of the jobs that kept half of the speed that they had alone, as they were written."""
    alone_s = run_times_by_type(alone)
    return fmean(alone_s[each.type_name] / each.run_time_s >= DEFAULT_FLOOR for each in outcomes(trial))


def rows(trials: Trials, mix: str) -> Iterator[Sequence[str]]:
    """Yield each way's cells."""
    runs = runs_by_way(trials, mix)
    ours = runs[RLSCHED.key]
    # Jobs that run one at a time show their speed alone in that very repeat, whatever the machine's drift.
    in_turn = runs.get(by_default(1).key, {})
    alone = trials.results[TrialKey(mix, ALONE, 0)]
    for key, own in runs.items():
        if any("gave_up" in trial for trial in own.values()):
            yield key, str(len(own)), f"given up after {max(map(makespan_s, own.values())):.0f}", *[""] * 6
            continue
        paired = own.keys() & ours.keys()
        shifts = [reward_shift(outcomes(own[repeat]), outcomes(ours[repeat])) for repeat in paired]
        yield (
            key,
            str(len(own)),
            f"{fmean(map(makespan_s, own.values())):.0f}",
            ratio_and_interval(own, ours, makespan_s),
            f"{fmean(map(mean_completion_s, own.values())):.0f}",
            ratio_and_interval(own, ours, mean_completion_s),
            f"{fmean(trial['cpu_s'] / (CPUS * trial['took_s']) for trial in own.values()):.0%}",
            f"{fmean(floors_kept(trial, in_turn.get(repeat, alone)) for repeat, trial in own.items()):.0%}",
            "" if own is ours else f"{max(shifts):.2f}",
        )


def describe_limit(trials: Trials, mix: str, prepared: Preparation) -> str:
    """Say how soon the queue could end at best, and what the expert's measuring took."""
    (expert,) = (own for key, own in runs_by_way(trials, mix).items() if key.startswith("expert"))
    useful_s = fmean(trial["cpu_s"] for trial in expert.values()) / CPUS
    longest_s = max(run_times_by_type(trials.results[TrialKey(mix, ALONE, 0)]).values())
    measuring_s = sum(prepared.cost_s(job_type, by_an_expert(None)) for job_type in job_types_in(mix))
    return (
        f"The expert's CPU time over the cores is {useful_s:.0f} s, and the longest job takes"
        f" {longest_s:.0f} s alone. The expert's measuring took another {measuring_s:.0f} s."
    )


def chart(all_trials: Mapping[str, Trials]) -> str:
    """Return an SVG chart of the three main ways on the mixed queue."""
    bars = []
    for place, trials in all_trials.items():
        for key, own in runs_by_way(trials, "mixed").items():
            name = key.partition(",")[0]
            if name in ("default", "expert", RLSCHED.name):
                mean_s = fmean(map(makespan_s, own.values()))
                bars.append(Bar(f"{name}, on a {place}", mean_s, f"{mean_s:.0f}"))
    return bar_chart(f"Seconds to finish 24 real RL jobs on {CPUS} cores, from a cold start", bars, 170, 390)


def main() -> None:
    """Print a table for each place and mix."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, metavar="FOLDER", help="as given to benchmarks.sweep.race")
    folder = parser.parse_args().work
    prepared = Preparation(folder)
    all_trials = {place: Trials(folder, place) for place in PLACES}
    for place, trials in all_trials.items():
        for mix in MIXES:
            if {TrialKey(mix, RLSCHED.key, 0), TrialKey(mix, ALONE, 0)} <= trials.results.keys():
                print(f"\n{mix}, on a {place}. {describe_limit(trials, mix, prepared)}\n\n| {_COLUMNS} |")
                for cells in rows(trials, mix):
                    print(f"| {' | '.join(cells)} |")
    if any(runs_by_way(trials, "mixed") for trials in all_trials.values()):
        (folder / "race.svg").write_text(chart(all_trials) + "\n")


if __name__ == "__main__":
    main()
