"""How likely one set's data are, given their mean."""

import numpy as np

from fastest._types import TINY, Floats, Values
from fastest.pmf._problem import rice
from fastest.pmf._problem.data import DataSet

_SHARES, _WEIGHTS = np.polynomial.legendre.leggauss(4)  # For the path from one mean to another.


def deviance_change(data: DataSet, values: Values, mean: Values, other: Values) -> float:
    """The rise of the quasi-deviance from one flat mean to the other, in units of sigma².

    It is for noise that follows the mean, whose weighted squares cannot be compared.
    """
    noise, seen = data.noise, ~np.isnan(values)
    if noise.kind == "poisson" and noise.pointwise is None and not noise.robust:
        return float(2 * (_poisson(values, mean) - _poisson(values, other))[seen].sum())
    law, step, change = noise.law(values, mean), other - mean, 0.0
    for share, weight in zip(_SHARES, _WEIGHTS, strict=True):
        between = mean + (1 + share) / 2 * step
        spread, residuals = law.spread(between), law.working(values, between) - between
        change -= weight * np.vdot((step / spread)[seen], (residuals / spread)[seen]).real
    return change


def log_likelihood(data: DataSet, values: Values, mean: Values) -> float:
    """At the most likely sigma, unless that is known. Counts are taken as such."""
    noise, seen = data.noise, ~np.isnan(values)
    if has_counts(data, values):
        from scipy.special import gammaln

        return float((_poisson(values, mean) - gammaln(values + 1))[seen].sum())
    if noise.kind == "rician":
        law = noise.law(values, mean)
        sigma = law.sigma * law.pointwise * law.inflation
        return float(rice.log_density(values, np.maximum(mean, 0.0), sigma)[seen].sum())
    residuals, spread = (values - mean)[seen], noise.spread(values, mean)
    if spread is None:
        log_spread = 0.0
    elif spread.ndim == 1:
        residuals, log_spread = residuals / spread[seen], np.log(spread[seen]).sum()
    else:
        factor = np.linalg.cholesky(spread[np.ix_(seen, seen)])
        residuals, log_spread = np.linalg.solve(factor, residuals), np.log(factor.diagonal()).sum()
    parts = 2 if values.dtype.kind == "c" else 1
    count, squares = parts * len(residuals), np.vdot(residuals, residuals).real
    variance = noise.level**2 if noise.level else squares / count + TINY
    return float(
        -(count * np.log(2 * np.pi * variance) + squares / variance) / 2 - parts * log_spread
    )


def has_counts(data: DataSet, values: Values) -> bool:
    """Whether the values are Poisson counts themselves, and not in some other unit."""
    noise, known = data.noise, values[~np.isnan(values)]
    unscaled = noise.level in (None, 1) and noise.pointwise is None and not noise.robust
    return noise.kind == "poisson" and unscaled and bool((known == known.round()).all())


def _poisson(counts: Floats, mean: Floats) -> Floats:
    mean = np.maximum(mean, TINY)
    return counts * np.log(mean) - mean
