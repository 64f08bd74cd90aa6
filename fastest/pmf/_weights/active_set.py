"""Narrow supports among very many columns: solve exactly on a working set, price all, repeat."""

from typing import NamedTuple

import numpy as np

from fastest._kernels.weights.certificate import TOLERANCE
from fastest._types import EPS, TINY, Bools, Floats, Ints
from fastest.pmf._weights.certificate import Answer, certify, is_perfect
from fastest.pmf._weights.dense import Answers, by_cholesky, nearest_weights
from fastest.pmf._weights.matrix import evenly_spaced
from fastest.pmf._weights.multipliers import nearest_within
from fastest.pmf._weights.problem import WeightProblem

_ROUNDS = 500  # A safeguard: columns in no order take some tens.
_FIRST = 192  # Columns in the first working set.
_FRESH = 16  # Columns that enter in a round, beyond as many as the support has.
_CROWDED = 12  # A support of one in so many columns is cheaper to solve for among them all.
_ZOOM = 6  # Each closer look is this many times finer.
_LARGEST_COPY = 2**24  # The most entries of a sparse matrix that are made dense for speed.
_GAIN = 1e-12  # A smaller relative fall in the objective may be rounding error.
_NOISY_GAP = 1e3 * EPS  # Times the fit's squared magnitude: a recomputed residual hides the slopes.
_NOISY_SCORE = 8 * EPS  # Times the misfit: the rounding error of a unit column's slope.
_SPARE = 0.1  # The search ends at this share of the tolerance, so that a user's own check passes.


class _Found(NamedTuple):
    """The optimum over the columns in `among`."""

    among: Ints
    weights: Floats
    residual: Floats
    objective: float
    multipliers: Floats | None

    @property
    def support(self) -> Ints:
        return self.among[self.weights[self.among] != 0]


def solve(problem: WeightProblem, weights: Floats, widest: float = np.inf) -> Answer:
    """The optimum, from these weights, unless it proves to need more than `widest` columns."""
    index = _joined(evenly_spaced(problem.count, _FIRST), weights > 0)
    best = np.inf
    for _ in range(_ROUNDS):
        found = _solved_on(problem, index, weights)
        if gained := found.objective < best * (1 - _GAIN):
            found = _zoomed(problem, found, widest)
        weights = found.weights
        answer = certify(problem, weights, found.multipliers)
        support = found.support
        if _beyond_doubt(problem, answer) or support.size > widest:
            break
        priced = answer
        if answer.converged or answer.gap < _NOISY_GAP * answer.magnitude**2:
            priced = certify(problem, weights, found.multipliers, found.residual)
        if gained:
            best, tried, kept = found.objective, found.among, support
        else:  # Nothing is dropped, so the loop cannot cycle, and the multipliers answer to all.
            tried = kept = found.among
        fresh = _promising(problem, priced, tried, _FRESH + support.size)
        if not fresh.size:
            break
        index = np.union1d(kept, fresh)
    return answer


def solve_small(problem: WeightProblem) -> Answer:
    """The optimum for a few dense columns with a penalty, by Cholesky updates where they serve."""
    assert problem.penalty
    out = Answers.starting(np.zeros((1, problem.count)))
    pair = problem.A.columns, problem.target[None]
    if not problem.constraints:
        by_cholesky(pair, pair, problem.simplex, problem.penalty, None, out.weights, out.verdicts())
    return certify(problem, out.weights[0]) if out.converged[0] else solve(problem, out.weights[0])


def solve_on(problem: WeightProblem, support: Ints) -> Answer:
    """The best weights on these columns, judged against all."""
    found = _solved_on(problem, support, np.zeros(problem.count))
    return certify(problem, found.weights, found.multipliers)


def _joined(index: Ints, chosen: Bools) -> Ints:
    chosen[index] = True
    return chosen.nonzero()[0]


def _crowded(problem: WeightProblem, support: Ints) -> bool:
    """Whether the support is so wide that taking all columns beats refactorising it repeatedly."""
    too_large = problem.A.sparse and problem.A.size > _LARGEST_COPY
    return _CROWDED * support.size > problem.count and not (too_large or problem.penalty)


def _beyond_doubt(problem: WeightProblem, answer: Answer) -> bool:
    """Whether the weights are optimal with no allowance for rounding."""
    allowed = _SPARE * TOLERANCE * answer.objective
    if not answer.converged or answer.gap > allowed:
        return False
    if problem.simplex:
        return True
    # When the scale is free, a short column may take far more than the present total weight.
    reach = answer.magnitude + np.sqrt(answer.objective)
    return bool((-answer.slopes * reach <= allowed * answer.lengths).all())


def _promising(problem: WeightProblem, answer: Answer, tried: Ints, count: int) -> Ints:
    """The best local maxima of the rate of descent, among the columns not yet tried."""
    if answer.converged and is_perfect(problem, answer.objective, EPS * answer.magnitude):
        return tried[:0]
    level = answer.weights @ answer.slopes if problem.simplex else 0.0
    scores = (level - answer.slopes) / np.maximum(answer.lengths, TINY**0.5)
    scores[tried] = 0
    padded, floor = np.concatenate([[0], scores, [0]]), _NOISY_SCORE * np.sqrt(answer.objective)
    peaks = np.flatnonzero((scores > floor) & (scores > padded[:-2]) & (scores >= padded[2:]))
    peaks = peaks[np.argsort(-scores[peaks], kind="stable")]
    # When the columns are in no order the best are all alike, and a sample of the rest adds more.
    return np.union1d(peaks[:count], peaks[evenly_spaced(peaks.size, _FIRST)])


def _zoomed(problem: WeightProblem, found: _Found, widest: float) -> _Found:
    """Let the atoms slide to nearby columns, in ever finer steps. This spares passes over A."""
    count = problem.count
    stride = -(-count // _FIRST)
    while stride > 1 and 0 < (support := found.support).size <= widest:
        if _crowded(problem, support):
            return _solved_on(problem, np.arange(count), found.weights)
        stride = -(-stride // _ZOOM)
        index = _around(support, stride, _ZOOM, count)
        if index.size > 4 * _FIRST + count // 16:  # A wide support gets only its next neighbours.
            index = _around(support, stride, 1, count)
        found = _solved_on(problem, index, found.weights)
    return found


def _around(support: Ints, stride: int, reach: int, count: int) -> Ints:
    """The support, and the multiples of `stride` near it."""
    near = np.zeros(count, bool)
    near.put((support[:, None] // stride + np.arange(-reach, reach + 1)) * stride, True, "clip")
    return _joined(support, near)


def _solved_on(problem: WeightProblem, index: Ints, start: Floats) -> _Found:
    constraints, n = problem.constraints, problem.target.size
    if constraints:
        index = _joined(index, constraints.feasible > 0)
    columns, rows = _stacked(problem, index)
    data = np.zeros(n + (problem.penalty.shape[0] if problem.penalty else 0))
    data[:n] = problem.target
    part, multipliers, residual = start[index], None, -data
    if constraints:
        observed = int(rows.searchsorted(n))
        part, residual[rows], multipliers = nearest_within(
            columns, data[rows], observed, problem.simplex, constraints.restricted(index), part
        )
    else:
        residual[rows] = nearest_weights(columns, data[rows], problem.simplex, part)
    weights = np.zeros(problem.count)
    weights[index] = part
    return _Found(index, weights, residual, float(residual @ residual), multipliers)


def _stacked(problem: WeightProblem, index: Ints) -> tuple[Floats, Ints]:
    """These columns of A above the penalty, and the rows kept. In the others they are all 0."""
    A, n = problem.A, problem.target.size
    columns, rows = A.gather_touched(index) if A.sparse else (A.gather(index), np.arange(n))
    if not np.isfinite(np.vdot(columns, columns)):
        A.check()
    if problem.penalty:
        rough, touched = problem.penalty.gather_touched(index)
        return np.ascontiguousarray(np.hstack([columns, rough])), np.r_[rows, n + touched]
    return columns, rows
