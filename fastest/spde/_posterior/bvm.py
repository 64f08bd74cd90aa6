"""The distance in the Bernstein–von Mises theorem, equation (4.5)."""

import math
from collections.abc import Callable

import numpy as np

from fastest._kernels.posterior.distance import overlaps
from fastest._kernels.posterior.distribution import LOGPDF, PPF
from fastest._kernels.posterior.panels import HIGH, LOW
from fastest._types import Floats
from fastest.spde._posterior.batch import Batch

_REACH = np.arange(-37.0, 37.5, 0.5)  # Of λ: beyond it the normal density underflows.
_LEVELS = np.array([1e-12, 1e-6, 0.01, 0.25, 0.5, 0.75, 0.99, 1 - 1e-6, 1 - 1e-12])
_GAUSS_POINTS, _MOST_HALVINGS, _MOST_PANELS = 11, 60, 2**15
_ACCURACY = 1e-12  # Of each panel, relative to ∫ weight·(p̃ + φ)
_SMALL_CUT = 0.1  # Of φ's mass. If the support cuts off more, quadrature is precise enough.
_NEGLIGIBLE_END = 1e-6  # Likewise, for the outermost panels


def bvm_distance(batch: Batch, order: float) -> Floats:
    """Shape (n, 1)."""
    normal_moment = 2 ** (order / 2) * math.gamma((order + 1) / 2) / math.sqrt(math.pi)
    distance = np.full(len(batch), np.nan)
    if batch.prior.constant:
        # p̃ is φ cut to an interval. This form keeps its precision when the distance is tiny.
        cut, cut_moment = _outside(batch, 0.0), _outside(batch, order)
        small = cut < _SMALL_CUT
        distance[small] = (cut_moment + cut * (1 - cut_moment) / np.where(small, 1 - cut, 1))[small]
        distance *= normal_moment
    rest = np.flatnonzero(np.isnan(distance))
    overlap = batch[rest].run(overlaps, np.array([order]), 1, chunk=512)[:, 0]
    distance[rest] = np.maximum(normal_moment + overlap, 0.0)
    return distance[:, None]


def weighted_distance(batch: Batch, weight: Callable[[Floats], Floats]) -> Floats:
    """For any weight, by Gauss rules on panels that are halved until they agree. Shape (n, 1)."""
    return np.array([_weighted(batch[k : k + 1], weight) for k in range(len(batch))]).reshape(-1, 1)


@np.errstate(all="ignore")
def _weighted(one: Batch, weight: Callable[[Floats], Floats]) -> float:
    mle, unit = one.mle[0], one.information[0] ** 0.5
    nodes, weights = np.polynomial.legendre.leggauss(_GAUSS_POINTS)

    def integrals(low: Floats, high: Floats) -> Floats:
        """Of weight·|p̃ − φ| and of weight·(p̃ + φ)."""
        x = ((low + high)[:, None] + np.outer(high - low, nodes)).ravel() / 2
        own, normal = np.exp(one.at(LOGPDF, mle + x / unit)[0]) / unit, np.exp(-(x**2) / 2)
        factors, normal = weight(x), normal / math.sqrt(2 * math.pi)
        if not (factors >= 0).all():
            raise ValueError(
                f"r must not be negative or NaN, but is at {x[(factors >= 0).argmin()]:g}"
            )
        values = np.where(own + normal > 0, factors * [np.abs(own - normal), own + normal], 0.0)
        return values.reshape(2, low.size, -1) @ weights * (high - low) / 2

    quantiles = (one.at(PPF, _LEVELS)[0] - mle) * unit
    edges = np.union1d(np.union1d(_REACH, quantiles), np.median(quantiles).round() + _REACH)
    breaks = (one.prior.table[:, [LOW, HIGH]].ravel() - mle) * unit
    edges = np.union1d(edges, breaks.clip(edges[0], edges[-1]))
    low, high, total = edges[:-1], edges[1:], 0.0
    whole, sizes = integrals(low, high)
    if not sizes[0] + sizes[-1] <= _NEGLIGIBLE_END * sizes.sum() < math.inf:
        raise ValueError("the distance is infinite: r must grow more slowly than exp(λ²/2)")
    for _ in range(_MOST_HALVINGS):
        low, high = np.append(low, (low + high) / 2), np.append((low + high) / 2, high)
        halves = integrals(low, high)[0]
        rough = np.tile(
            np.abs(halves.reshape(2, -1).sum(axis=0) - whole) > _ACCURACY * sizes.sum(), 2
        )
        total += halves[~rough].sum()
        low, high, whole = low[rough], high[rough], halves[rough]
        if not 0 < low.size < _MOST_PANELS:
            break
    return float(total + whole.sum())


def _outside(batch: Batch, order: float) -> Floats:
    """The share of ∫ |λ|^order φ(λ) dλ that lies outside the prior's support."""
    from scipy.special import gammaincc

    table = batch.prior.table
    margins = np.array([batch.mle - table[0, LOW], table[-1, HIGH] - batch.mle])
    tails = gammaincc((order + 1) / 2, batch.information * margins**2 / 2) / 2
    return np.where(margins > 0, tails, 1.0).sum(axis=0)
