"""TensorBoard's event files. Its own reader would bring gRPC and protobuf, to decode five fields.

A file is a series of records: a length in 8 bytes, a checksum in 4, an `Event` message, and a checksum in 4.
"""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from ..frameworks import frameworks
from .log import Log, Point, as_number

_HEADER, _FOOTER = 12, 4
_LARGEST_READ_BYTES = 2**20  # larger records hold images or graphs, and are skipped
_TABLE_TAG = "hyperparameters"
# Field numbers in event.proto, summary.proto and tensor.proto.
_WALL_TIME, _STEP, _SUMMARY = 1, 2, 5
_TAG, _SIMPLE_VALUE, _TENSOR = 1, 2, 8
_CONTENT, _FLOATS, _STRINGS = 4, 5, 8

Fields = Iterator[tuple[int, int | bytes]]


@cache
def _wanted() -> re.Pattern[bytes]:
    words = [_TABLE_TAG]
    for framework in frameworks():
        logged = framework.logged
        words += [*logged.steps, *logged.reward, *logged.step_tags, *framework.marks]
    return re.compile("|".join(map(re.escape, words)).encode())


class Events(Log):
    def __init__(self) -> None:
        super().__init__()
        self.table: dict[str, str] = {}  # the settings, which some jobs write as text
        self.axis_is_steps = False  # and not a scalar's value
        self._unread = b""
        self._to_skip = 0

    def feed(self, chunk: bytes) -> Iterator[Point]:
        data, at = self._unread + chunk, self._to_skip
        while at + _HEADER <= len(data):
            (size,) = struct.unpack_from("<Q", data, at)
            end = at + _HEADER + size
            if size <= _LARGEST_READ_BYTES:
                if end + _FOOTER > len(data):
                    break
                if _wanted().search(data, at + _HEADER, end):
                    with suppress(IndexError, struct.error):  # a damaged record
                        yield from self._read(data[at + _HEADER : end])
            at = end + _FOOTER
        self._unread, self._to_skip = data[at:], max(0, at - len(data))
        self.damaged += not chunk and at != len(data)

    def _read(self, record: bytes) -> Iterator[Point]:
        event = dict(_fields(record))
        at_s, step = as_number(struct.unpack("<d", _bytes(event, _WALL_TIME))[0]), event.get(_STEP, 0)
        for _, message in _fields(_bytes(event, _SUMMARY)):
            value = dict(_fields(message)) if isinstance(message, bytes) else {}
            tag, tensor = _bytes(value, _TAG).decode(errors="replace"), dict(_fields(_bytes(value, _TENSOR)))
            if tag.startswith(_TABLE_TAG):
                text = _bytes(tensor, _STRINGS).decode(errors="replace")
                self.table |= dict(re.findall(r"^\|(\w+)\|(.*)\|$", text, re.MULTILINE))
                continue
            number = _bytes(value, _SIMPLE_VALUE) or _bytes(tensor, _FLOATS) or _bytes(tensor, _CONTENT)
            scalar = struct.unpack("<d" if len(number) == 8 else "<f", number)[0] if number else 0.0
            if (steps := self._steps(tag, scalar, step if isinstance(step, int) else 0)) is not None:
                yield Point(steps, at_s)

    def _steps(self, tag: str, scalar: float, step: int) -> float | None:
        self._note_marks(tag)
        for framework in [self.framework] if self.framework else frameworks():
            logged = framework.logged
            key = tag.removeprefix(logged.tag_prefix)
            if key in logged.reward:
                self.framework = framework
                self._note_reward(scalar)
            if key in logged.step_tags:
                self.framework, self.axis_is_steps = framework, True
                return as_number(step)
            if key in logged.steps and not logged.step_tags:
                self.framework = framework
                return as_number(scalar)
        return None


def _bytes(fields: dict[int, int | bytes], number: int) -> bytes:
    value = fields.get(number)
    return value if isinstance(value, bytes) else b""


def _fields(message: bytes) -> Fields:
    """Each field's number and value, in protobuf's wire format."""
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        if key & 7 == 0:
            number, at = _varint(message, at)
            yield key >> 3, number
        else:
            size, at = _varint(message, at) if key & 7 == 2 else (8 if key & 7 == 1 else 4, at)
            yield key >> 3, message[at : at + size]
            at += size


def _varint(message: bytes, at: int) -> tuple[int, int]:
    number = 0
    for shift in range(0, 70, 7):
        byte, at = message[at], at + 1
        number |= (byte & 127) << shift
        if byte < 128:
            break
    return number, at
