"""Additive noise, du + λu dt = s dw, on an even grid with no gaps and no measurement error."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fastest._kernels.spde import additive
from fastest._kernels.spde.additive import LEVELS, PRODUCTS, RESIDUALS, SLOPE
from fastest._kernels.spde.normals import workspace
from fastest._types import Floats
from fastest.spde._laws.law import Law, Start, ratio

_TINY = float(np.finfo(float).tiny)
_LEAST_MEMORY = 0.02  # The smallest exp(−λΔ) that a start assumes
_CLEAR_MEMORY = 0.3  # Below this, a mode's own exp(−λΔ) may be mere chance.
_SUREST_MODES = 3  # The first modes guide the start however little memory they have.
_ERROR_SHARE = 0.1  # Of the variance of the quietest mode's steps, as a start for τ²


@dataclass(frozen=True, eq=False)
class AdditiveSums(Law, kind="spde.AdditiveSums"):
    """The rows of `data` are the sums that `fastest._kernels.spde.additive` names."""

    steps: int
    step: float
    stationary: bool

    @classmethod
    def of(cls, values: Floats, step: float, stationary: bool) -> Self:
        """From values (n, N, R)."""
        sums = regression(values[:-1], np.diff(values, axis=0))
        return cls(np.array([*sums, values[0]]), len(values) - 1, step, stationary)

    def counts(self) -> Floats:
        return np.full(self.data.shape[1:], float(self.steps))

    def start(self) -> Start:
        return start_from(self.data, self.counts(), self.step)

    def terms(self, local: Floats) -> Floats:
        out, sums = np.empty((7, local[0].size)), self.data.reshape(len(self.data), -1)
        grid = self.steps, self.step, self.stationary
        additive.additive_terms(sums, *grid, local.reshape(2, -1), workspace().ravel(), out)
        return out.reshape(-1, *local.shape[1:])


def regression(levels: Floats, changes: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """The sums of Δu about its best slope on u, over the first axis."""

    def dot(first: Floats, second: Floats) -> Floats:
        return np.einsum("i...,i...->...", first, second)

    squares = dot(levels, levels)
    slope = ratio(dot(levels, changes), squares)
    residuals = changes - slope * levels
    return squares, dot(levels, residuals), dot(residuals, residuals), slope


def start_from(sums: Floats, counts: Floats, step: float | Floats) -> Start:
    """By each mode's regression of Δu on u, as if all its steps were of this length."""
    shift = sums[PRODUCTS] / (sums[LEVELS] + _TINY)
    memory = np.maximum(1 + sums[SLOPE] + shift, _LEAST_MEMORY)
    noise = (sums[RESIDUALS] - shift * sums[PRODUCTS]) / np.maximum(counts, 1)
    unit = (1 + memory * (4 + memory)) * (step / 6)  # v/s², by Simpson's rule
    clear = (memory > _CLEAR_MEMORY) | (counts == 0)
    clear[:_SUREST_MODES] = True
    weights = np.logical_and.accumulate(clear) * sums[LEVELS] * (memory * step) ** 2 / unit
    error = _ERROR_SHARE * np.where(noise > 0, noise, noise.max(axis=0)).min(axis=0)
    return Start(np.log(memory) / -step, weights, noise / unit, error)
