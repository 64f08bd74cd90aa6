import dataclasses
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastest import pmf

LINE = pmf.Measure([4.0, 1.0, 2.0, 1.0, 9.0], [0.25, 0.125, 0.5, 0.125, 0.0])
PLANE = pmf.Measure([[1.0, 10.0], [2.0, 30.0], [1.0, 20.0]], [0.5, 0.3, 0.2])


def test_moments_of_one_parameter_are_numbers():
    assert (LINE.mean(), LINE.var()) == (2.25, 1.1875)
    assert_allclose(LINE.cov(), [[1.1875]], strict=True)


def test_moments_of_several_parameters_match_numpy():
    cov = np.cov(PLANE.nodes.T, aweights=PLANE.weights, ddof=0)
    assert_allclose(PLANE.mean(), [1.3, 18.0])
    assert_allclose(PLANE.cov(), cov)
    assert_allclose(PLANE.var(), cov.diagonal())


def test_variance_survives_a_large_offset():
    assert pmf.Measure([1e12, 1e12 + 2]).var() == 1


@pytest.mark.parametrize("unit", [1e-320, 1, 5e307])
def test_weights_are_normalised(unit):
    assert_allclose(pmf.Measure([0, 1], [unit, 3 * unit]).weights, [0.25, 0.75])


def test_expect_takes_numbers_arrays_and_indicators():
    assert LINE.expect(lambda x: 3) == 3
    assert LINE.expect(lambda x: x < 3) == 0.75
    assert LINE.expect(lambda x: 1j * x) == 2.25j
    assert_allclose(LINE.expect(lambda x: x ** np.arange(3)[:, None]), [1, 2.25, 6.25])
    assert PLANE.expect(lambda a, b: a * b) == pytest.approx(27)


def test_expect_skips_nodes_without_mass():
    assert pmf.Measure([0, np.e], [0, 1]).expect(np.log) == 1


def test_a_unary_ufunc_acts_on_every_parameter():
    assert_array_equal(PLANE.map(np.log).nodes, np.log(PLANE.nodes))
    assert_allclose(PLANE.expect(np.log), PLANE.weights @ np.log(PLANE.nodes))


def test_map_may_change_the_dimension():
    assert_array_equal(PLANE.map(np.multiply).nodes, [10, 60, 20])
    assert_array_equal(PLANE.map(lambda a, b: (b, a)).nodes, PLANE.nodes[:, ::-1])
    assert_array_equal(LINE.map(lambda x: (x, 0)).nodes[0], [4, 0])


def test_marginal_sorts_and_merges():
    assert_array_equal(PLANE.marginal(0).nodes, [1, 2])
    assert_allclose(PLANE.marginal(0).weights, [0.7, 0.3])
    assert_allclose(PLANE.marginal(-1).weights, [0.5, 0.2, 0.3])


def test_cdf_is_continuous_from_the_right():
    x = [-np.inf, 0.99, 1, 2, 3, 4, np.inf, np.nan]
    assert_array_equal(LINE.cdf(x), [0, 0, 0.25, 0.75, 0.75, 1, 1, np.nan])
    assert isinstance(LINE.cdf(2), float)


def test_ppf_gives_only_nodes_with_mass():
    assert_array_equal(LINE.ppf([0, 0.25, 0.26, 0.75, 0.76, 1]), [1, 1, 2, 2, 4, 4])
    assert pmf.Measure([0, 1], [1, 1e-30]).ppf(1) == 1


@pytest.mark.parametrize("count", [3, 10, 49, 100_000])
def test_ppf_of_equal_weights_is_not_thrown_by_rounding(count):
    nodes = np.arange(1, count + 1)
    assert_array_equal(pmf.Measure(nodes).ppf(nodes / count), nodes)


def test_samples_follow_the_weights_and_the_seed():
    draws = PLANE.sample(40_000, rng=0)
    assert_allclose([np.mean(draws[:, 1] == b) for b in (10, 30, 20)], PLANE.weights, atol=0.01)
    assert_array_equal(draws, PLANE.sample(4e4, rng=0))
    assert LINE.sample((2, 3), rng=0).shape == (2, 3)


def test_a_measure_never_changes():
    nodes, weights = np.array([1.0, 2.0]), np.array([0.5, 0.5])
    measure = pmf.Measure(nodes, weights)
    nodes[0] = weights[0] = 7
    measure.map(lambda x: np.negative(x, out=x))
    assert measure.mean() == 1.5
    with pytest.raises(dataclasses.FrozenInstanceError):
        measure.nodes = nodes
    with pytest.raises(ValueError, match="read-only"):
        pickle.loads(pickle.dumps(measure)).weights[0] = 1


def test_repr_is_one_short_line():
    assert repr(pmf.Measure([1, 2])) == "Measure(nodes=[1., 2.], weights=[0.5, 0.5])"
    assert len(repr(pmf.Measure(np.ones((1000, 2))))) < 200


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pmf.Measure([], []), "nodes must have shape"),
        (lambda: pmf.Measure([1, np.nan]), "nodes must be finite"),
        (lambda: pmf.Measure([1, 2], [1]), "one per node"),
        (lambda: pmf.Measure([1, 2], [1.5, -0.5]), "non-negative"),
        (lambda: pmf.Measure([1, 2], [0, 0]), "all be zero"),
        (lambda: LINE.ppf(50), "q must be between 0 and 1"),
        (lambda: LINE.expect(lambda x: x[:2]), "last axis"),
        (lambda: LINE.map(lambda x: x * np.inf), "result of f must be finite"),
        (lambda: LINE.sample(10**15), "memory"),
        (lambda: PLANE.cdf(1), "marginal"),
        (lambda: PLANE.marginal(2), "axis must be below 2"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("count", [1, 2, 3, 64, 1000])
def test_many_points_at_once_agree_with_numpy(count):
    rng = np.random.default_rng(count)
    nodes, weights = rng.integers(0, 50, count), rng.random(count) * (np.arange(count) % 3 != 1)
    measure, x, q = pmf.Measure(nodes, weights), rng.integers(-2, 52, (50, 41)), rng.random(2001)
    np.testing.assert_allclose(measure.cdf(x), (nodes <= x[..., None]) @ measure.weights)
    quantiles = np.quantile(nodes, q, weights=weights, method="inverted_cdf")
    np.testing.assert_array_equal(measure.ppf(q), quantiles)
    draws = np.random.default_rng(0).choice(nodes, (3, 700), p=measure.weights)
    np.testing.assert_array_equal(measure.sample((3, 700), rng=0), draws)


def test_a_map_need_be_finite_only_where_there_is_mass():
    image = pmf.Measure([[0, 1], [1, 1], [np.e, 1], [5, 1]], [0, 1, 3, 0]).map(np.log)
    np.testing.assert_allclose(image.nodes[:, 0], [0, 1, np.log(5)])
    np.testing.assert_allclose(image.weights, [0.25, 0.75, 0])
    with pytest.raises(ValueError, match=r"result of f\[0\] is -inf"):
        pmf.Measure([0, 1]).map(np.log)
