"""Bayes estimates and risks."""

import math

import numpy as np
import pytest
from scipy import optimize, special, stats

from fastest.pmf import Measure
from fastest.spde import Posterior
from tests.naive.posterior import PRIORS, Exact, mp

MLE, INFORMATION = np.array([-0.5, 0.3, 1.0, 1.9]), np.array([[0.01], [17.0], [7e5], [1e12]])


def papers_loss(x):
    return np.exp(np.abs(x) ** 1.5) - 1


def assert_near(post, found, wanted):
    tolerance = np.maximum(1e-8 * np.sqrt(post.var()), 6 * np.spacing(wanted))
    assert (np.abs(found - wanted) <= tolerance).all()


def test_the_papers_loss():
    post = Posterior(0.3, 17)
    assert post.bayes(papers_loss) == pytest.approx(0.346610, abs=5e-7)
    assert post.bayes(papers_loss, scaled=True) == pytest.approx(0.406784, abs=5e-7)


@pytest.mark.parametrize(("mle", "information"), [(0.3, 17), (0.002, 722666)])
def test_the_papers_loss_in_60_digits(mle, information):
    post = Posterior(mle, information, stats.gamma(0.5))
    beta, sd = post.bayes(papers_loss), math.sqrt(post.var())
    exact = Exact(mle, information, PRIORS["singular gamma"], extra_corners=[beta])
    risk = exact.expect(lambda x: mp.expm1(abs(x - beta) ** 1.5))
    slope = exact.expect(
        lambda x: mp.exp(abs(x - beta) ** 1.5) * (x - beta) / (abs(x - beta) or 1) ** 0.5
    )
    assert post.risk(papers_loss) == pytest.approx(float(risk), rel=1e-8, abs=0)
    assert abs(slope) < 1e-8 * sd**0.5


@pytest.mark.parametrize("name", ["flat", "singular gamma", "beta", "laplace", "step", "lognormal"])
def test_losses_with_known_minimisers(name):
    post = Posterior(MLE, INFORMATION, PRIORS[name].prior)
    assert_near(post, post.bayes(np.square), post.mean())
    assert_near(post, post.bayes(np.abs, scaled=True), post.ppf(0.5))
    assert_near(post, post.bayes(lambda x: x * (0.9 - (x < 0))), post.ppf(0.9))
    visible = np.sqrt(post.var()) > 1e-11  # Else no float is close enough to the mean.
    np.testing.assert_allclose(post.risk(np.square)[visible], post.var()[visible], rtol=1e-8)


@pytest.mark.parametrize("a", [-12.0, 0.5, 12.0])
def test_linex_loss_can_leave_the_bulk(a):
    post = Posterior(1.0, 1e4)
    assert_near(post, post.bayes(lambda x: np.expm1(a * x) - a * x, scaled=True), 1 + a / 200)
    assert post.risk(lambda x: np.expm1(a * x) - a * x, scaled=True) == pytest.approx(
        a**2 / 2, rel=1e-8
    )


def test_estimate_stays_at_or_above_zero():
    post = Posterior(1.0, 1e4)
    assert post.bayes(lambda x: (x + 5) ** 2) == pytest.approx(6, abs=1e-9)
    assert post.bayes(lambda x: (x - 5) ** 2) == 0


@pytest.mark.parametrize("width", [1e-4, np.pi / 20])
def test_all_or_nothing_loss(width):
    post = Posterior(0.7, 17, stats.gamma(3))
    wanted = optimize.brentq(
        lambda b: post.logpdf(b + width) - post.logpdf(b - width), 0.2, 2, xtol=1e-14
    )
    assert_near(post, post.bayes(lambda x: np.abs(x) > width), wanted)
    risk = 1 - post.cdf(wanted + width) + post.cdf(wanted - width)
    assert post.risk(lambda x: np.abs(x) > width) == pytest.approx(risk, rel=1e-9)


def test_finds_the_least_of_several_minima():
    parts = [stats.Normal(mu=0.5, sigma=1e-4), stats.Normal(mu=2.0, sigma=0.1)]
    post = Posterior(1.25, 1e-6, stats.Mixture(parts, weights=[0.03, 0.97]))
    assert post.bayes(lambda x: np.abs(x) > 2e-4) == pytest.approx(0.5, abs=1e-8)
    assert post.bayes(lambda x: np.minimum(x**2, 0.25)) == pytest.approx(2.0, abs=1e-6)


@pytest.mark.parametrize("seed", range(2))
def test_finds_the_best_of_many_light_spikes(seed):
    rng = np.random.default_rng(seed)
    places, widths = rng.uniform(0.5, 2, 12), 10 ** rng.uniform(-7, -5, 12)
    weights = 0.1 * rng.dirichlet(np.full(12, 5))
    parts = [stats.Normal(mu=mu, sigma=sigma) for mu, sigma in zip(places, widths, strict=True)]
    prior = stats.Mixture([*parts, stats.Normal(mu=1.0, sigma=0.5)], weights=[*weights, 0.9])
    post = Posterior(1.0, 1e-6, prior)
    for shift in (0, 0.3):
        beta = post.bayes(lambda x, shift=shift: -np.expm1(-(((x - shift) / 3e-3) ** 2)))
        heights = weights + 0.9 * 3e-3 * np.pi**0.5 * stats.norm(1, 0.5).pdf(places)
        assert beta + shift == pytest.approx(places[heights.argmax()], abs=1e-4)


def test_a_narrow_window_in_the_loss_is_seen():
    post = Posterior(2.0, 17)
    assert post.bayes(lambda x: np.abs(x - 0.31) > 0.003) == pytest.approx(1.69, abs=1e-9)


def test_a_narrow_smooth_well_finds_the_heaviest_of_many_atoms():
    nodes, weights = np.linspace(0.5, 1.5, 1001), np.ones(1001)
    weights[321] = 2
    post = Posterior(1, 1, Measure(nodes, weights / 1002))
    assert post.bayes(lambda x: -np.exp(-1e8 * x * x)) == pytest.approx(nodes[321], abs=1e-9)


@pytest.mark.parametrize(
    "loss", [lambda x: np.abs(x) > 0.0123, lambda x: np.minimum(np.abs(x), 0.001)]
)
def test_no_estimate_beats_that_for_many_atoms(loss):
    rng = np.random.default_rng(0)
    nodes, weights = rng.uniform(0.5, 1.5, 1000), rng.dirichlet(np.ones(1000))
    post, p = Posterior(1, 1, Measure(nodes, weights)), weights * np.exp(-((nodes - 1) ** 2) / 2)
    rivals = np.append(nodes, nodes + 0.0123 - 1e-9)
    least = (loss(nodes - rivals[:, None]) @ p).min() / p.sum()
    assert loss(nodes - post.bayes(loss)) @ p / p.sum() == pytest.approx(least, rel=1e-10)
    assert post.risk(loss) == pytest.approx(least, rel=1e-10)


def test_only_a_loss_that_is_neither_convex_nor_smooth_limits_the_atoms():
    post = Posterior(1, 1, Measure(np.linspace(0.5, 1.5, 40_001)))
    assert post.bayes(np.abs) == pytest.approx(1, abs=1e-9)
    assert post.bayes(lambda x: np.log1p(x * x)) == pytest.approx(1, abs=1e-9)
    with pytest.raises(ValueError, match="neither convex nor smooth"):
        post.bayes(lambda x: np.abs(x) > 0.1)


def test_a_jump_of_the_loss_may_meet_the_end_of_a_panel():
    post = Posterior(1.6, 17, lambda x: 1 + np.abs(x - 1.375))
    beta = post.bayes(lambda x: np.abs(x) > 0.25)
    assert post.logpdf(beta - 0.25) == pytest.approx(post.logpdf(beta + 0.25), abs=1e-8)


@pytest.mark.parametrize("information", [1e4, 1e15, 1e40])
@pytest.mark.parametrize("prior", [None, Measure([1.0, 2.0])])
def test_a_loss_may_be_lowest_away_from_zero(information, prior):
    post = Posterior(1.0, information, prior)
    for loss in (np.square, np.abs, lambda x: -np.exp(-x * x)):
        assert post.bayes(lambda x, loss=loss: loss(x - 0.3)) == pytest.approx(0.7, abs=1e-12)


def test_a_wide_well_beats_a_deeper_narrow_one():
    def loss(x):
        return 5 - np.exp(-(((x - 0.4) / 0.003) ** 2)) - 0.6 * np.exp(-(((x + 0.7) / 0.04) ** 2))

    post = Posterior(1.5, 1e4)
    assert_near(post, post.bayes(loss), 2.2)
    assert post.risk(loss) == pytest.approx(5 - 0.6 / math.sqrt(1 + 2 / 16), rel=1e-10)


@pytest.mark.parametrize("seed", range(12))
def test_no_estimate_beats_that_under_a_loss_with_many_wells_or_steps(seed):
    rng = np.random.default_rng(seed)
    nodes, shift, width = rng.uniform(1, 2, 7), rng.uniform(-0.3, 0.3), rng.uniform(0.01, 0.1)
    post, p = Posterior(1.5, 30, Measure(nodes)), special.softmax(-15 * (nodes - 1.5) ** 2)
    for loss in (
        lambda x: np.minimum(x * x + np.sin((x - shift) / width) ** 2, 3),
        lambda x: np.floor(np.abs(x - shift) / width).clip(max=30) ** 0.5,
    ):
        least = (loss(nodes - np.linspace(0.5, 2.5, 40_000)[:, None]) @ p).min()
        assert loss(nodes - post.bayes(loss)) @ p <= least + 1e-12


@pytest.mark.parametrize("information", [17, 1e4])
def test_steps_and_waves_may_go_on_for_ever(information):
    post, sd, step = Posterior(9.0, information), information**-0.5, np.pi / 100
    wanted = 2 * special.ndtr(-step * np.arange(1, 200) / sd).sum()
    assert post.risk(lambda x: np.abs(x) // step) == pytest.approx(wanted, rel=1e-10)
    assert_near(post, post.bayes(lambda x: -np.cos(7 * x)), 9.0)


@pytest.mark.parametrize("prior", [None, Measure([1.1, 3.0])])
@pytest.mark.parametrize("shift", [0.0, 0.3])
def test_of_a_periodic_losss_wells_the_nearest_wins(prior, shift):
    post = Posterior(1.1, np.array([1e3, 7e5, 1e10]), prior)
    np.testing.assert_allclose(post.bayes(lambda x: 1 - np.cos(x - shift)), 1.1 - shift, rtol=1e-9)


def test_the_nearest_well_wins_from_a_crest():
    post = Posterior(1.0, 17, stats.gamma(2))
    assert post.bayes(np.cos) == pytest.approx(post.mean() + np.pi, abs=1e-3)


def test_fine_steps_are_smoothed_and_large_fine_waves_refused():
    post, step = Posterior(9.0, 17), 3e-4
    wanted = 2 * special.ndtr(-step * np.arange(1, 10_000) * 17**0.5).sum()
    assert post.risk(lambda x: np.abs(x) // step) == pytest.approx(wanted, rel=1e-4)
    with pytest.raises(ValueError, match="too rough"):
        post.risk(lambda x: x * x + np.sin(1e5 * x) ** 2)


def test_a_loss_may_be_rounded():
    post, atoms = Posterior(9.0, 17), Posterior(1.1, 17, Measure([1.0, 1.1, 1.3]))
    for loss in (lambda x: np.round(x * x, 8), lambda x: np.float32(x * x)):
        assert post.risk(loss) == pytest.approx(1 / 17, rel=1e-7)
    assert atoms.bayes(lambda x: np.abs(3 * x - 0.9) ** 0.5) == pytest.approx(0.8, abs=1e-12)


def test_a_loss_that_changes_is_tabulated_anew():
    post, levels = Posterior(1.0, 17), []
    for q in (0.2, 0.2, 0.7):
        levels.append(q)
        assert_near(post, post.bayes(lambda x: x * (levels[-1] - (x < 0))), post.ppf(q))


def test_huber_loss_that_takes_only_numbers():
    post = Posterior(0.2, 17)
    beta = post.bayes(lambda x: x * x / 2 if abs(x) < 0.13 else 0.13 * (abs(x) - 0.065))
    exact = Exact(0.2, 17, PRIORS["flat"], extra_corners=[beta - 0.13, beta + 0.13])
    assert abs(exact.expect(lambda x: max(-0.13, min(x - beta, 0.13)))) < 1e-9


def test_discrete_prior():
    nodes, weights = np.array([0.5, 1.0, 1.15, 2.0]), np.array([0.35, 0.2, 0.2, 0.25])
    post = Posterior(1.1, 1e-3, Measure(nodes, weights))
    p = special.softmax(np.log(weights) - 1e-3 * (nodes - 1.1) ** 2 / 2)
    assert post.bayes(np.square) == pytest.approx(p @ nodes, abs=1e-10)
    assert post.bayes(np.abs) == pytest.approx(1.0, abs=1e-10)
    assert post.risk(np.abs) == pytest.approx(p @ np.abs(nodes - 1), abs=1e-10)
    assert post.bayes(lambda x: np.abs(x) > 0.01) == pytest.approx(0.5, abs=0.01)
    assert post.bayes(lambda x: x != 0) == 0.5
    assert post.risk(lambda x: x != 0) == pytest.approx(1 - p[0], abs=1e-12)
    assert post.risk(lambda x: np.abs(x) > 0.08) == pytest.approx(1 - p[1] - p[2], abs=1e-12)


def test_risk_near_the_edge_of_existence():
    post = Posterior(100.0, 1.0)
    assert post.risk(lambda x: np.exp(0.45 * x**2)) == pytest.approx(0.1**-0.5, rel=1e-8)
    assert Posterior(1, 1, stats.uniform(0, 2)).bayes(lambda x: np.exp(x**4)) == pytest.approx(
        1, abs=1e-9
    )


@pytest.mark.parametrize(
    ("loss", "information", "scaled"),
    [
        (lambda x: np.exp(x**2), 1.0, False),
        (lambda x: np.exp(x**2 / 2), 1e6, True),
        (lambda x: np.exp(x**4), 17.0, False),
        (lambda x: np.exp(np.abs(x) ** 3), 17.0, False),
        (lambda x: np.exp(np.abs(x) ** 3), 722666.0, False),
        (lambda x: math.exp(x**2), 1.5, False),
        (lambda x: np.where(np.abs(x) < 1, x**2, np.inf), 17.0, False),
    ],
)
def test_infinite_risk(loss, information, scaled):
    for method in (Posterior.bayes, Posterior.risk):
        with pytest.raises(ValueError, match="risk is infinite"):
            method(Posterior(1.0, information), loss, scaled=scaled)


def test_a_prior_with_light_enough_tails_tames_a_fierce_loss():
    post = Posterior(5.0, 1e4, stats.gennorm(4, loc=5))
    assert post.bayes(lambda x: np.exp(np.abs(x) ** 3)) == pytest.approx(5, abs=1e-9)


def test_bad_losses():
    with pytest.raises(TypeError, match="loss must be a function"):
        Posterior(1, 17).bayes("square")
    with pytest.raises(TypeError, match=r"called as loss\(θ − β\).* takes \(theta, beta\)"):
        Posterior(1, 17).bayes(lambda theta, beta: (theta - beta) ** 2)
    with pytest.raises(TypeError, match=r"called as prior\(θ\), but it takes \(theta, rate\)"):
        Posterior(1, 17, lambda theta, rate: np.exp(-rate * theta))
    with pytest.raises(ValueError, match="loss is NaN"):
        Posterior(1, 17).bayes(lambda x: x**1.5)
    with pytest.raises(ValueError, match="no minimum"):
        Posterior(1, 17).bayes(lambda x: x)
    with pytest.raises(ValueError, match="each number separately"):
        Posterior(1, 17).bayes(lambda x: x**2 / np.max(x**2))
    with pytest.raises(ValueError, match="lost to rounding"):
        Posterior(1, 1e15).bayes(lambda x: np.log(np.cosh(x)))


@pytest.mark.parametrize("prior", [None, stats.uniform(0, 1.5), stats.poisson(2)])
@pytest.mark.parametrize("loss", [np.exp, np.expm1, np.tanh])
def test_a_loss_that_falls_towards_a_limit_has_no_minimum(loss, prior):
    with pytest.raises(ValueError, match="no minimum"):
        Posterior(1.1, 17, prior).bayes(loss)


def test_a_one_sided_loss_is_least_beyond_a_bounded_prior():
    posterior = Posterior(1.1, 17, stats.uniform(0, 1.5))
    assert posterior.bayes(lambda x: np.maximum(x, 0)) > 1.5 - 1e-6
