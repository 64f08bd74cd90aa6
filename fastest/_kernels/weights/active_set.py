"""Lawson and Hanson's active-set method, with partial pricing.

Weights that sum to 1 need no method of their own. Shift every column by the target and give it one
more entry, the `tail` c. Non-negative least squares against (0, ..., 0, c) then yields a multiple
of the best weights, for any c > 0.
"""

import math
from typing import NamedTuple

import numpy as np

from fastest._kernels.jit import kernel, piece
from fastest._kernels.weights.basis import EPS, Basis, append, new_basis, settle, strip
from fastest._kernels.weights.products import dot, price, slope
from fastest._types import Floats, Ints

SOLVED, UNFINISHED, NOT_FINITE = 0, 1, 2

_BUDGET = 4e8  # Entries that one call may visit.
_COARSE = 12  # A cold start looks at this many columns first, or up to twice as many.
_PATIENCE = 4  # Rounds that may pass without a gain above rounding error.


class Search(NamedTuple):
    """All that the method knows, so that it can be paused."""

    basis: Basis
    shift: Floats
    tail: Floats  # One number, which is 0 when the sum is free.
    lengths: Floats
    weights: Floats
    scores: Floats
    queue: Ints
    waiting: Ints  # One number: how many columns of a warm start are still in the queue.


@kernel
def nearest_each(
    columns: Floats,
    targets: Floats,
    simplex: bool,
    weights: Floats,
    residuals: Floats,
    statuses: Ints,
) -> None:
    """Minimise ‖Σ w[j] columns[j] − target‖ over w ≥ 0, summing to 1 if `simplex`, for each target.

    `columns` (M, n) is fastest when neighbours are alike. The positive entries of `weights` are a
    warm start; zeros start cold. Each status is SOLVED, NOT_FINITE, or UNFINISHED with feasible
    weights.
    """
    search = new_search(columns.shape[0], columns.shape[1])
    for k in range(statuses.size):
        statuses[k] = NOT_FINITE
        if begin(search, columns, targets[k], simplex, weights[k]):
            statuses[k] = advance(search, columns, weights[k], residuals[k])


@kernel
def new_search(count: int, length: int) -> Search:
    return Search(
        new_basis(count, length + 1),
        np.empty(length),
        np.empty(1),
        np.empty(count),
        np.empty(count),
        np.empty(count),
        np.empty(2 * count, np.int64),
        np.empty(1, np.int64),
    )


@kernel
def begin(search: Search, columns: Floats, target: Floats, simplex: bool, start: Floats) -> bool:
    """Set the search up for this target. False if the numbers are not finite."""
    residual, lengths = search.basis.residual, search.lengths
    for i in range(target.size):
        search.shift[i] = target[i] if simplex else 0.0
        residual[i] = 0.0 if simplex else target[i]
    price(columns, search.shift, residual, search.scores, lengths)
    total, shortest = dot(target, target), 0
    for j in range(lengths.size):
        total += lengths[j]
        if lengths[j] < lengths[shortest]:
            shortest = j
    # The shortest column bounds the misfit, so a tail of its length swamps nothing.
    tail = math.sqrt(lengths[shortest]) if simplex else 0.0
    exact = simplex and tail == 0
    search.tail[0] = residual[target.size] = tail = 1.0 if exact else tail
    search.basis.size[0] = waiting = 0
    for j in range(lengths.size - 1, -1, -1):
        lengths[j] = math.sqrt(lengths[j] + tail * tail)
        search.weights[j] = 0.0
        if (j == shortest) if exact else (start[j] > 0):
            search.weights[j], search.queue[waiting] = 1.0 if exact else start[j], j
            waiting += 1
    search.waiting[0] = waiting
    return math.isfinite(total)


@kernel
def advance(search: Search, columns: Floats, weights: Floats, residual: Floats) -> int:
    """Search for a fraction of a second at most, and give the best weights so far.

    Their `residual`, fit − target, is orthogonal to the columns in use to its own precision, which
    one recomputed from the weights is not.
    """
    basis, scores, queue, count = search.basis, search.scores, search.queue, columns.shape[0]
    stride = 1
    while basis.size[0] + search.waiting[0] == 0 and count >= 2 * stride * _COARSE:
        stride *= 2
    # Each round queues columns and lets in those that help: a warm start's, the neighbours of the
    # members at this stride, or, when `wide`, the best of all. Only a wide round can prove the end.
    status, budget = UNFINISHED, _BUDGET
    best, idle, wide = math.inf, 0, True
    while budget > 0 and status == UNFINISHED:
        warming, queued = search.waiting[0] > 0, search.waiting[0]
        if not warming:
            if wide:
                # Rounding error in the members' span would drown the slopes of a close fit.
                strip(basis, basis.residual, basis.z)
                budget -= columns.size / stride
            misfit = math.sqrt(dot(basis.residual, basis.residual))
            idle = 0 if misfit < best * (1 - 4 * EPS) else idle + 1
            best = min(best, misfit)
            if misfit <= 0.25 * EPS * _bulk(search) or (idle > 2 * _PATIENCE and wide):
                status = SOLVED
            elif wide:
                for j in range(0, count, stride):
                    scores[j] = _score(search, columns, j)
                queued = queue_peaks(scores, stride, 4 * EPS * best, 8 + basis.size[0], queue)
            else:
                queued = _queue_neighbours(search, stride)
        entered = 0
        while queued > 0 and budget > 0:
            queued -= 1
            j = queue[queued]
            if warming or _score(search, columns, j) > 4 * EPS * best:
                entered += _enter(search, columns, j, warming)
                budget -= 4 * (basis.size[0] + 8) * basis.residual.size
                if not warming:
                    budget -= settle(basis, search.weights)
        if warming:
            search.waiting[0] = queued
        elif entered and idle < _PATIENCE:
            wide = wide and basis.size[0] > 0 and stride * 2 * _COARSE > count and stride > 1
        elif stride > 1:
            stride, wide, idle = stride // 2, False, 0
        elif wide and not entered and budget > 0:
            status = SOLVED
        else:
            wide = True
        if status == SOLVED or (warming and queued == 0):
            budget -= settle(basis, search.weights)
    _read_out(search, weights, residual)
    return status


@piece
def _read_out(search: Search, weights: Floats, residual: Floats) -> None:
    total = 0.0
    for j in range(weights.size):
        total += search.weights[j]
    if search.tail[0] == 0:
        total = 1.0
    for j in range(weights.size):
        weights[j] = search.weights[j] / total
    for i in range(residual.size):
        residual[i] = -search.basis.residual[i] / total


@piece
def _bulk(search: Search) -> float:
    """The size of the terms that make up the fit, which sets its rounding error."""
    total = 0.0
    for k in range(search.basis.size[0]):
        j = search.basis.members[k]
        total += search.weights[j] * search.lengths[j]
    return total


@piece
def _score(search: Search, columns: Floats, j: int) -> float:
    """The residual's component along column j, or 0 if that is in use or has no length."""
    if search.weights[j] > 0 or search.lengths[j] == 0:
        return 0.0
    residual = search.basis.residual
    along = slope(columns, j, search.shift, residual) + search.tail[0] * residual[-1]
    return along / search.lengths[j]


@piece
def queue_peaks(scores: Floats, stride: int, floor: float, room: int, queue: Ints) -> int:
    """Queue the best local maxima among every stride-th score, the best last."""
    count, queued = scores.size, 0
    for j in range(0, count, stride):
        score = scores[j]
        if score <= floor or (j > 0 and scores[j - stride] >= score):
            continue
        if j + stride < count and scores[j + stride] > score:
            continue
        if queued == room and score <= scores[queue[queued - 1]]:
            continue
        queued = min(queued + 1, room)
        place = queued - 1
        while place > 0 and scores[queue[place - 1]] < score:
            queue[place] = queue[place - 1]
            place -= 1
        queue[place] = j
    for k in range(queued // 2):
        queue[k], queue[queued - 1 - k] = queue[queued - 1 - k], queue[k]
    return queued


@piece
def _queue_neighbours(search: Search, stride: int) -> int:
    queued = 0
    for k in range(search.basis.size[0]):
        member = search.basis.members[k]
        for j in (member - stride, member + stride):
            if 0 <= j < search.weights.size:
                search.queue[queued] = j
                queued += 1
    return queued


@piece
def _enter(search: Search, columns: Floats, j: int, warming: bool) -> bool:
    basis, shift = search.basis, search.shift
    column = basis.q[basis.size[0]]
    for i in range(shift.size):
        column[i] = columns[j, i] - shift[i]
    column[shift.size] = search.tail[0]
    if not append(basis, j, search.lengths[j], not warming):
        search.weights[j] = 0.0
        return False
    return True
