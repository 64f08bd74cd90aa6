"""Moving about in the box by shares of its sides, without rounding the nodes that stay."""

import numpy as np

from fastest._types import Floats
from fastest.pmf._fitting.box import Box


class Axes:
    """Nodes and points have the parameters on their last axis."""

    def __init__(self, box: Box) -> None:
        self.log = np.array(box.log)
        self.low, self.high = np.array(box.bounds).T
        self._origin = self._scaled(self.low)
        self._sides = self._scaled(self.high) - self._origin

    def points(self, nodes: Floats) -> Floats:
        """Where the nodes lie in the unit cube."""
        return (self._scaled(nodes) - self._origin) / np.where(self._sides > 0, self._sides, 1.0)

    def moved(self, nodes: Floats, shares: Floats) -> Floats:
        """The nodes after these steps in the unit cube, which end at its faces."""
        steps = shares * self._sides
        moved = np.where(self.log, nodes * np.exp(steps * self.log), nodes + steps)
        return np.minimum(np.maximum(moved, self.low), self.high)

    def _scaled(self, nodes: Floats) -> Floats:
        return np.log(nodes, out=nodes.copy(), where=self.log)
