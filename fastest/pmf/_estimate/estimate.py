"""From curves to their estimates."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from fastest._types import TINY, Bools, Values
from fastest.pmf._estimate.conditions import Conditions, Unknowns, plain_conditions
from fastest.pmf._estimate.estimates import Estimates, summarised
from fastest.pmf._estimate.estimator import Estimator
from fastest.pmf._estimate.linear import LinearFit, NoMixtureError, estimator_for, linear_fit
from fastest.pmf._estimate.outer import Loop, Settled, deviance_changes, squares_of
from fastest.pmf._estimate.profile import undetermined
from fastest.pmf._estimate.starts import is_new, starts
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
    tried, doubtful = starts(problem, values)
    minima = [Loop(problem, values, usual).settle(tried[0]), *_settled(problem, values, tried[1:])]
    best = _most_likely(minima)
    is_open = undetermined(problem, values, best, minima, doubtful)
    if _may_be_local(problem, best, is_open):
        more, _ = starts(problem, values, thorough=True)
        tried += [one.conditions for one in minima]
        if new := _settled(problem, values, [one for one in more if is_new(problem, one, tried)]):
            best = _most_likely(minima := minima + new)
            is_open = undetermined(problem, values, best, minima, doubtful)
    mixtures = best.fit.mixtures
    evaluations = np.sum([one.fit.mixtures.evaluations for one in minima], axis=0)
    parameters = mixtures.parameters + len(Unknowns(problem))
    mixtures = mixtures._replace(evaluations=evaluations, parameters=parameters)
    found = summarised(best.fit._replace(mixtures=mixtures))._replace(
        phase=np.angle(np.exp(1j * best.conditions.phases))[None],
        undetermined=is_open[None],
    )
    return found, best.fit.means


def _settled(
    problem: Problem, values: Sequence[Values], rivals: Sequence[Conditions]
) -> list[Settled]:
    found = []
    for start in rivals:
        with suppress(NoMixtureError):  # A lesser minimum may have no fit at all.
            found.append(Loop(problem, values).settle(start))
    return found


def _may_be_local(problem: Problem, best: Settled, is_open: Bools) -> bool:
    """Whether unknowns were scanned one at a time, and the fit is poor or makes no use of one."""
    unknowns = Unknowns(problem)
    if not unknowns.nuisance or len(unknowns) == 1:
        return False
    return bool(is_open[unknowns.nuisance].any() or not summarised(best.fit).adequate.all())


def _most_likely(minima: Sequence[Settled]) -> Settled:
    best, *others = minima
    for other in others:
        if _is_more_likely(other.fit, best.fit):
            best = other
    return best


def _is_more_likely(fit: LinearFit, other: LinearFit) -> bool:
    total = 0.0
    for k, change in enumerate(deviance_changes(fit, other)):
        rows, squares = fit.least_squares.blocks[k], squares_of(fit, k)
        if level := rows.data.noise.level:
            total += change / level**2
        else:
            ratio = max(squares + change, TINY) / max(squares, TINY)
            total += rows.whitener.freedom * np.log(ratio)
    return total > 0
