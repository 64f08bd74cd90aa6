"""The Bernstein–von Mises distance, and the paper's Theorems 4.2 and 4.6."""

from itertools import pairwise

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

from fastest.spde import Posterior
from tests.naive.posterior import PRIORS

PAPERS_PRIORS = [stats.uniform(0, 1.5), stats.truncnorm(0, np.inf), stats.gamma(3)]


def heat_posteriors(prior, replicates, modes=(2, 4, 10, 20, 50)):
    """The heat model at θ = 1 has I_N = Σ k⁴, and its MLE is exactly N(θ, 1/I_N)."""
    information = np.cumsum(np.arange(1.0, max(modes) + 1) ** 4)[np.array(modes) - 1]
    errors = np.random.default_rng(0).normal(size=(replicates, len(modes)))
    return Posterior(1 + errors / np.sqrt(information), information, prior)


def test_flat_prior():
    z = np.array([-1e3, -30, -3, -0.1, 0, 0.5, 1.3, 3, 10, 30])
    found = Posterior(z / 17**0.5, 17).bvm_distance()
    np.testing.assert_allclose(found, 2 * special.ndtr(-z), rtol=1e-10)


@pytest.mark.parametrize("r", [0, 0.5, 1, 2, 5])
@pytest.mark.parametrize(
    ("name", "mle", "information"),
    [
        ("flat", 0.4, 17),
        ("uniform", 1.0, 50),
        ("singular gamma", 0.3, 17),
        ("two peaks", 1.2, 3),
        ("step", 1.0, 17),
        ("gamma", 1.0, 1e6),
        ("sharp lognormal", 1.0, 2500),
    ],
)
def test_against_plain_quadrature(name, mle, information, r):
    post, unit = Posterior(mle, information, PRIORS[name].prior), information**0.5

    def gap(z):
        return post.pdf(mle + z / unit) / unit - stats.norm.pdf(z)

    z = np.union1d(
        np.linspace(-14, 14, 561), unit * (post.ppf(np.linspace(1e-14, 1 - 1e-14, 50)) - mle)
    )
    signs = np.sign(gap(z))
    crossings = [
        optimize.brentq(gap, *z[k : k + 2], xtol=1e-14)
        for k in np.flatnonzero(signs[1:] * signs[:-1] < 0)
    ]
    corners = unit * (np.array(PRIORS[name].corners) - mle)
    edges = np.unique([*z[::10], z[-1], 0, *crossings, *corners[np.abs(corners) < 14]])
    edges = edges[np.diff(edges, append=np.inf) > 1e-10]
    parts = integrate.tanhsinh(
        lambda z: np.abs(z) ** r * np.abs(gap(z)), edges[:-1], edges[1:], maxlevel=5
    )
    assert post.bvm_distance(r) == pytest.approx(parts.integral.sum(), rel=1e-6)


@pytest.mark.parametrize("prior", PAPERS_PRIORS)
@pytest.mark.parametrize("r", [0, 2])
def test_theorem_4_2(prior, r):
    distance = heat_posteriors(prior, 200).bvm_distance(r).mean(axis=0)
    assert (distance[1:] <= distance[:-1] / 2).all()
    assert distance[0] > 0.1
    assert distance[-1] < 1e-3


def test_theorem_4_2_has_the_rate_of_the_priors_slope():
    """To first order p̃/φ − 1 = λ (log ρ)′/√I, and (log ρ)′ = 2/θ − 1 here."""
    post = heat_posteriors(stats.gamma(3), 5, modes=[200])
    wanted = (2 / post.mle - 1) * np.sqrt(2 / np.pi / post.information)
    np.testing.assert_allclose(post.bvm_distance(), wanted, rtol=1e-4)


@pytest.mark.parametrize("prior", PAPERS_PRIORS)
def test_theorem_4_6(prior):
    def loss(x):
        return np.expm1(np.abs(x) ** 1.5)

    post = heat_posteriors(prior, 2000)
    unit = np.sqrt(post.information[0])
    estimate = post.bayes(loss)
    gap = (unit * np.abs(estimate - post.mle)).mean(axis=0)
    assert gap[0] > 0.1
    assert gap[-1] < 1e-3
    assert (gap[1:] <= np.maximum(gap[:-1] / 2, 1e-8)).all()
    # With a_N = I^(3/4) the limiting loss is |λ|^(3/2).
    limit = 2**0.75 * special.gamma(1.25) / np.sqrt(np.pi)
    np.testing.assert_allclose(unit[-1] ** 1.5 * post.risk(loss)[:, -1], limit, rtol=1e-4)
    assert stats.kstest(unit[-1] * (estimate[:, -1] - 1), "norm").pvalue > 0.01


@pytest.mark.parametrize("r", [0, 0.5, 1, 2, 3])
@pytest.mark.parametrize("information", [1e4, 1e8, 1e10])
def test_distance_of_a_shifted_normal(r, information):
    shift = -(information**-0.5)  # The prior exp(−θ) moves λ by this much.

    def integrand(z):
        return abs(z) ** r * stats.norm.pdf(z) * abs(np.expm1(shift * (z - shift / 2)))

    spans = pairwise([-12, shift / 2, 0, 12])
    wanted = sum(integrate.quad(integrand, *span, epsabs=1e-14)[0] for span in spans)
    found = Posterior(1.0, information, stats.expon()).bvm_distance(r)
    assert found == pytest.approx(wanted, abs=2e-11, rel=0)
