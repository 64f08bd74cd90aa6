import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import CubicHermiteSpline, CubicSpline
from scipy.special import log_ndtr

import fastest
from fastest import pmf
from fastest.pmf import models
from tests.naive import models as naive

ECHOES = 0.01 * np.arange(1, 49)
CHANNELS = 0.025 * np.arange(400)
PULSE = np.exp(-0.5 * ((CHANNELS - 2) / 0.08) ** 2)
LIFETIMES = np.geomspace(1e-3, 1e3, 19)
TRAIN, PHOTONS = models.cpmg(1.0), models.reconvolution(CHANNELS, 500 * PULSE)


@pytest.mark.parametrize("t1", [0.02, 1.0, 1e9])
@pytest.mark.parametrize("angle", [5, 50, 90, 133.3, 179.9, 180, 200])
def test_cpmg_follows_blochs_equations(t1, angle):
    expected = [naive.cpmg(48, 0.01, t1, t2, angle) for t2 in LIFETIMES]
    assert_allclose(
        models.cpmg(t1)(ECHOES[:, None], LIFETIMES, angle=angle).T, expected, atol=1e-13
    )


@pytest.mark.parametrize("angle", [60, 179, 180])
@pytest.mark.parametrize("t2", [0.003, 1.0, 1e3])
def test_a_long_train_gathers_no_error(angle, t2):
    values = models.cpmg(1e3)(1e-4 * np.arange(1, 1501), t2, angle=angle)
    assert_allclose(values, naive.cpmg(1500, 1e-4, 1e3, t2, angle), atol=1e-10)


def test_a_faint_train_is_not_rounding_error():
    assert TRAIN(0.01, 1e-4, angle=90) == pytest.approx(np.exp(-100) / 8**0.5, rel=1e-12, abs=0)
    assert TRAIN(ECHOES, 1e-4, angle=90).max() < np.exp(-100)


def test_echoes_may_be_left_out_unordered_or_rounded():
    whole = TRAIN(ECHOES, 0.1, angle=120)
    for some in ([30, 4, 3, 3, 47], slice(2, None), [0], [0, 20]):
        assert_allclose(TRAIN(ECHOES[some], 0.1, angle=120), whole[some], rtol=1e-12)
    assert_allclose(models.cpmg(1, spacing=0.01)(ECHOES[1::2], 0.1, angle=120), whole[1::2])
    t = 2.1337e-4 * np.arange(1, 20_001)
    assert_allclose(TRAIN(t.round(5), 0.5), np.exp(-t / 0.5), rtol=1e-4)


@pytest.mark.parametrize("shift", [0, 0.1075, -0.31])
def test_reconvolution_of_a_normal_response_has_its_closed_form(shift):
    t = np.r_[CHANNELS[50:], -5, 1.987, 2.0101, 12.3][:, None]
    z, ratio = (t + (CHANNELS[1] - CHANNELS[0]) / 2 - 2 - shift) / 0.08, 0.08 / LIFETIMES
    expected = np.exp(ratio * (ratio / 2 - z) + log_ndtr(z - ratio))
    errors = np.abs(PHOTONS(t, LIFETIMES, shift=shift) - expected)
    assert (errors < 1e-4 * expected.max(axis=0)).all()


@pytest.mark.parametrize("tau", [0.01, 0.6, 1.0, 1.7, 1e6])
def test_reconvolution_is_exact_for_its_spline(tau):
    counts = np.r_[np.zeros(2), 50 + np.random.default_rng(0).poisson(50, 12), np.zeros(2)]
    knots = np.arange(16.0)
    slopes = CubicSpline(knots, counts)(knots, 1) * (counts > 0)
    spline = CubicHermiteSpline(knots, counts / counts.sum(), slopes / counts.sum())
    t = np.array([0, 3, 3.4, 9, 8, 15, 20])
    expected = [naive.reconvolution(spline, knots, time + 0.5 - 0.3, tau) for time in t]
    assert_allclose(models.reconvolution(knots, counts)(t, tau, shift=0.3), expected, atol=1e-13)


def test_reconvolution_of_sparse_counts_is_positive_and_smooth_in_the_shift():
    model = models.reconvolution(CHANNELS, np.random.default_rng(0).poisson(0.2 + 20 * PULSE))
    shifts = np.linspace(-0.03, 0.03, 601)
    values = np.array([model(CHANNELS[:, None], [0.002, 1], shift=shift) for shift in shifts])
    assert values.min() > -1e-17
    first, second = (np.abs(np.diff(values, n, axis=0)).max(axis=(0, 1)) for n in (1, 2))
    assert (second < 0.05 * first).all()  # A kink would make them equal.


def test_channels_may_be_any_subset_or_rounded():
    some = [399, 80, 81, 80, 0]
    assert_array_equal(
        PHOTONS(CHANNELS[some], 1, shift=0.01), PHOTONS(CHANNELS, 1, shift=0.01)[some]
    )
    t = 0.02743484 * np.arange(400)
    exact, rounded = (models.reconvolution(x, PULSE)(x, 1, shift=0.1) for x in (t, t.round(3)))
    assert_allclose(rounded, exact, atol=1e-4)


def test_reconvolution_has_the_shift_of_a_sum_over_channels():
    summed = np.convolve(PULSE / PULSE.sum(), np.exp(-CHANNELS / 3))[: len(CHANNELS)]
    assert_allclose(PHOTONS(CHANNELS, 3), summed, atol=5e-3)


@pytest.mark.parametrize(
    ("model", "t", "value", "nodes"),
    [
        (TRAIN, ECHOES, {"angle": 140}, [0.02, 0.08]),
        (PHOTONS, CHANNELS[60:], {"shift": 0.11}, [0.5, 3.0]),
    ],
)
class TestBoth:
    def test_it_is_saved_by_its_arguments(self, model, t, value, nodes, tmp_path):
        model.save(tmp_path / "model.npz")
        for copy in (fastest.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
            assert_array_equal(copy(t, nodes[0], **value), model(t, nodes[0], **value))
            assert (repr(copy), copy.nuisance) == (repr(model), model.nuisance)

    def test_a_node_gives_the_same_bits_in_any_company(self, model, t, value, nodes):
        together = model(t[:, None], LIFETIMES, **value)
        assert_array_equal(model(t, LIFETIMES[17], **value), together[:, 17], strict=True)

    def test_its_defaults_hold_the_truth(self, model, t, value, nodes):
        ((name, (low, high)),) = model.nuisance.items()
        assert low < value[name] < high
        v = model(t[:, None], nodes, **value) @ [3, 7]
        fit = pmf.fit(partial(model, **value), t, v, model.visible(t), log=True, scale="fit")
        assert_allclose([fit.scale, fit.measure.mean()], [10, np.dot(nodes, [0.3, 0.7])], 1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: models.cpmg(0), "t1 must be positive"),
        (lambda: TRAIN(ECHOES - 0.01, 1), "t must be positive"),
        (lambda: TRAIN(ECHOES + 0.003, 1), "t must be among TE, 2 TE"),
        (lambda: TRAIN(np.geomspace(0.01, 1, 30), 1), "t must be among TE, 2 TE"),
        (lambda: TRAIN([1e-9, 1], 1), "t must be among TE, 2 TE"),
        (lambda: TRAIN(ECHOES, 0), "t2 must be positive"),
        (lambda: TRAIN(ECHOES, 1, angle=np.nan), "angle must be finite"),
        (lambda: models.reconvolution(CHANNELS, PULSE[1:]), "response must have the shape of t"),
        (lambda: models.reconvolution(CHANNELS**2, PULSE), "t must be rising in even steps"),
        (lambda: models.reconvolution(-CHANNELS, PULSE), "t must be rising in even steps"),
        (lambda: models.reconvolution(CHANNELS, 0 * PULSE), "positive sum"),
        (lambda: PHOTONS(CHANNELS, -1), "tau must be positive"),
        (lambda: PHOTONS.visible(CHANNELS[:50]), "must reach past the response's peak"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
