"""Tell from a command line alone what it runs, which of its settings matter, and which are secrets."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

_SEED = re.compile(r"(seed[-_]?)\d+", re.IGNORECASE)
# The ends of the names of settings that make no difference to a job's speed.
_IRRELEVANT_SETTING = re.compile(
    r"(?:^|[-_.])(?:seed|output|tag|(?:out|output|log|save|run|exp|experiment|tensorboard|checkpoint|ckpt|wandb"
    r"|save[-_]model|work|train|results?)[-_.]?(?:name|dir|path|file|folder|id|log))$"
    r"|^(?:--?(?:o|out|log|seeds)|[\d&]?>>?|tee)$",
    re.IGNORECASE,
)
_SECRET_NAME = (
    r"(?:(?:api|access|private|wandb|secret)[-_.]?key|(?<!pad_)(?<![eb]os_)token|passw(?:or)?d|secret)"
)
_SECRET = re.compile(
    rf"""({_SECRET_NAME}=|(?<!\S)--[\w.-]{{0,40}}?{_SECRET_NAME} +(?!-))(?:[^\s"';]|"[^"]*+"|'[^']*+')++"""
    r"|(://[^/\s:@]{1,100}:)[^/\s@]{1,200}(?=@)",
    re.IGNORECASE,
)
_THREAD_VARIABLE = r"(?:OMP|MKL|OPENBLAS|BLIS|NUMEXPR)_NUM_THREADS|OMP_WAIT_POLICY|TF_NUM_INTRAOP_THREADS"
_SETS_THREADS = re.compile(rf"\b(?:{_THREAD_VARIABLE})=")


def is_irrelevant(setting: str) -> bool:
    """Return whether an option or a variable is a seed, a run's name or an output path."""
    return bool(_IRRELEVANT_SETTING.search(setting[-100:]))  # only its end matters, and a word may be huge


def masked(words: Sequence[str], is_masked: Callable[[str], bool] = is_irrelevant) -> Iterator[str]:
    """Yield the words, with `*` for the value of each such setting."""
    for previous, word in pairwise(["", *words]):
        name, equals, _ = word.partition("=")
        if "=" not in previous and is_masked(previous) and not word.startswith("--"):
            yield "*"  # as in `--seed 1`
        elif equals and is_masked(name):
            yield f"{name}=*"  # as in `--seed=1`
        else:
            yield _SEED.sub(r"\1*", word)  # as in `runs/seed_1`


def words_of(argv: Sequence[str]) -> list[str]:
    """Split a command into words, with those of any script that it gives to a shell."""
    return " ".join(argv).replace(">", "> ").split()


def without_secrets(line: str) -> str:
    """Return a command with *** for each password, token and API key that it names as such."""
    return _SECRET.sub(lambda secret: f"{secret[1] or secret[2]}***", line)


def sets_threads(variables: Sequence[str], argv: Sequence[str]) -> bool:
    """Return whether one of these variables governs threads, or the command sets one that does."""
    return bool(_SETS_THREADS.search(" ".join([*(f"{name}=" for name in variables), *argv])))
