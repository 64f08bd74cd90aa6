"""The active-set kernel, for columns that are all in memory."""

import numpy as np

from fastest._kernels.weights import active_set
from fastest._types import Floats
from fastest.pmf._weights.stopping import heed

_PAUSES = 10_000  # About half an hour.


def nearest_weights(columns: Floats, target: Floats, simplex: bool, weights: Floats) -> Floats:
    """Improve `weights` in place until they are optimal; return the residual, fit − target."""
    heed()
    residual, status = np.zeros((1, target.size)), np.empty(1, np.int64)
    active_set.nearest_each(columns, target[None], simplex, weights[None], residual, status)
    if status[0] == active_set.UNFINISHED:
        search = active_set.new_search(*columns.shape)
        active_set.begin(search, columns, target, simplex, weights)
        for _ in range(_PAUSES):  # Ctrl-C is seen between calls.
            heed()
            if active_set.advance(search, columns, weights, residual[0]) == active_set.SOLVED:
                break
    return residual[0]
