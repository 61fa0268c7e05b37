"""Apply to a prediction what its job has been seen to do on that type of node.

`rlsched.predictor.correction` works the figures out. Whatever they are, a job alone keeps all of its speed,
and one more neighbour never helps.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats

_MILD_EXPONENT = 2.0
_MILD_OCCUPANCY_LOSS = 0.4


class Correction(NamedTuple):
    """A Correction says how one job's real speeds on one type of node differ from the model's."""

    cpu_exponent: float = 1.0  # of its retention on the CPUs, so above 1 it loses more than predicted
    gpu_exponent: float = 1.0  # the same for the share of its speed that it keeps on a shared GPU
    # The log of what it further loses when neighbours fill the other cores, as to caches or memory bandwidth.
    occupancy_loss: float = 0.0
    interval_scale: float = 1.0
    solo_speed: float = 1.0  # its speed alone there, over that in its profile

    def within_reason(self, vouched: "Correction") -> "Correction":
        """Return this correction, but no harsher than a mild one, or than one that has better grounds.

        Corrections rest on what jobs print. A mild one leaves a job that has a free core over half its speed.
        """
        return self._replace(
            cpu_exponent=min(self.cpu_exponent, max(_MILD_EXPONENT, vouched.cpu_exponent)),
            gpu_exponent=min(self.gpu_exponent, max(_MILD_EXPONENT, vouched.gpu_exponent)),
            occupancy_loss=min(self.occupancy_loss, max(_MILD_OCCUPANCY_LOSS, vouched.occupancy_loss)),
        )


NO_CORRECTION = Correction()


def corrected(retention: Floats, occupancy: Floats, exponent: Floats, occupancy_loss: Floats) -> Floats:
    """Return retentions on the CPUs under their corrections."""
    result: Floats = retention**exponent * np.exp(-occupancy_loss * occupancy)
    return result
