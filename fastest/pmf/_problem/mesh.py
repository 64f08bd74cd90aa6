"""A grid in one or two parameters, and the roughness of a density on it."""

import math
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import TYPE_CHECKING

import numpy as np

from fastest._types import Floats, Ints
from fastest.pmf._problem.box import Box
from fastest.pmf._weights.matrix import evenly_spaced

if TYPE_CHECKING:
    from scipy.sparse import csc_array, csr_array

_KNOTS = {1: 64, 2: 24}  # Along each axis of the coarsest mesh.
_WORTHWHILE = 1.5  # A coarser mesh saves time only with this many times fewer nodes.


@dataclass(frozen=True)
class Mesh:
    """The product of increasing `lines` in the unit interval, the last running fastest."""

    lines: tuple[Floats, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.lines))

    @property
    def straight(self) -> int:
        """The dimension of the densities that are not rough at all."""
        return 1 + len(self.lines)

    @cached_property
    def cells(self) -> Floats:
        """The volume that each node stands for, by the trapezoid rule."""
        return reduce(np.multiply.outer, map(_widths, self.lines)).ravel()

    @cached_property
    def bends(self) -> "csr_array":
        """L, such that ‖L @ (cells·f)‖² is ∫ f″², or ∫ f₁₁² + 2 f₁₂² + f₂₂² in two parameters."""
        from scipy import sparse

        if len(self.lines) == 1:
            return _derivative(self.lines[0], 2)
        first, second = ([_derivative(line, order) for order in range(3)] for line in self.lines)
        parts = [math.comb(2, k) ** 0.5 * sparse.kron(first[k], second[2 - k]) for k in range(3)]
        return sparse.vstack(parts, "csr")

    def at_bends(self, densities: Floats) -> Floats:
        """Each density's mean over each row of `bends`."""
        return (self._stencils @ (densities * self.cells).T).T / (self._stencils @ self.cells)

    @cached_property
    def _stencils(self) -> "csr_array":
        return abs(self.bends)

    @cached_property
    def coarser(self) -> list[tuple["Mesh", "csr_array"]]:
        """Meshes on fewer of these nodes, coarsest first, each with a matrix of hats.

        Its row k spreads a unit of mass at knot k over this mesh, as a piecewise linear density.
        """
        from scipy import sparse

        found, most = [], _KNOTS[len(self.lines)]
        while _WORTHWHILE * math.prod(min(count, most) for count in self.shape) < len(self.cells):
            knots = tuple(line[evenly_spaced(len(line), most)] for line in self.lines)
            factors = map(_hats, knots, self.lines)
            found.append((Mesh(knots), reduce(sparse.kron, factors).tocsr()))
            most *= 2
        return found


def mesh_of(box: Box, nodes: Floats) -> tuple[Mesh, Ints]:
    """The mesh that the (M, d) nodes form, and which of them lies at each of its places."""
    lines = []
    for values, ends, log in zip(nodes.T, box.bounds, box.log, strict=True):
        line, (low, high) = np.unique(values), np.log(ends) if log else ends
        if len(line) < 3:
            raise ValueError("smoothing needs a grid of at least 3 nodes along each axis")
        lines.append(((np.log(line) if log else line) - low) / (high - low))
    mesh, order = Mesh(tuple(lines)), np.lexsort(nodes.T[::-1])
    repeated = not np.diff(nodes[order], axis=0).any(axis=1).all()
    if repeated or math.prod(mesh.shape) != len(nodes) or min(np.diff(x).min() for x in lines) <= 0:
        raise ValueError(
            "smoothing needs nodes that form a grid, with each of its points once; "
            "or pass grid instead"
        )
    return mesh, order


def _widths(line: Floats) -> Floats:
    edges = np.concatenate([line[:1], (line[:-1] + line[1:]) / 2, line[-1:]])
    return np.diff(edges)


def _hats(knots: Floats, line: Floats) -> "csc_array":
    """Row k spreads a unit of mass over the line's cells, peaking at knot k and 0 at the others."""
    from scipy import sparse

    position = np.interp(line, knots, np.arange(len(knots)))
    left = np.minimum(position.astype(int), len(knots) - 2)
    rows = np.column_stack([left, left + 1]).ravel()
    heights = np.column_stack([left + 1 - position, position - left])
    masses = (heights * _widths(line)[:, None]).ravel()
    shares = masses / np.bincount(rows, masses)[rows]
    return sparse.csc_array((shares, rows, 2 * np.arange(len(line) + 1)))


def _derivative(line: Floats, order: int) -> "csr_array":
    """From masses to a derivative of their density, times the root of each sample's length."""
    from scipy import sparse

    steps, widths = np.diff(line), _widths(line)
    if order == 0:
        stencils = np.sqrt(widths)[:, None]
    elif order == 1:
        stencils = np.outer(steps**-0.5, [-1, 1])
    else:
        before, after = 1 / steps[:-1], 1 / steps[1:]
        stencils = np.column_stack([before, -before - after, after]) / np.sqrt(widths[1:-1, None])
    places = np.arange(len(stencils))[:, None] + np.arange(order + 1)
    starts = np.arange(len(stencils) + 1) * (order + 1)
    return sparse.csr_array(((stencils / widths[places]).ravel(), places.ravel(), starts))
