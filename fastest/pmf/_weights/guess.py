"""A loose OSQP solve of the compressed, sparse form, which shows where the mass lies."""

import ctypes
import os
import signal
import threading
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
import osqp
from scipy import sparse

from fastest._types import Floats
from fastest.pmf._weights.matrix import dense, hats, spread
from fastest.pmf._weights.problem import Problem

_SETTINGS = {
    "eps_abs": 1e-4,
    "eps_rel": 1e-4,
    "max_iter": 100,
    "adaptive_rho_interval": 25,  # By count and not by the clock, so that results repeat.
    "polishing": False,  # It prints, and the exact solves that follow do better.
    "verbose": False,
}
_ATOMS, _KNOTS = 32, 96
_MOST_ROWS = 256  # Set-up cannot be interrupted, so OSQP's problem is kept small.

# OSQP swaps the process's Ctrl-C handler for its own, and overlapping solves would lose ours.
_turn = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_turn.acquire, after_in_parent=_turn.release, after_in_child=_turn.release
    )


def guess_atoms(problem: Problem) -> Floats:
    """Rough weights on a few of the columns, from which the working sets start."""
    index, shift = spread(problem.count, _ATOMS), problem.shift
    matrix = (problem.A.gather(index) - shift).T
    if not np.isfinite(np.vdot(matrix, matrix)):
        problem.A.check()
    shapes = sparse.eye_array(problem.count, format="csc")[:, index]
    return _guess(problem, shapes, matrix, problem.target - shift)


def guess_shape(problem: Problem) -> Floats:
    """Rough weights that are linear between a few knots, so that M adds little to the cost."""
    nodes = np.arange(problem.count)
    shapes = hats(spread(problem.count, _KNOTS), nodes, np.ones(problem.count)).T
    matrix, goal, _ = problem.compressed
    return _guess(problem, shapes, matrix @ shapes, goal)


def _guess(problem: Problem, shapes: Any, matrix: Any, goal: Floats) -> Floats:
    """The best mixture of `shapes`, which sum to 1 and give `matrix`; zeros if OSQP finds none."""
    size = shapes.shape[1]
    if sparse.issparse(matrix) or len(matrix) > size:
        matrix, goal = _shortened(matrix, goal)
    # The unknowns are about 1, and so is the largest column.
    length = np.linalg.norm(matrix, axis=0).max() or 1.0
    total = 1.0 if problem.simplex else float(np.linalg.norm(goal) / length) or 1.0
    kept = abs(matrix).max(axis=1, initial=0) > 1e-4 * length
    matrix, goal = matrix[kept] / length, goal[kept] * (size / length / total)
    rank = len(matrix)
    # The misfit is lifted into `rank` more unknowns, which keeps the problem sparse.
    curvature = np.diag(np.r_[np.zeros(size), np.ones(rank)])
    if problem.penalty:
        rough = problem.penalty.values @ shapes / length
        curvature[:size, :size] = dense(rough.T @ rough)
    rows, low, high = _limits(problem, shapes)
    rows = np.block([[matrix, -np.eye(rank)], [rows, np.zeros((len(rows), rank))]])
    curvature = np.triu(curvature / (curvature.max() or 1))
    found = _run(curvature, rows, np.r_[goal, low], np.r_[goal, high])
    return shapes @ np.maximum(found[:size], 0) * (total / size)


def _shortened(matrix: Any, goal: Floats) -> tuple[Floats, Floats]:
    """A tall, slim matrix at its rank. This squares its condition, which a guess can afford."""
    squares, directions = np.linalg.eigh(dense(matrix.T @ matrix))
    kept = squares > 1e-12 * squares[-1]
    lengths, directions = np.sqrt(squares[kept]), directions[:, kept]
    return (directions * lengths).T, (goal @ matrix) @ directions / lengths


def _limits(problem: Problem, shapes: Any) -> tuple[Floats, Floats, Floats]:
    """Rows with lower and upper limits: the signs, the sum and the constraints."""
    size = shapes.shape[1]
    rows = [np.eye(size), np.ones((1, size))]
    low = np.r_[np.zeros(size), size if problem.simplex else 0]
    high = np.r_[np.full(size, np.inf), size if problem.simplex else np.inf]
    if cone := problem.constraints:
        coarse = sparse.csr_array(cone.rows.values @ shapes)
        # Of each run of rows, the one that these shapes can break most.
        runs = np.array_split(np.arange(cone.equal.size), min(cone.equal.size, _MOST_ROWS))
        sizes = abs(coarse).sum(axis=1)
        some = np.array([run[sizes[run].argmax()] for run in runs])
        rows.append(coarse[some].toarray() - cone.limits[some, None])
        low = np.r_[low, np.zeros(some.size)]
        high = np.r_[high, np.where(cone.equal[some], 0, np.inf)]
    return np.vstack(rows), low, high


@cache
def _interrupt_flag() -> Callable[[], int]:
    """OSQP's own record of Ctrl-C, where exported. Its status misses one in the last iteration."""
    library = ctypes.CDLL(import_module("osqp.ext_builtin").__file__)
    return getattr(library, "osqp_is_interrupted", int)


def _run(curvature: Floats, rows: Floats, low: Floats, high: Floats) -> Floats:
    """OSQP's last iterate. Its status proves nothing, so only two kinds of it are heeded."""
    solver = osqp.OSQP(algebra="builtin")  # A new one, since a used one remembers its step size.
    linear = np.zeros(len(curvature))
    solver.setup(
        sparse.csc_matrix(curvature), linear, sparse.csc_matrix(rows), low, high, **_SETTINGS
    )
    with _turn:
        result = solver.solve(raise_error=False)
        swallowed = result.info.status_val == osqp.SolverStatus.OSQP_SIGINT or _interrupt_flag()()
    if swallowed:
        signal.raise_signal(signal.SIGINT)
    usable = "solved" in result.info.status or "maximum" in result.info.status
    return result.x if usable and np.isfinite(result.x).all() else linear
