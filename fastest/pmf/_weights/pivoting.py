"""Block principal pivoting, for many columns that are far from dependent.

Their optimum keeps about half of them, which a few Cholesky factors find sooner than any updates.
"""

import numpy as np
from scipy.linalg import lapack

from fastest._kernels.weights.certificate import ROUNDING, TOLERANCE
from fastest._types import Floats
from fastest.pmf._weights.problem import Answer, Problem
from fastest.pmf._weights.threads import heed

_ROUNDS = 30
_INDEPENDENT = 1e-6  # The least share of a column's square that must lie outside the others.


def solve_by_pivoting(problem: Problem) -> Answer | None:
    """The proved optimum, or None if the columns are too alike or the pivots do not settle."""
    side, squares = problem.A.price(np.zeros_like(problem.target), problem.target)
    gram, noise = problem.A.gram, ROUNDING * np.sqrt(squares) * np.linalg.norm(problem.target)
    free = (side >= np.median(side)) & (squares > 0)
    for _ in range(_ROUNDS):
        heed()
        if not free.any():
            return None
        block = gram.compress(free, axis=0).compress(free, axis=1).T
        factor, failed = lapack.dpotrf(block, overwrite_a=True, clean=False)
        if failed or (factor.diagonal() ** 2 < _INDEPENDENT * squares[free]).any():
            return None
        weights = np.zeros(problem.count)
        weights[free], level = _solved(factor, side[free], 1.0 if problem.simplex else None)
        wrong = np.where(free, weights * squares < -noise, gram @ weights - side < level - noise)
        if not wrong.any():
            break
        free ^= wrong
    else:
        return None
    answer = problem.certify(np.maximum(weights, 0))
    if answer.gap > TOLERANCE * answer.objective:  # The Gram matrix lost half the digits.
        weights = answer.weights
        weights[free] -= _solved(factor, answer.slopes[free], 0.0 if problem.simplex else None)[0]
        answer = problem.certify(np.where(weights * squares > noise, weights, 0.0))
    return answer if answer.converged else None


def _solved(factor: Floats, side: Floats, total: float | None) -> tuple[Floats, float]:
    """x and the level at which gram @ x − side = level. That is 0, or else makes Σx the `total`."""
    x, rise = lapack.dpotrs(factor, np.column_stack([side, np.ones_like(side)]))[0].T
    level = 0.0 if total is None else (total - x.sum()) / rise.sum()
    return x + level * rise, level
