import multiprocessing
import pickle
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

from fastest import pmf
from fastest.pmf.models import decay, recovery, separable

pytestmark = pytest.mark.filterwarnings("ignore:the noise grows with the signal")

T = np.linspace(0.05, 6, 100)
RNG = np.random.default_rng(0)
TAU = RNG.uniform([0.2, 1], [0.5, 3], (300, 2))
CURVES = np.exp(-T[:, None] / TAU[:, None]).mean(axis=2) * (1 + 0.01 * RNG.normal(size=(300, 100)))
ARRAYS = ("scale", "baseline", "sigma", "rss", "objective", "phase", "mass_on_bounds", "adequate")


def assert_each_equals_its_own_fit(model, t, curves, **options):
    fits = pmf.fit_many(model, t, curves, **options)
    for k, curve in enumerate(curves):
        fit = pmf.fit(model, t, curve, **options)
        for name in ARRAYS:
            expected = pytest.approx(getattr(fit, name), rel=1e-5, abs=1e-9)
            assert getattr(fits, name)[k] == expected
            assert getattr(fits[k], name) == expected
        assert fits.expect(np.log)[k] == pytest.approx(fit.measure.expect(np.log), abs=1e-5)
        assert fits[k].residuals == pytest.approx(fit.residuals, abs=1e-7, nan_ok=True)
        assert fits[k].bounds == fit.bounds
    assert fits.converged.all()


def assert_identical(fits, other):
    for name in (*ARRAYS, "gap", "errors"):
        np.testing.assert_array_equal(getattr(fits, name), getattr(other, name))
    np.testing.assert_array_equal(fits.expect(np.log), other.expect(np.log))


@pytest.mark.parametrize(
    "options",
    [{}, {"grid": 40}, {"baseline": "fit"}, {"sigma": 0.01 + 0 * T}, {"noise": "relative"}],
)
def test_each_curve_gets_its_own_fit_whatever_its_gaps(options):
    curves = CURVES[:36].copy()
    curves[3, 10:20] = curves[5, :2] = curves[:, 50] = np.nan
    assert_each_equals_its_own_fit(decay, T, curves, **options)


@pytest.mark.parametrize("grid", [None, 40])
def test_each_curve_may_have_its_own_sigma(grid):
    curves = CURVES[:4].copy()
    curves[2, :3] = np.nan
    sigma = 0.01 * curves
    fits = pmf.fit_many(decay, T, curves, sigma=sigma, grid=grid)
    for k, fit in enumerate(fits):
        alone = pmf.fit(decay, T, curves[k], sigma=sigma[k], grid=grid)
        assert fit.objective == pytest.approx(alone.objective)
        np.testing.assert_array_equal(fit.sigma, alone.sigma)
    np.testing.assert_array_equal(fits.sigma, sigma)
    with pytest.raises(ValueError, match="shape of one curve or of all"):
        pmf.fit_many(decay, T, curves, sigma=sigma[1:])


def test_each_curve_gets_its_own_phase():
    assert_each_equals_its_own_fit(decay, T, CURVES[:4] * np.exp(1j * np.arange(4))[:, None])


@pytest.mark.parametrize("grid", [None, 30])
def test_separable_curves(grid):
    t = np.geomspace(0.1, 9, 8), T[::5]
    maps = separable(recovery, decay)((t[0][:, None], t[1][:, None]), *TAU[:3].T).transpose(2, 0, 1)
    maps = maps + 0.05 * np.random.default_rng(1).standard_normal(maps.shape)
    maps[1, 2, 3] = np.nan
    assert_each_equals_its_own_fit(separable(recovery, decay), t, maps, grid=grid)


@pytest.mark.parametrize("grid", [None, 40])
def test_a_bad_curve_costs_no_other(grid):
    curves = CURVES[:8].copy()
    curves[1], curves[2], curves[4, 7], curves[7] = np.nan, -curves[2], np.inf, 0
    with pytest.warns(RuntimeWarning, match="of 8 curves, 4 failed"):
        fits = pmf.fit_many(decay, T, curves, grid=grid)
    good = [0, 3, 5, 6]
    assert fits.rss[good] == pytest.approx(pmf.fit_many(decay, T, curves[good], grid=grid).rss)
    for k, reason in {1: "not NaN", 2: "wrong sign", 4: "is inf", 7: "no signal"}.items():
        assert reason in fits.errors[k]
        assert np.isnan(
            [fits.rss[k], fits.scale[k], fits.baseline[k], fits.expect(np.log)[k]]
        ).all()
        with pytest.raises(ValueError, match=reason):
            fits[k]
    assert not any(fits.errors[good])
    assert repr(fits) == "Fits(8 curves: 4 converged, 4 adequate, 4 failed)"
    assert fits[-2].rss == fits.rss[6]


@pytest.mark.parametrize("options", [{}, {"grid": 40}, {"sigma": 0.01 * CURVES[:5]}])
@pytest.mark.parametrize("index", [slice(1, 4), slice(None, None, -2), [4, 4, 0], T[:5] > 0.1])
@pytest.mark.filterwarnings("ignore:of 5 curves, 1 failed", "ignore:no distribution")
def test_a_selection_has_the_same_fits(index, options):
    fits = pmf.fit_many(decay, T, CURVES[:5] * [[1], [1], [np.nan], [1], [1]], **options)
    some = fits[index]
    for name in (*ARRAYS, "gap", "errors"):
        np.testing.assert_array_equal(getattr(some, name), getattr(fits, name)[index])
    np.testing.assert_array_equal(some.expect(np.log), fits.expect(np.log)[index])
    np.testing.assert_array_equal(some[-1].residuals, fits[np.arange(5)[index][-1]].residuals)
    assert fits[:0].expect(np.log).shape == fits[:0].interval(np.log)[0].shape == (0,)


def test_curves_share_the_scan():
    counted = []

    def model(t, tau):
        counted.append(len(tau))
        return np.exp(-t / tau)

    fits = pmf.fit_many(model, T, CURVES, (0.1, 10), log=True, scale="fit")
    assert sum(counted) < 200 + 6 * len(CURVES)
    counted.clear()
    pmf.fit_many(model, T, CURVES, (0.1, 10), log=True, grid=50)
    assert counted == [50]
    assert len(list(fits)) == len(fits) == 300


@pytest.mark.parametrize("grid", [None, 40])
def test_results_do_not_depend_on_who_computes_them(grid):
    curves = CURVES.copy()
    fits = pmf.fit_many(decay, T, curves, grid=grid, workers=1)
    assert_identical(fits, pmf.fit_many(decay, T, curves, grid=grid, workers=3))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_identical(fits, pmf.fit_many(decay, T, curves, grid=grid, executor=pool))
    curves[:] = 0
    copy = pickle.loads(pickle.dumps(fits))
    assert_identical(fits, copy)
    assert np.sum(copy[17].residuals ** 2) == pytest.approx(fits.rss[17])


def test_a_checkpoint_is_resumed_by_the_same_job_only(tmp_path):
    calls = []

    def model(t, tau):
        calls.append(len(tau))
        return np.exp(-t / tau)

    job = {"model": model, "t": T, "curves": CURVES, "bounds": (0.1, 10), "checkpoint": tmp_path}
    fits = pmf.fit_many(**job)
    first = sum(calls)
    assert_identical(fits, pmf.fit_many(**job))
    assert sum(calls) - first < first - 2 * len(CURVES)
    changes = {
        "model": lambda t, tau: np.exp(-1.001 * t / tau),
        "curves": CURVES[::-1],
        "bounds": (0.1, 11),
        "baseline": "fit",
        "sigma": 0.01,
        "moments": [(np.log, -1, 1)],
    }
    for name, value in changes.items():
        with pytest.raises(ValueError, match=f"another run.*{name} was"):
            pmf.fit_many(**{**job, name: value})


def test_bad_input_is_named():
    with pytest.raises(ValueError, match=r"curves must have the shape \(curves, n\)"):
        pmf.fit_many(decay, T, CURVES[0])
    with pytest.raises(ValueError, match="not NaN"):
        pmf.fit_many(decay, T, CURVES * np.nan)
    with pytest.raises(ValueError, match="moments cannot be met"):
        pmf.fit_many(decay, T, CURVES, moments=[(np.log, 7, 8)])


def test_a_model_that_keeps_state_is_safe_by_default(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(4), raising=False)
    state = {}

    def simulator(t, tau):
        state["tau"] = tau
        time.sleep(0.001)
        return np.exp(-t / state["tau"])

    options = {"bounds": (0.05, 10), "log": True, "scale": "fit", "noise": "relative"}
    fits, alone = (pmf.fit_many(simulator, T, CURVES[:1].repeat(n, 0), **options) for n in (60, 1))
    assert fits.rss == pytest.approx(alone.rss[0], rel=1e-9)


def test_a_model_may_itself_fit_a_model():
    def nested(t, tau):
        return pmf.fit(lambda t, k: k * t, [1, 2], [1, 2], nodes=[1]).scale * np.exp(-t / tau)

    fits = pmf.fit_many(nested, T, CURVES[:2], (0.05, 10), log=True, scale="fit")
    assert fits.converged.all()
