import pickle

import numpy as np
import pandas as pd
import pytest

from fastest import spde
from fastest.spde._simulate import stream_key
from tests.naive import spde as naive


@pytest.mark.parametrize(("modes", "steps"), [(300, 1), (3, 47), (3, 49), (2, 1537)])
def test_simulate_is_equation_2_4_on_the_stream(modes, steps):
    k = np.arange(1, modes + 1)
    model = spde.Model(k**1.5, q=k**0.3, sigma=0.7, nu=-k, u0=(-0.9) ** k)
    paths = spde.simulate(model, 2, T=3, dt=3 / steps, rng=5, replicate=4)
    key = stream_key(5)
    z = [[0] + [naive.normal(key, m, 4, i) for i in range(steps)] for m in range(modes)]
    noise = 0.7 * model.q[:, None] * np.sqrt(3 / steps) * np.cumsum(z, axis=1)
    fall = np.outer(model.nu + 2 * model.mu + (0.7 * model.q) ** 2 / 2, paths.t)
    np.testing.assert_allclose(paths.log_abs, k[:, None] * np.log(0.9) - fall + noise, 1e-14, 1e-13)
    np.testing.assert_array_equal(paths.sign, (-1) ** k)


def test_draws_do_not_depend_on_modes_horizon_or_threads():
    whole = spde.simulate(spde.heat(40), 1, T=2, dt=2**-13, rng=3, workers=3)
    part = spde.simulate(spde.heat(7), 1, T=1, dt=2**-13, rng=3, workers=1)
    np.testing.assert_array_equal(whole.log_abs[:7, : part.t.size], part.log_abs)


@pytest.mark.parametrize(
    ("T", "dt", "steps"), [(1, 0.3, 4), (0.3, 0.1, 3), (1.1, 0.1, 11), (1, 5e-5, 20_000), (1, 9, 1)]
)
def test_the_grid_ends_exactly_at_T(T, dt, steps):
    t = spde.simulate(spde.heat(1), 1, T=T, dt=dt).t
    assert (t[0], t[-1], t.size) == (0, T, steps + 1)


def test_modes_that_underflow_are_kept_in_logs():
    model = spde.heat(100)
    paths = spde.simulate(model, 1, dt=1e-3, rng=0)
    assert not paths.u[27:, -1].any()
    assert paths.log_abs[-1, -1] == pytest.approx(-10_013, abs=5)
    assert spde.estimate(model, paths).information == pytest.approx(model.information())


def test_a_request_beyond_memory_is_refused_with_its_size():
    with pytest.raises(MemoryError, match=r"would need 168,000\.0 GB"):
        spde.simulate(spde.heat(20), 1, dt=1e-12)


def test_the_field_solves_the_heat_equation_forwards():
    """Equation (5.1) as printed would make it grow."""
    model = spde.heat(200, sigma=1e-9, u0=lambda x: x * (np.pi - x))
    x = np.linspace(0, np.pi, 101)
    u = spde.simulate(model, 2, T=0.2, dt=1e-4, rng=0).field(x)
    np.testing.assert_allclose(u[0], x * (np.pi - x), atol=1e-4)
    u_t, u_xx = (u[-1] - u[-3])[1:-1] / 2e-4, np.diff(u[-2], 2) / x[1] ** 2
    np.testing.assert_allclose(u_t, 2 * u_xx, atol=1e-3)


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        pd.DataFrame,
        lambda u: pd.DataFrame(u).astype("Float64"),
        np.ma.masked_invalid,
        lambda u: np.repeat(u, 2, axis=1)[:, ::2],
    ],
)
def test_any_form_of_array_gives_the_same_paths(form):
    u = np.array([[1, 2, np.nan, 4], [-1, -0.5, -0.25, 0], [0, 0, 0, 0]])
    paths = pickle.loads(pickle.dumps(spde.Paths(pd.Series([0, 1, 2, 5]), form(u))))
    np.testing.assert_allclose(paths.u, u, rtol=1e-15)
    np.testing.assert_array_equal(paths.sign, [1, -1, 0])
    assert repr(paths) == "Paths(3 modes at 4 times from 0 to 5)"


@pytest.mark.parametrize(
    ("t", "u", "message"),
    [
        ([0, 1, 1], [1, 2, 3], r"t\[2\] = 1.0 repeats t\[1\]"),
        ([0, 2, 1], [1, 2, 3], r"t\[2\] = 1.0 comes before t\[1\]"),
        ([0, np.nan], [1, 2], r"t\[1\] is nan"),
        ([0], [1], "at least two times"),
        ([0, 1, 2], np.ones((3, 2)), r"shape \(3, 2\); transpose it"),
        ([0, 1], [1, np.inf], r"u\[0, 1\] is inf"),
    ],
)
def test_bad_observations_are_named(t, u, message):
    with pytest.raises(ValueError, match=message):
        spde.Paths(t, u)


GRID = np.linspace(0, np.pi, 65)
CENTRES = (np.arange(64) + 0.5) * np.pi / 64


@pytest.mark.parametrize("x", [GRID, GRID[1:-1], GRID[:-1], GRID.round(4), CENTRES])
def test_from_field_inverts_field(x):
    exact = CENTRES if x is CENTRES else GRID[np.rint(x / GRID[1]).astype(int)]
    u = np.random.default_rng(0).uniform(1, 2, (64 if x is CENTRES else 63, 3))
    field = spde.Paths([0, 1, 2], u).field(exact)
    field[1, 5] = u[:, 1] = np.nan
    np.testing.assert_allclose(spde.Paths.from_field([0, 1, 2], x, field).u, u, rtol=1e-12)


@pytest.mark.parametrize(
    ("spoil", "least_information"),
    [
        (lambda field: field, 40_000),
        (np.float32, 5000),
        (lambda field: field.astype(np.float32).astype(float), 5000),
        (lambda field: field.round(6), 3000),
        (lambda field: field + np.random.default_rng(0).normal(0, 1e-6, field.shape), 2000),
    ],
)
def test_modes_of_a_field_are_used_only_above_its_floor(spoil, least_information):
    model, scores = spde.heat(20), []
    for seed in range(10):
        paths = spde.simulate(model, 1, dt=1e-3, rng=seed)
        found = spde.Paths.from_field(paths.t, GRID, spoil(paths.field(GRID)))
        used = np.isfinite(found.log_abs[:20])
        np.testing.assert_allclose(found.log_abs[:20][used], paths.log_abs[used], atol=0.02)
        estimate = spde.estimate(model, found)
        assert least_information < estimate.information < model.information()
        scores.append((estimate.mle - 1) / estimate.stderr)
    assert abs(np.mean(scores)) < 1


@pytest.mark.parametrize("points", [8, 12, 22])
def test_a_floor_holds_at_times_when_few_modes_change_sign(points):
    x = np.linspace(0, np.pi, points)
    for seed in range(10):
        paths = spde.simulate(spde.heat(points - 2), 1, dt=0.01, rng=seed)
        found = spde.Paths.from_field(paths.t, x, paths.field(x).round(6))
        used = np.isfinite(found.log_abs)
        np.testing.assert_allclose(found.log_abs[used], paths.log_abs[used], atol=0.05)


def test_modes_that_vanish_within_a_step_are_not_taken_for_the_fields_noise():
    paths = spde.simulate(spde.heat(63), 1, dt=0.25, rng=0)
    found = spde.Paths.from_field(paths.t, GRID, paths.field(GRID))
    np.testing.assert_allclose(found.log_abs[:8, :2], paths.log_abs[:8, :2], atol=1e-5)


def test_a_field_converted_from_single_precision_keeps_its_floor():
    paths, x = spde.simulate(spde.heat(6), 1, dt=0.25, rng=0), np.linspace(0, np.pi, 8)
    field = paths.field(x).astype(np.float32)
    found, wanted = (spde.Paths.from_field(paths.t, x, f) for f in (field.tolist(), field))
    np.testing.assert_array_equal(found.log_abs, wanted.log_abs)


def test_single_precision_subnormals_are_known_in_nullable_columns():
    u = pd.DataFrame([[1, None, 1e-30, 1e-44]], dtype="Float32")
    np.testing.assert_allclose(spde.Paths(range(4), u).u, [[1, np.nan, 1e-30, 0]], rtol=1e-6)


def test_from_field_refuses_other_grids_and_true_sign_changes():
    field = np.outer([1, 0.5, -0.5], np.sin(GRID))
    with pytest.raises(ValueError, match="mode 1 changes sign at t = 2"):
        spde.Paths.from_field([0, 1, 2], GRID, field)
    with pytest.raises(ValueError, match="even grid over"):
        spde.Paths.from_field([0, 1, 2], GRID / np.pi, field)
    with pytest.raises(ValueError, match=r"\(3, 65\)"):
        spde.Paths.from_field([0, 1, 2], GRID, field.T)
