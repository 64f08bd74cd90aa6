"""A population that spreads and grows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastest import _checks
from fastest._kernels.fisher_kpp import evolve
from fastest._kernels.ode.lanes import LANES
from fastest._run import in_threads, thread_count
from fastest._types import Floats
from fastest.pmf.models._arguments import flat_call, grid_repr, place_and_time, profile

_CELLS_PER_FRONT = 4  # within √(D/ρ), or a front runs too fast; more if it runs far
_HALVINGS, _HALVINGS_EVERYWHERE = 10, 3
_REACH = 1024  # Cells on each side of a front's start, which the further halvings are kept to


def fisher_kpp(
    x: ArrayLike, u0: ArrayLike, capacity: float, *, cells: int = 256, workers: int | None = None
) -> "_FisherKpp":
    """The density u(position, time; D, ρ) under u_t = D u_xx + ρ u (1 − u/K).

    There is no flux through the ends of `x`.

    Parameters
    ----------
    x, u0 : array_like, shape (m,)
        The density at time 0, linear between the positions `x`, which may be uneven.
    capacity : float
        K.
    cells : int
        The intervals of `x` are divided until none is longer than 1/cells of the whole. For a node
        with a sharp front they are then halved until they resolve it.
    workers : int, optional
        Threads; by default, all the cores.

    Returns
    -------
    callable
        `model((position, time), D, rho)`, for D ≥ 0 and ρ ≥ 0.
    """
    grid, density = profile(x, u0)
    capacity, cells = _checks.positive("capacity", capacity), _checks.count("cells", cells)
    workspace = 48.0 * LANES * (cells + len(grid)) * 2**_HALVINGS_EVERYWHERE * thread_count(workers)
    _checks.fits_in_memory("the mesh", workspace, "lower cells")
    parts = np.ceil(np.diff(grid) / np.ptp(grid) * cells * (1 - 1e-9))
    corners, step = np.append(0, parts.cumsum()), 2**-_HALVINGS_EVERYWHERE
    mesh = np.interp(np.arange(0, corners[-1] + step, step), corners, grid)
    return _FisherKpp(grid, mesh, np.interp(mesh, grid, density / capacity), capacity, workers)


@dataclass(frozen=True, eq=False)
class _FisherKpp:
    x: Floats
    mesh: Floats  # halved everywhere
    start: Floats  # on that mesh, in units of the capacity
    capacity: float
    workers: int | None

    def __call__(self, t: ArrayLike, D: ArrayLike, rho: ArrayLike) -> Any:
        regressors, parameters = place_and_time(t, "position"), {"D": D, "rho": rho}
        (position, time), (diffusivity, rate), shape = flat_call(regressors, parameters)
        for name, values in (("time", time), ("D", diffusivity), ("rho", rate)):
            _checks.require(name, values, values >= 0, "non-negative")
        low, high = self.x[0], self.x[-1]
        inside = np.abs(position - position.clip(low, high)) <= 1e-6 * (high - low)
        _checks.require("position", position, inside, f"within x, from {low:g} to {high:g}")
        out = np.zeros((len(rate), len(time)))
        level, order = self._halvings(diffusivity, rate, time.max(initial=0)), rate.argsort()
        for halvings in range(int(level.max(initial=0)) + 2):
            weight = 1 - np.abs(level - halvings)
            nodes = order[weight[order] > 0]  # Similar rates take similar numbers of steps.
            if len(nodes):
                values = self._solve(halvings, position, time, diffusivity[nodes], rate[nodes])
                out[nodes] += self.capacity * weight[nodes, None] * values
        return out.T.reshape(shape)[()]

    def __repr__(self) -> str:
        return f"fisher_kpp({grid_repr(self.x)}, capacity={self.capacity:g})"

    def _halvings(self, diffusivity: Floats, rate: Floats, end: float) -> Floats:
        """How often each node's cells must be halved. A fraction blends two meshes, smoothly."""
        with np.errstate(over="ignore"):
            # A front's error grows as ρt, and as the square of a cell over its width.
            needed = _CELLS_PER_FRONT * np.sqrt(np.clip(rate * end / 3, 1, 16))
            sharpness = needed * self._cell * np.sqrt(rate / (diffusivity + 1e-300))
        most = np.where(diffusivity > 0, _HALVINGS, _HALVINGS_EVERYWHERE)  # Or no front moves
        fraction, whole = np.modf(np.log2(sharpness.clip(1, 2**most)))
        return whole + np.sin(np.pi * np.minimum(fraction, 0.5)) ** 2

    @property
    def _cell(self) -> float:
        return float(np.diff(self.mesh[:: 2**_HALVINGS_EVERYWHERE]).max())

    def _halved(self, halvings: int) -> Floats:
        mesh = self.mesh[:: 2 ** max(_HALVINGS_EVERYWHERE - halvings, 0)].copy()
        for level in range(_HALVINGS_EVERYWHERE + 1, halvings + 1):
            # Fronts start at the foot of a steep slope. Elsewhere u grows much as it would alone.
            u0 = np.pad(np.interp(self.x, self.mesh, self.start), 1, "edge")
            feet, width = self.x[2 * u0[1:-1] < np.maximum(u0[:-2], u0[2:])], self._cell / 2**level
            middles, reach = (mesh[:-1] + mesh[1:]) / 2, _REACH * width
            is_near = feet.searchsorted(middles - reach) < feet.searchsorted(middles + reach)
            mesh = np.sort(np.append(mesh, middles[is_near & (np.diff(mesh) > 1.01 * width)]))
        return mesh

    def _solve(
        self, halvings: int, position: Floats, time: Floats, diffusivity: Floats, rate: Floats
    ) -> Floats:
        """u/K on one mesh, of shape (M, n)."""
        mesh = self._halved(halvings)
        u0 = np.interp(mesh, self.mesh, self.start)
        cell = mesh[1:-1].searchsorted(position)
        share = ((position - mesh[cell]) / (mesh[cell + 1] - mesh[cell])).clip(0, 1)
        outputs = (time, cell, share, time.argsort())
        out = np.empty((len(rate), len(time)))

        def work(start: int, stop: int) -> None:
            own = slice(start, stop)
            evolve(mesh, u0, diffusivity[own], rate[own], *outputs, out[own])

        in_threads(work, len(rate), LANES, self.workers)
        return out
