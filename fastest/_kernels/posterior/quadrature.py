"""Gauss rules over a posterior's segments.

`rules[0]` holds the nodes and weights of Gauss–Legendre on [0, 1], the last row those of
Gauss–Hermite, and the rows between those of Gauss–Jacobi rules. The weight functions are divided
out, so that every rule is applied to the whole density.
"""

import math
from typing import NamedTuple

import numpy as np

from fastest._kernels.elementary import exp, fma
from fastest._kernels.jit import inlined, piece, summing
from fastest._kernels.posterior.panels import DOUBT
from fastest._kernels.posterior.segments import (
    ANCHOR,
    BASE,
    BELL,
    CUBIC,
    EXPONENT,
    JACOBI,
    LEFT,
    LEVEL,
    MOST,
    PANEL,
    PARTS,
    POLE_SPAN,
    RIGHT,
    SEGMENT_COLUMNS,
    STRETCH,
    WIDTH,
    cubic_rise,
    is_negligible,
    power_rise,
    quadratic_rise,
    rise,
)
from fastest._kernels.posterior.survey import survey
from fastest._types import Floats

NODES = 16
# Columns of a part, which one rule integrates: offsets in its segment, its mass, and the masses on
# either side of it.
SEGMENT, FROM, TO, MASS, BELOW, ABOVE = range(6)
TOLERATED_DOUBT = 1e-7
# Depths, in logs below the summit. The first serves a mean and a variance: at it, a BELL segment is
# one part, which cannot be cut. The second serves probabilities, and the third their tails.
WHOLE, SHALLOW, DEEP = 30.0, 36.0, 770.0


class Workspace(NamedTuple):
    segments: Floats
    stack: Floats
    parts: Floats
    offsets: Floats
    weights: Floats


class Summary(NamedTuple):
    """A settled posterior. It has no parts if it could not be resolved, near θ = `mean`."""

    parts: int
    mass: float
    mean: float
    var: float
    log_scale: float


def workspace(panels: int) -> Workspace:
    rows = 4 * panels + 2000
    return Workspace(
        np.empty((rows, SEGMENT_COLUMNS)),
        np.empty((400, 2)),
        np.empty((2 * rows, ABOVE + 1)),
        np.empty(NODES),
        np.empty(NODES),
    )


@inlined
def place(
    segments: Floats, s: int, rules: Floats, a: float, b: float, offsets: Floats, weights: Floats
) -> None:
    """A rule for the density over the offsets a ≤ d ≤ b of a segment."""
    rule = int(segments[s, JACOBI]) if a == 0 or b == 0 else 0
    start, length = (b, a - b) if rule and b == 0 else (a, b - a)
    apply_rule(segments, s, rules, rule, start, length, offsets, weights)


@piece
def apply_rule(
    segments: Floats,
    s: int,
    rules: Floats,
    rule: int,
    start: float,
    length: float,
    offsets: Floats,
    weights: Floats,
) -> None:
    size, level = abs(length) if segments[s, STRETCH] else 1.0, segments[s, LEVEL]
    for j in range(offsets.size):
        offsets[j] = fma(length, rules[rule, 0, j], start)
    if segments[s, CUBIC]:
        for j in range(offsets.size):
            weights[j] = level + cubic_rise(segments, s, offsets[j])
    else:
        for j in range(offsets.size):
            weights[j] = level + quadratic_rise(segments, s, offsets[j])
    if segments[s, EXPONENT] != 0:
        for j in range(offsets.size):
            weights[j] += power_rise(segments, s, offsets[j])
    for j in range(offsets.size):
        weights[j] = exp(weights[j]) * (size * rules[rule, 1, j])


@summing
def sums(offsets: Floats, weights: Floats, shift: float) -> tuple[float, float, float]:
    """Σ w, Σ w x and Σ w x², for x = shift + offset."""
    zeroth = first = second = 0.0
    for j in range(offsets.size):
        x = shift + offsets[j]
        zeroth += weights[j]
        first += weights[j] * x
        second += weights[j] * x * x
    return zeroth, first, second


@inlined
def density(segments: Floats, s: int, d: float) -> float:
    return math.exp(segments[s, LEVEL] + rise(segments, s, d))


@inlined
def stride(segments: Floats, s: int, a: float, b: float) -> float:
    """How far from a towards b one rule reaches, for a and b within one part."""
    if segments[s, JACOBI] == 0 or a == 0 or b == 0:
        return b
    return min(b, a * (1 + POLE_SPAN) if a > 0 else a / (1 + POLE_SPAN))


@piece
def settle(
    table: Floats, rules: Floats, mle: float, information: float, depth: float, work: Workspace
) -> Summary:
    """Cut a posterior into parts, weigh them, and find its mean and variance."""
    segments, stack, parts, offsets, weights = work
    first, last, heaviest, log_scale = survey(table, mle, information, depth, segments, stack)
    if first == last:
        return Summary(0, 0.0, mle, 0.0, 0.0)
    base, anchor = segments[heaviest, BASE], segments[heaviest, ANCHOR]
    count, mass, moment, square, doubt = 0, 0.0, 0.0, 0.0, 0.0
    worst, worst_at = 0.0, mle
    for s in range(first, last):
        shift = (segments[s, BASE] - base) + (segments[s, ANCHOR] - anchor)
        b, right, remaining = segments[s, LEFT], segments[s, RIGHT], int(segments[s, PARTS])
        margin = segments[s, LEVEL] + segments[s, MOST] + depth
        if is_negligible(margin, abs(shift) + (right - b), segments[heaviest, WIDTH]):
            continue
        if not count + segments[s, PARTS] <= parts.shape[0]:
            return Summary(0, 0.0, base + anchor, 0.0, 0.0)
        bell = segments[s, BELL] if depth == WHOLE else 0.0
        remaining = 1 if bell else remaining
        step = (right - b) / remaining
        while remaining:
            remaining -= 1
            a, b = b, b + step if remaining else right
            if bell:
                apply_rule(segments, s, rules, rules.shape[0] - 1, 0.0, bell, offsets, weights)
            else:
                place(segments, s, rules, a, b, offsets, weights)
            zeroth, first_sum, second_sum = sums(offsets, weights, shift)
            parts[count, SEGMENT], parts[count, FROM], parts[count, TO] = s, a, b
            parts[count, MASS], parts[count, BELOW] = zeroth, mass
            count += 1
            mass, moment, square = mass + zeroth, moment + first_sum, square + second_sum
            doubted = zeroth * table[int(segments[s, PANEL]), DOUBT]
            doubt += doubted
            if doubted > worst:
                worst, worst_at = doubted, segments[s, BASE] + segments[s, ANCHOR] + a
    if not (doubt < TOLERATED_DOUBT * mass < math.inf):
        return Summary(0, 0.0, worst_at, 0.0, 0.0)
    above = 0.0
    for p in range(count - 1, -1, -1):
        parts[p, ABOVE] = above
        above += parts[p, MASS]
    moment /= mass
    var = max(square / mass - moment * moment, 0.0)
    return Summary(count, mass, base + (anchor + moment), var, log_scale)
