"""The table of engines: who runs, who takes over, whose name the result bears, and at what cost."""

from collections import Counter

import numpy as np
import osqp
import pytest
from scipy import sparse
from scipy.optimize import LinearConstraint

from fastest import pmf
from fastest.pmf._weights import dispatch
from fastest.pmf._weights.matrix import Matrix
from fastest.pmf._weights.newton import Newton
from tests.naive import weights as naive
from tests.pmf.test_solve import assert_optimal, scales, solvers

orders = pytest.mark.parametrize("order", [0, 1, 2])


def smooth(count, order, n=60, kind="laplace", seed=0):
    """A, v and a penalty on differences, whose optimum is much the same density for any count."""
    return *naive.problem(kind, n, count, seed=seed), naive.roughness(count, order)


def example(route):
    if route == "narrow":
        A, v = naive.problem("laplace", 60, 300)
        return A, v, {"constraints": LinearConstraint(np.linspace(0, 1, 300), 0.4, 0.4)}
    A, v, L = smooth({"smooth": 1200, "wide": 300}[route], 1)
    return A, v, {"penalty": L}


@pytest.fixture
def work(monkeypatch):
    """Counts factorisations, passes over a matrix, and curves that are solved from Python."""
    counts = Counter()

    def count(owner, name):
        function = getattr(owner, name)

        def counted(*arguments):
            counts[name] += 1
            return function(*arguments)

        monkeypatch.setattr(owner, name, counted)

    count(Newton, "factor")
    count(Matrix, "price")
    count(dispatch, "solve")
    return counts


@pytest.fixture
def osqp_results(monkeypatch):
    results, solve = [], osqp.OSQP.solve

    def recorded(self, **options):
        results.append(solve(self, **options))
        return results[-1]

    monkeypatch.setattr(osqp.OSQP, "solve", recorded)
    return results


@pytest.mark.parametrize("route", dispatch.ROUTES)
def test_each_engine_of_a_route_takes_over_from_the_one_before(route, monkeypatch):
    (A, v, options), objectives = example(route), []
    for engine in dict.fromkeys(dispatch.ROUTES[route].engines):
        solution = pmf.solve(A, v, **options)
        assert (solution.solver, solution.converged) == (engine, True)
        objectives.append(solution.objective)
        monkeypatch.setitem(dispatch.ENGINES, engine, lambda problem, turn: None)
    assert objectives == pytest.approx([objectives[0]] * len(objectives), rel=1e-9)


@solvers
@scales
@pytest.mark.parametrize("count", [60, 300])
@orders
def test_any_engine_can_be_asked_for(order, count, scale, solver):
    A, v, L = smooth(count, order)
    assert assert_optimal(A, v, scale, L, solver=solver).solver == solver


def test_the_active_set_leaves_a_very_wide_support_to_others():
    A, v, L = smooth(900, 1)
    assert pmf.solve(A, v, penalty=L, solver="active-set").solver == "interior-point"


def left_to_the_interior_point():
    A, v, L = smooth(1024, 2)
    bend, eye = naive.differences(32, 2), sparse.eye_array(32)
    yield "two axes", A, v, sparse.vstack([sparse.kron(bend, eye), sparse.kron(eye, bend)]), None
    yield "many constraints", A, v, L, LinearConstraint(naive.differences(1024, 1), ub=0)
    yield "narrow peaks", A, v, 1e-6 * L, None
    yield "high rank", *smooth(1024, 2, 100, "blur"), None


@pytest.mark.parametrize("case", list(left_to_the_interior_point()), ids=lambda case: case[0])
def test_auto_spares_osqp_what_it_is_slow_at(case, osqp_results):
    _, A, v, L, constraints = case
    solution = pmf.solve(A, v, penalty=L, constraints=constraints)
    assert (solution.solver, solution.converged, osqp_results) == ("interior-point", True, [])
    asked = pmf.solve(A, v, penalty=L, constraints=constraints, solver="osqp")
    assert osqp_results[-1].x.size > 1024
    assert asked.objective == pytest.approx(solution.objective, rel=1e-9)


@scales
@orders
def test_osqp_finds_the_support_among_all_the_weights(order, scale, osqp_results, work, capfd):
    A, v, L = smooth(10_000, order)
    solution = pmf.solve(A, v, scale=scale, penalty=L)
    assert (solution.solver, solution.converged) == ("osqp", True)
    assert capfd.readouterr() == ("", "")
    assert sum(result.info.iter for result in osqp_results) <= 75
    assert work["factor"] <= 10
    iterate = osqp_results[-1].x[:10_000]
    assert abs(iterate / iterate.sum() - solution.weights).sum() < 1e-3
    work.clear()
    other = pmf.solve(A, v, scale=scale, penalty=L, solver="interior-point")
    assert work["factor"] <= 30
    assert solution.objective == pytest.approx(other.objective, rel=1e-11)
    np.testing.assert_allclose(solution.weights, other.weights, atol=1e-10)
    assert 1000 < np.count_nonzero(solution.weights) < 9500


@orders
@pytest.mark.parametrize("n", [100, 300])
def test_auto_takes_osqp_for_decays_over_many_decades(n, order):
    A = np.exp(-np.outer(np.geomspace(1e-4, 10, n), np.geomspace(0.1, 1e4, 2000)))
    density = np.exp(-0.5 * np.linspace(-6, 9, 2000) ** 2)
    v = A @ density / density.sum() + 1e-3 * np.random.default_rng(0).standard_normal(n)
    assert pmf.solve(A, v, penalty=naive.roughness(2000, order)).solver == "osqp"


@orders
def test_the_exact_solves_change_few_of_osqps_zeros(order, osqp_results):
    A, v, L = smooth(10_000, order)
    weights = pmf.solve(A, v, penalty=L).weights
    support = osqp_results[-1].x[:10_000] > -osqp_results[-1].y[:10_000]
    assert np.mean(support != (weights > 0)) < 0.01


@pytest.mark.parametrize("seed", range(4))
def test_exact_solves_settle_where_a_stiff_curve_just_touches_zero(seed, work):
    A, v, L = smooth(10_000, 2, n=30, seed=seed)
    assert pmf.solve(A, v, penalty=L).solver == "osqp"
    assert work["factor"] <= 20


@pytest.mark.parametrize("order", [0, 1])
def test_a_user_can_check_osqps_gap(order):
    A, v, L = smooth(10_000, order)
    solution = pmf.solve(A, v, penalty=L, solver="osqp")
    gradient = 2 * (A.T @ (A @ solution.weights - v) + L.T @ (L @ solution.weights))
    assert gradient @ solution.weights - gradient.min() <= 1e-8 * solution.objective


@orders
def test_osqp_on_a_hundred_thousand_weights(order, work):
    A, v, L = smooth(100_000, order, n=30)
    solution = pmf.solve(A, v, penalty=L)
    assert (solution.solver, solution.converged) == ("osqp", True)
    assert work["factor"] <= 20
    other = pmf.solve(A, v, penalty=L, solver="interior-point")
    assert solution.objective == pytest.approx(other.objective, rel=1e-10)


@scales
@pytest.mark.parametrize("limits", [(0.45, 0.45), (0, 0.45), (0, 0.9), (0.99995, 1)])
def test_osqp_with_a_known_mean(limits, scale):
    A, v, L = smooth(2000, 2)
    known = LinearConstraint(np.linspace(0, 1, 2000), *limits)
    ours, other = (
        pmf.solve(A, v, scale=scale, penalty=L, constraints=known, solver=solver)
        for solver in ("osqp", "interior-point")
    )
    assert ours.converged
    assert ours.solver == "osqp" or limits[0] > 0.99  # No coarse grid has such a mean.
    assert ours.objective == pytest.approx(other.objective, rel=1e-9)


@pytest.mark.parametrize("value", [np.nan, 0.0, 1.0])
@pytest.mark.parametrize("penalised", [False, True])
def test_osqp_gets_no_credit_for_a_useless_iterate(penalised, value, monkeypatch):
    A, v, L = smooth(3000, 2)
    best, solve = pmf.solve(A, v, penalty=L if penalised else None), osqp.OSQP.solve

    def useless(self, **options):
        result = solve(self, **options)
        result.x, result.y = np.full_like(result.x, value), np.zeros_like(result.y)
        return result

    monkeypatch.setattr(osqp.OSQP, "solve", useless)
    solution = pmf.solve(A, v, penalty=L if penalised else None, solver="osqp")
    assert solution.solver == ("interior-point" if penalised else "active-set")
    assert solution.objective == pytest.approx(best.objective, rel=1e-9)


def test_a_batch_names_every_engine_that_it_needed():
    A, v, L = smooth(1200, 1)
    curves = [v, 0.99 * v, 2 * A[:, 0]]
    assert pmf.solve(A, curves[:2], penalty=L).solver == "osqp"
    singles = {pmf.solve(A, curve, penalty=L).solver for curve in curves}
    one, three = (pmf.solve(A, curves, penalty=L, workers=workers) for workers in (1, 3))
    assert singles == {"interior-point", "osqp"}
    assert one.solver == three.solver == "interior-point+osqp"
    np.testing.assert_array_equal(one.weights, three.weights)


def test_working_sets_read_a_large_matrix_about_once(work):
    assert pmf.solve(*naive.problem("laplace", 100, 20_000)).solver == "active-set"
    assert 1 <= work["price"] <= 2
    assert not work["factor"]


@scales
@pytest.mark.parametrize("order", [None, 2])
def test_a_batch_of_small_problems_stays_in_the_kernel(order, scale, work):
    A, v = naive.problem("laplace", 80, 100)
    curves = v + 1e-3 * np.random.default_rng(0).standard_normal((100, 80))
    batch = pmf.solve(A, curves, scale=scale, penalty=order and naive.roughness(100, order))
    assert (batch.solver, batch.converged.all(), work["solve"]) == ("active-set", True, 0)
