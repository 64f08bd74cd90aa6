"""The least objective as a function of one nuisance parameter."""

from collections.abc import Sequence

import numpy as np

from fastest._types import Bools, Values
from fastest.pmf._estimate.conditions import Unknowns
from fastest.pmf._estimate.linear import NoMixtureError
from fastest.pmf._estimate.outer import Loop, Settled, deviance_changes, noise_variance, penalty_of
from fastest.pmf._problem.problem import Problem

FAR = 0.25  # Of its range. A parameter that can move this far,
UNNOTICED = 4.0  # for this many variances, is not determined: about a χ² test at 95%.


def undetermined(
    problem: Problem, values: Sequence[Values], best: Settled, doubtful: set[int]
) -> Bools:
    """Which nuisance parameters can move far without harm, of the `doubtful` and the flat ones."""
    found, unknowns = np.zeros(len(problem.nuisance), bool), Unknowns(problem)
    if not (best.model and unknowns.nuisance):
        return found
    allowed, vector = UNNOTICED * noise_variance(best.fit), unknowns.of(best.conditions)
    inverse = np.linalg.inv(best.model.hessian)
    for place, j in enumerate(unknowns.nuisance):
        far = [x for x in (vector[place] - FAR, vector[place] + FAR) if 0 <= x <= 1]
        far.sort(key=lambda x: abs(x - 0.5))
        is_flat = allowed * inverse[place, place] > FAR**2
        for share in far if is_flat or j in doubtful else []:
            if profiled(problem, values, best, j, problem.nuisance[j].value(share)) <= allowed:
                found[j] = True
                break
    return found


def profiled(
    problem: Problem, values: Sequence[Values], best: Settled, j: int, value: float
) -> float:
    """How far the objective rises if nuisance parameter j has this value. NaN if nothing fits."""
    nuisance, fit = best.conditions.nuisance.copy(), best.fit
    nuisance[j] = value
    held = problem.holding({j: value})
    # With another penalty, the least objective would not be at the fitted value.
    loop = Loop(held, values, tuning=False, _earlier=fit.mixtures._replace(frozen=True))
    try:
        other = loop.settle(best.conditions._replace(nuisance=nuisance)).fit
    except NoMixtureError:
        return np.nan
    rise = deviance_changes(fit, other) @ best.conditions.levels**-2.0
    return float(rise + penalty_of(other) - penalty_of(fit))
