"""Notice when a sweep's code changes between its jobs, so that their rewards are not averaged together."""

import ast
import hashlib
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from rlsched.profiler.jobs.job import Command

from .specs import digest_of

_SUFFIXES = (".py", ".sh", ".yaml", ".yml", ".toml", ".gin")
_WORD = re.compile(r"""[^\s;&|<>()'"=]+""")
_OUTPUT = re.compile(r">\s*+\S+")
_DIRECTORY = re.compile(r"""(?<![\w-])cd\s+["']?([^\s;&|'"]+)""")
_MODULE = re.compile(r"(?<!\S)-m\s+([A-Za-z_][\w.]*)")
_MOST_FILES = 500  # for each file that a command names
_MOST_BYTES = 2**20


class CodeVersions:
    """CodeVersions number the states of a sweep's code from 1, in the order in which they are met.

    Jobs may run different files. Only a file that has been met with other contents makes a new version.
    """

    def __init__(self) -> None:
        self._first_digests: dict[str, str] = {}
        self._numbers: dict[frozenset[tuple[str, str]], int] = {frozenset(): 1}

    def number_of(self, digests: Mapping[str, str]) -> int:
        """Return the version of a job whose files, or whose image, have these digests."""
        self._first_digests.update({key: digests[key] for key in digests.keys() - self._first_digests.keys()})
        changes = frozenset(item for item in digests.items() if item[1] != self._first_digests[item[0]])
        return self._numbers.setdefault(changes, len(self._numbers) + 1)


class _Source(NamedTuple):
    digest: str
    imports: tuple[tuple[int, str], ...] = ()  # the number of leading dots, and the module's name


def code_digests(command: Command) -> dict[str, str]:
    """Return a digest for each script, module and configuration file that a command names, by its path's.

    That of a Python file also covers the modules that it imports from its own or the working directory.
    """
    text = _OUTPUT.sub("", " ".join(command.argv))
    start = Path(command.cwd or ".")
    directories = [start, *(start / name for name in _DIRECTORY.findall(text))]
    names = [word for word in (*command.argv, *_WORD.findall(text)) if word.endswith(_SUFFIXES)]
    digests = {}
    for directory in directories:
        paths = [directory / name for name in names]
        for module in _MODULE.findall(text):
            paths += _files_of(f"{module}.__main__", directory)
        for path in dict.fromkeys(paths):
            if _read(path):
                digests[digest_of(str(path.resolve()))] = _digest_with_imports(path, [path.parent, directory])
    return digests


def _digest_with_imports(script: Path, roots: Sequence[Path]) -> str:
    digests = []
    paths = [script]
    seen = {script}
    for path in paths:  # The list grows on the way.
        source = _read(path)
        if source is None:
            continue
        digests.append(source.digest)
        if len(digests) >= _MOST_FILES:
            break
        for dots, module in source.imports:
            for root in [path.parent.joinpath(*[".."] * (dots - 1)).resolve()] if dots else roots:
                unseen = [each for each in _files_of(module, root) if each not in seen]
                seen.update(unseen)
                paths += unseen
    return digest_of(sorted(set(digests)))


def _files_of(module: str, root: Path) -> Iterator[Path]:
    """Yield every file under a root that importing a dotted name could run."""
    path = root
    for part in module.split("."):
        path /= part
        yield path.with_suffix(".py")
        yield path / "__init__.py"


def _read(path: Path) -> _Source | None:
    """Return what a file holds, or None if it is no plain file of a script's size that can be read."""
    with suppress(OSError, ValueError):
        status = path.stat()
        if path.is_file() and status.st_size <= _MOST_BYTES:
            return _parse(path.resolve(), status.st_ctime_ns, status.st_size)
    return None


@lru_cache(maxsize=4 * _MOST_FILES)
def _parse(path: Path, _changed_at_ns: int, _size: int) -> _Source:
    """Digest a file. Python counts by its syntax, so that comments and layout may change freely."""
    data = path.read_bytes()
    if path.suffix == ".py":
        with suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(data)
            return _Source(digest_of(ast.unparse(tree)), tuple(_imports_of(tree)))
    return _Source(hashlib.sha256(data).hexdigest())


def _imports_of(tree: ast.Module) -> Iterator[tuple[int, str]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = f"{node.module}." if node.module else ""
            yield from ((node.level, package + alias.name) for alias in node.names)
