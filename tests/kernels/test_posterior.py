"""What the posterior's kernels promise each other. A fault here may cost only speed or a tail."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.polynomial import Polynomial
from scipy import special, stats

from fastest._kernels.posterior import decision, segments, survey
from fastest._kernels.posterior.distribution import CDF, at_points
from fastest._kernels.posterior.panels import COLUMNS, HIGH, LOW, POWER, SIZE, TERMS
from fastest._kernels.posterior.quadrature import workspace
from fastest.spde import Posterior
from fastest.spde._posterior.prior import FLAT, Prior


def one_panel(low, high, terms, power=0.0):
    table = np.zeros((1, COLUMNS))
    table[0, [LOW, HIGH, POWER]] = low, high, power
    table[0, TERMS : TERMS + len(terms)] = terms
    return Prior.of("test", table, None).table[0]


def examined(panel, mle, information, depth=30.0):
    s = np.zeros(1, segments.SEGMENT)[0]
    s["start"], s["stop"] = panel[LOW], panel[HIGH]
    segments.examine(s, panel, mle, information, mle, depth)
    return s


def settled(prior, mle, information, room=None):
    """What the kernel returns, and the segments that it weighed."""
    work = workspace(prior.rules, len(prior.table), prior.discrete)
    work = work._replace(parts=np.zeros_like(work.parts)[:room])
    mle, information = np.array([mle]), np.array([information])
    where = at_points(
        prior.table, work, mle, information, np.full((1, 1), 1e99), np.empty((1, 1)), CDF
    )
    return where, work.segments[np.unique(work.parts["segment"][work.parts["segment"] > 0])]


def test_rough_log():
    for x in np.geomspace(1e-300, 1e300, 101):
        assert 0 <= math.log(x) - segments.rough_log(x) + 1e-12 < 0.06


@pytest.mark.parametrize("seed", range(30))
def test_a_segment_is_anchored_at_its_peak_and_its_bounds_hold(seed):
    rng = np.random.default_rng(seed)
    mle, information = rng.uniform(1, 3), 10 ** rng.uniform(2, 5)
    terms = rng.normal(size=17) * 0.3 ** np.arange(17)
    terms[1] *= information**0.5 * 5  # It pulls the peak away from the MLE.
    log_prior = Polynomial(terms, domain=[1, 3])
    s = examined(one_panel(1, 3, terms), mle, information)
    x, y = np.linspace(1, 3, 20_001), s["anchor"]
    log_posterior = log_prior(x) - information * (x - mle) ** 2 / 2
    level = log_prior(y) - information * (y - mle) ** 2 / 2
    assert s["level"] == pytest.approx(level, abs=s["slack"])
    assert log_posterior.max() - level < 0.6
    assert (
        log_posterior[(x - y < s["left"] - 1e-12) | (x - y > s["right"] + 1e-12)] < level - 30
    ).all()
    assert special.logsumexp(log_posterior) + math.log(1e-4) < level + s["most"]
    if s["bell"]:
        assert s["bell"] ** -2 == pytest.approx(information - log_prior.deriv(2)(y), rel=1e-10)


def test_a_second_peak_at_the_far_end_of_a_panel_is_kept():
    # Flat at the MLE, the prior lifts the other end by as much as the likelihood falls.
    terms = (Polynomial([1, -1]) ** 3 * 100).coef
    assert examined(one_panel(1, 3, terms), 3.0, 400.0)["left"] == -2


def test_a_segment_depends_on_no_more_than_the_mles_place_in_it():
    here, there = (examined(one_panel(x, x + 2, [0, 1, 1, 1]), x + 1, 400.0) for x in (1, 1000))
    assert (here["left"], here["right"]) == pytest.approx((there["left"], there["right"]))
    assert here["anchor"] == 2  # Within a standard deviation of the peak, so it did not climb.


def test_the_heaviest_segment_need_not_be_the_highest():
    some = np.zeros(2, segments.SEGMENT)
    some["level"], some["breadth"] = [1, 5], [-2, -9]
    assert survey._normalise(some, 0, 2) == (0, -1)


def test_large_terms_that_cancel_leave_slack():
    s = examined(one_panel(1, 3, [5e7]), 0.0, 1e8)
    assert (s["level"], s["slack"]) == pytest.approx((0.0, 1e8 * segments.ROUNDING))


def test_a_distant_share_counts_in_the_variance():
    assert survey.is_negligible(-0.2, 0.0, 1.0)
    assert survey.is_negligible(-2 * math.log(1000) - 0.2, 999.0, 1.0)
    assert not survey.is_negligible(-2 * math.log(1000) + 0.2, 999.0, 1.0)


def test_a_pole_is_cut_off_only_where_its_mass_is_negligible():
    panel, depth = one_panel(0, 2, [0.0], power=-0.999), 30.0
    informations = np.linspace(50, 200, 31)
    starts = np.array([survey._clear_of_pole(panel, 1.0, i, depth)[0] for i in informations])
    log_mass = np.log(starts**0.001 / 0.001, where=starts > 0, out=np.full(31, -np.inf))
    assert (
        log_mass - informations * (1 - starts) ** 2 / 2 + np.log(informations) / 2 < -depth
    ).all()
    assert starts[-1] > 0


def test_segments_join_where_prior_and_likelihood_conflict():
    # Each level is a sum of terms of 1e11, and the peak is where two panels meet.
    table = np.array([one_panel(low, low + 1, [-1e6 * low, -5e5]) for low in (1.0, 2.0)])
    table[:, TERMS] += [1e11, 1e11 + 0.01]
    _, (left, right) = settled(Prior.of("test", table, None), 2 + 1e6 / 1e4 + 0.003, 1e4)
    ends = [s["level"] + segments.rise(s, 2 - s["anchor"]) for s in (left, right)]
    assert ends[0] == pytest.approx(ends[1], abs=1e-9)


def test_a_posterior_that_outgrows_its_workspace_is_unresolved():
    assert math.isnan(settled(FLAT, 1.0, 1e4)[0])
    assert settled(FLAT, 1.0, 1e4, room=1)[0] == 1.0


def test_upper_tails_keep_their_precision():
    tails = 2.0 ** -np.array([30, 40, 50])
    found = Posterior(1.0, 1e4).ppf(1 - tails)
    np.testing.assert_allclose(found, 1 - special.ndtri(tails) / 100, rtol=0, atol=1e-11)


def test_atoms_of_tiny_weight_and_their_moments():
    post, atoms = Posterior(300.0, 1e4, stats.poisson(1)), np.array([299.0, 300.0, 301.0])
    p = special.softmax(stats.poisson(1).logpmf(atoms) - 5e3 * (atoms - 300) ** 2)
    assert post.moment(3) == pytest.approx(p @ atoms**3, rel=1e-12)


def test_a_panel_of_the_loss_may_end_just_beside_a_pole():
    post = Posterior(-1e20, 1e-20, lambda x: x**-0.95)  # Its mean and variance are 0.05.
    beta = 0.25 + 1e-6
    assert post.risk(lambda x: (x + beta - 0.05) ** 2) == pytest.approx(0.05, rel=1e-10)


def test_of_equal_risks_the_one_nearest_to_the_mean_wins():
    constant, out = np.zeros((1, COLUMNS)), np.empty((1, 2))
    constant[0, [LOW, HIGH, SIZE, TERMS]] = -1e9, 1e9, 1, 1
    work, one = workspace(FLAT.rules, 1, False), np.ones(1)
    decision.decide(
        FLAT.table, work, one, 1e4 * one, np.array([[0.8, 1, 1.2]]), out, constant, False
    )
    assert out[0] == pytest.approx([1, 1])


@pytest.fixture
def minimise(monkeypatch):
    """The search, run by Python on a given risk. It returns β, and how many it tried."""
    for name in ("_minimise", "_descend", "_improve"):
        function = getattr(decision, name)
        monkeypatch.setattr(decision, name, getattr(function, "py_func", function))

    def run(risk, slope, starts):
        tried = []

        def trial(_, beta):
            tried.append(beta := np.float64(beta))
            return decision.Trial(beta, risk(beta), slope(beta), risk(beta), False)

        monkeypatch.setattr(decision, "_try", trial)
        problem = SimpleNamespace(sd=1.0, unit=1.0, loss=np.full((1, COLUMNS), 1e12))
        return decision._minimise(problem, np.array(starts)).beta, len(tried)

    return run


@pytest.mark.parametrize(("start", "most"), [(4.9, 10), (8.0, 14), (300.0, 26)])
def test_a_smooth_risk_takes_few_trials(minimise, start, most):
    beta, count = minimise(lambda b: np.cosh(b - 5.1), lambda b: np.sinh(b - 5.1), [start])
    assert beta == pytest.approx(5.1, abs=1e-11)
    assert count <= most


def test_a_corner_takes_few_trials(minimise):
    def slope(beta):
        return np.float64(3.0 if beta > 5.123 else -1.0)

    beta, count = minimise(lambda b: 1 + slope(b) * (b - 5.123), slope, [5.0])
    assert beta == pytest.approx(5.123, abs=1e-11)
    assert count <= 10


@pytest.mark.parametrize("side", [-1, 1])
def test_a_minimum_that_hides_beside_the_best_start_is_found(minimise, side):
    def well(beta):
        return np.exp(-(((beta - 5) / 1e-4) ** 2))

    # The slopes at the starts lead to a shallow minimum at 5 − 0.7 side, and past the well.
    beta, _ = minimise(
        lambda b: 2 - well(b) + 1e-9 * (b - 5 + 0.7 * side) ** 2,
        lambda b: 2e8 * (b - 5) * well(b) + 2e-9 * (b - 5 + 0.7 * side),
        [4.0, 5 + side * 5e-5, 6.0],
    )
    assert beta == pytest.approx(5, abs=1e-9)
