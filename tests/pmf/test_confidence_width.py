"""Bounds under a least width of peaks, and bounds on quantiles."""

import numpy as np
import pytest
from scipy import stats

from fastest import pmf
from fastest.pmf.models import decay, recovery, separable
from tests.naive import confidence as naive

T, BOX = np.geomspace(0.005, 20, 100), (0.01, 10)
FINE = np.geomspace(*BOX, 4001)
X = np.geomspace(0.03, 3, 7)


def density(x):
    return (stats.norm.pdf(np.log(x / 0.07), 0, 0.4) + stats.norm.pdf(np.log(x / 1.5), 0, 0.4)) / 2


TRUTH = pmf.Measure(FINE, density(FINE))
CLEAN = decay(T[:, None], FINE) @ TRUTH.weights
CURVES = CLEAN + 1e-3 * np.random.default_rng(0).standard_normal((100, 100))


@pytest.mark.parametrize("scale", [1, "fit"])
def test_bounds_are_those_of_the_blurred_model(scale):
    fit = pmf.fit(decay, T, CURVES[0], BOX, scale=scale)
    centres = np.linspace(*np.log(BOX) + np.array([-0.9, 0.9]), 400)
    kernels = stats.norm.pdf(np.log(FINE) - centres[:, None], 0, 0.3)
    kernels /= kernels.sum(axis=1, keepdims=True)
    (centre,), (radius,), (rank,), _ = fit._evidence.balls(0.95)
    columns = kernels @ fit._evidence.space.evaluated(FINE[:, None], rank)
    at_one = kernels[:, FINE.searchsorted(1)] / np.log(FINE[1] / FINE[0])
    for ends, values in [
        (fit.interval(np.log, min_width=0.3), kernels @ np.log(FINE)),
        (fit.interval(lambda x: x <= 1, min_width=0.3), kernels @ (FINE <= 1)),
        (fit.cdf_band(1, min_width=0.3), kernels @ (FINE <= 1)),
        (fit.density_band(1, min_width=0.3), at_one),
    ]:
        expected = naive.interval(columns, values, centre[:rank], radius, scale == "fit")
        assert ends == pytest.approx(expected, abs=0.04 * np.ptp(expected))


def test_bands_cover_at_the_true_width_and_are_far_narrower():
    fits = pmf.fit_many(decay, T, CURVES, BOX)
    (low, high), (least, most) = (
        fits.cdf_band(X, min_width=0.4),
        fits.density_band(X, min_width=0.4),
    )
    held = (low <= TRUTH.cdf(X)) & (TRUTH.cdf(X) <= high)
    held &= (least <= density(X)) & (density(X) <= most)
    assert held.all(axis=1).mean() >= 0.95
    assert (high - low).max() < 0.2 * np.ptp(fits.cdf_band(X), axis=0).max()
    alone = np.array(fits[7].density_band(X, min_width=0.4))
    assert np.array([least[7], most[7]]) == pytest.approx(alone, abs=1e-5)


def test_a_density_may_be_flat_up_to_the_sides_of_a_linear_box():
    t = np.linspace(0.1, 5, 50)
    v = (np.exp(-t) - np.exp(-3 * t)) / (2 * t)
    fit = pmf.fit(lambda t, rate: np.exp(-rate * t), t, v, (1, 3), sigma=1e-4)
    low, high = fit.density_band([0.9, 1, 2, 3, 3.1], min_width=1)
    assert (np.diff([low, [0, 0.5, 0.5, 0.5, 0], high], axis=0) >= 0).all()
    assert high[2] - low[2] < 0.05


def test_known_moments_narrow_blurred_bounds():
    mean = TRUTH.mean()
    fit = pmf.fit(decay, T, CURVES[0], BOX, moments=[(lambda x: x, mean - 1e-3, mean + 1e-3)])
    ends = fit.interval(lambda x: x, min_width=0.3)
    assert ends == pytest.approx((mean - 1e-3, mean + 1e-3), abs=2e-4)


def test_a_width_that_the_data_reject_gives_nan_and_says_so():
    with pytest.warns(RuntimeWarning, match="reject this `min_width`") as seen:
        assert np.isnan(pmf.fit(decay, T, CURVES[0], BOX).density_band(X, min_width=0.8)).all()
    assert seen[0].filename == __file__


def test_two_parameters():
    t = np.geomspace(1, 300, 12), np.linspace(0.5, 30, 40)
    scores = stats.norm.ppf((np.arange(2000) + 0.5) / 2000)
    first = recovery(t[0][:, None], 47 * np.exp(0.3 * scores)).mean(axis=1)
    v = np.outer(first, decay(t[1][:, None], 4 * np.exp(0.4 * scores)).mean(axis=1))
    v += 3e-3 * np.random.default_rng(0).standard_normal(v.shape)
    fit, widths = pmf.fit(separable(recovery, decay), t, v, [(10, 200), (0.5, 30)]), (0.3, 0.4)
    low, high = fit.interval(lambda a, b: (a < 47) & (b < 4), min_width=widths)
    assert low < 0.25 < high < low + 0.4 * np.ptp(fit.interval(lambda a, b: (a < 47) & (b < 4)))
    band = fit.cdf_band(3, axis=1, min_width=widths)
    assert band == pytest.approx(fit.interval(lambda a, b: b <= 3, min_width=widths), abs=1e-5)
    for axis, (x, width) in enumerate(zip((47, 4), widths, strict=True)):
        low, high = fit.density_band(x, axis=axis, min_width=widths)
        assert (
            0.6 < low / stats.norm.pdf(0, 0, width) < 1 < high / stats.norm.pdf(0, 0, width) < 1.1
        )


@pytest.mark.parametrize("width", [None, 0.3])
def test_quantiles_are_where_the_band_crosses(width):
    fits, q = pmf.fit_many(decay, T, CURVES[:2], BOX), np.array([0.25, 0.5, 0.9])
    low, high = np.array(fits.quantile_interval(q, min_width=width))[:, 1]
    true = FINE[TRUTH.weights.cumsum().searchsorted(q)]
    assert (np.diff([low, true, high], axis=0) > 0).all()
    assert fits[1].cdf_band(low, min_width=width)[1] == pytest.approx(q, abs=1e-3)
    assert fits[1].cdf_band(high, min_width=width)[0] == pytest.approx(q, abs=1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.interval(np.log, min_width=0), "min_width must be positive"),
        (lambda fit: fit.interval(np.log, min_width=1e-4), "too small for a box"),
        (lambda fit: fit.cdf_band(1, min_width=(1, 1)), "one for each of the 1"),
        (lambda fit: fit.density_band(1, min_width=None), "no bounds without"),
        (lambda fit: fit.quantile_interval(50), "between 0 and 1"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call(pmf.fit(decay, T, CURVES[0], BOX))


@pytest.mark.parametrize(("width", "ends"), [(0.2, (0.254, 0.340)), (0.3, (0.270, 0.323))])
def test_a_real_file(public_file, width, ends):
    fit = pmf.fit(decay, *np.loadtxt(public_file("data/cpmg.dps")).T[-2:])
    assert fit.cdf_band(33, min_width=width) == pytest.approx(ends, abs=0.002)
