"""The outer loop over all that is not linear: the weights that the noise implies, and the phase."""

from collections.abc import Sequence

import numpy as np

from fastest._types import Values
from fastest.pmf._estimate.estimates import Estimates, summarised
from fastest.pmf._estimate.estimator import Estimator
from fastest.pmf._estimate.linear import estimator_for, linear_fit
from fastest.pmf._estimate.phase import in_phase, phase_change, principal_phase
from fastest.pmf._problem.least_squares import LeastSquares, weighting
from fastest.pmf._problem.problem import Problem

_ROUNDS = 40
# Changes of the weights, relative, and of the phase, in radians: at which they are final, and at
# which they still count as converged when the rounds have run out.
_SETTLED, _ACCEPTED = 1e-6, 1e-3
# An estimator's tuning could jump for ever, so it is kept from this change on, or from this round.
_NEARLY_SETTLED, _TUNING_ROUNDS = 0.01, 5


def is_iterated(problem: Problem) -> bool:
    """Whether each curve needs weights or a phase of its own."""
    return problem.has_own_weights or any(problem.phased)


def estimate(problem: Problem, curves: Values, usual: Estimator | None = None) -> Estimates:
    """Fit flat curves that have the same gaps. There is only one if `is_iterated`.

    `usual` may be given for curves that have no gaps or sigma of their own.
    """
    values = problem.split(curves)
    estimator = usual or _estimator(problem, values, [None])
    if is_iterated(problem):
        return _iterate(estimator, values)
    return summarised(linear_fit(estimator, values))


def _estimator(
    problem: Problem, values: Sequence[Values], means: Sequence[Values | None]
) -> Estimator:
    rows = zip(problem.sets, values, means, strict=True)
    weightings = [weighting(data, own[0], mean) for data, own, mean in rows]
    return estimator_for(problem)(LeastSquares(problem, problem.sample, weightings))


def _iterate(estimator: Estimator, values: Sequence[Values]) -> Estimates:
    """Alternate between the measure, and the weights and the phase that its mean implies."""
    problem, (curve,) = estimator.least_squares.problem, values
    noise, (rotating,) = problem.sets[0].noise, problem.phased
    if noise.kind == "poisson" and (curve < 0).any():
        raise ValueError("v must not be negative with `noise='poisson'`; fit the raw counts")
    evaluations, mean, earlier = 0, None, None
    phase = _first_phase(estimator, curve) if rotating else 0.0
    for done in range(_ROUNDS):
        fit = linear_fit(estimator, [in_phase(curve, phase) if rotating else curve], earlier)
        evaluations += fit.mixtures.evaluations[0]
        whitener = estimator.least_squares.blocks[0].whitener
        turn = phase_change(whitener, curve[0], fit.means[0][0], phase) if rotating else 0.0
        change = abs(turn)
        if noise.follows_mean:
            mean, drift = noise.next_mean(fit.curves[0][0], mean, fit.means[0][0])
            change = max(change, drift)
        if change <= _SETTLED or done == _ROUNDS - 1:
            break
        if change < _NEARLY_SETTLED or done >= _TUNING_ROUNDS:
            earlier = fit.mixtures
        phase += turn
        if noise.follows_mean:
            estimator = _estimator(problem, fit.curves, [mean])
    converged = fit.mixtures.converged & (change <= _ACCEPTED)
    mixtures = fit.mixtures._replace(evaluations=np.array([evaluations]), converged=converged)
    found = summarised(fit._replace(mixtures=mixtures))
    return found._replace(phase=np.angle([[np.exp(1j * phase)]]))


def _first_phase(estimator: Estimator, curve: Values) -> float:
    """The principal phase, or its opposite if that fits better."""
    least_squares = estimator.least_squares
    phase = principal_phase(least_squares.blocks[0].whitener, curve[0])
    targets = least_squares.targets([in_phase(curve, phase) * [[1], [-1]]])
    misfits = np.sqrt([estimator.rough_objective(target) for target in targets.values])
    there, opposite = misfits * np.abs(targets.units)
    return phase + np.pi if opposite < there else phase
