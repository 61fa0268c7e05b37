"""How weights reach an actor: from its node's source, or from the learner if it becomes that source itself.

Whoever listens first at the node's place is the source, and the kernel frees the place when it dies.
"""

from .local.feed import Edition, Follower, Source
from .local.meeting import Place
from .loop import Loop
from .meter import WEIGHT_BYTES, WEIGHTS, Meter
from .network.uplink import Standing, Uplink

_ATTEMPTS = 5


class Relay:
    def __init__(
        self, place: Place, number: int, uplink: Uplink, loop: Loop, standing: Standing, meter: Meter
    ) -> None:
        self.newest: Edition | None = None
        self._place, self._number, self._uplink, self._loop = place, number, uplink, loop
        self._standing, self._counts = standing, meter.counts
        self._source: Source | None = None

    @property
    def version(self) -> int:
        return self.newest.version if self.newest else 0

    def connect(self, is_remote: bool) -> None:
        for _ in range(_ATTEMPTS):
            try:
                if connection := self._place.visit(self._number):
                    again = lambda: self.connect(is_remote)  # noqa: E731
                    Follower(connection, self._loop, self.version, self._accept, again, is_wary=is_remote)
                    return
                self._source = Source(self._place, self._loop, lambda: self.newest)
                break
            except TimeoutError:  # the source hangs, so this actor gets weights for itself alone
                break
            except OSError:  # another was quicker, or has just died
                continue
        self._uplink.subscribe(self.version, self._accept)

    def _accept(self, edition: Edition) -> None:
        if edition.version > self.version:
            self.newest = edition
            self._counts[WEIGHTS] += 1
            self._counts[WEIGHT_BYTES] += edition.segment.size
            if self._source:
                self._source.spread()
            self._standing.announce()
