"""Stored paths and exact studies against tuned NumPy."""

from functools import partial

import numpy as np

from bench.harness import Job, Rival, Table, race, ready
from fastest import spde

SIZES = ((20, 20_000), (1000, 20_000), (100_000, 10))


def numpy_simulate(model: spde.Model, steps: int) -> np.ndarray:
    rng = np.random.Generator(np.random.SFC64(0))
    logs = rng.standard_normal((model.mu.size, steps + 1))
    logs *= model.q[:, None] / np.sqrt(steps)
    logs -= (model.mu + model.q**2 / 2)[:, None] / steps
    logs[:, 0] = np.log(model.u0)
    return np.cumsum(logs, axis=1, out=logs)


def numpy_estimate(model: spde.Model, paths: spde.Paths, method: str) -> float:
    """With each mode's spread, as the check needs; it knows of no gaps or uneven times."""
    weights, sums = model.mu / model.q**2, np.empty(model.mu.size)
    rows = max(1, 20_000 // paths.t.size)
    for start in range(0, sums.size, rows):
        block = slice(start, start + rows)
        steps = np.diff(paths.log_abs[block])
        sums[block] = paths.log_abs[block, -1] - paths.log_abs[block, 0] + model.q[block] ** 2 / 2
        if method == "ito":
            sums[block] = np.expm1(steps).sum(axis=1)
        steps -= steps.mean(axis=1, keepdims=True)
        np.einsum("ij,ij->i", steps, steps)
    return -weights @ sums / (weights @ model.mu)


def exact_study(model: spde.Model, replicates: int, normal: Job) -> np.ndarray:
    weights = model.mu / model.q / model.information()
    rows = max(1, 20_000 // weights.size)
    sizes = np.diff([*range(0, replicates, rows), replicates])
    return 1 - np.concatenate([normal((size, weights.size)) @ weights for size in sizes])


def _simulate_rows(model: spde.Model, steps: int, label: str) -> list[list[str]]:
    def error(logs: np.ndarray) -> float:
        scores = (np.diff(logs) + (model.mu[:, None] + 0.5) / steps) * np.sqrt(steps)
        return max(abs(scores.mean()), abs(scores.var() - 1) / 2**0.5) * scores.size**0.5

    return race(
        f"simulate, {label}",
        lambda: spde.simulate(model, 1, dt=1 / steps, rng=0, workers=1).log_abs,
        [Rival("NumPy", ready(numpy_simulate, model, steps), 3)],
        error=error,
        tolerance=4,
    )


def _estimate_rows(
    model: spde.Model, paths: spde.Paths, method: str, label: str
) -> list[list[str]]:
    expected = numpy_estimate(model, paths, method)
    return race(
        f"estimate, {method}, {label}",
        lambda: spde.estimate(model, paths, method=method, workers=1).mle,
        [Rival("NumPy", ready(numpy_estimate, model, paths, method), 3)],
        error=lambda found: abs(found / expected - 1),
        tolerance=1e-12,
    )


def stored_paths() -> Table:
    rows = []
    for modes, steps in SIZES:
        model, label = spde.heat(modes), f"N = {modes:,}, {steps:,} steps"
        rows += _simulate_rows(model, steps, label)
        paths = spde.simulate(model, 1, dt=1 / steps, rng=0)
        for method in ("exact", "ito"):
            rows += _estimate_rows(model, paths, method, label)
    method = (
        "NumPy works in place and in blocks that stay in cache. Its estimate also takes each "
        "mode's spread, as our default check does. Errors are in Monte Carlo standard errors for "
        "`simulate`, and relative for `estimate`."
    )
    return Table("Stored paths", method, rows)


def _exact_rows(modes: int, replicates: int) -> list[list[str]]:
    model = spde.heat(modes)

    def with_numpy() -> np.ndarray:
        return exact_study(
            model, replicates, np.random.Generator(np.random.SFC64(0)).standard_normal
        )

    def with_mkl() -> Job:
        import mkl_random

        normal = mkl_random.MKLRandomState(0, brng="SFMT19937").standard_normal
        return partial(exact_study, model, replicates, partial(normal, method="ICDF"))

    def error(estimates: np.ndarray) -> float:
        scores = (estimates - 1) * np.sqrt(model.information())
        return max(abs(scores.mean()), abs(scores.var() - 1) / 2**0.5) * scores.size**0.5

    return race(
        f"N = {modes:,}, {replicates:,} replicates",
        lambda: spde.study(model, 1, replicates=replicates, rng=0, workers=1, progress=False).mle,
        [Rival("mkl-random with NumPy", with_mkl), Rival("NumPy", lambda: with_numpy)],
        error=error,
        tolerance=4,
    )


def exact_studies() -> Table:
    sizes = (20, 10_000), (20, 10**7), (10**5, 100), (10**5, 1000)
    rows = [row for size in sizes for row in _exact_rows(*size)]
    method = "Each draws every mode's endpoint. Errors are in Monte Carlo standard errors."
    return Table("The exact study", method, rows)


TABLES = {"paths": stored_paths, "exact": exact_studies}
