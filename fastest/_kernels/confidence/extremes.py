"""Many bounds on one table of columns, each with the prices that prove it."""

import math
from typing import NamedTuple

import numpy as np

from fastest._kernels.confidence.lattice import find_dips
from fastest._kernels.confidence.walk import (
    LEVEL,
    MASS,
    RADIUS,
    Walk,
    admit,
    load,
    mean_cost,
    settle,
)
from fastest._kernels.jit import kernel, piece
from fastest._kernels.weights.basis import append, new_basis, strip
from fastest._kernels.weights.products import dot, subtract
from fastest._types import Floats, Ints

_TAIL = 32.0  # In radii. As in the weight solver, any length turns Σ w = 1 into a free sum.
_CAUTION = 32.0  # A ball is empty if no node goes this share's inverse of the way to it.
_PASSES = 1000
_PATIENCE = 3


class Table(NamedTuple):
    """The columns that all jobs share: the slacks, then a lattice. Room for extras follows."""

    rows: Floats  # (r, slacks + M + room)
    slacks: int
    counts: Ints
    costs: Floats  # (functions, M)
    simplex: bool


class Jobs(NamedTuple):
    """One bound each. A job's own extra columns are those from `firsts[k]` to `firsts[k + 1]`."""

    targets: Floats
    radii: Floats
    functions: Ints  # The row of `costs`.
    firsts: Ints
    columns: Floats
    costs: Floats
    weights: Floats  # Of the extras: a warm start.


class Answers(NamedTuple):
    """For each job, the height of a column is its cost + prices · (column, 1).

    No mixture in the ball has a mean cost below the least height, and one reaches `levels`. A level
    of NaN says that none in the table is in the ball. Then the heights lack the cost, and it would
    take one below −1 to change that. Places count from the lattice's start, and end at a −1.
    """

    levels: Floats  # Also read, with a warm start.
    prices: Floats
    members: Ints
    weights: Floats
    dips: Ints  # Local minima of the height that may pass below the level between the points.


@kernel
def least_means(table: Table, jobs: Jobs, answers: Answers) -> None:
    """Do the jobs. One without extras starts from the last, if they have the same ball."""
    rows, shared = table.rows, table.slacks + table.costs.shape[1]
    size, width = len(rows) + 1, rows.shape[1]
    walk = Walk(
        new_basis(width, size),
        rows,
        table.slacks,
        np.empty(size),
        np.zeros(width),
        np.zeros(width),
        np.empty(size),
        np.empty(size + 1),
        np.empty(size + 1),
        np.empty(4),
    )
    heights = np.empty(width)
    for k in range(jobs.radii.size):
        count = shared + jobs.firsts[k + 1] - jobs.firsts[k]
        for j in range(table.costs.shape[1]):
            walk.costs[table.slacks + j] = table.costs[jobs.functions[k], j]
        if count == shared and k > 0 and jobs.firsts[k] == 0 and _same_ball(jobs, k):
            walk.state[LEVEL] = math.nan if math.isnan(walk.state[LEVEL]) else mean_cost(walk)
        else:
            _aim(walk, jobs.targets[k], jobs.radii[k], table.simplex)
            _warm(walk, jobs, k, shared)
            walk.state[LEVEL] = answers.levels[k]
        _descend(walk, table.counts, heights[:count], shared, answers.dips[k])
        _prove(walk, jobs.targets[k], jobs.radii[k], table.simplex, answers.prices[k])
        level = _measure(walk, answers.prices[k], answers.prices[k, -1], heights[:count])
        find_dips(heights[table.slacks : shared], table.counts, level, answers.dips[k])
        _read_out(walk, answers, k)


@piece
def _same_ball(jobs: Jobs, k: int) -> bool:
    same = jobs.radii[k] == jobs.radii[k - 1]
    for i in range(jobs.targets.shape[1]):
        same &= jobs.targets[k, i] == jobs.targets[k - 1, i]
    return same


@piece
def _aim(walk: Walk, target: Floats, radius: float, simplex: bool) -> None:
    """Start afresh, with no members."""
    basis = walk.basis
    for k in range(basis.size[0]):
        walk.weights[basis.members[k]] = 0.0
    basis.size[0] = 0
    for i in range(target.size):
        walk.shift[i] = -target[i] if simplex else 0.0
        basis.residual[i] = 0.0 if simplex else target[i]
    walk.shift[-1] = basis.residual[-1] = _TAIL * radius if simplex else 0.0
    walk.state[RADIUS] = radius * _TAIL / math.sqrt(1 + _TAIL**2) if simplex else radius


@piece
def _warm(walk: Walk, jobs: Jobs, k: int, shared: int) -> None:
    """Put the job's extras in the table, and take in those with weight, and their slacks."""
    end = shared + jobs.firsts[k + 1] - jobs.firsts[k]
    for j in range(shared, end):
        extra = jobs.firsts[k] + j - shared
        walk.costs[j], walk.weights[j] = jobs.costs[extra], jobs.weights[extra]
        for i in range(len(walk.rows)):
            walk.rows[i, j] = jobs.columns[extra, i]
        for i in range(walk.slacks):
            walk.weights[i] += jobs.weights[extra] * jobs.columns[extra, i]
    for place in range(shared, end + walk.slacks):
        j = place if place < end else place - end
        if not (walk.weights[j] > 0 and append(walk.basis, j, load(walk, j), False)):
            walk.weights[j] = 0.0


@piece
def _descend(walk: Walk, counts: Ints, heights: Floats, shared: int, queue: Ints) -> None:
    """Price all columns and admit the best, until neither the misfit nor the level falls."""
    state, residual = walk.state, walk.basis.residual
    best, idle = math.inf, 0
    for _ in range(_PASSES):
        _relevel(walk)
        merit = dot(residual, residual) if math.isnan(state[LEVEL]) else state[LEVEL]
        idle = idle + 1 if merit == best else 0
        best, entered = merit, False
        level = _measure(walk, walk.prices, dot(walk.shift, walk.prices), heights)
        queued = find_dips(heights[walk.slacks : shared], counts, level, queue)
        for place in range(-walk.slacks, queued + heights.size - shared):
            j = walk.slacks + (place if place < 0 else queue[min(place, queue.size - 1)])
            if place >= queued:
                j = shared + place - queued
                if heights[j] >= level:
                    continue
            if admit(walk, j):
                settle(walk)
                entered = True
        if not entered or idle == _PATIENCE:
            return


@piece
def _relevel(walk: Walk) -> None:
    """Settle, and lower the level to the members' least ratio."""
    state, residual = walk.state, walk.basis.residual
    strip(walk.basis, residual, walk.basis.z)  # Its rounding error would swamp the prices.
    for _ in range(30):
        settle(walk)
        mean, level = mean_cost(walk), state[LEVEL]
        if mean >= level - 1e-14 * abs(level) or not dot(residual, residual) < state[RADIUS] ** 2:
            return
        state[LEVEL] = mean


@piece
def _prove(walk: Walk, target: Floats, radius: float, simplex: bool, out: Floats) -> None:
    """Prices λ that prove their bound by weak duality, however well the walk has ended."""
    size, prices, state = target.size, walk.prices, walk.state
    for i in range(size):
        out[i] = min(prices[i], 0.0) if i < walk.slacks else prices[i]
    # The greatest λ·fit in the ball. A free scale needs it to be at most 0.
    most = dot(target, out) + radius * math.sqrt(dot(out[:size], out))
    out[size] = -most if simplex else 0.0
    if math.isnan(state[LEVEL]):
        # The members' heights are 0, and the ball lies this far below them for each unit of mass.
        out[size] = dot(walk.shift, prices)
        depth = -most - out[size] if simplex else -most / state[MASS]
        for i in range(size + 1):
            out[i] *= _CAUTION / depth if depth > 0 else 1.0
    elif most > 0 and not simplex:
        length = math.sqrt(dot(target, target))
        for i in range(size):
            out[i] -= most / (length * (length - radius)) * target[i] if length > radius else out[i]


@piece
def _measure(walk: Walk, prices: Floats, offset: float, heights: Floats) -> float:
    """Renew the heights, and return the one below which a column helps."""
    level, amounts = walk.state[LEVEL], walk.direction
    share = 0.0 if math.isnan(level) else 1.0
    for j in range(heights.size):
        heights[j] = offset + share * walk.costs[j]
    for i in range(len(walk.rows)):
        amounts[i] = -prices[i]
    subtract(walk.rows, len(walk.rows), amounts, heights)
    return level if share else 0.0


@piece
def _read_out(walk: Walk, answers: Answers, k: int) -> None:
    answers.levels[k] = walk.state[LEVEL]
    for place in range(answers.members.shape[1]):
        j = walk.basis.members[place] if place < walk.basis.size[0] else -1
        answers.members[k, place] = max(j - walk.slacks, -1)
        answers.weights[k, place] = walk.weights[j] if j >= walk.slacks else 0.0
