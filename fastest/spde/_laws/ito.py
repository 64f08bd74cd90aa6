"""The estimate with sums for the integrals: its mean and spread at any θ, and their inverse.

Its terms are X = Σ Δu/u under multiplicative noise, and Σ u Δu under additive noise. Over steps of
one length Δ, E X = size·expm1(−λΔ), where the size is their count, or their Σu². Then

    θ̂ = −Σ μ q⁻² (X + ν·size·Δ) / Σ μ² q⁻² size·Δ.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastest._store import Stored
from fastest._types import Floats, Ints
from fastest.spde._laws.law import increments, ratio
from fastest.spde._model import Model

_BINS_PER_E = 100  # Steps within 1% are pooled at their mean, which errs by 1e-5 of the bias.
_SETTLED = 1e-6  # Of a standard deviation
_MOST_ITERATIONS = 60  # Where the mean levels off, each one gains only a factor e.
_MOST_DECAY = 300.0  # A greater |λΔ| changes nothing but could overflow.


@dataclass(frozen=True, eq=False)
class ItoSum(Stored, kind="spde.ItoSum"):
    """Groups of steps: their modes (G,), lengths (G,), and sizes (G, 1) or (G, R)."""

    model: Model
    modes: Ints
    steps: Floats
    sizes: Floats

    @classmethod
    def on_even_grid(cls, model: Model, step: float, sizes: Floats) -> Self:
        return cls(model, np.arange(len(sizes)), np.full(len(sizes), step), sizes)

    @classmethod
    def of(cls, model: Model, t: Floats, values: Floats) -> tuple[Self, Floats]:
        """From u or log|u|, shape (n, N), with gaps. Also each group's X for additive noise."""
        levels, changes, widths = increments(t, values)
        times, modes = np.nonzero(widths)
        levels, changes, widths = levels[times, modes], changes[times, modes], widths[times, modes]
        bins = np.rint(np.log(widths / widths.min()) * _BINS_PER_E).astype(np.int64)
        keys, groups = np.unique(modes * (bins.max() + 1) + bins, return_inverse=True)
        weights = levels**2 if model._additive else np.ones(widths.size)
        parts = weights, weights * widths, levels * changes
        sizes, spans, sums = np.array([np.bincount(groups, part) for part in parts], float)
        total = cls(model, keys // (bins.max() + 1), ratio(spans, sizes), sizes[:, None])
        return total, sums[:, None]

    def leading(self, count: int) -> Self:
        kept = self.modes < count
        return replace(self, modes=self.modes[kept], steps=self.steps[kept], sizes=self.sizes[kept])

    def estimate(self, sums: Floats) -> Floats:
        """θ̂, from each group's X."""
        mu, nu, q, steps = self._coefficients()
        total = (mu / q**2 * (sums + nu * self.sizes * steps)).sum(axis=0)
        return -total / (mu**2 / q**2 * self.sizes * steps).sum(axis=0)

    def moments(self, theta: Floats, sigma: float | Floats) -> tuple[Floats, Floats, Floats]:
        """The mean of θ̂, its derivative in θ, and the standard deviation of θ̂."""
        mu, nu, q, steps = self._coefficients()
        decay = np.clip((nu + theta * mu) * steps, -_MOST_DECAY, _MOST_DECAY)
        memory, variance = np.exp(-decay), (sigma * q) ** 2 * steps
        if self.model._additive:
            noise = variance * np.where(decay == 0, 1.0, ratio(-np.expm1(-2 * decay), 2 * decay))
        else:
            noise = memory**2 * np.expm1(np.minimum(variance, _MOST_DECAY))
        weights = mu**2 / q**2 * self.sizes * steps
        total = weights.sum(axis=0)
        spread = np.sqrt((mu**2 / q**4 * self.sizes * noise).sum(axis=0)) / total
        mean = self.estimate(self.sizes * np.expm1(-decay))
        return mean, (weights * memory).sum(axis=0) / total, spread

    @np.errstate(all="ignore")
    def inverse(self, mle: Floats, sigma: float | Floats) -> tuple[Floats, Floats]:
        """The θ at which θ̂ has this mean, and its standard error; (θ̂, inf) if there is none."""
        theta, moving = mle, np.ones(mle.shape, bool)
        for _ in range(_MOST_ITERATIONS):
            mean, slope, spread = self.moments(theta, sigma)
            moving &= ~(np.abs(mle - mean) <= _SETTLED * spread + 4 * np.spacing(np.abs(mle)))
            if not moving.any():
                break
            theta = np.where(moving, theta + (mle - mean) / slope, theta)
        stderr = (spread + np.spacing(np.abs(mle))) / slope
        found = ~moving & np.isfinite(stderr)
        return np.where(found, theta, mle), np.where(found, stderr, np.inf)

    def _coefficients(self) -> tuple[Floats, Floats, Floats, Floats]:
        model, rows = self.model, self.modes[:, None]
        return model.mu[rows], model.nu[rows], model._q[rows], self.steps[:, None]
