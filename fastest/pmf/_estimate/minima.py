"""The minima of a function on [0, 1] that may have several."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from fastest._types import Bools, Floats

_FIRST_CELLS, _MOST_CELLS = 6, 768
RESOLVED = 0.3  # The distance across a cell between two shapes, which are unit vectors.
LOW = 1.5  # A value up to this many times the least may hide a better one.


def resolved(trial: Callable[[float], tuple[float, Floats]]) -> dict[float, float]:
    """Values at places so close that the shape, which each trial also gives, changes little."""
    values = {}

    def shape(place: float) -> Floats:
        values[place], vector = trial(place)
        return vector

    def split(low: float, high: float, left: Floats, right: Floats) -> None:
        if round(1 / (high - low)) < _MOST_CELLS and 2 - 2 * (left @ right) > RESOLVED**2:
            middle = shape(centre := (low + high) / 2)
            split(low, centre, left, middle)
            split(centre, high, middle, right)

    left = shape(0.0)
    for low, high in pairwise(np.linspace(0, 1, _FIRST_CELLS + 1).tolist()):
        split(low, high, left, left := shape(high))
    return values


def refine(values: dict[float, float], function: Callable[[float], float], cells: int) -> None:
    """Add values around each local minimum and wherever they are low, as if on this many cells."""
    while True:
        places, found = _sorted(values)
        wanted = _are_minima(found) | (found <= LOW * found.min())
        coarse = (wanted[:-1] | wanted[1:]) & (np.rint(1 / np.diff(places)) < cells)
        if not coarse.any():
            return
        for centre in ((places[:-1] + places[1:]) / 2)[coarse].tolist():
            values[centre] = function(centre)


def minima(values: dict[float, float]) -> list[tuple[float, float]]:
    """The value and the place of each local minimum, by a parabola, the lowest first.

    A parabola can promise too much, so none gets less than the least value that was seen.
    """
    places, found = _sorted(values)
    vertices = sorted(
        _vertex(places, found, k) for k in np.flatnonzero(_are_minima(found)).tolist()
    )
    return [(max(value, found.min()), place) for value, place in vertices]


def _sorted(values: dict[float, float]) -> Floats:
    return np.array(sorted(values.items())).T


def _are_minima(values: Floats) -> Bools:
    padded = np.concatenate([[np.inf], values, [np.inf]])
    return (values <= padded[:-2]) & (values < padded[2:])


def _vertex(places: Floats, values: Floats, k: int) -> tuple[float, float]:
    if k in (0, len(places) - 1) or not np.isfinite(y := values[k - 1 : k + 2]).all():
        return values[k], places[k]
    x = places[k - 1 : k + 2]
    slopes, middles = np.diff(y) / np.diff(x), (x[:-1] + x[1:]) / 2
    vertex = float(np.interp(0.0, slopes, middles))
    return y[1] + np.interp(x[1], middles, slopes) * (vertex - x[1]) / 2, vertex
