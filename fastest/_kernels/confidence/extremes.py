"""Many bounds on one table of columns."""

import math
from typing import NamedTuple

from fastest._kernels.confidence.lattice import find_minima
from fastest._kernels.confidence.walk import (
    LEVEL,
    MASS,
    RADIUS,
    ROUNDING,
    Walk,
    admit,
    load,
    relevel,
    settle,
)
from fastest._kernels.jit import lean_kernel, piece
from fastest._kernels.products import dot, subtract
from fastest._kernels.weights.basis import append
from fastest._types import Floats, Ints

_TAIL = 32.0  # In radii. As in the weight solver, any length turns Σ w = 1 into a free sum.
_PASSES = 1000  # Over all columns. Only a cycle that rounding causes takes so many.
_PATIENCE = 3  # Passes without progress, after which the rest is rounding error.
_LEAST_MASS = 1e-200  # Keeps a quotient by Σ w finite.

EXTRA_COST, EXTRA_WEIGHT, EXTRA_COLUMN = 0, 1, 2


class Jobs(NamedTuple):
    """One bound each. A job's own extra columns are those from `firsts[k]` to `firsts[k + 1]`."""

    balls: Floats  # Each a centre, and then the radius.
    functions: Ints  # The row of the costs.
    discounts: Floats  # Off a cost, for each unit of its column's length.
    firsts: Ints
    extras: Floats  # Each a cost, a weight for a warm start, and a column.


class Answers(NamedTuple):
    """For each job, a column's Lagrangian is its cost + multipliers · (column, 1).

    The members' Lagrangians equal the level, which is their mean cost. A level of NaN says that no
    mixture is in the ball; costs then count as 0, and so do the members' Lagrangians. Places count
    from the lattice's start, and end at a negative one.
    """

    levels: Floats  # Also read, for a warm start.
    masses: Floats  # Σ w, but never 0.
    multipliers: Floats
    members: Ints
    weights: Floats
    minima: Ints  # Of the Lagrangian, where it may pass below the level between the points.


@lean_kernel
def least_means(
    walk: Walk, counts: Ints, costs: Floats, simplex: bool, jobs: Jobs, answers: Answers
) -> None:
    """Do the jobs. The walk's columns are its slacks, a lattice of these `counts`, and free room.

    A job without a ball of its own, which a radius of 0 marks, goes on from the one before.
    """
    basis, shared = walk.basis, walk.slacks + costs.shape[1]
    for k in range(len(jobs.balls)):
        for j in range(costs.shape[1]):
            walk.costs[walk.slacks + j] = costs[jobs.functions[k], j]
        extras = jobs.extras[jobs.firsts[k] : jobs.firsts[k + 1]]
        if jobs.balls[k, -1] > 0:
            _restart(walk, jobs.balls[k], simplex)
            _warm_start(walk, extras, shared)
        for j in range(shared + len(extras)):
            walk.costs[j] -= jobs.discounts[k] * walk.lengths[j]
        walk.state[LEVEL] = answers.levels[k]
        _optimise(walk, counts, shared, shared + len(extras), answers.minima[k])
        answers.levels[k], answers.masses[k] = walk.state[LEVEL], max(walk.state[MASS], _LEAST_MASS)
        for i in range(walk.multipliers.size):
            j = basis.members[i] if i < basis.size[0] else -1
            answers.members[k, i], answers.weights[k, i] = j - walk.slacks, walk.weights[j]
            answers.multipliers[k, i] = walk.multipliers[i]
        answers.multipliers[k, -1] = dot(walk.shift, walk.multipliers)


@piece
def _restart(walk: Walk, ball: Floats, simplex: bool) -> None:
    """Start afresh, with no members."""
    basis, radius = walk.basis, ball[-1]
    for k in range(basis.size[0]):
        walk.weights[basis.members[k]] = 0.0
    basis.size[0] = 0
    for i in range(ball.size - 1):
        walk.shift[i] = -ball[i] if simplex else 0.0
        basis.residual[i] = 0.0 if simplex else ball[i]
    walk.shift[-1] = basis.residual[-1] = _TAIL * radius if simplex else 0.0
    walk.state[RADIUS] = radius * _TAIL / math.sqrt(1 + _TAIL * _TAIL) if simplex else radius


@piece
def _warm_start(walk: Walk, extras: Floats, shared: int) -> None:
    """Put the extras in the table, and take in those that have weight, and then their slacks."""
    rows, weights, count = walk.rows, walk.weights, len(extras)
    for k in range(count):
        walk.costs[shared + k], weights[shared + k] = extras[k, EXTRA_COST], extras[k, EXTRA_WEIGHT]
        own = extras[k, EXTRA_COLUMN + walk.slacks :]
        walk.lengths[shared + k] = math.sqrt(dot(own, own))
        for i in range(len(rows)):
            rows[i, shared + k] = extras[k, EXTRA_COLUMN + i]
            if i < walk.slacks:
                weights[i] += extras[k, EXTRA_WEIGHT] * extras[k, EXTRA_COLUMN + i]
    for k in range(count + walk.slacks):
        j = shared + k if k < count else k - count
        idle = not weights[j] > 0
        if idle or not append(walk.basis, j, load(walk, j), idle):
            weights[j] = 0.0


@piece
def _optimise(walk: Walk, counts: Ints, shared: int, end: int, minima: Ints) -> None:
    """Price all columns and admit the best, until neither the misfit nor the level falls."""
    reduced, residual, slacks = walk.reduced[:end], walk.basis.residual, walk.slacks
    best, idle = math.inf, 0
    for _ in range(_PASSES):
        level = relevel(walk)
        reached = not math.isnan(level)
        merit = level if reached else dot(residual, residual)
        idle, best = idle + 1 if merit == best else 0, merit
        offset = dot(walk.shift, walk.multipliers) - (level if reached else 0.0)
        rounding = walk.state[ROUNDING]  # Or a huge column's error could hide the true minima.
        for j in range(end):
            reduced[j] = offset + (walk.costs[j] if reached else 0.0) + rounding * walk.lengths[j]
        for i in range(walk.multipliers.size):
            walk.direction[i] = -walk.multipliers[i]
        subtract(walk.rows, len(walk.rows), walk.direction, reduced)
        found, entered = find_minima(reduced[slacks:shared], counts, minima), False
        if idle == _PATIENCE:
            return
        for k in range(-slacks, found + end - shared):
            j = slacks + k if k < 0 else slacks + minima[k] if k < found else shared + k - found
            if (k < 0 or reduced[j] < 0) and admit(walk, j):
                settle(walk)
                entered = True
        if not entered:
            return
