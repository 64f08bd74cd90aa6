"""Parts of the ODE solvers whose faults the control of the steps would hide."""

import numpy as np
import pytest

from fastest._kernels.ode import explicit, radau
from fastest._kernels.ode.inputs import find_inputs
from fastest._kernels.ode.rhs import Equation, compiled_rhs
from fastest._kernels.ode.steps import EVENT


def test_newtons_equations_are_solved_exactly():
    rng, method = np.random.default_rng(0), radau.radau()
    jacobian, sides = 10 * rng.normal(size=(5, 5)), rng.normal(size=(3, 5, 2)) @ [1, 1j]
    work = radau.Work(*[np.empty(5)] * 10, jacobian, np.empty((3, 5, 5), complex), sides.copy())
    radau.factor(method, work, 0.5)
    for pair, shift in enumerate(method.shifts):
        radau._substitute(work, pair)
        assert (shift / 0.5 * np.eye(5) - jacobian) @ work.w[pair] == pytest.approx(sides[pair])


def test_many_oscillations_are_not_taken_for_stiffness():
    rhs = compiled_rhs(Equation(lambda t, y, k: (y[1], -k * y[0]), 2, 1))
    no_events, solved = np.array([[(np.inf, 0, 0, 0)]], EVENT), np.zeros(1, bool)
    method = explicit.integrate, explicit.tableau(), 3000, 1e-8, 0.0, np.array([10.0]), np.eye(2)
    node = np.array([[1e6]]), np.array([[1.0, 0]]), np.full((1, 2), 1e-10)
    rhs.run(*method, no_events, *node, np.empty((1, 2, 1)), *np.ones((2, 1, 2)), solved)
    assert solved.all()


@pytest.mark.parametrize(
    ("forced", "times", "within", "is_sharp"),
    [
        (lambda t, y, k: (-y[0], np.sin(k * t)), np.pi / 4 * np.array([1, 3, 5, 7]), 0.005, False),
        (lambda t, y, k: (t - y[0], t + (k <= t < 2.01)), [2, 2.01], 0, True),
        (lambda t, y, k: (1 + np.tanh(20 * (t - k)), np.exp(-200 * t)), [], 0, False),
    ],
)
def test_an_inputs_jumps_and_peaks_are_found(forced, times, within, is_sharp):
    rhs, slopes, found = compiled_rhs(Equation(forced, 2, 1)), np.empty((2, 1600)), np.empty(3200)
    result = rhs.run(find_inputs, 0.0, 7.0, np.ones(2), np.array([2.0]), slopes, found)
    assert result == (len(times), is_sharp * len(times), is_sharp, len(times) > 0)
    assert found[: len(times)] == pytest.approx(times, abs=within)
