"""The least-squares weights on given nodes."""

import warnings
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastest import _checks
from fastest._run import thread_count
from fastest._store import Stored
from fastest._types import Floats
from fastest.pmf._weights.batch import Batch
from fastest.pmf._weights.constraints import checked_limits, cone_of
from fastest.pmf._weights.dispatch import ENGINES
from fastest.pmf._weights.matrix import DenseOrSparse, Matrix, check_size
from fastest.pmf._weights.substitutions import Substitution, simplified

SOLVERS = ("auto", *ENGINES)


@dataclass(frozen=True, eq=False)
class Solution(Stored, kind="pmf.Solution"):
    """What `solve` found. For a batch, every field but `solver` gains a first axis of curves.

    Attributes
    ----------
    weights : ndarray, shape (M,)
        p, which is non-negative and sums to 1.
    scale : float
        As given, or fitted. A fitted scale is 0 when no positive one fits better than none, and
        the weights then mean nothing.
    objective : float
        ‖A w − v‖² + ‖penalty @ w‖² at w = scale·p.
    gap : float
        An upper bound on objective − optimum at this scale, from the weights and the original A.
    converged : bool
        Whether gap ≤ 1e-8·objective plus the rounding error of the gradient, the constraints hold,
        and a fitted scale is stationary.
    solver : str
        The engine that found the support: "active-set", "osqp" or "interior-point". If a batch's
        curves needed several, their names are joined by "+".

    Examples
    --------
    >>> found = solve(np.eye(2), [1.0, 3.0], scale="fit")
    >>> found.weights, round(found.scale, 6), found.solver
    (array([0.25, 0.75]), 4.0, 'active-set')
    """

    weights: Floats
    scale: Any  # These four are numbers for one curve and arrays for a batch.
    objective: Any
    gap: Any
    converged: Any
    solver: str

    def table(self) -> dict[str, NDArray[np.generic]]:
        """The result as columns, for `pandas.DataFrame`.

        Returns
        -------
        dict of ndarray
            "node" and "weight", with a row for each column of A. For a batch, "curve", "scale",
            "objective", "gap" and "converged", with a row for each curve.

        Examples
        --------
        >>> from fastest import pmf
        >>> pmf.solve([[1.0, 0.0], [0.0, 1.0]], [1.0, 0.0]).table()
        {'node': array([0, 1]), 'weight': array([1., 0.])}
        """
        index = np.arange(len(self.weights))
        if self.weights.ndim == 1:
            return {"node": index, "weight": self.weights.copy()}
        fields = ("scale", "objective", "gap", "converged")
        return {"curve": index} | {name: getattr(self, name).copy() for name in fields}

    def __repr__(self) -> str:
        count = self.weights.shape[-1]
        if self.weights.ndim == 2:
            return (
                f"Solution({len(self.weights)} curves of {count} weights, "
                f"{np.count_nonzero(self.converged)} converged, solver={self.solver!r})"
            )
        return (
            f"Solution({np.count_nonzero(self.weights)} of {count} weights positive, "
            f"scale={self.scale:.6g}, objective={self.objective:.10g}, gap={self.gap:.2g}, "
            f"converged={self.converged}, solver={self.solver!r})"
        )


def solve(
    A: DenseOrSparse,
    v: ArrayLike,
    *,
    scale: float | Literal["fit"] = 1.0,
    penalty: DenseOrSparse = None,
    constraints: Any = None,
    solver: str = "auto",
    workers: int | None = None,
) -> Solution:
    """Find the probability weights that fit the data best, and prove it.

    Minimises ‖A w − v‖² + ‖penalty @ w‖² over w = scale·p, with p ≥ 0 and Σp = 1. This is
    equation (5.1) of Banks and Thompson (2015).

    Parameters
    ----------
    A : array_like or sparse matrix, shape (n, M)
        Column j is the model's output at node j.
    v : array_like, shape (n,) or (curves, n)
        The data: one curve, or a batch.
    scale : float or "fit"
        The total weight, or "fit" for the best one that is not negative.
    penalty : array_like or sparse matrix, shape (k, M), optional
    constraints : scipy.optimize.LinearConstraint or a list of them, optional
        Limits on linear functions of p.
    solver : {"auto", "active-set", "osqp", "interior-point"}
        The engine that looks for the support first. Each ends with exact solves under the same
        certificate, and another takes over if it fails. "auto" takes the active set for few atoms,
        OSQP for a penalty on differences of 1,000 nodes or more, and else the interior point.
    workers : int, optional
        Threads for a batch; by default all cores. The result does not depend on it.

    Returns
    -------
    Solution

    Warns
    -----
    RuntimeWarning
        If the best feasible weights found could not be proved optimal.

    Examples
    --------
    >>> from fastest import pmf
    >>> pmf.solve([[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]], [0.8, 0.6]).weights
    array([0.6, 0.4, 0. ])
    """
    solution = solve_from(Matrix("A", A), v, None, scale, penalty, constraints, solver, workers)
    if solution.converged is not True and not np.all(solution.converged):
        warnings.warn(_doubt(solution), RuntimeWarning, stacklevel=2)
    return solution


def solve_from(
    A: Matrix,
    v: ArrayLike,
    start: Floats | None = None,
    scale: float | str = 1.0,
    penalty: DenseOrSparse = None,
    constraints: Any = None,
    solver: str = "auto",
    workers: int | None = None,
) -> Solution:
    """`solve` without its warning, from the weights `start`. Calls on one `A` share its cache."""
    data, fixed = _checked_data(v, A), checked_scale(scale)
    _checks.choice("solver", solver, SOLVERS)
    count = A.shape[1]
    targets = data.reshape(-1, A.shape[0]) / (fixed or 1.0)
    check_size("v / scale", abs(targets).max())
    _checks.fits_in_memory("the weights", 8.0 * len(targets) * count, "solve fewer curves at once")
    if A.sparse:
        A.check()
    roughness, cone = _checked_penalty(penalty, count), None
    substitutions: list[Substitution] = []
    if constraints is not None:
        A, roughness, limits, substitutions = simplified(
            A, roughness, checked_limits(constraints, count)
        )
        cone, start = cone_of(limits), None if substitutions else start
    batch = Batch(A, np.ascontiguousarray(targets), bool(fixed), roughness, cone)
    (weights, objectives, gaps, converged), used = batch.solve(solver, start, thread_count(workers))
    if fixed:
        scales = np.full(len(targets), fixed)
        objectives, gaps = objectives * fixed * fixed, gaps * fixed * fixed
    else:
        scales = weights.sum(axis=1)
        if not scales.all():
            A.check()  # Its squares may have underflowed.
            weights[scales == 0] = cone.feasible if cone else 1 / A.shape[1]
        weights /= np.where(scales > 0, scales, 1.0)[:, None]
    for substitution in reversed(substitutions):
        weights = substitution.weights(weights)
    if data.ndim == 2:
        return Solution(weights, scales, objectives, gaps, converged, used)
    return Solution(
        weights[0], scales.item(), objectives.item(), gaps.item(), converged.item(), used
    )


def _checked_data(v: ArrayLike, A: Matrix) -> Floats:
    if not A.size:
        raise ValueError(f"A must have at least one row and one column, not the shape {A.shape}")
    data, n = _checks.finite("v", v), A.shape[0]
    if data.ndim not in (1, 2) or data.shape[-1] != n or not data.size:
        raise ValueError(
            f"v must have the shape ({n},) or (curves, {n}) to match A's rows, with at least one "
            f"curve, not {data.shape}"
        )
    return data


def checked_scale(scale: float | str) -> float | None:
    """The fixed scale, or None for a fitted one."""
    if isinstance(scale, str | bool):
        if scale != "fit":
            raise ValueError(f"scale must be a number or 'fit', not {scale!r}")
        return None
    number = _checks.number("scale", scale)
    if number == 0:
        raise ValueError("scale must not be 0, which would leave the weights undetermined")
    return number


def _checked_penalty(penalty: DenseOrSparse, count: int) -> Matrix | None:
    if penalty is None:
        return None
    matrix = Matrix("penalty", penalty)
    if matrix.shape[1] != count:
        raise ValueError(f"penalty must have A's {count} columns, not {matrix.shape[1]}")
    matrix.check()
    return matrix.as_sparse() if matrix.size else None


def _doubt(solution: Solution) -> str:
    doubtful = ~np.atleast_1d(solution.converged)
    k = doubtful.argmax()
    gap, objective = np.atleast_1d(solution.gap)[k], np.atleast_1d(solution.objective)[k]
    which = f" for {doubtful.sum()} of {doubtful.size} curves, first for curve {k}"
    return (
        f"the weights could not be proved optimal{which if doubtful.size > 1 else ''}: they are "
        f"the best feasible ones found, and their objective {objective:.6g} is at most {gap:.2g} "
        "above the optimum"
    )
