"""How a nested dict of arrays lies in a message. Shared memory and the network carry the same bytes.

A message is the length of a JSON header, the header, and the arrays in C order, each on a cache line's
boundary. The header mirrors the dict, with `[dtype, shape]` for each array.
"""

import json
import math
import struct
from collections.abc import Mapping
from functools import lru_cache
from mmap import mmap
from typing import Any

import numpy as np
from numpy import ndarray

from .errors import ChainError, Malformed

MAX_DEPTH, MAX_ARRAYS, MAX_DIMENSIONS, MAX_HEADER_BYTES = 16, 20_000, 32, 4 << 20

Tree = dict[str, Any]
Array = ndarray[Any, Any]
Buffer = mmap | bytearray | Array
# (key, dtype, shape) for an array, and (key, None, signature) for a dict.
_Signature = tuple[tuple[str, np.dtype[Any] | None, Any], ...]

_ALIGN, _LENGTH = 64, struct.Struct("<I")
_NAMES = {np.dtype(order + code).str for code in "?bBhHiIqQefdFD" for order in "<>"}
_DTYPES = {name: np.dtype(name) for name in _NAMES}
# A key, a shape, a dtype or None for a dict, an offset from the header's end, and a dict's own entries.
# They are read for every message, and plain tuples unpack twice as fast as named ones.
_Entry = tuple[str, tuple[int, ...], np.dtype[Any] | None, int, "list[_Entry]"]


class Layout:
    def __init__(self, signature: _Signature) -> None:
        self._leaves: list[_Entry] = []
        self._filled = 0
        self._entries = self._arrange(signature, "")
        text = json.dumps(_describe(self._entries), separators=(",", ":")).encode()
        if len(text) > MAX_HEADER_BYTES:
            raise ChainError(f"the keys and shapes take more than {MAX_HEADER_BYTES:,} bytes")
        self.header = _LENGTH.pack(len(text)) + text
        self._start = _aligned(len(self.header))
        self.size = self._start + self._filled

    @property
    def offsets(self) -> list[int]:
        return [self._start + offset for *_, offset, _ in self._leaves]

    def prepare(self, buffer: Buffer, at: int = 0) -> list[Array]:
        """Write the header, and return where each array goes."""
        memoryview(buffer)[at : at + len(self.header)] = self.header  # type: ignore[arg-type]
        at += self._start
        return [ndarray(shape, dtype, buffer, at + offset) for _, shape, dtype, offset, _ in self._leaves]

    def pack(self, arrays: list[Array]) -> bytearray:
        message = bytearray(self.size)
        for place, array in zip(self.prepare(message), arrays, strict=True):
            place[...] = array
        return message

    def read(self, message: Buffer) -> Tree:
        """Views of the message, with no copy."""
        return _views(self._entries, message, self._start)

    def _arrange(self, signature: _Signature, path: str) -> list[_Entry]:
        entries: list[_Entry] = []
        for key, dtype, shape in signature:
            if not isinstance(key, str):
                raise ChainError(f"keys must be strings, not {key!r}" + f" in {path}" * bool(path))
            where = f"{path}[{key!r}]"
            if dtype is None:
                entries.append((key, (), None, 0, self._arrange(shape, where)))
                continue
            if dtype.str not in _DTYPES:
                kind = "Python objects, which would need pickle" if dtype.hasobject else f"dtype {dtype}"
                raise ChainError(f"{where} holds {kind}: only arrays of numbers and booleans can be sent")
            if len(shape) > MAX_DIMENSIONS:
                raise ChainError(f"{where} has more than {MAX_DIMENSIONS} dimensions")
            if len(self._leaves) == MAX_ARRAYS:
                raise ChainError(f"a message may hold at most {MAX_ARRAYS:,} arrays")
            entries.append((key, shape, _DTYPES[dtype.str], self._filled, []))
            self._leaves.append(entries[-1])
            self._filled += _aligned(math.prod(shape) * dtype.itemsize)
        return entries


def flatten(tree: Mapping[str, Any], most_bytes: int) -> tuple[Layout, list[Array]]:
    if type(tree) is not dict and not isinstance(tree, Mapping):
        raise ChainError(f"a message must be a dict of arrays, not {type(tree).__name__}")
    arrays: list[Array] = []
    layout = _layout_for(_signature_of(tree, arrays, 1))
    if layout.size > most_bytes:
        raise ChainError(
            f"a message of {layout.size:,} bytes is past the limit of {most_bytes:,}:"
            " split it, or raise the learner's max_message_bytes"
        )
    return layout, arrays


def layout_in(buffer: mmap | bytearray, at: int, room: int) -> Layout:
    """Of the message that starts there, and may take up `room` bytes."""
    if room < _LENGTH.size:
        raise Malformed("a message is too short to have a header")
    (length,) = _LENGTH.unpack_from(buffer, at)
    if length > min(MAX_HEADER_BYTES, room - _LENGTH.size):
        raise Malformed(f"a message of {room:,} bytes claims a header of {length:,}")
    layout = _parse(bytes(buffer[at : at + _LENGTH.size + length]))
    if layout.size > room:
        raise Malformed(f"a message of {room:,} bytes claims to hold {layout.size:,}")
    return layout


def unpack(message: mmap | bytearray) -> Tree:
    return layout_in(message, 0, len(message)).read(message)


_layout_for = lru_cache(maxsize=64)(Layout)


def _signature_of(tree: Mapping[str, Any], arrays: list[Array], depth: int) -> _Signature:
    signature: list[tuple[str, np.dtype[Any] | None, Any]] = []
    for key, value in tree.items():
        if type(value) is not ndarray:
            if isinstance(value, Mapping):
                if depth == MAX_DEPTH:
                    raise ChainError(f"dicts may be nested at most {MAX_DEPTH} deep")
                signature.append((key, None, _signature_of(value, arrays, depth + 1)))
                continue
            value = _as_array(key, value)
        arrays.append(value)
        signature.append((key, value.dtype, value.shape))
    return tuple(signature)


def _as_array(key: str, value: Any) -> Array:
    if isinstance(value, np.ma.MaskedArray):
        raise ChainError(f"{key!r} is a masked array: send its data and its mask apart")
    if isinstance(value, list | tuple) and len({each.dtype for each in value if type(each) is ndarray}) > 1:
        raise ChainError(f"{key!r} holds arrays of several dtypes: give each a key of its own")
    try:
        return np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:  # ragged, on a GPU, or part of a graph
        raise ChainError(f"{key!r} cannot be made an array: {error}") from error


def _views(entries: list[_Entry], message: Any, start: int) -> Tree:
    tree: Tree = {}
    for key, shape, dtype, offset, children in entries:
        if dtype is None:
            tree[key] = _views(children, message, start)
        else:
            tree[key] = ndarray(shape, dtype, message, start + offset)
    return tree


def _describe(entries: list[_Entry]) -> Tree:
    return {
        key: _describe(children) if dtype is None else [dtype.str, shape]
        for key, shape, dtype, _, children in entries
    }


@lru_cache(maxsize=64)
def _parse(header: bytes) -> Layout:
    try:
        layout = Layout(_signature_in(json.loads(header[_LENGTH.size :]), 1))
    except (ValueError, RecursionError, ChainError) as error:
        raise Malformed(f"a message's header cannot be read: {error}") from None
    if layout.header != header:
        raise Malformed("a message's header is not as the chain writes it")
    return layout


def _signature_in(described: object, depth: int) -> _Signature:
    if not isinstance(described, dict) or depth > MAX_DEPTH:
        raise ValueError(f"it is not a dict that is at most {MAX_DEPTH} deep")
    signature: list[tuple[str, np.dtype[Any] | None, Any]] = []
    for key, value in described.items():
        match value:
            case dict():
                signature.append((key, None, _signature_in(value, depth + 1)))
            case [str(name), list(shape)] if name in _DTYPES and _is_shape(shape):
                signature.append((key, _DTYPES[name], tuple(shape)))
            case _:
                raise ValueError(f"{key[:80]!r} has no valid dtype and shape")
    return tuple(signature)


def _is_shape(shape: list[Any]) -> bool:
    return (
        len(shape) <= MAX_DIMENSIONS
        and all(type(each) is int and each >= 0 for each in shape)
        and math.prod(each or 1 for each in shape) < 1 << 56
    )


def _aligned(size: int) -> int:
    return -(-size // _ALIGN) * _ALIGN
