"""The profile deviance of one entry of θ as a polynomial, from few passes over the data."""

import math
from collections.abc import Callable
from functools import cache, cached_property, partial

import numpy as np
from numpy.polynomial import Chebyshev
from numpy.polynomial.chebyshev import chebvander

from fastest._types import Floats
from fastest.spde._estimate.likelihood import Likelihood

_REACH = 7.0  # In standard deviations: beyond it lies 1e-12 of a normal law.
# Nodes are added until two in turn were predicted this well. With them the error is far smaller.
_DEVIANCE_TOLERANCE = 1e-5
# A polynomial in log θ suits a skewed profile, but needs many nodes if θ spans a wide ratio.
# There one in θ is tried first.
_WIDE_RATIO, _MOST_LINEAR, _MOST_NODES = 30.0, 16, 48
_UNPREDICTED = 3  # The middle and the ends
_CANDIDATES = 2001  # For the nodes: many more than are chosen


class ProfileCurve:
    """The deviance over `factor`. What has been computed is kept, and serves any prior."""

    def __init__(self, likelihood: Likelihood, entry: int, factor: float) -> None:
        self._likelihood, self._entry, self._factor = likelihood, entry, factor
        self._curves: dict[tuple[float, float], Callable[[Floats], Floats]] = {}

    @cached_property
    def ends(self) -> tuple[float, float]:
        """The values of θ between which the likelihood lies."""
        quantile = np.full((1, 1), _REACH * math.sqrt(self._factor))
        limits = self._likelihood.limits(quantile, entry=self._entry)
        below, above = limits.margins[:, self._entry, 0]
        centre = self._likelihood.fit.theta[self._entry, 0]
        return centre - below, centre + above

    def between(self, low: float, high: float) -> Callable[[Floats], Floats]:
        """The deviance as a function on this range of θ > 0."""
        if (low, high) not in self._curves:
            self._curves[low, high] = self._interpolant(low, high)
        return self._curves[low, high]

    def _interpolant(self, low: float, high: float) -> Callable[[Floats], Floats]:
        shares = (1 + _leja_nodes()) / 2
        if high > _WIDE_RATIO * low:
            series, resolved = self._series(low + (high - low) * shares[:_MOST_LINEAR])
            if resolved:
                return Chebyshev(series, [low, high])
        series, _ = self._series(low * (high / low) ** shares)
        in_logs = Chebyshev(series, np.log([low, high]))
        return lambda x: in_logs(np.log(x))

    def _series(self, values: Floats) -> tuple[Floats, bool]:
        """Chebyshev coefficients from θ at the first Leja nodes, and whether those were enough.

        The best parameters are interpolated too, so that each search starts near its end.
        """
        point = partial(self._likelihood.profile_at, self._entry)
        terms = chebvander(_leja_nodes()[: values.size], values.size - 1)
        found = [np.append(*point(value)) for value in values[:_UNPREDICTED]]
        misses = [math.inf]
        while True:
            count = len(found)
            if not np.isfinite(found).all():
                span = f"from {values.min():g} to {values.max():g}"
                raise ValueError(f"the likelihood is not finite for every theta {span}")
            series = np.linalg.solve(terms[:count, :count], found)
            resolved = max(misses[-2:]) < _DEVIANCE_TOLERANCE * self._factor
            if resolved or count == values.size:
                return series[:, 0] / self._factor, resolved
            predicted = terms[count, :count] @ series
            start = predicted.clip(np.min(found, axis=0), np.max(found, axis=0))[1:]
            found.append(np.append(*point(values[count], start)))
            misses.append(abs(found[-1][0] - predicted[0]))


@cache
def _leja_nodes() -> Floats:
    """0, 1, −1, …: each is farthest from those before, so any first few interpolate stably."""
    candidates, nodes = np.cos(np.linspace(0, np.pi, _CANDIDATES)), [0.0, 1.0, -1.0]
    while len(nodes) < _MOST_NODES:
        nodes.append(candidates[np.abs(candidates[:, None] - nodes).prod(axis=1).argmax()])
    return np.array(nodes)
