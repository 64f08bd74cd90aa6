"""Studies other than Itô's, stored paths, and estimates from them."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from bench.harness import Job, Rival, Table, race, ready
from fastest import spde

MKL = "mkl-random with NumPy"


def mkl_normals() -> Callable[..., np.ndarray]:
    import mkl_random

    return partial(mkl_random.MKLRandomState(1, brng="SFMT19937").standard_normal, method="ICDF")


def numpy_simulate(model: spde.Model, steps: int, normals: Callable[..., np.ndarray]) -> np.ndarray:
    logs = normals((model.mu.size, steps + 1))
    logs *= model.q[:, None] / np.sqrt(steps)
    logs -= (model.mu + model.q**2 / 2)[:, None] / steps
    logs[:, 0] = np.log(model.u0)
    return np.cumsum(logs, axis=1, out=logs)


def numpy_estimate(model: spde.Model, paths: spde.Paths) -> float:
    """With each mode's spread, as the check needs; it knows of no gaps or uneven times."""
    weights, sums = model.mu / model.q**2, np.empty(model.mu.size)
    rows = max(1, 20_000 // paths.t.size)
    for start in range(0, sums.size, rows):
        block = slice(start, start + rows)
        steps = np.diff(paths.log_abs[block])
        sums[block] = paths.log_abs[block, -1] - paths.log_abs[block, 0] + model.q[block] ** 2 / 2
        steps -= steps.mean(axis=1, keepdims=True)
        np.einsum("ij,ij->i", steps, steps)
    return -weights @ sums / (weights @ model.mu)


def exact_study(
    model: spde.Model, replicates: int, normal: Callable[..., np.ndarray]
) -> np.ndarray:
    weights = model.mu / model.q / model.information()
    rows = max(1, 20_000 // weights.size)
    sizes = np.diff([*range(0, replicates, rows), replicates])
    return 1 - np.concatenate([normal((size, weights.size)) @ weights for size in sizes])


def _simulate_rows(model: spde.Model, steps: int, label: str) -> list[list[str]]:
    def error(logs: np.ndarray) -> float:
        scores = (np.diff(logs) + (model.mu[:, None] + 0.5) / steps) * np.sqrt(steps)
        return max(abs(scores.mean()), abs(scores.var() - 1) / 2**0.5) * scores.size**0.5

    return race(
        f"`simulate`, {label}",
        lambda: spde.simulate(model, 1, dt=1 / steps, rng=0, workers=1).log_abs,
        [Rival(MKL, lambda: partial(numpy_simulate, model, steps, mkl_normals()), 3)],
        error=error,
        tolerance=4,
    )


def _estimate_rows(model: spde.Model, paths: spde.Paths, label: str) -> list[list[str]]:
    expected = numpy_estimate(model, paths)
    return race(
        f"`estimate`, exact, {label}",
        lambda: spde.estimate(model, paths, workers=1).mle,
        [Rival("NumPy", ready(numpy_estimate, model, paths), 3)],
        error=lambda found: abs(found / expected - 1),
        tolerance=1e-12,
    )


def _exact_rows(modes: int, replicates: int) -> list[list[str]]:
    model = spde.heat(modes)

    def error(estimates: np.ndarray) -> float:
        scores = (estimates - 1) * np.sqrt(model.information())
        return max(abs(scores.mean()), abs(scores.var() - 1) / 2**0.5) * scores.size**0.5

    return race(
        f"exact study, N = {modes:,}, {replicates:,} replicates",
        lambda: spde.study(model, 1, replicates=replicates, rng=0, workers=1, progress=False).mle,
        [Rival(MKL, lambda: partial(exact_study, model, replicates, mkl_normals()), 2)],
        error=error,
        tolerance=4,
    )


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


def _additive_rows(steps: int, replicates: int) -> list[list[str]]:
    model = spde.heat(20, noise="additive", u0=0)

    def ours() -> np.ndarray:
        return spde.study(model, 1, dt=1 / steps, replicates=replicates, rng=0, workers=1).mle

    mine = ours()

    def error(mle: np.ndarray) -> float:
        gaps = mle.mean() - mine.mean(), (mle.std() - mine.std()) * 2**0.5
        return float(np.abs(gaps).max() / mine.std() * (replicates / 2) ** 0.5)

    rivals = [Rival(MKL, lambda: partial(_numpy_study, mkl_normals(), steps, replicates), 3)]
    label = f"additive study, N = 20, {steps:,} steps, {replicates:,} paths"
    return race(label, ours, rivals, error=error, tolerance=5)


def _by_scipy(mode_loglik: Callable[[int, float, float, float], float]) -> float:
    """θ̂, from the log-likelihood of a mode at its (λ, σ², τ²). The search starts at the truth."""
    from scipy.optimize import minimize

    def loss(logs: np.ndarray) -> float:
        theta, variance, error = np.exp(logs)
        return -sum(mode_loglik(k, theta * (k + 1) ** 2, variance, error) for k in range(20)) / 1e4

    return math.exp(minimize(loss, np.log([1, 1, 0.03**2]), method="L-BFGS-B", tol=1e-10).x[0])


def _filter_rows() -> list[list[str]]:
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

    return race(
        "`estimate`, additive, σ and error unknown, N = 20, 5,000 samples",
        lambda: spde.estimate(fit, paths).mle,
        [Rival("celerite2 with `scipy.optimize`", with_celerite, 10)],
        error=lambda mle: abs(mle - mine.mle) / mine.stderr,
        tolerance=0.01,
    )


def studies_and_paths() -> Table:
    rows = [*_exact_rows(20, 10**6), *_exact_rows(10**5, 100), *_additive_rows(100, 10_000)]
    for modes, steps in ((20, 20_000), (100_000, 10), (10, 200)):
        model, label = spde.heat(modes), f"N = {modes:,}, {steps:,} steps"
        rows += _simulate_rows(model, steps, label)
        rows += _estimate_rows(model, spde.simulate(model, 1, dt=1 / steps, rng=0), label)
    method = (
        "NumPy works in place and in blocks that stay in cache. Its estimate also takes each "
        "mode's spread, as our default check does. The rivals for additive noise start at the true "
        "values, and find no intervals. Errors are in Monte Carlo standard errors for draws, "
        "relative for the exact estimate, and in its standard errors for the last."
    )
    return Table("Other studies, paths and estimates", method, [*rows, *_filter_rows()])


TABLES = {"paths": studies_and_paths}
