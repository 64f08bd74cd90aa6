"""Fields on intervals and boxes, with each kind of end, and the modes that alias on a grid."""

from dataclasses import replace

import numpy as np
import pytest

from fastest import spde
from fastest.spde._basis import Axis
from tests.naive import spde as naive

BOUNDARIES = pytest.mark.parametrize("boundary", ["dirichlet", "neumann", "periodic"])


def centres(cells, length=np.pi):
    return (np.arange(cells) + 0.5) * length / cells


@BOUNDARIES
@pytest.mark.parametrize("length", [(2.5,), (2, 3), (1, 2, 1.5)])
def test_the_modes_are_the_lowest_orthonormal_eigenfunctions(boundary, length):
    model = spde.heat(12, length=length, boundary=boundary, alpha=0.5)
    k = {"dirichlet": range(1, 13), "neumann": range(12), "periodic": range(-12, 13, 2)}[boundary]
    values = sum(np.ix_(*[(np.pi * np.array(k) / side) ** 2 for side in length]))
    np.testing.assert_allclose(model.mu, np.sort(values, axis=None)[:12])
    np.testing.assert_allclose(model.q[1:] ** 4, model.mu[1:])

    x, functions = tuple(centres(24, side) for side in length), []
    for u0 in np.eye(12):
        functions.append(spde.simulate(replace(model, u0=u0), 1, dt=1).field(x)[0])
    flat, cell = np.reshape(functions, (12, -1)), np.prod(length) / 24 ** len(length)
    np.testing.assert_allclose(flat @ flat.T * cell, np.eye(12), atol=1e-12)
    paths = spde.simulate(replace(model, u0=np.eye(12)[-1]), 1, dt=1)
    near = paths.field(tuple(0.3 + 1e-4 * np.arange(-1, 2) for _ in length))[0]
    curvature = sum(np.diff(near, 2, axis).flat[near.size // 6] for axis in range(near.ndim)) / 1e-8
    assert -curvature == pytest.approx(model.mu[-1] * near.flat[near.size // 2], rel=1e-5)


@BOUNDARIES
@pytest.mark.parametrize("length", [(2.5,), (2, 3), (1, 2, 1.5)])
@pytest.mark.parametrize("grid", [centres, lambda cells, side: np.linspace(0, side, cells + 1)])
def test_from_field_inverts_field(boundary, length, grid):
    model = spde.heat(9, length=length, boundary=boundary, noise="additive")
    paths, x = spde.simulate(model, 0.1, dt=0.02, rng=0), tuple(grid(13, side) for side in length)
    found = spde.Paths.from_field(paths.t, x, paths.field(x), model)
    np.testing.assert_allclose(found.u, paths.u, atol=1e-12)
    assert spde.estimate(model, found).mle == pytest.approx(spde.estimate(model, paths).mle)


def test_functions_are_projected_in_every_basis():
    neumann = spde.heat(4, length=2, boundary="neumann", u0=lambda x: 3 + np.cos(np.pi * x))
    np.testing.assert_allclose(neumann.u0, [3 * 2**0.5, 0, 1, 0])
    periodic = spde.heat(5, length=2, boundary="periodic", u0=lambda x: np.sin(2 * np.pi * x))
    np.testing.assert_allclose(periodic.u0, [0, 0, 0, 0, 1])
    sides = {"length": (np.pi, 2 * np.pi), "boundary": ("dirichlet", "neumann")}
    box = spde.heat(4, u0=lambda x, y: np.sin(x) * np.cos(y), **sides)
    np.testing.assert_allclose(box.u0, [0, 0, np.pi / 2**0.5, 0])


@pytest.mark.parametrize(
    "x", [np.linspace(0, np.pi, 65), centres(32), np.arange(1, 16) * np.pi / 16]
)
@pytest.mark.parametrize("decimals", [4, 15])
@pytest.mark.parametrize(
    ("drawn", "offset", "assumed"),
    [("neumann", 0, "dirichlet"), ("dirichlet", 0.01, "dirichlet"), ("dirichlet", 0, "neumann")],
)
def test_ends_of_another_kind_are_refused(x, decimals, drawn, offset, assumed):
    paths = spde.simulate(spde.heat(10, boundary=drawn), 1, dt=0.01, rng=0)
    x = centres(x.size) if assumed == "neumann" else x
    field = (paths.field(x) + offset).round(decimals)
    with pytest.raises(ValueError, match=f"not '{assumed}'.*`boundary`"):
        spde.Paths.from_field(paths.t, x, field, spde.heat(10, boundary=assumed))


@pytest.mark.parametrize("assumed", ["dirichlet", "periodic"])
def test_free_ends_of_a_rough_field_are_refused(assumed):
    paths = spde.simulate(
        spde.heat(200, boundary="neumann", noise="additive", u0=0), 1, T=3, dt=0.01, rng=0
    )
    model = spde.heat(10, noise="additive", boundary=assumed)
    with pytest.raises(ValueError, match="`boundary`"):
        spde.Paths.from_field(paths.t, centres(32), paths.field(centres(32)), model)


@pytest.mark.parametrize("model", [None, spde.heat(20)])
@pytest.mark.parametrize("dt", [0.05, 1e-4])
@pytest.mark.parametrize("u0", [None, 0])
def test_a_field_whose_modes_change_sign_is_told_about_additive_noise(model, dt, u0):
    paths = spde.simulate(spde.heat(20, noise="additive", u0=u0), 1, dt=dt, rng=0)
    field = paths.field(centres(32))
    with pytest.raises(ValueError, match="`noise='additive'`"):
        spde.estimate(spde.heat(20), spde.Paths.from_field(paths.t, centres(32), field, model))


def test_modes_that_were_cut_at_a_floor_do_not_serve_another_law():
    paths = spde.simulate(spde.heat(5), 1, dt=0.01, rng=0)
    field, noisy = paths.field(centres(8)), spde.heat(5, error=None)
    field += np.random.default_rng(0).normal(0, 1e-5, field.shape)
    with pytest.raises(ValueError, match="give it this model"):
        spde.estimate(noisy, spde.Paths.from_field(paths.t, centres(8), field))
    found = spde.estimate(noisy, spde.Paths.from_field(paths.t, centres(8), field, noisy))
    assert found.error == pytest.approx(1e-5 * (np.pi / 8) ** 0.5, rel=0.2)


def test_cutting_at_the_floor_does_not_bias_the_estimate():
    model, x, scores = spde.heat(10), centres(32), []
    for seed in range(300):
        paths = spde.simulate(model, 1, dt=0.01, rng=seed)
        found = spde.estimate(
            model, spde.Paths.from_field(paths.t, x, paths.field(x).round(4), model)
        )
        scores.append((found.mle - 1) / found.stderr)
    assert (np.mean(scores), np.std(scores)) == pytest.approx((0, 1), abs=0.17)


def aliased(model, cells, seed, drawn=600, **grid):
    many = spde.heat(drawn, noise="additive", u0=model.u0 if isinstance(model.u0, str) else 0)
    paths = spde.simulate(many, 1, rng=seed, **grid)
    return spde.Paths.from_field(paths.t, centres(cells), paths.field(centres(cells)), model)


@pytest.mark.parametrize("dt", [0.1, 0.001])
@pytest.mark.parametrize("u0", [0, "stationary"])
def test_pooled_aliases_give_the_likelihood_of_all_of_them(dt, u0):
    """At the shorter step the aliases have memory."""
    model = spde.heat(8, noise="additive", u0=u0)
    paths = aliased(model, 8, 0, T=100 * dt, dt=dt)
    found, folds = spde.estimate(model, paths), 16 * np.r_[0, 1:60, -59:0]

    def plain(theta):
        total = 0
        for k, u in enumerate(paths.u, 1):
            rates = theta * np.array(list(dict.fromkeys((k + folds) ** 2)))
            rest = (2 * (1 + (k < 8)) / (16**2 * 59.5) / (4 * theta)) ** 0.5
            total += naive.additive_loglik(paths.t, u, rates, 0 * rates + 1, rest, u0 != 0)
        return total

    thetas = found.mle + found.stderr * np.array([-1, 1])
    ours, theirs = (
        found.loglik(thetas) - found.loglik(found.mle),
        [*map(plain, thetas)] - plain(found.mle),
    )
    np.testing.assert_allclose(ours, theirs, atol=0.1)


def test_aliasing_is_allowed_for_by_default():
    model, found, ignored = spde.heat(31, noise="additive", u0=0), [], []
    for seed in range(30):
        paths = aliased(model, 32, seed, drawn=2000, dt=0.01)
        found.append(spde.estimate(model, paths))
        ignored.append(spde.estimate(model, spde.Paths(paths.t, paths.u), check=False).mle)
    assert np.mean([one.mle for one in found]) == pytest.approx(1.005, abs=0.02)
    assert np.mean([one.stderr for one in found]) == pytest.approx(0.029, rel=0.05)
    assert np.mean(ignored) == pytest.approx(0.675, abs=0.02)


def test_a_field_that_is_smoother_than_its_model_has_its_aliasing_estimated():
    model = spde.heat(20, noise="additive", u0=0)
    found = [
        spde.estimate(model, aliased(model, 32, seed, drawn=32, dt=0.01)) for seed in range(30)
    ]
    assert np.mean([one.mle for one in found]) == pytest.approx(1, abs=0.045)
    assert np.mean([one.interval()[0] < 1 < one.interval()[1] for one in found]) > 0.8


def test_the_pacifics_rates(public_file):
    table = np.loadtxt(public_file("data/pacific_sst.csv"), delimiter=",", skiprows=1)
    model = replace(spde.heat(10, noise="additive", boundary="neumann", reaction=True), q=None)
    field = table[:, 1:] - table[:, 1:].mean(axis=0)
    found = spde.estimate(model, spde.Paths.from_field(table[:, 0], centres(65), field, model))
    assert found.mle == pytest.approx([0.364, 0.933], abs=5e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: spde.heat(3, length=[1] * 4), "one, two or three"),
        (lambda: spde.heat(3, length=0), "length must be positive"),
        (lambda: spde.heat(3, boundary="robin"), "boundary must be one of"),
        (lambda: spde.simulate(spde.heat(3, length=(1, 1)), 1, dt=1).field([0, 1]), "tuple of 2"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def rough(boundary, seed=0, u0=0, T=1):
    model = spde.heat(300, boundary=boundary, noise="additive", u0=u0)
    paths = spde.simulate(model, 1, T=T, dt=0.01, rng=seed)
    return paths.t, centres(32), paths.field(centres(32))


@pytest.mark.parametrize("assumed", ["neumann", "periodic"])
def test_held_ends_of_a_rough_field_are_refused(assumed):
    model = spde.heat(10, noise="additive", boundary=assumed)
    for seed in range(5):
        with pytest.raises(ValueError, match=r"hardly moves.*`check=False`"):
            spde.Paths.from_field(*rough("dirichlet", seed, T=4), model)
    assert spde.Paths.from_field(*rough("dirichlet"), model, check=False).sign.size == 10


def test_an_offset_within_a_rough_fields_own_scatter_is_refused():
    for seed in range(5):
        t, x, field = rough("dirichlet", seed)
        with pytest.raises(ValueError, match="subtract the field's offset"):
            spde.Paths.from_field(t, x, field + 0.5, spde.heat(10, noise="additive"))


@BOUNDARIES
def test_a_start_that_breaks_the_boundary_condition_is_not_refused(boundary):
    model = spde.heat(10, noise="additive", boundary=boundary)
    for seed in range(10):
        t, x, field = rough(boundary, seed, u0=lambda x: 3 * x)
        assert spde.Paths.from_field(t, x, field, model).sign.size == 10


def test_samples_that_a_grid_has_aliased_are_left_out_under_multiplicative_noise():
    model, scores = spde.heat(20), []
    for seed in range(100):
        paths = spde.simulate(spde.heat(100), 1, T=0.2, dt=0.001, rng=seed)
        modes = spde.Paths.from_field(paths.t, centres(20), paths.field(centres(20)), model)
        both = (spde.estimate(model, modes, check=check) for check in (True, False))
        scores.append([(found.mle - 1) / found.stderr for found in both])
    checked, unchecked = np.mean(scores, axis=0)
    assert abs(checked) < 0.3 < 2 < unchecked


def test_a_grid_that_resolves_no_mode_is_refused():
    model = spde.heat(4, u0=1)
    paths = spde.simulate(model, 1, T=0.01, dt=0.001, rng=0)
    modes = spde.Paths.from_field(paths.t, centres(4), paths.field(centres(4)), model)
    with pytest.raises(ValueError, match=r"does not resolve.*`check=False`"):
        spde.estimate(model, modes)
    assert spde.estimate(model, modes, check=False).mle == pytest.approx(
        spde.estimate(model, paths).mle
    )


@pytest.mark.parametrize("boundary", ["dirichlet", "periodic"])
@pytest.mark.parametrize("cells", [12, 16])
def test_a_record_too_short_to_diffuse_over_a_cell_is_not_refused(boundary, cells):
    model = spde.heat(200, sigma=0.01, boundary=boundary)
    paths = spde.simulate(model, 1, T=0.001, dt=1e-4, rng=0)
    found = spde.Paths.from_field(paths.t, centres(cells), paths.field(centres(cells)), model)
    assert found.sign.size >= cells - 1


def test_periodic_ends_must_join_in_their_slope_too():
    for seed in range(5):
        paths = spde.simulate(spde.heat(10), 1, dt=0.01, rng=seed)
        field, model = paths.field(centres(16)), spde.heat(9, boundary="periodic")
        with pytest.raises(ValueError, match="does not join up"):
            spde.Paths.from_field(paths.t, centres(16), field, model)


def test_free_ends_that_are_quiet_by_chance_are_not_refused():
    drawn, model = (spde.heat(n, noise="additive", boundary="periodic", u0=0) for n in (200, 15))
    for seed in range(9000, 9060):
        paths = spde.simulate(drawn, 1, dt=0.01, rng=seed)
        found = spde.Paths.from_field(paths.t, centres(16), paths.field(centres(16)), model)
        assert found.sign.size == 15


@pytest.mark.parametrize("points", [(3, 40, 5), (30, 2, 1)])
def test_the_field_of_a_box_is_the_sum_of_its_modes(points):
    boundary = "dirichlet", "neumann", "periodic"
    model = spde.heat(200, noise="additive", length=(1.0, 4.0, 2.0), boundary=boundary)
    paths, rng = spde.simulate(model, 0.01, dt=0.25, rng=0), np.random.default_rng(0)
    x = [rng.random(size) for size in points]
    factors = map(Axis.functions, model.basis.axes, model.basis.indices(200), x)
    expected = np.einsum("kn,kx,ky,kz->nxyz", paths.u, *factors)
    np.testing.assert_allclose(paths.field(x), expected, atol=1e-12)
