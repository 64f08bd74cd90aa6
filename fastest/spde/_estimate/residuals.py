"""Tests of a model's assumptions on its standardised increments.

Each is scaled by the data's own scatter, so that heavy tails and outliers pass, and allows for
modes that are correlated with each other. Each screens its statistic before it imports SciPy.
"""

import math
from typing import NamedTuple

import numpy as np

from fastest._kernels.spde.residuals import cross_sums, drift_ratio, lag_sums
from fastest._types import Bools, Floats
from fastest.spde._estimate.intervals import LEVEL, quantile
from fastest.spde._laws.law import ratio

# The most chance that a test refuses valid data, and a normal z that stays well within it
_REFUSING, REFUSING_Z = 1e-5, 4.9
_WIDENING, WIDENING_Z = 1e-4, 3.7  # The same, where the only consequence is a wider interval
_LAGGED, _LAGGED_Z = 1e-3, 3.1  # The same for a correlation that measurement error half hides
# Smaller departures hardly move θ̂, though long paths show them. Rounding may leave such a one.
_LEAST_CORRELATION, _LEAST_DRIFT_RATIO = 0.02, 2.0
_POOLED_FACTOR, _MODE_FACTOR = 1.1, 2.0  # In the variance of all modes, and of one
_KURTOSIS_Z = 6.0  # A sample's kurtosis is skewed, so chance reaches further than for a normal z.
_FEWEST_TIMES = 8  # For judging the correlation in time by its own scatter over time
_MOST_BLOCKS = 256  # Of times, from which the correlation between modes is judged
_LONG_BLOCKS = 10  # More would be shorter than a filter's memory, and fewer cost much width.

_Sums = tuple[float, float, float, float]  # Those of `cross_sums`


class Drifts(NamedTuple):
    """For each mode's own rate: its score and information, the scores' scatter, and their count."""

    scores: Floats
    information: Floats
    scatter: Floats
    counts: Floats


def lag_correlation(z: Floats) -> float:
    """The correlation of successive entries of z (modes, times), or 0 if it could be chance."""
    times = z.shape[1] - 1
    by_time = np.zeros(times)
    total, squares, together, size = lag_sums(z, by_time)
    if not (total**2 > REFUSING_Z**2 * squares and abs(total) > _LEAST_CORRELATION * size):
        return 0.0
    from scipy.special import stdtr

    if total > 0:  # A drift that is a little off, as after an outlier, is no memory.
        seen = z != 0
        counts, pairs = seen.sum(axis=1), (seen[:, 1:] & seen[:, :-1]).sum(axis=1)
        products = z.sum(axis=1) ** 2 - np.vecdot(z, z)
        if total - pairs @ ratio(products, counts * (counts - 1.0)) < REFUSING_Z * squares**0.5:
            return 0.0
    # Correlated modes make the sums over modes scatter more than their terms suggest.
    if (times := np.count_nonzero(by_time)) >= _FEWEST_TIMES:
        scatter = max(together - total**2 / times, 0.0) * times / (times - 1)
        if scatter > 2 * squares and stdtr(times - 1, -abs(total) / scatter**0.5) > _REFUSING:
            return 0.0
    return total / size


def drifts_disagree(drifts: Drifts, parameters: int, z: Floats) -> bool:
    """An F test of whether the modes' own rates fit μ·θ."""
    total, modes, within = drift_ratio(*drifts)
    if (between := modes - parameters) < 1:
        return False
    if not total / between > max(_LEAST_DRIFT_RATIO, 1 + REFUSING_Z * (2 / between) ** 0.5):
        return False
    from scipy.special import fdtrc

    return bool(fdtrc(min(between, _independent_modes(z)), within, total / between) < _REFUSING)


def _independent_modes(z: Floats) -> float:
    """Satterthwaite's count, less what chance alone takes from it."""
    if not (z := z[:, z.any(axis=0)]).size:
        return math.inf
    z = np.add.reduceat(z, np.arange(0, z.shape[1], math.ceil(z.shape[1] / _MOST_BLOCKS)), axis=1)
    z = z[np.ptp(z, axis=1) > 0]
    z = z - z.mean(axis=1, keepdims=True)
    z /= np.linalg.norm(z, axis=1, keepdims=True)
    modes, times = z.shape
    if not modes:
        return 1.0
    gram = z.T @ z if times < modes else z @ z.T
    squares = (gram**2).sum() - modes * (modes - 1) / (times - 1)
    return modes**2 / max(squares, modes)


def inflation(
    shares: Floats, expected: float, heavy_tails: bool = False, lagged: bool = False
) -> float:
    """The factor by which the variance of Σ shares (modes, times) exceeds the `expected` one.

    That is by correlation between modes, or by more noise than the model has. Either counts only
    where it is beyond chance, so valid data keep the model's own standard error. But `heavy_tails`
    make an excess both likely and hard to prove, and then any counts. A filter of
    measurement error spreads a shared noise over later times, so that the correlation is `lagged`.
    """
    sums = _, apart, _, fourth = _cross_sums(shares)
    chance = 0.0 if heavy_tails else WIDENING_Z * fourth**0.5
    factor = apart / expected if apart - expected > chance else 1.0
    by_correlation = _by_correlation(sums) if _are_correlated(sums) else 1.0
    if lagged and (by_correlation > 1 or _are_correlated_at_a_lag(shares)):
        by_correlation = max(by_correlation, _by_correlation(_cross_sums(_long_blocks(shares))))
    return factor * by_correlation


def _cross_sums(shares: Floats) -> _Sums:
    return cross_sums(shares, np.zeros((2, shares.shape[1])))


def _are_correlated(sums: _Sums, chance: float = _WIDENING, z: float = WIDENING_Z) -> bool:
    together, apart, spread, fourth = sums
    variance = 2 * (spread - fourth)
    if not together - apart > z * max(variance, 0.0) ** 0.5 > 0:
        return False
    from scipy.special import chdtrc

    freedom = 2 * apart**2 / variance
    return bool(chdtrc(freedom, freedom * together / apart) <= chance)


def _are_correlated_at_a_lag(shares: Floats) -> bool:
    """In sums over ever longer blocks of time. Modes count alike, which shows it soonest."""
    blocks = ratio(shares, np.linalg.norm(shares, axis=1, keepdims=True))
    while not _are_correlated(_cross_sums(blocks), _LAGGED, _LAGGED_Z):
        if blocks.shape[1] < 2 * _FEWEST_TIMES:
            return False
        blocks = blocks[:, :-1:2] + blocks[:, 1::2]
    return True


def _long_blocks(shares: Floats) -> Floats:
    """Sums over a few blocks of time, which hold about equal parts of the information."""
    so_far = np.einsum("kn,kn->n", shares, shares).cumsum()
    starts = np.searchsorted(so_far, so_far[-1] * np.arange(_LONG_BLOCKS) / _LONG_BLOCKS)
    return np.add.reduceat(shares, np.unique(starts), axis=1)


def _by_correlation(sums: _Sums) -> float:
    together, apart, spread, _ = sums
    times = max(apart**2 / spread, 2.0)  # The factor is itself an estimate, from so many times.
    student = (quantile(LEVEL, times - 1) / quantile(LEVEL)) ** 2 * times / (times - 1)
    return float(together / apart * student)


def has_heavy_tails(z: Floats, count: float) -> bool:
    """Whether the kurtosis of so many increments is plainly above a normal law's."""
    return bool(_kurtosis(z, count) - 3 > _KURTOSIS_Z * (24 / count) ** 0.5)


def overdispersion(z: Floats) -> float:
    """The factor by which correlated modes and heavy tails raise a deviance by chance."""
    by_tails = (_kurtosis(z, float(np.count_nonzero(z))) - 1) / 2
    return max(len(z) / _independent_modes(z), 1.0) * max(by_tails, 1.0)


def _kurtosis(z: Floats, count: float) -> float:
    squares = np.square(z).ravel()
    return float(count * (squares @ squares) / squares.sum() ** 2)


def means_are_off(z: Floats, counts: Floats) -> bool:
    """Whether the modes' increments have means, as a constant term in the equation gives them."""
    totals = z.sum(axis=1)
    scatter = np.vecdot(z, z) - ratio(totals**2, counts)
    return drifts_disagree(Drifts(totals, counts.copy(), scatter, counts), 0, z)


def wrong_spreads(z: Floats, counts: Floats) -> Bools:
    """The modes whose variance is not 1, or all if theirs together is not."""
    squares = z**2
    totals = squares.sum(axis=1)
    scatter = np.maximum((squares**2).sum(axis=1) - 2 * totals + counts, 2 * counts)

    def wrong(total: Floats, count: Floats, scatter: Floats, factor: float, limit: float) -> Bools:
        off = (total > factor * count) | (total * factor < count)
        return off & ((total - count) ** 2 > limit * scatter)

    each = wrong(totals, counts, scatter, _MODE_FACTOR, REFUSING_Z**2 + 2 * math.log(len(z)))
    pooled = wrong(totals.sum(), counts.sum(), scatter.sum(), _POOLED_FACTOR, REFUSING_Z**2)
    return each if each.any() else pooled & (counts > 0)
