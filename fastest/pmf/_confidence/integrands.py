"""The functions g whose integrals are bounded.

Each class holds several. Its `table` has them all at (M, d) nodes, and `each` one at each node. Its
`cuts` are the values of a parameter that a lattice needs in order to see their features. Its
means under the kernels of a blur are `blurred`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastest import _checks
from fastest._types import Bools, Floats, Ints
from fastest.pmf._confidence.blur import Blur
from fastest.pmf._measure import evaluate
from fastest.pmf._problem.box import Box, lattice
from fastest.pmf._problem.cuts import Cuts, find_cuts

Formula: TypeAlias = Callable[..., ArrayLike]  # A g as the user writes it

# Beyond an open side, g is probed at these multiples of the side's value, at so many points along
# each other axis. It has no limit if it still moves by this share between the last two multiples.
_PROBES = 10.0 ** np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128])
_ACROSS, _UNSETTLED = 9, 1e-3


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

    def blurred(self, blur: Blur) -> Floats:
        return blur.masses_below(self.x, self.axis)


class Spikes(Steps):
    """The derivatives of the steps in x. Only their blurred values, the densities, are finite."""

    def blurred(self, blur: Blur) -> Floats:
        return blur.densities(self.x, self.axis)


class Function:
    """A user's g, whose values have this `shape` at each node; or a `part` of its flat values."""

    def __init__(self, g: Formula, box: Box, part: range | None = None) -> None:
        self._g, self._box = g, box
        self.shape = self._values(np.array(box.bounds).T).shape[:-1]
        self._part = part or range(math.prod(self.shape))

    def __len__(self) -> int:
        return len(self._part)

    @cached_property
    def parts(self) -> list["Function"]:
        """Consecutive ones, each with so few jumps that all are found, as for a histogram."""
        if len(self) < 2 or all(cuts.complete for cuts in self._cuts):
            return [self]
        halves = self._part[: len(self) // 2], self._part[len(self) // 2 :]
        return [part for half in halves for part in Function(self._g, self._box, half).parts]

    def table(self, nodes: Floats) -> Floats:
        whole = self._values(nodes).reshape(math.prod(self.shape), len(nodes))
        return whole[self._part.start : self._part.stop]

    def each(self, nodes: Floats, which: Ints) -> Floats:
        return self.table(nodes)[which, np.arange(len(nodes))]

    def cuts(self, axis: int) -> Floats:
        return self._cuts[axis].values

    def blurred(self, blur: Blur) -> Floats:
        return blur.means(self.table, [self.cuts(axis) for axis in range(len(self._box.log))])

    def beyond(self, open_sides: Bools) -> Floats:
        """How far each function falls and rises beyond the box, from its value on the side."""
        changes = np.zeros((2, len(self)))
        for axis, side in zip(*np.nonzero(open_sides), strict=True):
            counts = np.where(np.arange(len(open_sides)) == axis, 1, _ACROSS)
            nodes = np.tile(self._box.nodes(lattice(counts)), (len(_PROBES), 1, 1))
            factors = _PROBES if side else 1 / _PROBES
            with np.errstate(all="ignore"):
                nodes[..., axis] = self._box.bounds[axis][side] * factors[:, None]
                values = evaluate("g", self._g, nodes.reshape(-1, len(counts)).T.copy())
                values = values.astype(float).reshape(len(self), *nodes.shape[:2])
                moves, last = values - values[:, :1], values[:, -1] - values[:, -2]
                unsettled = np.abs(last) > _UNSETTLED * np.abs(moves[:, -1])
                moves[:, -1] = np.where(unsettled, last * np.inf, moves[:, -1])
            changes += [np.nanmin(moves, axis=(1, 2)), np.nanmax(moves, axis=(1, 2))]
        return changes

    @cached_property
    def _cuts(self) -> list[Cuts]:
        return [find_cuts(self.table, self._box, axis) for axis in range(len(self._box.log))]

    def _values(self, nodes: Floats) -> Floats:
        with np.errstate(all="ignore"):  # Values that are not finite get a better message.
            values = _checks.floats("the result of g", evaluate("g", self._g, nodes.T.copy()))
        if not (finite := np.isfinite(values)).all():
            place = np.unravel_index(finite.argmin(), finite.shape)
            raise ValueError(
                f"g must be finite on the whole box, but is {values[place]} at "
                f"{', '.join(f'{x:.6g}' for x in nodes[place[-1]])}; change g or the bounds"
            )
        return values


Integrands: TypeAlias = Steps | Function
