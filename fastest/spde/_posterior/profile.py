"""A likelihood that is not normal, as a normal one under another prior.

The log-likelihood less its parabola is added to the log of the prior.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.polynomial import Chebyshev

from fastest._kernels.posterior.distribution import CDF
from fastest._kernels.posterior.panels import FIT_ERROR, HIGH, LOW, TERMS
from fastest._types import Floats
from fastest.spde._posterior import piecewise
from fastest.spde._posterior.batch import Batch
from fastest.spde._posterior.density import UNKNOWN, tabulate
from fastest.spde._posterior.prior import Prior
from fastest.spde._posterior.probes import Window

# The deviance as a function of θ, and the values of θ between which the likelihood lies.
Profile: TypeAlias = tuple[Callable[[float], float], float, float]

_DEGREE = 39  # Of the deviance's polynomial in log θ
_PRIOR_REACH = 12.0  # In standard deviations of the posterior that a normal likelihood gives
# A likelihood that levels off is cut so many standard errors up. The posterior may have this much
# mass in the upper half of that range.
_FARTHEST, _NEGLIGIBLE_MASS = 200.0, 3e-4
_NEAREST = 1e-4  # To zero, as a share of the posterior's mean


def folded(prior: Prior, mle: float, information: float, profile: Profile) -> Prior:
    """The prior that gives this profile's posterior. Beyond its range, the tails are normal."""
    (deviance, low, high), one = profile, (np.array([mle]), np.array([information]))
    mean, var = Batch(prior, *one).mean_and_var()[0]
    unlimited, reach = np.isinf(high), _PRIOR_REACH * var**0.5
    low = max(min(low, mean - reach), _NEAREST * mean)
    high = max(min(high, mle + _FARTHEST / information**0.5), mean + reach)
    curve = Chebyshev.interpolate(
        lambda logs: np.vectorize(deviance)(np.exp(logs)), _DEGREE, np.log([low, high])
    )
    if not np.isfinite(curve.coef).all():
        raise ValueError(f"the likelihood is not finite for every theta from {low:g} to {high:g}")

    def excess(x: Floats) -> Floats:
        x = x.clip(low, high)
        return (information * (x - mle) ** 2 - curve(np.log(x))) / 2

    table = prior.table
    if prior.discrete:
        nodes = table[:, LOW]
        return Prior.of_atoms(prior.name, nodes, table[:, TERMS] + excess(nodes), prior.end)

    def log_density(x: Floats) -> Floats:
        rows = table[piecewise.locate(table, x)]
        logs = np.where(rows[:, FIT_ERROR] < UNKNOWN, piecewise.evaluate(table, x), np.nan)
        return np.where((rows[:, LOW] <= x) & (x <= rows[:, HIGH]), logs + excess(x), -np.inf)

    probes = np.append(table[:, [LOW, HIGH]].mean(axis=1), np.geomspace(low, high, _DEGREE))
    support, window = (table[0, LOW], prior.end), Window.of(*one)
    table = tabulate(log_density, window, probes=probes, support=support, hints=[mean])
    result = Prior.of(prior.name, table, prior.end)
    if unlimited and Batch(result, *one).at(CDF, np.array([high / 2])) < 1 - _NEGLIGIBLE_MASS:
        raise ValueError(
            "the data set no firm upper limit on theta, so the posterior needs a `prior` that does"
        )
    return result
