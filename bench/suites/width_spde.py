"""The other calls of `spde` against plain NumPy and SciPy, on a small and a large input."""

import tracemalloc
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from bench.harness import Job, Table, best_times, clock, verdict
from fastest import spde

Case = tuple[str, Job, Job]
NORM = np.sqrt(2 / np.pi)


def _bump(x: np.ndarray) -> np.ndarray:
    return x**2 * (np.pi - x)


def _models(modes: int) -> Iterator[Case]:
    k = np.arange(1.0, modes + 1)

    def by_gauss_legendre() -> np.ndarray:
        points, weights = np.polynomial.legendre.leggauss(12)
        edges = np.arange(modes + 8)[:, None]
        x = ((edges + (points + 1) / 2) * np.pi / edges.size).ravel()
        values = _bump(x) * np.tile(weights, edges.size) * (NORM * np.pi / edges.size / 2)
        return np.sin(np.outer(k, x)) @ values

    yield f"heat({modes:,}, u0=function)", lambda: spde.heat(modes, u0=_bump).u0, by_gauss_legendre


def _paths(modes: int, times: int) -> Iterator[Case]:
    size, x = f"{modes:,} × {times:,}", np.linspace(0, np.pi, modes + 2)
    paths = spde.simulate(spde.Model(np.ones(modes), sigma=0.1), 1, dt=1 / (times - 1), rng=0)
    t, u, field, basis = paths.t, paths.u, paths.field(x), np.outer(np.arange(1, modes + 1), x)

    def logs(u: np.ndarray) -> np.ndarray:
        sizes = np.abs(u, dtype=float)
        assert not ((u > 0).any(axis=1) & (u < 0).any(axis=1)).any()
        sizes[sizes < np.finfo(u.dtype).tiny] = 0
        return np.log(sizes, out=sizes)

    def by_transform() -> np.ndarray:
        from scipy.fft import dst

        found = dst(field[:, 1:-1], 1) * (NORM * x[1] / 2)
        floor = np.abs(field).max(axis=1, keepdims=True) * 4e-11
        found[np.logical_or.accumulate(np.abs(found) < floor)] = 0
        return logs(found.T)

    columns = np.asfortranarray(u, np.float32)
    yield f"Paths, {size}", lambda: spde.Paths(t, u).log_abs, lambda: logs(u)
    yield (
        f"Paths, float32 columns, {size}",
        lambda: spde.Paths(t, columns).log_abs,
        lambda: logs(columns),
    )
    yield f"Paths.u, {size}", lambda: paths.u, lambda: np.exp(paths.log_abs) * paths.sign[:, None]
    yield (
        f"Paths.field, {size}",
        lambda: paths.field(x),
        lambda: np.exp(paths.log_abs).T @ (NORM * np.sin(basis)),
    )
    yield (
        f"Paths.from_field, {size}",
        lambda: spde.Paths.from_field(t, x, field).log_abs,
        by_transform,
    )


def _estimates(modes: int, times: int) -> Iterator[Case]:
    model, rng = spde.Model(np.linspace(1, 50, modes), sigma=None), np.random.default_rng(0)
    whole = spde.simulate(spde.Model(model.mu), 1, dt=1 / (times - 1), rng=0)
    paths = spde.Paths(whole.t, np.where(rng.random(whole.u.shape) < 0.1, np.nan, whole.u))

    def by_increments() -> float:
        mode, time = np.nonzero(np.isfinite(paths.log_abs))
        same = mode[1:] == mode[:-1]
        y, step = np.diff(paths.log_abs[mode, time])[same], np.diff(paths.t[time])[same]
        mu = model.mu[mode[1:][same]]
        a, b, p = mu**2 @ step, mu @ step, mu @ y
        r, g = (y - p / a * mu * step) ** 2 @ (1 / step), step.sum() - b**2 / a
        return -(p + b * r / (y.size + np.sqrt(y.size**2 + g * r))) / a

    label = f"estimate, unknown σ, 10% gaps, {modes:,} × {times:,}"
    yield label, lambda: spde.estimate(model, paths, workers=1).mle, by_increments


def _studies(replicates: int) -> Iterator[Case]:
    from scipy.special import ndtr, ndtri

    study = spde.study(spde.heat(4), 0.3, replicates=replicates, modes=[2, 4], rng=0)
    mle, sd = study.mle, study.stderr[0]

    def by_closed_forms() -> np.ndarray:
        """The posterior under a flat prior is a truncated normal."""
        mass = ndtr(mle / sd)
        mean = mle + sd * np.exp(-((mle / sd) ** 2) / 2) / (np.sqrt(2 * np.pi) * mass)
        low, high = (mle - sd * ndtri(tail * mass) for tail in (0.975, 0.025))
        hits = (np.abs(mle - 0.3) < 1.96 * sd), (low < 0.3) & (high > 0.3)
        powers = [
            np.mean(z, axis=0)
            for e in (mle - 0.3, mean - 0.3)
            for z in (e, e * e, e * e * e, (e * e) ** 2)
        ]
        return np.r_[powers[4], np.mean(hits, axis=1)[1]]

    def ours() -> np.ndarray:
        summary = study.summary()
        return np.r_[summary.bayes_bias, summary.bayes_coverage]

    yield f"Study.summary, {replicates:,} × 2", ours, by_closed_forms


def _peak(job: Job) -> str:
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{peak / 1e6:,.2f} MB"


def _row(label: str, ours: Job, theirs: Job) -> list[str]:
    np.testing.assert_allclose(ours(), theirs(), rtol=1e-7, atol=1e-9, err_msg=label)
    mine, plain = best_times(ours, theirs, budget=0.1)
    return [
        label,
        clock(mine),
        clock(plain),
        verdict(plain / mine, None)[0],
        *map(_peak, (ours, theirs)),
    ]


def width() -> Table:
    groups: dict[Callable[..., Iterator[Case]], list[Any]] = {
        _models: [(20,), (1000,)],
        _paths: [(15, 200), (255, 8000)],
        _estimates: [(10, 200), (200, 10_000)],
        _studies: [(10_000,), (1_000_000,)],
    }
    rows = [
        _row(*case) for cases, sizes in groups.items() for size in sizes for case in cases(*size)
    ]
    method = (
        "Against plain NumPy and SciPy, whose answers agree to 1e-7. They leave out most of our "
        "checks, such as the search for noise in a field and the test of the increments' spread."
    )
    header = "Call", "fastest", "NumPy", "Ratio", "Peak memory", "NumPy's"
    return Table("Other calls of `spde`", method, rows, header)


TABLES = {"width-spde": width}
