"""Each end's counters. They lie in shared memory, where `rlsched profile` finds them through /proc.

The first 512 bytes are a JSON object, padded with spaces, that gives the format, the role, the queue's size
and the counters' names. A native float64 for each counter follows.
"""

import json
import time
from typing import Literal

from .memory import Segment

_NAMES = (
    "rollouts",
    "rollout_bytes",
    "rollout_wait_s",
    "stale_rollouts",
    "weights",
    "weight_bytes",
    "weight_wait_s",
    "network_bytes",
    "compressed_rollout_bytes",  # an actor's estimate of what its rollouts would take on a slow link
)
# No two threads write one counter at once.
ROLLOUTS, ROLLOUT_BYTES, ROLLOUT_WAIT_S, STALE, WEIGHTS, WEIGHT_BYTES, WEIGHT_WAIT_S, NETWORK_BYTES = range(8)
COMPRESSED_ROLLOUT_BYTES = 8
_HEADER_BYTES = 512


class Meter:
    def __init__(self, role: Literal["learner", "actor"], queue_size: int) -> None:
        segment = Segment.create("meter", _HEADER_BYTES + 8 * len(_NAMES))
        header = json.dumps({"format": 1, "role": role, "queue_size": queue_size, "counters": _NAMES})
        segment.write(0, header.encode().ljust(_HEADER_BYTES))
        self.counts = memoryview(segment.map())[_HEADER_BYTES:].cast("d")  # the map keeps a descriptor
        self._began_s = time.monotonic()

    def read(self) -> dict[str, float]:
        totals, elapsed_s = dict(zip(_NAMES, self.counts, strict=True)), time.monotonic() - self._began_s
        rates = {f"{name}_per_s": total / elapsed_s for name, total in totals.items() if name[-2:] != "_s"}
        return {"elapsed_s": elapsed_s, **totals, **rates}
