"""How far a mixture is from optimal, by the correlations of columns with its residual."""

from collections.abc import Iterator

import numpy as np

from fastest._kernels.fit.confirm import judge_atoms
from fastest._kernels.weights.certificate import ROUNDING
from fastest._types import Bools, Floats
from fastest.pmf._problem.least_squares import LeastSquares
from fastest.pmf._weights.dense import nearest_weights

# A gap is proof below these shares of the objective or of the target's squares, whatever rounding
# error the columns have; or below this multiple of what the model's own error can explain.
_OF_OBJECTIVE, _OF_TARGET, _OF_MODEL_ERROR = 1e-6, 1e-12, 16
_HUGE = 100.0  # All the mass at such a column would make this many times the data.
_SOLVER_ERROR = 1e-9  # The relative error of a residual from the solvers.
_LEAST_CENTRE = 1e-6  # Unit columns whose hull comes nearer to 0 have no side in common.
_SHIFTS = (1.0, 1e2, 1e4)  # In units of the residual's error.


def duality_gap(
    least_squares: LeastSquares,
    correlations: Floats,
    squares: Floats,
    weights: Floats,
    objective: float,
    constrained: bool = False,
) -> tuple[float, bool]:
    """The gap, and whether it is within the tolerance and each column's rounding error.

    `weights` belong to the first columns. A fitted scale makes up for any faintness, unless the
    mixture is `constrained` by moments. So a short column then counts as if it had the atoms' mean
    length.
    """
    simplex, error = least_squares.simplex, least_squares.model_error
    lengthen = not (simplex or constrained)
    return judge_atoms(correlations, squares, weights, objective, error, simplex, lengthen)


def is_proof(
    least_squares: LeastSquares, gap: Floats | float, objective: Floats | float, target: Floats
) -> Bools:
    """Whether the gap is small outright. A huge column's rounding error could excuse a wide one."""
    squares = np.vecdot(target, target)
    inexact = _OF_MODEL_ERROR * least_squares.model_error * np.sqrt(squares * objective)
    return np.minimum(gap, objective) <= _OF_OBJECTIVE * objective + _OF_TARGET * squares + inexact


def dual_shifts(
    least_squares: LeastSquares, residual: Floats, target: Floats, mass: float
) -> Iterator[Floats]:
    """Ever larger steps away from the huge columns. The first just outweighs rounding error.

    The residual gives a valid gap after any step, but for that step's square.
    """
    size, misfit = np.linalg.norm(target), np.linalg.norm(residual)
    lengths = np.sqrt(least_squares.squares)
    if not (huge := mass * lengths > _HUGE * size).any():
        return
    units = least_squares.columns[huge] / lengths[huge, None]
    nearest_weights(units, np.zeros(len(target)), True, shares := np.zeros(len(units)))
    centre = shares @ units  # It has a product of at least its square with each of them.
    error = (
        ROUNDING * size + (_SOLVER_ERROR * misfit / size + 2 * least_squares.model_error) * misfit
    )
    for strength in _SHIFTS:
        yield -strength * error / max(float(centre @ centre), _LEAST_CENTRE) * centre
