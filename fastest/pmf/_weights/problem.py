"""One curve's problem."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from fastest._types import Floats
from fastest.pmf._weights.compression import compression_of
from fastest.pmf._weights.constraints import Constraints
from fastest.pmf._weights.matrix import DenseOrSparse, Matrix, spans

_LOCAL = 5  # Fourth differences span this many nodes; those on a grid of two axes, far more.


@dataclass(frozen=True)
class WeightProblem:
    """Minimise ‖A w − target‖² + ‖penalty w‖² over w ≥ 0, with Σw = 1 if `simplex`.

    `compression` says how wide searches shorten A: also leaving out any noise in its entries, only
    to its numerical rank, or not at all.
    """

    A: Matrix
    target: Floats
    simplex: bool
    penalty: Matrix | None = None
    constraints: Constraints | None = None
    compression: Literal["denoised", "exact", "none"] = "denoised"

    @property
    def count(self) -> int:
        return self.A.shape[1]

    @property
    def shift(self) -> Floats:
        """When Σw = 1, the target is taken from each column first: then large offsets cancel."""
        return self.target if self.simplex else np.zeros_like(self.target)

    @cached_property
    def penalty_span(self) -> int:
        """The most nodes that one row of the penalty spans: 1 for a ridge, 0 for none."""
        return int(spans(self.penalty.values.tocsr()).max(initial=0)) if self.penalty else 0

    @property
    def smooth(self) -> bool:
        """Whether a coarser grid has much the same optimum, as with differences along a line."""
        many = self.constraints and self.constraints.many
        return 0 < self.penalty_span <= _LOCAL and not (many or self.A.mostly_zero)

    @cached_property
    def compressed(self) -> tuple[DenseOrSparse, Floats, float]:
        """A matrix and a goal with the same best weights, and the misfit that they leave out."""
        if self.A.mostly_zero or self.compression == "none":
            return self.A.values, self.target, 0.0
        compression = compression_of(self.A, denoise=self.compression == "denoised")
        matrix, goal = compression.reduced(self.target, self.simplex)
        rest = self.target - self.simplex * compression.origin - compression.basis @ goal
        size = np.linalg.norm(rest)
        if not (compression.noise and size):
            return matrix, goal, size**2
        # The noise that is left out counts to first order only along this misfit.
        row = self.A.price(self.simplex * compression.origin, rest / size)[0]
        return np.vstack([matrix, row]), np.append(goal, size), 0.0

    def best_multiple(self, weights: Floats) -> Floats:
        if self.simplex:
            return weights
        fit = self.A.misfit(weights, self.shift)
        size = fit @ fit + (np.sum((self.penalty.values @ weights) ** 2) if self.penalty else 0)
        return weights * (max(float(fit @ self.target), 0) / (size or 1))
