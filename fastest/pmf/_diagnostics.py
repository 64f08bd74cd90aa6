"""Signs that a fit should not be believed."""

import math
from typing import NamedTuple

import numpy as np

from fastest._types import TINY, Bools, Floats, Ints

TOLERATED = 1.5  # Times the noise. Significance tests would reject good instrument files.
LONE = math.inf  # The misfit of residuals that lie mostly in one point.
DECISIVE = 0.1  # Of the mass, or of the signal.
EXACT = 1e-6  # Of the data's range.
_LONE_SHARE, _LONE_FREEDOM = 0.8, 16  # With this freedom, noise has such a point once in 40,000.
_CHANCE = 3.09  # The normal law's 99.9% point.
_SMOOTHEST = 1e-12  # Of the residuals' squares. Neighbours that differ by less are equal.
_FAINT = 0.02  # Of the typical column's greatest value.
_PLAIN = 10.0  # A signal of this many σ is seen, however faint its columns.


class Walk(NamedTuple):
    """A way through the data: their `order`, and which steps are `taken`.

    If regressors repeat, each run of equal ones begins at one of `starts`, and steps join runs.
    """

    order: Ints | slice
    taken: Bools | slice
    starts: Ints | None = None


def walks(coordinates: list[Floats], seen: Bools) -> list[Walk]:
    """Through the points that are `seen`, with each regressor in turn running fastest.

    `coordinates` has the regressors and then the observed quantity, as a model gives them.
    """
    t = coordinates[0]
    if seen.ndim == 1 and len(coordinates) == 2 and (t[1:] > t[:-1]).all():
        return [Walk(slice(None), slice(None))]
    keys = np.array([np.broadcast_to(key, seen.shape)[seen] for key in coordinates])
    return [_walk(keys, fastest) for fastest in range(len(keys) - 1)]


def _walk(keys: Floats, fastest: int) -> Walk:
    """The last key is the observed quantity. No step leads from one to another."""
    order = np.lexsort([keys[fastest], *np.delete(keys, fastest, axis=0)])
    changes = np.diff(keys[:, order]) != 0
    moves, taken = changes.any(axis=0), ~changes[-1]
    if moves.all():
        return Walk(order, slice(None) if taken.all() else taken)
    return Walk(order, taken[moves], np.flatnonzero(np.append(True, moves)))


def misfit(
    residuals: Floats, data: Floats, ways: list[Walk], level: float | None, freedom: Floats
) -> Floats:
    """For each row, the rms of the whitened residuals over the noise's.

    The noise is `level`, or else what the differences of neighbours suggest. Both arrays have the
    shape (curves, points, 1 or 2 parts).
    """
    squares = _mean_square(residuals)
    if level is None:
        noise = np.min([_mean_step(residuals[:, way.order], way) for way in ways], axis=0) / 2
    else:
        # A few residuals pass 1.5 σ by chance: allow up to the 99.9% point of their χ².
        count = residuals[0].size
        chance = (1 - 2 / (9 * count) + _CHANCE * (2 / (9 * count)) ** 0.5) ** 3
        noise = np.full(len(squares), level**2 * max(1.0, chance / TOLERATED**2))
    span = (data.max(axis=1) - data.min(axis=1)).max(axis=1)
    span = np.where(span > 0, span, np.abs(data[:, 0]).max(axis=1))
    judged = (squares > (EXACT * span) ** 2) & (residuals.shape[1] > 1 or level is not None)
    tiny = np.maximum(_SMOOTHEST * squares, TINY)
    ratios = np.sqrt(squares / np.maximum(noise, tiny))
    if level is None:  # One great residual makes great differences too, and so passes for noise.
        lone = np.abs(residuals).max(axis=(1, 2)) ** 2 > _LONE_SHARE * squares * residuals[0].size
        ratios[lone & (freedom >= _LONE_FREEDOM) & (ratios <= TOLERATED)] = LONE
    return np.where(judged, ratios, 0.0)


def faint(columns: Floats, amplitudes: Floats, sizes: Ints, sigma: Floats) -> Bools:
    """Which whitened columns all but vanish; none of a curve's, if they make a plain signal.

    Each curve has `sizes` of them in turn, and its own `sigma`.
    """
    peaks, starts = np.abs(columns).max(axis=1), sizes.cumsum() - sizes
    logs, signals = np.log(np.maximum(peaks, TINY)), amplitudes * peaks + TINY
    # In logs, or a trace of one huge column would make all the others faint.
    usual = np.add.reduceat(signals * logs, starts) / np.add.reduceat(signals, starts)
    low = logs < math.log(_FAINT) + usual.repeat(sizes)
    for k in np.flatnonzero(np.logical_or.reduceat(low, starts)):
        own = slice(starts[k], starts[k] + sizes[k])
        low[own] &= np.linalg.norm((amplitudes[own] * low[own]) @ columns[own]) <= _PLAIN * sigma[k]
    return low


def _mean_step(ordered: Floats, way: Walk) -> Floats:
    """The mean square of the steps, averaged over all the orders that repeats could have."""
    if way.starts is None:
        return _mean_square((ordered[:, 1:] - ordered[:, :-1])[:, way.taken])
    sizes = np.diff(way.starts, append=ordered.shape[1])
    means = np.add.reduceat(ordered, way.starts, axis=1) / sizes[:, None]
    within = np.add.reduceat((ordered - means.repeat(sizes, axis=1)) ** 2, way.starts, axis=1)
    spreads = within / sizes[:, None]
    between = (np.diff(means, axis=1) ** 2 + spreads[:, 1:] + spreads[:, :-1])[:, way.taken]
    count = ordered[0].size - means[0].size + between[0].size
    return (2 * within.sum(axis=(1, 2)) + between.sum(axis=(1, 2))) / count


def _mean_square(values: Floats) -> Floats:
    flat = values.reshape(len(values), -1)
    return np.vecdot(flat, flat) / max(flat.shape[1], 1)
