"""Data that are drawn from a fit's own noise model."""

import numpy as np

from fastest._types import Bools, Floats, Values
from fastest.pmf._problem.noise import Noise
from fastest.pmf._problem.variance import UNEVEN, unevenness, variance_function

_MOST_COUNTS = 1e15  # NumPy refuses means near 2⁶³, and at this one the law is normal anyway.


def resamples(
    noise: Noise, sigma: float, values: Values, mean: Values, count: int, rng: np.random.Generator
) -> Values:
    """New flat data around one set's fitted `mean`, with the gaps of its `values`."""
    level, seen = noise.level or sigma, ~np.isnan(values)
    if noise.kind == "poisson":
        draws = _counts(noise, level, mean[seen], seen, count, rng)
    elif noise.kind == "rician":
        parts = level * _normals(noise.pointwise, seen, True, count, rng)
        draws = np.abs(np.maximum(mean[seen], 0.0) + parts)
    else:
        spread = shown_spread(noise, values, mean)
        draws = mean[seen] + level * _normals(spread, seen, values.dtype.kind == "c", count, rng)
    curves = np.full((count, len(values)), np.nan, draws.dtype)
    curves[:, seen] = draws
    return curves


def shown_spread(noise: Noise, values: Values, mean: Values) -> Floats | None:
    """Without outliers. Noise of which nothing was said follows the signal if the residuals do."""
    known, residuals = noise.spread(), values - mean
    if noise.follows_mean:
        law = noise.law(values, mean)
        if noise.kind != "absolute":
            return law.spread(mean) / law.inflation * ((values != 0) | (mean != 0))
        residuals = np.where(law.outliers, np.nan, residuals)
    if noise.level or known is not None or unevenness(residuals, mean) <= UNEVEN:
        return known
    spread = variance_function(residuals, mean).spread(mean) * ((values != 0) | (mean != 0))
    return spread / np.sqrt(np.mean(spread[~np.isnan(residuals)] ** 2))


def _normals(
    spread: Floats | None, seen: Bools, is_complex: bool, count: int, rng: np.random.Generator
) -> Values:
    """Each part of a complex value has the whole spread, as `Whitener` assumes."""
    draws: Values = rng.standard_normal((count, seen.sum() * (1 + is_complex)))
    draws = draws.view(complex) if is_complex else draws
    if spread is None:
        return draws
    if spread.ndim == 1:
        return draws * spread[seen]
    return draws @ np.linalg.cholesky(spread[np.ix_(seen, seen)]).T


def _counts(
    noise: Noise, level: float, mean: Floats, seen: Bools, count: int, rng: np.random.Generator
) -> Floats:
    """Poisson counts, in the unit that makes their variance sigma² times their mean."""
    unit = (level if noise.pointwise is None else level * noise.pointwise[seen]) ** 2
    unit = np.maximum(unit, mean.max() / _MOST_COUNTS)
    return unit * rng.poisson(np.maximum(mean, 0) / unit, (count, len(mean)))
