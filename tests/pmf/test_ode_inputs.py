"""Brief inputs, doses, break points and nuisance parameters of `models.ode`."""

import inspect
import math
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastest import pmf
from fastest.pmf import models
from tests.pmf.test_ode import compiled_or_not, decay, machine_code

RATES = np.array([0.01, 0.1, 0.3])
stiff_or_not = pytest.mark.parametrize("stiffness", [0, 1e7])


def infused(t, rate, starts, amount, duration):
    """The level in one compartment after even infusions."""
    since = np.maximum(np.subtract.outer(t, np.atleast_1d(starts)), 0)
    during = np.minimum(since, duration)
    levels = -np.expm1(-rate * during) * np.exp(-rate * (since - during))
    return amount / duration / rate * levels.sum(axis=-1)


@compiled_or_not
@stiff_or_not
def test_five_minutes_a_week_are_found(wrap, stiffness):
    def rhs(t, y, k):
        return (120 if t % 168 < 5 / 60 else 0) - 0.01 * y[0], k * (y[0] - y[1] + 1)

    t = 168 * np.arange(12) + 24.0
    expected = infused(t, 0.01, t - 24, 10, 5 / 60)
    assert_allclose(models.ode(wrap(rhs), [0, 0])(t, stiffness), expected, rtol=1e-7)


@stiff_or_not
@pytest.mark.parametrize("t0", [0, -7e4])
def test_an_input_of_1e_5_of_the_span_is_found_anywhere(stiffness, t0):
    def rhs(t, y, start, k):
        return 1e3 * (start <= t < start + 1e-3) - 0.01 * y[0], k * (y[0] - y[1] + 1)

    starts = t0 + np.random.default_rng(0).uniform(0, 99.9, 50)
    values = models.ode(rhs, [0, 0], t0=t0)(t0 + 100, starts, stiffness)
    assert_allclose(values, [infused(t0 + 100, 0.01, s, 1, 1e-3) for s in starts], rtol=1e-6)


@pytest.mark.parametrize(
    "rhs",
    [
        lambda t, y, k: (1e3 * (37.3 < t < 37.301) * (y[1] > 50), 0),
        lambda t, y, k: (1e3 * (37.3 < t < 37.301) * (y[1] > 50) + (t > 100), 0),
        lambda t, y, k: (1e2 * (37.3 < t < 37.301) * math.sqrt(y[1] - 900), 0),
        lambda t, y, k: (1e3 * (37.3 < t < 37.301) * (k < 0), 0),
        lambda t, y, k: (1e3 * (37.3 < t < 37.3 - k / 4000), 0),
        lambda t, y, k: (1e3 * (37.3 < t < 37.301), 1e9 * math.sin(t) ** 2),
        lambda t, y, k: (1e3 * math.exp(-math.pi * (1e3 * (t - 37.3)) ** 2), 0),
        lambda t, y, k: (2e3 * max(0, 1 - 2e3 * abs(t - 37.3 - k)), 0),
    ],
    ids=["gate", "gate and step", "domain", "sign", "length", "beside", "bell", "tent"],
)
def test_a_brief_input_may_take_many_forms(rhs):
    assert models.ode(rhs, [0, 1000])(100, -4) == pytest.approx(1, rel=1e-6)


@compiled_or_not
@stiff_or_not
def test_an_input_that_a_state_times_is_found_if_it_lasts_1_percent(wrap, stiffness):
    def rhs(_, y, start, k):
        return 10.0 * (start < y[1] < start + 0.48) - 0.1 * y[0], 1.0, k * (y[0] - y[2] + 1)

    starts = np.linspace(30, 33, 12)
    values = models.ode(wrap(rhs), [0, 0, 0])(48, starts, stiffness)
    assert_allclose(values, [infused(48, 0.1, s, 4.8, 0.48) for s in starts], rtol=1e-5)


def test_a_search_in_python_is_repeated_only_if_something_changed():
    class Ward:
        rate = property(lambda self: 1e3)

        def rhs(self, t, y, k):
            next(calls)
            return self.rate * any(start < t < start + 1e-3 for start in self.starts)

    class Counter:
        """Its count is no part of its content."""

        __reduce__ = partial(tuple, (tuple, ()))
        count = 0

        def __next__(self):
            self.count += 1
            return self.count

    ward, calls = Ward(), Counter()
    ward.starts = [5.0]
    model = models.ode(ward.rhs, 0)
    assert model(100, 1) == pytest.approx(1)
    calls.count = 0
    assert model(100, 1.5) == pytest.approx(1)
    assert calls.count < 1000
    ward.starts.append(61.7)
    assert model(100, 1) == pytest.approx(2)


def test_a_lasting_input_is_not_searched_for_at_each_node():
    calls, lags = [], np.linspace(1, 9, 20)
    model = models.ode(lambda t, y, lag: calls.append(1) or 1.0 * (t > lag), 0)
    assert_allclose(model(10, lags), 10 - lags, rtol=1e-7)
    assert len(calls) < 500_000


def test_a_long_pulse_that_moves_is_searched_for_coarsely():
    calls, lags = [], np.linspace(1, 8, 20)
    model = models.ode(lambda t, y, lag: calls.append(1) or 1.0 * (lag < t < lag + 1), 0)
    assert_allclose(model(10, lags), 1, rtol=1e-7)
    assert len(calls) < 700_000  # 100,000 for each of four trials, and a tenth for each node


@pytest.mark.parametrize("span", [1, 200, 1e4])
def test_a_brief_pulse_is_found_beside_a_long_one_that_moves(span):
    def rhs(t, y, lag, width):
        return (lag < t < lag + span / 10) + (0.7123 * span < t < 0.7123 * span + width) / width

    lags, widths = span * np.linspace(0.1, 0.5, 9), span * np.geomspace(0.1, 1.1e-5, 9)
    assert_allclose(models.ode(rhs, 0)(span, lags, widths), span / 10 + 1, rtol=1e-7)


def test_doses_may_be_a_table():
    table = pytest.importorskip("pandas").DataFrame({"time": [0, 5], "amount": [1.0, 2.0]})
    assert_allclose(models.ode(decay, 0, doses=table)([0, 5, 6], 0), [1, 1, 3])


@compiled_or_not
@stiff_or_not
def test_doses_are_exact(wrap, stiffness):
    def rhs(t, y, rate, k):
        return k * (y[1] - y[0] + 1), -rate * y[1]

    doses = [(24, 2, 1), (0, 1, 1), (24, 3, 1), (20, 7, 1, 10), (25, 5, 1, 1e-3), (99, 1e9, 1)]
    t = np.array([0, 12, 24, 24.001, 26, 48])
    values = models.ode(wrap(rhs), [0, 0], 1, doses=doses)(t[:, None], RATES, stiffness)
    for found, rate in zip(values.T, RATES, strict=True):
        boluses = np.exp(-rate * t) + 5 * np.exp(-rate * (t - 24)) * (t > 24)
        infusions = infused(t, rate, 20, 7, 10) + infused(t, rate, 25, 5, 1e-3)
        assert_allclose(found, boluses + infusions, rtol=1e-8)


@pytest.mark.parametrize("amount", [1e-12, 1e12])
def test_a_dose_may_enter_a_stiff_state_in_any_unit(amount):
    def rhs(t, y, k):
        return -k * y[0], k * y[0] - 0.01 * y[1]

    model = models.ode(rhs, [0, 0], 1, doses=[(time, amount) for time in range(0, 2000, 100)])
    k = np.array([1e4, 1e7, 1e10])
    expected = k / (k - 0.01) * np.exp(-np.arange(1, 21)).sum()
    assert_allclose(model(2000, k) / amount, expected, rtol=1e-7)


@pytest.mark.parametrize(
    ("doses", "starts"),
    [
        (lambda k, lag: [(lag, 2), (lag + 12, 2)], lambda lag: np.array([lag, lag + 12])),
        (
            lambda k, lag: [(t, 2) for t in np.arange(0, 20, lag)],
            lambda lag: np.arange(0, 20, lag),
        ),
    ],
)
def test_doses_may_depend_on_the_parameters(doses, starts):
    model, lags = models.ode(lambda t, y, k, lag: -k * y[0], 0, doses=doses), [3, 0.5, 7]
    expected = [2 * np.exp(0.1 * (starts(lag) - 24)).sum() for lag in lags]
    assert_allclose(values := model(24, 0.1, lags), expected, rtol=1e-8)
    assert values[2] == model(24, 0.1, 7)


@stiff_or_not
def test_breaks_replace_the_search_and_waste_no_steps(stiffness):
    calls = []

    def rhs(t, y, start, k):
        calls.append(1)
        return 1e6 * (start < t % 24 <= start + 1e-6) - 0.1 * y[0], k * (y[0] - y[1] + 1)

    model = models.ode(
        rhs, [0, 1], breaks=lambda s, k: np.add.outer([0, 24], [s, s + 1e-6]).ravel()
    )
    assert model(48, 0.3, stiffness) == pytest.approx(infused(48, 0.1, [0.3, 24.3], 1, 1e-6), 1e-7)
    assert len(calls) < (9000 if stiffness else 700)


@compiled_or_not
@pytest.mark.parametrize(
    "rhs",
    [
        lambda t, y, k, *, level, gain: gain * k * (level - y[0]),
        lambda t, y, k, level=7, gain=7: gain * k * (level - y[0]),
        lambda t, y, *params, level, gain=1: gain * params[0] * (level - y[0]),
        lambda t, y, k, i=0, *, gain, signs=(1, -1), level=0: signs[1] * gain * k * (y[i] - level),
    ],
)
def test_keywords_reach_rhs_and_y0(wrap, rhs):
    model, t = models.ode(wrap(rhs), lambda k, *, start, level: start * level), np.c_[[1.0, 5]]
    values = model(t, RATES, level=3, start=2, gain=0.5)
    assert_allclose(values, 3 + 3 * np.exp(-0.5 * t * RATES), rtol=1e-8)
    assert machine_code(rhs, 1, 1, ("gain", "level"))


def test_a_new_value_of_a_keyword_is_not_compiled(monkeypatch):
    model = models.ode(lambda t, y, k, *, level: k * (level - y[0]), 0)
    model(1, 1, level=1)
    monkeypatch.setattr("numba.cfunc", pytest.fail)
    assert model(1, 1, level=2) == pytest.approx(2 - 2 / np.e)


def test_the_signature_shows_all_keywords():
    model = models.ode(
        lambda t, y, k, *, level=1, gain=2: 0,
        lambda k, *, level: level,
        doses=lambda k, *, lag: [(lag, 1)],
    )
    assert str(inspect.signature(model)) == "(t, k, *, level, gain=2, lag)"
    assert_array_equal(model([1, 3], 1, level=5, lag=2), [5, 6])
    assert (model.takes("lag"), model.takes("lug"), model.nuisance) == (True, False, {})


def test_a_fit_finds_a_lag():
    model = models.ode(lambda t, y, k, lag: -k * y[0], 0, doses=lambda k, lag: [(lag, 10, 0, 4)])
    t, nodes = np.linspace(0.5, 24, 48), [[0.1, 0.7], [0.5, 2.2]]
    fit = pmf.fit(
        model, t, model(t[:, None], *np.transpose(nodes)) @ [0.3, 0.7], [(0.05, 1), (0, 3)]
    )
    assert fit.rss < 1e-12
    assert_allclose(fit.measure.mean(), [0.38, 1.75], rtol=0.01)  # Samples are 0.5 apart.


def test_compiling_in_two_threads_leaves_the_warning_filters_alone():
    def solve(speed):
        return models.ode(lambda t, y, k: -speed * k * y[0], 1)(1, 1)

    solve(0.5)
    before = list(warnings.filters)
    with ThreadPoolExecutor(2) as pool:
        assert_allclose(list(pool.map(solve, [1, 2, 3, 4])), np.exp([-1, -2, -3, -4]), 1e-7)
    assert warnings.filters == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"doses": (0, 100)}, "doses must be a list of rows"),
        ({"doses": [(0,)]}, "each of doses must be"),
        ({"doses": [(0, np.nan)]}, "doses must be finite"),
        ({"doses": [(-1, 1)]}, "time must be at least t0 = 0, not -1"),
        ({"doses": [(0, 1, 1)]}, "state must be from 0 to 0, not 1"),
        ({"doses": [(0, 1, 0.5)]}, "state must be from 0 to 0, not 0.5"),
        ({"doses": lambda k: [(0, 1, 0, -k)]}, "duration must not be negative"),
        ({"breaks": [np.nan]}, "breaks must be finite"),
    ],
)
def test_a_bad_schedule_is_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        models.ode(decay, 1, **options)(1, 1)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [({}, "'level'"), ({"levle": 1}, "levle is no argument"), ({"level": [1, 2]}, "one number")],
)
def test_a_bad_keyword_is_named(keywords, message):
    with pytest.raises(TypeError, match=message):
        models.ode(lambda t, y, k, *, level: level, 1)(1, 1, **keywords)
