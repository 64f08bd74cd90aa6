"""What happens at a limit, and the traps of OSQP."""

import signal
import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import osqp
import pytest
from scipy import sparse
from scipy.optimize import LinearConstraint

from fastest import pmf
from fastest._kernels.weights import active_set
from fastest.pmf._weights import engines, guess, threads, wide
from fastest.pmf._weights.dense import nearest_weights
from fastest.pmf._weights.matrix import Matrix
from fastest.pmf._weights.problem import Problem
from tests.naive import weights as naive
from tests.pmf.test_solve import assert_optimal, scales


@pytest.fixture
def hurried(monkeypatch):
    monkeypatch.setattr(wide, "STEPS", 1)
    monkeypatch.setattr(engines, "_AFFORDABLE", -1)


@scales
def test_a_limit_gives_a_feasible_point_and_a_true_gap(scale, hurried):
    (A, v), L = naive.problem("laplace", 50, 300), 0.01 * naive.differences(300, 2)
    with pytest.warns(RuntimeWarning, match="could not be proved optimal"):
        solution = pmf.solve(A, v, scale=scale, penalty=L, solver="active-set")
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
        solution = pmf.solve(A, [v, v], scale=scale, solver="active-set", **options)
    np.testing.assert_allclose(solution.weights @ x, 0.1)


def test_the_certificate_rejects_a_near_miss_and_a_wrong_scale():
    A, v = naive.problem("laplace", 50, 40)
    fixed, fitted = (Problem(Matrix("A", A), v, simplex) for simplex in (True, False))
    best = naive.nnls(A, v)
    assert fixed.certify(best).converged
    assert not fixed.certify(best + 1e-9).converged
    assert not fitted.certify(best).converged
    assert not fitted.certify(np.zeros(40)).converged
    assert fitted.certify(naive.nnls(A, v, "fit")).converged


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


@pytest.mark.parametrize("solver", ["active-set", "osqp"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_large_matrix_is_not_copied(dtype, solver):
    A, v = naive.problem("laplace", 150, 100_000)
    A = A.astype(dtype, copy=False)
    pmf.solve(A[:, ::10], v, solver=solver)  # Compiles and imports.
    tracemalloc.start()
    try:
        assert pmf.solve(A, v, solver=solver).converged
        assert tracemalloc.get_traced_memory()[1] < A.nbytes / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("solver", ["active-set", "osqp"])
def test_a_tall_sparse_matrix_is_not_made_dense(solver):
    rng = np.random.default_rng(0)
    A = sparse.random_array((30_000, 150), density=0.005, rng=rng)
    v = A @ rng.dirichlet(np.full(150, 0.2)) + 0.01 * rng.normal(size=30_000)
    assert_optimal(A, v, solver=solver)
    tracemalloc.start()
    try:
        pmf.solve(A, v, solver=solver)
        assert tracemalloc.get_traced_memory()[1] < 8 * 30_000 * 150 / 4
    finally:
        tracemalloc.stop()


def test_osqp_shows_where_the_mass_lies_and_prints_nothing(capfd):
    (A, v), L = naive.problem("blur", 100, 300), naive.differences(300, 1)
    rough = guess.guess_shape(Problem(Matrix("A", A), v, True, Matrix("penalty", L)))
    assert abs(rough - assert_optimal(A, v, 1.0, L).weights).sum() < 0.1
    assert capfd.readouterr() == ("", "")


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
            threads.heed()
            threading.Event().wait(0.01)
        finished.append(index)

    with pytest.raises(KeyboardInterrupt):
        threads.for_each(work, 2, workers=2)
    assert not finished


INTERRUPTED = """
import os, signal, threading
import numpy as np
from fastest import pmf
from fastest.pmf._weights import guess

signal.signal(signal.SIGINT, signal.default_int_handler)
A = np.exp(-np.outer(np.linspace(0, 5, 40), np.geomspace(0.1, 100, 100)))
data = A.mean(axis=1) + 1e-3 * np.random.default_rng(0).standard_normal((20, 40))
pmf.solve(A, data, solver="osqp", workers=4)
guess._SETTINGS.update(max_iter=10**9, check_termination=0)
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
