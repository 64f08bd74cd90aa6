"""The functions g whose integrals are bounded, and the places where they jump."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from fastest import _checks
from fastest._types import Floats, Ints
from fastest.pmf._confidence.axes import Axes, product
from fastest.pmf._measure import _evaluate

# By the number of parameters: samples of g along a line, and lines across each other axis.
_SAMPLES = {1: (8193, 2), 2: (1025, 65), 3: (257, 17), 4: (129, 9)}
_MOST_CUTS = 64
_SPLITS = np.linspace(0, 1, 257)


class Integrands(Protocol):
    """Several functions of the parameters."""

    def __len__(self) -> int: ...

    def table(self, nodes: Floats) -> Floats:
        """Every function at the (M, d) nodes, (functions, M)."""

    def each(self, nodes: Floats, which: Ints) -> Floats:
        """One function at each node."""

    def cuts(self, axis: int) -> Floats:
        """Values of a parameter that a lattice needs in order to see the functions' features."""


@dataclass(frozen=True)
class Steps:
    """Whether the parameter of this `axis` is at most x, for each x."""

    x: Floats
    axis: int

    def __len__(self) -> int:
        return len(self.x)

    def table(self, nodes: Floats) -> Floats:
        return (nodes[:, self.axis] <= self.x[:, None]).astype(float)

    def each(self, nodes: Floats, which: Ints) -> Floats:
        return (nodes[:, self.axis] <= self.x[which]).astype(float)

    def cuts(self, axis: int) -> Floats:
        return np.append(self.x, np.nextafter(self.x, np.inf)) if axis == self.axis else self.x[:0]


class Function:
    """A user's g, whose values have this `shape` at each node."""

    def __init__(self, g: Callable[..., Any], axes: Axes) -> None:
        self._g, self._axes = g, axes
        self.shape = self._values(np.array([axes.low, axes.high])).shape[:-1]
        self._cuts = [find_cuts(self.table, axes, axis) for axis in range(len(axes.low))]

    def __len__(self) -> int:
        return math.prod(self.shape)

    def table(self, nodes: Floats) -> Floats:
        return self._values(nodes).reshape(-1, len(nodes))

    def each(self, nodes: Floats, which: Ints) -> Floats:
        return self.table(nodes)[which, np.arange(len(nodes))]

    def cuts(self, axis: int) -> Floats:
        return self._cuts[axis]

    def _values(self, nodes: Floats) -> Floats:
        with np.errstate(all="ignore"):  # Values that are not finite get a better message.
            values = _checks.floats("the result of g", _evaluate("g", self._g, nodes.T.copy()))
        if not (finite := np.isfinite(values)).all():
            place = np.unravel_index(finite.argmin(), finite.shape)
            raise ValueError(
                f"g must be finite on the whole box, but is {values[place]} at "
                f"{', '.join(f'{x:.6g}' for x in nodes[place[-1]])}; change g or the bounds"
            )
        return values


def find_cuts(table: Callable[[Floats], Floats], axes: Axes, axis: int) -> Floats:
    """Both sides of the jumps across an axis, and the tips of narrow peaks."""
    d = len(axes.low)
    samples, across = _SAMPLES[d]
    line = axes.line(axis, samples)
    feet = product([line[:1] if a == axis else axes.line(a, across) for a in range(d)])
    values = _along(table, feet, axis, line)
    steps = np.diff(values, axis=-1)
    padded = np.concatenate([steps[..., 1:2], steps, steps[..., -2:-1]], axis=-1)
    surprise = np.abs(2 * steps - padded[..., :-2] - padded[..., 2:])
    odd = surprise > 1e-4 * np.ptp(values, axis=(1, 2), keepdims=True)
    if not odd.any():
        return line[:0]
    # A slanting edge meets each line in another cell, and no cut would follow it.
    votes = odd.sum(axis=1).max(axis=0)
    cells = np.flatnonzero(votes >= min(d, 2))
    scores = (surprise * odd)[..., cells].reshape(values[..., 0].size, len(cells))
    chosen = np.argsort(-scores.sum(axis=0), kind="stable")[: 3 * _MOST_CUTS // d**2]
    if not len(chosen):
        return line[:0]
    which, foot = np.divmod(scores.argmax(axis=0)[chosen], len(feet))
    cells = cells[chosen]
    low, high, jump = _narrowed(table, which, feet[foot], axis, line[cells], line[cells + 1])
    real = jump > 0.01 * surprise[which, foot, cells]
    turning = padded[which, foot, cells] * steps[which, foot, cells] < 0
    return np.concatenate([low[real], high[real], line[cells[turning]]])


def _along(table: Callable[[Floats], Floats], feet: Floats, axis: int, line: Floats) -> Floats:
    """The functions on a line through each foot, (functions, feet, points)."""
    nodes = np.repeat(feet[:, None], line.shape[-1], axis=1)
    nodes[..., axis] = line
    return table(nodes.reshape(-1, feet.shape[1])).reshape(-1, *nodes.shape[:2])


def _narrowed(
    table: Callable[[Floats], Floats],
    which: Ints,
    feet: Floats,
    axis: int,
    low: Floats,
    high: Floats,
) -> tuple[Floats, Floats, Floats]:
    """The ends and the size of the greatest step within each interval."""
    each = np.arange(len(feet))
    for _ in range(4):
        lines = np.minimum(low[:, None] + (high - low)[:, None] * _SPLITS, high[:, None])
        lines[:, -1] = high
        steps = np.abs(np.diff(_along(table, feet, axis, lines)[which, each]))
        cell = steps.argmax(axis=1)
        low, high = lines[each, cell], lines[each, cell + 1]
    return low, high, steps[each, cell]
