"""The physical prior: CPU time shared by cgroup weight, with speed in proportion to the time received."""

import numpy as np

from .mix import Batch, Floats


def fair_share(batch: Batch, cores: Floats, weight: Floats) -> Floats:
    """Each job's cores by weighted max-min fairness: what one leaves of its share goes to the others."""
    content = np.zeros(len(cores), dtype=bool)
    while True:
        left = batch.cpus - batch.total(cores * content)
        share = left * weight / np.maximum(weight, batch.total(weight * ~content))
        if not (newly := ~content & (cores <= share)).any():
            return np.where(content, cores, share)
        content |= newly
