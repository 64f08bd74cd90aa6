"""The kernel for whole chunks, judged by `fit`. The general route would hide its faults."""

import warnings

import numpy as np
import pytest

from fastest import pmf
from fastest.pmf._estimate.batch import MANY, MANY_IF_ADAPTIVE, Task
from fastest.pmf.models import cpmg, decay, reconvolution

T, BOUNDS, COMPARED = 0.01 * np.arange(1, 38), (0.01, 2), 6
RNG = np.random.default_rng(0)
SHARES = RNG.uniform(0.1, 0.4, (MANY, 1))
CLEAN = SHARES * np.exp(-T / 0.02) + (1 - SHARES) * np.exp(-T / 0.15)
CURVES = CLEAN + 0.005 * RNG.standard_normal(CLEAN.shape)
GAPPY = np.where(RNG.random(CLEAN.shape) < 0.1, np.nan, CURVES)
COUNTS = RNG.poisson(200 * CLEAN**3 + 0.2).astype(float)
TURNED = (CURVES + 0.005j * RNG.standard_normal(CLEAN.shape)) * np.exp(60j * SHARES)
SIGMA = RNG.uniform(0.004, 0.008, CLEAN.shape)
SHUFFLED = RNG.permutation(np.geomspace(*BOUNDS, 30))
MAGNITUDES = np.abs(CLEAN**2 + 0.02 * RNG.standard_normal((*CLEAN.shape, 2)) @ [1, 1j])
FIELDS = "objective scale sigma rss misfit phase coefficients mass_on_bounds unseen nuisance"


def own(t, tau):
    return np.exp(-t / tau)


def ringing(t, tau, *, frequency):
    return np.exp(-t / tau) * np.cos(frequency * t)


@pytest.fixture
def handed_back(monkeypatch):
    """How many curves of each chunk the kernel left to the general route."""
    counts, general = [], Task._fit_in_python

    def counted(task, curves):
        counts.append(len(curves))
        return general(task, curves)

    monkeypatch.setattr(Task, "_fit_in_python", counted)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        yield counts


def assert_like_fit(model, curves, t=T, bounds=BOUNDS, rel=1e-5, **options):
    options = {"grid": None if "nodes" in options else 30, "log": True} | options
    fits = pmf.fit_many(model, t, curves, bounds, **options)
    # Relative noise whitens the fit to 1, so rounding decides where it counts as high.
    symptom = [] if options.get("noise") == "relative" else ["symptom"]
    for k in range(COMPARED):
        sigma = {"sigma": options["sigma"][k]} if np.ndim(options.get("sigma")) == 2 else {}
        fit = pmf.fit(model, t, curves[k], bounds, **options | sigma)
        ours, theirs = fits[k]._outcome.estimates, fit._outcome.estimates
        for name in [*FIELDS.split(), *symptom, "undetermined", "converged"]:
            expected = pytest.approx(getattr(theirs, name).astype(float), rel=rel, abs=rel / 10)
            assert getattr(ours, name).astype(float) == expected, name
        assert fits[k].measure.expect(np.log) == pytest.approx(fit.measure.expect(np.log), rel=rel)
        assert fits[k].bounds == fit.bounds
        assert 0 <= fits[k].gap <= 1e-7 * fit.objective
    return fits, fit


def repeated(curves):
    return np.resize(curves, (MANY_IF_ADAPTIVE, curves.shape[1]))


@pytest.mark.parametrize(
    ("model", "curves", "options"),
    [
        (decay, CURVES, {}),
        (decay, 1e-30 * CURVES, {"nodes": SHUFFLED}),
        (decay, CURVES + 2, {"baseline": 2.0, "sigma": 0.005}),
        (decay, GAPPY - 0.3, {"baseline": "fit"}),
        (decay, CURVES + T, {"baseline": np.c_[T, T * T], "sigma": SIGMA[0]}),
        (decay, GAPPY, {"sigma": SIGMA, "t0": 0.025}),
        (decay, COUNTS, {"noise": "poisson"}),
        (decay, COUNTS + 3, {"noise": "poisson", "baseline": 3.0, "sigma": 200 * SIGMA}),
        (decay, GAPPY, {"noise": "relative"}),
        (decay, MAGNITUDES, {"noise": "rician"}),
        (decay, 1e12 * MAGNITUDES + 0 * GAPPY, {"noise": "rician", "sigma": 2e10}),
        (decay, MAGNITUDES, {"noise": "rician", "sigma": 3 * SIGMA, "baseline": 0.01}),
        (decay, 1e12 * CURVES, {"sigma": 1e12 * SIGMA}),
        (decay, TURNED, {}),
        (decay, TURNED, {"noise": "relative", "baseline": "fit"}),
        (decay, CURVES, {"bounds": (2e-3, 50)}),
        (own, CURVES, {}),
        (own, 3 * GAPPY + 1, {"scale": 3.0, "baseline": "fit"}),
        (own, CURVES, {"scale": "fit", "bounds": (2e-3, 1), "baseline": "fit"}),
        (own, COUNTS, {"scale": "fit", "bounds": (1e-3, 1), "noise": "poisson"}),
    ],
)
def test_the_kernel_gives_each_curve_its_own_fit(model, curves, options, handed_back):
    assert_like_fit(model, curves, **options)
    assert not handed_back


@pytest.mark.parametrize(
    ("model", "curves", "options"),
    [
        (decay, CURVES, {"smoothing": "auto"}),
        (decay, CURVES, {"smoothing": 0.01, "nodes": SHUFFLED}),
        (decay, CURVES + 1, {"smoothing": "auto", "baseline": "fit", "sigma": SIGMA[0]}),
        (own, 5 * CURVES, {"smoothing": "auto", "scale": 5.0}),
        (decay, TURNED, {"smoothing": "auto"}),
        (decay, GAPPY, {"smoothing": "auto", "nodes": SHUFFLED, "baseline": "fit"}),
        (own, CURVES, {"smoothing": "auto", "sigma": SIGMA}),
        (decay, COUNTS, {"smoothing": "auto", "noise": "poisson"}),
        (decay, MAGNITUDES, {"smoothing": "auto", "noise": "rician"}),
        (decay, CURVES[:, :32:4], {"smoothing": "auto", "t": T[:32:4]}),
    ],
)
def test_the_kernel_smooths_as_fit_does(model, curves, options, handed_back):
    fits, fit = assert_like_fit(model, curves, **options)
    ours = fits[COMPARED - 1].smoothing
    assert ours.weight == pytest.approx(fit.smoothing.weight, rel=1e-5)
    assert ours.freedom == pytest.approx(fit.smoothing.freedom, rel=1e-5)
    assert ours.criterion == pytest.approx(fit.smoothing.criterion, rel=1e-5)
    assert not handed_back


@pytest.mark.parametrize("options", [{}, {"scale": "fit", "sigma": SIGMA}, {"smoothing": 0.01}])
def test_the_kernel_finds_a_nuisance_parameter_of_ones_own(options, handed_back):
    curves = CURVES - CLEAN + CLEAN * np.cos(100 * SHARES * T)
    fits, _ = assert_like_fit(ringing, curves, nuisance={"frequency": (0, 60)}, rel=2e-3, **options)
    assert fits.nuisance["frequency"] == pytest.approx(100 * SHARES[:, 0], rel=0.05)
    assert not handed_back


@pytest.mark.parametrize(
    ("model", "curves", "options"),
    [
        (decay, GAPPY - 0.3, {"baseline": "fit"}),
        (decay, CURVES, {"sigma": repeated(SIGMA)}),
        (decay, COUNTS, {"noise": "poisson"}),
        (decay, GAPPY, {"noise": "relative"}),
        (decay, MAGNITUDES, {"noise": "rician"}),
        (decay, TURNED, {}),
        (own, 3 * GAPPY + 1, {"scale": 3.0, "baseline": "fit"}),
        (ringing, CURVES * np.cos(100 * SHARES * T), {"nuisance": {"frequency": (0, 60)}}),
    ],
)
def test_the_kernel_adapts_nodes_as_fit_does(model, curves, options, handed_back):
    rel = 1e-3 if model is ringing else 1e-4
    fits, fit = assert_like_fit(model, repeated(curves), grid=None, rel=rel, **options)
    assert fits[COMPARED - 1].measure.nodes == pytest.approx(fit.measure.nodes, rel=10 * rel)
    assert not handed_back


def test_the_kernel_finds_angles_up_to_the_bound(handed_back):
    model, angles = cpmg(t1=1.0), np.resize([180, 170, 120, 179, 150, 90], MANY)
    curves = CURVES - CLEAN + [model(T, 0.1, angle=angle) for angle in angles]
    fits = pmf.fit_many(model, T, curves, BOUNDS, grid=30)
    for k in range(COMPARED):
        fit = pmf.fit(model, T, curves[k], BOUNDS, grid=30)
        assert fits.objective[k] == pytest.approx(fit.objective, rel=1e-3)
        assert np.sum(fits[k].residuals ** 2) == pytest.approx(fit.objective, rel=1e-3)
    assert fits.nuisance["angle"] == pytest.approx(angles, abs=12)
    assert not handed_back


def test_the_kernel_fits_a_lifetime_image(handed_back):
    t = 0.1 * np.arange(100)
    model = reconvolution(t, np.exp(-(((t - 1) / 0.25) ** 2)))
    mean = SHARES * model(t, 0.5, shift=0.07) + (1 - SHARES) * model(t, 2.5, shift=0.07)
    counts = np.random.default_rng(1).poisson(200 * mean + 0.5).astype(float)
    options = {"bounds": (0.3, 5), "grid": 30, "noise": "poisson", "baseline": "fit"}
    fits = pmf.fit_many(model, t, counts, **options)
    for k in range(COMPARED):
        fit = pmf.fit(model, t, counts[k], **options)
        assert fits[k].loglik == pytest.approx(fit.loglik, abs=1e-5)
        assert fits[k].nuisance == pytest.approx(fit.nuisance, abs=1e-4)
    assert not handed_back


def test_a_parameter_that_the_data_leave_open_is_marked(handed_back):
    options = {"scale": "fit", "grid": 30, "log": True, "nuisance": {"frequency": (0, 0.3)}}
    fits = pmf.fit_many(ringing, T, CURVES, BOUNDS, **options)
    assert fits._outcome.estimates.undetermined.all()
    assert not handed_back


def test_gaps_that_move_the_default_bounds_go_the_general_route(handed_back):
    curves = CURVES.copy()
    curves[0, 0] = curves[1, 5] = curves[2, -1] = np.nan
    assert_like_fit(decay, curves, bounds=None)
    assert handed_back == [2]


def test_only_the_curves_that_need_it_go_the_general_route(handed_back):
    curves, sigma = CURVES.copy(), SIGMA.copy()
    curves[0], curves[1, 3], curves[2, 1:], sigma[3, 4] = -curves[0], np.inf, np.nan, 0
    curves[4], curves[5] = decay(T, np.geomspace(*BOUNDS, 30)[9]), 1e160 * curves[5]
    fits = pmf.fit_many(decay, T, curves, BOUNDS, grid=30, sigma=sigma, baseline="fit")
    for k, reason in enumerate(["wrong sign", "is inf", "more values", "sigma must be"]):
        assert fits.errors[k].startswith("ValueError")
        assert reason in fits.errors[k]
    assert fits.rss[4] < 1e-24
    assert fits.converged[6:].all()
    assert sum(handed_back) == 6


def test_a_curves_bits_depend_on_no_other_curve(handed_back):
    options = {"bounds": BOUNDS, "grid": 30, "smoothing": "auto"}
    forwards, backwards = (pmf.fit_many(decay, T, CURVES[::k], **options) for k in (1, -1))
    np.testing.assert_array_equal(forwards.expect(np.log), backwards.expect(np.log)[::-1])
