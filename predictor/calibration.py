"""Build a corpus: profile each job, then measure seeded random groups of them."""

import hashlib
import json
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path

from rlsched.profiler.cgroups import Isolation, find_cpu_cgroups
from rlsched.profiler.colocation import Bench, Entrant, Result
from rlsched.profiler.errors import InputError
from rlsched.profiler.job import Command
from rlsched.profiler.machine import describe_machine
from rlsched.profiler.measure import DEFAULT_DURATION_S, default_patience_s, profile_command

from .corpus import Corpus, CorpusWriter, Group, JobRecord, Member, extend_corpus
from .plan import Seat, plan_trials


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
    cpus = cpus or describe_machine().cpus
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
            tuple(Seat(m.job, m.request_cores, m.limit_cores) for m in group.members)
            for group in writer.corpus.groups
            if (group.cpus, group.isolation) == (cpus, bench.isolation)
        )
        for number, seats, cast in plan_trials(list(by_name), cpus, groups, seed):
            if bench.isolation == "none":
                seats = tuple(Seat(seat.job) for seat in seats)
            if done[seats]:
                done[seats] -= 1
                continue
            on_progress(f"group {number} of {groups}", (number - 1) / groups)
            bench.keep_only(cast)
            entrants = [Entrant(by_name[job], request, limit) for job, request, limit in seats]
            writer.append(_as_group(entrants, bench.measure(entrants, rounds), cpus, bench.isolation))
        return writer.corpus


def _as_group(entrants: Sequence[Entrant], result: Result, cpus: int, isolation: Isolation) -> Group:
    return Group(
        cpus=cpus,
        isolation=isolation,
        rounds=result.rounds,
        members=tuple(
            Member(
                job=entrant.command.name,
                request_cores=entrant.request_cores,
                limit_cores=entrant.limit_cores,
                retention=round(outcome.retention, 4),
                solo_steps_per_s=float(f"{outcome.solo_steps_per_s:.4g}"),
            )
            for entrant, outcome in zip(entrants, result.outcomes, strict=True)
        ),
        machine=describe_machine(),
        libraries=result.libraries,
        taken_at=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
    )


def _check_unchanged(commands: Sequence[Command], corpus: Corpus, path: Path) -> None:
    for command in commands:
        if (known := corpus.jobs.get(command.name)) and known.command_digest != command_digest(command):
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
        if not writer.corpus.job_on(command.name, describe_machine()):
            on_progress(f"profiling {command.name}", index / len(commands))
            profile = profile_command(command, duration_s, patience_s)
            writer.append(JobRecord(command_digest=command_digest(command), profile=profile))


def command_digest(command: Command) -> str:
    described = json.dumps([command.argv, dict(command.env), command.cwd], sort_keys=True)
    return hashlib.sha256(described.encode()).hexdigest()[:12]
