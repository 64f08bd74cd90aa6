"""Smooth densities: the formula, what they must not depend on, and the other options of a fit."""

import pickle

import numpy as np
import pytest

from fastest import pmf
from fastest.pmf._problem.mesh import Mesh
from fastest.pmf.models import debye, decay, recovery, separable
from tests.naive import smoothing as naive

T, BOUNDS = np.geomspace(0.005, 20, 120), (0.01, 10)
FINE = np.geomspace(*BOUNDS, 2000)
WHITE = np.random.default_rng(0).standard_normal(120)


def hills(*centres, width=0.3):
    weights = sum(np.exp(-0.5 * (np.log(FINE / centre) / width) ** 2) for centre in centres)
    return pmf.Measure(FINE, weights / weights.sum())


def mean(truth, model=decay):
    return model(T[:, None], truth.nodes) @ truth.weights


def smooth(v, t=T, bounds=BOUNDS, model=decay, **options):
    return pmf.fit(model, t, v, bounds, **{"smoothing": "auto", **options})


def distance(first, second):
    """Wasserstein's, in the logarithm."""
    return np.trapezoid(np.abs(first.cdf(FINE) - second.cdf(FINE)), np.log(FINE))


TRUTH = hills(0.1, 1.0)
V = mean(TRUTH) + 1e-3 * WHITE


@pytest.mark.parametrize("weight", [1e-5, 1e-3, 3e-3])
def test_a_weight_gives_the_estimate_of_the_formula(weight):
    fit = smooth(V, grid=60, smoothing=weight)
    A = decay(T[:, None], fit.measure.nodes)
    masses, objective = naive.smoothed(A, V, weight)
    assert fit.converged
    assert fit.scale * fit.measure.weights == pytest.approx(masses, abs=1e-7)
    assert fit.objective == pytest.approx(objective, rel=1e-7)
    assert fit.smoothing.freedom == pytest.approx(naive.pilot(A, V, weight)[3], rel=1e-6)


@pytest.mark.parametrize("noise", [1e-6, 1e-3, 0.3])
@pytest.mark.parametrize("truth", [TRUTH, hills(0.3, width=1.5), hills(0.3, width=0.02)])
def test_auto_finds_the_least_criterion_wherever_it_lies(truth, noise):
    v = mean(truth) + noise * WHITE
    fit = smooth(v, grid=50, sigma=1.0)
    A, found = decay(T[:, None], fit.measure.nodes), fit.smoothing
    assert found.weight == found.weights[found.criterion.argmin()]
    curve = [naive.criterion(A, v, weight) for weight in found.weights]
    assert found.criterion == pytest.approx(curve, rel=1e-2 if noise < 1e-5 else 1e-5)
    everywhere = [naive.criterion(A, v, weight) for weight in np.geomspace(1e-9, 100, 34)]
    assert curve[found.criterion.argmin()] <= 1.002 * min(everywhere)


def test_the_chosen_weight_gives_the_same_fit():
    chosen = smooth(V)
    again = smooth(V, smoothing=chosen.smoothing.weight)
    assert again.density == pytest.approx(chosen.density, abs=1e-7)
    assert chosen.smoothing.weights[0] < chosen.smoothing.weight < chosen.smoothing.weights[-1]


def test_the_density_is_nearer_the_truth_than_the_atoms():
    fit, atoms = smooth(V), pmf.fit(decay, T, V, BOUNDS)
    assert np.trapezoid(fit.density, np.log(fit.measure.nodes)) == pytest.approx(1)
    assert distance(fit.measure, TRUTH) < 0.3 * distance(atoms.measure, TRUTH)
    assert fit.sigma == pytest.approx(1e-3 * WHITE.std(), rel=0.03)
    assert (atoms.density, atoms.smoothing) == (None, None)


@pytest.mark.parametrize("smoothing", ["auto", 1e-3])
def test_the_grid_does_not_matter(smoothing):
    finest = smooth(V, grid=3000, smoothing=smoothing)
    for grid in (90, 200, 700):
        fit = smooth(V, grid=grid, smoothing=smoothing)
        expected = np.interp(fit.measure.nodes, finest.measure.nodes, finest.density)
        assert fit.density == pytest.approx(expected, abs=0.015 * expected.max())
        assert fit.smoothing.weight == pytest.approx(finest.smoothing.weight, rel=0.1)


@pytest.mark.parametrize("smoothing", ["auto", 1e-3])
@pytest.mark.parametrize("unit", [1e-30, 7.0, 1e30])
def test_the_units_do_not_matter(unit, smoothing):
    def in_units(t, tau):
        return unit * decay(t, tau)

    usual, fixed = (smooth(V, scale=scale, smoothing=smoothing) for scale in ("fit", 1))
    for fit, expected in [
        (smooth(unit * V, smoothing=smoothing), usual),
        (smooth(V, unit * T, unit * np.array(BOUNDS), smoothing=smoothing), usual),
        (smooth(unit * V, sigma=np.full(120, unit), smoothing=smoothing), usual),
        (smooth(unit * V, model=in_units, log=True, smoothing=smoothing), fixed),
    ]:
        assert fit.measure.weights == pytest.approx(expected.measure.weights, abs=1e-7)
        assert fit.smoothing.weight == pytest.approx(expected.smoothing.weight, rel=1e-5)


def test_a_straight_density_is_not_penalised():
    rates = np.linspace(1, 3, 41)
    density = 0.5 + 0.2 * (rates - 2)
    v = np.trapezoid(np.exp(-np.outer(T, rates)) * density, rates)
    for smoothing in (10.0, "auto"):
        fit = smooth(v, T, (1, 3), lambda t, k: np.exp(-k * t), grid=41, smoothing=smoothing)
        assert fit.density == pytest.approx(density, rel=1e-5)
        assert len(fit.peaks().nodes) == 1


def test_no_weight_is_no_smoothing():
    plain = pmf.fit(decay, T, V, BOUNDS, grid=80)
    assert smooth(V, grid=80, smoothing=0).rss == pytest.approx(plain.rss, rel=1e-9)


def test_roughness_is_the_integral_on_uneven_lines():
    x, y = np.linspace(0, 1, 300) ** 1.5, np.linspace(0, 1, 200)
    line, plane = Mesh((x,)), Mesh((x, y))
    assert np.sum((line.bends @ (line.cells * x**3)) ** 2) == pytest.approx(12, rel=0.01)
    masses = plane.cells * np.outer(x**2, y**2).ravel()
    assert np.sum((plane.bends @ masses) ** 2) == pytest.approx(8 / 5 + 32 / 9, rel=0.005)


def test_nodes_may_be_uneven_and_in_any_order():
    nodes = np.random.default_rng(0).permutation(0.01 * 1000 ** np.linspace(0, 1, 150) ** 1.3)
    fit, usual = smooth(V, nodes=nodes, smoothing=1e-3), smooth(V, smoothing=1e-3)
    assert np.array_equal(fit.measure.nodes, nodes)
    expected = np.interp(nodes, usual.measure.nodes, usual.density)
    assert fit.density == pytest.approx(expected, abs=0.01)
    assert fit.peaks().nodes == pytest.approx(usual.peaks().nodes, rel=0.01)


@pytest.mark.parametrize("noise", [0, 1e-5])
def test_close_data_get_the_knots_that_they_need(noise):
    fit = smooth(decay(T, FINE[1332]) + noise * WHITE, bounds=BOUNDS, grid=2000)
    assert fit.adequate
    assert fit.measure.map(np.log).var() ** 0.5 < 0.02


COUNTS = np.random.default_rng(0).poisson(1e5 * mean(TRUTH) + 20)
LAGS = 0.5 ** np.abs(np.subtract.outer(np.arange(120), np.arange(120)))
OPTIONS = {
    "baseline": (V + 0.3, {"baseline": "fit"}),
    "terms": (V + 0.01 * T, {"baseline": T[:, None]}),
    "scale": (5 * V + 2, {"scale": 5, "baseline": 2}),
    "gaps": (np.where(np.arange(120) % 5, V, np.nan), {}),
    "pointwise": (mean(TRUTH) + 1e-3 * WHITE / (1 + T), {"sigma": 1e-3 / (1 + T)}),
    "poisson": (COUNTS, {"noise": "poisson", "baseline": "fit"}),
    "relative": ((mean(TRUTH) + 1) * (1 + 5e-4 * WHITE), {"noise": "relative", "baseline": 1}),
    "covariance": (mean(TRUTH) + 5e-4 * np.linalg.cholesky(LAGS) @ WHITE, {"noise": LAGS}),
    "phase": ((V + 1e-3j * WHITE[::-1]) * np.exp(2j), {}),
    "complex": (mean(TRUTH, debye) + 1e-3 * (WHITE + 1j * WHITE[::-1]), {"model": debye}),
    "one at a time": (V, {"vectorized": False}),
    "osqp": (V, {"solver": "osqp"}),
}


@pytest.mark.parametrize("name", OPTIONS)
def test_every_option_goes_with_it(name):
    v, options = OPTIONS[name]
    fit = smooth(v, **options)
    assert fit.converged
    assert fit.peaks().nodes == pytest.approx([0.1, 1.0], rel=0.05)
    assert fit.peaks().weights == pytest.approx([0.5, 0.5], abs=0.02)
    assert distance(fit.measure, TRUTH) < 0.04
    assert len(fit.smoothing.weights) > 3


def test_moments_hold_even_where_the_knots_cannot_meet_them():
    fit = smooth(V, moments=[(np.log, -1.150, -1.149)])
    assert -1.150 - 1e-9 <= fit.measure.expect(np.log) <= -1.149 + 1e-9
    node = fit.measure.nodes[133]
    fit = smooth(V, moments=[(lambda tau: tau == node, 0.4, None)])
    assert fit.measure.weights[133] == pytest.approx(0.4)


def map_data():
    rng, t = np.random.default_rng(0), (np.geomspace(0.01, 20, 14), T[::3])
    tau = np.exp(rng.normal(0, 0.3, (4000, 2)) + np.log([[2, 0.1], [0.2, 1]]).repeat(2000, 0))
    v = recovery(t[0][:, None], tau[:, 0]) @ decay(t[1][:, None], tau[:, 1]).T / 4000
    return t, v + 3e-3 * rng.standard_normal(v.shape)


def test_a_separable_map_is_that_of_the_plain_model():
    (t, v), options = map_data(), {"grid": (14, 16), "log": True, "scale": "fit", "baseline": 0}
    fit = smooth(v, t, [BOUNDS] * 2, separable(recovery, decay), **options)
    pairs = tuple(axis.ravel() for axis in np.meshgrid(*t, indexing="ij"))

    def product(t, first, second):
        return recovery(t[0], first) * decay(t[1], second)

    plain = smooth(v.ravel(), pairs, [BOUNDS] * 2, product, **options)
    assert fit.density.shape == (14, 16)
    assert fit.density == pytest.approx(plain.density, abs=1e-5)
    assert fit.smoothing.criterion == pytest.approx(plain.smoothing.criterion, rel=1e-6)


def test_a_map_has_its_two_peaks_on_any_grid():
    t, v = map_data()
    fits = [smooth(v, t, [BOUNDS] * 2, separable(recovery, decay), grid=n) for n in (None, 55)]
    for fit in fits:
        peaks, step = fit.peaks(), np.log(1000) / (len(fit.density) - 1)
        assert np.trapezoid(np.trapezoid(fit.density, dx=step), dx=step) == pytest.approx(1)
        main = peaks.weights > 0.02
        assert peaks.nodes[main] == pytest.approx(np.array([[0.2, 1], [2, 0.1]]), rel=0.1)
    assert fits[0].density.max() == pytest.approx(fits[1].density.max(), rel=0.1)


def test_many_curves_each_get_their_own_weight(tmp_path):
    curves = np.array([V, mean(TRUTH) + 1e-2 * WHITE, -V, np.where(T > 9, np.nan, V)])
    with pytest.warns(RuntimeWarning, match="wrong sign"):
        fits = pmf.fit_many(decay, T, curves, BOUNDS, smoothing="auto", checkpoint=tmp_path)
    assert np.isnan(fits.smoothing[2])
    for k in (0, 1, 3):
        alone, one = smooth(curves[k]), pickle.loads(pickle.dumps(fits[k]))
        assert one.density == pytest.approx(alone.density, abs=1e-6)
        assert one.smoothing.criterion == pytest.approx(alone.smoothing.criterion)
        assert fits.smoothing[k] == pytest.approx(alone.smoothing.weight)
    with pytest.raises(ValueError, match="smoothing"):
        pmf.fit_many(decay, T, curves, BOUNDS, smoothing=1e-3, checkpoint=tmp_path)


def test_the_bootstrap_keeps_the_weight():
    fit = smooth(V, grid=80)
    one, two = (fit.bootstrap(30, rng=0, workers=workers) for workers in (1, 2))
    assert (one.smoothing == fit.smoothing.weight).all()
    assert np.array_equal(one[29].density, two[29].density)
    again = smooth(one[3].v, grid=80, smoothing=fit.smoothing.weight)
    assert one[3].density == pytest.approx(again.density, abs=1e-7)


def test_too_much_smoothing_is_noted():
    with pytest.warns(RuntimeWarning, match="less smoothing"):
        fit = smooth(V, smoothing=10.0)
    assert "smoothing=10" in repr(fit)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"smoothing": "gcv"}, ValueError, "smoothing must"),
        ({"smoothing": True}, TypeError, "smoothing must"),
        ({"smoothing": -1}, ValueError, "smoothing must"),
        ({"smoothing": np.nan}, ValueError, "smoothing must"),
        ({"smoothing": [1, 2]}, TypeError, "smoothing must"),
        ({"grid": 2}, ValueError, "at least 3"),
        ({"nodes": [1, 2, 2, 3]}, ValueError, "form a grid"),
        ({"nodes": [[1, 1], [2, 2], [3, 3]], "bounds": None}, ValueError, "form a grid"),
        ({"bounds": [BOUNDS] * 3}, ValueError, "one or two parameters"),
    ],
)
def test_bad_arguments_are_named(options, error, words):
    with pytest.raises(error, match=words):
        smooth(V, **options)


def test_the_strict_bounds_ignore_it():
    plain = pmf.fit(decay, T, V, BOUNDS).interval(np.log)
    assert smooth(V).interval(np.log) == pytest.approx(plain, rel=1e-5)


@pytest.mark.parametrize("sigma", [None, 1e-4])
@pytest.mark.parametrize("count", [4, 5, 6, 8])
def test_a_few_close_data_are_not_taken_for_noise(count, sigma):
    t, truth = np.geomspace(*BOUNDS, count), hills(0.45, width=0.4)
    v = decay(t[:, None], truth.nodes) @ truth.weights + 1e-4 * WHITE[:count]
    fit = smooth(v, t, sigma=sigma)
    assert abs(fit.residuals).max() < 5e-4
    assert distance(fit.measure, truth) < 0.1


@pytest.mark.parametrize("scale", [1, "fit"])
@pytest.mark.parametrize("fastest", [6, 8])
def test_a_model_that_is_huge_in_part_of_the_box(fastest, scale):
    t, rates = np.linspace(0, 5, 120), np.linspace(-3, 1, 801)
    density = np.exp(-0.5 * ((rates + 1) / 0.3) ** 2) / (0.3 * np.sqrt(2 * np.pi))
    v = np.trapezoid(np.exp(np.outer(t, rates)) * density, rates) + 1e-4 * WHITE
    fit = smooth(v, t, (-3, fastest), lambda t, k: np.exp(k * t), scale=scale)
    assert fit.density == pytest.approx(np.interp(fit.measure.nodes, rates, density), abs=0.05)
    assert fit.smoothing.weight < 1e-14


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("count", [3, 4, 5, 6])
def test_a_few_noisy_data_do_not_give_a_flat_density(count):
    t = np.linspace(0, 5, count)
    curves = np.exp(-t) + 0.03 * np.random.default_rng(0).standard_normal((25, count))
    fits = pmf.fit_many(decay, t, curves, (0.05, 10), grid=64, smoothing="auto")
    assert min(fit.smoothing.freedom for fit in fits) > 2.1  # A straight one has 2.
