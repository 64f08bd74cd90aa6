"""OSQP on the compressed, lifted problem with all its weights, then exact solves on its support.

ADMM converges fast only at the scale of detail that its step size ρ suits, and a penalty on
differences spans many scales. So the same problem is first solved for spline coefficients on a
coarser grid. From that warm start OSQP has only the finest scale to settle, and ρ is chosen for it.
"""

import ctypes
import os
import signal
import threading
from collections.abc import Callable
from functools import cache
from importlib import import_module
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import osqp
from numpy.linalg import norm
from scipy import sparse

from fastest._types import Bools, Floats
from fastest.pmf._weights import active_set
from fastest.pmf._weights.certificate import Answer
from fastest.pmf._weights.matrix import DenseOrSparse, Matrix, Sparse
from fastest.pmf._weights.newton import triangular
from fastest.pmf._weights.problem import WeightProblem
from fastest.pmf._weights.standard_form import Point, StandardForm, is_lowest

_COARSEST = 200  # The active set solves a grid of this size sooner than OSQP is set up.
# The most that a grid is finer than the next, by the nodes that a row of the penalty spans.
# Stiffer penalties need closer grids: at twice these ratios, supports are missed.
_RATIOS, _LEAST_RATIO = {1: np.inf, 2: 8}, 5
_RESOLVED = 8  # The coarsest grid is a good guide if its peaks span this many nodes on average.
_RHO = 1.0  # ρ over the penalty's curvature along one of the coarser grid's splines.
_FAINT = 0.01  # Directions of A with less curvature, over ρ, enter by their warm gradient.
_TOUCHING = 1e-4  # A dip to this share of the largest weight is taken to reach 0.
_SOLVES = 16  # Exact solves on a grid. Up to seven are usual, and more mean a wrong support.
_CORRECTED = 0.1  # If a solve would change a greater share of the nodes, OSQP has missed a peak.
_SETTINGS = {
    "eps_abs": 1e-9,  # OSQP's tests only save iterations. The certificate decides.
    "eps_rel": 1e-7,
    "polishing": False,  # It prints, and the exact solves that follow do better.
    "verbose": False,
}
# A warm start is scaled here. A cold one adapts ρ by count, not by the clock, so results repeat.
_WARM = {"max_iter": 25, "scaling": 0, "rho": 1.0, "sigma": 1e-9, "adaptive_rho": False}
_COLD = {"max_iter": 2_000, "adaptive_rho_interval": 50}

# OSQP swaps the process's Ctrl-C handler for its own, and overlapping solves would lose ours.
_turn = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_turn.acquire, after_in_parent=_turn.release, after_in_child=_turn.release
    )


class _Grid(NamedTuple):
    """Weights in proportion to `masses` are a flat density. `splines` lead to the finer grid."""

    form: StandardForm
    masses: Floats
    splines: Sparse


def solve(problem: WeightProblem, widest: int, insist: bool) -> Answer | None:
    """The proved optimum on OSQP's support, if any. Up to `widest` columns may be made dense.

    Unless told to `insist`, it gives up as soon as a coarser grid proves to be a poor guide.
    """
    with np.errstate(all="ignore"):  # A failed solve gives NaN, which no certificate accepts.
        form = StandardForm(problem)
        grids = _grids(form)
        answer = _from_coarse_grids(grids, insist) if grids else _from_cold(form, widest)
    return answer if answer and answer.converged else None


def _from_coarse_grids(grids: list[_Grid], insist: bool) -> Answer | None:
    point = _optimum(grids[0].form)
    if not (insist or _is_resolved(point.x > 0)):
        return None
    for coarse, fine in pairwise(grids):
        point, support = _iterate(fine.form, *_warm_start(point, coarse, fine))
        point, settled = fine.form.finish(point, support, _SOLVES, _CORRECTED)
        if not (settled or insist):
            break
    return grids[-1].form.certified(point) if settled else None


def _from_cold(form: StandardForm, widest: int) -> Answer | None:
    point, support = _iterate(form, None, 1.0)
    index = np.flatnonzero(support[: form.count])
    if form.problem.penalty or index.size > widest:
        point, settled = form.finish(point, support, _SOLVES)
        if settled and (answer := form.certified(point)).converged:
            return answer
    # Columns that no penalty keeps apart need the QR factors of the active-set kernel.
    return active_set.solve_on(form.problem, index) if 0 < index.size <= widest else None


def _grids(form: StandardForm) -> list[_Grid]:
    """From the coarsest to the problem's own; none if a coarse grid would be no guide."""
    if not form.problem.smooth or form.count <= _COARSEST:
        return []
    ratio = _RATIOS.get(form.problem.penalty_span, _LEAST_RATIO)
    steps = max(1, int(np.ceil(np.log(form.count / _COARSEST) / np.log(ratio))))
    grids = [_Grid(form, np.ones(form.count), None)]
    for count in np.geomspace(form.count, _COARSEST, steps + 1)[1:]:
        fine = grids[0].form
        splines, masses = _splines(grids[0].masses, round(count))
        constraints = fine.problem.constraints
        if constraints and not (constraints := constraints.on(splines)):
            return []
        A = Matrix("A", fine.matrix @ splines)
        penalty = Matrix("penalty", triangular(fine.penalty @ splines))
        coarse = WeightProblem(A, fine.goal, fine.simplex, penalty, constraints, compression="none")
        grids.insert(0, _Grid(StandardForm(coarse), masses, splines))
    return grids


def _is_resolved(support: Bools) -> bool:
    peaks = np.count_nonzero(support[1:] > support[:-1]) + support[0]
    return bool(np.count_nonzero(support) >= _RESOLVED * peaks)


def _optimum(form: StandardForm) -> Point:
    """That of the coarsest grid."""
    answer = active_set.solve_small(form.problem)
    level = answer.weights @ answer.slopes if form.simplex else 0.0
    bounds = np.where(answer.weights > 0, 0.0, answer.slopes - level)
    others = np.empty(0) if answer.multipliers is None else answer.multipliers
    z = np.r_[bounds, others, level] / form.unit**2
    return Point(answer.weights, z, float(answer.weights.sum()))


def _warm_start(point: Point, coarse: _Grid, fine: _Grid) -> tuple[Point, float]:
    """A coarse grid's point on the next finer one, and the step size that suits what it lacks."""
    count, splines, square = coarse.form.count, coarse.splines, coarse.form.unit**2
    weights = splines @ point.x[:count]
    multipliers = splines @ (point.z[:count] * coarse.masses) / fine.masses
    start = Point(weights, np.r_[multipliers, point.z[count:]] * square, point.total)
    curvature = square * (norm(coarse.form.penalty.data) / norm(splines.data)) ** 2
    return start, _RHO * float(curvature)


def _splines(masses: Floats, count: int) -> tuple[Sparse, Floats]:
    """Quadratic B-splines on a grid, as `count` columns that sum to 1; and their masses.

    Hats would not do: second differences at their corners grow with the number of nodes.
    """
    position = np.linspace(0, count - 2, masses.size)
    first = np.minimum(position.astype(int), count - 3)
    t, columns = position - first, (first[:, None] + np.arange(3)).ravel()
    values = (np.c_[(1 - t) ** 2, 1 + 2 * t * (1 - t), t**2] * masses[:, None] / 2).ravel()
    sums = np.bincount(columns, values).astype(np.float64)
    return sparse.csr_array((values / sums[columns], columns, 3 * np.arange(masses.size + 1))), sums


def _iterate(form: StandardForm, start: Point | None, rho: float) -> tuple[Point, Bools]:
    """OSQP's last iterate and its support. The step size `rho` is divided into the objective."""
    count, size = form.count, form.likely_total / form.count  # A typical weight
    matrix, goal, linear = form.matrix / rho**0.5, form.goal / (size * rho**0.5), 0.0
    if start:
        squares, directions = np.linalg.eigh(matrix @ matrix.T)
        kept = directions[:, squares > _FAINT].T
        misfit = matrix @ start.x / size - goal
        linear = (misfit - kept @ misfit @ kept) @ matrix
        matrix, goal, misfit = kept @ matrix, kept @ goal, kept @ misfit
    curvature, rows, low, high = _lifted(form, matrix, goal, rho)
    solver = osqp.OSQP(algebra="builtin")  # A new one, since a used one remembers its step size.
    linear = np.r_[np.zeros(count) + linear, np.zeros(1 + goal.size)]
    solver.setup(curvature, linear, rows, low, high, **_SETTINGS, **(_WARM if start else _COLD))
    if start:
        x, y = np.r_[start.x, start.total] / size, -start.z / (rho * size)
        solver.warm_start(np.r_[x, misfit], np.r_[y, form.limits @ y[count:], misfit])
    x, y = _run(solver)
    weights, z = x[:count] * size, -y[: form.signed.size] * (rho * size)
    total = 1.0 if form.simplex else weights.sum()
    point = Point(np.r_[weights, form.margins(weights, total)], z, total)
    support = (rho * point.x > point.z) & form.signed
    if form.problem.penalty_span > 2:  # ADMM misses a stiff curve that touches 0 at one node.
        support[:count] &= ~(is_lowest(weights) & (weights < _TOUCHING * weights.max()))
    return point, support


def _lifted(
    form: StandardForm, matrix: DenseOrSparse, goal: Floats, rho: float
) -> tuple[Sparse, Sparse, Floats, Floats]:
    """OSQP's P, A, l and u. The unknowns are the weights, their total, and the misfit.

    With the misfit as unknowns of its own, P is as sparse as the penalty. The rows are the signs,
    the constraints, the sum, the total, and the misfit's definition.
    """
    count, misfits = form.count, sparse.eye_array(goal.size)
    blocks = [
        [sparse.eye_array(count), None, None],
        [form.rows, -form.limits[:-1, None], None],
        [np.ones((1, count)), [[-1.0]], None],
        [None, [[1.0]], None],
        [matrix, None, -misfits],
    ]
    gram = sparse.triu(form.penalty.T @ form.penalty) / rho
    curvature = sparse.block_diag([gram, [[0.0]], misfits])
    least, most = (count, count) if form.simplex else (-np.inf, np.inf)
    low = np.r_[np.zeros(form.signed.size), least, goal]
    high = np.r_[np.where(form.signed, np.inf, 0.0), most, goal]
    return sparse.csc_matrix(curvature), sparse.csc_matrix(sparse.block_array(blocks)), low, high


def _run(solver: osqp.OSQP) -> tuple[Floats, Floats]:
    """The last primal and dual iterates, whatever the status. A swallowed Ctrl-C is sent again."""
    with _turn:
        result = solver.solve(raise_error=False)
        if result.info.status_val == osqp.SolverStatus.OSQP_SIGINT or _interrupt_flag()():
            signal.raise_signal(signal.SIGINT)  # Now, before another solve can swallow it too.
    return result.x, result.y


@cache
def _interrupt_flag() -> Callable[[], int]:
    """OSQP's own record of Ctrl-C, where exported. Its status misses one in the last iteration."""
    library = ctypes.CDLL(import_module("osqp.ext_builtin").__file__)
    return getattr(library, "osqp_is_interrupted", int)
