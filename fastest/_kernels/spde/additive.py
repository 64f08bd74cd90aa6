"""Additive noise on an even grid: the sums that its likelihood needs, and that likelihood.

A step is Δu = g·u + √v ξ, with g = expm1(−λΔ) and v = s²(1 − (1 + g)²)/(2λ). The sums are of
residuals e = Δu − SLOPE·u about a slope near the best one, so that they do not cancel.
"""

import numpy as np

from fastest._kernels.elementary import expm1, fma, log
from fastest._kernels.instructions import widen_loops_above
from fastest._kernels.jit import inlined, lean_kernel, piece
from fastest._kernels.spde.normals import (
    LANES,
    NORMALS,
    REPLICATES,
    SUMS,
    add_normals,
    cleared,
    lanes_for,
)
from fastest._kernels.spde.stream import GROUP, Key
from fastest._kernels.spde.terms import LOG_TWO_PI, RATE, VARIANCE
from fastest._types import Floats

# The rows of the sums: Σu², Σu·e and Σe² over the steps, the slope, and the first sample.
LEVELS, PRODUCTS, RESIDUALS, SLOPE, FIRST, ROWS = range(6)
_STATE = SLOPE + 1  # While a path is drawn, u takes the place of the first sample.
_SPREAD = _STATE + 1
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
    for first in range(0, sums.shape[1], LANES):
        lanes = min(sums.shape[1] - first, LANES)
        for row in range(ROWS + 2):
            source = sums[row, first:] if row < ROWS else local[row - ROWS, first:]
            _copy(source, work[row * LANES :], lanes)
        _block_terms(float(steps), step, stationary, lanes, work)
        for row in range(out.shape[0]):
            _copy(work[row * LANES :], out[row, first:], lanes)


@piece
def _block_terms(n: float, step: float, stationary: bool, lanes: int, work: Floats) -> None:
    """The rows lie at fixed distances in one array, which lets the loop vectorise."""
    for j in range(lanes):
        rate, variance = work[(ROWS + RATE) * LANES + j], work[(ROWS + VARIANCE) * LANES + j]
        g, unit, log_slope = transition(rate, step)
        levels, shift = work[LEVELS * LANES + j], g - work[SLOPE * LANES + j]
        products = work[PRODUCTS * LANES + j] - shift * levels
        squares = work[RESIDUALS * LANES + j] - shift * (work[PRODUCTS * LANES + j] + products)
        precision, inverse, pull = 1 / (variance * unit), 1 / variance, -step * (1 + g)
        deviance = squares * precision + n * (LOG_TWO_PI - log(precision))
        excess = (squares * precision - n) / 2
        by_rate = excess * log_slope + products * pull * precision
        rate_rate = n * log_slope * log_slope / 2 + levels * pull * pull * precision
        rate_variance, count = n * log_slope / 2, n
        if stationary:  # The first sample is N(0, s²/2λ).
            square = work[FIRST * LANES + j] ** 2 * (2 * rate * inverse)
            deviance += square + LOG_TWO_PI - log(2 * rate * inverse)
            excess, by_rate = excess + (square - 1) / 2, by_rate - (square - 1) / (2 * rate)
            rate_rate, rate_variance = rate_rate + 0.5 / (rate * rate), rate_variance - 0.5 / rate
            count = n + 1
        work[j], work[LANES + j], work[2 * LANES + j] = -deviance / 2, by_rate, excess * inverse
        work[3 * LANES + j], work[6 * LANES + j] = rate_rate, count * inverse * inverse / 2
        work[4 * LANES + j] = work[5 * LANES + j] = rate_variance * inverse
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
        for first in range(0, sums.shape[2], LANES):
            used = min(sums.shape[2] - first, LANES)
            lanes = lanes_for(used)
            cleared(state)
            _copy(sums[SLOPE, k, first:], state[SLOPE * LANES :], used)
            _copy(sums[FIRST, k, first:], state[_STATE * LANES :], used)
            _copy(spreads[k, first:], state[_SPREAD * LANES :], used)
            for step in range(0, steps, GROUP):
                normals = cleared(work[NORMALS, : GROUP * lanes])
                start = k, step // GROUP, replicate + first
                add_normals(key, start, REPLICATES, 1.0, work, normals)
                _advance(normals, lanes, steps - step, state)
            for row in range(SLOPE):
                _copy(state[row * LANES :], sums[row, k, first:], used)


@piece
def _advance(normals: Floats, lanes: int, left: int, state: Floats) -> None:
    """Take a group of steps. Those beyond the `left` ones add nothing."""
    for j in range(lanes):
        u, slope = state[_STATE * LANES + j], state[SLOPE * LANES + j]
        levels, products = state[LEVELS * LANES + j], state[PRODUCTS * LANES + j]
        residuals, spread = state[RESIDUALS * LANES + j], state[_SPREAD * LANES + j]
        for i in range(GROUP):
            noise = spread * normals[np.uint64(i * lanes + j)]
            u, noise = (u, noise) if i < left else (0.0, 0.0)
            levels, products = fma(u, u, levels), fma(u, noise, products)
            residuals, u = fma(noise, noise, residuals), fma(slope, u, u + noise)
        state[LEVELS * LANES + j], state[PRODUCTS * LANES + j] = levels, products
        state[RESIDUALS * LANES + j], state[_STATE * LANES + j] = residuals, u
    widen_loops_above()


@inlined
def _copy(values: Floats, out: Floats, count: int) -> None:
    for j in range(count):
        out[j] = values[j]
