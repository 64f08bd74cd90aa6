"""Monotone and convex weights are mixtures of blocks and of ramps, which need no constraints."""

from typing import NamedTuple

import numpy as np

from fastest._types import Floats
from fastest.pmf._weights.constraints import Constraints


class Shape(NamedTuple):
    """Blocks (`order` 1) or ramps (2) of unit mass, from the first node (1) or the last (−1)."""

    order: int
    directions: tuple[int, ...]

    def columns(self, rows: Floats) -> Floats:
        """What a matrix makes of each block or ramp."""
        sums = [self._summed(rows[:, ::direction]) for direction in self.directions]
        return np.hstack([part / self._summed(np.ones(rows.shape[1])) for part in sums])

    def weights(self, mixture: Floats) -> Floats:
        parts = mixture.reshape(len(self.directions), -1)
        weights = np.zeros(parts.shape[1])
        for direction, part in zip(self.directions, parts, strict=True):
            for last in np.flatnonzero(part):
                heights = np.arange(last + 1.0, 0, -1) ** (self.order - 1)
                weights[::direction][: last + 1] += part[last] / heights.sum() * heights
        return weights

    def _summed(self, values: Floats) -> Floats:
        for _ in range(self.order):
            values = values.cumsum(axis=-1)
        return values


_STENCILS = {(1, -1): Shape(1, (1,)), (-1, 1): Shape(1, (-1,)), (1, -2, 1): Shape(2, (1, -1))}


def shape_of(cone: Constraints) -> Shape | None:
    """The shape, if the constraints give one sign to all the differences, and say no more."""
    if not cone.rows.sparse or cone.equal.any() or cone.limits.any():
        return None
    rows, order = cone.rows.values, cone.rows.shape[1] - cone.rows.shape[0]
    if order not in (1, 2) or rows.nnz != (order + 1) * rows.shape[0]:
        return None
    entries = np.column_stack([rows.diagonal(k) for k in range(order + 1)])
    stencils = entries / np.maximum(abs(entries[:, :1]), 1e-100)
    return _STENCILS.get(tuple(stencils[0])) if (stencils == stencils[0]).all() else None
