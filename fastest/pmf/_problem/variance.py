"""How the noise grows with the signal, as the residuals of a fit show it."""

from typing import NamedTuple

import numpy as np

from fastest._types import TINY, Floats, Values

# The score above which noise is taken to follow the signal. Even noise passes it in 1 to 3% of
# curves. A miss costs coverage and a false alarm only a little width, so it is low.
UNEVEN = 2.0
_FLOORS = 10.0 ** -np.arange(0.5, 6.5, 0.5)  # Those tried, as shares of the greatest mean.
_STEEPEST = 1.5  # The greatest γ. No instrument's noise grows faster.
_STEPS, _LONGEST_STEP = 8, 0.4  # Of Newton's method in γ, which may overshoot from afar.
_TIED = 1.0  # A higher floor is preferred unless it lowers the log-likelihood by more than this.


class VarianceFunction(NamedTuple):
    """The noise's standard deviation is proportional to (|mean|² + floor²)^(γ/2)."""

    gamma: float
    floor: float

    def spread(self, mean: Values) -> Floats:
        return np.asarray(np.hypot(np.abs(mean), self.floor) ** self.gamma)


def unevenness(residuals: Values, means: Values) -> Floats:
    """For each row, the score test of Breusch and Pagan for a variance that rises with |mean|.

    It is about standard normal for even noise. The residuals are unweighted, and NaN in gaps.
    """
    seen = ~np.isnan(residuals)
    count = np.maximum(seen.sum(axis=-1, keepdims=True), 1)
    squares = _scaled(np.where(seen, residuals, 0.0)) ** 2
    sizes = np.sqrt(_scaled(np.where(seen, means, 0.0)))
    sizes = seen * (sizes - sizes.sum(axis=-1, keepdims=True) / count)
    variance = 1.0 if residuals.dtype.kind == "c" else 2.0  # Of a square, over its squared mean
    error = squares.sum(axis=-1) / count[..., 0] * np.sqrt(variance * np.vecdot(sizes, sizes))
    return np.asarray(np.vecdot(squares, sizes) / np.maximum(error, TINY))


def variance_function(
    residuals: Values, mean: Values, leverages: Floats | None = None
) -> VarianceFunction:
    """The one of greatest normal likelihood, for one curve's flat, unweighted residuals.

    Gaps (NaN) and structural zeros, where the mean and the residual are both 0, do not count. A
    point whose leverage is h counts as 1 − h of one, since the fit has absorbed that much noise.
    """
    used = ~np.isnan(residuals) & ((mean != 0) | (residuals != 0))
    if not (residuals[used].any() and mean[used].any()):
        return VarianceFunction(0.0, 1.0)
    squares, sizes = _scaled(residuals[used]) ** 2, _scaled(mean[used])
    counts = np.ones(len(sizes)) if leverages is None else np.maximum(1 - leverages[used], TINY)
    logs = np.log(sizes**2 + _FLOORS[:, None] ** 2)
    logs -= (logs @ counts / counts.sum())[:, None]
    # For each floor, γ minimises log Σ squares · exp(−γ logs), which is convex.
    gammas = np.full(len(_FLOORS), 0.5)
    for _ in range(_STEPS):
        terms = squares * np.exp(-gammas[:, None] * logs)
        totals = terms.sum(axis=1)
        slopes = np.vecdot(terms, logs) / totals
        curvatures = np.maximum(np.vecdot(terms * logs, logs) / totals - slopes**2, TINY)
        steps = slopes / np.maximum(curvatures, np.abs(slopes) / _LONGEST_STEP)
        gammas = np.clip(gammas + steps, 0.0, _STEEPEST)
    likelihoods = -counts.sum() / 2 * np.log(totals)
    best = np.argmax(likelihoods >= likelihoods.max() - _TIED)
    return VarianceFunction(float(gammas[best]), float(_FLOORS[best] * np.abs(mean[used]).max()))


def _scaled(values: Values) -> Floats:
    """Sizes as shares of the greatest in each row, so that no power of them overflows."""
    sizes = np.abs(values)
    return np.asarray(sizes / np.maximum(sizes.max(axis=-1, keepdims=True), TINY))
