"""`pmf.solve` against the solvers that its users would otherwise call."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize, sparse

from bench.harness import Job, Rival, Table, race
from fastest import pmf
from tests.naive.weights import (
    differences,
    nnls,
    objective,
    problem,
    reformulated,
    roughness,
    stacked,
)

PENALTIES = ("ridge", "first differences", "second differences")
METHOD = (
    "The data have 0.1% noise. The error is the objective's relative distance from the "
    "optimum, once the weights are made non-negative and sum to 1."
)


def weights() -> Table:
    rows = []
    for kind, n, count in (
        ("laplace", 200, 100),
        ("laplace", 200, 1_000),
        ("laplace", 500, 100_000),
        ("blur", 500, 1_000),
    ):
        A, v = problem(kind, n, count)
        rivals = [Rival("`nnls` on a working set", partial(_working_set, A, v), 2)]
        rivals += [Rival("`nnls`", partial(_nnls, A, v), 2)] if count <= 1_000 else []
        rows += _race(f"{n} × {count:,}, {kind}", A, v, None, rivals)
    method = (
        f"`pmf.solve`. {METHOD} The rivals' reformulation for `scipy.optimize.nnls` is built "
        "outside the timing. The working set goes from a coarse grid to the whole one, near its "
        "atoms, and then takes in columns until none would help."
    )
    return Table("Weights", method, [*rows, *_other_matrices(), *_constrained(), *_batch()])


def _other_matrices() -> Iterator[list[str]]:
    rng = np.random.default_rng(0)
    for n, count in ((100, 50), (1_000, 1_000)):
        A = rng.random((n, count))
        v = A @ rng.dirichlet(np.full(count, 0.3))
        v += 1e-3 * v.max() * rng.standard_normal(n)
        rival = Rival("`nnls`", partial(_nnls, A, v), 2)
        yield from _race(f"{n:,} × {count:,}, random", A, v, None, [rival])


def _constrained() -> Iterator[list[str]]:
    (A, v), x = problem("laplace", 200, 1_000), np.linspace(0, 1, 1_000)
    for falling in (False, True):
        known = [optimize.LinearConstraint(x, 0.4, 0.4)]
        known += [optimize.LinearConstraint(differences(x.size, 1), ub=0)] * falling
        rival = Rival("`nnls` with a heavy row", partial(_heavy, A, v, x - 0.4, falling), 2)
        name = "200 × 1,000, a known mean" + ", falling weights" * falling
        yield from _race(name, A, v, None, [rival], known)


def penalised() -> Table:
    rows = []
    for count, order in ((100, 2), (1_000, 2), (10_000, 0), (10_000, 1), (10_000, 2)):
        (A, v), L = problem("laplace", 200, count), roughness(count, order)
        rivals = [Rival("PIQP, compressed", partial(_piqp, *_compressed(A, v), L), inexact=True)]
        if count == 100:
            rivals.append(Rival("`nnls`, stacked", partial(_nnls, *stacked(A, v, L)), 2))
        if count == 1_000:
            plain = partial(_osqp_on_gram, *stacked(A, v, L))
            rivals.append(Rival("OSQP on AᵀA, with its defaults", plain, inexact=True))
        if count == 10_000:
            own = partial(_engine, A, v, L, "interior-point")
            rivals.append(Rival('our `solver="interior-point"`', own, 0.5))
        solver = pmf.solve(A, v, penalty=L).solver
        rows += _race(f"200 × {count:,}, {PENALTIES[order]}, by {solver}", A, v, L, rivals)
    method = (
        f"`pmf.solve` with the solver that it picks, timed from A to a certified answer. {METHOD} "
        "PIQP is handed our compression of the problem, ready made."
    )
    return Table("Weights with a penalty, and OSQP", method, rows)


def _batch() -> list[list[str]]:
    rng, (A, _) = np.random.default_rng(0), problem("laplace", 200, 100)
    # Each curve has two peaks of its own, so that no answer helps with the next.
    centres, widths = rng.uniform(0.1, 0.9, (10_000, 2, 1)), rng.uniform(0.02, 0.1, (10_000, 2, 1))
    densities = np.exp(-0.5 * ((np.linspace(0, 1, 100) - centres) / widths) ** 2).sum(axis=1)
    data = densities / densities.sum(axis=1, keepdims=True) @ A.T
    data += 1e-3 * rng.standard_normal(data.shape)
    some = data[:200]
    optima = np.array([objective(A, v, nnls(A, v)) for v in some])

    def error(weights: Any) -> float:
        return max(abs(np.sum((weights[: len(some)] @ A.T - some) ** 2, axis=1) / optima - 1))

    def prepare() -> Job:
        jobs = [_nnls(A, v) for v in some]
        return lambda: np.array([found / found.sum() for found in (job() for job in jobs)])

    return race(
        "10,000 curves, 200 × 100",
        lambda: pmf.solve(A, data, workers=1).weights,
        [Rival("a loop of `nnls`", prepare, 8, len(some) / len(data))],
        error=error,
        tolerance=1e-8,
    )


def _race(
    name: str, A: Any, v: Any, L: Any, rivals: list[Rival], constraints: Any = None
) -> list[list[str]]:
    solve = partial(pmf.solve, A, v, penalty=L, constraints=constraints)
    solution = solve()
    assert solution.converged
    error = partial(_error, A, v, L, solution.objective)
    return race(name, lambda: solve().weights, rivals, error=error, tolerance=1e-8)


def _error(A: Any, v: Any, L: Any, optimum: float, weights: Any) -> float:
    weights = np.maximum(weights, 0)
    return abs(objective(A, v, weights / weights.sum(), L) / optimum - 1)


def _nnls(A: Any, v: Any) -> Job:
    """Its exact reformulation is built outside the timing."""
    B, goal = reformulated(A, v)
    return lambda: optimize.nnls(B, goal, maxiter=100 * B.shape[1])[0]


def _working_set(A: Any, v: Any) -> Job:
    (B, goal), count = reformulated(A, v), A.shape[1]

    def solve(columns: Any) -> tuple[Any, Any]:
        found = optimize.nnls(B[:, columns], goal, maxiter=100 * count)[0]
        return columns[found > 0], found[found > 0]

    def job() -> Any:
        stride = count // 20
        atoms, found = solve(np.arange(0, count, stride))
        while stride > 1:
            stride = -(-stride // 3)
            near = np.clip(atoms[:, None] + stride * np.arange(-2, 3), 0, count - 1)
            atoms, found = solve(np.unique(near))
        while True:
            residuals = goal - B[:, atoms] @ found
            gains = np.r_[-np.inf, residuals @ B, -np.inf]
            if gains.max() <= 1e-9 * (residuals @ residuals):
                return np.bincount(atoms, found, count)
            peaks = np.flatnonzero(gains[1:-1] >= np.maximum(gains[:-2], gains[2:]).clip(0))
            atoms, found = solve(np.union1d(atoms, peaks))

    return job


def _engine(A: Any, v: Any, L: Any, solver: str) -> Job:
    return lambda: pmf.solve(A, v, penalty=L, solver=solver).weights


def _heavy(A: Any, v: Any, row: Any, falling: bool) -> Job:
    """row @ p is held near 0. It is told that falling weights are a mixture of blocks."""
    count = A.shape[1]
    parts = np.triu(np.ones((count, count))) / np.arange(1, count + 1) if falling else np.eye(count)
    B, goal = reformulated(A @ parts, v)
    B, goal = np.vstack([B, 1e7 * row @ parts]), np.r_[goal, 0]
    unmixed = parts.dot if falling else np.asarray
    return lambda: unmixed(optimize.nnls(B, goal, maxiter=100 * count)[0])


def _osqp_on_gram(A: Any, v: Any) -> Job:
    import osqp

    count = A.shape[1]
    rows = sparse.csc_matrix(sparse.vstack([sparse.eye_array(count), np.ones((1, count))]))
    low, high = np.r_[np.zeros(count), 1], np.r_[np.full(count, np.inf), 1]

    def job() -> Any:
        solver = osqp.OSQP(algebra="builtin")
        solver.setup(sparse.csc_matrix(np.triu(A.T @ A)), -v @ A, rows, low, high, verbose=False)
        return solver.solve(raise_error=False).x

    return job


def _compressed(A: Any, v: Any) -> tuple[Any, Any]:
    left, values, _ = np.linalg.svd(A, full_matrices=False)
    basis = left[:, values > 1e-10 * values[0]]
    return basis.T @ A, v @ basis


def _lifted(A: Any, v: Any, L: Any) -> tuple[Any, Any, Any]:
    """min ½xᵀPx with Ex = b, where x is (M·p, misfit/1e-3): scaled so that all is near 1."""
    n, count = A.shape
    P = sparse.block_diag([L.T @ L * (1e3 / count) ** 2, sparse.eye_array(n)])
    E = sparse.block_array([[A / count, -1e-3 * sparse.eye_array(n)], [np.ones((1, count)), None]])
    return sparse.csc_matrix(sparse.triu(P)), sparse.csc_matrix(E), np.r_[v, count]


def _piqp(A: Any, v: Any, L: Any) -> Job:
    import piqp

    (P, E, b), count = _lifted(A, v, L), A.shape[1]
    low = np.r_[np.zeros(count), np.full(len(v), -np.inf)]

    def job() -> Any:
        solver = piqp.SparseSolver()
        solver.setup(P, np.zeros(low.size), E, b, x_l=low)
        solver.solve()
        return solver.result.x[:count]

    return job


TABLES = {"weights": weights, "penalty": penalised}
