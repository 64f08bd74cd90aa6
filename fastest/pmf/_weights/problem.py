"""One curve's problem, and the certificate of an answer to it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastest._kernels.weights.certificate import ROUNDING, judge
from fastest._types import Floats, Ints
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
    """Minimise ‖A w − target‖² + ‖penalty w‖² over w ≥ 0, with Σw = 1 if `simplex`."""

    A: Matrix
    target: Floats
    simplex: bool
    penalty: Matrix | None = None
    constraints: Constraints | None = None

    @property
    def count(self) -> int:
        return self.A.shape[1]

    @property
    def shift(self) -> Floats:
        """When Σw = 1, the target is taken from each column first: then large offsets cancel."""
        return self.target if self.simplex else np.zeros_like(self.target)

    def restricted(self, index: Ints) -> "Problem":
        """The problem on these columns alone."""
        penalty = self.penalty and Matrix("penalty", self.penalty.values[:, index])
        constraints = self.constraints and self.constraints.restricted(index)
        values = self.A.values[:, index] if self.A.sparse else self.A.gather(index).T
        return Problem(Matrix("A", values), self.target, self.simplex, penalty, constraints)

    def certify(
        self, weights: Floats, multipliers: Floats | None = None, residual: Floats | None = None
    ) -> Answer:
        """Judge the weights, in one pass over the original matrix.

        Any `multipliers` give a valid gap. A solver's own `residual` gives slopes to search by.
        """
        weights = weights / weights.sum() if self.simplex else weights
        shift = self.shift
        if residual is None:
            residual = self.A.misfit(weights, shift) + (shift - self.target)
        slopes, squares = self.A.price(shift, residual)
        objective, errors, slack = float(residual @ residual), np.zeros(self.count), 0.0
        if self.penalty:
            roughness, magnitudes = self.penalty.values @ weights, self.penalty.magnitudes
            objective += roughness @ roughness
            slopes += self.penalty.values.T @ roughness
            errors += magnitudes.T @ (magnitudes @ weights) / 8  # Each sum has few terms.
        if (cone := self.constraints) and multipliers is not None:
            multipliers = np.where(cone.equal, multipliers, np.maximum(multipliers, 0))
            slopes -= cone.rows.values.T @ multipliers - cone.limits @ multipliers
            errors += cone.rows.magnitudes.T @ abs(multipliers) + abs(cone.limits) @ abs(
                multipliers
            )
            slack = 2 * float(abs(multipliers) @ abs(cone.margins(weights)))
        errors *= ROUNDING
        gap, proven = judge(slopes, squares, errors, weights, objective, slack, self.simplex)
        feasible = cone is None or cone.hold(weights)
        return Answer(weights, float(objective), gap, proven and feasible, slopes, squares)
