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
        The intervals of `x` are divided until none is longer than 1/cells of the whole. A moving
        front has a width of a few √(D/ρ), and needs cells shorter than that root.
    workers : int, optional
        Threads; by default, all the cores.

    Returns
    -------
    callable
        `model((position, time), D, rho)`, for D ≥ 0 and ρ ≥ 0.
    """
    grid, density = profile(x, u0)
    capacity, cells = _checks.positive("capacity", capacity), _checks.count("cells", cells)
    _checks.fits_in_memory("the mesh", 48.0 * LANES * cells * thread_count(workers), "lower cells")
    parts = np.ceil(np.diff(grid) / np.ptp(grid) * cells * (1 - 1e-9))
    corners = np.append(0, parts.cumsum())
    mesh = np.interp(np.arange(corners[-1] + 1), corners, grid)
    return _FisherKpp(grid, mesh, np.interp(mesh, grid, density / capacity), capacity, workers)


@dataclass(frozen=True, eq=False)
class _FisherKpp:
    x: Floats
    mesh: Floats
    start: Floats  # on the mesh, in units of the capacity
    capacity: float
    workers: int | None

    def __call__(self, t: ArrayLike, D: ArrayLike, rho: ArrayLike) -> Any:
        call = flat_call(place_and_time(t, "position"), {"D": D, "rho": rho})
        (position, time), (diffusivity, rate), mesh = call.points, call.nodes, self.mesh
        for name, values in (("time", time), ("D", diffusivity), ("rho", rate)):
            _checks.require(name, values, values >= 0, "non-negative")
        inside = np.abs(position - position.clip(mesh[0], mesh[-1])) <= 1e-6 * (mesh[-1] - mesh[0])
        _checks.require("position", position, inside, f"within x, {mesh[0]:g} to {mesh[-1]:g}")
        cell = mesh[1:-1].searchsorted(position)
        share = ((position - mesh[cell]) / (mesh[cell + 1] - mesh[cell])).clip(0, 1)
        outputs = (time, cell, share, time.argsort())
        out = np.empty((len(rate), len(time)))

        def work(start: int, stop: int) -> None:
            own = slice(start, stop)
            evolve(mesh, self.start, diffusivity[own], rate[own], *outputs, out[own])

        in_threads(work, len(rate), LANES, self.workers)
        out *= self.capacity
        return out.T.reshape(call.shape)[()]

    def __repr__(self) -> str:
        return f"fisher_kpp({grid_repr(self.x)}, capacity={self.capacity:g})"
