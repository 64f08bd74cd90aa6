"""Separable models, against the Kronecker product spelt out."""

import pickle
import tracemalloc

import numpy as np
import pytest

from fastest import pmf
from fastest.pmf.models import debye, decay, recovery, separable
from tests.naive.fit import grid, least_rss

T1, T2 = np.geomspace(0.05, 20, 9), np.linspace(0.05, 4, 24)
NODES, WEIGHTS = np.array([[0.4, 0.2], [3.0, 1.1]]), np.array([0.3, 0.7])
BOUNDS = [(0.1, 10), (0.1, 5)]
RNG = np.random.default_rng(0)
WHITE, UNEVEN = RNG.standard_normal((9, 24)), RNG.uniform(0.5, 2, (9, 24))


def mean(model):
    return model((T1[:, None], T2[:, None]), *NODES.T) @ WEIGHTS


@pytest.mark.parametrize("first", [decay, recovery])
@pytest.mark.parametrize("second", [decay, recovery])
@pytest.mark.parametrize("kind", ["even", "sigma", "gaps", "covariance"])
def test_a_grid_reaches_the_optimum_of_the_full_matrix(first, second, kind):
    model = separable(first, second)
    sigma = UNEVEN if kind in ("sigma", "covariance") else np.ones((9, 24))
    v = mean(model) + 0.01 * sigma * WHITE
    if kind == "gaps":
        v[UNEVEN > 1.8] = v[:, 5] = np.nan
    options = {"sigma": {"sigma": sigma}, "covariance": {"noise": np.diag(sigma.ravel() ** 2)}}
    fit = pmf.fit(model, (T1, T2), v, BOUNDS, grid=25, **options.get(kind, {}))
    A = model((T1[:, None], T2[:, None]), *grid(BOUNDS, 25, log=True)).reshape(9 * 24, -1)
    terms = [np.kron(np.ones((9, 1)), np.eye(24))] * (first is recovery)
    terms += [np.kron(np.eye(9), np.ones((24, 1)))] * (second is recovery)
    seen = ~np.isnan(v.ravel())
    white = (np.column_stack([v.ravel(), A, *terms]) / sigma.reshape(-1, 1))[seen]
    free = white[:, 626:][:, white[:, 626:].any(axis=0)] if terms else None
    assert fit.objective == pytest.approx(least_rss(white[:, 1:626], white[:, 0], terms=free))
    assert fit.rss == pytest.approx(np.nansum(fit.residuals**2))
    assert fit.converged
    adaptive = pmf.fit(model, (T1, T2), v, BOUNDS, **options.get(kind, {}))
    assert 0.95 * fit.objective < adaptive.objective <= fit.objective
    assert adaptive.converged


def test_an_incomplete_inversion_is_absorbed_along_its_own_axis():
    v = ((1 - 1.7 * decay(T1[:, None], NODES[:, 0])) * WEIGHTS) @ decay(T2[:, None], NODES[:, 1]).T
    fit = pmf.fit(separable(recovery, decay), (T1, T2), v)
    assert fit.measure.nodes == pytest.approx(NODES, rel=1e-6)
    assert fit.scale == pytest.approx(0.85)
    assert fit.baseline == pytest.approx(
        np.tile(0.15 * decay(T2[:, None], NODES[:, 1]) @ WEIGHTS, (9, 1))
    )
    assert (fit.names, fit.log) == (("tau1", "tau2"), (True, True))
    assert fit.bounds == ((0.05, 40), (0.05, 8))
    assert pickle.loads(pickle.dumps(fit)).predict((T1, T2)) == pytest.approx(v)


def test_plain_factors_with_a_constant_and_known_moments():
    model = separable(lambda t, a: np.exp(-t / a), lambda t, b: 1 / (1 + t / b))
    fit = pmf.fit(model, (T1, T2), mean(model) + 2, BOUNDS, baseline="fit", log=True)
    assert fit.measure.nodes == pytest.approx(NODES, rel=1e-6)
    assert (fit.scale, fit.baseline) == pytest.approx((1, 2))
    assert fit.predict(([0], [0, 0])) == pytest.approx(np.full((1, 2), 3))
    limit = [(lambda a, b: a, 0, 2.1)]
    fit = pmf.fit(model, (T1, T2), mean(model), BOUNDS, grid=12, log=True, moments=limit, sigma=1)
    assert fit.measure.mean()[0] <= 2.1 + 1e-9


def test_a_fine_grid_needs_far_less_memory_than_its_matrix():
    model, t = separable(recovery, decay), (np.geomspace(0.01, 20, 16), np.linspace(0.01, 8, 1024))
    v = model((t[0][:, None], t[1][:, None]), *NODES.T) @ WEIGHTS
    v += 0.01 * np.random.default_rng(1).standard_normal(v.shape)
    pmf.fit(model, t, v, grid=5, sigma=1)  # Loads the kernels.
    tracemalloc.start()
    fit = pmf.fit(model, t, v, grid=100)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.converged
    assert peak < 0.02 * 8 * v.size * 100**2


def test_bad_input_is_named():
    model = separable(decay, decay)
    with pytest.raises(ValueError, match=r"v of shape \(len\(t1\), len\(t2\)\)"):
        pmf.fit(model, (T1, T2), WHITE.T)
    with pytest.raises(ValueError, match="each parameter of both factors"):
        pmf.fit(model, (T1, T2), WHITE, (1, 2))
    with pytest.raises(TypeError, match="real factors"):
        pmf.fit(separable(debye, decay), (T1, T2), WHITE)
    with pytest.raises(TypeError, match="second must be a model"):
        separable(decay, 3)
