"""Give each job that starts on this machine the version of its code, and tell the user of a new one."""

import os
import warnings
from collections.abc import Sequence

from .code_files import code_digests
from .folder import Folder
from .job import SweepJob

_MOST_NAMES = 3
_MOST_CHECKED_JOBS = 100


class CodeWatch:
    """A CodeWatch keeps the folder's record of the code's versions up to date."""

    def __init__(self, folder: Folder, jobs: Sequence[SweepJob]) -> None:
        self._folder = folder
        self._jobs = jobs
        self._versions = folder.load_code_versions()

    def warn_of_outdated_results(self) -> None:
        """Name the files that have changed since jobs that are now skipped ran."""
        known = range(1, len(self._versions.states) + 1)
        skipped = [(job, job.code_version) for job in self._jobs if job.state == "skipped"]
        changed = {
            path
            for job, number in skipped[:_MOST_CHECKED_JOBS]
            if number and number in known
            for path in self._versions.changes(number, code_digests(job.spec.command))
        }
        if changed:
            warnings.warn(
                f"{_show(sorted(changed))} changed since some of the finished jobs ran. They keep their"
                " results: give --again to run them with the code as it is now",
                stacklevel=2,
            )

    def version_of(self, job: SweepJob) -> int:
        """Return the version of a job's files as they are now."""
        digests = code_digests(job.spec.command)
        if known := self._versions.find(digests):
            return known
        latest = len(self._versions.states)
        number = self._versions.add(digests)
        self._folder.save_code_versions(self._versions)
        if number > latest > 0 and any(other.code_version for other in self._jobs):
            shown = _show(self._versions.changes(latest, digests))
            warnings.warn(f"{shown} changed, so {job.name} runs version {number} of the code", stacklevel=2)
        return number


def _show(paths: Sequence[str]) -> str:
    names = ", ".join(map(os.path.relpath, paths[:_MOST_NAMES]))
    return f"{names} and more" if len(paths) > _MOST_NAMES else names
