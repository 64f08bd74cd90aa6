"""The arguments that the population models share, checked and made flat for their kernels."""

import math

import numpy as np
from numpy.typing import ArrayLike

from fastest import _checks
from fastest._types import Floats

OFF_GRID = 0.1  # of a step. Evenly spaced times may be rounded by this much, as in a text file.


def flat_call(
    regressors: dict[str, ArrayLike], parameters: dict[str, ArrayLike]
) -> tuple[Floats, Floats, tuple[int, ...]]:
    """A row of n points for each regressor, one of M nodes for each parameter, and the shape.

    Every point meets every node, so the regressors end in axes of length 1 for the nodes.
    """
    points, nodes = _stacked(regressors), _stacked(parameters)
    own = max(points.ndim - nodes.ndim, 0) + 1
    if points.shape[own:].count(1) < points.ndim - own:
        raise ValueError(
            f"t of shape {points.shape[1:]} needs a last axis of length 1 for parameters of shape "
            f"{nodes.shape[1:]}: pass t[..., None]"
        )
    shape = points.shape[1:own] + nodes.shape[1:]
    _checks.fits_in_memory("the model's values", 8.0 * math.prod(shape), "use fewer nodes")
    return (
        points.reshape(len(points), -1),
        nodes.reshape(len(nodes), math.prod(nodes.shape[1:])),
        shape,
    )


def place_and_time(t: ArrayLike, place: str) -> dict[str, ArrayLike]:
    """The two regressors of a model in space and time."""
    try:
        first, second = t if isinstance(t, tuple | list) else np.asanyarray(t)
    except (TypeError, ValueError):
        raise ValueError(
            f"t must be a pair ({place}, time) of arrays, or have shape (2, n)"
        ) from None
    return {place: first, "time": second}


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


def inf_padded(rows: list[Floats]) -> Floats:
    """The rows as a matrix, with the short ones filled up with inf."""
    matrix = np.full((len(rows), max(map(len, rows))), np.inf)
    for place, row in zip(matrix, rows, strict=True):
        place[: len(row)] = row
    return matrix


def grid_repr(x: Floats) -> str:
    return f"x=<{len(x)} points from {x[0]:g} to {x[-1]:g}>"


def _stacked(arrays: dict[str, ArrayLike]) -> Floats:
    """The arrays, checked and broadcast, along a new first axis."""
    values = [_checks.floats(name, array) for name, array in arrays.items()]
    try:
        shape = values[0].shape if len(values) == 1 else np.broadcast(*values).shape
    except ValueError:
        shapes = " and ".join(str(array.shape) for array in values)
        raise ValueError(f"{' and '.join(arrays)} must have one shape, not {shapes}") from None
    rows = np.empty((len(values), *shape))
    for i, array in enumerate(values):
        rows[i] = array
    if np.count_nonzero(np.isfinite(rows)) < rows.size:
        for name, array in zip(arrays, values, strict=True):
            _checks.finite(name, array)
    return rows
