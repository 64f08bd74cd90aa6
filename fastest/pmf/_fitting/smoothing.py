"""The option `smoothing`, and what a fit reports about it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastest import _checks
from fastest._types import Floats, Ints
from fastest.pmf._fitting.box import Box
from fastest.pmf._fitting.mesh import Mesh, mesh_of

DEFAULT_GRID = {1: 200, 2: 40}  # Nodes along each axis, by the number of parameters.
# The weights that a search may try, as a rule. Beyond them, rounding hides one term or the other.
CANDIDATES = 10 ** (np.arange(-26, 15) / 2)


@dataclass(frozen=True, eq=False)
class Smoothing:
    """How a fit was smoothed.

    Attributes
    ----------
    weight : float
        The weight on the density's roughness, as given or as chosen.
    freedom : float
        How many parameters the data determine at that weight.
    weights, criterion : ndarray, shape (k,)
        The weights that were tried, in increasing order, and the criterion at each:
        (RSS/n) / (1 − freedom/n)³ in the whitened data. `weight` is where it is least, of
        those that leave no more residual than noise could.
    """

    weight: float
    freedom: float
    weights: Floats
    criterion: Floats

    def __repr__(self) -> str:
        tried = f", the best of {len(self.weights)} tried" * (len(self.weights) > 1)
        return f"Smoothing(weight={self.weight:.3g}{tried}, freedom={self.freedom:.3g})"


class Smoother(NamedTuple):
    """A `weight` of None is chosen. `order` lists the fixed nodes in the order of the `mesh`."""

    weight: float | None
    mesh: Mesh
    order: Ints
    shape: tuple[int, ...]  # Of the density, as the user sees it.

    @property
    def width(self) -> int:
        """Of a `packed` row: there is room for each candidate, and three weights between."""
        return 2 + 2 * (len(CANDIDATES) + 3 if self.weight is None else 1)

    def packed(self, smoothing: Smoothing) -> Floats:
        """As a row of numbers, which is how a task returns it."""
        row = np.full((self.width // 2, 2), np.nan)
        row[0] = smoothing.weight, smoothing.freedom
        row[1 : 1 + len(smoothing.weights)].T[:] = smoothing.weights, smoothing.criterion
        return row.ravel()

    def density(self, box: Box, weights: Floats) -> Floats:
        """Per unit of each parameter, or of its natural logarithm on a log axis."""
        sides = [np.ptp(np.log(ends) if log else ends) for ends, log in zip(*box, strict=True)]
        density = np.empty(len(weights))
        density[self.order] = weights[self.order] / (self.mesh.cells * np.prod(sides))
        return density.reshape(self.shape)


def unpacked(row: Floats) -> Smoothing:
    pairs = row[~np.isnan(row)].reshape(-1, 2)
    return Smoothing(float(row[0]), float(row[1]), pairs[1:, 0], pairs[1:, 1])


def default_grid(parameters: int) -> int:
    if parameters not in DEFAULT_GRID:
        raise ValueError(f"smoothing handles one or two parameters, not {parameters}; leave it out")
    return DEFAULT_GRID[parameters]


def checked_smoother(smoothing: Any, box: Box, nodes: Floats, flat: bool) -> Smoother:
    """`flat` says that the user listed the nodes."""
    mesh, order = mesh_of(box, nodes)
    return Smoother(_checked_weight(smoothing), mesh, order, order.shape if flat else mesh.shape)


def _checked_weight(smoothing: Any) -> float | None:
    if isinstance(smoothing, str) and smoothing == "auto":
        return None
    if isinstance(smoothing, str | bool | np.bool_):
        error = ValueError if isinstance(smoothing, str) else TypeError
        raise error(f"smoothing must be None, a weight or 'auto', not {smoothing!r}")
    weight = _checks.number("smoothing", smoothing)
    if not 0 <= weight <= CANDIDATES[-1]:
        raise ValueError(f"smoothing must lie between 0 and {CANDIDATES[-1]:g}, not {weight:g}")
    return weight
