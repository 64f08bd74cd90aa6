"""Which mode law serves a model and its data."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from fastest import _checks
from fastest._kernels.spde.increments import even_step
from fastest._types import Floats
from fastest.spde._estimate.likelihood import Likelihood
from fastest.spde._field import Origin
from fastest.spde._laws.additive import AdditiveSums
from fastest.spde._laws.aliased import Aliased, as_rough_as_predicted, noise_exponent
from fastest.spde._laws.bilinear import LogSums
from fastest.spde._laws.filtered import Filtered
from fastest.spde._laws.loadings import Loadings
from fastest.spde._model import Model
from fastest.spde._paths import Paths

METHODS = ("exact", "ito")
_NEGLIGIBLE = 1e-3  # Rounding that is this share of a step's noise changes its variance by 2e-7.
_FEWEST_UNITS = 2.5  # An additive mode that spans fewer units has no white rounding error.
_ALIASING_EVIDENCE = 5.4  # A gain in log-likelihood that chance gives once in 1,000
_NEGLIGIBLE_GAIN = 1e-3  # In log-likelihood: cutoffs this close fit equally well.
_CUTOFFS = np.geomspace(1, 16, 13)  # Beyond these, a lower strength stands for a cutoff.


def checked_method(model: Model, method: str) -> str:
    if _checks.choice("method", method, METHODS) == "ito" and not model._plain:
        raise ValueError(
            "`method='ito'` is not supported with a measurement error, a vector theta, loadings or "
            "estimated weights; use `method='exact'`"
        )
    return method


def likelihood_of(
    model: Model, t: Floats, numbers: Floats, rounding: float = 0.0
) -> Likelihood | Loadings:
    """For paths (R, N, n): log|u| if the model is in logs, and otherwise u."""
    if model._loadings is not None:
        return Loadings.of(model, t, numbers.T)
    if model.error == 0 and not model._additive:
        return Likelihood(model, LogSums.of(t, numbers))
    if model.error == 0 and not rounding and (step := even_step(t)) and np.isfinite(numbers).all():
        return Likelihood(model, AdditiveSums.of(numbers.T, step, model._stationary))
    return Likelihood(model, filter_of(model, t, numbers), rounding)


def filter_of(model: Model, t: Floats, numbers: Floats) -> Filtered:
    name = "additive" if model._additive else "logarithmic" if model._in_logs else "quasi"
    values = np.array(numbers.T, order="C")
    values[np.isinf(values)] = np.nan
    return Filtered(values, t, name, model._stationary)


def likelihood_of_paths(model: Model, paths: Paths, method: str) -> Likelihood | Loadings:
    """With what is known of their rounding and their grid."""
    origin, numbers = paths._origin, numbers_of(model, paths)
    rounding = 0.0 if model._in_logs else origin.resolution**2 / 12
    if rounding and model.error == 0:
        spans = np.fmax.reduce(numbers, axis=-1) - np.fmin.reduce(numbers, axis=-1)
        numbers[spans < _FEWEST_UNITS * origin.resolution] = np.nan
        noise = np.fmin.reduce(np.fmax.reduce(np.abs(np.diff(numbers[0])), axis=1))
        rounding *= not origin.resolution <= _NEGLIGIBLE * noise
    likelihood = likelihood_of(model, paths.t, numbers, rounding)
    if (alpha := noise_exponent(model, origin)) is None or not likelihood.fit.converged.all():
        return likelihood
    if method == "ito":
        raise ValueError(
            "`method='ito'` is not supported for a field's aliased modes; use `method='exact'`"
        )
    theta = float(likelihood.fit.theta[0, 0])
    return _with_aliases(filter_of(model, paths.t, numbers), model, origin, alpha, theta, rounding)


def _with_aliases(
    samples: Filtered, model: Model, origin: Origin, alpha: float, theta: float, rounding: float
) -> Likelihood:
    """With the aliases that the model predicts, unless the field is plainly smoother or rougher.

    Then their strength is estimated, and so is the eigenvalue at which the field's modes end.
    """
    aliased = partial(Aliased.of, samples, model, origin, alpha, theta)
    law = aliased(math.inf)
    predicted = Likelihood(model, law, rounding)
    fitted = replace(predicted, fits_aliasing=True)
    if 2 * alpha + len(origin.periods) < 2:  # Otherwise the model's field has infinite variance.
        local = predicted.local(predicted.maximum[0].x)[0]
        rough = len(origin.periods) > 1 or as_rough_as_predicted(law, model, origin, alpha, local)
        if rough and not _score(fitted) > _score(predicted) + _ALIASING_EVIDENCE:
            return predicted
    best = _likeliest(replace(predicted, law=aliased(cutoff)) for cutoff in _CUTOFFS)
    return max(fitted, replace(best, fits_aliasing=True), key=_score)


def _likeliest(likelihoods: Iterator[Likelihood]) -> Likelihood:
    """Of a series of similar ones. Each search starts where the one before ended."""
    best = next(likelihoods)
    x, highest = best.maximum[0].x, _score(best)
    for likelihood in likelihoods:
        point = likelihood.maximum_near(x, _NEGLIGIBLE_GAIN)
        score = _score(likelihood) if point is None else point.loglik.item()
        x = (point or likelihood.maximum[0]).x
        if score > highest:
            best, highest = likelihood, score
    return best


def _score(likelihood: Likelihood) -> float:
    return likelihood.fit.loglik.item() if likelihood.fit.converged.all() else -math.inf


def numbers_of(model: Model, paths: Paths) -> Floats:
    """The model's modes, as `likelihood_of` takes them. A mode that is always zero was not seen."""
    count = len(model.mu)
    if model._in_logs:
        return paths.log_abs[None, :count]
    return np.where(paths.sign[:count, None] == 0, np.nan, paths.u[:count])[None]
