"""Smooth densities against DeerLab, and the bootstrap."""

import tracemalloc
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from bench.harness import Job, Rival, Table, best_times, clock, race, verdict
from fastest import pmf
from fastest._types import Floats

COUNT, CURVES = 200, 10
SHARES = np.linspace(0, 1, COUNT)  # Of the way from one bound to the other.
PEAKS = {"one peak": [(0.55, 0.06, 1.0)], "two peaks": [(0.35, 0.045, 0.45), (0.68, 0.05, 0.55)]}


def dipolar(t: Floats, distance: Floats) -> Floats:
    """The kernel that DeerLab is made for, in µs and nm."""
    from scipy.special import fresnel

    phase = 2 * np.pi * 52.04 * t / distance**3
    root = np.sqrt(6 * phase / np.pi)
    sine, cosine = fresnel(root)
    return (cosine * np.cos(phase) + sine * np.sin(phase)) / root


KERNELS: dict[str, tuple[Callable[..., Floats], Floats, tuple[float, float], bool]] = {
    "decay, even t": (pmf.models.decay, np.linspace(0, 5, 200), (0.01, 10), True),
    "decay, log t": (pmf.models.decay, np.geomspace(0.005, 20, 200), (0.01, 10), True),
    "dipolar": (dipolar, np.linspace(0.01, 4, 200), (2, 6), False),
}


def smoothing() -> Table:
    try:
        rows = [_compare(*case) for case in product(KERNELS, PEAKS, (1e-3, 1e-2))]
    except ImportError as missing:
        rows = [[f"skipped: no {missing.name}", *[""] * 7]]
    return Table(
        "Smooth densities",
        '`pmf.fit(..., smoothing="auto")` against DeerLab\'s `snlls` with `reg=True`, on 200 '
        "points and 200 nodes. DeerLab is given the matrix, and spared its uncertainty analysis. "
        "The error is the Wasserstein distance to the truth, as a share of the box, and its mean "
        f"over {CURVES} curves; the target is 1 at most, and the aim 0.8. One thread.",
        rows,
        ("Problem", "fastest", "DeerLab", "Ratio", "Target", "Error", "Its error", "Error ratio"),
    )


def bootstrap() -> Table:
    model, t, bounds, _ = KERNELS["decay, log t"]
    A = model(t[:, None], np.geomspace(*bounds, COUNT))
    v = A @ _truth("two peaks") + 1e-3 * np.random.default_rng(0).standard_normal(len(t))
    rows = []
    for name, grid in (("adaptive", None), ("200 nodes", COUNT)):
        job = partial(pmf.fit(model, t, v, bounds, grid=grid).bootstrap, 1000, rng=0, workers=1)
        fits = job()

        def prepare(fits: pmf.Fits = fits) -> Job:
            from scipy.optimize import nnls

            curves, matrix = [fits[k].v for k in range(100)], np.ascontiguousarray(A)
            return lambda: np.array([nnls(matrix, curve)[1] ** 2 for curve in curves])

        rows += race(
            f"1,000 resamples, {name}",
            lambda job=job: job().rss,
            [Rival("nnls on 200 nodes", prepare, 2, 0.1)],
            error=lambda rss, fits=fits: np.abs(rss / fits.rss[: len(rss)] - 1).max(),
            tolerance=1e-2,
        )
    smooth = pmf.fit(model, t, v, bounds, smoothing="auto")
    (seconds,) = best_times(partial(smooth.bootstrap, 1000, rng=0, workers=1))
    rows.append(["1,000 resamples, smoothed", clock(seconds), *[""] * 5])
    return Table(
        "The bootstrap",
        "`Fit.bootstrap` of a decay of 200 points, against a loop over `scipy.optimize.nnls` whose "
        "matrix and resamples are built beforehand. The error is the greatest relative difference "
        "in the residual sum of squares. One thread.",
        rows,
    )


def growth() -> Table:
    model, t, bounds, _ = KERNELS["decay, log t"]
    rng, nodes, truth = np.random.default_rng(0), np.geomspace(*bounds, COUNT), _truth("two peaks")
    A, delays = model(t[:, None], nodes), np.geomspace(0.01, 20, 30)
    curve = A @ truth + 1e-3 * rng.standard_normal(len(t))
    image = (pmf.models.recovery(delays[:, None], nodes[::-1]) * truth) @ A.T
    image += 3e-3 * rng.standard_normal(image.shape)
    line = partial(pmf.fit, model, t, curve, bounds, smoothing="auto")
    both = pmf.models.separable(pmf.models.recovery, model)
    plane = partial(pmf.fit, both, (delays, t), image, [bounds] * 2, smoothing="auto")
    mean, rows = truth @ np.log(nodes), []
    for name, job in (
        ("200 points, 200 nodes", line),
        ("the same with a known moment", partial(line, moments=[(np.log, mean, mean)])),
        ("200 points, 2,000 nodes", partial(line, grid=2_000)),
        ("30 × 200 points, 40 × 40 nodes", plane),
        ("30 × 200 points, 80 × 80 nodes", partial(plane, grid=80)),
    ):
        assert job().converged
        (seconds,) = best_times(job, budget=0.5)
        tracemalloc.start()
        job()
        rows.append([name, clock(seconds), f"{tracemalloc.get_traced_memory()[1] / 1e6:.1f} MB"])
        tracemalloc.stop()
    method = '`pmf.fit(..., smoothing="auto")` of decays, and of recoveries by decays. One thread.'
    return Table("Smooth densities: growth with size", method, rows, ("Fit", "Time", "Peak memory"))


def _compare(kernel: str, peaks: str, noise: float) -> list[str]:
    import deerlab

    model, t, bounds, log = KERNELS[kernel]
    A, truth = (
        model(t[:, None], (np.geomspace if log else np.linspace)(*bounds, COUNT)),
        _truth(peaks),
    )
    curves = A @ truth + noise * np.random.default_rng(0).standard_normal((CURVES, len(t)))

    def ours(v: Floats) -> Floats:
        fit = pmf.fit(model, t, v, bounds, log=log, grid=COUNT, scale="fit", smoothing="auto")
        return fit.measure.weights

    def theirs(v: Floats) -> Floats:
        return deerlab.snlls(v, A, lbl=np.zeros(COUNT), reg=True, uq=False).lin

    with threadpool_limits(1):  # On a busy machine, BLAS threads slow DeerLab tenfold.
        mine, its = (np.mean([_distance(f(v), truth) for v in curves]) for f in (ours, theirs))
    times = best_times(partial(ours, curves[0]), partial(theirs, curves[0]), budget=0.2)
    errors = [f"{mine:.4f}", f"{its:.4f}", f"{mine / its:.2f}" + " missed" * bool(mine > its)]
    problem = f"{kernel}, {peaks}, noise {noise:.1%}"
    return [problem, *map(clock, times), *verdict(times[1] / times[0], 10), *errors]


def _truth(peaks: str) -> Floats:
    masses: Any = sum(
        mass / width * np.exp(-0.5 * ((SHARES - centre) / width) ** 2)
        for centre, width, mass in PEAKS[peaks]
    )
    return masses / masses.sum()


def _distance(masses: Floats, truth: Floats) -> float:
    return float(np.abs(np.cumsum(masses / masses.sum() - truth)).mean())


TABLES = {"smoothing": smoothing, "smoothing-growth": growth, "bootstrap": bootstrap}
