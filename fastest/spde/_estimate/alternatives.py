"""Likelihood-ratio tests of a model with additive noise against its likeliest alternatives.

A wrong assumption can move the estimate until the increments look right again. Only a fit without
that assumption then shows it.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fastest._kernels.spde.terms import VARIANCE
from fastest._types import Floats
from fastest.spde._estimate.likelihood import Likelihood
from fastest.spde._estimate.residuals import REFUSING_Z, WIDENING_Z, overdispersion
from fastest.spde._estimate.scoring import solve
from fastest.spde._laws.filtered import Filtered

MEASUREMENT_ERROR = "if the data have a measurement error, estimate it with `error=None`"
STEADY_STATE = "if the data have an offset or a steady state, subtract it"
_OUT_OF_EQUILIBRIUM = "if the modes do not start in equilibrium, leave out `u0='stationary'`"
_WORTH_A_FIT = 6.0  # The deviance that one step of scoring must promise


@np.errstate(all="ignore")
def better_alternatives(likelihood: Likelihood, law: Filtered) -> tuple[list[str], Floats]:
    """The mends of those that fit far better, and move θ̂ by more than its standard error.

    One that is only likely counts as a bias, and so gives a factor (p,) on the variance of θ̂.
    `law` is the likelihood's own as a filter.
    """
    fit, mends, factor = likelihood.fit, [], np.ones(len(likelihood.fit.theta))
    for mend, other, x, before in _alternatives(likelihood, law):
        point = other.design.point(x, other.local(x)[1])
        before = point.loglik if before is None else before
        step = solve(point.information, point.gradient[:, None])[:, 0]
        if not 2 * (point.loglik - before) + (step * point.gradient).sum() > _WORTH_A_FIT:
            continue
        best = other.maximum[0]
        deviance = 2 * (best.loglik - before).item() / overdispersion(_innovations(other))
        biases = (best.x[: len(factor)] - fit.theta)[:, 0] ** 2 / fit.cov[..., 0].diagonal()
        if deviance > WIDENING_Z**2 and (biases > 1).any():
            factor = np.fmax(factor, 1 + biases)
            if deviance > REFUSING_Z**2:
                mends.append(mend)
    return mends, factor


def _innovations(likelihood: Likelihood) -> Floats:
    """The standardised ones, at its maximum."""
    assert isinstance(likelihood.law, Filtered)
    trace, _ = likelihood.law.trace(likelihood.local(likelihood.maximum[0].x)[0])
    return np.nan_to_num(trace[0])


def _alternatives(
    likelihood: Likelihood, law: Filtered
) -> Iterator[tuple[str, Likelihood, Floats, Floats | None]]:
    """Each with its mend, the estimate in its parameters, and the log-likelihood to beat.

    None stands for its own at the estimate, if it explains fewer samples.
    """
    model, (found, _) = likelihood.model, likelihood.maximum
    if model.error == 0:
        place = model._mu.shape[1] + (VARIANCE in likelihood.design.unknown)
        other = replace(likelihood, model=replace(model, error=None), law=law)
        yield MEASUREMENT_ERROR, other, np.insert(found.x, place, 0.0, axis=0), found.loglik
    if model._stationary:
        given_start = replace(law, stationary=False)
        other = replace(likelihood, model=replace(model, u0=model._u0), law=given_start)
        yield _OUT_OF_EQUILIBRIUM, other, found.x, None
    # An offset lies wholly in a constant mode, where it passes for a rate of 0.
    if (constant := (model._mu[:, 0] == 0) & (likelihood.counts[:, 0] > 0)).any():
        centred = law.data.copy()
        centred[:, constant] -= np.nanmean(centred[:, constant], axis=0)
        other = replace(likelihood, law=replace(law, data=centred))
        yield STEADY_STATE, other, found.x, found.loglik
