"""Posteriors from interpolated profiles, against the profile at every point of a grid."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from fastest import plot, spde
from fastest.spde._estimate import choice
from fastest.spde._laws.filtered import Filtered

ROD = spde.heat(20, noise="additive", reaction=True, sigma=0.7, error=0.01)


def estimated(model, theta, T, dt, **options):
    paths = spde.simulate(model, theta, T=T, dt=dt, rng=2)
    return spde.estimate(replace(model, sigma=None, error=None), paths, **options)


@pytest.fixture
def passes(monkeypatch):
    """Gains an item for each pass of the filter."""
    seen, terms = [], Filtered.terms
    monkeypatch.setattr(Filtered, "terms", lambda *both: seen.append(1) or terms(*both))
    return seen


def assert_is_the_profiles(found, prior, entry=0):
    posterior = found.posterior(prior)
    mean, var, low, high = (
        np.ravel(x)[entry] for x in (posterior.mean(), posterior.var(), *posterior.interval(0.999))
    )
    low, high = max(2.5 * low - 1.5 * mean, 0), 3.5 * high - 2.5 * mean
    nodes, weights = np.polynomial.legendre.leggauss(80)
    x, theta = low + (high - low) * (1 + nodes) / 2, np.full((80, np.size(found.mle)), np.nan)
    theta[:, entry] = x
    logs = found.loglik(theta.squeeze()) + (0 if prior is None else prior.logpdf(x))
    weights *= np.exp(logs - logs.max())
    assert mean == pytest.approx(np.average(x, weights=weights), abs=1e-5 * var**0.5)
    assert var == pytest.approx(np.average((x - mean) ** 2, weights=weights), rel=1e-5)


@pytest.mark.parametrize("prior", [None, stats.gamma(2)])
@pytest.mark.parametrize("entry", [0, 1])
def test_a_marginal_with_measurement_error(prior, entry):
    assert_is_the_profiles(estimated(ROD, [0.1, 1], 10, 0.005, check=False), prior, entry)


def test_a_prior_that_draws_the_posterior_beyond_the_likelihood():
    """Out there the profile is far flatter than its parabola."""
    found = estimated(spde.heat(4, sigma=0.5, error=0.002), 0.3, 1, 0.01, check=False)
    posterior, x = found.posterior(prior := stats.lognorm(0.05, scale=2)), np.arange(0.3, 3, 0.01)
    part = found._profiles.parts[0]
    logs = prior.logpdf(x) - [part.deviance(np.array([[value]])).item() / 2 for value in x]
    mean = np.average(x, weights=np.exp(logs - logs.max()))
    assert posterior.mean() == pytest.approx(mean, abs=1e-5 * posterior.var() ** 0.5)


def test_a_profile_takes_few_passes_and_serves_other_priors(passes):
    found = estimated(ROD, [0.1, 1], 10, 0.005)
    stored = pickle.dumps(found)
    passes.clear()
    found.posterior()
    assert 0 < len(passes) < 60
    passes.clear()
    mean = found.posterior(stats.gamma(2)).mean()
    assert not passes
    assert len(pickle.dumps(found)) == len(stored)
    np.testing.assert_array_equal(pickle.loads(stored).posterior(stats.gamma(2)).mean(), mean)


@pytest.mark.parametrize("loadings", [False, True])
def test_a_plot_of_one_entry_shows_that_of_the_whole(loadings):
    ax = pytest.importorskip("matplotlib.figure").Figure().subplots()
    model, priors = ROD, [stats.gamma(2), stats.expon()]
    if loadings:
        model = spde.Model(ROD.mu[:8], np.random.default_rng(0).normal(size=(8, 10)))
    paths = spde.simulate(model, [0.1, 1], T=2, dt=0.01, rng=0)
    found = spde.estimate(model, paths, modes=[4, 8])
    plot.convergence(found, priors, entry=1, ax=ax)
    assert ax.lines[1].get_ydata() == pytest.approx(found.posterior(priors).mean()[:, 1], rel=1e-9)
    band = np.unique(ax.collections[0].get_paths()[0].vertices[:, 1])
    np.testing.assert_array_equal(band, np.unique(np.array(found.interval())[..., 1]))


def test_warm_starts_choose_the_cutoff_that_separate_fits_do(monkeypatch):
    x, model = np.linspace(0, np.pi, 17), spde.heat(15, noise="additive", sigma=None)
    paths = spde.simulate(spde.heat(24, noise="additive"), 0.05, T=20, dt=0.05, rng=0)
    paths, chosen = spde.Paths.from_field(paths.t, x, paths.field(x), model), []
    warm = spde.estimate(model, paths)

    def separately(likelihoods):
        chosen.append(max(likelihoods, key=choice._score))
        return chosen[0]

    monkeypatch.setattr(choice, "_likeliest", separately)
    assert spde.estimate(model, paths).mle == warm.mle
    assert chosen
