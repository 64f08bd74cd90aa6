from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from fastest import spde
from fastest._kernels.spde.modes import maybe_too_wide

MODEL = spde.heat(10)
BOTH = pytest.mark.parametrize("model", [MODEL, replace(MODEL, sigma=None)], ids=["known", "fit"])


def driven_by(noise, sigma=1):
    """Paths of MODEL on [0, 1] with these standardised increments."""
    dt = 1 / noise.shape[1]
    steps = -(MODEL.mu[:, None] + sigma**2 / 2) * dt + sigma * np.sqrt(dt) * noise
    logs = np.column_stack([np.zeros(10), steps.cumsum(axis=1)])
    return spde.Paths(np.arange(logs.shape[1]) * dt, np.exp(logs))


@pytest.mark.parametrize(
    ("factor", "steps"), [(2.2, 5000), (3, 100), (10, 3), (1 / 2.2, 5000), (0.1, 5), (20, 1)]
)
def test_a_wrong_sigma_is_refused_with_the_ways_on(factor, steps):
    paths = driven_by(np.random.default_rng(0).normal(size=(10, steps)), factor)
    with pytest.raises(ValueError, match=r"contradict the model.*sigma=None.*check=False"):
        spde.estimate(MODEL, paths)
    assert spde.estimate(MODEL, paths, check=False).information == pytest.approx(25_333)
    assert spde.estimate(replace(MODEL, sigma=None), paths).sigma == pytest.approx(factor, rel=0.5)


@BOTH
@pytest.mark.parametrize("steps", [20, 100, 5000])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda u, rng: u + 1e-14 * rng.uniform(0.1, 1, u.shape),
        lambda u, rng: np.abs(u + rng.normal(0, 1e-14, u.shape)),
        lambda u, rng: np.maximum(u, 1e-14),
    ],
    ids=["offset", "noise", "clipped"],
)
def test_modes_that_sink_into_a_floor_are_named(model, steps, spoil):
    rng = np.random.default_rng(1)
    clean = driven_by(rng.normal(size=(10, steps)))
    paths = spde.Paths(clean.t, spoil(clean.u, rng))
    # Mode 6 reaches the floor at t = 0.9, which a coarse grid cannot show.
    names, good = ("6, 7, 8, 9, 10", 5) if steps >= 100 else ("(7, )?8, 9, 10", "[67]")
    with pytest.raises(ValueError, match=f"modes {names} contradict.*modes={good}`;"):
        spde.estimate(model, paths)
    found = spde.estimate(model, paths, modes=5)
    assert abs(found.mle - 1) < 4 * found.stderr


@pytest.mark.parametrize("steps", [4, 5, 10])
def test_an_unknown_sigma_does_not_hide_a_floor_under_most_modes(steps):
    rng = np.random.default_rng(3)
    for _ in range(10):
        clean = spde.simulate(spde.heat(20), 1, dt=1 / steps, rng=rng)
        paths = spde.Paths(clean.t, np.abs(clean.u + rng.normal(0, 1e-16, clean.u.shape)))
        with pytest.raises(ValueError, match="contradict the model"):
            spde.estimate(spde.heat(20, sigma=None), paths)


@pytest.mark.parametrize("sigma", [1, None])
@pytest.mark.parametrize(
    ("modes", "steps", "noise"),
    [(20, 1, 1e-16), (10, 2, 1e-16), (20, 2, 1e-8), (6, 5, 1e-8), (20, 10, 1e-4), (100, 30, 1e-2)],
)
def test_a_floor_under_few_clean_increments_is_refused(modes, steps, noise, sigma):
    rng = np.random.default_rng(5)
    for _ in range(10):
        clean = spde.simulate(spde.heat(modes), 1, dt=1 / steps, rng=rng)
        assert spde.estimate(spde.heat(modes, sigma=sigma), clean).mle == pytest.approx(1, abs=0.1)
        paths = spde.Paths(clean.t, np.abs(clean.u + rng.normal(0, noise, clean.u.shape)))
        with pytest.raises(ValueError, match="contradict the model"):
            spde.estimate(spde.heat(modes, sigma=sigma), paths)


def test_a_floor_is_named_with_its_height_and_the_samples_above_it_are_enough():
    model, clean = spde.heat(12, sigma=None), spde.simulate(spde.heat(12), 1, dt=0.5, rng=0)
    u = clean.u + np.random.default_rng(0).uniform(0.5e-12, 1e-12, clean.u.shape)
    with pytest.raises(
        ValueError, match=r"modes 5, .* 12 contra.*floor.* 1\.6e-12.*modes=4`;.*NaN"
    ):
        spde.estimate(model, spde.Paths(clean.t, u))
    found = spde.estimate(model, spde.Paths(clean.t, np.where(u > 1e-10, u, np.nan)))
    assert abs(found.mle - 1) < 4 * found.stderr < 0.3


@pytest.mark.parametrize("sigma", [0.01, 0.1])
def test_one_last_sample_on_a_floor_is_refused_if_it_moves_the_estimate(sigma):
    model = spde.heat(3, sigma=sigma)
    clean = spde.simulate(model, 1, dt=0.25, rng=0)
    paths = spde.Paths(clean.t, np.maximum(clean.u, 1e-4))
    assert (clean.u < 1e-4).sum() == 1
    wrong = spde.estimate(model, paths, check=False)
    assert wrong.mle < 1 - 10 * wrong.stderr
    with pytest.raises(ValueError, match=r"mode 3 contra.*floor.*modes=2`;"):
        spde.estimate(model, paths)


@pytest.mark.parametrize("mu", [np.zeros(40) + 1e-3, np.ones(40), np.arange(40.0)])
@pytest.mark.parametrize("theta", [0, 1])
def test_modes_that_merely_end_close_together_are_no_floor(mu, theta):
    for seed, steps in enumerate([1, 1, 1, 2, 3, 10] * 5):
        paths = spde.simulate(spde.Model(mu), theta, dt=1 / steps, rng=seed)
        for sigma in (0.6, 1.7, None):
            assert spde.estimate(spde.Model(mu, sigma=sigma), paths).stderr > 0


@BOTH
@pytest.mark.parametrize(
    "cut",
    [lambda u: u.astype(np.float32), lambda u: np.where(u > 1e-8, u, np.nan)],
    ids=["underflow", "masked"],
)
def test_modes_that_were_cut_off_at_one_level_are_no_floor(model, cut):
    rough = spde.heat(50, alpha=1)
    for seed in range(10):
        clean = spde.simulate(rough, 0.01, dt=1e-3, rng=seed)
        paths = spde.Paths(clean.t, cut(clean.u))
        assert spde.estimate(replace(rough, sigma=model.sigma), paths).stderr > 0


def test_an_outlier_at_the_end_of_a_short_path_is_no_floor():
    for seed in range(20):
        noise = np.random.default_rng(seed).normal(size=10)
        noise[-1] = 200
        paths = spde.Paths(np.arange(11), np.exp(np.r_[0, np.cumsum(noise - 1.5)]))
        assert spde.estimate(spde.Model(1, sigma=None), paths).sigma > 3


def test_an_unknown_sigma_does_not_hide_a_first_mode_that_stands_still():
    clean = driven_by(np.random.default_rng(0).normal(size=(10, 500)))
    paths = spde.Paths(clean.t, np.vstack([np.ones(501), clean.u[1:]]))
    with pytest.raises(ValueError, match="of mode 1 contradict"):
        spde.estimate(replace(MODEL, sigma=None), paths)


@pytest.mark.parametrize(
    ("model", "dt", "seeds"),
    [
        (spde.heat(50, alpha=2), 1e-3, 10),
        (spde.heat(20, sigma=200), 0.01, 30),
        (spde.heat(3), 0.5, 2500),
    ],
    ids=["rough modes", "large sigma", "six increments"],
)
def test_clean_data_pass_though_the_first_increments_misjudge_sigma(model, dt, seeds):
    unknown = replace(model, sigma=None)
    for seed in range(seeds):
        assert spde.estimate(unknown, spde.simulate(model, 1, dt=dt, rng=seed)).stderr > 0


@pytest.mark.parametrize("freedom", [1, 5, 20])
def test_the_screen_of_spreads_bounds_the_chance_closely(freedom):
    assert not maybe_too_wide(stats.chi2.isf(1e-9, freedom), freedom, 1e-9)
    assert maybe_too_wide(stats.chi2.isf(1e-11, freedom), freedom, 1e-9)


@pytest.mark.parametrize(("steps", "refused"), [(1, False), (2, True)])
def test_it_takes_two_increments_to_show_that_a_mode_stands_still(steps, refused):
    paths = spde.Paths(np.arange(steps + 1), np.array([[1, 1, 1], [1, 3, 1]])[:, : steps + 1])
    with pytest.raises(ValueError, match="mode 1 contradict") if refused else nullcontext():
        assert spde.estimate(spde.Model([1, 0]), paths).mle == -0.5


@pytest.mark.parametrize("mode", [0, 4, 9])
def test_one_outlier_does_not_frame_the_rest_of_its_mode(mode):
    noise = np.random.default_rng(4).normal(size=(10, 30))
    noise[mode, 7] = 200
    assert spde.estimate(MODEL, driven_by(noise)).information == pytest.approx(25_333)


@BOTH
@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, size: rng.normal(size=size),
        lambda rng, size: rng.normal(0, 1.5, size),
        lambda rng, size: rng.normal(0, 0.55, size),
        lambda rng, size: rng.standard_t(3, size),
        lambda rng, size: rng.standard_t(3, size) / np.sqrt(3),
        lambda rng, size: rng.standard_t(2.5, size),
        lambda rng, size: rng.laplace(size=size) / np.sqrt(2),
        lambda rng, size: rng.normal(size=size) * np.where(rng.random(size) < 0.01, 30, 1),
    ],
)
def test_clean_and_heavy_tailed_data_pass(model, draw):
    rng = np.random.default_rng(2)
    for steps in (1, 2, 5, 20, 100, 3000):
        for _ in range(25):
            paths = driven_by(draw(rng, (10, steps)))
            assert spde.estimate(model, paths).mle == spde.estimate(model, paths, check=False).mle
