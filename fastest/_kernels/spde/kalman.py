"""The scalar Kalman filter for a mode seen with error, with its derivatives in λ, s² and τ².

A step takes the state's mean m to a·m + b, and its variance P to a²P + v + w(m² + P):

    ADDITIVE      the state is u        a = exp(−λΔ)    v as in `additive`
    LOGARITHMIC   the state is log|u|   a = 1           v = s²Δ, b = −(λ + s²/2)Δ
    QUASI         the state is u        a = exp(−λΔ)    w = a² expm1(s²Δ)

The lanes run across series. Their rows lie at fixed distances in one array, `work`, which lets the
loop vectorise.
"""

import math

from fastest._kernels.elementary import exp, expm1, log_of_normal
from fastest._kernels.instructions import widen_loops_above
from fastest._kernels.jit import inlined, lean_kernel, piece
from fastest._kernels.spde.additive import transition
from fastest._kernels.spde.normals import cleared, lanes_for
from fastest._kernels.spde.terms import LOG_TWO_PI
from fastest._types import Floats

ADDITIVE, LOGARITHMIC, QUASI = range(3)
_ROW = 64  # Series that are filtered side by side
# Where the rows start
_RATE, _VARIANCE, _ERROR, _SAMPLE, _STARTED, _A, _UNIT, _LOG_SLOPE, _W = range(0, 9 * _ROW, _ROW)
_MEAN, _SPREAD, _INNOVATION, _TERMS = range(9 * _ROW, 22 * _ROW, 4 * _ROW)
# Each of those four is followed by its derivatives, or for the innovation by its scores.
_BY_RATE, _BY_VARIANCE, _BY_ERROR = range(_ROW, 4 * _ROW, _ROW)
# The terms end with the information, a 3 × 3 matrix.
_RATE_RATE, _RATE_VARIANCE, _RATE_ERROR = range(_TERMS + 4 * _ROW, _TERMS + 7 * _ROW, _ROW)
_VARIANCE_VARIANCE, _VARIANCE_ERROR = _RATE_VARIANCE + 3 * _ROW, _RATE_ERROR + 3 * _ROW
_ERROR_ERROR = _VARIANCE_ERROR + 3 * _ROW
_TERM_ROWS = 13
WORK = _TERMS + _TERM_ROWS * _ROW
_MIRRORED = (0, 1, 2, 3, 4, 5, 6, 5, 8, 9, 6, 9, 12)  # Only the upper triangle is summed.


@lean_kernel
def filter_terms(
    kind: int,
    stationary: bool,
    widths: Floats,
    values: Floats,
    local: Floats,
    work: Floats,
    out: Floats,
    trace: Floats,
) -> None:
    """Set out[:, s] to the terms of series values[:, s], which is NaN where it was not seen.

    widths[i] is the time since sample i − 1, or 0. Unless the start is `stationary`, the likelihood
    is given the first sample. If `trace` is not empty, trace[:, s, i] is set to the standardised
    innovation and its three scores.
    """
    for first in range(0, values.shape[1], _ROW):
        used = min(values.shape[1] - first, _ROW)
        lanes, width = lanes_for(used), math.nan
        _begin(stationary, local[:, first:], used, cleared(work))
        for i in range(values.shape[0]):
            if widths[i] != width:
                width = widths[i]
                _set_step(kind, width, lanes, work)
            samples = values[i, first:]
            for j in range(used):
                work[_SAMPLE + j] = samples[j]
            _update(kind, width, lanes, work)
            for row in range(trace.shape[0]):
                for j in range(used):
                    trace[row, first + j, i] = work[_INNOVATION + row * _ROW + j]
        for row in range(_TERM_ROWS):
            for j in range(used):
                out[row, first + j] = work[_TERMS + _MIRRORED[row] * _ROW + j]


@piece
def _begin(stationary: bool, local: Floats, used: int, work: Floats) -> None:
    for j in range(used):
        rate, variance = local[0, j], local[1, j]
        work[_RATE + j], work[_VARIANCE + j], work[_ERROR + j] = rate, variance, local[2, j]
        if stationary:
            spread = variance / (2 * rate) if rate > 0 else math.nan
            work[_STARTED + j], work[_SPREAD + j] = 1.0, spread
            work[_SPREAD + _BY_RATE + j] = -spread / rate
            work[_SPREAD + _BY_VARIANCE + j] = spread / variance


@piece
def _set_step(kind: int, width: float, lanes: int, work: Floats) -> None:
    if kind == ADDITIVE:
        for j in range(lanes):
            g, work[_UNIT + j], work[_LOG_SLOPE + j] = transition(work[_RATE + j], width)
            work[_A + j] = 1 + g
    elif kind == LOGARITHMIC:
        for j in range(lanes):
            work[_A + j], work[_UNIT + j] = 1.0, width
    else:
        for j in range(lanes):
            work[_A + j] = a = exp(-work[_RATE + j] * width)
            work[_W + j] = a * a * expm1(work[_VARIANCE + j] * width)
    widen_loops_above()


@piece
def _update(kind: int, width: float, lanes: int, work: Floats) -> None:
    """Predict a sample, add its terms, and correct the state. A first sample has the gain 1.

    The digits 0, 1 and 2 mark derivatives by λ, s² and τ².
    """
    drift = width if kind == LOGARITHMIC else 0.0
    decay, quasi = width - drift, width if kind == QUASI else 0.0
    for j in range(lanes):
        a, w, variance, error = work[_A + j], work[_W + j], work[_VARIANCE + j], work[_ERROR + j]
        m, p, v = work[_MEAN + j], work[_SPREAD + j], variance * work[_UNIT + j]
        noise = w * (m * m + p)
        m0, p0 = _predicted(work, _BY_RATE + j, a, w, m)
        m0, p0 = m0 - decay * a * m - drift, p0 - 2 * decay * (a * a * p + noise)
        p0 += v * work[_LOG_SLOPE + j]
        m1, p1 = _predicted(work, _BY_VARIANCE + j, a, w, m)
        m1, p1 = m1 - drift / 2, p1 + work[_UNIT + j] + quasi * (a * a + w) * (m * m + p)
        m2, p2 = _predicted(work, _BY_ERROR + j, a, w, m)
        m, p = a * m - drift * (work[_RATE + j] + variance / 2), a * a * p + v + noise

        sample, total = work[_SAMPLE + j], p + error
        seen = 1.0 if sample == sample else 0.0
        counted = seen * work[_STARTED + j]
        e, precision = sample - m if seen else 0.0, 1 / total if counted else 0.0
        gain = p * precision if counted else seen
        pull, f0, f1, f2 = e * precision, p0 * precision, p1 * precision, (p2 + 1) * precision
        excess = (e * pull - 1) / 2
        work[_TERMS + j] -= (e * pull + counted * (LOG_TWO_PI + log_of_normal(total))) / 2
        work[_INNOVATION + j] = e * math.sqrt(precision)
        work[_INNOVATION + _BY_RATE + j] = s0 = excess * f0 + pull * m0
        work[_INNOVATION + _BY_VARIANCE + j] = s1 = excess * f1 + pull * m1
        work[_INNOVATION + _BY_ERROR + j] = s2 = excess * f2 + pull * m2
        work[_TERMS + _BY_RATE + j] += s0
        work[_TERMS + _BY_VARIANCE + j] += s1
        work[_TERMS + _BY_ERROR + j] += s2
        work[_RATE_RATE + j] += m0 * m0 * precision + f0 * f0 / 2
        work[_RATE_VARIANCE + j] += m0 * m1 * precision + f0 * f1 / 2
        work[_RATE_ERROR + j] += m0 * m2 * precision + f0 * f2 / 2
        work[_VARIANCE_VARIANCE + j] += m1 * m1 * precision + f1 * f1 / 2
        work[_VARIANCE_ERROR + j] += m1 * m2 * precision + f1 * f2 / 2
        work[_ERROR_ERROR + j] += m2 * m2 * precision + f2 * f2 / 2

        kept = error * precision if counted else 1 - seen  # 1 − gain, which would cancel
        work[_STARTED + j] += seen - counted
        work[_MEAN + j], work[_SPREAD + j] = m + gain * e, gain * error if seen else p
        work[_MEAN + _BY_RATE + j] = kept * (m0 + pull * p0)
        work[_MEAN + _BY_VARIANCE + j] = kept * (m1 + pull * p1)
        work[_MEAN + _BY_ERROR + j] = kept * (m2 + pull * p2) - pull * gain
        work[_SPREAD + _BY_RATE + j], work[_SPREAD + _BY_VARIANCE + j] = kept**2 * p0, kept**2 * p1
        work[_SPREAD + _BY_ERROR + j] = kept**2 * p2 + gain**2
    widen_loops_above()


@inlined
def _predicted(work: Floats, place: int, a: float, w: float, m: float) -> tuple[float, float]:
    """A derivative of the next mean and variance, with the coefficients of the step held fixed."""
    mean, spread = work[_MEAN + place], work[_SPREAD + place]
    return a * mean, (a * a + w) * spread + 2 * w * m * mean
