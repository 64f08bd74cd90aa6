"""A likelihood that is not normal, as a normal one under another prior.

The log-likelihood less its parabola is added to the log of the prior.
"""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np

from fastest._kernels.posterior.distribution import CDF
from fastest._kernels.posterior.panels import FIT_ERROR, HIGH, LOW, TERMS
from fastest._types import Floats
from fastest.spde._posterior import piecewise
from fastest.spde._posterior.batch import Batch
from fastest.spde._posterior.density import UNKNOWN, tabulate
from fastest.spde._posterior.prior import Prior
from fastest.spde._posterior.probes import Window

_PROBES = 39  # Even in log θ, so that no part of the profile is overlooked
# If the posterior has more than this mass beyond the range, that is widened to so many of its
# standard deviations.
_MASS_OUTSIDE, _PRIOR_REACH, _MOST_WIDENINGS = 1e-9, 12.0, 8
# A likelihood that levels off is cut so many standard errors up. The posterior may have this much
# mass in the upper half of that range.
_FARTHEST, _NEGLIGIBLE_MASS = 200.0, 3e-4
_NEAREST = 1e-4  # To zero, as a share of the posterior's mean or of the standard error
_NO_UPPER_LIMIT = (
    "the data set no firm upper limit on theta, so the posterior needs a `prior` that does"
)


class Profile(Protocol):
    """The deviance of a likelihood of θ."""

    @property
    def ends(self) -> tuple[float, float]:
        """The values of θ between which the likelihood lies."""

    def between(self, low: float, high: float) -> Callable[[Floats], Floats]:
        """The deviance as a function on this range of θ > 0."""


def folded(prior: Prior, mle: float, information: float, profile: Profile) -> Prior:
    """The prior that gives this profile's posterior.

    The profile is used where the likelihood lies, and further if the prior draws mass there.
    """
    one, stderr = (np.array([mle]), np.array([information])), information**-0.5
    mean, var = Batch(prior, *one).mean_and_var()[0]
    (low, high), nearest = profile.ends, _NEAREST * min(mean, stderr)
    unlimited, sd = math.isinf(high), var**0.5
    low = max(min(low, mean - sd), nearest)
    high = max(min(high, mle + _FARTHEST * stderr), mean + sd)
    if unlimited:  # The prior alone must end the posterior, and well within the range.
        high = max(high, mean + _PRIOR_REACH * sd)
    for _ in range(_MOST_WIDENINGS):
        posterior = Batch(_folded_within(prior, mle, information, profile, low, high, mean), *one)
        cdf = posterior.at(CDF, np.array([low, high / 2, high]))[0]
        below, upper_half, above = cdf[0], 1 - cdf[1], 1 - cdf[2]
        if unlimited and upper_half > _NEGLIGIBLE_MASS:
            raise ValueError(_NO_UPPER_LIMIT)
        mean, var = posterior.mean_and_var()[0]
        reach, before = _PRIOR_REACH * max(sd, var**0.5), (low, high)
        if above > _NEGLIGIBLE_MASS:  # The normal tail may hold back a posterior that lies far out.
            reach = max(reach, high - low)
        if below > _MASS_OUTSIDE:
            low = max(min(low, mean - reach), nearest)
        if above > _MASS_OUTSIDE:
            high = max(high, mean + reach)
        if (low, high) == before:
            break
    if above > _NEGLIGIBLE_MASS:
        raise ValueError(_NO_UPPER_LIMIT)
    return posterior.prior


def _folded_within(
    prior: Prior,
    mle: float,
    information: float,
    profile: Profile,
    low: float,
    high: float,
    mean: float,
) -> Prior:
    """With normal tails beyond this range. The posterior's mass is sought near `mean`."""
    deviance = profile.between(low, high)

    def excess(x: Floats) -> Floats:
        x = x.clip(low, high)
        return (information * (x - mle) ** 2 - deviance(x)) / 2

    table = prior.table
    if prior.discrete:
        nodes = table[:, LOW]
        return Prior.of_atoms(prior.name, nodes, table[:, TERMS] + excess(nodes), prior.end)

    def log_density(x: Floats) -> Floats:
        rows = table[piecewise.locate(table, x)]
        logs = np.where(rows[:, FIT_ERROR] < UNKNOWN, piecewise.evaluate(table, x), np.nan)
        return np.where((rows[:, LOW] <= x) & (x <= rows[:, HIGH]), logs + excess(x), -np.inf)

    probes = np.append(table[:, [LOW, HIGH]].mean(axis=1), np.geomspace(low, high, _PROBES))
    support = table[0, LOW], prior.end
    window = Window.of(np.array([mle]), np.array([information]))
    table = tabulate(log_density, window, probes=probes, support=support, hints=[mean])
    return Prior.of(prior.name, table, prior.end)
