"""A problem in standard form, with the Newton step for its optimality conditions."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fastest._types import Floats
from fastest.pmf._weights.newton import Newton
from fastest.pmf._weights.problem import Problem
from fastest.pmf._weights.threads import heed


@dataclass(frozen=True)
class Point:
    """x holds the weights, then the rows' margins; z holds their multipliers. Also a step."""

    x: Floats
    z: Floats
    total: float

    def moved(self, step: "Point", length: float) -> "Point":
        return Point(
            self.x + length * step.x, self.z + length * step.z, self.total + length * step.total
        )


class Program:
    """min ½‖F w − goal‖²  with w ≥ 0 and  rows w − limits·total = margins ≥ 0, or = 0.

    F is the compressed matrix above the penalty. The last row says that total = Σw; the total is
    an unknown when the scale is fitted.
    """

    def __init__(self, problem: Problem) -> None:
        self.count, self.simplex, cone = problem.count, problem.simplex, problem.constraints
        matrix, goal, unreachable = problem.compressed
        penalty = sparse.csr_array(
            problem.penalty.values if problem.penalty else (0, self.count), dtype=np.float64
        )
        # In this unit a typical column has length 1, which the small constants below assume.
        lengths = np.sqrt((matrix**2).sum(axis=0))
        self.unit = np.sqrt(np.mean(lengths**2)) or abs(penalty.data).max(initial=0) or 1.0
        self.matrix, self.goal, self.penalty, self.lengths = (
            part / self.unit for part in (matrix, goal, penalty, lengths)
        )
        self.unreachable = unreachable / self.unit**2
        self.rows = cone.rows.values if cone else np.empty((0, self.count))
        self.limits = np.r_[cone.limits if cone else [], 1.0]
        self.signed = np.r_[np.ones(self.count), ~cone.equal if cone else [], 0].astype(bool)
        self.transposed = self.matrix.T, self.penalty.T, self.rows.T
        self.newton = Newton([self.matrix, self.penalty], self.rows)
        # Equalities may repeat each other, so they are left softer than a margin can become.
        stiffest = self.count + np.abs(self.penalty.data).max(initial=0) ** 2
        self.softest = np.where(self.signed[self.count :], 1e-24, 1e-10) / stiffest
        self.curvatures = self.count * (self.lengths**2 + 1e-12)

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
        heed()
        self.ratios = ratios
        self.give = np.where(self.signed, 1 / ratios, 0.0)[self.count :]
        floor = self.newton.base.floors[last] * self.curvatures
        self.newton.factor(ratios[: self.count] + floor, self.give + self.softest)
        if not self.simplex:
            self.growth = self.newton.solve(np.zeros(self.count), self.limits)

    def step(self, point: Point, residuals: Floats, pull: Floats) -> Point:
        count = self.count
        k = self.give * pull[count:] - residuals[count:]
        dw, y = self.newton.solve(pull[:count] - residuals[:count], k)
        growth = 0.0
        if not self.simplex:
            growth = self.limits @ (point.z[count:] - y) / (self.limits @ self.growth[1])
            dw, y = dw + growth * self.growth[0], y + growth * self.growth[1]
        dx = np.concatenate([dw, self.give * (pull[count:] + y)])
        return Point(dx, np.concatenate([pull[:count] - self.ratios[:count] * dw, -y]), growth)
