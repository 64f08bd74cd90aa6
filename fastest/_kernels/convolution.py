"""The exact convolution of a piecewise cubic with exp(−t/τ), by a recursion over its pieces."""

import math
from typing import TypeAlias

import numpy as np

from fastest._kernels.instructions import fma
from fastest._kernels.jit import inlined, kernel, piece
from fastest._types import Floats, Ints

Weights: TypeAlias = tuple[float, float, float, float, float]

_FLOOR = 1e-130  # Added in each cell, since products of two smaller values are subnormal, and slow
_LAST_TERM = 20  # of the series of φ₄(−z), which then is exact to rounding for z < 1


@kernel
def convolve(cubics: Floats, cell: Ints, offset: Floats, rates: Floats, out: Floats) -> None:
    """out[k, j] = ∫ R(s) exp(−rates[k] (x − s)) ds over s < x = cell[j] + offset[j].

    R(i + u) = Σ_p cubics[i, p] uᵖ for 0 ≤ u < 1, and R = 0 before 0. A point costs an exponential
    only if its offset differs from the one before.
    """
    last = 0
    for i in cell:
        last = max(last, i)
    at_knots = np.zeros(last + 1)
    for k in range(len(rates)):
        weights, value = _weights(rates[k], 1.0), 0.0
        for i in range(last):
            value = _advanced(value, cubics, i, weights)
            at_knots[i + 1] = value
        row, weighted_for = out[k], 1.0
        for j in range(len(cell)):
            if offset[j] != weighted_for:
                weights, weighted_for = _weights(rates[k], offset[j]), offset[j]
            row[j] = _advanced(at_knots[np.uint64(cell[j])], cubics, cell[j], weights)


@inlined
def _advanced(value: float, cubics: Floats, cell: int, weights: Weights) -> float:
    i, (kept, w0, w1, w2, w3) = np.uint64(cell), weights
    gained = fma(w0, cubics[i, 0], fma(w1, cubics[i, 1], _FLOOR))
    gained = fma(w2, cubics[i, 2], fma(w3, cubics[i, 3], gained))
    return fma(kept, value, gained)


@piece
def _weights(rate: float, u: float) -> Weights:
    """exp(−z) for z = rate·u, and ∫₀ᵘ sᵖ exp(−rate (u − s)) ds = p! uᵖ⁺¹ φₚ₊₁(−z) for p = 0 to 3.

    The recurrence φₚ(−z) = 1/p! − z φₚ₊₁(−z) is stable downwards for small z, and else upwards.
    """
    z = rate * u
    kept = math.exp(-z)
    if z < 1:
        series = 1.0
        for term in range(_LAST_TERM, 4, -1):
            series = 1 - z / term * series
        phi4 = series / 24
        phi3 = 1 / 6 - z * phi4
        phi2 = 1 / 2 - z * phi3
        phi1 = 1 - z * phi2
    else:
        phi1 = (1 - kept) / z
        phi2 = (1 - phi1) / z
        phi3 = (1 / 2 - phi2) / z
        phi4 = (1 / 6 - phi3) / z
    return kept, u * phi1, u**2 * phi2, 2 * u**3 * phi3, 6 * u**4 * phi4
