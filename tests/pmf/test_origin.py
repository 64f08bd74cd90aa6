"""The origin of time."""

import numpy as np
import pytest

from fastest import pmf
from fastest.pmf.models import decay, recovery, separable

T = np.arange(0, 40, 0.1)
V = np.where(T < 3, 0.01 * T, decay(T[:, None] - 3, np.array([2, 4.5])) @ [0.4, 0.6])


@pytest.mark.parametrize("t0", [3, "peak"])
def test_the_model_counts_from_it_and_earlier_data_are_left_out(t0):
    fit = pmf.fit(decay, T, V, t0=t0)
    assert fit.measure.nodes == pytest.approx([2, 4.5], rel=1e-5)
    assert (fit.t0, fit.scale, fit.n) == pytest.approx((3, 1, 370))
    assert fit.predict([2.0, 3.0]) == pytest.approx([np.nan, 1], nan_ok=True)
    assert (fit.t == T).all()
    fits = pmf.fit_many(decay, T, [V, 2 * V], t0=t0)
    assert fits.scale == pytest.approx([1, 2])


@pytest.mark.parametrize("bounds", [None, (0.5, 20)])
@pytest.mark.parametrize("call", [pmf.fit, lambda *a: pmf.fit_many(*a[:2], [a[2]] * 2, a[3])])
def test_a_late_start_is_asked_about_if_it_decides_the_result(call, bounds):
    with pytest.raises(ValueError, match=r"begin at t = 3\.5, far from 0.*`t0=0`"):
        call(decay, T[35:], V[35:], bounds)
    with pytest.raises(ValueError, match="begin at t = 1990"):
        call(decay, 1990 + np.arange(30), np.exp(-np.arange(30) / 6), bounds)


def test_it_is_not_asked_about_otherwise():
    assert pmf.fit(decay, T[35:], np.exp(-T[35:] / 9)).measure.mean() == pytest.approx(9)
    tail = pmf.fit(decay, T[35:], V[35:], (0.5, 20), t0=3)
    assert np.exp(tail.measure.expect(np.log)) == pytest.approx(3.2534, abs=1e-3)


def test_bad_origins_are_refused():
    with pytest.raises(ValueError, match="before the last time"):
        pmf.fit(decay, T, V, t0=40)
    with pytest.raises(ValueError, match="one of 'peak'"):
        pmf.fit(decay, T, V, t0="start")
    with pytest.raises(ValueError, match="one regressor"):
        pmf.fit(separable(recovery, decay), (T[1:4], T[1:5]), np.ones((3, 4)), t0=0)


def test_times_before_zero_are_asked_about():
    with pytest.raises(ValueError, match=r"begin at t = -3, before 0.*`t0=0`"):
        pmf.fit(decay, T - 3, V)
    assert pmf.fit(decay, T - 3, V, t0=0).measure.nodes == pytest.approx([2, 4.5], rel=1e-5)
    jittered = pmf.fit(decay, T - 0.001, np.exp(-T / 9), (0.5, 20))
    assert jittered.measure.mean() == pytest.approx(9)


def test_a_global_fit_names_the_late_set():
    sets = [pmf.Data(decay, start + np.arange(30), np.exp(-np.arange(30) / 6)) for start in (0, 99)]
    with pytest.raises(ValueError, match="in data set 1, the data begin at t = 99"):
        pmf.fit_global(sets)
