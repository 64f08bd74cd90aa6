"""How far functions of one parameter may fall between the points of a lattice."""

from typing import NamedTuple

import numpy as np

from fastest._types import Floats, Ints

_CUT = 1e-12  # Of the box's side. A narrower cell holds a jump or a kink, and nothing else.


class Sag(NamedTuple):
    """A parabola through three points sags by an eighth of its second difference.

    This allows for twice that, from points on the same side of every cut.
    """

    inverse_widths: Floats  # Of the cells, or 0 at a cut
    factors: Floats  # From the change of slope at an inner point to the sag around it
    sources: Ints  # For each point, the inner point whose sag it takes

    def floors(self, values: Floats) -> Floats:
        """A lower bound on each row's function, from its values at the points."""
        sags = np.abs(np.diff(np.diff(values) * self.inverse_widths)) * self.factors
        return (values - sags[:, self.sources]).min(axis=1)


def sag_between(points: Floats) -> Sag | None:
    """For sorted points of the unit interval. None if some cell has no neighbour on its piece."""
    widths = np.diff(points)
    wide = widths > _CUT
    padded = np.pad(wide, 1)
    if len(points) < 3 or (wide & ~padded[:-2] & ~padded[2:]).any():
        return None
    widths = np.where(wide, widths, np.inf)
    left, right = widths[:-1], widths[1:]
    smooth = wide[:-1] & wide[1:]
    factors = np.zeros(len(smooth))
    factors[smooth] = np.maximum(left, right)[smooth] ** 2 / (left + right)[smooth] / 2
    # The first point of a piece looks to its right, and the last to its left.
    inner = np.arange(len(points)) - 1 + (padded[1:].astype(int) - padded[:-1])
    return Sag(1 / widths, factors, inner.clip(0, len(smooth) - 1))
