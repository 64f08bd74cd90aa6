"""Data that are drawn from a fit's own noise model."""

from typing import Any

import numpy as np

from fastest import _checks
from fastest._types import Bools, Floats
from fastest.pmf._fitting.forward import Values
from fastest.pmf._fitting.noise import Noise
from fastest.pmf._fitting.setup import Setup

_MOST_COUNTS = 1e15  # NumPy refuses means near 2⁶³, and at this one the law is normal anyway.


def resamples(setup: Setup, v: Values, fitted: Values, sigma: Any, count: int, rng: Any) -> Values:
    """New data around the `fitted` curve, with the shape and the gaps of v."""
    count, noise = _checks.count("n", count), setup.noise
    _checks.fits_in_memory("the resamples", 4.0 * count * v.nbytes, "ask for a smaller n")
    try:
        rng = np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise type(error)(f"rng must be a seed, a NumPy Generator or None: {error}") from None
    data, mean = setup.cut(v), setup.cut(fitted)
    level, seen = noise.level or sigma, ~np.isnan(data)
    if noise.kind == "poisson":
        draws = _counts(noise, level, mean[seen], seen, count, rng)
    else:
        draws = _normals(noise.spread(data, mean), seen, setup.is_complex, count, rng)
        draws *= level
        draws += mean[seen]
    curves = np.full((count, *v.shape), np.nan, draws.dtype)
    curves[:, ~np.isnan(v)] = draws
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
