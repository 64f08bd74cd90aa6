"""One curve's problem, and the certificate of an answer to it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastest._kernels.weights.basis import EPS
from fastest._kernels.weights.certificate import ROUNDING, TOLERANCE, judge
from fastest._types import Floats
from fastest.pmf._weights.compression import compression_of
from fastest.pmf._weights.constraints import Constraints
from fastest.pmf._weights.matrix import Matrix


class Answer(NamedTuple):
    """Weights with their certificate. `slopes` is half the gradient of the Lagrangian."""

    weights: Floats
    objective: float
    gap: float
    converged: bool
    slopes: Floats
    squares: Floats


@dataclass(frozen=True)
class Problem:
    """Minimise ‖A w − target‖² + ‖penalty w‖² over w ≥ 0, with Σw = 1 if `simplex`.

    A search that works `roughly` leaves out the noise in A's entries.
    """

    A: Matrix
    target: Floats
    simplex: bool
    penalty: Matrix | None = None
    constraints: Constraints | None = None
    roughly: bool = True

    @property
    def count(self) -> int:
        return self.A.shape[1]

    @property
    def shift(self) -> Floats:
        """When Σw = 1, the target is taken from each column first: then large offsets cancel."""
        return self.target if self.simplex else np.zeros_like(self.target)

    @cached_property
    def compressed(self) -> tuple[Any, Floats, float]:
        """A matrix and a goal with the same best weights, and the misfit that they leave out."""
        if self._stays_sparse:
            return self.A.values, self.target, 0.0
        compression = compression_of(self.A, self.roughly)
        matrix, goal = compression.reduced(self.target, self.simplex)
        rest = self.target - self.simplex * compression.origin - compression.basis @ goal
        size = np.linalg.norm(rest)
        if not (compression.noise and size):
            return matrix, goal, size**2
        # The noise that is left out counts to first order only along this misfit.
        row = self.A.price(self.simplex * compression.origin, rest / size)[0]
        return np.vstack([matrix, row]), np.append(goal, size), 0.0

    def misled(self, answer: Answer) -> bool:
        """Whether the fit is so close that the noise left out of `compressed` could matter."""
        allowed = TOLERANCE * answer.objective
        if answer.gap <= allowed or self._stays_sparse:
            return False
        bulk = answer.weights @ np.sqrt(answer.squares) + np.linalg.norm(self.shift)
        return bool((compression_of(self.A, self.roughly).noise * bulk) ** 2 > allowed)

    @property
    def _stays_sparse(self) -> bool:
        return self.A.sparse and 4 * self.A.values.nnz < self.A.size

    def fits_exactly(self, objective: float) -> bool:
        """Whether the misfit is within the rounding of the data, so that nothing can be better."""
        return objective <= EPS**2 * float(self.target @ self.target)

    def best_multiple(self, weights: Floats) -> Floats:
        if self.simplex:
            return weights
        fit = self.A.misfit(weights, self.shift)
        size = fit @ fit + (np.sum((self.penalty.values @ weights) ** 2) if self.penalty else 0)
        return weights * (max(float(fit @ self.target), 0) / (size or 1))

    def certify(
        self, weights: Floats, multipliers: Floats | None = None, residual: Floats | None = None
    ) -> Answer:
        """Judge the weights, in one pass over the original matrix.

        Any `multipliers` give a valid gap. A solver's own `residual`, of the data and then of the
        penalty, gives slopes to search by instead.
        """
        weights = weights / weights.sum() if self.simplex else weights
        shift, n = self.shift, self.target.size
        if residual is None:
            residual = self.A.misfit(weights, shift) + (shift - self.target)
            if self.penalty:
                residual = np.concatenate([residual, self.penalty.values @ weights])
        slopes, squares = self.A.price(shift, residual[:n])
        objective, errors, slack = float(residual @ residual), np.zeros(self.count), 0.0
        if self.penalty:
            slopes += self.penalty.values.T @ residual[n:]
            # Each weight is known to a few roundings of the largest, and each sum is short.
            magnitudes = self.penalty.magnitudes
            errors += magnitudes.T @ (magnitudes @ np.sign(weights)) * (float(weights.max()) / 4)
        if (cone := self.constraints) and multipliers is not None:
            multipliers = np.where(cone.equal, multipliers, np.maximum(multipliers, 0))
            slopes -= cone.rows.values.T @ multipliers - cone.limits @ multipliers
            errors += cone.rows.magnitudes.T @ abs(multipliers) + abs(cone.limits) @ abs(
                multipliers
            )
            slack = 2 * float(abs(multipliers) @ abs(cone.margins(weights)))
        errors *= ROUNDING
        gap, proven = judge(slopes, squares, errors, weights, objective, slack, self.simplex)
        # No objective is below 0, which settles a perfect fit whatever the multipliers are.
        perfect = np.sqrt(objective) <= ROUNDING * (weights @ np.sqrt(squares))
        proven = proven or bool(perfect) or self.fits_exactly(objective)
        feasible = cone is None or cone.hold(weights)
        return Answer(weights, objective, gap, proven and feasible, slopes, squares)
