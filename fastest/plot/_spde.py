"""Figures of paths, estimates and studies."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import cycle
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastest import _checks, spde
from fastest.plot._axes import Axes, axes, make_logarithmic, require_kind
from fastest.spde._presentation import Numbers

_LINE_STYLES: tuple[Any, ...] = ("-", "--", ":", "-.")
_MOST_TIMES = 1000  # More would not show.
_POINTS = 201  # Along each side of a field
_FLATTENED = 30  # On a linear axis, a density this much higher would hide another.


def posteriors(
    estimate: spde.Estimate,
    priors: Any = None,
    *,
    theta: ArrayLike | None = None,
    entry: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Posterior densities, for each of the estimate's counts of modes.

    Parameters
    ----------
    estimate : Estimate
    priors : optional
        One prior, or a mapping from labels to priors.
    theta : float or array_like, optional
        Marks the true value, or its `entry`.
    entry : int
        Which entry of a vector θ to show.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from fastest import plot, spde
    >>> paths = spde.simulate(spde.heat(4), 1.0, dt=0.1, rng=0)
    >>> ax = plot.posteriors(spde.estimate(spde.heat(4), paths, modes=[2, 4]), theta=1.0)
    """
    require_kind("estimate", estimate, spde.Estimate)
    ax, peaks = axes(ax), []
    floor = ax.get_ylim()[0] if ax.get_yscale() == "log" else np.inf
    _, symbol = _entry(estimate.mle, np.ndim(estimate.modes), entry)
    for (label, prior), style in zip(_labelled(priors).items(), cycle(_LINE_STYLES)):
        posterior, discrete = estimate._posterior_of(entry, prior), hasattr(prior, "nodes")
        if discrete:
            x = np.multiply.outer(np.unique(prior.nodes), np.ones(np.shape(estimate.modes)))
            y = np.diff(posterior.cdf(x), axis=0, prepend=0.0)
        else:
            low, high = posterior.interval(0.9999)
            x = np.linspace(low - (high - low) / 20, high + (high - low) / 20, 600)
            y = posterior.pdf(x)
        x, y = (values.reshape(len(values), -1).T for values in (x, y))
        for colour, modes in enumerate(np.ravel(estimate.modes)):
            name = f"N = {modes}{label}"
            if discrete:
                ax.vlines(
                    x[colour], 0, y[colour], colors=f"C{colour}", linestyles=style, label=name
                )
            else:
                ax.plot(x[colour], y[colour], style, color=f"C{colour}", label=name)
                peaks.append(np.quantile(y[colour], 0.9))  # Not the maximum, which may be a pole.
        ax.set_ylabel("posterior probability" if discrete else "posterior density")
    if theta is not None:
        ax.axvline(_true_value(theta, entry), color="0.5", linewidth=0.8, label="true θ")
    if peaks and max(peaks) > _FLATTENED * min(peaks) > 0:
        ax.set_yscale("log")
    bottom = min(floor, min(peaks, default=1.0) / 100) if ax.get_yscale() == "log" else 0.0
    ax.set_ylim(bottom=bottom, auto=None)  # A later call may raise the top.
    ax.set_xlabel(symbol)
    ax.legend(fontsize="small")
    return ax


def convergence(
    estimate: spde.Estimate,
    priors: Any = None,
    *,
    theta: ArrayLike | None = None,
    entry: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """The MLE with its 95% interval, and posterior means, against the number of modes.

    Parameters
    ----------
    estimate : Estimate
        From `modes=[...]`.
    priors, theta, entry : optional
        As for `posteriors`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from fastest import plot, spde
    >>> paths = spde.simulate(spde.heat(4), 1.0, dt=0.1, rng=0)
    >>> ax = plot.convergence(spde.estimate(spde.heat(4), paths, modes=[1, 2, 3, 4]))
    """
    if isinstance(estimate, spde.Study):
        raise TypeError("estimate must be of one path; for a study, use plot.summary")
    require_kind("estimate", estimate, spde.Estimate)
    if not np.ndim(estimate.modes):
        raise ValueError("the estimate must be for a list of counts, such as modes=range(1, 21)")
    ax, order = axes(ax), np.argsort(estimate.modes)
    pick, symbol = _entry(estimate.mle, 1, entry)
    modes, (low, high) = estimate.modes[order], estimate._interval_of(entry)
    ax.fill_between(modes, low[order], high[order], color="0.9", label="95% interval")
    ax.plot(modes, pick(estimate.mle)[order], "o-", color="black", markersize=4, label="MLE")
    for (label, prior), marker in zip(_labelled(priors).items(), cycle("x+^v")):
        means = estimate._posterior_of(entry, prior).mean()[order]
        ax.plot(modes, means, f"{marker}--", linewidth=1, label=f"Bayes{label}")
    if theta is not None:
        ax.axhline(_true_value(theta, entry), color="0.5", linewidth=0.8, label="true θ")
    ax.set(xlabel="modes N", ylabel=f"estimate of {symbol}")
    ax.locator_params(axis="x", integer=True)
    ax.legend(fontsize="small")
    return ax


def field(paths: spde.Paths, x: ArrayLike | None = None, *, ax: Axes | None = None) -> Axes:
    """The field u(t, x). For a box it is the field at the last time, halfway along any third side.

    Parameters
    ----------
    paths : Paths
    x : array_like, or a tuple of axes for a box, optional
        By default the whole domain.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from fastest import plot, spde
    >>> ax = plot.field(spde.simulate(spde.heat(10, noise="additive"), 1.0, dt=0.01, rng=0))
    """
    require_kind("paths", paths, spde.Paths)
    sides = [np.linspace(0, axis.length, _POINTS) for axis in paths._origin.basis.axes]
    if len(sides) == 1:
        x = sides[0] if x is None else _checks.finite("x", x)
        shown = paths._at(np.unique(np.linspace(0, paths.t.size - 1, _MOST_TIMES).astype(int)))
        points, values, labels = (shown.t, x), shown.field(x), ("t", "x", "u(t, x)")
    else:
        sides = [np.ravel(side) for side in x] if isinstance(x, tuple | list) else sides
        sides[2:] = [side[[side.size // 2]] for side in sides[2:]]
        values = paths._at(np.array([-1])).field(sides).reshape(sides[0].size, -1)
        points, labels = (sides[0], sides[1]), ("x", "y", f"u at t = {paths.t[-1]:g}")
    ax = axes(ax)
    mesh = ax.pcolormesh(*points, values.T, shading="nearest", rasterized=True)
    ax.figure.colorbar(mesh, ax=ax, label=labels[2])
    ax.set(xlabel=labels[0], ylabel=labels[1])
    return ax


def errors(study: spde.Study, *, entry: int = 0, ax: Axes | None = None) -> Axes:
    """A study's errors (θ̂ − θ)/stderr against the standard normal law of equation (3.5).

    Parameters
    ----------
    study : Study
    entry : int
        Which entry of a vector θ to show.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from fastest import plot, spde
    >>> ax = plot.errors(spde.study(spde.heat(4), 1.0, replicates=1000, rng=0))
    """
    require_kind("study", study, spde.Study)
    pick = _entry(study.mle[0], np.ndim(study.modes), entry)[0]
    if not pick(study.stderr[0]).all():
        raise ValueError("theta is found without error here, so there is nothing to draw")
    ax, bins = axes(ax), int(np.clip(2 * len(study.mle) ** (1 / 3), 10, 100))
    columns = (pick(study.mle - study._truth) / pick(study.stderr)).reshape(len(study.mle), -1).T
    for scores, modes in zip(columns, np.ravel(study.modes), strict=True):
        heights, edges = np.histogram(scores, bins, density=True)
        label = f"{study.method}, N = {modes}"
        ax.stairs(heights, edges, fill=len(columns) <= 2, alpha=0.5, label=label)
    if not any(line.get_label() == "N(0, 1)" for line in ax.lines):
        z = np.linspace(-4, 4, 201)
        ax.plot(z, np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi), color="black", label="N(0, 1)")
    ax.set(xlabel="error in standard errors", ylabel="density")
    ax.legend(fontsize="small")
    return ax


def summary(
    result: spde.Summary, name: str = "rmse", *, entry: int = 0, ax: Axes | None = None
) -> Axes:
    """A study's "bias", "sd", "rmse", "coverage" or "risk", against the number of modes.

    The bars reach two Monte Carlo standard errors to either side.

    Parameters
    ----------
    result : Summary
    name : str
    entry : int
        Which entry of a vector θ to show.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from fastest import plot, spde
    >>> ax = plot.summary(spde.study(spde.heat(8), 1.0, modes=[2, 4, 8], rng=0).summary())
    """
    require_kind("result", result, spde.Summary)
    name = _checks.choice("name", name, [key for key in result if f"bayes_{key}_error" in result])
    ax, order = axes(ax), np.argsort(result.modes)
    pick = _entry(result.bias, np.ndim(result.modes), entry)[0]
    table = {key: np.ravel(x if key == "modes" else pick(x))[order] for key, x in result.items()}
    if f"theory_{name}" in table:
        theory = table[f"theory_{name}"]
        ax.plot(table["modes"], theory, "_-", markersize=12, color="0.6", label="MLE, in theory")
    for label, key, marker in (("MLE", name, "o"), ("Bayes", f"bayes_{name}", "x")):
        bars = 2 * table[f"{key}_error"]
        ax.errorbar(table["modes"], table[key], bars, fmt=f"{marker}:", markersize=4, label=label)
    ax.set(xlabel="modes N", ylabel=name)
    make_logarithmic(ax, "x")
    if name in ("sd", "rmse", "risk") and (table[name] > 0).all():
        make_logarithmic(ax, "y")
    ax.legend(fontsize="small")
    return ax


def _entry(theta: Numbers, count_axes: int, entry: int) -> tuple[Callable[[Numbers], Numbers], str]:
    """What picks this entry from arrays that end in the shape of θ, and its symbol."""
    vector = np.ndim(theta) > count_axes
    if _checks.count("entry", entry, least=0) >= (size := theta.shape[-1] if vector else 1):
        raise ValueError(f"entry must be below {size}, the length of theta, not {entry}")
    return ((lambda x: x[..., entry]), f"θ[{entry}]") if vector else (np.asarray, "θ")


def _true_value(theta: ArrayLike, entry: int) -> float:
    values = _checks.floats("theta", theta)
    return float(_entry(values, 0, entry)[0](values) if values.ndim else values)


def _labelled(priors: Any) -> dict[str, Any]:
    if isinstance(priors, Mapping):
        return {f", {label}": prior for label, prior in priors.items()}
    return {"": priors}
