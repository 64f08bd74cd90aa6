import numba
import numpy as np
import pytest
from scipy import stats

from fastest import spde
from fastest._kernels.spde import normals, stream
from tests.naive import spde as naive

KEY = np.uint64(0x12345678), np.uint64(0x9ABCDEF0)

# Counter, key and output, from the file kat_vectors of the Random123 library
KNOWN_ANSWERS = [
    "00000000 00000000 00000000 00000000 00000000 00000000 6627e8d5 e169c58d bc57ac4c 9b00dbd8",
    "ffffffff ffffffff ffffffff ffffffff ffffffff ffffffff 408f276d 41c83b0e a20bc7c6 6d5451fd",
    "243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 d16cfe09 94fdcceb 5001e420 24126ea1",
]


@pytest.mark.parametrize("line", KNOWN_ANSWERS)
def test_philox_gives_the_published_answers(line):
    words = tuple(int(word, 16) for word in line.split())
    inputs = tuple(map(np.uint64, words[:6]))
    first, second = stream.philox(inputs[:4], inputs[4:])
    assert (*divmod(first, 2**32), *divmod(second, 2**32)) == words[6:]
    assert naive.philox(words[:4], words[4:6]) == words[6:]


@numba.njit(_nrt=False)  # As in a lean kernel: pieces that return views cannot serve both kinds.
def draw_both(start, axis, work, block, pairs):
    normals.add_normals(KEY, start, axis, 0.5, work, block)
    means, squares = normals.draw_pairs(KEY, start, axis, 0.5, work, pairs.shape[1])
    for j in range(pairs.shape[1]):
        pairs[0, j], pairs[1, j] = means[j], squares[j]


@pytest.mark.parametrize("axis", [normals.MODES, normals.GROUPS, normals.REPLICATES])
@pytest.mark.parametrize("start", [(0, 0, 0), (7, 2**40 + 256, 2**32 - 3), (10**6, 5, 2**46)])
def test_blocks_are_box_muller_on_philox(start, axis):
    block, pairs = np.ones(96), np.empty((2, 48))
    draw_both(start, axis, normals.workspace(), block, pairs)
    first, second = block.reshape(2, 48) - 1
    np.testing.assert_allclose(pairs[0], (first + second) / 2, rtol=0, atol=1e-15)
    np.testing.assert_allclose(pairs[1], (first - second) ** 2 / 4, rtol=0, atol=2e-15)
    for lane, found in enumerate(2 * (block.reshape(6, 16).T - 1)):
        mode, group, replicate = (index + lane * (i == int(axis)) for i, index in enumerate(start))
        expected = [naive.normal(KEY, mode, replicate, 6 * group + i) for i in range(6)]
        np.testing.assert_allclose(found, expected, rtol=0, atol=3e-15)


def test_52_bits_set_the_radius_and_bound_it():
    lowest, second, highest = (stream.uniform(np.uint64(b)) for b in (0, 2**12, 2**64 - 1))
    assert (lowest, second - lowest, highest) == (2.0**-53, 2.0**-52, 1 - 2.0**-53)
    assert 8.57 < np.sqrt(-2 * np.log(lowest)) < stream.LARGEST_NORMAL


@pytest.fixture(scope="module")
def z():
    """Normals by replicate, mode and step."""
    model = spde.Model(np.zeros(20), nu=-0.5)  # log u is then a plain random walk.
    paths = (spde.simulate(model, 0, T=24_000, dt=1, rng=1, replicate=r) for r in range(20))
    return np.array([np.diff(path.log_abs) for path in paths])


def test_the_law_is_normal(z):
    cells = 2000
    counts = np.bincount((stats.norm.cdf(z[:5].ravel()) * cells).astype(int), minlength=cells)
    assert 1e-3 < stats.chisquare(counts).pvalue < 1 - 1e-3
    power = np.ones_like(z)
    for mean, variance in ((0, 1), (1, 2), (0, 15), (3, 96)):
        power *= z
        assert abs(power.mean() - mean) < 4 * np.sqrt(variance / z.size)


@pytest.mark.parametrize("edge", [2, 3, 4, 4.5])
def test_both_tails_hold_their_share(z, edge):
    for count in ((z > edge).sum(), (z < -edge).sum()):
        assert stats.binomtest(count, z.size, stats.norm.sf(edge)).pvalue > 1e-3


@pytest.mark.parametrize(("axis", "lag"), [(0, 1), (1, 1), *((2, lag) for lag in range(1, 8))])
def test_replicates_modes_and_steps_are_independent(z, axis, lag):
    z = np.moveaxis(z[:10], axis, 0)
    for centred in (z, (z * z - 1) / np.sqrt(2)):
        product = centred[lag:] * centred[:-lag]
        assert abs(product.mean()) < 4 / np.sqrt(product.size)


def test_steps_that_share_bits_are_jointly_uniform(z):
    cells = (stats.norm.cdf(z[:4].reshape(-1, 6)) * 4).astype(int) @ 4 ** np.arange(6)
    assert stats.chisquare(np.bincount(cells, minlength=4**6)).pvalue > 1e-3
