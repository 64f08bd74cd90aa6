"""Weighted least squares over ever more modes, and a screen of their spreads.

`table` is as from `summarise`, and the sums are named as in `fastest.spde._laws.bilinear`.
"""

import math

from fastest._kernels.jit import inlined, lean_kernel
from fastest._kernels.spde.increments import CHANGE, COUNT, SHORTEST_TAIL, SPAN, SQUARES
from fastest._types import Bools, Floats, Ints

SPREAD_FACTOR = 2.0
HEAVY_FREEDOM = 3  # Student's t with this many degrees of freedom stands for heavy tails.
# The columns of `fit_leading`, and their count
_N, WEIGHT, _B, _Q, _R, VARIANCE, THETA, INFORMATION, SUMS = range(9)


@lean_kernel
def fit_leading(
    mu: Floats, q: Floats, table: Floats, known: float, stops: Ints, out: Floats
) -> None:
    """Set out[s] to (n, A, B, Q, R, σ², θ̂, information) for the modes below stops[s].

    σ² is `known`, or estimated if that is NaN.
    """
    n = a = b = p = big_q = r = g = 0.0
    k = 0
    for s in range(stops.size):
        while k < stops[s]:
            span, y, precision = table[k, SPAN], table[k, CHANGE], 1 / (q[k] * q[k])
            weight, q_span = mu[k] * precision, q[k] * q[k] * span
            if math.isnan(known):
                n += table[k, COUNT]
                r += _misfit(a, p, mu[k], precision, span, y) + table[k, -1] * precision
                g += _misfit(a, b, mu[k], precision, span, q_span)
            a, b = a + weight * mu[k] * span, b + mu[k] * span
            p, big_q = p + weight * y, big_q + q_span
            k += 1
        variance, information = known, a / known
        if math.isnan(known):
            variance = 2 * r / (n + math.sqrt(n * n + g * r)) if n else 0.0
            # The Schur complement of σ² in the Fisher matrix, in a form that does not cancel
            information = a / variance * (2 * n + variance * g) / (2 * n + variance * big_q)
        theta = -(p + variance * b / 2) / a if a else 0.0  # Equation (3.2), by Itô's formula
        row = n, a, b, big_q, r, variance, theta, information
        for column in range(SUMS):
            out[s, column] = row[column]


@lean_kernel
def weigh_leading(mu: Floats, q: Floats, terms: Floats, stops: Ints, out: Floats) -> None:
    """Set out[j, s] to −Σ μ·terms[j]/q² over the modes below stops[s]."""
    for j in range(terms.shape[0]):
        total = 0.0
        for s in range(stops.size):
            for k in range(stops[s - 1] if s else 0, stops[s]):
                total -= mu[k] / (q[k] * q[k]) * terms[j, k]
            out[j, s] = total


@lean_kernel
def screen_spreads(
    mu: Floats,
    q: Floats,
    table: Floats,
    variance: float,
    chance: float,
    squares: Floats,
    flags: Bools,
) -> None:
    """Find each mode's sum of squared standardised increments, about the model's drift.

    flags[:, k] is whether a tail of mode k is too narrow, and whether the mode may be too wide.
    """
    a = p = 0.0
    for k in range(squares.size):
        count, span, precision = int(table[k, COUNT]), table[k, SPAN], 1 / (variance * q[k] * q[k])
        y = table[k, CHANGE] + variance * q[k] * q[k] * span / 2
        squares[k] = table[k, -1] * precision + _misfit(a, p, mu[k], precision, span, y)
        a, p = a + mu[k] * precision * mu[k] * span, p + mu[k] * precision * y
        narrow = False
        for level in range(table.shape[1] - SQUARES):
            freedom = min(count, SHORTEST_TAIL << level) - 1
            narrow |= too_narrow(table[k, SQUARES + level] * precision, freedom, chance)
        flags[0, k], flags[1, k] = narrow, maybe_too_wide(squares[k], count, chance)


@lean_kernel
def too_narrow(squares: float, freedom: int, chance: float) -> bool:
    core = (HEAVY_FREEDOM - 2) / HEAVY_FREEDOM  # Of heavy tails with variance 1
    return squares * SPREAD_FACTOR**2 < freedom and _unlikely(squares / core, freedom, chance)


@lean_kernel
def maybe_too_wide(squares: float, freedom: int, chance: float) -> bool:
    """Too wide for normal increments, which a few outliers can cause."""
    return squares > SPREAD_FACTOR**2 * freedom > 0 and _unlikely(squares, freedom, chance)


@inlined
def _misfit(a: float, p: float, mu: float, precision: float, span: float, y: float) -> float:
    """What a mode adds to Σ precision·(y − slope·μ·span)²/span as the slope p/a is refitted.

    Unlike the expanded sum, these do not cancel.
    """
    own = mu * precision * mu * span
    if not span or (own and not a):  # The first mode with any weight is fitted exactly.
        return 0.0
    inverse = 1 / a if a else 0.0
    residual = y - p * inverse * mu * span
    return residual * residual * precision / (span * (1 + own * inverse))


@inlined
def _unlikely(squares: float, freedom: int, chance: float) -> bool:
    """Whether a χ² variable lies this far out with less than this chance, by Chernoff's bound."""
    ratio = min(squares / freedom, 1e300)
    return freedom * (math.log(ratio) + 1 - ratio) / 2 < math.log(chance)
