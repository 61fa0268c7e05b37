"""Find the parameters in which commands differ, and name jobs by their parameters."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from rlsched.common.command_lines import is_irrelevant, without_secrets
from rlsched.profiler.logs.log import as_number

from .command_file import script_name
from .seeds import is_seed

_SCRIPT = "script"
_POSITIONAL = re.compile(r"argument \d+")
_WORD = re.compile(r"""(?:[^\s"']|"[^"]*+"|'[^']*+')++""")
_END_OF_COMMAND = re.compile(r"\||[\d&]?>")
_OPTION = re.compile(r"--?[A-Za-z]")
_ASSIGNMENT = re.compile(r"[-+]{0,2}(?P<name>[A-Za-z_][\w./-]*)=(?P<value>.*)", re.DOTALL)
_MAY_NAME_A_RUN = re.compile(r"^(?:name|id)$|(?:dir|folder|prefix|suffix)$", re.IGNORECASE)
_MAX_WORDS = 200
_MAX_SHOWN_CHARACTERS = 60


class _Parsed(NamedTuple):
    script: str  # as the line writes it, or "" if the line is no training command
    options: dict[str, str]


def params_of_lines(lines: Sequence[str]) -> list[dict[str, str]]:
    """Return each line's options that are not the same in all lines of its script.

    Names of runs and output paths are left out. A line with no script and no options has no parameters.
    """
    by_line = {line: _parse(line) for line in set(lines)}
    parsed = [by_line[line] for line in lines]
    lines_of = Counter(script for script, _ in parsed)
    copies: defaultdict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
    for script, options in parsed:
        copies[script].update(options.items())
    short_names = {script: script_name(script, default=script) for script in lines_of if script}
    are_short_names_distinct = len(set(short_names.values())) == len(short_names)

    found = []
    for script, options in parsed:
        params = {}
        if script and len(short_names) > 1:
            params[_SCRIPT] = short_names[script] if are_short_names_distinct else script
        for name, value in options.items():
            count = copies[script][name, value]
            if count < lines_of[script] and not (count == 1 and _MAY_NAME_A_RUN.search(name)):
                params[name] = value
        found.append(params)
    return found


def _parse(line: str) -> _Parsed:
    """Return a line's script, and its variables, options and arguments before any pipe or redirection."""
    written = takewhile(lambda word: not _END_OF_COMMAND.match(word), _WORD.findall(without_secrets(line)))
    words = [re.sub(r"""(["'])(.*?)\1""", r"\2", word.rstrip(";")) for word in written][:_MAX_WORDS]
    plain = [index for index, word in enumerate(words) if not _ASSIGNMENT.fullmatch(word)]
    scripts = (index for index in plain if script_name(words[index], default="") or _is_module(words, index))
    index = next(scripts, None)
    if index is None:
        has_options = any(word.startswith("--") for word in words) or len(plain) < len(words)
        if not plain or not has_options:
            return _Parsed("", {})
        index = plain[0]
    before = [word for word in words[:index] if _ASSIGNMENT.fullmatch(word)]
    options = {name: value for name, value in _options_in(before + words[index + 1 :]) if _matters(name)}
    if words[0] == "cd" and index > 1:
        return _Parsed(f"{words[1]}/{words[index]}", options)
    return _Parsed(words[index], options)


def _is_module(words: Sequence[str], index: int) -> bool:
    return index > 0 and words[index - 1] == "-m"


def _matters(name: str) -> bool:
    is_input = name.startswith("train")
    return is_seed(name) or is_input or not (is_irrelevant(name) or is_irrelevant(f"--{name}"))


def _options_in(words: list[str]) -> Iterator[tuple[str, str]]:
    position = 0
    while words:
        word = words.pop(0)
        if assignment := _ASSIGNMENT.fullmatch(word):
            yield assignment["name"], assignment["value"]
        elif not _OPTION.match(word):
            position += 1
            yield f"argument {position}", word
        elif words and not _OPTION.match(words[0]) and not _ASSIGNMENT.fullmatch(words[0]):
            values = [words.pop(0)]
            while words and as_number(words[0]) is not None:  # as in `--hidden 64 32`
                values.append(words.pop(0))
            yield word.lstrip("-"), " ".join(values)
        else:
            yield word.lstrip("-"), "yes"


def labels_of(all_params: Sequence[Mapping[str, str]]) -> list[str]:
    """Return for each job or setting those of its parameters that not all share, such as `lr=0.1 seed=2`."""
    copies = Counter(item for params in all_params for item in params.items())
    count = sum(map(bool, all_params))
    return [
        " ".join(_shown(name, value) for name, value in params.items() if copies[name, value] < count)
        for params in all_params
    ]


def distinct_names(all_params: Sequence[Mapping[str, str]], own_names: Sequence[str]) -> list[str]:
    """Name each job by its parameters, and by its own name too if those do not tell it from another."""
    labels = labels_of(all_params)
    copies = Counter(labels)
    return [
        f"{label} ({own})" if label and copies[label] > 1 else label or own
        for label, own in zip(labels, own_names, strict=True)
    ]


def _shown(name: str, value: str) -> str:
    if len(value) > _MAX_SHOWN_CHARACTERS:
        value = f"…{value[-_MAX_SHOWN_CHARACTERS:]}"
    return value if name == _SCRIPT or _POSITIONAL.fullmatch(name) else f"{name}={value}"
