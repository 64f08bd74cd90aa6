"""What measured values show beside their modes: their rounding, their noise and their grid."""

import math
from typing import NamedTuple, TypeAlias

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
# An empty mode lies within this many rounding errors of zero, at all but this share of times.
_EMPTY_MODE, _EMPTY_SHARE = 100, 0.1
_FEWEST_ROUNDED = 10  # So many values lie on a decimal lattice only if they were rounded.
_PROBES = np.arange(64) * (5**0.5 - 1) / 2 % 1  # Shares of an array, which line up with no column
_PLACES, _FLOATS_PER_UNIT = 10.0 ** -np.arange(15), 100


class Origin(NamedTuple):
    """What is known of how the modes were measured.

    Their values were rounded to multiples of `resolution`, or have as large an error. `periods`
    are those of a grid on which higher modes alias, and `roughness` is the mean squared step of its
    mode with the index `top`. Modes that were `cut` are zero from when they met a field's floor.
    """

    basis: Basis = Basis()
    resolution: float = 0.0
    periods: tuple[int, ...] = ()
    top: int = 0
    roughness: float = 0.0
    cut: bool = False


def resolution(values: Reals) -> float:
    """The last decimal place of values that were rounded to one, such as 0.0001; or else 0."""
    epsilon = float(np.finfo(values.dtype if values.dtype.kind == "f" else float).eps)
    probes = values.flat[(_PROBES * values.size).astype(np.int64)].astype(float)
    if not _last_place(probes, epsilon) or np.count_nonzero(values) < _FEWEST_ROUNDED:
        return 0.0
    sizes = np.abs(values, out=np.empty(values.shape))
    least = sizes.min(where=sizes > 0, initial=np.inf)
    first = _last_place(np.append(probes, least), epsilon)
    for place in (first, first / 10) if first else ():  # Probes may all end in 0.
        if _on_lattice(sizes, np.array(place), epsilon).all():
            return place
    return 0.0


def _last_place(values: Floats, epsilon: float) -> float:
    """Places near the spacing of floats are not tried, since any value lies on their lattice."""
    least = np.abs(values).min(where=np.abs(values) > 0, initial=np.inf)
    places = _PLACES[_FLOATS_PER_UNIT * epsilon * (least if least < np.inf else 0.0) < _PLACES]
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
    dtype = np.float32 if single else np.float64
    precision = np.finfo(np.float16 if field.dtype == np.float16 else dtype)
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


def on_grid(
    basis: Basis, grids: list[Grid], modes: Floats, errors: Floats, resolution: float
) -> Origin:
    """A field whose highest mode is empty has no higher ones that could alias."""
    cell, seen = math.sqrt(math.prod(grid.spacing for grid in grids)), np.isfinite(errors)
    filled = abs(modes[-1, seen]) > cell * (_EMPTY_MODE * errors[seen] + resolution)
    if filled.sum() <= max(_EMPTY_SHARE * filled.size, 1):
        return Origin(basis, resolution * cell)
    top = max(len(modes) - 2, 0)  # The last may be the one that has fewer aliases.
    roughness = float(np.mean(np.diff(modes[top, seen]) ** 2))
    periods = tuple(grid.period for grid in grids)
    return Origin(basis, resolution * cell, periods, top, roughness)


def leading(basis: Basis, coefficients: Floats, count: int) -> Floats:
    """The first modes, as far as the grid resolves them all."""
    indices = basis.indices(count)
    resolved = np.logical_and.accumulate((coefficients.shape[:-1] > indices.T).all(axis=1))
    return coefficients[tuple(indices[:, resolved])]
