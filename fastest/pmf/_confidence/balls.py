"""The confidence set of each curve: a ball around its coordinates in the leading directions.

The best number of directions depends on the true ratio of signal to noise. Choosing it from the
data would void the guarantee. So a small share of the risk buys limits on that ratio, and the ball
has the fewest directions and the greatest radius of any ratio between them.
"""

from typing import NamedTuple

import numpy as np

from fastest._types import Floats, Ints
from fastest.pmf._confidence.space import Space
from fastest.pmf._fitting.factored import Factored
from fastest.pmf._fitting.forward import Values

_SPARED = 0.004  # The share of the risk for each of the three limits.
_QUIETEST = 1e-11  # Of the data's length. Less noise would drown in rounding error.


class Balls(NamedTuple):
    """Curve k's mixture lies within `radii[k]` of `centres[k]`, in `ranks[k]` coordinates."""

    centres: Floats
    radii: Floats
    ranks: Ints


def confidence_balls(space: Space, data: Values, level: float, idle: float = 0.0) -> Balls:
    """For rows of data. `idle` degrees of freedom hold no noise."""
    from scipy.special import chdtri, fdtri

    system, most = space.system, len(space.strengths)
    targets, units = system.targets(data)
    centres, risk = targets @ space.directions.T, 1 - level
    if not most:
        return Balls(centres, np.ones(len(data)), np.zeros(len(data), np.int64))
    ranks, spared = np.arange(1, most + 1), _SPARED * risk
    if known := system.setup.noise.level:
        sigma, least, greatest = known / np.abs(units), 1.0, 1.0
        quantiles = chdtri(ranks, risk - spared * (not system.simplex))
    else:
        freedom = max(system.whitener.freedom - most - idle, 1)
        sigma = np.sqrt(_left_over(space, data, targets, units, centres) / freedom)
        least, greatest = np.sqrt(freedom / chdtri(freedom, [spared, 1 - spared]))
        quantiles = ranks * fdtri(ranks, freedom, level + spared * (3 - system.simplex))
    length = np.sqrt(np.vecdot(centres, centres))[:, None]
    quietest = max(_QUIETEST, system.model_error)
    sigma = np.maximum(sigma[:, None], quietest * np.where(length > 0, length, 1.0))
    signal, doubt = (1.0, 0.0) if system.simplex else (length, chdtri(most, spared) ** 0.5)
    # Direction i counts if σ < strengths[i] · signal, and the signal is known to doubt · σ.
    strengths = space.strengths
    certain = sigma * greatest * (1 + strengths * doubt) < strengths * signal
    with np.errstate(divide="ignore", invalid="ignore"):
        limits = strengths * signal / np.maximum(least * (1 - strengths * doubt), 0.0)
    limits = np.where(ranks == 1, np.inf, limits)
    reach = np.fmin(sigma, limits) if not known else sigma * ~(limits < sigma)
    radii = (np.sqrt(quantiles) * reach).max(axis=1)
    return Balls(centres, radii, np.maximum(certain.sum(axis=1), 1))


def _left_over(
    space: Space, data: Values, targets: Floats, units: Floats, centres: Floats
) -> Floats:
    """The sum of squares in all other directions."""
    system, rest = space.system, targets - centres @ space.directions
    squares = np.vecdot(rest, rest)
    if isinstance(system.setup.forward, Factored):  # A difference, with its rounding error.
        squares += system.outside(data, targets, units) + 1e-15 * np.vecdot(targets, targets)
    return squares
