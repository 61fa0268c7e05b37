"""Parse the file in which Weights & Biases keeps a run, whether that is offline or not.

It has LevelDB's log format: blocks of 32 KiB, which hold fragments of `Record` messages. Each fragment has a
checksum in 4 bytes, a length in 2 and a type in 1. The file's own header takes as many.
"""

import struct
from collections.abc import Iterator
from contextlib import suppress

from rlsched.common.api.job_profile import UNKNOWN_FRAMEWORK

from .log import Log, Point, as_number
from .protobuf import Fields, bytes_in, fields_of, integer_in

_BLOCK_BYTES = 32_768
_HEADER_BYTES = 7
_WHOLE, _FIRST, _MIDDLE, _LAST = range(1, 5)
_MAX_RECORD_BYTES = 2**20

# These are the fields' numbers in wandb_internal.proto.
_RECORD_HISTORY = 2
_HISTORY_ITEM = 1
_HISTORY_STEP = 2
_STEP_NUMBER = 1
_ITEM_KEY = 1
_ITEM_NESTED_KEY = 2
_ITEM_INTEGER = 5
_ITEM_FLOAT = 6
_ITEM_JSON = 16

# W&B's own step often counts only the calls of `log`, so a job's count is preferred if it is higher.
_STEP_KEYS = {
    "global_step",
    "step",
    "steps",
    "env_step",
    "env_steps",
    "timesteps",
    "total_timesteps",
    "frames",
}


class WeightsAndBiases(Log):
    """A WeightsAndBiases parses one run-ID.wandb file."""

    is_binary = True

    def __init__(self) -> None:
        super().__init__()
        self.fallback = UNKNOWN_FRAMEWORK
        self._unread = b""
        self._unread_at = 0  # in the file
        self._next_at = _HEADER_BYTES  # where the next fragment begins
        self._record = b""
        self._steps = 0.0

    def feed(self, chunk: bytes) -> Iterator[Point]:
        for record in self._records(chunk):
            with suppress(IndexError, struct.error):  # a damaged record
                if history := bytes_in(dict(fields_of(record)), _RECORD_HISTORY):
                    yield self._parse_history(history)

    def _records(self, chunk: bytes) -> Iterator[bytes]:
        data = self._unread + chunk
        while (start := self._next_at - self._unread_at + _HEADER_BYTES) <= len(data):
            room = _BLOCK_BYTES - self._next_at % _BLOCK_BYTES
            size, kind = struct.unpack_from("<HB", data, start - 3)
            if _HEADER_BYTES + size > room or not _WHOLE <= kind <= _LAST:  # padding, or damage
                self._next_at += room
                continue
            if start + size > len(data):
                break
            self._next_at += _HEADER_BYTES + size
            earlier = self._record if kind in (_MIDDLE, _LAST) else b""
            self._record = (earlier + data[start : start + size])[:_MAX_RECORD_BYTES]
            if kind in (_WHOLE, _LAST):
                yield self._record
        used_bytes = min(len(data), self._next_at - self._unread_at)
        self._unread = data[used_bytes:]
        self._unread_at += used_bytes

    def _parse_history(self, history: bytes) -> Point:
        counts = [self._steps]
        at_s = None
        for number, message in fields_of(history):
            if not isinstance(message, bytes):
                continue
            if number == _HISTORY_STEP:
                counts.append(as_number(integer_in(dict(fields_of(message)), _STEP_NUMBER)) or 0.0)
            elif number == _HISTORY_ITEM:
                item = list(fields_of(message))
                parts = (part for field, part in item if field in (_ITEM_KEY, _ITEM_NESTED_KEY))
                key = b"/".join(part for part in parts if isinstance(part, bytes)).decode(errors="replace")
                value = _value_of(dict(item))
                self._record_if_reward(key, value)
                if key == "_timestamp":
                    at_s = as_number(value)
                elif key.rpartition("/")[2] in _STEP_KEYS:
                    counts.append(as_number(value) or 0.0)
        self._steps = max(counts)
        return Point(self._steps, at_s)


def _value_of(item: Fields) -> float | str:
    """Return an item's value, which is JSON in most versions' files."""
    if _ITEM_FLOAT in item:
        return float(struct.unpack("<d", bytes_in(item, _ITEM_FLOAT))[0])
    if _ITEM_INTEGER in item:
        half, is_negative = divmod(integer_in(item, _ITEM_INTEGER), 2)  # protobuf's zigzag encoding
        return -half - 1 if is_negative else half
    return bytes_in(item, _ITEM_JSON).decode(errors="replace")
