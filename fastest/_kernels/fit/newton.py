"""A damped Newton step, for a few unknowns."""

import math

from fastest._kernels.jit import piece, summing
from fastest._types import Floats


@summing
def newton_step(
    hessian: Floats, pull: Floats, metric: Floats, damping: float, step: Floats
) -> float:
    """Solve (hessian + damping · diag(metric)) step = pull, and return the longest entry.

    That is inf if the matrix is not positive definite. Only the upper triangle is read; Cholesky's
    factor goes below it, in a matrix of one row more. An unknown with a metric of 0 stays at 0.
    """
    size, longest = pull.size, 0.0
    factor = hessian[1:]
    for j in range(size):
        for k in range(j + 1):
            entry = hessian[k, j] + (damping * metric[j] if j == k else 0.0)
            for i in range(k):
                entry -= factor[j, i] * factor[k, i]
            if k < j:
                factor[j, k] = entry * factor[k, k]
            elif metric[j] > 0 and not entry > 0:
                return math.inf
            else:  # The diagonal holds reciprocals.
                factor[j, j] = 1 / math.sqrt(entry) if metric[j] > 0 else 0.0
        entry = pull[j]
        for i in range(j):
            entry -= factor[j, i] * step[i]
        step[j] = entry * factor[j, j]
    for j in range(size - 1, -1, -1):
        step[j] = entry = step[j] * factor[j, j]
        longest = max(longest, math.fabs(entry))
        for i in range(j):
            step[i] -= entry * factor[j, i]
    return longest


@piece
def steepest(pull: Floats, metric: Floats) -> float:
    """The damping that by itself would make the longest entry of a step 1."""
    greatest = 0.0
    for j in range(pull.size):
        if metric[j] > 0:
            greatest = max(greatest, math.fabs(pull[j]) / metric[j])
    return greatest
