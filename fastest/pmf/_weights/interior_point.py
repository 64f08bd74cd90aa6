"""Wide supports of any kind: follow the central path until the support is plain, then finish."""

import numpy as np

from fastest._types import Bools, Floats
from fastest.pmf._weights.certificate import Answer
from fastest.pmf._weights.problem import WeightProblem
from fastest.pmf._weights.program import LEAST_SQUARE, Point, Program

_STEPS = 150  # A safeguard: 10 to 40 are usual.
_SOLVES = 6  # The path leaves only a few nodes in doubt.
_NO_WORSE = 1e-9  # The relative error of an objective, when the exact solves meet the path.
_CENTRING = 0.02  # The share of equal weights that takes a warm start off the boundary.
_LEAST_MARGIN = 0.1  # Likewise for the margins, as a share of their terms over their number.
# The path ends at this share of the objective, or at this one of the fit's squared magnitude.
_GAP, _PERFECT_GAP = 1e-11, 1e-26
_DUAL_ERROR, _STALLED = 30, 0.7  # It goes on while dual errors are this many gaps, and falling.
_LAST_STEPS = 1e3  # They begin at this multiple of the final gap,
_LEAST_AIM = 0.01  # and aim no lower than this one, where rounding error would rule.
_TO_BOUNDARY = 0.995  # Mehrotra's share of the longest feasible step.
_SHORTEST = 1e-8  # A shorter step means that the linear systems have lost their accuracy.


def solve(problem: WeightProblem, start: Floats) -> Answer:
    """The best answer found from near `start`, which may be all zeros. It may be unproved."""
    with np.errstate(all="ignore"):  # A step that overflows is found out, and ends the search.
        program = Program(problem)
        before, point = _follow_path(program, _first_point(program, start))
        # Of a weight and its multiplier, the one that tends to 0 falls faster.
        exact, _ = program.finish(point, point.x * before.z > point.z * before.x, _SOLVES)
        if _value(program, exact) <= _value(program, point) * (1 + _NO_WORSE):
            answer = program.certified(exact)
            if answer.converged:
                return answer
        return program.certified(point)


def _value(program: Program, point: Point) -> float:
    weights = np.maximum(point.x[: program.count], 0)
    return program.objective(weights / weights.sum() if program.simplex else weights)[0]


def _first_point(program: Program, start: Floats) -> Point:
    total = program.likely_total if program.simplex or not start.any() else float(start.sum())
    weights = even = np.full(program.count, total / program.count)
    if start.any():
        weights = (1 - _CENTRING) * start * (total / start.sum()) + _CENTRING * even
    margins = program.margins(weights, total)
    value = program.objective(weights)[0] + LEAST_SQUARE * total**2
    if constraints := program.problem.constraints:
        least = _LEAST_MARGIN * constraints.sizes(weights) / constraints.equal.size
        margins[:-1] = np.maximum(abs(margins[:-1]), least)
        if not constraints.hold(weights):  # Then the optimum may be far worse than the start.
            value = max(value, program.objective(even)[0])
    x = np.concatenate([weights, margins]) * program.signed
    return Point(x, np.where(program.signed, value / program.signed.sum() / x, 0.0), total)


def _follow_path(program: Program, point: Point) -> tuple[Point, Point]:
    """The last two points of Mehrotra's predictor–corrector method."""
    before, signed, error = point, program.signed, np.inf
    for _ in range(_STEPS):
        value, residuals = program.residuals(point)
        gap, weights = point.x @ point.z, point.x[: program.count]
        enough = _GAP * value + _PERFECT_GAP * (weights @ program.lengths) ** 2
        error, earlier = abs(residuals[: program.count]).max() * point.total, error
        if not (gap > enough or _DUAL_ERROR * enough < error < _STALLED * earlier):
            break
        inverse = np.where(signed, 1 / point.x, 0.0)
        program.factor(point.z * inverse, last=bool(gap < _LAST_STEPS * enough))
        step = program.step(point, residuals, -point.z * signed)
        trial = point.moved(step, min(1, _room(point, step, signed)))
        aim = max((trial.x @ trial.z / gap) ** 3 * gap, _LEAST_AIM * enough) / signed.sum()
        step = program.step(point, residuals, (aim - step.x * step.z) * inverse - point.z * signed)
        length = min(_TO_BOUNDARY * _room(point, step, signed), 1)
        if not length > _SHORTEST:
            break
        before, point = point, point.moved(step, length)
    return before, point


def _room(point: Point, step: Point, signed: Bools) -> float:
    """How far the step can go before something turns negative."""
    rates = np.minimum(step.x / point.x, step.z / point.z)
    return float(1 / np.maximum(-rates[signed].min(), 0.0))
