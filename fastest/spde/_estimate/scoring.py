"""Fisher scoring for many small problems at once. The last axis of each array runs over them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastest._types import Bools, Floats, Ints

_MOST_ITERATIONS = 200
_ROUNDING = 1e-11  # Of a log-likelihood: a step may lose this share and still count as a gain.
_SHORTEST_STEP = 1e-12  # As a share of the full one
_RIDGE = 1e-13  # Added to a unit diagonal, so that a singular matrix gives a finite step
_LEAST_SHARE = 0.02  # Of its value, to which a variance may fall in one step
# Along a step of under 2 stderr, the change in slope corrects the curvature, up to 10-fold.
_SECANT_REACH, _SECANT_FACTOR = 4.0, 10.0


class Point(NamedTuple):
    """Parameters (P, R), with the log-likelihood there, its gradient and the information matrix."""

    x: Floats
    loglik: Floats
    gradient: Floats
    information: Floats

    def take(self, rows: Ints) -> "Point":
        return Point(*(part.take(rows, axis=-1) for part in self))


@np.errstate(all="ignore")
def maximise(
    evaluate: Callable[[Floats, Ints], Point],
    point: Point,
    fixed: Bools,
    positive: Bools,
    tolerance: float,
) -> tuple[Point, Bools]:
    """The maxima over the parameters that are not `fixed`, and which of them were reached.

    `evaluate(x, rows)` gives the points of some problems, and -inf where x is not allowed. A
    problem is done once a step would gain less than `tolerance`; that step is taken unevaluated.
    """
    count = point.loglik.size
    if fixed.all():
        return point, np.isfinite(point.loglik)
    best, converged = Point(*(part.copy() for part in point)), np.zeros(count, bool)
    rows, curvature, length = np.arange(count), point.information, np.ones(count)
    for left in range(_MOST_ITERATIONS, -1, -1):
        step = _step(point, curvature, fixed, positive)
        gain = (step * point.gradient).sum(axis=0) / 2
        near = np.abs(gain) <= tolerance
        done = near | ~(length > _SHORTEST_STEP) | ~np.isfinite(gain) | (left == 0)
        if done.any():
            last = np.where(near, step, 0.0)
            slope = point.gradient - (curvature * last).sum(axis=1)
            ends = (
                point.x + last,
                point.loglik + np.where(near, gain, 0.0),
                slope,
                point.information,
            )
            if done.all() and rows.size == count:
                return Point(*ends), near
            for whole, part in zip(best, ends, strict=True):
                whole[..., rows] = part
            converged[rows] = near
            if not (going := np.flatnonzero(~done)).size:
                break
            point, rows, length = point.take(going), rows[going], length[going]
            step, curvature = step[:, going], curvature[..., going]
        trial = evaluate(point.x + length * step, rows)
        better = trial.loglik >= point.loglik - _ROUNDING * np.abs(point.loglik)
        curvature = np.where(better, _corrected(point, trial), curvature)
        length = np.where(better, np.minimum(2 * length, 1.0), length / 4)
        pairs = zip(trial, point, strict=True)
        point = trial if better.all() else Point(*(np.where(better, *pair) for pair in pairs))
    return best, converged


def solve(matrix: Floats, vectors: Floats) -> Floats:
    """By elimination, for positive definite matrices (P, P, R) and vectors (P, K, R)."""
    size = len(matrix)
    if size == 1:
        return vectors / matrix
    rows = np.concatenate([matrix, vectors], axis=1)
    rows[range(size), range(size)] *= 1 + _RIDGE
    for i in range(size):
        pivot = rows[i] / rows[i, i]
        rows -= rows[:, i, None] * pivot
        rows[i] = pivot
    return rows[:, size:]


def inverse(matrix: Floats) -> Floats:
    return solve(matrix, np.broadcast_to(np.eye(len(matrix))[..., None], matrix.shape))


def _step(point: Point, curvature: Floats, fixed: Bools, positive: Bools) -> Floats:
    """Newton's step. A variance that would fall too far is held, and the rest solved again."""
    if fixed.size == 1:
        return point.gradient / curvature[0]

    def solved(held: Bools, moves: Floats | float) -> Floats:
        matrix = np.where(held[:, None], np.eye(len(held))[..., None], curvature)
        return solve(matrix, np.where(held, moves, point.gradient)[:, None])[:, 0]

    least = np.where(positive[:, None], (_LEAST_SHARE - 1) * point.x, -np.inf)
    step = solved(fixed[:, None], 0.0)
    if (low := step < least).any():
        step = np.maximum(solved(fixed[:, None] | low, np.where(low, least, 0.0)), least)
    return step


def _corrected(before: Point, after: Point) -> Floats:
    """The information, with the BFGS correction for one step. Scoring alone converges slowly."""
    step, change = after.x - before.x, before.gradient - after.gradient
    expected = (after.information * step).sum(axis=1)
    predicted, seen = (step * expected).sum(axis=0), (step * change).sum(axis=0)
    sound = (predicted < _SECANT_REACH) & (
        np.abs(np.log(seen / predicted)) < np.log(_SECANT_FACTOR)
    )
    correction = change * change[:, None] / seen - expected * expected[:, None] / predicted
    return after.information + np.where(sound, correction, 0.0)
