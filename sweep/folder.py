"""Store what a sweep leaves on disk: a log for each job, a record of each that succeeded, and profiles."""

import json
import os
import shutil
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from rlsched.common.api.job_profile import JobProfile, read_profiles
from rlsched.common.errors import InputError
from rlsched.common.files.disk import lock, naming_failures, read_bytes, write_atomically
from rlsched.common.files.schema import Amount, Schema, as_name

from .code_versions import CodeVersions
from .specs import JobSpec

FORMAT_VERSION = 1
RESULTS_NAME = "results.csv"
REPORT_NAME = "report.html"
STATUS_NAME = "status.json"
OUTPUT_NAME = "run.log"
SUBMISSION_NAME = "submitted.json"
_CODE_NAME = "code.json"
_LOCK_NAME = ".lock"
_STOP_NAME = ".stop"
_MAX_RECORD_BYTES = 2**20
_MAX_LOG_NAME = 200


class Record(Schema):
    """A Record says that a job succeeded, so that a rerun of the sweep skips it.

    Each is a file of its own, written atomically, so that a kill never leaves half of one.
    """

    version: int = FORMAT_VERSION
    pod: str
    finished_at: str
    duration_s: Amount
    alone_s: Amount  # how long the job would have taken with the machine to itself
    steps: Amount | None = None
    steps_per_s: Amount | None = None
    reward: float | None = None
    reward_name: str | None = None
    has_diverged: bool | None = None
    curve: tuple[tuple[float, float], ...] | None = None  # steps and reward
    threads: int | None = None  # its share of the cores, if it was tuned
    code_version: int | None = None  # Version 0.1.0 stored none.


class Folder:
    """A Folder reads and writes the files under a sweep's `--folder`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.inbox = path / ".added"  # jobs on their way from another `rlsched run`

    def log_path(self, spec: JobSpec) -> Path:
        """Return the file that takes the job's output."""
        name = spec.pod.name
        if spec.pod.namespace != "default":
            name = f"{spec.pod.namespace.replace('/', '-')[:40]}_{name}"
        # A shortened name may not be unique, and a line's number can pass to another command.
        if len(name) > _MAX_LOG_NAME or spec.origin != "pod":
            name = f"{name[:_MAX_LOG_NAME]}-{spec.key[:6]}"
        return self.path / "logs" / f"{name}.log"

    def earlier_log(self, spec: JobSpec, record: Record) -> Path:
        """Return the log of a job's success. Its name depends on the rest of the sweep that it was in."""
        return self.log_path(replace(spec, pod=replace(spec.pod, name=as_name(record.pod))))

    def record_of(self, spec: JobSpec) -> Record | None:
        """Return the record of the job's earlier success, or None if it has not succeeded."""
        path = self._record_path(spec)
        if not path.exists():  # A dry run finds the records of 0.1.0 before they are migrated.
            path = self._record_path(replace(spec, key=spec.first_key))
        if not path.exists():
            return None
        try:
            body = json.loads(read_bytes(path, _MAX_RECORD_BYTES))
        except (ValueError, RecursionError):
            raise InputError(f"{path}: not a record: delete it to run {spec.pod.name} again") from None
        if isinstance(body, dict) and body.get("version") != FORMAT_VERSION:
            version = body.get("version")
            raise InputError(f"{path}: has format {version!r:.20}, and this rlsched reads {FORMAT_VERSION}")
        return Record.parse(body, str(path))

    def migrate_records(self, specs: Iterable[JobSpec]) -> None:
        """Rename what version 0.1.0 left of lines that name variables. Their present values are assumed."""
        migrated = 0
        for spec in specs:
            old = replace(spec, key=spec.first_key)
            if old.key != spec.key and self._record_path(old).exists():
                with naming_failures(self.path, "written"):
                    with suppress(FileNotFoundError):
                        self.log_path(old).rename(self.log_path(spec))
                    self._record_path(old).rename(self._record_path(spec))
                migrated += 1
        if migrated:
            warnings.warn(
                f"an earlier rlsched ran {migrated} of these lines without noting their variables, which"
                " are taken to have been as they are now: use --again if they were not",
                stacklevel=2,
            )

    def save_record(self, spec: JobSpec, record: Record) -> None:
        """Record the job's success, or warn if that cannot be written."""
        with _errors_as_warnings():
            write_atomically(self._record_path(spec), json.dumps(record.to_dict()).encode() + b"\n")

    def delete_record(self, spec: JobSpec) -> None:
        """Delete the job's record, if it has one, so that it runs again and adds to its log."""
        with suppress(InputError, OSError):
            record = self.record_of(spec)
            if record and not self.log_path(spec).exists():
                self.earlier_log(spec, record).rename(self.log_path(spec))
        path = self._record_path(spec)
        with naming_failures(path, "written"):
            path.unlink(missing_ok=True)

    def load_code_versions(self) -> CodeVersions:
        """Return the versions of the code that jobs have run in this folder."""
        path = self.path / _CODE_NAME
        if not path.exists():
            return CodeVersions()
        try:
            return CodeVersions.model_validate_json(read_bytes(path))
        except ValueError:
            raise InputError(
                f"{path}: is damaged, or from a newer rlsched."
                " Delete it, and give --again if your code has changed"
            ) from None

    def save_code_versions(self, versions: CodeVersions) -> None:
        self.save(_CODE_NAME, versions.model_dump_json().encode())

    def save(self, name: str, data: bytes) -> None:
        """Store the results or the status, or warn if that cannot be written."""
        with _errors_as_warnings():
            write_atomically(self.path / name, data)

    @property
    def is_in_use(self) -> bool:
        """Whether a sweep is running in it."""
        try:
            with (self.path / _LOCK_NAME).open("rb") as file:
                lock(file, "it is in use", is_shared=True)
        except InputError:
            return True
        except OSError:
            pass
        return False

    @property
    def is_asked_to_stop(self) -> bool:
        return os.path.exists(self.path / _STOP_NAME)  # noqa: PTH110

    def ask_to_stop(self) -> None:
        """Leave word for the sweep. Unlike a signal, that reaches it from any machine that has the folder."""
        with naming_failures(self.path, "written"):
            (self.path / _STOP_NAME).touch()

    def load_profile(self, name: str) -> JobProfile | None:
        """Return a profile from an earlier sweep. One that cannot be read gives a warning and None."""
        path = self._profile_path(name)
        with _errors_as_warnings():
            if path.exists():
                return read_profiles(path)[0]
        return None

    def save_profile(self, profile: JobProfile) -> None:
        """Store a profile for later sweeps, or warn if it cannot be written."""
        with _errors_as_warnings():
            profile.save(self._profile_path(profile.name))

    def _record_path(self, spec: JobSpec) -> Path:
        return self.path / "finished" / f"{spec.key}.json"

    def _profile_path(self, name: str) -> Path:
        return self.path / "profiles" / f"{name}.yaml"


@contextmanager
def _errors_as_warnings() -> Iterator[None]:
    """Turn a failure to read or write into a warning, since a full disk must not end the running jobs."""
    try:
        yield
    except InputError as error:
        warnings.warn(str(error), stacklevel=3)


@contextmanager
def open_folder(path: Path, *, is_on_cluster: bool = False) -> Iterator[Folder]:
    """Create the folder if need be, and lock it against other sweeps until the block ends."""
    if os.path.exists(path / (STATUS_NAME if is_on_cluster else SUBMISSION_NAME)):  # noqa: PTH110
        where = "on this machine" if is_on_cluster else "on a cluster"
        raise InputError(f"{path}: holds a sweep that ran {where}: give another --folder")
    with naming_failures(path, "written"):
        for part in ("logs", "finished", "profiles"):
            (path / part).mkdir(parents=True, exist_ok=True)
        file = (path / _LOCK_NAME).open("ab")
    with file:
        lock(file, f"{path}: another `rlsched run` is using it: give this one a --folder")
        with naming_failures(path, "written"):
            (path / _STOP_NAME).unlink(missing_ok=True)
        folder = Folder(path)
        shutil.rmtree(folder.inbox, ignore_errors=True)
        with suppress(OSError):
            folder.inbox.mkdir(mode=0o700)
        try:
            yield folder
        finally:
            with suppress(OSError):
                folder.inbox.rmdir()
