"""Local minima of many functions on the box at once. They may jump, so no derivative is trusted."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from fastest._types import TINY, Floats, Ints
from fastest.pmf._problem.box import Axes, lattice

_STEPS = 40  # Enough to shrink the spacing to rounding error, with some moves between.
_WHOLE_STEP = 0.99  # Of the spacing. A move this long is one to the stencil's edge, less rounding.
WIDEST_SPACING = 0.5  # In cells. A wider stencil would only see what the lattice has seen.
# The spacing shrinks by these factors. Parabolas are more accurate in one parameter than in more.
SHRINK_ON_A_LINE, _SHRINK = 8.0, 3.0
_LONGEST_STEP = 4.0  # To a vertex, in spacings. A parabola says nothing of points farther off.


class Seeds(NamedTuple):
    """Where each search stands. Its spacing is in cells, and ends at `finest`."""

    jobs: Ints
    nodes: Floats
    values: Floats
    spacing: Floats
    finest: Floats
    tolerances: Floats  # It also ends on a stencil that is flat to within this.
    levels: Floats  # A search that cannot pass below its level is given up.


def descend(
    function: Callable[[Floats, Ints], Floats], axes: Axes, cell: Floats, seeds: Seeds
) -> None:
    """Move the seeds downhill, in place: to the best of a stencil and its parabolas' vertices."""
    d = len(cell)
    stencil, live = _stencil(d), np.arange(len(seeds.jobs))

    def values_at(nodes: Floats) -> Floats:
        jobs = seeds.jobs[live].repeat(nodes.shape[1])
        return function(nodes.reshape(-1, d), jobs).reshape(nodes.shape[:2])

    for _ in range(_STEPS):
        if not len(live):
            return
        start, spacing = seeds.nodes[live, None], seeds.spacing[live]
        steps, points = spacing[:, None, None] * cell, axes.points(start)
        inward = np.minimum(np.maximum(points, steps), 1 - steps) - points
        around = axes.moved(start, inward + steps * stencil)
        values = values_at(around)
        vertices = axes.moved(start, inward + steps * _vertices(values, d))
        nodes = np.concatenate([start, around, vertices], axis=1)
        tried = np.concatenate([seeds.values[live, None], values, values_at(vertices)], axis=1)
        best = np.arange(len(live)), tried.argmin(axis=1)
        seeds.nodes[live], seeds.values[live] = nodes[best], tried[best]
        travelled = np.abs((axes.points(nodes[best]) - points[:, 0]) / steps[:, 0]).max(axis=1)
        moving = travelled > _WHOLE_STEP
        finer = spacing / (SHRINK_ON_A_LINE if d == 1 else _SHRINK)
        seeds.spacing[live] = np.where(moving, np.minimum(2 * spacing, WIDEST_SPACING), finer)
        least = tried[best]
        spread = values.max(axis=1) - least
        rough = (spread > seeds.tolerances[live]) & (spacing > seeds.finest[live])
        live = live[moving | (rough & (least - spread < seeds.levels[live]))]


@cache
def _stencil(d: int) -> Floats:
    return 2 * lattice([3] * d) - 1


def _vertices(values: Floats, d: int) -> Floats:
    """Steps from the stencil's centre to where parabolas through its values are least."""
    if d == 1:
        return _vertex(*values.T)[:, None, None]
    each, lowest = np.arange(len(values)), values.argmin(axis=1)
    # Along each axis from the lowest point, which also serves on a face or beside a jump.
    corner, strides = _stencil(d)[lowest], 3 ** np.arange(d)[::-1]
    middles = lowest[:, None] - corner.astype(int) * strides
    along = _vertex(*(values[each[:, None], middles + side * strides] for side in (-1, 0, 1)))
    single = np.where(np.eye(d, dtype=bool), along[:, None], corner[:, None])
    return np.concatenate([single, _newton(values, strides)[:, None]], axis=1)


def _vertex(before: Floats, middle: Floats, after: Floats) -> Floats:
    slope, bend = (before - after) / 2, before - 2 * middle + after
    return slope / np.maximum(bend, np.abs(slope) / _LONGEST_STEP + TINY)


def _newton(values: Floats, strides: Ints) -> Floats:
    """Newton's step, at most a few spacings along each principal axis."""
    centre = values.shape[1] // 2
    ahead, behind = values[:, centre + strides], values[:, centre - strides]
    apart = ~np.eye(len(strides), dtype=bool)
    same, opposite = (strides[:, None] + strides) * apart, strides[:, None] - strides
    hessian = values[:, centre + same] + values[:, centre - same]
    hessian = (hessian - values[:, centre + opposite] - values[:, centre - opposite]) / 4
    hessian[:, ~apart] = ahead + behind - 2 * values[:, centre, None]
    curvatures, axes = np.linalg.eigh(hessian)
    slopes = np.einsum("ki,kij->kj", (behind - ahead) / 2, axes)
    steps = slopes / np.maximum(curvatures, np.abs(slopes) / _LONGEST_STEP + TINY)
    return np.einsum("kij,kj->ki", axes, steps)
