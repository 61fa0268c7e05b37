"""Read and write YAML as Kubernetes does.

PyYAML parses, and the values are built here from its events. Its own loader first makes a tree of some 500
bytes for each value, which for a dump of a large cluster is many gigabytes, and it has no limits.
"""

import math
import re
from collections.abc import Container
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import yaml

from ..errors import InputError
from .limits import MAX_ALIASED_VALUES, Limits

_PARSER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_CORE_TAG_PREFIX = "tag:yaml.org,2002:"
_NON_TEXT_TAGS = tuple(_CORE_TAG_PREFIX + name for name in ("null", "bool", "int", "float"))
_NO_KEY = object()  # in place of a key, while a mapping waits for its next one
_MERGE = object()  # in place of the merge key, `<<`
_MAX_NUMBER_LENGTH = 100  # longer scalars are taken as text, and are not cached


class _Resolver(yaml.resolver.Resolver):
    """This resolver gives an unquoted scalar the type that Kubernetes would."""


class _Dumper(yaml.SafeDumper):
    """This dumper quotes any text that Kubernetes would otherwise read as a number or a boolean."""


# Go writes and reads 5e-05 as a number, where PyYAML wants a dot and a sign.
_EXPONENT = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)[eE][-+]?\d+$", re.ASCII)
for _class in (_Resolver, _Dumper):
    _class.add_implicit_resolver(_CORE_TAG_PREFIX + "float", _EXPONENT, list("-+.0123456789"))
_Dumper.add_implicit_resolver(_CORE_TAG_PREFIX + "bool", re.compile("[yYnN]$"), list("yYnN"))


def to_yaml(*bodies: object) -> str:
    """Return YAML with one document for each body, and keys in their given order."""
    return yaml.dump_all(bodies, Dumper=_Dumper, sort_keys=False)


def from_yaml(text: str, limits: Limits, text_keys: Container[str], any_tag: bool) -> list[object]:
    """Return the value of each YAML document, or raise InputError.

    Under `text_keys`, scalars stay as they were written, so that 1.10 is not 1.1. With `any_tag`, Python's
    tuples and OrderedDicts are read, and any other object is None. No tag runs any code.
    """
    builder = _ValueBuilder(limits, text_keys, any_tag)
    try:
        for event in yaml.parse(text, _PARSER):
            builder.handle(event)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        cause = ", ".join(filter(None, (error.context, error.problem)))
        raise InputError(f"{limits.source}: {line}not valid YAML or JSON: {cause}") from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise InputError(f"{limits.source}: not valid YAML or JSON: {str(error).splitlines()[0]}") from None
    return builder.documents


@dataclass(slots=True)
class _OpenCollection:
    """This is a list or a mapping whose end has not been parsed yet."""

    value: Any
    start: Any  # the event that opened it
    values_before: int  # how many values the input had before it
    holds_text: bool  # whether it stands under one of the text keys
    key: Any = _NO_KEY  # the key that waits for its value
    height: int = 1  # the levels of nesting in it so far, counting itself
    has_kind: bool = False  # whether the key `kind` has been seen in it


class _Anchored(NamedTuple):
    """This is the value that an anchor names, for aliases to repeat."""

    value: object  # for a scalar, its event, since what it means depends on where it stands
    values: int  # how many values an alias to it adds
    height: int  # how many levels of nesting an alias to it adds


class _ValueBuilder:
    """A _ValueBuilder turns the parser's events into `documents`, checking the limits as it goes."""

    def __init__(self, limits: Limits, text_keys: Container[str], any_tag: bool) -> None:
        self.documents: list[object] = []
        self._limits = limits
        self._text_keys = text_keys
        self._any_tag = any_tag
        self._open = [_OpenCollection(self.documents, start=None, values_before=0, holds_text=False)]
        self._anchors: dict[str, _Anchored] = {}
        self._values = 0
        self._aliased = 0  # how many of those values came through aliases

    def handle(self, event: Any) -> None:
        if isinstance(event, yaml.ScalarEvent):
            if event.anchor:
                self._anchors[event.anchor] = _Anchored(event, values=1, height=0)
            self._scalar(event)
        elif isinstance(event, yaml.CollectionStartEvent):
            self._begin(event)
        elif isinstance(event, yaml.CollectionEndEvent):
            self._end()
        elif isinstance(event, yaml.AliasEvent):
            self._alias(event)

    def _scalar(self, event: Any) -> None:
        """Take a scalar as the next key of the innermost collection, or as its next value."""
        parent = self._open[-1]
        text = event.value
        if parent.key is _NO_KEY and isinstance(parent.value, dict):
            # Helm's output often repeats a key, and the last one wins. A second `kind` would hide an object.
            if text == "kind" and len(self._open) == 2:
                if parent.has_kind:
                    raise _error_at("a second `kind` in one object: is a `---` missing?", event)
                parent.has_kind = True
            parent.key = _MERGE if text == "<<" and not event.style else _intern(text)
            return
        self._count(values=1, height=0)
        value = text
        if event.tag:
            value = self._tagged_scalar(event)
        elif not event.style and len(text) <= _MAX_NUMBER_LENGTH:
            value = _unquoted_value(text)
            if value is not None and (parent.holds_text or parent.key in self._text_keys):
                value = _intern(text)
        self._add(value, event)

    def _tagged_scalar(self, event: Any) -> object:
        if event.tag not in _NON_TEXT_TAGS:
            return event.value if self._has_standard_tag(event) else None
        try:
            return _convert(event.tag, event.value)
        except (ValueError, LookupError, OverflowError):
            type_name = event.tag.removeprefix(_CORE_TAG_PREFIX)
            raise _error_at(f"{event.value[:40]!r} is no {type_name}", event) from None

    def _begin(self, event: Any) -> None:
        value: object = {} if isinstance(event, yaml.MappingStartEvent) else []
        holds_text = self._open[-1].key in self._text_keys
        self._open.append(_OpenCollection(value, event, self._values, holds_text))
        self._count(values=1, height=0)
        if event.anchor:  # until it is closed, an alias to it would expand without end
            self._anchors[event.anchor] = _Anchored(None, values=MAX_ALIASED_VALUES + 1, height=0)

    def _end(self) -> None:
        done = self._open.pop()
        value = (
            done.value if self._has_standard_tag(done.start) else _python_object(done.start.tag, done.value)
        )
        if done.start.anchor:
            self._anchors[done.start.anchor] = _Anchored(
                value, self._values - done.values_before, done.height
            )
        self._add(value, done.start, done.height)

    def _alias(self, event: Any) -> None:
        anchored = self._anchors.get(event.anchor)
        if anchored is None:
            raise _error_at(f"no anchor is named {event.anchor[:40]}", event)
        self._aliased += anchored.values
        if isinstance(anchored.value, yaml.ScalarEvent):
            self._scalar(anchored.value)
        else:
            self._count(anchored.values, anchored.height)
            self._add(anchored.value, event, anchored.height)

    def _count(self, values: int, height: int) -> None:
        """Count values that are about to be added, and raise InputError if they pass a limit."""
        self._values += values
        self._limits.check(len(self._open) - 1 + height, self._values, self._aliased)

    def _has_standard_tag(self, event: Any) -> bool:
        """Return whether an event has no tag or one of YAML's own. Others are errors without `any_tag`."""
        if event.tag in (None, "!") or (
            event.tag.startswith(_CORE_TAG_PREFIX) and "python/" not in event.tag
        ):
            return True
        if not self._any_tag:
            raise _error_at(f"the tag {event.tag[:80]} is unknown", event)
        return False

    def _add(self, value: object, event: Any, height: int = 0) -> None:
        """Put a finished value into the innermost open collection."""
        parent = self._open[-1]
        if height >= parent.height:
            parent.height = height + 1
        key = parent.key
        parent.key = _NO_KEY
        if isinstance(parent.value, list):
            parent.value.append(value)
        elif key is _NO_KEY:
            raise _error_at("a key must be text: is a {{ template }} left unfilled?", event)
        elif key is not _MERGE:
            parent.value[key] = value
        else:
            _merge(parent.value, value, event)


def _merge(mapping: dict[object, object], value: object, event: Any) -> None:
    """Apply the merge key `<<`, which adds the entries that a mapping lacks."""
    sources = value if isinstance(value, list) else [value]
    for source in sources:
        if not isinstance(source, dict):
            raise _error_at("`<<` takes a mapping, or a list of them", event)
        for name, item in source.items():
            mapping.setdefault(name, item)


def _error_at(problem: str, event: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)


def _intern(text: str) -> str:
    """Return one shared copy of a short text, since a dump of a cluster repeats the same few."""
    return _first_copy(text) if len(text) <= _MAX_NUMBER_LENGTH else text


@lru_cache(maxsize=4096)
def _first_copy(text: str) -> str:
    return text


@lru_cache(maxsize=4096)
def _unquoted_value(text: str) -> object:
    """Return what an unquoted scalar means. A date stays text, as does 12:30, which is 750 in YAML 1.1."""
    tag = _Resolver().resolve(yaml.ScalarNode, text, (True, False))  # type: ignore[no-untyped-call]
    try:
        value = _convert(tag, text) if tag in _NON_TEXT_TAGS and ":" not in text else text
    except ValueError:  # such as 0x_
        return text
    # To Go, a number that overflows is text. So kubectl writes a hash such as 0278e826 without quotes.
    overflows = isinstance(value, float) and math.isinf(value) and "inf" not in text.lower()
    return text if overflows else value


def _convert(tag: str, text: str) -> object:
    """Convert a scalar to its tag's type. An integer too large for a float becomes infinity."""
    constructor = yaml.constructor.SafeConstructor()
    value = constructor.yaml_constructors[tag](constructor, yaml.ScalarNode(tag, text))
    return math.inf if isinstance(value, int) and value.bit_length() > 1024 else value


def _python_object(tag: str, items: object) -> object:
    """Return a dumped Python tuple as a list, an OrderedDict as a dict, and any other object as None."""
    if not isinstance(items, list) or not tag.endswith(("OrderedDict", "tuple")):
        return None
    if tag.endswith("tuple"):
        return items
    pairs = items[0] if items and isinstance(items[0], list) else []
    return {p[0]: p[1] for p in pairs if isinstance(p, list) and len(p) == 2 and isinstance(p[0], str)}
