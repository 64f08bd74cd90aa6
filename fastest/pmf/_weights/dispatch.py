"""Which engine looks for a problem's support, and which takes over if it fails."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastest._kernels.weights.certificate import TOLERANCE
from fastest._types import Floats
from fastest.pmf._weights import active_set
from fastest.pmf._weights.certificate import Answer, certify
from fastest.pmf._weights.compression import compression_of
from fastest.pmf._weights.matrix import evenly_spaced
from fastest.pmf._weights.problem import WeightProblem

_FEW_COLUMNS = 200  # With no more than these, even a wide support is cheap for the active set.
_MANY_COLUMNS = 1_000  # From here on, OSQP's few passes over them repay its set-up.
# Above this rank, OSQP's scalar code loses over twofold to the interior point's BLAS. It is taken
# from so many columns, and down to this share of the largest singular value, as OSQP roughly sees.
_LOW_RANK, _SAMPLE, _VISIBLE = 40, 64, 1e-4
_CHEAP = 400  # The active set takes a fraction of a second on a support of this size,
_SLOW = 1_200  # seconds on this one,
_AFFORDABLE = 2_500  # and about a minute on this one.
_LARGE = 2**21  # With fewer entries, a sparse matrix is cheap to make dense.
_CLOSE = 1e-9  # An objective below this share of ‖target‖² is blurred by banded solves' rounding.
_TRACE = 1e-4  # A weight below this share of the largest may be a remnant of interior-point steps.
_TIE = 1e-10  # Objectives that differ by a smaller share are equal to rounding error.


class Route(NamedTuple):
    suits: Callable[[WeightProblem], bool]
    engines: tuple[str, ...]


class Turn(NamedTuple):
    """The weights to start from, and whether the engine was `asked` for by name or is `last`."""

    start: Floats
    asked: bool
    last: bool


def _is_smooth(problem: WeightProblem) -> bool:
    if problem.count < _MANY_COLUMNS or not problem.smooth:
        return False
    sample = problem.compressed[0][:, evenly_spaced(problem.count, _SAMPLE)]
    return len(sample) <= _LOW_RANK or np.linalg.matrix_rank(sample, rtol=_VISIBLE) <= _LOW_RANK


def _is_wide(problem: WeightProblem) -> bool:
    """Whether the support may be too wide to be made dense."""
    A, constraints = problem.A, problem.constraints
    if problem.count > _FEW_COLUMNS and (problem.penalty or (constraints and constraints.many)):
        return True
    return A.sparse and (_is_tall(problem) or (min(A.shape) > _CHEAP and A.is_banded()))


def _is_tall(problem: WeightProblem) -> bool:
    """Whether A is so sparse and tall that even one working set should not be made dense."""
    n, count = problem.A.shape
    return problem.A.mostly_zero and n > 10 * count and n * count > _LARGE


# "auto" takes the first route that suits. Each engine takes over from the one before it.
ROUTES = {
    "smooth": Route(_is_smooth, ("osqp", "interior-point", "active-set")),
    "wide": Route(_is_wide, ("interior-point", "active-set")),
    "narrow": Route(lambda problem: True, ("active-set", "interior-point", "active-set")),
}


def engines_for(problem: WeightProblem, solver: str) -> tuple[str, ...]:
    """The route's engines, after the `solver` that was asked for. OSQP never takes over."""
    for suits, engines in ROUTES.values():
        if (solver == "auto" or "osqp" not in engines) and suits(problem):
            break
    return engines if solver in ("auto", engines[0]) else (solver, *engines)


def solve(problem: WeightProblem, solver: str, start: Floats) -> tuple[Answer, str]:
    """The optimum, or else the best feasible point found; and the engine that found its support."""
    best: Answer | None = None
    engines = engines_for(problem, solver)
    for place, name in enumerate(engines, 1):
        turn = Turn(best.weights if best else start, name == solver, place == len(engines))
        answer = ENGINES[name](problem, turn)
        if answer and (best is None or _is_no_worse(problem, answer, best)):
            best, finder = answer, name
            if best.converged:
                break
    assert best is not None
    if finder != "active-set":
        found, best = best, _sharpened(problem, best)
        if _is_misled(problem, best):
            return solve(replace(problem, compression="exact"), solver, _trimmed(best.weights))
        if best.objective < found.objective * (1 - TOLERANCE):
            finder = "active-set"
    if problem.constraints and not problem.constraints.hold(best.weights):
        best = certify(problem, problem.best_multiple(problem.constraints.feasible))
    return best, finder


def _by_active_set(problem: WeightProblem, turn: Turn) -> Answer | None:
    """It leaves a wide support to the next engine, if there is one."""
    A, start, widest = problem.A, turn.start, np.inf
    if turn.last:
        start, widest = _trimmed(start), _AFFORDABLE - _constraint_count(problem)
    elif _is_wide(problem) or (A.sparse and min(A.shape) > _SLOW):
        widest = -1 if _is_tall(problem) else _CHEAP - _constraint_count(problem)
    return active_set.solve(problem, start, widest) if np.count_nonzero(start) <= widest else None


def _by_osqp(problem: WeightProblem, turn: Turn) -> Answer | None:
    from fastest.pmf._weights import osqp

    widest = 0 if _is_tall(problem) else _SLOW - _constraint_count(problem)
    answer = osqp.solve(problem, widest, insist=turn.asked)
    # Unlike the central path, these solves cannot tell an optimum from a close fit beside it.
    return answer if answer and (answer.tight or not _is_close(problem, answer)) else None


def _by_interior_point(problem: WeightProblem, turn: Turn) -> Answer:
    from fastest.pmf._weights import interior_point

    return interior_point.solve(problem, turn.start)


# An engine that gives up returns None, or an answer that has not converged.
ENGINES: dict[str, Callable[[WeightProblem, Turn], Answer | None]] = {
    "active-set": _by_active_set,
    "osqp": _by_osqp,
    "interior-point": _by_interior_point,
}


def _sharpened(problem: WeightProblem, answer: Answer) -> Answer:
    """A weak penalty leaves a narrow, ill-conditioned support, on which dense QR is more exact."""
    start = _trimmed(answer.weights)
    size = np.count_nonzero(start)
    widest = (_SLOW if _is_close(problem, answer) else _CHEAP) - _constraint_count(problem)
    blurred = 2 * size < np.count_nonzero(answer.weights)
    if not answer.converged or (answer.tight and not blurred) or size > widest or _is_tall(problem):
        return answer
    dense = active_set.solve(problem, start, widest)
    return dense if _is_no_worse(problem, dense, answer) else answer


def _is_no_worse(problem: WeightProblem, new: Answer, old: Answer) -> bool:
    """Proved beats unproved, then feasible beats infeasible, then the lower objective wins."""

    def rank(answer: Answer, margin: float) -> tuple[bool, bool, float]:
        feasible = problem.constraints is None or problem.constraints.hold(answer.weights)
        return not answer.converged, not feasible, answer.objective * (1 + margin)

    return not rank(old, _TIE) < rank(new, 0)


def _is_misled(problem: WeightProblem, answer: Answer) -> bool:
    """Whether the fit is so close that the noise left out of the compressed A could matter."""
    if answer.tight or problem.compression != "denoised" or problem.A.mostly_zero:
        return False
    noise = compression_of(problem.A, denoise=True).noise
    error = noise * (answer.magnitude + np.linalg.norm(problem.shift))
    return bool(error**2 > TOLERANCE * answer.objective)


def _is_close(problem: WeightProblem, answer: Answer) -> bool:
    return bool(answer.objective < _CLOSE * (problem.target @ problem.target))


def _constraint_count(problem: WeightProblem) -> int:
    """Each may add a slack column to the support."""
    return problem.constraints.equal.size if problem.constraints else 0


def _trimmed(weights: Floats) -> Floats:
    return np.where(weights > _TRACE * weights.max(), weights, 0.0)
