"""Local maxima of the residual's correlation with the model: where more mass would help."""

import math

import numpy as np

from fastest._kernels.fit.newton import newton_step, steepest
from fastest._kernels.fit.patches import (
    PATCH,
    POSITION,
    WEIGHT,
    Patches,
    clipped,
    copy_atom,
    derivative,
    distance,
    focus,
    new_patches,
    put_on_lattice,
)
from fastest._kernels.jit import kernel, piece
from fastest._kernels.weights.products import dot
from fastest._types import Floats, Ints

_SAME = 0.05  # Climbs that end this many cells apart have found one peak.


@kernel
def find_peaks(
    heights: Floats, corners: Floats, counts: Ints, order: int, level: float, out: Floats
) -> int:
    """Fill `out` with the highest peaks that may pass `level`, and count them.

    Each is written as an atom whose weight is its height.
    """
    patches = new_patches(corners, counts, order)
    atom, found = np.empty(out.shape[1]), 0
    place = np.zeros(counts.size + 1, np.int64)  # The patch, then the indices within it.
    for j in range(heights.size):
        if _promising(heights, j, place, counts, level):
            put_on_lattice(patches, j, atom)
            _climb(patches, heights, atom)
            found += _record(atom, out[:found], out)
        axis = counts.size
        while axis > 0 and place[axis] == counts[axis - 1] - 1:
            place[axis] = 0
            axis -= 1
        place[axis] += 1
    return found


@piece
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


@piece
def _climb(patches: Patches, heights: Floats, atom: Floats) -> None:
    """Move the atom up to a maximum, by Newton's method."""
    d = patches.counts.size
    hessian, pull, metric, step = np.empty((d + 1, d)), np.empty(d), np.empty(d), np.empty(d)
    trial, damping = np.empty(atom.size), 0.0
    trial[PATCH], atom[WEIGHT] = atom[PATCH], _height(patches, heights, atom)
    for _ in range(30):
        for axis in range(d):
            pull[axis] = derivative(patches, axis, d)
            inward = clipped(patches, atom, axis, math.copysign(1.0, pull[axis]))
            metric[axis] = inward != atom[POSITION + axis]
            for other in range(axis + 1):
                hessian[other, axis] = -derivative(patches, other, axis)
        unit = steepest(pull, metric)
        while True:
            longest = newton_step(hessian, pull, metric, damping * unit, step)
            if longest < 1e-6 or not unit > 0 or damping > 1e4:
                return
            if longest <= 2:
                for axis in range(d):
                    trial[POSITION + axis] = clipped(patches, atom, axis, step[axis])
                trial[WEIGHT] = _height(patches, heights, trial)
                if trial[WEIGHT] > atom[WEIGHT]:
                    break
                if longest < 1e-3 or not dot(pull, step) > 0:
                    return
            damping = max(4 * damping, 0.25)
        copy_atom(trial, atom)
        damping *= 0.1


@piece
def _height(patches: Patches, heights: Floats, atom: Floats) -> float:
    focus(patches, atom)
    for s in range(patches.stencil.size):
        patches.samples[s] = heights[patches.stencil[s]]
    return derivative(patches, patches.counts.size, patches.counts.size)


@piece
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
