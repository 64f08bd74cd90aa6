"""Local maxima of the residual's correlation with the model: where more mass would help."""

import math

import numpy as np

from fastest._kernels.fit.newton import Quadratic, hold_at_edges, new_quadratic, newton_step
from fastest._kernels.fit.patches import (
    PATCH,
    WEIGHT,
    Patches,
    copy_atom,
    derivative,
    distance,
    focus,
    new_patches,
    put_on_lattice,
)
from fastest._kernels.jit import kernel, lean, piece
from fastest._types import Floats, Ints

_SAME = 0.05  # Climbs that end this many cells apart have found one peak.


@kernel
def find_peaks(
    heights: Floats, corners: Floats, counts: Ints, order: int, level: float, out: Floats
) -> int:
    """Fill `out` with the highest peaks that may pass `level`, and count them.

    Each is written as an atom whose weight is its height.
    """
    patches, model = new_patches(corners, counts, order), new_quadratic(counts.size)
    pair, found = np.empty((2, out.shape[1])), 0
    place = np.zeros(counts.size + 1, np.int64)  # The patch, then the indices within it.
    for j in range(heights.size):
        if _promising(heights, j, place, counts, level):
            put_on_lattice(patches, j, pair[0])
            _climb(patches, heights, model, pair)
            found += _record(pair[0], out[:found], out)
        axis = counts.size
        while axis > 0 and place[axis] == counts[axis - 1] - 1:
            place[axis] = 0
            axis -= 1
        place[axis] += 1
    return found


@lean
def _promising(heights: Floats, j: int, place: Ints, counts: Ints, level: float) -> bool:
    """Whether a lattice point is near a maximum that could pass the level.

    It may lie on a slope along one axis, because two maxima can be within a cell of each other,
    and a ridge can rise and fall between the points.
    """
    stride, reach, slopes = 1, heights[j], 0
    for axis in range(counts.size - 1, -1, -1):
        before = j - stride if place[axis + 1] > 0 else j
        after = j + stride if place[axis + 1] < counts[axis] - 1 else j
        middle = j + (after - j) - (j - before)
        bend = math.fabs(heights[middle - stride] - 2 * heights[middle] + heights[middle + stride])
        rise = max(heights[before], heights[after]) - heights[j]
        slopes += rise > 0
        if slopes > 1 or rise > 0.5 * bend:
            return False
        reach += 0.25 * bend
        stride *= counts[axis]
    return reach > level


@lean
def _climb(patches: Patches, heights: Floats, model: Quadratic, pair: Floats) -> None:
    """Move the first of two atoms up to a maximum, by Newton's method. The second is scratch."""
    d, damping = patches.counts.size, 0.0
    atom, trial = pair[0], pair[1]
    trial[PATCH], atom[WEIGHT] = atom[PATCH], _height(patches, heights, atom)
    for _ in range(30):
        for axis in range(d):
            model.pull[axis], model.metric[axis] = derivative(patches, axis, d), 1.0
            for other in range(axis + 1):
                model.hessian[other, axis] = -derivative(patches, other, axis)
        unit = hold_at_edges(model, patches, pair)
        while True:
            longest = newton_step(model, patches, pair, damping * unit, pair[1:])
            if longest < 1e-6 or not unit > 0 or damping > 1e4:
                return
            if longest <= 2:
                trial[WEIGHT] = _height(patches, heights, trial)
                if trial[WEIGHT] > atom[WEIGHT]:
                    break
                if longest < 1e-3:
                    return
            damping = max(4 * damping, 0.25)
        copy_atom(trial, atom)
        if longest < 1e-3 and damping < 0.1:
            return
        damping *= 0.1


@piece
def _height(patches: Patches, heights: Floats, atom: Floats) -> float:
    focus(patches, atom)
    for s in range(patches.stencil.size):
        patches.samples[s] = heights[patches.stencil[s]]
    return derivative(patches, patches.counts.size, patches.counts.size)


@lean
def _record(atom: Floats, known: Floats, out: Floats) -> bool:
    """Add a peak, or let it replace a lower one: its twin, or the lowest if `out` is full."""
    place = found = len(known)
    for k in range(found):
        if distance(atom, out[k]) < _SAME:
            place = k
            break
        if found == len(out) and (k == 0 or out[k, WEIGHT] < out[place, WEIGHT]):
            place = k
    if place == found or atom[WEIGHT] > out[place, WEIGHT]:
        copy_atom(atom, out[place])
    return place == found
