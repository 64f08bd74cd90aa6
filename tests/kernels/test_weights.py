"""The weights' kernels alone. In `solve` another method would take over, and hide their faults."""

import numpy as np
import pytest

from fastest._kernels.weights import active_set, basis
from fastest._kernels.weights.certificate import certify_each
from fastest.pmf._weights.dense import Answers, by_cholesky
from fastest.pmf._weights.matrix import Matrix
from tests.naive import weights as naive

scales = pytest.mark.parametrize("scale", [1.0, "fit"])


def smoothest(A, v, scale, L, start, stiffness=None):
    out, pair = Answers.starting(start[None].copy()), (A.T.copy(), v[None])
    by_cholesky(pair, pair, scale != "fit", Matrix("L", L), stiffness, out.weights, out.verdicts())
    return Answers(*(field[0] for field in out))


@scales
@pytest.mark.parametrize("warm", [False, True])
def test_cholesky_updates(warm, scale):
    (A, v), L = naive.problem("laplace", 50, 90), naive.differences(90, 2)
    stiffness = np.random.default_rng(0).uniform(0.1, 1, (1, 88))
    found, stiff = smoothest(A, v, scale, L, np.full(90, warm / 90), stiffness), L * stiffness.T
    best = naive.nnls(A, v, scale, stiff)
    assert found.converged
    assert found.weights == pytest.approx(best, abs=1e-8)
    assert found.objectives == pytest.approx(naive.objective(A, v, best, stiff), rel=1e-10)
    assert found.gaps <= 1e-8 * found.objectives


def test_cholesky_updates_bear_a_stiff_penalty():
    (A, v), L = naive.problem("laplace", 50, 40), 4e5 * naive.differences(40, 1)
    assert smoothest(A, v, 1.0, L, np.zeros(40)).converged


def test_cholesky_updates_when_every_column_fits_and_nothing_is_rough():
    found = smoothest(np.ones((4, 3)), np.ones(4), 1.0, 0 * naive.differences(3, 1), np.zeros(3))
    assert found.weights.sum() == pytest.approx(1)


def test_the_gap_of_weights_that_are_not_optimal():
    (A, v), out = naive.problem("laplace", 20, 11), Answers.starting(np.full((1, 11), 1 / 11))
    certify_each(A.T.copy(), v[None], True, out.weights, *out.verdicts())
    assert out.objectives[0] == pytest.approx(naive.objective(A, v, out.weights[0]))
    assert out.gaps[0] == pytest.approx(naive.gap(A, v, out.weights[0], 1.0))
    assert not out.converged[0]


def basis_of(columns, target, room):
    found = basis.new_basis(room, target.size)
    found.residual[:] = target
    for j, column in enumerate(columns):
        found.q[found.size[0]] = column
        basis.append(found, j, np.linalg.norm(column), False)
    return found


def test_a_full_basis_takes_no_more():
    assert basis_of(np.eye(4), np.ones(4), 2).size[0] == 2


def test_settling_drops_members_in_the_order_that_they_reach_zero():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        A, v, weights = rng.normal(size=(9, 8)), rng.normal(size=9), rng.random(8)
        expected = weights.copy()
        while (kept := expected > 0).any():
            step = np.linalg.lstsq(A[:, kept], v)[0] - expected[kept]
            reach = np.where(step < 0, expected[kept] / -step, np.inf)
            expected[kept] += min(reach.min(), 1) * step
            if reach.min() > 1:
                break
            expected[np.flatnonzero(kept)[reach.argmin()]] = 0
        basis.settle(basis_of(A.T, v, 8), weights)
        assert weights == pytest.approx(expected)


def test_neighbours_lie_on_both_sides():
    queue = np.empty(6, np.int64)
    queued = active_set._queue_neighbours(np.array([0, 5, 9]), 3, 2, 10, queue)
    assert queue[:queued].tolist() == [2, 3, 7, 7]
