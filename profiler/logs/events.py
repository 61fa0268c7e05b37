"""Parse TensorBoard's event files.

A file is a series of records: a length in 8 bytes, a checksum in 4, an `Event` message, and a checksum in 4.
Until a known framework's tag gives the count, that is the furthest that any tag's horizontal axis has come.
"""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from rlsched.common.api.job_profile import UNKNOWN_FRAMEWORK

from ..frameworks import frameworks
from .log import Log, Point, as_number
from .protobuf import Fields, bytes_in, fields_of, integer_in

_HEADER_BYTES = 12
_FOOTER_BYTES = 4
_MAX_RECORD_BYTES = 2**20  # larger records hold images or graphs, and are skipped
_SETTINGS_TAG = "hyperparameters"

# These are the fields' numbers in event.proto, summary.proto and tensor.proto.
_EVENT_WALL_TIME = 1
_EVENT_STEP = 2
_EVENT_SUMMARY = 5
_VALUE_TAG = 1
_VALUE_SCALAR = 2
_VALUE_TENSOR = 8
_TENSOR_CONTENT = 4
_TENSOR_FLOATS = 5
_TENSOR_STRINGS = 8


class Events(Log):
    """An Events parses one TensorBoard event file."""

    is_binary = True

    def __init__(self) -> None:
        super().__init__()
        self.fallback = UNKNOWN_FRAMEWORK
        self.settings: dict[str, str] = {}  # some jobs log these as a Markdown table
        self.axis_is_steps = False  # whether the count is the horizontal axis, and not a scalar's value
        self._first_axis = 0.0
        self._furthest_axis = 0.0
        self._unread = b""
        self._bytes_to_skip = 0  # the rest of a record that is too large

    def feed(self, chunk: bytes) -> Iterator[Point]:
        data = self._unread + chunk
        offset = self._bytes_to_skip
        while offset + _HEADER_BYTES <= len(data):
            (size,) = struct.unpack_from("<Q", data, offset)
            start = offset + _HEADER_BYTES
            end = start + size
            if size <= _MAX_RECORD_BYTES:
                if end + _FOOTER_BYTES > len(data):
                    break
                if self.fallback or _known_tags().search(data, start, end):
                    with suppress(IndexError, struct.error):  # a damaged record
                        yield from self._parse_event(data[start:end])
            offset = end + _FOOTER_BYTES
        self._unread = data[offset:]
        self._bytes_to_skip = max(0, offset - len(data))
        if not chunk and offset != len(data):
            self.damaged += 1

    def _parse_event(self, record: bytes) -> Iterator[Point]:
        event = dict(fields_of(record))
        (wall_time,) = struct.unpack("<d", bytes_in(event, _EVENT_WALL_TIME))
        axis = integer_in(event, _EVENT_STEP)
        for _, message in fields_of(bytes_in(event, _EVENT_SUMMARY)):
            value = dict(fields_of(message)) if isinstance(message, bytes) else {}
            tag = bytes_in(value, _VALUE_TAG).decode(errors="replace")
            tensor = dict(fields_of(bytes_in(value, _VALUE_TENSOR)))
            if tag.startswith(_SETTINGS_TAG):
                table = bytes_in(tensor, _TENSOR_STRINGS).decode(errors="replace")
                self.settings |= dict(re.findall(r"^\|(\w+)\|(.*)\|$", table, re.MULTILINE))
                continue
            scalar = _scalar(value, tensor)
            self._record_if_reward(tag, scalar)
            steps = self._record_scalar(tag, scalar, axis)
            if steps is not None:
                self.fallback = None
            elif self.fallback:
                steps = self._advance_axis(as_number(axis) or 0.0)
            if steps is not None:
                yield Point(steps, as_number(wall_time))

    def _advance_axis(self, axis: float) -> float | None:
        """Return the furthest axis, but not at the first step, in which a known tag may still come."""
        self._first_axis = self._first_axis or axis
        self._furthest_axis = max(self._furthest_axis, axis)
        return self._furthest_axis if self._furthest_axis > self._first_axis else None

    def _record_scalar(self, tag: str, scalar: float | None, axis: int) -> float | None:
        """Record what one scalar says of the framework and reward. Return the step count, if it gives one."""
        self._record_algorithm_keys(tag)
        for framework in self._possible_frameworks():
            keys = framework.log_keys
            key = tag.removeprefix(keys.tag_prefix)
            if key in keys.reward:
                self.framework = framework
                self._record_reward(scalar)
            if key in keys.step_tags:
                self.framework = framework
                self.axis_is_steps = True
                return as_number(axis)
            if key in keys.steps and not keys.step_tags:
                self.framework = framework
                return as_number(scalar)
        return None


@cache
def _known_tags() -> re.Pattern[bytes]:
    """Return a pattern for every tag that is read. Records without one are not worth decoding."""
    tags = [_SETTINGS_TAG, "rew", "Rew", "return", "Return"]
    for framework in frameworks():
        keys = framework.log_keys
        tags += [*keys.steps, *keys.reward, *keys.step_tags, *framework.algorithm_by_key]
    return re.compile("|".join(map(re.escape, tags)).encode())


def _scalar(value: Fields, tensor: Fields) -> float | None:
    """Return a summary's number, which writers put in one of three fields, or None if it is no number."""
    packed = (
        bytes_in(value, _VALUE_SCALAR)
        or bytes_in(tensor, _TENSOR_FLOATS)
        or bytes_in(tensor, _TENSOR_CONTENT)
    )
    if len(packed) not in (4, 8):
        return None
    return float(struct.unpack("<d" if len(packed) == 8 else "<f", packed)[0])
