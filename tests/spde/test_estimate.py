import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from fastest import spde
from fastest._kernels.spde import floor
from fastest._kernels.spde.increments import even_step
from tests.naive import spde as naive


def messy(seed):
    """A model with two operators and negative modes, seen at uneven times with gaps."""
    rng = np.random.default_rng(seed)
    mu, q, nu, u0 = rng.uniform([0, 0.5, -2, -1], [30, 2, 2, 1], (6, 4)).T
    mu[2], u0[4] = 0, 0
    model = spde.Model(mu, q, 0.8, nu, u0)
    paths = spde.simulate(model, 0.7, dt=1e-3, rng=rng)
    times = np.sort(rng.choice(1001, rng.integers(12, 80), replace=False))
    u = paths.u[:, times]
    u[rng.random(u.shape) < 0.2 * (seed % 2)] = np.nan
    return model, spde.Paths(paths.t[times], u)


@pytest.mark.parametrize("method", ["exact", "ito"])
@pytest.mark.parametrize("seed", range(6))
def test_equals_the_plain_sum(seed, method):
    model, paths = messy(seed)
    found = spde.estimate(model, paths, method=method)
    _, step, mu, q, _ = naive.increments(model, paths)
    assert found.mle == pytest.approx(naive.mle(model, paths, method), rel=1e-13)
    assert found.stderr == pytest.approx(0.8 / np.sqrt(np.sum(mu**2 * step / q**2)))
    if method == "exact":
        assert found.interval(0.9) == pytest.approx(
            stats.norm.interval(0.9, found.mle, found.stderr)
        )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("level", [0.3, 0.9])
def test_unknown_sigma_maximises_the_likelihood(seed, level):
    model, paths = messy(seed)
    found = spde.estimate(replace(model, sigma=None), paths)
    table = naive.increments(model, paths)
    assert found.sigma == pytest.approx(naive.best_sigma(table, found.mle), rel=1e-6)
    assert found.mle == pytest.approx(naive.mle(replace(model, sigma=found.sigma), paths))

    _, step, mu, q, _ = table
    n, s = step.size, found.sigma**2
    a, b = np.sum(mu**2 * step / q**2) / s, np.sum(mu * step) / (2 * s)
    fisher = [[a, b], [b, n / (2 * s**2) + np.sum(q**2 * step) / (4 * s)]]
    assert found.stderr**2 == pytest.approx(np.linalg.inv(fisher)[0, 0])

    best = naive.log_likelihood(table, found.mle, found.sigma)
    limit = n * np.log1p(stats.t.isf((1 - level) / 2, n - 1) ** 2 / (n - 1))
    for end in found.interval(level):
        deviance = 2 * (best - naive.log_likelihood(table, end, naive.best_sigma(table, end)))
        assert deviance == pytest.approx(limit)


def estimates_without_sigma(modes, sigma, T, increments, theta, trials):
    model = spde.heat(modes, sigma=sigma)
    many = spde.Model(
        np.tile(model.mu, trials), sigma=sigma, nu=np.tile((1 - theta) * model.mu, trials)
    )
    paths = spde.simulate(many, theta, T=T, dt=T * modes / increments, rng=0)
    unknown = replace(model, sigma=None, nu=(1 - theta) * model.mu)
    return [
        spde.estimate(unknown, spde.Paths(paths.t, u), check=False)
        for u in np.split(paths.u, trials)
    ]


@pytest.mark.parametrize(("modes", "sigma", "T"), [(1, 1, 1), (4, 1, 1), (1, 3, 10)])
def test_the_interval_covers_from_20_increments_with_sigma_unknown(modes, sigma, T):
    found = estimates_without_sigma(modes, sigma, T, increments=20, theta=1, trials=4000)
    low, high = np.transpose([estimate.interval() for estimate in found])
    assert 0.94 <= np.mean((low < 1) & (high > 1)) <= 0.96


@pytest.mark.parametrize("increments", [4, 20])
@pytest.mark.parametrize(("modes", "sigma", "T"), [(1, 1, 1), (4, 1, 1), (1, 3, 10)])
def test_the_credible_interval_covers_with_sigma_unknown(modes, sigma, T, increments):
    """θ is far from 0, where the prior ends."""
    found = estimates_without_sigma(modes, sigma, T, increments, theta=100, trials=1000)
    posteriors = [estimate.posterior() for estimate in found]
    together = spde.Posterior(*np.transpose([(p.mle, p.information) for p in posteriors]))
    low, high = together.interval(0.95)
    assert 0.93 <= np.mean((low < 100) & (high > 100)) <= 0.98


@pytest.mark.parametrize("sigma", [0.8, None])
@pytest.mark.parametrize("method", ["exact", "ito"])
def test_a_list_of_modes_gives_each_count(method, sigma):
    model, paths = messy(1)
    model = replace(model, sigma=sigma)
    together = pickle.loads(
        pickle.dumps(spde.estimate(model, paths, method=method, modes=[6, 2, 2]))
    )
    for i, count in enumerate([6, 2, 2]):
        alone = spde.estimate(model, paths, method=method, modes=count)
        for name in ("mle", "stderr", "information", "sigma", "bias"):
            assert getattr(together, name)[i] == getattr(alone, name)
        assert np.transpose(together.interval())[i] == pytest.approx(alone.interval())
        assert together.posterior().mean()[i] == pytest.approx(alone.posterior().mean())


@pytest.mark.parametrize(("modes", "mean"), [(20, 0.992552398), (100, 0.841)])
def test_the_ito_sum_predicts_its_bias_and_the_default_has_none(modes, mean):
    model = spde.heat(modes)
    paths = spde.simulate(model, 1, rng=1)
    ito, exact = spde.estimate(model, paths, method="ito"), spde.estimate(model, paths)
    assert ito.bias == pytest.approx(mean - 1, rel=0.01)
    assert abs(ito.mle - mean) < 4 * ito.stderr + 5e-4 * (modes == 100)
    assert abs(exact.mle - 1) < 4 * exact.stderr
    assert exact.bias == 0


def test_the_predicted_bias_holds_on_an_uneven_grid():
    model = spde.heat(10, sigma=1e-4, alpha=0.5)
    paths = spde.simulate(model, 1, dt=1e-3, rng=0)
    times = np.arange(32) ** 2
    found = spde.estimate(model, spde.Paths(paths.t[times], paths.u[:, times]), method="ito")
    assert found.mle < 0.5
    assert found.mle - found.bias == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("steps", [7, 200])
def test_an_even_grid_with_gaps_gives_what_an_uneven_one_does(steps):
    model, rng = spde.heat(6, sigma=None), np.random.default_rng(0)
    paths = spde.simulate(spde.heat(6), 1, dt=1 / steps, rng=rng)
    u = paths.u
    u[1, 3], u[2, :2], u[3, -2:], u[4, 1:] = np.nan, np.nan, 0, np.nan
    # A last time at which nothing was seen makes the grid uneven, and changes nothing else.
    longer = spde.Paths([*paths.t, 3], np.column_stack([u, np.full(6, np.nan)]))
    even, uneven = (spde.estimate(model, p, method="ito") for p in (spde.Paths(paths.t, u), longer))
    for name in ("mle", "sigma", "information", "bias"):
        assert getattr(even, name) == pytest.approx(getattr(uneven, name), rel=1e-12)


@pytest.mark.parametrize("start", [0, -7, 1e3])
def test_a_grid_is_even_to_rounding_and_no_further(start):
    t = start + np.linspace(0, 3, 31)
    assert even_step(t) == pytest.approx(0.1)
    for moved in (0, 1, 29, 30):
        assert even_step(t + 1e-9 * (np.arange(31) == moved)) == 0


@pytest.mark.parametrize("steps", [1, 10, 100])
def test_the_predicted_bias_of_one_mode_is_its_closed_form(steps):
    model = spde.Model(30, nu=2)
    paths = spde.simulate(model, 1, dt=1 / steps, rng=0)
    decay = -(2 + 30 * spde.estimate(model, paths).mle) / steps
    bias = spde.estimate(model, paths, method="ito").bias
    assert bias == pytest.approx(-steps * (np.expm1(decay) - decay) / 30)


def test_a_mode_that_was_never_seen_adds_no_bias_however_fast_it_would_grow():
    model, paths = spde.Model([1, -1e6]), spde.Paths([0, 1, 2], [[9, 2, 1], [np.nan] * 3])
    both, first = (spde.estimate(model, paths, method="ito", modes=n) for n in (2, 1))
    assert both.bias == first.bias < 0


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_observed_modes_are_used_until_they_underflow(dtype):
    model = spde.heat(40)
    paths = spde.simulate(model, 1, dt=1e-3, rng=2)
    normal = paths.log_abs > np.log(float(np.finfo(dtype).smallest_normal))
    expected = naive.mle(model, spde.Paths(paths.t, np.where(normal, paths.u, np.nan)))
    found = spde.estimate(model, spde.Paths(paths.t.astype(dtype), paths.u.astype(dtype)))
    assert found.mle == pytest.approx(expected, rel=10 * float(np.finfo(dtype).eps))
    assert abs(found.mle - 1) < 4 * found.stderr


def test_a_negative_estimate_is_not_clipped_and_the_posterior_finds_its_mass():
    model = spde.heat(20)
    negative = spde.estimate(model, spde.simulate(model, -1, dt=0.01, rng=0))
    assert negative.mle == pytest.approx(-1, abs=0.005)
    assert negative.posterior().mean() == pytest.approx(1 / 722_666, rel=0.01)
    usual = spde.estimate(model, spde.simulate(model, 1, dt=0.01, rng=0))
    posterior = usual.posterior(stats.uniform(0, 5))
    assert posterior.mean() == pytest.approx(usual.mle, abs=1e-11)
    assert posterior.var() == pytest.approx(1 / 722_666)


def test_threads_do_not_change_the_result():
    model = spde.heat(250, sigma=None)
    paths = spde.simulate(spde.heat(250), 1, rng=0)
    one, three = (spde.estimate(model, paths, method="ito", workers=w) for w in (1, 3))
    assert (one.mle, one.sigma, one.bias) == (three.mle, three.sigma, three.bias)


ONE_MODE, UNKNOWN = spde.Model(1), spde.Model(1, sigma=None)


@pytest.mark.parametrize(
    ("model", "u", "options", "message"),
    [
        (ONE_MODE, [1, np.nan, 0], {}, "mode 1 holds no information.*no usable increment"),
        (spde.heat(2), [[0, 0, 0], [3, 2, 1]], {"modes": [2, 1]}, "mode 1 holds no information"),
        (spde.heat(2), [3, 2, 1], {}, "model has 2 modes and the paths have 1"),
        (ONE_MODE, [[3, 2, 1]] * 2, {}, "model has 1 modes and the paths have 2"),
        (ONE_MODE, [3, 2, 1], {"modes": [1, 2]}, r"from 1 to 1, but modes\[1\] is 2"),
        (ONE_MODE, [3, 2, 1], {"method": "euler"}, "method must be one of 'exact', 'ito'"),
        (UNKNOWN, [3, np.nan, 1], {}, "at least two usable increments"),
        (UNKNOWN, [1, 1, 1], {}, "no noise"),
        (ONE_MODE, [1e-300, 1e300, 1], {"method": "ito", "check": False}, "overflows"),
    ],
)
def test_bad_input_is_named(model, u, options, message):
    with pytest.raises(ValueError, match=message):
        spde.estimate(model, spde.Paths([0, 1, 2], u), **options)


def test_a_mask_is_not_taken_for_counts_of_modes():
    with pytest.raises(TypeError, match="not a mask"):
        spde.estimate(ONE_MODE, spde.Paths([0, 1], [2, 1]), modes=[True])


def test_the_search_for_a_floor_sees_the_models_increments():
    model, paths = messy(1)
    paths = spde.Paths(paths.t, np.column_stack([paths.u[:, :-1], model.u0]))  # None ends early.
    data, modes = np.empty((floor.ROWS, 600)), np.arange(6)[::-1].copy()
    count = floor.last_increments(paths.t, paths.log_abs, model.mu, model.q, model.nu, modes, data)
    found = data[[floor.Y, floor.WIDTH, floor.MU, floor.Q], :count]
    change, step, mu, q, nu = naive.increments(model, paths)
    np.testing.assert_allclose(found[:, ::-1], [change + nu * step, step, mu, q], atol=1e-14)
