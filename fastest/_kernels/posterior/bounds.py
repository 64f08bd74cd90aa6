"""One interval of a posterior: its summit, how far its mass reaches, and how much there can be."""

import math

import numpy as np

from fastest._kernels.elementary import fma
from fastest._kernels.jit import inlined, piece
from fastest._kernels.posterior.panels import (
    DEGREE,
    LOW,
    ORIGIN,
    POWER,
    RULE,
    TERMS,
    TWIST,
    stretch,
)
from fastest._kernels.posterior.segments import (
    ANCHOR,
    BASE,
    BELL,
    BREADTH,
    CUBIC,
    EXPONENT,
    FALL,
    JACOBI,
    LEFT,
    LEVEL,
    PANEL,
    PARTS,
    PER_LENGTH,
    POLE_SPAN,
    QUOTIENT,
    RIGHT,
    ROUNDING,
    SLACK,
    SLOPE,
    SPAN,
    START,
    STOP,
    STRETCH,
    T,
    log_likelihood,
    quadratic_rise,
    rough_log,
)
from fastest._types import Floats


@inlined
def _expand(
    table: Floats, k: int, mle: float, information: float, y: float, segments: Floats, s: int
) -> tuple[float, float]:
    """Anchor a segment at y. Returns the polynomial there, and the curvature without the power."""
    scale, base = stretch(table, k), table[k, ORIGIN]
    t = fma(y - (table[k, LOW] - base), scale, -1.0)
    if table[k, TWIST]:
        value, slope, bend = table[k, TERMS + DEGREE], 0.0, 0.0
        for j in range(DEGREE):  # Two synthetic divisions by (· − t).
            if j > 0:
                segments[s, QUOTIENT + DEGREE - 1 - j] = slope * scale * scale
            bend = fma(bend, t, slope)
            slope = fma(slope, t, value)
            value = fma(value, t, table[k, TERMS + DEGREE - 1 - j])
    else:
        bend, linear = table[k, TERMS + 2], table[k, TERMS + 1]
        value, slope = fma(fma(bend, t, linear), t, table[k, TERMS]), fma(2.0 * bend, t, linear)
        segments[s, QUOTIENT] = bend * scale * scale
    segments[s, QUOTIENT] -= 0.5 * information
    segments[s, SLOPE] = fma(slope, scale, -information * (y - (mle - base)))
    segments[s, PANEL], segments[s, BASE], segments[s, ANCHOR] = k, base, y
    segments[s, T], segments[s, STRETCH] = t, scale
    segments[s, EXPONENT], segments[s, CUBIC] = table[k, POWER], table[k, TWIST]
    segments[s, JACOBI] = segments[s, BELL] = 0.0
    return value, 2.0 * bend * scale * scale - information


@inlined
def _climb(
    table: Floats,
    k: int,
    mle: float,
    information: float,
    start: float,
    stop: float,
    segments: Floats,
    s: int,
) -> tuple[float, float]:
    """Anchor a segment within about a standard deviation of a summit, by Newton's method."""
    power = max(table[k, POWER], 0.0) if start < stop else 0.0
    y = min(max(mle - table[k, ORIGIN], start), stop)
    value = curvature = 0.0
    for _ in range(40):
        value, curvature = _expand(table, k, mle, information, y, segments, s)
        slope, bend = segments[s, SLOPE], curvature
        if power > 0:
            slope, bend = slope + power / y, bend - power / y / y
        if slope * slope <= -bend:
            break
        target = y - slope / bend if bend < 0 else (stop if slope > 0 else start)
        target = min(max(target, start), stop)
        if target == y:
            break
        y = target
    return value, curvature


@inlined
def _extent(slope: float, bend: float, depth: float, room: float) -> float:
    """The d ≤ room beyond which slope·d + bend·d²/2 stays below −depth."""
    if not room * (slope + 0.5 * bend * room) < -depth:
        return room
    root = math.sqrt(slope * slope - 2.0 * bend * depth)
    return 2.0 * depth / (root - slope) if slope < 0 else (root + slope) / -bend


@inlined
def _trim(
    segments: Floats, s: int, curvature: float, twist: float, depth: float
) -> tuple[float, float, float]:
    """Cut a segment down to where it is within `depth` of its anchor, and count its parts.

    Returns the summit's width, a bound on log(mass) − LEVEL, and where to split it, if need be.
    """
    y, start, stop = segments[s, ANCHOR], segments[s, START], segments[s, STOP]
    power = segments[s, EXPONENT]
    # A parabola above the log posterior, but for a negative power, which adds at most `excess`.
    slope, bend, excess = segments[s, SLOPE], curvature + twist * max(y - start, stop - y), 0.0
    if power > 0:
        slope, bend = slope + power / y, bend - power / max(start * start, stop * stop)
    elif power < 0:
        excess = -power * rough_log(abs(y) / min(abs(start), abs(stop)))
    left = -_extent(-slope, bend, depth + excess, y - start)
    right = _extent(slope, bend, depth + excess, stop - y)
    radius, length = max(-left, right), right - left
    excess += max(slope * left, slope * right) + 0.5 * max(bend, 0.0) * radius * radius

    slope, bend = segments[s, SLOPE], abs(curvature) + twist * radius
    density, cut = 0.0, y + 0.5 * (left + right)  # The density is in parts for each unit of θ.
    if power != 0:
        inverse = 1.0 / min(abs(y + left), abs(y + right))
        slope, bend = slope + power / y, bend + abs(power) * inverse * inverse
        density, cut = inverse / POLE_SPAN, math.copysign(math.sqrt((y + left) * (y + right)), y)
    sharpness = math.sqrt(bend)
    if -left < y - start and right < stop - y and bend < -1.4 * curvature and slope * slope < bend:
        segments[s, BELL] = 1.0 / math.sqrt(-curvature)
    density = max(density, sharpness / SPAN, (abs(slope) + 0.75 * bend * radius) / FALL)
    parts = max(np.ceil(length * density), 1.0)
    width = 1.0 / max(abs(slope), sharpness, 1.0 / length)
    segments[s, LEFT], segments[s, RIGHT], segments[s, PARTS] = left, right, parts
    segments[s, BREADTH] = rough_log(width)
    most = excess + segments[s, BREADTH] + rough_log(length / width)
    # More parts than a normal density needs are a sign of loose bounds, which splitting tightens.
    return width, most, cut if parts > 4 + depth / 8 and start < cut < stop else math.nan


@inlined
def _whole(segments: Floats, s: int, curvature: float, twist: float) -> tuple[float, float, float]:
    """Like `_trim`, for an atom, or for a segment at a pole, which is one Gauss–Jacobi rule's."""
    start, stop, power = segments[s, START], segments[s, STOP], segments[s, EXPONENT]
    segments[s, LEFT], segments[s, RIGHT] = start - segments[s, ANCHOR], stop - segments[s, ANCHOR]
    segments[s, PARTS], segments[s, BREADTH] = 1.0, 0.0
    if start == stop:
        return 1e-150, 0.0, math.nan
    reach = min(FALL / 4 / abs(segments[s, SLOPE]), 0.6 * SPAN / math.sqrt(abs(curvature)))
    if twist * min(reach, stop - start) ** 3 > 2 * SPAN:
        reach = (SPAN / twist) ** (1 / 3)
    if reach < stop - start:
        segments[s, BREADTH] = -math.inf
        return 1.0, math.inf, reach if start == 0 else -reach
    breadth = rough_log((stop - start) / (1.0 + power))
    segments[s, BREADTH] = breadth + min(quadratic_rise(segments, s, start + stop), 0.0) - 2.0
    return (stop - start) / (1.0 + abs(power)), breadth + FALL, math.nan


@piece
def examine(
    table: Floats,
    k: int,
    mle: float,
    information: float,
    near: float,
    depth: float,
    segments: Floats,
    s: int,
) -> tuple[float, float, float]:
    """Fill in a segment of panel k, given its START and STOP. Returns what `_trim` does."""
    start, stop, power = segments[s, START], segments[s, STOP], table[k, POWER]
    at_pole = power != 0 and (start == 0 or stop == 0)
    ends = (0.0, 0.0) if at_pole else (start, stop)
    value, curvature = _climb(table, k, mle, information, ends[0], ends[1], segments, s)
    y = segments[s, ANCHOR]
    likelihood = log_likelihood(mle, information, near, (table[k, ORIGIN] - near) + y)
    if power != 0:
        length = start + stop if at_pole else y
        segments[s, PER_LENGTH] = 1.0 / length
        segments[s, JACOBI] = table[k, RULE] if at_pole else 0.0
        value += power * math.log(abs(length) * segments[s, STRETCH] / 2)
    segments[s, LEVEL] = value + likelihood
    segments[s, SLACK] = ROUNDING * (abs(value) + abs(likelihood))
    if at_pole or start == stop:
        return _whole(segments, s, curvature, table[k, TWIST])
    return _trim(segments, s, curvature, table[k, TWIST], depth)
