"""Smooth densities against DeerLab, and against ten lines of SciPy."""

from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from bench.harness import Table, best_times, clock, verdict
from bench.suites.smoothing import COUNT, KERNELS, _distance, _truth
from fastest import pmf
from fastest._types import Floats

CURVES = 5
ROUGHNESS = np.eye(COUNT, k=-1) - 2 * np.eye(COUNT) + np.eye(COUNT, k=1)
_SMOOTHER = np.linalg.inv(ROUGHNESS)


def density() -> Table:
    cases = (
        ("decay, even t", "one peak", 1e-2),
        ("decay, log t", "two peaks", 1e-3),
        ("dipolar", "one peak", 1e-3),
        ("dipolar", "two peaks", 1e-2),
    )
    return Table(
        "Smooth densities",
        f'`pmf.fit(..., smoothing="auto")` on 200 points and {COUNT} nodes. The rivals are given '
        "the matrix. One chooses the weight by generalised cross-validation without the "
        "constraints, and calls `nnls` once. DeerLab's `snlls` is spared its uncertainty analysis. "
        "The answers differ, so the errors are Wasserstein distances to the truth, as a share of "
        f"the box, and their means over {CURVES} curves.",
        [row for case in cases for row in _compare(*case)],
        ("Problem", "fastest", "Rival", "Its time", "Ratio", "Target", "Our error", "Its error"),
    )


def cross_validated(A: Floats, v: Floats) -> Floats:
    from scipy.optimize import nnls

    left, values, _ = np.linalg.svd(A @ _SMOOTHER, full_matrices=False)
    weights = values[0] * np.geomspace(1e-8, 1, 80)
    left_out = weights[:, None] ** 2 / (weights[:, None] ** 2 + values**2)
    scores = left_out**2 @ (v @ left) ** 2 / left_out.sum(axis=1) ** 2  # A is square.
    basis = left[:, values > 1e-3 * weights[scores.argmin()]]
    matrix = np.vstack([basis.T @ A, weights[scores.argmin()] * ROUGHNESS])
    return nnls(matrix, np.r_[v @ basis, np.zeros(COUNT)], maxiter=100 * COUNT)[0]


def _compare(kernel: str, peaks: str, noise: float) -> list[list[str]]:
    (model, t, bounds, log), truth = KERNELS[kernel], _truth(peaks)
    A = model(t[:, None], (np.geomspace if log else np.linspace)(*bounds, COUNT))
    curves = A @ truth + noise * np.random.default_rng(0).standard_normal((CURVES, len(t)))
    problem, skipped = f"{kernel}, {peaks}, noise {noise:.1%}", []

    def ours(v: Floats) -> Floats:
        fit = pmf.fit(model, t, v, bounds, log=log, grid=COUNT, scale="fit", smoothing="auto")
        return fit.measure.weights

    methods = {"fastest": ours, "GCV and `nnls`": partial(cross_validated, A)}
    try:
        from deerlab import snlls

        methods["DeerLab"] = lambda v: snlls(v, A, lbl=np.zeros(COUNT), reg=True, uq=False).lin
    except ImportError as missing:
        skipped.append([problem, "", "DeerLab", f"skipped: no {missing.name}", "", "", "", ""])
    with threadpool_limits(1):
        errors = [np.mean([_distance(f(v), truth) for v in curves]) for f in methods.values()]
    times = best_times(*(partial(f, curves[0]) for f in methods.values()), budget=0.3)
    (_, mine, our_error), *rivals = zip(methods, times, errors, strict=True)
    return [
        [
            problem,
            clock(mine),
            name,
            clock(its),
            *verdict(its / mine, 2),
            f"{our_error:.4f}",
            f"{error:.4f}",
        ]
        for name, its, error in rivals
    ] + skipped


TABLES = {"density": density}
