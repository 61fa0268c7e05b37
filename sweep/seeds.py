"""Tell which commands are seeds of one job, so that one profile serves them all."""

import re

from rlsched.common.command_lines import masked, words_of
from rlsched.profiler.jobs.job import Command
from rlsched.profiler.jobs.manifests import INDEX_VARIABLE

_SEED_NAME = re.compile(r"(?:^|[-_.])seed$|^(?:seeds|rep|repeat|trial)$", re.IGNORECASE)


def is_seed(name: str) -> bool:
    """Return whether a parameter, such as `seed` or `env.seed`, only tells repeats of one setting apart."""
    return bool(_SEED_NAME.search(name))


def without_seeds(command: Command) -> list[str]:
    """Return words that are equal for commands that differ only in a seed, a run's name or output paths."""
    variables = [f"{name}={value}" for name, value in sorted(command.env.items()) if name != INDEX_VARIABLE]
    return [*masked(words_of(command.argv)), *masked(variables), command.cwd or ""]
