"""Where the measure may lie: the options `bounds`, `log`, `grid` and `nodes`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastest import _checks
from fastest._store import Stored
from fastest._types import Floats, Ints
from fastest.pmf._problem.box import Box, checked_bounds, checked_box, lattice, per_parameter
from fastest.pmf._problem.data import DataSet
from fastest.pmf._problem.mesh import Mesh, mesh_of
from fastest.pmf._problem.scan import MOST_PARAMETERS
from fastest.pmf.models._model import Range

_DENSITY_GRID = {1: 200, 2: 40}  # Default nodes along each axis, by the number of parameters.
_MOST_NODES = 20_000_000  # On a grid. Far more than any data can tell apart.
_OUTSIDE = 1e-12  # A listed node may pass a bound by this share, as after exp(log(bound)).


@dataclass(frozen=True, eq=False)
class Domain(Stored, kind="pmf.domain"):
    """A box, with fixed nodes on a `grid` or `listed`, or else adaptive ones."""

    bounds: tuple[Range, ...]
    log: tuple[bool, ...]
    names: tuple[str, ...]
    default_bounds: bool  # Whether we chose them, and not the user.
    grid: tuple[int, ...] | None = None
    listed: Floats | None = None

    @property
    def box(self) -> Box:
        return Box(self.bounds, self.log)

    @cached_property
    def nodes(self) -> Floats | None:
        """The fixed ones, (M, d)."""
        return self.listed if self.grid is None else self.box.nodes(lattice(self.grid))

    @cached_property
    def mesh(self) -> tuple[Mesh, Ints]:
        """The mesh that the fixed nodes form, and which of them lies at each of its places."""
        assert self.nodes is not None
        return mesh_of(self.box, self.nodes)

    def density(self, weights: Floats) -> Floats:
        """Of weights on the mesh: per unit of each parameter, or of its logarithm on a log axis."""
        mesh, order = self.mesh
        sides = [np.ptp(np.log(ends) if log else ends) for ends, log in zip(*self.box, strict=True)]
        density = np.empty(len(weights))
        density[order] = weights[order] / (mesh.cells * np.prod(sides))
        return density.reshape(self.grid or -1)


def checked_domain(
    sets: Sequence[DataSet], bounds: Any, log: Any, grid: Any, nodes: Any, smooth: bool
) -> Domain:
    if nodes is not None:
        if grid is not None:
            raise ValueError("grid and nodes cannot both be given; choose one")
        nodes = _checked_nodes(nodes)
    if bounds is not None:
        pairs = checked_bounds(bounds)
    elif nodes is not None:
        pairs = tuple(zip(nodes.min(axis=0).tolist(), nodes.max(axis=0).tolist(), strict=True))
    else:
        pairs = default_bounds(sets)
    count = len(pairs)
    if log is None:
        log = np.any([data.model.default_log(count) for data in sets], axis=0)
    box = checked_box(pairs, log)
    if smooth and count not in _DENSITY_GRID:
        raise ValueError(f"smoothing handles one or two parameters, not {count}; leave it out")
    if nodes is not None:
        _require_inside(nodes, box)
    elif grid is not None or smooth:
        grid = _checked_grid(_DENSITY_GRID[count] if grid is None else grid, count, sets)
    elif count > MOST_PARAMETERS:
        raise ValueError(
            f"bounds has {count} parameters, and adaptive nodes handle up to "
            f"{MOST_PARAMETERS}; pass grid or nodes"
        )
    return Domain(*box, sets[0].model.names(count), bounds is None and nodes is None, grid, nodes)


def visible_ranges(sets: Sequence[DataSet]) -> dict[int, Range]:
    """For the parameters that have default bounds, by axis: where any set can place mass."""
    ranges: dict[int, Range] = {}
    for data in sets:
        for axis, (low, high) in data.model.default_bounds(data.times, data.seen).items():
            others = ranges.get(axis, (low, high))
            ranges[axis] = min(low, others[0]), max(high, others[1])
    return ranges


def default_bounds(sets: Sequence[DataSet]) -> tuple[Range, ...]:
    ranges = visible_ranges(sets)
    if not ranges or list(ranges) != list(range(len(ranges))):
        raise ValueError(
            "bounds must be given for this model: one (low, high) pair for each parameter"
        )
    return tuple(ranges.values())


def _checked_grid(grid: Any, parameters: int, sets: Sequence[DataSet]) -> tuple[int, ...]:
    counts = tuple(_checks.count("grid", n) for n in per_parameter("grid", grid, parameters))
    if (total := math.prod(counts)) > _MOST_NODES:
        raise _checks.TooLargeError(
            f"`grid` has {total:,} nodes, and the limit is {_MOST_NODES:,}; use fewer nodes, or "
            "adaptive ones"
        )
    length = sum(data.model.column_length(data.seen.shape) for data in sets)
    size = math.prod(counts) * (64.0 * parameters + 24.0 * length)
    _checks.fits_in_memory(
        "the model's values on the grid", size, "use fewer nodes, or adaptive ones"
    )
    return counts


def _checked_nodes(nodes: Any) -> Floats:
    array = _checks.finite("nodes", nodes)
    if array.ndim not in (1, 2) or not array.size:
        raise ValueError(
            f"nodes must have shape (M,) or (M, d), not {array.shape}; a count is grid"
        )
    return np.array(array.reshape(len(array), -1), order="C")


def _require_inside(nodes: Floats, box: Box) -> None:
    if nodes.shape[1] != len(box.bounds):
        raise ValueError(
            f"nodes must have a column for each of the {len(box.bounds)} parameters in bounds; "
            f"it has shape {nodes.shape}"
        )
    ends = np.array(box.bounds)
    low, high = (ends + [-_OUTSIDE, _OUTSIDE] * np.abs(ends)).T
    _checks.require("nodes", nodes, (low <= nodes) & (nodes <= high), "within bounds")
