"""Which engine solves one curve's problem, and which takes over if it stalls."""

from dataclasses import replace

import numpy as np

from fastest._kernels.weights.certificate import TOLERANCE
from fastest._types import Floats
from fastest.pmf._weights.dense import Answers, by_cholesky, widest_factor
from fastest.pmf._weights.matrix import padded
from fastest.pmf._weights.problem import Answer, Problem
from fastest.pmf._weights.working_set import solve_narrow

FEW_COLUMNS = 200  # With no more than these, even a wide support is cheap for the dense kernels.
_GLANCE = 64  # Working sets find this many atoms in one or two passes.
_CHEAP = 400  # Working sets take a fraction of a second on a support of this size,
_AFFORDABLE = 2_500  # and about a minute on this one.


def solve_one(problem: Problem, start: Floats, with_osqp: bool) -> Answer:
    """The optimum, or else the best feasible point found. A `start` of zeros is a cold one."""
    cone, many = problem.constraints, problem.count > FEW_COLUMNS
    if not (cone or problem.penalty or with_osqp) and (found := _pivoted(problem, start)):
        return found
    local = min(problem.A.shape) > _CHEAP and problem.A.is_local()
    wide = (many and (problem.penalty or (cone and cone.many) or local)) or _too_tall(problem)
    if with_osqp:
        from fastest.pmf._weights import guess

        start = (
            guess.guess_shape(problem) if wide and problem.count > 1 else guess.guess_atoms(problem)
        )
    answer = _cholesky(problem, start) if problem.penalty and not cone else None
    answer = answer or (_wide if wide else _narrow)(problem, start)
    if (wide or problem.penalty) and problem.misled(answer):
        return solve_one(replace(problem, roughly=False), _trimmed(answer.weights), False)
    if cone and not answer.converged and not cone.hold(answer.weights):
        return problem.certify(problem.best_multiple(cone.feasible))
    return answer


def _too_tall(problem: Problem) -> bool:
    """Whether A is so sparse and tall that even one working set should not be made dense."""
    n, count = problem.A.shape
    return problem.A.sparse and n > 10 * count and 4 * problem.A.values.nnz < n * count > 2**21


def _pivoted(problem: Problem, start: Floats) -> Answer | None:
    if not problem.A.incoherent:
        return None
    from fastest.pmf._weights.pivoting import solve_by_pivoting

    if problem.count > 1_500:  # A glance for a narrow optimum costs little beside the Gram matrix.
        answer = solve_narrow(problem, start, _GLANCE)
        if answer.converged and np.count_nonzero(answer.weights) <= _GLANCE:
            return answer
    return solve_by_pivoting(problem)


def _cholesky(problem: Problem, start: Floats) -> Answer | None:
    """The proved optimum, if its support is well conditioned and of a middling size."""
    assert problem.penalty is not None
    if problem.A.sparse or not (start.any() or problem.count <= FEW_COLUMNS):
        return None
    matrix, goal, _ = problem.compressed
    out = Answers.starting(_trimmed(start)[None])
    if np.count_nonzero(out.weights) > widest_factor(len(matrix)):
        return None
    pair = padded(matrix.T), padded(goal[None])
    by_cholesky(pair, pair, problem.simplex, problem.penalty, None, out.weights, out.verdicts())
    answer = problem.certify(out.weights[0]) if out.converged[0] else None
    return answer if answer and answer.converged else None


def _narrow(problem: Problem, start: Floats) -> Answer:
    A = problem.A
    widest = _CHEAP if A.sparse and min(A.shape) > 3 * _CHEAP else np.inf
    answer = solve_narrow(problem, start, widest)
    return answer if answer.converged else _better(problem, answer, _wide(problem, start))


def _wide(problem: Problem, start: Floats) -> Answer:
    from fastest.pmf._weights.wide import solve_wide

    answer = solve_wide(problem, start)
    # A weak penalty leaves a narrow, ill-conditioned support, on which dense QR is more exact.
    start = _trimmed(answer.weights)
    blurred = 2 * np.count_nonzero(start) < np.count_nonzero(answer.weights)
    if answer.converged and answer.gap <= TOLERANCE * answer.objective and not blurred:
        return answer
    rows = problem.constraints.equal.size if problem.constraints else 0
    close = answer.objective < 1e-9 * (problem.target @ problem.target)
    widest = (_CHEAP * (3 if close else 1) if answer.converged else _AFFORDABLE) - rows
    if np.count_nonzero(start) > widest or (answer.converged and _too_tall(problem)):
        return answer
    return _better(problem, answer, solve_narrow(problem, start, widest))


def _trimmed(weights: Floats) -> Floats:
    return np.where(weights > 1e-4 * weights.max(), weights, 0.0)


def _better(problem: Problem, first: Answer, second: Answer) -> Answer:
    """A proved answer, else a feasible one, else the lower. A near tie goes to the second."""

    def rank(answer: Answer, margin: float) -> tuple[bool, bool, float]:
        feasible = problem.constraints is None or problem.constraints.hold(answer.weights)
        return not answer.converged, not feasible, answer.objective * (1 + margin)

    return first if rank(first, 1e-10) < rank(second, 0) else second
