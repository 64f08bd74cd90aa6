"""The penalised problem on a mesh that may be coarser than the fit's, in a few coordinates."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastest._types import Floats
from fastest.pmf._fitting.mesh import Mesh
from fastest.pmf._solve import solve_from
from fastest.pmf._weights.matrix import Matrix

if TYPE_CHECKING:
    from fastest.pmf._fitting.system import System

_LENGTH = 0.1  # Of the box. Bends over this length make the best weight about noise / signal.
_NO_WEIGHT = 1e-30


class Masses(NamedTuple):
    """A solution, and the two terms of its objective."""

    values: Floats
    squares: float
    penalty: float
    gap: float
    converged: bool


class Ladder:
    """A system on its mesh, and on coarser ones. Each is built when it is first needed."""

    def __init__(self, system: "System") -> None:
        setup = system.setup
        assert setup.smoother is not None
        mesh, order = setup.smoother.mesh, setup.smoother.order
        compression = system.matrix.compression
        rows = compression.reduced(system.columns[:0], False)[0][:, order]
        # In this unit, the weight depends on neither the model's units nor the noise's.
        mean_square = float(system.squares[order] @ mesh.cells) / system.whitener.freedom
        self.basis, self.top = compression.basis, len(mesh.coarser)
        self.finest = Knots(
            mesh,
            None,
            Matrix(system.matrix.name, np.vstack([rows, np.zeros(len(order))])),
            1.0 if system.simplex else "fit",
            setup.moments.constraints(setup.nodes[order]),
            (mean_square**0.5 or 1.0) * _LENGTH**2,
        )
        self._levels = {self.top: self.finest}

    def __getitem__(self, level: int) -> "Knots":
        if level not in self._levels:
            self._levels[level] = self.finest.on(*self.finest.mesh.coarser[level])
        return self._levels[level]

    def goal(self, target: Floats, outside: float) -> Floats:
        """The target's coordinates, and last the length of all that they leave out."""
        inside = target @ self.basis
        rest = target - self.basis @ inside
        return np.append(inside, (rest @ rest + outside) ** 0.5)


@dataclass
class Knots:
    """`rows` holds the model's coordinates for masses on `mesh`, and then a row of zeros."""

    mesh: Mesh
    hats: Any  # None if the mesh is the fit's own.
    rows: Matrix
    scale: float | str
    limits: Any
    unit: float

    def on(self, mesh: Mesh, hats: Any) -> "Knots":
        rows, limits = Matrix(self.rows.name, (hats @ self.rows.values.T).T), self.limits
        limits = limits and type(limits)(limits.A @ hats.T, limits.lb, limits.ub)
        return Knots(mesh, hats, rows, self.scale, limits, self.unit)

    def solve(
        self, goal: Floats, weights: Any, start: Floats | None = None, solver: str = "active-set"
    ) -> Masses:
        """`weights` is one weight on roughness, or a column with one for each of the bends."""
        penalty = self.mesh.bends * (weights * self.unit) if np.any(weights > _NO_WEIGHT) else None
        best = solve_from(self.rows, goal, start, self.scale, penalty, self.limits, solver, 1)
        masses = best.weights * best.scale
        residual = goal - self.rows.values @ masses
        squares = float(residual @ residual)
        return Masses(masses, squares, max(best.objective - squares, 0.0), best.gap, best.converged)

    def spread(self, masses: Floats) -> Floats:
        """The same density on all the nodes."""
        return masses if self.hats is None else masses @ self.hats

    def freedom(self, weight: float) -> float:
        """The trace of the hat matrix, were the density free to be negative."""
        return float(np.sum(1 / (1 + weight**2 / self._gains)))

    @cached_property
    def _gains(self) -> Floats:
        """For each direction in the data, the square of the weight that halves it."""
        from scipy import sparse
        from scipy.linalg import cholesky_banded, lapack, svdvals

        bends = self.mesh.bends
        upper = sparse.triu(sparse.coo_array(bends.T @ bends))
        width = int((upper.col - upper.row).max())
        band = np.zeros((width + 1, bends.shape[1]))
        band[width + upper.row - upper.col, upper.col] = upper.data
        band[-1] *= 1 + 2e-15 * width  # Straight densities are not rough, so it is singular.
        factor = cholesky_banded(band, check_finite=False)
        sides = lapack.dtbtrs(factor, self.rows.values.T, trans="T")[0]
        gains = (svdvals(sides, check_finite=False) / self.unit) ** 2
        gains[: self.mesh.straight] = np.inf
        return gains[gains > _NO_WEIGHT**2]
