"""Describe jobs from their files: the logs of finished runs, and frameworks' configurations."""

import gzip
import statistics
import warnings
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from rlsched.common.api.job_profile import PROGRESS_BAR, UNKNOWN_FRAMEWORK, Training
from rlsched.common.errors import InputError
from rlsched.common.files.disk import naming_failures
from rlsched.common.formatting import rounded

from ..frameworks import frameworks
from ..frameworks.config import Config
from ..frameworks.framework import Framework
from .curve import Curve, largest_concurrent_group, steady_rates
from .events import Events
from .formats import FORMATS, format_of, name_before_rotation, rotation_order
from .log import Log
from .tables import Monitor

MAX_JOBS = 1000
MAX_FOLDER_DEPTH = 5
_CHUNK_BYTES = 2**20
_GZIP_MAGIC = b"\x1f\x8b"


@dataclass(frozen=True)
class DescribedJob:
    """This is what a job's files say of it: its settings and results, and its speed if it has run."""

    source: Path
    training: Training
    rates: Sequence[float] = ()  # steps a second, in equal windows of its run


class _LogKey(NamedTuple):
    """Files in one run's folder that have the same key are read together."""

    kind: type[Log]
    name: str  # before rotation; empty for event and monitor files, which all belong together


def describe_jobs(path: Path) -> list[DescribedJob]:
    """Describe the runs in or below a folder, the run of one log, or the jobs in a configuration file.

    Raise InputError if there are none, or more than MAX_JOBS.
    """
    with naming_failures(path, "read"):
        if path.is_dir():
            jobs = list(islice(_runs_below(path, MAX_FOLDER_DEPTH), MAX_JOBS + 1))
            why_none = "no log in or below it has a known framework's step counts with their times"
        elif kind := format_of(path):
            run = _read_run(path, kind, _with_rotated_files(path))
            jobs = [run] if run else []
            why_none = "it has no known framework's step counts with their times"
        else:
            jobs = [DescribedJob(path, training) for training in islice(_read_config(path), MAX_JOBS + 1)]
            why_none = "it is not a known framework's configuration"
    if not jobs:
        names = ", ".join(framework.name for framework in frameworks())
        raise InputError(f"{path}: {why_none}. rlsched reads {names}, tqdm, TensorBoard and W&B")
    if len(jobs) > MAX_JOBS:
        raise InputError(f"{path}: holds more than the limit of {MAX_JOBS:,} jobs")
    return jobs


def training_beside(log: Path) -> Training | None:
    """Return the settings that were saved with the run that this log belongs to, if there are any."""
    for framework in frameworks():
        for path in _config_files_for(log, framework):
            try:
                for training in framework.read_config(Config.read(path)):
                    return training
            except InputError as error:
                warnings.warn(f"{error}; the run's settings are left out", stacklevel=2)
    return None


def with_results(training: Training | None, log: Log, steps: float, reward: float | None) -> Training | None:
    """Return the settings with the steps and reward added, and their gaps filled from the log."""
    framework = log.fallback or (log.framework.name if log.framework else None)
    if training is None and framework is None:
        return None
    from_log = {
        "framework": framework,
        "totalSteps": min(10**18, round(log.total_steps)) if log.total_steps else None,
        "algorithm": log.algorithm,
        "environment": log.environment,
    }
    settings = training.to_dict() if training else {}
    results = {"steps": min(10**18, round(steps)), "reward": None if reward is None else rounded(reward, 5)}
    if log.fallback == PROGRESS_BAR:  # Settings that count steps say nothing of a bar's unit.
        settings |= {"framework": framework, "totalSteps": from_log["totalSteps"]}
    return Training.parse(from_log | settings | results, "its log")


def _config_files_for(log: Path, framework: Framework) -> Iterator[Path]:
    """Yield the files in which this framework may have saved the settings of this log's run."""
    if not framework.config_file:
        return
    run_folders = []
    for log_folder in framework.log_folders:
        parts = Path(log_folder).parts
        if log.parent.parts[-len(parts) :] == parts:
            run_folders.append(log.parents[len(parts)])
    for folder in [*run_folders, log.parent]:
        if first := min(folder.glob(framework.config_file), default=None):
            yield first


def _read_config(path: Path) -> Iterator[Training]:
    if path.suffix == ".py":
        raise InputError(f"{path}: a configuration in Python is never run: give a run's folder, or YAML")
    return _trainings_in(Config.read(path))


def _trainings_in(config: Config) -> Iterator[Training]:
    return (training for framework in frameworks() for training in framework.read_config(config))


def _with_rotated_files(path: Path) -> list[Path]:
    """Return the files that were rotated out of this log, and then the log itself."""
    path.open("rb").close()  # a log that cannot be read is an error, whatever lies beside it
    rotated = []
    with suppress(OSError):
        others = (other for other in path.parent.iterdir() if other != path)
        rotated = [other for other in others if name_before_rotation(other.name) == path.name]
    return [*rotated, path]


def _runs_below(folder: Path, depth: int) -> Iterator[DescribedJob]:
    """Yield the run in this folder, or if it has none, the runs up to `depth` levels below it."""
    if run := _run_in(folder):
        yield run
        return
    if not depth:
        return
    for inner in sorted(folder.iterdir()):
        if inner.is_dir() and not inner.is_symlink() and not inner.name.startswith("."):
            try:
                yield from _runs_below(inner, depth - 1)
            except (OSError, InputError) as error:
                cause = getattr(error, "strerror", None) or error
                warnings.warn(f"{inner} is left out: {cause}", stacklevel=2)


def _run_in(folder: Path) -> DescribedJob | None:
    """Read the folder's run from the best of its logs that gives a step rate."""
    places = [folder, *(folder / inner for framework in frameworks() for inner in framework.log_folders)]
    logs: defaultdict[_LogKey, list[Path]] = defaultdict(list)
    for file in sorted(file for place in places if place.is_dir() for file in place.iterdir()):
        kind = format_of(file)
        if kind and file.is_file():
            name = "" if kind in (Events, Monitor) else name_before_rotation(file.name)
            logs[_LogKey(kind, name)].append(file)
    first_guess = None
    for key in sorted(logs, key=lambda key: FORMATS.index(key.kind)):
        run = _read_run(folder, key.kind, logs[key])
        if run and run.training.framework not in (PROGRESS_BAR, UNKNOWN_FRAMEWORK):
            return run
        first_guess = first_guess or run
    return first_guess


def _read_run(source: Path, kind: type[Log], files: list[Path]) -> DescribedJob | None:
    """Describe a run from its files of one format. Return None if they give no step rate."""
    files = _in_reading_order(kind, files)
    curves, logs = _parse_files(kind, files)
    concurrent = largest_concurrent_group(curves)  # a job that is resumed may begin new monitor files
    rates = steady_rates(concurrent)
    if not any(rates):
        return None
    if damaged := sum(log.damaged for log in logs):
        warnings.warn(f"{source}: records that are cut off or damaged are left out: {damaged}", stacklevel=2)

    with_reward = [log for log in logs if log.reward is not None]
    log = with_reward[-1] if with_reward else next(log for log in logs if log.framework or log.fallback)
    training = training_beside(files[-1])
    frames_per_step = 1
    if isinstance(log, Events):
        if training is None:
            training = next(_trainings_in(Config(log.settings, source)), None)
        if log.axis_is_steps and training and training.frames_per_step:
            frames_per_step = training.frames_per_step
    training = with_results(training, log, sum(curve.steps for curve in curves) / frames_per_step, log.reward)
    assert training  # a log with points has a framework

    if kind is Monitor:
        rewards = [log.reward for log in logs if log.reward is not None]
        of_all_environments = {
            "reward": rounded(statistics.fmean(rewards or [0]), 5),
            "environments": training.environments or len(concurrent),
        }
        training = training.model_copy(update=of_all_environments)
    return DescribedJob(source, training, [rate / frames_per_step for rate in rates])


def _in_reading_order(kind: type[Log], files: list[Path]) -> list[Path]:
    """Return the files from the oldest. An evaluation's monitor files are dropped, if there are others."""
    if kind is Monitor:
        return [file for file in files if "eval" not in file.name] or files
    if kind is Events:  # their names hold their times
        return files
    return sorted(files, key=lambda file: rotation_order(file.name))


def _parse_files(kind: type[Log], files: list[Path]) -> tuple[list[Curve], list[Log]]:
    """Parse one run's files, and return its curves and the parsers that read them."""
    logs: list[Log]
    if kind is Monitor:  # each environment has a file, and they are written at the same time
        curves = [Curve() for _ in files]
        logs = [kind() for _ in files]
        for curve, log, file in zip(curves, logs, files, strict=True):
            _read_into(curve, log, file)
        return curves, logs
    curve = Curve()
    if kind is Events:  # a job begins a new file each time that it is resumed
        logs = [kind() for _ in files]
        for log, file in zip(logs, files, strict=True):
            curve.interrupt()
            _read_into(curve, log, file)
        return [curve], logs
    log = kind()  # rotated files are pieces of one stream
    for file in files:
        _read_into(curve, log, file)
    return [curve], [log]


def _read_into(curve: Curve, log: Log, path: Path) -> None:
    """Feed a file, which may be compressed, to the parser, and add its points to the curve."""
    with naming_failures(path, "read"), path.open("rb") as raw:
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP_MAGIC) else raw
        chunk = None
        while chunk != b"":
            try:
                chunk = file.read1(_CHUNK_BYTES)
            except (EOFError, zlib.error, gzip.BadGzipFile):
                warnings.warn(f"{path}: is cut off, and is read up to there", stacklevel=2)
                chunk = b""
            try:
                for point in log.feed(chunk):
                    curve.add(point)
            except InputError as error:
                raise InputError(f"{path}: {error}") from None
