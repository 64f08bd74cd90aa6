"""How often confidence bounds hold the truth, beside the bootstrap's intervals."""

import itertools
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np

from bench.harness import Table, best_times
from bench.suites import nuisance
from fastest import pmf
from fastest._run import one_blas_thread
from fastest._types import Floats

BOX = (0.01, 10.0)
_FINE = np.geomspace(*BOX, 1501)
_SPLIT = 0.3


def _density(*peaks: tuple[float, float]) -> pmf.Measure:
    return pmf.Measure(_FINE, sum(np.exp(-((np.log(_FINE / x) / w) ** 2) / 2) for x, w in peaks))


def _blur(t: Floats, x: Floats) -> Floats:
    return np.exp(-2 * np.log(t / x) ** 2)


TRUTHS = {
    "one atom": pmf.Measure([0.2345], [1.0]),
    "two close atoms": pmf.Measure([0.2345, 0.3579], [0.5, 0.5]),
    "atom on a bound": pmf.Measure([0.2345, BOX[1]], [0.7, 0.3]),
    "broad": _density((0.3, 1.0)),
    "two broad peaks": _density((0.07, 0.4), (1.5, 0.4)),
}
# Each with its regressors, and with what is free besides the measure.
KERNELS: dict[str, tuple[Any, Floats, dict[str, Any]]] = {
    "decay": (pmf.models.decay, np.geomspace(0.005, 20, 200), {}),
    "recovery": (pmf.models.recovery, np.geomspace(0.005, 40, 32), {}),
    "Gaussian blur": (_blur, np.geomspace(0.005, 20, 100), {"log": True}),
}
NOISES = (1e-2, 1e-3, 1e-4)
_TRIALS, _RESAMPLED = 200, 15  # For each kernel and noise
CURVES, _NUISANCE_CURVES = 400, 100


def questions(x: Floats) -> Floats:
    """The mean of log x, and the mass below a point."""
    return np.array([np.log(x), x <= _SPLIT])


def coverage() -> Table:
    rows = [_beside_bootstrap(name) for name in TRUTHS]
    count, default = f"{CURVES:,}", "default `bounds`, mass within or beyond them"
    for model, cases in itertools.groupby(default_box().rows, lambda row: row[0]):
        rows.append([f"{model}, {default}", count, _range(row[4] for row in cases), "", ""])
    for noise, points, covered, _ in uneven_noise().rows:
        name = f"default `noise`, true noise {noise}, {points} points"
        rows.append([name, count, _range([covered]), "", ""])
    with patch.object(nuisance, "CURVES", _NUISANCE_CURVES):
        constants = nuisance.nuisance_coverage()
    for name, *shares in constants.rows:
        rows.append([f"{name}, unknown", str(_NUISANCE_CURVES), _range(shares), "", ""])
    return Table(
        "Coverage of 95% bounds",
        "The share of data sets for which the bounds hold the truth, with σ estimated. The "
        "first five rows pool three kernels (decay, recovery and a blur) at noise 0.01, 0.001 and "
        f"0.0001. There the bounds must hold both the mean of log x and the mass below {_SPLIT}, "
        "and an empty set is a miss. The bootstrap's percentile interval is for the mean alone, "
        f"from 100 resamples of the first {_RESAMPLED} data sets in each of the nine cases; the "
        "last column is the median of our width over its. A range is over several truths or "
        "questions. At 95%, the standard error is 1.1% with 400 data sets, and 2.2% with 100.",
        rows,
        ("Case", "Data sets", "Bounds", "Bootstrap", "Width"),
    )


def _range(cells: Iterable[str]) -> str:
    shares = [float(cell.partition("%")[0]) for cell in cells]
    return "–".join(dict.fromkeys(f"{share:.1f}" for share in (min(shares), max(shares)))) + "%"


def default_box(trials: int = CURVES) -> Table:
    models, echoes = pmf.models, 10.0 * np.arange(1, 33)
    delays, frequencies = np.geomspace(10, 3000, 32), np.geomspace(1e-3, 1e-1, 32)
    cases = [
        (models.decay, echoes, (5, 80), 0.5, 0.003),
        (models.decay, echoes, (5, 60), 0.3, 0.005),
        (models.decay, echoes, (60, 2000), 0.9, 0.005),
        (models.decay, echoes, (60, 60), 0.5, 0.005),
        (models.decay, echoes, (30, 120), 0.5, 0.005),
        (models.decay, echoes, (20, 80), 0.5, 0.005),
        (models.recovery, delays, (5, 200), 0.3, 0.003),
        (models.recovery, delays, (200, 20_000), 0.7, 0.003),
        (models.recovery, delays, (80, 400), 0.5, 0.003),
        (models.debye, frequencies, (0.5, 20), 0.5, 0.001),
        (models.debye, frequencies, (20, 2000), 0.7, 0.003),
        (models.debye, frequencies, (10, 40), 0.5, 0.003),
    ]
    rows = []
    for seed, (model, t, nodes, share, noise) in enumerate(cases):
        truth = pmf.Measure(nodes, [share, 1 - share])
        curves = noisy_curves(model, t, truth, noise, trials, seed)
        fits = _fits(model, t, curves)
        held, width = _held(fits, np.log, truth)
        boxed, boxed_width = _held(_fits(model, t, curves, fits[0].bounds), np.log, truth)
        moved = (fits.assumed_range != fits[0].bounds).any(axis=(1, 2)).mean()
        name = f"{share:.0%} at {nodes[0]:g}, {1 - share:.0%} at {nodes[1]:g}"
        box = "{:.3g}–{:.3g}".format(*fits[0].bounds[0])
        shares = _coverage(held), f"{boxed.mean():.1%}", f"{moved:.0%}"
        rows.append([f"`{model}`", box, name, f"{noise:g}", *shares, f"{width / boxed_width:.3g}"])
    return Table(
        "Mass beyond a default box",
        f"95% bounds on the mean of log τ, for {trials} curves of 32 points a case, beside those "
        "with the same box given as `bounds`. A curve leans if its `assumed_range` is wider than "
        "the box. The last column is the ratio of the median widths.",
        rows,
        ("Model", "Box", "Truth", "Noise", "Covered", "In the box", "Lean", "Width"),
    )


def uneven_noise(trials: int = CURVES) -> Table:
    rng, truth, rows = np.random.default_rng(0), TRUTHS["two close atoms"], []
    for t in (np.linspace(0.02, 1.5, 32), np.linspace(0.005, 2, 200)):
        mean = pmf.models.decay(t[:, None], truth.nodes) @ truth.weights
        normal = rng.standard_normal((trials, len(t)))
        for name, curves, right in (
            ("Poisson, 10,000 counts", rng.poisson(1e4 * mean, normal.shape), {"noise": "poisson"}),
            ("2% relative", mean * (1 + 0.02 * normal), {"noise": "relative"}),
            ("even, 0.005", mean + 0.005 * normal, {"noise": np.eye(len(t))}),
        ):
            held, width = _held(_fits(pmf.models.decay, t, curves, (0.02, 5)), questions, truth)
            told = _held(_fits(pmf.models.decay, t, curves, (0.02, 5), **right), questions, truth)
            rows.append([name, str(len(t)), _coverage(held), f"{width / told[1]:.3g}"])
    return Table(
        "Noise that follows the signal",
        f"95% bounds with the default `noise`, for {trials} curves of `decay` a case. They cover "
        f"if they hold both the mean of log τ and the mass below {_SPLIT}. The last column is "
        "their median width for the former, over that when `noise` says what the noise is.",
        rows,
        ("Noise", "Points", "Covered", "Width"),
    )


def least_width(trials: int = CURVES) -> Table:
    (model, t, _), truth, rows = KERNELS["decay"], TRUTHS["two broad peaks"], []
    curves, x = noisy_curves(model, t, truth, 1e-3, trials, 0), np.geomspace(0.03, 3, 9)
    density = np.interp(x, _FINE, truth.weights / np.log(_FINE[1] / _FINE[0]))
    fits, fit = _fits(model, t, curves, BOX), pmf.fit(model, t, curves[0], BOX)
    for width in (None, 0.2, 0.3, 0.4, 0.6):
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            low, high = fits.cdf_band(x, min_width=width)
            held = (low <= truth.cdf(x)) & (truth.cdf(x) <= high)
            if width:
                least, most = fits.density_band(x, min_width=width)
                held &= (least <= density) & (density <= most)
            jobs = (partial(fit.interval, questions, min_width=own) for own in (width, None))
            seconds, plain = best_times(*jobs, budget=0.2)
            widest = np.nanmedian((high - low).max(axis=1))
        covered = _coverage(held.all(axis=1)) if (width or 0) <= 0.4 else ""
        cost = f"{seconds / plain:.2g}×" + " missed" * (seconds > 3 * plain)
        rows.append(
            [str(width), covered, f"{np.isnan(low[:, 0]).mean():.1%}", f"{widest:.2g}", cost]
        )
    return Table(
        "Bounds under a least width",
        f"{trials} curves of `decay` at 200 points, with noise 0.001, from two peaks of width 0.4. "
        "They are covered if both the CDF and the density lie within their 95% bands at all of 9 "
        "points. The cost is that of one `interval` over a plain one, and should be at most 3×.",
        rows,
        ("`min_width`", "Covered", "Rejected", "Widest band of the CDF", "Cost"),
    )


def _fits(model: Any, t: Floats, curves: Any, bounds: Any = None, **options: Any) -> pmf.Fits:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return pmf.fit_many(model, t, curves, bounds, workers=1, progress=False, **options)


def _held(fits: pmf.Fits, g: Callable[..., Any], truth: pmf.Measure) -> tuple[Any, float]:
    """Which curves' bounds hold all the true answers, and the median width of the first."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning), one_blas_thread():
        low, high = np.reshape(fits.interval(g), (2, len(fits), -1))
    held = ((low <= truth.expect(g)) & (truth.expect(g) <= high)).all(axis=1)
    return held, float(np.nanmedian((high - low)[:, 0]))


def _coverage(held: Any) -> str:
    return f"{held.mean():.1%}" + " missed" * bool(held.mean() < 0.95)


def _beside_bootstrap(name: str) -> list[str]:
    truth, strict, resampled, widths = TRUTHS[name], [], [], []
    answers = truth.expect(questions)
    slack = 1e-12  # A true mass of 0 or 1 is met only to rounding.
    for seed, ((model, t, options), noise) in enumerate(
        itertools.product(KERNELS.values(), NOISES)
    ):
        fits = _fits(model, t, noisy_curves(model, t, truth, noise, _TRIALS, seed), BOX, **options)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning), one_blas_thread():
            low, high = fits.interval(questions)
            draws = [
                fits[k].bootstrap(100, rng=k, workers=1, progress=False).expect(np.log)
                for k in range(_RESAMPLED)
            ]
        lower, upper = np.nanquantile(draws, [0.025, 0.975], axis=1)
        strict.append(((low - slack <= answers) & (answers <= high + slack)).all(axis=1))
        resampled.append((lower <= answers[0]) & (answers[0] <= upper))
        widths.append((high - low)[:_RESAMPLED, 0] / (upper - lower))
    shares = f"{np.mean(strict):.1%}", f"{np.mean(resampled):.0%}"
    return [name, f"{np.size(strict):,}", *shares, f"{np.nanmedian(widths):.1f}×"]


def noisy_curves(
    model: Any, t: Floats, truth: pmf.Measure, noise: float, count: int, seed: int
) -> Floats:
    clean = model(t[:, None], truth.nodes) @ truth.weights
    rng, shape = np.random.default_rng(seed), (count, len(t))
    curves = clean + noise * rng.standard_normal(shape)
    return curves + 1j * noise * rng.standard_normal(shape) if np.iscomplexobj(clean) else curves


TABLES = {
    "coverage": coverage,
    "default-box": default_box,
    "uneven-noise": uneven_noise,
    "min-width": least_width,
}
