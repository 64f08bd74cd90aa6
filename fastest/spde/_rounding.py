"""How measured values were rounded: to the steps of a lattice, and to floats."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastest._types import Bools, Floats

Reals: TypeAlias = NDArray[np.floating]  # In the dtype that the user gave

_PROBES = np.arange(1024) * (5**0.5 - 1) / 2 % 1  # Shares of an array, which line up with no column
_DECIMAL_PROBES = 64
_FEWEST_ROUNDED = 10  # So many values lie on a lattice only if they were rounded.
_PLACES = 10.0 ** -np.arange(15)
_FLOATS_PER_PLACE = 100  # Finer places are not tried, since any float lies on their lattice.
# A step that is no decimal place is known to few digits, if the values were saved with few. So it
# is sought among the values within so many steps of zero, which may be off by this share of one.
_MOST_STEPS, _STEP_SLACK = 100, 0.02


def resolution(values: Reals) -> float:
    """The step of values that were rounded to its multiples, or else 0.

    That may be a last decimal place, or any step that an instrument or a change of units gave them.
    """
    precision = np.finfo(values.dtype if values.dtype.kind == "f" else float)
    few = values.size <= _PROBES.size
    probes = values.ravel() if few else values.flat[(_PROBES * values.size).astype(np.int64)]
    sizes = np.abs(probes.astype(float))
    sizes = np.unique(sizes[sizes >= precision.smallest_normal])
    place = _decimal_place(values, float(precision.eps))
    step = _least_step(sizes)
    return step if step > (1 + _STEP_SLACK) * place else place


def _least_step(sizes: Floats) -> float:
    """The least gap between these sorted sizes, if all that are near zero are multiples of it."""
    if sizes.size < _FEWEST_ROUNDED:
        return 0.0
    step = np.diff(sizes, prepend=0.0).min()
    near = sizes[sizes <= _MOST_STEPS * step]
    if near.size < _FEWEST_ROUNDED:
        return 0.0
    multiples = np.rint(near / step)
    step = near[-1] / multiples[-1]
    return float(step) if (np.abs(near / step - multiples) < _STEP_SLACK).all() else 0.0


def _decimal_place(values: Reals, epsilon: float) -> float:
    probes = values.flat[(_PROBES[:_DECIMAL_PROBES] * values.size).astype(np.int64)].astype(float)
    if not _last_place(probes, epsilon) or np.count_nonzero(values) < _FEWEST_ROUNDED:
        return 0.0
    sizes = np.abs(values, out=np.empty(values.shape))
    least = sizes.min(where=sizes > 0, initial=np.inf)
    if not (first := _last_place(np.append(probes, least), epsilon)):
        return 0.0
    for place in (first, first / 10):  # Probes may all end in 0.
        if _on_lattice(sizes, np.array(place), epsilon).all():
            return place
    return 0.0


def _last_place(values: Floats, epsilon: float) -> float:
    least = np.abs(values).min(where=np.abs(values) > 0, initial=np.inf)
    places = _PLACES[_FLOATS_PER_PLACE * epsilon * (least if least < np.inf else 0.0) < _PLACES]
    fits = _on_lattice(values[:, None], places, epsilon).all(axis=0)
    return float(places[fits.argmax()]) if fits.any() else 0.0


def _on_lattice(values: Reals, places: Reals, epsilon: float) -> Bools:
    with np.errstate(over="ignore", invalid="ignore"):
        units = values / places
        return ~(np.abs(units - np.rint(units)) > 2 * epsilon * np.abs(units))


def float_errors(field: Reals) -> tuple[Floats, float]:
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
