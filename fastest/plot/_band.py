"""A fit's distribution function with its confidence band."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from fastest import _checks, pmf
from fastest.plot._axes import Axes, axes, require_kind
from fastest.plot._pmf import measure

_POINTS = 100


def band(
    result: pmf.Fit,
    x: ArrayLike | None = None,
    *,
    level: float = 0.95,
    axis: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """The CDF of parameter `axis`, within `cdf_band` at the points `x`: by default, bound to bound.

    Between two points the band keeps the looser of their bounds, so it holds there too.
    """
    require_kind("result", result, pmf.Fit)
    marginal, is_log = result.measure.marginal(axis), result.log[axis]
    if x is None:
        x = (np.geomspace if is_log else np.linspace)(*result.bounds[axis], _POINTS)
    points = np.unique(_checks.finite("x", x))
    low, high = result.cdf_band(points, level, axis)
    ax = axes(ax)
    steps = points.repeat(2)[1:-1], low[:-1].repeat(2), high[1:].repeat(2)
    ax.fill_between(*steps, color="0.85", label=f"{100 * level:g}% band")
    marginal = pmf.Measure([*marginal.nodes, points[0], points[-1]], [*marginal.weights, 0, 0])
    measure(marginal, "cdf", log=is_log, label="fit", ax=ax).set_xlabel(result.names[axis])
    return ax
