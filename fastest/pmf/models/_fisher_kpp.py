"""A population that spreads and grows."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from fastest import _checks
from fastest._kernels.fisher_kpp import evolve
from fastest._kernels.lanes import LANES
from fastest._run import in_threads, thread_count
from fastest._store import Stored
from fastest._types import TINY, Floats
from fastest.pmf.models._arguments import flat_call, grid_repr, place_and_time, profile
from fastest.pmf.models._constants import Constant, WithConstants

_CELLS_PER_FRONT = 4  # within √(D/ρ), or a front runs too fast; more if it runs far
_HALVINGS, _HALVINGS_EVERYWHERE = 10, 3
_REACH = 1024  # Cells on each side of a front's start, which the further halvings are kept to
_FAR = 3, 48  # From one ρt to the other, the cells per front rise as its square root.
_ACCURACY = 1e-3  # in units of the capacity
_ROUNDING = 1e-9  # An interval that is a whole number of cells but for this gets no more.
_OUTSIDE = 1e-6  # of the domain. A position in single precision may lie this far beyond it.
_WIDER = 1.01  # A cell is halved only if it exceeds the width sought by more than rounding.
_WORK_ROWS = 6  # that the kernel keeps for each point of the mesh


def fisher_kpp(
    x: ArrayLike, u0: ArrayLike, capacity: Constant, *, cells: int = 256, workers: int | None = None
) -> "FisherKpp":
    """The density u(position, time; D, ρ) under u_t = D u_xx + ρ u (1 − u/K).

    There is no flux through the ends of `x`.

    Parameters
    ----------
    x, u0 : array_like, shape (m,)
        The density at time 0, linear between the positions `x`, which may be uneven.
    capacity : float or (low, high)
        K. A range makes it a nuisance parameter.
    cells : int
        The intervals of `x` are divided until none is longer than 1/cells of the whole. For a node
        with a sharp front they are then halved until they resolve it.
    workers : int, optional
        Threads; by default, all the cores.

    Returns
    -------
    callable
        `model((position, time), D, rho)`, for D ≥ 0 and ρ ≥ 0, with the keyword `capacity` if that
        is a range.

    Examples
    --------
    >>> from fastest import pmf
    >>> model = pmf.models.fisher_kpp([0, 1, 2], [1, 0, 0], capacity=1)
    >>> model(([0, 1, 2], 2.0), 0.1, 1.0).round(2)
    array([0.87, 0.56, 0.15])
    """
    grid, density = profile(x, u0)
    capacity, cells = FisherKpp.checked("capacity", capacity), _checks.count("cells", cells)
    points = (cells + len(grid)) * 2**_HALVINGS_EVERYWHERE
    workspace = 8.0 * _WORK_ROWS * LANES * points * thread_count(workers)
    _checks.fits_in_memory("the mesh", workspace, "lower cells")
    return FisherKpp(grid, density, capacity, cells, workers)


@dataclass(frozen=True, eq=False)
class FisherKpp(WithConstants, Stored, kind="pmf.models.fisher_kpp"):
    """What `fisher_kpp` returns."""

    x: Floats
    u0: Floats
    capacity: Constant
    cells: int
    workers: int | None

    _constants: ClassVar = {"capacity": _checks.positive}

    def __call__(
        self, t: ArrayLike, D: ArrayLike, rho: ArrayLike, *, capacity: float | None = None
    ) -> Floats:
        capacity = self._value("capacity", capacity)
        regressors, parameters = place_and_time(t, "position"), {"D": D, "rho": rho}
        (position, time), (diffusivity, rate), shape = flat_call(regressors, parameters)
        for name, values in (("time", time), ("D", diffusivity), ("rho", rate)):
            _checks.require(name, values, values >= 0, "non-negative")
        low, high = self.x[0], self.x[-1]
        inside = np.abs(position - position.clip(low, high)) <= _OUTSIDE * (high - low)
        _checks.require("position", position, inside, f"within x, from {low:g} to {high:g}")
        out = np.zeros((len(rate), len(time)))
        level, order = self._halvings(diffusivity, rate, time.max(initial=0)), rate.argsort()
        for halvings in range(int(level.max(initial=0)) + 2):
            weight = 1 - np.abs(level - halvings)
            nodes = order[weight[order] > 0]  # Similar rates take similar numbers of steps.
            if len(nodes):
                values = self._solve(
                    halvings, capacity, position, time, diffusivity[nodes], rate[nodes]
                )
                out[nodes] += capacity * weight[nodes, None] * values
        return out.T.reshape(shape)[()]

    @property
    def accuracy(self) -> float:
        return _ACCURACY

    def __repr__(self) -> str:
        return f"fisher_kpp({grid_repr(self.x)}, {self._listed()})"

    def _halvings(self, diffusivity: Floats, rate: Floats, end: float) -> Floats:
        """How often each node's cells must be halved. A fraction blends two meshes, smoothly."""
        with np.errstate(over="ignore"):
            # A front's error grows as ρt, and as the square of a cell over its width.
            needed = _CELLS_PER_FRONT * np.sqrt(np.clip(rate * end, *_FAR) / _FAR[0])
            sharpness = needed * self._cell * np.sqrt(rate / (diffusivity + TINY))
        most = np.where(diffusivity > 0, _HALVINGS, _HALVINGS_EVERYWHERE)  # Or no front moves
        fraction, whole = np.modf(np.log2(sharpness.clip(1, 2**most)))
        return whole + np.sin(np.pi * np.minimum(fraction, 0.5)) ** 2

    @cached_property
    def _mesh(self) -> Floats:
        """The finest that is halved everywhere."""
        parts = np.ceil(np.diff(self.x) / np.ptp(self.x) * self.cells * (1 - _ROUNDING))
        corners, step = np.append(0, parts.cumsum()), 2**-_HALVINGS_EVERYWHERE
        return np.interp(np.arange(0, corners[-1] + step, step), corners, self.x)

    @cached_property
    def _cell(self) -> float:
        return float(np.diff(self._mesh[:: 2**_HALVINGS_EVERYWHERE]).max())

    def _halved(self, halvings: int) -> Floats:
        mesh = self._mesh[:: 2 ** max(_HALVINGS_EVERYWHERE - halvings, 0)].copy()
        for level in range(_HALVINGS_EVERYWHERE + 1, halvings + 1):
            # Fronts start at the foot of a steep slope. Elsewhere u grows much as it would alone.
            u0 = np.pad(self.u0, 1, "edge")
            feet, width = self.x[2 * u0[1:-1] < np.maximum(u0[:-2], u0[2:])], self._cell / 2**level
            middles, reach = (mesh[:-1] + mesh[1:]) / 2, _REACH * width
            is_near = feet.searchsorted(middles - reach) < feet.searchsorted(middles + reach)
            mesh = np.sort(np.append(mesh, middles[is_near & (np.diff(mesh) > _WIDER * width)]))
        return mesh

    def _solve(
        self,
        halvings: int,
        capacity: float,
        position: Floats,
        time: Floats,
        diffusivity: Floats,
        rate: Floats,
    ) -> Floats:
        """u/K on one mesh, of shape (M, n)."""
        mesh = self._halved(halvings)
        u0 = np.interp(mesh, self.x, self.u0 / capacity)
        cell = mesh[1:-1].searchsorted(position)
        share = ((position - mesh[cell]) / (mesh[cell + 1] - mesh[cell])).clip(0, 1)
        outputs = (time, cell, share, time.argsort())
        out = np.empty((len(rate), len(time)))

        def work(start: int, stop: int) -> None:
            own = slice(start, stop)
            evolve(mesh, u0, diffusivity[own], rate[own], *outputs, out[own])

        in_threads(work, len(rate), LANES, self.workers)
        return out
