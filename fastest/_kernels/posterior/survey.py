"""Where a posterior's mass lies: branch and bound over the prior's panels."""

import math

from fastest._kernels.jit import inlined, piece
from fastest._kernels.posterior.bounds import examine
from fastest._kernels.posterior.panels import (
    CEILING,
    CEILING_ABOVE,
    CEILING_BELOW,
    HIGH,
    LOW,
    ORIGIN,
    POWER,
    SWING,
)
from fastest._kernels.posterior.segments import (
    ANCHOR,
    BASE,
    BREADTH,
    LEFT,
    LEVEL,
    MOST,
    RIGHT,
    ROUNDING,
    SLACK,
    START,
    STOP,
    WIDTH,
    is_negligible,
    log_likelihood,
    nearest,
    rise,
    rough_log,
)
from fastest._types import Floats


@inlined
def _clear_of_pole(
    table: Floats, k: int, mle: float, information: float, depth: float
) -> tuple[float, float]:
    """A panel's range in y, less the end at its pole if the likelihood alone rules that out."""
    power, base = table[k, POWER], table[k, ORIGIN]
    start, stop, y = table[k, LOW] - base, table[k, HIGH] - base, mle - base
    if power != 0 and start < y < stop:
        square = information * y * y
        needed = depth + table[k, SWING] + 1.5 * rough_log(square) - rough_log(1.0 + min(power, 0))
        if square > 2.0 * depth and 0.5 * (7 / 8) ** 2 * square > needed:
            return (y / 8, stop) if start == 0 else (start, y / 8)
    return start, stop


@inlined
def _heaviest(segments: Floats, first: int, last: int) -> tuple[int, float]:
    heaviest, top = first, -math.inf
    for s in range(first, last):
        if segments[s, LEVEL] + segments[s, BREADTH] > top:
            heaviest, top = s, segments[s, LEVEL] + segments[s, BREADTH]
    return heaviest, top


@piece
def _mend(segments: Floats, s: int, end: int) -> None:
    """From s to `end`, close the steps between segments that only rounding has made.

    They matter when prior and likelihood conflict, so that a level is a sum of huge terms.
    """
    way = 1 if end > s else -1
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
            stack[0, 0], stack[0, 1] = _clear_of_pole(table, k, mle, information, depth)
            pending = 1
            while pending:
                pending -= 1
                s = last if way > 0 else first - 1
                if not (0 <= s < segments.shape[0] and pending + 2 <= stack.shape[0]):
                    return 0, 0, 0, 0.0
                start = segments[s, START] = stack[pending, 0]
                stop = segments[s, STOP] = stack[pending, 1]
                width, most, cut = examine(table, k, mle, information, near, depth, segments, s)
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
    for end in (first, last - 1):
        _mend(segments, heaviest, end)
    heaviest, top = _heaviest(segments, first, last)
    for s in range(first, last):
        segments[s, LEVEL] -= top
    return first, last, heaviest, offset + top
