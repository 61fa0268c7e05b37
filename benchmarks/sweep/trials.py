"""Store each run of a queue as a line of a file, so that a benchmark can be stopped and go on."""

import json
import statistics
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from rlsched.common.files.documents import Json

NO_LIMIT_S = 86_400.0
PLACES = ("cluster", "workstation")
ALONE = "alone"  # names the run in which one seed of each type of job has the machine to itself
Item = TypeVar("Item")


class Outcome(NamedTuple):
    """An Outcome is what became of one job in one trial. Times count from the trial's start."""

    job: str
    started_s: float
    finished_s: float
    reward: float

    @property
    def type_name(self) -> str:
        return self.job.rpartition("-")[0]

    @property
    def run_time_s(self) -> float:
        return self.finished_s - self.started_s


class TrialKey(NamedTuple):
    """A TrialKey names one run of a queue."""

    mix: str
    way: str
    repeat: int


class Trials:
    """Trials holds the results of a benchmark's runs, in memory and in a file."""

    def __init__(self, folder: Path, name: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder.resolve()
        self._path = folder / f"{name}.jsonl"
        self._path.touch()
        stored = map(json.loads, self._path.read_text().splitlines())
        self.results = {TrialKey(*result["key"]): result for result in stored}

    def run_once(self, key: TrialKey, run: Callable[[], Json]) -> Json:
        """Return the stored result, or else call `run` and store what it returns."""
        if key not in self.results:
            result = {"key": key, **run()}
            self.results[key] = result
            with self._path.open("a") as file:
                print(json.dumps(result), file=file)
            print(*key, f"{result['took_s']:.1f} s", flush=True)
        return self.results[key]


def outcomes(trial: Json) -> list[Outcome]:
    """Return the outcomes of a stored trial's jobs."""
    return [Outcome(*each) for each in trial["jobs"]]


def given_up(limit_s: float) -> Json:
    """Return the result of a trial that was stopped after this long."""
    return {"took_s": limit_s, "gave_up": True}


def run_times_by_type(trial: Json) -> dict[str, float]:
    """Return the mean time that each type of job ran for."""
    done = outcomes(trial)
    return {
        name: statistics.fmean(each.run_time_s for each in done if each.type_name == name)
        for name in {each.type_name for each in done}
    }


def interleaved(ways: Sequence[Item], repeat: int) -> list[Item]:
    """Return the ways in this repeat's order. The machine's speed drifts, so each begins with another."""
    first = repeat % len(ways)
    return [*ways[first:], *ways[:first]]


def mean_and_range(values: Iterable[float], form: str = ".0f") -> str:
    """Return text such as "5 (3 to 8)"."""
    listed = list(values)
    return f"{statistics.fmean(listed):{form}} ({min(listed):{form}} to {max(listed):{form}})"


def reward_shift(ours: Sequence[Outcome], theirs: Sequence[Outcome]) -> float:
    """Return the largest change in a job type's mean reward, divided by the range of its seeds' rewards."""
    shifts = []
    for name in {each.type_name for each in ours}:
        own = [each.reward for each in ours if each.type_name == name]
        other = [each.reward for each in theirs if each.type_name == name]
        shifts.append(abs(statistics.fmean(own) - statistics.fmean(other)) / (max(other) - min(other) or 1))
    return max(shifts)
