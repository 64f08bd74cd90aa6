"""Strict bounds, against a plain version and closed forms."""

import pickle
from functools import partial
from itertools import islice

import numpy as np
import pytest
from scipy import stats

from fastest import pmf
from fastest.pmf._confidence import exchange
from fastest.pmf._confidence.evidence import Confidence
from fastest.pmf._confidence.integrands import Function
from fastest.pmf._confidence.sag import sag_between
from fastest.pmf._problem.box import product
from fastest.pmf._result import premises
from tests.naive import confidence as naive

T = np.geomspace(0.005, 20, 120)
BOX = {"bounds": (0.1, 100), "log": True}
TRUTH = pmf.Measure([1.03, 9.7], [0.4, 0.6])


def model(t, rate):
    return np.exp(-rate * t)


def curve(noise, seed=0):
    clean = model(T[:, None], TRUTH.nodes) @ TRUTH.weights
    return clean + noise * np.random.default_rng(seed).standard_normal(T.size)


def in_range(rate):
    return (rate >= 2) & (rate <= 8)


def on_grid(fit, g, nodes, level=0.95):
    """The plain version's bounds for the same ball."""
    evidence = fit._evidence
    centres, radii, (rank,), _ = evidence.balls(level)
    columns = evidence.space.evaluated(nodes, rank)
    values = np.asarray(g(*nodes.T), float)
    return naive.interval(
        columns, values, centres[0, :rank], radii[0], not evidence.space.least_squares.simplex
    )


def assert_just_outside(bounds, inner, share):
    width = inner[1] - inner[0]
    assert -1e-5 * width <= inner[0] - bounds[0] <= share * width
    assert -1e-5 * width <= bounds[1] - inner[1] <= share * width


@pytest.mark.parametrize("g", [np.log, in_range])
@pytest.mark.parametrize("noise", [1e-2, 1e-3])
@pytest.mark.parametrize("options", [{}, {"scale": "fit", "baseline": "fit"}])
def test_bounds_are_the_extremes_of_the_ball(g, noise, options):
    fit = pmf.fit(model, T, curve(noise), **BOX, **options)
    edges = [2 - 1e-12, 2, 8, 8 + 1e-12]
    nodes = product([np.append(np.geomspace(0.1, 100, 1500), edges)])
    assert_just_outside(fit.interval(g), on_grid(fit, g, nodes), 2e-3)


@pytest.mark.parametrize("scale", [1, "fit"])
@pytest.mark.parametrize("noise", [1e-4, 1e-6, 1e-8, 0])
def test_bounds_close_in_on_a_truth_between_the_nodes(noise, scale):
    fit = pmf.fit(model, T, curve(noise), **BOX, scale=scale)
    low, high = fit.interval(np.log)
    assert low <= TRUTH.expect(np.log) <= high
    assert high - low < 50 * max(noise, 1e-9)


def test_one_visible_direction_has_the_closed_form():
    """The data are the mean of θ times t, so the ball is a t interval for that mean."""
    v = 2.5 * T + 0.1 * np.random.default_rng(0).standard_normal(T.size)
    centre, norm = T @ v / (T @ T), np.linalg.norm(T)
    known = pmf.fit(lambda t, slope: slope * t, T, v, (0, 10), sigma=0.1)
    half = stats.norm.ppf(0.95) * 0.1 / norm
    assert known.interval(lambda x: x, 0.9) == pytest.approx((centre - half, centre + half), 1e-9)
    # Markov's inequality is sharp.
    assert known.cdf_band(5.0, 0.9)[0] == pytest.approx(1 - (centre + half) / 5, 1e-9)
    low, high = pmf.fit(lambda t, slope: slope * t, T, v, (0, 10)).interval(lambda x: x, 0.9)
    half = stats.t.ppf(0.95, T.size - 1) * np.std(v - centre * T) * (1 - 1 / T.size) ** -0.5 / norm
    assert 1 < (high - low) / (2 * half) < 1.01


@pytest.mark.parametrize("factor", [1e-100, 1e-7, 3e5, 1e100])
@pytest.mark.parametrize("sigma", [None, 1e-3])
def test_units_do_not_matter(factor, sigma):
    expected = pmf.fit(model, T, curve(1e-3), **BOX, scale="fit", sigma=sigma).interval(np.log)
    options = {**BOX, "scale": "fit", "sigma": sigma and sigma * factor}
    fit = pmf.fit(model, T, factor * curve(1e-3), **options)
    assert fit.interval(np.log) == pytest.approx(expected, 1e-7)
    assert fit.interval(lambda x: factor * np.log(x)) == pytest.approx(
        factor * np.array(expected), rel=1e-7, abs=0
    )


@pytest.mark.parametrize("noise", ["absolute", "relative"])
@pytest.mark.parametrize("options", [{"grid": 7}, {"nodes": [1, 10]}, {"smoothing": "auto"}])
@pytest.mark.filterwarnings("ignore:no mixture", "ignore:the fit and the weights")
def test_bounds_range_over_the_box_whatever_the_nodes(options, noise):
    v = curve(1e-3) if noise == "absolute" else curve(0) * (1 + curve(1e-2) - curve(0))
    expected = pmf.fit(model, T, v, **BOX, noise=noise).interval(np.log)
    assert pmf.fit(model, T, v, **BOX, noise=noise, **options).interval(np.log) == expected


def test_order_and_gaps_do_not_matter():
    v, order = curve(1e-3), np.random.default_rng(0).permutation(T.size)[:100]
    gappy = np.full(T.size, np.nan)
    gappy[order] = v[order]
    expected = pmf.fit(model, T[order], v[order], **BOX).interval(np.log)
    assert pmf.fit(model, T, gappy, **BOX).interval(np.log) == pytest.approx(expected, 1e-6)


def test_a_band_is_the_intervals_of_steps():
    fit = pmf.fit(model, T, curve(1e-3), **BOX)
    x = np.array([[9.7, 0.01, 0.1], [1.03, 100, np.inf], [3, 3, 1.0]])
    low, high = fit.cdf_band(x)
    lows, highs = fit.interval(lambda rate: rate <= x[..., None])
    assert low == pytest.approx(lows, abs=1e-3)
    assert high == pytest.approx(highs, abs=1e-3)
    assert (low <= TRUTH.cdf(x)).all()
    assert (TRUTH.cdf(x) <= high).all()
    assert (high[0, 1], low[1, 1], low[1, 2]) == (0, 1, 1)
    assert fit.cdf_band([])[0].shape == (0,)


def test_a_long_band_rises_and_widens_with_the_level():
    fit, x = pmf.fit(model, T, curve(1e-2), **BOX), np.geomspace(0.1, 100, 150)
    (low, high), (lower, higher) = fit.cdf_band(x, 0.5), fit.cdf_band(x, 0.999)
    assert (np.diff([low, high]) >= 0).all()
    assert (np.diff([lower, low, high, higher], axis=0) >= 0).all()


@pytest.mark.parametrize(
    "g",
    [
        lambda x: (x > 1.029) & (x < 1.031),
        lambda x: np.maximum(1 - np.abs(x - 1.03) / 0.002, 0),
        lambda x: np.log(x) + 0.5 * (x > 1.03),
        lambda x: np.abs(np.log(x / 1.03)),
    ],
)
def test_features_of_g_inside_one_cell_are_found(g):
    fit = pmf.fit(model, T, curve(1e-3), **BOX)
    nodes = product([np.append(np.geomspace(0.1, 100, 800), [1.03, 1.03 + 1e-12])])
    assert_just_outside(fit.interval(g), on_grid(fit, g, nodes), 0.01)


def test_a_narrow_range_at_the_low_end_of_a_linear_axis_is_found():
    fit = pmf.fit(model, T / 100, np.exp(-1.03 * T / 100), (0, 1e4), sigma=1e-3)
    assert fit.interval(lambda x: (x > 1.0) & (x < 1.1))[1] == 1


@pytest.mark.parametrize("scale", [1, "fit"])
@pytest.mark.filterwarnings("ignore:the fit could not be proved")
def test_known_moments_narrow_the_bounds(scale):
    options, mean = {**BOX, "scale": scale}, TRUTH.mean()
    free = pmf.fit(model, T, curve(1e-2), **options)
    moments = [(lambda x: x, mean - 0.01, mean), (lambda x: x > 20, None, 0)]
    fit = pmf.fit(model, T, curve(1e-2), **options, moments=moments)
    assert fit.interval(lambda x: x) == pytest.approx((mean - 0.01, mean), abs=1e-3)
    assert fit.interval(lambda x: x > 20)[1] < 1e-5
    assert fit.interval(lambda x: x > 19.9)[1] > 1e-2
    assert np.ptp(fit.interval(np.log)) < 0.9 * np.ptp(free.interval(np.log))
    assert fit.interval(np.log)[0] < TRUTH.expect(np.log) < fit.interval(np.log)[1]


@pytest.mark.filterwarnings("ignore:the bounds decide")
def test_mass_that_the_data_cannot_see_may_be_all_of_it():
    fit = pmf.fit(pmf.models.decay, T, curve(1e-3), (1e-7, 100))
    low, high = fit.interval(np.log)
    assert low == pytest.approx(np.log(1e-7), abs=1e-4)
    assert -TRUTH.expect(np.log) < high < -TRUTH.expect(np.log) + 0.05


@pytest.mark.parametrize("noise", [1e-2, 1e-7])
@pytest.mark.filterwarnings("ignore:the bounds decide")
def test_faint_columns_do_not_spoil_the_proof(noise):
    """Nearly all the mass may be unseen, and the bounds must say no less than that."""
    v = 1 - 2 * curve(noise)
    fit = pmf.fit(pmf.models.recovery, T, v, (1e-5, 100))
    x = np.geomspace(1e-5, 100, 40)
    low, high = fit.cdf_band(x)
    assert high == pytest.approx(1, abs=1e-6)
    assert (low[x > 3] > 0.85).all()
    assert fit.interval(np.log)[0] == pytest.approx(np.log(1e-5), abs=1e-4)


def test_a_model_with_jumps():
    """The data place each atom between two of the times, and nowhere more exactly."""
    t = np.arange(0.25, 5, 0.5)
    v = 0.5 * (t > 1.3) + 0.5 * (t > 3)
    fit = pmf.fit(lambda t, x: 1.0 * (t > x), t, v, (0.1, 5), sigma=1e-6)
    assert fit.interval(lambda x: x) == pytest.approx((2.0, 2.5), abs=1e-3)


def test_a_box_with_a_flat_side():
    nodes = [[0.5, 1.0], [1.03, 1.0], [9.7, 1.0], [20, 1.0]]
    fit = pmf.fit(lambda t, rate, size: size * model(t, rate), T, curve(1e-3), nodes=nodes)
    expected = pmf.fit(model, T, curve(1e-3), (0.5, 20)).interval(np.log)
    assert fit.interval(lambda rate, size: np.log(rate)) == pytest.approx(expected, abs=2e-4)


def test_without_a_signal_the_bounds_are_the_range_of_g():
    fit = pmf.fit(model, T, curve(1e-3), **BOX, scale="fit", sigma=100)
    assert fit.interval(lambda x: x) == pytest.approx((0.1, 100))
    assert pmf.fit(model, [1.0], [0.3], **BOX).interval(lambda x: x) == pytest.approx((0.1, 100))


@pytest.mark.parametrize("scale", [1, "fit"])
@pytest.mark.filterwarnings("ignore:no mixture fits")
def test_an_empty_set_gives_nan_and_says_why(scale):
    fit = pmf.fit(model, T, np.exp(-(T**2)) + curve(1e-3) - curve(0), **BOX, scale=scale)
    with pytest.warns(
        RuntimeWarning, match="no distribution within `bounds` explains.*by chance"
    ) as seen:
        assert np.isnan(fit.interval(np.log)).all()
    assert seen[0].filename == __file__
    with pytest.warns(RuntimeWarning, match="no distribution"):
        assert np.isnan(fit.cdf_band([0.01, 1, 1000])).all()


@pytest.mark.parametrize("options", [{}, {"grid": 200}])
def test_a_misfit_widens_the_bounds_until_the_fit_is_inadequate(options):
    """The noise alone would let it narrow them, and then leave none."""
    bump = np.exp(-2 * np.log(T / 3) ** 2) * np.cos(4 * np.log(T))
    curves = curve(1e-3) + np.outer([0, 2e-3, 3.5e-3, 0.1], bump)
    with pytest.warns(RuntimeWarning, match="no mixture fits 1 adequately"):
        fits = pmf.fit_many(model, T, curves, **BOX, **options)
    with pytest.warns(RuntimeWarning) as seen:
        low, high = fits.interval(np.log)
    assert [str(w.message).split("first is ")[1][:20] for w in seen] == [
        "3) at the level 0.95",
        "2) within the noise.",
    ]
    assert (np.diff((high - low)[:3]) > 0).all()
    assert (low[:3] < TRUTH.expect(np.log)).all()
    assert (TRUTH.expect(np.log) < high[:3]).all()
    with pytest.warns(RuntimeWarning, match="these data within the noise.*counted as noise"):
        assert fits[2].interval(np.log) == pytest.approx((low[2], high[2]), 1e-6)
    with pytest.warns(RuntimeWarning, match="the confidence bounds are NaN"):
        pmf.fit(model, T, curves[2], **BOX, sigma=1.2e-3).interval(np.log)


@pytest.mark.parametrize("t", [T, np.linspace(0, 20, 500)])
@pytest.mark.parametrize("scale", [1, "fit"])
def test_rounding_to_single_precision_is_noise(t, scale):
    v = (model(t[:, None], TRUTH.nodes) @ TRUTH.weights).astype(np.float32)
    low, high = pmf.fit(model, t, v, **BOX, scale=scale).interval(np.log)
    assert low < TRUTH.expect(np.log) < high < low + 1e-4


def test_g_may_have_any_size():
    fit, factors = pmf.fit(model, T, curve(1e-3), **BOX), np.array([1e-300, 1e200, 1e307])
    ends = np.array(fit.interval(lambda x: np.outer(factors, np.log(x))))
    assert ends / factors == pytest.approx(np.outer(fit.interval(np.log), [1, 1, 1]), 1e-7)


@pytest.mark.parametrize("unit", [1e-100, 1e-6, 1e6])
def test_a_fitted_scale_absorbs_the_units_of_the_model(unit):
    def ends(function):
        fit = pmf.fit(function, T, curve(1e-3), **BOX, scale="fit")
        return np.array(fit.interval(lambda rate: [np.log(rate), rate < 9]))

    assert ends(lambda t, rate: unit * model(t, rate)) == pytest.approx(ends(model), 1e-6)


@pytest.mark.parametrize("scale", [1, "fit"])
@pytest.mark.parametrize("fastest", [6, 10, 50])
def test_a_model_that_spans_many_decades_has_narrow_bounds(fastest, scale):
    t = np.linspace(0, 5, 80)
    v = model(t[:, None], np.array([-0.4, 0.5])) @ [0.5, 0.5]
    v += 1e-3 * np.random.default_rng(0).standard_normal(80)
    low, high = pmf.fit(model, t, v, (-fastest, 2), scale=scale).interval(lambda rate: rate)
    assert 0.04 < low < 0.05 < high < 0.07
    moments = [(lambda rate: rate < 0, None, 0.9)]
    within = pmf.fit(model, t, v, (-fastest, 2), scale=scale, moments=moments)
    assert within.interval(lambda rate: rate) == pytest.approx((low, high), rel=1e-3)


@pytest.mark.filterwarnings("ignore:the fit could not be proved")
def test_bounds_that_drown_in_rounding_error_stay_within_the_range_of_g():
    def swing(t, k):
        return np.exp(k * t) * np.cos(k * t)

    for seed in range(6):
        rng = np.random.default_rng(seed)
        t = np.sort(rng.uniform(0, 5, 40))
        v = swing(t, -0.8) + 0.01 * rng.standard_normal(40)
        fit = pmf.fit(swing, t, v, (-2, 6), baseline="fit", moments=[(lambda k: k < 0.7, 0, 1)])
        low, high = fit.interval(lambda k: k)
        assert -2.01 < low < -0.8 < high < 6.01


def test_an_adequate_fit_has_bounds_at_any_level():
    fit = pmf.fit(model, T, curve(1e-3), **BOX)
    with pytest.warns(RuntimeWarning, match="counted as noise"):
        low, high = fit.interval(np.log, level=1e-6)
    assert low < fit.measure.expect(np.log) < high


def wave(t, rate, frequency):
    return np.exp(-rate * t) * np.cos(frequency * t)


@pytest.mark.parametrize(
    "g", [lambda a, b: a * b, lambda a, b: (a < 0.9) & (b > 2.7), lambda a, b: b > 3 * a + 0.1]
)
def test_two_parameters(g):
    t, truth = np.linspace(0, 5, 60), pmf.Measure([[0.61, 2.13], [1.07, 3.29]], [0.5, 0.5])
    v = wave(t[:, None], *truth.nodes.T) @ truth.weights
    v += 1e-2 * np.random.default_rng(0).standard_normal(t.size)
    fit = pmf.fit(wave, t, v, [(0.5, 1.5), (1.5, 4)])
    lines = [np.append(np.linspace(0.5, 1.5, 41), 0.9 - 1e-12), np.linspace(1.5, 4, 76) + 1e-12]
    low, high = fit.interval(g)
    assert_just_outside((low, high), on_grid(fit, g, product(lines)), 0.03)
    assert low <= truth.expect(g) <= high
    assert fit.cdf_band(2.7, axis=-1) == pytest.approx(fit.interval(lambda a, b: b <= 2.7), 1e-3)


def test_a_separable_model_on_a_grid():
    t = np.geomspace(1, 300, 12), np.linspace(0.5, 30, 40)
    v = np.outer(1 - 1.7 * np.exp(-t[0] / 47), np.exp(-t[1] / 3.3))
    v += 1e-2 * np.random.default_rng(0).standard_normal(v.shape)
    t1_t2 = pmf.models.separable(pmf.models.recovery, pmf.models.decay)
    fits = [pmf.fit(t1_t2, t, v, [(10, 200), (1, 20)], grid=grid) for grid in (None, 30)]
    low, high = fits[0].interval(np.log)
    assert (low < np.log([47, 3.3])).all()
    assert (np.log([47, 3.3]) < high).all()
    assert (high - low < 0.5).all()
    assert np.array(fits[1].interval(np.log)) == pytest.approx(np.array([low, high]), 1e-6)


@pytest.mark.parametrize("options", [{}, {"noise": "relative"}, {"sigma": np.full((4, 120), 1e-3)}])
@pytest.mark.filterwarnings("ignore:of 4 curves")
def test_many_curves_have_the_bounds_of_each(options):
    curves = np.array([curve(1e-3, seed) for seed in range(4)])
    if options.get("noise"):
        curves = curve(0) * (1 + 10 * (curves - curve(0)))
    curves[1, 5], curves[2] = np.nan, np.nan
    fits = pmf.fit_many(model, T, curves, **BOX, **options)
    bounds = np.array(fits.interval(np.log, 0.99))
    assert np.isnan(bounds[:, 2]).all()
    for k in (0, 1, 3):
        assert bounds[:, k] == pytest.approx(fits[k].interval(np.log, 0.99), 1e-6)


@pytest.mark.filterwarnings("ignore:of 2 curves")
def test_many_curves_warn_once_of_empty_sets():
    fits = pmf.fit_many(model, T, [curve(1e-3), np.exp(-(T**2))], **BOX, sigma=1e-3)
    with pytest.warns(RuntimeWarning, match=r"1 of 2 curves \(the first is 1\)"):
        assert np.isnan(fits.interval(np.log)[0]).tolist() == [False, True]


def test_a_fit_pickles_after_its_bounds():
    fit = pmf.fit(pmf.models.decay, T, curve(1e-3))
    size, expected = len(pickle.dumps(fit)), fit.interval(np.log)
    assert len(pickle.dumps(fit)) < 1.1 * size
    assert pickle.loads(pickle.dumps(fit)).interval(np.log) == expected


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda fit: fit.interval(3), TypeError, "g must be a function"),
        (lambda fit: fit.interval(np.log, 95), ValueError, "level must lie"),
        (lambda fit: fit.interval(lambda x: np.log(x - 0.1)), ValueError, "g must be finite"),
        (lambda fit: fit.interval(lambda x: 1j * x), TypeError, "must be real"),
        (lambda fit: fit.cdf_band([1, np.nan]), ValueError, r"x\[1\] is nan"),
        (lambda fit: fit.cdf_band(1, axis=1), ValueError, "axis must be below 1"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(pmf.fit(model, T, curve(1e-3), **BOX))


def test_more_parameters_than_a_search_handles_are_refused():
    fit = pmf.fit(lambda t, *p: model(t, sum(p)), T, np.exp(-5 * T), [(1, 2)] * 5, grid=2)
    with pytest.raises(ValueError, match="up to 4 parameters"):
        fit.interval(lambda *p: p[0])


@pytest.mark.parametrize("seed", range(20))
def test_no_function_falls_below_its_floor_between_the_points(seed):
    rng = np.random.default_rng(seed)
    cuts, fine = np.sort(rng.choice(np.arange(5, 60, 5), 3, False) + rng.random(3)) / 64, 10**5
    points = np.union1d(np.linspace(0, 1, 65), [cuts, np.nextafter(cuts, 1)])
    # Vertices near the cuts and the ends, where a point has neighbours on one side only
    vertices = rng.choice([0, *cuts, 1], (50, 1)) + rng.uniform(-1, 1, (50, 1)) / 64
    jumps = rng.normal(size=(50, 4))

    def values(x):
        return 300 * (x - vertices) ** 2 + jumps[:, np.searchsorted(cuts, x)]

    least = values(np.union1d(np.linspace(0, 1, fine), points)).min(axis=1)
    floors = sag_between(points).floors(values(points))
    assert (floors <= least).all()
    assert (least - floors).max() <= 600 / 64**2 / 4 + 1e-9


def test_a_cell_between_two_cuts_has_no_floor():
    assert sag_between(np.array([0, 0.2, 0.4, 0.4, 0.5, 0.5, 0.8, 1])) is None


def test_a_fraction_needs_no_search_between_the_points(monkeypatch):
    fit = pmf.fit(model, T, curve(1e-2), **BOX)
    monkeypatch.setattr(exchange, "descend", lambda *_: pytest.fail("the lattice suffices"))
    low, high = fit.interval(lambda rate: rate < 3)
    assert low < 0.4 < high


@pytest.mark.filterwarnings("ignore:of 2000 curves")
def test_curves_with_their_own_weights_share_the_fit_behind_their_bounds(monkeypatch):
    counts = np.random.default_rng(0).poisson(3000 * curve(0)[::4] + 1, (2000, 30))
    options = {"grid": 30, "noise": "poisson", "scale": "fit", "baseline": "fit"}
    fits = pmf.fit_many(model, T[::4], counts, **BOX, **options)
    wanted = [fits[k].interval(np.log) for k in range(5)]
    monkeypatch.setattr(premises, "estimate", lambda *_: pytest.fail("fitted one by one"))
    groups = islice(fits._evidence_by_group(), 5)
    g_on = partial(Function, np.log)
    found = [evidence.interval(g_on, Confidence(0.95))[:, 0] for _, evidence in groups]
    assert np.array(found) == pytest.approx(np.array(wanted), abs=2e-3)


def map_fit(t1, t2):
    t = np.geomspace(1, 3000, 12), np.geomspace(1, 1000, 20)
    v = np.outer(1 - 2 * np.exp(-t[0] / t1), np.exp(-t[1] / t2))
    v += 1e-3 * np.random.default_rng(0).standard_normal(v.shape)
    both = pmf.models.separable(pmf.models.recovery, pmf.models.decay)
    return pmf.fit(both, t, v, [(1, 3000), (1, 1000)])


@pytest.mark.parametrize("peak", [(200, 80), (500, 289), (31, 17)])
@pytest.mark.parametrize("reach", [0.05, 0.01])
def test_a_small_region_may_hold_all_the_mass(peak, reach):
    def inside(t1, t2):
        return (abs(t1 / peak[0] - 1) < reach) & (abs(t2 / peak[1] - 1) < reach)

    assert map_fit(*peak).interval(inside)[1] == pytest.approx(1, abs=1e-3)


def test_each_bin_of_a_histogram_has_its_own_bounds():
    fit, edges = map_fit(500, 289), np.geomspace(1, 1000, 101)[:, None]
    low, high = fit.interval(lambda _, t2: (edges[:-1] < t2) & (t2 <= edges[1:]))
    for k in (3, 40, 81, 82, 83):
        alone = fit.interval(lambda _, t2, k=k: (edges[k] < t2) & (t2 <= edges[k + 1]))
        assert (low[k], high[k]) == pytest.approx(alone, abs=2e-3)
    assert (high > 0).all()
