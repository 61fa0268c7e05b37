"""The corpus: measured groups of jobs, one JSON record to a line, so that an interruption loses at most one.

A file holds a header, then a record for each job's solo profile and one for each measured group.
"""

import codecs
import json
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, BinaryIO, Literal, NamedTuple

from pydantic import Field

from rlsched.profiler.errors import InputError
from rlsched.profiler.files.disk import StrPath, naming_failures, read_bytes
from rlsched.profiler.files.documents import Json
from rlsched.profiler.files.schema import ClosedSchema, Count, PositiveAmount
from rlsched.profiler.job_profile import JobProfile, Machine, Ratio
from rlsched.profiler.system.cgroups import Isolation

from ..solo.config import JobConfig

FORMAT = "rlsched-corpus"
FORMAT_VERSION = 1
_UTF_16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
DEFAULT_CORPUS = Path(__file__).parents[1] / "data" / "corpus.jsonl"


class JobRecord(ClosedSchema):
    record: Literal["job"] = "job"
    command_digest: str  # tells a changed job from the one measured, without storing the command
    profile: JobProfile
    config: JobConfig | None = None
    learning_share: Annotated[float, Field(ge=0, le=1)] | None = None  # of the learner's time, in updates
    libraries: dict[str, str] | None = None


class Member(ClosedSchema):
    job: str
    request_cores: PositiveAmount
    limit_cores: PositiveAmount | None = None
    retention: Ratio
    solo_steps_per_s: PositiveAmount


class Group(ClosedSchema):
    record: Literal["group"] = "group"
    cpus: Count
    isolation: Isolation
    rounds: Count
    members: Annotated[tuple[Member, ...], Field(min_length=1)]
    machine: Machine
    libraries: dict[str, str] = Field(default_factory=dict)
    taken_at: str


class Run(NamedTuple):
    group: Group
    jobs: tuple[JobRecord, ...]  # for each member


@dataclass
class Corpus:
    """A job may have several profiles. A group goes with the last one before it from its kind of machine."""

    jobs: dict[str, JobRecord] = field(default_factory=dict)  # the latest record of each job
    described: dict[str, JobRecord] = field(default_factory=dict)  # the latest that has a configuration
    runs: list[Run] = field(default_factory=list)
    by_machine: dict[tuple[str, str, int], JobRecord] = field(default_factory=dict)

    @property
    def groups(self) -> list[Group]:
        return [run.group for run in self.runs]

    def job_on(self, name: str, machine: Machine) -> JobRecord | None:
        return self.by_machine.get((name, machine.cpu_model, machine.cpus))

    def add(self, record: JobRecord | Group) -> None:
        if isinstance(record, JobRecord):
            name, machine = record.profile.name, record.profile.spec.machine
            self.jobs[name] = self.by_machine[name, machine.cpu_model, machine.cpus] = record
            if record.config:
                self.described[name] = record
        else:
            jobs = (self.job_on(m.job, record.machine) or self.jobs[m.job] for m in record.members)
            self.runs.append(Run(record, tuple(jobs)))


def read_corpus(path: StrPath) -> Corpus:
    data = read_bytes(Path(path))
    if data.startswith(_UTF_16):
        data = data.decode("utf-16", errors="replace").encode()
    return _parse(_whole_lines(data, path), path)


def is_corpus(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return b'"%s"' % FORMAT.encode() in file.read(200).replace(b"\0", b"")
    return False


def _whole_lines(data: bytes, path: StrPath) -> bytes:
    """Leave out a last record whose writing was cut short."""
    whole, newline, last = data.rstrip().rpartition(b"\n")
    unclosed = last.count(b"{") > last.count(b"}")  # any other damage is the user's to mend
    if newline and last.startswith(b'{"record"'[: len(last)]) and unclosed and _decode(last) is None:
        warnings.warn(f"{path}: the last line is cut off, and is left out", stacklevel=2)
        return whole + newline
    return data


def _decode(line: bytes) -> Json | None:
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _parse(data: bytes, path: StrPath) -> Corpus:
    lines = [(number, line) for number, line in enumerate(data.splitlines(), 1) if line.strip()]
    header = _decode(lines[0][1]) if lines else None
    if not header or header.get("format") != FORMAT:
        raise InputError(f"{path}: not a corpus: its first line should be the header that `calibrate` writes")
    corpus = Corpus()
    for number, line in lines:
        where = f"{path}: line {number}"
        if (body := _decode(line)) is None:
            raise InputError(f"{where}: not a JSON object")
        if body.get("format") == FORMAT:  # corpora that were joined have a header each
            _check_version(body.get("version"), where)
            continue
        record = JobRecord.parse(body, where) if body.get("record") == "job" else Group.parse(body, where)
        if isinstance(record, Group) and (unknown := {m.job for m in record.members} - set(corpus.jobs)):
            raise InputError(f"{where}: no earlier line holds a profile of {min(unknown)}")
        corpus.add(record)
    return corpus


def _check_version(version: object, where: str) -> None:
    if not isinstance(version, int):
        raise InputError(f"{where}: version: expected a whole number, found {version!r:.40}")
    if version != FORMAT_VERSION:
        raise InputError(
            f"{where}: corpus format {version} needs a newer rlsched; this one reads {FORMAT_VERSION}"
        )


class CorpusWriter:
    def __init__(self, file: BinaryIO, path: Path) -> None:
        self._file, self._path = file, path
        file.seek(0)
        data = file.read()
        if not data:
            self.corpus = Corpus()
            self._write({"format": FORMAT, "version": FORMAT_VERSION})
            return
        if data.startswith(_UTF_16):
            raise InputError(f"{path}: is in UTF-16; save it as UTF-8 to add to it")
        whole = _whole_lines(data, path)
        self.corpus = _parse(whole, path)
        file.truncate(len(whole))
        if not whole.endswith(b"\n"):
            file.write(b"\n")

    def append(self, record: JobRecord | Group) -> None:
        self._write(record.to_dict())
        self.corpus.add(record)

    def _write(self, body: Json) -> None:
        line = json.dumps(body, separators=(",", ":")).encode() + b"\n"
        with naming_failures(self._path, "written"):
            while line:
                line = line[self._file.write(line) :]
            os.fsync(self._file.fileno())


@contextmanager
def extend_corpus(path: Path) -> Iterator[CorpusWriter]:
    """Open a corpus to add to it, or begin one."""
    import fcntl  # absent on Windows, where a corpus must still be readable

    with naming_failures(path, "written"):
        file = path.open("a+b", buffering=0)
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{path}: another `rlsched calibrate` is writing to it") from None
        yield CorpusWriter(file, path)
