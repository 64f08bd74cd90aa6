"""Figures of paths, estimates and studies."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastest import _checks, spde
from fastest.plot._axes import Axes, axes, make_logarithmic, require_kind

_LINE_STYLES: tuple[Any, ...] = ("-", "--", ":", "-.")
_MOST_TIMES = 1000  # More would not show.
_FLATTENED = 30  # On a linear axis, a density this much higher would hide another.


def posteriors(
    estimate: spde.Estimate,
    priors: Any = None,
    *,
    theta: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Posterior densities, for each of the estimate's counts of modes.

    `priors` is one prior, or a mapping from labels to priors. `theta` marks the true value.
    """
    require_kind("estimate", estimate, spde.Estimate)
    ax, peaks = axes(ax), []
    floor = ax.get_ylim()[0] if ax.get_yscale() == "log" else np.inf
    cases = list(np.broadcast(estimate.modes, estimate.mle, estimate.posterior().information))
    for (label, prior), style in zip(_labelled(priors).items(), cycle(_LINE_STYLES)):
        for colour, (modes, mle, information) in enumerate(cases):
            posterior, name = spde.Posterior(mle, information, prior), f"N = {modes}{label}"
            if hasattr(prior, "nodes"):
                x = np.unique(prior.nodes)
                mass = np.diff(posterior.cdf(x), prepend=0.0)
                ax.vlines(x, 0, mass, colors=f"C{colour}", linestyles=style, label=name)
                ax.set_ylabel("posterior probability")
            else:
                low, high = posterior.interval(0.9999)
                x = np.linspace(low - (high - low) / 20, high + (high - low) / 20, 600)
                ax.plot(x, density := posterior.pdf(x), style, color=f"C{colour}", label=name)
                peaks.append(np.quantile(density, 0.9))  # Not the maximum, which may be a pole.
                ax.set_ylabel("posterior density")
    if theta is not None:
        ax.axvline(theta, color="0.5", linewidth=0.8, label="true θ")
    if peaks and max(peaks) > _FLATTENED * min(peaks) > 0:
        ax.set_yscale("log")
    bottom = min(floor, min(peaks, default=1.0) / 100) if ax.get_yscale() == "log" else 0.0
    ax.set_ylim(bottom=bottom, auto=None)  # A later call may raise the top.
    ax.set_xlabel("θ")
    ax.legend(fontsize="small")
    return ax


def convergence(
    estimate: spde.Estimate,
    priors: Any = None,
    *,
    theta: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The MLE with its 95% interval, and posterior means, against the number of modes.

    The estimate comes from `modes=[...]`. `priors` and `theta` are as for `posteriors`.
    """
    if isinstance(estimate, spde.Study):
        raise TypeError("estimate must be of one path; for a study, use plot.summary")
    require_kind("estimate", estimate, spde.Estimate)
    if not np.ndim(estimate.modes):
        raise ValueError("the estimate must be for a list of counts, such as modes=range(1, 21)")
    ax, order = axes(ax), np.argsort(estimate.modes)
    modes, (low, high) = estimate.modes[order], estimate.interval()
    ax.fill_between(modes, low[order], high[order], color="0.9", label="95% interval")
    ax.plot(modes, estimate.mle[order], "o-", color="black", markersize=4, label="MLE")
    for (label, prior), marker in zip(_labelled(priors).items(), cycle("x+^v")):
        means = estimate.posterior(prior).mean()[order]
        ax.plot(modes, means, f"{marker}--", linewidth=1, label=f"Bayes{label}")
    if theta is not None:
        ax.axhline(theta, color="0.5", linewidth=0.8, label="true θ")
    ax.set(xlabel="modes N", ylabel="estimate of θ")
    ax.locator_params(axis="x", integer=True)
    ax.legend(fontsize="small")
    return ax


def field(paths: spde.Paths, x: ArrayLike | None = None, *, ax: Axes | None = None) -> Axes:
    """The heat model's field u(t, x), by default on all of [0, π]."""
    require_kind("paths", paths, spde.Paths)
    x = np.linspace(0, np.pi, 201) if x is None else _checks.finite("x", x)
    times = np.unique(np.linspace(0, paths.t.size - 1, _MOST_TIMES).astype(int))
    shown = spde.Paths._from_logs(paths.t[times], paths.log_abs[:, times], paths.sign)
    ax = axes(ax)
    mesh = ax.pcolormesh(shown.t, x, shown.field(x).T, shading="nearest", rasterized=True)
    ax.figure.colorbar(mesh, ax=ax, label="u(t, x)")
    ax.set(xlabel="t", ylabel="x")
    return ax


def errors(study: spde.Study, *, ax: Axes | None = None) -> Axes:
    """A study's errors √I (θ̂ − θ) against the standard normal law of equation (3.5)."""
    require_kind("study", study, spde.Study)
    ax, bins = axes(ax), int(np.clip(2 * len(study.mle) ** (1 / 3), 10, 100))
    columns = study.mle.reshape(len(study.mle), -1).T
    for mle, modes, stderr in zip(
        columns, np.ravel(study.modes), np.ravel(study.stderr[0]), strict=True
    ):
        heights, edges = np.histogram((mle - study.theta) / stderr, bins, density=True)
        label = f"{study.method}, N = {modes}"
        ax.stairs(heights, edges, fill=len(columns) <= 2, alpha=0.5, label=label)
    if not any(line.get_label() == "N(0, 1)" for line in ax.lines):
        z = np.linspace(-4, 4, 201)
        ax.plot(z, np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi), color="black", label="N(0, 1)")
    ax.set(xlabel="error in standard errors", ylabel="density")
    ax.legend(fontsize="small")
    return ax


def summary(result: spde.Summary, name: str = "rmse", *, ax: Axes | None = None) -> Axes:
    """A study's "bias", "sd", "rmse", "coverage" or "risk", against the number of modes.

    The bars reach two Monte Carlo standard errors to either side.
    """
    require_kind("result", result, spde.Summary)
    name = _checks.choice("name", name, [key for key in result if f"bayes_{key}_error" in result])
    ax, order = axes(ax), np.argsort(result.modes)
    table = {key: np.ravel(values)[order] for key, values in result.items()}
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


def _labelled(priors: Any) -> dict[str, Any]:
    if isinstance(priors, Mapping):
        return {f", {label}": prior for label, prior in priors.items()}
    return {"": priors}
