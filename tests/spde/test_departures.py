"""Data that depart from their model get the right interval, or a refusal with a mend that works."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from fastest import spde

BOTH = pytest.mark.parametrize("known", [True, False], ids=["known", "fit"])
ADDITIVE = spde.heat(10, noise="additive")


def fitted(model, known):
    return model if known else replace(model, sigma=None)


def coverage(fit, model, dt, spoil=lambda u: u, trials=400):
    hits = 0
    for seed in range(trials):
        paths = spde.simulate(model, 1, dt=dt, rng=seed)
        low, high = spde.estimate(fit, spde.Paths(paths.t, spoil(paths.u))).interval()
        hits += low < 1 < high
    return hits / trials


@BOTH
@pytest.mark.parametrize(
    ("model", "dt", "spoil"),
    [
        (spde.heat(5, sigma=0.5), 0.02, lambda u: u.round(4)),
        (spde.heat(5, sigma=0.5), 0.002, lambda u: np.float32(u.round(4))),
        (spde.heat(5, sigma=0.005), 0.1, lambda u: (1e4 * u).round().astype(int)),
        (ADDITIVE, 0.01, lambda u: u.round(1)),
        (spde.heat(5, sigma=0.5), 0.02, lambda u: u.round(4) / 2.54),
        (spde.heat(5, sigma=0.5), 0.02, lambda u: ((u * 2**14).round() / 2**14).round(7)),
    ],
    ids=["decimals", "single", "counts", "additive", "other units", "converter"],
)
def test_rounded_values_give_the_answer(known, model, dt, spoil):
    assert coverage(fitted(model, known), model, dt, spoil) == pytest.approx(0.95, abs=0.033)


def test_rounding_that_hides_all_noise_points_to_the_error():
    t = np.linspace(0, 1, 21)
    paths = spde.Paths(t, np.exp(-np.outer([1, 4], t)).round(2))
    with pytest.raises(ValueError, match=r"rounded to 0\.01.*`error=0\.0029`"):
        spde.estimate(spde.heat(2, sigma=1e-3), paths)
    assert spde.estimate(spde.heat(2, sigma=1e-3, error=0.0029), paths).mle == pytest.approx(
        1, 0.01
    )


@BOTH
@pytest.mark.parametrize(
    "model",
    [
        spde.heat(10, error=0.05, relative=True),
        spde.heat(10, error=1e-4),
        replace(ADDITIVE, error=0.03),
    ],
    ids=["relative", "absolute", "additive"],
)
def test_measurement_error_is_refused_with_a_mend_that_works(known, model):
    paths = spde.simulate(model, 1, dt=1e-3, rng=0)
    with pytest.raises(ValueError, match="`error=None`") as refusal:
        spde.estimate(replace(fitted(model, known), error=0, relative=False), paths)
    assert "sigma=None" not in str(refusal.value)
    found = spde.estimate(replace(fitted(model, known), error=None), paths)
    assert abs(found.mle - 1) < 3 * found.stderr
    assert found.error == pytest.approx(model.error, rel=0.05)


def test_a_refusal_does_not_advise_what_is_set():
    paths = spde.simulate(spde.heat(10, error=0.05, relative=True), 1, dt=1e-3, rng=0)
    with pytest.raises(ValueError, match="`relative=True`") as refusal:
        spde.estimate(spde.heat(10, sigma=None, error=None), paths)
    assert "error=None" not in str(refusal.value)
    assert "sigma=None" not in str(refusal.value)


@BOTH
@pytest.mark.parametrize("dt", [0.02, 0.001])
@pytest.mark.parametrize("common", [np.ones(20), np.sign(np.arange(20) - 6.5)], ids=["one", "two"])
def test_correlated_modes_widen_the_interval(known, dt, common):
    model = spde.Model(spde.heat(20).mu, np.column_stack([0.5 * np.eye(20), common]))
    fit = fitted(spde.heat(20, sigma=1.25**0.5), known)
    assert coverage(fit, model, dt, trials=300) == pytest.approx(0.95, abs=0.04)


def test_correlated_additive_modes_widen_the_interval():
    model, hits = spde.Model(np.linspace(4, 6, 10), u0=0, noise="additive"), 0
    for seed in range(200):
        rng, u = np.random.default_rng(seed), np.zeros((201, 10))
        noise = 0.4 * rng.normal(size=(200, 10)) + 0.84**0.5 * rng.normal(size=(200, 1))
        decay, spread = (
            np.exp(-0.05 * model.mu),
            (-np.expm1(-0.1 * model.mu) / (2 * model.mu)) ** 0.5,
        )
        for i, step in enumerate(noise):
            u[i + 1] = decay * u[i] + spread * step
        found = spde.estimate(replace(model, sigma=None), spde.Paths(0.05 * np.arange(201), u.T))
        hits += found.interval()[0] < 1 < found.interval()[1]
    assert hits / 200 == pytest.approx(0.95, abs=0.05)


def test_a_sigma_that_is_somewhat_too_small_widens_the_interval():
    paths = spde.simulate(spde.heat(10, sigma=1.5), 1, dt=1e-3, rng=0)
    assert spde.estimate(spde.heat(10), paths).stderr == pytest.approx(1.5 / 25_333**0.5, rel=0.05)


@BOTH
@pytest.mark.parametrize("dt", [0.02, 0.001])
@pytest.mark.parametrize(
    ("change", "mend", "message"),
    [
        ({"nu": 10}, spde.heat(10, reaction=True), "`reaction=True`"),
        ({"mu": np.arange(10) ** 2}, spde.heat(10, boundary="neumann"), "`boundary`"),
    ],
)
def test_a_drift_of_another_shape_is_refused_with_a_mend_that_works(
    known, dt, change, mend, message
):
    for seed in range(10):
        paths = spde.simulate(replace(spde.heat(10), **change), 1, dt=dt, rng=seed)
        with pytest.raises(ValueError, match=message):
            spde.estimate(fitted(spde.heat(10), known), paths)
        assert np.ravel(spde.estimate(fitted(mend, known), paths).mle)[0] == pytest.approx(
            1, abs=0.04
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sigma": 1.2}, "`sigma=None`"),
        ({"q": np.arange(1, 11) ** 0.5}, "`q=None`"),
        ({"nu": 40}, "`reaction=True`"),
    ],
)
def test_additive_data_that_contradict_their_model_are_refused(change, message):
    paths = spde.simulate(replace(ADDITIVE, **change), 1, T=5, dt=0.005, rng=0)
    with pytest.raises(ValueError, match=message):
        spde.estimate(ADDITIVE, paths)


def test_smoothed_data_are_refused():
    paths = spde.simulate(ADDITIVE, 1, dt=0.001, rng=0)
    smoothed = spde.Paths(paths.t[1:], paths.u[:, 1:] + paths.u[:, :-1])
    with pytest.raises(ValueError, match=r"repeat the one before.*further apart"):
        spde.estimate(replace(ADDITIVE, sigma=None), smoothed)


def test_a_change_of_sign_names_its_place_and_additive_noise():
    paths = spde.Paths([0, 1, 2], [[3, 2, 1], [1, 2, -1]])
    with pytest.raises(ValueError, match=r"mode 2 changes sign at t = 2 \(u\[1, 2\].*additive"):
        spde.estimate(spde.heat(2), paths)
    assert spde.estimate(spde.heat(2), paths, modes=1).mle == pytest.approx(np.log(3) / 2 - 0.5)
    np.testing.assert_array_equal(paths.sign, [1, np.nan])


@BOTH
@pytest.mark.parametrize("steps", [3, 10, 100])
@pytest.mark.parametrize(
    "model", [spde.heat(10), spde.heat(10, reaction=True), ADDITIVE, replace(ADDITIVE, error=0.05)]
)
def test_valid_data_keep_the_models_own_answer(known, steps, model):
    fit, theta = fitted(model, known), np.ones(model.mu.shape[1:])
    for seed in range(50):
        paths = spde.simulate(model, theta, T=steps / 100, dt=0.01, rng=seed)
        checked, unchecked = (spde.estimate(fit, paths, check=check) for check in (True, False))
        np.testing.assert_array_equal(checked.stderr, unchecked.stderr)


def test_a_steady_state_is_refused():
    paths = spde.simulate(ADDITIVE, 1, T=5, dt=0.01, rng=0)
    shifted = spde.Paths(paths.t, paths.u + 0.5 / np.arange(1, 11)[:, None])
    with pytest.raises(ValueError, match="steady state, subtract it"):
        spde.estimate(replace(ADDITIVE, sigma=None), shifted)


def test_heavy_tails_widen_the_interval_under_additive_noise():
    fit, scores = replace(ADDITIVE, sigma=None), []
    decay = np.exp(-0.01 * ADDITIVE.mu)
    for seed in range(200):
        noise, u = np.random.default_rng(seed).standard_t(4, (100, 10)), np.zeros((101, 10))
        for i, step in enumerate(noise * np.sqrt((1 - decay**2) / ADDITIVE.mu)):
            u[i + 1] = decay * u[i] + step
        with suppress(
            ValueError
        ):  # A gross outlier can spoil the whole fit, which is then refused.
            found = spde.estimate(fit, spde.Paths(0.01 * np.arange(101), u.T))
            scores.append((found.mle - 1) / found.stderr)
    assert len(scores) >= 198
    assert np.std(scores) == pytest.approx(1, abs=0.15)


def outcomes(fit, make_paths, theta, trials=40):
    """The messages of the refusals, and whether each other interval holds θ."""
    messages, hits = [], []
    for seed in range(trials):
        try:
            low, high = spde.estimate(fit, make_paths(seed)).interval()
        except ValueError as error:
            messages.append(str(error))
        else:
            hits.append(np.all((low < theta) & (theta < high)))
    return messages, hits


def test_an_error_on_an_uneven_grid_is_refused():
    def make_paths(seed):
        rng, paths = np.random.default_rng(seed), spde.simulate(ADDITIVE, 1, dt=1e-4, rng=seed)
        kept = np.sort(rng.choice(paths.t.size, 200, replace=False))
        return spde.Paths(paths.t[kept], rng.normal(paths.u[:, kept], 0.015))

    messages, _ = outcomes(replace(ADDITIVE, sigma=None), make_paths, 1)
    assert len(messages) == 40
    assert all("`error=None`" in message for message in messages)
    messages, hits = outcomes(replace(ADDITIVE, sigma=None, error=None), make_paths, 1)
    assert (len(messages), sum(hits) >= 35) == (0, True)


@BOTH
def test_a_start_out_of_equilibrium_is_refused(known):
    fit = fitted(replace(ADDITIVE, u0="stationary"), known)
    start = replace(ADDITIVE, u0=2.0)
    messages, _ = outcomes(fit, lambda seed: spde.simulate(start, 1, dt=0.01, rng=seed), 1, 10)
    assert sum("leave out `u0='stationary'`" in message for message in messages) == 10


@pytest.mark.parametrize("offset", [2, 30])
def test_an_offset_in_a_constant_mode_does_not_pass_for_a_rate_of_zero(offset):
    rod = {"noise": "additive", "length": 2.0, "boundary": "neumann", "reaction": True}
    model, theta = spde.heat(16, sigma=0.3, u0="stationary", **rod), np.array([0.05, 0.5])

    def make_paths(seed):
        paths = spde.simulate(model, theta, T=40, dt=0.1, rng=seed)
        return spde.Paths(paths.t, paths.u + offset * np.eye(16, 1))

    messages, hits = outcomes(spde.heat(16, sigma=None, **rod), make_paths, theta)
    assert all("subtract it" in message for message in messages)
    assert len(messages) + sum(hits) >= 37


def test_correlated_modes_widen_the_interval_behind_measurement_error():
    t, rates = np.linspace(0, 1, 201), np.arange(1, 8)[:, None] ** 2

    def make_paths(seed):
        rng = np.random.default_rng(seed)
        noise = 0.3**0.5 * rng.normal(size=(7, 201)) + 0.7**0.5 * rng.normal(size=201)
        logs = -(rates + 0.125) * t + 0.5 * t[1] ** 0.5 * noise.cumsum(axis=1)
        return spde.Paths(t, np.exp(rng.normal(logs, 0.15)))

    messages, hits = outcomes(
        spde.heat(7, sigma=None, error=None, relative=True), make_paths, 1, 200
    )
    assert not messages
    assert np.mean(hits) >= 0.92


def test_rounding_may_make_a_modes_few_increments_equal():
    t, k = np.linspace(0, 1.5, 81), np.arange(1, 8)[:, None]

    def make_paths(seed):
        noise = np.random.default_rng(seed).normal(size=(7, 80))
        logs = (-(0.7 * k**2 + 0.08) * t[1] + 0.4 * t[1] ** 0.5 * noise).cumsum(axis=1)
        return spde.Paths(t, (2 / k**2 * np.exp(np.pad(logs, [(0, 0), (1, 0)]))).round(3))

    messages, hits = outcomes(spde.heat(7, sigma=None), make_paths, 0.7, 300)
    assert not messages
    assert np.mean(hits) == pytest.approx(0.95, abs=0.035)
