"""Whether a measured field obeys its model's boundary condition.

Each condition makes something vanish at the ends: the field, or its slope. With periodic ends, the
part of the field that is odd about the middle vanishes, and the slope of the even part. The tests
take such a quantity as an array (2 ends, times, lines, points), in which the points run inwards. A
box has several lines along each axis.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from fastest._types import Floats
from fastest.spde._basis import Axis, Basis, Grid

_MOST_TIMES, _MOST_ROUGH_TIMES, _MOST_LINES = 64, 256, 9  # That are looked at
_HIGHEST_ORDER = 7  # Of the polynomials that extrapolate to an end
_FEWEST_POINTS = 5  # They give three second differences, to judge the lowest order by.
# An end's value counts if it is so many times its own uncertainty: at most times; in the mean over
# time; and where few points or times leave that uncertainty uncertain too.
_MARGIN, _MEAN_MARGIN, _WIDE_MARGIN = 3, 5, 10
_FEW_POINTS, _FEW_TIMES = 12, 8
# In a rough field, an end that is held at zero has at most the variance of a step in space, and a
# free end at least that of any other point. Over n independent times, chance does not take the log
# of such a ratio beyond _CHANCE/√n. Real fields may depart by the _LEAST_RATIO.
_CHANCE, _LEAST_RATIO, _INDEPENDENT_TIMES = 8.0, 2.5, 20
_INSIDE = slice(3, 7)  # Here a field that is held at zero has 9 times its first cell's variance.
_END_VARIANCE = {"neumann": 1.5, "periodic": 1.0}  # Of a free end, as a multiple of that inside
_TIED_SHARE = 0.1  # If more neighbours are equal, the field's roughness is that of its rounding.
_ORDERS = {"dirichlet": [0], "neumann": [1], "periodic": [0, 1]}  # Of the differences that vanish
_SYMPTOMS = {"dirichlet": "is not zero", "neumann": "has a slope", "periodic": "does not join up"}


class _Sample(NamedTuple):
    """Values (times, lines, points) along one axis, and their errors (times,)."""

    lines: Floats
    errors: Floats


def check_boundary(basis: Basis, grids: Sequence[Grid], field: Floats, errors: Floats) -> None:
    """Refuse a field (n, *points), with these errors (n,), that plainly breaks the condition."""
    if not (seen := np.flatnonzero(np.isfinite(errors))).size:
        return
    later = seen[seen.size // 4 :]  # The start need not obey the condition.
    weights = np.bincount(later, minlength=len(field)) / later.size
    mean = np.tensordot(weights, field if seen.size == len(field) else np.nan_to_num(field), 1)
    times = seen[:: math.ceil(seen.size / _MOST_TIMES)]
    late_times = later[:: math.ceil(later.size / _MOST_ROUGH_TIMES)]
    for number, (axis, grid) in enumerate(zip(basis.axes, grids, strict=True), 1):
        spread = _Sample(_lines(field[times], number), errors[times])
        average = _Sample(_lines(mean[None], number), errors[later].max(keepdims=True))
        if symptom := _fault(axis, grid, spread, average, _lines(field[late_times], number)):
            along = f" along axis {number}" if len(grids) > 1 else ""
            raise ValueError(
                f"the field {symptom} at its ends{along}, so they are not {axis.boundary!r}. Use a "
                "model with the right `boundary`, or subtract the field's offset or steady state. "
                "If the grid is only too coarse to show the ends, pass `check=False`"
            )


def _lines(field: Floats, axis: int) -> Floats:
    """Shape (times, lines, points)."""
    lines = np.moveaxis(field, axis, -1)
    lines = lines.reshape(len(field), -1, lines.shape[-1])
    return lines[:, :: math.ceil(lines.shape[1] / _MOST_LINES)]


def _fault(axis: Axis, grid: Grid, spread: _Sample, average: _Sample, late: Floats) -> str | None:
    for order in _ORDERS[axis.boundary]:
        if not _vanishes(partial(_at_ends, axis, grid, order), order, spread, average, late):
            return _SYMPTOMS[axis.boundary]
    free = axis.boundary in _END_VARIANCE and late.shape[-1] > _INSIDE.stop
    return "hardly moves" if free and _is_held(late, axis.boundary) else None


def _vanishes(
    at_ends: Callable[[Floats], tuple[Floats, Floats]],
    order: int,
    spread: _Sample,
    average: _Sample,
    late: Floats,
) -> bool:
    """Whether the field's difference of this order is zero at the ends."""
    values, distances = at_ends(spread.lines)
    few_points = values.shape[-1] < _FEW_POINTS
    margin = _WIDE_MARGIN if few_points or len(spread.lines) < _FEW_TIMES else _MARGIN
    if not _extrapolates_to_zero(values, distances, spread.errors, margin):
        return False
    # Additive noise makes a field too rough to extrapolate. Its mean over time is smoother, and
    # its fluctuations show whether an end is free to move.
    values = _fluctuations(at_ends(late)[0])
    if few_points or (limit := _ratio_beyond_chance(values)) == math.inf:
        return True
    # A rough field's slope is as large at any end as inside, so its variance shows nothing.
    if order == 0 and _end_to_step(values) > limit:
        return False
    return _extrapolates_to_zero(*at_ends(average.lines), average.errors, _MEAN_MARGIN)


def _is_held(lines: Floats, boundary: str) -> bool:
    """Whether a rough field's ends move much less than its inside, both slowly and quickly.

    Slow movements alone are too few to judge by, and quick ones alone may not reach the ends.
    """
    ends = np.array([lines, lines[..., ::-1]])
    slow = _fluctuations(ends)
    if (limit := _ratio_beyond_chance(slow)) == math.inf or _end_to_step(slow) >= 1:
        return False
    sizes = [np.abs(slow).mean(axis=(0, 1, 2)), np.abs(np.diff(ends, axis=1)).mean(axis=(0, 1, 2))]
    inside, end = (math.prod(size[points].mean() for size in sizes) for points in (_INSIDE, 0))
    return inside * _END_VARIANCE[boundary] > limit * end


def _at_ends(axis: Axis, grid: Grid, order: int, lines: Floats) -> tuple[Floats, Floats]:
    """The differences of this order that must vanish, and for each end how many cells before."""
    count = lines.shape[-1]
    first, stop, _ = grid.inner.indices(count)
    distances = [grid.start - first, grid.start - (count - stop)]
    if axis.boundary == "periodic":
        lines, distances = lines - (-1) ** order * lines[..., ::-1], [0.5 * (stop == count)] * 2
    values = np.diff(lines, order)
    return np.array([values, values[..., ::-1]]), np.reshape(distances, (2, 1, 1)) + order / 2


def _extrapolates_to_zero(values: Floats, distances: Floats, errors: Floats, margin: float) -> bool:
    """By Newton's series, whose error at each order is judged by the next two differences.

    Until the field has diffused over a cell, the condition holds only in a layer that the grid
    misses. Beside that layer, an end drifts by up to its own second difference.
    """
    if (highest := min(_HIGHEST_ORDER, values.shape[-1] - _FEWEST_POINTS)) < 0:
        return True
    # In units of their size, lest squares underflow
    unit = np.maximum(np.abs(values).max(axis=-1, initial=0), errors[:, None])
    differences, errors = [values / unit[..., None]], errors[:, None] / unit
    for _ in range(highest + 2):
        differences.append(np.diff(differences[-1]))
    firsts = np.array([difference[..., 0] for difference in differences])
    sizes = np.maximum(np.abs(firsts[1:]), [np.std(d, axis=-1) for d in differences[1:]])
    orders = np.arange(highest + 1).reshape(-1, 1, 1, 1)
    error = np.maximum(np.maximum(sizes[:-1], sizes[1:]), 2**orders * errors)
    ends, curvatures = _newton_sums(firsts[:-2], distances), _newton_sums(firsts[2:], distances + 1)
    beyond = np.abs(ends) > margin * error + np.abs(curvatures)
    return not (beyond.mean(axis=(2, 3)) > 0.5).any()


def _newton_sums(differences: Floats, distances: Floats) -> Floats:
    """The value so many cells before the first point, from its differences up to each order."""
    orders = np.arange(len(differences)).reshape(-1, 1, 1, 1)
    factors = np.where(orders > 0, -(distances + orders - 1) / np.maximum(orders, 1), 1.0)
    return (factors.cumprod(axis=0) * differences).cumsum(axis=0)


def _fluctuations(values: Floats) -> Floats:
    """About the median over time. Each time counts alike, though the field decays."""
    values = values - np.median(values, axis=1, keepdims=True)
    sizes = np.abs(np.diff(values)).sum(axis=(0, 2, 3), keepdims=True)
    return values / np.where(sizes > 0, sizes, np.inf)


def _ratio_beyond_chance(fluctuations: Floats) -> float:
    """Infinite unless the steps in space are renewed often enough to judge variances by."""
    steps = np.diff(fluctuations)
    if (steps == 0).mean() > _TIED_SHARE:
        return math.inf
    memory = ((steps[:, 1:] * steps[:, :-1]).sum() / (steps**2).sum()) ** 2
    times = steps.shape[1] * (1 - memory) / (1 + memory)
    if times < _INDEPENDENT_TIMES:
        return math.inf
    return max(math.exp(_CHANCE / math.sqrt(times)), _LEAST_RATIO)


def _end_to_step(fluctuations: Floats) -> float:
    """The variance of the freer end, over that of a step in space."""
    steps = np.abs(np.diff(fluctuations))
    usual = np.maximum(steps[..., 0].mean(axis=(1, 2)), steps.mean())
    return float((np.abs(fluctuations[..., 0]).mean(axis=(1, 2)) / usual).max() ** 2)
