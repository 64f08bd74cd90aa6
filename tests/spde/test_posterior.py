"""One posterior at a time, against 60-digit arithmetic and closed forms."""

import copy
import json
import pickle
import zlib

import numpy as np
import pytest
from scipy import special, stats

from fastest.spde import Posterior
from tests.naive.posterior import PRIORS, Exact, mp


def assert_meets_contract(mle, information, known):
    post, exact = Posterior(mle, information, known.prior), Exact(mle, information, known)
    assert abs(post.mean() - exact.mean) <= exact.tolerance(post.mean())
    assert abs(post.var() / exact.var - 1) <= 1e-8
    levels = np.array([1e-9, 0.025, 0.5, 0.975, 1 - 1e-7])
    for q, x in zip(levels, post.ppf(levels), strict=True):
        assert exact.cdf(x - exact.tolerance(x)) <= q <= exact.cdf(x + exact.tolerance(x))


def test_reference_cases(public_file):
    for case in json.loads(public_file("posterior-reference.json").read_text()):
        prior = eval(case["prior"], {**vars(stats), "inf": np.inf})
        post = Posterior(case["mle"], case["information"], prior)
        found = [post.mean(), *(post.ppf(float(q)) for q in case["ppf"])]
        wanted = np.array([case["mean"], *case["ppf"].values()])
        tolerance = np.maximum(1e-8 * case["var"] ** 0.5, 4 * np.spacing(wanted))
        assert (np.abs(found - wanted) <= tolerance).all(), case
        assert abs(post.var() / case["var"] - 1) <= 1e-8, case


@pytest.mark.parametrize("name", PRIORS)
def test_a_random_likelihood_near_a_corner_of_each_prior(name):
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    information = 10 ** rng.uniform(-6, 15)
    corner = rng.choice([x for x in PRIORS[name].corners if x < 1e9])
    assert_meets_contract(corner + 3 * rng.normal() / information**0.5, information, PRIORS[name])


@pytest.mark.parametrize(
    ("name", "mle", "information"),
    [
        ("flat", -1e3, 1e15),
        ("uniform", 1e3, 1e15),
        ("beta", 2.5, 1e15),
        ("semicircle", 2.4, 8e13),
        ("scalar box", -3, 1e15),
        ("sharp normal", 1.0, 1e14),
        ("sharp normal", 361.4, 4e-4),
        ("sharp lognormal", 100.0, 30.0),
        ("sharp lognormal", -1e3, 1e15),
        ("inverse gamma", -2.5, 1e3),
        ("singular gamma", -2.1, 3e11),
        ("laplace", 679.4, 435.6),
        ("sharp cauchy", 0.75, 1e4),
        ("two peaks", 1.2, 50.0),
        ("hidden peak", 1.0, 17.0),
    ],
)
def test_hard_cases(name, mle, information):
    assert_meets_contract(mle, information, PRIORS[name])


@pytest.mark.parametrize("name", ["flat", "singular gamma", "beta", "lognormal", "step"])
def test_density_probability_and_moments(name):
    post, exact = Posterior(0.4, 17, PRIORS[name].prior), Exact(0.4, 17, PRIORS[name])
    for x in (1e-7, 0.01, 0.3, 0.77, 1.4):
        assert post.logpdf(x) == pytest.approx(float(exact.logpdf(x)), abs=1e-8)
        assert post.pdf(x) == pytest.approx(float(mp.exp(exact.logpdf(x))), rel=1e-8, abs=0)
        assert post.cdf(x) == pytest.approx(float(exact.cdf(x)), rel=1e-8, abs=1e-50)
    for order in (0, 1, 2, 3, 12):
        wanted = float(exact.expect(lambda x, order=order: x**order))
        assert post.moment(order) == pytest.approx(wanted, rel=1e-8, abs=0)


@pytest.mark.parametrize("order", [3, 5, 7, 12, 30, 100])
@pytest.mark.parametrize("shape", [0.5, 1.0, 3.5])
def test_high_moments_of_a_gamma_posterior(order, shape):
    post = Posterior(-1e20, 1e-20, stats.gamma(shape))  # The likelihood is exp(−θ).
    assert post.moment(order) == pytest.approx(special.poch(shape, order) / 2**order, rel=1e-9)


@pytest.mark.parametrize("information", [0.5, 17, 1e15])
@pytest.mark.parametrize("name", ["flat", "arcsine", "lognormal", "step", "spike and slab"])
def test_many_quantiles_are_the_few(name, information):
    post, rng = Posterior([1.1, -0.1], information, PRIORS[name].prior), np.random.default_rng(0)
    tails = 10 ** rng.uniform(-9, 0, 500)
    q = np.hstack([0, 1, tails, 1 - tails, rng.random(20_000)])[:, None]
    found, wanted = post.ppf(q)[:2000], post.ppf(q[:2000])
    np.testing.assert_array_equal(found[:2], wanted[:2])
    tolerance = np.maximum(1e-9 * np.minimum(post.var() ** 0.5, wanted), 3 * np.spacing(wanted))
    assert (np.abs(found[2:] - wanted[2:]) <= tolerance[2:]).all()


def test_far_tails_keep_their_precision():
    post, z = Posterior(1.0, 1e4), np.array([-35.0, -20, -8, -5])
    np.testing.assert_allclose(post.cdf(1 + z / 100), special.ndtr(z), rtol=1e-9)
    np.testing.assert_allclose(post.ppf(special.ndtr(z)), 1 + z / 100, rtol=0, atol=1e-11)
    x = np.array([1e-3, 0.2, 7.0, 1e6])
    np.testing.assert_allclose(post.logpdf(x), stats.norm(1, 0.01).logpdf(x), rtol=1e-12)


def test_outside_the_support():
    post = Posterior(1.2, 17, stats.uniform(0.5, 1))
    x = [-np.inf, -1, 0.4, 1.6, np.inf, np.nan]
    np.testing.assert_array_equal(post.pdf(x), [0, 0, 0, 0, 0, np.nan])
    np.testing.assert_array_equal(post.cdf(x), [0, 0, 0, 1, 1, np.nan])
    np.testing.assert_array_equal(post.ppf([0, 1]), [0.5, 1.5])
    assert (Posterior(1, 1).ppf(0), Posterior(1, 1).ppf(1)) == (0, np.inf)


def test_samples_follow_the_posterior():
    post = Posterior(0.1, 17, stats.gamma(0.5))
    draws = post.sample(20_000, rng=0)
    assert stats.kstest(draws, post.cdf).pvalue > 0.01
    np.testing.assert_array_equal(draws, post.sample(20_000, rng=0))


def test_numbers_in_give_floats_out():
    post = Posterior(np.float32(0.5), 17, stats.gamma(2))
    results = [post.mle, post.information, post.mean(), post.var(), post.moment(3), post.pdf(1)]
    results += [post.logpdf(1), post.cdf(1), post.ppf(0.5), *post.interval(), post.sample(rng=0)]
    results += [post.bayes(np.abs), post.risk(np.abs), post.bvm_distance()]
    assert {type(result) for result in results} == {float}
    assert repr(post) == "Posterior(mle=0.5, information=17, prior=gamma)"


@pytest.mark.parametrize("name", ["flat", "new-style normal", "two peaks", "step"])
def test_pickles_and_copies(name):
    post = Posterior([0.5, 2.0], 3.0, PRIORS[name].prior)
    for twin in (pickle.loads(pickle.dumps(post)), copy.deepcopy(post)):
        np.testing.assert_array_equal(twin.interval(), post.interval())
        assert not twin.mle.flags.writeable


def test_is_independent_of_the_arrays_that_go_in_and_out():
    mle, information = np.array([0.5, 2.0]), np.array([3.0, 4.0])
    post, wanted = Posterior(mle, information), Posterior(mle, information).mean()
    mle[:], information[:], post.mean()[:] = 9, 9, 9
    np.testing.assert_array_equal(post.mean(), wanted)
    with pytest.raises(AttributeError):
        post.mle = 1.0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Posterior([1, np.nan], 1), r"mle\[1\] is nan"),
        (lambda: Posterior(1e40, 1), "mle must be finite, and at most 1e30"),
        (lambda: Posterior(1, [1, 0]), r"positive.* but information\[1\]"),
        (lambda: Posterior(1, 1e80), "information must be .* to 1e60"),
        (lambda: Posterior([1, 2], [1, 2, 3]), "must broadcast"),
        (lambda: Posterior([1, 2], 1).pdf([1, 2, 3]), "x must broadcast"),
        (lambda: Posterior(1, 1).ppf(95), "q must be between 0 and 1"),
        (lambda: Posterior(1, 1).interval(95), "level"),
        (lambda: Posterior(1, 1).moment(-1), "order"),
        (lambda: Posterior(1, 1).moment(101), "order"),
        (lambda: Posterior(1, 1).sample(-1), "size"),
        (lambda: Posterior(1, 1).sample(10**13), "GB of memory"),
        (lambda: Posterior(1, 1).bvm_distance(-1), "r must"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
