"""Give each job that starts on this machine the version of its code, and tell the user of a new one."""

import os
import warnings
from collections.abc import Sequence

from .code_files import code_digests
from .folder import Folder
from .job import SweepJob

_MOST_NAMES = 3


class CodeWatch:
    """A CodeWatch keeps the folder's record of the code's versions up to date."""

    def __init__(self, folder: Folder, jobs: Sequence[SweepJob]) -> None:
        self._folder = folder
        self._jobs = jobs
        self._versions = folder.load_code_versions()

    def version_of(self, job: SweepJob) -> int:
        """Return the version of a job's files as they are now."""
        digests = code_digests(job.spec.command)
        if known := self._versions.find(digests):
            return known
        latest = len(self._versions.states)
        number = self._versions.add(digests)
        self._folder.save_code_versions(self._versions)
        if number > latest > 0 and any(other.code_version for other in self._jobs):
            names = [os.path.relpath(path) for path in self._versions.changes(latest, digests)]
            shown = ", ".join(names[:_MOST_NAMES]) + (" and more" if len(names) > _MOST_NAMES else "")
            warnings.warn(f"{shown} changed, so {job.name} runs version {number} of the code", stacklevel=2)
        return number
