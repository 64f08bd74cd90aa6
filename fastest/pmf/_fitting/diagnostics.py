"""Signs that a fit should not be believed."""

from typing import TypeAlias

import numpy as np

from fastest._types import Bools, Floats, Ints
from fastest.pmf._fitting.forward import Regressors

# For each way to order the data, the positions of points and of those that follow them.
Neighbours: TypeAlias = list[tuple[Ints | slice, Ints | slice]]

TOLERATED = 1.5  # Times the noise. Significance tests would reject good instrument files.
_EXACT = 1e-6  # Of the data's range.


def neighbours(
    t: Regressors, shape: tuple[int, ...], separable: bool, seen: Bools | None
) -> Neighbours:
    """Consecutive points among those `seen`, with each regressor in turn running fastest."""
    if separable:
        t = tuple(np.meshgrid(*t, indexing="ij"))
    elif len(shape) == 1 and not isinstance(t, tuple) and t.ndim == 1:
        times = t if seen is None else t[seen]
        if (times[1:] >= times[:-1]).all():
            return [(slice(None, -1), slice(1, None))]
    quantity = np.arange(shape[0])[:, None] if len(shape) > 1 and not separable else 0
    regressors = t if isinstance(t, tuple) else np.atleast_2d(t)
    keys = np.array([np.broadcast_to(key, shape).ravel() for key in (*regressors, quantity)])
    keys = keys if seen is None else keys[:, seen]
    pairs: Neighbours = []
    for fastest in range(len(regressors)):
        order = np.lexsort([keys[fastest], *np.delete(keys, fastest, axis=0)])
        same = keys[-1, order[:-1]] == keys[-1, order[1:]]
        pairs.append((order[:-1][same], order[1:][same]))
    return pairs


def misfit(residuals: Floats, data: Floats, pairs: Neighbours, level: float | None) -> Floats:
    """For each row, the rms of the whitened residuals over the noise's.

    The noise is `level`, or else what the differences of neighbours suggest. Both arrays have the
    shape (curves, points, 1 or 2 parts).
    """
    squares = _mean_square(residuals)
    if level is None:
        steps = [_mean_square(residuals[:, a] - residuals[:, b]) for a, b in pairs]
        noise = np.min(steps, axis=0) / 2
    else:
        # A few residuals pass 1.5 σ by chance: allow up to the 99.9% point of their χ².
        count = residuals[0].size
        chance = (1 - 2 / (9 * count) + 3.09 * (2 / (9 * count)) ** 0.5) ** 3
        noise = np.full(len(squares), level**2 * max(1.0, chance / TOLERATED**2))
    span = (data.max(axis=1) - data.min(axis=1)).max(axis=1)
    span = np.where(span > 0, span, np.abs(data[:, 0]).max(axis=1))
    judged = (squares > (_EXACT * span) ** 2) & (residuals.shape[1] > 1 or level is not None)
    tiny = np.maximum(1e-12 * squares, np.finfo(float).tiny)
    return np.where(judged, np.sqrt(squares / np.maximum(noise, tiny)), 0.0)


def _mean_square(values: Floats) -> Floats:
    flat = values.reshape(len(values), -1)
    return np.vecdot(flat, flat) / max(flat.shape[1], 1)
