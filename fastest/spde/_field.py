"""What a measured field shows beside its modes: its noise and its grid."""

import math
from typing import NamedTuple

import numpy as np

from fastest._kernels.spde.field import copy_above_floor
from fastest._types import Floats
from fastest.spde._basis import Basis, Grid

_NOISE_MARGIN = 300  # A mode is used while it is this many times the field's noise.
_FEWEST_FLIPS = 2  # Of sign, among the modes at one time, for them to count as noise
_MOST_NOISE_TIMES = 1024  # The noise changes slowly, and is interpolated between so many.
# If noise drowns all modes before they have fallen this far, their changes of sign are their own.
_LEAST_RANGE = 5
# An empty mode lies within this many rounding errors of zero, at all but this share of times.
_EMPTY_MODE, _EMPTY_SHARE = 100, 0.1


class Origin(NamedTuple):
    """What is known of how the modes were measured.

    Their values were rounded to multiples of `resolution`, or have as large an error. `periods`
    are those of a grid on which higher modes alias, and `roughness` is the mean squared step of its
    mode with the index `top`. Modes that were `cut` are zero from when they met a field's floor,
    and `highest` is the size at each time of that field's highest modes.
    """

    basis: Basis = Basis()
    resolution: float = 0.0
    periods: tuple[int, ...] = ()
    top: int = 0
    roughness: float = 0.0
    cut: bool = False
    highest: Floats | None = None


def floor(modes: Floats, errors: Floats, epsilon: float) -> Floats | None:
    """The size at each time below which modes (N, n) with multiplicative noise are not to be used.

    None if so many change sign, and at such a size, that this cannot be the field's errors.
    """
    noise = _NOISE_MARGIN * _noise(modes)
    sizes = np.maximum(modes.max(axis=0), -modes.min(axis=0))
    peak = np.nan_to_num(sizes).argmax()  # Additive noise may start from nothing.
    drowned = peak + np.flatnonzero(sizes[peak:] < noise[peak:])
    if drowned.size and sizes[drowned[0]] * _LEAST_RANGE > sizes[peak]:
        return None
    return np.maximum(errors / epsilon ** (1 / 3), noise)  # There a third of the digits are left.


def cut(modes: Floats, floor: Floats) -> Floats:
    """The modes, each of which is zero from when it is due to meet the floor."""
    out = np.zeros(modes.shape)
    out[:, np.isnan(floor)] = np.nan
    copy_above_floor(np.ascontiguousarray(modes.T), floor, out)
    return out


def _noise(modes: Floats) -> Floats:
    """The size of the field's own errors at each time, as from a file with few digits.

    No true mode changes sign, so those that just have, if there are several, are made of errors.
    Their median is taken, since errors may cancel. Other times take it from their neighbours.
    """
    seen = np.flatnonzero(~np.isnan(modes[0]))
    picks = np.arange(1, seen.size, math.ceil((1 + seen.size) / _MOST_NOISE_TIMES))
    before, after = modes.T[seen[picks - 1]], modes.T[seen[picks]]
    flipped = np.sign(before) * np.sign(after) < 0
    counts = flipped.sum(axis=1)
    known = np.flatnonzero(counts >= _FEWEST_FLIPS)
    if not known.size:
        return np.zeros(modes.shape[1])
    sizes = np.sort(np.abs(after[known]) * flipped[known], axis=1)
    medians = sizes[np.arange(known.size), -((counts[known] + 1) // 2)]
    return np.exp(np.interp(np.arange(modes.shape[1]), seen[picks[known]], np.log(medians)))


def highest_modes(coefficients: Floats) -> Floats:
    """At each time, the greatest size among the last modes along any axis of (*indices, n)."""
    sides = (np.moveaxis(coefficients, axis, 0) for axis in range(coefficients.ndim - 1))
    # Two of them, since a symmetric field lacks every other mode. The first is never among them.
    lasts = (side[max(len(side) - 2, 1) :].reshape(-1, side.shape[-1]) for side in sides)
    return np.max([np.abs(last).max(axis=0, initial=0.0) for last in lasts], axis=0)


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
