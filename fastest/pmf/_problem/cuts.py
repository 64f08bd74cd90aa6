"""Where functions of the parameters jump or bend sharply, so that a lattice must have points."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastest._types import TINY, Bools, Floats, Ints
from fastest.pmf._problem.box import Box, axis_values, product

Table = Callable[[Floats], Floats]  # From (M, d) nodes to (functions, M) values.

# By the number of parameters: samples along a line, lines across each other axis, and the most
# cells that are looked into.
_PLANS = {1: (8193, 1, 600), 2: (1025, 65, 48), 3: (257, 17, 18), 4: (129, 9, 9)}
_DENSE = {2: 1025, 3: 129, 4: 33}  # Points along each axis, to find a region between the lines
_SLABS = 33  # Parts of that lattice, so that it is never in memory whole
_SUSPECT = 1e-6  # A third difference beyond this share of a function's range is looked into.
_SPLITS, _ROUNDS = np.linspace(0, 1, 257), 5  # Together they close in to 1e-10 of a cell.
# In a round, the second difference of a smooth function falls by 16,384, and at a kink by 128.
_SMOOTH_FALL = 1000.0
_ROUNDING = 1e-13  # Of a function's range.


class Cuts(NamedTuple):
    """Both sides of the jumps and kinks across an axis, and the tips of narrow peaks."""

    values: Floats
    complete: bool  # False if there were too many to look into


def find_cuts(table: Table, box: Box, axis: int) -> Cuts:
    d = len(box.log)
    samples, across, most = _PLANS[d]
    line = axis_values(box, axis, samples, crowded=True)
    feet = product([line[:1] if a == axis else axis_values(box, a, across) for a in range(d)])
    values = _along(table, feet, axis, line)
    # Each further line counts twice, since a jump on one line alone is taken for a slanting edge.
    if d > 1 and len(more := _in_small_regions(table, box, values).repeat(2, axis=0)):
        feet = np.concatenate([feet, more])
        values = np.concatenate([values, _along(table, more, axis, line)], axis=1)
    steps = np.diff(values)
    third = np.empty(steps.shape)
    third[..., 1:-1] = np.abs(np.diff(steps, 2))
    third[..., 0], third[..., -1] = third[..., 1], third[..., -2]
    ranges = np.ptp(values, axis=(1, 2), keepdims=True)
    suspect = third > _SUSPECT * ranges
    # A slanting edge meets each line in another cell, and no cut would follow it.
    cells = np.flatnonzero((suspect.sum(axis=1) >= min(d, 2)).any(axis=0) if suspect.any() else [])
    if not len(cells):
        return Cuts(line[:0], True)
    scores = (third[..., cells] / np.maximum(ranges, TINY)).reshape(-1, len(cells))
    chosen = np.argsort(-scores.sum(axis=0), kind="stable")[:most]
    which, foot = np.divmod(scores.argmax(axis=0)[chosen], len(feet))
    # A jump also makes the cells beside it suspect.
    left_out = np.setdiff1d(cells, cells[chosen, None] + [-1, 0, 1])
    cells = cells[chosen]
    ends = np.array([line[cells], line[cells + 1]])
    ends, sharp = _narrowed(table, which, feet[foot], axis, ends, ranges[which, 0, 0])
    turning = steps[which, foot, np.maximum(cells - 1, 0)] * steps[which, foot, cells] < 0
    return Cuts(
        np.append(ends[:, sharp], line[cells[turning]]), not (left_out.size and sharp.any())
    )


def _in_small_regions(table: Table, box: Box, values: Floats) -> Floats:
    """A node where it differs, for each function that is constant on all lines but one at most."""
    usual = np.median(values[..., 0], axis=1)
    sought = np.flatnonzero((values != usual[:, None, None]).any(axis=2).sum(axis=1) <= 1)
    first, *others = (axis_values(box, a, _DENSE[len(box.log)]) for a in range(len(box.log)))
    found = [np.empty((0, len(box.log)))]
    for slab in np.array_split(first, _SLABS):
        if not sought.size:
            break
        nodes = product([slab, *others])
        differs = table(nodes)[sought] != usual[sought, None]
        found.append(nodes[differs.argmax(axis=1)[differs.any(axis=1)]])
        sought = sought[~differs.any(axis=1)]
    return np.concatenate(found)


def _along(table: Table, feet: Floats, axis: int, line: Floats) -> Floats:
    """The functions on a line through each foot, (functions, feet, points)."""
    nodes = np.empty((len(feet), line.shape[-1], feet.shape[1]))
    nodes[:], nodes[..., axis] = feet[:, None], line
    return table(nodes.reshape(-1, feet.shape[1])).reshape(-1, *nodes.shape[:2])


def _narrowed(
    table: Table, which: Ints, feet: Floats, axis: int, ends: Floats, ranges: Floats
) -> tuple[Floats, Bools]:
    """Close in on the greatest second difference in each interval, and say if it is sharp."""
    each, greatest = np.arange(len(feet)), []
    for _ in range(_ROUNDS):
        low, high = ends[..., None]
        lines = np.minimum(low + (high - low) * _SPLITS, high)
        lines[:, -1] = ends[1]
        bends = np.abs(np.diff(_along(table, feet, axis, lines)[which, each], 2))
        cell = bends.argmax(axis=1)
        ends = lines[each, [cell, cell + 2]]
        greatest.append(bends[each, cell])
    return ends, greatest[1] > np.maximum(greatest[0] / _SMOOTH_FALL, _ROUNDING * ranges)
