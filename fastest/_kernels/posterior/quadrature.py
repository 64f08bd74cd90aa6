"""A posterior as a run of weighed parts, each of them an atom or the span of one Gauss rule."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastest._kernels.elementary import exp, fma
from fastest._kernels.jit import inlined, piece, summing
from fastest._kernels.posterior.panels import CEILING_ABOVE, CEILING_BELOW, HIGH, LOW, TERMS
from fastest._kernels.posterior.segments import (
    SEGMENT,
    Segment,
    log_likelihood,
    polynomial_rise,
    power_rise,
    quadratic_rise,
    rise,
)
from fastest._kernels.posterior.survey import is_negligible, nearest, survey
from fastest._types import Floats

NODES = 16
# A part has offsets start ≤ d ≤ stop in its segment, a mass, and masses on either side of it.
PART = np.dtype(
    [("segment", np.int64)] + [(x, float) for x in ("start", "stop", "mass", "below", "above")],
    align=True,
)
TOLERATED_FIT_ERROR = 1e-7
# Depths, in logs below the peak. The first serves a mean and a variance: at it, a nearly normal
# segment is one part, which cannot be cut. The second serves probabilities, the third their tails.
WHOLE, SHALLOW, DEEP = 30.0, 36.0, 770.0


class Workspace(NamedTuple):
    """A prior's Gauss rules, and room for one posterior.

    `rules[0]` holds the nodes and weights of Gauss–Legendre on [0, 1], the last row those of
    Gauss–Hermite, and the rows between those of Gauss–Jacobi rules. The weight functions are
    divided out, so that every rule is applied to the whole density. Under a discrete prior, `stack`
    holds the atoms' weights.
    """

    rules: Floats
    segments: Any
    parts: Any
    stack: Floats
    offsets: Floats
    weights: Floats


class Summary(NamedTuple):
    """A settled posterior. It has no parts if it could not be resolved, near θ = `mean`."""

    parts: int
    mass: float
    mean: float
    var: float
    log_scale: float


def workspace(rules: Floats, panels: int, discrete: bool) -> Workspace:
    count = 4 * panels + 2000
    segments = np.zeros(1, SEGMENT) if discrete else np.empty(count, SEGMENT)
    parts = np.empty(panels if discrete else 2 * count, PART)
    stack = np.empty(panels if discrete else 400)
    return Workspace(rules, segments, parts, stack, np.empty(NODES), np.empty(NODES))


@piece
def settle(table: Floats, mle: float, information: float, depth: float, work: Workspace) -> Summary:
    """Cut a posterior into parts, weigh them, and find its mean and variance."""
    if table[0, LOW] == table[0, HIGH]:
        summary = _weigh_atoms(table, mle, information, work.parts, work.stack)
    else:
        summary = _weigh_segments(table, mle, information, depth, work)
    below = above = 0.0
    if depth != WHOLE:  # A mean needs no running sums.
        for p in range(summary.parts):
            part, opposite = work.parts[p], work.parts[summary.parts - 1 - p]
            part.below, opposite.above = below, above
            below, above = below + part.mass, above + opposite.mass
    return summary


@piece
def _weigh_segments(
    table: Floats, mle: float, information: float, depth: float, work: Workspace
) -> Summary:
    rules, segments, parts, stack, offsets, weights = work
    first, last, heaviest, log_scale = survey(table, mle, information, depth, segments, stack)
    top, count, mass, moment, square = segments[heaviest], 0, 0.0, 0.0, 0.0
    fit_error, worst, worst_at = 0.0, 0.0, mle
    for n in range(first, last):
        s = segments[n]
        shift = (s.base - top.base) + (s.anchor - top.anchor)
        if is_negligible(s.level + s.most + depth, abs(shift) + (s.right - s.left), top.width):
            continue
        if not count + s.parts <= len(parts):
            return Summary(0, 0.0, top.base + top.anchor, 0.0, 0.0)
        bell = s.bell != 0 and depth == WHOLE
        pieces = 1 if bell else int(s.parts)
        b, step = s.left, (s.right - s.left) / pieces
        for j in range(pieces):
            a, b = b, b + step if j + 1 < pieces else s.right
            if bell:
                _apply_rule(s, rules[-1], 0.0, s.bell, offsets, weights)
            else:
                place(s, a, b, work)
            zeroth, first_sum, second_sum = sums(offsets, weights, shift)
            part, count = parts[count], count + 1
            part.segment, part.start, part.stop, part.mass = n, a, b, zeroth
            mass, moment, square = mass + zeroth, moment + first_sum, square + second_sum
            fit_error += zeroth * s.fit_error
            if zeroth * s.fit_error > worst:
                worst, worst_at = zeroth * s.fit_error, s.base + s.anchor + a
    if not (fit_error < TOLERATED_FIT_ERROR * mass < math.inf):
        return Summary(0, 0.0, worst_at, 0.0, 0.0)
    moment /= mass
    var = max(square / mass - moment * moment, 0.0)
    return Summary(count, mass, top.base + (top.anchor + moment), var, log_scale)


@piece
def _weigh_atoms(
    table: Floats, mle: float, information: float, parts: Any, room: Floats
) -> Summary:
    """Every atom whose mass does not underflow. They share one segment, which is all zeros."""
    centre, near = nearest(table, mle)
    if centre + 1 < len(table) and table[centre + 1, LOW] - mle < mle - near:
        near = table[centre + 1, LOW]
    first, last, best, mode = centre + 1, centre + 1, -math.inf, near
    for way in (-1, 1):
        k = centre if way < 0 else centre + 1
        while 0 <= k < len(table):
            x = table[k, LOW]
            level = log_likelihood(mle, information, near, x - near)
            if level + table[k, CEILING_ABOVE if way > 0 else CEILING_BELOW] < best - DEEP:
                break
            level = room[k] = level + table[k, TERMS]
            if level > best:
                best, mode = level, x
            k += way
        first, last = (k + 1, last) if way < 0 else (first, k)
    atoms, weights = table[first:last], room[first:last]
    for k in range(weights.size):
        weights[k] = exp(weights[k] - best)
    count, mass, moment, square = 0, 0.0, 0.0, 0.0
    for k in range(weights.size):
        part, x, weight = parts[count], atoms[k, LOW], weights[k]
        part.segment, part.start, part.stop, part.mass = 0, x, x, weight
        count += weight > 0
        mass, moment = mass + weight, moment + weight * (x - mode)
        square += weight * (x - mode) * (x - mode)
    moment /= mass
    return Summary(count, mass, mode + moment, max(square / mass - moment * moment, 0.0), best)


@inlined
def place(s: Segment, a: float, b: float, work: Workspace) -> int:
    """Put a rule for the density over the offsets a ≤ d ≤ b into the workspace, and say which."""
    rule = s.jacobi if a == 0 or b == 0 else 0
    start, length = (b, a - b) if rule and b == 0 else (a, b - a)
    _apply_rule(s, work.rules[rule], start, length, work.offsets, work.weights)
    return rule


@piece
def _apply_rule(
    s: Segment, rule: Floats, start: float, length: float, offsets: Floats, weights: Floats
) -> None:
    level = s.level
    for j in range(offsets.size):
        offsets[j] = fma(length, rule[0, j], start)
    if s.third_bound:
        for j in range(offsets.size):
            weights[j] = level + polynomial_rise(s, offsets[j])
    else:
        for j in range(offsets.size):
            weights[j] = level + quadratic_rise(s, offsets[j])
    if s.power != 0:
        for j in range(offsets.size):
            weights[j] += power_rise(s, offsets[j])
    for j in range(offsets.size):
        weights[j] = exp(weights[j]) * (abs(length) * rule[1, j])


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
def density(s: Segment, d: float) -> float:
    return math.exp(s.level + rise(s, d))
