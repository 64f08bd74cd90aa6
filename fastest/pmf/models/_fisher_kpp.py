"""A population that spreads and grows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastest import _checks
from fastest._kernels.fisher_kpp import evolve
from fastest._kernels.lanes import LANES
from fastest._run import in_threads, thread_count
from fastest._types import Floats
from fastest.pmf.models._arguments import flat_call, grid_repr, place_and_time, profile

_CELLS_PER_FRONT = 4  # within √(D/ρ); a coarser mesh makes a front run too fast
_HALVINGS = 3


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
        with a sharp front they are then halved, up to three times, to a quarter of √(D/ρ).
    workers : int, optional
        Threads; by default, all the cores.

    Returns
    -------
    callable
        `model((position, time), D, rho)`, for D ≥ 0 and ρ ≥ 0.
    """
    grid, density = profile(x, u0)
    capacity, cells = _checks.positive("capacity", capacity), _checks.count("cells", cells)
    workspace = 48.0 * LANES * (cells + len(grid)) * 2**_HALVINGS * thread_count(workers)
    _checks.fits_in_memory("the mesh", workspace, "lower cells")
    parts = np.ceil(np.diff(grid) / np.ptp(grid) * cells * (1 - 1e-9))
    corners = np.append(0, parts.cumsum())
    mesh = np.interp(np.arange(0, corners[-1] + 2**-_HALVINGS, 2**-_HALVINGS), corners, grid)
    return _FisherKpp(grid, mesh, np.interp(mesh, grid, density / capacity), capacity, workers)


@dataclass(frozen=True, eq=False)
class _FisherKpp:
    x: Floats
    mesh: Floats  # the finest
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
        level, order = self._halvings(diffusivity, rate), rate.argsort()
        for halvings in range(_HALVINGS + 1):
            weight = 1 - np.abs(level - halvings)
            nodes = order[weight[order] > 0]  # Similar rates take similar numbers of steps.
            if len(nodes):
                values = self._solve(halvings, position, time, diffusivity[nodes], rate[nodes])
                out[nodes] += self.capacity * weight[nodes, None] * values
        return out.T.reshape(shape)[()]

    def __repr__(self) -> str:
        return f"fisher_kpp({grid_repr(self.x)}, capacity={self.capacity:g})"

    def _halvings(self, diffusivity: Floats, rate: Floats) -> Floats:
        """How often each node's cells must be halved. A fraction blends two meshes, smoothly."""
        cell = np.diff(self.mesh[:: 2**_HALVINGS]).max()
        with np.errstate(over="ignore"):
            sharpness = _CELLS_PER_FRONT * cell * np.sqrt(rate / (diffusivity + 1e-300))
        fraction, whole = np.modf(np.log2(sharpness.clip(1, 2**_HALVINGS)))
        return whole + np.sin(np.pi * np.minimum(fraction, 0.5)) ** 2

    def _solve(
        self, halvings: int, position: Floats, time: Floats, diffusivity: Floats, rate: Floats
    ) -> Floats:
        """u/K on one mesh, of shape (M, n)."""
        stride = 2 ** (_HALVINGS - halvings)
        mesh, u0 = self.mesh[::stride].copy(), self.start[::stride].copy()
        cell = mesh[1:-1].searchsorted(position)
        share = ((position - mesh[cell]) / (mesh[cell + 1] - mesh[cell])).clip(0, 1)
        outputs = (time, cell, share, time.argsort())
        out = np.empty((len(rate), len(time)))

        def work(start: int, stop: int) -> None:
            own = slice(start, stop)
            evolve(mesh, u0, diffusivity[own], rate[own], *outputs, out[own])

        in_threads(work, len(rate), LANES, self.workers)
        return out
