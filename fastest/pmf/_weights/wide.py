"""Wide optima: follow the central path until the support is plain, then solve exactly on it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from fastest._types import Bools, Floats
from fastest.pmf._weights.newton import Newton
from fastest.pmf._weights.problem import Answer, Problem

STEPS = 150
_REFINEMENTS = 20
_PIVOTS = 4  # Corrections of the support that the path suggested.


@dataclass(frozen=True)
class _Point:
    """x holds the weights, then the rows' margins; z holds their multipliers. Also a step."""

    x: Floats
    z: Floats
    total: float

    def moved(self, step: "_Point", length: float) -> "_Point":
        return _Point(
            self.x + length * step.x, self.z + length * step.z, self.total + length * step.total
        )


class _Program:
    """min ½‖F w − goal‖²  with w ≥ 0 and  rows w − limits·total = margins ≥ 0, or = 0.

    F is the compressed matrix above the penalty. The last row says that total = Σw; the total is
    an unknown when the scale is fitted.
    """

    def __init__(self, problem: Problem) -> None:
        self.count, self.simplex, cone = problem.count, problem.simplex, problem.constraints
        matrix, goal, unreachable = problem.compressed()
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
        fitting = [leading_rows(self.matrix, 1e-8), self.penalty]
        self.newton = Newton(fitting, [self.rows, np.ones((1, self.count))])
        # Equalities may repeat each other, so they are left softer than a margin can become.
        stiffest = self.count + np.abs(self.penalty.data).max(initial=0) ** 2
        self.softest = np.where(self.signed[self.count :], 1e-24, 1e-10) / stiffest
        self.floor = 1e-15 * self.count * (self.lengths**2 + 1e-12)

    def objective(self, weights: Floats) -> tuple[float, Floats]:
        """With half its gradient."""
        misfit, roughness = self.matrix @ weights - self.goal, self.penalty @ weights
        value = float(misfit @ misfit + roughness @ roughness) + self.unreachable
        return value, self.transposed[0] @ misfit + self.transposed[1] @ roughness

    def margins(self, weights: Floats, total: float) -> Floats:
        return np.append(self.rows @ weights, weights.sum()) - self.limits * total

    def residuals(self, point: _Point) -> tuple[float, Floats]:
        """The objective, and the errors in the linear conditions for an optimum."""
        weights, y = point.x[: self.count], point.z[self.count :]
        value, slopes = self.objective(weights)
        dual = slopes - point.z[: self.count] - self.transposed[2] @ y[:-1] - y[-1]
        primal = self.margins(weights, point.total) - point.x[self.count :]
        return value, np.concatenate([dual, primal])

    def factor(self, ratios: Floats) -> None:
        """Prepare for steps with Δz = pull − ratios·Δx.

        The two small terms keep the system solvable. They shorten steps but move no optimum.
        """
        self.ratios = ratios
        self.give = np.where(self.signed, 1 / ratios, 0.0)[self.count :]
        self.newton.factor(ratios[: self.count] + self.floor, self.give + self.softest)
        if not self.simplex:
            self.growth = self.newton.solve(np.zeros(self.count), self.limits)

    def step(self, point: _Point, residuals: Floats, pull: Floats) -> _Point:
        count = self.count
        k = self.give * pull[count:] - residuals[count:]
        dw, y = self.newton.solve(pull[:count] - residuals[:count], k)
        growth = 0.0
        if not self.simplex:
            growth = self.limits @ (point.z[count:] - y) / (self.limits @ self.growth[1])
            dw, y = dw + growth * self.growth[0], y + growth * self.growth[1]
        dx = np.concatenate([dw, self.give * (pull[count:] + y)])
        return _Point(dx, np.concatenate([pull[:count] - self.ratios[:count] * dw, -y]), growth)


def leading_rows(matrix: Any, tolerance: float) -> Any:
    """A dense matrix without the rows that are negligible in every column."""
    if sparse.issparse(matrix):
        return matrix
    return matrix[(abs(matrix) > tolerance * np.linalg.norm(matrix, axis=0)).any(axis=1)]


def solve_wide(problem: Problem, start: Floats) -> Answer:
    """The best answer found from near `start`, which may be all zeros. It may be unproved."""
    with np.errstate(all="ignore"):  # A step that overflows is found out, and ends the search.
        program = _Program(problem)
        before, point = _follow_path(program, _first_point(program, problem, start))
        # Of a weight and its multiplier, the one that tends to 0 falls faster.
        exact = _on_support(program, point, point.x * before.z > point.z * before.x)
        if _value(program, exact) <= _value(program, point) * (1 + 1e-9):
            answer = _certified(problem, program, exact)
            if answer.converged:
                return answer
        return _certified(problem, program, point)


def _value(program: _Program, point: _Point) -> float:
    return program.objective(np.maximum(point.x[: program.count], 0))[0]


def _certified(problem: Problem, program: _Program, point: _Point) -> Answer:
    weights, multipliers = point.x[: program.count], point.z[program.count : -1]
    return problem.certify(np.maximum(weights, 0), multipliers * program.unit**2)


def _first_point(program: _Program, problem: Problem, start: Floats) -> _Point:
    even = np.full(program.count, 1 / program.count)
    if not problem.simplex:
        size = np.linalg.norm(program.goal) / (program.lengths.mean() or 1)
        even *= start.sum() or size or 1.0
    weights = 0.98 * start * (even.sum() / start.sum()) + 0.02 * even if start.any() else even
    total = float(weights.sum())
    margins = program.margins(weights, total)
    value = program.objective(weights)[0] + 1e-12 * total**2
    if cone := problem.constraints:
        margins[:-1] = np.maximum(abs(margins[:-1]), 0.1 * cone.sizes(weights) / cone.equal.size)
        if not cone.hold(weights):  # Then the optimum may be far worse than the start.
            value = max(value, program.objective(even)[0])
    x = np.concatenate([weights, margins]) * program.signed
    return _Point(x, np.where(program.signed, value / program.signed.sum() / x, 0.0), total)


def _follow_path(program: _Program, point: _Point) -> tuple[_Point, _Point]:
    """The last two points of Mehrotra's predictor–corrector method."""
    before, signed, error = point, program.signed, np.inf
    for _ in range(STEPS):
        value, residuals = program.residuals(point)
        gap, weights = point.x @ point.z, point.x[: program.count]
        enough = 1e-11 * value + 1e-26 * (weights @ program.lengths) ** 2
        error, earlier = abs(residuals[: program.count]).max() * point.total, error
        if not gap > enough and not 30 * enough < error < 0.7 * earlier:
            break
        inverse = np.where(signed, 1 / point.x, 0.0)
        program.factor(point.z * inverse)
        step = program.step(point, residuals, -point.z * signed)
        trial = point.moved(step, min(1, _room(point, step, signed)))
        aim = max((trial.x @ trial.z / gap) ** 3 * gap, 0.01 * enough) / signed.sum()
        step = program.step(point, residuals, (aim - step.x * step.z) * inverse - point.z * signed)
        length = min(0.995 * _room(point, step, signed), 1)
        if not length > 1e-8:
            break
        before, point = point, point.moved(step, length)
    return before, point


def _room(point: _Point, step: _Point, signed: Bools) -> float:
    """How far the step can go before something turns negative."""
    rates = np.minimum(step.x / point.x, step.z / point.z)
    return float(1 / np.maximum(-rates[signed].min(), 0.0))


def _on_support(program: _Program, point: _Point, free: Bools) -> _Point:
    """The exact optimum with only the `free` entries of x above 0, after a few corrections."""
    free = free & program.signed
    for _ in range(_PIVOTS):
        point = _Point(point.x * free, point.z * ~free, point.total)
        program.factor(np.where(free, 1e-40, 1e40))
        error = np.inf
        for _ in range(_REFINEMENTS):
            value, residuals = program.residuals(point)
            step = program.step(point, residuals, np.zeros(free.size))
            point = _Point(
                (point.x + step.x) * free, (point.z + step.z) * ~free, point.total + step.total
            )
            error, earlier = abs(step.x).sum() / point.total, error
            if not 1e-10 < error < 0.9 * earlier:
                break
        wrong = program.signed & ((point.x < 0) | (point.z * point.total < -1e-10 * value))
        if not wrong.any():
            break
        free = free ^ wrong
    return point
