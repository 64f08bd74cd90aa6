"""The compiled steps of fits and bounds, without the fallbacks that would hide their faults."""

import numpy as np
import pytest

from fastest import pmf
from fastest._kernels.fit.mixture import Interpolated, Mixture
from fastest._kernels.fit.newton import hold_at_edges, new_quadratic, newton_step
from fastest._kernels.fit.patches import POSITION, new_patches
from fastest._kernels.fit.peaks import find_peaks
from fastest._kernels.fit.slide import _simpler
from fastest.pmf._confidence.exchange import Exchange
from fastest.pmf._confidence.integrands import Function
from fastest.pmf._confidence.program import Program
from tests.naive import confidence as naive

T = np.linspace(0, 5, 80)


def bell(t, centre):
    return np.exp(-((t - centre) ** 2))


@pytest.mark.parametrize(("scale", "size"), [("fit", 1), (1, 1), (1, 0.8), (1, 1.1)])
def test_the_search_on_the_scan_leaves_nothing_to_correct(scale, size):
    rng = np.random.default_rng(0)
    curves = size * bell(T[:, None, None], rng.uniform(1, 4, (200, 6))).mean(axis=2).T
    curves += 0.01 * rng.standard_normal(curves.shape)
    fits = pmf.fit_many(bell, T, curves, (0, 5), scale=scale, sigma=1)
    beyond_atoms = np.array([fit.evaluations - len(fit.measure.nodes) for fit in fits])
    assert fits.converged.all()
    assert np.count_nonzero(beyond_atoms > beyond_atoms.min()) <= 1


@pytest.mark.parametrize("top", [0.3, 4.5, 7.02, 18.8])
def test_a_peak_that_passes_the_level_only_between_points_is_found_once(top):
    heights, found = 1e-3 - (np.arange(20.0) - top) ** 2, np.empty((5, POSITION + 1))
    assert find_peaks(heights, np.zeros((1, 1)), np.array([20]), 6, 0.0, found) == 1
    assert found[0] == pytest.approx([1e-3, 0, top])


@pytest.mark.parametrize("start", [0.0, 0.5])
def test_a_newton_step_that_meets_an_edge_is_the_best_along_it(start):
    patches, model = new_patches(np.zeros((1, 1)), np.array([20]), 6), new_quadratic(2)
    atoms = np.array([[1, 0, start], [1, 0, 10]], float)
    model.hessian[:2], model.descent[:], model.metric[:] = [[2, 1], [1, 2]], [-3, 1], 1
    assert hold_at_edges(model, patches, atoms) == (3 if start else 1)
    assert model.metric.tolist() == [start > 0, 1]
    newton_step(model, patches, atoms, 0.0, moved := atoms.copy())
    assert moved[:, POSITION] == pytest.approx([0, 10 + (1 + start) / 2])


def test_neighbours_merge_at_their_centre_of_mass():
    patches, unused = new_patches(np.zeros((1, 1)), np.array([20]), 6), np.empty((1, 1))
    problem = Interpolated(patches, unused, unused[0], True, 1.0, 0.0)
    atoms = np.array([[0.6, 0, 4], [0.2, 0, 5], [0.2, 0, 15]])
    fewer = _simpler(problem, Mixture(atoms, unused, unused[0], 1.0), 1, 1.5)
    assert fewer == pytest.approx(np.array([[0.8, 0, 4.25], [0.2, 0, 15]]))


@pytest.mark.parametrize("scale", [1, "fit"])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_one_solve_on_the_lattice_gives_the_least_mean_and_a_mixture_that_has_it(rank, scale):
    """With so few directions the members soon span them all, and newcomers must displace them."""
    fit = pmf.fit(bell, T, bell(T[:, None], [1.5, 3]).mean(axis=1), (0, 5), scale=scale, sigma=0.01)
    space, centre = fit._evidence.space, fit._evidence.mixtures[0, :rank]
    program = Program(
        space, rank, False, Function(lambda x: np.sin(3 * x) + x, space.least_squares.box), 1
    )
    exchange = Exchange(program, np.tile([*centre, 0.05], (2, 1)), np.arange(2))
    answers = exchange._solve(np.arange(2), exchange._on_lattice(*np.zeros((2, 0), int)))
    ends = naive.interval(program.columns, program.costs[0], centre, 0.05, scale == "fit")
    assert answers.levels * [1, -1] == pytest.approx(ends, abs=1e-6)
    for members, weights in zip(answers.members, answers.weights, strict=True):
        weights = weights[members >= 0] / (weights[members >= 0].sum() if scale == 1 else 1)
        assert (weights >= 0).all()
        assert np.linalg.norm(weights @ program.columns[members[members >= 0]] - centre) < 0.050001
