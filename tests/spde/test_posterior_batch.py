"""Batches: shapes, interpolation, threads and memory."""

import tracemalloc

import numpy as np
import pytest
from scipy import stats

from fastest._run import threads
from fastest.pmf import Measure
from fastest.spde import Posterior
from tests.naive.posterior import PRIORS

LOCATIONS = [Posterior.mean, Posterior.interval, lambda post: post.bayes(np.abs)]
SIZES = [Posterior.var, lambda post: post.moment(3), lambda post: post.risk(np.abs)]


def assert_agree(post, few, locations, sizes):
    """The first posteriors of a large batch, and the same in one too small to be interpolated."""
    rows = np.arange(len(few.mle))
    for method in locations:
        wanted = np.asarray(method(few))
        tolerance = np.maximum(5e-9 * np.sqrt(few.var()), 3 * np.spacing(wanted))
        found = np.take(method(post), rows, axis=-few.mle.ndim)
        assert (np.abs(found - wanted) <= tolerance).all()
    for method in sizes:
        np.testing.assert_allclose(method(post)[rows], method(few), rtol=5e-9)


@pytest.mark.parametrize("method", [*LOCATIONS, *SIZES, Posterior.bvm_distance])
def test_a_batch_is_its_posteriors(method):
    mle, information = np.array([-0.2, 0.5, 1.0]), np.array([[3.0], [400.0]])
    found = np.asarray(method(Posterior(mle, information, stats.gamma(2))))
    for i, j in np.ndindex(2, 3):
        wanted = method(Posterior(mle[j], information[i, 0], stats.gamma(2)))
        np.testing.assert_allclose(found[..., i, j], wanted, rtol=1e-9)


@pytest.mark.parametrize("method", ["pdf", "logpdf", "cdf", "ppf"])
@pytest.mark.parametrize("shape", [(), (3,), (2, 1, 3), (4, 1), (5, 1, 1, 1), (0, 1)])
def test_points_broadcast(method, shape):
    mle, x = np.arange(6.0).reshape(2, 1, 3) / 5, np.random.default_rng(0).random(shape)
    wanted = np.vectorize(lambda m, x: getattr(Posterior(m, 17), method)(x), otypes=[float])(mle, x)
    np.testing.assert_allclose(getattr(Posterior(mle, 17), method)(x), wanted, 1e-12, strict=True)


def test_shapes():
    post = Posterior(np.ones((4, 3)), [1, 2, 3])
    assert post.mle.shape == post.information.shape == post.sample(rng=0).shape == (4, 3)
    assert post.sample((5, 2), rng=0).shape == (5, 2, 4, 3)
    assert repr(post) == "Posterior(shape=(4, 3), prior=flat)"
    empty = Posterior([], 1.0, stats.gamma(2))
    for method in [*LOCATIONS, *SIZES, Posterior.bvm_distance]:
        assert np.shape(method(empty))[-1] == 0


@pytest.mark.parametrize(
    "prior",
    [PRIORS[name].prior for name in ("flat", "uniform", "singular gamma", "two peaks", "step")]
    + [Measure([0.5, 1.0, 1.01, 2.0], [0.25] * 4)],
)
def test_interpolation_across_shared_information(prior):
    rng = np.random.default_rng(1)
    information = np.array([0.5, 17.0, 3e3, 1e15])
    mle = 1.1 + 2 * rng.normal(size=(2_000, 4)) / np.sqrt(information)
    mle[0] = -3, 40, 0.9, 1.1
    post, few = Posterior(mle, information, prior), Posterior(mle[:20], information, prior)
    assert_agree(post, few, LOCATIONS, SIZES)


@pytest.mark.parametrize("name", ["flat", "lognormal", "uniform", "laplace"])
@pytest.mark.parametrize("decades", [(1, 1.5), (-2, 15)])
def test_interpolation_across_information(name, decades):
    rng, prior = np.random.default_rng(2), PRIORS[name].prior
    information = 10 ** rng.uniform(*decades, 50_000)
    mle = 1 + rng.normal(size=information.size) / np.sqrt(information)
    post, few = Posterior(mle, information, prior), Posterior(mle[:1500], information[:1500], prior)
    assert_agree(post, few, [Posterior.mean, Posterior.interval], [Posterior.var])


@pytest.mark.parametrize(
    ("name", "place"), [("step", 1.1), ("spike and slab", 1.2345678), ("sharp cauchy", 0.7)]
)
@pytest.mark.parametrize("information", [1e6, 1e15, np.geomspace(1e9, 2e9, 20_000)])
def test_interpolation_sees_what_disturbs_only_a_few_posteriors(name, place, information):
    rng, prior = np.random.default_rng(3), PRIORS[name].prior
    mle, information = rng.uniform(0.5, 3, 20_000), np.broadcast_to(information, 20_000)
    mle[:50] = place + 2 * rng.normal(size=50) / np.sqrt(information[:50])
    post, few = Posterior(mle, information, prior), Posterior(mle[:999], information[:999], prior)
    assert_agree(post, few, [Posterior.mean, Posterior.interval], [Posterior.var])


def test_interpolation_follows_an_estimate_that_jumps():
    def loss(x):
        return np.minimum(x**2, 0.01)

    mle, prior = np.linspace(0, 3, 3000), PRIORS["two peaks"].prior
    found = Posterior(mle, 5.0, prior).bayes(loss)
    k = np.diff(found).argmax()
    assert found[k + 1] - found[k] > 1
    wanted = Posterior(mle[k - 20 : k + 20], 5.0, prior).bayes(loss)
    np.testing.assert_allclose(found[k - 20 : k + 20], wanted, atol=1e-9, rtol=0)


@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 0, 2), (2, 1, 0)])
def test_information_may_be_shared_along_any_axes(axes):
    mle = np.random.default_rng(0).uniform(50, 60, (150, 2, 100)).transpose(axes)
    information = (np.array([[4.0], [9.0]]) * np.ones((150, 2, 100))).transpose(axes)
    np.testing.assert_allclose(Posterior(mle, information).var(), 1 / information, rtol=1e-9)
    np.testing.assert_allclose(Posterior(mle, information).mean(), mle, rtol=1e-12)


def test_equal_estimates():
    assert (Posterior(np.full(20_000, 0.3), 17).mean() == Posterior(0.3, 17).mean()).all()


@pytest.mark.parametrize("shared", [False, True])
def test_results_do_not_depend_on_threads(monkeypatch, shared):
    rng = np.random.default_rng(0)
    size = 200_000 if shared else 10_000
    mle, information = rng.normal(1, 0.3, size), 17 if shared else rng.uniform(5, 500, size)
    results = []
    for count in (1, 3):
        monkeypatch.setattr(threads, "thread_count", lambda _, count=count: count)
        post = Posterior(mle, information, stats.gamma(2))
        results.append([post.mean(), post.var(), *post.interval(), post.cdf(1.0)])
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("method", LOCATIONS)
def test_memory_is_the_result_and_little_more(method):
    post = Posterior(np.random.default_rng(0).normal(1, 0.3, 10**6), 17, stats.gamma(2))
    method(Posterior(post.mle[:20_000], 17))
    tracemalloc.start()
    method(post)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3.5 * post.mle.nbytes + 2e6 * threads.thread_count(None)
