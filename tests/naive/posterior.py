"""Posteriors in 60-digit arithmetic, and priors written out for it."""

from bisect import bisect
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import NamedTuple

import mpmath
import numpy as np
from scipy import stats

mp = mpmath.mp.clone()
mp.dps = 60
RULE = [
    (mp.mpf(x + 1) / 2, mp.mpf(w) / 2) for x, w in np.transpose(np.polynomial.legendre.leggauss(20))
]


class Known(NamedTuple):
    """A prior as a user passes it, its log density, and its ends with the rough places between."""

    prior: object
    log_density: Callable
    corners: tuple = (0, 1e9)


class Exact:
    """Gauss–Legendre on panels that double in width away from every summit and corner."""

    def __init__(self, mle, information, known, extra_corners=()):
        self.mle, self.information, self.known = mp.mpf(mle), mp.mpf(information), known
        self.low, self.high = mp.mpf(known.corners[0]), mp.mpf(known.corners[-1])
        centres = [mp.mpf(x) for x in (*known.corners, *extra_corners)]
        centres += self._summits(self._graded([*centres, self.mle], 16))
        edges = self._graded(centres, 2)
        levels = [self.log_density((a + b) / 2) for a, b in pairwise(edges)]
        masses = [
            level + mp.log(b - a) for level, (a, b) in zip(levels, pairwise(edges), strict=True)
        ]
        self.top = max(masses)
        self.panels = [
            panel
            for panel, mass in zip(pairwise(edges), masses, strict=True)
            if mass > self.top - 140
        ]
        rules = [self._rule(a, b) for a, b in self.panels]
        self.below = [0, *accumulate(mp.fsum(w for _, w in rule) for rule in rules)]
        self.nodes = [(x, w / self.below[-1]) for rule in rules for x, w in rule]
        self.mean = self.expect(lambda x: x)
        self.var = self.expect(lambda x: (x - self.mean) ** 2)

    def log_density(self, x):
        return self.known.log_density(x) - self.information * (x - self.mle) ** 2 / 2

    def logpdf(self, x):
        return self.log_density(mp.mpf(x)) - self.top - mp.log(self.below[-1])

    def expect(self, function):
        return mp.fsum(w * function(x) for x, w in self.nodes)

    def cdf(self, x):
        k = bisect(self.panels, x, key=lambda panel: panel[0]) - 1
        if k < 0:
            return 0
        a, b = self.panels[k]
        part = mp.fsum(w for _, w in self._rule(a, min(b, mp.mpf(x))))
        return (self.below[k] + part) / self.below[-1]

    def tolerance(self, x):
        """The contract for a mean or a quantile."""
        return max(1e-8 * mp.sqrt(self.var), mp.mpf(4 * np.spacing(float(x))))

    def _rule(self, a, b):
        points = [(a + (b - a) * x, (b - a) * w) for x, w in RULE]
        return [(x, w * mp.exp(self.log_density(x) - self.top)) for x, w in points]

    def _graded(self, centres, ratio):
        edges = {self.low, self.high}
        for centre in centres:
            for way in (-1, 1):
                edges.update(self._ladder(centre, way, ratio))
        return sorted(x for x in edges if self.low <= x <= self.high)

    def _ladder(self, centre, way, ratio):
        """Points that close in on the centre, until the density there is level or trifling."""
        step, previous, top = mp.mpf(2) ** 30, mp.inf, -mp.inf
        while step > max(abs(centre) * 1e-45, 1e-200):
            x, step = centre + way * step, step / ratio
            if self.low < x < self.high:
                yield x
                level = self.log_density(x)
                change, top = abs(level - previous), max(top, level + mp.log(step))
                trifling = change < 50 and level + mp.log(step) < top - 36
                if step < 1e-3 and (change < 1e-9 or trifling):
                    break
                previous = level
        yield centre

    def _summits(self, edges):
        x = edges[1:-1]
        y = [self.log_density(point) for point in x]
        return [
            self._climb(x[k - 1], x[k + 1])
            for k in range(1, len(x) - 1)
            if y[k - 1] < y[k] > y[k + 1]
        ]

    def _climb(self, a, b):
        for _ in range(80):
            left, right = a + (b - a) * 0.49, a + (b - a) * 0.51
            a, b = (left, b) if self.log_density(left) < self.log_density(right) else (a, right)
        return a


def normal(x, mean, sd):
    return mp.exp(-(((x - mean) / sd) ** 2) / 2) / sd


def lognormal(s, scale):
    return Known(
        stats.lognorm(s, scale=scale),
        lambda x: -((mp.log(x / scale) / s) ** 2) / 2 - mp.log(x),
        (0, scale, 1e9),
    )


def gamma(shape, scale=1.0):
    return Known(stats.gamma(shape, scale=scale), lambda x: (shape - 1) * mp.log(x) - x / scale)


def beta(a, b, scale):
    return Known(
        stats.beta(a, b, scale=scale),
        lambda x: (a - 1) * mp.log(x) + (b - 1) * mp.log(scale - x),
        (0, scale),
    )


def two_normals(first, second, weight):
    parts = [stats.Normal(mu=mean, sigma=sd) for mean, sd in (first, second)]
    return Known(
        stats.Mixture(parts, weights=[weight, 1 - weight]),
        lambda x: mp.log(weight * normal(x, *first) + (1 - weight) * normal(x, *second)),
        (0, first[0], second[0], 1e9),
    )


PRIORS = {
    "flat": Known(None, lambda x: 0),
    "uniform": Known(stats.uniform(0.25, 1.25), lambda x: 0, (0.25, 1.5)),
    "half normal": Known(stats.truncnorm(0, np.inf), lambda x: -(x**2) / 2),
    "far truncated normal": Known(
        stats.truncnorm(30, 50, loc=-29), lambda x: -((x + 29) ** 2) / 2, (1, 21)
    ),
    "sharp normal": Known(
        stats.norm(2.3, 1e-7), lambda x: -(((x - 2.3) / 1e-7) ** 2) / 2, (0, 2.3, 1e9)
    ),
    "new-style normal": Known(stats.Normal(mu=3, sigma=2), lambda x: -((x - 3) ** 2) / 8),
    "gamma": gamma(2, 0.5),
    "singular gamma": gamma(0.5),
    "very singular gamma": gamma(0.125, 3.0),
    "peaked gamma": gamma(400, 0.005),
    "arcsine": beta(0.5, 0.5, 1.5),
    "beta": beta(2.5, 30, 1.5),
    "lognormal": lognormal(1.0, 1.0),
    "sharp lognormal": lognormal(0.01, 2.0),
    "weibull": Known(stats.weibull_min(0.75), lambda x: -mp.log(x) / 4 - x**0.75),
    "inverse gamma": Known(stats.invgamma(3), lambda x: -4 * mp.log(x) - 1 / x),
    "half cauchy": Known(stats.halfcauchy(), lambda x: -mp.log(1 + x**2)),
    "sharp cauchy": Known(
        stats.cauchy(0.7, 1e-6), lambda x: -mp.log(1 + ((x - 0.7) / 1e-6) ** 2), (0, 0.7, 1e9)
    ),
    "pareto": Known(stats.pareto(0.5), lambda x: -1.5 * mp.log(x), (1, 1e9)),
    "laplace": Known(stats.laplace(1.1, 0.1), lambda x: -abs(x - 1.1) / 0.1, (0, 1.1, 1e9)),
    "triangle": Known(
        stats.triang(0.3, scale=2),
        lambda x: mp.log(min(x / 0.6, (2 - x) / (2 - mp.mpf(0.6)))),
        (0, 0.6, 2),
    ),
    "two peaks": two_normals((0.5, 0.01), (2.0, 0.05), 0.25),
    "spike and slab": two_normals((1.2345678, 1e-7), (1.0, 1.0), 0.5),
    "improper power": Known(lambda x: x**-0.5, lambda x: -mp.log(x) / 2),
    "improper growth": Known(lambda x: x**3, lambda x: 3 * mp.log(x)),
    "step": Known(
        lambda x: np.where(x < 1.1, 1.0, 5.0), lambda x: mp.log(1 if x < 1.1 else 5), (0, 1.1, 1e9)
    ),
    "scalar box": Known(lambda x: 1 if 0.3 <= x <= 1.7 else 0, lambda x: 0, (0.3, 1.7)),
    "hidden peak": Known(
        lambda x: 1 + 1e4 * np.exp(-(((x - 1.37) / 1e-5) ** 2) / 2),
        lambda x: mp.log(1 + 1e4 * 1e-5 * normal(x, 1.37, 1e-5)),
        (0, 1.37, 1e9),
    ),
    "inner pole": Known(
        lambda x: np.abs(x - 0.9) ** -0.5, lambda x: -mp.log(abs(x - 0.9) or 1) / 2, (0, 0.9, 1e9)
    ),
    "semicircle": Known(
        lambda x: np.sqrt(np.maximum((x - 0.3) * (1.7 - x), 0)),
        lambda x: mp.log((x - 0.3) * (1.7 - x)) / 2,
        (0.3, 1.7),
    ),
}
