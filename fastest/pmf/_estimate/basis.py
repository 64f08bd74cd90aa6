"""The penalised problem for a density that is linear between knots, in a few coordinates."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastest._types import Bools, Floats
from fastest.pmf._problem.mesh import Mesh
from fastest.pmf._weights.batch import Batch
from fastest.pmf._weights.constraints import Constraints, checked_constraints
from fastest.pmf._weights.matrix import Matrix

if TYPE_CHECKING:
    from scipy.optimize import LinearConstraint
    from scipy.sparse import csr_array

_NO_WEIGHT = 1e-125  # The square of a smaller weight would underflow in products.
_RIDGE = 2e-15  # For each band of the roughness, which is singular: straight densities have none.


class Masses(NamedTuple):
    """A row for each target: its solution, and the two terms of its objective."""

    values: Floats
    squares: Floats
    penalties: Floats
    gaps: Floats
    converged: Bools


@dataclass
class Basis:
    """`rows` holds the model's coordinates for masses at the knots, and then rows of zeros."""

    mesh: Mesh  # Of the knots.
    hats: "csr_array | None"  # None if the knots are the fit's own nodes.
    rows: Matrix
    simplex: bool
    limits: "LinearConstraint | None"
    unit: float  # Of the weight on roughness.

    def on(self, mesh: Mesh, hats: "csr_array") -> "Basis":
        rows, limits = Matrix(self.rows.name, (hats @ self.rows.values.T).T), self.limits
        limits = limits and type(limits)(limits.A @ hats.T, limits.lb, limits.ub)
        return Basis(mesh, hats, rows, self.simplex, limits, self.unit)

    def solve(
        self,
        targets: Floats,
        weights: Floats | float,
        start: Floats | None = None,
        solver: str = "active-set",
    ) -> Masses:
        """`weights` is one weight on roughness, or one for each target and each of the bends."""
        stiffness = np.full((len(targets), self._bends.shape[0]), weights * self.unit)
        penalty = self._bends if stiffness.max() > _NO_WEIGHT * self.unit else None
        batch = Batch(self.rows, targets, self.simplex, penalty, self._cone, stiffness)
        masses, objectives, gaps, converged = batch.solve(solver, start, 1)[0]
        residuals = targets - masses @ self.rows.columns
        squares = np.vecdot(residuals, residuals)
        return Masses(masses, squares, np.maximum(objectives - squares, 0.0), gaps, converged)

    def on_nodes(self, masses: Floats) -> Floats:
        """The same density, as masses at the fit's nodes."""
        return masses if self.hats is None else self._spreading @ masses

    @cached_property
    def _bends(self) -> Matrix:
        return Matrix("the roughness", self.mesh.bends).as_sparse()

    @cached_property
    def _cone(self) -> Constraints | None:
        return self.limits and checked_constraints(self.limits, self.rows.shape[1])

    @cached_property
    def _spreading(self) -> "csr_array":
        assert self.hats is not None
        return self.hats.T

    @cached_property
    def gains(self) -> Floats:
        """For each direction in the data, the square of the weight that halves it."""
        from scipy import sparse
        from scipy.linalg import cholesky_banded, lapack, svdvals

        bends = self._bends.values
        upper = sparse.triu(sparse.coo_array(bends.T @ bends))
        width = int((upper.col - upper.row).max())
        band = np.zeros((width + 1, bends.shape[1]))
        band[width + upper.row - upper.col, upper.col] = upper.data
        band[-1] *= 1 + _RIDGE * width
        factor = cholesky_banded(band, check_finite=False)
        sides = lapack.dtbtrs(factor, self.rows.columns, trans="T")[0]
        gains = (svdvals(sides, check_finite=False) / self.unit) ** 2
        gains[: self.mesh.straight] = np.inf
        return gains[gains > _NO_WEIGHT**2]
