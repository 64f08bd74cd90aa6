"""Where a posterior's mass lies: branch and bound over the prior's panels.

The result is a run of segments, in order. Each holds the log posterior as LEVEL + rise(d), with d
the offset from an anchor near its summit. Offsets keep their precision when the posterior is
narrower than the spacing of floats, and `rise` has no large terms left to cancel.
"""

import math

import numpy as np

from fastest._kernels.elementary import fma, log
from fastest._kernels.instructions import as_bits
from fastest._kernels.jit import inlined, piece
from fastest._kernels.posterior.panels import (
    CEILING,
    CEILING_ABOVE,
    CEILING_BELOW,
    DEGREE,
    HIGH,
    LOW,
    ORIGIN,
    POWER,
    RULE,
    TERMS,
    TWIST,
    locate,
    stretch,
)
from fastest._types import Floats

# Columns of a segment. It covers START ≤ y ≤ STOP, for y = θ − BASE, and its mass lies at offsets
# LEFT ≤ d ≤ RIGHT from y = ANCHOR, to be cut into PARTS. SLACK bounds the rounding in LEVEL,
# and the log of the mass is near LEVEL + BREADTH and below LEVEL + MOST. WIDTH is the summit's.
PANEL, BASE, START, STOP, ANCHOR, LEFT, RIGHT, PARTS, LEVEL, SLACK = range(10)
BREADTH, MOST, WIDTH = range(10, 13)
# rise(d) = SLOPE·d + d²·quotient(T + STRETCH·d) + EXPONENT·log(PER_LENGTH·(ANCHOR + d))
SLOPE, T, STRETCH, EXPONENT, PER_LENGTH, JACOBI, QUOTIENT = range(13, 20)
SEGMENT_COLUMNS = QUOTIENT + DEGREE - 1

# What one 16-point Gauss rule integrates to 1e-11: a width in standard deviations, a fall in the
# logarithm, and a width in distances from a pole.
SPAN, FALL, POLE_SPAN = 6.0, 32.0, 4.0
ROUNDING = 1e-12


@inlined
def smooth_rise(segments: Floats, s: int, d: float) -> float:
    t = fma(d, segments[s, STRETCH], segments[s, T])
    quotient = segments[s, QUOTIENT + DEGREE - 2]
    for j in range(DEGREE - 2):
        quotient = fma(quotient, t, segments[s, QUOTIENT + DEGREE - 3 - j])
    return d * fma(d, quotient, segments[s, SLOPE])


@inlined
def power_rise(segments: Floats, s: int, d: float) -> float:
    return segments[s, EXPONENT] * log((segments[s, ANCHOR] + d) * segments[s, PER_LENGTH])


@piece
def rise(segments: Floats, s: int, d: float) -> float:
    smooth = smooth_rise(segments, s, d)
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
    return log_share < 0 and log_share + 2.0 * _rough_log(1.0 + reach / width) < 0


@inlined
def _rough_log(x: float) -> float:
    """log(x) to within 0.06, read from its bits."""
    return float(np.int64(as_bits(x))) * (math.log(2) / 2**52) - 1023 * math.log(2)


@inlined
def nearest(table: Floats, mle: float) -> tuple[int, float]:
    """A panel next to the MLE, and its closest point."""
    k = locate(table, mle)
    return k, min(max(mle, table[k, LOW]), table[k, HIGH])


@inlined
def _expand(
    table: Floats, k: int, mle: float, information: float, y: float, segments: Floats, s: int
) -> tuple[float, float]:
    """Anchor a segment at y. Returns the polynomial there, and the curvature without the power."""
    scale, base = stretch(table, k), table[k, ORIGIN]
    t = fma(y - (table[k, LOW] - base), scale, -1.0)
    value, slope, bend = table[k, TERMS + DEGREE], 0.0, 0.0
    for j in range(DEGREE):  # Two synthetic divisions by (· − t).
        if j > 0:
            segments[s, QUOTIENT + DEGREE - 1 - j] = slope * scale * scale
        bend = fma(bend, t, slope)
        slope = fma(slope, t, value)
        value = fma(value, t, table[k, TERMS + DEGREE - 1 - j])
    segments[s, QUOTIENT] -= 0.5 * information
    segments[s, SLOPE] = fma(slope, scale, -information * (y - (mle - base)))
    segments[s, PANEL], segments[s, BASE], segments[s, ANCHOR] = k, base, y
    segments[s, T], segments[s, STRETCH] = t, scale
    segments[s, EXPONENT], segments[s, JACOBI] = table[k, POWER], 0.0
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
        excess = -power * _rough_log(abs(y) / min(abs(start), abs(stop)))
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
    density = max(density, sharpness / SPAN, (abs(slope) + 0.75 * bend * radius) / FALL)
    parts = max(np.ceil(length * density), 1.0)
    width = 1.0 / max(abs(slope), sharpness, 1.0 / length)
    segments[s, LEFT], segments[s, RIGHT], segments[s, PARTS] = left, right, parts
    segments[s, BREADTH] = _rough_log(width)
    most = excess + segments[s, BREADTH] + _rough_log(length / width)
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
    breadth = _rough_log((stop - start) / (1.0 + power))
    change = smooth_rise(segments, s, start + stop)
    segments[s, BREADTH] = breadth + min(change, 0.0)
    return (stop - start) / (1.0 + abs(power)), breadth + FALL, math.nan


@piece
def _examine(
    table: Floats,
    k: int,
    mle: float,
    information: float,
    near: float,
    depth: float,
    segments: Floats,
    s: int,
) -> tuple[float, float, float]:
    """Fill in a segment of panel k, given its START and STOP. Returns as `_trim` does."""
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


@inlined
def _heaviest(segments: Floats, first: int, last: int) -> tuple[int, float]:
    heaviest, top = first, -math.inf
    for s in range(first, last):
        if segments[s, LEVEL] + segments[s, BREADTH] > top:
            heaviest, top = s, segments[s, LEVEL] + segments[s, BREADTH]
    return heaviest, top


@piece
def _mend(segments: Floats, s: int, end: int, way: int) -> None:
    """From s to `end`, close the steps between segments that only rounding has made.

    They matter when prior and likelihood conflict, so that a level is a sum of huge terms.
    """
    near_end, far_end = (START, STOP) if way > 0 else (STOP, START)
    while s != end:
        s += way
        slack = segments[s, SLACK] + segments[s - way, SLACK]
        here, there = segments[s, near_end], segments[s - way, far_end]
        if slack > 1e-10 and segments[s, BASE] + here == segments[s - way, BASE] + there:
            level = segments[s - way, LEVEL] - rise(segments, s, here - segments[s, ANCHOR])
            level += rise(segments, s - way, there - segments[s - way, ANCHOR])
            if abs(level - segments[s, LEVEL]) <= slack:
                segments[s, LEVEL] = level


@piece
def survey(
    table: Floats, mle: float, information: float, depth: float, segments: Floats, stack: Floats
) -> tuple[int, int, int, float]:
    """Find all but about exp(−depth) of the mass and of the variance.

    Returns the rows first ≤ s < last that were filled, the heaviest row, and what was subtracted
    from every level to make the mass about 1. There are no rows if the workspace was too small.
    """
    centre, near = nearest(table, mle)
    first = last = segments.shape[0] // 2
    # The best summit so far: a floor under its log mass, its width, its place.
    best, best_width, best_at = -math.inf, 1.0, near
    for way in (1, -1):
        for k in range(centre, table.shape[0], 1) if way > 0 else range(centre - 1, -1, -1):
            low, high, base = table[k, LOW], table[k, HIGH], table[k, ORIGIN]
            if k != centre:
                margin = log_likelihood(mle, information, near, (low if way > 0 else high) - near)
                margin += ROUNDING * abs(margin) + depth - best
                beyond = table[k, CEILING_ABOVE if way > 0 else CEILING_BELOW]
                reach = abs((table[-1, HIGH] if way > 0 else table[0, LOW]) - best_at)
                if is_negligible(margin + beyond, reach + abs(best_at - near), best_width):
                    break
                reach = max(high - best_at, best_at - low)
                if is_negligible(margin + table[k, CEILING], reach, best_width):
                    continue
            stack[0, 0], stack[0, 1], pending = low - base, high - base, 1
            while pending:
                pending -= 1
                s = last if way > 0 else first - 1
                if not (0 <= s < segments.shape[0] and pending + 2 <= stack.shape[0]):
                    return 0, 0, 0, 0.0
                start = segments[s, START] = stack[pending, 0]
                stop = segments[s, STOP] = stack[pending, 1]
                width, most, cut = _examine(table, k, mle, information, near, depth, segments, s)
                segments[s, WIDTH], segments[s, MOST] = width, most
                least = segments[s, LEVEL] + segments[s, BREADTH] - segments[s, SLACK]
                margin = segments[s, LEVEL] + most + segments[s, SLACK] + depth - best
                at = base + segments[s, ANCHOR]
                reach = abs(at - best_at) + (segments[s, RIGHT] - segments[s, LEFT])
                if least > best:
                    best, best_width, best_at = least, width, at
                elif is_negligible(margin, reach, best_width):
                    continue
                if math.isnan(cut):
                    first, last = (first, last + 1) if way > 0 else (first - 1, last)
                else:  # The half that is nearer comes next, which keeps the segments in order.
                    lower, upper = (pending + 1, pending) if way > 0 else (pending, pending + 1)
                    stack[lower, 0], stack[lower, 1] = start, cut
                    stack[upper, 0], stack[upper, 1] = cut, stop
                    pending += 2
    if first == last:
        return 0, 0, 0, 0.0
    # Twice, because the first subtraction may be of a number too large to be exact.
    heaviest, offset = _heaviest(segments, first, last)
    for s in range(first, last):
        segments[s, LEVEL] -= offset
    _mend(segments, heaviest, first, -1)
    _mend(segments, heaviest, last - 1, 1)
    heaviest, top = _heaviest(segments, first, last)
    for s in range(first, last):
        segments[s, LEVEL] -= top
    return first, last, heaviest, offset + top
