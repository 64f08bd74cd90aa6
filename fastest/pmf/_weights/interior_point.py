"""Wide supports of any kind: follow the central path until the support is plain, then finish."""

import numpy as np

from fastest._types import Bools, Floats
from fastest.pmf._weights.certificate import Answer
from fastest.pmf._weights.problem import WeightProblem
from fastest.pmf._weights.standard_form import LEAST_SQUARE, Point, StandardForm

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
        form = StandardForm(problem)
        before, point = _follow_path(form, _first_point(form, start))
        # Of a weight and its multiplier, the one that tends to 0 falls faster.
        exact, _ = form.finish(point, point.x * before.z > point.z * before.x, _SOLVES)
        if _value(form, exact) <= _value(form, point) * (1 + _NO_WORSE):
            answer = form.certified(exact)
            if answer.converged:
                return answer
        return form.certified(point)


def _value(form: StandardForm, point: Point) -> float:
    weights = np.maximum(point.x[: form.count], 0)
    return form.objective(weights / weights.sum() if form.simplex else weights)[0]


def _first_point(form: StandardForm, start: Floats) -> Point:
    total = form.likely_total if form.simplex or not start.any() else float(start.sum())
    weights = even = np.full(form.count, total / form.count)
    if start.any():
        weights = (1 - _CENTRING) * start * (total / start.sum()) + _CENTRING * even
    margins = form.margins(weights, total)
    value = form.objective(weights)[0] + LEAST_SQUARE * total**2
    if constraints := form.problem.constraints:
        least = _LEAST_MARGIN * constraints.sizes(weights) / constraints.equal.size
        margins[:-1] = np.maximum(abs(margins[:-1]), least)
        if not constraints.hold(weights):  # Then the optimum may be far worse than the start.
            value = max(value, form.objective(even)[0])
    x = np.concatenate([weights, margins]) * form.signed
    return Point(x, np.where(form.signed, value / form.signed.sum() / x, 0.0), total)


def _follow_path(form: StandardForm, point: Point) -> tuple[Point, Point]:
    """The last two points of Mehrotra's predictor–corrector method."""
    before, signed, error = point, form.signed, np.inf
    for _ in range(_STEPS):
        value, residuals = form.residuals(point)
        gap, weights = point.x @ point.z, point.x[: form.count]
        enough = _GAP * value + _PERFECT_GAP * (weights @ form.lengths) ** 2
        error, earlier = abs(residuals[: form.count]).max() * point.total, error
        if not (gap > enough or _DUAL_ERROR * enough < error < _STALLED * earlier):
            break
        inverse = np.where(signed, 1 / point.x, 0.0)
        form.factor(point.z * inverse, last=bool(gap < _LAST_STEPS * enough))
        step = form.step(point, residuals, -point.z * signed)
        trial = point.moved(step, min(1, _room(point, step, signed)))
        aim = max((trial.x @ trial.z / gap) ** 3 * gap, _LEAST_AIM * enough) / signed.sum()
        step = form.step(point, residuals, (aim - step.x * step.z) * inverse - point.z * signed)
        length = min(_TO_BOUNDARY * _room(point, step, signed), 1)
        if not length > _SHORTEST:
            break
        before, point = point, point.moved(step, length)
    return before, point


def _room(point: Point, step: Point, signed: Bools) -> float:
    """How far the step can go before something turns negative."""
    rates = np.minimum(step.x / point.x, step.z / point.z)
    return float(1 / np.maximum(-rates[signed].min(), 0.0))
