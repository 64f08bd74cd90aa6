import pickle

import numpy as np
import pytest
from scipy import sparse

import fastest
from fastest import pmf
from fastest.pmf._weights.dispatch import ENGINES
from tests.naive import weights as naive

solvers = pytest.mark.parametrize("solver", ENGINES)
scales = pytest.mark.parametrize("scale", [1.0, "fit"])


def assert_optimal(A, v, scale=1.0, penalty=None, reference=naive.nnls, **options):
    """Solve, and hold the result to the whole contract."""
    solution = pmf.solve(A, v, scale=scale, penalty=penalty, **options)
    A, p = naive.dense(A), solution.weights
    best = naive.objective(A, v, reference(A, v, scale, penalty), penalty)
    reached = naive.objective(A, v, solution.scale * p, penalty)
    rounding = 1e-27 * np.sum((abs(A) @ abs(solution.scale * p) + abs(v)) ** 2)
    assert solution.converged
    assert p.min() >= 0
    assert p.sum() == pytest.approx(1, abs=1e-14)
    assert reached <= best * (1 + 1e-8) + rounding
    assert solution.objective == pytest.approx(reached, rel=1e-7, abs=rounding)
    return solution


def test_projection_on_the_simplex():
    solution = pmf.solve(np.eye(3), [0.8, 0.6, -1.0])
    np.testing.assert_allclose(solution.weights, [0.6, 0.4, 0.0], atol=1e-15)
    assert solution.objective == pytest.approx(1.08)
    assert (solution.scale, solution.solver) == (1.0, "active-set")


@solvers
@pytest.mark.parametrize("scale", [1.0, 0.7, -1.0, "fit"])
@pytest.mark.parametrize("kind", ["laplace", "logistic", "blur"])
@pytest.mark.parametrize("shape", [(60, 40), (40, 500)])
def test_kernels(kind, shape, scale, solver):
    assert_optimal(*naive.problem(kind, *shape), scale, solver=solver)


@scales
@pytest.mark.parametrize("noise", [1e-2, 1e-7, 0])
@pytest.mark.parametrize("order", ["sorted", "shuffled", "column-major"])
def test_more_columns_than_are_copied(scale, noise, order):
    A, v = naive.problem("laplace", 60, 9000, noise)
    if order == "shuffled":
        A = np.random.default_rng(0).permutation(A, axis=1)
    assert_optimal(np.asarray(A, order="F" if order == "column-major" else "C"), v, scale)


@solvers
@scales
def test_random_problems(scale, solver):
    for seed in range(150 if solver == "active-set" else 30):
        rng = np.random.default_rng(seed)
        n, count, rank = rng.integers(1, 40, 3)
        A = rng.normal(size=(n, rank)) @ rng.normal(size=(rank, count)) + rng.choice([0, 3])
        A = np.round(A) if seed % 3 == 0 else A
        v = A @ rng.dirichlet(np.full(count, 0.3)) + rng.choice([0, 1e-3, 3]) * rng.normal(size=n)
        assert_optimal(A, v, scale, solver=solver)


@solvers
def test_tumour_data(public_file, solver):
    data = np.load(public_file("data/tumour_two_groups.npz"))
    solution = pmf.solve(data["A"], data["v"], solver=solver)
    assert solution.objective == pytest.approx(0.03912862622, abs=1e-11)
    assert solution.solver == solver


@solvers
@scales
@pytest.mark.parametrize("unit", [1e-100, 1e-21, 1e40, 1e100])
def test_units_do_not_matter(unit, scale, solver):
    A, v = naive.problem("laplace", 50, 60)
    plain = pmf.solve(A, v, scale=scale)
    solution = pmf.solve(unit * A, unit * v, scale=scale, solver=solver)
    np.testing.assert_allclose(solution.weights, plain.weights, atol=1e-8)
    assert solution.objective == pytest.approx(unit**2 * plain.objective, rel=1e-10, abs=0)


@solvers
@pytest.mark.parametrize("count", [60, 12_000])
def test_a_large_constant_does_not_matter(solver, count):
    A, v = (x + 1e9 for x in naive.problem("laplace", 50, count))
    plain, solution = pmf.solve(A - 1e9, v - 1e9), pmf.solve(A, v, solver=solver)
    assert solution.objective == pytest.approx(plain.objective, rel=1e-9)


def awkward_problems():
    rng = np.random.default_rng(1)
    A, v = naive.problem("laplace", 30, 20)
    yield "repeated columns", np.repeat(A, 3, axis=1), v
    yield "nearly repeated columns", np.hstack([A, A * (1 + 1e-13 * rng.normal(size=A.shape))]), v
    yield "a zero column", np.c_[A, np.zeros(30)], v / 2
    yield "only zeros", np.zeros((4, 3)), np.ones(4)
    yield "zero data", A, np.zeros(30)
    yield "zeros throughout", np.zeros((4, 3)), np.zeros(4)
    yield "one column", A[:, :1], v
    yield "one row", A[5:6], v[5:6]
    yield "one entry", np.array([[2.0]]), np.array([3.0])
    yield "float32 of many sizes", (A * np.geomspace(1e-8, 1e8, 20)).astype(np.float32), v
    yield "whole numbers", rng.integers(0, 9, (30, 20)), 9 * v
    yield "column-major", np.asfortranarray(A), v
    yield "strided", np.repeat(A, 2, axis=1)[::-1, ::2], np.repeat(v, 2)[::-2]
    yield "read-only", np.broadcast_to(A, A.shape), np.broadcast_to(v, v.shape)
    yield "noise-free", *naive.problem("laplace", 30, 200, noise=0)
    yield "every column in use", np.eye(80) + 0.01, np.full(80, 0.01 + 1 / 80)
    yield "all mass on one node", A, A[:, 7]
    yield "data of the wrong sign", A, -v
    yield "sparse", sparse.random_array((40, 300), density=0.1, rng=rng), rng.random(40) / 9


@solvers
@scales
@pytest.mark.parametrize("case", list(awkward_problems()), ids=lambda case: case[0])
def test_awkward_inputs(case, scale, solver):
    _, A, v = case
    before = naive.dense(A).copy(), v.copy()
    assert_optimal(A, v, scale, solver=solver)
    np.testing.assert_array_equal(naive.dense(A), before[0])
    np.testing.assert_array_equal(v, before[1])


def test_a_zero_column_carries_mass():
    solution = pmf.solve([[1.0, 0.0], [2.0, 0.0]], [0.25, 0.5])
    np.testing.assert_allclose(solution.weights, [0.25, 0.75])


@scales
@pytest.mark.parametrize("curves", [1, 5, 300])
def test_batches(scale, curves):
    A, v = naive.problem("laplace", 80, 50)
    data = v + 1e-3 * np.random.default_rng(0).standard_normal((curves, 80))
    batch = pmf.solve(A, data, scale=scale, workers=1)
    assert batch.weights.shape == (curves, 50)
    assert batch.converged.all()
    for k in range(0, curves, 40):
        single = assert_optimal(A, data[k], scale)
        assert batch.objective[k] == pytest.approx(single.objective, rel=1e-10)
        assert batch.scale[k] == pytest.approx(single.scale, rel=1e-8)
    threaded = pmf.solve(A, np.asfortranarray(data), scale=scale, workers=3)
    np.testing.assert_array_equal(threaded.weights, batch.weights)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"A": np.ones((0, 2)), "v": []}, ValueError, "A must have at least one row"),
        ({"A": np.ones((3, 0))}, ValueError, "A must have at least one row"),
        ({"A": np.ones(3)}, ValueError, "A must have two dimensions"),
        ({"A": [[1, 2], [3, np.nan], [5, 6]]}, ValueError, r"A\[1, 1\] is nan"),
        ({"A": [[1, 2], [3, 4], [-np.inf, 6]]}, ValueError, r"A\[2, 0\] is -inf"),
        ({"A": sparse.csr_array([[1, np.nan]] * 3)}, ValueError, "A must be finite"),
        ({"A": np.full((3, 2), 1e200)}, ValueError, "change the units"),
        ({"A": np.ones((3, 2), complex)}, TypeError, "A must be real"),
        ({"v": np.ones(2)}, ValueError, r"v must have the shape \(3,\)"),
        ({"v": np.ones((0, 3))}, ValueError, "at least one curve"),
        ({"v": [1, np.nan, 2]}, ValueError, r"v\[1\] is nan"),
        ({"v": np.full(3, 1e-200)}, ValueError, "change the units"),
        ({"scale": 0}, ValueError, "scale must not be 0"),
        ({"scale": "free"}, ValueError, "scale must be a number or 'fit'"),
        ({"solver": "nnls"}, ValueError, "solver must be one of"),
        ({"workers": 0}, ValueError, "workers must be at least 1"),
        ({"penalty": np.eye(3)}, ValueError, "penalty must have A's 2 columns"),
        ({"penalty": [[np.inf, 0]]}, ValueError, "penalty must be finite"),
        ({"constraints": np.eye(2)}, TypeError, "LinearConstraint"),
    ],
)
def test_bad_input(change, error, message):
    with pytest.raises(error, match=message):
        pmf.solve(**{"A": np.ones((3, 2)), "v": np.ones(3), **change})


@solvers
@pytest.mark.parametrize("column", [0, 7001])
def test_nan_in_a_large_matrix(column, solver):
    A, v = naive.problem("laplace", 60, 9000)
    A[17, column] = np.nan
    with pytest.raises(ValueError, match=rf"A\[17, {column}\] is nan"):
        pmf.solve(A, v, solver=solver)


def test_solutions_print_and_pickle():
    solution = pmf.solve(np.eye(3), [0.8, 0.6, -1.0])
    assert repr(pickle.loads(pickle.dumps(solution))) == repr(solution)
    assert repr(solution).startswith("Solution(2 of 3 weights positive, scale=1, objective=1.08")
    assert "3 curves of 3 weights, 3 converged" in repr(pmf.solve(np.eye(3), np.eye(3)))


@scales
@pytest.mark.parametrize("noise", [0, 1e-7, 1e-2])
@pytest.mark.parametrize("kind", ["normal", "positive", "sparse", "float32"])
def test_independent_columns(kind, noise, scale):
    rng = np.random.default_rng(0)
    A = rng.normal(size=(500, 150)) if kind == "normal" else rng.random((500, 150))
    A = sparse.csr_array(A * (A < 0.05)) if kind == "sparse" else A
    A = A.astype(np.float32) if kind == "float32" else A
    truth = rng.dirichlet(np.ones(150)) * rng.choice([0, 2], 150)
    v = A @ (truth / truth.sum()) + noise * rng.normal(size=500)
    solution = assert_optimal(A, v, scale)
    assert solution.solver == "active-set"
    assert noise or solution.weights[truth == 0].max() < 1e-14


def test_tables():
    A = np.eye(3)
    single, batch = pmf.solve(A, [0.8, 0.6, -1.0]).table(), pmf.solve(A, 2 * A, scale="fit").table()
    assert single["node"].tolist() == [0, 1, 2]
    assert single["weight"] == pytest.approx([0.6, 0.4, 0])
    assert list(batch) == ["curve", "scale", "objective", "gap", "converged"]
    assert batch["scale"] == pytest.approx([2, 2, 2])


@pytest.mark.parametrize("v", [[0.8, 0.6, -1.0], np.eye(3)])
def test_solutions_are_saved(v, tmp_path):
    solution = pmf.solve(np.eye(3), v)
    solution.save(tmp_path / "solution.npz")
    np.testing.assert_equal(vars(fastest.load(tmp_path / "solution.npz")), vars(solution))
