"""Where a posterior's mass lies: branch and bound over the prior's panels."""

import math

from fastest._kernels.jit import inlined, piece
from fastest._kernels.posterior.panels import (
    CEILING,
    CEILING_ABOVE,
    CEILING_BELOW,
    HIGH,
    LOW,
    ORIGIN,
    POWER,
    RANGE_BOUND,
    locate,
)
from fastest._kernels.posterior.segments import (
    ROUNDING,
    Segment,
    examine,
    log_likelihood,
    rise,
    rough_log,
)
from fastest._types import Floats

_LEAST_SLACK = 1e-10  # In the log density: a smaller step between segments does no harm.


@piece
def survey(
    table: Floats, mle: float, information: float, depth: float, segments: Segment, stack: Floats
) -> tuple[int, int, int, float]:
    """Find all but about exp(−depth) of the mass and of the variance.

    Returns the segments first ≤ n < last that were filled, the heaviest, and what was subtracted
    from every level to make the mass about 1. There are none if the workspace was too small.
    """
    centre, near = nearest(table, mle)
    first = last = len(segments) // 2
    # The best peak so far: a floor under its log mass, its width, its place.
    best, best_width, best_at = -math.inf, 1.0, near
    for way in (1, -1):
        for k in range(centre, len(table), 1) if way > 0 else range(centre - 1, -1, -1):
            panel = table[k]
            low, high = panel[LOW], panel[HIGH]
            if k != centre:
                margin = log_likelihood(mle, information, near, (low if way > 0 else high) - near)
                margin += ROUNDING * abs(margin) + depth - best
                beyond = panel[CEILING_ABOVE if way > 0 else CEILING_BELOW]
                reach = abs((table[-1, HIGH] if way > 0 else table[0, LOW]) - best_at)
                if is_negligible(margin + beyond, reach + abs(best_at - near), best_width):
                    break
                reach = max(high - best_at, best_at - low)
                if is_negligible(margin + panel[CEILING], reach, best_width):
                    continue
            # The stack holds the far ends of what is left of the panel, the nearest on top.
            start, stop = _clear_of_pole(panel, mle, information, depth)
            edge, stack[0], pending = (start, stop, 1) if way > 0 else (stop, start, 1)
            while pending:
                n = last if way > 0 else first - 1
                if not (0 <= n < len(segments) and pending < len(stack)):
                    return 0, 0, 0, 0.0
                s, far = segments[n], stack[pending - 1]
                s.start, s.stop = min(edge, far), max(edge, far)
                cut, wanted = examine(s, panel, mle, information, near, depth), True
                least, at = s.level + s.breadth - s.slack, s.base + s.anchor
                if least > best:
                    best, best_width, best_at = least, s.width, at
                else:
                    margin = s.level + s.most + s.slack + depth - best
                    reach = abs(at - best_at) + (s.right - s.left)
                    wanted = not is_negligible(margin, reach, best_width)
                if wanted and not math.isnan(cut):
                    stack[pending], pending = cut, pending + 1
                    continue
                edge, pending = far, pending - 1
                if wanted:
                    first, last = min(first, n), max(last, n + 1)
    if first == last:
        return 0, 0, 0, 0.0
    # Twice, because the first subtraction may be of a number too large to be exact.
    heaviest, offset = _normalise(segments, first, last)
    for end in (first, last - 1):
        _mend(segments, heaviest, end)
    heaviest, rest = _normalise(segments, first, last)
    return first, last, heaviest, offset + rest


@inlined
def nearest(table: Floats, mle: float) -> tuple[int, float]:
    """A panel next to the MLE, and its closest point."""
    k = locate(table, mle)
    return k, min(max(mle, table[k, LOW]), table[k, HIGH])


@inlined
def is_negligible(log_share: float, reach: float, width: float) -> bool:
    """Whether a share of the mass, up to `reach` from a peak of this width, is less than 1.

    It must stay so in the variance too, where it counts (reach/width)² times.
    """
    return log_share < 0 and log_share + 2.0 * rough_log(1.0 + reach / width) < 0


@inlined
def _clear_of_pole(
    panel: Floats, mle: float, information: float, depth: float
) -> tuple[float, float]:
    """A panel's range in y, less the end at its pole if the likelihood alone rules that out."""
    power, base = panel[POWER], panel[ORIGIN]
    start, stop, y = panel[LOW] - base, panel[HIGH] - base, mle - base
    if power != 0 and start < y < stop:
        square = information * y * y
        needed = (
            depth + panel[RANGE_BOUND] + 1.5 * rough_log(square) - rough_log(1.0 + min(power, 0.0))
        )
        if square > 2.0 * depth and 0.5 * (7 / 8) ** 2 * square > needed:
            return (y / 8, stop) if start == 0 else (start, y / 8)
    return start, stop


@piece
def _normalise(segments: Segment, first: int, last: int) -> tuple[int, float]:
    """Subtract the heaviest segment's log mass from every level. Returns it and that number."""
    heaviest, top = first, -math.inf
    for n in range(first, last):
        if segments[n].level + segments[n].breadth > top:
            heaviest, top = n, segments[n].level + segments[n].breadth
    for n in range(first, last):
        segments[n].level -= top
    return heaviest, top


@piece
def _mend(segments: Segment, start: int, end: int) -> None:
    """From `start` to `end`, close the steps between segments that only rounding has made.

    They matter when prior and likelihood conflict, so that a level is a sum of huge terms.
    """
    way = 1 if end > start else -1
    for n in range(start, end, way):
        done, s = segments[n], segments[n + way]
        here, there = (s.start, done.stop) if way > 0 else (s.stop, done.start)
        if s.slack + done.slack > _LEAST_SLACK and s.base + here == done.base + there:
            level = done.level - rise(s, here - s.anchor) + rise(done, there - done.anchor)
            if abs(level - s.level) <= s.slack + done.slack:
                s.level = level
