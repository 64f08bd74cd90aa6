"""Whether a measured field obeys its model's boundary condition."""

import math
from collections.abc import Sequence

import numpy as np

from fastest._types import Floats
from fastest.spde._basis import Basis, Grid

# An end's value counts if it is this many times its own uncertainty; more so where few points or
# times leave that uncertain too.
_BOUNDARY_MARGIN, _WIDE_MARGIN, _FEW_POINTS, _FEW_TIMES = 3, 10, 12, 8
_HIGHEST_ORDER, _MOST_TIMES, _MOST_LINES = 7, 64, 9  # Of the search for such values
# An end that is held at zero has at most the variance of the field's steps in space. A wandering
# one has this many times that, over enough independent times to rule out chance.
_WANDERING, _INDEPENDENT_TIMES = 4.5, 20


def check_boundary(basis: Basis, grids: Sequence[Grid], field: Floats, errors: Floats) -> None:
    """Refuse a field whose values plainly break the boundary condition, most of the time."""
    times = np.flatnonzero(np.isfinite(errors))
    times = times[:: max(1, math.ceil(times.size / _MOST_TIMES))]
    for number, (axis, grid) in enumerate(zip(basis.axes, grids, strict=True), 1):
        lines = np.moveaxis(field[times], number, -1)[..., grid.inner]
        lines = lines.reshape(times.size, math.prod(lines.shape[1:-1]), lines.shape[-1])
        lines = lines[:, :: math.ceil(lines.shape[1] / _MOST_LINES)]
        # Each condition makes something vanish at so many cells before its first value.
        if axis.boundary == "dirichlet":
            symptom, values, distance = "is not zero", lines, grid.start
        elif axis.boundary == "neumann":
            symptom, values, distance = "has a slope", np.diff(lines), grid.start + 0.5
        else:
            symptom, values, distance = "does not join up", lines - lines[..., ::-1], 0.5
        ends = np.array([values, values[..., ::-1]])
        if times.size and (_wanders(ends) or not _vanishes(ends, distance, errors[times])):
            along = f" along axis {number}" if len(grids) > 1 else ""
            raise ValueError(
                f"the field {symptom} at its ends{along}, so they are not {axis.boundary!r}. Use a "
                "model with the right `boundary`, or subtract the field's offset or steady state"
            )


@np.errstate(all="ignore")
def _wanders(values: Floats) -> bool:
    """Whether the first of values (ends, times, lines, points) is free to move.

    This serves for additive noise, whose fields are too rough to extrapolate.
    """
    if values.shape[-1] < _FEW_POINTS:
        return False
    values = values - values.mean(axis=1, keepdims=True)
    steps = np.diff(values)
    size = np.abs(steps).sum(axis=(0, 2, 3), keepdims=True)
    values, steps = values / size, steps / size  # Each time counts alike, though the field decays.
    memory = ((steps[:, 1:] * steps[:, :-1]).sum() / (steps**2).sum()) ** 2
    if not values.shape[1] * (1 - memory) / (1 + memory) >= _INDEPENDENT_TIMES:
        return False
    usual = np.maximum((steps[..., 0] ** 2).mean(axis=(1, 2)), (steps**2).mean())
    return bool(((values[..., 0] ** 2).mean(axis=(1, 2)) > _WANDERING * usual).any())


def _vanishes(values: Floats, distance: float, errors: Floats) -> bool:
    """Whether values (ends, times, lines, points) extrapolate to zero, by Newton's series.

    The error at each order is judged by the differences of the next two orders.
    """
    times, points = values.shape[1], values.shape[-1]
    margin = _WIDE_MARGIN if points < _FEW_POINTS or times < _FEW_TIMES else _BOUNDARY_MARGIN
    # In units of their size, lest squares underflow
    unit = np.maximum(np.abs(values).max(axis=-1, initial=0), errors[:, None])
    differences, errors = [values / unit[..., None]], errors[:, None] / unit
    for _ in range(min(_HIGHEST_ORDER + 2, points - 3)):
        differences.append(np.diff(differences[-1]))
    sizes = [np.maximum(abs(d[..., 0]), np.std(d, axis=-1)) for d in differences[1:]]
    total, binomial = np.zeros(unit.shape), 1.0
    for order in range(len(sizes) - 1):
        total += binomial * differences[order][..., 0]
        binomial *= -(distance + order) / (order + 1)
        error = np.maximum(np.maximum(sizes[order], sizes[order + 1]), 2**order * errors)
        if ((abs(total) > margin * error).mean(axis=(1, 2)) > 0.5).any():
            return False
    return True
