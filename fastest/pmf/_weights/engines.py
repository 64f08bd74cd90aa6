"""Which engine solves one curve's problem, and which takes over if it stalls."""

import numpy as np

from fastest._kernels.weights.certificate import TOLERANCE
from fastest._types import Floats
from fastest.pmf._weights.constraints import FEW
from fastest.pmf._weights.problem import Answer, Problem
from fastest.pmf._weights.working_set import solve_narrow

FEW_COLUMNS = 200  # With no more than these, even a wide support is cheap for the dense kernel.
_CHEAP = 400  # The dense kernel takes a fraction of a second on a support of this size,
_AFFORDABLE = 2_500  # and about a minute on this one.


def solve_one(problem: Problem, start: Floats, with_osqp: bool) -> Answer:
    """The optimum, or else the best feasible point found. A `start` of zeros is a cold one."""
    cone = problem.constraints
    shaped = cone is not None and cone.equal.size > FEW
    local = min(problem.A.shape) > _CHEAP and problem.A.is_local()
    wide = problem.count > FEW_COLUMNS and (problem.penalty or shaped or local)
    if wide or _too_tall(problem):
        answer = _wide(problem, start, with_osqp)
    else:
        answer = _narrow(problem, start, with_osqp)
    if cone and not cone.hold(answer.weights):
        return problem.certify(problem.best_multiple(cone.feasible))
    return answer


def _too_tall(problem: Problem) -> bool:
    """Whether A is so sparse and tall that even one working set should not be made dense."""
    n, count = problem.A.shape
    return problem.A.sparse and n > 10 * count and 4 * problem.A.values.nnz < n * count > 2**21


def _narrow(problem: Problem, start: Floats, with_osqp: bool) -> Answer:
    widest = _CHEAP if problem.A.sparse and min(problem.A.shape) > 3 * _CHEAP else np.inf
    if with_osqp:
        from fastest.pmf._weights.guess import guess_columns
    answer = solve_narrow(problem, start, guess_columns if with_osqp else None, widest)
    return answer if answer.converged else _better(problem, answer, _wide(problem, start, False))


def _wide(problem: Problem, start: Floats, with_osqp: bool) -> Answer:
    from fastest.pmf._weights.wide import solve_wide

    if with_osqp:
        from fastest.pmf._weights.guess import guess_shape

        start = guess_shape(problem)
    answer = solve_wide(problem, start)
    # A weak penalty leaves a narrow, ill-conditioned support, on which dense QR is more exact.
    start = np.where(answer.weights > 1e-4 * answer.weights.max(), answer.weights, 0.0)
    blurred = 2 * np.count_nonzero(start) < np.count_nonzero(answer.weights)
    if answer.converged and answer.gap <= TOLERANCE * answer.objective and not blurred:
        return answer
    rows = problem.constraints.equal.size if problem.constraints else 0
    close = answer.objective < 1e-9 * (problem.target @ problem.target)
    widest = (_CHEAP * (3 if close else 1) if answer.converged else _AFFORDABLE) - rows
    if np.count_nonzero(start) > widest or (answer.converged and _too_tall(problem)):
        return answer
    return _better(problem, answer, solve_narrow(problem, start, None, widest))


def _better(problem: Problem, first: Answer, second: Answer) -> Answer:
    """A proved answer, else a feasible one, else the lower. A near tie goes to the second."""

    def rank(answer: Answer, margin: float) -> tuple[bool, bool, float]:
        feasible = problem.constraints is None or problem.constraints.hold(answer.weights)
        return not answer.converged, not feasible, answer.objective * (1 + margin)

    return first if rank(first, 1e-10) < rank(second, 0) else second
