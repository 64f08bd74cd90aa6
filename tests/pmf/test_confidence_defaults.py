"""Bounds with default options, on data that bend them: mass beyond the box, and uneven noise."""

import numpy as np
import pytest

from fastest import pmf
from fastest.pmf.models import debye, decay, recovery, separable

pytestmark = pytest.mark.filterwarnings("ignore:.*of .* curves", "ignore:the noise grows")

ECHOES = 10.0 * np.arange(1, 33)


def noisy(model, t, truth, noise, count):
    clean = model(t[:, None], truth.nodes) @ truth.weights
    real, imaginary = noise * np.random.default_rng(0).standard_normal((2, count, len(t)))
    return clean + (real + 1j * imaginary if model is debye else real)


def covered(fits, truth, g=np.log):
    low, high = fits.interval(g)
    return np.mean((low <= truth.expect(g)) & (truth.expect(g) <= high))


def median_width(fits):
    low, high = fits.interval(np.log)
    return np.median(high - low)


@pytest.mark.parametrize(
    ("model", "t", "nodes", "share", "noise"),
    [
        (decay, ECHOES, [5, 80], 0.5, 0.003),
        (decay, ECHOES, [5, 60], 0.3, 0.005),
        (decay, ECHOES, [60, 2000], 0.9, 0.005),
        (recovery, np.geomspace(10, 3000, 32), [5, 200], 0.3, 0.003),
        (recovery, np.geomspace(10, 3000, 32), [200, 20_000], 0.7, 0.003),
        (debye, np.geomspace(1e-3, 0.1, 32), [20, 2000], 0.7, 0.003),
        (debye, np.geomspace(1e-3, 0.1, 32), [0.2, 20], 0.3, 0.003),
    ],
)
def test_mass_beyond_a_default_box_is_covered(model, t, nodes, share, noise):
    truth = pmf.Measure(nodes, [share, 1 - share])
    fits = pmf.fit_many(model, t, noisy(model, t, truth, noise, 100))
    assert covered(fits, truth) >= 0.95
    assert covered(fits, truth, lambda tau: tau <= 1.5 * nodes[0]) >= 0.95


@pytest.mark.parametrize(("nodes", "share"), [([5, 80], 0.5), ([60, 2000], 0.9)])
def test_a_default_box_on_a_linear_axis_is_widened_too(nodes, share):
    truth = pmf.Measure(nodes, [share, 1 - share])
    fits = pmf.fit_many(decay, ECHOES, noisy(decay, ECHOES, truth, 0.003, 40), log=False)
    assert covered(fits, truth) >= 0.95
    assert covered(fits, truth, lambda tau: tau <= 1.5 * nodes[0]) >= 0.95


@pytest.mark.parametrize("slow", [2000, 1e5])
@pytest.mark.parametrize("model", [decay, recovery])
def test_slow_mass_that_passes_for_a_baseline_is_covered(model, slow):
    truth = pmf.Measure([60, slow], [9, 1])
    fits = pmf.fit_many(model, ECHOES, noisy(model, ECHOES, truth, 0.005, 60), baseline="fit")
    assert covered(fits, truth) >= 0.95
    assert covered(fits, truth, lambda tau: tau > 300) >= 0.95


def test_a_level_tail_is_the_baseline_that_was_asked_for():
    t = 10.0 * np.arange(1, 201)
    v = noisy(decay, t, pmf.Measure([60], [9]), 0.001, 1)[0] + 0.25
    with pytest.warns(RuntimeWarning, match=r"hide slow mass .* like 20% of the mass"):
        low, high = pmf.fit(decay, t, v, baseline="fit").interval(np.log)
    assert np.log(55) < low < np.log(60) < high < np.log(65)
    pmf.fit(decay, t, v, (10, 640), baseline="fit").interval(np.log)  # No warning


def test_an_incomplete_inversion_is_not_taken_for_slow_mass():
    (v,) = noisy(recovery, ECHOES, pmf.Measure([60], [1]), 0.003, 1)
    low, high = pmf.fit(recovery, ECHOES, 0.85 * v + 0.15).interval(np.log)
    assert low < np.log(60) < high


@pytest.mark.filterwarnings("ignore:no mixture")
def test_an_infinite_end_is_explained_even_if_little_mass_is_unplaced():
    (v,) = noisy(decay, ECHOES, pmf.Measure([60, 1e5], [98, 2]), 0.002, 1)
    fit = pmf.fit(decay, ECHOES, v)
    with pytest.warns(RuntimeWarning, match="these data may hold mass beyond the default bounds"):
        assert fit.interval(np.log)[1] == np.inf
    assert 0 < fit.unplaced < 0.1


@pytest.mark.parametrize("nodes", [[60, 60], [30, 120]])
def test_a_truth_well_inside_loses_little_width(nodes):
    curves = noisy(decay, ECHOES, pmf.Measure(nodes, [1, 1]), 0.005, 100)
    fits, boxed = (pmf.fit_many(decay, ECHOES, curves, box) for box in (None, (10, 640)))
    assert median_width(fits) < 1.05 * median_width(boxed)
    assert np.mean(fits.unplaced > 0) < 0.12
    assert (boxed.assumed_range == [(10, 640)]).all()


@pytest.mark.parametrize("options", [{}, {"grid": 30}, {"smoothing": "auto"}])
@pytest.mark.filterwarnings("ignore:no mixture", "ignore:no smooth")
def test_the_result_says_what_it_cannot_place_whatever_the_grid(options):
    (v,) = noisy(decay, ECHOES, pmf.Measure([5, 80], [1, 1]), 0.003, 1)
    with pytest.warns(RuntimeWarning, match=r"cannot place 2\d% .* 0 ≤ tau ≤ 640"):
        fit = pmf.fit(decay, ECHOES, v, **options)
    assert fit.assumed_range == ((0, 640),)
    assert fit.unplaced == pytest.approx(fit.measure.cdf(20), abs=0.1 if options else 0.01)
    assert fit.interval(np.log)[0] == -np.inf
    assert fit.interval(lambda tau: 1 / tau)[1] == np.inf
    assert fit.interval(lambda tau: tau)[0] == pytest.approx(0, abs=1e-6)
    assert fit.cdf_band([0, 1e-30, 30])[1] == pytest.approx([0, 1, 1])
    assert fit.quantile_interval(0.5)[0] == 0


@pytest.mark.filterwarnings("ignore:the data cannot place", "ignore:no mixture")
def test_a_bounded_function_keeps_narrow_bounds_beside_an_open_side():
    (v,) = noisy(decay, ECHOES, pmf.Measure([60, 2000], [9, 1]), 0.005, 1)
    fit = pmf.fit(decay, ECHOES, v)
    assert fit.assumed_range == ((10, np.inf),)
    low, high = fit.interval(lambda tau: [tau > 300, 1 / tau, tau])
    assert 0.03 < low[0] < 0.1 < high[0] < 0.2
    assert 0.01 < low[1] < 0.01505 < high[1] < 0.025
    assert 60 < low[2] < 254 < high[2] == np.inf
    assert fit.cdf_band([1e30, np.inf])[0] == pytest.approx([0.9, 1], abs=0.03)


@pytest.mark.filterwarnings("ignore:the data cannot place", "ignore:no mixture")
def test_the_range_is_finite_if_the_data_place_the_mass_beyond_the_box():
    truth = pmf.Measure([7, 80], [1, 1])
    fit = pmf.fit(decay, ECHOES, noisy(decay, ECHOES, truth, 1e-5, 1)[0])
    assert fit.assumed_range == ((2.5, 640),)
    low, high = fit.interval(np.log)
    assert low < truth.expect(np.log) < high < low + 0.5


@pytest.mark.filterwarnings("ignore:the data cannot place", "ignore:no mixture")
@pytest.mark.filterwarnings("ignore:these data may hold mass")
def test_each_parameter_has_its_own_range():
    t = np.geomspace(10, 3000, 10), ECHOES
    model, truth = separable(recovery, decay), pmf.Measure([[200, 60], [400, 5000]], [3, 1])
    v = model((t[0][:, None], t[1][:, None]), *truth.nodes.T) @ truth.weights
    fit = pmf.fit(model, t, v + 0.003 * np.random.default_rng(0).standard_normal(v.shape))
    assert fit.assumed_range == ((10, 6000), (10, np.inf))
    low, high = fit.interval(np.log)
    assert (np.diff([low, truth.expect(np.log), high], axis=0) > 0).all()
    assert np.isfinite(high).tolist() == [True, False]


@pytest.mark.filterwarnings("ignore:the data cannot place", "ignore:no mixture")
@pytest.mark.filterwarnings("ignore:these data may hold mass")
def test_each_curve_of_a_batch_has_its_own_range_and_weights():
    truths = [pmf.Measure(nodes, [1, 1]) for nodes in ([5, 80], [60, 60], [60, 2000], [40, 50])]
    curves = np.vstack([noisy(decay, ECHOES, truth, 0.003, 1) for truth in truths])
    curves[3] = noisy(decay, ECHOES, truths[3], 0, 1) * (1 + curves[1] - np.exp(-ECHOES / 60))
    fits = pmf.fit_many(decay, ECHOES, np.vstack([curves, np.full(32, np.nan)]))
    bounds = np.array(fits.interval(np.log))
    for k, curve in enumerate(curves):
        fit = pmf.fit(decay, ECHOES, curve)
        assert bounds[:, k] == pytest.approx(fit.interval(np.log), rel=1e-4)
        assert fits.assumed_range[k].tolist() == [list(fit.assumed_range[0])]
        assert fits.unplaced[k] == pytest.approx(fit.unplaced)
    assert np.isnan([*bounds[:, 4], *fits.assumed_range[4, 0], fits.unplaced[4]]).all()


@pytest.mark.parametrize("kind", ["poisson", "relative"])
@pytest.mark.filterwarnings("ignore:no distribution within `bounds`")
def test_noise_that_follows_the_signal_is_covered_by_default(kind):
    t, rng, truth = np.linspace(0.01, 4, 100), np.random.default_rng(0), pmf.Measure([0.3], [1])
    mean = np.exp(-t / 0.3)
    curves = mean * (1 + 0.02 * rng.standard_normal((60, 100)))
    if kind == "poisson":
        curves = rng.poisson(1e4 * mean, curves.shape)
    fits, told = (pmf.fit_many(decay, t, curves, (0.02, 5), noise=n) for n in ("absolute", kind))
    assert covered(fits, truth) >= 0.95
    assert median_width(fits) < 1.3 * median_width(told)


def test_even_noise_loses_no_width():
    curves = noisy(decay, ECHOES, pmf.Measure([30, 120], [1, 1]), 0.005, 100)
    noises = "absolute", np.eye(32)  # A covariance is taken at its word.
    fits, told = (pmf.fit_many(decay, ECHOES, curves, (10, 640), noise=n) for n in noises)
    assert median_width(fits) < 1.02 * median_width(told)


@pytest.mark.parametrize("noise", ["absolute", "relative"])
@pytest.mark.filterwarnings("ignore:the fit and the weights")
def test_structural_zeros_leave_the_bounds_narrow(noise):
    t = tuple(x.ravel() for x in np.meshgrid(np.linspace(0, 1, 50), np.linspace(0.05, 0.5, 10)))
    model = pmf.models.sinko_streifer([0, 0.2, 0.4], [0, 5, 0], max_size=1)
    rates = np.linspace(1, 8, 351)
    weights = np.exp(-2 * (rates - 3.3) ** 2) + np.exp(-2 * (rates - 5.7) ** 2)
    v = model(tuple(x[:, None] for x in t), rates) @ weights / weights.sum()
    v *= 1 + 0.1 * np.random.default_rng(0).standard_normal(v.size)
    low, high = pmf.fit(model, t, v, (1, 8), noise=noise).interval(lambda rate: rate)
    assert 4.3 < low < 4.5 < high < 4.7


def test_a_linear_axis_gives_the_bounds_of_a_log_axis_or_says_why_not():
    t = np.geomspace(0.001, 10, 100)
    (v,) = noisy(decay, t, pmf.Measure([0.01, 1], [0.4, 0.6]), 1e-3, 1)
    linear, log = (pmf.fit(decay, t, v, (0.002, 100), log=log) for log in (False, True))
    assert linear.cdf_band(0.1) == pytest.approx(log.cdf_band(0.1), abs=5e-4)
    with pytest.warns(RuntimeWarning, match="vanishes at tau = 0, so nearly all the mass"):
        ends = pmf.fit(decay, t, v, (0, 100), log=False).cdf_band(0.1)
    assert ends == pytest.approx((log.cdf_band(0.1)[0], 1), abs=1e-3)
