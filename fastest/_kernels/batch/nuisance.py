"""One nuisance parameter, from columns at a lattice of its values. Places count the cells."""

import math
from typing import NamedTuple

import numpy as np

from fastest._kernels.batch.adaptive import Slider
from fastest._kernels.batch.curve import Curve, settle
from fastest._kernels.batch.density import Smoother, move_smoother
from fastest._kernels.batch.gram import Design, Solver, forget, slope_along, solve
from fastest._kernels.batch.vectors import combine, zeros
from fastest._kernels.jit import inlined, lean, piece
from fastest._types import Bools, Floats, Ints

ORDER = 6  # Points of the polynomials between the lattice's.
_LOW = 0.5  # A first cell may hide a better objective if its own is within this share of the least.
_LOWER = 3.0  # That share falls by this factor as cells are halved, and a parabola's sag by 4.
_STEPS = 30
# A step may reach one cell, or this many times the last. One below this share of a cell ends it.
_GROWTH, _LEAST_STEP = 4.0, 1e-6
# The share of the objective that is not worth another step. A penalty itself follows the fit.
_SETTLED, _SETTLED_IF_SMOOTH = 1e-8, 1e-6


class Tables(NamedTuple):
    """A `Design` for each place, under the shared precisions. Without a parameter there is one."""

    columns: Floats
    rows: Floats
    grams: Floats
    known: Bools  # All True


class Lattice(NamedTuple):
    columns: Floats  # The tables, with a flat row for each place
    rows: Floats
    errors: Floats  # Of the polynomials, for each place and column
    stride: int  # Of the first scan; a power of 2.


class Profile(NamedTuple):
    """A curve's objectives at the lattice's places, and its flat design between them."""

    lattice: Lattice
    objectives: Floats
    least: Floats  # One number
    stencil: Ints
    factors: Floats  # Of the stencil's places, for a value and for its derivative
    columns: Floats
    rows: Floats
    zeros: Floats


@piece
def new_profile(lattice: Lattice, columns: Floats, rows: Floats) -> Profile:
    count, stencil = len(lattice.errors), np.zeros(ORDER, np.int64)
    scan = np.zeros(count), np.zeros(1)
    return Profile(
        lattice, *scan, stencil, np.zeros((2, ORDER)), columns, rows, zeros(1, columns.size)[0]
    )


@inlined
def solve_at(tables: Tables, place: int, curve: Curve, solver: Solver, own: Design) -> float:
    """The least squares without a penalty. It uses up `own`'s Gram matrix."""
    forget(own)
    gram, known = (own.gram, own.known) if curve.own[0] else (tables.grams[place], tables.known)
    return solve(
        solver, Design(tables.columns[place], tables.rows[place], gram, known), gram, 0.0, False
    )


@lean
def scan(
    profile: Profile, tables: Tables, curve: Curve, solver: Solver, own: Design
) -> tuple[float, float]:
    """The best place, and half the curvature there over the objective, or 0 if that is unknown.

    Cells are halved wherever the objective is low.
    """
    objectives, stride, last = profile.objectives, profile.lattice.stride, len(tables.columns) - 1
    for place in range(last + 1):
        objectives[place] = math.nan
    best = 0
    for place in range(0, last + 1, stride):
        objectives[place] = solve_at(tables, place, curve, solver, own)
        best = best if objectives[best] <= objectives[place] else place
    low = _LOW
    while stride > 1:
        limit = objectives[best] * (1 + low)
        for left in range(0, last, stride):
            right, middle = left + stride, left + stride // 2
            if objectives[left] <= limit or objectives[right] <= limit:
                objectives[middle] = solve_at(tables, middle, curve, solver, own)
                best = best if not objectives[middle] < objectives[best] else middle
        stride, low = stride // 2, low / _LOWER
    profile.least[0] = objectives[best]
    if 0 < best < last:
        before, after = objectives[best - 1], objectives[best + 1]
        curvature = before + after - 2 * objectives[best]
        if curvature > 0:
            return best + (before - after) / (2 * curvature), curvature / 2 / objectives[best]
    return float(best), 0.0


@lean
def descend(
    profile: Profile,
    tables: Tables,
    start: tuple[float, float],
    curve: Curve,
    solver: Solver,
    own: Design,
    smoother: Smoother | None,
    slider: Slider | None,
) -> float:
    """Fit the curve where the objective's slope vanishes, by secants. Returns that place, or NaN.

    The weights are optimal, so only the columns' own change enters the slope.
    """
    (place, bend), last = start, len(tables.columns) - 1.0
    low, high, previous, previous_slope = -math.inf, math.inf, math.nan, math.nan
    settled = _SETTLED if smoother is None else _SETTLED_IF_SMOOTH
    if math.isnan(place):
        return math.nan
    for _ in range(_STEPS):
        _interpolate(profile, place)
        forget(own)
        if smoother is not None:
            move_smoother(smoother, place)
        if not settle(curve, solver, own, own, smoother, slider):
            return math.nan
        slope = 0.0
        for k in range(ORDER):
            slope += profile.factors[1, k] * slope_along(solver, tables.columns[profile.stencil[k]])
        low, high = (place, high) if slope < 0 else (low, place)
        curvature, reach = bend * solver.squares[0], 1.0
        if not math.isnan(previous):
            curvature = (slope - previous_slope) / (place - previous)
            reach = max(_GROWTH * abs(place - previous), reach)
        step = -math.copysign(min(abs(slope) / curvature, reach) if curvature > 0 else reach, slope)
        goal = place + step if low < place + step < high else (low + high) / 2
        goal = min(max(goal, 0.0), last)
        gain = abs(slope * (goal - place))
        if gain <= settled * solver.squares[0] or abs(goal - place) < _LEAST_STEP:
            return place
        previous, previous_slope, place = place, slope, goal
    return math.nan


@lean
def rise_near(profile: Profile, place: int) -> float:
    """By what share the scan exceeds its least objective, at the first places on both sides."""
    objectives, stride = profile.objectives, profile.lattice.stride
    left = min(place - place % stride, len(objectives) - 1 - stride)
    return float(min(objectives[left], objectives[left + stride]) / profile.least[0] - 1)


@lean
def error_at(profile: Profile, place: float, solver: Solver) -> float:
    """A bound on the length of the error that the polynomials make in the fit."""
    error = 0.0
    for k in range(solver.terms, solver.size[0]):
        error += abs(solver.weights[k]) * profile.lattice.errors[round(place), solver.members[k]]
    return error


@lean
def _interpolate(profile: Profile, place: float) -> None:
    lattice, stencil, factors = profile.lattice, profile.stencil, profile.factors
    first = min(max(int(place) + 1 - ORDER // 2, 0), len(lattice.errors) - ORDER)
    for k in range(ORDER):
        value, slope = 1.0, 0.0
        for other in range(ORDER):
            if other != k:
                distance, inverse = place - first - other, 1 / (k - other)
                value, slope = value * distance * inverse, (slope * distance + value) * inverse
        stencil[k], factors[0, k], factors[1, k] = first + k, value, slope
    combine(lattice.columns, stencil, factors[0], ORDER, profile.zeros, profile.columns)
    combine(lattice.rows, stencil, factors[0], ORDER, profile.zeros, profile.rows)
