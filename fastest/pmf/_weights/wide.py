"""Wide optima: follow the central path until the support is plain, then solve exactly on it."""

import numpy as np

from fastest._types import Bools, Floats
from fastest.pmf._weights.problem import Answer, Problem
from fastest.pmf._weights.program import Point, Program

STEPS = 150
_REFINEMENTS = 20
_PIVOTS = 4  # Corrections of the support that the path suggested.


def solve_wide(problem: Problem, start: Floats) -> Answer:
    """The best answer found from near `start`, which may be all zeros. It may be unproved."""
    with np.errstate(all="ignore"):  # A step that overflows is found out, and ends the search.
        program = Program(problem)
        before, point = _follow_path(program, _first_point(program, problem, start))
        # Of a weight and its multiplier, the one that tends to 0 falls faster.
        exact = _on_support(program, point, point.x * before.z > point.z * before.x)
        if _value(program, exact) <= _value(program, point) * (1 + 1e-9):
            answer = _certified(problem, program, exact)
            if answer.converged:
                return answer
        return _certified(problem, program, point)


def _value(program: Program, point: Point) -> float:
    weights = np.maximum(point.x[: program.count], 0)
    return program.objective(weights / weights.sum() if program.simplex else weights)[0]


def _certified(problem: Problem, program: Program, point: Point) -> Answer:
    weights, multipliers = point.x[: program.count], point.z[program.count : -1]
    return problem.certify(np.maximum(weights, 0), multipliers * program.unit**2)


def _first_point(program: Program, problem: Problem, start: Floats) -> Point:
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
    return Point(x, np.where(program.signed, value / program.signed.sum() / x, 0.0), total)


def _follow_path(program: Program, point: Point) -> tuple[Point, Point]:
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
        program.factor(point.z * inverse, last=bool(gap < 1e3 * enough))
        step = program.step(point, residuals, -point.z * signed)
        trial = point.moved(step, min(1, _room(point, step, signed)))
        aim = max((trial.x @ trial.z / gap) ** 3 * gap, 0.01 * enough) / signed.sum()
        step = program.step(point, residuals, (aim - step.x * step.z) * inverse - point.z * signed)
        length = min(0.995 * _room(point, step, signed), 1)
        if not length > 1e-8:
            break
        before, point = point, point.moved(step, length)
    return before, point


def _room(point: Point, step: Point, signed: Bools) -> float:
    """How far the step can go before something turns negative."""
    rates = np.minimum(step.x / point.x, step.z / point.z)
    return float(1 / np.maximum(-rates[signed].min(), 0.0))


def _on_support(program: Program, point: Point, free: Bools) -> Point:
    """The exact optimum with only the `free` entries of x above 0, after a few corrections."""
    free = free & program.signed
    for _ in range(_PIVOTS):
        point = Point(point.x * free, point.z * ~free, point.total)
        program.factor(np.where(free, 1e-40, 1e40), last=True)
        error = np.inf
        for _ in range(_REFINEMENTS):
            value, residuals = program.residuals(point)
            step = program.step(point, residuals, np.zeros(free.size))
            point = Point(
                (point.x + step.x) * free, (point.z + step.z) * ~free, point.total + step.total
            )
            error, earlier = abs(step.x).sum() / point.total, error
            if not 1e-13 < error < 0.9 * earlier:
                break
        harmless = 1e-10 * value + 1e-15 * (point.x[: program.count] @ program.lengths) ** 2
        wrong = program.signed & ((point.x < 0) | (point.z * point.total < -harmless))
        if not wrong.any():
            break
        free = free ^ wrong
    return point
