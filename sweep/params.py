"""Find the parameters in which a file's lines differ, and name jobs by their parameters."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from .command_file import script_name
from .seeds import is_irrelevant, is_seed

_SCRIPT = "script"
_POSITIONAL = re.compile(r"argument \d+")
_WORD = re.compile(r"""(?:[^\s"']|"[^"]*+"|'[^']*+')++""")
_END_OF_COMMAND = re.compile(r"\||[\d&]?>")
_OPTION = re.compile(r"--?[A-Za-z]")
_ASSIGNMENT = re.compile(r"[-+]{0,2}(?P<name>[A-Za-z_][\w./-]*)=(?P<value>.*)", re.DOTALL)
_SECRET = re.compile(r"(?:^|[-_.])(?:key|token|password|secret)$", re.IGNORECASE)
_MAX_WORDS = 200
_MAX_SHOWN_CHARACTERS = 60


def params_of_lines(lines: Sequence[str]) -> list[dict[str, str]]:
    """Return each line's options that are not the same in all lines of its script.

    Names of runs, output paths and secrets are left out. A line that names no script has no parameters.
    """
    scripts = [script_name(line, default="") for line in lines]
    options = [dict(_options_in(line)) if script else {} for line, script in zip(lines, scripts, strict=True)]
    lines_of = Counter(scripts)
    copies: defaultdict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
    for script, own in zip(scripts, options, strict=True):
        copies[script].update(own.items())
    has_several_scripts = len(lines_of.keys() - {""}) > 1
    found = []
    for script, own in zip(scripts, options, strict=True):
        params = {_SCRIPT: script} if script and has_several_scripts else {}
        params |= {
            name: value for name, value in own.items() if copies[script][name, value] < lines_of[script]
        }
        found.append(params)
    return found


def _options_in(line: str) -> Iterator[tuple[str, str]]:
    """Yield the line's variables, options and arguments, as far as its first pipe or redirection."""
    for name, value in _all_options(_words_of(line)):
        if is_seed(name) or not (is_irrelevant(name) or is_irrelevant(f"--{name}") or _SECRET.search(name)):
            yield name, value


def _words_of(line: str) -> list[str]:
    words = []
    for word in _WORD.findall(line)[:_MAX_WORDS]:
        if _END_OF_COMMAND.match(word):
            break
        words.append(re.sub(r"""(["'])(.*?)\1""", r"\2", word))
    return words


def _all_options(words: list[str]) -> Iterator[tuple[str, str]]:
    position = 0
    while words:
        word = words.pop(0)
        if assignment := _ASSIGNMENT.fullmatch(word):
            yield assignment["name"], assignment["value"]
        elif _OPTION.match(word):
            has_value = words and not _OPTION.match(words[0]) and not _ASSIGNMENT.fullmatch(words[0])
            yield word.lstrip("-"), words.pop(0) if has_value else "yes"
        elif script_name(word, default=""):
            position = 0
        elif not word.rpartition("/")[2].startswith("python"):
            position += 1
            yield f"argument {position}", word


def labels_of(all_params: Sequence[Mapping[str, str]]) -> list[str]:
    """Return for each job or setting those of its parameters that not all share, such as `lr=0.1 seed=2`."""
    copies = Counter(item for params in all_params for item in params.items())
    count = sum(map(bool, all_params))
    return [
        " ".join(_shown(name, value) for name, value in params.items() if copies[name, value] < count)
        for params in all_params
    ]


def _shown(name: str, value: str) -> str:
    if len(value) > _MAX_SHOWN_CHARACTERS:
        value = f"…{value[-_MAX_SHOWN_CHARACTERS:]}"
    return value if name == _SCRIPT or _POSITIONAL.fullmatch(name) else f"{name}={value}"
