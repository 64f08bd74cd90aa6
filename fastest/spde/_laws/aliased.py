"""Additive noise in the modes of a field, to each of which its grid adds higher modes.

These aliases are pooled by their eigenvalues into a few more states of the filter. Each pool has
the variance of its members, and that of their short steps.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from fastest._kernels.spde.aliased import difference_terms, innovations
from fastest._kernels.spde.terms import ERROR, LOG_TWO_PI, RATE, VARIANCE
from fastest._types import Floats
from fastest.spde._field import Origin
from fastest.spde._laws.filtered import Filtered
from fastest.spde._laws.law import ratio
from fastest.spde._model import Model

# Two more quantities: θ's first entry, and the aliases' variance as a multiple of the model's.
DIFFUSIVITY, ALIASING = 3, 4
_POOL_RATIO, _MOST_POOLS = 2.0, 12  # Of the eigenvalues within a pool
_WHITE_FROM = 12.0  # Aliases with a greater λΔ have no memory, even if the rough θ is 3 times high.
_ROUGHNESS_FACTOR = 1.55  # Halfway, in logs, to a field with no aliases at all
_STEP_QUANTILES = 16  # They stand for the steps of an uneven grid.
_DIFFERENCE = 1e-6  # The relative step of the finite differences


@dataclass(frozen=True, eq=False)
class Aliased(Filtered, kind="spde.Aliased"):
    """A pool's eigenvalue exceeds its mode's by `gaps`, and its s² is `shares` times the mode's.

    Both have the shape (pools, N).
    """

    gaps: Floats
    shares: Floats
    quantities: ClassVar[int] = 5

    @classmethod
    def of(
        cls, law: Filtered, model: Model, origin: Origin, alpha: float, theta: float, cutoff: float
    ) -> Self:
        """For weights q = μ^(α/2) and a rough diffusivity θ.

        The field has no modes beyond `cutoff` times the eigenvalue of the lowest alias.
        """
        own = model._mu[:, :1]
        values, weights = origin.basis.aliases(origin.basis.indices(len(own)), origin.periods)
        values = np.where(weights > 0, values, values.max())
        shares = weights * (values / np.where(own > 0, own, 1.0)) ** alpha
        lowest = values.min(axis=1, keepdims=True)
        shares *= values <= cutoff * lowest.min()
        reach = max(_WHITE_FROM / (abs(theta) * float(np.median(law.widths[1:])) * lowest.min()), 1)
        reach = min(reach, cutoff)
        pools = min(math.ceil(math.log(reach, _POOL_RATIO)), _MOST_POOLS)
        factor = max(_POOL_RATIO, reach ** (1 / _MOST_POOLS))
        places = np.minimum(np.log(values / lowest) // math.log(factor), pools)
        total, variance = (
            np.array([(part * (places == pool)).sum(axis=1) for pool in range(pools + 1)])
            for part in (shares, shares / values)
        )
        gaps = np.where(total > 0, ratio(total, variance), lowest.T) - own.T
        return cls(law.data, law.t, law.filter, law.stationary, gaps, total)

    def leading(self, count: int) -> Self:
        law = super().leading(count)
        return replace(law, gaps=self.gaps[:, :count], shares=self.shares[:, :count])

    def _run(self, local: Floats, trace: Floats) -> Floats:
        """For one replicate. The derivatives are finite differences, all filtered in one pass."""
        local, duration = local[..., 0], self.t[-1] - self.t[0]
        steps = np.abs(local)
        steps[RATE] += 1 / duration
        steps[ERROR] += local[VARIANCE] / (steps[RATE] + self.t.size / duration)
        steps[ALIASING] = 1.0
        steps *= _DIFFERENCE
        variants = np.eye(self.quantities, 1 + self.quantities, 1)[..., None]  # None, then each
        moved = local[:, None] + variants * steps[:, None]
        rates = np.array([moved[RATE], *(moved[RATE] + moved[DIFFUSIVITY] * self.gaps[:, None])])
        shares = np.array([np.ones_like(moved[RATE]), *(moved[ALIASING] * self.shares[:, None])])
        values = self._repeated
        out, shape = np.empty((2, *values.shape)), (len(rates), -1)
        states = rates.reshape(shape), (moved[VARIANCE] * shares).reshape(shape)
        innovations(self.stationary, self.widths, values, *states, moved[ERROR].ravel(), out)
        terms = np.zeros((1 + self.quantities + self.quantities**2, steps.shape[1]))
        difference_terms(out, steps, terms, trace)
        terms[0] -= LOG_TWO_PI / 2 * self._samples
        return terms[..., None]

    @cached_property
    def _samples(self) -> Floats:
        return self.counts()[:, 0] + self.stationary

    @cached_property
    def _repeated(self) -> Floats:
        """The samples, once as they are and once for each quantity that is moved."""
        return np.tile(self.data[..., 0], 1 + self.quantities)


def as_rough_as_predicted(
    law: Aliased, model: Model, origin: Origin, alpha: float, local: Floats
) -> bool:
    """Whether a high mode of the grid, over half of which is aliases, steps as it should."""
    top, mu, last = np.array([[origin.top]]), model._mu[-1, 0], local[:, -1, 0]
    values, weights = origin.basis.aliases(top, origin.periods)
    values, weights = np.append(values, origin.basis.eigenvalues(top)), np.append(weights, 1.0)
    rates = last[RATE] + last[DIFFUSIVITY] * (values - mu)
    steps = np.diff(law.t[np.isfinite(law.data[:, -1, 0])])
    steps = np.quantile(steps, (np.arange(_STEP_QUANTILES) + 0.5) / _STEP_QUANTILES)[:, None]
    variances = last[VARIANCE] * (values / mu) ** alpha
    squares = -np.expm1(-rates * steps).mean(axis=0) * variances / rates
    predicted = weights @ squares + 2 * last[ERROR]
    return bool(1 / _ROUGHNESS_FACTOR < origin.roughness / predicted < _ROUGHNESS_FACTOR)


def noise_exponent(model: Model, origin: Origin) -> float | None:
    """The α of q ∝ μ^(α/2), if the model is such a heat equation on this grid.

    For any other model nothing is known of the modes beyond its own.
    """
    mu, q = model._mu[:, 0], model._q
    if not (origin.periods and model._additive and model.q is not None):
        return None
    if not np.allclose(mu, origin.basis.eigenvalues(origin.basis.indices(mu.size)), atol=0):
        return None
    logs = np.log(mu[mu > 0])
    spread = np.ptp(logs) if logs.size else 0.0
    alpha = 2 * math.log(q[-1] / q[mu > 0][0]) / spread if spread else 0.0
    scaled = q[mu > 0] / np.exp(alpha / 2 * logs)
    return alpha if logs.size and np.allclose(scaled, scaled[0], atol=0) else None
