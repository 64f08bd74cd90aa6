"""Whole images, against a loop of `nnls`."""

import time
import warnings
from functools import cache, partial
from typing import Any

import numpy as np

from bench.harness import Job, Table, best_times, clock
from fastest import pmf
from fastest._types import Floats, Values

TIMES, BOUNDS, NODES, CUT = 0.01 * np.arange(1, 49), (0.01, 2.0), 40, 0.04
VOXELS, NOISE = 20_000, 1 / 200
CPMG = pmf.models.cpmg(t1=1.0)
# The model, the smoothing, DECAES's time in calls of nnls, and the greatest error that is allowed
JOBS: dict[str, tuple[Any, str | None, float, float | None]] = {
    "`decay`, atoms": (pmf.models.decay, None, 0.28, None),
    "`decay`, smoothed": (pmf.models.decay, "auto", 2.3, 0.033),
    "`cpmg`, an angle for each voxel": (CPMG, None, 2.9, 0.034),
    "`cpmg` with its angles, smoothed": (CPMG, "auto", 4.9, 0.035),
}
CORNER = 4.0  # Times a plain curve


def images() -> Table:
    from scipy.optimize import nnls

    nodes, (plain, truth) = np.geomspace(*BOUNDS, NODES), _phantom(perfect=True)
    matrix = pmf.models.decay(TIMES[:, None], nodes)
    weights = np.array([nnls(matrix, curve)[0] for curve in plain])
    optimum = _rms(weights @ (nodes < CUT) / weights.sum(axis=1) - truth)
    rows = []
    for name, (model, smoothing, rival, allowed) in JOBS.items():
        curves, truth = _phantom(perfect=model is not CPMG)
        job = _job(model, curves, smoothing=smoothing)
        error = _rms(job().expect(lambda t2: t2 < CUT) - truth)
        ours, unit = best_times(job, lambda: [nnls(matrix, y) for y in plain[:1000]], budget=0.7)
        calls, allowed = ours / VOXELS / (unit / 1000), allowed or optimum * (1 + 1e-6)
        cells = clock(ours / VOXELS), f"{calls:.3g}", f"{rival:g}", _limit(calls, rival / 2)
        rows.append([name, *cells, f"{error:.4f}", _limit(error, allowed), _two_threads(job, ours)])
    return Table(
        "Images",
        f"The whole call of `fit_many` on a myelin-water phantom of {VOXELS:,} voxels: 48 echoes, "
        f"{NODES} nodes, magnitude noise of 0.5%. Times are for one voxel on one thread, and also "
        "over that of one call of `scipy.optimize.nnls`. DECAES, a program for such images, was "
        "measured apart in that unit. Smoothing is chosen for each voxel. "
        f"The error is the rms error of the fraction below {CUT} s.",
        rows,
        ("Job", "Time", "Over `nnls`", "DECAES", "Target", "Error", "At most", "Two threads"),
    )


def corners() -> Table:
    rng, plain = np.random.default_rng(1), _phantom(perfect=True)[0]
    gappy = plain.copy()
    gappy[np.arange(VOXELS), rng.integers(len(TIMES), size=VOXELS)] = np.nan
    quadrature, phases = rng.normal(0, NOISE, plain.shape), rng.uniform(0, 6, (VOXELS, 1))
    echoes = partial(_job, pmf.models.decay)
    channels = 0.05 * np.arange(256)
    model = pmf.models.reconvolution(channels, np.exp(-(((channels - 1) / 0.12) ** 2)))
    shares = rng.uniform(0.2, 0.8, (VOXELS // 5, 1))
    mean = shares * model(channels, 0.5) + (1 - shares) * model(channels, 2.5)
    counts = rng.poisson(3000 * mean / mean.sum(axis=1, keepdims=True) + 0.2)
    photons = partial(_job, model, counts, channels, (0.1, 10), baseline="fit")
    flat, lifetimes = echoes(plain), photons(nuisance={"shift": 0.0})
    cases = {
        "one NaN": (echoes(gappy), flat),
        "its own `sigma`": (echoes(plain, sigma=NOISE * rng.uniform(1, 2, plain.shape)), flat),
        "Poisson noise": (echoes(rng.poisson(1000 * plain), noise="poisson"), flat),
        "relative noise": (echoes(plain, noise="relative"), flat),
        "a phase": (echoes((plain + 1j * quadrature) * np.exp(1j * phases)), flat),
        "lifetimes, Poisson noise": (photons(noise="poisson", nuisance={"shift": 0.0}), lifetimes),
    }
    others = {
        "lifetimes, Poisson noise and a shift": (photons(noise="poisson"), lifetimes),
        "adaptive nodes": (echoes(plain, grid=None), flat),
    }
    rows = []
    for name, (job, baseline) in (cases | others).items():
        count = len(job())
        ours, base = best_times(job, baseline, budget=0.3)
        target = _limit(ours / base, CORNER) if name in cases else ""
        rows.append(
            [name, clock(ours / count), f"{ours / base:.2g}×", target, _two_threads(job, ours)]
        )
    return Table(
        "Images that are not plain",
        "`fit_many` for one curve, and over the time of a plain one of the same length. The "
        "lifetime image has 256 channels, 3,000 photons a pixel, `reconvolution` and a fitted "
        "background; the others are the phantom above.",
        rows,
        ("Each curve has", "Time", "Over plain", "At most", "Two threads"),
    )


@cache
def _phantom(perfect: bool) -> tuple[Floats, Floats]:
    """Curves of two log-normal pools, and the short pool's share. Voxels share 200 angles."""
    rng = np.random.default_rng(0)
    shares = rng.uniform(0.03, 0.25, VOXELS)
    short, long = rng.uniform(0.012, 0.022, VOXELS), rng.uniform(0.06, 0.1, VOXELS)
    z, weights = np.polynomial.hermite_e.hermegauss(5)
    lifetimes = np.hstack([np.outer(short, np.exp(0.15 * z)), np.outer(long, np.exp(0.12 * z))])
    masses = np.hstack([np.outer(shares, weights), np.outer(1 - shares, weights)]) / weights.sum()
    clean = np.empty((VOXELS, len(TIMES)))
    for part in np.array_split(np.arange(VOXELS), 200):
        angle = 180.0 if perfect else rng.uniform(135, 178)
        echoes = CPMG(TIMES[:, None], lifetimes[part].ravel(), angle=angle)
        clean[part] = np.einsum(
            "tvk,vk->vt", echoes.reshape(len(TIMES), len(part), -1), masses[part]
        )
    noise = rng.normal(0, NOISE, (2, *clean.shape))
    return np.hypot(clean + noise[0], noise[1]), shares


def _job(
    model: Any, curves: Values, t: Floats = TIMES, bounds: Any = BOUNDS, **options: Any
) -> Job:
    def job(workers: int = 1) -> pmf.Fits:
        with warnings.catch_warnings():  # A few of so many curves seem inadequate by chance.
            warnings.simplefilter("ignore", RuntimeWarning)
            settings = {"grid": NODES, "workers": workers, "progress": False} | options
            return pmf.fit_many(model, t, curves, bounds, **settings)

    return job


def _two_threads(job: Any, alone: float) -> str:
    times = []
    while len(times) < 2 or sum(times) < 0.5:
        start = time.perf_counter()
        job(2)
        times.append(time.perf_counter() - start)
    return f"{alone / min(times):.2f}×"


def _limit(value: float, most: float) -> str:
    return f"{most:.3g}" + ("" if value <= most else " missed")


def _rms(errors: Floats) -> float:
    return float(np.sqrt(np.mean(errors**2)))


TABLES = {"images": images, "images-corners": corners}
