"""LZ4 on one connection, for as long as it saves more time on the link than it costs."""

import statistics
import time
from collections import deque

import lz4.block

from ..errors import Malformed
from ..layout import Array

Bytes = bytes | bytearray | memoryview

_LEAST_BYTES, _MOST_BYTES = 16 << 10, 0x7E000000  # the latter is LZ4's own limit
_TRY_EVERY = 32  # messages, while it does not pay
_BOTH_ENDS = 1.5  # expanding takes up to half as long as compressing
_SAMPLED_ARRAYS, _SAMPLE_BYTES = 8, 32 << 10


class Compressor:
    def __init__(self) -> None:
        self._link_bytes_per_s: deque[float] = deque(maxlen=9)
        self._saved_bytes_per_s = 0.0  # by the time that LZ4 takes
        self._untried = _TRY_EVERY
        self._on_the_way: deque[tuple[int, float]] = deque()
        self._arrived_s = 0.0

    def body_for(self, message: Bytes) -> Bytes:
        """Shorter than the message if it is compressed, and otherwise the message itself."""
        body = message
        if _LEAST_BYTES <= len(message) <= _MOST_BYTES:
            self._untried += 1
            if self._untried > _TRY_EVERY or self._pays():
                body = min(message, self._compress(message), key=len)
        self._on_the_way.append((len(body), time.monotonic()))
        return body

    def note_arrival(self) -> None:
        """Of the oldest body that is on its way. It had the link from when the one before it arrived."""
        if self._on_the_way:
            (size, sent_s), now_s = self._on_the_way.popleft(), time.monotonic()
            if size >= _LEAST_BYTES:
                self._link_bytes_per_s.append(size / max(1e-6, now_s - max(sent_s, self._arrived_s)))
            self._arrived_s = now_s

    def _pays(self) -> bool:
        """Where bodies have been too short to time the link, LZ4 is what makes them so."""
        rates = self._link_bytes_per_s
        return self._saved_bytes_per_s > (statistics.median(rates) if rates else 0)

    def _compress(self, message: Bytes) -> bytes:
        began_s = time.thread_time()
        body: bytes = lz4.block.compress(message, store_size=False)
        cost_s = _BOTH_ENDS * max(1e-6, time.thread_time() - began_s)
        self._saved_bytes_per_s, self._untried = (len(message) - len(body)) / cost_s, 0
        return body


def share_left(arrays: list[Array], size: int) -> float:
    """What LZ4 would leave of a message of this size, judged by the middles of its largest arrays."""
    saved = 0.0
    for array in (
        sorted(arrays, key=lambda each: -each.nbytes)[:_SAMPLED_ARRAYS] if size >= _LEAST_BYTES else ()
    ):
        count = _SAMPLE_BYTES // array.itemsize
        start = max(0, (array.size - count) // 2)
        if sample := array.flat[start : start + count].tobytes():
            saved += array.nbytes * max(0, 1 - len(lz4.block.compress(sample)) / len(sample))
    return 1 - saved / size


def expand(body: memoryview, size: int) -> bytearray:
    """The message, in memory of its own that is aligned for any dtype."""
    if len(body) == size:
        return bytearray(body)
    try:
        message: bytearray = lz4.block.decompress(body, uncompressed_size=size, return_bytearray=True)
    except (lz4.block.LZ4BlockError, ValueError, OverflowError):
        raise Malformed("a compressed message cannot be expanded") from None
    if len(message) != size:
        raise Malformed(f"a compressed message holds {len(message):,} bytes, not {size:,}")
    return message
