"""Strict bounds: their speed against Clarabel, and their coverage beside the bootstrap's."""

import itertools
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import Any

import numpy as np

from bench.harness import Job, Rival, Table, best_times, clock, race
from fastest import pmf
from fastest._run import one_blas_thread, thread_count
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


def questions(x: Floats) -> Floats:
    """The mean of log x, and the mass below a point."""
    return np.array([np.log(x), x <= _SPLIT])


def speed() -> Table:
    rows = []
    for n, noise, scale in ((200, 1e-2, 1), (200, 1e-3, "fit"), (2000, 1e-4, 1)):
        t = np.geomspace(0.005, 20, n)
        v = _curves(pmf.models.decay, t, TRUTHS["two broad peaks"], noise, 1, 0)[0]
        fit = pmf.fit(pmf.models.decay, t, v, BOX, scale=scale)
        name = f"{n:,} points, noise {noise:g}, scale {scale}"
        x = np.geomspace(*BOX, 52)[1:-1]
        rows += _race(f"log mean, {name}", fit, partial(fit.interval, np.log), [np.log], [])
        steps = [partial(np.greater_equal, point) for point in x]
        rows += _race(f"50-point band, {name}", fit, partial(fit.cdf_band, x), steps, x)
    return Table(
        "Strict bounds",
        "The whole call of `Fit.interval` or `Fit.cdf_band` for `decay`, over the continuous box. "
        "Clarabel gets the compressed problem ready made, with both sides of its jump added: on "
        "the same 1,025 nodes that ours starts from, and on the coarsest of 100, 200, 400, … that "
        "agrees to 0.1% of the widest interval. The error is that share. One thread.",
        rows,
    )


def first_call() -> Table:
    t, x = np.geomspace(0.005, 20, 200), np.geomspace(*BOX, 50)
    rows = []
    for noise in (1e-2, 1e-3, 1e-5):
        v = _curves(pmf.models.decay, t, TRUTHS["two broad peaks"], noise, 1, 0)[0]
        seconds = best_times(lambda v=v: pmf.fit(pmf.models.decay, t, v, BOX).cdf_band(x))[0]
        rows.append([f"{noise:g}", clock(seconds), "100 ms" + " missed" * (seconds > 0.1)])
    return Table(
        "A band from scratch",
        "`pmf.fit` of `decay` to 200 points, and then `cdf_band` at 50. One thread.",
        rows,
        ("Noise", "Time", "Target"),
    )


def coverage(trials: int = 2000, resampled: int = 100, resamples: int = 100) -> Table:
    cases = list(itertools.product(KERNELS, TRUTHS, NOISES))
    study = partial(_study, trials=trials, resampled=resampled, resamples=resamples)
    with ProcessPoolExecutor(thread_count(None), get_context("spawn")) as pool:
        rows = list(pool.map(study, cases, range(len(cases))))
    error = (0.05 * 0.95 / trials) ** 0.5
    return Table(
        "Coverage of 95% bounds",
        f"{trials:,} trials a case (standard error {error:.1%}), with σ estimated. `decay` has 200 "
        "points and a free scale, `recovery` 32 points and also a free baseline, and the blur 100 "
        f"points. The questions are the mean of log x and the mass below {_SPLIT}. Strict bounds "
        "cover if they hold both answers, and an empty set is a miss. The bootstrap's percentile "
        f"intervals, from {resamples} resamples in each of the first {resampled} trials, are "
        "judged on each question apart. Widths are means; pairs follow the questions' order.",
        rows,
        ("Kernel", "Truth", "Noise", "Strict", "Empty", "Widths", "Bootstrap", "Its widths"),
    )


def default_box(trials: int = 400) -> Table:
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
        curves = _curves(model, t, truth, noise, trials, seed)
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


def uneven_noise(trials: int = 400) -> Table:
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


def least_width(trials: int = 400) -> Table:
    (model, t, _), truth, rows = KERNELS["decay"], TRUTHS["two broad peaks"], []
    curves, x = _curves(model, t, truth, 1e-3, trials, 0), np.geomspace(0.03, 3, 9)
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


def _study(
    case: tuple[str, str, float], seed: int, trials: int, resampled: int, resamples: int
) -> list[str]:
    (model, t, options), truth = KERNELS[case[0]], TRUTHS[case[1]]
    curves, answers = _curves(model, t, truth, case[2], trials, seed), truth.expect(questions)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning), one_blas_thread():
        fits = pmf.fit_many(model, t, curves, BOX, workers=1, progress=False, **options)
        low, high = fits.interval(questions)
        draws = [
            fits[k].bootstrap(resamples, rng=k, workers=1, progress=False).expect(questions)
            for k in range(resampled)
        ]
    lower, upper = np.nanquantile(draws, [0.025, 0.975], axis=1)
    slack = 1e-12  # A true mass of 0 or 1 is met only to rounding.
    strict = ((low - slack <= answers) & (answers <= high + slack)).all(axis=1).mean()
    missed = strict < 0.95 - 2.5 * (0.05 * 0.95 / trials) ** 0.5
    held = ((lower - slack <= answers) & (answers <= upper + slack)).mean(axis=0)
    return [
        *case[:2],
        f"{case[2]:g}",
        f"{strict:.1%}" + " missed" * bool(missed),
        f"{np.isnan(low[:, 0]).mean():.1%}",
        ", ".join(f"{width:.2g}" for width in np.nanmean(high - low, axis=0)),
        ", ".join(f"{share:.0%}" for share in held),
        ", ".join(f"{width:.2g}" for width in (upper - lower).mean(axis=0)),
    ]


def _curves(
    model: Any, t: Floats, truth: pmf.Measure, noise: float, count: int, seed: int
) -> Floats:
    clean = model(t[:, None], truth.nodes) @ truth.weights
    rng, shape = np.random.default_rng(seed), (count, len(t))
    curves = clean + noise * rng.standard_normal(shape)
    return curves + 1j * noise * rng.standard_normal(shape) if np.iscomplexobj(clean) else curves


def _race(
    name: str, fit: pmf.Fit, ours: Job, functions: list[Callable[..., Any]], jumps: Any
) -> list[list[str]]:
    exact = np.reshape(ours(), (2, -1))
    some = slice(len(functions) // 20, None, 10)

    def error(ends: Any) -> float:
        return np.abs(ends - exact[:, some]).max() / np.ptp(exact, axis=0).max()

    def prepare(counts: list[int]) -> Job:
        for count in counts:
            sides = [[x, np.nextafter(x, np.inf)] for x in jumps[some]] or [[]]
            grids = [np.append(np.geomspace(*BOX, count), pair) for pair in sides]
            job = _clarabel(fit, functions[some], grids)
            if len(counts) == 1 or error(job()) <= 1e-3:
                break
        return job

    share, ladder = len(functions[some]) / len(functions), [100 << k for k in range(6)]
    return race(
        name,
        ours,
        [
            Rival("Clarabel, same nodes", partial(prepare, [1025]), 5, share),
            Rival("Clarabel, fewest nodes", partial(prepare, ladder), 2, share),
        ],
        error=error,
        tolerance=2e-3,
        our_error=lambda ends: error(np.reshape(ends, (2, -1))[:, some]),
    )


def _clarabel(fit: pmf.Fit, functions: list[Callable[..., Any]], grids: list[Floats]) -> Job:
    """Minimise ±g·p over p ≥ 0, Σp = 1 and ‖Bp − u·centre‖ ≤ u·radius; u is 1, or 1/scale."""
    import clarabel
    from scipy import sparse

    evidence, free = fit._evidence, not fit._evidence.space.least_squares.simplex
    (centre,), (radius,), (rank,), _ = evidence.balls(0.95)
    settings, problems = clarabel.DefaultSettings(), []
    settings.verbose, settings.max_threads = False, 1
    settings.iterative_refinement_enable = False  # Twice as fast here, and as accurate.
    settings.tol_gap_abs = settings.tol_gap_rel = 1e-6
    for g, nodes in zip(functions, grids, strict=True):
        count, size = len(nodes), len(nodes) + free
        cone = np.vstack(
            [np.zeros(count), evidence.space.evaluated(nodes[:, None], rank).T / radius]
        )
        apex = np.append(1.0, centre[:rank] / radius)
        top = np.append(np.ones(count), np.zeros(int(free)))
        cone = np.column_stack([cone, -apex]) if free else cone
        A = sparse.vstack([top[None], -sparse.eye(size), cone], format="csc")
        b = np.concatenate([[1.0], np.zeros(size), apex * (not free)])
        cones = [
            clarabel.ZeroConeT(1),
            clarabel.NonnegativeConeT(size),
            clarabel.SecondOrderConeT(rank + 1),
        ]
        costs = np.append(g(nodes), np.zeros(int(free)))
        problems.append((sparse.csc_matrix((size, size)), costs, sparse.csc_matrix(A), b, cones))

    def least(sign: int, P: Any, costs: Floats, *rest: Any) -> float:
        return sign * clarabel.DefaultSolver(P, sign * costs, *rest, settings).solve().obj_val

    return lambda: np.array([[least(sign, *problem) for problem in problems] for sign in (1, -1)])


TABLES = {
    "bounds": speed,
    "band": first_call,
    "coverage": coverage,
    "default-box": default_box,
    "uneven-noise": uneven_noise,
    "min-width": least_width,
}
