"""From curves to their estimates."""

import numpy as np

from fastest._types import TINY, Values
from fastest.pmf._estimate.conditions import Unknowns, plain_conditions
from fastest.pmf._estimate.estimates import Estimates, summarised
from fastest.pmf._estimate.estimator import Estimator
from fastest.pmf._estimate.linear import LinearFit, NoMixtureError, estimator_for, linear_fit
from fastest.pmf._estimate.outer import Loop, deviance_changes, squares_of
from fastest.pmf._estimate.profile import undetermined
from fastest.pmf._estimate.starts import starts
from fastest.pmf._problem.problem import Problem


def is_iterated(problem: Problem) -> bool:
    """Whether each curve needs conditions of its own."""
    free = any(one.free for one in problem.nuisance)
    return free or len(problem.sets) > 1 or problem.has_own_weights or any(problem.phased)


def estimate(problem: Problem, curves: Values, usual: Estimator | None = None) -> Estimates:
    """Fit flat curves that have the same gaps. There is only one if `is_iterated`.

    `usual` may be given for curves that have no gaps or sigma of their own.
    """
    return estimate_with_means(problem, curves, usual)[0]


def estimate_with_means(
    problem: Problem, curves: Values, usual: Estimator | None = None
) -> tuple[Estimates, list[Values]]:
    """`estimate`, and each set's flat fitted curves, which hold only where it is `seen`."""
    values = problem.split(curves)
    if not is_iterated(problem):
        if usual is None:
            usual = estimator_for(problem)(plain_conditions(problem).least_squares(problem, values))
        fit = linear_fit(usual, values)
        return summarised(fit), fit.means
    for data, own in zip(problem.sets, values, strict=True):
        data.noise.require_valid(own)
    (first, *others), doubtful = starts(problem, values)
    best = Loop(problem, values, usual).settle(first)
    evaluations = best.fit.mixtures.evaluations
    for start in others:
        try:
            other = Loop(problem, values).settle(start)
        except NoMixtureError:  # A lesser minimum may have no fit at all.
            continue
        evaluations = evaluations + other.fit.mixtures.evaluations
        best = other if _is_more_likely(other.fit, best.fit) else best
    mixtures = best.fit.mixtures
    parameters = mixtures.parameters + len(Unknowns(problem))
    mixtures = mixtures._replace(evaluations=evaluations, parameters=parameters)
    found = summarised(best.fit._replace(mixtures=mixtures))._replace(
        phase=np.angle(np.exp(1j * best.conditions.phases))[None],
        undetermined=undetermined(problem, values, best, doubtful)[None],
    )
    return found, best.fit.means


def _is_more_likely(fit: LinearFit, other: LinearFit) -> bool:
    total = 0.0
    for k, change in enumerate(deviance_changes(fit, other)):
        rows, squares = fit.least_squares.blocks[k], squares_of(fit, k)
        if level := rows.data.noise.level:
            total += change / level**2
        else:
            total += rows.whitener.freedom * np.log(
                max(squares + change, TINY) / max(squares, TINY)
            )
    return total > 0
