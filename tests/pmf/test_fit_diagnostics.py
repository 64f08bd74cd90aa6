"""What a fit says about itself: its noise, its adequacy, its unseen mass and its peaks."""

from itertools import permutations, product

import numpy as np
import pytest

from fastest import pmf
from fastest.pmf._diagnostics import diagnosis, faint, walks
from fastest.pmf.models import decay

T = np.linspace(0, 10, 80)
WHITE = np.random.default_rng(0).standard_normal((20, len(T)))
MEAN = 0.4 * np.exp(-2 * T) + 0.6 * np.exp(-T / 3)
V = MEAN + 1e-3 * WHITE[0]


def rates(t, rate):
    return np.exp(-rate * t)


def test_sigma_is_right_when_many_atoms_lie_on_a_face():
    def line(t, centre, width):
        return np.exp(-0.5 * ((t - centre) / width) ** 2) / width

    curves = line(T, 3, 0.4) + line(T, 7, 1) + 1e-3 * WHITE[:8]
    fits = pmf.fit_many(line, T, curves, [(0, 10), (0.2, 3)], log=(False, True), scale="fit")
    assert np.median(fits.sigma) == pytest.approx(1e-3, rel=0.15)


@pytest.mark.parametrize("size", [0.5, 0.9])
def test_a_wrong_scale_that_shows_in_one_point_is_inadequate(size):
    with pytest.warns(RuntimeWarning, match="one point, v\\[0\\].* the scale"):
        assert not pmf.fit(rates, T, size * V, (0.1, 100), log=True).adequate
    assert pmf.fit(rates, T, size * V, (0.1, 10), log=True, scale="fit").adequate


def test_the_order_of_replicates_does_not_matter():
    t = np.repeat(np.linspace(0, 10, 8), 30)
    v = np.exp(-t / 2) + 0.01 * WHITE[:3].ravel()
    fit, order = pmf.fit(decay, t, v), np.lexsort([v, t])
    shuffled = pmf.fit(decay, t[order], v[order])
    assert shuffled._outcome.estimates.misfit == pytest.approx(fit._outcome.estimates.misfit)
    assert fit.adequate


def test_steps_between_replicates_are_the_mean_over_all_their_orders():
    t, residuals = np.array([0.0, 0, 0, 1, 2, 2]), WHITE[:2, :6]
    orders = [[*a, 3, *b] for a, b in product(permutations([0, 1, 2]), permutations([4, 5]))]
    steps = np.mean(np.diff(residuals[:, orders]) ** 2)
    flat, ways = (
        residuals.reshape(1, -1),
        walks(decay.coordinates(t, (2, 6)), np.ones((2, 6), bool)),
    )
    found = diagnosis(flat, flat, ways, None, np.zeros(1)).misfit
    assert found == pytest.approx(np.sqrt(np.mean(residuals**2) / (steps / 2)))


@pytest.mark.parametrize("grid", [None, 100])
def test_a_scale_that_noise_has_inflated_is_reported(grid):
    t, options = T + 0.1, {"log": True, "scale": "fit", "grid": grid}
    curves = np.exp(-t) + 1e-3 * WHITE
    with pytest.warns(RuntimeWarning, match="of 20 curves, the bounds decide the result for"):
        fits = pmf.fit_many(rates, t, curves, (0.1, 300), **options)
    assert [bool(fit.notes) for fit in fits] == list(fits.scale > 1.1)
    with pytest.warns(RuntimeWarning, match="where the model all but vanishes"):
        pmf.fit(rates, t, curves[fits.scale.argmax()], (0.1, 300), **options)
    assert pmf.fit_many(rates, t, curves, (0.1, 10), **options).scale == pytest.approx(1, abs=0.02)


def test_faint_mass_with_a_plain_signal_is_not_reported():
    def weighted(t, rate):
        return rates(t, rate) / rate**3

    v = 0.5 * weighted(T, 0.3) + 0.5 * weighted(T, 2) + 1e-4 * WHITE[0]
    fit = pmf.fit(weighted, T, v, (0.1, 3), log=True, scale="fit")
    assert fit.measure.cdf(1.0) == pytest.approx(0.5, abs=0.05)
    assert not fit.notes


@pytest.mark.parametrize(
    "nodes",
    [
        [1 / 3, 2],
        [0.1, 1 / 3, 2, 20],
        [*np.linspace(0.3, 1 / 3, 5), *np.linspace(2, 2.1, 5)],
        np.geomspace(0.1, 10, 40),
    ],
)
def test_listed_nodes_make_one_peak_only_where_they_are_a_grid(nodes):
    peaks = pmf.fit(rates, T, MEAN, nodes=nodes, sigma=1e-2).peaks()
    assert peaks.nodes[peaks.weights > 0.01] == pytest.approx([1 / 3, 2], rel=0.03)


def test_a_faint_hill_joins_a_lower_one():
    x = np.linspace(0, 1, 101)
    masses = np.exp(-0.5 * ((x - 0.4) / 0.1) ** 2) + 0.2 * np.exp(-0.5 * ((x - 0.8) / 0.07) ** 2)
    masses[-2] += 0.23
    fit = pmf.fit(
        lambda t, a: np.isclose(t, a) * 1.0, x, masses, (0, 1), grid=101, scale="fit", smoothing=0
    )
    assert fit.peaks().nodes == pytest.approx([0.4, 0.8], abs=0.03)


@pytest.mark.parametrize("name", ["scale", "baseline"])
def test_true_is_not_taken_for_the_number_one(name):
    with pytest.raises(ValueError, match=f"{name} must be a number.*'fit'.* not True"):
        pmf.fit(decay, T, V, **{name: True})


def test_a_bad_covariance_stops_a_batch_at_once():
    with pytest.raises(ValueError, match="noise must be a positive definite"):
        pmf.fit_many(decay, T, [V, V], noise=-np.eye(len(T)))


def test_a_trace_of_one_huge_column_does_not_hide_unseen_mass():
    columns, amplitudes = np.array([[1e-9, 0], [1, 1], [0, 1e20]]), np.array([1e6, 1, 1e-23])
    assert faint(columns, amplitudes, np.array([3]), np.array([1e-3])).tolist() == [1, 0, 0]
