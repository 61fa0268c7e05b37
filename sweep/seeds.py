"""Tell which commands are seeds of one job, so that one profile serves them all."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from rlsched.profiler.jobs.job import Command
from rlsched.profiler.jobs.manifests import INDEX_VARIABLE

_SEED = re.compile(r"(seed[-_]?)\d+", re.IGNORECASE)
_SEED_NAME = re.compile(r"(?:^|[-_.])seed$|^(?:seeds|rep|repeat|trial)$", re.IGNORECASE)
# The ends of the names of settings that make no difference to a job's speed.
_IRRELEVANT_SETTING = re.compile(
    r"(?:^|[-_.])(?:seed|output|tag|(?:out|output|log|save|run|exp|experiment|tensorboard|checkpoint|ckpt|wandb"
    r"|save[-_]model|work|train|results?)[-_.]?(?:name|dir|path|file|folder|id|log))$"
    r"|^(?:--?(?:o|out|log|seeds)|[\d&]?>>?|tee)$",
    re.IGNORECASE,
)


def is_seed(name: str) -> bool:
    """Return whether a parameter, such as `seed` or `env.seed`, only tells repeats of one setting apart."""
    return bool(_SEED_NAME.search(name))


def without_seeds(command: Command) -> list[str]:
    """Return words that are equal for commands that differ only in a seed, a run's name or output paths."""
    variables = [f"{name}={value}" for name, value in sorted(command.env.items()) if name != INDEX_VARIABLE]
    words = " ".join(command.argv).replace(">", "> ").split()
    return [*_masked(words), *_masked(variables), command.cwd or ""]


def _masked(words: Sequence[str]) -> Iterator[str]:
    """Yield the words, with `*` for each value that does not affect speed."""
    for previous, word in pairwise(["", *words]):
        name, equals, _ = word.partition("=")
        if "=" not in previous and is_irrelevant(previous) and not word.startswith("--"):
            yield "*"  # as in `--seed 1`
        elif equals and is_irrelevant(name):
            yield f"{name}=*"  # as in `--seed=1`
        else:
            yield _SEED.sub(r"\1*", word)  # as in `runs/seed_1`


def is_irrelevant(setting: str) -> bool:
    """Return whether an option or a variable makes no difference to a job's speed."""
    return bool(_IRRELEVANT_SETTING.search(setting[-100:]))  # only its end matters, and a word may be huge
