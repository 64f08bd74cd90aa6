import math
import pickle

import numpy as np
import pytest

from fastest import spde

K = np.arange(1, 21)
PARABOLA = 4 * math.sqrt(2 / math.pi) / K**3


def test_heat_has_the_papers_information():
    assert spde.heat(20).information() == 722_666
    expected = 3 / 4 * np.sum(K ** (4 - 2 * 0.999))
    assert spde.heat(20, alpha=0.999, sigma=2).information(T=3) == pytest.approx(expected)
    np.testing.assert_allclose(spde.heat(20).u0, PARABOLA)


def test_the_parabolas_even_modes_are_zero_and_carry_no_information():
    model = spde.heat(20, u0=lambda x: x * (np.pi - x))
    np.testing.assert_allclose(model.u0, PARABOLA * (K % 2), rtol=1e-11)
    assert model.information() == 317_338
    paths = spde.simulate(model, 1, dt=1e-3, rng=0)
    assert not paths.u[1::2].any()
    for method in ("exact", "ito"):
        assert spde.estimate(spde.heat(20), paths, method=method).information == 317_338
        assert spde.study(model, 1, replicates=1, method=method).information == 317_338


@pytest.mark.parametrize(
    ("function", "count", "coefficients"),
    [
        (lambda x: math.sin(3 * x), 20, lambda k: (k == 3) * np.pi / 2),
        (lambda x: 1.0, 5000, lambda k: k % 2 * 2 / k),
        (lambda x: x if x < np.pi / 2 else np.pi - x, 20, lambda k: k % 2 * (2 - k % 4) * 2 / k**2),
        (lambda x: 1e-30 * x, 20, lambda k: 1e-30 * np.pi * (-1) ** (k + 1) / k),
    ],
)
def test_functions_are_projected(function, count, coefficients):
    expected = math.sqrt(2 / math.pi) * coefficients(np.arange(1, count + 1))
    np.testing.assert_allclose(spde.heat(count, u0=function).u0, expected, rtol=1e-10)


def test_coefficients_broadcast_and_are_copied():
    mu = np.array([1.0, 2.0])
    model = spde.Model(mu, q=2, sigma=[1, 3])
    mu[0] = 9
    assert model.information() == pytest.approx(1 / 4 + 4 / 36)
    assert repr(pickle.loads(pickle.dumps(model))) == (
        "Model(2 modes, mu=[1 2], q=[2 6], sigma=1.0, nu=[0 0], u0=[1 1])"
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: spde.Model([1, 2], q=[1, 2, 3]), r"mu has shape \(2,\), q has shape \(3,\)"),
        (lambda: spde.Model([]), "one for each mode"),
        (lambda: spde.Model(1, nu=[[1, 2]]), "one for each mode"),
        (lambda: spde.Model([1, np.nan]), r"mu\[1\] is nan"),
        (lambda: spde.Model([1, 2], q=[1, 0]), r"q must be positive, but q\[1\]"),
        (lambda: spde.Model(1, sigma=-1), "sigma must be positive"),
        (lambda: spde.Model(1e200), "mu must be within"),
        (lambda: spde.heat(1, u0=[1, 2, 3]), "one for each of 1 modes, not 3"),
        (lambda: spde.heat(0), "modes must be at least 1"),
        (lambda: spde.heat(10**12), "GB of memory"),
        (lambda: spde.heat(3, u0=lambda x: x[:2]), "shape of x"),
        (lambda: spde.heat(3, u0=lambda x: x * np.nan), "finite"),
        (lambda: spde.heat(3, sigma=None).information(), "sigma=None"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
