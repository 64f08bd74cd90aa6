"""Sums of residuals, for the tests of a model's assumptions. A missing residual is 0."""

import math

import numpy as np

from fastest._kernels.jit import kernel, lean_kernel, summing
from fastest._kernels.products import dot, sum_of
from fastest._types import Floats

RUN = 15  # Consecutive increments that are sampled together


@kernel
def sample_residuals(
    t: Floats, log_abs: Floats, falls: Floats, spreads: Floats, weights: Floats, out: Floats
) -> float:
    """Set out[0] to standardised increments of log|u|, and out[1] to their share in θ̂'s error.

    If out has fewer columns than there are steps, it gets evenly spaced runs of steps with a zero
    after each. The result is the variance that the model gives the sum of out[1].
    """
    steps, columns, expected = t.size - 1, out.shape[2], 0.0
    picks, widths, scales = np.empty(columns, np.uint64), np.empty(columns), np.empty(columns)
    for i in range(columns):
        run, place = divmod(i, RUN + 1)
        pick = i if columns == steps else run * (steps - RUN - 1) // (columns // (RUN + 1)) + place
        used = columns == steps or place < RUN
        picks[i], widths[i] = pick, t[pick + 1] - t[pick] if used else math.nan
        scales[i] = 1 / math.sqrt(widths[i])
    for k in range(falls.size):
        logs, span, precision = log_abs[k], 0.0, 1 / spreads[k]
        for i in range(columns):
            error = logs[picks[i] + np.uint64(1)] - logs[picks[i]] + falls[k] * widths[i]
            seen = abs(error) < math.inf
            out[0, k, i] = error * scales[i] * precision if seen else 0.0
            out[1, k, i] = error * weights[k] if seen else 0.0
            span += widths[i] if seen else 0.0
        expected += (weights[k] * spreads[k]) ** 2 * span
    return expected


@lean_kernel
def cross_sums(shares: Floats, work: Floats) -> tuple[float, float, float, float]:
    """For shares (modes, times): Σ(sum over modes)², Σ squares, Σ(sum of squares)², Σ 4th powers.

    `work` is two rows of zeros, one entry for each time.
    """
    totals, squares, fourth = work[0], work[1], 0.0
    for k in range(shares.shape[0]):
        fourth += _add_products(shares[k], shares[k], squares)
        for i in range(totals.size):
            totals[i] += shares[k, i]
    return dot(totals, totals), sum_of(squares), dot(squares, squares), fourth


@lean_kernel
def lag_sums(z: Floats, work: Floats) -> tuple[float, float, float, float]:
    """For products of neighbours in z (modes, times): their sum, the sum of their squares, the sum
    of squares of their sums over modes, and Σz². `work` is a zero for each time but one.
    """
    squares = size = 0.0
    for k in range(z.shape[0]):
        squares += _add_products(z[k], z[k, 1:], work)
        size += dot(z[k], z[k])
    return sum_of(work), squares, dot(work, work), size


@kernel
def drift_ratio(
    scores: Floats, information: Floats, scatter: Floats, counts: Floats
) -> tuple[float, int, float]:
    """Σ score²/information over the modes in units of their scatter, their count, and its freedom.

    A mode's scatter is the sum of squares of its increments' scores about their mean. Its own
    serves if that is above the pooled one, so that an outlier does not pass for a drift.
    """
    pooled = freedom = total = 0.0
    modes = 0
    for k in range(scores.size):
        if information[k] > 0 and counts[k] > 0:
            pooled += counts[k] * scatter[k] / information[k]
            freedom, modes = freedom + counts[k] - 1, modes + 1
    if freedom <= 0:
        return total, modes, freedom
    for k in range(scores.size):
        if information[k] > 0 and counts[k] > 0:
            own = counts[k] * scatter[k] / max(counts[k] - 1, 1)
            total += scores[k] ** 2 / max(own, information[k] * pooled / freedom)
    return total, modes, freedom


@summing
def _add_products(first: Floats, second: Floats, out: Floats) -> float:
    """Add the products to `out`, and return the sum of their squares."""
    total = 0.0
    for i in range(out.size):
        product = first[i] * second[i]
        out[i] += product
        total += product * product
    return total
