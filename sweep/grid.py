"""Expand a command over each combination of the values that `--grid` gives."""

import math
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from rlsched.common.errors import InputError
from rlsched.common.objects.workloads import MAX_PODS

from .seeds import is_seed
from .shell import script_index

_NAME = r"[^\W\d][\w.-]*"
# Braces around anything but a name, as in JSON, are no placeholder. Nor is a shell's or Hydra's ${}.
_PLACEHOLDER = re.compile(rf"\{{(?P<escaped>\{{{_NAME}\}})\}}|(?<!\$)\{{(?P<name>{_NAME})\}}")
_RANGE = re.compile(r"(-?[0-9]{1,18})\.\.(-?[0-9]{1,18})")
_LOOKS_LIKE_A_RANGE = re.compile(r"(?=.*[0-9])[0-9.e+-]*\.\.[0-9.e+:-]*")


class Point(NamedTuple):
    """A Point holds one value of each parameter, and the command that has them filled in."""

    params: dict[str, str]
    argv: tuple[str, ...]


def expand_grid(options: Sequence[str], argv: Sequence[str]) -> list[Point]:
    """Return a point for each combination of these NAME=VALUES. The last option's values change fastest."""
    grid: dict[str, list[str]] = {}
    for option in options:
        name, values = _parse(option)
        if name in grid:
            raise InputError(f"--grid {name}: is given twice: put all its values in one list")
        grid[name] = values
    count = math.prod(map(len, grid.values()))
    if count > MAX_PODS:
        raise InputError(f"--grid: gives {count:,} combinations, and the limit is {MAX_PODS:,} jobs")
    if grid and _is_stray_value(argv):
        raise InputError(
            f"--grid: {argv[0]!r:.80} is no command: put commas between a grid's values, and no spaces"
        )
    _check_placeholders(grid, argv)
    combinations = (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))
    return [Point(params, fill_in(argv, params)) for params in combinations]


def _is_stray_value(argv: Sequence[str]) -> bool:
    """Return whether the command begins with what a space or the shell has split from a grid's values."""
    if "--" not in argv:
        return False
    return "--grid" in argv[: argv.index("--")] or bool(re.match(rf"-?\.?\d[\d.e+-]*$|{_NAME}=", argv[0]))


def _parse(option: str) -> tuple[str, list[str]]:
    name, equals, text = option.partition("=")
    name = name.strip()
    if not equals or not re.fullmatch(_NAME, name):
        raise InputError(f"--grid {option!r:.80}: expected NAME=VALUES, as in seed=1..5 or lr=1e-3,3e-4")
    values: list[str] = []
    if is_seed(name) and name != "seeds" and re.fullmatch(r"[0-9]+-[0-9]+|\[[0-9, ]+\]", text.strip()):
        raise InputError(
            f"--grid {name}: {text:.80} would be one seed: write a range as 1..5, or a list as 1,2,3"
        )
    for item in _split_outside_brackets(text):
        values += _values_of(item.strip(), f"--grid {name}")
        if len(values) > MAX_PODS:
            raise InputError(f"--grid {name}: has more values than the limit of {MAX_PODS:,} jobs")
    value, copies = Counter(values).most_common(1)[0]
    if copies > 1:
        raise InputError(f"--grid {name}: has the value {value!r:.80} twice")
    return name, values


def _split_outside_brackets(text: str) -> Iterator[str]:
    """Split a list at its commas, but leave a value such as [64,64] whole."""
    depth = 0
    start = 0
    for index, character in enumerate(text):
        if character in "([{":
            depth += 1
        elif character in ")]}":
            depth = max(0, depth - 1)
        elif character == "," and not depth:
            yield text[start:index]
            start = index + 1
    if depth and "," in text[start:]:
        raise InputError(f"--grid: a bracket is not closed in {text[start:]!r:.80}")
    yield text[start:]


def _values_of(item: str, where: str) -> list[str]:
    """Return the whole numbers of a range, with both its ends, or else the item as it is."""
    if not item:
        raise InputError(f"{where}: has an empty value")
    ends = _RANGE.fullmatch(item)
    if not ends:
        if _LOOKS_LIKE_A_RANGE.fullmatch(item):
            raise InputError(
                f"{where}: {item:.80} is no range of whole numbers such as 1..5: list the values"
            )
        return [item]
    numbers = range(int(ends[1]), int(ends[2]) + 1)
    if not numbers:
        raise InputError(f"{where}: the range {item} is empty: its lower end comes first")
    width = len(ends[1]) if ends[1].startswith("0") else 0  # as in 01..10
    return [f"{number:0{width}}" for number in numbers[: MAX_PODS + 1]]


def _check_placeholders(grid: Mapping[str, Sequence[str]], argv: Sequence[str]) -> None:
    used = [name for word in argv for name in _names_in(word)]
    for name in used:
        if name not in grid:
            raise InputError(
                f"the command has {{{name}}}, but no --grid {name}=VALUES. If the braces are the command's"
                f" own, write {{{{{name}}}}}"
            )
    for name in grid:
        if name not in used:
            raise InputError(f"--grid {name}: the command has no {{{name}}}, so its jobs would be the same")
    script = script_index(argv)
    for name in _names_in(argv[script]) if script else ():
        for value in grid[name]:
            if shlex.quote(value) != value:
                raise InputError(
                    f"--grid {name}: the shell would interpret {value!r:.80}. Pass it as an argument, as in"
                    f""" `bash -c 'train "$1"' bash {{{name}}}`"""
                )


def _names_in(word: str) -> list[str]:
    return [match["name"] for match in _PLACEHOLDER.finditer(word) if match["name"]]


def fill_in(argv: Sequence[str], params: Mapping[str, str]) -> tuple[str, ...]:
    """Return the command with a value for each placeholder. Braces within a value stay as they are."""
    return tuple(
        _PLACEHOLDER.sub(lambda match: match["escaped"] or params[match["name"]], word) for word in argv
    )
