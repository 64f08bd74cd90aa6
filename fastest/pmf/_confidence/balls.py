"""The confidence set of each curve: a ball around its coordinates in the leading directions.

The best number of directions depends on the true ratio of signal to noise. Choosing it from the
data would void the guarantee. So a small share of the risk buys limits on that ratio, and the ball
has the fewest directions and the greatest radius of any ratio between them.

A greater ball keeps the guarantee. So an estimated σ may be raised to the size of an adequate fit's
misfit, which would otherwise narrow the bounds, and then leave none.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastest._types import Bools, Floats, Ints, Values
from fastest.pmf._confidence.space import Space
from fastest.pmf._diagnostics import EXACT, TOLERATED

_SHARE = 0.004  # The share of the risk for each of the three limits.
_ROOM = 1.05  # However low the level, the ball is this much wider than an adequate misfit.
_SINGLE = 2.0**-24  # The relative rounding error of single precision.
_QUIETEST = 1e-11  # Of the data's length. Less noise would drown in rounding error.


class Balls(NamedTuple):
    """Curve k's mixture lies within `radii[k]` of `centres[k]`, in `ranks[k]` coordinates."""

    centres: Floats
    radii: Floats
    ranks: Ints
    strained: Bools  # Whether the misfit lies far outside the ball that the noise alone gives.

    def take(self, curves: slice) -> "Balls":
        return Balls(
            self.centres[curves], self.radii[curves], self.ranks[curves], self.strained[curves]
        )


def confidence_balls(space: Space, data: Sequence[Values], level: float, fitted: Floats) -> Balls:
    """For rows of data; see `Evidence`."""
    least_squares, count = space.least_squares, len(space.strengths)
    targets, units, outside = least_squares.targets(data)
    centres, known = targets @ space.directions.T, least_squares.sigma
    if not count:
        return Balls(centres, np.ones(len(units)), *(np.zeros(len(units), t) for t in (int, bool)))
    if known:
        freedom, sigma = None, known / np.abs(units)
    else:
        freedom = space.noise_freedom
        rest = targets - centres @ space.directions
        sigma = np.sqrt((np.vecdot(rest, rest) + outside) / freedom)
    length = np.sqrt(np.vecdot(centres, centres))
    floor = max(_QUIETEST, least_squares.model_error) * np.where(length > 0, length, 1.0)
    sigma = np.maximum(np.maximum(sigma, floor), _rounding(space, data) / np.abs(units))
    ranks, radii, quantiles = _sizes(space, sigma[:, None], freedom, length[:, None], level)
    misfits = (centres - fitted / units[:, None]) * (np.arange(count) < ranks[:, None])
    misfit = np.sqrt(np.vecdot(misfits, misfits)) * (not known)
    strained = misfit > np.maximum(TOLERATED * radii, EXACT * length)
    room = np.maximum(quantiles / np.sqrt(ranks), _ROOM)
    return Balls(centres, np.fmax(radii, room * misfit), ranks, strained)


def _sizes(
    space: Space, sigma: Floats, freedom: float | None, length: Floats, level: float
) -> tuple[Ints, Floats, Floats]:
    """Each ball's rank, its radius, and that rank's quantile in units of σ.

    `sigma` was estimated with this `freedom`, or is known. `length` is that of the centre.
    """
    from scipy.special import chdtri, fdtri

    strengths, relative, share = space.strengths, space.relative, _SHARE * (1 - level)
    counts, risk = np.arange(1, len(strengths) + 1), 1 - level - relative * share
    if freedom is None:
        least, greatest, quantiles = 1.0, 1.0, np.sqrt(chdtri(counts, risk))
    else:  # The true σ lies between two factors on its estimate.
        least, greatest = np.sqrt(freedom / chdtri(freedom, [share, 1 - share]))
        quantiles = np.sqrt(counts * fdtri(counts, freedom, 1 - risk + 2 * share))
    # Direction i counts if σ < strengths[i] · signal, and the signal is known to error · σ.
    signal, error = (length, chdtri(counts[-1], share) ** 0.5) if relative else (1.0, 0.0)
    certain = sigma * greatest * (1 + strengths * error) < strengths * signal
    with np.errstate(divide="ignore", invalid="ignore"):
        possible = strengths * signal / np.maximum(least * (1 - strengths * error), 0.0)
    possible[..., 0] = np.inf  # The greatest sigma at which each direction may count.
    # Signal can inflate an estimate, so the ball must contain that of any smaller one.
    reach = sigma * ~(possible < sigma) if freedom is None else np.fmin(sigma, possible)
    ranks = np.maximum(certain.sum(axis=1), 1)
    return ranks, (quantiles * reach).max(axis=1), quantiles[ranks - 1]


def _rounding(space: Space, data: Sequence[Values]) -> Floats:
    """The least σ of rows that were held in single precision, and 0 for the others."""
    parts = np.nan_to_num(np.hstack(data).view(float))
    with np.errstate(over="ignore"):
        single = (parts.astype(np.float32) == parts).all(axis=1)
    return single * _SINGLE * np.abs(space.least_squares.weigh(data)).max(axis=1)
