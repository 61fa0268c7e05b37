"""Notice a command that runs a whole sweep by itself, and so would count as one job."""

import re
import shlex
import warnings
from collections.abc import Iterable, Iterator
from itertools import pairwise

from rlsched.profiler.jobs.job import Command

from .shell import mask_quoted, script_index

_LOOP = re.compile(r"(?:^|[\s;&|(])for\s+(?P<name>\w+)\s+in\s(?P<values>[^;\n]*)")
_SHELL_RANGE = re.compile(r"\{(\d+)\.\.(\d+)\}|\$\(seq (?:(\d+) )?(\d+)\)")
_OVERRIDE = re.compile(r"\+{0,2}(?P<name>[A-Za-z_][\w./@]*)=(?P<values>[^\[{].*)")
_HYDRA_RANGE = re.compile(r"range\((\d{1,9}), ?(\d{1,9})\)")
_PLAIN_VALUES = re.compile(r"[\w.+/ -]+")


def warn_of_hidden_grids(commands: Iterable[Command]) -> None:
    """Show the --grid that would run the first such command's jobs side by side."""
    found = [(command, grids) for command in commands if (grids := dict(_grids_in(command)))]
    if not found:
        return
    command, grids = found[0]
    options = " ".join(f"--grid {shlex.quote(f'{name}={values}')}" for name, values in grids.items())
    placeholders = " and ".join(f"{{{name}}}" for name in grids)
    others = f" So it is with {len(found) - 1} more." if len(found) > 1 else ""
    warnings.warn(
        f"{command.name} is a sweep of its own, but runs as one job. To run its points side by side, use"
        f" `rlsched run {options} -- COMMAND`, with {placeholders} in a command for one run.{others}",
        stacklevel=2,
    )


def _grids_in(command: Command) -> Iterator[tuple[str, str]]:
    """Yield the name and the values of each shell loop, and of each override in a Hydra multirun."""
    words = list(command.argv)
    if index := script_index(words):
        script = words[index]
        for loop in _LOOP.finditer(mask_quoted(script)):
            yield loop["name"], _loop_values(script[slice(*loop.span("values"))].strip())
        words = re.sub("['\"]", "", script).split()
    if _is_multirun(words):
        for override in filter(None, map(_OVERRIDE.fullmatch, words)):
            name = re.sub(r"[/@]", ".", override["name"])
            if ends := _HYDRA_RANGE.fullmatch(override["values"]):
                yield name, f"{ends[1]}..{int(ends[2]) - 1}"
            elif "," in override["values"]:
                yield name, override["values"]


def _is_multirun(words: list[str]) -> bool:
    """Return whether Hydra is told to sweep. Python's own -m is followed by a module's name."""
    return any(
        word == "--multirun" or (word == "-m" and not following.replace(".", "_").isidentifier())
        for word, following in pairwise([*words, ""])
    )


def _loop_values(text: str) -> str:
    if ends := _SHELL_RANGE.fullmatch(text):
        return f"{ends[1] or ends[3] or 1}..{ends[2] or ends[4]}"
    return ",".join(text.split()) if _PLAIN_VALUES.fullmatch(text) else "VALUES"
