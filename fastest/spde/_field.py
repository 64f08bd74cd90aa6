"""What a measured field shows beside its modes: its boundary values, its rounding and its noise."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastest._types import Bools, Floats
from fastest.spde._basis import Basis, Grid

Reals: TypeAlias = NDArray[np.floating]  # In the dtype that the user gave

_NOISE_MARGIN = 300  # A mode is used while it is this many times the field's noise.
_OVERSHOOT = 2.0  # A mode may fall this far below the floor in its last step.
_FEWEST_FLIPS = 2
# If noise drowns all modes before they have fallen this far, their changes of sign are their own.
_LEAST_RANGE = 5
# An end's value counts if it is this many times its own uncertainty; more so where few points or
# times leave that uncertain too.
_BOUNDARY_MARGIN, _WIDE_MARGIN, _FEW_POINTS, _FEW_TIMES = 3, 10, 12, 8
_HIGHEST_ORDER, _MOST_TIMES, _MOST_LINES = 7, 64, 9  # Of the search for such values
# A wandering end has this many times the variance of the steps in space. From so many independent
# times, chance gives that to an end that is held at zero less than once in 100,000.
_WANDERING, _INDEPENDENT_TIMES = 3.0, 20
_FEWEST_ROUNDED = 10  # So many values lie on a decimal lattice only if they were rounded.
_PROBES, _MOST_DECIMALS = 64, 15


def resolution(values: Reals) -> float:
    """The last decimal place of values that were rounded to one, such as 0.0001; or else 0."""
    epsilon = float(np.finfo(values.dtype if values.dtype.kind == "f" else float).eps)
    probes = values.flat[:: max(1, values.size // _PROBES)].astype(float)
    if not _last_place(probes, epsilon) or np.count_nonzero(values) < _FEWEST_ROUNDED:
        return 0.0
    sizes = np.abs(values, out=np.empty(values.shape))
    least = sizes.min(where=sizes > 0, initial=np.inf)
    first = _last_place(np.append(probes, least), epsilon)
    for place in (first, first / 10) if first else ():  # Probes may all end in 0.
        # Single precision puts large values on any fine lattice.
        if place > 100 * epsilon * least and _on_lattice(sizes, np.array(place), epsilon).all():
            return place
    return 0.0


def _last_place(values: Floats, epsilon: float) -> float:
    places = 10.0 ** -np.arange(_MOST_DECIMALS)
    fits = _on_lattice(values[:, None], places, epsilon).all(axis=0)
    return float(places[fits.argmax()]) if fits.any() else 0.0


def _on_lattice(values: Reals, places: Reals, epsilon: float) -> Bools:
    with np.errstate(over="ignore", invalid="ignore"):
        units = values / places
        return ~(np.abs(units - np.rint(units)) > 2 * epsilon * np.abs(units))


def rounding(field: Reals) -> tuple[Floats, float]:
    """The rounding error of floats at each time, and their ε; float32's if that holds them all."""
    with np.errstate(over="ignore", under="ignore"):
        # The first row usually settles it.
        parts = field[0], field
        single = not any((abs(part.astype(np.float32) - part) > 0).any() for part in parts)
    precision = np.finfo(
        np.float16 if field.dtype == np.float16 else np.float32 if single else float
    )
    rows = field.reshape(len(field), -1)
    size = np.maximum(rows.max(axis=1).astype(float), -rows.min(axis=1).astype(float))
    return size * float(precision.eps) + float(precision.tiny), float(precision.eps)


def floor(modes: Floats, errors: Floats, epsilon: float) -> Floats | None:
    """The size at each time below which modes (N, n) with multiplicative noise are not to be used.

    None if so many change sign, and at such a size, that this cannot be the field's errors.
    """
    noise = _NOISE_MARGIN * _noise(modes)
    sizes = np.maximum(modes.max(axis=0), -modes.min(axis=0))
    drowned = np.flatnonzero(sizes < noise)
    if drowned.size and sizes[drowned[0]] * _LEAST_RANGE > np.nanmax(sizes):
        return None
    return np.maximum(errors / epsilon ** (1 / 3), noise)  # There a third of the digits are left.


def cut(modes: Floats, floor: Floats) -> None:
    """Set each mode to zero from when it is due to meet the floor.

    That is judged from its two samples before: cutting where it has met the floor would drop steps
    for being steep, and so bias θ̂.
    """
    if not (seen := np.isfinite(floor)).any():
        return
    sizes, floor = np.abs(modes if seen.all() else modes[:, seen]), floor[seen]
    low = sizes < floor / _OVERSHOOT
    low[:, :2] = sizes[:, :2] < floor[:2]
    with np.errstate(all="ignore"):
        low[:, 2:] |= sizes[:, 1:-1] / sizes[:, :-2] * sizes[:, 1:-1] < floor[2:]
    first = np.where(low.any(axis=1), np.flatnonzero(seen)[low.argmax(axis=1)], seen.size)
    modes[(np.arange(seen.size) >= first[:, None]) & seen] = 0.0


def _noise(modes: Floats) -> Floats:
    """The size of the field's own errors at each time, as from a file with few digits.

    No true mode changes sign, so those that just have, if there are several, are made of errors.
    Their median is taken, since errors may cancel. Other times take it from their neighbours.
    """
    seen = np.flatnonzero(~np.isnan(modes[0]))
    positive, negative = (modes > 0).take(seen, axis=1), (modes < 0).take(seen, axis=1)
    flipped = positive[:, 1:] & negative[:, :-1] | negative[:, 1:] & positive[:, :-1]
    counts = flipped.sum(axis=0)
    known = np.flatnonzero(counts >= _FEWEST_FLIPS)
    if not known.size:
        return np.zeros(modes.shape[1])
    sizes = np.sort(np.abs(modes.T[seen[known + 1]]) * flipped.T[known], axis=1)
    medians = sizes[np.arange(known.size), -((counts[known] + 1) // 2)]
    return np.exp(np.interp(np.arange(modes.shape[1]), seen[known + 1], np.log(medians)))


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
    unit = np.maximum(
        np.abs(values).max(axis=-1, initial=0), errors[:, None]
    )  # Lest squares underflow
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
