"""`pmf.fit` and `pmf.fit_many`, against building a fine grid and calling SciPy's NNLS."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from bench.harness import Job, Rival, Table, best_times, clock, race, verdict
from fastest import pmf
from fastest._types import Floats
from fastest.pmf.models import decay, recovery, separable


def exponential(t: Floats, rate: Floats) -> Floats:
    return np.exp(-rate * t)


def damped_wave(t: Floats, rate: Floats, frequency: Floats) -> Floats:
    return np.exp(-rate * t) * np.cos(frequency * t)


def chirp(t: Floats, rate: Floats, frequency: Floats, phase: Any = 0, drift: Any = 0) -> Floats:
    return np.exp(-rate * t) * np.cos(phase + (frequency + drift * t) * t)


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


def width() -> Table:
    rows = []
    for name, ours, rival, theirs in _calls():
        answers = [job() for job in (ours, theirs) if job]
        if theirs and not np.allclose(*answers, rtol=1e-3, atol=1e-12):
            raise SystemExit(f"{name}: {rival} gives another answer")
        mine, *other = best_times(*filter(None, (ours, theirs)), budget=0.1)
        cells = [clock(other[0]), verdict(other[0] / mine, None)[0]] if other else ["", ""]
        rows.append([name, clock(mine), rival, *cells])
    return Table(
        "Fits: every other call",
        "A rival evaluates the model on the fewest nodes of 100, 200, 400, … that agree with `fit` "
        "to 0.1% in the sum of squares, or on the same grid, and calls `scipy.optimize.nnls`. It "
        "checks nothing, and gives no gap or diagnostics, while `fit` proves its optimum to 1e-8: "
        "for a like accuracy see the adaptive nodes. One thread.",
        rows,
        ("Call", "fastest", "Rival", "Its time", "Ratio"),
    )


def _calls() -> Iterator[tuple[str, Job, str, Job | None]]:
    """Each with the name of a rival, and its job."""
    for n, count, points in ((200, 100, 50), (2000, 1000, 500)):
        t = np.geomspace(0.005, 20, n)
        curves = _curves(exponential, t, [(0.1, 100)], True, 1e-3, count)
        for name, *jobs in _options(t, curves[0]):
            yield f"`fit`, {n:,} points, {name}", *jobs
        fit, fits = pmf.fit(decay, t, curves[0]), pmf.fit_many(decay, t, curves)
        new, (nodes, weights) = t.repeat(count // 10), (fit.measure.nodes, fit.measure.weights)
        plain = partial(
            lambda t, x, w: np.exp(-t[:, None] / x) @ w, new, nodes, fit.scale * weights
        )
        yield f"`predict`, {len(new):,} points", partial(fit.predict, new), "NumPy", plain
        on_grid, x = pmf.fit(decay, t, curves[0], grid=n), np.geomspace(0.01, 10, points)
        yield f"`peaks`, {n:,} nodes", on_grid.peaks, "", None
        job = partial(lambda t, v: pmf.fit(decay, t, v).interval(np.log), t, curves[0])
        yield f"`fit` and a first `interval`, {n:,} points", job, "", None
        yield f"`cdf_band`, {points} points", partial(fit.cdf_band, x), "", None
        yield f"`fits[i].residuals`, {n:,} points", lambda fits=fits: fits[1].residuals, "", None
        gappy = np.where(np.eye(count, n, 1, bool), np.nan, curves)[:100]
        job = partial(pmf.fit_many, decay, t, gappy, workers=1)
        yield f"`fit_many`, 100 curves of {n:,} points, each with a gap", job, "", None
        yield f"`Fits.expect`, {count:,} curves", partial(fits.expect, np.log), "", None
        yield f"`Fits.interval`, {count:,} curves", partial(fits.interval, np.log), "", None
    t, box = np.linspace(0, 5, 120), [(0.2, 1.5), (1, 5), (-1, 1), (0, 0.2)]
    for d in (2, 3, 4):
        job = partial(pmf.fit, chirp, t, _curves(chirp, t, box[:d], False, 1e-3, 1)[0], box[:d])
        yield f"`fit`, {d} parameters", job, "", None
        if d < 4:
            band = partial(job().cdf_band, np.linspace(0.3, 1.4, 10))
            yield f"`cdf_band`, 10 points, {d} parameters", band, "", None


def _options(t: Floats, v: Floats) -> Iterator[tuple[str, Job, str, Job]]:
    from scipy.linalg import cholesky, solve_triangular
    from scipy.optimize import nnls

    def ours(v: Any, model: Any = exponential, **options: Any) -> Job:
        return lambda: pmf.fit(model, t, v, (0.1, 100), log=True, scale="fit", **options).objective

    def matrix(count: int) -> Floats:
        return exponential(t[:, None], np.geomspace(0.1, 100, count))

    def by_node(count: int) -> float:
        return _nnls(np.transpose([exponential(t, k) for k in np.geomspace(0.1, 100, count)]), v)

    def correlated(count: int) -> float:
        both = np.column_stack([matrix(count), v])
        white = solve_triangular(cholesky(covariance, lower=True), both, lower=True)
        return _nnls(white[:, :-1], white[:, -1])

    def reweighted(count: int) -> float:
        A, spread = matrix(count), np.ones(len(t))
        for _ in range(4):
            weights, distance = nnls(A / spread[:, None], counts / spread, maxiter=10 * count)
            spread = np.sqrt(np.maximum(A @ weights, 0.1 * counts.min()))
        return distance**2

    def phased(count: int) -> float:
        return _nnls(matrix(count), (echoes * np.exp(-0.5j * np.angle(echoes @ echoes))).real)

    def pinned(count: int) -> float:
        row = 1e3 * (np.linspace(*np.log([0.1, 100]), count) - mean)
        return _nnls(np.vstack([matrix(count), row]), np.append(v, 0.0))

    mean = pmf.fit(exponential, t, v, (0.1, 100), log=True).measure.expect(np.log) - 0.01
    rng, covariance = np.random.default_rng(1), 0.3 ** abs(np.subtract.outer(*[range(len(t))] * 2))
    counts = rng.poisson(2000 * matrix(7)[:, [0, 3]].sum(axis=1))
    echoes = (v + 1e-3j * rng.standard_normal(len(t))) * np.exp(0.7j)
    yield "grid=100", ours(v, grid=100), "nnls, 100 nodes", lambda: _nnls(matrix(100), v)
    for name, job, rival in (
        ("vectorized=False", ours(v, vectorized=False), by_node),
        ("a covariance", ours(v, noise=covariance), correlated),
        ("Poisson noise", ours(counts, noise="poisson"), reweighted),
        ("a phase", ours(echoes), phased),
        ("a known mean", ours(v, moments=[(np.log, mean, mean)]), pinned),
    ):
        least = job()
        count = next(100 << k for k in range(6) if rival(100 << k) < 1.001 * least)
        yield name, job, f"nnls, {count} nodes", partial(rival, count)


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


TABLES = {"fit": adaptive, "fit-many": many, "separable": two_axes, "width-fit": width}
