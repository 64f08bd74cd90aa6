"""Every kind of prior gives the right posterior, or a clear refusal."""

import math
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special, stats

from fastest.pmf import Measure
from fastest.spde import Posterior

MLE, INFORMATION = np.array([-0.5, 0.3, 1.0, 1.9]), np.array([[0.1], [17.0], [150.0]])
HEIGHTS, BINS = np.array([1.0, 0.0, 3.0, 2.0]), np.array([0.1, 1 / 3, 0.7, np.sqrt(2), 2.2])
BOXES = [stats.Uniform(a=BINS[k], b=BINS[k + 1]) for k in (0, 2, 3)]
AREAS = (HEIGHTS * np.diff(BINS))[[0, 2, 3]]


class Peak(stats.rv_continuous):
    def _pdf(self, x):
        return np.exp(-(((x - 1.7) / 1e-4) ** 2) / 2)


def assert_same(post, wanted):
    sd = np.sqrt(wanted.var())
    assert (np.abs(post.mean() - wanted.mean()) <= 1e-8 * sd).all()
    assert (np.abs(post.ppf(0.1) - wanted.ppf(0.1)) <= 1e-8 * sd).all()
    np.testing.assert_allclose(post.var(), wanted.var(), rtol=1e-8)


@pytest.mark.parametrize(
    ("prior", "same"),
    [
        (lambda x: 1, None),
        (lambda x: 1e-200 + 0 * x, None),
        (lambda x: x * math.exp(-2 * x), stats.gamma(2, scale=0.5)),
        (lambda x: x**9 * np.exp(-x), stats.gamma(10)),
        (lambda x: x**-13 * np.exp(-1 / x), stats.invgamma(12)),
        (lambda x: np.exp(x) / (1 + np.exp(x)) ** 2, stats.logistic()),
        (lambda x: (x > 0.2) & (x < np.pi / 2), stats.uniform(0.2, np.pi / 2 - 0.2)),
        (lambda x: max(0, 1 - abs(x - 1)), stats.triang(0.5, scale=2)),
        (lambda x: float(1.2345 < x < 1.2355), stats.uniform(1.2345, 0.001)),
        (stats.norm(1.23456, 1e-4).pdf, stats.norm(1.23456, 1e-4)),
        (stats.norm(250, 1e-4).pdf, stats.norm(250, 1e-4)),
        (stats.lognorm(0.01, scale=2).pdf, stats.lognorm(0.01, scale=2)),
        (stats.beta(0.5, 0.7, loc=0.1, scale=1.3).pdf, stats.beta(0.5, 0.7, loc=0.1, scale=1.3)),
        (np.vectorize(lambda x: math.exp(-x)), stats.expon()),
        (
            stats.gaussian_kde([1.0, 2.0], 0.5**0.5),
            stats.Mixture([stats.Normal(mu=m, sigma=0.5) for m in (1, 2)]),
        ),
        (stats.norm, stats.Normal()),
        (Peak(a=0), stats.norm(1.7, 1e-4)),
        (stats.rdist(1.6), stats.beta(0.8, 0.8, loc=-1, scale=2)),
        (lambda x: np.exp(x - 2 * np.expm1(x)), stats.gompertz(2)),
        (stats.truncate(stats.Normal(mu=1, sigma=2), lb=0.5), stats.truncnorm(-0.25, np.inf, 1, 2)),
        (stats.exp(0.5 * stats.Normal()), stats.lognorm(0.5)),
        (stats.make_distribution(stats.gamma)(a=0.5), stats.gamma(0.5)),
        (
            stats.rv_histogram((HEIGHTS, BINS), density=True),
            stats.Mixture(BOXES, weights=AREAS / AREAS.sum()),
        ),
    ],
)
def test_two_spellings_of_a_prior_agree(prior, same):
    assert_same(Posterior(MLE, INFORMATION, prior), Posterior(MLE, INFORMATION, same))


@pytest.mark.parametrize("shape", [1e-2, 4e-3, 2e-3, 1.1e-3, 1e-3, 0.98e-3, 1e-4])
def test_the_vague_gamma_prior_whose_median_all_but_underflows(shape):
    information, rate = 10.0, 1e-3
    z = -(information - rate) / math.sqrt(information)
    # ∫ θ^(a − 1) exp(−θ²/2 − zθ) dθ = Γ(a) exp(z²/4) D₋ₐ(z), a parabolic cylinder function
    mean = shape * special.pbdv(-shape - 1, z)[0] / special.pbdv(-shape, z)[0] / information**0.5
    post = Posterior(1, information, stats.gamma(shape, scale=1 / rate))
    assert post.mean() == pytest.approx(mean, rel=1e-8)


def test_normal_prior_is_conjugate():
    rng = np.random.default_rng(0)
    mle, information = rng.uniform(-2, 5, 500), 10 ** rng.uniform(-6, 15, 500)
    for mean, sd in [(2.0, 0.5), (-3.0, 0.1), (1.0, 1e-6)]:
        total = information + sd**-2
        wanted = Posterior((information * mle + mean * sd**-2) / total, total)
        post = Posterior(mle, information, stats.norm(mean, sd))
        tolerance = np.maximum(1e-8 * np.sqrt(wanted.var()), 6 * np.spacing(wanted.mean()))
        assert (np.abs(post.mean() - wanted.mean()) <= tolerance).all()
        np.testing.assert_allclose(post.var(), wanted.var(), rtol=1e-8)


@pytest.mark.parametrize(
    "density",
    [
        lambda x: 2 + np.sin(5 * x),
        lambda x: 1 - np.exp(-x),
        lambda x: np.exp(x),
        lambda x: np.interp(x, np.linspace(0, 4, 41), 2 + np.cos(np.arange(41))),
    ],
)
def test_awkward_formulas(density):
    nodes, weights = np.polynomial.legendre.leggauss(10)
    x = (np.arange(0, 5, 0.1)[:, None] + (1 + nodes) * 0.05).ravel()
    mass = np.tile(weights, 50) * density(x) * np.exp(-17 * (x - 0.6) ** 2 / 2)
    assert Posterior(0.6, 17, density).mean() == pytest.approx(mass @ x / mass.sum(), abs=2e-9)


@pytest.mark.parametrize(("mle", "shift"), [(0.5, 1e-3), (9.0, -1e-3)])
def test_tails_where_scipys_logpdf_underflows(mle, shift):
    post = Posterior(mle, 1e6, stats.laplace(3, 1e-3))
    assert post.mean() == pytest.approx(mle + shift, abs=1e-11, rel=0)
    assert post.var() == pytest.approx(1e-6, rel=1e-8, abs=0)


@pytest.mark.parametrize("law", [stats.weibull_min, stats.gamma])
def test_a_pole_away_from_zero(law):
    moved = Posterior(MLE + 1, INFORMATION, law(0.5, loc=1))
    post = Posterior(MLE, INFORMATION, law(0.5))
    assert (np.abs(moved.mean() - 1 - post.mean()) <= 1e-8 * np.sqrt(post.var())).all()
    np.testing.assert_allclose(moved.var(), post.var(), rtol=1e-8)


def test_trouble_where_the_likelihood_is_nil_does_no_harm():
    assert Posterior(1, 1e6, lambda x: 1 / x).mean() == pytest.approx(1 - 1e-6, abs=1e-11)
    assert Posterior(0.5, 1e6, lambda x: np.sqrt(1 - x)).mean() == pytest.approx(
        0.5 - 1e-6, abs=1e-11
    )


def bumped(base, place, width):
    return lambda x: base(x) * (1 + 50 * np.exp(-(((x - place) / width) ** 2) / 2))


@pytest.mark.parametrize("information", [1e8, 1e12, 1e15])
@pytest.mark.parametrize("others", [0, 3, 5000])
def test_a_peak_beside_any_likelihood_of_a_batch_is_found(information, others):
    sd, rng = information**-0.5, np.random.default_rng(0)
    mle = np.append(np.e, rng.uniform(0, 30, others))
    informations = np.append(information, 10 ** rng.uniform(0, 15, others))
    post = Posterior(mle, informations, bumped(np.ones_like, np.e + 2 * sd, sd / 16))
    spread = 1 + 1 / 16**2  # of the likelihood, seen through the peak
    weight = 50 / 16 * math.exp(-2 / spread) / math.sqrt(spread)
    wanted = np.e + 2 * sd / spread * weight / (1 + weight)
    assert post.mean()[0] == pytest.approx(wanted, abs=1e-8 * sd + 2e-15, rel=0)


@pytest.mark.parametrize(
    ("base", "mle", "information", "place", "width"),
    [
        (np.ones_like, -1.0, 1e8, 1.2345e-8, 3e-12),
        (lambda x: x > 2.5, 1.0, 1e4, 2.5 + 1.2345e-4, 1e-7),
        (stats.norm(1.7, 1e-5).pdf, 1.0, 17.0, 1.7 + 1.2345e-5, 1e-8),
    ],
)
def test_a_peak_is_found_where_the_prior_puts_the_posterior(base, mle, information, place, width):
    plain = Posterior(mle, information, base)
    z, weights = np.polynomial.hermite_e.hermegauss(20)
    mass = 50 * width * weights * plain.pdf(place + width * z)
    shift = mass @ (place + width * z - plain.mean()) / (1 + mass.sum())
    post = Posterior(mle, information, bumped(base, place, width))
    assert abs(shift) > 1e-3 * plain.var() ** 0.5
    assert post.mean() - plain.mean() == pytest.approx(shift, abs=1e-8 * plain.var() ** 0.5)


def test_a_peak_is_found_under_rounding_noise():
    def noisy(x):
        return 1 + 3e-9 * np.sin(1e15 * x)

    found, wanted = (Posterior(1, 17, bumped(f, 1.2345, 1e-4)) for f in (noisy, np.ones_like))
    assert found.mean() == pytest.approx(wanted.mean(), abs=1e-8)


def test_a_prior_that_changes_is_tabulated_anew():
    shape, state = np.array(2.0), {"rate": 1.0}
    frozen, new = stats.gamma(shape, scale=1.0), stats.Normal(mu=np.array(1.0), sigma=1.0)
    for prior, change, same in [
        (frozen, lambda: frozen.kwds.update(scale=0.5), stats.gamma(2, scale=0.5)),
        (frozen, lambda: shape.fill(3), stats.gamma(3, scale=0.5)),
        (frozen, lambda: setattr(frozen, "args", (4,)), stats.gamma(4, scale=0.5)),
        (frozen, lambda: setattr(frozen, "logpdf", stats.gamma(5).logpdf), stats.gamma(5)),
        (3 * new, lambda: None, stats.norm(3, 3)),
        (2 * new, lambda: None, stats.norm(2, 2)),
        (stats.truncate(new, lb=0.5), lambda: None, stats.truncnorm(-0.5, np.inf, 1)),
        (stats.truncate(new, ub=0.5), lambda: None, stats.truncnorm(-np.inf, -0.5, 1)),
        (lambda x: np.exp(-state["rate"] * x), lambda: state.update(rate=2), stats.expon(0, 0.5)),
    ]:
        Posterior(MLE, INFORMATION, prior)
        change()
        assert_same(Posterior(MLE, INFORMATION, prior), Posterior(MLE, INFORMATION, same.pdf))


def test_a_function_that_changes_in_one_place_is_tabulated_anew():
    plain, changed = (bumped(np.ones_like, place, 1e-4) for place in (-1.0, 1.2345))
    wanted = Posterior(1.1, 17, lambda x: changed(x)).mean()
    assert Posterior(1.1, 17, plain).mean() != pytest.approx(wanted, abs=1e-4)
    assert Posterior(1.1, 17, changed).mean() == wanted


def test_threads_share_tables_safely():
    def mean(rate):
        priors = stats.expon(scale=1 / rate), lambda x: np.exp(-rate * x)
        return [Posterior(5.0, 100, prior).mean() for prior in priors]

    rates = np.tile(np.arange(1.0, 41.0), 3)
    with ThreadPoolExecutor(4) as pool:
        found = np.array([*pool.map(mean, rates)])
    np.testing.assert_allclose(found.T, [5 - rates / 100] * 2, rtol=1e-10)


@pytest.mark.parametrize("information", [1e-2, 17, 1e6])
def test_a_loop_tabulates_a_function_once_and_gets_the_same_bits(information, monkeypatch):
    def mean(mle):
        return Posterior(mle, information, lambda x: x * np.exp(-2 * x)).mean()

    monkeypatch.setattr("fastest.spde._posterior.memory.KEPT", {})
    mles = 1.1005, 1.1005 + 1e-9
    first = mean(mles[1])
    monkeypatch.setattr("fastest.spde._posterior.memory.KEPT", {})
    mean(mles[0])
    monkeypatch.setattr("fastest.spde._posterior.reduce.tabulate", None)
    assert mean(mles[1]) == first


def test_a_loop_tabulates_its_prior_once(monkeypatch):
    first = Posterior(1.1, 17, stats.gamma(2.125))
    monkeypatch.setattr(type(stats.gamma), "logpdf", None)
    assert Posterior(1.1, 17, stats.gamma(2.125)).mean() == first.mean()
    assert Posterior(1.2, 20, stats.gamma(2.125)).mean() > first.mean()


@pytest.mark.parametrize(
    ("prior", "mle", "information", "message"),
    [
        (lambda x: 1 / x, 0.3, 17, "not integrable"),
        (lambda x: x**-2, 0.3, 17, "not integrable"),
        (lambda x: np.sqrt(1 - x), 0.9, 17, "NaN"),
        (stats.norm(2, 0.01).pdf, 1, 1e6, "underflows"),
        (lambda x: np.exp(x**2), 1, 1, "cannot be resolved"),
        (lambda x: 2 + np.sin(1e9 * x), 1, 17, "too rough"),
        (lambda x: np.exp(-(((x - np.e) / 1e-10) ** 2)), 1, 17, "narrow peak"),
        (lambda x: 0 * x, 1, 17, "no mass"),
        (stats.norm().logpdf, 1, 17, "not its logarithm"),
        (lambda x: 1.5 - x, 1, 17, "return 0 outside"),
        (lambda x: np.exp(-x) / np.sum(np.exp(-x)), 1, 17, "each number separately"),
        (lambda x: [1, 2], 1, 17, "one number for each"),
        (stats.uniform(-2, 1), 1, 17, "no mass"),
        (stats.gamma(-1), 1, 17, "invalid parameters"),
        (stats.Normal(sigma=-1), 1, 17, "invalid parameters"),
        (stats.norm([1, 2]), 1, 17, "one distribution"),
        (Measure([-1.0, 0.0], [0.5, 0.5]), 1, 17, "no mass"),
        (Measure([[1.0, 2.0]], [1.0]), 1, 17, "marginal"),
        (SimpleNamespace(nodes=[1, 2], weights=[1, -1]), 1, 17, "non-negative"),
    ],
)
def test_refusals(prior, mle, information, message):
    with pytest.raises(ValueError, match=message):
        Posterior(mle, information, prior).mean()


@pytest.mark.parametrize("prior", ["flat", 1.0, [1, 2], stats.gamma, stats.Normal])
def test_not_a_prior(prior):
    with pytest.raises(TypeError, match="prior must be"):
        Posterior(1, 1, prior)


@pytest.mark.parametrize(
    ("prior", "nodes", "weights"),
    [
        (Measure([2.0, -1.0, 0.5, 1.0], [0.2, 0.1, 0.3, 0.4]), [0.5, 1, 2], [0.3, 0.4, 0.2]),
        (SimpleNamespace(nodes=[1, 3, 1, 2], weights=[1, 0, 2, 5]), [1, 2], [3, 5]),
        (stats.rv_discrete(values=([1, 3], [0.25, 0.75]))(loc=0.5), [1.5, 3.5], [1, 3]),
        (stats.binom(3, 0.5), [1, 2, 3], [3, 3, 1]),
        (stats.poisson(2), np.arange(1, 60), stats.poisson(2).pmf(np.arange(1, 60))),
    ],
)
def test_discrete_priors(prior, nodes, weights):
    post, nodes = Posterior(MLE, INFORMATION, prior), np.array(nodes, float)
    likelihood = -INFORMATION[..., None] * (nodes - MLE[:, None]) ** 2 / 2
    p = special.softmax(likelihood + np.log(weights), axis=-1)
    mean = p @ nodes
    np.testing.assert_allclose(post.mean(), mean, rtol=1e-12)
    np.testing.assert_allclose(post.var(), (p * (nodes - mean[..., None]) ** 2).sum(-1), rtol=1e-9)
    np.testing.assert_allclose(post.moment(3), p @ nodes**3, rtol=1e-12)
    np.testing.assert_allclose(post.cdf(nodes[0]), p[..., 0], rtol=1e-10)
    np.testing.assert_array_equal(post.cdf(np.nextafter(nodes[0], 0)), 0)
    for q in (0.1, 0.45, 0.9):
        np.testing.assert_array_equal(post.ppf(q), nodes[(p.cumsum(-1) < q).sum(-1)])
    assert np.isin(post.sample(10, rng=0), nodes).all()


def test_atoms_at_high_information():
    nodes, information = np.array([0.5, 1.0, 1 + 2**-25]), 2.0**50
    post = Posterior(1 - 2**-25, information, Measure(nodes))
    assert post.cdf(1.0) == pytest.approx(special.expit(1.5), rel=1e-12)


@pytest.mark.parametrize("method", ["pdf", "logpdf", "bvm_distance"])
def test_a_discrete_posterior_has_no_density(method):
    with pytest.raises(ValueError, match=f"{method} needs a density"):
        getattr(Posterior(1, 1, Measure([1.0, 2.0], [0.5, 0.5])), method)(1.0)
