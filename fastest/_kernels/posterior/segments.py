"""A posterior as a run of segments: a table with one row for each, in order.

A segment holds the log posterior as LEVEL + rise(d), with d the offset from an anchor near its
summit. Offsets keep their precision when the posterior is narrower than the spacing of floats, and
`rise` has no large terms left to cancel.
"""

import math

import numpy as np

from fastest._kernels.elementary import fma, log
from fastest._kernels.instructions import as_bits
from fastest._kernels.jit import inlined, piece
from fastest._kernels.posterior.panels import (
    DEGREE,
    HIGH,
    LOW,
    locate,
)
from fastest._types import Floats

# Columns of a segment. It covers START ≤ y ≤ STOP, for y = θ − BASE, and its mass lies at offsets
# LEFT ≤ d ≤ RIGHT from y = ANCHOR, to be cut into PARTS. SLACK bounds the rounding in LEVEL,
# and the log of the mass is near LEVEL + BREADTH and below LEVEL + MOST. WIDTH is the summit's.
# BELL is the standard deviation, if the whole segment is nearly normal, or else 0.
PANEL, BASE, START, STOP, ANCHOR, LEFT, RIGHT, PARTS, LEVEL, SLACK = range(10)
BREADTH, MOST, WIDTH, BELL = range(10, 14)
# rise(d) = SLOPE·d + d²·quotient(T + STRETCH·d) + EXPONENT·log(PER_LENGTH·(ANCHOR + d)).
# The quotient is a constant unless CUBIC.
SLOPE, T, STRETCH, EXPONENT, PER_LENGTH, JACOBI, CUBIC, QUOTIENT = range(14, 22)
SEGMENT_COLUMNS = QUOTIENT + DEGREE - 1

# What one 16-point Gauss rule integrates to 1e-11: a width in standard deviations, a fall in the
# logarithm, and a width in distances from a pole.
SPAN, FALL, POLE_SPAN = 6.0, 30.5, 4.0
ROUNDING = 1e-12


@inlined
def cubic_rise(segments: Floats, s: int, d: float) -> float:
    t = fma(d, segments[s, STRETCH], segments[s, T])
    # Even and odd terms apart: two short chains run side by side.
    even, odd = segments[s, QUOTIENT + DEGREE - 2], 0.0
    for j in range(DEGREE // 2 - 1):
        even = fma(even, t * t, segments[s, QUOTIENT + DEGREE - 4 - 2 * j])
        odd = fma(odd, t * t, segments[s, QUOTIENT + DEGREE - 3 - 2 * j])
    return d * fma(d, fma(odd, t, even), segments[s, SLOPE])


@inlined
def quadratic_rise(segments: Floats, s: int, d: float) -> float:
    return d * fma(d, segments[s, QUOTIENT], segments[s, SLOPE])


@inlined
def power_rise(segments: Floats, s: int, d: float) -> float:
    return segments[s, EXPONENT] * log((segments[s, ANCHOR] + d) * segments[s, PER_LENGTH])


@piece
def rise(segments: Floats, s: int, d: float) -> float:
    smooth = cubic_rise(segments, s, d) if segments[s, CUBIC] else quadratic_rise(segments, s, d)
    return smooth + power_rise(segments, s, d) if segments[s, EXPONENT] != 0 else smooth


@inlined
def log_likelihood(mle: float, information: float, near: float, step: float) -> float:
    """The log likelihood at near + step, less that at `near`."""
    return -information * step * (0.5 * step + (near - mle))


@inlined
def is_negligible(log_share: float, reach: float, width: float) -> bool:
    """Whether a share of the mass, up to `reach` from a summit of this width, is less than 1.

    It must stay so in the variance too, where it counts (reach/width)² times.
    """
    return log_share < 0 and log_share + 2.0 * rough_log(1.0 + reach / width) < 0


@inlined
def rough_log(x: float) -> float:
    """log(x) to within 0.06, read from its bits."""
    return float(np.int64(as_bits(x))) * (math.log(2) / 2**52) - 1023 * math.log(2)


@inlined
def nearest(table: Floats, mle: float) -> tuple[int, float]:
    """A panel next to the MLE, and its closest point."""
    k = locate(table, mle)
    return k, min(max(mle, table[k, LOW]), table[k, HIGH])
