"""A problem in standard form: the Newton step for its optimum, and exact solves on a support."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse

from fastest._types import Bools, Floats
from fastest.pmf._weights.certificate import Answer, certify
from fastest.pmf._weights.newton import Newton
from fastest.pmf._weights.problem import WeightProblem
from fastest.pmf._weights.threads import raise_if_stopped

LEAST_SQUARE = 1e-12  # Stands in for a squared length of 0, where a typical column has length 1.
# Softness keeps the Newton system solvable. Equalities may repeat each other, so they need more.
_SOFT_INEQUALITY, _SOFT_EQUALITY = 1e-24, 1e-10
_RIGID = 1e40  # A diagonal entry that holds its unknown at 0. Its inverse leaves one free.
_REFINEMENTS = 20  # Each gains about three digits, unless the support is ill-conditioned.
_REFINED, _STALLED = 1e-13, 0.9  # They end at this relative step, or this ratio of two steps.
# A negative multiplier is harmless below this share of the objective, plus its rounding error.
_HARMLESS, _MULTIPLIER_ERROR = 1e-10, 1e-15
_PATIENCE, _NEAR = 2, 4  # After this many solves, nodes this near each other are freed singly.


class Point(NamedTuple):
    """x holds the weights, then the rows' margins; z holds their multipliers. Also a step."""

    x: Floats
    z: Floats
    total: float

    def moved(self, step: "Point", length: float) -> "Point":
        return Point(
            self.x + length * step.x, self.z + length * step.z, self.total + length * step.total
        )

    def on(self, support: Bools) -> "Point":
        return Point(self.x * support, self.z * ~support, self.total)


class StandardForm:
    """min ½‖F w − goal‖²  with w ≥ 0 and  rows w − limits·total = margins ≥ 0, or = 0.

    F is the compressed matrix above the penalty, in a `unit` that gives a typical column the
    length 1. The last row says that total = Σw; the total is an unknown when the scale is fitted.
    """

    def __init__(self, problem: WeightProblem) -> None:
        self.problem, self.count, self.simplex = problem, problem.count, problem.simplex
        matrix, goal, unreachable = problem.compressed
        penalty = sparse.csr_array(problem.penalty.values if problem.penalty else (0, self.count))
        lengths = np.sqrt((matrix**2).sum(axis=0))
        self.unit = np.sqrt(np.mean(lengths**2)) or abs(penalty.data).max(initial=0) or 1.0
        self.matrix, self.goal, self.penalty, self.lengths = (
            part / self.unit for part in (matrix, goal, penalty, lengths)
        )
        self.unreachable = unreachable / self.unit**2
        given = problem.constraints
        self.rows = given.rows.values if given else np.empty((0, self.count))
        self.limits = np.r_[given.limits if given else [], 1.0]
        self.signed = np.r_[np.ones(self.count), ~given.equal if given else [], 0].astype(bool)
        self.transposed = self.matrix.T, self.penalty.T, self.rows.T
        stiffest = self.count + np.abs(self.penalty.data).max(initial=0) ** 2
        softest = np.where(self.signed[self.count :], _SOFT_INEQUALITY, _SOFT_EQUALITY)
        self.softest = softest / stiffest
        self.curvatures = self.count * (self.lengths**2 + LEAST_SQUARE)

    @cached_property
    def newton(self) -> Newton:
        return Newton([self.matrix, self.penalty], self.rows)

    @property
    def likely_total(self) -> float:
        """The total weight if that is fixed, and else its order of magnitude."""
        if self.simplex:
            return 1.0
        return float(np.linalg.norm(self.goal) / (self.lengths.mean() or 1)) or 1.0

    def objective(self, weights: Floats) -> tuple[float, Floats]:
        """With half its gradient."""
        misfit, roughness = self.matrix @ weights - self.goal, self.penalty @ weights
        value = float(misfit @ misfit + roughness @ roughness) + self.unreachable
        return value, self.transposed[0] @ misfit + self.transposed[1] @ roughness

    def margins(self, weights: Floats, total: float) -> Floats:
        return np.append(self.rows @ weights, weights.sum()) - self.limits * total

    def residuals(self, point: Point) -> tuple[float, Floats]:
        """The objective, and the errors in the linear conditions for an optimum."""
        weights, y = point.x[: self.count], point.z[self.count :]
        value, slopes = self.objective(weights)
        dual = slopes - point.z[: self.count] - self.transposed[2] @ y[:-1] - y[-1]
        primal = self.margins(weights, point.total) - point.x[self.count :]
        return value, np.concatenate([dual, primal])

    def factor(self, ratios: Floats, last: bool) -> None:
        """Prepare for steps with Δz = pull − ratios·Δx.

        The two small terms keep the system solvable. They shorten steps but move no optimum.
        A low floor reaches the flattest directions, and a higher one makes the `last` steps exact.
        """
        raise_if_stopped()
        self.ratios = ratios
        self.softness = np.where(self.signed, 1 / ratios, 0.0)[self.count :]
        floor = self.newton.base.floors[last] * self.curvatures
        self.newton.factor(ratios[: self.count] + floor, self.softness + self.softest)
        if not self.simplex:
            self.growth = self.newton.solve(np.zeros(self.count), self.limits)

    def step(self, point: Point, residuals: Floats, pull: Floats) -> Point:
        count = self.count
        k = self.softness * pull[count:] - residuals[count:]
        dw, y = self.newton.solve(pull[:count] - residuals[:count], k)
        growth = 0.0
        if not self.simplex:
            growth = self.limits @ (point.z[count:] - y) / (self.limits @ self.growth[1])
            dw, y = dw + growth * self.growth[0], y + growth * self.growth[1]
        dx = np.concatenate([dw, self.softness * (pull[count:] + y)])
        return Point(dx, np.concatenate([pull[:count] - self.ratios[:count] * dw, -y]), growth)

    def finish(
        self, point: Point, support: Bools, solves: int, share: float = 1.0
    ) -> tuple[Point, bool]:
        """Solve exactly with x = 0 outside `support`, and correct that where signs come out wrong.

        Also returns whether all signs were right after at most this many `solves`. It gives up
        if one of them would correct more than this `share` of the signs.
        """
        support = support & self.signed
        for done in range(solves):
            point, wrong = self._solved_on(point.on(support), support)
            if not wrong.any():
                return point, bool(np.isfinite(point.x).all())
            if self.problem.penalty_span > 1:
                wrong &= _may_change(point, support, done)
            if wrong.mean() > share:
                break
            support = support ^ wrong
        return point, False

    def _solved_on(self, point: Point, support: Bools) -> tuple[Point, Bools]:
        """By iterative refinement; and where a weight, margin or multiplier is negative."""
        self.factor(np.where(support, 1 / _RIGID, _RIGID), last=True)
        error, wrong = np.inf, np.zeros_like(support)
        for _ in range(_REFINEMENTS):
            value, residuals = self.residuals(point)
            step = self.step(point, residuals, np.zeros(support.size))
            point = point.moved(step, 1.0).on(support)
            magnitude = point.x[: self.count] @ self.lengths
            harmless = _HARMLESS * value + _MULTIPLIER_ERROR * magnitude**2
            negative = (point.x < 0) | (point.z * point.total < -harmless)
            wrong, wrong_before = negative & self.signed, wrong
            error, earlier = abs(step.x).sum() / point.total, error
            surely_wrong = wrong.any() and np.array_equal(wrong, wrong_before)
            if surely_wrong or not _REFINED < error < _STALLED * earlier:
                break
        return point, wrong

    def certified(self, point: Point) -> Answer:
        weights, multipliers = point.x[: self.count], point.z[self.count : -1]
        return certify(self.problem, np.maximum(weights, 0), multipliers * self.unit**2)


def _may_change(point: Point, support: Bools, done: int) -> Bools:
    """Which wrong signs of a smooth curve to correct, after `done` earlier solves.

    A dip is held at its lowest node, and then rises around it too. Holding it all would overshoot,
    and each later solve frees only its two ends. Only in the first support is a run with nothing
    positive a mere ripple. Freeing both ends of a short run of zeros at once can cycle.
    """
    leaving = is_lowest(point.x)
    if not done:
        run = np.cumsum(np.diff(support, prepend=False))
        leaving |= np.bincount(run, point.x > 0)[run] == 0
    return np.where(support, leaving, done < _PATIENCE or is_lowest(point.z, _NEAR))


def is_lowest(x: Floats, reach: int = 1) -> Bools:
    """Which entries are the least within `reach` places, with zeros beyond both ends."""
    return x <= sliding_window_view(np.pad(x, reach), x.size).min(axis=0)
