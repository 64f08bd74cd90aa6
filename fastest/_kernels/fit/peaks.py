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
# Shares of a second difference. A parabola has its vertex within a cell if its slope is below the
# first, and rises there by less than the second.
_STEEPEST, _HIGHEST_RISE = 0.5, 0.25
_STEPS = 30
# Steps in cells: the longest that the polynomial is trusted for; one after which the next would be
# negligible, as Newton's method squares the error; and a negligible one.
_LONGEST, _SHORT, _NEGLIGIBLE = 2.0, 1e-3, 1e-6
# Levenberg–Marquardt damping, in units of that which alone gives a step of one cell: the first
# that is tried, one that leaves a step all but Newton's, and that at which no step is left.
_LEAST_DAMPING, _SLIGHT_DAMPING, _MOST_DAMPING = 0.25, 0.1, 1e4
_RISE, _FALL = 4, 0.1  # Factors on it after a failure, and after a success.


@kernel
def find_peaks(
    correlations: Floats, corners: Floats, counts: Ints, order: int, threshold: float, out: Floats
) -> int:
    """Fill `out` with the highest peaks that may pass `threshold`, and count them.

    Each is written as an atom whose weight is its correlation.
    """
    patches, model = new_patches(corners, counts, order), new_quadratic(counts.size)
    pair, found = np.empty((2, out.shape[1])), 0
    place = np.zeros(counts.size + 1, np.int64)  # The patch, then the indices within it.
    for j in range(correlations.size):
        if _promising(correlations, j, place, counts, threshold):
            put_on_lattice(patches, j, pair[0])
            _climb(patches, correlations, model, pair)
            found += _record(pair[0], out[:found], out)
        axis = counts.size
        while axis > 0 and place[axis] == counts[axis - 1] - 1:
            place[axis] = 0
            axis -= 1
        place[axis] += 1
    return found


@lean
def _promising(correlations: Floats, j: int, place: Ints, counts: Ints, threshold: float) -> bool:
    """Whether a lattice point is near a maximum that could pass the threshold.

    It may lie on a slope along one axis, because two maxima can be within a cell of each other,
    and a ridge can rise and fall between the points.
    """
    stride, reach, slopes = 1, correlations[j], 0
    for axis in range(counts.size - 1, -1, -1):
        before = j - stride if place[axis + 1] > 0 else j
        after = j + stride if place[axis + 1] < counts[axis] - 1 else j
        middle = j + (after - j) - (j - before)
        outer = correlations[middle - stride], correlations[middle + stride]
        curvature = math.fabs(outer[0] - 2 * correlations[middle] + outer[1])
        rise = max(correlations[before], correlations[after]) - correlations[j]
        slopes += rise > 0
        if slopes > 1 or rise > _STEEPEST * curvature:
            return False
        reach += _HIGHEST_RISE * curvature
        stride *= counts[axis]
    return reach > threshold


@lean
def _climb(patches: Patches, correlations: Floats, model: Quadratic, pair: Floats) -> None:
    """Move the first of two atoms up to a maximum, by Newton's method. The second is scratch."""
    d, damping = patches.counts.size, 0.0
    atom, trial = pair[0], pair[1]
    trial[PATCH], atom[WEIGHT] = atom[PATCH], _correlation(patches, correlations, atom)
    for _ in range(_STEPS):
        for axis in range(d):
            model.descent[axis], model.metric[axis] = derivative(patches, axis, d), 1.0
            for other in range(axis + 1):
                model.hessian[other, axis] = -derivative(patches, other, axis)
        unit = hold_at_edges(model, patches, pair)
        while True:
            longest = newton_step(model, patches, pair, damping * unit, pair[1:])
            if longest < _NEGLIGIBLE or not unit > 0 or damping > _MOST_DAMPING:
                return
            if longest <= _LONGEST:
                trial[WEIGHT] = _correlation(patches, correlations, trial)
                if trial[WEIGHT] > atom[WEIGHT]:
                    break
                if longest < _SHORT:
                    return
            damping = max(_RISE * damping, _LEAST_DAMPING)
        copy_atom(trial, atom)
        if longest < _SHORT and damping < _SLIGHT_DAMPING:
            return
        damping *= _FALL


@piece
def _correlation(patches: Patches, correlations: Floats, atom: Floats) -> float:
    focus(patches, atom)
    for s in range(patches.stencil.size):
        patches.samples[s] = correlations[patches.stencil[s]]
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
