"""How the noise grows with the signal, as the residuals of a fit show it."""

from typing import NamedTuple

import numpy as np

from fastest._types import TINY, Floats, Values

# The score above which noise is taken to follow the signal. Even noise passes it in 1 to 3% of
# curves. A miss costs coverage and a false alarm only a little width, so it is low.
UNEVEN = 2.0
FEW = 64  # Among fewer values the test has little power.
_FLOORS = 10.0 ** -np.arange(0.5, 6.5, 0.5)  # Those tried, as shares of the greatest mean.
_STEEPEST = 1.5  # The greatest γ. No instrument's noise grows faster.
_STEPS, _LONGEST_STEP = 8, 0.4  # Of Newton's method in γ, which may overshoot from afar.
_TIED = 1.0  # A higher floor is preferred unless it lowers the log-likelihood by more than this.
_ODDS_OF_NO_FLOOR = 100.0  # Beforehand, against each floor, where the user expects a power law.


class VarianceFunction(NamedTuple):
    """The noise's standard deviation is proportional to (|mean|² + floor²)^(γ/2)."""

    gamma: float
    floor: float

    def spread(self, mean: Values) -> Floats:
        return np.asarray(np.hypot(np.abs(mean), self.floor) ** self.gamma)

    def gain(self, residuals: Values, mean: Values) -> float:
        """In the log-likelihood of one curve's residuals, over even noise."""
        seen = ~np.isnan(residuals)
        spread, sizes = self.spread(mean[seen]), _scaled(residuals[seen])
        spread /= np.exp(np.log(spread).mean())
        return len(sizes) * float(np.log(np.linalg.norm(sizes) / np.linalg.norm(sizes / spread)))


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
    floors = _FLOORS * np.max(np.abs(mean[~np.isnan(residuals)]))
    counts = np.ones(len(mean)) if leverages is None else np.maximum(1 - leverages, TINY)
    gammas, likelihoods = _profile(residuals, mean, counts, floors)
    best = np.argmax(likelihoods >= likelihoods.max() - _TIED)
    return VarianceFunction(float(gammas[best]), float(floors[best]) or 1.0)


def power_law(residuals: Values, mean: Values, counts: Floats, least: float) -> VarianceFunction:
    """One with no floor but the `least`, unless the residuals call for one.

    The floors are averaged by their likelihoods, so that iterated weights cannot jump between them.
    """
    floors = np.maximum(_FLOORS * np.max(np.abs(mean[~np.isnan(residuals)])), least)
    floors = np.append(floors, least)
    gammas, likelihoods = _profile(residuals, mean, counts, floors)
    shares = np.exp(likelihoods - likelihoods.max())
    shares[-1] *= _ODDS_OF_NO_FLOOR
    shares /= shares.sum()
    return VarianceFunction(float(shares @ gammas), float(np.exp(shares @ np.log(floors))))


def _profile(
    residuals: Values, mean: Values, counts: Floats, floors: Floats
) -> tuple[Floats, Floats]:
    """For each floor, the most likely γ and its log-likelihood."""
    used = ~np.isnan(residuals) & ((mean != 0) | (residuals != 0))
    if not (residuals[used].any() and mean[used].any()):
        return np.zeros(len(floors)), np.zeros(len(floors))
    squares, sizes, counts = _scaled(residuals[used]) ** 2, np.abs(mean[used]), counts[used]
    logs = np.log((sizes / sizes.max()) ** 2 + (floors[:, None] / sizes.max()) ** 2)
    logs -= (logs @ counts / counts.sum())[:, None]
    # For each floor, γ minimises log Σ squares · exp(−γ logs), which is convex.
    gammas = np.full(len(floors), 0.5)
    for _ in range(_STEPS):
        terms = squares * np.exp(-gammas[:, None] * logs)
        totals = terms.sum(axis=1)
        slopes = np.vecdot(terms, logs) / totals
        curvatures = np.maximum(np.vecdot(terms * logs, logs) / totals - slopes**2, TINY)
        steps = slopes / np.maximum(curvatures, np.abs(slopes) / _LONGEST_STEP)
        gammas = np.clip(gammas + steps, 0.0, _STEEPEST)
    return gammas, -counts.sum() / 2 * np.log(totals)


def _scaled(values: Values) -> Floats:
    """Sizes as shares of the greatest in each row, so that no power of them overflows."""
    sizes = np.abs(values)
    return np.asarray(sizes / np.maximum(sizes.max(axis=-1, keepdims=True), TINY))
