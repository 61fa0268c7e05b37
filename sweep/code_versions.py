"""Number the states of a sweep's code, so that seeds from either side of an edit are not averaged."""

from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel


class CodeVersions(BaseModel):
    """CodeVersions hold the digests of the files or images that jobs have run. Versions count from 1.

    Jobs may run different files, so a version is known only as far as its jobs have shown it.
    """

    version: Literal[1] = 1  # of this format
    states: list[dict[str, str]] = []

    def find(self, digests: Mapping[str, str]) -> int | None:
        """Return the first version with all these digests. So a job that an edit leaves alone stays in it."""
        numbers = (number for number, state in enumerate(self.states, 1) if digests.items() <= state.items())
        return next(numbers, None)

    def add(self, digests: Mapping[str, str]) -> int:
        """Return the version of a job: one that is known, or the latest that it agrees with, or a new one."""
        if known := self.find(digests):
            return known
        agreeing = [number for number in range(1, len(self.states) + 1) if not self.changes(number, digests)]
        if not agreeing:
            self.states.append(dict(digests))
            return len(self.states)
        self.states[agreeing[-1] - 1].update(digests)
        return agreeing[-1]

    def changes(self, number: int, digests: Mapping[str, str]) -> list[str]:
        """Return the names of the files that had other contents in this version."""
        state = self.states[number - 1]
        return [name for name, digest in digests.items() if state.get(name, digest) != digest]
