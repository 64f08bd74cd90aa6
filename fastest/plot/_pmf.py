"""Figures of measures, and of what a fit says about its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastest import _checks, pmf
from fastest._types import Floats
from fastest.plot._axes import CROWD, Axes, axes, make_logarithmic, require_kind
from fastest.pmf._result.caveats import in_words

_BAND_POINTS = 100
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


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

    Parameters
    ----------
    source : Measure or Fit
        Two parameters give a map.
    kind : {"atoms", "density", "cdf"}, optional
        By default a smoothed fit is drawn as a density, and anything else as atoms.
    axis : int or str, optional
        Draw the marginal of this parameter.
    log : bool, or one for each parameter, optional
        Logarithmic axes, by default as in the fit. A density is then per unit of the natural
        logarithm.
    label : str, optional
        For the legend. On a map it gives the atoms one colour, so that measures can be compared.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> measure(pmf.Measure([20, 80], [0.3, 0.7]), "cdf", log=True).get_ylabel()
    'cumulative mass'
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
        ax.legend(loc="upper left" if len(nodes) > CROWD else "best", fontsize="small")
    return ax


def band(
    result: pmf.Fit,
    x: ArrayLike | None = None,
    *,
    kind: str = "cdf",
    level: float = 0.95,
    axis: int | str = 0,
    min_width: float | tuple[float, ...] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A fit's CDF or density within its confidence band. The legend says what the band assumes.

    Parameters
    ----------
    result : Fit
    x : array_like, optional
        Where to find the band; by default from bound to bound. Between two points a CDF's band
        keeps the looser of their bounds, so it holds there too.
    kind : {"cdf", "density"}
        A density's band needs `min_width`. The fit itself is drawn in it only if it was smoothed.
    level, axis, min_width
        As for `Fit.cdf_band` and `Fit.density_band`.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> t = np.linspace(1, 300, 300)
    >>> v = np.exp(-t / 40) + 1e-3 * np.random.default_rng(0).standard_normal(300)
    >>> band(pmf.fit(pmf.models.decay, t, v), [10, 30, 50, 150]).get_ylabel()
    'cumulative mass'
    """
    require_kind("result", result, pmf.Fit)
    kind = _checks.choice("kind", kind, ("cdf", "density"))
    axis = _checks.axis(axis, len(result.names), result.names)
    if x is None:
        x = (np.geomspace if result.log[axis] else np.linspace)(*result.bounds[axis], _BAND_POINTS)
    points = np.unique(_checks.finite("x", x))
    if kind == "cdf":
        low, high = result.cdf_band(points, level, axis, min_width=min_width)
        outline = points.repeat(2)[1:-1], low[:-1].repeat(2), high[1:].repeat(2)
    else:
        low, high = result.density_band(points, level, axis, min_width=min_width)
        outline = points, low, high
    ax = axes(ax)
    if np.isnan([low, high]).any():
        ax.set_title("no band: the data reject its assumptions", fontsize="medium")
    else:
        label = f"{100 * level:g}% band, if {_assumptions(result, min_width)}"
        ax.fill_between(*outline, color="0.85", label=label)
    if kind == "cdf" or result.smoothing:
        return measure(result, kind, axis=axis, label="fit", ax=ax)
    ax.set(xlabel=result.names[axis], ylabel="density")
    if result.log[axis] and ax.collections:
        make_logarithmic(ax, "x")
    if ax.collections:
        ax.legend(fontsize="small")
    return ax


def smoothing(result: pmf.Fit, *, ax: Axes | None = None) -> Axes:
    """The criterion at each weight that `smoothing="auto"` tried, and the weight that it chose.

    The criterion is drawn over its least value. Where it is level, the data leave the weight open.

    Parameters
    ----------
    result : Fit
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> t = np.linspace(1, 300, 300)
    >>> v = np.exp(-t / 40) + 1e-3 * np.random.default_rng(0).standard_normal(300)
    >>> smoothing(pmf.fit(pmf.models.decay, t, v, smoothing="auto")).get_xlabel()
    'smoothing weight'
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


def _assumptions(result: pmf.Fit, min_width: float | tuple[float, ...] | None) -> str:
    parts = [in_words(result.names, result.assumed_range)]
    if min_width is not None:
        parts.append("min_width = " + ", ".join(f"{width:g}" for width in np.ravel(min_width)))
    is_free = any(data.baseline.count for data in result._outcome.shared.sets)
    return "\nand ".join(parts + ["the baseline hides no mass"] * is_free)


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


def _atoms(ax: Axes, nodes: Floats, weights: Floats, label: str | None) -> None:
    is_crowd = len(nodes) > CROWD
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
        shading: Any = "nearest" if len(nodes) > CROWD else "gouraud"
        mesh = ax.pcolormesh(*lines, density.T, shading=shading, rasterized=True)
        ax.figure.colorbar(mesh, ax=ax, label="density")
