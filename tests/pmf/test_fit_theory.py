"""Theorems 4.2 and 5.1 of Banks and Thompson (2015)."""

import numpy as np
import pytest

from fastest import pmf

MODEL = pmf.models.logistic(0.01, 1.0)
BOUNDS = (0.2, 3.0)
ATOMS = pmf.Measure([0.7, 1.9], [0.4, 0.6])
SMOOTH = pmf.Measure(np.linspace(0.6, 2.2, 400))


def sample(truth, n, seed):
    rng = np.random.default_rng(seed)
    t = rng.uniform(0, 15, n)
    return t, MODEL(t[:, None], truth.nodes) @ truth.weights + 0.02 * rng.standard_normal(n)


@pytest.mark.parametrize(("truth", "factor"), [(ATOMS, 0.6), (SMOOTH, 0.9)])
def test_the_estimate_approaches_the_truth_as_n_grows(truth, factor):
    def distance(n):
        fits = (pmf.fit(MODEL, *sample(truth, n, seed), BOUNDS, sigma=0.02) for seed in range(7))
        return np.mean([pmf.prohorov(fit.measure, truth) for fit in fits])

    few, more, most = map(distance, (30, 500, 8000))
    assert most < factor * more < factor**2 * few


def test_the_estimate_settles_as_the_grid_grows():
    t, v = sample(ATOMS, 200, 0)
    limit = pmf.fit(MODEL, t, v, BOUNDS)
    fits = [pmf.fit(MODEL, t, v, BOUNDS, grid=1 + 4**k, sigma=1) for k in range(1, 7)]
    excess = np.array([fit.rss for fit in fits]) - limit.rss
    distances = np.array([pmf.prohorov(fit.measure, limit.measure) for fit in fits])
    assert (np.diff(excess) <= 0).all()
    assert 0 <= excess[-1] < 1e-6 * limit.rss
    assert (np.diff(distances) < 0).all()
    assert distances[-1] < 2 * np.ptp(BOUNDS) / 4**6
