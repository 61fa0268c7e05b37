"""Hold what the user has chosen for a sweep, apart from its jobs."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from rlsched.predictor.model import Model


class RunOptions(NamedTuple):
    """RunOptions hold the options of `rlsched run`."""

    folder: Path
    tune: bool
    again: bool
    retries: int
    memory_bytes: int | None
    hang_timeout_s: float
    model: "Model | None"
