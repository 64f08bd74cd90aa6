"""Figures of fits and measures."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastest import _checks, pmf
from fastest._types import Floats
from fastest.plot._axes import Axes, axes, make_logarithmic, require_kind

_MOST_CURVES, _BAND_POINTS = 40, 100
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_CROWD = 20_000  # Beyond so many points, what is slow to draw would not show anyway.


def fit(result: pmf.Fit, *, ax: Axes | None = None) -> Axes:
    """The data as points and the fit as lines, over a strip of residuals.

    With several regressors, the one with the most values runs along the x axis, and the others
    tell the curves apart. Complex data show as two curves.
    """
    require_kind("result", result, pmf.Fit)
    ax = axes(ax)
    ax.set_axis_off()
    top = ax.inset_axes((0, 0.3, 1, 0.7))
    strip = ax.inset_axes((0, 0, 1, 0.25), sharex=top)
    fitted, marker = result.predict(), "," if result.v.size > _CROWD else "."
    for colour, (x, place) in enumerate(_curves(result)):
        parts = [np.real, np.imag] if np.iscomplexobj(fitted) else [np.real]
        for shade, part in enumerate(parts, start=colour * len(parts)):
            data, line = part(result.v[place]), part(fitted[place])
            dots: dict[str, Any] = {"color": f"C{shade}", "markersize": 3, "rasterized": True}
            top.plot(x, data, marker, alpha=0.6, **dots)
            top.plot(x, line, color="black", linewidth=0.8)
            strip.plot(x, data - line, marker, **dots)
        if x[0] > 0 and np.median(x) < x[-1] / 8:
            top.set_xscale("log")
    strip.axhline(0, color="black", linewidth=0.8)
    top.tick_params(labelbottom=False)
    top.set(ylabel="data and fit")
    strip.set(xlabel="t", ylabel="residual")
    return ax


def measure(
    source: pmf.Measure | pmf.Fit,
    kind: str | None = None,
    *,
    axis: int | str | None = None,
    log: bool | Sequence[bool] | None = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A measure, or that of a fit: as "atoms", as a "density" on its grid, or as a "cdf".

    By default a smoothed fit is drawn as a density, and anything else as atoms. Two parameters give
    a map, on which a `label` gives the atoms one colour, so that measures can be compared. `axis`
    picks one parameter's marginal. `log` sets logarithmic axes, by default as in the fit; a
    density is then per unit of the natural logarithm.
    """
    require_kind("source", source, pmf.Measure, pmf.Fit)
    smoothed = getattr(source, "smoothing", None) is not None
    if kind is None:
        kind = "density" if smoothed else "atoms"
    kind = _checks.choice("kind", kind, ("atoms", "density", "cdf"))
    law, names, logs, box = _parameters(source, axis)
    if len(names) > (1 if kind == "cdf" else 2):
        raise ValueError(
            f"{kind} cannot be drawn for {len(names)} parameters; choose a marginal with axis="
        )
    nodes = law.nodes.reshape(len(law.weights), -1)
    logs = logs if log is None else np.broadcast_to(log, len(names))
    ax = axes(ax)
    if kind == "density":
        _density(ax, nodes, law.weights, logs, smoothed, label)
    elif kind == "cdf":
        x = np.union1d(nodes, box)
        ax.step(np.append(x[0], x), np.append(0, law.cdf(x)), where="post", label=label)
    else:
        _atoms(ax, nodes[law.weights > 0], law.weights[law.weights > 0], label)
        if box.size:  # Show all of it.
            ax.update_datalim(np.transpose([*box, (0, 0)][:2]))
    if isinstance(source, pmf.Fit) or not ax.get_xlabel():  # Keep the names of a fit beneath.
        height = {"atoms": "mass", "density": "density", "cdf": "cumulative mass"}[kind]
        ax.set(xlabel=names[0], ylabel=[*names, height][1])
    for side, is_log in zip("xy", logs, strict=False):
        if is_log:
            make_logarithmic(ax, side)
    if label is not None:
        ax.legend(loc="upper left" if len(nodes) > _CROWD else "best", fontsize="small")
    return ax


def band(
    result: pmf.Fit,
    x: ArrayLike | None = None,
    *,
    level: float = 0.95,
    axis: int | str = 0,
    ax: Axes | None = None,
) -> Axes:
    """The CDF of parameter `axis`, within `cdf_band` at the points `x`: by default, bound to bound.

    Between two points the band keeps the looser of their bounds, so it holds there too.
    """
    require_kind("result", result, pmf.Fit)
    axis = _checks.axis(axis, len(result.names), result.names)
    if x is None:
        x = (np.geomspace if result.log[axis] else np.linspace)(*result.bounds[axis], _BAND_POINTS)
    points = np.unique(_checks.finite("x", x))
    low, high = result.cdf_band(points, level, axis)
    ax = axes(ax)
    steps = points.repeat(2)[1:-1], low[:-1].repeat(2), high[1:].repeat(2)
    ax.fill_between(*steps, color="0.85", label=f"{100 * level:g}% band")
    return measure(result, "cdf", axis=axis, label="fit", ax=ax)


def smoothing(result: pmf.Fit, *, ax: Axes | None = None) -> Axes:
    """The criterion at each weight that `smoothing="auto"` tried, and the weight that it chose.

    The criterion is drawn over its least value. Where it is level, the data leave the weight open.
    """
    require_kind("result", result, pmf.Fit)
    found = result.smoothing
    if found is None or len(found.weights) < 2:
        raise ValueError("result has no criterion to draw; fit with smoothing='auto'")
    ax = axes(ax)
    ax.semilogx(found.weights, found.criterion / found.criterion.min(), "o-", markersize=4)
    label = f"chosen: {found.weight:.2g}"
    ax.axvline(found.weight, color="black", linewidth=0.8, linestyle="--", label=label)
    ax.set(xlabel="smoothing weight", ylabel="criterion / its minimum")
    if ax.get_ylim()[1] > 2:  # Its steep side would flatten the minimum.
        ax.set_ylim(0.95, 2)
    ax.legend(loc="upper left", fontsize="small")
    return ax


def _parameters(
    source: pmf.Measure | pmf.Fit, axis: int | str | None
) -> tuple[pmf.Measure, Sequence[str], NDArray[Any], Floats]:
    """The law of one parameter or of all, with their names, log flags and any bounds."""
    if isinstance(source, pmf.Fit):
        law, names, logs = source.measure, source.names, np.array(source.log)
        box = np.array(source.bounds)
    else:
        law, count = source, source.nodes[0].size
        names = tuple(
            f"θ{k + 1}".translate(_SUBSCRIPTS) if count > 1 else "θ" for k in range(count)
        )
        logs, box = np.zeros(count, bool), np.empty((count, 0))
    if axis is None:
        return law, names, logs, box
    k = _checks.axis(axis, len(names), names)
    return law.marginal(k), [names[k]], logs[[k]], box[[k]]


def _curves(result: pmf.Fit) -> Iterator[tuple[Floats, tuple[Any, ...]]]:
    """Each curve's sorted x, and its index into v."""
    regressors = np.atleast_2d(result.t) if isinstance(result.t, np.ndarray) else list(result.t)
    sizes = tuple(len(regressor) for regressor in regressors)
    if sizes == result.v.shape:  # One regressor for each axis of the data
        grids = list(np.meshgrid(*regressors, indexing="ij"))
    else:
        grids = [np.broadcast_to(regressor, result.v.shape) for regressor in regressors]
        grids += [np.indices(result.v.shape)[0]] * (result.v.ndim > 1)
    grids = [grid.ravel() for grid in grids]
    x, *others = sorted(grids, key=lambda grid: -np.unique(grid).size) if grids[1:] else grids
    order = np.lexsort([x, *others[::-1]])
    changes = np.any([np.diff(grid[order]) for grid in others], axis=0)
    curves = np.split(order, np.flatnonzero(changes) + 1)
    for k in np.unique(np.linspace(0, len(curves) - 1, _MOST_CURVES).round().astype(int)):
        yield x[curves[k]], np.unravel_index(curves[k], result.v.shape)


def _atoms(ax: Axes, nodes: Floats, weights: Floats, label: str | None) -> None:
    is_crowd = len(nodes) > _CROWD
    if nodes.shape[1] == 1:
        (dots,) = ax.plot(nodes[:, 0], weights, "," if is_crowd else "o", label=label)
        if not is_crowd:
            ax.vlines(nodes[:, 0], 0, weights, colors=dots.get_color())
        ax.set_ylim(bottom=0, auto=None)  # A later measure may raise the top.
    elif label is not None:
        ax.scatter(
            nodes[:, 0], nodes[:, 1], 4 + 1000 * weights, alpha=0.6, linewidths=0, label=label
        )
    else:
        sizes, edges = (4, 0) if is_crowd else (10 + 300 * weights / weights.max(), None)
        circles = ax.scatter(nodes[:, 0], nodes[:, 1], sizes, weights, vmin=0, linewidths=edges)
        ax.figure.colorbar(circles, ax=ax, label="mass")


def _density(
    ax: Axes, nodes: Floats, weights: Floats, logs: NDArray[Any], bounded: bool, label: str | None
) -> None:
    """If it is `bounded` by its outer nodes, they stand for half a cell each."""
    lines, places = zip(*(np.unique(x, return_inverse=True) for x in nodes.T), strict=True)
    shape = [len(line) for line in lines]
    if min(shape) < 2 or np.prod(shape) > len(nodes):
        raise ValueError("a density needs nodes on a grid; draw these as atoms")
    density = np.zeros(shape)
    np.add.at(density, places, weights)
    for axis, (line, is_log) in enumerate(zip(lines, logs, strict=True)):
        widths = np.gradient(np.log(line) if is_log else line)
        widths[[0, -1]] /= 1 + bounded
        np.moveaxis(density, axis, -1)[...] /= widths
    if len(lines) == 1:
        ax.plot(lines[0], density, label=label)
    else:
        shading: Any = "nearest" if len(nodes) > _CROWD else "gouraud"
        mesh = ax.pcolormesh(*lines, density.T, shading=shading, rasterized=True)
        ax.figure.colorbar(mesh, ax=ax, label="density")
