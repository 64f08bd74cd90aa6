"""Many quantiles of one posterior, from polynomials in the probability."""

import numpy as np

from fastest._kernels.posterior.distribution import CDF, PPF
from fastest._kernels.posterior.panels import LOW
from fastest._types import Floats
from fastest.spde._posterior import piecewise
from fastest.spde._posterior.batch import Batch

# How many quantiles it takes for a panel to pay.
_PER_PANEL = 100
_TAILS = 2.0 ** -np.arange(1.0, 16.0)
_EDGES = np.union1d([0, 1], [_TAILS, 1 - _TAILS])
_AIM = 1e-10  # Of a panel's range or a standard deviation, whichever is less
_NARROWEST = 5e-3  # In probability: a narrower panel that fails is done directly.


def quantiles(batch: Batch, q: Floats) -> Floats:
    """As `batch.at(PPF, q)`, for q of shape (n, m)."""
    if batch.prior.discrete or q.shape[1] < _PER_PANEL * _EDGES.size:
        return batch.at(PPF, q)
    out = np.empty(q.shape)
    for k in range(len(batch)):
        out[k] = _interpolated(batch[k : k + 1], q[k].copy())
    return out


def _interpolated(one: Batch, q: Floats) -> Floats:
    """Each panel lies within one of the prior's. Those that fail are NaN, and done directly."""
    breaks = one.at(CDF, one.prior.table[:, LOW])[0]
    edges = np.union1d(_EDGES, breaks.clip(_EDGES[1], _EDGES[-2]))
    if q.size < _PER_PANEL * edges.size:
        return one.at(PPF, q)[0]
    sd = np.sqrt(one.mean_and_var()[0, 1])

    def attempt(low: Floats, high: Floats) -> piecewise.Attempt:
        levels = piecewise.sample_points(low, high).clip(_EDGES[1], _EDGES[-2])
        x = one.at(PPF, levels.ravel()).reshape(levels.shape)
        middle, rest = piecewise.align(low, high, levels, x)
        rows = piecewise.interpolate(low, high, middle, rest, ulps=0.5)
        misfit = piecewise.misfit(rest)
        allowed = _AIM * np.minimum(x[:, -1] - x[:, 0], sd) + 0.5 * np.spacing(middle)
        failed = ~(misfit <= allowed) | (low == 0) | (high == 1)
        piecewise.flatten(rows, failed, np.nan)
        return piecewise.Attempt(rows, misfit, ~failed | (high - low < _NARROWEST), 0.0)

    out = piecewise.evaluate(piecewise.refine(attempt, edges, budget=q.size / _PER_PANEL * 4), q)
    missed = np.flatnonzero(np.isnan(out))
    out[missed] = one.at(PPF, q[missed])[0]
    return out
