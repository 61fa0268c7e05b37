"""Read what a job asks of its shell: pipes, helpers in the background, and variables."""

import os
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import PurePath

_SHELLS = frozenset({"sh", "bash", "dash", "ash", "ksh", "zsh"})
_QUOTED = re.compile(r"""\\.|'[^']*+'|"(?:[^"\\]|\\.)*+\"""")
_OPTIONS_WITH_A_VALUE = re.compile(r"[-+][a-zA-Z]*[oO]|--rcfile|--init-file")
_RUNS_A_SCRIPT = re.compile(r"-[a-zA-Z]*c[a-zA-Z]*")
_PIPE = re.compile(r"(?<![|>])\|(?!\|)")
_WAIT = re.compile(r"(?<![\w-])wait\b")
_IN_BACKGROUND = re.compile(r"(?<![&>|<])&(?![&>])")
_AFTER_BACKGROUND = re.compile(
    _IN_BACKGROUND.pattern + r"\s*+(?!(?:done|fi|esac|disown)\b)([^\s)}].*)", re.DOTALL
)
_ALLOWS_FAILURE = re.compile(r"\|\||\+o pipefail|\bif\b")
_NAMES_A_SHELL = re.compile(rf"\.(?:ba)?sh\b|(?<![\w.-])(?:{'|'.join(sorted(_SHELLS))})\b")
_NUMBER = re.compile(r"\d[\d.]*(?:e[-+]?\d+)?")
_BOOKKEEPING = re.compile(r"(?:\s*+(?:(?:echo|printf|disown)\b[^;&|\n]*+|\w+=\S*+)\s*+;?)++")
_VARIABLE = re.compile(r"\$\{?[#!]?([A-Za-z_]\w*)")

# Under pipefail alone, `yes | train && evaluate` would stop halfway, since SIGPIPE (141) ends `yes`. So
# wherever a status is tested, a function first turns that one into 0. It passes any other on unchanged.
_PIPEFAIL = 'set -o pipefail; _forgive() { [[ $1 = 141 && ( $# = 2 || ${!#} = 0 ) ]] || return "$1"; }; '
_FORGIVE = '_forgive $? "${PIPESTATUS[@]}"'
_TESTS_A_STATUS = re.compile(r"&&|\|\||;\s*then\b")
# In these, && need not join commands, or `mask_quoted` may be misled. Only the final status is forgiven.
_HARD_TO_READ = re.compile(r'<<|\[\[|\(\(|"[^"]*\$\([^)]*"')
# A bare `wait` returns 0 whatever it waited for. Signals that a line sends to its helpers are no failure.
# Bash drops a job that has ended from its list, so the trap notes each id. Passing $_ last preserves it.
_WAIT_THAT_FAILS = """
trap ': "${_started[${!:-0}]:=1}" "$_"' DEBUG;
wait() {
    if (($#)); then builtin wait "$@"; return; fi;
    local id status failure=0;
    unset '_started[0]';
    for id in "${!_started[@]}" $(jobs -p); do
        builtin wait "$id" 2> /dev/null && status=0 || status=$?;
        case $status in 0 | 127 | 129 | 130 | 141 | 143) ;; *) failure=$status ;; esac;
    done;
    builtin wait;
    return $failure;
};
""".replace("\n", " ")  # so that the line numbers in bash's messages stay right


def mask_quoted(script: str) -> str:
    """Overwrite quoted and escaped text with underscores, which leaves shell syntax at the same offsets."""
    return _QUOTED.sub(lambda quoted: "_" * len(quoted[0]), script)


def script_index(argv: Sequence[str]) -> int | None:
    """Return which word a shell reads as a script, as in `bash -c SCRIPT`, or None if there is none."""
    shell = next((index for index, word in enumerate(argv) if PurePath(word).name in _SHELLS), len(argv))
    for index in range(shell + 1, len(argv) - 1):
        if _RUNS_A_SCRIPT.fullmatch(argv[index]):
            return index + 1
        if not argv[index].startswith(("-", "+")) and not _OPTIONS_WITH_A_VALUE.fullmatch(argv[index - 1]):
            break  # This is a script's file, and the rest is its own.
    return None


def without_hidden_failures(argv: Sequence[str]) -> tuple[str, ...]:
    """Return a command for bash such that no pipe or `wait` hides a failure. Others are unchanged."""
    index = script_index(argv)
    if index is None or PurePath(argv[0]).name != "bash":
        return tuple(argv)
    script = _with_pipefail(argv[index])
    if _WAIT.search(mask_quoted(argv[index])):
        script = _WAIT_THAT_FAILS + script
    elif _runs_copies(argv[index]):
        script += '\n_status=$?; wait && exit "$_status"'
        script = _WAIT_THAT_FAILS + script
    return (*argv[:index], script, *argv[index + 1 :])


def _runs_copies(script: str) -> bool:
    """Return whether commands that differ only in numbers run side by side, as in `train 1 & train 2`."""
    cuts = [match.start() for match in _IN_BACKGROUND.finditer(mask_quoted(script))]
    commands = [script[start + 1 : end] for start, end in pairwise([-1, *cuts, len(script)])]
    return len(commands) > 1 and len({tuple(_NUMBER.sub("0", each).split()) for each in commands}) == 1


def _with_pipefail(script: str) -> str:
    syntax = mask_quoted(script)
    pipe = _PIPE.search(syntax)
    if pipe is None:
        return script
    tests = [] if _HARD_TO_READ.search(script) else _TESTS_A_STATUS.finditer(syntax, pipe.end())
    cuts = [0, *(test.start() for test in tests), len(script)]
    pieces = [script[start:end] for start, end in pairwise(cuts)]
    return _PIPEFAIL + f" || {_FORGIVE} ".join(pieces) + f"\n{_FORGIVE}"


def may_drop_a_status(argv: Sequence[str]) -> bool:
    """Return whether a shell may exit with 0 after a failure that its author did not mean to allow.

    A program that exits with 0 by itself has handled the error, and so has a line with `|| true`.
    """
    index = script_index(argv)
    if index is None:
        return bool(_NAMES_A_SHELL.search(" ".join(argv)))
    syntax = mask_quoted(argv[index])
    if _ALLOWS_FAILURE.search(syntax):
        return False
    has_more_commands = any(separator in syntax for separator in "|;\n")
    return has_more_commands or bool(_IN_BACKGROUND.search(syntax) or _NAMES_A_SHELL.search(syntax))


def starts_a_helper(argv: Sequence[str]) -> bool:
    """Return whether its script runs a command beside one in the background, as in `Xvfb :1 & train`."""
    index = script_index(argv)
    syntax = mask_quoted(argv[index]) if index else ""
    after = _AFTER_BACKGROUND.search(syntax)
    if not index or not after:
        return False
    is_launch = "nohup" in syntax or "$!" in argv[index]  # as in `nohup train & echo $! > pid`
    return not (is_launch and _BOOKKEEPING.fullmatch(after[1].strip()))


def named_variables(argv: Sequence[str]) -> dict[str, str | None]:
    """Return the value of each variable that a command names, or None for one that is not set.

    Quotes are ignored, since another shell or Hydra may expand what they hold.
    """
    return {name: os.environ.get(name) for word in argv for name in _VARIABLE.findall(word)}
