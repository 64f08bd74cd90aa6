"""Adaptive nodes, against known measures and against fine grids."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import LinearConstraint

from fastest import pmf
from fastest.pmf._estimate import derivative_free
from tests.naive.fit import grid, least_rss

T = np.linspace(0, 5, 80)
X = np.linspace(0, 1, 90)
PLANE = grid([(0, 1), (0, 1)], 8)


def exponential(t, rate):
    return np.exp(-rate * t)


def blob(x, a, b, width, height=0.3):
    return np.exp(-(((x[0] - a) / width) ** 2) - ((x[1] - b) / height) ** 2)


CASES = {
    "exponential": (exponential, T, [(0.1, 100)], True),
    "linear axis from zero": (exponential, T, [(0, 50)], False),
    "narrow": (lambda x, m: np.exp(-(((x - m) / 0.02) ** 2)), X, [(0, 1)], False),
    "waves": (lambda t, w: np.cos(w * t), T, [(0, 30)], False),
    "kink": (lambda x, m: np.maximum(x - m, 0), X, [(0, 1)], False),
    "jump": (lambda x, m: 1.0 * (x > m), X, [(0, 1)], False),
    "damped": (lambda t, k, w: np.exp(-k * t) * np.cos(w * t), T, [(0.1, 2), (1, 8)], False),
    "two rates": (lambda x, a, b: np.exp(-a * x[0] - b * x[1]), PLANE, [(0.3, 30)] * 2, True),
    "ridge": (lambda t, a, b: np.exp(-(a + b) * t), T, [(0.1, 3)] * 2, False),
    "three": (blob, PLANE, [(0.2, 0.8), (0.2, 0.8), (0.3, 0.5)], False),
}


def mixture(model, t, bounds, log, rng, count):
    low, high = np.array(bounds, float).T
    shares = rng.uniform(0.1, 0.9, (count, len(bounds)))
    nodes = low * (high / low) ** shares if log else low + shares * (high - low)
    return model(t[..., None], *nodes.T) @ rng.dirichlet(np.full(count, 3))


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("scale", "count", "noise"), [(1.0, 3, 1e-2), ("fit", 50, 1e-3)])
def test_no_grid_fits_better_and_the_gap_holds_between_nodes(case, scale, count, noise):
    model, t, bounds, log = CASES[case]
    rng = np.random.default_rng(count)
    v = mixture(model, t, bounds, log, rng, count)
    v += noise * rng.standard_normal(v.shape)
    fit = pmf.fit(model, t, v, bounds, log=log, scale=scale)
    A = model(t[..., None], *grid(bounds, {1: 1500, 2: 45, 3: 12}[len(bounds)], log))
    assert fit.converged
    assert fit.rss <= least_rss(A, v, scale) * (1 + 1e-8)
    gap = 2 * (fit.scale * (fit.residuals @ A).max() - fit.residuals @ fit.predict())
    assert gap <= fit.gap + 1e-8 * fit.rss + 1e-13 * (v @ v)
    assert fit.rss == pytest.approx(np.sum(fit.residuals**2), rel=1e-9)
    nodes = fit.measure.nodes.reshape(len(fit.measure.weights), -1)
    points = (
        np.log(nodes) / np.ptp(np.log(bounds), axis=1) if log else nodes / np.ptp(bounds, axis=1)
    )
    apart = np.abs(points[:, None] - points).max(axis=2) + np.eye(len(points))
    assert apart.min() > 5e-4


@pytest.mark.parametrize("seed", range(20))
def test_exact_sums_of_exponentials_are_recovered(seed):
    rng = np.random.default_rng(seed)
    count = 1 + seed % 4
    rates = 0.3 * np.cumprod(rng.uniform(1.6, 3, count))
    weights = rng.dirichlet(np.full(count, 3))
    v = exponential(T[:, None], rates) @ weights
    fit = pmf.fit(exponential, T, v, (0.1, 100), log=seed % 3 > 0, scale=["fit", 1][seed % 5 > 2])
    assert fit.measure.nodes == pytest.approx(rates, rel=1e-7)
    assert fit.measure.weights == pytest.approx(weights, abs=1e-7)
    assert fit.converged
    assert fit.adequate


@pytest.mark.parametrize("d", [2, 3, 4])
def test_exact_atoms_are_recovered_in_several_dimensions(d):
    nodes = np.array([[0.27, 0.71, 0.22, 0.31], [0.74, 0.33, 0.28, 0.24]])[:, :d]
    bounds = [(0.1, 0.9), (0.1, 0.9), (0.2, 0.35), (0.2, 0.35)][:d]

    def model(x, a, b, width=0.25, height=0.3):
        return blob(x, a, b, width, height)

    x = grid([(0, 1), (0, 1)], 10)
    fit = pmf.fit(model, x, model(x[..., None], *nodes.T) @ [0.4, 0.6], bounds)
    assert fit.rss < 1e-14
    assert fit.converged
    # Wider bells are mixtures of narrower ones, so only the centres' means are determined.
    assert fit.measure.mean()[:2] == pytest.approx([0.4, 0.6] @ nodes[:, :2], abs=1e-5)
    if d == 2:
        assert fit.measure.nodes == pytest.approx(nodes, abs=1e-8)


@pytest.mark.parametrize("rate", [0.5, 8.0])
def test_an_atom_on_a_bound_lies_exactly_there(rate):
    v = 0.3 * np.exp(-rate * T) + 0.7 * np.exp(-2 * T)
    fit = pmf.fit(exponential, T, v, (0.5, 8), log=True)
    assert np.sort(fit.measure.nodes) == pytest.approx(sorted([rate, 2]), rel=1e-9)
    assert fit.mass_on_bounds == pytest.approx(0.3)


def test_the_model_is_called_within_bounds_and_every_node_is_counted():
    seen = []

    def model(t, k, w):
        seen.append([k, w])
        return np.exp(-k * t) * np.cos(w * t)

    v = np.exp(-0.05 * T) * np.cos(3 * T) + 0.02 * np.random.default_rng(0).standard_normal(80)
    with pytest.warns(RuntimeWarning, match="no mixture"):
        fit = pmf.fit(model, T, v, [(0.3, 2), (1, 5)], vectorized=False)
    assert fit.evaluations == len(seen) < 2500
    assert (np.min(seen, axis=0) == [0.3, 1]).all()
    assert (np.max(seen, axis=0) == [2, 5]).all()


def test_a_smooth_model_of_one_parameter_needs_few_evaluations():
    v = mixture(exponential, T, [(0.1, 100)], True, np.random.default_rng(0), 30)
    v += 1e-3 * np.random.default_rng(1).standard_normal(80)
    assert pmf.fit(exponential, T, v, (0.1, 100), log=True).evaluations < 160


def test_a_model_with_numerical_noise_is_still_fitted():
    def noisy(t, rate):
        return np.exp(-rate * t).astype(np.float32)

    v = exponential(T[:, None], np.array([1.0, 4.0])) @ [0.5, 0.5]
    v += 1e-3 * np.random.default_rng(0).standard_normal(80)
    fit, clean = (pmf.fit(model, T, v, (0.1, 20), log=True) for model in (noisy, exponential))
    assert fit.rss == pytest.approx(clean.rss, rel=1e-5)
    assert len(fit.measure.nodes) == len(clean.measure.nodes)
    assert fit.evaluations < 300
    assert fit.converged


def test_a_distribution_within_one_cell_of_the_scan_is_found():
    v = exponential(T[:, None], np.array([1.0, 4.0])) @ [0.5, 0.5]
    v += 1e-3 * np.random.default_rng(0).standard_normal(80)
    wide, close = (pmf.fit(exponential, T, v, (0, high)) for high in (1e6, 1e3))
    assert wide.rss == pytest.approx(close.rss, rel=1e-7)


@pytest.mark.parametrize("scale", [1.0, "fit"])
@pytest.mark.parametrize("fastest", [6, 10, 20, 50])
def test_a_model_that_spans_many_decades_reaches_the_optimum(fastest, scale):
    v = exponential(T[:, None], np.array([-0.4, 0.5])) @ [0.5, 0.5]
    v += 1e-3 * np.random.default_rng(0).standard_normal(80)
    wide, close = (pmf.fit(exponential, T, v, (-k, 2), scale=scale) for k in (fastest, 2))
    assert 0.9 * close.rss < wide.rss < close.rss * (1 + 1e-8)
    assert wide.measure.mean() == pytest.approx(0.05, abs=0.01)
    assert wide.converged
    assert wide.gap < 1e-6 * wide.objective


def sphere(q, radius):
    return ((np.sin(q * radius) - q * radius * np.cos(q * radius)) * 3 / q**3) ** 2


@pytest.mark.parametrize("scale", [1.0, "fit"])
@pytest.mark.parametrize("count", [None, 300])
def test_scattering_by_spheres_has_a_narrow_gap(count, scale):
    q = np.geomspace(0.01, 3, 100)
    v = sphere(q[:, None], np.array([1.0, 2.0])) @ [0.5, 0.5]
    v += 0.01 * np.random.default_rng(0).standard_normal(100)
    fit = pmf.fit(sphere, q, v, (0.3, 300), log=True, scale=scale, grid=count)
    assert fit.converged
    assert fit.gap < 1e-6 * fit.objective
    A = sphere(q[:, None], np.geomspace(0.3, 300, count or 3000))
    assert fit.rss - fit.gap <= pmf.solve(A, v, scale=scale).objective


def test_a_gap_that_rounding_holds_open_is_not_converged():
    """Faint columns take a huge scale, and the others can cancel beside a free baseline."""

    def blur(t, centre):
        return np.exp(-((t - centre) ** 2))

    t = np.geomspace(0.01, 10, 60)
    v = blur(t, 2) + 0.01 * np.random.default_rng(0).standard_normal(60)
    with pytest.warns(RuntimeWarning) as seen:
        fit = pmf.fit(blur, t, v, (-5, 20), scale="fit", baseline="fit")
    assert fit.gap == fit.objective
    assert not fit.converged
    assert "could not be proved optimal" in str(seen[-1].message)


def test_an_exact_fit_of_a_model_with_kinks_has_no_faint_atoms():
    def ramp(x, start):
        return np.maximum(x - start, 0)

    starts = [0.3123, 0.61, 0.8]
    fit = pmf.fit(ramp, X, ramp(X[:, None], starts).mean(axis=1), (0, 1))
    assert fit.measure.nodes == pytest.approx(starts)


@pytest.mark.parametrize("scale", [1.0, "fit"])
@pytest.mark.parametrize("count", [None, 200])
@pytest.mark.parametrize(
    "moments",
    [
        [(lambda k: k, 2.0, 2.0)],
        [(np.log, None, 0.55), (lambda k: k * k, 9.0, np.inf)],
        [(lambda k: k < 2, 0.0, 0.2)],
    ],
)
def test_known_moments_hold_at_the_least_cost(moments, count, scale):
    v = exponential(T[:, None], np.array([1.0, 4.0])) @ [0.5, 0.5]
    v += 0.03 * np.random.default_rng(0).standard_normal(80)
    options = {"log": True, "grid": count, "scale": scale, "sigma": 0.1}
    fit = pmf.fit(exponential, T, v, (0.1, 20), moments=moments, **options)
    low = [-np.inf if low is None else low for _, low, _ in moments]
    high = [high for _, _, high in moments]
    values = np.array([fit.measure.expect(g) for g, _, _ in moments])
    assert (values >= np.array(low) - 1e-8).all()
    assert (values <= np.array(high) + 1e-8).all()
    nodes = np.geomspace(0.1, 20, count or 1000)
    limits = LinearConstraint(np.array([g(nodes) for g, _, _ in moments], float), low, high)
    best = pmf.solve(exponential(T[:, None], nodes), v, scale=scale, constraints=limits).objective
    assert best * (1 - (1e-8 if count else 1e-3)) <= fit.rss <= best * (1 + 1e-8)
    assert fit.converged
    if not count:
        assert np.diff(np.log(fit.measure.nodes)).min(initial=1) > 1e-3


@pytest.mark.parametrize("most", [0.0, 0.2])
@pytest.mark.parametrize("seed", range(3))
def test_an_atom_reaches_the_jump_of_a_moment(seed, most):
    v = exponential(T[:, None], np.array([1.0, 4.0])) @ [0.5, 0.5]
    v += 1e-3 * np.random.default_rng(seed).standard_normal(80)
    edge = 1.1 + seed / 20
    options = {"log": True, "sigma": 0.1, "moments": [(lambda k: k < edge, 0, most)]}
    fit = pmf.fit(exponential, T, v, (0.1, 20), **options)
    exact = pmf.fit(exponential, T, v, nodes=np.append(fit.measure.nodes, edge), **options)
    assert fit.converged
    assert fit.rss < exact.rss * (1 + 1e-8)


def test_an_atom_follows_the_jump_of_a_moment_in_two_dimensions():
    model, t, bounds, _ = CASES["damped"]
    v = model(t, 0.5, 3.0) + 1e-3 * np.random.default_rng(0).standard_normal(80)
    moments = [(lambda k, w: w < 3.0123, 0, 0.2)]
    fit = pmf.fit(model, t, v, bounds, sigma=0.1, moments=moments)
    assert fit.converged
    assert fit.measure.nodes[fit.measure.weights.argmax(), 1] == pytest.approx(3.0123, rel=1e-11)


def power(t, p):
    return (t + 0.1) ** p


@pytest.mark.parametrize(
    ("model", "bounds", "truth"),
    [(exponential, (0, 10), 3.0), (lambda t, w: np.cos(w * t), (0, 12), 4.1)],
)
@pytest.mark.filterwarnings("ignore:the bounds decide")
def test_a_fitted_scale_reaches_faint_columns_but_not_rounding_error(model, bounds, truth):
    """At the low bound the model is a constant, which the baseline explains."""
    A = model(T[:, None], np.linspace(*bounds, 1500)[1:])
    for seed in range(10):
        v = model(T, truth) + 1e-3 * np.random.default_rng(seed).standard_normal(80)
        best = least_rss(A, v, terms=np.ones((80, 1)))
        fit, fixed = (
            pmf.fit(model, T, v, bounds, scale="fit", baseline="fit", grid=count)
            for count in (None, 1500)
        )
        assert fit.rss <= best * (1 + 1e-6)
        assert fixed.rss == pytest.approx(best, rel=1e-8)
        assert fixed.measure.weights[0] == 0


@pytest.mark.parametrize("seed", [78, 89, 90])
def test_a_fitted_scale_is_optimal_however_faint_the_column_that_helps(seed):
    def bell(t, centre):
        return np.exp(-((t - centre) ** 2))

    v = bell(T, 2) + 1e-3 * np.random.default_rng(seed).standard_normal(80)
    with pytest.warns(RuntimeWarning, match="the bounds decide"):
        fit = pmf.fit(bell, T, v, (-4, 12), scale="fit")
    A = bell(T[:, None], np.append(np.linspace(-4, 12, 500), fit.measure.nodes))
    assert fit.rss <= least_rss(A / A.max(axis=0), v) * (1 + 1e-8)


@pytest.mark.parametrize("seed", range(8))
def test_a_steep_model_within_a_moment_is_proved_optimal(seed):
    v = exponential(T[:, None], np.array([-0.4, 0.5])) @ [0.5, 0.5]
    v += 1e-3 * np.random.default_rng(seed).standard_normal(80)
    options = {"moments": [(lambda k: k, 0.05, 0.05)], "scale": ["fit", 1][seed % 2]}
    wide, close = (pmf.fit(exponential, T, v, (-k, 2), **options) for k in (8, 2))
    assert wide.converged
    assert wide.rss < close.rss * (1 + 1e-8)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("width", "factor"), [(0.06, 1.2), (2.0, 0.9)])
@pytest.mark.filterwarnings("ignore:no mixture fits", "ignore:the bounds decide")
def test_a_smooth_moment_is_optimal_also_if_it_is_narrower_than_the_scan(width, factor, seed):
    def wave(t, frequency):
        return 1 + np.cos(frequency * t) * np.exp(-t / 3)

    def bump(frequency):
        return np.exp(-(((frequency - centre) / width) ** 2))

    rng = np.random.default_rng(seed)
    centre = rng.uniform(1, 4)
    nodes = np.array([centre - 0.12, 4.75])
    v = wave(T[:, None], nodes) @ [0.2, 0.8] + 1e-5 * rng.standard_normal(80)
    limit = factor * bump(nodes) @ [0.2, 0.8]
    options = {"bounds": (0.1, 5), "moments": [(bump, limit, limit)]}
    fit, on_grid = (pmf.fit(wave, T, v, grid=grid, **options) for grid in (None, 10_001))
    assert fit.converged
    assert fit.objective <= on_grid.objective * (1 + 1e-8)


@pytest.mark.parametrize("seed", [0, 94, 236])
@pytest.mark.filterwarnings("ignore:the bounds decide")
def test_a_new_atom_appears_at_the_jump_of_a_moment(seed):
    v = power(T[:, None], np.array([-3.4, 2.0])) @ [0.86, 0.14]
    v += 0.01 * v.max() * np.random.default_rng(seed).standard_normal(80)
    options = {"scale": "fit", "moments": [(lambda p: p < -2.667, 0, 0.86)]}
    fit = pmf.fit(power, T, v, (-8, 8), **options)
    exact = pmf.fit(power, T, v, nodes=np.append(fit.measure.nodes, -2.667), **options)
    assert fit.rss < exact.rss * (1 + 1e-8)


def test_a_solver_that_leaves_traces_on_every_node_does_not_multiply_the_atoms(monkeypatch):
    solve = derivative_free.best_weights

    def blurred(*arguments):
        best = solve(*arguments)
        assert len(best.weights) < 1000
        return replace(best, weights=best.weights + 1e-16)

    v = exponential(T[:, None], np.array([1.0, 4.0])) @ [0.5, 0.5]
    options = {"log": True, "sigma": 0.1, "moments": [(lambda k: k < 2, 0, 0.2)]}
    usual = pmf.fit(exponential, T, v, (0.1, 20), **options)
    monkeypatch.setattr(derivative_free, "best_weights", blurred)
    assert pmf.fit(exponential, T, v, (0.1, 20), **options).rss == pytest.approx(usual.rss)


@pytest.mark.parametrize("error", [1e-11, 1e-8])
@pytest.mark.filterwarnings("ignore:the bounds decide")
def test_a_fitted_scale_does_not_magnify_an_integrators_error(error):
    def integrated(t, rate):
        return np.exp(-rate * t) + error * np.sin(1e3 * rate * t * t)

    t = T + 0.05
    v = exponential(t[:, None], np.array([1.0, 4.0])) @ [0.4, 0.6]
    v += 1e-3 * np.random.default_rng(0).standard_normal(80)
    fit, clean = (
        pmf.fit(model, t, v, (0.1, 1000), log=True, scale="fit")
        for model in (integrated, exponential)
    )
    assert fit.rss == pytest.approx(clean.rss, rel=0.01)


@pytest.mark.parametrize("scale", ["fit", 1.0])
def test_a_long_curve_in_two_parameters_is_optimal_on_its_compressed_scan(scale):
    def wave(t, rate, frequency):
        return np.exp(-rate * t) * np.cos(frequency * t)

    t, rng = np.linspace(0, 5, 400), np.random.default_rng(0)
    v = wave(t[:, None], np.array([0.5, 1.2]), np.array([3.0, 7.0])) @ [0.4, 0.6]
    v += 1e-4 * rng.standard_normal(len(t))
    fit = pmf.fit(wave, t, v, [(0.1, 2), (1, 10)], scale=scale)
    around = (fit.measure.nodes + 1e-3 * rng.standard_normal((50, 1, 2))).reshape(-1, 2)
    nodes = np.vstack([around, rng.uniform([0.1, 1], [2, 10], (2000, 2))]).clip([0.1, 1], [2, 10])
    assert fit.converged
    assert fit.rss <= pmf.fit(wave, t, v, nodes=nodes, scale=scale).rss * (1 + 1e-8)
