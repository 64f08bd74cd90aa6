"""Piecewise polynomials through a model's columns, on which the best measure is quick to find."""

from typing import NamedTuple

import numpy as np

from fastest._kernels.fit.confirm import SPARE
from fastest._kernels.fit.patches import PATCH, POSITION, WEIGHT
from fastest._kernels.fit.peaks import find_peaks
from fastest._kernels.fit.slide import slide
from fastest._types import Floats, Ints
from fastest.pmf._problem.scan import Scan

# Of a search on the polynomials. A poor copy of the model deserves no exact answer, and with three
# or four parameters the copy is always poor.
_ROUNDS, _ROUNDS_IF_ROUGH = {1: 60, 2: 60, 3: 6, 4: 6}, 2


class Proposal(NamedTuple):
    """Atoms in the unit cube that are best for an interpolant, and the residual that it expects.

    For several targets, each has `sizes` of the atoms in turn, and a row of `residual`.
    """

    sizes: Ints
    points: Floats
    weights: Floats
    patches: Floats
    residual: Floats


class Interpolant(NamedTuple):
    """Polynomials through the columns on one or more lattices of the same shape and spacing."""

    columns: Floats
    corners: Floats  # (patches, d), in cells.
    spacing: Floats  # (d,), in the unit cube.
    counts: Ints
    order: int
    error: float
    rough: bool

    def best(
        self, target: Floats, simplex: bool, start: tuple[Floats, Floats] | None = None
    ) -> Proposal:
        """The least-squares measure. `start` has a point in each patch, and its weight."""
        found = self.best_each(target[None], simplex, start)
        return found._replace(residual=found.residual[0])

    def best_each(
        self, targets: Floats, simplex: bool, start: tuple[Floats, Floats] | None = None
    ) -> Proposal:
        first = np.empty((len(self.corners) if start else 0, POSITION + len(self.counts)))
        if start:
            first[:, POSITION:], first[:, WEIGHT] = start[0] / self.spacing, start[1]
            first[:, PATCH] = np.arange(len(first))
        room = 2 * min(self.columns.shape) + len(first) + SPARE
        atoms, sizes = np.empty((len(targets), room, first.shape[1])), np.empty(len(targets), int)
        residuals, shape = np.empty(targets.shape), (self.corners, self.counts, self.order)
        effort = self.error, _ROUNDS_IF_ROUGH if self.rough else _ROUNDS[len(self.counts)]
        slide(self.columns, *shape, *effort, targets, simplex, first, atoms, sizes, residuals)
        atoms = atoms[np.arange(room) < sizes[:, None]]
        points, weights = atoms[:, POSITION:] * self.spacing, atoms[:, WEIGHT].copy()
        return Proposal(sizes, points, weights, atoms[:, PATCH], residuals)

    def peaks(self, values: Floats, threshold: float, most: int) -> tuple[Floats, Floats]:
        """The points and values of the highest maxima of a function on the lattices."""
        found = np.empty((most, POSITION + len(self.counts)))
        found = found[: find_peaks(values, self.corners, self.counts, self.order, threshold, found)]
        return found[:, POSITION:] * self.spacing, found[:, WEIGHT]


def interpolant_of(scan: Scan, columns: Floats) -> Interpolant:
    """Through any linear image of the scan's columns."""
    corner, spacing = np.zeros((1, len(scan.counts))), 1 / (scan.counts - 1)
    return Interpolant(columns, corner, spacing, scan.counts, scan.order, scan.error, scan.rough)
