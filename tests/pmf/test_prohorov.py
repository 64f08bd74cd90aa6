import numpy as np
import pytest

from fastest.pmf import Measure, prohorov
from tests.naive import prohorov as naive


def random_measure(rng, count, d, spread=1.0, ties=False):
    if ties:
        weights = np.append(1, rng.integers(0, 3, count - 1))
        return Measure(rng.integers(0, 5, (count, d)) * spread / 4, weights)
    return Measure(rng.uniform(0, spread, (count, d)), rng.exponential(size=count) ** 2)


@pytest.mark.parametrize("d", [1, 2, 4])
@pytest.mark.parametrize("ties", [False, True])
def test_it_meets_the_definition_by_subsets(d, ties):
    rng = np.random.default_rng(d)
    for spread in np.repeat([0.05, 0.5, 1, 3], 20):
        P, Q = (random_measure(rng, rng.integers(1, 7), d, spread, ties) for _ in "PQ")
        assert prohorov(P, Q) == pytest.approx(naive.by_subsets(P, Q), abs=1e-14)


@pytest.mark.parametrize("d", [1, 2, 3, 9])
@pytest.mark.parametrize("sizes", [(90, 70), (3, 300), (300, 3)])
@pytest.mark.parametrize("ties", [False, True])
def test_it_matches_a_linear_programme(d, sizes, ties):
    rng = np.random.default_rng(d)
    P, Q = (random_measure(rng, size, d, 1 / d, ties) for size in sizes)
    assert prohorov(P, Q) == pytest.approx(naive.by_transport(P, Q), abs=1e-9)


@pytest.mark.parametrize("d", [1, 2, 5])
@pytest.mark.parametrize("distance", [0, 1e-100, 0.3, 1, 7, 1e200])
def test_two_points_are_at_their_distance_or_one(d, distance):
    """Proposition 2.9."""
    P, Q = Measure(np.zeros((1, d))), Measure(np.full((1, d), distance / np.sqrt(d)))
    assert prohorov(P, Q) == pytest.approx(min(distance, 1), rel=1e-15, abs=0)


@pytest.mark.parametrize("d", [1, 3])
def test_it_is_a_metric(d):
    rng = np.random.default_rng(0)
    for _ in range(5):
        P, Q, R = (random_measure(rng, 200, d) for _ in "PQR")
        assert prohorov(P, P) == 0
        assert prohorov(P, Measure(Q.nodes + 2)) == 1
        assert prohorov(P, Q) == pytest.approx(prohorov(Q, P), abs=1e-14)
        assert prohorov(P, R) <= prohorov(P, Q) + prohorov(Q, R)


def test_a_line_in_the_plane_gives_the_same_distance():
    rng = np.random.default_rng(0)
    P, Q = random_measure(rng, 1500, 1), random_measure(rng, 1000, 1, spread=1.2)
    tilted = (m.map(lambda x: (0.6 * x, 0.8 * x)) for m in (P, Q))
    assert prohorov(*tilted) == pytest.approx(prohorov(P, Q), abs=1e-13)


def test_shifted_uniform_laws_of_many_atoms():
    """A shift s leaves s − ε unmatched within ε, so ρ = s/2."""
    nodes = np.linspace(0, 1, 100_000)
    assert prohorov(Measure(nodes), Measure(nodes + 0.2)) == pytest.approx(0.1, abs=1e-5)
    square = np.stack(np.meshgrid(*[np.arange(50) / 50] * 2), axis=-1).reshape(-1, 2)
    assert prohorov(Measure(square), Measure(np.add(square, [0.2, 0]))) == pytest.approx(0.1)


def test_bad_input_is_named():
    with pytest.raises(TypeError, match="Q must be a Measure"):
        prohorov(Measure([0]), [0])
    with pytest.raises(ValueError, match="same number of parameters"):
        prohorov(Measure([0]), Measure([[0, 0]]))
