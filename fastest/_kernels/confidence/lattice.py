"""Functions on a lattice: their local minima, and their values between the points."""

import math

import numpy as np

from fastest._kernels.fit.patches import POSITION, column, focus, new_patches
from fastest._kernels.jit import kernel, piece
from fastest._types import Floats, Ints

_REACH = 3  # Points on each side that show how steep a minimum is; see `_rise`.


@kernel
def interpolate(table: Floats, counts: Ints, order: int, points: Floats, out: Floats) -> None:
    """The scan's polynomials through `table`, at points of the unit cube."""
    patches = new_patches(np.zeros((1, counts.size)), counts, order)
    atom = np.zeros(POSITION + counts.size)
    for k in range(len(points)):
        for axis in range(counts.size):
            atom[POSITION + axis] = points[k, axis] * (counts[axis] - 1)
        focus(patches, atom)
        column(patches, table, counts.size, out[k])


@piece
def find_minima(values: Floats, counts: Ints, out: Ints) -> int:
    """List the lowest local minima that could pass below 0 nearby, in order, and count them."""
    found, length = 0, counts[-1]
    for place in range(out.size):
        out[place] = -1
    for line in range(values.size // length):
        falling, last = True, (line + 1) * length - 1
        for j in range(line * length, last + 1):
            fell, falling = falling, j < last and values[j + 1] < values[j]
            if fell and not falling and values[j] < _rise(values, counts, j):
                place, found = found, min(found + 1, out.size - 1)
                while place > 0 and values[out[place - 1]] > values[j]:
                    out[place] = out[place - 1]
                    place -= 1
                out[place] = j
    return found


@piece
def _rise(values: Floats, counts: Ints, j: int) -> float:
    """The steepest rise from point j, or −∞ if it is no local minimum.

    It looks beyond the neighbours, since cuts can leave several points all but in one place.
    """
    rise, stride = 0.0, 1
    for axis in range(counts.size - 1, -1, -1):
        place = j // stride % counts[axis]
        for k in range(max(-_REACH, -place), min(_REACH + 1, counts[axis] - place)):
            step = values[j + k * stride] - values[j]
            if (k == 1 and step < 0) or (k == -1 and step <= 0):
                return -math.inf
            rise = max(rise, step / max(abs(k), 1))
        stride *= counts[axis]
    return rise
