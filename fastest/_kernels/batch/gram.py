"""Lawson and Hanson's active-set method on the Gram matrix of a few columns.

Squaring the condition is safe because `certify` judges the result by its residual. The columns of
the nodes are followed by those of the free terms, which are always in use and have either sign.
Weights that sum to 1 are had as in `weights.active_set`, with a tail as long as the target.
"""

import math
from typing import NamedTuple

import numpy as np

from fastest._kernels.batch.vectors import add, combine, copy, extremes, inner, multiply, zeros
from fastest._kernels.jit import inlined, lean, piece
from fastest._kernels.weights.certificate import judge
from fastest._types import EPS, Bools, Floats, Ints

_INDEPENDENT = 1e-14  # The least share of a newcomer's square that must lie outside the others.
_NOISE = 8 * EPS  # The rounding error of a unit column's slope, over the target's length.
_STEPS = 10  # For each column. A search that needs more is cycling.
# A result is left to the orthogonal methods if its gap is a greater share of the objective than
# this, or the objective a smaller share of the target's squares than this.
_WIDEST_GAP, _CLOSEST_FIT = 1e-7, 1e-11


class Design(NamedTuple):
    """A matrix in both layouts, padded with zeros, and the known rows of its Gram matrix."""

    columns: Floats
    rows: Floats
    gram: Floats
    known: Bools


class Solver(NamedTuple):
    """Minimises Σ precisions · (target − fitted)² + stiffness · wᵀ penalty w, for one curve.

    The first `size[0]` of `members` are the columns in use, and have `weights`.
    """

    nodes: int
    terms: int
    simplex: bool
    scales: Floats  # Roughly 1 / each node's length, for precisions of at most 1; then zeros.
    target: Floats
    precisions: Floats
    fitted: Floats
    squares: Floats  # One number: those of the last solve's residual
    members: Ints
    weights: Floats
    size: Ints
    every: Ints  # 0, 1, 2, …
    # The members' Gram matrix is L D Lᵀ. `upper` is D Lᵀ, continued over all the columns.
    upper: Floats
    lower: Floats  # −L
    wide: Floats  # Rows of scratch, with an entry for each column,
    long: Floats  # and for each value.


_PRODUCTS, _ONES, _SHIFT, _SIDE, _OPEN, _SLOPES, _INVERSES, _SOLVED, _GOAL, _ZEROS = range(10)
_WEIGHED, _RESIDUAL, _MOVED, _NOTHING = range(4)


@piece
def new_solver(nodes: int, terms: int, simplex: bool, scales: Floats, length: int) -> Solver:
    width = scales.size
    wide, members = zeros(_ZEROS + 1, width), np.empty(width, np.int64)
    every = np.empty(max(width, length), np.int64)
    for j in range(every.size):
        every[j] = j
    for j in range(nodes):
        wide[_ONES, j] = 1.0
    for k in range(terms):
        members[k] = nodes + k
    size = np.empty(1, np.int64)
    size[0] = terms
    rows = zeros(3, length)
    curve = rows[0], rows[1], rows[2], np.zeros(1)
    factor = zeros(width, width), zeros(width, width)
    scratch = wide, zeros(_NOTHING + 1, length)
    return Solver(
        nodes, terms, simplex, scales, *curve, members, np.zeros(width), size, every, *factor,
        *scratch,
    )  # fmt: skip


@lean
def solve(solver: Solver, design: Design, penalty: Floats, stiffness: float, closed: bool) -> float:
    """Start from the present members. Returns the squares of the residual, or NaN.

    If `closed`, no other column may enter, which spares the products with them.
    """
    wide, weighed, members = solver.wide, solver.long[_WEIGHED], solver.members
    multiply(solver.precisions, solver.target, weighed)
    if closed:
        _among_members(solver, design)
    else:
        _correlate(solver, design, weighed, wide[_PRODUCTS])
    total = inner(weighed, solver.target)
    copy(wide[_PRODUCTS], wide[_SIDE])
    if solver.simplex:
        add(wide[_ZEROS], total, wide[_ONES], wide[_SIDE])
        add(wide[_SIDE], -1.0, wide[_PRODUCTS], wide[_SHIFT])
        add(wide[_SIDE], 1.0, wide[_SHIFT], wide[_SHIFT])
    copy(solver.scales, wide[_OPEN])
    for k in range(solver.size[0]):
        wide[_OPEN, members[k]] = 0.0
    factored, warming, noise = 0, True, _NOISE * math.sqrt(total * extremes(solver.precisions)[1])
    for _ in range(_STEPS * solver.scales.size):
        while factored < solver.size[0]:
            if _factor(solver, design, penalty, stiffness, factored):
                factored += 1
            elif factored < solver.terms:
                return math.nan
            else:
                _drop(solver, factored)
        factored = _drop_negative(solver) if warming else _walk(solver)
        if factored < 0:
            factored, warming = solver.size[0], False
            if closed or not _admit(solver, noise):
                return finish(solver, design)
    return math.nan


@lean
def certify(
    solver: Solver, design: Design, penalty: Floats, stiffness: float
) -> tuple[float, float, bool]:
    """The objective, its gap, and whether the result can be relied on."""
    wide, long, members, size = solver.wide, solver.long, solver.members, solver.size[0]
    slopes, squares, weights = wide[_SLOPES], wide[_SHIFT], wide[_GOAL]
    _correlate(solver, design, long[_WEIGHED], slopes)
    objective = solver.squares[0]
    copy(wide[_ZEROS], weights)
    copy(wide[_ZEROS], squares)  # Columns that are not in use get no allowance for rounding.
    for k in range(size):
        weights[members[k]] = solver.weights[k]
        squares[members[k]] = design.gram[members[k], members[k]]
    if stiffness:
        combine(penalty, members, solver.weights, size, wide[_ZEROS], wide[_SIDE])
        add(slopes, stiffness, wide[_SIDE], slopes)
        objective += stiffness * inner(weights, wide[_SIDE])
    gap, proven = judge(
        slopes, squares, wide[_ZEROS], weights[: solver.nodes], objective, 0.0, solver.simplex
    )
    return objective, gap, proven and is_reliable(solver, objective, gap)


@inlined
def is_reliable(solver: Solver, objective: float, gap: float) -> bool:
    return objective > _CLOSEST_FIT * target_squares(solver) and gap <= _WIDEST_GAP * objective


@lean
def slope_along(solver: Solver, columns: Floats) -> float:
    """Half the rate at which the last solve's squares grow, as its columns move along these."""
    long = solver.long
    combine(columns, solver.members, solver.weights, solver.size[0], long[_NOTHING], long[_MOVED])
    return inner(long[_WEIGHED], long[_MOVED])


@inlined
def gram_row(solver: Solver, design: Design, j: int) -> None:
    """Compute it, unless it is known."""
    if not design.known[j]:
        multiply(solver.precisions, design.columns[j], solver.long[_MOVED])
        _correlate(solver, design, solver.long[_MOVED], design.gram[j])
        design.known[j] = True


@inlined
def restart(solver: Solver) -> None:
    solver.size[0] = solver.terms


@inlined
def forget(design: Design) -> None:
    """After its columns or the precisions have changed."""
    for j in range(design.known.size):
        design.known[j] = False


@inlined
def target_squares(solver: Solver) -> float:
    multiply(solver.precisions, solver.target, solver.long[_MOVED])
    return inner(solver.long[_MOVED], solver.target)


@inlined
def _correlate(solver: Solver, design: Design, vector: Floats, out: Floats) -> None:
    combine(design.rows, solver.every, vector, len(design.rows), solver.wide[_ZEROS], out)


@inlined
def _among_members(solver: Solver, design: Design) -> None:
    """Their products with the target and with each other. Their Gram rows pass for known."""
    members, weighed = solver.members, solver.long[_MOVED]
    for k in range(solver.size[0]):
        j = members[k]
        multiply(solver.precisions, design.columns[j], weighed)
        solver.wide[_PRODUCTS, j], design.known[j] = inner(weighed, solver.target), True
        for i in members[: k + 1]:
            design.gram[i, j] = design.gram[j, i] = inner(weighed, design.columns[i])


@inlined
def _factor(solver: Solver, design: Design, penalty: Floats, stiffness: float, k: int) -> bool:
    """Extend the factor to member k. False if that depends on those before it."""
    wide, upper, lower, j = solver.wide, solver.upper, solver.lower, solver.members[k]
    gram_row(solver, design, j)
    row, solved = upper[k], wide[_SIDE, j]
    for i in range(k):
        lower[k, i] = amount = -upper[i, j] * wide[_INVERSES, i]
        solved += amount * wide[_SOLVED, i]
    combine(upper, solver.every, lower[k], k, design.gram[j], row)
    if stiffness:
        add(row, stiffness, penalty[j], row)
    if solver.simplex:
        add(row, -wide[_PRODUCTS, j], wide[_ONES], row)
        add(row, wide[_ONES, j], wide[_SHIFT], row)
    wide[_INVERSES, k], wide[_SOLVED, k] = 1 / row[j], solved
    return row[j] > _INDEPENDENT * design.gram[j, j]


@inlined
def _aim(solver: Solver) -> None:
    """The members' best weights, of either sign."""
    wide, lower, size = solver.wide, solver.lower, solver.size[0]
    for i in range(size - 1, -1, -1):
        weight = wide[_SOLVED, i] * wide[_INVERSES, i]
        for k in range(size - 1, i, -1):
            weight += lower[k, i] * wide[_GOAL, k]
        wide[_GOAL, i] = weight


@inlined
def _drop_negative(solver: Solver) -> int:
    """For a start that need not be feasible. Returns the first place that changed, or −1."""
    _aim(solver)
    wide, first = solver.wide, -1
    for k in range(solver.size[0] - 1, -1, -1):
        solver.weights[k] = wide[_GOAL, k]
        if k >= solver.terms and not wide[_GOAL, k] > 0:
            wide[_OPEN, solver.members[k]], first = solver.scales[solver.members[k]], k
            _drop(solver, k)
    return first


@inlined
def _walk(solver: Solver) -> int:
    """Towards the best weights, until a member reaches 0 and leaves. Returns its place, or −1."""
    _aim(solver)
    wide, weights, step, blocking = solver.wide, solver.weights, 1.0, -1
    for k in range(solver.terms, solver.size[0]):
        if wide[_GOAL, k] <= 0:
            reach = weights[k] / (weights[k] - wide[_GOAL, k]) if weights[k] > 0 else 0.0
            if reach <= step:
                step, blocking = reach, k
    if blocking >= 0 and weights[blocking] > 0:  # A useless newcomer stays out, or it would cycle.
        wide[_OPEN, solver.members[blocking]] = solver.scales[solver.members[blocking]]
    for k in range(solver.size[0]):
        weights[k] = (1 - step) * weights[k] + step * wide[_GOAL, k]
    if blocking >= 0:
        _drop(solver, blocking)
    return blocking


@inlined
def _drop(solver: Solver, place: int) -> None:
    solver.size[0] -= 1
    member, weight = 0, 0.0
    for k in range(solver.size[0], place - 1, -1):  # As a copy, this would call memmove.
        member, solver.members[k] = solver.members[k], member
        weight, solver.weights[k] = solver.weights[k], weight


@inlined
def _admit(solver: Solver, noise: float) -> bool:
    """The column that correlates best with the residual, if any does by more than `noise`."""
    wide, size = solver.wide, solver.size[0]
    for k in range(size):
        wide[_GOAL, k] = -wide[_SOLVED, k] * wide[_INVERSES, k]
    combine(solver.upper, solver.every, wide[_GOAL], size, wide[_SIDE], wide[_SLOPES])
    multiply(wide[_SLOPES], wide[_OPEN], wide[_SLOPES])
    best, score = 0, extremes(wide[_SLOPES])[1]
    if not score > noise:
        return False
    while wide[_SLOPES, best] != score:
        best += 1
    solver.members[size], solver.weights[size], wide[_OPEN, best] = best, 0.0, 0.0
    solver.size[0] += 1
    return True


@inlined
def finish(solver: Solver, design: Design) -> float:
    """The fit that the members' weights make. Returns the squares of its residual."""
    weights, long, size = solver.weights, solver.long, solver.size[0]
    if solver.simplex:
        mass = 0.0
        for k in range(solver.terms, size):
            mass += weights[k]
        for k in range(size):
            weights[k] /= mass
    combine(design.columns, solver.members, weights, size, long[_NOTHING], solver.fitted)
    add(solver.fitted, -1.0, solver.target, long[_RESIDUAL])
    multiply(solver.precisions, long[_RESIDUAL], long[_WEIGHED])
    solver.squares[0] = inner(long[_WEIGHED], long[_RESIDUAL])
    return float(solver.squares[0])
