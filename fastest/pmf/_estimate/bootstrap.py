"""Data that are drawn from a fit's own noise model."""

import numpy as np

from fastest._types import Bools, Floats, Values
from fastest.pmf._problem.noise import Noise

_MOST_COUNTS = 1e15  # NumPy refuses means near 2⁶³, and at this one the law is normal anyway.


def resamples(
    noise: Noise, sigma: float, values: Values, mean: Values, count: int, rng: np.random.Generator
) -> Values:
    """New flat data around one set's fitted `mean`, with the gaps of its `values`."""
    level, seen = noise.level or sigma, ~np.isnan(values)
    if noise.kind == "poisson":
        draws = _counts(noise, level, mean[seen], seen, count, rng)
    else:
        draws = _normals(noise.spread(values, mean), seen, values.dtype.kind == "c", count, rng)
        draws *= level
        draws += mean[seen]
    curves = np.full((count, len(values)), np.nan, draws.dtype)
    curves[:, seen] = draws
    return curves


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
