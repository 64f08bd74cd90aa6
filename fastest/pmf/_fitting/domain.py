"""Where the measure may lie: the options `bounds`, `log`, `grid` and `nodes`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastest import _checks
from fastest._types import Bools, Floats
from fastest.pmf._fitting.box import Box, checked_bounds, checked_box, lattice, per_parameter
from fastest.pmf._fitting.forward import Regressors
from fastest.pmf._fitting.scan import MOST_PARAMETERS
from fastest.pmf._fitting.smoothing import default_grid
from fastest.pmf.models._relaxation import Relaxation
from fastest.pmf.models._separable import Separable

Range = tuple[float, float]


def checked_domain(
    model: Callable[..., Any],
    t: Regressors,
    seen: Bools,
    bounds: Any,
    log: Any,
    grid: Any,
    nodes: Any,
    smooth: bool,
) -> tuple[Box, Floats | None]:
    """The box, and the fixed (M, d) nodes unless they are adaptive."""
    if nodes is not None:
        if grid is not None:
            raise ValueError("grid and nodes cannot both be given; choose one")
        nodes = _checked_nodes(nodes)
    if bounds is not None:
        pairs = checked_bounds(bounds)
    elif nodes is not None:
        pairs = tuple(zip(nodes.min(axis=0).tolist(), nodes.max(axis=0).tolist(), strict=True))
    else:
        pairs = _default_bounds(model, t, seen)
    box = checked_box(pairs, _default_log(model, len(pairs)) if log is None else log)
    if smooth:
        usual = default_grid(len(pairs))
        grid = usual if grid is None else grid
    if nodes is not None:
        _require_inside(nodes, box)
    elif grid is not None:
        counts = [_checks.count("grid", count) for count in per_parameter("grid", grid, len(pairs))]
        size = 64.0 * len(pairs) * math.prod(counts)
        _checks.fits_in_memory("the grid", size, "use fewer nodes, or adaptive ones")
        nodes = box.nodes(lattice(counts))
    elif len(pairs) > MOST_PARAMETERS:
        raise ValueError(
            f"bounds has {len(pairs)} parameters, and adaptive nodes handle up to "
            f"{MOST_PARAMETERS}; pass grid or nodes"
        )
    return box, nodes


def visible_ranges(model: Callable[..., Any], t: Any, seen: Any) -> dict[int, Range]:
    """The default bounds of the parameters that have any, by axis."""
    if isinstance(model, Separable):
        first = visible_ranges(model.first, t[0], seen.any(axis=1))
        second = visible_ranges(model.second, t[1], seen.any(axis=0))
        return first | {model.split + axis: pair for axis, pair in second.items()}
    return {0: model.visible(t[seen])} if isinstance(model, Relaxation) else {}


def _default_bounds(model: Callable[..., Any], t: Regressors, seen: Bools) -> tuple[Range, ...]:
    ranges = visible_ranges(model, t, seen)
    if len(ranges) < 1 + isinstance(model, Separable):
        raise ValueError(
            "bounds must be given for this model: one (low, high) pair for each parameter"
        )
    return tuple(ranges.values())


def _default_log(model: Callable[..., Any], count: int) -> list[bool]:
    if isinstance(model, Separable):
        split = min(model.split, count)
        return _default_log(model.first, split) + _default_log(model.second, count - split)
    return [isinstance(model, Relaxation)] * count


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
    low, high = (ends + [-1e-12, 1e-12] * np.abs(ends)).T
    _checks.require("nodes", nodes, (low <= nodes) & (nodes <= high), "within bounds")
