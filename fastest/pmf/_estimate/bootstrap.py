"""Data that are drawn from a fit's own noise model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fastest._types import TINY, Bools, Floats, Values
from fastest.pmf._estimate.estimate import estimate_with_means
from fastest.pmf._estimate.phase import in_phase
from fastest.pmf._problem.noise import Noise
from fastest.pmf._problem.problem import Problem
from fastest.pmf._problem.variance import FEW, UNEVEN, unevenness

_MOST_COUNTS = 1e15  # NumPy refuses means near 2⁶³, and at this one the law is normal anyway.
# The scores from which resamples follow the variance that the residuals show. Few values hide
# uneven noise, and if it is even after all, the fitted variance is nearly so too.
_SUSPECTED, _SUSPECTED_AMONG_FEW = 1.0, 0.6
# A slope is raised by so many standard errors, for about 95% coverage. It is at most doubled, so
# that one that is lost in its own error stays nearly level.
_MARGIN, _MARGIN_AMONG_FEW = 1.0, 2.5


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
    uneven = _score(noise, values, mean) > UNEVEN
    if noise.kind == "absolute" and not uneven:
        return noise.spread()
    law = (replace(noise, kind="power") if uneven else noise).law(values, mean)
    spread = law.spread(mean) / law.inflation * ((values != 0) | (mean != 0))
    return spread / np.sqrt(np.mean(spread[~np.isnan(values)] ** 2)) if uneven else spread


def shown_noises(problem: Problem, curve: Values, uneven: Sequence[bool]) -> list[Noise]:
    """Each set's noise, with a sigma for each value where it is `uneven`.

    A fit with even weights absorbs most of the noise of the greatest values, which matters most. So
    their variance comes from a fit with power noise.
    """
    noises = [data.noise for data in problem.sets]
    if not any(uneven):
        return noises
    sets = [
        replace(data, noise=replace(data.noise, kind="power")) if own else data
        for data, own in zip(problem.sets, uneven, strict=True)
    ]
    found, means = estimate_with_means(problem.but(sets=tuple(sets)), curve)
    for k in np.flatnonzero(uneven):
        values = problem.split(curve)[k][0]
        values = in_phase(values, found.phase[0, k]) if problem.phased[k] else values
        spread = shown_spread(sets[k].noise, values, means[k][0])
        assert spread is not None
        raised = _with_margin(spread, ~np.isnan(values) & (spread > 0))
        noises[k] = Noise("absolute", float(found.sigma[0, k]), raised)
    return noises


def _with_margin(spread: Floats, used: Bools) -> Floats:
    """A fitted spread, raised where it is great to allow for the error of its slope.

    Resamples would otherwise treat it as known, and too often show too little noise.
    """
    logs = np.log(spread[used])
    logs -= logs.mean()
    margin = _MARGIN_AMONG_FEW if len(logs) < FEW else _MARGIN
    error = min(margin / np.sqrt(2 * (logs @ logs) + TINY), 1.0)
    raised = spread.copy()
    raised[used] *= np.exp(error * np.maximum(logs, 0.0))
    return raised


def may_be_uneven(noise: Noise, values: Values, mean: Values) -> bool:
    """Whether nothing was said of the noise, and the residuals hint that it follows the signal."""
    is_few = np.count_nonzero(~np.isnan(values)) < FEW
    return _score(noise, values, mean) > (_SUSPECTED_AMONG_FEW if is_few else _SUSPECTED)


def _score(noise: Noise, values: Values, mean: Values) -> float:
    """That of `unevenness` without outliers, or 0 if the user said what the noise is."""
    if not noise.is_unstated:
        return 0.0
    residuals = values - mean
    if noise.robust:
        residuals[noise.law(values, mean).outliers] = np.nan
    return float(unevenness(residuals, mean))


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
