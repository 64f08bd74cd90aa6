"""The Laplacian's eigenfunctions on an interval or a box: fields to modes, and back."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastest import _checks
from fastest._store import Stored
from fastest._types import EPS, Bools, Floats, Ints

Function: TypeAlias = Callable[..., ArrayLike]

BOUNDARIES = ("dirichlet", "neumann", "periodic")
_GAUSS_POINTS = 12
_FEWEST_PANELS = {1: 1024, 2: 64, 3: 8}  # Along each axis, by the number of axes
_PROJECTION_ROUNDING = 16 * EPS  # Of the integral of |u0|
_GRID_SLACK = 0.01  # Of a cell: positions may be written with few digits.
_VALUES_PER_BLOCK, _FEWEST_POINTS = 2**22, 8
_ALIASES = 1000  # For each mode. On an interval the rest hold 0.1% of white noise's aliasing.


class Grid(NamedTuple):
    """Even points along one axis.

    Wavenumbers k and k + `period` look the same there. `inner` leaves out the points that the
    boundary condition fixes, and the first of the rest lies `start` cells from 0.
    """

    inner: slice
    start: float
    spacing: float
    period: int


@dataclass(frozen=True)
class Axis(Stored, kind="spde.Axis"):
    """The orthonormal eigenfunctions on [0, length], by their index.

    Dirichlet ends have sines from k = 1, and Neumann ends cosines from k = 0. Periodic ones have
    the constant, and then a cosine and a sine for each k.
    """

    length: float
    boundary: str

    @property
    def unit(self) -> float:
        """The frequency of k = 1."""
        return (2 if self.boundary == "periodic" else 1) * math.pi / self.length

    def wavenumbers(self, indices: Ints) -> Ints:
        if self.boundary == "periodic":
            return (indices + 1) // 2
        return indices + (self.boundary == "dirichlet")

    def functions(self, indices: Ints, x: Floats) -> Floats:
        """Shape (indices, points)."""
        angles = np.outer(self.wavenumbers(indices) * self.unit, x)
        sines = self._are_sines(indices)[:, None]
        values = np.sin(angles, out=angles, where=sines)
        return np.cos(values, out=values, where=~sines) * self._norms(indices)[:, None]

    def integrals(self, indices: Ints, values: Floats, first: float) -> Floats:
        """Σ values·function along the last axis, for points first, first + length/count, …"""
        k, count = self.wavenumbers(indices), values.shape[-1]
        size = count if self.boundary == "periodic" else 2 * count
        sums = np.fft.rfft(values, size)[..., k] * np.exp(-1j * k * self.unit * first)
        return np.where(self._are_sines(indices), -sums.imag, sums.real) * self._norms(indices)

    def grid(self, x: Floats) -> Grid:
        spacing = (x[-1] - x[0]) / (x.size - 1) if x.size > 1 else self.length / 2
        slack = _GRID_SLACK * spacing
        if self.boundary == "periodic":
            count = x.size - int(abs(x[-1] - x[0] - self.length) < slack)
            layouts = [(slice(count), x[0] * count / self.length, count)]
        elif self.boundary == "neumann":
            layouts = [(slice(None), 0.0, x.size - 1), (slice(None), 0.5, x.size)]
        else:
            inner = slice(int(abs(x[0]) < slack), x.size - int(abs(x[-1] - self.length) < slack))
            layouts = [(inner, 1.0, x[inner].size + 1), (inner, 0.5, x[inner].size)]
        for inner, start, cells in layouts:
            even = (np.arange(x[inner].size) + start) * self.length / max(cells, 1)
            if cells and even.size and np.allclose(x[inner], even, 0, slack):
                period = cells if self.boundary == "periodic" else 2 * cells
                return Grid(inner, start, self.length / cells, period)
        end = "π" if self.length == math.pi else f"{self.length:g}"
        raise ValueError(
            f"x must be an even grid over [0, {end}], or the centres of equal cells; this one has "
            f"{x.size} points from {x[0]:g} to {x[-1]:g}. Measure x from the interval's start, "
            "give the model its `length`, and interpolate an uneven grid. Only a Dirichlet grid "
            "may lack both its ends"
        )

    def analyse(self, grid: Grid, values: Floats) -> Floats:
        """All coefficients that the grid resolves, along the last axis."""
        from scipy.fft import dct, dst

        values = values[..., grid.inner]
        if self.boundary == "periodic":
            indices = np.arange((grid.period - 1) // 2 * 2 + 1)
            return self.integrals(indices, values, grid.start * grid.spacing) * grid.spacing
        transform = dst if self.boundary == "dirichlet" else dct
        sums = transform(values, type=2 if grid.start == 0.5 else 1)
        indices = np.arange(values.shape[-1])
        # The highest function that a grid can show is ±1 there, with twice the usual norm.
        halves = np.where(2 * self.wavenumbers(indices) == grid.period, 4, 2)
        sums *= self._norms(indices) * grid.spacing / halves
        return sums

    def synthesise(self, coefficients: Floats, x: Floats) -> Floats:
        """Σ coefficients·function along the last axis, at these points."""
        *shape, count = coefficients.shape
        rows, values = coefficients.reshape(-1, count), np.empty((math.prod(shape), x.size))
        block = max(_FEWEST_POINTS, _VALUES_PER_BLOCK // count)
        for first in range(0, x.size, block):
            points = slice(first, first + block)
            np.matmul(rows, self.functions(np.arange(count), x[points]), out=values[:, points])
        return values.reshape(*shape, x.size)

    def _are_sines(self, indices: Ints) -> Bools:
        if self.boundary == "periodic":
            return (indices > 0) & (indices % 2 == 0)
        return np.full(indices.size, self.boundary == "dirichlet")

    def _norms(self, indices: Ints) -> Floats:
        return np.sqrt(np.where(self.wavenumbers(indices) == 0, 1, 2) / self.length)


@dataclass(frozen=True, repr=False)
class Basis(Stored, kind="spde.Basis"):
    """Products of the axes' eigenfunctions, in the order of their eigenvalues."""

    axes: tuple[Axis, ...] = (Axis(math.pi, "dirichlet"),)

    @classmethod
    def checked(cls, length: ArrayLike, boundary: str | Sequence[str]) -> "Basis":
        lengths = [_checks.positive("length", value) for value in np.ravel(length)]
        names = list(boundary) if isinstance(boundary, list | tuple) else [boundary] * len(lengths)
        if len(lengths) not in _FEWEST_PANELS or len(names) != len(lengths):
            raise ValueError(
                "`length` must be one, two or three numbers, and `boundary` one word or one for "
                f"each, not {len(lengths)} and {len(names)}"
            )
        kinds = [_checks.choice("boundary", name, BOUNDARIES) for name in names]
        return cls(tuple(map(Axis, lengths, kinds)))

    def __repr__(self) -> str:
        return " × ".join(f"{axis.boundary} [0, {axis.length:g}]" for axis in self.axes)

    def indices(self, count: int) -> Ints:
        """Shape (axes, count): each leading mode's index along each axis."""
        if len(self.axes) == 1:
            return np.arange(count)[None]
        sizes = np.ones(len(self.axes), np.int64)
        while True:  # Widen a box of indices until none outside it could be among the lowest.
            indices = np.indices(sizes.tolist()).reshape(len(sizes), -1)
            values = self.eigenvalues(indices)
            order = np.argsort(values, kind="stable")[:count]
            outside = self.eigenvalues(np.diag(sizes))
            if order.size == count and values[order[-1]] < outside.min():
                return indices[:, order]
            sizes[outside.argmin()] *= 2

    def wavenumbers(self, indices: Ints) -> Ints:
        return np.array([axis.wavenumbers(i) for axis, i in zip(self.axes, indices, strict=True)])

    def project(self, function: Function, count: int) -> Floats:
        """The leading coefficients of a function, by Gauss–Legendre rules on equal panels.

        Each Gauss point repeats from panel to panel, so its sum over the panels is one FFT.
        """
        indices, (nodes, weights) = self.indices(count), _gauss_rule()
        fewest = _FEWEST_PANELS[len(self.axes)]
        panels = [max(fewest, 2 << int(row.max()).bit_length()) for row in indices]
        widths = [axis.length / size for axis, size in zip(self.axes, panels, strict=True)]
        pairs = zip(panels, widths, strict=True)
        x = [np.add.outer(nodes, np.arange(number)).ravel() * width for number, width in pairs]
        values = _evaluate(function, np.meshgrid(*x, indexing="ij"))
        size = np.abs(values).mean() * math.prod(axis.length**0.5 for axis in self.axes)
        for axis, row, width in zip(self.axes, indices, widths, strict=True):
            parts = np.split(np.moveaxis(values, 0, -1), _GAUSS_POINTS, axis=-1)
            wanted, pieces = np.arange(row.max() + 1), zip(parts, nodes * width, strict=True)
            sums = [axis.integrals(wanted, part, first) for part, first in pieces]
            values = np.tensordot(weights * width, sums, 1)
        coefficients = values[tuple(indices)]
        return np.where(np.abs(coefficients) < _PROJECTION_ROUNDING * size, 0.0, coefficients)

    def synthesise(self, modes: Floats, x: Sequence[Floats]) -> Floats:
        """The field (n, *points) of modes (N, n), on the grid with these axes."""
        indices = self.indices(len(modes))
        sizes = indices.max(axis=1) + 1
        field = np.zeros((*sizes, modes.shape[1]))
        field[tuple(indices)] = modes
        # Axes that shrink go first, so that no array outgrows both the modes and the field.
        for k in np.argsort([along.size for along in x] / sizes):
            field = np.moveaxis(self.axes[k].synthesise(np.moveaxis(field, k, -1), x[k]), -1, k)
        return np.ascontiguousarray(np.moveaxis(field, -1, 0))

    def analyse(self, grids: Sequence[Grid], field: Floats) -> Floats:
        """The coefficients (*indices, n) of a field (n, *points)."""
        for axis, grid in zip(self.axes, grids, strict=True):
            field = axis.analyse(grid, np.moveaxis(field, 1, -1))
        return np.moveaxis(field, 0, -1)

    def aliases(self, indices: Ints, periods: Sequence[int]) -> tuple[Floats, Floats]:
        """The eigenvalues of the higher modes that a grid adds to these, and their squared weights.

        Both have the shape (modes, aliases).
        """
        size, own = len(self.axes), self.wavenumbers(indices)[..., None]
        reach, period = int(_ALIASES ** (1 / size) / 2), np.reshape(periods, (-1, 1, 1))
        shifts = np.indices([2 * reach + 1] * size).reshape(size, 1, -1) - reach
        k = np.abs(own + shifts * period)
        # The highest wavenumber on a grid meets each of its aliases twice, and itself once more.
        weights = np.where(2 * own == period, 0.5, 1.0).prod(axis=0) * (k != own).any(axis=0)
        units = np.reshape([axis.unit for axis in self.axes], period.shape)
        return ((units * k) ** 2).sum(axis=0), weights

    def eigenvalues(self, indices: Ints) -> Floats:
        units = np.array([[axis.unit] for axis in self.axes])
        return ((units * self.wavenumbers(indices)) ** 2).sum(axis=0)


@cache
def _gauss_rule() -> tuple[Floats, Floats]:
    """Nodes and weights on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(_GAUSS_POINTS)
    return (nodes + 1) / 2, weights / 2


def _evaluate(function: Function, x: Sequence[Floats]) -> Floats:
    try:
        values = function(*x)
    except (TypeError, ValueError):  # Written for one number, with `math` or an `if`
        values = np.vectorize(function, otypes=[float])(*x)
    values = _checks.floats("u0(x)", values)
    if values.shape not in ((), x[0].shape):
        raise ValueError(f"u0(x) must have the shape of x, {x[0].shape}, not {values.shape}")
    values = np.broadcast_to(values, x[0].shape)
    if not (finite := np.isfinite(values)).all():
        place = ", ".join(f"{along.flat[finite.argmin()]:g}" for along in x)
        raise ValueError(f"u0(x) must be finite inside the domain, but is not at x = {place}")
    return values
