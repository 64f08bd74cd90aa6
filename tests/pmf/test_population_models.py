import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import least_squares

import fastest
from fastest import pmf
from fastest.pmf import models
from tests.naive import models as naive

X = np.linspace(0, 1, 41)
BUMP = np.exp(-(((X - 0.3) / 0.08) ** 2))
RNG = np.random.default_rng(0)
TIME = RNG.choice([0.0, 0.4, 1.0, 1.3, 3.0], 23)
PLACE_AND_TIME = np.array([RNG.uniform(0, 1, 23), TIME])
NODES = RNG.uniform(0.5, 2, (2, 300))


def predator_and_prey(t, y, a, b):
    return a * y[0] - y[0] * y[1], y[0] * y[1] - b * y[1]


CASES = {
    "logistic": (models.logistic(2, 50), TIME, NODES[:1]),
    "sinko_streifer": (models.sinko_streifer(X, BUMP), PLACE_AND_TIME, NODES),
    "fisher_kpp": (models.fisher_kpp(X, BUMP, 2, cells=40), PLACE_AND_TIME, NODES * [[0.01], [3]]),
    "ode": (models.ode(predator_and_prey, [1, 0.5]), TIME, NODES),
}


@pytest.mark.parametrize(("model", "t", "nodes"), CASES.values(), ids=CASES)
class TestEveryModel:
    def test_a_node_gives_the_same_bits_in_any_company(self, model, t, nodes):
        together = model(t[..., None], *nodes)
        assert together.shape == (23, 300)
        assert_array_equal(model(t[..., None], *nodes[:, :4:-7]), together[:, :4:-7])
        for k in (0, 17, 299):
            assert_array_equal(model(t, *nodes[:, k].tolist()), together[:, k], strict=True)

    def test_the_order_of_points_does_not_matter(self, model, t, nodes):
        order = TIME.argsort()
        assert_array_equal(model(t[..., order], *nodes[:, 0]), model(t, *nodes[:, 0])[order])

    def test_one_point_gives_a_number(self, model, t, nodes):
        value = model(t[..., TIME.argmax()], *nodes[:, 0])
        assert isinstance(value, float)
        assert value == pytest.approx(model(t, *nodes[:, 0])[TIME.argmax()], rel=1e-4)

    def test_differences_give_derivatives(self, model, t, nodes):
        def slope(step):
            up, down = (model(t[..., None], *(nodes * (1 + s))) for s in (step, -step))
            return (up - down) / (2 * step)

        fine, coarse = slope(1e-8), slope(1e-7)
        assert np.abs(fine - coarse).max() < 1e-5 * np.abs(coarse).max()

    def test_it_pickles_and_says_what_it_is(self, model, t, nodes):
        copy = pickle.loads(pickle.dumps(model))
        assert_array_equal(copy(t, *nodes[:, 0]), model(t, *nodes[:, 0]))
        assert repr(copy).split("(")[0] in CASES
        assert len(repr(copy)) < 100

    def test_bad_calls_are_named(self, model, t, nodes):
        with pytest.raises(ValueError, match="last axis of length 1"):
            model(t, *nodes)
        with pytest.raises(ValueError, match="must be finite"):
            model(t, *np.nan * nodes[:, 0])


@pytest.mark.parametrize(
    ("make", "values", "case"),
    [
        (models.logistic, {"y0": 2.0, "capacity": 3.0}, "logistic"),
        (partial(models.logistic, 2), {"capacity": 3.0}, "logistic"),
        (
            partial(models.sinko_streifer, X, BUMP),
            {"max_size": 2, "mortality": 3},
            "sinko_streifer",
        ),
        (partial(models.fisher_kpp, X, BUMP, cells=40), {"capacity": 3.0}, "fisher_kpp"),
    ],
)
def test_a_range_makes_a_constant_a_nuisance_parameter(make, values, case, tmp_path):
    _, t, nodes = CASES[case]
    arguments = t[..., None], *nodes[: 2 if case == "fisher_kpp" else 1, :5]
    fixed, free = make(**values), make(**{name: [1, 4] for name in values})
    free.save(tmp_path / "model.npz")
    for model in (free, fastest.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(free))):
        assert model.nuisance == dict.fromkeys(values, (1, 4))
        assert_array_equal(model(*arguments, **values), fixed(*arguments))
        assert "=(1, 4)" in repr(model)
    assert not fixed.nuisance
    assert not free.takes("misspelt")
    with pytest.raises(TypeError, match="was given as a range"):
        free(*arguments)


@pytest.mark.parametrize("cells", [1, 7, 40, 256, 1000])
@pytest.mark.parametrize("x", [X, X**2, X[[0, -1]]])
def test_an_old_fisher_kpp_keeps_its_mesh(x, cells):
    new = models.fisher_kpp(x, 1 + x, 2, cells=cells)
    old = {"x": x, "mesh": new._mesh, "start": (1 + new._mesh) / 2, "capacity": 2, "workers": None}
    migrated = object.__new__(type(new))
    migrated.__setstate__(old)
    assert_array_equal(migrated._mesh, new._mesh)
    assert_allclose(migrated.u0, new.u0)


@pytest.mark.parametrize("y0", [0.01, 50, 400])
@pytest.mark.parametrize("rate", [0, 0.3, 4])
def test_logistic_solves_its_equation(y0, rate):
    t = np.linspace(0, 8, 17)
    expected = naive.ode(lambda t, y, r: r * y * (1 - y / 50), [y0], t, rate)[0]
    assert_allclose(models.logistic(y0, 50)(t, rate), expected, rtol=1e-8)


def test_logistic_reaches_its_limits():
    assert_allclose(models.logistic(1, 50)(1e3, [-1e3, 1e3]), [0, 50], atol=1e-300)
    assert models.logistic(50, 50)(1e3, -1e3) == 50


def test_sinko_streifer_solves_its_equation():
    x = np.linspace(0, 1, 4001)
    u0 = np.exp(-(((x - 0.3) / 0.05) ** 2))
    expected = naive.sinko_streifer(x, u0, 0.5, 1.2, 0.9, 0.4)
    fixed, free = (models.sinko_streifer(x, u0, limit, 0.4) for limit in (0.9, None))
    assert_allclose(fixed((x, 0.5), 1.2), expected, atol=1e-3)
    assert_array_equal(free((x, 0.5), 1.2, 0.9), fixed((x, 0.5), 1.2))


def test_sinko_streifer_interpolates_on_an_uneven_grid():
    size = np.linspace(-0.1, 1.1, 999)
    found = models.sinko_streifer(X**3, BUMP + X, 2)((size, 0), 1.0)
    assert_allclose(found, np.interp(size, X**3, BUMP + X, left=0, right=0), rtol=1e-13)


def test_debye_is_its_formula_in_any_shape():
    f, tau = TIME[:, None], NODES[0]
    assert_allclose(models.debye(f, tau), 1 / (1 + 2j * np.pi * f * tau), rtol=1e-14)
    assert_allclose(models.debye(TIME, tau[0]), models.debye(f, tau)[:, 0], rtol=1e-14)


def test_sinko_streifer_loses_individuals_only_to_mortality():
    size = np.linspace(0, 2, 200_001)
    density = models.sinko_streifer(X, BUMP, 1.5, mortality=0.3)((size, 2.0), 0.8)
    assert np.trapezoid(density, size) == pytest.approx(np.exp(-0.6) * np.trapezoid(BUMP, X))


def test_sinko_streifer_starts_from_u0_and_never_overflows():
    model = models.sinko_streifer(X + 0.1, 1 + X, 1.7)
    assert_array_equal(model((X + 0.1, 0), 3.0), 1 + X)
    assert_array_equal(model((X, 1e3), 1e3), 0)


@pytest.mark.parametrize("x", [np.linspace(0, 1, 401), np.linspace(0, 1, 401) ** 1.5])
@pytest.mark.parametrize("diffusivity", [0, 0.003, 0.1, 10])
def test_fisher_kpp_without_growth_is_the_heat_equation(x, diffusivity):
    time = np.array([[0.01], [1.0], [2.0]])
    wave = np.cos(2 * np.pi * x)
    expected = 1 + wave * np.exp(-4 * np.pi**2 * diffusivity * time)
    assert_allclose(
        models.fisher_kpp(x, 1 + wave, 5)((x, time), diffusivity, 0), expected, atol=5e-5
    )


def test_fisher_kpp_without_diffusion_is_logistic():
    expected = [models.logistic(y0, 0.5)(3.0, 7.0) for y0 in BUMP]
    assert_allclose(models.fisher_kpp(X, BUMP, 0.5)((X, 3.0), 0, 7.0), expected, rtol=1e-11)


def test_fisher_kpp_carries_the_wave_of_ablowitz_and_zeppetella():
    def wave(x, t):
        return (1 + np.exp(x / np.sqrt(6) - 5 * t / 6)) ** -2

    x = np.linspace(-40, 60, 2001)
    assert_allclose(models.fisher_kpp(x, wave(x, 0), 1)((x, 10), 1, 1), wave(x, 10), atol=3e-4)


@pytest.mark.parametrize(
    ("diffusivity", "rate", "capacity"), [(0.01, 1, 1), (3e-3, 4, 1), (1, 3, 2), (0.01, 2, 0.01)]
)
def test_fisher_kpp_matches_a_fine_method_of_lines(diffusivity, rate, capacity):
    u0 = np.where(X < 0.3, 1.0, 0.0)
    expected = naive.fisher_kpp(X, u0, capacity, *PLACE_AND_TIME, diffusivity, rate)
    values = models.fisher_kpp(X, u0, capacity)(PLACE_AND_TIME, diffusivity, rate)
    assert_allclose(values, expected, atol=2e-3 * capacity)


def test_fisher_kpp_resolves_a_front_narrower_than_its_cells():
    u0, points = np.where(X < 0.3, 1.0, 0.0), np.broadcast_arrays(np.linspace(0, 1, 201), 1.5)
    expected = naive.fisher_kpp(X, u0, 1, *points, 1e-4, 10, cells=6000)
    assert_allclose(models.fisher_kpp(X, u0, 1)(points, 1e-4, 10), expected, atol=2e-3)


@pytest.mark.parametrize("width", [1e-4, 2e-5])
def test_fisher_kpp_moves_a_very_narrow_front_at_its_speed(width):
    # Around the foot of a ramp, at 0.5, and in units of the front's width
    near, ramp = np.linspace(-100, 100, 201), np.maximum(0.5 - X, 0)
    start = width * np.maximum(-near, 0)
    expected = naive.fisher_kpp(near, start, 1, near[50:], np.full(151, 20), 1, 1, cells=4000)
    values = models.fisher_kpp(X, ramp, 1)((0.5 + width * near[50:], 20), width**2, 1)
    assert_allclose(values, expected, atol=2e-3)


def test_fisher_kpp_follows_a_quick_fall_from_far_above_capacity():
    u0, points = np.where(X < 0.3, 100.0, 0.0), np.broadcast_arrays(X, 0.1)
    expected = naive.fisher_kpp(X, u0, 1, *points, 0.01, 5)
    assert_allclose(models.fisher_kpp(X, u0, 1, cells=2000)(points, 0.01, 5), expected, atol=2e-4)


def test_fisher_kpp_is_continuous_where_its_mesh_and_steps_change():
    rates = np.geomspace(0.2, 12, 1000)
    values = models.fisher_kpp(X, BUMP, 1, cells=40)((X[:, None], 1.0), 0.003, rates)
    assert np.abs(np.diff(values, 3)).max() < 1e-5


def test_a_distribution_fits_the_scratch_assay_better_than_one_pair(public_file):
    path = public_file("data/CellDensity_20.csv")
    table = np.loadtxt(path, delimiter=",", skiprows=1, usecols=(1, 12, 9), encoding="utf-8")
    first, later = table[table[:, 1] == 0].T, table[table[:, 1] > 0].T
    model = models.fisher_kpp(first[0], first[2], 1.7e-3)
    single = least_squares(lambda p: 1e3 * (model(later[:2], *np.exp(p)) - later[2]), [7, -3])
    with pytest.warns(RuntimeWarning, match="no mixture fits"):
        fit = pmf.fit(model, later[:2], later[2], bounds=[(10, 5000), (1e-3, 0.2)], log=True)
    assert fit.rss == pytest.approx(2.45e-6, rel=0.005)
    assert fit.rss < 0.97 * 2e-6 * single.cost


def test_fisher_kpp_is_stable_for_every_node():
    extremes = np.array([0, 1e-12, 1e-3, 1, 1e4, 1e30])
    model = models.fisher_kpp(X, 3 * (X < 0.3), 1, cells=40)
    values = model(PLACE_AND_TIME[..., None, None], extremes[:, None], extremes)
    assert ((values >= 0) & (values <= 3)).all()
    assert_allclose(values[TIME > 0, -1, 0], np.trapezoid(3 * (X < 0.3), X), rtol=1e-9)
    assert_allclose(values[TIME > 0, 2:, 4:], 1, rtol=1e-9)


def test_profiles_are_copied_and_sorted():
    x, u0 = X[::-1].copy(), BUMP[::-1].copy()
    model = models.fisher_kpp(x, u0, 1)
    x[:] = u0[:] = 0
    assert_allclose(model((X, 0), 1, 1), BUMP, atol=1e-16)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: models.logistic(0, 1), "y0 must be positive"),
        (lambda: models.logistic(1, (0, 5)), "capacity must be positive"),
        (lambda: models.logistic(1, (5, 2)), "low < high"),
        (lambda: models.logistic(1, (2, 5))(1, 1, capacity=-1), "capacity must be positive"),
        (lambda: models.sinko_streifer(X, BUMP, 1, (-1, 1)), "mortality must be non-negative"),
        (lambda: models.fisher_kpp(X, BUMP[1:], 1), "u0 must have the shape of x"),
        (lambda: models.fisher_kpp(X, -BUMP, 1), "u0 must be non-negative"),
        (lambda: models.fisher_kpp([0, 1, 1], [1, 2, 3], 1), "x must not repeat"),
        (lambda: models.fisher_kpp(X, BUMP, 1)(X, 1, 1), r"pair \(position, time\)"),
        (lambda: models.fisher_kpp(X, BUMP, 1)((X, TIME), 1, 1), "one shape"),
        (lambda: models.fisher_kpp(X, BUMP, 1)((2, 1), 1, 1), "position must be within x"),
        (lambda: models.fisher_kpp(X, BUMP, 1)((X, 1), -1, 1), "D must be non-negative"),
        (lambda: models.sinko_streifer(X, BUMP, 1)((X, -1), 1), "time must be non-negative"),
        (lambda: models.sinko_streifer(X, BUMP)((X, 1), 1), "give max_size once"),
        (lambda: models.sinko_streifer(X, BUMP, 1)((X, 1), 1, 1), "give max_size once"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
