"""Race rlsched, cold and with its default settings, against the default way and an expert.

The default way leaves the jobs as they are, and runs one on each core or one at a time, whichever is faster.
The expert edits each job to use one thread. The expert finds the best number to run at once, or on a cluster
requests what each was measured to use, if that is faster. Neither rival's preparation is on its clock.

The aims: 1.5 times sooner than the default way on the mixed queue, and level with the expert on every mix.
A cluster needs root. `python -m benchmarks.sweep.report FOLDER` prints the figures.
"""

import argparse
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean

from benchmarks.scheduling import rig
from rlsched.common.files.documents import Json

from . import cluster, ways, workstation
from .mix import MIXES, Job, job_types_in, queue
from .preparation import Preparation
from .trials import ALONE, NO_LIMIT_S, PLACES, TrialKey, Trials, interleaved, run_times_by_type
from .ways import CPUS, Rival, Way

_PARTS = {
    "tuning": ways.WITHOUT_TUNING,
    "placing": ways.WITHOUT_PLACING,
    "trees": ways.WITHOUT_TREES,
    "profiles": ways.WITHOUT_PROFILES,
    "correction": ways.WITHOUT_CORRECTION,
}
_NOT_ON = {"cluster": "correction", "workstation": "profiles"}
_PATIENCE = 2  # Spinning jobs may never end, so a run gets this many times what one job at a time needs.


@dataclass
class Race:
    """A Race runs one mix in one place. Its pilots count as the first repeat, which favours the rivals."""

    place: str
    mix: str
    trials: Trials
    prepared: Preparation
    run: Callable[[Way, list[Job], float], Json]

    def trial(self, way: Way, repeat: int, limit_s: float = NO_LIMIT_S) -> Json:
        """Return the result of one run, from the folder if it is there."""
        run = partial(self.run, way, queue(self.mix, repeat), limit_s)
        return self.trials.run_once(TrialKey(self.mix, way.key, repeat), run)

    def time_in_turn_s(self) -> float:
        """Run each type of job alone, and return how long the queue would take one job at a time."""
        jobs = [Job(job_type, 0) for job_type in job_types_in(self.mix)]
        run_alone = partial(self.run, ways.by_default(1), jobs, NO_LIMIT_S)
        alone_s = run_times_by_type(self.trials.run_once(TrialKey(self.mix, ALONE, 0), run_alone))
        return sum(alone_s[job.job_type.name] for job in queue(self.mix, 0))

    def default(self) -> Rival:
        """Return the faster of one job on each core and one at a time."""
        pilot = self.trial(ways.by_default(CPUS), 0, self.time_in_turn_s())
        return ways.by_default(1 if pilot.get("gave_up") else CPUS)

    def expert(self) -> Rival:
        """Return the expert, who begins with as many jobs at once as fill the cores, and tries other ways."""
        measuring = ways.by_an_expert(None)
        jobs = queue(self.mix, 0)
        cores = fmean(self.prepared.profile(job.job_type, measuring).spec.cpu.cores for job in jobs)
        count = min(len(jobs), max(CPUS, round(CPUS / cores)))
        if self.place == "cluster":  # Where all jobs are alike, one request for all is the measured one.
            return self._best_of(
                measuring, [ways.by_an_expert(count)] if len(job_types_in(self.mix)) > 1 else []
            )
        best = self._best_of(
            ways.by_an_expert(count), map(ways.by_an_expert, range(count + 1, len(jobs) + 1))
        )
        return self._best_of(best, map(ways.by_an_expert, range(count - 1, CPUS - 1, -1)))

    def _best_of(self, best: Rival, others: Iterable[Rival]) -> Rival:
        """Try the others in order, for as long as each is faster than the last."""
        for other in others:
            best_s = self.trial(best, 0)["took_s"]
            if self.trial(other, 0, best_s)["took_s"] >= best_s:
                break
            best = other
        return best


def main() -> None:
    """Run the chosen ways in turns."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path, metavar="FOLDER", help="stores the runs, which a rerun skips")
    parser.add_argument("--on", choices=PLACES, nargs="+", default=PLACES)
    parser.add_argument("--mix", choices=MIXES, nargs="+", default=MIXES)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-default", action="store_true", help="leave out the default way, which is slow")
    parser.add_argument("--without", choices=_PARTS, nargs="+", default=[], help="also run without each part")
    args = parser.parse_args()
    prepared = Preparation(args.work)
    for place in args.on:
        with ExitStack() as stack:
            run = partial(workstation.run, prepared)
            if place == "cluster":
                run = partial(cluster.run, stack.enter_context(rig.control_plane()), prepared)
            parts = [_PARTS[name] for name in args.without if name != _NOT_ON[place]]
            for mix in args.mix:
                race = Race(place, mix, Trials(args.work, place), prepared, run)
                _run_in_turns(race, parts, args.repeats, has_default=not args.no_default)


def _run_in_turns(race: Race, parts: list[Way], repeats: int, *, has_default: bool) -> None:
    limit_s = _PATIENCE * race.time_in_turn_s()
    rivals = [race.default()] if has_default else []
    expert = race.expert()
    for repeat in range(repeats):
        for way in interleaved([expert, ways.RLSCHED, *parts, *rivals], repeat):
            race.trial(way, repeat, limit_s)


if __name__ == "__main__":
    main()
