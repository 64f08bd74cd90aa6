"""The penalised problem on a mesh that may be coarser than the fit's, in a few coordinates."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastest._types import Bools, Floats
from fastest.pmf._fitting.mesh import Mesh
from fastest.pmf._fitting.setup import Setup
from fastest.pmf._weights.batch import Batch
from fastest.pmf._weights.compression import compression_of
from fastest.pmf._weights.constraints import Constraints, checked_constraints
from fastest.pmf._weights.matrix import Matrix, padded

_LENGTH = 0.1  # Of the box. Bends over this length make the best weight about noise / signal.
_NO_WEIGHT = 1e-125


class Masses(NamedTuple):
    """A row for each goal: its solution, and the two terms of its objective."""

    values: Floats
    squares: Floats
    penalties: Floats
    gaps: Floats
    converged: Bools


class Ladder:
    """A system on its mesh, and on coarser ones. Each is built when it is first needed."""

    def __init__(self, setup: Setup, matrix: Matrix, squares: Floats, freedom: int) -> None:
        assert setup.smoother is not None
        mesh, order = setup.smoother.mesh, setup.smoother.order
        compression = compression_of(matrix)
        rows = compression.reduced(matrix.values.T[:0], False)[0][:, order]
        # In this unit, the weight depends on neither the model's units nor the noise's.
        mean_square = float(squares[order] @ mesh.cells) / freedom
        self.basis, self.top = compression.basis, len(mesh.coarser)
        self.finest = Knots(
            mesh,
            None,
            Matrix(matrix.name, padded(np.c_[rows.T, np.zeros(len(order))]).T),
            setup.scale is not None,
            setup.moments.constraints(setup.nodes[order]),
            (mean_square**0.5 or 1.0) * _LENGTH**2,
        )
        self._levels = {self.top: self.finest}

    def __getitem__(self, level: int) -> "Knots":
        if level not in self._levels:
            self._levels[level] = self.finest.on(*self.finest.mesh.coarser[level])
        return self._levels[level]

    def goals(self, targets: Floats, outside: Floats) -> Floats:
        """The targets' coordinates, and then the length of all that they leave out."""
        inside = targets @ self.basis
        rest = targets - inside @ self.basis.T
        return padded(np.c_[inside, np.sqrt(np.vecdot(rest, rest) + outside)])


@dataclass
class Knots:
    """`rows` holds the model's coordinates for masses on `mesh`, and then rows of zeros."""

    mesh: Mesh
    hats: Any  # None if the mesh is the fit's own.
    rows: Matrix
    simplex: bool
    limits: Any
    unit: float

    def on(self, mesh: Mesh, hats: Any) -> "Knots":
        rows, limits = Matrix(self.rows.name, (hats @ self.rows.values.T).T), self.limits
        limits = limits and type(limits)(limits.A @ hats.T, limits.lb, limits.ub)
        return Knots(mesh, hats, rows, self.simplex, limits, self.unit)

    def solve(
        self, goals: Floats, weights: Any, start: Floats | None = None, solver: str = "active-set"
    ) -> Masses:
        """`weights` is one weight on roughness, or has one for each goal and each of the bends."""
        stiffness = np.full((len(goals), self._bends.shape[0]), weights * self.unit)
        penalty = self._bends if stiffness.max() > _NO_WEIGHT * self.unit else None
        batch = Batch(self.rows, goals, self.simplex, penalty, self._cone, stiffness)
        masses, objectives, gaps, converged = batch.solve(solver, start, 1)[0]
        residuals = goals - masses @ self.rows.columns
        squares = np.vecdot(residuals, residuals)
        return Masses(masses, squares, np.maximum(objectives - squares, 0.0), gaps, converged)

    @cached_property
    def _bends(self) -> Matrix:
        return Matrix("the roughness", self.mesh.bends).as_sparse()

    @cached_property
    def _cone(self) -> Constraints | None:
        return self.limits and checked_constraints(self.limits, self.rows.shape[1])

    @property
    def cold(self) -> Floats:
        """A start that asks for the dense kernel, which suits a pilot's narrow support."""
        return np.zeros(self.rows.shape[1])

    def spread(self, masses: Floats) -> Floats:
        """The same density on all the nodes."""
        return masses if self.hats is None else (self._spreading @ masses.T).T

    @cached_property
    def _spreading(self) -> Any:
        return self.hats.T

    def freedom(self, weight: float) -> float:
        """The trace of the hat matrix, were the density free to be negative."""
        return float((1 / (1 + weight**2 / self._gains)).sum())

    @cached_property
    def _gains(self) -> Floats:
        """For each direction in the data, the square of the weight that halves it."""
        from scipy import sparse
        from scipy.linalg import cholesky_banded, lapack, svdvals

        bends = self._bends.values
        upper = sparse.triu(sparse.coo_array(bends.T @ bends))
        width = int((upper.col - upper.row).max())
        band = np.zeros((width + 1, bends.shape[1]))
        band[width + upper.row - upper.col, upper.col] = upper.data
        band[-1] *= 1 + 2e-15 * width  # Straight densities are not rough, so it is singular.
        factor = cholesky_banded(band, check_finite=False)
        sides = lapack.dtbtrs(factor, self.rows.columns, trans="T")[0]
        gains = (svdvals(sides, check_finite=False) / self.unit) ** 2
        gains[: self.mesh.straight] = np.inf
        return gains[gains > _NO_WEIGHT**2]
