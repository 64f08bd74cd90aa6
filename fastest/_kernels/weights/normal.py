"""The active-set method on a Cholesky factor of the columns in use, for a sparse penalty.

An orthogonal basis would fill the penalty's zeros in. The factor squares the condition instead, so
it only proposes steps: each round takes its slopes from the columns, and so refines the last. A sum
of 1 is had as in `active_set`, by a shift and a tail.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastest._kernels.jit import kernel, piece, summing
from fastest._kernels.products import divide, dot, sum_of
from fastest._kernels.weights.active_set import NOISE, PATIENCE, queue_peaks
from fastest._kernels.weights.basis import Basis, settle
from fastest._kernels.weights.certificate import judge, price_at
from fastest._types import Bools, Floats, Ints

Unsigned = NDArray[np.uint64]

_INDEPENDENT = 1e-12  # The least share of a newcomer's square that must lie outside the basis.
_SETTLED = 1e-12  # The share of the objective that is not worth another round.
_ROUGH = 1e-4  # Where the gap is a greater share than this, rounding may hide a useful column.
_LEAST_TAIL = 1e-8  # As a share of the penalty, below which its square would be lost beside it.


class _Workspace(NamedTuple):
    """Column j of the penalty has `values` in `rows`, from starts[j] to starts[j + 1]."""

    columns: Floats
    starts: Unsigned  # Unsigned, like `rows`, which spares the test for a negative index.
    rows: Unsigned
    values: Floats
    shift: Floats
    residual: Floats
    bends: Floats  # Room for a product with the penalty, and all 0 between uses.
    slopes: Floats
    squares: Floats
    scores: Floats
    steps: Floats  # The weights' next change, times the factor.
    queue: Ints


@kernel
def smoothest_each(
    short: tuple[Floats, Floats],
    whole: tuple[Floats, Floats],
    simplex: bool,
    penalty: tuple[Unsigned, Unsigned, Floats],
    stiffness: Floats,
    widest: int,
    weights: Floats,
    verdicts: tuple[Floats, Floats, Bools],
) -> None:
    """Minimise ‖Σ w[j] columns[j] − target‖² + ‖stiffness · (penalty @ w)‖² for each target.

    `short` and `whole` are (columns, targets) with the same optima: one to search, one to judge.
    `weights` are also a warm start, and `verdicts` is (objectives, gaps, converged). A
    target is given up if it is ill-conditioned, or needs more than `widest` columns.
    """
    (starts, rows, entries), (objectives, gaps, converged) = penalty, verdicts
    count, room = weights.shape[1], widest + 1
    values, bends = np.empty(entries.size), np.zeros(stiffness.shape[1])
    shift, residual = np.empty(short[1].shape[1]), np.empty(short[1].shape[1])
    long_shift, long_residual = np.empty(whole[1].shape[1]), np.empty(whole[1].shape[1])
    slopes, squares, errors = np.empty(count), np.empty(count), np.zeros(count)
    steps, queue, members = np.empty(room), np.empty(count, np.int64), np.empty(room, np.int64)
    q, r, z, spare = np.empty((room, 0)), np.empty((room, room)), np.empty(room), np.empty(room)
    basis = Basis(q, r, z, np.empty(0), members, np.empty(1, np.int64), spare)
    rest = bends, slopes, squares, np.empty(count), steps, queue
    work = _Workspace(short[0], starts, rows, values, shift, residual, *rest)
    original = _Workspace(whole[0], starts, rows, values, long_shift, long_residual, *rest)
    for k in range(objectives.size):
        for e in range(entries.size):
            values[e] = entries[e] * stiffness[k, rows[e]]
        settled = _search(work, basis, short[1][k], simplex, weights[k])
        if simplex:
            divide(weights[k], sum_of(weights[k]) or 1.0, weights[k])
        objectives[k] = _price(original, whole[1][k], simplex, weights[k])
        gaps[k], proven = judge(slopes, squares, errors, weights[k], objectives[k], 0.0, simplex)
        converged[k] = settled and proven and gaps[k] <= _ROUGH * objectives[k]


@piece
def _search(work: _Workspace, basis: Basis, target: Floats, simplex: bool, weights: Floats) -> bool:
    """Improve the weights in place. True if no step is left that would gain anything."""
    slopes, squares, scores, queue = work.slopes, work.squares, work.scores, work.queue
    count, queued = weights.size, 0
    basis.size[0] = 0
    for j in range(count):
        scores[j], weights[j] = weights[j], 0.0
        if scores[j] > 0:
            queue[queued] = j
            queued += 1
    warming, tail, best, idle = queued > 0, 0.0, math.inf, 0
    budget = 2.0 * basis.z.size**3 + 1e8  # Entries that it may visit.
    while budget > 0 and idle < PATIENCE:
        objective = _price(work, target, simplex, weights)
        if simplex and tail == 0:
            tail = _tail(squares, work.values)
        excess = sum_of(weights) - 1
        merit = objective + tail * excess * excess
        idle += not merit < best
        best = min(best, merit)
        for j in range(count):
            slopes[j] += tail * excess
            squares[j] += tail
            if warming:
                weights[j] = scores[j]
            scores[j] = -slopes[j] / math.sqrt(squares[j]) if slopes[j] < 0 == weights[j] else 0.0
        if not warming:
            floor = NOISE * math.sqrt(objective + tail)
            queued = queue_peaks(scores, 1, floor, 8 + basis.size[0], queue)
        gain = _refine(work, basis)
        for place in range(queued - 1, -1, -1):
            if not _enter(work, basis, queue[place], tail, warming) or budget < 0:
                return False
            budget -= basis.size[0] * (basis.size[0] // 2 + target.size)
        budget -= settle(basis, weights) + 2 * work.columns.size
        if queued == 0 and gain <= _SETTLED * objective:
            return True
        warming = False
    return False


@piece
def _tail(squares: Floats, values: Floats) -> float:
    """Its square: that of a typical column, less the penalty, which smooth weights hardly feel."""
    penalty = dot(values, values)
    return max(sum_of(squares) - penalty, _LEAST_TAIL * penalty) / squares.size or 1.0


@piece
def _price(work: _Workspace, target: Floats, simplex: bool, weights: Floats) -> float:
    """The objective. It fills in the slopes and squares of the columns stacked on the penalty."""
    starts, rows, values, bends = work.starts, work.rows, work.values, work.bends
    slopes, squares = work.slopes, work.squares
    objective = price_at(
        work.columns, target, simplex, weights, work.shift, work.residual, slopes, squares
    )
    for j in range(weights.size):
        for e in range(starts[j], starts[j + 1]):
            bends[rows[e]] += values[e] * weights[j]
    for j in range(weights.size):
        for e in range(starts[j], starts[j + 1]):
            slopes[j] += values[e] * bends[rows[e]]
            squares[j] += values[e] * values[e]
    for i in range(bends.size):
        objective += bends[i] * bends[i]
        bends[i] = 0.0
    return objective


@summing
def _forward(r: Floats, size: int, side: Floats) -> None:
    """Solve with the lower triangle of r, in place, four rows at a time."""
    for k0 in range(0, size, 4):
        k1, k2, k3 = min(k0 + 1, size - 1), min(k0 + 2, size - 1), min(k0 + 3, size - 1)
        s0 = s1 = s2 = s3 = 0.0
        for i in range(k0):
            s0 += r[k0, i] * side[i]
            s1 += r[k1, i] * side[i]
            s2 += r[k2, i] * side[i]
            s3 += r[k3, i] * side[i]
        # Reciprocals keep the slow divisions out of the chain of dependence.
        x0 = (side[k0] - s0) * (1 / r[k0, k0])
        x1 = (side[k1] - s1 - r[k1, k0] * x0) * (1 / r[k1, k1])
        x2 = (side[k2] - s2 - r[k2, k0] * x0 - r[k2, k1] * x1) * (1 / r[k2, k2])
        x3 = (side[k3] - s3 - r[k3, k0] * x0 - r[k3, k1] * x1 - r[k3, k2] * x2) * (1 / r[k3, k3])
        side[k3], side[k2], side[k1], side[k0] = x3, x2, x1, x0  # Spare rows are overwritten.


@summing
def _products(columns: Floats, members: Ints, size: int, vector: Floats, out: Floats) -> None:
    """out[k] = columns[members[k]] · vector."""
    for k0 in range(0, size, 4):
        k1, k2, k3 = min(k0 + 1, size - 1), min(k0 + 2, size - 1), min(k0 + 3, size - 1)
        j0, j1, j2, j3 = members[k0], members[k1], members[k2], members[k3]
        s0 = s1 = s2 = s3 = 0.0
        for i in range(vector.size):
            s0 += columns[j0, i] * vector[i]
            s1 += columns[j1, i] * vector[i]
            s2 += columns[j2, i] * vector[i]
            s3 += columns[j3, i] * vector[i]
        out[k0], out[k1], out[k2], out[k3] = s0, s1, s2, s3


@piece
def _refine(work: _Workspace, basis: Basis) -> float:
    """Aim the basis at the weights where the members' slopes vanish; return what that gains."""
    size, steps = basis.size[0], work.steps
    for k in range(size):
        steps[k] = -work.slopes[basis.members[k]]
    _forward(basis.r, size, steps)
    for k in range(size):
        basis.z[k] += steps[k]
    return dot(steps[:size], steps)


@piece
def _enter(work: _Workspace, basis: Basis, j: int, tail: float, warming: bool) -> bool:
    """Take column j in if it helps. False if it would, but cannot be."""
    columns, shift, column, bends = work.columns, work.shift, work.residual, work.bends
    starts, rows, values = work.starts, work.rows, work.values
    size, members = basis.size[0], basis.members
    coordinates = basis.r[size]
    for i in range(column.size):
        column[i] = columns[j, i] - shift[i]
    for e in range(starts[j], starts[j + 1]):
        bends[rows[e]] = values[e]
    _products(columns, members, size, column, coordinates)
    common = tail - dot(shift, column)
    for k in range(size):
        product = coordinates[k] + common
        for e in range(starts[members[k]], starts[members[k] + 1]):
            product += values[e] * bends[rows[e]]
        coordinates[k] = product
    for e in range(starts[j], starts[j + 1]):
        bends[rows[e]] = 0.0
    _forward(basis.r, size, coordinates)
    left = work.squares[j] - dot(coordinates[:size], coordinates)
    descent = -work.slopes[j] - dot(coordinates[:size], work.steps)
    if not warming and descent <= 0:
        return True
    if size + 1 == members.size or not left > _INDEPENDENT * work.squares[j]:
        return False
    coordinates[size] = math.sqrt(left)
    basis.z[size] = work.steps[size] = descent / coordinates[size]
    members[size], basis.size[0] = j, size + 1
    return True
