"""Constraints that a change of unknowns removes exactly: the weights mix their extreme points."""

from typing import NamedTuple

import numpy as np

from fastest._types import Bools, Floats
from fastest.pmf._weights.constraints import FEW, IMPOSSIBLE, Limits, limits_on
from fastest.pmf._weights.matrix import DenseOrSparse, Matrix, dense


class Allowed(NamedTuple):
    """The nodes that may have weight."""

    nodes: Bools

    def columns(self, rows: DenseOrSparse) -> DenseOrSparse:
        return rows[:, self.nodes]

    def weights(self, shares: Floats) -> Floats:
        weights = np.zeros((*shares.shape[:-1], self.nodes.size))
        weights[..., self.nodes] = shares
        return weights


class Ramps(NamedTuple):
    """Blocks (`order` 1) or ramps (2) of unit mass, from the first node (1) or the last (−1).

    The longest of either kind is level.
    """

    order: int
    directions: tuple[int, ...]

    def columns(self, rows: DenseOrSparse) -> Floats:
        """What a matrix makes of each block or ramp."""
        rows = dense(rows)
        origin = rows[:, :1].astype(np.float64)  # A common offset would use up the sums' precision.
        out = np.stack([rows[:, ::direction] - origin for direction in self.directions], axis=1)
        self._sum(out)
        out /= self._sum(np.ones(rows.shape[1]))
        out += origin[:, None]
        return out.reshape(len(rows), out.shape[1] * out.shape[2])

    def weights(self, shares: Floats) -> Floats:
        parts = np.split(shares, len(self.directions), axis=-1)
        masses, weights = self._sum(np.ones(parts[0].shape[-1])), np.zeros_like(parts[0])
        for direction, part in zip(self.directions, parts, strict=True):
            heights = (part / masses)[..., ::-1]
            for _ in range(self.order):
                np.cumsum(heights[..., 1:], axis=-1, out=heights[..., 1:])
            heights[..., 1:] += heights[..., :1]
            weights += heights[..., ::-direction]
        return weights

    def _sum(self, values: Floats) -> Floats:
        """In place, along the last axis."""
        np.cumsum(values, axis=-1, out=values)
        if self.order == 2:
            np.cumsum(values[..., :-1], axis=-1, out=values[..., :-1])
        return values


Substitution = Allowed | Ramps


def simplified(
    A: Matrix, penalty: Matrix | None, limits: Limits
) -> tuple[Matrix, Matrix | None, Limits, list[Substitution]]:
    """The problem in new unknowns, and the changes that led to them. Its gap is the original's."""
    substitutions: list[Substitution] = []
    # A shape's columns would fill a sparse matrix in.
    for remove in (_forbidden,) if penalty or A.sparse else (_shape, _forbidden):
        if found := remove(limits):
            A.check()
            substitution, rest = found
            A = Matrix(A.name, substitution.columns(A.values))
            penalty = penalty and Matrix(penalty.name, substitution.columns(penalty.values))
            limits = _restated(limits, rest, substitution)
            substitutions.append(substitution)
    return A, penalty, limits, substitutions


def _forbidden(limits: Limits) -> tuple[Allowed, Bools] | None:
    """The nodes that are left by limits at their rows' extremes, and which rows say more."""
    matrix, low, high, least, most = limits
    pinned, ends = (high == least) | (low == most), np.where(high == least, least, most)
    if not pinned.any():
        return None
    others = pinned & (ends != 0)  # Only these rows of a sparse matrix need to be made dense.
    forbidden = abs(matrix[pinned & ~others]).sum(axis=0) > 0
    forbidden |= (dense(matrix[others]) != ends[others, None]).any(axis=0)
    if forbidden.all():
        raise ValueError(IMPOSSIBLE)
    return Allowed(~forbidden), ~pinned


def _shape(limits: Limits) -> tuple[Ramps, Bools] | None:
    """The shape, if the weights are to be monotone or convex, and the few rows that say more."""
    if limits.low.size <= FEW:
        return None
    falling, rising, convex = (_signed(limits, s) for s in ((1, -1), (-1, 1), (1, -2, 1)))
    directions = (1,) if falling.any() else (-1,) if rising.any() else (1, -1)
    rest = ~(convex | (falling if falling.any() else rising))
    return (Ramps(2 if convex.any() else 1, directions), rest) if rest.sum() <= FEW else None


def _signed(limits: Limits, stencil: tuple[int, ...]) -> Bools:
    """The rows that only keep this difference from being negative, if they do so at every node."""
    matrix, low, high, least, most = limits
    signs = 1.0 * ((low == 0) & (high == most)) - ((high == 0) & (low == least))
    rows = np.flatnonzero(signs * (np.diff(matrix.indptr) == len(stencil)))
    places = matrix.indptr[rows, None] + np.arange(len(stencil))
    nodes, entries = matrix.indices[places], matrix.data[places] * signs[rows, None]
    alike = (entries == abs(entries[:, :1]) * stencil).all(axis=1)
    alike &= (np.diff(nodes) == 1).all(axis=1)
    found = np.zeros(low.size, bool)
    found[rows[alike]] = np.unique(nodes[alike, 0]).size > matrix.shape[1] - len(stencil)
    return found


def _restated(limits: Limits, rows: Bools, substitution: Substitution) -> Limits:
    try:
        return limits_on(
            substitution.columns(limits.matrix[rows]), limits.low[rows], limits.high[rows]
        )
    except ValueError:  # It names a row that is impossible only beside the others.
        raise ValueError(IMPOSSIBLE) from None
