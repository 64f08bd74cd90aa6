"""`pmf.fit` and `pmf.fit_many`, against SciPy's NNLS on grids."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np

from bench.harness import Job, Rival, Table, first_within, quickest, race
from fastest import pmf
from fastest._types import Floats
from fastest.pmf.models import decay

EQUAL = 1e-8  # The relative excess of the residual sum of squares that `fit` allows itself
REFINING = "refining `nnls`"


def exponential(t: Floats, rate: Floats) -> Floats:
    return np.exp(-rate * t)


def damped_wave(t: Floats, rate: Floats, frequency: Floats) -> Floats:
    return np.exp(-rate * t) * np.cos(frequency * t)


def growth(t: Floats, rate: Floats, capacity: Floats) -> Floats:
    return capacity / (1 + (100 * capacity - 1) * np.exp(-rate * t))


def adaptive() -> Table:
    rows = []
    for n, noise in ((32, 1e-3), (64, 1e-3), (200, 1e-2), (200, 1e-3), (200, 1e-5), (2000, 1e-3)):
        rows += _race(exponential, np.geomspace(0.005, 20, n), [(0.1, 100)], True, noise)
    t = np.linspace(0, 5, 200)
    rows += _race(damped_wave, t, [(0.1, 2), (1, 10)], False, 1e-3)
    rows += _race(growth, t, [(0.5, 5), (0.5, 2)], False, 1e-3)
    return Table(
        "Fits with adaptive nodes",
        "`pmf.fit` of a plain NumPy model with a fitted scale, to data from a distribution with "
        "two peaks. The refining rival calls `scipy.optimize.nnls` on a coarse grid, and then adds "
        "five nodes along each axis around each atom, at a third of the spacing, for the fewest "
        "rounds that reach our residual to 1e-8. The rivals of the options use a grid of 100, 200, "
        "400, … nodes, the first that comes within 0.1%. No rival proves its optimum or checks the "
        "fit, as `fit` does. The error is the relative excess of the sum of squares.",
        [*rows, *_many_rows(), *_option_rows()],
    )


def refining_nnls(
    model: Callable[..., Floats], t: Floats, v: Floats, bounds: Any, log: bool, *tuning: int
) -> float:
    """The residual sum of squares. It is tuned by the nodes on each axis, whether to keep them
    throughout, and the number of rounds."""
    from scipy.optimize import nnls

    (count, keep, rounds), (low, high) = tuning, (np.log if log else np.array)(bounds).T
    step, offsets = (high - low) / (count - 1), _lattice(5, len(bounds)) - 2
    nodes = coarse = low + step * _lattice(count, len(bounds))
    for _ in range(rounds):
        A = model(t[:, None], *(np.exp(nodes) if log else nodes).T)
        weights, distance = nnls(A, v, maxiter=10 * len(nodes))
        step = step / 3
        nodes = (nodes[weights > 0, None] + step * offsets).reshape(-1, len(bounds)).clip(low, high)
        if keep:
            nodes = np.vstack([nodes, coarse])
    return distance**2


@cache
def _lattice(count: int, dimensions: int) -> Floats:
    return np.array(list(product(range(count), repeat=dimensions)), float)


def _tuned(job: Callable[..., Any], error: Callable[[Any], float]) -> Job:
    """The quickest tuning of `refining_nnls` that is accurate enough, or else the most accurate."""
    jobs = [
        first_within((partial(job, count, keep, rounds) for rounds in range(1, 15)), error, EQUAL)
        for count, keep in product((10, 20, 40), (False, True))
    ]
    errors = [error(job()) for job in jobs]
    most = max(EQUAL, min(errors))
    return quickest(*(job for job, own in zip(jobs, errors, strict=True) if own <= most))


def _excess(least: Any, rss: Any) -> float:
    """A rival that fits better would show that `fit` had missed the optimum."""
    excess = np.ravel(rss) / np.ravel(least)[: np.size(rss)] - 1
    return float(np.abs(excess).max()) if excess.min() > -1e-8 else np.inf


def _many_rows() -> Iterator[list[str]]:
    t, bounds = np.geomspace(0.005, 20, 200), [(0.01, 10)]
    curves = _curves(exponential, t, [(0.1, 100)], True, 1e-3, 1000)
    some, A = curves[:20], np.exp(-t[:, None] / np.geomspace(*bounds[0], 100))

    def refining(*tuning: int) -> list[float]:
        return [refining_nnls(decay, t, v, bounds, True, *tuning) for v in some]

    for grid in (None, 100):
        ours = partial(pmf.fit_many, decay, t, curves, bounds, grid=grid, workers=1)
        error, share = partial(_excess, ours().rss), len(some) / len(curves)
        if grid is None:
            rival = Rival(REFINING, partial(_tuned, refining, error), 4, share)
        else:
            rival = Rival("`nnls`", lambda: lambda: [_nnls(A, v) for v in some], 4, share)
        yield from race(
            f"`fit_many`, 1,000 curves of 200 points, {f'{grid} nodes' if grid else 'adaptive'}",
            lambda ours=ours: ours().rss,
            [rival],
            error=error,
            tolerance=1e-3,
        )


def _option_rows() -> Iterator[list[str]]:
    t = np.geomspace(0.005, 20, 200)
    for name, ours, rival in _options(t, _curves(exponential, t, [(0.1, 100)], True, 1e-3, 1)[0]):
        least = ours()

        def error(objective: float, least: float = least) -> float:
            return abs(objective / least - 1)

        jobs = (partial(rival, 100 << k) for k in range(6))
        entry = Rival("`nnls` on a grid", partial(first_within, jobs, error, 1e-3))
        yield from race(f"200 points, {name}", ours, [entry], error=error, tolerance=1e-3)


def _options(t: Floats, v: Floats) -> Iterator[tuple[str, Job, Callable[[int], float]]]:
    from scipy.linalg import cholesky, solve_triangular
    from scipy.optimize import nnls

    def ours(v: Any, model: Any = exponential, **options: Any) -> Job:
        return lambda: pmf.fit(model, t, v, (0.1, 100), log=True, scale="fit", **options).objective

    def matrix(count: int) -> Floats:
        return exponential(t[:, None], np.geomspace(0.1, 100, count))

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

    def pinned(count: int) -> float:
        row = 1e3 * (np.linspace(*np.log([0.1, 100]), count) - mean)
        return _nnls(np.vstack([matrix(count), row]), np.append(v, 0.0))

    mean = pmf.fit(exponential, t, v, (0.1, 100), log=True).measure.expect(np.log) - 0.01
    rng, covariance = np.random.default_rng(1), 0.3 ** abs(np.subtract.outer(*[range(len(t))] * 2))
    counts = rng.poisson(2000 * matrix(7)[:, [0, 3]].sum(axis=1))
    yield "`grid=100`", ours(v, grid=100), lambda count: _nnls(matrix(count), v)
    yield "a covariance", ours(v, noise=covariance), correlated
    yield "Poisson noise", ours(counts, noise="poisson"), reweighted
    yield "a known mean", ours(v, moments=[(np.log, mean, mean)]), pinned


def _race(
    model: Callable[..., Floats], t: Floats, bounds: Any, log: bool, noise: float
) -> list[list[str]]:
    v = _curves(model, t, bounds, log, noise, 1)[0]

    def ours() -> float:
        return pmf.fit(model, t, v, bounds, log=log, scale="fit").rss

    error, refining = partial(_excess, ours()), partial(refining_nnls, model, t, v, bounds, log)
    return race(
        f"{model.__name__.replace('_', ' ')}, {len(t):,} points, noise {noise:g}",
        ours,
        [Rival(REFINING, partial(_tuned, refining, error), 4)],
        error=error,
        tolerance=1e-2,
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


TABLES = {"fit": adaptive}
