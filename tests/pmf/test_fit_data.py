"""The forms that measurements take: noise, baselines, phases, gaps, units and shapes."""

import pickle

import numpy as np
import pytest

from fastest import pmf
from fastest.pmf.models import debye, decay, recovery
from tests.naive.fit import least_rss

T = np.linspace(0.02, 6, 120)
TAU, WEIGHTS = np.array([0.3, 1.7]), np.array([0.6, 0.4])
MEAN = np.exp(-T[:, None] / TAU) @ WEIGHTS
WHITE = np.random.default_rng(0).standard_normal(len(T))
V = MEAN + 2e-3 * WHITE
NODES = np.geomspace(0.05, 5, 60)
A = np.exp(-T[:, None] / NODES)
CORRELATION = 0.8 ** np.abs(np.subtract.outer(range(len(T)), range(len(T))))
STATISTICS = ("rss", "objective", "scale", "baseline", "adequate", "mass_on_bounds", "n", "phase")


def plain(t, tau):
    return np.exp(-t / tau)


def assert_same(fit, other, rel=1e-6):
    for name in STATISTICS:
        assert getattr(fit, name) == pytest.approx(getattr(other, name), rel=rel, abs=1e-12), name
    assert fit.measure.nodes == pytest.approx(other.measure.nodes, rel=rel)
    assert fit.measure.weights == pytest.approx(other.measure.weights, abs=rel)


def test_built_in_models_have_their_formulas():
    t = T[:, None]
    assert decay(t, NODES) == pytest.approx(A, rel=1e-13)
    assert recovery(t, NODES) == pytest.approx(1 - 2 * A, abs=1e-14)
    assert debye(t, NODES) == pytest.approx(1 / (1 + 2j * np.pi * t * NODES), rel=1e-14)
    assert decay(T, 2.0) == pytest.approx(np.exp(-T / 2))
    assert recovery(1, 2) == pytest.approx(1 - 2 * np.exp(-0.5))
    assert debye(1, 2) == pytest.approx(1 / (1 + 4j * np.pi))


def test_default_bounds_follow_the_observed_times():
    t = np.append(0, T)
    assert pmf.fit(decay, t, np.append(1, V)).bounds == ((0.02, 12.0),)
    assert pmf.fit(decay, T, np.where(T > 0.1, V, np.nan)).bounds == ((T[T > 0.1][0], 12.0),)
    f = np.geomspace(0.1, 1e3, 40)
    assert pmf.fit(debye, f, debye(f, 0.01)).bounds[0] == pytest.approx(
        (0.5e-3 / np.pi, 10 / np.pi)
    )


@pytest.mark.parametrize("scale", [1.0, 1.1, "fit"])
@pytest.mark.parametrize("solver", ["auto", "osqp", "active-set"])
def test_fixed_nodes_keep_their_order_and_reach_the_optimum(scale, solver):
    order = np.random.default_rng(1).permutation(60)
    fit = pmf.fit(plain, T, V, nodes=NODES[order], scale=scale, solver=solver, sigma=0.1)
    assert fit.rss == pytest.approx(least_rss(A, V, scale), rel=1e-8)
    assert fit.predict(T) == pytest.approx(fit.scale * A[:, order] @ fit.measure.weights)
    assert fit.evaluations == 60
    assert fit.converged


def test_a_grid_runs_from_bound_to_bound_and_its_peaks_are_the_atoms():
    fit = pmf.fit(decay, T, MEAN, (0.05, 5), grid=60, sigma=1e-3)
    assert fit.measure.nodes == pytest.approx(NODES, rel=1e-14)
    assert fit.peaks().nodes[fit.peaks().weights > 0.01] == pytest.approx(TAU, rel=0.01)
    fit = pmf.fit(lambda t, a, b: a * plain(t, b), T, V, [(0, 1), (0.1, 3)], grid=(3, 30))
    assert fit.measure.nodes[[0, 1, -1]] == pytest.approx(np.array([[0, 0.1], [0, 0.2], [1, 3]]))
    assert fit.names == ("a", "b")


@pytest.mark.parametrize("baseline", [0.25, "fit", np.array([T**0, 1e9 * T, T**0]).T])
def test_baselines(baseline):
    fit = pmf.fit(decay, T, 3 * MEAN + 0.25, baseline=baseline)
    assert fit.measure.nodes == pytest.approx(TAU)
    assert fit.scale == pytest.approx(3)
    assert np.sum(fit.baseline) == pytest.approx(0.25)
    assert fit.residuals == pytest.approx(0, abs=1e-10)
    if np.ndim(baseline):
        with pytest.raises(ValueError, match="baseline is not known elsewhere"):
            fit.predict([1.0])
    else:
        assert fit.predict([0, 1e3]) == pytest.approx([3.25, 0.25])
        assert fit.predict(0.0) == pytest.approx(3.25)


def test_recovery_absorbs_an_incomplete_inversion():
    fit = pmf.fit(recovery, T, 10 * (1 - 1.7 * MEAN))
    assert fit.measure.nodes == pytest.approx(TAU)
    assert (fit.scale, fit.baseline) == pytest.approx((8.5, 1.5))


def test_debye_finds_the_series_resistance_and_inductance():
    def impedance(f):
        return 29 + 2j * np.pi * f * 3e-6 + 47 * debye(f[:, None], 1e-3 * TAU) @ WEIGHTS

    f = np.geomspace(1e5, 1, 50)
    fit = pmf.fit(debye, f, impedance(f))
    assert fit.measure.nodes == pytest.approx(1e-3 * TAU)
    assert fit.baseline == pytest.approx([29, 3e-6])
    assert fit.predict(3 * f) == pytest.approx(impedance(3 * f))


@pytest.mark.parametrize("model", [decay, recovery])
@pytest.mark.parametrize("phase", [-3.0, -1.5, 0.0, 0.4, 2.0])
def test_the_phase_is_fitted(model, phase):
    signal = 5 * model(T[:, None], TAU) @ WEIGHTS
    v = (signal + 0.05 * (WHITE + 1j * WHITE[::-1])) * np.exp(1j * phase)
    fit = pmf.fit(model, T, v)
    assert fit.phase == pytest.approx(phase, abs=0.02)
    assert_same(pmf.fit(model, T, (v * np.exp(-1j * fit.phase)).real), pmf.fit(model, T, fit.v))

    def total(angle):
        turned = v * np.exp(-1j * angle)
        return pmf.fit(model, T, turned.real).rss + np.sum(turned.imag**2)

    assert total(fit.phase) < min(total(fit.phase - 1e-5), total(fit.phase + 1e-5))


def test_signal_that_is_out_of_phase_is_reported():
    with pytest.warns(RuntimeWarning, match="no one phase makes v real"):
        pmf.fit(decay, T, V + 0.2j * np.sin(40 * T), sigma=0.01)


def test_pointwise_sigma_weights_the_residuals():
    sigma = 1e-3 * (1 + T)
    v = MEAN + sigma * WHITE
    fit = pmf.fit(decay, T, v, nodes=NODES, sigma=sigma)
    assert fit.objective == pytest.approx(least_rss(A / sigma[:, None], v / sigma), rel=1e-8)
    assert fit.rss == pytest.approx(np.sum(fit.residuals**2))
    assert (fit.sigma == sigma).all()


def test_correlated_noise_is_whitened():
    lower = np.linalg.cholesky(CORRELATION)
    v = MEAN + 0.01 * lower @ WHITE
    fit = pmf.fit(decay, T, v, nodes=NODES, noise=CORRELATION, baseline="fit")
    white = np.linalg.solve(lower, np.column_stack([A, v, T**0]))
    best = least_rss(white[:, :-2], white[:, -2], terms=white[:, -1:])
    assert fit.objective == pytest.approx(best, rel=1e-8)
    assert fit.sigma == pytest.approx(0.01, rel=0.1)
    assert fit.adequate


@pytest.mark.parametrize(("noise", "power"), [("relative", 1), ("poisson", 0.5)])
@pytest.mark.parametrize("nodes", [None, NODES])
def test_iterated_weights_are_those_of_the_fitted_mean(noise, power, nodes):
    counts = np.random.default_rng(2).poisson(3000 * MEAN)
    v = counts if noise == "poisson" else MEAN * (1 + 0.05 * WHITE)
    fit = pmf.fit(decay, T, v, nodes=nodes, noise=noise)
    assert_same(fit, pmf.fit(decay, T, v, nodes=nodes, sigma=fit.predict() ** power), rel=1e-4)
    assert fit.sigma == pytest.approx(1 if noise == "poisson" else 0.05, rel=0.15)
    assert fit.converged


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("baseline", [None, "fit"])
def test_poisson_weights_settle_when_most_counts_are_zero(seed, baseline):
    t = np.linspace(0, 30, 400)
    v = np.random.default_rng(seed).poisson(20 * plain(t[:, None], TAU) @ WEIGHTS)
    fit = pmf.fit(decay, t, v, (0.1, 5), noise="poisson", baseline=baseline)
    assert fit.converged
    assert fit.predict().sum() == pytest.approx(v.sum(), rel=0.05)
    assert fit.sigma == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize(
    "options",
    [{}, {"grid": 50}, {"baseline": "fit"}, {"noise": "relative"}, {"noise": CORRELATION}, "sigma"],
)
def test_nan_equals_deleting_the_point(options):
    kept = np.random.default_rng(3).random(len(T)) > 0.2
    kept[[0, -1]] = False
    full = {"sigma": np.where(kept, 2e-3 * (1 + T), np.nan)} if options == "sigma" else options
    short = {k: x[np.ix_(*[kept] * x.ndim)] if np.ndim(x) else x for k, x in full.items()}
    fit = pmf.fit(decay, T, np.where(kept, V, np.nan), **full)
    other = pmf.fit(decay, T[kept], V[kept], **short)
    assert_same(fit, other, rel=1e-9)
    assert fit._outcome.estimates.misfit == pytest.approx(other._outcome.estimates.misfit)
    assert np.broadcast_to(fit.sigma, T.shape)[kept] == pytest.approx(other.sigma)
    assert fit.residuals[kept] == pytest.approx(other.residuals)
    assert np.isnan(fit.residuals[~kept]).all()


def test_the_model_may_be_undefined_where_nothing_was_observed():
    fit = pmf.fit(lambda t, tau: plain(t, tau) * t / t, np.append(0, T), [np.nan, *V], (0.1, 5))
    assert_same(fit, pmf.fit(plain, T, V, (0.1, 5)))


def test_order_and_repeats_of_t_do_not_matter():
    order = np.random.default_rng(4).permutation(len(T))
    assert_same(pmf.fit(decay, T[order], V[order]), pmf.fit(decay, T, V))
    twice = pmf.fit(
        decay, np.tile(T, 2), np.append(V + 2e-3 * WHITE[order], V - 2e-3 * WHITE[order])
    )
    assert twice.measure.nodes == pytest.approx(pmf.fit(decay, T, V).measure.nodes)
    with pytest.warns(RuntimeWarning, match="long waves"):
        assert not pmf.fit(decay, T[order], (V + 0.02 * np.sin(4 * T))[order]).adequate


@pytest.mark.parametrize(("time", "size"), [(1e-9, 1e12), (1e6, 1e-30), (3.0, 1e100)])
@pytest.mark.parametrize("noise", ["absolute", "relative", "poisson"])
def test_units_do_not_matter(time, size, noise):
    fit = pmf.fit(decay, T, V, baseline="fit", noise=noise)
    other = pmf.fit(decay, time * T, size * V, baseline="fit", noise=noise)
    assert other.measure.nodes / time == pytest.approx(fit.measure.nodes, rel=1e-5)
    assert other.scale / size == pytest.approx(fit.scale, rel=1e-6)
    assert other.rss / size**2 == pytest.approx(fit.rss, rel=1e-6)
    assert other.converged
    assert other.adequate


@pytest.mark.parametrize("form", [np.array, tuple, list])
@pytest.mark.parametrize("vectorized", [True, False])
def test_several_regressors_and_several_quantities(form, vectorized):
    def model(t, tau):
        position, time = t
        return [plain(time, tau) * position, plain(time * position, tau)]

    t = np.array([np.tile([0.5, 1, 2], 40), T])
    v = np.array(model(t[..., None], TAU)) @ WEIGHTS
    v[1, 5] = np.nan
    fit = pmf.fit(model, form(t), v, (0.1, 5), vectorized=vectorized, sigma=[[1.0], [2.0]])
    assert fit.measure.nodes == pytest.approx(TAU)
    assert fit.residuals.shape == (2, 120)
    assert fit.predict(form(t[:, :4])) == pytest.approx(v[:, :4])


def test_sigma_is_estimated_and_a_given_one_judges_the_fit():
    assert pmf.fit(decay, T, V).sigma == pytest.approx(2e-3 * WHITE.std(), rel=0.03)
    assert pmf.fit(decay, T, V, sigma=2e-3).adequate
    with pytest.warns(RuntimeWarning, match="times as large as sigma allows"):
        assert not pmf.fit(decay, T, V, sigma=1e-3).adequate


def test_the_result_says_when_unseen_mass_decides_it():
    v = V + 0.01 * (T[0] == T)
    with pytest.warns(RuntimeWarning, match="the bounds decide this result"):
        fit = pmf.fit(decay, T, v, (0.001, 100))
    assert fit.notes
    assert not pmf.fit(decay, T, v).notes


def test_weights_that_cannot_settle_are_reported():
    t = np.linspace(0, 20, 100)
    v = np.exp(-t) + 1e-3 * np.random.default_rng(0).standard_normal(100)
    with pytest.warns(RuntimeWarning, match="Is the noise really relative"):
        assert not pmf.fit(decay, t, v, noise="relative").converged


def test_a_fit_is_independent_of_its_inputs_and_pickles():
    def meddling(t, tau):
        t /= -1
        tau **= -1
        return np.exp(t * tau)

    t, v, sigma, nodes = T.copy(), V.copy(), 2e-3 * (1 + T), NODES.copy()
    assert_same(pmf.fit(meddling, t, v, (0.1, 5)), pmf.fit(plain, t, v, (0.1, 5)))
    fit = pmf.fit(decay, t, v, sigma=sigma, nodes=nodes)
    assert (t == T).all()
    assert (v == V).all()
    expected = V - fit.scale * A @ fit.measure.weights
    for array in (t, v, sigma, nodes):
        array *= 2
    for result in (fit, pickle.loads(pickle.dumps(fit))):
        assert result.residuals == pytest.approx(expected)
        assert (result.t == T).all()
        assert "converged=True, adequate=True" in repr(result)


def test_the_whitened_problem_is_kept():
    fit = pmf.fit(decay, T, np.where(T[7] == T, np.nan, V), noise="relative", baseline="fit")
    least_squares = fit._evidence.space.least_squares
    (target,), (unit,), _ = least_squares.targets([fit.v[None]])
    columns = least_squares.evaluate(fit.measure.nodes[:, None])[1]
    residual = unit * target - fit.scale * fit.measure.weights @ columns
    assert residual @ residual == pytest.approx(fit.objective, rel=1e-5)
    assert least_squares.freedom == len(T) - 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"v": -V}, "wrong sign"),
        ({"v": -V, "model": decay}, "wrong sign"),
        ({"v": -V, "model": decay, "grid": 30}, "wrong sign"),
        ({"v": V - V.mean(), "model": recovery}, "wrong sign"),
        ({"v": 0 * V, "model": decay}, "no signal"),
        ({"v": 1 + 0 * V, "model": decay, "baseline": "fit"}, "no signal"),
        ({"t": T[:, None], "v": V[:, None]}, "use ravel"),
        ({"model": lambda t, k: 1e200 * t * k}, "change the units"),
        ({"v": V[1:]}, "t must have the shape"),
        ({"v": [V, V], "model": decay}, r"np.tile\(t, 2\) and v.ravel.*fit_many"),
        ({"v": [V, V, V]}, r"nodes. To pool replicates, pass np.tile\(t, 3\) and v.ravel"),
        ({"v": [V, V, V], "vectorized": False}, "of v. To pool replicates"),
        ({"v": np.c_[V, V, V]}, r"np.tile\(t, 3\) and v.T.ravel"),
        ({"t": (T, T), "model": lambda t, k: np.array(t) * k}, "2 regressors for as many curves"),
        ({"model": lambda t, k: t * k.sum()}, "pass `vectorized=False`"),
        ({"v": V * np.nan}, "not NaN"),
        ({"v": np.where(T > 5, np.inf, V)}, r"v\[100\] is inf"),
        ({"v": V - 0.5, "noise": "poisson"}, "not be negative"),
        ({"t": T * np.nan}, "t must be finite"),
        ({"model": lambda t, k: np.sqrt(k - 1) * t}, "returned nan at k=0.1;"),
        ({"model": lambda t, k: (k * t).T}, r"returned shape \(65, 120\) in the call with k=0.1"),
        ({"model": lambda t, k: k, "vectorized": False}, r"k=0.1, but must return \(120,\)"),
        ({"model": lambda t, a, b: t}, r"1 parameter\(s\), but the model takes \(t, a, b\)"),
        ({"model": debye}, "v must be complex"),
        ({"model": "decay"}, "model must be a function"),
        ({"bounds": None}, "bounds must be given"),
        ({"bounds": (5, 1)}, "low < high"),
        ({"bounds": (1, np.inf)}, "bounds must be finite"),
        ({"bounds": (1, 2, 3)}, "bounds must be one"),
        ({"bounds": (0, 1), "log": True}, "positive on a log axis"),
        ({"bounds": [(0, 1)] * 5}, "up to 4"),
        ({"log": [True, False]}, "log must be one value"),
        ({"grid": 0}, "grid must be at least 1"),
        ({"grid": 10**12}, "the limit is 20,000,000"),
        ({"grid": 5, "nodes": [1, 2]}, "grid and nodes"),
        ({"nodes": [1, 9]}, "within bounds"),
        ({"nodes": 30}, "a count is grid"),
        ({"sigma": 0}, "sigma must be positive"),
        ({"sigma": -V}, "sigma must be positive"),
        ({"sigma": V[1:]}, "sigma must be a number or have the shape"),
        ({"noise": "white"}, "noise must be one of"),
        ({"noise": V}, "pass standard deviations as sigma"),
        ({"noise": -CORRELATION}, "positive definite"),
        ({"noise": np.tril(CORRELATION)}, "symmetric"),
        ({"scale": "free"}, "scale must be"),
        ({"baseline": "auto"}, "baseline must be"),
        ({"baseline": V}, "subtract a known curve"),
        ({"baseline": 1j}, "baseline must be real"),
        ({"baseline": np.eye(len(T))}, "more values than the baseline"),
        ({"moments": (np.log, 0, 1)}, "triples"),
        ({"moments": [(np.log, 1, 0)]}, "low ≤ high"),
        ({"moments": [(np.log, 7, 8)]}, "moments cannot be met"),
        ({"solver": "nnls"}, "solver must be"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pmf.fit(**{"model": plain, "t": T, "v": V, "bounds": (0.1, 5), **change})


@pytest.mark.parametrize("seed", range(6))
def test_a_known_mean_does_not_drown_the_data_of_a_steep_model(seed):
    rng = np.random.default_rng(seed)
    t = np.sort(rng.uniform(0, 5, 40))
    clean = np.exp(0.3 * t)
    noise = rng.normal(0, 0.04, 40)
    options = {"scale": "fit", "baseline": "fit", "moments": [(lambda rate: rate, 0.3, 0.3)]}
    fit = pmf.fit(lambda t, rate: np.exp(rate * t), t, clean + noise, (-3, 8), grid=1101, **options)
    assert fit.rss <= noise @ noise


@pytest.mark.parametrize(("grid", "points"), [(10**8, 5), (10**7, 10**6)])
def test_a_huge_grid_is_refused_before_the_model_is_called(grid, points):
    with pytest.raises(MemoryError, match="use fewer nodes"):
        pmf.fit(
            lambda t, k: pytest.fail("called"),
            np.arange(points),
            np.ones(points),
            (1, 2),
            grid=grid,
        )
