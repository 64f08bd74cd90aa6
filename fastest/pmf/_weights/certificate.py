"""The duality gap of any weights, from the original matrix. No engine's own status counts."""

from typing import NamedTuple

import numpy as np

from fastest._kernels.weights.certificate import ROUNDING, TOLERANCE, judge
from fastest._types import EPS, Floats
from fastest.pmf._weights.problem import WeightProblem


class Answer(NamedTuple):
    """Weights with their certificate.

    `slopes` is half the gradient of the Lagrangian at the constraints' `multipliers`, and `lengths`
    are those of A's shifted columns.
    """

    weights: Floats
    objective: float
    gap: float
    converged: bool
    multipliers: Floats | None
    slopes: Floats
    lengths: Floats

    @property
    def tight(self) -> bool:
        """Whether the gap meets the tolerance with no allowance for rounding error."""
        return self.converged and self.gap <= TOLERANCE * self.objective

    @property
    def magnitude(self) -> float:
        """The size of the terms that sum to the fit, which sets its rounding error."""
        return float(self.weights @ self.lengths)


def certify(
    problem: WeightProblem,
    weights: Floats,
    multipliers: Floats | None = None,
    residual: Floats | None = None,
) -> Answer:
    """Judge the weights, in one pass over A.

    Any `multipliers` give a valid gap. An engine's own `residual`, of the data and then of the
    penalty, gives slopes to search by instead.
    """
    A, penalty, constraints = problem.A, problem.penalty, problem.constraints
    weights = weights / weights.sum() if problem.simplex else weights
    shift, n = problem.shift, problem.target.size
    if residual is None:
        residual = A.misfit(weights, shift) + (shift - problem.target)
        if penalty:
            residual = np.concatenate([residual, penalty.values @ weights])
    slopes, squares = A.price(shift, residual[:n])
    objective, errors, slack = float(residual @ residual), np.zeros(problem.count), 0.0
    if penalty:
        slopes += penalty.values.T @ residual[n:]
        # Each weight is known to a few roundings of the largest, and each sum is short.
        errors += penalty.magnitudes.T @ (penalty.magnitudes @ np.sign(weights)) * weights.max() / 4
    if constraints and multipliers is not None:
        multipliers = np.where(constraints.equal, multipliers, np.maximum(multipliers, 0))
        sizes = abs(multipliers)
        slopes -= constraints.rows.values.T @ multipliers - constraints.limits @ multipliers
        errors += constraints.rows.magnitudes.T @ sizes + abs(constraints.limits) @ sizes
        slack = 2 * float(sizes @ abs(constraints.margins(weights)))
    errors *= ROUNDING
    gap, proved = judge(slopes, squares, errors, weights, objective, slack, problem.simplex)
    lengths = np.sqrt(squares)
    proved = proved or is_perfect(problem, objective, ROUNDING * float(weights @ lengths))
    feasible = constraints is None or constraints.hold(weights)
    return Answer(weights, objective, gap, proved and feasible, multipliers, slopes, lengths)


def is_perfect(problem: WeightProblem, objective: float, error: float) -> bool:
    """Whether the misfit is within this `error` or the data's rounding, so none can be better."""
    return objective <= max(error**2, EPS**2 * float(problem.target @ problem.target))
