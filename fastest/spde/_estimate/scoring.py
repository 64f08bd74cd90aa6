"""Fisher scoring and limits for many small problems at once. They are the last axis."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastest._types import Bools, Floats, Ints

_MOST_ITERATIONS = 200
_ROUNDING = 1e-11  # Of a log-likelihood: a step may lose this share and still count as a gain.
_SHORTEST_STEP = 1e-12  # As a share of the full one
_STILL_STEEP = 0.8  # A step that keeps this share of its slope was too short.
_RIDGE = 1e-13  # Added to a unit diagonal, so that a singular matrix gives a finite step
_LEAST_SHARE = 0.02  # Of its value, to which a variance may fall in one step
# Along a step of under 2 stderr, the change in slope corrects the curvature, up to 10-fold.
_SECANT_REACH, _SECANT_FACTOR = 4.0, 10.0
_STRIDE, _MOST_STRIDES = 4.0, 60  # The greatest factor by which one step towards a limit moves
_FARTHEST = 1e6  # In standard errors: a limit beyond it is infinite.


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
    x: Floats,
    fixed: Bools,
    positive: Bools,
    tolerance: float,
) -> tuple[Point, Bools]:
    """The maxima over the parameters that are not `fixed`, and which of them were reached.

    `evaluate(x, rows)` gives the points of some problems, and -inf where x is not allowed. A
    problem is done once a step would gain less than `tolerance`; that step is taken unevaluated.
    """
    count = x.shape[1]
    point = evaluate(x, np.arange(count))
    if fixed.all():
        return point, np.isfinite(point.loglik)
    best, converged = Point(*(part.copy() for part in point)), np.zeros(count, bool)
    rows, curvature, length = np.arange(count), point.information, np.ones(count)
    for left in range(_MOST_ITERATIONS, -1, -1):
        step = _step(point, curvature, fixed, positive)
        gain = np.where(point.loglik > -np.inf, (step * point.gradient).sum(axis=0) / 2, np.nan)
        near = np.abs(gain) <= tolerance
        done = near | ~(length > _SHORTEST_STEP) | ~np.isfinite(gain) | (left == 0)
        if done.any():
            last = np.where(near, step, 0.0)
            slope = point.gradient - (curvature * last).sum(axis=1)
            ends = point._replace(x=point.x + last, gradient=slope)
            ends = ends._replace(loglik=point.loglik + np.where(near, gain, 0.0))
            if done.all() and rows.size == count:
                return ends, near
            for whole, part in zip(best, ends, strict=True):
                whole[..., rows] = part
            converged[rows] = near
            if not (going := np.flatnonzero(~done)).size:
                break
            point, rows, length = point.take(going), rows[going], length[going]
            step, curvature = step[:, going], curvature[..., going]
        least = np.where(positive[:, None], _LEAST_SHARE * point.x, -np.inf)
        trial = evaluate(np.maximum(point.x + length * step, least), rows)
        better = trial.loglik >= point.loglik - _ROUNDING * np.abs(point.loglik)
        curvature = np.where(better, _corrected(point, trial), curvature)
        slopes = [(step * end.gradient).sum(axis=0) for end in (point, trial)]
        longest = np.where(slopes[1] > _STILL_STEEP * slopes[0], np.inf, 1.0)
        length = np.where(better, np.minimum(2 * length, longest), length / 4)
        pairs = zip(trial, point, strict=True)
        point = trial if better.all() else Point(*(np.where(better, *pair) for pair in pairs))
    return best, converged


def find_limit(
    fall: Callable[[Floats, Ints], tuple[Floats, Floats]],
    root: Floats,
    stderr: Floats,
    tolerance: float,
) -> tuple[Floats, Floats]:
    """The distance at which the deviance is root², and the power of it by which the root grows.

    It is found by Newton's method on the logs of both.
    `fall(distance, rows)` gives the deviance and its derivative.
    """
    limit, powers, rows = root * stderr, np.ones(root.size), np.arange(root.size)
    inside, outside = np.zeros(rows.size), np.full(rows.size, np.inf)
    for _ in range(_MOST_STRIDES):
        distance = limit[rows]
        deviance, slope = fall(distance, rows)
        seen = np.sqrt(np.maximum(deviance, 0.0))
        inside = np.where(seen < root[rows], distance, inside)
        outside = np.where(seen < root[rows], outside, distance)
        powers[rows] = power = slope * distance / (2 * deviance)
        newton = distance * np.clip((root[rows] / seen) ** (1 / power), 1 / _STRIDE, _STRIDE)
        sound = (power > 0) & (inside <= newton) & (newton <= outside)
        middle = np.minimum((inside + outside) / 2, _STRIDE * distance)
        limit[rows] = np.where(sound, newton, middle)
        far = ~(limit[rows] < _FARTHEST * stderr[rows])
        limit[rows[far]] = np.inf
        going = ~(far | sound & (np.abs(seen - root[rows]) < tolerance))
        if not going.any():
            break
        rows, inside, outside = rows[going], inside[going], outside[going]
    return limit, powers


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
    ratio = seen / predicted
    sound = (predicted < _SECANT_REACH) & (ratio > 1 / _SECANT_FACTOR) & (ratio < _SECANT_FACTOR)
    correction = change * change[:, None] / seen - expected * expected[:, None] / predicted
    return after.information + np.where(sound, correction, 0.0)
