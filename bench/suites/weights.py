"""`pmf.solve` against the solvers that its users would otherwise call."""

import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from scipy import optimize, sparse
from threadpoolctl import threadpool_limits

from bench.harness import Job, Rival, Table, best_times, clock, race, verdict
from fastest import pmf
from fastest._run import thread_count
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
    "One thread, data with 0.1% noise. The error is the objective's relative distance from the "
    "optimum, once the weights are made non-negative and sum to 1."
)


def dense() -> Table:
    rows = []
    for kind, n, count, target in (
        ("laplace", 200, 100, 2),
        ("logistic", 200, 100, 2),
        ("laplace", 200, 1_000, 10),
        ("logistic", 200, 1_000, 10),
        ("blur", 500, 1_000, 3),
    ):
        A, v = problem(kind, n, count)
        rivals = [Rival("nnls", partial(_nnls, A, v), target)]
        if (kind, count) == ("laplace", 1_000):
            rivals.append(Rival("OSQP on AᵀA", partial(_osqp_on_gram, A, v), inexact=True))
        rows += _race(f"{n} × {count:,}, {kind}", A, v, None, rivals)
    return Table("Weights", METHOD, rows)


def large() -> Table:
    A, v = problem("laplace", 500, 100_000)
    rivals = [
        Rival("nnls", partial(_nnls, A, v), 50),
        Rival("one pass over A", partial(_one_pass, A, v), inexact=True),
    ]
    return Table("Weights on 100,000 nodes", METHOD, _race("500 × 100,000", A, v, None, rivals))


def penalised() -> Table:
    rows = []
    for count, weight, target in ((100, 0.3, 2), (1_000, 30, 20)):
        (A, v), L = problem("laplace", 200, count), weight * differences(count, 2)
        rivals = [
            Rival("nnls, stacked", partial(_nnls, *stacked(A, v, L)), target),
            Rival("PIQP, compressed", partial(_piqp, *_compressed(A, v), L), inexact=True),
        ]
        rows += _race(f"200 × {count:,}, second differences", A, v, L, rivals)
    method = f"{METHOD} PIQP is handed our own compression of the problem; `solve` is timed from A."
    return Table("Weights with a penalty", method, rows)


def engines() -> Table:
    rows = []
    for count, (order, name) in product((1_000, 10_000, 100_000), enumerate(PENALTIES)):
        (A, v), L = problem("laplace", 200, count), roughness(count, order)
        jobs = [partial(pmf.solve, A, v, penalty=L, solver=s) for s in ("osqp", "interior-point")]
        first, second = (job() for job in jobs)
        assert first.converged
        assert second.converged
        mine, other = best_times(*jobs, budget=0.3)
        times = clock(mine), clock(other), *verdict(other / mine, 0.5)
        difference = abs(first.objective / second.objective - 1)
        rows.append([f"200 × {count:,}, {name}", first.solver, *times, f"{difference:.1g}"])
    method = (
        'One thread, data with 0.1% noise. `solver="osqp"` against `solver="interior-point"`, both '
        "from A to a certified answer. The difference is that of their objectives, relative."
    )
    header = ("Problem", "Found by", "OSQP", "Interior point", "Ratio", "Target", "Difference")
    return Table("Weights: OSQP and the interior point", method, rows, header)


def lifted(rival: str, prepare: Callable[[Any, Any, Any], Job]) -> Table:
    rows = []
    for order, name in enumerate(PENALTIES):
        (A, v), L = problem("laplace", 200, 10_000), roughness(10_000, order)
        ours = partial(pmf.solve, A, v, penalty=L, solver="osqp")
        solution = ours()
        assert (solution.solver, solution.converged) == ("osqp", True)
        (mine,) = best_times(ours, budget=0.3)
        for form, matrix, data, target in (
            ("lifted", A, v, 20),
            ("compressed", *_compressed(A, v), None),
        ):
            try:
                job = prepare(matrix, data, L)
            except ImportError as missing:
                return Table(f"Weights: OSQP and {rival}", f"Skipped: no {missing.name}.", [])
            with threadpool_limits(1):
                start, weights = time.perf_counter(), job()
                theirs = time.perf_counter() - start
            error = _error(A, v, L, solution.objective, weights)
            cells = clock(theirs), *verdict(theirs / mine, target), f"{error:.1g}"
            rows.append([f"200 × 10,000, {name}", clock(mine), f"{rival}, {form}", *cells])
    method = (
        f'{METHOD} `solver="osqp"` is timed from A. {rival} runs once, and is handed the sparse '
        "problem with the misfit as extra unknowns, or in the rows marked so our compression of it."
    )
    if rival == "Clarabel":
        method += " It is stopped after 10 s."
    return Table(f"Weights: OSQP and {rival}", method, rows)


def variety() -> Table:
    rng, rows = np.random.default_rng(0), []
    for name, A in (
        ("100 × 50, random", rng.random((100, 50))),
        ("1,000 × 1,000, random", rng.random((1_000, 1_000))),
        ("20,000 × 100, random", rng.random((20_000, 100))),
        ("2,000 × 1,000, sparse", sparse.random_array((2_000, 1_000), density=0.01, rng=rng)),
    ):
        v = A @ rng.dirichlet(np.full(A.shape[1], 0.3))
        v += 1e-3 * v.max() * rng.standard_normal(v.size)
        rows += _race(name, A, v, None, [Rival("nnls", partial(_nnls, *stacked(A, v)), 2)])
    (A, v), L = problem("laplace", 5_000, 500), 10 * differences(500, 2)
    A = A.astype(np.float32)
    rival = Rival("nnls, stacked", partial(_nnls, *stacked(A, v, L)), 2)
    rows += _race("5,000 × 500, float32, second differences", A, v, L, [rival])
    for count, falling in ((100, False), (1_000, False), (1_000, True)):
        (A, v), x = problem("laplace", 200, count), np.linspace(0, 1, count)
        known = [optimize.LinearConstraint(x, 0.4, 0.4)]
        known += [optimize.LinearConstraint(differences(count, 1), ub=0)] * falling
        rival = Rival("nnls, with a heavy row", partial(_heavy, A, v, x - 0.4, falling), 2)
        name = f"200 × {count:,}, a known mean" + ", falling" * falling
        rows += _race(name, A, v, None, [rival], known)
    method = f"{METHOD} The rival's reformulation of each problem is built outside the timing."
    return Table("Weights: other matrices, and constraints", method, rows)


def batch() -> Table:
    rng, (A, _) = np.random.default_rng(0), problem("laplace", 200, 100)
    # Each curve has two peaks of its own, so that no answer helps with the next.
    centres, widths = rng.uniform(0.1, 0.9, (10_000, 2, 1)), rng.uniform(0.02, 0.1, (10_000, 2, 1))
    densities = np.exp(-0.5 * ((np.linspace(0, 1, 100) - centres) / widths) ** 2).sum(axis=1)
    data = densities / densities.sum(axis=1, keepdims=True) @ A.T
    data += 1e-3 * rng.standard_normal(data.shape)
    some = data[:500]
    optima = np.array([objective(A, v, nnls(A, v)) for v in some])

    def error(weights: Any) -> float:
        return max(abs(np.sum((weights[: len(some)] @ A.T - some) ** 2, axis=1) / optima - 1))

    def ours(workers: int) -> Any:
        return pmf.solve(A, data, workers=workers).weights

    loop = Rival("a loop of nnls", lambda: lambda: np.array([nnls(A, v) for v in some]), 8, 0.05)
    rows = race("10,000 curves, 200 × 100", partial(ours, 1), [loop], error=error, tolerance=1e-8)
    cores = thread_count(None)
    many, one = best_times(partial(ours, cores), partial(ours, 1))
    ratio = verdict(one / many, None)
    rows.append([f"the same on {cores} threads", clock(many), "one thread", clock(one), *ratio, ""])
    return Table("Weights for a batch", METHOD, rows)


def growth() -> Table:
    rows = []
    for n, count in ((500, 10_000), (500, 100_000), (2_500, 1_000), (25_000, 1_000)):
        A, v = problem("laplace", n, count)
        (seconds,) = best_times(partial(pmf.solve, A, v), budget=0.3)
        tracemalloc.start()
        pmf.solve(A, v)
        extra = tracemalloc.get_traced_memory()[1] / A.nbytes
        tracemalloc.stop()
        rows.append([f"{n:,} × {count:,}", clock(seconds), clock(seconds / A.size), f"{extra:.0%}"])
    header = ("Laplace kernel", "Time", "For each entry", "Extra memory, beside A's")
    return Table("Weights: growth with size", "One thread, data with 0.1% noise.", rows, header)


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


def _heavy(A: Any, v: Any, row: Any, falling: bool) -> Job:
    """row @ p is held near 0. It is told that falling weights are a mixture of blocks."""
    count = A.shape[1]
    parts = np.triu(np.ones((count, count))) / np.arange(1, count + 1) if falling else np.eye(count)
    B, goal = reformulated(A @ parts, v)
    B, goal = np.vstack([B, 1e7 * row @ parts]), np.r_[goal, 0]
    unmixed = parts.dot if falling else np.asarray
    return lambda: unmixed(optimize.nnls(B, goal, maxiter=100 * count)[0])


def _one_pass(A: Any, v: Any) -> Job:
    """The floor for any method that proves its answer. It is told the answer."""
    weights = pmf.solve(A, v).weights
    return lambda: (v @ A, weights)[1]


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


def _clarabel(A: Any, v: Any, L: Any) -> Job:
    import clarabel

    (P, E, b), count = _lifted(A, v, L), A.shape[1]
    rows = sparse.csc_matrix(sparse.vstack([E, -sparse.eye_array(count, E.shape[1])]))
    cones = [clarabel.ZeroConeT(b.size), clarabel.NonnegativeConeT(count)]
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.max_threads = False, 1
    settings.time_limit = 10.0  # On second differences it would take a minute, and not converge.
    settings.direct_solve_method = "qdldl"  # The default is far slower on these dense rows.
    data = P, np.zeros(E.shape[1]), rows, np.r_[b, np.zeros(count)], cones, settings
    return lambda: np.array(clarabel.DefaultSolver(*data).solve().x[:count])


TABLES: dict[str, Callable[[], Table]] = {
    "weights": dense,
    "weights-large": large,
    "weights-penalised": penalised,
    "weights-engines": engines,
    "weights-piqp": partial(lifted, "PIQP", _piqp),
    "weights-clarabel": partial(lifted, "Clarabel", _clarabel),
    "weights-variety": variety,
    "weights-batch": batch,
    "weights-growth": growth,
}
