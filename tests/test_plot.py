import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

from fastest import plot, pmf, spde

MODEL = spde.heat(4)
PRIORS = {"uniform": stats.uniform(0, 1.5), "half normal": stats.halfnorm()}
T = np.geomspace(0.01, 10, 30)


@pytest.fixture
def ax():
    figure = Figure(layout="constrained")
    yield figure.subplots()
    figure.draw_without_rendering()


@pytest.fixture(scope="module")
def paths():
    return spde.simulate(MODEL, 1, dt=1e-4, rng=0)


def test_posteriors_are_densities(paths, ax):
    plot.posteriors(spde.estimate(MODEL, paths, modes=[2, 4]), PRIORS, theta=1, ax=ax)
    assert [line.get_label() for line in ax.lines[:2]] == ["N = 2, uniform", "N = 4, uniform"]
    areas = [np.trapezoid(line.get_ydata(), line.get_xdata()) for line in ax.lines[:4]]
    np.testing.assert_allclose(areas, 1, atol=2e-3)


def test_a_discrete_posterior_is_drawn_as_masses(paths, ax):
    plot.posteriors(spde.estimate(MODEL, paths), pmf.Measure([0.9, 1, 1.1]), ax=ax)
    assert sum(stem[1, 1] for stem in ax.collections[0].get_segments()) == pytest.approx(1)


def test_convergence_sorts_the_counts(paths, ax):
    estimate = spde.estimate(MODEL, paths, modes=[4, 1, 2])
    mle, bayes = plot.convergence(estimate, ax=ax).lines
    np.testing.assert_array_equal(mle.get_xydata(), np.c_[[1, 2, 4], estimate.mle[[1, 2, 0]]])
    np.testing.assert_array_equal(bayes.get_ydata(), estimate.posterior().mean()[[1, 2, 0]])
    with pytest.raises(ValueError, match="list of counts"):
        plot.convergence(spde.estimate(MODEL, paths), ax=ax)


def test_posteriors_of_very_different_heights_get_a_log_axis(paths, ax):
    assert plot.posteriors(spde.estimate(MODEL, paths, modes=[2, 4]), ax=ax).get_yscale() != "log"
    model = spde.heat(20)
    estimate = spde.estimate(model, spde.simulate(model, 1, dt=0.1, rng=0), modes=[2, 20])
    assert plot.posteriors(estimate, ax=ax).get_yscale() == "log"


def test_a_summary_is_drawn_in_the_order_of_its_counts(ax):
    study = spde.study(MODEL, 1, replicates=100, modes=[4, 1, 2], rng=0)
    result = study.summary()
    plot.summary(result, ax=ax)
    drawn = [ax.lines[0], *(bars.lines[0] for bars in ax.containers)]
    for line, name in zip(drawn, ["theory_rmse", "rmse", "bayes_rmse"], strict=True):
        np.testing.assert_array_equal(line.get_xydata(), np.c_[[1, 2, 4], result[name][[1, 2, 0]]])
    with pytest.raises(ValueError, match="'coverage', not 'risk'"):
        plot.summary(result, "risk", ax=ax)
    with pytest.raises(TypeError, match=r"use plot\.summary"):
        plot.convergence(study, ax=ax)


def test_the_field_runs_to_its_last_time(paths, ax):
    values = plot.field(paths, [1, 2], ax=ax).collections[0].get_array()
    np.testing.assert_allclose(values[:, -1], paths.field([1, 2])[-1])


def test_errors_follow_the_normal_curve_on_a_new_figure():
    matplotlib.use("agg")
    from matplotlib import pyplot

    ax = plot.errors(spde.study(MODEL, 1, replicates=10**5, rng=0))
    heights, edges, _ = ax.patches[0].get_data()
    curve = np.interp((edges[1:] + edges[:-1]) / 2, *ax.lines[0].get_data())
    np.testing.assert_allclose(heights, curve, atol=0.025)
    pyplot.close(ax.figure)


LONG_FORM = np.tile(T, 3), np.repeat([1.0, 2, 3], 30)


@pytest.mark.parametrize(
    ("model", "t", "curves"),
    [
        (pmf.models.decay, T[::-1], 1),
        (pmf.models.debye, T, 2),
        (lambda t, tau: np.array([np.exp(-t / tau), np.exp(-2 * t / tau)]), T, 2),
        (lambda t, tau: np.exp(-t[0] * t[1] / tau), LONG_FORM, 3),
    ],
)
def test_a_fit_shows_each_curve_and_its_residuals(model, t, curves, ax):
    v = model(np.asarray(t)[..., None], np.ones(1))[..., 0]
    v = v + np.random.default_rng(0).normal(0, 0.01, v.shape)
    result = pmf.fit(model, t, v, bounds=(0.1, 10), sigma=0.01)
    top, strip = plot.fit(result, ax=ax).child_axes
    assert len(top.lines) == 2 * curves
    assert all(np.array_equal(line.get_xdata(), T) for line in top.lines)
    squares = sum(np.sum(np.square(line.get_ydata())) for line in strip.lines)
    assert squares == pytest.approx(result.rss)


def test_a_measure_in_each_form(ax):
    x = np.geomspace(0.01, 100, 201)
    law = pmf.Measure(x, stats.norm.pdf(np.log(x)))
    for kind in ("atoms", "density", "cdf"):
        plot.measure(law, kind, log=True, label=kind, ax=ax)
    atoms, density, cdf = (line.get_ydata() for line in ax.lines)
    np.testing.assert_allclose(density, stats.norm.pdf(np.log(x)), rtol=1e-4)
    np.testing.assert_allclose(np.diff(cdf), atoms, atol=1e-15)
    assert ax.get_xscale() == "log"


def test_a_crowd_of_atoms_is_drawn_whole(ax):
    law = pmf.Measure(np.random.default_rng(0).normal(size=(30_000, 2)))
    np.testing.assert_array_equal(plot.measure(law, ax=ax).collections[0].get_offsets(), law.nodes)
    assert len(plot.measure(law.marginal(0), ax=ax).lines[0].get_xdata()) == 30_000


def test_two_parameters_give_a_map(ax):
    law = pmf.Measure([[0, 0], [0, 2], [1, 0], [1, 2]], [1, 2, 3, 4])
    mesh = plot.measure(law, "density", ax=ax).collections[0]
    np.testing.assert_allclose(mesh.get_array(), [[0.05, 0.15], [0.1, 0.2]])
    np.testing.assert_array_equal(plot.measure(law, ax=ax).collections[1].get_offsets(), law.nodes)
    with pytest.raises(ValueError, match="marginal"):
        plot.measure(law, "cdf", ax=ax)
    with pytest.raises(TypeError, match="result must be of type Fit"):
        plot.fit(law, ax=ax)


@pytest.fixture(scope="module")
def joint_fit():
    def wave(t, rate, pitch):
        return np.exp(-rate * t) * np.cos(pitch * t)

    v = wave(T, 0.5, 2) + np.random.default_rng(0).normal(0, 0.01, T.size)
    return pmf.fit(wave, T, v, [(0.1, 1), (1, 5)], log=[False, True], sigma=0.01)


@pytest.mark.parametrize("draw", [plot.measure, plot.band])
def test_a_marginal_keeps_its_name_and_its_scale(draw, joint_fit, ax):
    draw(joint_fit, axis="pitch", ax=ax)
    assert np.isin(joint_fit.measure.nodes[:, 1], ax.lines[0].get_xdata()).all()
    plot.measure(pmf.Measure([2]), ax=ax)
    assert (ax.get_xlabel(), ax.get_xscale()) == ("pitch", "log")
    with pytest.raises(ValueError, match="one of 'rate', 'pitch', not 'tau'"):
        draw(joint_fit, axis="tau", ax=ax)


def test_labelled_measures_share_a_map(joint_fit, ax):
    plot.measure(joint_fit, label="fit", ax=ax)
    plot.measure(pmf.Measure([[0.5, 2]]), label="truth", ax=ax)
    first, second = ax.collections
    assert (len(ax.figure.axes), ax.get_xlabel(), ax.get_ylabel()) == (1, "rate", "pitch")
    assert (first.get_facecolor() != second.get_facecolor()).any()


def test_a_smoothed_fit_is_drawn_as_its_density(ax):
    v = np.exp(-np.outer(T, np.linspace(0.5, 2, 50))).mean(axis=1)
    v += np.random.default_rng(0).normal(0, 1e-3, 30)
    result = pmf.fit(pmf.models.decay, T, v, (0.5, 2), smoothing="auto", sigma=1e-3)
    density = plot.measure(result, ax=ax).lines[0].get_ydata()
    assert density[[0, -1]].all()
    np.testing.assert_allclose(density, result.density)
    _, curve, chosen = plot.smoothing(result, ax=ax).lines
    np.testing.assert_array_equal(curve.get_xdata(), result.smoothing.weights)
    assert curve.get_xdata()[curve.get_ydata().argmin()] == chosen.get_xdata()[0]
    with pytest.raises(ValueError, match="smoothing='auto'"):
        plot.smoothing(pmf.fit(pmf.models.decay, T, v, sigma=1e-3), ax=ax)


def test_the_band_holds_the_true_cdf_between_its_points(ax):
    t = np.geomspace(0.01, 10, 60)
    v = np.exp(-t / 0.2) + np.exp(-t / 3) + np.random.default_rng(0).normal(0, 0.003, t.size)
    result = pmf.fit(pmf.models.decay, t, v)
    plot.band(result, np.geomspace(0.02, 15, 9), ax=ax)
    (outline,) = ax.collections[0].get_paths()
    assert outline.contains_points([(x, 0.5) for x in np.geomspace(0.2, 3, 50)]).all()
    assert not outline.contains_points([(0.03, 0.5), (12, 0.5), (0.8, 0.1), (0.8, 0.9)]).any()
    assert (ax.get_xscale(), ax.get_xlabel()) == ("log", "tau")


@pytest.mark.parametrize("counts", [(4, 1), (1, 4)])
def test_the_taller_of_two_measures_is_not_cut_off(counts, ax):
    for count in counts:
        plot.measure(pmf.Measure(np.arange(count)), ax=ax)
    assert ax.get_ylim()[0] == 0
    assert 1 < ax.get_ylim()[1] < 1.1


@pytest.mark.parametrize("counts", [(2, 4), ([2, 20], 2), (2, [2, 20])])
def test_posteriors_that_are_drawn_in_turn_are_not_cut_off(counts, ax):
    model = spde.heat(20)
    paths = spde.simulate(model, 1, dt=0.1, rng=0)
    for modes in counts:
        plot.posteriors(spde.estimate(model, paths, modes=modes), ax=ax)
    low, high = ax.get_ylim()
    assert all(0 <= low < line.get_ydata().max() < high for line in ax.lines)


def test_the_theory_shows_for_a_single_count(ax):
    plot.summary(spde.study(MODEL, 1, replicates=100, rng=0).summary(), ax=ax)
    assert ax.lines[0].get_marker() != "None"


def test_a_map_shows_the_middle_of_what_a_volume_holds(ax):
    volume = np.full((20, 30, 9), np.nan)
    volume[1:, :, :3] = np.random.default_rng(0).random((19, 30, 3))
    volume[5, 5, 1] = 1e6
    (image,) = plot.map(volume, label="share", ax=ax).images
    np.testing.assert_array_equal(image.get_array().filled(np.nan), volume[..., 1])
    assert image.get_clim() == pytest.approx((0, 1), abs=0.03)
    assert (image.colorbar.extend, image.colorbar.ax.get_ylabel()) == ("both", "share")


def test_a_map_of_a_chosen_slice(ax):
    volume = np.arange(24).reshape(2, 3, 4)
    (image,) = plot.map(volume, index=-1, axis=1, limits=(0, 30), ax=ax).images
    np.testing.assert_array_equal(image.get_array(), volume[:, 2])
    assert (image.get_clim(), ax.get_title()) == ((0, 30), "slice 2 of axis 1")
    with pytest.raises(ValueError, match="index must be below 4"):
        plot.map(volume, index=4)
    with pytest.raises(ValueError, match="two or three axes"):
        plot.map(volume[0, 0])


@pytest.mark.parametrize("value", [np.nan, True, 7.0])
def test_a_flat_map_has_a_colour_bar(value, ax):
    low, high = plot.map(np.full((2, 2), value), ax=ax).images[0].get_clim()
    assert low < high


ECHOES = np.linspace(1, 300, 100)
BROAD = np.exp(-ECHOES[:, None] / np.geomspace(15, 100, 30)).mean(axis=1)
WHITE = np.random.default_rng(0).standard_normal(100)


@pytest.mark.filterwarnings("ignore:the noise grows")
@pytest.mark.parametrize("options", [{}, {"noise": "relative"}, {"sigma": 0.02 * BROAD}])
def test_uneven_residuals_are_drawn_in_units_of_their_noise(options, ax):
    result = pmf.fit(pmf.models.decay, ECHOES, BROAD * (1 + 0.02 * WHITE), **options)
    strip = plot.fit(result, ax=ax).child_axes[1]
    assert strip.get_ylabel() == "residual / σ"
    assert strip.lines[0].get_ydata().reshape(2, -1).std(axis=1) == pytest.approx(1, abs=0.25)


def test_complex_data_get_a_nyquist_view_with_their_outliers(ax):
    v = pmf.models.debye(T, 0.5) + 1e-3 * (WHITE[:30] + 1j * WHITE[30:60])
    v[12] += 0.2
    top, _ = plot.fit(pmf.fit(pmf.models.debye, T, v, robust=True), ax=ax).child_axes
    data, ring, _ = top.child_axes[0].lines
    np.testing.assert_array_equal(data.get_xydata(), np.c_[v.real, -v.imag])
    np.testing.assert_array_equal(ring.get_xydata(), [[v[12].real, -v[12].imag]])


def test_each_data_set_gets_a_panel(ax):
    sets = [pmf.Data(pmf.models.decay, ECHOES, size * BROAD + 0.01 * WHITE) for size in (1, 2, 3)]
    result = pmf.fit_global(sets, (1, 600))
    for part, top in zip(result.parts, plot.fit(result, ax=ax).child_axes[::2], strict=True):
        np.testing.assert_array_equal(top.lines[0].get_ydata(), part.v)


def test_a_density_lies_in_its_band_and_no_legend_promises_a_rejected_one(ax):
    result = pmf.fit(pmf.models.decay, ECHOES, BROAD + 1e-3 * WHITE, (1, 600), smoothing="auto")
    x = np.geomspace(10, 150, 5)
    with pytest.warns(RuntimeWarning):
        plot.band(result, x, kind="density", min_width=2, ax=ax)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["fit"]
    plot.band(result, x, kind="density", min_width=0.2, ax=ax)
    (band,) = ax.collections
    assert band.get_label() == "95% band, if 1 ≤ tau ≤ 600\nand min_width = 0.2"
    assert band.get_paths()[0].contains_point((40, 1 / np.log(100 / 15)))


def test_a_profile_is_least_at_the_fitted_value(ax):
    t = np.linspace(0, 10, 40)
    v = pmf.models.logistic(2, 50)(t, 0.8) + 0.1 * WHITE[:40]
    result = pmf.fit(pmf.models.logistic(2, (30, 70)), t, v, (0.1, 3))
    x, y = plot.profile(result, "capacity", ax=ax).lines[0].get_data()
    assert (x[0], x[y.argmin()], x[-1]) == (30, result.nuisance["capacity"], 70)
    with pytest.raises(ValueError, match="no nuisance parameter"):
        plot.profile(result, "rate", ax=ax)


def test_a_true_vector_theta_is_marked_at_its_entry():
    model = spde.heat(6, reaction=True)
    found = spde.estimate(model, spde.simulate(model, [0.7, 2], dt=0.01, rng=0), modes=[3, 6])
    ax = plot.convergence(found, theta=[0.7, 2], entry=1)
    assert list(ax.lines[-1].get_ydata()) == [2, 2]
    ax = plot.posteriors(found, theta=[0.7, 2], ax=ax.figure.add_subplot())
    assert list(ax.lines[-1].get_xdata()) == [0.7, 0.7]
