"""One interval of a posterior: its peak, how far its mass reaches, and how much there can be.

A segment holds the log posterior as level + rise(d), with d the offset from an anchor near its
peak. Offsets keep their precision when the posterior is narrower than the spacing of floats, and
`rise` has no large terms left to cancel.
"""

import math
from typing import Any

import numpy as np

from fastest._kernels.elementary import fma, log
from fastest._kernels.instructions import as_bits
from fastest._kernels.jit import inlined, piece
from fastest._kernels.posterior.panels import (
    DEGREE,
    FIT_ERROR,
    LOW,
    ORIGIN,
    POWER,
    RULE,
    TERMS,
    THIRD_BOUND,
    stretch,
)
from fastest._types import Floats

# It covers start ≤ y ≤ stop, for y = θ − base, and its mass lies at offsets left ≤ d ≤ right from
# y = anchor, to be cut into `parts`.
_PLACE = ("base", "start", "stop", "anchor", "left", "right", "parts")
# `slack` bounds the rounding in `level`. The log of the mass is near level + breadth, and below
# level + most. `width` is the peak's; `bell` is its standard deviation if nearly normal, or 0.
_SIZE = ("level", "slack", "breadth", "most", "width", "bell", "fit_error")
# rise(d) = slope·d + d²·quotient(t + stretch·d) + power·log(per_length·(anchor + d)). The quotient
# is a constant unless there is a `third_bound`, which bounds the third derivative.
_SHAPE = ("slope", "t", "stretch", "power", "per_length", "third_bound")
SEGMENT = np.dtype(
    [(name, float) for name in _PLACE + _SIZE + _SHAPE]
    + [("quotient", float, DEGREE - 1), ("jacobi", np.int64)],  # The rule at its pole, or 0
    align=True,
)
Segment = Any

# What one 16-point Gauss rule integrates to 1e-11: a width in standard deviations, a fall in the
# logarithm, and a width in distances from a pole.
SPAN, FALL, POLE_SPAN = 6.0, 30.5, 4.0
ROUNDING = 1e-12  # Of a level, relative to the terms that it sums
_NEARLY_NORMAL = 1.4  # The most that the curvature may grow across a segment, for a Hermite rule


@inlined
def polynomial_rise(s: Segment, d: float) -> float:
    t, terms = fma(d, s.stretch, s.t), s.quotient
    # Even and odd terms apart: two short chains run side by side.
    even, odd = terms[DEGREE - 2], 0.0
    for j in range(DEGREE // 2 - 1):
        even = fma(even, t * t, terms[DEGREE - 4 - 2 * j])
        odd = fma(odd, t * t, terms[DEGREE - 3 - 2 * j])
    return d * fma(d, fma(odd, t, even), s.slope)


@inlined
def quadratic_rise(s: Segment, d: float) -> float:
    return d * fma(d, s.quotient[0], s.slope)


@inlined
def power_rise(s: Segment, d: float) -> float:
    return s.power * log((s.anchor + d) * s.per_length)


@piece
def rise(s: Segment, d: float) -> float:
    smooth = polynomial_rise(s, d) if s.third_bound else quadratic_rise(s, d)
    return smooth + power_rise(s, d) if s.power != 0 else smooth


@inlined
def log_likelihood(mle: float, information: float, near: float, step: float) -> float:
    """The log likelihood at near + step, less that at `near`."""
    return -information * step * (0.5 * step + (near - mle))


@inlined
def rough_log(x: float) -> float:
    """log(x) to within 0.06, read from its bits."""
    return float(np.int64(as_bits(x))) * (math.log(2) / 2**52) - 1023 * math.log(2)


@piece
def examine(
    s: Segment, panel: Floats, mle: float, information: float, near: float, depth: float
) -> float:
    """Fill in a segment, given its start and stop. Returns where to split it, or else NaN."""
    s.base, s.power = panel[ORIGIN], panel[POWER]
    s.third_bound, s.fit_error = panel[THIRD_BOUND], panel[FIT_ERROR]
    s.stretch, s.bell = stretch(panel), 0.0
    s.jacobi = int(panel[RULE]) if s.start == 0 or s.stop == 0 else 0
    value, curvature = _climb(s, panel, mle, information)
    likelihood = log_likelihood(mle, information, near, (s.base - near) + s.anchor)
    if s.power != 0:
        length = s.start + s.stop if s.jacobi else s.anchor
        s.per_length = 1.0 / length
        value += s.power * math.log(abs(length) * s.stretch / 2)
    s.level, s.slack = value + likelihood, ROUNDING * (abs(value) + abs(likelihood))
    return _bound_at_pole(s, curvature) if s.jacobi else _trim(s, curvature, depth)


@inlined
def _climb(s: Segment, panel: Floats, mle: float, information: float) -> tuple[float, float]:
    """Anchor at the pole, or by Newton's method within about a standard deviation of a peak."""
    start, stop = (0.0, 0.0) if s.jacobi else (s.start, s.stop)
    y, value, curvature = min(max(mle - s.base, start), stop), 0.0, 0.0
    for _ in range(40):
        value, curvature = _expand(s, panel, mle, information, y)
        slope, bend = s.slope, curvature
        if s.power > 0 and not s.jacobi:
            slope, bend = slope + s.power / y, bend - s.power / y / y
        target = y - slope / bend if bend < 0 else (stop if slope > 0 else start)
        y = min(max(target, start), stop)
        if slope * slope <= -bend or y == s.anchor:
            break
    return value, curvature


@inlined
def _expand(
    s: Segment, panel: Floats, mle: float, information: float, y: float
) -> tuple[float, float]:
    """Anchor a segment at y. Returns the polynomial there, and the curvature without the power."""
    scale, terms = s.stretch, s.quotient
    t = fma(y - (panel[LOW] - s.base), scale, -1.0)
    if s.third_bound:
        value, slope, bend = panel[TERMS + DEGREE], 0.0, 0.0
        for j in range(DEGREE):  # Two synthetic divisions by (· − t).
            if j > 0:
                terms[DEGREE - 1 - j] = slope * scale * scale
            bend = fma(bend, t, slope)
            slope = fma(slope, t, value)
            value = fma(value, t, panel[TERMS + DEGREE - 1 - j])
    else:
        bend, linear = panel[TERMS + 2], panel[TERMS + 1]
        value, slope = fma(fma(bend, t, linear), t, panel[TERMS]), fma(2.0 * bend, t, linear)
        terms[0] = bend * scale * scale
    terms[0] -= 0.5 * information
    s.anchor, s.t, s.slope = y, t, fma(slope, scale, -information * (y - (mle - s.base)))
    return value, 2.0 * bend * scale * scale - information


@inlined
def _extent(slope: float, bend: float, depth: float, room: float) -> float:
    """The d ≤ room beyond which slope·d + bend·d²/2 stays below −depth."""
    if not room * (slope + 0.5 * bend * room) < -depth:
        return room
    root = math.sqrt(slope * slope - 2.0 * bend * depth)
    return 2.0 * depth / (root - slope) if slope < 0 else (root + slope) / -bend


@inlined
def _trim(s: Segment, curvature: float, depth: float) -> float:
    """Cut a segment down to where it is within `depth` of its anchor, and count its parts."""
    y, start, stop, power = s.anchor, s.start, s.stop, s.power
    # A parabola above the log posterior, but for a negative power, which adds at most `excess`.
    slope, bend, excess = s.slope, curvature + s.third_bound * max(y - start, stop - y), 0.0
    if power > 0:
        slope, bend = slope + power / y, bend - power / max(start * start, stop * stop)
    elif power < 0:
        excess = -power * rough_log(abs(y) / min(abs(start), abs(stop)))
    left = s.left = -_extent(-slope, bend, depth + excess, y - start)
    right = s.right = _extent(slope, bend, depth + excess, stop - y)
    radius, length = max(-left, right), right - left
    excess += max(slope * left, slope * right) + 0.5 * max(bend, 0.0) * radius * radius

    slope, bend = s.slope, abs(curvature) + s.third_bound * radius
    density, cut = 0.0, y + 0.5 * (left + right)  # The density is in parts for each unit of θ.
    if power != 0:
        inverse = 1.0 / min(abs(y + left), abs(y + right))
        slope, bend = slope + power / y, bend + abs(power) * inverse * inverse
        density, cut = inverse / POLE_SPAN, math.copysign(math.sqrt((y + left) * (y + right)), y)
    sharpness = math.sqrt(bend)
    is_whole = -left < y - start and right < stop - y
    if is_whole and bend < -_NEARLY_NORMAL * curvature and slope * slope < bend:
        s.bell = 1.0 / math.sqrt(-curvature)
    density = max(density, sharpness / SPAN, (abs(slope) + 0.75 * bend * radius) / FALL)
    s.parts = max(np.ceil(length * density), 1.0)
    s.width = 1.0 / max(abs(slope), sharpness, 1.0 / length)
    s.breadth = rough_log(s.width)
    s.most = excess + s.breadth + rough_log(length / s.width)
    # More parts than a normal density needs are a sign of loose bounds, which splitting tightens.
    return cut if s.parts > 4 + depth / 8 and start < cut < stop else math.nan


@inlined
def _bound_at_pole(s: Segment, curvature: float) -> float:
    """Like `_trim`, for a segment that must be one Gauss–Jacobi rule's."""
    s.left, s.right, s.parts, length = s.start, s.stop, 1.0, s.stop - s.start
    reach = min(FALL / 4 / abs(s.slope), 0.6 * SPAN / math.sqrt(abs(curvature)))
    if s.third_bound * min(reach, length) ** 3 > 2 * SPAN:
        reach = (SPAN / s.third_bound) ** (1 / 3)
    if reach < length:
        s.breadth, s.most = -math.inf, math.inf
        return reach if s.start == 0 else -reach
    breadth = rough_log(length / (1.0 + s.power))
    s.breadth = breadth + min(quadratic_rise(s, s.start + s.stop), 0.0) - 2.0
    s.width, s.most = length / (1.0 + abs(s.power)), breadth + FALL
    return math.nan
