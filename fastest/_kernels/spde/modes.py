"""Weighted least squares over ever more modes, and a screen of their spreads."""

import math

from fastest._kernels.jit import inlined, lean_kernel
from fastest._kernels.spde.increments import SHORTEST_TAIL
from fastest._types import Bools, Floats, Ints

SPREAD_FACTOR = 2.0
HEAVY_FREEDOM = 3  # Student's t with this many degrees of freedom stands for heavy tails.


@lean_kernel
def running_slopes(mu: Floats, q: Floats, a: Floats, totals: Floats, out: Floats) -> None:
    """Set out[k] to Σ μ·total/q² over modes 0 to k, divided by a[k]; 0 while that is 0."""
    weighted = 0.0
    for k in range(out.size):
        weighted += mu[k] / (q[k] * q[k]) * totals[k]
        out[k] = weighted / a[k] if a[k] > 0 else 0.0


@lean_kernel
def recursive_misfits(
    mu: Floats, q: Floats, a: Floats, span: Floats, totals: Floats, slopes: Floats, out: Floats
) -> None:
    """What each mode adds to Σ (total − slope·μ·span)²/(q²·span) as the slope is refitted.

    Unlike the expanded sum, these do not cancel.
    """
    slope, weight = 0.0, 0.0
    for k in range(out.size):
        residual = totals[k] - slope * mu[k] * span[k]
        share = weight / a[k] if a[k] > 0 else 1.0
        out[k] = share * residual * residual / (q[k] * q[k] * span[k]) if span[k] > 0 else 0.0
        slope, weight = slopes[k], a[k]


@lean_kernel
def screen_spreads(
    counts: Ints, tails: Floats, squares: Floats, scales: Floats, chance: float, out: Bools
) -> None:
    """Set out[k] to whether a tail of mode k is too narrow, and whether the mode may be too wide.

    `tails` is as from `sum_squares`, and `squares` is for the whole mode about the model's drift.
    """
    for k in range(counts.size):
        variance, narrow = scales[k] * scales[k], False
        for level in range(tails.shape[1]):
            freedom = min(counts[k], SHORTEST_TAIL << level) - 1
            narrow |= too_narrow(tails[k, level] / variance, freedom, chance)
        out[k, 0], out[k, 1] = narrow, maybe_too_wide(squares[k], counts[k], chance)


@lean_kernel
def too_narrow(squares: float, freedom: int, chance: float) -> bool:
    core = (HEAVY_FREEDOM - 2) / HEAVY_FREEDOM  # Of heavy tails with variance 1
    return squares * SPREAD_FACTOR**2 < freedom and _unlikely(squares / core, freedom, chance)


@lean_kernel
def maybe_too_wide(squares: float, freedom: int, chance: float) -> bool:
    """Too wide for normal increments, which a few outliers can cause."""
    return squares > SPREAD_FACTOR**2 * freedom > 0 and _unlikely(squares, freedom, chance)


@inlined
def _unlikely(squares: float, freedom: int, chance: float) -> bool:
    """Whether a χ² variable lies this far out with less than this chance, by Chernoff's bound."""
    ratio = min(squares / freedom, 1e300)
    return freedom * (math.log(ratio) + 1 - ratio) / 2 < math.log(chance)
