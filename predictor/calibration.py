"""Build a corpus: profile each job, then measure seeded random groups of them."""

import hashlib
import json
import random
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

from rlsched.profiler.cgroups import find_cpu_cgroups
from rlsched.profiler.colocation import Bench
from rlsched.profiler.errors import InputError
from rlsched.profiler.job import Command
from rlsched.profiler.machine import describe_machine
from rlsched.profiler.measure import DEFAULT_DURATION_S, default_patience_s, profile_command

from .corpus import Corpus, CorpusWriter, Group, JobRecord, Member, extend_corpus

Seats = tuple[tuple[str, float], ...]  # each member's job and CPU request
_REQUESTS_CORES = (0.1, 0.25, 0.5, 1.0, 2.0)
_UNEQUAL_SHARE = 0.3


def plan_groups(names: Sequence[str], cpus: int, seed: int) -> Iterator[Seats]:
    """An endless, repeatable series, so that asking for more groups extends a corpus.

    Groups have from one job for each CPU to two, which spans light load and overload on any size of node.
    Some hold a job twice, as a sweep of seeds does, and some have unequal requests.
    """
    rng = random.Random(f"{seed}/{cpus}")
    deck: list[str] = []
    while True:
        size = max(2, round(cpus * (1 + rng.random() ** 1.6)) + (cpus == 1 and rng.random() < 0.3))
        while len(deck) < size:  # dealt from shuffled decks, every job appears equally often
            deck += rng.sample(sorted(names), len(names))
        jobs, deck = deck[:size], deck[size:]
        if rng.random() < 0.1:
            jobs[-1] = jobs[0]
        unequal = rng.random() < _UNEQUAL_SHARE
        yield tuple(sorted((job, rng.choice(_REQUESTS_CORES) if unequal else 1.0) for job in jobs))


def calibrate(
    commands: Sequence[Command],
    path: Path,
    *,
    groups: int,
    cpus: int | None,
    rounds: int,
    profile_duration_s: float,
    startup_timeout_s: float | None,
    seed: int,
    on_progress: Callable[[str, float], None],
) -> Corpus:
    """Measure whatever the corpus at `path` still lacks of this plan."""
    by_name = {command.name: command for command in commands}
    machine = describe_machine()
    cpus = cpus or machine.cpus
    patience_s = startup_timeout_s or default_patience_s(DEFAULT_DURATION_S)
    with Bench(cpus, find_cpu_cgroups(), patience_s) as bench, extend_corpus(path) as writer:
        if bench.isolation == "none":
            warnings.warn(
                "no right to make CPU cgroups here, so jobs will share the CPU thread by thread, with equal"
                " weights. Pods do not: run as root for a corpus that describes a cluster.",
                stacklevel=2,
            )
        _check_unchanged(commands, writer.corpus, path)
        _profile_missing(commands, writer, profile_duration_s, patience_s, on_progress)
        done = Counter(
            tuple((m.job, m.request_cores) for m in group.members)
            for group in writer.corpus.groups
            if (group.cpus, group.isolation) == (cpus, bench.isolation)
        )
        for index, seats in enumerate(islice(plan_groups(list(by_name), cpus, seed), groups)):
            if bench.isolation == "none":
                seats = tuple((job, 1.0) for job, _ in seats)
            if done[seats]:
                done[seats] -= 1
                continue
            on_progress(f"group {index + 1} of {groups}", index / groups)
            outcomes = bench.measure(
                [by_name[job] for job, _ in seats], [cores for _, cores in seats], rounds
            )
            members = tuple(
                Member(
                    job=job,
                    request_cores=cores,
                    retention=round(outcome.retention, 4),
                    solo_steps_per_s=float(f"{outcome.solo_steps_per_s:.4g}"),
                )
                for (job, cores), outcome in zip(seats, outcomes, strict=True)
            )
            taken_at = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
            writer.append(
                Group(
                    cpus=cpus,
                    isolation=bench.isolation,
                    rounds=rounds,
                    members=members,
                    machine=machine,
                    taken_at=taken_at,
                )
            )
        return writer.corpus


def _check_unchanged(commands: Sequence[Command], corpus: Corpus, path: Path) -> None:
    for command in commands:
        if (known := corpus.jobs.get(command.name)) and known.command_digest != _digest(command):
            raise InputError(
                f"{path}: {command.name} was measured with another command or environment:"
                " give the changed job a new name, or write to a new corpus"
            )


def _profile_missing(
    commands: Sequence[Command],
    writer: CorpusWriter,
    duration_s: float,
    patience_s: float,
    on_progress: Callable[[str, float], None],
) -> None:
    for index, command in enumerate(commands):
        if command.name not in writer.corpus.jobs:
            on_progress(f"profiling {command.name}", index / len(commands))
            profile = profile_command(command, duration_s, patience_s)
            writer.append(JobRecord(command_digest=_digest(command), profile=profile))


def _digest(command: Command) -> str:
    described = json.dumps([command.argv, dict(command.env), command.cwd], sort_keys=True)
    return hashlib.sha256(described.encode()).hexdigest()[:12]
