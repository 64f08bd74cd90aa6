"""Additive noise on an even grid: the sums that its likelihood needs, and that likelihood.

A step is Δu = g·u + √v ξ, with g = expm1(−λΔ) and v = s²(1 − (1 + g)²)/(2λ). The sums are of
residuals e = Δu − SLOPE·u about a slope near the best one, so that they do not cancel.
"""

import numpy as np

from fastest._kernels.elementary import expm1, fma, log, log_of_normal
from fastest._kernels.instructions import widen_loops_above
from fastest._kernels.jit import inlined, lean_kernel, piece
from fastest._kernels.spde.normals import (
    BLOCK,
    NORMALS,
    REPLICATES,
    SUMS,
    add_normals,
    cleared,
    lanes_for,
)
from fastest._kernels.spde.stream import GROUP, Key
from fastest._kernels.spde.terms import LOG_TWO_PI
from fastest._types import Floats

# The rows of the sums: Σu², Σu·e and Σe² over the steps, the slope, and the first sample.
LEVELS, PRODUCTS, RESIDUALS, SLOPE, FIRST, ROWS = range(6)
_STATE = SLOPE + 1  # While a path is drawn, u takes the place of the first sample.
_SPREAD = _STATE + 1
# Where the further rows of a block start: the quantities, the step, and then the terms.
_RATE, _VARIANCE, _G, _UNIT, _LOG_SLOPE, _LOGLIK = range(ROWS * BLOCK, (ROWS + 6) * BLOCK, BLOCK)
_BY_RATE, _BY_VARIANCE, _RATE_RATE = range(_LOGLIK + BLOCK, _LOGLIK + 4 * BLOCK, BLOCK)
_MIXED, _MIRRORED, _VARIANCE_VARIANCE = range(_LOGLIK + 4 * BLOCK, _LOGLIK + 7 * BLOCK, BLOCK)
_SERIES_BELOW = 1e-3  # For smaller |λΔ| the closed forms cancel, and the series are exact.


@inlined
def transition(rate: float, step: float) -> tuple[float, float, float]:
    """g, v/s², and the derivative of log v in λ."""
    x = rate * step
    g = expm1(-x)
    lost = -g * (2 + g)
    inverse = 1 / (x * lost)
    small = abs(x) < _SERIES_BELOW
    share = 1 - x * (1 - x * (2 - x * (1 - 0.4 * x)) / 3) if small else 0.5 * lost * lost * inverse
    slope = x / 3 * (1 - x * x / 15) - 1 if small else (2 * x * (1 - lost) - lost) * inverse
    return g, step * share, step * slope


@lean_kernel
def transitions(rates: Floats, step: float, out: Floats) -> None:
    """Set the two rows of `out` to g and v/s²."""
    for i in range(rates.size):
        out[0, i], out[1, i], _ = transition(rates[i], step)
    widen_loops_above()


@lean_kernel
def additive_terms(
    sums: Floats,
    steps: int,
    step: float,
    stationary: bool,
    local: Floats,
    work: Floats,
    out: Floats,
) -> None:
    """Set the columns of `out` to the terms of each series, a block at a time."""
    for first in range(0, sums.shape[1], BLOCK):
        lanes = min(sums.shape[1] - first, BLOCK)
        for row in range(ROWS + 2):
            source = sums[row, first:] if row < ROWS else local[row - ROWS, first:]
            _copy(source, work[row * BLOCK :], lanes)
        _block_terms(float(steps), step, stationary, lanes, work)
        for row in range(out.shape[0]):
            _copy(work[_LOGLIK + row * BLOCK :], out[row, first:], lanes)


@piece
def _block_terms(n: float, step: float, stationary: bool, lanes: int, work: Floats) -> None:
    """The rows lie at fixed distances in one array, which lets the loops vectorise."""
    for j in range(lanes):
        work[_G + j], work[_UNIT + j], work[_LOG_SLOPE + j] = transition(work[_RATE + j], step)
    for j in range(lanes):
        g, unit, log_slope = work[_G + j], work[_UNIT + j], work[_LOG_SLOPE + j]
        levels, shift = work[LEVELS * BLOCK + j], g - work[SLOPE * BLOCK + j]
        products = work[PRODUCTS * BLOCK + j] - shift * levels
        squares = work[RESIDUALS * BLOCK + j] - shift * (work[PRODUCTS * BLOCK + j] + products)
        variance, pull = work[_VARIANCE + j] * unit, -step * (1 + g)
        precision = 1 / variance
        inverse, excess = precision * unit, (squares * precision - n) / 2
        work[_LOGLIK + j] = -(squares * precision + n * (LOG_TWO_PI + log_of_normal(variance))) / 2
        work[_BY_RATE + j] = excess * log_slope + products * pull * precision
        work[_BY_VARIANCE + j] = excess * inverse
        work[_RATE_RATE + j] = n * log_slope * log_slope / 2 + levels * pull * pull * precision
        work[_MIXED + j] = work[_MIRRORED + j] = n * log_slope * inverse / 2
        work[_VARIANCE_VARIANCE + j] = n * inverse * inverse / 2
    if stationary:  # The first sample is N(0, s²/2λ).
        for j in range(lanes):
            time, inverse = 1 / work[_RATE + j], 1 / work[_VARIANCE + j]
            precision = 2 * work[_RATE + j] * inverse
            square = work[FIRST * BLOCK + j] ** 2 * precision
            work[_LOGLIK + j] -= (square + LOG_TWO_PI - log(precision)) / 2
            work[_BY_RATE + j] -= (square - 1) * time / 2
            work[_BY_VARIANCE + j] += (square - 1) * inverse / 2
            work[_RATE_RATE + j] += time * time / 2
            work[_MIXED + j] = work[_MIRRORED + j] = work[_MIXED + j] - time * inverse / 2
            work[_VARIANCE_VARIANCE + j] += inverse * inverse / 2
    widen_loops_above()


@lean_kernel
def draw_sums(
    key: Key, replicate: int, steps: int, spreads: Floats, work: Floats, sums: Floats
) -> None:
    """Fill in sums[:, k, r], given its SLOPE and FIRST, for mode k of `replicate` + r.

    No path is stored. The lanes run across replicates.
    """
    state = work[SUMS]
    for k in range(sums.shape[1]):
        for first in range(0, sums.shape[2], BLOCK):
            used = min(sums.shape[2] - first, BLOCK)
            lanes = lanes_for(used)
            cleared(state)
            _copy(sums[SLOPE, k, first:], state[SLOPE * BLOCK :], used)
            _copy(sums[FIRST, k, first:], state[_STATE * BLOCK :], used)
            _copy(spreads[k, first:], state[_SPREAD * BLOCK :], used)
            for step in range(0, steps, GROUP):
                normals = cleared(work[NORMALS, : GROUP * lanes])
                start = k, step // GROUP, replicate + first
                add_normals(key, start, REPLICATES, 1.0, work, normals)
                _advance(normals, lanes, steps - step, state)
            for row in range(SLOPE):
                _copy(state[row * BLOCK :], sums[row, k, first:], used)


@piece
def _advance(normals: Floats, lanes: int, left: int, state: Floats) -> None:
    """Take a group of steps. Those beyond the `left` ones add nothing."""
    for j in range(lanes):
        u, slope = state[_STATE * BLOCK + j], state[SLOPE * BLOCK + j]
        levels, products = state[LEVELS * BLOCK + j], state[PRODUCTS * BLOCK + j]
        residuals, spread = state[RESIDUALS * BLOCK + j], state[_SPREAD * BLOCK + j]
        for i in range(GROUP):
            noise = spread * normals[np.uint64(i * lanes + j)]
            u, noise = (u, noise) if i < left else (0.0, 0.0)
            levels, products = fma(u, u, levels), fma(u, noise, products)
            residuals, u = fma(noise, noise, residuals), fma(slope, u, u + noise)
        state[LEVELS * BLOCK + j], state[PRODUCTS * BLOCK + j] = levels, products
        state[RESIDUALS * BLOCK + j], state[_STATE * BLOCK + j] = residuals, u
    widen_loops_above()


@inlined
def _copy(values: Floats, out: Floats, count: int) -> None:
    for j in range(count):
        out[j] = values[j]
