"""`pmf.fit` and `pmf.fit_many`, against building a fine grid and calling SciPy's NNLS."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bench.harness import Job, Rival, Table, best_times, clock, race
from fastest import pmf
from fastest._types import Floats
from fastest.pmf.models import decay, recovery, separable


def exponential(t: Floats, rate: Floats) -> Floats:
    return np.exp(-rate * t)


def damped_wave(t: Floats, rate: Floats, frequency: Floats) -> Floats:
    return np.exp(-rate * t) * np.cos(frequency * t)


def growth(t: Floats, rate: Floats, capacity: Floats) -> Floats:
    return capacity / (1 + (100 * capacity - 1) * np.exp(-rate * t))


def adaptive() -> Table:
    rows = []
    for n, noise in ((32, 1e-3), (200, 1e-2), (200, 1e-3), (200, 1e-5), (2000, 1e-3)):
        t = np.geomspace(0.005, 20, n)
        rows += _race(exponential, t, [(0.1, 100)], True, noise, 4000)
    t = np.linspace(0, 5, 200)
    rows += _race(damped_wave, t, [(0.1, 2), (1, 10)], False, 1e-3, 200)
    rows += _race(growth, t, [(0.5, 5), (0.5, 2)], False, 1e-3, 200)
    return Table(
        "Adaptive nodes",
        "`pmf.fit` of a plain NumPy model with a fitted scale, to data from a distribution with "
        "two peaks. The rival evaluates the model on a grid and calls `scipy.optimize.nnls`. The "
        "error is its residual sum of squares above that of `fit`, relative. One thread.",
        rows,
    )


def many() -> Table:
    t = np.geomspace(0.005, 20, 200)
    curves = _curves(exponential, t, [(0.1, 100)], True, 1e-3, 2000)
    rows = []
    for grid, count in ((None, 4000), (100, 100)):
        ours = partial(pmf.fit_many, decay, t, curves, (0.01, 10), grid=grid, workers=1)
        share, least = (5 if grid is None else 500), ours().rss

        def prepare(count: int = count, share: int = share) -> Job:
            A = decay(t[:, None], np.geomspace(0.01, 10, count)).copy()
            return lambda: np.array([_nnls(A, v) for v in curves[:share]])

        rows += race(
            f"2,000 curves of 200 points, {'adaptive' if grid is None else f'{grid} nodes'}",
            lambda ours=ours: ours().rss,
            [Rival(f"nnls on {count:,} nodes", prepare, 2 if grid else 10, share / len(curves))],
            error=lambda rss, least=least: np.abs(rss / least[: len(rss)] - 1).max(),
            tolerance=1e-2,
        )
    return Table(
        "Many curves",
        "`pmf.fit_many` of `decay`, against a loop over `scipy.optimize.nnls` whose matrix is "
        "built beforehand. The error is the greatest relative difference in the residual sum of "
        "squares. One thread.",
        rows,
    )


def two_axes() -> Table:
    rng, model = np.random.default_rng(0), separable(recovery, decay)
    t = np.geomspace(1, 3000, 16), 0.1 * np.arange(1, 1025)
    t2 = np.exp(rng.normal(1, 1, 500))
    t1 = 30 * t2 * np.exp(rng.normal(0, 0.3, 500))
    v = model((t[0][:, None], t[1][:, None]), t1, t2).mean(axis=-1)
    v += 1e-3 * rng.standard_normal(v.shape)
    rows = []
    for nodes, grid in (("100 × 100 grid", 100), ("adaptive", None)):
        job = partial(pmf.fit, model, t, v, grid=grid)
        rows.append([nodes, clock(best_times(job)[0]), "1 s", f"{job().rss:.7g}"])
    return Table(
        "A T1–T2 map",
        "`pmf.fit` of `separable(recovery, decay)` to 16 × 1,024 points. One thread.",
        rows,
        ("Nodes", "Time", "Target", "Residual sum of squares"),
    )


def _race(
    model: Callable[..., Floats], t: Floats, bounds: Any, log: bool, noise: float, count: int
) -> list[list[str]]:
    v = _curves(model, t, bounds, log, noise, 1)[0]

    def ours() -> float:
        return pmf.fit(model, t, v, bounds, log=log, scale="fit").rss

    def on_grid() -> float:
        axes = [(np.geomspace if log else np.linspace)(*pair, count) for pair in bounds]
        return _nnls(model(t[:, None], *(axis.ravel() for axis in np.meshgrid(*axes))), v)

    least, nodes = ours(), " × ".join([f"{count:,}"] * len(bounds))
    return race(
        f"{model.__name__.replace('_', ' ')}, {len(t):,} points, noise {noise:g}",
        ours,
        [Rival(f"nnls on {nodes} nodes", lambda: on_grid, 10)],
        # A grid that fits better would show that `fit` had missed the optimum.
        error=lambda rss: abs(rss / least - 1) if rss > least * (1 - 1e-8) else np.inf,
        tolerance=0.05,
    )


def _curves(
    model: Callable[..., Floats], t: Floats, bounds: Any, log: bool, noise: float, count: int
) -> Floats:
    rng, (low, high) = np.random.default_rng(0), np.array(bounds, float).T
    shares = rng.normal(rng.choice([0.3, 0.7], (500, 1)), 0.06, (500, len(bounds)))
    nodes = low * (high / low) ** shares if log else low + shares * (high - low)
    return model(t[:, None], *nodes.T).mean(axis=1) + noise * rng.standard_normal((count, len(t)))


def _nnls(A: Floats, v: Floats) -> float:
    from scipy.optimize import nnls

    return nnls(A, v, maxiter=10 * A.shape[1])[1] ** 2


TABLES = {"fit": adaptive, "fit-many": many, "separable": two_axes}
