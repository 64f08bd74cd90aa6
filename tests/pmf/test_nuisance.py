"""Constants that the whole population shares."""

import pickle
import warnings

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import curve_fit

import fastest
from fastest import pmf
from fastest.pmf._result import union
from fastest.pmf.models import cpmg, decay, logistic, ode, reconvolution, recovery, separable

T = np.linspace(0, 20, 60)
RATES, WEIGHTS, BOX = np.array([0.6, 1.4]), np.array([0.4, 0.6]), (0.4, 3)
CAPACITY = {"capacity": (30, 150)}


def growth(t, rate, *, capacity):
    return capacity / (1 + (capacity / 2 - 1) * np.exp(-rate * t))


def noisy(seed, sigma=0.5):
    clean = growth(T[:, None], RATES, capacity=80) @ WEIGHTS
    return clean + sigma * np.random.default_rng(seed).standard_normal(len(T))


def at(value, v, **options):
    return pmf.fit(growth, T, v, BOX, nuisance={"capacity": value}, **options)


@pytest.mark.parametrize("capacity", [(30, 150), (3, 1e5)])
def test_exact_data_give_the_constant_and_the_measure(capacity):
    fit = pmf.fit(growth, T, noisy(0, 0.0), BOX, nuisance={"capacity": capacity})
    assert fit.nuisance == {"capacity": pytest.approx(80, rel=1e-7)}
    assert fit.measure.cdf(1.0) == pytest.approx(0.4, abs=1e-5)
    assert fit.converged
    assert "capacity=80," in repr(fit)


def test_one_node_is_nonlinear_least_squares():
    v = growth(T, 1.0, capacity=80) + np.random.default_rng(0).normal(0, 0.5, len(T))
    (best,), _ = curve_fit(lambda t, c: growth(t, 1.0, capacity=c), T, v, 60, xtol=1e-14)
    fit = pmf.fit(growth, T, v, nodes=[1.0], nuisance=CAPACITY)
    assert fit.nuisance["capacity"] == pytest.approx(best, rel=1e-6)
    assert fit.sigma == pytest.approx(np.sqrt(fit.rss / (len(T) - 1)))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"grid": 12},
        {"scale": "fit", "baseline": "fit"},
        {"sigma": 0.2 + T / 20},
        {"noise": 0.25 * 0.3 ** np.abs(np.subtract.outer(np.arange(60), np.arange(60)))},
        {"grid": 30, "moments": [(lambda rate: rate, 1.1, 1.2)]},
    ],
    ids=["atoms", "grid", "free", "sigma", "covariance", "moments"],
)
@pytest.mark.filterwarnings("ignore:the data do not determine", "ignore:no mixture")
@pytest.mark.filterwarnings("ignore:capacity ends")
def test_no_fixed_value_fits_better(options, seed):
    fit = pmf.fit(growth, T, v := noisy(seed), BOX, nuisance=CAPACITY, **options)
    values = np.append(
        np.linspace(30, 150, 25), fit.nuisance["capacity"] + [-0.1, 0, 0.1] * np.ones(3)
    )
    values = values[values <= 150]
    fixed = np.array([at(value, v, **options).objective for value in values])
    assert fit.converged
    assert fit.objective <= fixed.min() * (1 + 1e-7)
    assert fit.profile("capacity", values) == pytest.approx(fixed, rel=1e-6)


@pytest.mark.parametrize("truth", [1.3, 7.77, 19.2])
def test_the_deepest_of_many_minima_is_found(truth):
    def ringing(t, tau, *, frequency):
        return np.exp(-t / tau) * np.cos(frequency * t)

    t = np.linspace(0, 10, 200)
    v = ringing(t[:, None], np.array([2, 9]), frequency=truth) @ WEIGHTS
    v += 0.3 * ringing(t, 9, frequency=10.4) + np.random.default_rng(0).normal(0, 0.01, 200)
    with pytest.warns(RuntimeWarning, match="no mixture"):
        fit = pmf.fit(ringing, t, v, (1, 20), scale="fit", nuisance={"frequency": (0, 25)})
    assert fit.nuisance["frequency"] == pytest.approx(truth, abs=0.05)
    assert fit.objective <= np.nanmin(fit.profile("frequency", np.linspace(0, 25, 300)))


def test_counts_maximise_the_poisson_likelihood():
    channels = 0.05 * np.arange(256)
    model = reconvolution(channels, np.exp(-(((channels - 1.5) / 0.15) ** 2)))
    mean = 2 + 3000 * model(channels[:, None], [1.0, 3.0], shift=0.07) @ WEIGHTS
    counts, options = (
        np.random.default_rng(0).poisson(mean),
        {"noise": "poisson", "baseline": "fit"},
    )
    fit = pmf.fit(model, channels, counts, **options)
    shifts = fit.nuisance["shift"] + np.array([-3e-3, -3e-4, 0, 3e-4, 3e-3])
    others = [pmf.fit(model, channels, counts, nuisance={"shift": s}, **options) for s in shifts]
    logliks = np.array([stats.poisson.logpmf(counts, one.predict()).sum() for one in others])
    assert logliks.argmax() == 2
    assert fit.loglik == pytest.approx(logliks[2])
    assert fit.profile("shift", shifts) - fit.objective == pytest.approx(
        2 * (logliks[2] - logliks), abs=1e-3
    )
    assert fit.nuisance["shift"] == pytest.approx(0.07, abs=0.005)


@pytest.mark.parametrize(
    "options", [{"noise": "relative"}, {"smoothing": "auto"}, {"smoothing": 0.01, "grid": 50}]
)
def test_the_profile_is_least_at_the_fitted_value(options):
    clean = growth(T[:, None], np.linspace(0.7, 1.3, 30), capacity=80).mean(axis=1)
    v = clean * np.random.default_rng(0).normal(1, 0.005, len(T))
    options = {"sigma": 0.005 * clean} | options
    fit = pmf.fit(growth, T, v, BOX, nuisance=CAPACITY, **options)
    profile = fit.profile("capacity", fit.nuisance["capacity"] + np.array([-0.05, 0, 0.05]))
    assert (fit.converged, profile.argmin()) == (True, 1)
    assert profile[1] == pytest.approx(fit.objective, rel=1e-4)
    assert fit.nuisance["capacity"] == pytest.approx(80, abs=0.5)


def test_a_models_own_parameter_needs_no_option_and_may_be_fixed():
    t = 0.01 * np.arange(1, 49)
    v = cpmg(1.0)(t[:, None], [0.02, 0.08], angle=150) @ WEIGHTS * np.exp(0.7j)
    fit = pmf.fit(cpmg(1.0), t, v)
    assert (fit.nuisance["angle"], fit.phase) == pytest.approx((150, 0.7))
    assert fit.nuisance_ranges == {"angle": (50, 180)}
    assert pmf.fit(cpmg(1.0), t, v, nuisance={"angle": 150}).rss < 1e-18


def test_a_factor_of_a_separable_model_brings_its_own():
    model, t = separable(recovery, cpmg(1.0)), (np.geomspace(0.05, 5, 6), 0.01 * np.arange(1, 17))
    v = model((t[0][:, None], t[1][:, None]), np.array([0.5]), np.array([0.05]), angle=140)[..., 0]
    fit = pmf.fit(model, t, v + np.random.default_rng(0).normal(0, 1e-3, v.shape))
    low, high = fit.interval("angle")
    assert 135 < low < 140 < high < 145


def test_an_ode_takes_them_in_its_slope_and_its_start():
    model = ode(
        lambda t, y, rate, *, capacity: (rate * y[0] * (1 - y[0] / capacity),),
        lambda rate, *, first: first,
    )
    fit = pmf.fit(model, T, noisy(0, 0.01), BOX, nuisance=CAPACITY | {"first": (0.5, 5)})
    assert fit.nuisance == pytest.approx({"capacity": 80, "first": 2}, rel=0.01)


def test_a_parameter_on_its_limit_or_left_open_is_reported():
    with pytest.warns(RuntimeWarning, match="capacity ends on its limit, 79.7"):
        pmf.fit(growth, T, noisy(0), BOX, nuisance={"capacity": (30, 79.7)})

    def scaled(t, rate, *, speed):
        return growth(t, speed * rate, capacity=80)

    with pytest.warns(RuntimeWarning, match="do not determine speed"):
        fit = pmf.fit(scaled, T, noisy(0), (0.1, 10), log=True, nuisance={"speed": (0.5, 2)})
    assert fit.interval("speed") == (0.5, 2)
    low, high = fit.interval(lambda rate: np.log(rate))
    assert high - low > np.log(4)


@pytest.mark.parametrize(
    ("model", "nuisance", "message"),
    [
        (growth, {"capasity": (30, 150)}, "names 'capasity', but no model"),
        (logistic(2, (30, 150)), {"K": (30, 150)}, "it has 'capacity'"),
        (growth, None, "any keyword in `nuisance`.*capacity"),
        (lambda t, rate, **k: growth(t, rate, capacity=80), CAPACITY, "no effect"),
        (lambda t, rate, **k: growth(t, rate, capacity=80), {"other": 3}, "no effect"),
        (growth, {"capacity": (150, 30)}, "low < high"),
        (growth, {"capacity": (30, np.inf)}, "finite"),
        (growth, {"capacity": 80, "rate": 1}, "'rate' has bounds"),
        (growth, ["capacity"], "must map names"),
        (
            lambda t, rate, *, c: np.log(c * rate + t),
            {"c": (0, 1)},
            "returned -inf at rate=0.4, c=0",
        ),
    ],
)
def test_bad_names_and_ranges_are_refused(model, nuisance, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pmf.fit(model, T, noisy(0), BOX, nuisance=nuisance)


@pytest.mark.parametrize("grid", [None, 30])
def test_each_curve_and_each_resample_has_its_own_value(grid, tmp_path):
    curves = np.array([noisy(seed) for seed in range(4)])
    job = {"bounds": BOX, "grid": grid, "checkpoint": tmp_path}
    fits = pmf.fit_many(growth, T, curves, nuisance=CAPACITY, **job)
    alone = [pmf.fit(growth, T, v, BOX, grid=grid, nuisance=CAPACITY) for v in curves]
    assert fits.nuisance["capacity"] == pytest.approx(
        [one.nuisance["capacity"] for one in alone], abs=1e-3
    )
    assert fits[2].residuals == pytest.approx(alone[2].residuals, abs=1e-3)
    assert np.transpose(fits.interval("capacity"))[2] == pytest.approx(
        alone[2].interval("capacity"), rel=1e-3
    )
    assert 0.03 < alone[0].bootstrap(20, rng=0).nuisance["capacity"].std() < 1
    with pytest.raises(ValueError, match="nuisance was"):
        pmf.fit_many(growth, T, curves, nuisance={"capacity": (30, 100)}, **job)


@pytest.mark.parametrize("model", [growth, logistic(2, (30, 150))])
def test_a_stored_fit_keeps_them(model, tmp_path):
    fit = pmf.fit(model, T, noisy(0), BOX, nuisance=CAPACITY)
    fit.save(tmp_path / "fit.npz")
    assert fastest.load(tmp_path / "fit.npz").nuisance == fit.nuisance
    for other in fastest.load(tmp_path / "fit.npz", model), pickle.loads(pickle.dumps(fit)):
        assert other.predict([3.3]) == pytest.approx(fit.predict([3.3]))
        assert other.interval("capacity") == pytest.approx(fit.interval("capacity"))
        assert other.aic == pytest.approx(fit.aic)


@pytest.mark.parametrize("kind", ["even", "sigma", "pointwise", "covariance"])
def test_the_likelihood_is_that_of_the_normal_law(kind):
    v, lags = noisy(0), np.abs(np.subtract.outer(np.arange(60), np.arange(60)))
    options, shape = {
        "even": ({}, np.eye(60)),
        "sigma": ({"sigma": 0.5}, 0.25 * np.eye(60)),
        "pointwise": ({"sigma": 0.5 + T / 50}, np.diag((0.5 + T / 50) ** 2)),
        "covariance": ({"noise": 0.2**lags}, 0.2**lags),
    }[kind]
    fit = pmf.fit(growth, T, v, BOX, grid=20, nuisance=CAPACITY, **options)
    variance = 1 if "sigma" in options else fit.objective / 60
    expected = stats.multivariate_normal(fit.predict(), variance * shape).logpdf(v)
    assert fit.loglik == pytest.approx(expected)
    assert fit.aic == pytest.approx(2 * (19 + 1 + ("sigma" not in options)) - 2 * expected)


def test_bounds_are_the_union_over_the_admitted_values():
    """With sigma known, those at a fixed value have about the same ball."""
    fit = pmf.fit(growth, T, v := noisy(1), BOX, sigma=0.5, nuisance=CAPACITY)
    low, high = fit.interval("capacity")
    assert 78 < low < 80 < high < 85
    inside = np.linspace(low, high, 12)[2:-2]
    fixed = np.array([at(value, v, sigma=0.5).interval(np.log, 0.8) for value in inside])
    least, most = fit.interval(np.log)
    assert least < np.nanmin(fixed) < np.nanmax(fixed) < most
    assert most - least < 2 * (np.nanmax(fixed) - np.nanmin(fixed))


@pytest.mark.filterwarnings("ignore:the data do not determine")
def test_nine_values_reach_as_far_as_many(monkeypatch):
    def ends():
        fit = pmf.fit(growth, T[:30], noisy(2)[:30], (0.1, 3), nuisance=CAPACITY)
        return np.hstack(
            [np.array(fit.cdf_band([0.3, 0.9, 1.5])), np.array([fit.interval(np.log)]).T]
        )

    few = ends()
    monkeypatch.setattr(union, "_POINTS", 65)
    monkeypatch.setattr(union, "_FOR_BOUNDS", 1.0)
    many = ends()
    assert (few[0] <= many[0] + 1e-9).all()
    assert (few[1] >= many[1] - 1e-9).all()
    assert (np.ptp(few, axis=0) < 1.05 * np.ptp(many, axis=0)).all()


def test_moments_and_a_least_width_narrow_the_admitted_values():
    rates = np.exp(0.25 * stats.norm.ppf((np.arange(200) + 0.5) / 200))
    v = growth(T[:30, None], rates, capacity=80).mean(axis=1) + (noisy(3) - noisy(3, 0))[:30]
    job = {"bounds": (0.02, 4), "log": True, "nuisance": CAPACITY, "sigma": 0.5}
    with warnings.catch_warnings(action="ignore"):  # That the capacity is not determined
        fit = pmf.fit(growth, T[:30], v, **job)
        known = pmf.fit(growth, T[:30], v, **job, moments=[(lambda rate: rate < 0.3, 0, 0.01)])
    wide = fit.interval("capacity")
    for low, high in known.interval("capacity"), fit.interval("capacity", min_width=0.24):
        assert wide[0] <= low < 80 < high <= wide[1]
    rises = (known.profile("capacity", known.interval("capacity")) - known.objective) / 0.5**2
    assert (wide[1], rises.min() > 4, rises.max() < 60) == (150, True, True)


def test_bounds_cover_where_those_at_the_fitted_value_do_not():
    t, truth, covered = T[:26], WEIGHTS @ RATES, []
    for seed in range(20):
        with warnings.catch_warnings(action="ignore"):
            fit = pmf.fit(growth, t, v := noisy(seed)[:26], (0.05, 3), nuisance=CAPACITY)
            held = pmf.fit(growth, t, v, (0.05, 3), nuisance=fit.nuisance)
        ends = np.array([one.interval(lambda rate: rate) for one in (fit, held)])
        covered.append((ends[:, 0] < truth) & (truth < ends[:, 1]))
    allowed, ignored = np.sum(covered, axis=0)
    assert (allowed, ignored < 15) == (20, True)


def test_the_scale_has_bounds():
    t = np.linspace(1, 200, 100)
    v = 50 * decay(t, 30) + np.random.default_rng(0).normal(0, 0.05, 100)
    low, high = pmf.fit(decay, t, v, (10, 100)).interval("scale")
    assert 49.7 < low < 50 < high < 50.5
    assert pmf.fit(decay, t, v, (10, 100), scale=50).interval("scale") == (50, 50)
    with pytest.warns(RuntimeWarning, match="could lie there unseen"):
        assert pmf.fit(decay, t, v, (1e-3, 100), grid=12, sigma=5).interval("scale")[1] == np.inf
    with pytest.raises(ValueError, match="'shift' is no nuisance parameter"):
        pmf.fit(decay, t, v).interval("shift")


def test_the_dye_has_its_shift_and_lifetime(public_file):
    response, counts = (
        np.loadtxt(public_file(f"data/{name}.txt"), skiprows=10, usecols=1)
        for name in ("irf", "Atto550_DNA")
    )
    t, used = 0.02743484 * np.arange(1, 4097), slice(201, 3894)
    model = reconvolution(t, response)
    fit = pmf.fit(model, t[used], counts[used], (0.1, 30), noise="poisson", baseline="fit")
    assert fit.nuisance["shift"] / t[0] == pytest.approx(4.3, abs=0.05)
    assert fit.measure.mean() == pytest.approx(2.97, abs=0.01)
    assert fit.converged


def test_the_scratch_assay_has_its_capacity(public_file):
    path = public_file("data/CellDensity_20.csv")
    x, v, t = np.loadtxt(path, delimiter=",", skiprows=1, usecols=(1, 9, 12), encoding="utf-8").T
    model = pmf.models.fisher_kpp(x[t == 0], v[t == 0], (1e-3, 4e-3), cells=64)
    # A second minimum, at the top of the range, is only 3.3 variances worse.
    with pytest.warns(RuntimeWarning, match="no mixture fits|do not determine capacity"):
        fit = pmf.fit(model, (x[t > 0], t[t > 0]), v[t > 0], [(10, 1e4), (1e-3, 0.3)], log=True)
    assert fit.nuisance["capacity"] == pytest.approx(1.79e-3, rel=0.02)
    assert fit.rss < 2.44e-6
    assert len(fit.notes) == 2


def ringing(t, rate, *, depth, pitch):
    return np.exp(-rate * t) * (1 + depth * np.cos(pitch * t))


def beating(t, rate, *, strong, weak):
    return np.exp(-rate * t) * (np.cos(strong * t) + 0.6 * np.cos(weak * t))


@pytest.mark.parametrize(
    ("model", "truth", "ranges"),
    [
        (ringing, {"depth": 0.29, "pitch": 4.7}, {"depth": (0, 1), "pitch": (1, 20)}),
        (beating, {"strong": 8.17, "weak": 14.31}, {"strong": (0.5, 20), "weak": (0.5, 20)}),
    ],
)
def test_a_term_is_neither_switched_off_nor_swapped(model, truth, ranges):
    t = np.linspace(0, 10, 120)
    v = model(t[:, None], np.array([0.3, 1.1]), **truth) @ [0.4, 0.6]
    v += np.random.default_rng(10).normal(0, 0.005, len(t))
    fit = pmf.fit(model, t, v, (0.1, 2.5), scale="fit", nuisance=ranges)
    assert fit.nuisance == pytest.approx(truth, abs=0.02)


def test_a_second_minimum_that_fits_as_well_is_reported():
    t = np.linspace(0, 10, 120)
    v = ringing(t, 0.5, depth=0.3, pitch=4) + np.random.default_rng(0).normal(0, 0.005, len(t))
    with pytest.warns(RuntimeWarning, match="do not determine pitch"):
        pmf.fit(ringing, t, v, (0.1, 2.5), nuisance={"depth": 0.3, "pitch": (-5, 6)})


def test_exact_data_with_two_parameters_converge():
    t = np.linspace(0, 10, 120)
    v = logistic(1.714, 70.957)(t[:, None], np.array([0.3, 1.1])) @ [0.4, 0.6]
    fit = pmf.fit(logistic((0.01, 9), (10, 1000)), t, v, (0.1, 2.5))
    assert fit.nuisance == pytest.approx({"y0": 1.714, "capacity": 70.957}, rel=1e-7)
    assert fit.converged


@pytest.mark.parametrize(
    ("truth", "seed"),
    [
        ({"depth": 0.03, "pitch": 4, "phase": 1}, 33),  # The depth reaches 0 on the way.
        ({"depth": 0.1, "pitch": 8.69, "phase": -1.75}, 10),  # If missed, it passes for noise.
    ],
)
def test_a_faint_or_fast_term_is_found(truth, seed):
    def model(t, rate, *, depth, pitch, phase):
        return np.exp(-rate * t) * (1 + depth * np.cos(pitch * t + phase))

    t = np.linspace(0, 6, 50)
    v = model(t[:, None], np.array([0.3, 1.1]), **truth) @ [0.4, 0.6]
    v += np.random.default_rng(seed).normal(0, 0.01, len(t))
    ranges = {"depth": (0, 0.3), "pitch": (1, 10), "phase": (-3.2, 3.2)}
    with warnings.catch_warnings(action="ignore"):  # So faint a term is hardly determined.
        fit, held = (pmf.fit(model, t, v, (0.1, 3), nuisance=one) for one in (ranges, truth))
    assert fit.objective <= held.objective
