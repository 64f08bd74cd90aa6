"""Regular samples of a model, and the search for the best measure on their interpolant."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fastest._kernels.fit.patches import PATCH, POSITION, WEIGHT
from fastest._kernels.fit.peaks import find_peaks
from fastest._kernels.fit.slide import slide
from fastest._types import Floats, Ints
from fastest.pmf._fitting.box import Box, lattice
from fastest.pmf._fitting.forward import Forward, Values

MOST_PARAMETERS = 4
_MOST_VALUES = 1 << 25
_NOISE = 1e-6  # An error below this that refinement hardly lowers is the model's own.


class _Plan(NamedTuple):
    first: int  # Points along each axis, at first.
    order: int  # Points along each axis that a polynomial passes through.
    error: float  # An axis is refined until its estimated error is below this,
    most: int  # or the scan would have more points than this.
    rough: float  # The error above which it has then failed.
    rounds: int  # Of a search on the polynomials.


# With more parameters accuracy costs more, and is left to small patches around the atoms.
_PLANS = {
    1: _Plan(65, 14, 1e-10, 4097, 2e-7, 60),
    2: _Plan(17, 8, 1e-5, 17_000, 5e-5, 60),
    3: _Plan(9, 6, 1e-3, 20_000, 3e-2, 6),
    4: _Plan(7, 4, 1e-2, 31_000, 1e-1, 6),
}


class Scan(NamedTuple):
    """A model's columns on `lattice(counts)`, and the relative error of their interpolant.

    `noisy` says that the error is the model's own, such as an integrator's, and cannot be lowered.
    `rough` says that the scan reached its limit with jumps, kinks or whole features inside a cell.
    """

    columns: Values
    counts: Ints
    order: int
    error: float
    noisy: bool
    rough: bool


class Proposal(NamedTuple):
    """Atoms in the unit cube that are best for an interpolant, and the residual that it expects."""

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
        self, targets: Floats, simplex: bool, start: tuple[Floats, Floats] | None = None
    ) -> list[Proposal]:
        """Each one's least-squares measure. `start` has a point in each patch, and its weight."""
        first = np.empty((len(self.corners) if start else 0, POSITION + len(self.counts)))
        if start:
            first[:, POSITION:], first[:, WEIGHT] = start[0] / self.spacing, start[1]
            first[:, PATCH] = np.arange(len(first))
        room = 2 * min(self.columns.shape) + len(first) + 8
        atoms, sizes = np.empty((len(targets), room, first.shape[1])), np.empty(len(targets), int)
        residuals, shape = np.empty(targets.shape), (self.corners, self.counts, self.order)
        # A poor copy deserves no exact answer.
        effort = self.error, 2 if self.rough else _PLANS[len(self.counts)].rounds
        slide(self.columns, *shape, *effort, targets, simplex, first, atoms, sizes, residuals)
        return [
            Proposal(own[:k, POSITION:] * self.spacing, own[:k, WEIGHT], own[:k, PATCH], residual)
            for own, k, residual in zip(atoms, sizes.tolist(), residuals, strict=True)
        ]

    def peaks(self, heights: Floats, level: float, most: int) -> tuple[Floats, Floats]:
        """The points and heights of the highest maxima of a function on the lattices."""
        found = np.empty((most, POSITION + len(self.counts)))
        found = found[: find_peaks(heights, self.corners, self.counts, self.order, level, found)]
        return found[:, POSITION:] * self.spacing, found[:, WEIGHT]

    def rows(self, points: Floats) -> Ints:
        """Those of `columns` that are nearest to the points, on a single lattice."""
        return np.ravel_multi_index((points / self.spacing + 0.5).astype(int).T, self.counts)


def scan_box(forward: Forward, box: Box) -> Scan:
    """Sample the box, halving the spacing along the axes that need it."""
    plan = _PLANS[d := len(box.log)]
    counts, before = [plan.first] * d, [math.inf] * d
    columns = forward.columns(box.nodes(lattice(counts)))
    most = min(plan.most, _MOST_VALUES // columns.shape[1])
    while True:
        errors = _errors(columns, counts, plan.order)
        axis = errors.index(max(errors))
        noisy = max(before[axis] / 1.5, plan.error) < errors[axis] < _NOISE
        full = len(columns) * (2 - 1 / counts[axis]) > most + 0.5
        if errors[axis] <= plan.error or noisy or full:
            rough = full and errors[axis] > plan.rough
            return Scan(columns, np.array(counts), plan.order, sum(errors), noisy, rough)
        before[axis] = errors[axis]
        columns = _refined(forward, box, columns, counts, axis)
        counts[axis] += counts[axis] - 1


def static(scan: Scan) -> float:
    """The length below which columns are largely the model's own error, as after an ODE's decay.

    Neighbours are then all but zero, of like length, and nearly at right angles. Only those with a
    negative product count, which narrow peaks never have.
    """
    real, longest = scan.columns.view(float), 0.0
    squares = np.vecdot(real, real)
    if scan.rough or squares.min() >= (faint := _NOISE**2 * squares.max()):
        return 0.0
    for axis, count in enumerate(scan.counts):
        lines = math.prod(scan.counts[:axis]), count, -1
        columns, sizes = real.reshape(*lines, real.shape[1]), squares.reshape(lines)
        low, high = np.sort([sizes[:, 1:], sizes[:, :-1]], axis=0)
        products = np.vecdot(columns[:, 1:], columns[:, :-1])
        erratic = (high < np.minimum(faint, 4 * low)) & (-0.5 * low < products) & (products < 0)
        longest = high[erratic].max(initial=longest)
    return 100 * math.sqrt(longest)


def _refined(forward: Forward, box: Box, columns: Values, counts: list[int], axis: int) -> Values:
    finer = [*counts[:axis], 2 * counts[axis] - 1, *counts[axis + 1 :]]
    layout = math.prod(counts[:axis]), finer[axis], -1
    between = box.nodes(lattice(finer).reshape(layout)[:, 1::2].reshape(-1, len(counts)))
    merged = np.empty((math.prod(finer), columns.shape[1]), columns.dtype)
    slabs = merged.reshape(layout)
    slabs[:, ::2] = columns.reshape(layout[0], counts[axis], -1)
    slabs[:, 1::2] = forward.columns(between).reshape(layout[0], counts[axis] - 1, -1)
    return merged


def _errors(columns: Values, counts: list[int], order: int) -> list[float]:
    """For each axis, the first term that the interpolant leaves out, in a few random directions."""
    real = columns.view(float)
    sketch = real @ _directions(real.shape[1])
    size = np.abs(sketch).max() or 1.0
    errors = []
    for axis, count in enumerate(counts):
        lines = sketch.reshape(math.prod(counts[:axis]), count, -1)
        for _ in range(order):
            lines = lines[:, 1:] - lines[:, :-1]
        errors.append(float(np.abs(lines).max() / size) * math.comb(order, order // 2) / 4**order)
    return errors


@lru_cache(maxsize=4)
def _directions(length: int) -> Floats:
    return np.random.default_rng(0).standard_normal((length, 4))
