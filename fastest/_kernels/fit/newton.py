"""A damped Newton step in the positions of atoms, which stay within their patches."""

import math
from typing import NamedTuple

import numpy as np

from fastest._kernels.fit.patches import POSITION, Patches, clipped
from fastest._kernels.jit import lean, piece, summing
from fastest._types import Floats

_NEGLIGIBLE = 1e-6  # A step in cells, or a share of one, that is too small to count as cut short.
_OVERSHOOT = 1e-9  # In cells. A step that is clipped after this much more ends exactly on the edge.


class Quadratic(NamedTuple):
    """stepᵀ hessian step / 2 − descent · step. Unknown k·d + axis belongs to atom k."""

    hessian: Floats  # Its upper triangle. There is one more row, to make room for a factor below.
    descent: Floats  # The negative gradient
    metric: Floats  # What damping adds to the diagonal; 0 for an unknown that is held.
    step: Floats
    spare: Floats  # Three rows.


@piece
def new_quadratic(size: int) -> Quadratic:
    hessian, spare = np.empty((size + 1, size)), np.empty((3, size))
    return Quadratic(hessian, np.empty(size), np.empty(size), np.empty(size), spare)


@lean
def hold_at_edges(model: Quadratic, patches: Patches, atoms: Floats) -> float:
    """Hold what presses against an edge. Returns the damping that alone would give a step of 1."""
    d, steepest = patches.counts.size, 0.0
    for j in range(model.descent.size):
        atom, axis = atoms[j // d], j % d
        inward = clipped(patches, atom, axis, math.copysign(1.0, model.descent[j]))
        if inward == atom[POSITION + axis]:
            model.metric[j] = 0.0
        else:
            steepest = max(steepest, math.fabs(model.descent[j]) / model.metric[j])
    return steepest


@lean
def newton_step(
    model: Quadratic, patches: Patches, atoms: Floats, damping: float, moved: Floats
) -> float:
    """Fill `model.step` and `moved`, and return the longest entry: inf if there is no minimum.

    The first coordinate to reach an edge is held there, and the others are found again. Merely
    clipping it would spoil the balance among the large, opposite effects of the others.
    """
    d, step = patches.counts.size, model.step
    descent, metric, held = model.spare[0], model.spare[1], model.spare[2]
    for j in range(step.size):
        descent[j], metric[j], held[j] = model.descent[j], model.metric[j], 0.0
    while _solve(model.hessian, descent, metric, damping, step):
        first, least, longest = -1, 1 - _NEGLIGIBLE, 0.0
        for j in range(step.size):
            atom, axis = atoms[j // d], j % d
            moved[j // d, POSITION + axis] = end = clipped(patches, atom, axis, step[j] + held[j])
            if metric[j] > 0 and math.fabs(step[j]) > _NEGLIGIBLE:
                share = (end - atom[POSITION + axis]) / step[j]
                if share < least:
                    first, least = j, share
            step[j] += held[j]
            longest = max(longest, math.fabs(step[j]))
        if first < 0:
            return longest
        metric[first], held[first] = 0.0, least * step[first]
        for j in range(step.size):
            descent[j] -= model.hessian[min(j, first), max(j, first)] * held[first]
        held[first] += math.copysign(_OVERSHOOT, step[first])
    return math.inf


@summing
def _solve(hessian: Floats, descent: Floats, metric: Floats, damping: float, step: Floats) -> bool:
    """By Cholesky's factor, whose diagonal holds reciprocals. False if there is no such factor."""
    factor = hessian[1:]
    for j in range(descent.size):
        for k in range(j + 1):
            entry = hessian[k, j] + (damping * metric[j] if j == k else 0.0)
            for i in range(k):
                entry -= factor[j, i] * factor[k, i]
            if k < j:
                factor[j, k] = entry * factor[k, k]
            elif metric[j] > 0 and not entry > 0:
                return False
            else:
                factor[j, j] = 1 / math.sqrt(entry) if metric[j] > 0 else 0.0
        entry = descent[j]
        for i in range(j):
            entry -= factor[j, i] * step[i]
        step[j] = entry * factor[j, j]
    for j in range(descent.size - 1, -1, -1):
        step[j] = entry = step[j] * factor[j, j]
        for i in range(j):
            step[i] -= entry * factor[j, i]
    return True
