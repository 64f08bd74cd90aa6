"""What happens at a limit, and the traps of OSQP."""

import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import osqp
import pytest
from scipy import sparse
from scipy.optimize import LinearConstraint

from fastest import pmf
from fastest._kernels.weights import active_set
from fastest.pmf._weights import dispatch, threads
from fastest.pmf._weights.certificate import certify
from fastest.pmf._weights.dense import nearest_weights
from fastest.pmf._weights.matrix import Matrix
from fastest.pmf._weights.problem import WeightProblem
from tests.naive import weights as naive
from tests.pmf.test_solve import scales, solvers


@pytest.fixture
def hurried(monkeypatch):
    """Every engine stops at equal weights."""

    def stopped(problem, turn):
        return certify(problem, np.full(problem.count, 1 / problem.count))

    for name in dispatch.ENGINES:
        monkeypatch.setitem(dispatch.ENGINES, name, stopped)


@scales
def test_a_limit_gives_a_feasible_point_and_a_true_gap(scale, hurried):
    (A, v), L = naive.problem("laplace", 50, 300), 0.01 * naive.differences(300, 2)
    with pytest.warns(RuntimeWarning, match="could not be proved optimal"):
        solution = pmf.solve(A, v, scale=scale, penalty=L)
    best = naive.objective(A, v, naive.nnls(A, v, solution.scale, L), L)
    assert not solution.converged
    assert solution.weights.min() >= 0
    assert solution.weights.sum() == pytest.approx(1)
    assert solution.gap == pytest.approx(naive.gap(A, v, solution.weights, solution.scale, L))
    assert 0 < solution.objective - best <= solution.gap


@scales
def test_a_limit_keeps_the_constraints(scale, hurried):
    (A, v), x = naive.problem("laplace", 50, 300), np.linspace(0, 1, 300)
    options = {"penalty": naive.differences(300, 2), "constraints": LinearConstraint(x, 0.1, 0.1)}
    with pytest.warns(RuntimeWarning, match="for 2 of 2 curves"):
        solution = pmf.solve(A, [v, v], scale=scale, **options)
    np.testing.assert_allclose(solution.weights @ x, 0.1)


def test_the_certificate_rejects_a_near_miss_and_a_wrong_scale():
    A, v = naive.problem("laplace", 50, 40)
    fixed, fitted = (WeightProblem(Matrix("A", A), v, simplex) for simplex in (True, False))
    best = naive.nnls(A, v)
    assert certify(fixed, best).converged
    assert not certify(fixed, best + 1e-9).converged
    assert not certify(fitted, best).converged
    assert not certify(fitted, np.zeros(40)).converged
    assert certify(fitted, naive.nnls(A, v, "fit")).converged


def test_a_long_search_pauses_and_goes_on():
    rng, count = np.random.default_rng(0), 800
    A = np.eye(count) + 0.01 * rng.random((count, count))
    truth = rng.dirichlet(np.ones(count))
    weights, residuals, statuses = np.zeros((1, count)), np.empty((1, count)), np.empty(1, np.int64)
    active_set.nearest_each(A.T.copy(), (A @ truth)[None], True, weights, residuals, statuses)
    assert statuses[0] == active_set.UNFINISHED
    nearest_weights(A.T.copy(), A @ truth, True, weights[0])
    np.testing.assert_allclose(weights[0], truth, atol=1e-14)
    np.testing.assert_allclose(pmf.solve(A, A @ truth).weights, truth, atol=1e-14)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_large_matrix_is_not_copied(dtype):
    A, v = naive.problem("laplace", 150, 100_000)
    A = A.astype(dtype, copy=False)
    pmf.solve(A[:, ::10], v)  # Compiles and imports.
    tracemalloc.start()
    try:
        assert pmf.solve(A, v).converged
        assert tracemalloc.get_traced_memory()[1] < A.nbytes / 4
    finally:
        tracemalloc.stop()


@solvers
def test_a_tall_sparse_matrix_is_not_made_dense(solver):
    rng = np.random.default_rng(0)
    A = sparse.random_array((30_000, 600), density=0.001, rng=rng)
    v = A @ rng.dirichlet(np.full(600, 0.2)) + 0.01 * rng.normal(size=30_000)
    solution = pmf.solve(A, v, solver=solver)
    gradient = 2 * A.T @ (A @ solution.weights - v)
    assert gradient @ solution.weights - gradient.min() <= 1e-8 * solution.objective
    tracemalloc.start()
    try:
        pmf.solve(A, v, solver=solver)
        assert tracemalloc.get_traced_memory()[1] < 8 * 30_000 * 600 / 4
    finally:
        tracemalloc.stop()


def test_ctrl_c_that_osqp_swallowed_is_raised_again(monkeypatch):
    solve = osqp.OSQP.solve

    def interrupted(self, **options):
        result = solve(self, **options)
        result.info.status_val = osqp.SolverStatus.OSQP_SIGINT
        return result

    monkeypatch.setattr(osqp.OSQP, "solve", interrupted)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            pmf.solve(*naive.problem("laplace", 20, 30), solver="osqp")
    finally:
        signal.signal(signal.SIGINT, previous)


def test_ctrl_c_ends_the_curves_on_other_threads():
    both_busy, finished = threading.Barrier(2, timeout=30), []

    def work(index):
        both_busy.wait()
        if threading.current_thread() is threading.main_thread():
            raise KeyboardInterrupt
        for _ in range(3000):
            threads.raise_if_stopped()
            threading.Event().wait(0.01)
        finished.append(index)

    with pytest.raises(KeyboardInterrupt):
        threads.for_each(work, 2, workers=2)
    assert not finished


def test_ctrl_c_while_threads_start_ends_the_batch(monkeypatch):
    submit, started = ThreadPoolExecutor.submit, []

    def interrupted(*arguments):
        submit(*arguments)
        raise KeyboardInterrupt

    def work(index):
        started.append(index)
        threading.Event().wait(0.01)

    monkeypatch.setattr(ThreadPoolExecutor, "submit", interrupted)
    with pytest.raises(KeyboardInterrupt):
        threads.for_each(work, 500, workers=2)
    assert len(started) < 500


INTERRUPTED = """
import os, signal, threading
import numpy as np, osqp
from fastest import pmf

signal.signal(signal.SIGINT, signal.default_int_handler)
A = np.exp(-np.outer(np.linspace(0, 5, 40), np.geomspace(0.1, 100, 100)))
data = A.mean(axis=1) + 1e-3 * np.random.default_rng(0).standard_normal((20, 40))
pmf.solve(A, data, solver="osqp", workers=4)
setup, endless = osqp.OSQP.setup, {"max_iter": 10**9, "check_termination": 0}
osqp.OSQP.setup = lambda *problem, **settings: setup(*problem, **settings | endless)
for _ in range(2):
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        pmf.solve(A, data[0], solver="osqp")
    except KeyboardInterrupt:
        print("stopped")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="a process cannot send itself Ctrl-C")
def test_ctrl_c_stops_an_endless_osqp_solve_after_threaded_ones():
    done = subprocess.run(
        [sys.executable, "-c", INTERRUPTED], capture_output=True, text=True, timeout=120, check=True
    )
    assert done.stdout.count("stopped") == 2
