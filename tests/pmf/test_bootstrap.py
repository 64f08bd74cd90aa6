"""Resamples follow the fit's noise model, and are fitted as `fit` would fit them."""

import pickle

import numpy as np
import pytest

from fastest import pmf
from fastest.pmf.models import debye, decay, recovery, separable

T = np.geomspace(0.01, 10, 40)
MEAN = 400 * np.exp(-T / 0.3) + 600 * np.exp(-T / 4)
WHITE = np.random.default_rng(0).standard_normal(40)
LAGS = 0.7 ** np.abs(np.subtract.outer(np.arange(40), np.arange(40)))
NOISES = {
    "estimated": (MEAN + WHITE, {}, lambda fit: fit.sigma**2 * np.eye(40)),
    "known": (MEAN + WHITE, {"sigma": 2.0}, lambda fit: 4 * np.eye(40)),
    "pointwise": (MEAN + WHITE, {"sigma": 1 + T}, lambda fit: np.diag((1 + T) ** 2)),
    "correlated": (MEAN + 0.3 * WHITE, {"noise": LAGS, "sigma": 3.0}, lambda fit: 9 * LAGS),
    "relative": (
        MEAN * (1 + 0.01 * WHITE),
        {"noise": "relative"},
        lambda fit: np.diag((fit.sigma * fit.predict()) ** 2),
    ),
    "poisson": (
        np.round(MEAN + WHITE * MEAN**0.5),
        {"noise": "poisson", "sigma": 1.0},
        lambda fit: np.diag(fit.predict()),
    ),
}


@pytest.mark.parametrize("name", NOISES)
def test_resamples_have_the_noise_of_the_fit(name):
    v, options, covariance = NOISES[name]
    fit = pmf.fit(decay, T, v, grid=20, **options)
    errors = np.array([one.v for one in fit.bootstrap(200, rng=1)]) - fit.predict()
    white = np.linalg.solve(np.linalg.cholesky(covariance(fit)), errors.T)
    assert abs(white.mean()) < 0.04
    assert np.abs(white.reshape(4, -1).std(axis=1) - 1).max() < 0.06
    assert abs(np.mean(white[1:] * white[:-1])) < 0.04


def test_true_counts_are_resampled_as_counts():
    v, options, _ = NOISES["poisson"]
    again = pmf.fit(decay, T, v, **options).bootstrap(1, rng=0)[0].v
    assert np.array_equal(again, np.round(again))


def test_the_spread_of_a_linear_estimate_is_its_standard_error():
    column = np.exp(-T / 2)
    fit = pmf.fit(decay, T, 50 * column + WHITE, nodes=[2.0], sigma=1.0)
    scales = fit.bootstrap(4000, rng=0).scale
    assert scales.std() == pytest.approx(1 / np.linalg.norm(column), rel=0.04)
    assert scales.mean() == pytest.approx(fit.scale, abs=0.015)


def test_a_resample_keeps_the_gaps_and_the_options():
    v = np.where(np.arange(40) % 7, MEAN + WHITE + 20, np.nan)
    one = pmf.fit(decay, T, v, baseline="fit").bootstrap(3, rng=0)[2]
    alone = pmf.fit(decay, T, one.v, baseline="fit")
    assert np.array_equal(np.isnan(one.v), np.isnan(v))
    assert one.bounds == alone.bounds
    assert (one.rss, one.baseline) == pytest.approx((alone.rss, alone.baseline), rel=1e-5)


def test_one_of_many_fits_is_resampled_with_its_own_gaps_and_sigma():
    curves = np.array([MEAN + WHITE, np.where(T > 5, np.nan, MEAN + WHITE)])
    fit = pmf.fit_many(decay, T, curves, (0.01, 20), sigma=[[1.0], [5.0]])[1]
    errors = np.array([one.v for one in fit.bootstrap(30, rng=0)]) - fit.predict()
    assert np.isnan(errors[:, T > 5]).all()
    assert errors[:, T <= 5].std() == pytest.approx(5, rel=0.1)


def test_both_parts_of_complex_data_get_noise():
    fit = pmf.fit(debye, T, debye(T, 0.3) + 0.01 * (WHITE + 1j * WHITE[::-1]))
    errors = np.array([one.v for one in fit.bootstrap(50, rng=0)]) - fit.predict()
    assert (errors.real.std(), errors.imag.std()) == pytest.approx((fit.sigma,) * 2, rel=0.06)


def test_a_separable_fit_is_resampled():
    v = np.outer(recovery(T[::4], 1.0), decay(T, 0.5))
    v += 1e-3 * np.random.default_rng(0).standard_normal(v.shape)
    fit = pmf.fit(separable(recovery, decay), (T[::4], T), v, grid=30)
    assert fit.bootstrap(4, rng=0).sigma == pytest.approx(np.full(4, 1e-3), rel=0.2)


@pytest.mark.parametrize("grid", [None, 50])
def test_the_seed_alone_decides(grid):
    fit = pmf.fit(decay, T, MEAN + WHITE, grid=grid)
    one, three = (fit.bootstrap(300, rng=5, workers=workers) for workers in (1, 3))
    assert np.array_equal(one.expect(np.log), pickle.loads(pickle.dumps(three)).expect(np.log))
    assert not np.array_equal(one.rss, fit.bootstrap(300, rng=6).rss)


@pytest.mark.parametrize(
    ("n", "options", "error", "name"),
    [
        (0, {}, ValueError, "n must"),
        (2.5, {}, TypeError, "n must"),
        (10**13, {}, ValueError, "smaller n"),
        (5, {"rng": "seed"}, TypeError, "rng"),
        (5, {"workers": 0}, ValueError, "workers"),
    ],
)
def test_bad_arguments_are_named(n, options, error, name):
    with pytest.raises(error, match=name):
        pmf.fit(decay, T, MEAN + WHITE).bootstrap(n, **options)
