"""How often the diagnostics speak, and how often bounds hold, under the noise of real data."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from bench.harness import Table
from fastest import pmf
from fastest._types import Bools, Floats

CURVES = 400
BOUNDS, LIFETIMES, MASSES = (5.0, 2000.0), np.array([20.0, 80.0]), np.array([0.3, 0.7])
LOG_MEAN, SLOW = float(MASSES @ np.log(LIFETIMES)), 300.0
QUIET = 0.003

Noisy = Callable[[Floats, np.random.Generator], Floats]


def even(mean: Floats, rng: np.random.Generator) -> Floats:
    return rng.normal(mean, QUIET)


def counts(mean: Floats, rng: np.random.Generator) -> Floats:
    return rng.poisson(2e4 * mean) / 2e4


def relative(mean: Floats, rng: np.random.Generator) -> Floats:
    return rng.normal(mean, 0.02 * mean)


def power(mean: Floats, rng: np.random.Generator) -> Floats:
    return rng.normal(mean, 0.01 * mean**0.75)


def magnitudes(mean: Floats, rng: np.random.Generator) -> Floats:
    return np.hypot(rng.normal(mean, 0.02), rng.normal(0, 0.02, mean.shape))


def diagnostics() -> Table:
    rows = []
    for count in (32, 200):
        t, mean = _truth(count, 320)
        for name, noisy in (("even", even), ("Poisson", counts), ("2% relative", relative)):
            rows.append(_signs(f"{name} noise", t, noisy(mean, np.random.default_rng(0))))
        for spikes, size in ((1, 100), (3, 100), (3, 20)):
            curves, marks = _spiked(mean, spikes, size)
            for robust in (False, True):
                name = f"{spikes} of {size} σ" + ", robust" * robust
                rows.append(_signs(name, t, curves, marks, robust=robust))
    t = 10.0 * np.arange(1, 49)
    echoes = pmf.models.cpmg(1000.0)(t[:, None], LIFETIMES, angle=150) @ MASSES
    for sigma in (0.001, 0.002, 0.005):
        curves = np.random.default_rng(0).normal(echoes, sigma, (CURVES, len(t)))
        rows.append(_signs(f"refocused by 150°, noise {sigma:.1%}", t, curves))
    return Table(
        "Diagnostics",
        f"Shares of {CURVES} decays with two lifetimes, fitted with the default noise on 60 nodes. "
        "Outliers have either sign, and lie anywhere but in the first two points. They are found "
        "if `fit.outliers` marks them all and nothing else.",
        rows,
        ("Data", "Points", "Inadequate", "Note on uneven noise", "Outliers found"),
    )


def coverage() -> Table:
    t, mean = _truth(64, 320)
    long, tails = _truth(200, 1500)
    rng = np.random.default_rng(0)
    spiked, floors = _spiked(mean, 3, 100)[0], magnitudes(tails, rng)
    cases: list[tuple[str, Floats, Floats, dict[str, Any]]] = [
        ("even noise", t, even(mean, rng), {"robust": True}),
        ("3 outliers of 100 σ", t, spiked, {"robust": True}),
        ("sd ∝ mean^0.75", t, power(mean, rng), {"noise": "power"}),
        ("magnitudes", long, floors, {}),
        ("magnitudes", long, floors, {"noise": "rician", "sigma": 0.02}),
        ("magnitudes", long, floors, {"noise": "rician"}),
    ]
    rows = []
    for name, times, curves, options in cases:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            fits = pmf.fit_many(pmf.models.decay, times, curves, BOUNDS, **options)
            low, high = fits.interval(lambda tau: np.array([np.log(tau), tau > SLOW]))
        covered = (low[:, 0] <= LOG_MEAN) & (high[:, 0] >= LOG_MEAN)
        shares = _percent(fits.converged), _percent(covered), _percent(low[:, 1] > 1e-6)
        slow = fits.expect(lambda tau: tau > SLOW).mean()
        given = ", ".join(f"`{key}={value!r}`" for key, value in options.items()) or "none"
        rows.append([name, given, *shares, f"{slow:.4f}"])
    return Table(
        "Bounds under outliers, power noise and Rician noise",
        f"Shares of {CURVES} decays with lifetimes of 20 and 80. The 95% bounds are those on the "
        f"mean logarithm; NaN counts as a miss. Slow mass is that above {SLOW:g}, where there is "
        "none. The magnitudes have noise of 2% in each part, and a long tail.",
        rows,
        ("Data", "Options", "Converged", "Covered", "Bounds claim slow mass", "Fitted slow mass"),
    )


def bootstrap() -> Table:
    rows = []
    for count in (32, 100):
        t, mean = _truth(count, 320)
        for name, noisy in (("even", even), ("Poisson", counts), ("2% relative", relative)):
            rng = np.random.default_rng(0)
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                fits = pmf.fit_many(pmf.models.decay, t, noisy(mean, rng), (10, 640), grid=40)
            spreads = np.array([f.bootstrap(100, rng=rng).expect(np.log).std() for f in fits])
            found = fits.expect(np.log)
            ratio = np.sqrt(np.mean(spreads**2)) / found.std()
            covered = np.abs(found - LOG_MEAN) <= 2 * spreads
            rows.append([f"{name} noise", str(count), f"{ratio:.2f}", _percent(covered)])
    return Table(
        "The bootstrap under noise that was not declared",
        f"The mean logarithm of {CURVES} decays, each with 100 resamples. The ratio is that of the "
        "resamples' standard deviation to the true one. The bootstrap has no guarantee.",
        rows,
        ("Data", "Points", "Ratio", "Truth within 2 sd"),
    )


def structured() -> Table:
    model = pmf.models.sinko_streifer([0, 0.1, 0.2], [0, 5, 0], max_size=1)
    t = np.reshape(np.meshgrid(np.linspace(0.01, 0.99, 50), np.linspace(0.05, 0.5, 10)), (2, -1))
    rates = np.linspace(1, 8, 1001)
    masses = np.exp(-2 * (rates - [[3.3], [5.7]]) ** 2).sum(axis=0)
    mean = np.tile(model(t[..., None], rates) @ masses / masses.sum(), (12, 1))
    curves = np.random.default_rng(0).normal(mean, 0.1 * mean)
    fits = pmf.fit_many(model, t, curves, (1, 8), noise="relative")
    sigma = f"{fits.sigma.mean():.4f}", f"{fits.sigma.std():.4f}"
    return Table(
        "Noise of size-structured data",
        "12 data sets of `sinko_streifer` on 50 sizes × 10 times, with rates from two normal "
        "groups and 10% relative noise, fitted with adaptive nodes.",
        [[_percent(mean == 0), _percent(fits.converged), *sigma]],
        ("Structural zeros", "Converged", "Mean σ", "Its sd"),
    )


def _truth(count: int, end: float) -> tuple[Floats, Floats]:
    """The times, and the mean in a row for each curve."""
    t = np.linspace(end / count, end, count)
    return t, np.tile(np.exp(-t[:, None] / LIFETIMES) @ MASSES, (CURVES, 1))


def _spiked(mean: Floats, count: int, size: float) -> tuple[Floats, Bools]:
    rng, marks = np.random.default_rng(0), np.zeros(mean.shape, bool)
    marks[:, 2 : 2 + count] = True
    marks[:, 2:] = rng.permuted(marks[:, 2:], axis=1)
    return even(mean, rng) + size * QUIET * marks * rng.choice([-1, 1], mean.shape), marks


def _signs(
    name: str, t: Floats, curves: Floats, marks: Bools | None = None, robust: bool = False
) -> list[str]:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        fits = pmf.fit_many(pmf.models.decay, t, curves, BOUNDS, grid=60, robust=robust)
    noted = np.array([any("noise grows" in note for note in fit.notes) for fit in fits])
    found = "" if marks is None else _percent((fits.outliers == marks).all(axis=1))
    return [name, str(len(t)), _percent(~fits.adequate), _percent(noted), found]


def _percent(holds: Any) -> str:
    return f"{np.mean(holds):.1%}"


TABLES = {
    "diagnostics": diagnostics,
    "noise-coverage": coverage,
    "noise-bootstrap": bootstrap,
    "noise-structured": structured,
}
