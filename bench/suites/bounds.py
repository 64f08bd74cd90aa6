"""The speed of confidence bounds, against Clarabel."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bench.harness import Job, Rival, Table, first_within, race
from bench.suites.coverage import BOX, TRUTHS, noisy_curves
from fastest import pmf
from fastest._types import Floats


def speed() -> Table:
    rows = []
    for n, noise, scale in ((32, 1e-2, 1), (200, 1e-3, "fit"), (2000, 1e-4, 1)):
        t = np.geomspace(0.005, 20, n)
        v = noisy_curves(pmf.models.decay, t, TRUTHS["two broad peaks"], noise, 1, 0)[0]
        fit = pmf.fit(pmf.models.decay, t, v, BOX, scale=scale)
        name = f"{n:,} points, noise {noise:g}, scale {scale}"
        x = np.geomspace(*BOX, 52)[1:-1]
        rows += _race(f"log mean, {name}", fit, partial(fit.interval, np.log), [np.log], [])
        steps = [partial(np.greater_equal, point) for point in x]
        rows += _race(f"50-point band, {name}", fit, partial(fit.cdf_band, x), steps, x)
    return Table(
        "Confidence bounds",
        "The whole call of `Fit.interval` or `Fit.cdf_band` for `decay`, over the continuous box. "
        "Clarabel gets the compressed problem ready made, on the coarsest grid of 100, 200, 400, … "
        "nodes that agrees to 0.1% of the widest interval. The error is that share.",
        rows,
    )


def _race(
    name: str, fit: pmf.Fit, ours: Job, functions: list[Callable[..., Any]], jumps: Any
) -> list[list[str]]:
    exact = np.reshape(ours(), (2, -1))
    some = slice(len(functions) // 20, None, 10)

    def error(ends: Any) -> float:
        return np.abs(ends - exact[:, some]).max() / np.ptp(exact, axis=0).max()

    def on_grid(count: int) -> Job:
        sides = [[x, np.nextafter(x, np.inf)] for x in jumps[some]] or [[]]
        grids = [np.append(np.geomspace(*BOX, count), pair) for pair in sides]
        return _clarabel(fit, functions[some], grids)

    prepare = partial(first_within, (on_grid(100 << k) for k in range(6)), error, 1e-3)
    return race(
        name,
        ours,
        [Rival("Clarabel", prepare, 2, len(functions[some]) / len(functions))],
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


TABLES = {"bounds": speed}
