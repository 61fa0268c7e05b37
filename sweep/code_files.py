"""Find the code and configuration files that a command runs, and digest them."""

import ast
import hashlib
import os
import re
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from string import Template
from typing import NamedTuple

from rlsched.profiler.jobs.job import Command

_MOST_FILES = 500
_MOST_BYTES = 2**20

_SUFFIXES = (".py", ".sh", ".yaml", ".yml", ".toml", ".gin")
_WORD = re.compile(r"""[^\s;&|<>()'"=]+|>""")
# The word after one of these is a file that the job writes.
_TAKES_AN_OUTPUT = re.compile(r">|tee|-[oa]|(?:.*[-_.])?(?:out|output|save|dump|log|results?)(?:[-_.]\w+)?")
_IS_FOR_CONFIGURATION = re.compile(r"conf|cfg|param|setting", re.IGNORECASE)
_MODULE_NAME = re.compile(r"[A-Za-z_][\w.]*")
_COMMENT_LINE = re.compile(rb"^[ \t]*+(?:#.*)?\r?\n", re.MULTILINE)


class _Place(NamedTuple):
    """A _Place says where a file's references to others lead."""

    directory: Path  # the working directory
    import_roots: tuple[Path, ...]


_References = tuple[tuple[Path, _Place], ...]


def code_digests(command: Command) -> dict[str, str]:
    """Return the digest of each file that a command names, and of those that they run, import or load."""
    environment = command.environment
    directory = Path(command.cwd or ".").absolute()
    python_path = [directory / root for root in environment.get("PYTHONPATH", "").split(":") if root]
    words: list[str] = []
    for argument in command.argv:
        expanded = Template(argument).safe_substitute(environment)
        words += [expanded] if os.path.isfile(directory / expanded) else _WORD.findall(expanded)  # noqa: PTH113
    unread = deque(_named_in(words, _Place(directory, tuple(python_path))))
    digests: dict[str, str] = {}
    while unread and len(digests) < _MOST_FILES:
        path, place = unread.popleft()
        name = os.fsencode(os.path.normpath(path)).decode(errors="replace")
        if name in digests:
            continue
        with suppress(OSError):
            status = path.stat()
            if status.st_size <= _MOST_BYTES:
                digests[name], references = _read(path, place, (status.st_ino, status.st_ctime_ns))
                unread += references
    return digests


@lru_cache(maxsize=4 * _MOST_FILES)
def _read(path: Path, place: _Place, _stamp: tuple[int, int]) -> tuple[str, _References]:
    """Return a file's digest, which comments do not change, and the files that it refers to."""
    data = _COMMENT_LINE.sub(b"", path.read_bytes())
    references: _References = ()
    if path.suffix == ".sh":
        references = tuple(_named_in(_WORD.findall(os.fsdecode(data)), place))
    elif path.suffix == ".py":
        with suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(data)
            data = ast.unparse(tree).encode(errors="replace")
            references = tuple((each, place) for each in _used_by(tree, path, place.import_roots))
    return hashlib.sha256(data).hexdigest()[:16], references


def _named_in(words: Sequence[str], place: _Place) -> Iterator[tuple[Path, _Place]]:
    """Yield the files that the words of a command or a shell script name as its input."""
    directory = place.directory
    for before, word in zip(["", *words], words, strict=False):
        path = directory / os.path.expanduser(word.replace("\0", ""))  # noqa: PTH111 (Path's raises)
        if before == "cd" and os.path.isdir(path):  # noqa: PTH112
            directory = path
        roots = (directory, directory / "src", *place.import_roots)
        if before == "-m" and _MODULE_NAME.fullmatch(word):
            yield from ((each, _Place(directory, roots)) for each in _files_of(f"{word}.__main__", roots))
        elif _is_input(before, word) and os.path.isfile(path):  # noqa: PTH113
            yield (
                path,
                _Place(directory, (path.parent, *roots) if word.endswith(".py") else place.import_roots),
            )


def _is_input(before: str, word: str) -> bool:
    """Return whether a word names code or configuration. JSON is more often a job's results."""
    if _TAKES_AN_OUTPUT.fullmatch(before[-100:]):
        return False
    return word.endswith(_SUFFIXES) or (
        word.endswith(".json") and bool(_IS_FOR_CONFIGURATION.search(before + word))
    )


def _used_by(tree: ast.Module, path: Path, roots: Sequence[Path]) -> Iterator[Path]:
    """Yield the files that a Python file imports, and those under its `config_path` for Hydra."""
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                for alias in names:
                    yield from _files_of(alias.name, roots)
            case ast.ImportFrom(module=module, names=names, level=dots):
                own_roots = [path.parent.joinpath(*[".."] * (dots - 1))] if dots else roots
                for alias in names:
                    yield from _files_of(f"{module}.{alias.name}" if module else alias.name, own_roots)
            case ast.Call(func=ast.Attribute(value=ast.Name(id="hydra"), attr="main"), keywords=keywords):
                for keyword in keywords:
                    if keyword.arg == "config_path" and isinstance(keyword.value, ast.Constant):
                        yield from _hydra_files(path.parent / str(keyword.value.value))


def _hydra_files(folder: Path) -> Iterator[Path]:
    """Yield a folder's configuration and that of its groups. Hydra writes its own copies deeper down."""
    for pattern in ("*.yaml", "*/*.yaml", "*/*/*.yaml"):
        found = (each for each in folder.glob(pattern) if each.is_file() and each.parent.name != ".hydra")
        yield from sorted(islice(found, _MOST_FILES))


def _files_of(module: str, roots: Sequence[Path]) -> Iterator[Path]:
    """Yield every file under these roots that importing a dotted name could run."""
    for root in dict.fromkeys(roots):
        stem = str(root)
        for part in module.split("."):
            stem = f"{stem}/{part}"
            yield from map(Path, filter(os.path.isfile, (f"{stem}.py", f"{stem}/__init__.py")))
