"""Nuisance parameters and global fits."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import fresnel

from bench.harness import Job, Rival, Table, best_times, clock, race, ready
from fastest import pmf
from fastest._types import Floats

CURVES = 400
CHANNELS = 0.025 * np.arange(1024)
PHOTONS = pmf.models.reconvolution(CHANNELS, np.exp(-(((CHANNELS - 2) / 0.15) ** 2)))
LIFETIMES, RATES, WEIGHTS = np.array([1.0, 3.9]), np.array([0.55, 1.3]), np.array([0.4, 0.6])


def growth(t: Floats, rate: Floats, *, capacity: float) -> Floats:
    return capacity / (1 + (capacity / 2 - 1) * np.exp(-rate * t))


def _growth_job(seed: int, end: float = 12.0, points: int = 60) -> Callable[..., pmf.Fit]:
    t = np.linspace(0, end, points)
    v = growth(t[:, None], RATES, capacity=80) @ WEIGHTS
    v += np.random.default_rng(seed).normal(0, 0.5, points)
    return partial(pmf.fit, growth, t, v, (0.1, 3), nuisance={"capacity": (30, 150)})


def _photon_job(seed: int, step: int = 1) -> Callable[..., pmf.Fit]:
    t = CHANNELS[40::step]
    counts = np.random.default_rng(seed).poisson(
        3 + 1e4 * PHOTONS(t[:, None], LIFETIMES, shift=0.1) @ WEIGHTS
    )
    options = {"noise": "poisson", "baseline": "fit", "nuisance": {"shift": (-0.25, 0.25)}}
    return partial(pmf.fit, PHOTONS, t, counts, (0.3, 15), **options)


def _sets(seed: int, count: int, nuisance: bool = False) -> list[pmf.Data]:
    """Decays over three windows of time, in turn, with unlike scales and noise."""
    rng, sets = np.random.default_rng(seed), []
    for k in range(count):
        t, scale = np.linspace(0, 4 * 3 ** (k % 3), 60), 10.0 ** (k % 3)
        v = _damped(t[:, None], LIFETIMES, offset=0.1 * nuisance) @ WEIGHTS
        v = scale * (v + rng.normal(0, 0.002 * (1 + k % 3), 60))
        offset = {"offset": (-0.5, 0.5) if nuisance else 0.0}
        sets.append(pmf.Data(_damped, t, v, scale="fit", nuisance=offset))
    return sets


def _damped(t: Floats, tau: Floats, *, offset: float) -> Floats:
    return np.exp(-t / tau) + offset


def nuisance() -> Table:
    warnings.simplefilter("ignore", RuntimeWarning)
    model = pmf.models.ode(_logistic_slope, [2.0])
    t, v = _growth_job(1).args[1:3]
    jobs = {
        "Logistic capacity, 60 points": _growth_job(1),
        "The same, 5,000 points": _growth_job(1, points=5000),
        "The same as an ODE, 60 points": partial(
            pmf.fit, model, t, v, (0.1, 3), nuisance={"capacity": (30, 150)}
        ),
        "Shift of a response, Poisson, 984 channels": _photon_job(0),
    }
    rows = [row for name, job in jobs.items() for row in _against_scipy(name, job)]
    return Table(
        "Nuisance parameters and global fits",
        "`minimize_scalar` is Brent's bounded method around our own `fit`, which finds the nearest "
        "minimum only; we also scan the whole range. The error is the loss of log-likelihood. The "
        "two dipolar traces are made up like DeerLab's examples, and each has a free scale, "
        "background rate, zero time and modulation depth, in DeerLab's default ranges. Both fit "
        "100 distances with an automatic weight; the error is that of the mean distance, in nm.",
        [*rows, *_against_deerlab()],
    )


def _logistic_slope(t: float, y: Floats, rate: float, *, capacity: float) -> tuple[float]:
    return (rate * y[0] * (1 - y[0] / capacity),)


def _against_scipy(problem: str, job: partial[pmf.Fit]) -> list[list[str]]:
    ((name, ends),), best = job.keywords["nuisance"].items(), job()

    def brent() -> float:
        def loss(value: float) -> float:
            fit = job(nuisance={name: value})
            return -fit.loglik if "noise" in job.keywords else fit.objective

        options = {"xatol": 1e-5 * np.ptp(ends)}
        return minimize_scalar(loss, bounds=ends, method="bounded", options=options).x

    return race(
        problem,
        job,
        [Rival("`minimize_scalar`", ready(brent), 3)],
        error=lambda value: abs(job(nuisance={name: value}).loglik - best.loglik),
        our_error=lambda fit: abs(fit.loglik - best.loglik),
        tolerance=1e-2,
    )


def _dipolar(t: Floats, r: Floats, *, rate: float, zero: float, depth: float) -> Floats:
    """The kernel comes from a table of Fresnel integrals, good to 1e-6."""
    time = np.abs(t - zero)
    place = time * (2 * np.pi * 52.04 / _STEP / r**3)
    cell = place.astype(np.intp)
    kernel = _KERNEL[cell] + (place - cell) * _SLOPES[cell]
    return np.exp(-rate * time) * (1 - depth + depth * kernel)


def _kernel_table(phase: Floats) -> Floats:
    z = np.sqrt(6 * phase / np.pi) + 1e-30
    sine, cosine = fresnel(z)
    return (cosine * np.cos(phase) + sine * np.sin(phase)) / z


_STEP = 2e-3
_KERNEL = _kernel_table(_STEP * np.arange(130_000))
_SLOPES = np.diff(_KERNEL)


def _against_deerlab() -> list[list[str]]:
    rng, r = np.random.default_rng(0), np.linspace(2, 6, 400)
    weights = np.exp(-(((r - 4.2) / 0.25) ** 2) / 2)
    traces = []
    for zero, end, depth, sigma in (0.3, 2.3, 0.18, 0.005), (0.5, 5.5, 0.2, 0.0023):
        t = np.arange(zero - 0.2, end, 0.008)
        v = _dipolar(t[:, None], r, rate=0.03, zero=zero, depth=depth) @ weights / weights.sum()
        traces.append((t, v + rng.normal(0, sigma, len(t)), zero, end - zero))

    def ours() -> float:
        sets = [
            pmf.Data(
                _dipolar,
                t,
                v,
                scale="fit",
                nuisance={"rate": (0, 5), "zero": (zero - 0.048, zero + 0.048), "depth": (0, 1)},
            )
            for t, v, zero, _ in traces
        ]
        return pmf.fit_global(sets, (2, 6), grid=100, smoothing="auto").measure.mean()

    def deerlab() -> Job:
        import deerlab as dl

        def job() -> float:
            r = np.linspace(2, 6, 100)
            models = [
                dl.dipolarmodel(t, r, experiment=dl.ex_4pdeer(zero, rest, pathways=[1]))
                for t, _, zero, rest in traces
            ]
            found = dl.fit(dl.link(dl.merge(*models), P=["P_1", "P_2"]), [one[1] for one in traces])
            return np.trapezoid(found.P * r, r) / np.trapezoid(found.P, r)

        return job

    rival = Rival("DeerLab", deerlab, 20)
    return race(
        "Two dipolar traces", ours, [rival], error=lambda mean: abs(mean - 4.2), tolerance=0.03
    )


def sets() -> Table:
    warnings.simplefilter("ignore", RuntimeWarning)
    rows = []
    for count in (3, 10, 30, 100):
        jobs = [
            partial(pmf.fit_global, _sets(0, count, own), (0.3, 15), log=True)
            for own in (False, True)
        ]
        times = best_times(*jobs, budget=0.5)
        rows.append(
            [str(count), *(clock(x) for seconds in times for x in (seconds, seconds / count))]
        )
    return Table(
        "Many data sets",
        "Decays of 60 points, each with its own scale and noise, and with adaptive nodes.",
        rows,
        ("Sets", "Time", "For each set", "With a nuisance parameter each", "For each set"),
    )


def nuisance_coverage() -> Table:
    warnings.simplefilter("ignore", RuntimeWarning)
    rows = []
    for name, mean, truth, fits in _cases():
        ends = np.array([_ends(fit, *truth) for fit in fits]).T
        truths = np.array([mean, 0.4, truth[1]])[:, None]
        shares = ((ends[0] <= truths) & (truths <= ends[1])).mean(axis=1)
        rows.append([name, *(f"{share:.1%}" for share in shares)])
    return Table(
        "Coverage with nuisance parameters",
        f"The share of {CURVES} data sets for which 95% bounds hold the truth. The logistic "
        "curve stops just short of its plateau. The three sets have unlike windows of time, scales "
        "and noise; the parameter there is the second set's scale.",
        rows,
        ("Unknown", "Mean", "Mass of the lower atom", "The parameter itself"),
    )


def _cases() -> Iterator[tuple[str, float, tuple[str, float, float], Iterator[pmf.Fit]]]:
    seeds, rate, lifetime = range(CURVES), WEIGHTS @ RATES, WEIGHTS @ LIFETIMES
    yield "Logistic capacity", rate, ("capacity", 80, 0.9), (_growth_job(k)() for k in seeds)
    yield "Shift of a response", lifetime, ("shift", 0.1, 2), (_photon_job(k, 4)() for k in seeds)
    fits = (pmf.fit_global(_sets(k, 3), (0.3, 15), log=True) for k in seeds)
    yield "Scales of three sets", lifetime, ("scale", 10, 2), fits


def _ends(fit: pmf.Fit, name: str, value: float, cut: float) -> list[tuple[float, float]]:
    own = fit.parts[min(1, len(fit.parts) - 1)].interval(name)
    return [*zip(*fit.interval(lambda x: (x, x < cut)), strict=True), own]


TABLES = {"nuisance": nuisance, "sets": sets, "nuisance-coverage": nuisance_coverage}
