"""Noise as real data have it: outliers, alternation, a growing variance, and magnitudes."""

import pickle

import numpy as np
import pytest
from scipy import stats

from fastest import pmf
from fastest.pmf._problem import rice
from fastest.pmf.models import debye, decay

T = np.linspace(2, 320, 160)
BOUNDS, LOG_MEAN = (5, 2000), 0.3 * np.log(20) + 0.7 * np.log(80)
WHITE = np.random.default_rng(0).standard_normal((60, len(T)))
SPIKES = np.zeros(len(T))
SPIKES[[9, 70, 71, 140]] = 0.3, -0.3, -0.2, 0.1

many_notes = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def truth(t):
    return 0.3 * np.exp(-t / 20) + 0.7 * np.exp(-t / 80)


MEAN = truth(T)
V = MEAN + 0.003 * WHITE[0]
NOISY = {
    "even": MEAN + 0.003 * WHITE,
    "poisson": np.random.default_rng(0).poisson(2e4 * MEAN, WHITE.shape),
    "relative": MEAN * (1 + 0.02 * WHITE),
}


@many_notes
@pytest.mark.parametrize("name", NOISY)
def test_noise_alone_is_no_misfit_and_gets_the_note_that_names_it(name):
    fits = pmf.fit_many(decay, T, NOISY[name], BOUNDS, grid=60)
    assert fits.adequate.all()
    assert not fits.outliers.any()
    named = [f"`noise='{name}'` would sharpen" in "".join(fit.notes) for fit in fits]
    assert np.mean(named) > 0.9 or (name == "even" and not any(fit.notes for fit in fits))


def test_noise_with_a_floor_is_not_called_relative():
    mean = np.exp(-T / 25)
    with pytest.warns(RuntimeWarning, match="`noise='power'` would sharpen"):
        pmf.fit(decay, T, mean + np.hypot(0.05 * mean, 1e-3) * WHITE[0])


def test_a_misfit_that_alternates_is_inadequate():
    t = 10.0 * np.arange(1, 49)
    v = pmf.models.cpmg(1000.0)(t[:, None], [18, 80], angle=150) @ [0.15, 0.85]
    with pytest.warns(RuntimeWarning, match="residuals alternate"):
        assert not pmf.fit(decay, t, v + 0.002 * WHITE[0, :48], BOUNDS).adequate


@many_notes
@pytest.mark.parametrize("angle", [135, 150])
@pytest.mark.parametrize("count", [32, 48])
def test_an_alternation_that_soon_sinks_into_the_noise_is_inadequate(count, angle):
    t = 10.0 * np.arange(1, count + 1)
    v = pmf.models.cpmg(1000.0)(t[:, None], [17, 80], angle=angle) @ [0.15, 0.85]
    fits = pmf.fit_many(decay, t, v + 0.005 * WHITE[:, :count], grid=40)
    assert fits.adequate.mean() < 0.15
    assert not fits.outliers[~fits.adequate].any()


@pytest.mark.parametrize("options", [{}, {"sigma": 0.003}, {"smoothing": "auto"}])
def test_outliers_are_named_whatever_the_order_and_the_gaps(options):
    order, v = np.random.default_rng(0).permutation(len(T)), V + SPIKES
    v[[3, 72]] = np.nan
    with pytest.warns(RuntimeWarning, match=r"outliers, at v\[\d+\], .*`robust=True`"):
        fit = pmf.fit(decay, T[order], v[order], BOUNDS, **options)
    assert not fit.adequate
    np.testing.assert_array_equal(fit.outliers, SPIKES[order] != 0)


def test_a_long_curve_has_only_the_outliers_that_were_put_there():
    t, rng = np.linspace(1, 500, 100_000), np.random.default_rng(0)
    for _ in range(3):
        v = np.exp(-t / 60) + rng.normal(0, 0.01, len(t))
        v[5000] += 0.3
        assert np.flatnonzero(pmf.fit(pmf.models.decay, t, v, (1, 1000)).outliers) == [5000]


def test_outliers_have_the_shape_of_the_data():
    def both(t, tau):
        return np.array([decay(t, tau), decay(2 * t, tau)])

    v = np.array([V, truth(2 * T) + 0.003 * WHITE[1] + SPIKES])
    with pytest.warns(RuntimeWarning, match=r"at v\[1, 9\], v\[1, 70\]"):
        fit = pmf.fit(both, T, v, BOUNDS, log=True)
    np.testing.assert_array_equal(fit.outliers, [0 * SPIKES, SPIKES != 0])


@pytest.mark.parametrize(
    "options", [{}, {"grid": 50}, {"sigma": 0.003}, {"baseline": "fit"}, {"noise": "power"}]
)
def test_a_robust_fit_is_that_without_the_outliers(options):
    fit = pmf.fit(decay, T, V + SPIKES, BOUNDS, robust=True, **options)
    clean = pmf.fit(decay, T, np.where(SPIKES, np.nan, V), BOUNDS, **options)
    assert fit.predict() == pytest.approx(clean.predict(), abs=1e-4)
    assert fit.sigma == pytest.approx(clean.sigma, rel=0.02)
    assert fit.adequate
    assert fit.converged
    for result in (fit, pickle.loads(pickle.dumps(fit))):
        np.testing.assert_array_equal(result.outliers, SPIKES != 0)


def test_robust_bounds_and_resamples_know_nothing_of_the_outliers():
    fit = pmf.fit(decay, T, V + SPIKES, BOUNDS, robust=True)
    clean = pmf.fit(decay, T, np.where(SPIKES, np.nan, V), BOUNDS)
    assert fit.interval(np.log) == pytest.approx(clean.interval(np.log), abs=0.02)
    assert np.abs(fit.bootstrap(2, rng=0)[0].v - fit.predict()).max() < 5 * 0.003


def test_a_robust_fit_of_good_data_is_the_plain_one():
    assert pmf.fit(decay, T, V, robust=True).rss == pytest.approx(pmf.fit(decay, T, V).rss)


def test_a_robust_fit_gets_past_a_run_of_outliers():
    v, run = V[::5].copy(), np.isin(np.arange(32), range(12, 16))
    fit = pmf.fit(decay, T[::5], v + 0.15 * run, BOUNDS, robust=True)
    np.testing.assert_array_equal(fit.outliers, run)


@many_notes
def test_robust_weights_settle_where_points_are_barely_outliers():
    curves = truth(T[4::5]) * (1 + 0.015 * WHITE[:, :32])
    assert pmf.fit_many(decay, T[4::5], curves, robust=True).converged.all()


def test_one_bad_point_of_a_spectrum():
    f = np.geomspace(0.01, 1000, 50)
    v = debye(f[:, None], [0.002, 0.5]) @ [0.4, 0.6] + 0.002 * (WHITE[0, :50] + 1j * WHITE[1, :50])
    v[20] += 0.1j
    with pytest.warns(RuntimeWarning, match=r"one point, v\[20\]"):
        assert pmf.fit(debye, f, v).sigma > 0.008
    fit = pmf.fit(debye, f, v, robust=True)
    assert np.flatnonzero(fit.outliers).tolist() == [20]
    assert fit.sigma == pytest.approx(0.002, rel=0.15)


@pytest.mark.parametrize("gamma", [0, 0.5, 0.75, 1])
def test_the_power_of_the_noise_is_found(gamma):
    fits = pmf.fit_many(decay, T, MEAN + 0.01 * MEAN**gamma * WHITE[:12], BOUNDS, noise="power")
    assert fits.gamma.mean() == pytest.approx(gamma, abs=0.04)
    assert fits.sigma.mean() == pytest.approx(0.01, rel=0.1)
    assert fits.converged.all()
    low, high = fits.interval(np.log)
    assert ((low < LOG_MEAN) & (high > LOG_MEAN)).all()


def test_power_noise_does_not_depend_on_the_units():
    fit, other = (
        pmf.fit(decay, T, size * NOISY["relative"][0], noise="power") for size in (1, 1e9)
    )
    assert other.gamma == pytest.approx(fit.gamma, abs=1e-4)
    assert other.standardized_residuals == pytest.approx(fit.standardized_residuals, abs=1e-3)


@many_notes
def test_resamples_have_the_variance_that_the_residuals_show():
    fits = pmf.fit(decay, T, NOISY["relative"][0], BOUNDS, grid=40).bootstrap(200, rng=0)
    spreads = np.std([fit.v for fit in fits], axis=0) / MEAN
    assert spreads.reshape(8, -1).mean(axis=1) == pytest.approx(0.02, rel=0.25)


@many_notes
@pytest.mark.filterwarnings("ignore:the noise grows", "ignore:no mixture")
def test_resamples_of_short_curves_of_counts_cover_the_truth():
    t, rng, truth = 10.0 * np.arange(1, 33), np.random.default_rng(0), pmf.Measure([20, 80], [3, 7])
    counts = rng.poisson(2e4 * decay(t[:, None], truth.nodes) @ truth.weights, (100, 32))
    fits = pmf.fit_many(decay, t, counts, (10, 640), grid=40)
    spreads = np.array([fit.bootstrap(100, rng=rng).expect(np.log).std() for fit in fits])
    assert np.mean(np.abs(fits.expect(np.log) - truth.expect(np.log)) <= 2 * spreads) >= 0.95


@pytest.mark.parametrize("signal", [0, 0.5, 2, 10])
def test_rices_law_is_scipys(signal):
    law, x = stats.rice(signal), np.array([signal + 0.0])
    mean, slope, deviation = rice.moments(x)
    assert (mean, deviation) == pytest.approx((law.mean(), law.std()))
    assert slope == pytest.approx((stats.rice(signal + 1e-5).mean() - mean) / 1e-5, abs=1e-4)
    assert rice.log_density(x + 1, x, 1.0) == pytest.approx(law.logpdf(signal + 1))


@many_notes
@pytest.mark.parametrize("sigma", [0.02, None])
@pytest.mark.parametrize("slow", [0, 0.06])
def test_the_floor_of_magnitudes_is_not_slow_mass(sigma, slow):
    t = 5 * T
    mean = (1 - slow) * truth(t) + slow * np.exp(-t / 1500)
    curves = np.abs(mean + 0.02 * (WHITE[:20] + 1j * WHITE[20:40]))
    fits = pmf.fit_many(decay, t, curves, BOUNDS, noise="rician", sigma=sigma)
    assert fits.expect(lambda tau: tau > 400).mean() == pytest.approx(slow, abs=0.007)
    assert fits.sigma.mean() == pytest.approx(0.02, rel=0.05)
    low, high = fits.interval(lambda tau: tau > 400)
    assert np.mean((low <= slow + 1e-9) & (high >= slow)) >= 0.95
    assert fits.converged.all()


def test_magnitudes_are_resampled_as_magnitudes():
    v = np.abs(truth(10 * T) + 0.02 * (WHITE[0] + 1j * WHITE[1]))
    fit = pmf.fit(decay, 10 * T, v, (15, 200), noise="rician", sigma=0.02)
    tails = [one.v[80:] for one in fit.bootstrap(10, rng=0)]
    assert stats.kstest(np.ravel(tails), stats.rayleigh(scale=0.02).cdf).pvalue > 0.01


def test_a_refocusing_angle_is_found_from_magnitudes():
    t, model = 10.0 * np.arange(1, 65), pmf.models.cpmg(1000.0)
    v = np.abs(model(t, 60.0, angle=150) + 0.005 * (WHITE[0, :64] + 1j * WHITE[1, :64]))
    fit = pmf.fit(model, t, v, BOUNDS, noise="rician")
    assert fit.nuisance["angle"] == pytest.approx(150, abs=4)
    assert fit.converged


def test_structural_zeros_and_kinks_do_not_count_in_sigma():
    model = pmf.models.sinko_streifer([0, 0.1, 0.2], [0, 5, 0], max_size=1)
    t = np.reshape(np.meshgrid(np.linspace(0.01, 0.99, 50), np.linspace(0.05, 0.5, 10)), (2, -1))
    rates = np.linspace(1, 8, 1001)
    masses = stats.norm.pdf(rates, [[3.3], [5.7]], 0.5).sum(axis=0)
    errors = 0.1 * WHITE.ravel()[:1000].reshape(2, 500)
    v = model(t[..., None], rates) @ masses / masses.sum() * (1 + errors)
    fits = pmf.fit_many(model, t, v, (1, 8), noise="relative")
    assert fits.sigma.mean() == pytest.approx(errors[v > 0].std(), rel=0.05)
    assert fits.converged.all()


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"robust": "yes"}, TypeError, "`robust` must be True or False"),
        ({"robust": True, "noise": np.eye(len(T))}, ValueError, "needs independent noise"),
        ({"noise": "power", "sigma": 0.01}, ValueError, "`sigma` cannot be given"),
        ({"noise": "rician", "v": V - 0.5}, ValueError, "fit the raw magnitudes"),
        ({"noise": "rician", "v": V + 0j}, TypeError, "must be real"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, error, words):
    with pytest.raises(error, match=words):
        pmf.fit(decay, T, **{"v": V} | options)


@pytest.mark.parametrize("options", [{"robust": True}, {"noise": "power"}, {"noise": "rician"}])
def test_exact_data_need_no_noise(options):
    fit = pmf.fit(decay, T, MEAN, BOUNDS, **options)
    assert fit.predict() == pytest.approx(MEAN, abs=1e-7)
    assert not fit.outliers.any()


def test_a_checkpoint_knows_whether_it_was_robust(tmp_path):
    pmf.fit_many(decay, T, [V, V], checkpoint=tmp_path)
    with pytest.raises(ValueError, match="robust"):
        pmf.fit_many(decay, T, [V, V], checkpoint=tmp_path, robust=True)
