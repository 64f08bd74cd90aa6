"""Both halves of the library on made-up data."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from fastest import plot, pmf, spde
from fastest._cli.output import figure
from fastest._kernels.ahead import FIRST_FIT, compile_early
from fastest._run import thread_count

_MODES, _THETA, _ALPHAS = 20, 1.0, (0.0, 0.999)
_REPLICATES = 1000
# Those that take longest to compile. Any others are compiled when they are called.
_KERNELS = (
    "posterior.distribution.at_points",
    *FIRST_FIT,
    *("spde.study.ito_sums", "spde.study.endpoint_sums", "spde.paths.draw_paths"),
    *("spde.increments.summarise", "spde.increments.sum_growth", "spde.increments.growth_bias"),
    *("spde.floor.last_increments", "spde.floor._best_floor", "spde.modes.screen_spreads"),
    *("spde.modes.fit_leading", "spde.residuals.sample_residuals", "spde.residuals.drift_ratio"),
    *("spde.residuals.lag_sums", "spde.residuals.cross_sums", "posterior.probes.departures"),
)


def run_demo(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    compile_early(_KERNELS, thread_count(None))
    with figure(folder / "spde.png", rows=2, columns=3) as axes:
        _one_path(axes[:, :2], axes[0, 2])
        _studies(axes[1, 2])
    with figure(folder / "pmf.png", rows=1, columns=2) as axes:
        _two_peaks(*axes[0])
    print(f"Figures: {folder / 'spde.png'} and {folder / 'pmf.png'}")


def _one_path(axes: Any, field_ax: Any) -> None:
    priors = {"U(0, 1.5)": stats.uniform(0, 1.5), "N(0, 1) on θ > 0": stats.truncnorm(0, np.inf)}
    print(f"Drift of the heat equation from one path: theta = 1, N = {_MODES}, dt = 5e-5")
    _row("alpha", "exact MLE", "Ito sum", "stderr", "Bayes uniform", "Bayes normal")
    for alpha, (densities, trend) in zip(_ALPHAS, axes, strict=True):
        model = spde.heat(_MODES, alpha=alpha)
        paths = spde.simulate(model, _THETA, rng=0)
        exact, ito = (spde.estimate(model, paths, method=method) for method in ("exact", "ito"))
        means = (exact.posterior(prior).mean() for prior in priors.values())
        _row(f"{alpha:g}", exact.mle, ito.mle, exact.stderr, *means)
        few, each = (spde.estimate(model, paths, modes=m) for m in ([2, 4], range(1, _MODES + 1)))
        plot.posteriors(few, priors, theta=_THETA, ax=densities).set_title(f"α = {alpha:g}")
        plot.convergence(each, priors, theta=_THETA, ax=trend).set_title(f"α = {alpha:g}")
        if not alpha:
            plot.field(paths, ax=field_ax).set_title("The field, α = 0")


def _studies(ax: Any) -> None:
    print(f"\nMonte Carlo study of the MLE: alpha = 0, {_REPLICATES:,} replicates")
    _row("method", "bias", "in theory", "sd", "in theory", "95% coverage")
    for method in ("exact", "ito"):
        study = spde.study(spde.heat(_MODES), _THETA, replicates=_REPLICATES, method=method, rng=1)
        found = study.summary()
        _row(method, found.bias, found.theory_bias, found.sd, found.theory_sd, found.coverage)
        plot.errors(study, ax=ax).set_title("The Itô sum is biased, α = 0")


def _two_peaks(data_ax: Any, measure_ax: Any) -> None:
    tau, t = np.geomspace(0.5, 500, 400), np.geomspace(0.1, 1000, 200)
    peaks = stats.norm.pdf(np.log(tau[:, None] / [4, 60]), scale=0.15)
    truth = pmf.Measure(tau, peaks @ [0.4, 0.6])
    noise = np.random.default_rng(1).normal(0, 0.002, t.size)
    result = pmf.fit(pmf.models.decay, t, np.exp(-t[:, None] / tau) @ truth.weights + noise)
    print(f"\nDecay times from {t.size} aggregate measurements with 0.2% noise")
    _row("", "mass below 15", "log mean below", "log mean above")
    for name, law in (("truth", truth), ("fit", result.measure)):
        sides = (
            pmf.Measure(law.nodes, law.weights * side) for side in (law.nodes < 15, law.nodes >= 15)
        )
        _row(name, law.cdf(15), *(np.exp(side.expect(np.log)) for side in sides))
    for name, end in zip(("low", "high"), result.cdf_band(15.0), strict=True):
        _row(name, float(end))
    print("  (low and high are 95% bounds on the mass)\n")
    plot.fit(result, ax=data_ax)
    measure_ax.plot(tau, truth.cdf(tau), "k--", linewidth=1, label="truth")
    plot.band(result, ax=measure_ax)


def _row(label: str, *cells: str | float) -> None:
    texts = (cell if isinstance(cell, str) else f"{cell:.5f}" for cell in cells)
    print(f"  {label:<7}" + "".join(f"{text:>16}" for text in texts), flush=True)
