"""Strict bounds, against a plain version and closed forms."""

import numpy as np
import pytest

from fastest import pmf
from fastest.pmf._confidence.axes import product
from fastest.pmf._confidence.methods import _evidence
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
    evidence = _evidence(fit)
    centres, radii, (rank,) = evidence.balls(level)
    columns = evidence.space.evaluated(nodes, rank)
    values = np.asarray(g(*nodes.T), float)
    return naive.interval(columns, values, centres[0, :rank], radii[0], fit._setup.scale is None)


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
