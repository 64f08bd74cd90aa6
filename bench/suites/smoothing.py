"""Smooth densities against DeerLab, and against ten lines of SciPy."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from bench.harness import Table, best_times, clock, verdict
from fastest import pmf
from fastest._types import Floats

COUNT, CURVES = 200, 5
ROUGHNESS = np.eye(COUNT, k=-1) - 2 * np.eye(COUNT) + np.eye(COUNT, k=1)
_SMOOTHER = np.linalg.inv(ROUGHNESS)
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


def _truth(peaks: str) -> Floats:
    masses: Any = sum(
        mass / width * np.exp(-0.5 * ((SHARES - centre) / width) ** 2)
        for centre, width, mass in PEAKS[peaks]
    )
    return masses / masses.sum()


def _distance(masses: Floats, truth: Floats) -> float:
    return float(np.abs(np.cumsum(masses / masses.sum() - truth)).mean())


TABLES = {"smoothing": smoothing}
