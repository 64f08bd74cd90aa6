"""Penalties and constraints."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import LinearConstraint

from fastest import pmf
from fastest.pmf._solve import solve_from
from fastest.pmf._weights import active_set, dispatch
from fastest.pmf._weights.certificate import certify
from fastest.pmf._weights.compression import compression_of
from fastest.pmf._weights.constraints import checked_constraints
from fastest.pmf._weights.matrix import Matrix
from fastest.pmf._weights.problem import WeightProblem
from tests.naive import weights as naive
from tests.pmf.test_solve import assert_optimal, scales, solvers


@pytest.fixture
def unaided(monkeypatch):
    """No dense solves help the interior point, as with a support too wide for them."""
    route = dispatch.Route(lambda problem: True, ("interior-point",))
    monkeypatch.setattr(dispatch, "ROUTES", {"only": route})
    monkeypatch.setattr(dispatch, "_sharpened", lambda problem, answer: answer)


def penalties(side):
    count, rng = side * side, np.random.default_rng(0)
    bend, eye = naive.differences(side, 2), sparse.eye_array(side)
    return {
        "ridge": naive.differences(count, 0),
        "slope": naive.differences(count, 1),
        "bend": naive.differences(count, 2),
        "bend, dense": naive.differences(count, 2).toarray(),
        "surface": sparse.vstack([sparse.kron(bend, eye), sparse.kron(eye, bend)]),
        "scattered": naive.differences(count, 2)[:, rng.permutation(count)],
        "full": rng.normal(size=(count, count)) / side,
    }


@solvers
@scales
@pytest.mark.parametrize("side", [7, 15])
@pytest.mark.parametrize("name", penalties(3))
def test_penalties(name, side, scale, solver, unaided):
    A, v = naive.problem("laplace", 50, side * side)
    for weight in (1e-3, 10):
        assert_optimal(A, v, scale, weight * penalties(side)[name], solver=solver)


@scales
@pytest.mark.parametrize("noise", [0, 1e-3])
@pytest.mark.parametrize("weight", [0, 1e-9, 1e-6, 1e5])
def test_very_weak_and_very_stiff_penalties(weight, noise, scale):
    A, v = naive.problem("laplace", 50, 250, noise)
    assert_optimal(A, v, scale, weight * naive.differences(250, 2))


@scales
@pytest.mark.parametrize(("order", "weight"), [(0, 1e-6), (1, 1e-5), (2, 1e-4)])
def test_noise_free_data_with_a_wide_support(order, weight, scale, unaided):
    A, v = naive.problem("laplace", 50, 300, noise=0)
    assert_optimal(A, v, scale, weight * naive.differences(300, order))


@pytest.mark.parametrize("unit", [1e-21, 1e40])
def test_units_and_offsets_do_not_matter_with_a_penalty(unit):
    (A, v), L = naive.problem("laplace", 50, 300), naive.differences(300, 2)
    plain = pmf.solve(A, v, penalty=L).weights
    scaled = pmf.solve(unit * A, unit * v, penalty=unit * L).weights
    np.testing.assert_allclose(scaled, plain, atol=1e-9)
    np.testing.assert_allclose(pmf.solve(A + 1e6, v + 1e6, penalty=L).weights, plain, atol=1e-6)


@scales
def test_a_large_sparse_blur_stays_sparse(scale):
    count, rng = 30_000, np.random.default_rng(0)
    A = sparse.diags_array([0.2, 0.6, 0.2], offsets=[-1, 0, 1], shape=(count, count))
    v = A @ rng.dirichlet(np.ones(count)) + rng.normal(size=count) / count
    solution = pmf.solve(A, v, scale=scale)
    w = solution.scale * solution.weights
    gradient = 2 * A.T @ (A @ w - v)
    assert gradient @ w - solution.scale * gradient.min() <= 1e-8 * solution.objective


@scales
def test_a_sparse_matrix_with_a_penalty(scale, unaided):
    rng = np.random.default_rng(0)
    A = sparse.random_array((40, 400), density=0.1, rng=rng)
    assert_optimal(A, rng.random(40) / 9, scale, 0.1 * naive.differences(400, 1))


@solvers
@scales
@pytest.mark.parametrize("weight", [None, 0.1])
@pytest.mark.parametrize("form", ["equal", "at most", "repeated", "two-sided", "offset"])
def test_a_known_mean(form, weight, scale, solver):
    (A, v), x = naive.problem("laplace", 40, 30), np.linspace(0, 1, 30)
    constraints = {
        "equal": LinearConstraint(x, 0.4, 0.4),
        "at most": LinearConstraint(1e-21 * x, ub=0.4e-21),
        "repeated": LinearConstraint([x, 2 * x, np.ones(30)], [0.4, 0.8, 1], [0.4, 0.8, 1]),
        "two-sided": [LinearConstraint(x, lb=0.4), LinearConstraint(x, ub=0.4)],
        "offset": LinearConstraint(x + 1e3, 1e3, 1e3 + 0.4),
    }[form]
    solution = assert_optimal(
        A,
        v,
        scale,
        weight and weight * naive.differences(30, 2),
        lambda A, v, *rest: naive.with_mean(A, v, x, 0.4, *rest),
        constraints=constraints,
        solver=solver,
    )
    assert solution.weights @ x == pytest.approx(0.4, abs=1e-11)


@solvers
@scales
@pytest.mark.parametrize("weight", [None, 1.0])
@pytest.mark.parametrize("count", [20, 60, 250])
def test_a_falling_shape(count, weight, scale, solver, unaided):
    A, v = naive.problem("laplace", 40, count)
    A = sparse.csr_array(A)  # So that no change of unknowns removes the constraints.
    falling = LinearConstraint(naive.differences(count, 1), ub=0)
    penalty = weight and naive.differences(count, 2)
    solution = assert_optimal(
        A, v, scale, penalty, naive.monotone, constraints=falling, solver=solver
    )
    assert np.diff(solution.weights).max() < 1e-12


@scales
@pytest.mark.parametrize("noise", [1e-3, 1e-5])
@pytest.mark.parametrize("shape", ["falling", "convex"])
def test_a_shape_that_the_truth_has(shape, noise, scale, unaided):
    A, truth = naive.kernel("laplace", 60, 1000), np.exp(-np.linspace(0, 4, 1000))
    v = A @ truth / truth.sum() + noise * np.random.default_rng(0).standard_normal(60)
    if shape == "falling":
        reference, known = naive.monotone, LinearConstraint(naive.differences(1000, 1), ub=0)
    else:
        reference, known = naive.convex, LinearConstraint(naive.differences(1000, 2), lb=0)
    assert_optimal(sparse.csr_array(A), v, scale, None, reference, constraints=known)


@scales
@pytest.mark.parametrize("noise", [1e-3, 1e-7, 0])
@pytest.mark.parametrize("shape", ["falling", "rising", "convex"])
def test_monotone_and_convex_weights_are_exact_on_close_data(shape, noise, scale):
    A, truth = naive.kernel("laplace", 40, 600), np.exp(-np.linspace(0, 4, 600))
    v = A @ truth / truth.sum() + noise * np.random.default_rng(0).standard_normal(40)
    order, sign = {"falling": (1, -1), "rising": (1, 1), "convex": (2, 1)}[shape]
    rows = sign * naive.differences(600, order)

    def rising(A, *rest):
        return naive.monotone(A[:, ::-1], *rest)[::-1]

    reference = {"falling": naive.monotone, "rising": rising, "convex": naive.convex}[shape]
    A = A[:, ::-1] if shape == "rising" else A
    solution = assert_optimal(A, v, scale, None, reference, constraints=LinearConstraint(rows, 0))
    assert (rows @ solution.weights).min() > -1e-17


@scales
@pytest.mark.parametrize("direction", [1, -1])
def test_weights_that_are_both_monotone_and_convex(direction, scale):
    (A, v), nodes = naive.problem("laplace", 40, 900), np.arange(900)
    ramps = np.c_[np.maximum(nodes[1:] - nodes[:, None], 0), np.ones(900)][::direction]
    ramps /= ramps.sum(axis=0)
    both = [
        LinearConstraint(direction * naive.differences(900, 1), ub=0),
        LinearConstraint(naive.differences(900, 2), lb=0),
    ]

    def reference(A, v, scale, _):
        return ramps @ naive.nnls(A @ ramps, v, scale)

    assert_optimal(A, v, scale, None, reference, constraints=both)


@scales
@pytest.mark.parametrize(("weight", "noise"), [(None, 1e-7), (0.1, 1e-3)])
def test_a_shape_with_a_known_mean(weight, noise, scale):
    A, x = naive.kernel("laplace", 30, 210), np.linspace(0, 1, 210)
    truth = np.exp(-9 * x) / np.exp(-9 * x).sum()
    v = A @ truth + noise * np.random.default_rng(0).standard_normal(30)
    blocks, mean = np.triu(np.ones((210, 210))) / np.arange(1, 211), truth @ x
    known = [LinearConstraint(x, mean, mean), LinearConstraint(naive.differences(210, 1), ub=0)]

    def reference(A, v, scale, L):
        L = None if L is None else L @ blocks
        return blocks @ naive.with_mean(A @ blocks, v, x @ blocks, mean, scale, L)

    penalty = weight and weight * naive.differences(210, 2)
    solution = assert_optimal(A, v, scale, penalty, reference, constraints=known)
    assert solution.weights @ x == pytest.approx(mean, abs=1e-11)


@pytest.mark.parametrize("weight", [None, 1.0])
@pytest.mark.parametrize("form", ["mean", "weight", "bounds", "falling"])
def test_limits_at_an_extreme_leave_exact_zeros(form, weight):
    (A, v), x = naive.problem("laplace", 20, 100), np.linspace(1, 2, 100)
    nothing = LinearConstraint(sparse.eye_array(100), ub=np.where(x == 1, 1, 0))
    constraints = {
        "mean": LinearConstraint(x, ub=1),
        "weight": LinearConstraint(np.eye(100), lb=x == 1),
        "bounds": nothing,
        "falling": [LinearConstraint(naive.differences(100, 1), ub=0), nothing],
    }[form]
    penalty = weight and naive.differences(100, 2)
    solution = pmf.solve(A, [v, -v], scale="fit", penalty=penalty, constraints=constraints)
    assert solution.converged.all()
    assert (solution.weights == (x == 1)).all()


@scales
@pytest.mark.parametrize("moment", [1e-6, 1e-8])
def test_a_small_moment_of_nodes_that_span_many_decades(moment, scale):
    tau = np.geomspace(1e-6, 1e3, 60)
    A = np.exp(-np.geomspace(1e-6, 1, 40)[:, None] / tau)
    v = A[:, 15:24].mean(axis=1) + 1e-3 * np.random.default_rng(0).standard_normal(40)

    def reference(A, v, scale, penalty):
        return naive.with_mean(A, v, tau**2, moment, scale, penalty)

    known = LinearConstraint(tau**2, moment, moment)
    solution = assert_optimal(A, v, scale, None, reference, constraints=known)
    assert solution.weights @ tau**2 == pytest.approx(moment, rel=1e-10, abs=0)


@scales
@pytest.mark.parametrize("count", [240, 800])
def test_a_band_around_the_cdf(count, scale, unaided):
    (A, v), sums = naive.problem("laplace", 40, count), np.tri(count)[:: count // 40]
    band = LinearConstraint(sums, sums.mean(axis=1) - 0.05, sums.mean(axis=1) + 0.05)
    solution = pmf.solve(A, v, scale=scale, constraints=band)
    problem = WeightProblem(
        Matrix("A", A), v, scale != "fit", None, checked_constraints(band, count)
    )
    dense = active_set.solve(problem, np.zeros(count))
    assert solution.converged
    assert dense.converged
    assert solution.objective == pytest.approx(dense.objective, rel=1e-8)


@pytest.mark.parametrize("step", [3, 20])
@pytest.mark.parametrize("side", ["lb", "ub", "both"])
@pytest.mark.parametrize("tails", ["thin", "cut"])
def test_limits_on_the_cdf_that_are_nearly_0_or_1(tails, side, step):
    A, x, sums = naive.kernel("laplace", 30, 150), np.linspace(0, 1, 150), np.tri(150)[::step]
    truth = np.exp(-0.5 * ((x - 0.4) / 0.07) ** 2) if tails == "thin" else np.exp(-x) * (x < 0.7)
    truth /= truth.sum()
    v = A @ truth + 1e-3 * np.random.default_rng(0).standard_normal(30)
    limits = dict.fromkeys(["lb", "ub"] if side == "both" else [side], sums @ truth)
    known = [LinearConstraint(sums, **limits), LinearConstraint(x, x @ truth, x @ truth)]
    solution = pmf.solve(A, v, constraints=known)
    assert solution.converged
    assert solution.objective <= naive.objective(A, v, truth)
    assert min(np.min(part.residual(solution.weights)) for part in known) > -1e-11


@pytest.mark.parametrize("seed", range(4))
def test_a_perfect_fit_needs_no_multipliers(seed):
    A, rng = naive.kernel("laplace", 3, 240), np.random.default_rng(seed)
    weights = np.sort(rng.dirichlet(np.ones(240)))[::-1].copy()
    v = A @ weights
    cone = checked_constraints(LinearConstraint(naive.differences(240, 1), ub=0), 240)
    problem = WeightProblem(Matrix("A", A), v * (1 + 4e-16), True, None, cone)
    assert certify(problem, weights, rng.random(239)).converged
    assert not certify(problem, 0.999 * weights + 0.001 / 240, rng.random(239)).converged


@scales
@pytest.mark.parametrize("count", [100, 300])
def test_forbidden_nodes_are_no_atoms(count, scale):
    (A, v), forbidden = naive.problem("laplace", 40, count, 0.1), np.arange(count) > count / 2
    solution = pmf.solve(A, v, scale=scale, constraints=LinearConstraint(forbidden, 0, 0))
    assert solution.converged
    assert not solution.weights[forbidden].any()
    assert np.count_nonzero(solution.weights) < 10


@scales
@pytest.mark.parametrize("weight", [None, 1.0])
def test_a_forbidden_range_among_many_columns(weight, scale):
    (A, v), allowed = naive.problem("laplace", 40, 400), np.arange(400) < 250

    def reference(A, v, scale, penalty):
        penalty = None if penalty is None else penalty[:, :250]
        return np.r_[naive.nnls(A[:, :250], v, scale, penalty), np.zeros(150)]

    penalty, nothing = weight and naive.differences(400, 1), LinearConstraint(~allowed, 0, 0)
    solution = assert_optimal(A, v, scale, penalty, reference, constraints=nothing)
    assert solution.solver == ("interior-point" if weight else "active-set")
    assert not solution.weights[~allowed].any()


@pytest.mark.parametrize("count", [10, 100, 300])
def test_capped_weights_have_a_closed_form(count):
    capped = LinearConstraint(sparse.eye_array(count), 0, 2 / count)
    solution = pmf.solve(np.eye(count), np.arange(count), constraints=capped)
    expected = np.where(np.arange(count) < count / 2, 0, 2 / count)
    np.testing.assert_allclose(solution.weights, expected, atol=1e-10)


@pytest.mark.parametrize("count", [30, 300])
@pytest.mark.parametrize("weight", [None, 1.0])
def test_data_of_the_wrong_sign_get_a_scale_of_zero(weight, count):
    (A, v), x = naive.problem("laplace", 40, count), np.linspace(0, 1, count)
    penalty, mean = weight and naive.differences(count, 1), LinearConstraint(x, 0.2, 0.2)
    solution = pmf.solve(A, -v, scale="fit", penalty=penalty, constraints=mean)
    assert (solution.scale, solution.objective) == (0, pytest.approx(v @ v))
    assert solution.weights @ x == pytest.approx(0.2)


@solvers
@scales
@pytest.mark.parametrize(
    "constraints",
    [
        LinearConstraint(np.arange(50), lb=50),
        LinearConstraint(np.arange(50), lb=3, ub=2),
        LinearConstraint([np.arange(50), np.arange(50) ** 2], [10, 0], [10, 99.99]),
        LinearConstraint(np.eye(50), ub=0.0199),
        LinearConstraint([np.arange(50), np.arange(50)], [0, 49], [0, 49]),
        [LinearConstraint(naive.differences(50, 1), ub=0), LinearConstraint(np.arange(50), lb=25)],
    ],
)
def test_impossible_constraints(constraints, scale, solver):
    A, v = naive.problem("laplace", 20, 50)
    with pytest.raises(ValueError, match="constraints are impossible"):
        pmf.solve(A, v, scale=scale, constraints=constraints, solver=solver)


@pytest.mark.parametrize(("count", "curves"), [(40, 70), (250, 4)])
def test_penalised_batches_do_not_depend_on_workers(count, curves):
    (A, v), L = naive.problem("laplace", 50, count), naive.differences(count, 2)
    data = v + 1e-3 * np.random.default_rng(0).standard_normal((curves, 50))
    one, three = (pmf.solve(A, data, penalty=L, workers=workers) for workers in (1, 3))
    np.testing.assert_array_equal(one.weights, three.weights)
    assert one.objective[-1] == pytest.approx(assert_optimal(A, data[-1], 1.0, L).objective)


@scales
@pytest.mark.parametrize("count", [40, 250])
def test_warm_starts_along_a_path_of_penalties(count, scale):
    (A, v), L = naive.problem("laplace", 50, count), naive.differences(count, 2)
    matrix, start = Matrix("A", A), np.eye(count)[0]
    for weight in (10, 1, 0.1, 0):
        solution = solve_from(matrix, v, start, scale, weight * L)
        best = naive.objective(A, v, naive.nnls(A, v, scale, weight * L), weight * L)
        assert solution.objective == pytest.approx(best, rel=1e-9)
        start = solution.scale * solution.weights


@scales
@pytest.mark.filterwarnings("ignore:(?!.*proved)")
def test_a_fit_with_a_forbidden_range_is_proved(scale):
    t = np.linspace(0, 5, 30)
    v = (np.exp(-0.5 * t) + np.exp(-3 * t)) / 2
    options = {"log": True, "scale": scale}

    def model(t, rate):
        return np.exp(-rate * t)

    fit = pmf.fit(model, t, v, (0.05, 50), moments=[(lambda k: k > 2, 0, 0)], **options)
    within = pmf.fit(model, t, v, (0.05, 2), **options)
    assert fit.converged
    assert fit.rss == pytest.approx(within.rss, rel=1e-5)


@scales
@pytest.mark.parametrize("noise", [1e-3, 1e-6])
def test_noise_in_the_entries_is_left_out_of_the_search_only(noise, scale, unaided):
    (A, v), L = naive.problem("laplace", 150, 250, noise), 0.1 * naive.differences(250, 2)
    A = A.astype(np.float32)
    rough, exact = (compression_of(Matrix("A", A), denoise) for denoise in (True, False))
    assert len(rough.rows) < 30 < 100 < len(exact.rows)
    assert_optimal(A, v, scale, L)


@scales
@pytest.mark.parametrize("falling", [False, True])
def test_noise_in_the_entries_counts_when_the_data_are_as_exact(falling, scale, unaided):
    A, truth = naive.kernel("laplace", 150, 300).astype(np.float32), np.exp(-np.arange(300) / 75)
    v = A @ truth / truth.sum() + 3e-8 * np.random.default_rng(0).standard_normal(150)
    known = [LinearConstraint(naive.differences(300, 1), ub=0)] * falling
    reference = naive.monotone if falling else naive.nnls
    assert_optimal(A, v, scale, 1e-5 * naive.differences(300, 0), reference, constraints=known)


@scales
@pytest.mark.parametrize("noise", [0, 1e-6, 1e-2])
def test_random_penalised_problems(noise, scale):
    for seed in range(25):
        rng = np.random.default_rng(seed)
        n, count = rng.integers(1, 30), rng.integers(3, 120)
        A = rng.normal(size=(n, count)) if seed % 2 else naive.kernel("laplace", n, count)
        v = A @ rng.dirichlet(np.full(count, 0.3)) + noise * rng.normal(size=n)
        L = 10 ** rng.uniform(-6, 2) * naive.differences(count, seed % 3)
        assert_optimal(A, v, scale, L)
