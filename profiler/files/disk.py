"""Read files of Kubernetes objects within stated limits, and write files whole or not at all."""

import codecs
import json
import os
import re
import secrets
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import yaml

from ..errors import InputError

StrPath = str | os.PathLike[str]
Json = dict[str, Any]

MAX_FILE_BYTES = 256 * 2**20
MAX_DEPTH = 100
_KINDS = {
    kind.lower(): kind
    for kind in (
        *("AdoptedModel", "Deployment", "Job", "JobProfile", "JobSet", "List", "Node", "NodeLoad", "Pod"),
        *("ObservationLog", "PodGroup", "PyTorchJob", "RayCluster", "RayJob", "ReplicaSet", "StatefulSet"),
    )
}
MAX_ALIASED_VALUES = 1_000_000
_SUFFIXES = (".yaml", ".yml", ".json")


@dataclass(frozen=True)
class Document:
    """One Kubernetes object, and the file that it came from."""

    body: Json
    source: str

    @property
    def kind(self) -> str:
        return str(self.body["kind"])

    @property
    def where(self) -> str:
        """How a message names this object."""
        metadata = self.body.get("metadata")
        name = isinstance(metadata, dict) and (metadata.get("name") or metadata.get("generateName"))
        return f"{self.source}: {self.kind} {name}" if name else f"{self.source}: {self.kind}"


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """YAML as Kubernetes reads it: a bare date, or a bare `=`, is text."""

    def construct_document(self, node: yaml.Node) -> object:
        """Helm's output often repeats a key, and the last one wins. A second `kind` would hide an object."""
        keys = [key for key, _ in node.value] if isinstance(node, yaml.MappingNode) else []
        for key in [key for key in keys if key.value == "kind"][1:]:
            problem = "a second `kind` in one object: is a `---` missing?"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        return super().construct_document(node)


class _SettingsLoader(_Loader):
    """Python's tags call nothing here. An OrderedDict's pairs make a mapping; any other object is None."""

    def construct_tagged(self, tag: str, node: yaml.Node) -> object:
        if not isinstance(node, yaml.SequenceNode) or not tag.endswith(("OrderedDict", "tuple")):
            return None
        items = self.construct_sequence(node, deep=True)
        if tag.endswith("tuple"):
            return items
        pairs = items[0] if items and isinstance(items[0], list) else []
        return {p[0]: p[1] for p in pairs if isinstance(p, list) and len(p) == 2 and isinstance(p[0], str)}


class _Dumper(yaml.SafeDumper):
    """Quotes whatever Kubernetes would not read as text."""


for _tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", yaml.SafeLoader.construct_yaml_str)
# Go writes and reads 5e-05 as a number, where PyYAML wants a dot and a sign.
_EXPONENT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$")
for _class in (_Loader, _Dumper):
    _class.add_implicit_resolver("tag:yaml.org,2002:float", _EXPONENT, list("-+.0123456789"))
_SettingsLoader.add_multi_constructor("", _SettingsLoader.construct_tagged)
_Dumper.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile("[yYnN]$"), list("yYnN"))


def to_yaml(*bodies: Json) -> str:
    return yaml.dump_all(bodies, Dumper=_Dumper, sort_keys=False)


@contextmanager
def naming_failures(path: StrPath, action: Literal["read", "written"]) -> Iterator[None]:
    """Even asking whether a path exists can fail, as inside another user's folder."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot be {action}: {error.strerror}") from None


def read_documents(paths: Iterable[StrPath]) -> list[Document]:
    """Every object in these files, in order. A folder stands for its manifests, `-` for standard input."""
    documents: list[Document] = []
    for path in map(Path, paths):
        with naming_failures(path, "read"):
            if path.is_dir():
                documents += read_documents(sorted(p for p in path.iterdir() if p.suffix in _SUFFIXES))
                continue
        documents += parse_documents(read_bytes(path), "standard input" if str(path) == "-" else str(path))
    return documents


def read_bytes(path: Path, most: int = MAX_FILE_BYTES) -> bytes:
    with naming_failures(path, "read"):
        if str(path) == "-":
            data = sys.stdin.buffer.read(most + 1)
        else:
            with path.open("rb") as file:
                data = file.read(most + 1)
    if len(data) > most:
        raise InputError(f"{path}: larger than the limit of {most // 2**20} MiB")
    return data


def decode_text(data: bytes, source: str) -> str:
    """UTF-8 or UTF-16, with or without a byte-order mark for the first."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{source}: line {line}: not UTF-8: save the file in that encoding") from None


def parse_documents(data: bytes, source: str) -> list[Document]:
    """Objects from JSON or YAML, with each `List` replaced by its items."""
    return [document for value in parse_values(data, source) for document in as_documents(value, source)]


def parse_settings(data: bytes, source: str) -> object:
    """The first document of a framework's configuration, in which a comment may be in any encoding."""
    if not data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode(errors="replace").encode()
    return next(iter(parse_values(data, source, _SettingsLoader)), None)


def parse_values(data: bytes, source: str, loader: type[_Loader] = _Loader) -> list[object]:
    """Each document of JSON or YAML that is not empty."""
    try:
        values = [json.loads(data)]
    except (ValueError, RecursionError):
        values = _parse_yaml(data, source, loader)
    return [value for value in values if value is not None]


def as_documents(value: object, source: str, default_kind: str = "", depth: int = 0) -> Iterator[Document]:
    if depth > MAX_DEPTH:
        raise InputError(f"{source}: nested deeper than the limit of {MAX_DEPTH} levels")
    if isinstance(value, list):
        for item in value:
            yield from as_documents(item, source, default_kind, depth + 1)
        return
    if not isinstance(value, dict):
        raise InputError(f"{source}: expected a Kubernetes object, found {str(value)[:60]!r}")
    kind = value.get("kind") or default_kind
    if not kind or not isinstance(kind, str):
        raise InputError(f"{source}: kind: missing from an object whose keys are {list(value)[:6]}")
    if (meant := _KINDS.get(kind.lower(), kind)) != kind:  # else it would be passed over, as other kinds are
        raise InputError(f"{source}: kind: should be written {meant}")
    if kind.endswith("List") and "items" in value:
        yield from as_documents(value["items"] or [], source, kind.removesuffix("List"), depth + 1)
    else:
        yield Document(value | {"kind": kind}, source)


def _parse_yaml(data: bytes, source: str, loader: type[_Loader]) -> list[object]:
    try:
        _check_limits(data, source)
        return list(yaml.load_all(data, loader))
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        cause = ", ".join(filter(None, (error.context, error.problem)))
        raise InputError(f"{source}: {line}not valid YAML or JSON: {cause}") from None
    except InputError:
        raise
    except (yaml.YAMLError, ValueError, KeyError) as error:  # the last two come from tags such as `!!int x`
        raise InputError(f"{source}: not valid YAML or JSON: {str(error).splitlines()[0]}") from None


def _check_limits(data: bytes, source: str) -> None:
    """Walk the event stream, which neither recurses nor expands aliases, before anything is built."""
    opened: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    aliased = 0
    for written, event in enumerate(yaml.parse(data, _Loader)):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, written + aliased))
            sizes[event.anchor] = MAX_ALIASED_VALUES + 1  # an alias to it from inside has no end
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = written + aliased - before
        elif isinstance(event, yaml.AliasEvent):
            aliased += sizes.get(event.anchor, 1)
        if len(opened) > MAX_DEPTH:
            raise InputError(f"{source}: nested deeper than the limit of {MAX_DEPTH} levels")
        if aliased > MAX_ALIASED_VALUES:
            raise InputError(f"{source}: aliases expand past the limit of {MAX_ALIASED_VALUES:,} values")


def check_writable(path: Path) -> None:
    """Refuse a hopeless output path before minutes of measuring are spent on it."""
    with naming_failures(path, "written"):
        folder = path.resolve().parent
        if path.is_dir():
            raise InputError(f"{path}: cannot be written: it is a folder")
        if not folder.is_dir():
            raise InputError(f"{path}: cannot be written: the folder {folder} does not exist")
        if not os.access(path if _is_stream(path) else folder, os.W_OK):
            raise InputError(f"{path}: cannot be written: permission denied")


def write_whole(path: Path, data: bytes) -> None:
    """Replace `path` in one step, so that a failure leaves the earlier file as it was."""
    with naming_failures(path, "written"):
        if _is_stream(path):
            path.write_bytes(data)
        else:
            _replace(path.resolve(), data)


def _is_stream(path: Path) -> bool:
    """Such as /dev/stdout, which must be written to and not replaced."""
    return path.is_char_device() or path.is_fifo()


def _replace(path: Path, data: bytes) -> None:
    draft = path.with_name(f".rlsched-{secrets.token_hex(4)}")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
