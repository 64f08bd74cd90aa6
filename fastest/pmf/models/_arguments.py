"""The arguments that the population models share, checked and made flat for their kernels."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastest import _checks
from fastest._types import Floats


class Call(NamedTuple):
    """One call of a model: n points, M nodes, and the shape in which to return n × M values."""

    points: Floats  # (regressors, n)
    nodes: Floats  # (parameters, M)
    shape: tuple[int, ...]


def flat_call(regressors: dict[str, ArrayLike], parameters: dict[str, ArrayLike]) -> Call:
    """Every point meets every node, so the regressors end in axes of length 1 for the nodes."""
    points, point_shape = _stacked(regressors)
    nodes, node_shape = _stacked(parameters)
    own = max(len(point_shape) - len(node_shape), 0)
    if any(length != 1 for length in point_shape[own:]):
        raise ValueError(
            f"t of shape {point_shape} needs a last axis of length 1 for parameters of shape "
            f"{node_shape}: pass t[..., None]"
        )
    _checks.fits_in_memory(
        "the model's values", 8.0 * points.shape[1] * nodes.shape[1], "use fewer nodes"
    )
    return Call(points, nodes, point_shape[:own] + node_shape)


def place_and_time(t: ArrayLike, place: str) -> dict[str, ArrayLike]:
    """The two regressors of a model in space and time."""
    if not (isinstance(t, tuple | list) or np.ndim(t)) or len(t) != 2:  # type: ignore[arg-type]
        raise ValueError(f"t must be a pair ({place}, time) of arrays, or have shape (2, n)")
    return dict(zip((place, "time"), t, strict=True))  # type: ignore[arg-type]


def profile(x: ArrayLike, u0: ArrayLike) -> tuple[Floats, Floats]:
    """Copies of a grid and of a density on it, sorted by position."""
    grid, density = _checks.finite("x", x), _checks.finite("u0", u0)
    if grid.ndim != 1 or grid.size < 2:
        raise ValueError(f"x must be a list of at least 2 positions, not of shape {grid.shape}")
    if density.shape != grid.shape:
        raise ValueError(f"u0 must have the shape of x, {grid.shape}, not {density.shape}")
    _checks.require("u0", density, density >= 0, "non-negative (clip noise at 0)")
    order = grid.argsort()
    if not np.diff(grid[order]).all():
        raise ValueError("x must not repeat a position; average u0 over the repeats")
    return grid[order], density[order]


def grid_repr(x: Floats) -> str:
    return f"x=<{len(x)} points from {x[0]:g} to {x[-1]:g}>"


def _stacked(arrays: dict[str, ArrayLike]) -> tuple[Floats, tuple[int, ...]]:
    """The arrays, broadcast and flattened, as rows; and their common shape."""
    values = [_checks.floats(name, array) for name, array in arrays.items()]
    try:
        shape = np.broadcast(*values).shape
    except ValueError:
        shapes = " and ".join(str(array.shape) for array in values)
        raise ValueError(f"{' and '.join(arrays)} must have one shape, not {shapes}") from None
    rows = np.empty((len(values), *shape))
    for i, array in enumerate(values):
        rows[i] = array
    if np.count_nonzero(np.isfinite(rows)) < rows.size:
        for name, array in zip(arrays, values, strict=True):
            _checks.finite(name, array)
    return rows.reshape(len(values), math.prod(shape)), shape
