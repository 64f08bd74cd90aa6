"""The least objective as a function of one nuisance parameter."""

from collections.abc import Mapping, Sequence

import numpy as np

from fastest._types import Bools, Values
from fastest.pmf._estimate.conditions import Conditions, Unknowns
from fastest.pmf._estimate.estimates import none_undetermined
from fastest.pmf._estimate.linear import LinearFit, NoMixtureError
from fastest.pmf._estimate.outer import (
    ROUNDS,
    Loop,
    Settled,
    deviance_changes,
    noise_variance,
    penalty_of,
)
from fastest.pmf._problem.problem import Problem
from fastest.pmf.models._model import Range

FAR = 0.25  # Of its range. A parameter that can move this far,
UNNOTICED = 4.0  # for this many variances, is not determined: about a χ² test at 95%.
_FAR_RATIO = np.log(2)  # The same for the logarithm of a ratio of scales, which has no range.


def undetermined(
    problem: Problem,
    values: Sequence[Values],
    best: Settled,
    minima: Sequence[Settled],
    doubtful: Mapping[int, Range],
) -> Bools:
    """Which nuisance parameters, and which of several sets' scales, can move far without harm.

    That may be to another of the `minima`, along a flat direction, or to `doubtful` places.
    """
    found, unknowns = none_undetermined(problem), Unknowns(problem)
    if not (best.model and len(unknowns)):
        return found
    allowed, vector = UNNOTICED * noise_variance(best.fit), unknowns.of(best.conditions)
    for other in minima:
        if other is not best and _rise(best, other.fit) <= allowed:
            apart = np.abs(unknowns.of(other.conditions) - vector) >= FAR
            found[unknowns.nuisance] |= apart[: len(unknowns.nuisance)]
    inverse = np.linalg.inv(best.model.hessian)
    is_flat = allowed * inverse.diagonal() > FAR**2
    for place, j in enumerate(unknowns.nuisance):
        if found[j] or not (is_flat[place] or j in doubtful):
            continue
        low, high = (0, 1) if is_flat[place] else np.clip(doubtful[j], 0, 1)
        far = [x for x in (vector[place] - FAR, vector[place] + FAR) if low <= x <= high]
        found[j] = any(
            profiled(problem, values, best, j, problem.nuisance[j].value(share)) <= allowed
            for share in sorted(far, key=lambda x: abs(x - 0.5))
        )
    for place, k in enumerate(unknowns.ratios, len(unknowns.nuisance)):
        if is_flat[place]:  # The other unknowns follow as the Hessian says.
            step = _FAR_RATIO * inverse[place] / inverse[place, place]
            ends = (unknowns.moved(best.conditions, vector + way * step) for way in (-1, 1))
            found[len(problem.nuisance) + k] = any(
                _rise_from(problem, values, best, end, rounds=1) <= allowed for end in ends
            )
    return found


def profiled(
    problem: Problem, values: Sequence[Values], best: Settled, j: int, value: float
) -> float:
    """How far the objective rises if nuisance parameter j has this value. NaN if nothing fits."""
    start = best.conditions.with_values({j: value})
    return _rise_from(problem.holding({j: value}), values, best, start)


def _rise_from(
    problem: Problem,
    values: Sequence[Values],
    best: Settled,
    start: Conditions,
    rounds: int = ROUNDS,
) -> float:
    # With another penalty, the least objective would not be at the fitted value.
    loop = Loop(problem, values, tuning=False, earlier=best.fit.mixtures._replace(frozen=True))
    try:
        return _rise(best, loop.settle(start, rounds).fit)
    except NoMixtureError:
        return np.nan


def _rise(best: Settled, other: LinearFit) -> float:
    rise = deviance_changes(best.fit, other) @ best.conditions.levels**-2.0
    return float(rise + penalty_of(other) - penalty_of(best.fit))
