"""Read what a job asks of its shell: pipes, helpers in the background, and variables."""

import os
import re
from collections.abc import Sequence
from pathlib import PurePath

_SHELLS = frozenset({"sh", "bash", "dash", "ash", "ksh", "zsh"})
_QUOTED = re.compile(r"""\\.|'[^']*+'|"(?:[^"\\]|\\.)*+\"""")
_RUNS_A_SCRIPT = re.compile(r"-[a-zA-Z]*c[a-zA-Z]*")
_PIPE = re.compile(r"(?<![|>])\|(?!\|)")
_COMMAND_AFTER_BACKGROUND = re.compile(r"(?<![&>|<])&(?![&>])\s*+(?!(?:done|fi|esac|disown)\b)[^\s)}]")
_VARIABLE = re.compile(r"\$\{?[#!]?([A-Za-z_]\w*)")

# A pipeline's status is that of its last command, so `train | tee log` would hide a crash. With bash's own
# `pipefail`, `yes | train && evaluate` would stop halfway, since SIGPIPE (141) ends `yes`. So this notes any
# other hidden failure before each command, and makes it the status when the shell or a subshell ends.
# A subshell that writes to a pipe, as $(...) does, is left alone. Passing $_ last preserves it.
_CATCH_HIDDEN_FAILURES = r"""
_rl_note() {
    if [[ $BASHPID != "$_rl_shell" ]]; then
        _rl_shell=$BASHPID _rl_hidden=0;
        [[ -p /dev/stdout ]] || trap '_rl_end $? "${PIPESTATUS[@]}"' EXIT;
    fi;
    [[ ${*: -2:1} = 0 ]] || return 0;
    for _rl_each in "${@:1:$#-1}"; do
        [[ $_rl_each = 0 || $_rl_each = 141 ]] || _rl_hidden=$_rl_each;
    done;
};
_rl_end() { _rl_note "${@:2}" _; [[ $1 != 0 ]] || exit "$_rl_hidden"; exit "$1"; };
_rl_shell=; set -T; trap '_rl_note "${PIPESTATUS[@]}" "$_"' DEBUG;
""".replace("\n", " ")  # so that the line numbers in bash's messages stay right
_END = '\n_rl_end $? "${PIPESTATUS[@]}"'  # for a script that sets an EXIT trap of its own


def mask_quoted(script: str) -> str:
    """Overwrite quoted and escaped text with underscores, which leaves shell syntax at the same offsets."""
    return _QUOTED.sub(lambda quoted: "_" * len(quoted[0]), script)


def script_index(argv: Sequence[str]) -> int | None:
    """Return which word a shell reads as a script, as in `bash -c SCRIPT`, or None if there is none."""
    has_shell = False
    for index, word in enumerate(argv[:-1]):
        if has_shell and _RUNS_A_SCRIPT.fullmatch(word):
            return index + 1
        has_shell |= PurePath(word).name in _SHELLS
    return None


def failing_with_its_pipes(argv: Sequence[str]) -> tuple[str, ...]:
    """Return a command for bash such that it fails if any part of a pipeline does. Others are unchanged."""
    index = script_index(argv)
    if index is None or PurePath(argv[0]).name != "bash" or not _PIPE.search(mask_quoted(argv[index])):
        return tuple(argv)
    return (*argv[:index], _CATCH_HIDDEN_FAILURES + argv[index] + _END, *argv[index + 1 :])


def starts_a_helper(argv: Sequence[str]) -> bool:
    """Return whether its script runs a command beside one in the background, as in `Xvfb :1 & train`."""
    index = script_index(argv)
    return index is not None and bool(_COMMAND_AFTER_BACKGROUND.search(mask_quoted(argv[index])))


def named_variables(argv: Sequence[str]) -> dict[str, str | None]:
    """Return the value of each variable that a command names, or None for one that is not set.

    Quotes are ignored, since another shell or Hydra may expand what they hold.
    """
    return {name: os.environ.get(name) for word in argv for name in _VARIABLE.findall(word)}
