"""The duality gap, by which every solver is judged."""

import math

import numpy as np

from fastest._kernels.jit import kernel, piece
from fastest._kernels.products import dot, price
from fastest._types import EPS, Bools, Floats

TOLERANCE = 1e-8  # The gap, over the objective, that proves an optimum: half of float64's digits.
ROUNDING = 32 * EPS  # The error of a product of two vectors, over the product of their lengths.


@kernel
def judge(
    slopes: Floats,
    squares: Floats,
    errors: Floats,
    weights: Floats,
    objective: float,
    slack: float,
    simplex: bool,
) -> tuple[float, bool]:
    """The gap, and whether it proves the weights optimal.

    `slopes` is half the gradient and `squares` holds the columns' squared lengths. A penalty and
    constraints add `errors` to the slopes' rounding error and `slack` to the gap. Each column has
    its own allowance for rounding, so that one huge column excuses no other.
    """
    total = mean = magnitude = mean_error = 0.0
    for j in range(weights.size):
        if weights[j] > 0:
            total += weights[j]
            mean += weights[j] * slopes[j]
            magnitude += weights[j] * math.sqrt(squares[j])
            mean_error += weights[j] * errors[j]
    reach = magnitude + math.sqrt(objective)
    allowed = 0.5 * (TOLERANCE * objective - slack) + ROUNDING * reach * magnitude + mean_error
    converged = math.isfinite(allowed + mean) and (simplex or abs(mean) <= allowed)
    gap = 0.0
    for j in range(weights.size):
        excess, length = mean - total * slopes[j], math.sqrt(squares[j])
        error = ROUNDING * reach * length + errors[j]
        gap = max(gap, excess)
        converged &= excess <= allowed + total * error
        if not simplex and magnitude == 0:  # At a scale of 0 the gap says nothing.
            converged &= -slopes[j] <= error
    return 2 * gap + slack, converged


@kernel
def certify_each(
    columns: Floats,
    targets: Floats,
    simplex: bool,
    weights: Floats,
    objectives: Floats,
    gaps: Floats,
    converged: Bools,
) -> None:
    """`judge` each row of `weights` against its target, from the columns themselves."""
    count, length = columns.shape
    shift, residual = np.empty(length), np.empty(length)
    slopes, squares, errors = np.empty(count), np.empty(count), np.zeros(count)
    for k in range(objectives.size):
        objectives[k] = price_at(
            columns, targets[k], simplex, weights[k], shift, residual, slopes, squares
        )
        gaps[k], converged[k] = judge(
            slopes, squares, errors, weights[k], objectives[k], 0.0, simplex
        )


@piece
def price_at(
    columns: Floats,
    target: Floats,
    simplex: bool,
    weights: Floats,
    shift: Floats,
    residual: Floats,
    slopes: Floats,
    squares: Floats,
) -> float:
    """The objective at these weights. It fills in the last four arrays."""
    for i in range(target.size):
        shift[i] = target[i] if simplex else 0.0
        residual[i] = shift[i] - target[i]
    for j in range(weights.size):
        weight = weights[j]
        if weight > 0:
            for i in range(target.size):
                residual[i] += weight * (columns[j, i] - shift[i])
    price(columns, shift, residual, slopes, squares)
    return dot(residual, residual)
