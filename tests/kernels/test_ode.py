"""Parts of the ODE solvers whose faults the control of the steps would hide."""

import numpy as np
import pytest

from fastest._kernels import stiff
from fastest._kernels.inputs import find_peaks
from fastest._kernels.rhs import compiled_rhs


def test_newtons_equations_are_solved_exactly():
    rng, method = np.random.default_rng(0), stiff.radau()
    jacobian, sides = 10 * rng.normal(size=(5, 5)), rng.normal(size=(3, 5, 2)) @ [1, 1j]
    work = stiff._Work(*[np.empty(5)] * 9, jacobian, np.empty((3, 5, 5), complex), sides.copy())
    stiff._factor(method, work, 0.5)
    for pair, shift in enumerate(method.shifts):
        stiff._substitute(work, pair)
        assert (shift / 0.5 * np.eye(5) - jacobian) @ work.w[pair] == pytest.approx(sides[pair])


def test_the_peaks_of_an_input_are_found_beside_a_steady_state():
    def forced(t, y, pitch):
        return -y[0], np.sin(pitch * t)

    times, peaks, counts = np.linspace(0, 7, 1600), np.empty((2, 1600)), np.empty(2, np.int64)
    compiled_rhs(forced, 2, 1).run(find_peaks, times, np.ones(2), np.c_[[1.0, 2]], peaks, counts)
    assert counts.tolist() == [2, 4]
    assert peaks[1, :4] == pytest.approx(np.pi / 4 * np.array([1, 3, 5, 7]), abs=0.005)
