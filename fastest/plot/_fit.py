"""Figures of data beside their fit, and of the objective along a nuisance parameter."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastest import _checks, pmf
from fastest._types import Floats, Values
from fastest.plot._axes import CROWD, Axes, axes, require_kind
from fastest.pmf._result.nuisance import SetFit

_MOST_CURVES, _PROFILE_POINTS = 40, 25
_GAP = 0.3  # Between panels, as a share of each one's place: room for the labels.
_SPREAD_OUT = 8  # Regressors whose median is below this part of their greatest get a log axis.
_LINE: dict[str, Any] = {"color": "black", "linewidth": 0.8}
_RING: dict[str, Any] = {"color": "red", "fillstyle": "none", "marker": "o", "linestyle": ""}


def fit(result: pmf.Fit, *, ax: Axes | None = None) -> Axes:
    """The data as points and the fit as lines, over a strip of residuals.

    Residuals are drawn in units of their noise where that is uneven, and outliers have red rings.
    With several regressors, the one with the most values runs along the x axis, and the others
    tell the curves apart. Complex data show as two curves, with a Nyquist view beside them.

    Parameters
    ----------
    result : Fit
        A fit of several data sets gets a panel for each. One of its `parts` may be given instead.
    ax : Axes, optional

    Returns
    -------
    Axes
        Its `child_axes` are the data and the residuals, of each set in turn.

    Examples
    --------
    >>> t = np.linspace(1, 300, 300)
    >>> v = np.exp(-t / 40) + 1e-3 * np.random.default_rng(0).standard_normal(300)
    >>> [child.get_ylabel() for child in fit(pmf.fit(pmf.models.decay, t, v)).child_axes]
    ['data and fit', 'residual']
    """
    parts = _parts(result)
    columns = math.ceil(math.sqrt(len(parts)))
    rows, is_new, ax = math.ceil(len(parts) / columns), ax is None, axes(ax)
    ax.set_axis_off()
    if is_new and (figure := ax.get_figure(root=True)):
        width, height = figure.get_size_inches()
        across = columns * (1 + any(np.iscomplexobj(part.v) for part in parts))
        figure.set_size_inches(width * across**0.6, height * rows**0.6)
    width, height = (1 / (count + _GAP * (count - 1)) for count in (columns, rows))
    for k, part in enumerate(parts):
        left, top = k % columns * width * (1 + _GAP), 1 - k // columns * height * (1 + _GAP)
        panel = _panel(ax, part, left, top - height, width, height)
        if len(parts) > 1:
            panel.set_title(f"data set {k}", fontsize="medium")
    return ax


def profile(
    result: pmf.Fit, name: str, values: ArrayLike | None = None, *, ax: Axes | None = None
) -> Axes:
    """The least objective along a nuisance parameter, and that parameter's fitted value.

    Parameters
    ----------
    result : Fit
        Or one of its `parts`, for a parameter of that set's own.
    name : str
    values : array_like, optional
        Each costs a fit. By default they span the parameter's range.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> t = np.linspace(0, 10, 40)
    >>> v = pmf.models.logistic(2, 50)(t, 0.8)
    >>> result = pmf.fit(pmf.models.logistic(2, (30, 150)), t, v, (0.1, 3))
    >>> profile(result, "capacity", [45, 50, 55]).get_xlabel()
    'capacity'
    """
    _parts(result)
    result.profile(name, [])  # It says what is wrong with an unknown name.
    best, (low, high) = result.nuisance[name], result.nuisance_ranges[name]
    if values is None and low == high:
        raise ValueError(f"{name} was fixed, so it has no range to draw; give values")
    if values is None:
        values = np.append(np.linspace(low, high, _PROFILE_POINTS), best)
    points = np.unique(_checks.finite("values", values))
    objectives, ax = result.profile(name, points), axes(ax)
    ax.plot(points, objectives, "o-", markersize=3)
    ax.axvline(best, linestyle="--", label=f"{name} = {best:.4g}", **_LINE)
    ax.set(xlabel=name, ylabel="least objective")
    found = objectives[np.isfinite(objectives)]
    if found.size and found.max() > 10 * found.min() > 0:
        ax.set_yscale("log")
    ax.legend(fontsize="small")
    return ax


def _parts(result: pmf.Fit | SetFit) -> tuple[SetFit, ...]:
    if isinstance(result, SetFit) and not isinstance(result, pmf.Fit):
        return (result,)
    require_kind("result", result, pmf.Fit)
    return result.parts


def _panel(ax: Axes, part: SetFit, left: float, bottom: float, width: float, height: float) -> Axes:
    """One set, in this share of `ax`. Returns the axes of its data."""
    fitted, outliers, is_complex = part.predict(), part.outliers, np.iscomplexobj(part.v)
    width /= 2 + _GAP if is_complex else 1
    top = ax.inset_axes((left, bottom + 0.3 * height, width, 0.7 * height))
    strip = ax.inset_axes((left, bottom, width, 0.25 * height), sharex=top)
    residuals, label = _residuals(part)
    components = [np.real, np.imag] if is_complex else [np.real]
    for colour, (x, place) in enumerate(_curves(part)):
        for shade, component in enumerate(components, start=colour * len(components)):
            data, rest = component(part.v[place]), component(residuals[place])
            _points(top, x, data, outliers[place], shade, part.v.size)
            top.plot(x, component(fitted[place]), **_LINE)
            _points(strip, x, rest, outliers[place], shade, part.v.size)
        if x[0] > 0 and np.median(x) < x[-1] / _SPREAD_OUT:
            top.set_xscale("log")
    strip.axhline(0, **_LINE)
    top.tick_params(labelbottom=False)
    top.set(ylabel="data and fit")
    strip.set(xlabel="t", ylabel=label)
    if is_complex:  # In units of `top`, beside it and the strip
        _nyquist(top.inset_axes((1 + _GAP, -0.3 / 0.7, 1, 1 / 0.7)), part, fitted, outliers)
    return top


def _nyquist(ax: Axes, part: SetFit, fitted: Values, outliers: Values) -> None:
    for shade, (_, place) in enumerate(_curves(part)):
        data = part.v[place]
        _points(ax, data.real, -data.imag, outliers[place], shade, part.v.size)
        ax.plot(fitted[place].real, -fitted[place].imag, **_LINE)
    ax.set(xlabel="real part", ylabel="−imaginary part")
    ax.yaxis.set_label_position("right")  # On the left it would cover the data's panel.
    ax.set_aspect("equal", adjustable="datalim")


def _points(ax: Axes, x: Floats, y: Floats, outliers: Values, shade: int, size: int) -> None:
    marker = "," if size > CROWD else "."
    ax.plot(x, y, marker, color=f"C{shade}", markersize=3, alpha=0.7, rasterized=True)
    if outliers.any():
        ax.plot(x[outliers], y[outliers], label="outlier", **_RING)


def _residuals(part: SetFit) -> tuple[Values, str]:
    """The plain ones if the noise is even, since they then show as much and keep their unit."""
    plain, weighted = part.residuals, part.standardized_residuals
    sizes = [np.abs(one[~np.isnan(plain)]) for one in (plain, weighted)]
    if np.allclose(sizes[0] * sizes[1].max(), sizes[1] * sizes[0].max(), atol=0):
        return plain, "residual"
    return weighted, "residual / σ"


def _curves(result: SetFit) -> Iterator[tuple[Floats, tuple[Any, ...]]]:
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
