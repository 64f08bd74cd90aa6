"""The penalised problem on a mesh that may be coarser than the fit's, in a few coordinates."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fastest._types import Floats
from fastest.pmf._fitting.mesh import Mesh
from fastest.pmf._solve import solve_from
from fastest.pmf._weights.matrix import Matrix

if TYPE_CHECKING:
    from fastest.pmf._fitting.system import System

_LENGTH = 0.1  # Of the box. Bends over this length make the best weight about noise / signal.


class Ladder:
    """A system in the order of its mesh, and its coarser copies, each built when first needed."""

    def __init__(self, system: "System") -> None:
        setup = system.setup
        assert setup.smoother is not None
        self.mesh, order = setup.smoother.mesh, setup.smoother.order
        self.columns = system.columns if (np.diff(order) > 0).all() else system.columns[order]
        self.matrix = Matrix("the model's values", self.columns.T)
        self.scale = 1.0 if system.simplex else "fit"
        self.limits = setup.moments.constraints(setup.nodes[order])
        # In this unit, the weight depends on neither the model's units nor the noise's.
        mean_square = float(system.squares[order] @ self.mesh.cells) / system.whitener.freedom
        self.unit = (mean_square**0.5 or 1.0) * _LENGTH**2
        self.top = len(self.mesh.coarser)
        self._rungs: dict[int, Knots] = {}

    def __getitem__(self, level: int) -> "Knots":
        """Level `top` has all the nodes."""
        if level not in self._rungs:
            mesh, hats = (*self.mesh.coarser, (self.mesh, None))[level]
            matrix, limits = self.matrix, self.limits
            if hats is not None:
                matrix = Matrix(matrix.name, (hats @ self.columns).T)
                limits = limits and type(limits)(limits.A @ hats.T, limits.lb, limits.ub)
            compression = matrix.compression
            rows = Matrix(matrix.name, compression.reduced(self.columns[:0], False)[0])
            self._rungs[level] = Knots(
                mesh, hats, compression.basis, rows, self.scale, limits, self.unit
            )
        return self._rungs[level]


@dataclass
class Knots:
    """The model's columns for masses on `mesh` are `basis` @ `rows`."""

    mesh: Mesh
    hats: Any  # None if the mesh is the fit's own.
    basis: Floats
    rows: Matrix
    scale: float | str
    limits: Any
    unit: float

    def solve(self, target: Floats, weight: float, start: Floats | None) -> tuple[Floats, float]:
        """The best masses under an even penalty, and their residual sum of squares."""
        penalty = self.mesh.bends * (weight * self.unit) if weight else None
        goal = target @ self.basis
        best = solve_from(self.rows, goal, start, self.scale, penalty, self.limits, "active-set", 1)
        masses = best.weights * best.scale
        residual = target - self.basis @ (self.rows.values @ masses)
        return masses, float(residual @ residual)

    def spread(self, masses: Floats) -> Floats:
        """The same density on all the nodes."""
        return masses if self.hats is None else masses @ self.hats

    def freedom(self, weight: float) -> float:
        """The trace of the hat matrix, were the density free to be negative."""
        return float(np.sum(self._gains / (self._gains + weight**2)))

    @cached_property
    def _gains(self) -> Floats:
        """For each direction in the data, the square of the weight that halves it."""
        from scipy import sparse
        from scipy.linalg import cholesky_banded, lapack, svdvals

        bends = self.mesh.bends
        upper = sparse.triu(bends.T @ bends)
        width = int((upper.col - upper.row).max())
        band = np.zeros((width + 1, bends.shape[1]))
        band[width + upper.row - upper.col, upper.col] = upper.data
        band[-1] *= 1 + 2e-15 * width  # Straight densities are not rough, so it is singular.
        factor = cholesky_banded(band, check_finite=False)
        sides = lapack.dtbtrs(factor, self.rows.values.T, trans="T")[0]
        gains = (svdvals(sides, check_finite=False) / self.unit) ** 2
        return gains[gains > 0]
