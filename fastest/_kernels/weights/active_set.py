"""Lawson and Hanson's active-set method, with partial pricing.

Weights that sum to 1 need no method of their own. Shift every column by the target and give it one
more entry, the `tail` c. Non-negative least squares against (0, ..., 0, c) then yields a multiple
of the best weights, for any c > 0.
"""

import math
from typing import NamedTuple

import numpy as np

from fastest._kernels.jit import kernel, lean, piece
from fastest._kernels.products import divide, dot, price, slope, sum_of
from fastest._kernels.weights.basis import Basis, append, new_basis, settle, strip
from fastest._types import EPS, Floats, Ints

SOLVED, UNFINISHED, NOT_FINITE = 0, 1, 2

_BUDGET = 4e8  # Entries that one call may visit.
_COARSE = 12  # A cold start looks at this many columns first, or up to twice as many.
PATIENCE = 4  # Rounds that may pass without a gain above rounding error.
NOISE = 4 * EPS  # The rounding error of a misfit, and of a unit column's slope, over the misfit.
_PERFECT = EPS / 4  # A misfit below this share of the fit's terms is less than their rounding.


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
def resume(
    search: Search,
    columns: Floats,
    target: Floats,
    simplex: bool,
    out: tuple[Floats, Floats],
    new: bool,
) -> int:
    """One stint of a search that is too long for `nearest_each`; `out` is (weights, residual)."""
    if new:
        begin(search, columns, target, simplex, out[0])
    return advance(search, columns, out[0], out[1])


@lean
def begin(search: Search, columns: Floats, target: Floats, simplex: bool, start: Floats) -> bool:
    """Set the search up for this target. False if the numbers are not finite."""
    basis, shift, tails, lengths, weights, scores, queue, waiting = search
    residual = basis.residual
    for i in range(target.size):
        shift[i] = target[i] if simplex else 0.0
        residual[i] = 0.0 if simplex else target[i]
    price(columns, shift, residual, scores, lengths)
    finite = math.isfinite(dot(target, target) + sum_of(lengths))
    shortest = 0
    for j in range(lengths.size):
        if lengths[j] < lengths[shortest]:
            shortest = j
    # The shortest column bounds the misfit, so a tail of its length swamps nothing.
    tail = math.sqrt(lengths[shortest]) if simplex else 0.0
    exact = simplex and tail == 0
    tails[0] = residual[target.size] = tail = 1.0 if exact else tail
    basis.size[0] = waiting[0] = 0
    for j in range(lengths.size - 1, -1, -1):
        lengths[j] = math.sqrt(lengths[j] + tail * tail)
        weights[j] = 0.0
        if (j == shortest) if exact else (start[j] > 0):
            weights[j], queue[waiting[0]] = 1.0 if exact else start[j], j
            waiting[0] += 1
    return finite


@lean
def advance(search: Search, columns: Floats, found: Floats, misses: Floats) -> int:
    """Search for a fraction of a second at most, and give the best weights so far in `found`.

    Their residual `misses`, fit − target, is orthogonal to the columns in use to its own
    precision, which one recomputed from the weights is not.
    """
    basis, shift, tails, lengths, weights, scores, queue, waiting = search
    residual, size, tail, count = basis.residual, basis.size, tails[0], len(columns)
    stride = 1
    while size[0] + waiting[0] == 0 and count >= 2 * stride * _COARSE:
        stride *= 2
    # Each round queues columns and lets in those that help: a warm start's, the neighbours of the
    # members at this stride, or, when `wide`, the best of all. Only a wide round can prove the end.
    status, budget = UNFINISHED, _BUDGET
    best, idle, wide = math.inf, 0, True
    while budget > 0 and status == UNFINISHED:
        warming, queued = waiting[0] > 0, waiting[0]
        if not warming:
            if wide:
                # Rounding error in the members' span would drown the slopes of a close fit.
                strip(basis, residual, basis.z)
                budget -= columns.size / stride
            misfit = math.sqrt(dot(residual, residual))
            idle = 0 if misfit < best * (1 - NOISE) else idle + 1
            best = min(best, misfit)
            if misfit <= _PERFECT * dot(weights, lengths) or (idle > 2 * PATIENCE and wide):
                status = SOLVED
            elif wide:
                for j in range(0, count, stride):
                    scores[j] = _score(columns, j, shift, residual, tail, weights[j], lengths[j])
                queued = queue_peaks(scores, stride, NOISE * best, 8 + size[0], queue)
            else:
                queued = _queue_neighbours(basis.members, size[0], stride, count, queue)
        entered = 0
        while queued > 0 and budget > 0:
            queued -= 1
            j = queue[queued]
            if (
                warming
                or _score(columns, j, shift, residual, tail, weights[j], lengths[j]) > NOISE * best
            ):
                _load(columns, j, shift, tail, basis.q, size[0])
                if append(basis, j, lengths[j], not warming):
                    entered += 1
                else:
                    weights[j] = 0.0
                budget -= 4 * (size[0] + 8) * residual.size
                if not warming:
                    budget -= settle(basis, weights)
        if warming:
            waiting[0] = queued
        elif entered and idle < PATIENCE:
            wide = wide and size[0] > 0 and stride * 2 * _COARSE > count and stride > 1
        elif stride > 1:
            stride, wide, idle = stride // 2, False, 0
        elif wide and not entered and budget > 0:
            status = SOLVED
        else:
            wide = True
        if status == SOLVED or (warming and queued == 0):
            budget -= settle(basis, weights)
    mass = sum_of(weights) if tail else 1.0
    divide(weights, mass, found)
    divide(residual, -mass, misses)
    return status


@piece
def _score(
    columns: Floats,
    j: int,
    shift: Floats,
    residual: Floats,
    tail: float,
    weight: float,
    length: float,
) -> float:
    """The residual's component along column j, or 0 if that is in use or has no length."""
    if weight > 0 or length == 0:
        return 0.0
    return (slope(columns, j, shift, residual) + tail * residual[-1]) / length


@piece
def _load(columns: Floats, j: int, shift: Floats, tail: float, q: Floats, row: int) -> None:
    for i in range(shift.size):
        q[row, i] = columns[j, i] - shift[i]
    q[row, shift.size] = tail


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
def _queue_neighbours(members: Ints, size: int, stride: int, count: int, queue: Ints) -> int:
    queued = 0
    for k in range(size):
        for j in (members[k] - stride, members[k] + stride):
            if 0 <= j < count:
                queue[queued] = j
                queued += 1
    return queued
