"""Samples of a model on a lattice that is fine enough for polynomials to interpolate it."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fastest._types import Floats, Ints, Values
from fastest.pmf._problem.box import Box, lattice

MOST_PARAMETERS = 4
SPANNED = 1e-9  # Between the points of a scan with more error, columns could point anywhere.
_MOST_VALUES = 1 << 25
_NOISE = 1e-6  # An error below this that refinement hardly lowers is the model's own.
_PROGRESS = 1.5  # Halving the spacing lowers the error of interpolation by more than this factor.
_NOISE_MARGIN = 100.0  # Columns up to this many times as long as pure noise are unreliable too.
_SKETCHES = 4  # Random directions in which the error is measured.


class _Plan(NamedTuple):
    first: int  # Points along each axis, at first.
    order: int  # Points along each axis that a polynomial passes through.
    error: float  # An axis is refined until its estimated error is below this,
    most: int  # or the scan would have more points than this.
    rough: float  # The error above which it has then failed.


# With more parameters accuracy costs more, and is left to small patches around the atoms.
_PLANS = {
    1: _Plan(65, 14, 1e-10, 4097, 2e-7),
    2: _Plan(17, 8, 1e-5, 17_000, 5e-5),
    3: _Plan(9, 6, 1e-3, 20_000, 3e-2),
    4: _Plan(7, 4, 1e-2, 31_000, 1e-1),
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
    refined: tuple[int, ...]  # The axes whose spacing was halved, in turn.

    def noise_floor(self, part: slice) -> float:
        """The length below which this part of a column is largely the model's own error.

        That happens where an ODE's solution has died away. Neighbours are then all but zero, of
        like length, and nearly at right angles. Only those with a negative product count, which
        narrow peaks never have.
        """
        real, longest = self.columns[:, part].view(float), 0.0
        squares = np.vecdot(real, real)
        if self.rough or squares.min() >= (faint := _NOISE**2 * squares.max()):
            return 0.0
        for axis, count in enumerate(self.counts):
            lines = math.prod(self.counts[:axis]), count, -1
            columns, sizes = real.reshape(*lines, real.shape[1]), squares.reshape(lines)
            low, high = np.sort([sizes[:, 1:], sizes[:, :-1]], axis=0)
            products = np.vecdot(columns[:, 1:], columns[:, :-1])
            alike, obtuse = high < 4 * low, (-low / 2 < products) & (products < 0)
            longest = high[(high < faint) & alike & obtuse].max(initial=longest)
        return _NOISE_MARGIN * math.sqrt(longest)


def scan_box(
    columns_at: Callable[[Floats], Values],
    box: Box,
    parts: Sequence[slice] = (slice(None),),
    most: int = _MOST_VALUES,
) -> Scan:
    """Sample the box, halving the spacing along the axes that any of the `parts` needs."""
    plan = _PLANS[d := len(box.log)]
    counts, before = [plan.first] * d, [math.inf] * d
    refined: list[int] = []
    columns = columns_at(box.nodes(lattice(counts)))
    most = min(most, plan.most, _MOST_VALUES // columns.shape[1])
    while True:
        errors = np.max([_errors(columns[:, part], counts, plan.order) for part in parts], axis=0)
        error = errors[axis := int(errors.argmax())]
        noisy = bool(max(before[axis] / _PROGRESS, plan.error) < error < _NOISE)
        full = len(columns) // counts[axis] * (2 * counts[axis] - 1) > most
        if error <= plan.error or noisy or full:
            rough = bool(full and error > plan.rough)
            accuracy = plan.order, float(errors.sum()), noisy, rough
            return Scan(columns, np.array(counts), *accuracy, tuple(refined))
        before[axis] = error
        columns = _refined(columns_at, box, columns, counts, axis)
        counts[axis] += counts[axis] - 1
        refined.append(axis)


def scan_again(
    columns_at: Callable[[Floats], Values], box: Box, counts: Sequence[int], refined: Sequence[int]
) -> Values:
    """An earlier scan's columns, in the same calls: a solver may step a call's nodes together."""
    now = [1 + (count - 1 >> refined.count(axis)) for axis, count in enumerate(counts)]
    columns = columns_at(box.nodes(lattice(now)))
    for axis in refined:
        columns = _refined(columns_at, box, columns, now, axis)
        now[axis] += now[axis] - 1
    return columns


def _refined(
    columns_at: Callable[[Floats], Values], box: Box, columns: Values, counts: list[int], axis: int
) -> Values:
    finer = [*counts[:axis], 2 * counts[axis] - 1, *counts[axis + 1 :]]
    layout = math.prod(counts[:axis]), finer[axis], -1
    between = box.nodes(lattice(finer).reshape(layout)[:, 1::2].reshape(-1, len(counts)))
    merged = np.empty((math.prod(finer), columns.shape[1]), columns.dtype)
    slabs = merged.reshape(layout)
    slabs[:, ::2] = columns.reshape(layout[0], counts[axis], -1)
    slabs[:, 1::2] = columns_at(between).reshape(layout[0], counts[axis] - 1, -1)
    return merged


def resolves(scan: Scan, values: Floats) -> bool:
    """Whether its lattice suits another function, with these values, as well as the model."""
    errors = _errors(values[:, None] - values.mean(), scan.counts.tolist(), scan.order)
    return sum(errors) <= max(scan.error, SPANNED)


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
    return np.random.default_rng(0).standard_normal((length, _SKETCHES))
