"""Fits to data that are drawn from a fit's own noise model."""

from typing import Any

import numpy as np

from fastest import _checks, _run
from fastest._types import Bools, Floats
from fastest.pmf._fitting.batch import Fits, Task, fit_each
from fastest.pmf._fitting.forward import Values
from fastest.pmf._fitting.noise import Noise
from fastest.pmf._fitting.result import Fit

_MOST_COUNTS = 1e15  # NumPy refuses means near 2⁶³, and at this one the law is normal anyway.


def bootstrap(fit: Fit, count: int, rng: Any, workers: int | None, progress: bool | None) -> Fits:
    count, workers = _checks.count("n", count), _run.thread_count(workers)
    _checks.fits_in_memory("the resamples", 4.0 * count * fit.v.nbytes, "ask for a smaller n")
    try:
        generator = np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise type(error)(f"rng must be a seed, a NumPy Generator or None: {error}") from None
    smoother = fit._setup.smoother
    if smoother and fit.smoothing:
        smoother = smoother._replace(weight=fit.smoothing.weight)
    task = Task(fit._setup.but(many=True, smoother=smoother), None)
    items = _resamples(fit, count, generator)[:, None]
    return fit_each(task, items, workers=workers, progress=progress)


def _resamples(fit: Fit, count: int, rng: np.random.Generator) -> Values:
    """New data in the shape of the fit's, with the same gaps."""
    setup, noise = fit._setup, fit._setup.noise
    data, mean = setup.cut(fit.v), setup.cut(fit._fitted)
    level, seen = noise.level or fit.sigma, ~np.isnan(data)
    if noise.kind == "poisson":
        draws = _counts(noise, level, mean[seen], seen, count, rng)
    else:
        draws = _normals(noise.spread(data, mean), seen, setup.is_complex, count, rng)
        draws *= level
        draws += mean[seen]
    curves = np.full((count, *fit.v.shape), np.nan, draws.dtype)
    curves[:, ~np.isnan(fit.v)] = draws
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
