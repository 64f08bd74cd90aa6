"""The assumption that P has no narrow peak: it is a mixture of normal laws, cut off at the box.

Their standard deviation along each axis is a least width w, in natural logs on a log axis. Such a
law with any centre is itself a mixture of slightly narrower ones, the kernels, whose centres lie on
a lattice. So finitely many columns cover all these measures, and no search between them is needed.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING

import numpy as np

from fastest._types import Floats
from fastest.pmf._problem.box import Box, product
from fastest.pmf._problem.cuts import Table

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Centres to a width, in one parameter and in more. The kernels are 1% and 8% narrower than w.
_CENTRES_ON_A_LINE, _CENTRES = 5, 2
# In spacings of the centres. A normal law this wide is its samples on them to within 1e-5.
_SAMPLED = 0.8
_MARGIN = 3.0  # Centres lie up to so many widths outside the box, so that P may rise to its sides.
# Means are Gauss-Legendre sums of this order, good to about 1e-7, on panels that are no longer than
# a width or than so many cells of the model's scan.
_ORDER, _CELLS = 4, 4
_TAIL = 9.0  # In standard deviations. Even a kernel outside the box has no weight further out.
_MOST_ALONG, _MOST = 3000, 60_000  # Centres along an axis and in all, to bound time and memory.


@dataclass(frozen=True)
class Blur:
    """`widths` has w for each axis, and `scan` the number of the scan's points along it."""

    box: Box
    widths: tuple[float, ...]
    scan: tuple[int, ...]

    @cached_property
    def centres(self) -> list[Floats]:
        """Along each axis, in logs on a log axis. A flat side has one."""
        low, high = np.transpose([self._ends(axis) for axis in range(len(self.widths))])
        margins = _MARGIN * np.array(self.widths) * (low < high)
        counts = np.ceil((high - low + 2 * margins) * self._per_width / self.widths) + 1
        if counts.max() > _MOST_ALONG or counts.prod() > _MOST:
            sides = " by ".join(f"{side:.3g}" for side in high - low)
            raise ValueError(
                f"`min_width` is too small for a box that measures {sides}; raise it, narrow the "
                "bounds, or leave it out"
            )
        return list(map(np.linspace, low - margins, high + margins, counts.astype(int)))

    def means(self, table: Table, cuts: Sequence[Floats]) -> Floats:
        """Of functions that are smooth between the `cuts` of each axis, (functions, kernels)."""
        rules = [self._rule(axis, own) for axis, own in enumerate(cuts)]
        values = table(product([line for line, _ in rules]))
        values = values.reshape(len(values), *(len(line) for line, _ in rules))
        for _, weights in rules:  # Each takes the first axis of nodes, and leaves one at the end.
            rows = np.moveaxis(values, 1, 0)
            values = (weights @ rows.reshape(len(rows), -1)).T.reshape(*rows.shape[1:], -1)
        return values.reshape(len(values), -1)

    def masses_below(self, x: Floats, axis: int) -> Floats:
        """Each kernel's mass at or below each x."""
        low, high = self.box.bounds[axis]
        masses = self._normal_masses(self._scaled(x, axis), axis) / self._inside(axis)
        return self._repeated(masses if low < high else (x[:, None] >= low).astype(float), axis)

    def densities(self, x: Floats, axis: int) -> Floats:
        """Each kernel's density along this axis at each x."""
        (low, high), deviation = self.box.bounds[axis], self._deviation(axis)
        densities = np.exp(-(self._scores(self._scaled(x, axis), axis) ** 2) / 2)
        densities /= math.sqrt(2 * math.pi) * deviation * self._inside(axis)
        return self._repeated(densities * ((low <= x) & (x <= high))[:, None], axis)

    def _rule(self, axis: int, cuts: Floats) -> "tuple[Floats, csr_array]":
        """Values of one parameter, and their weights under each kernel, which are a narrow band."""
        from scipy.sparse import csr_array

        low, high = self._ends(axis)
        if low == high:
            return np.array(self.box.bounds[axis][:1]), csr_array(np.ones((1, 1)))
        panels = max(math.ceil((high - low) / self.widths[axis]), self.scan[axis] // _CELLS)
        edges = np.union1d(np.linspace(low, high, panels + 1), self._scaled(cuts, axis))
        (roots, shares), halves = _gauss_legendre(), np.diff(edges)[:, None] / 2
        points = (edges[:-1, None] + halves * (1 + roots)).ravel()
        centres, deviation = self.centres[axis], self._deviation(axis)
        tail = _TAIL * deviation
        firsts, lasts = np.searchsorted(points, [centres - tail, centres + tail])
        count = (lasts - firsts).max()
        places = np.minimum(firsts, len(points) - count)[:, None] + np.arange(count)
        scores = (points[places] - centres[:, None]) / deviation
        weights = np.exp(-(scores**2) / 2) * (halves * shares).ravel()[places]
        weights /= weights.sum(axis=1, keepdims=True)
        band = weights.ravel(), places.ravel(), count * np.arange(len(centres) + 1)
        values = np.exp(points) if self.box.log[axis] else points
        return values.clip(*self.box.bounds[axis]), csr_array(band, (len(centres), len(points)))

    def _repeated(self, values: Floats, axis: int) -> Floats:
        """From a column for each centre along one axis to one for each kernel."""
        counts = [len(line) for line in self.centres]
        return np.tile(
            values.repeat(math.prod(counts[axis + 1 :]), axis=1), math.prod(counts[:axis])
        )

    def _inside(self, axis: int) -> Floats:
        low, high = self._ends(axis)
        return self._normal_masses(np.array([high]), axis) + (low == high)

    def _normal_masses(self, points: Floats, axis: int) -> Floats:
        """From the box's low side to each point."""
        from scipy.special import ndtr

        start = np.array(self._ends(axis)[:1])
        return np.asarray(ndtr(self._scores(points, axis)) - ndtr(self._scores(start, axis)))

    def _scores(self, points: Floats, axis: int) -> Floats:
        return (points[:, None] - self.centres[axis]) / self._deviation(axis)

    def _deviation(self, axis: int) -> float:
        return self.widths[axis] * math.sqrt(1 - (_SAMPLED / self._per_width) ** 2)

    @property
    def _per_width(self) -> int:
        return _CENTRES_ON_A_LINE if len(self.widths) == 1 else _CENTRES

    def _ends(self, axis: int) -> tuple[float, float]:
        low, high = self._scaled(np.array(self.box.bounds[axis]), axis).tolist()
        return low, high

    def _scaled(self, values: Floats, axis: int) -> Floats:
        values = values.clip(*self.box.bounds[axis])
        return np.log(values) if self.box.log[axis] else values


@cache
def _gauss_legendre() -> tuple[Floats, Floats]:
    return np.polynomial.legendre.leggauss(_ORDER)
