"""The functions g whose integrals are bounded.

Each class holds several. Its `table` has them all at (M, d) nodes, and `each` one at each node. Its
`cuts` are the values of a parameter that a lattice needs in order to see their features.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from fastest import _checks
from fastest._types import Floats, Ints
from fastest.pmf._measure import evaluate
from fastest.pmf._problem.box import Box
from fastest.pmf._problem.cuts import find_cuts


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

    def __init__(self, g: Callable[..., Any], box: Box) -> None:
        self._g, self._box = g, box
        self.shape = self._values(np.array(box.bounds).T).shape[:-1]

    def __len__(self) -> int:
        return math.prod(self.shape)

    def table(self, nodes: Floats) -> Floats:
        return self._values(nodes).reshape(len(self), len(nodes))

    def each(self, nodes: Floats, which: Ints) -> Floats:
        return self.table(nodes)[which, np.arange(len(nodes))]

    def cuts(self, axis: int) -> Floats:
        return find_cuts(self.table, self._box, axis)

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
