"""The drift under additive noise, measurement error and common noises: accuracy, then speed."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bench.harness import Job, Rival, Table, best_times, clock, race
from fastest import spde

Case = tuple[str, spde.Model, Any, dict[str, Any], spde.Model | None]
_CELLS, _FOLDS, _FIELDS = 32, 8, 500


def _cases() -> Iterator[Case]:
    """A label, the model, θ, the study's options, and the fit that ignores what is new."""
    additive = spde.heat(20, noise="additive", u0=0)
    for dt in (0.01, 0.001):
        yield f"Additive, u0 = 0, Δ = {dt}", additive, 1, {"dt": dt, "replicates": 20_000}, None
    reacting = spde.heat(20, reaction=True)
    yield "Multiplicative, θ = (1, 2)", reacting, [1, 2], {"replicates": 20_000}, None
    noisy = [
        (
            "Additive, stationary, Δ = 0.002, error 0.03",
            replace(additive, u0="stationary", error=0.03),
            0.002,
        ),
        (
            "Multiplicative, N = 10, Δ = 0.001, 5% error",
            spde.heat(10, error=0.05, relative=True),
            0.001,
        ),
        (
            "The same, Δ = 0.005, u0 = k⁻³, absolute error 1e-5",
            spde.heat(10, error=1e-5, u0=np.arange(1, 11.0) ** -3),
            0.005,
        ),
    ]
    for label, model, dt in noisy:
        options = {"dt": dt, "replicates": 4000, "fit": replace(model, sigma=None, error=None)}
        ignoring = None if model.error == 1e-5 else replace(model, sigma=None, error=0)
        yield f"{label}; σ and error free", model, 1, options, ignoring
    common = spde.Model(additive.mu, np.column_stack([0.5 * np.eye(20), np.ones(20)]))
    ignoring = spde.heat(20, sigma=math.hypot(0.5, 1))
    yield "Own noise 0.5 and one common noise 1", common, 1, {"replicates": 20_000}, ignoring


def _cells(values: Any, form: str) -> str:
    return ", ".join(f"{value:{form}}" for value in np.ravel(values))


def _reference_row(
    label: str, model: spde.Model, theta: Any, options: dict[str, Any], ignoring: spde.Model | None
) -> list[str]:
    summary, ignored = spde.study(model, theta, rng=0, **options).summary(), ""
    if ignoring is not None:
        wrong = spde.study(model, theta, rng=0, **{**options, "fit": ignoring}).summary()
        ignored = f"{theta + wrong.bias:.3f}, coverage {wrong.coverage:.2f}"
    elif model.noise == "additive":
        ito = spde.study(model, theta, method="ito", rng=0, **options).summary()
        ignored = f"the Itô sum gives {theta + ito.bias:.3f}"
    numbers = (
        _cells(theta + summary.bias, ".3f"),
        _cells(summary.sd, ".3g"),
        _cells(summary.coverage, ".3f"),
    )
    return [label, f"{options['replicates']:,}", *numbers, ignored]


def _field_row() -> list[str]:
    """The modes beyond those that are drawn have no memory, and are white noise on the cells."""
    model, x = (
        spde.heat(_CELLS - 1, noise="additive", u0=0),
        (np.arange(_CELLS) + 0.5) * np.pi / _CELLS,
    )
    drawn, rng, rows = (
        spde.heat(_FOLDS * _CELLS, noise="additive", u0=0),
        np.random.default_rng(0),
        [],
    )
    for replicate in range(_FIELDS):
        paths = spde.simulate(drawn, 1, dt=0.01, rng=0, replicate=replicate)
        field = paths.field(x)
        field[1:] += rng.normal(0, (2 * np.pi * _FOLDS * _CELLS) ** -0.5, field[1:].shape)
        modes = spde.Paths.from_field(paths.t, x, field, model)
        found, ignored = spde.estimate(model, modes), spde.Paths(modes.t, modes.u)
        low, high = found.interval()
        rows.append((found.mle, low < 1 < high, spde.estimate(model, ignored, check=False).mle))
    mle, covered, wrong = np.transpose(rows)
    numbers = (
        f"{mle.mean():.3f}",
        f"{mle.std():.3g}",
        f"{covered.mean():.3f}",
        f"{wrong.mean():.3f}",
    )
    return [f"Additive field on {_CELLS} cells, N = {_CELLS - 1}, Δ = 0.01", f"{_FIELDS}", *numbers]


def reference() -> Table:
    rows = [*(_reference_row(*case) for case in _cases()), _field_row()]
    method = (
        "The heat equation with θ = σ = T = 1 and N = 20, unless said. Coverage is that of the 95% "
        "interval. The last column is what an estimate gives that ignores the case's difficulty."
    )
    header = "Case", "Replicates", "Mean", "sd", "Coverage", "If ignored"
    return Table("The drift under other laws", method, rows, header)


def _numpy_study(
    normals: Callable[[tuple[int, int]], np.ndarray], steps: int, replicates: int
) -> np.ndarray:
    """Three running sums for each mode, in blocks that stay in cache, then Fisher scoring."""
    mu, dt, out = np.arange(1.0, 21)[:, None] ** 2, 1 / steps, []
    decay, spread = np.exp(-mu * dt), np.sqrt(-np.expm1(-2 * mu * dt) / (2 * mu))
    for first in range(0, replicates, 500):
        shape = 20, min(500, replicates - first)
        u, a_sum, b_sum, scratch = np.zeros((4, *shape))
        for _ in range(steps):
            following = normals(shape)
            following *= spread
            following += np.multiply(decay, u, out=scratch)
            a_sum += np.multiply(u, u, out=scratch)
            b_sum += np.multiply(u, following, out=scratch)
            u = following
        c_sum, theta = a_sum + u * u, np.ones(shape[1])
        for _ in range(4):
            rate = mu * theta
            a = np.exp(-rate * dt)
            v, slope = (1 - a * a) / (2 * rate), 2 * dt * a * a / (1 - a * a) - 1 / rate
            excess = (c_sum - 2 * a * b_sum + a * a * a_sum) / v - steps
            score = excess * slope / 2 - dt * a * (b_sum - a * a_sum) / v
            information = steps * slope**2 / 2 + a_sum * (dt * a) ** 2 / v
            theta = theta + (mu * score).sum(axis=0) / (mu**2 * information).sum(axis=0)
        out.append(theta)
    return np.concatenate(out)


def _study_rows(steps: int, replicates: int) -> list[list[str]]:
    model = spde.heat(20, noise="additive", u0=0)

    def ours() -> np.ndarray:
        return spde.study(model, 1, dt=1 / steps, replicates=replicates, rng=0, workers=1).mle

    def with_mkl() -> Job:
        import mkl_random

        state = mkl_random.MKLRandomState(1, brng="SFMT19937")
        return lambda: _numpy_study(
            lambda shape: state.standard_normal(shape, method="ICDF"), steps, replicates
        )

    def with_numpy() -> Job:
        normals = np.random.Generator(np.random.SFC64(1)).standard_normal
        return lambda: _numpy_study(normals, steps, replicates)

    mine = ours()

    def error(mle: np.ndarray) -> float:
        gaps = mle.mean() - mine.mean(), (mle.std() - mine.std()) * 2**0.5
        return float(np.abs(gaps).max() / mine.std() * (replicates / 2) ** 0.5)

    rivals = [Rival("mkl-random with NumPy", with_mkl, 3), Rival("NumPy", with_numpy)]
    label = f"study, N = 20, {steps:,} steps, {replicates:,} paths"
    return race(label, ours, rivals, error=error, tolerance=5)


def _by_scipy(mode_loglik: Callable[[int, float, float, float], float]) -> float:
    """θ̂, from the log-likelihood of a mode at its (λ, σ², τ²). The search starts at the truth."""
    from scipy.optimize import minimize

    def loss(logs: np.ndarray) -> float:
        theta, variance, error = np.exp(logs)
        return -sum(mode_loglik(k, theta * (k + 1) ** 2, variance, error) for k in range(20)) / 1e4

    return math.exp(minimize(loss, np.log([1, 1, 0.03**2]), method="L-BFGS-B", tol=1e-10).x[0])


def _estimate_rows() -> list[list[str]]:
    model = spde.heat(20, noise="additive", u0="stationary", error=0.03)
    paths, fit = (
        spde.simulate(model, 1, T=9.998, dt=0.002, rng=0),
        replace(model, sigma=None, error=None),
    )
    t, u, mine = paths.t.copy(), paths.u, spde.estimate(fit, paths)

    def with_celerite() -> Job:
        from celerite2 import GaussianProcess, terms

        def loglik(k: int, rate: float, variance: float, error: float) -> float:
            process = GaussianProcess(terms.RealTerm(a=variance / (2 * rate), c=rate))
            process.compute(t, diag=error, check_sorted=False)
            return float(process.log_likelihood(u[k]))

        return lambda: _by_scipy(loglik)

    def with_statsmodels() -> Job:
        from statsmodels.tsa.statespace.sarimax import SARIMAX

        filters = [SARIMAX(row, order=(1, 0, 0), measurement_error=True) for row in u]

        def loglik(k: int, rate: float, variance: float, error: float) -> float:
            a = math.exp(-rate * 0.002)
            return float(filters[k].loglike([a, error, variance * (1 - a * a) / (2 * rate)]))

        return lambda: _by_scipy(loglik)

    rivals = [
        Rival("celerite2 with scipy.optimize", with_celerite, 10),
        Rival("statsmodels with scipy.optimize", with_statsmodels, 100),
    ]
    return race(
        "estimate, σ and error unknown, 20 × 5,000",
        lambda: spde.estimate(fit, paths).mle,
        rivals,
        error=lambda mle: abs(mle - mine.mle) / mine.stderr,
        tolerance=0.01,
    )


def speed() -> Table:
    rows = [*_study_rows(100, 10_000), *_study_rows(1000, 2000), *_estimate_rows()]
    method = (
        "On one thread. A study's error is in Monte Carlo standard errors, and an estimate's in "
        "its own. The rivals start at the true values, and find no intervals and make no checks."
    )
    return Table("Additive noise and measurement error", method, rows)


def scaling() -> Table:
    rows = []
    for modes, samples in ((20, 500), (20, 5000), (20, 50_000), (200, 5000), (2000, 500)):
        model = spde.heat(modes, noise="additive", u0="stationary", error=0.003, length=modes / 6)
        paths = spde.simulate(model, 1, T=0.002 * (samples - 1), dt=0.002, rng=0)
        fit = replace(model, sigma=None, error=None)
        (seconds,) = best_times(partial(spde.estimate, fit, paths), budget=0.2)
        rows.append(
            [f"{modes:,} × {samples:,}", clock(seconds), clock(seconds / (modes * samples))]
        )
    method = "`estimate` under additive noise, with σ and the measurement error unknown."
    return Table(
        "The cost of a filter", method, rows, ("Modes × samples", "Time", "For each sample")
    )


TABLES = {"laws": reference, "laws-speed": speed, "laws-scaling": scaling}
