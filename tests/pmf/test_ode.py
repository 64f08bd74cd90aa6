import math
import pickle
import signal
import subprocess
import sys
import threading
from functools import partial
from types import MethodType, ModuleType

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastest import pmf
from fastest._kernels.ode.rhs import Equation, compiled_rhs
from fastest.pmf import models
from tests.naive import models as naive

T = np.linspace(0, 10, 41)
RATES = np.array([0.1, 0.7, 2.0])
DECAYS = np.exp(-np.outer(T, RATES))
SPEED = 1.0
TABLE = np.array([1.0])
SETTINGS = ModuleType("settings")
SETTINGS.speed = 1.0


def decay(t, y, rate):
    return -rate * y[0]


def spring(t, y, omega):
    return y[1], -(omega**2) * y[0]


def predator_and_prey(t, y, a, b):
    prey, predators = y
    return a * prey - prey * predators, prey * predators - b * predators


def in_python(rhs):
    """Numba compiles no `partial`."""
    return partial(rhs)


def machine_code(rhs, states, parameters=1, keywords=()):
    """None if `rhs` runs in Python."""
    return compiled_rhs(Equation(getattr(rhs, "py_func", rhs), states, parameters, keywords))


compiled_or_not = pytest.mark.parametrize("wrap", [lambda rhs: rhs, in_python])


@pytest.mark.parametrize("rtol", [1e-4, 1e-8, 1e-11])
def test_the_error_follows_the_tolerance_between_steps_too(rtol):
    t = np.linspace(0, 10, 2001)
    values = models.ode(spring, [1, 0], rtol=rtol, atol=rtol / 100)(t[:, None], RATES)
    assert_allclose(values, np.cos(np.outer(t, RATES)), atol=2 * rtol, rtol=0)


@compiled_or_not
def test_a_nonlinear_system_matches_scipy(wrap):
    values = models.ode(wrap(predator_and_prey), [1, 0.5], [0, 1])(T[:, None], RATES, 1.3)
    for k, a in enumerate(RATES):
        assert_allclose(
            values[..., k], naive.ode(predator_and_prey, [1, 0.5], T, a, 1.3), rtol=1e-7
        )


def as_named_list(t, y, k):
    slopes = [-k * y[0], 0]
    return slopes  # noqa: RET504


def as_changed_array(t, y, k):
    slopes = np.array([0.0, 0.0])
    slopes[0] = -k * y[0]
    return slopes


def as_two_kinds_of_array(t, y, k):
    if t < 0:
        return np.zeros(2)
    return np.array([-k * y[0], 0.0])


def as_changed_state(t, y, k):
    y *= -k
    return y


@pytest.mark.parametrize(
    "rhs",
    [
        lambda t, y, k: (-k * y[0], 0),
        lambda t, y, k: np.array([decay(t, y, k), 0]),
        lambda t, y, *params: (-params[0] * y[0], 0.0),
        numba.njit(lambda t, y, k: -k * y),
        as_named_list,
        as_changed_array,
        as_two_kinds_of_array,
        as_changed_state,
        in_python(as_changed_state),
    ],
)
def test_slopes_may_be_written_in_many_ways(rhs):
    assert_allclose(models.ode(rhs, [1, 0])(T[:, None], RATES), DECAYS, atol=1e-8)
    assert (machine_code(rhs, 2) is None) == isinstance(rhs, partial)


def test_a_returned_array_display_is_not_allocated():
    compiled = machine_code(lambda t, y, k: np.array([y[1], -k * y[0]]), 2)
    assert "NRT_MemInfo_alloc" not in compiled.function.inspect_llvm()


def test_what_numba_refuses_or_misreads_is_still_right():
    options, two = {"speed": 1.0}, 2
    for rhs in (lambda t, y, k: -options["speed"] * k * y, lambda t, y, k: -2 * two**-1 * k * y[0]):
        assert_allclose(models.ode(rhs, 1)(T[:, None], RATES), DECAYS, atol=1e-8)


def test_stiff_and_easy_nodes_may_share_a_call():
    def rhs(t, y, k):
        return -k * (y[0] - math.cos(t)) - math.sin(t)

    rates = np.array([1, 1e9, 30, 1e5])
    expected = np.cos(T)[:, None] + np.exp(-np.outer(T, rates))
    assert_allclose(models.ode(rhs, 2)(T[:, None], rates), expected, atol=1e-8)


def test_many_oscillations_keep_their_phase():
    assert_allclose(models.ode(spring, [1, 0])(T, 1000.0), np.cos(1000 * T), atol=1e-5)


@pytest.mark.parametrize("problem", naive.STIFF.values(), ids=naive.STIFF)
def test_hard_stiff_problems_reach_their_published_ends(problem):
    model = models.ode(problem.rhs, problem.y0, range(len(problem.y0)), atol=1e-20)
    assert_allclose(model(problem.end, problem.parameter), problem.last, rtol=1e-7)
    assert machine_code(problem.rhs, len(problem.y0))


@pytest.mark.parametrize("rtol", [1e-4, 1e-8, 1e-11])
def test_a_large_stiff_system_follows_the_tolerance_between_steps_too(rtol):
    t, axes = (
        np.linspace(0, 10, 501),
        np.linalg.qr(np.random.default_rng(0).normal(size=(20, 20)))[0],
    )
    rates = np.geomspace(0.1, 1e5, 20)
    matrix = -axes * rates @ axes.T
    model = models.ode(lambda t, y, k: matrix @ y, axes.sum(axis=1), axes.T, 0, rtol, rtol / 100)
    assert_allclose(model(t, 1.0), np.exp(-np.outer(rates, t)), atol=2 * rtol, rtol=0)
    assert machine_code(model.rhs, 20)


def test_a_stiff_system_feels_the_whole_of_a_dose():
    def rhs(t, y, start):
        return (10.0 if start < t < start + 0.1 else 0.0), -1e7 * (y[1] - y[0] - math.cos(t))

    assert_allclose(models.ode(rhs, [0, 1])(10.0, np.linspace(5, 6, 100)), 1, rtol=1e-6)


def test_a_switch_does_not_freeze_a_stiff_system():
    def rhs(t, y, inflow):
        return inflow * (t > 2) - (y[0] > 0), -1e7 * (y[1] - math.cos(t))

    inflow = np.array([1.001, 1.5, 3])
    expected = np.outer(np.maximum(T - 2, 0), inflow - 1)
    assert_allclose(models.ode(rhs, [0, 1])(T[:, None], inflow), expected, atol=1e-7)


@compiled_or_not
@pytest.mark.parametrize("switch", [lambda t, y: t < 2, lambda t, y: y[1] < 2])
def test_stiffness_that_has_gone_does_not_hold_a_state(wrap, switch):
    def rhs(t, y, k):
        return 1e-3 - k * switch(t, y) * (y[0] - 1), 1.0

    values = models.ode(wrap(rhs), [1, 0])(T[:, None], [1e8, 1e11, 1e13, 1e15, 1e20])
    assert_allclose(values.T, [1 + 1e-3 * np.maximum(T - 2, 0)] * 5, rtol=1e-8)


def test_a_stiff_state_may_start_at_the_edge_of_its_domain():
    model = models.ode(lambda t, y, k: k * (2 + math.sin(t) - math.sqrt(y[0])), 0)
    assert_allclose(model(T[1:], 1e9), (2 + np.sin(T[1:])) ** 2, rtol=1e-7)


@compiled_or_not
def test_a_short_dose_is_not_stepped_over(wrap):
    def rhs(t, y, k):
        return (10.0 if 6.3 < t < 6.4 else 0.0) - k * y[0]

    expected = 10 * -np.expm1(-0.1 * RATES) / RATES * np.exp(-3.6 * RATES)
    assert_allclose(models.ode(wrap(rhs), 0)(10.0, RATES), expected, rtol=1e-6)


@compiled_or_not
@pytest.mark.parametrize("stiffness", [0, 1e7])
def test_every_one_of_many_brief_doses_counts(wrap, stiffness):
    def rhs(t, y, k):
        return 100.0 * (3 < t % 8 < 3.01) - 0.1 * y[0], k * (y[0] - y[1] + 1)

    model = models.ode(wrap(rhs), [0, 0])
    t, starts = np.array([20.0, 20, 48]), np.arange(3, 48, 8)
    doses = 1000 * np.expm1(0.001) * np.exp(-0.1 * (t[:, None] - starts)) * (t[:, None] > starts)
    assert_allclose(model(t, stiffness), doses.sum(axis=1), rtol=1e-6)


@compiled_or_not
@pytest.mark.parametrize("t0", [0, 1000])
@pytest.mark.parametrize("stiffness", [0, 1e7])
def test_a_brief_dose_may_be_timed_by_a_parameter(wrap, t0, stiffness):
    def rhs(t, y, start):
        return 100.0 * (start < t < start + 0.01) - 0.1 * y[0], stiffness * (y[0] - y[1] + 1)

    model, starts = models.ode(wrap(rhs), [0, 0], t0=t0), t0 + np.linspace(1, 47, 5)
    values = model(t0 + 48, starts)
    assert_allclose(values, 1000 * np.expm1(0.001) * np.exp(-0.1 * (t0 + 48 - starts)), rtol=1e-6)
    assert values[3] == model(t0 + 48, starts[3])


def test_a_method_or_partial_may_read_the_time():
    def rhs(size, t, y, k):
        return size * (3 < t < 3.01)

    for bound in (partial(rhs, 100.0), MethodType(rhs, 100.0)):
        assert models.ode(bound, 0)(10.0, 1.0) == pytest.approx(1)


@compiled_or_not
@pytest.mark.parametrize("stiffness", [0, 1e7])
@pytest.mark.parametrize("onset", [0, 1.1])
def test_a_trickle_seeds_growth_on_time(wrap, stiffness, onset):
    def rhs(t, y, trickle, k):
        return (trickle * (t >= onset) + 6 * y[0]) * (1 - y[0]), k * (math.cos(t) - y[1])

    trickle = np.array([1e-6, 1e-11, 1e-18])
    grown = trickle * np.expm1(np.outer(np.maximum(T - onset, 0), 6 + trickle))
    values = models.ode(wrap(rhs), [0, 1])(T[:, None], trickle, stiffness)
    assert_allclose(values, grown / (grown + 6 + trickle), atol=1e-7)


@compiled_or_not
def test_a_state_regrows_on_time_after_it_all_but_vanished(wrap):
    values = models.ode(wrap(lambda t, y, k: k * (t - 5) * y[0]), 1)(T, 4.0)
    assert_allclose(values, np.exp(2 * T * (T - 10)), rtol=1e-6)


@pytest.mark.parametrize(
    ("rhs", "y0", "end", "most"),
    [
        (predator_and_prey, [1, 0.5], 10, 950),
        (lambda t, y, k, _: (-k * y[0], k * (y[0] - y[1]), y[1] - y[2]), [1, 0, 0], 10, 620),
        (lambda t, y, k, _: spring(t, y, 100 * k), [1, 0], 1, 5400),
        (lambda t, y, k, _: (-1e5 * (y[0] - y[1] ** 2), -y[1]), [1, 1], 10, 3000),
        (lambda t, y, k, _: (y[1], 1e3 * (1 - y[0] ** 2) * y[1] - y[0]), [2, 0], 1e3, 12000),
    ],
)
def test_slopes_are_not_wasted(rhs, y0, end, most):
    calls = []
    models.ode(lambda _, y, a, b: calls.append(1) or rhs(0, y, a, b), y0)(end, 1.5, 1.0)
    assert len(calls) < most


def test_an_interrupt_stops_a_solve_in_python():
    calls = []

    def rhs(_, y, k):
        calls.append(1)
        if len(calls) == 100:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return y[1], -k * y[0]

    with pytest.raises(KeyboardInterrupt):
        models.ode(rhs, [1, 0])(1000.0, 100.0)
    assert len(calls) < 100_000


@compiled_or_not
@pytest.mark.parametrize("unit", [1e-15, 1e15])
def test_units_do_not_matter(wrap, unit):
    values = models.ode(wrap(decay), unit)(T[:, None] * unit, RATES / unit)
    assert_allclose(values / unit, DECAYS, atol=1e-8)


@compiled_or_not
@pytest.mark.parametrize("unit", [1e-15, 1e-9, 1.0])
def test_units_do_not_matter_from_a_state_of_zero(wrap, unit):
    def infusion(t, y, rate, dose):
        return dose * rate - rate * y

    values = models.ode(wrap(infusion), 0)(T[:, None], RATES, unit)
    assert_allclose(values / unit, 1 - DECAYS, atol=2e-8)


@compiled_or_not
@pytest.mark.parametrize("unit", [1e-6, 1e-12, 1e-30])
def test_a_small_state_beside_a_large_one(wrap, unit):
    def rhs(t, y, rate):
        return 0.0, rate * (unit * y[0] - y[1])

    values = models.ode(wrap(rhs), [1, 0], 1)(T[:, None], RATES)
    assert_allclose(values / unit, 1 - DECAYS, atol=2e-8)


@compiled_or_not
@pytest.mark.parametrize("seed", [1e-9, 1e-20])
def test_an_epidemic_grows_on_time_from_a_tiny_seed(wrap, seed):
    def rhs(t, y, rate):
        return -rate * y[0] * y[1], rate * y[0] * y[1]

    expected = 1 / (1 + np.exp(-6 * T) / seed)
    assert_allclose(models.ode(wrap(rhs), [1, seed], 1)(T, 6.0), expected, atol=1e-7)


@compiled_or_not
def test_a_state_that_is_only_rounding_error_does_no_harm(wrap):
    def rhs(t, y, rate):
        return -rate * y[0], (y[0] + 0.1) - 0.1 - y[0]

    assert_allclose(models.ode(wrap(rhs), [1, 0], [0, 1])(T, 0.7)[0], DECAYS[:, 1], atol=1e-8)


@pytest.mark.parametrize("stiffness", [1.0, 1e7])
@pytest.mark.parametrize(("start", "inflow"), [(0, 1e12), (1e-30, 1.0)])
def test_a_switch_may_be_too_sharp_for_the_tolerance(start, inflow, stiffness):
    def rhs(t, y, inflow, k):
        return inflow * (t > 2.1), -k * (y[1] - math.cos(t))

    values = models.ode(rhs, [start, 1])(T, inflow, stiffness)
    assert_allclose(values / inflow, np.maximum(T - 2.1, 0), atol=1e-7)


@pytest.mark.parametrize(
    "rhs",
    [lambda t, y: 1 / (t - 2.1) ** 2, lambda t, y: -np.sign(y), lambda t, y: -math.sqrt(y[0])],
    ids=["pole", "endless switching", "domain"],
)
def test_a_dead_end_is_soon_refused(rhs):
    calls = []
    with pytest.raises(ValueError, match="no finite solution"):
        models.ode(lambda t, y, k: calls.append(1) or rhs(t, y), 1)(T, 1.0)
    assert len(calls) < 1_500_000


@compiled_or_not
def test_time_starts_at_t0(wrap):
    model = models.ode(wrap(decay), 1, t0=-3)
    assert_allclose(model(T[::-1, None] - 3, RATES), DECAYS[::-1], atol=1e-8)
    assert_array_equal(model([-3, -3], 1.0), [1, 1])


def test_observe_picks_components_or_is_a_matrix():
    def observed(observe):
        return models.ode(spring, [1, 0], observe)(T[:, None], RATES)

    both = observed([0, 1])
    assert both.shape == (2, 41, 3)
    assert_array_equal(observed(-1), both[1], strict=True)
    assert_allclose(observed([[2, -1]]), [2 * both[0] - both[1]], atol=1e-14, strict=True)


@pytest.mark.parametrize(
    "y0",
    [
        lambda omega: (0, omega),
        lambda omega: np.array([0, omega]),
        lambda omega: [0, math.fabs(omega)],
        lambda omega: omega * np.array([0, 1]),
        lambda omega: (0, np.max(omega)),
    ],
)
@pytest.mark.parametrize("count", [2, 3])
def test_initial_values_may_depend_on_the_parameters(y0, count):
    values = models.ode(spring, y0)(T[:, None], RATES[:count])
    assert_allclose(values, np.sin(np.outer(T, RATES[:count])), atol=1e-7)


def test_a_fit_recovers_two_kinds_of_individual():
    model, nodes = models.ode(predator_and_prey, [1, 0.5], [0, 1]), [[0.8, 1.2], [1.5, 0.9]]
    v = model(T[:, None], *np.transpose(nodes)) @ [0.3, 0.7]
    fit = pmf.fit(model, T, v, bounds=[(0.5, 2)] * 2)
    assert pmf.prohorov(fit.measure, pmf.Measure(nodes, [0.3, 0.7])) < 1e-7
    with pytest.raises(ValueError, match=r"takes \(t, a, b\)"):
        pmf.fit(model, T, v, bounds=(0.5, 2))


def test_results_do_not_depend_on_workers():
    rates = np.linspace(0.1, 3, 1000)
    one, three = (models.ode(spring, [1, 0], workers=n)(T[:, None], rates) for n in (1, 3))
    assert_array_equal(one, three)


def test_changed_outside_values_are_never_stale(monkeypatch):
    def helper():
        return SPEED

    def rhs(t, y, k):
        return -k * helper() * TABLE[0] * SETTINGS.speed * local * y[0]

    def rate():
        return -np.log(models.ode(rhs, 1)(1.0, 0.01)) / 0.01

    local = 1.0
    monkeypatch.setitem(globals(), "TABLE", np.array([1.0]))
    assert rate() == pytest.approx(1)
    monkeypatch.setitem(globals(), "SPEED", 2.0)
    assert rate() == pytest.approx(2)
    TABLE[0] = 3
    assert rate() == pytest.approx(6)
    monkeypatch.setattr(SETTINGS, "speed", 5.0)
    assert rate() == pytest.approx(30)
    local = 7.0
    assert rate() == pytest.approx(210)
    assert machine_code(rhs, 1)


def test_a_lambda_survives_cloudpickle():
    cloudpickle = pytest.importorskip("cloudpickle")
    model = models.ode(lambda t, y, k: -SPEED * k * np.abs(y[0]), lambda k: 2 * k)
    expected = model(1.0, 0.5)
    message = cloudpickle.dumps(model)
    assert machine_code(pickle.loads(message).rhs, 1) is machine_code(model.rhs, 1)
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer)(1.0, 0.5))"
    done = subprocess.run([sys.executable, "-c", code], input=message, capture_output=True)
    assert float(done.stdout) == expected


def test_an_error_in_rhs_reaches_the_caller(capfd):
    with pytest.raises(IndexError) as caught:
        models.ode(lambda t, y, k: k * TABLE[int(t)], 1)(T, 0.5)
    assert "(0.5,)" in caught.value.__notes__[0]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: models.ode(lambda t, y, k: k * y[0] ** 2, 1)(1, [0.5, 2]), r"parameters \(2.0,\)"),
        (lambda: models.ode(spring, 1)(T, 1), "y0 needs a value for each state"),
        (lambda: models.ode(predator_and_prey, 1)(T, 1, 1), r"y0 = \[1.0\].*expected 2"),
        (lambda: models.ode(decay, [1, 1])(T, 1), "rhs must return 2 slopes"),
        (lambda: models.ode(lambda t, y, k: 1j * y[0], 1)(T, 1), "must be real"),
        (lambda: models.ode(decay, 1)(T - 1, 1), "at least t0"),
        (lambda: models.ode(decay, 1, observe=1), "observe must be a component"),
        (lambda: models.ode(decay, 1, observe=[[1, 2]]), r"matrix of shape \(l, 1\)"),
        (lambda: models.ode(decay, np.nan), "y0 must be finite"),
        (lambda: models.ode(decay, 1, rtol=0), "rtol must be at least"),
        (lambda: models.ode(decay, 1, atol=[1, 1]), "atol must be a number"),
        (lambda: models.ode("decay", 1), "rhs must be a function"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("highest", [1e3, 1e4])
@pytest.mark.filterwarnings("ignore:the bounds decide")
def test_a_fitted_scale_finds_no_static_to_magnify_on_a_grid(highest):
    t = np.linspace(0.05, 5, 80)
    v = np.exp(-np.outer(t, [1, 4])) @ [0.4, 0.6] + np.random.default_rng(0).normal(0, 1e-3, 80)
    solved, exact = (
        pmf.fit(model, t, v, (0.1, highest), log=True, scale="fit", grid=1000)
        for model in (
            pmf.models.ode(lambda t, y, k: (-k * y[0],), [1.0]),
            lambda t, k: np.exp(-k * t),
        )
    )
    assert solved.rss == pytest.approx(exact.rss, rel=0.01)
