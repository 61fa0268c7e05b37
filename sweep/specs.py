"""Read the jobs of a sweep from manifests, profiles and plain files of commands."""

import hashlib
import json
import os
import re
import shlex
import shutil
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Literal

from rlsched.common.api.job_profile import JobProfile
from rlsched.common.errors import InputError
from rlsched.common.files.disk import name_of, naming_failures, read_bytes
from rlsched.common.files.documents import Document, parse_documents, read_documents
from rlsched.common.files.schema import as_name
from rlsched.common.objects.pods import to_pod
from rlsched.common.objects.values import NamespacedName, Pod
from rlsched.common.objects.workloads import MAX_PODS, Workload, read_workloads
from rlsched.profiler.jobs.job import Command
from rlsched.profiler.jobs.manifests import command_of
from rlsched.profiler.logs.log import as_number
from rlsched.profiler.logs.output import compile_steps_regex

from .command_file import is_manifest, read_commands, script_name
from .grid import Point, expand_grid, fill_in
from .hidden_grids import warn_of_hidden_grids
from .params import labels_of, params_of_lines
from .seeds import is_seed
from .shell import named_variables

# Such a file was surely given by mistake, and each of its lines would be run by a shell.
_REFUSED_SUFFIXES = (".py", ".ipynb", ".csv", ".tsv", ".md", ".log")


@dataclass(frozen=True)
class JobSpec:
    """One job as the user specified it, by a pod, a line in a file of commands, or a point on a grid.

    The `owner` fields describe the workload that the pod belongs to, such as a Kubernetes Job.
    """

    pod: Pod
    command: Command
    key: str = ""  # names its record: the same in every run of the sweep, until the command changes
    first_key: str = ""  # what `key` was in version 0.1.0, which ignored the variables that a line names
    deadline_s: float | None = None
    owner: str = ""
    owner_deadline_s: float | None = None  # counted from the start of the owner's first pod
    owner_parallelism: int = MAX_PODS
    origin: Literal["pod", "line", "command"] = "pod"
    params: Mapping[str, str] = field(default_factory=dict)  # its point on the grid
    line: str = ""  # its line, or its grid's command with the placeholders
    family: str = ""  # the same for jobs that are a first guess for each other
    unseeded: Command | None = None  # a grid's command with * for its seed, however the script takes that


@dataclass(frozen=True)
class Sweep:
    """A Sweep holds the jobs to run, and the profiles that were given with them."""

    specs: list[JobSpec]
    profiles: dict[NamespacedName, JobProfile]


def digest_of(*parts: object) -> str:
    """Return a short hash of JSON values. It names files in a sweep's folder, so it must never change."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]


def read_sweep(
    paths: Sequence[Path], steps_regex: str | None, argv: Sequence[str] = (), grid: Sequence[str] = ()
) -> Sweep:
    """Read a sweep from files, folders and a command. Pods come first, then lines, and then the grid."""
    if not argv and (grid or not paths):
        example = "rlsched run --grid seed=1..5 -- python train.py --seed {seed}"
        raise InputError(f"no command to run: give it after --, as in `{example}`, or give a file with -f")
    if steps_regex is not None:
        compile_steps_regex(steps_regex)  # refuses a bad one before any job starts
    documents, commands = _read_files(paths, steps_regex)

    specs: list[JobSpec] = []
    for workload in read_workloads(documents, to_completion=True):
        specs += _specs_of_workload(workload, steps_regex)
    others = list(_specs_of_lines(commands))
    if argv:
        others += specs_of_points(argv, expand_grid(grid, argv), steps_regex)
    specs += with_free_names(others, {spec.pod.name for spec in specs})
    if not 0 < len(specs) <= MAX_PODS:
        cause = f"more than the limit of {MAX_PODS:,} jobs" if specs else "no pod and no command to run"
        raise InputError(f"{', '.join(map(str, paths))}: holds {cause}")

    profiles = {}
    for document in documents:
        if document.kind == "JobProfile":
            profile = JobProfile.parse(document.body, document.where)
            profiles[NamespacedName(profile.namespace, profile.name)] = profile
    warn_of_hidden_grids(spec.command for spec in specs if spec.origin != "pod")
    return Sweep(list(with_keys(specs)), profiles)


def check_programs(sweep: Sweep) -> None:
    """Raise InputError if the command that was given after `--` could not start on this machine."""
    for program in {spec.command.argv[0] for spec in sweep.specs if spec.origin == "command"}:
        if shutil.which(program):
            continue
        if re.match(r"\w+=", program):
            remedy = "to set a variable, put `env` before it"
        elif " " in program:
            remedy = "leave out the quotes around the command"
        elif program.endswith(".py"):
            remedy = "put `python` before it"
        else:
            remedy = "it was not found, or may not be executed"
        raise InputError(f"cannot start {program!r:.80}: {remedy}")


def read_grid(argv: Sequence[str], grid: Sequence[str], steps_regex: str | None) -> list[JobSpec]:
    """Return a job for each point of a grid, as `submit` takes it."""
    if not argv:
        example = "rlsched submit --image IMAGE --grid seed=1..5 -- python train.py --seed {seed}"
        raise InputError(f"no command to run: give it after --, as in `{example}`")
    return read_sweep([], steps_regex, argv, grid).specs


def _read_files(paths: Sequence[Path], steps_regex: str | None) -> tuple[list[Document], list[Command]]:
    """Return the documents of all manifests, and the commands of all other files."""
    documents: list[Document] = []
    commands: list[Command] = []
    for path in paths:
        with naming_failures(path, "read"):
            is_folder = path.is_dir()
        if is_folder:
            documents += read_documents([path])
            continue
        source = name_of(path)
        data = read_bytes(path)
        if is_manifest(data, source):
            documents += parse_documents(data, source)
        elif path.suffix.lower() in _REFUSED_SUFFIXES or re.match(rb"#!.*python", data):
            raise InputError(
                f"{source}: not a sweep: give a file with a shell command on each line, or manifests"
            )
        else:
            commands += islice(read_commands(data, source, steps_regex), MAX_PODS + 1)
    return documents, commands


def _specs_of_workload(workload: Workload, steps_regex: str | None) -> Iterator[JobSpec]:
    pod_spec = workload.template.spec
    template = to_pod(workload.template)
    if template.problem:
        raise InputError(workload.where + template.problem)
    if len(pod_spec.containers) > 1 or pod_spec.init_containers:
        warnings.warn(f"{workload.where.rstrip('.: ')}: only its first container is run", stacklevel=2)
    for index, name in enumerate(workload.pod_names):
        yield JobSpec(
            pod=replace(
                template,
                namespace=workload.namespace,
                name=name,
                node_name=None,
                finished=False,
                fingerprint=None,
            ),
            command=command_of(workload, index, steps_regex),
            deadline_s=pod_spec.active_deadline_seconds,
            owner=f"{workload.namespace}/{workload.pod_names[0]}",
            owner_deadline_s=workload.job.active_deadline_seconds if workload.job else None,
            owner_parallelism=workload.job.parallelism if workload.job else MAX_PODS,
        )


def _specs_of_lines(commands: Sequence[Command]) -> Iterator[JobSpec]:
    """Yield a job for each line. Those of one script that differ only in numbers are taken for a grid."""
    lines = [command.argv[-1] for command in commands]
    for command, line, params in zip(commands, lines, params_of_lines(lines), strict=True):
        words = {name: value if as_number(value) is None else "" for name, value in params.items()}
        family = digest_of(script_name(line), words) if params else ""
        yield JobSpec(Pod("default", command.name), command, origin="line", line=line, family=family)


def specs_of_points(
    argv: Sequence[str], points: Sequence[Point], steps_regex: str | None
) -> Iterator[JobSpec]:
    """Yield a job for each of these points of a command's grid."""
    labels = labels_of([point.params for point in points])
    stem = script_name(" ".join(argv), default="job")
    family = digest_of(argv)
    for (params, words), label in zip(points, labels, strict=True):
        name = as_name(f"{stem} {label}")
        command = Command(name, words, steps_regex)
        unseeded = fill_in(argv, {key: "*" if is_seed(key) else value for key, value in params.items()})
        yield JobSpec(
            Pod("default", name),
            command,
            origin="command",
            params=params,
            line=shlex.join(argv),
            family=family,
            unseeded=Command(stem, unseeded),
        )


def with_free_names(specs: Sequence[JobSpec], taken_names: set[str]) -> Iterator[JobSpec]:
    """Put a number after each name that is taken."""
    copies = Counter[str]()
    for spec in specs:
        stem = name = spec.pod.name
        while name in taken_names:
            copies[stem] += 1
            name = f"{stem}-{copies[stem] + 1}"
        taken_names.add(name)
        yield replace(spec, pod=replace(spec.pod, name=name), command=replace(spec.command, name=name))


def with_keys(specs: Sequence[JobSpec]) -> Iterator[JobSpec]:
    """Give each job the key under which its success is recorded.

    A line's key leaves out its name, which holds the line number. So a finished line is still skipped after
    others were added above it. Identical lines are told apart by counting them. The values of the variables
    that a line names are part of it.
    """
    copies = Counter[str]()
    for spec in specs:
        name = spec.pod.key.namespaced_name if spec.origin == "pod" else ()
        directory = os.path.abspath(spec.command.cwd or ".")  # noqa: PTH100
        digest = digest_of(name, spec.command.argv, dict(spec.command.env), directory)
        copies[digest] += 1
        key = digest_of(digest, copies[digest])
        variables = {} if spec.origin == "pod" else named_variables(spec.command.argv)
        yield replace(spec, key=digest_of(key, variables) if variables else key, first_key=key)
