"""The distance in the Bernstein–von Mises theorem, equation (4.5)."""

import math

import numpy as np

from fastest._kernels.posterior.distance import overlaps
from fastest._kernels.posterior.panels import HIGH, LOW
from fastest._types import Floats
from fastest.spde._batch import Batch


def bvm_distance(batch: Batch, order: float) -> Floats:
    """Shape (n, 1)."""
    normal_moment = 2 ** (order / 2) * math.gamma((order + 1) / 2) / math.sqrt(math.pi)
    distance = np.full(len(batch), np.nan)
    if batch.prior.constant:
        # p̃ is φ cut to an interval. This form keeps its precision when the distance is tiny.
        cut, cut_moment = _outside(batch, 0.0), _outside(batch, order)
        small = cut < 0.1
        distance[small] = (cut_moment + cut * (1 - cut_moment) / np.where(small, 1 - cut, 1))[small]
        distance *= normal_moment
    rest = np.flatnonzero(np.isnan(distance))
    overlap = batch[rest].run(overlaps, np.array([order]), 1, chunk=512)[:, 0]
    distance[rest] = np.maximum(normal_moment + overlap, 0.0)
    return distance[:, None]


def _outside(batch: Batch, order: float) -> Floats:
    """The share of ∫ |λ|^order φ(λ) dλ that lies outside the prior's support."""
    from scipy.special import gammaincc

    table = batch.prior.table
    margins = np.array([batch.mle - table[0, LOW], table[-1, HIGH] - batch.mle])
    tails = gammaincc((order + 1) / 2, batch.information * margins**2 / 2) / 2
    return np.where(margins > 0, tails, 1.0).sum(axis=0)
