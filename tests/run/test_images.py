"""`fit_many` on arrays as people have them: leading axes, masks, other types, files."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastest
from fastest import pmf
from fastest.pmf._estimate import image as images
from fastest.pmf._estimate.batch import Task

pytestmark = pytest.mark.filterwarnings("ignore:of .* curves:RuntimeWarning")

T = 0.01 * np.arange(1, 25)
SHAPE = (3, 4, 5)
MASK = np.random.default_rng(1).random(SHAPE) < 0.7
MASK[1, 2, 3], MASK[0, 0, 0] = True, False
ARRAYS = "scale phase rss objective gap mass_on_bounds baseline sigma converged adequate errors"


def image(shape=SHAPE, dtype=float):
    rng = np.random.default_rng(0)
    share = rng.uniform(0.1, 0.4, (*shape, 1))
    clean = share * np.exp(-T / 0.02) + (1 - share) * np.exp(-T / 0.1)
    return np.round(rng.normal(1000 * clean, 3)).astype(dtype)


def fit(curves, t=T, **options):
    return pmf.fit_many(pmf.models.decay, t, curves, (0.01, 1), **{"grid": 12} | options)


def assert_same(one, other):
    for name in ARRAYS.split():
        assert_array_equal(getattr(one, name), getattr(other, name), name)
    assert_array_equal(one.expect(np.log), other.expect(np.log))


@pytest.fixture
def large(monkeypatch):
    """The test's small images count as large, and are read in many parts."""
    for name, size in {"_SMALL": 200, "_BLOCK": 170, "_SLAB": 300}.items():
        monkeypatch.setattr(images, name, size)


def test_maps_are_the_flat_fits_in_their_places():
    fits, flat = fit(image(), mask=MASK), fit(image()[MASK])
    assert (fits.shape, len(fits), flat.shape) == (SHAPE, 3, (MASK.sum(),))
    assert_array_equal(fits.mask, MASK)
    for name in ARRAYS.split():
        outside = {"errors": "", "converged": False, "adequate": False}.get(name, np.nan)
        assert_array_equal(getattr(fits, name)[MASK], getattr(flat, name))
        assert_array_equal(getattr(fits, name)[~MASK], outside)
    moments = fits.expect(lambda tau: (tau, tau**2))
    assert_array_equal(moments[MASK], flat.expect(lambda tau: (tau, tau**2)))
    assert np.isnan(moments[~MASK]).all()


def test_bounds_come_as_maps():
    mask = MASK[0, :2, :2]
    ends = np.array(fit(image((2, 2)), mask=mask).interval(np.log))
    assert_array_equal(ends[:, mask], fit(image((2, 2))[mask]).interval(np.log))
    assert np.isnan(ends[:, ~mask]).all()


@pytest.mark.parametrize(
    "index", [1, (1, 2), np.s_[:, 1:3, ::-1], np.s_[:, :, 3], MASK, ([0, 2], [1, 1]), np.s_[:0]]
)
def test_an_index_selects_as_in_numpy(index):
    fits = fit(image(), mask=MASK)
    assert_array_equal(fits[index].scale, fits.scale[index])
    assert_array_equal(fits[index].cdf([0.03, 0.2]), fits.cdf([0.03, 0.2])[index])


def test_a_voxel_is_a_fit():
    fits = fit(image(), mask=MASK, smoothing=1e-3)
    one, x = fits[1, 2, -2], np.array([[0.2, 0.03], [5.0, fits.nodes[3]]])
    assert_array_equal(one.v, image()[1, 2, 3])
    assert_array_equal(fits.nodes, one.measure.nodes)
    assert_allclose(fits.density[1, 2, 3], one.density, rtol=1e-13)
    assert_allclose(fits.cdf(x)[1, 2, 3], one.measure.cdf(x), rtol=1e-13)
    assert fits.cdf(0.03).shape == fits.smoothing.shape == SHAPE
    assert np.isnan(fits.density[~MASK]).all()
    assert fit(image()).density is None
    with pytest.raises(ValueError, match=r"curve \(0, 0, 0\) has no fit: it lies outside the mask"):
        fits[0, 0, 0]


def test_nuisance_parameters_come_as_maps():
    t, angles = 0.01 * np.arange(1, 33), np.array([[130.0, 150.0], [165.0, 140.0]])
    model = pmf.models.cpmg(t1=1.0)
    curves = np.reshape([model(t, 0.08, angle=angle) for angle in angles.flat], (2, 2, -1))
    fits = pmf.fit_many(model, t, curves, nodes=[0.02, 0.08, 0.3], mask=angles != 140)
    assert_allclose(fits.nuisance["angle"], [[130, 150], [165, np.nan]], atol=0.5)
    assert_array_equal(fits.table()["angle"], fits.nuisance["angle"].ravel()[:3])
    with pytest.warns(RuntimeWarning, match=r"angle ends on its limit for 1 \(see fits\[1, 0\]"):
        pmf.fit_many(model, t, curves, nodes=[0.08, 0.3], nuisance={"angle": (100, 160)})


def test_only_a_natural_limit_of_a_nuisance_parameter_passes_in_silence():
    t, rng = 0.01 * np.arange(1, 33), np.random.default_rng(0)
    perfect = np.exp(-t / 0.08) + 1e-3 * rng.standard_normal((8, 32))
    fits = pmf.fit_many(pmf.models.cpmg(t1=1.0), t, perfect, nodes=[0.02, 0.08, 0.3])
    assert not fits[int(np.flatnonzero(fits.nuisance["angle"] == 180)[0])].notes
    t = np.linspace(0, 10, 40)
    growth = pmf.models.logistic(2, 50)(t, 0.8) + 0.5 * rng.standard_normal((2, 40))
    with pytest.warns(RuntimeWarning, match="capacity ends on its limit for 2"):
        pmf.fit_many(pmf.models.logistic(2, (30, 49)), t, growth, (0.1, 3))


def test_time_on_the_first_axis_is_named():
    t = np.linspace(0.1, 5, 50)
    with pytest.raises(ValueError, match="last axis must run over the 50 times"):
        pmf.fit_many(pmf.models.decay, t, np.exp(-t[:, None] / [1, 2, 3]))


def test_outliers_come_in_the_shape_of_the_image():
    curves, expected = image(), np.zeros((*SHAPE, len(T)), bool)
    curves[1, 2, 3, 15] += 300
    expected[1, 2, 3, 15] = True
    assert_array_equal(fit(curves, mask=MASK, grid=40).outliers, expected)


def test_gamma_comes_as_a_map():
    mask, curves = np.array([[False, True]]), image((1, 2))
    fits = fit(curves, mask=mask, noise="power")
    assert_array_equal(fits.gamma, [[np.nan, fits[0, 1].gamma]])
    assert fits.table()["gamma"].tolist() == [fits[0, 1].gamma]
    assert_array_equal(fit(curves, mask=mask, noise="poisson").gamma, [[np.nan, 0.5]])


def two_quantities(t, rate):
    return np.array([np.exp(-rate * t), rate * t * np.exp(-rate * t)])


@pytest.mark.parametrize("vectorized", [True, False])
@pytest.mark.parametrize("shape", [(2,), (2, 2), (1, 2, 3)])
def test_the_model_decides_how_many_axes_a_curve_has(shape, vectorized):
    options = {"nodes": [5.0, 10.0, 20.0], "vectorized": vectorized}
    curves = np.broadcast_to(two_quantities(T, 10.0), (*shape, 2, len(T)))
    both = pmf.fit_many(two_quantities, T, curves, **options)
    assert_allclose(both.expect(np.log), np.full(shape, np.log(10)), strict=True)
    first = pmf.fit_many(lambda t, rate: np.exp(-rate * t), T, curves[..., :1, :], **options)
    assert_allclose(first.expect(np.log), np.full((*shape, 1), np.log(10)), strict=True)


def test_an_image_of_a_separable_model():
    model = pmf.models.separable(pmf.models.decay, pmf.models.decay)
    curves = np.ones((2, 3, 1, 1)) * np.outer(np.exp(-T[:5] / 0.1), np.exp(-T / 0.01))
    fits = pmf.fit_many(model, (T[:5], T), curves, [(0.01, 1)] * 2, grid=3)
    assert_allclose(fits.cdf(0.05, "tau2") - fits.cdf(0.05, 0), np.ones((2, 3)), strict=True)


def test_sigma_for_each_voxel():
    sigma = np.where(MASK, np.random.default_rng(2).uniform(2, 4, SHAPE), 0.0)
    whole = fit(image(), mask=MASK, sigma=sigma[..., None] * np.ones(len(T)))
    for given in sigma, sigma[..., None]:
        fits = fit(image(), mask=MASK, sigma=given)
        assert_array_equal(fits.objective, whole.objective)
        assert_array_equal(fits[1, 2, 3].sigma, sigma[1, 2, 3])
    assert_array_equal(fit(image(), mask=MASK, sigma=sigma).sigma, np.where(MASK, sigma, np.nan))
    assert_allclose(whole.objective[MASK], whole.rss[MASK] / sigma[MASK] ** 2)


def test_a_sigma_that_could_be_one_curves_is():
    sigma = np.linspace(1, 2, len(T))
    assert_array_equal(fit(image(T.shape), sigma=sigma)[5].sigma, sigma)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask": MASK.T}, r"leading axes, \(3, 4, 5\), not \(5, 4, 3\)"),
        ({"sigma": np.ones(SHAPE), "noise": "power"}, "`sigma` cannot be given"),
        ({"mask": 0.5 * MASK}, "true or false, or a whole number"),
        ({"sigma": np.ones((4, 5))}, r"a number for each curve, \(3, 4, 5\), not \(4, 5\)"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        fit(image(), **options)


def test_masks_as_files_have_them():
    for mask in 7 * MASK.astype(np.uint8), np.where(MASK, 1.0, np.nan):
        assert_array_equal(fit(image(), mask=mask).mask, MASK)
    nothing = fit(image(), mask=np.zeros(SHAPE, bool), smoothing="auto")
    assert_array_equal(nothing.density, np.full((*SHAPE, 12), np.nan), strict=True)
    assert not len(nothing.table()["scale"])


def test_flat_voxels_spare_the_rest_and_are_fitted_once(monkeypatch, tmp_path):
    curves, sizes, call = image((600,)), [], Task.__call__
    curves[::2], curves[1::8], curves[3::8] = 0, 4095, np.nan
    good = curves[:, 0] > curves[:, -1]
    monkeypatch.setattr(Task, "__call__", lambda *both: sizes.append(len(both[1])) or call(*both))
    fit(curves, workers=1, checkpoint=tmp_path)
    fits = fit(curves, checkpoint=tmp_path)
    assert sum(sizes) == good.sum() + 3
    assert_allclose(fits.scale[good], fit(curves[good]).scale, rtol=1e-8)
    assert not fits.adequate[~good].any()
    assert all("no signal" in error for error in fits.errors[::2])
    assert all("not NaN" in error for error in fits.errors[3::8])
    assert_allclose(fits.scale[1::8], fit(curves[1:2]).scale[0], rtol=1e-8)


def test_messages_and_tables_name_voxels_by_their_index():
    curves = image()
    curves[1, 2, 3] = 0
    with pytest.warns(RuntimeWarning, match=r"1 failed \(curve \(1, 2, 3\): "):
        fits = fit(curves, mask=MASK)
    with pytest.raises(ValueError, match=r"curve \(1, 2, 3\) has no fit"):
        fits[1, 2, 3]
    table = fits.table()
    places = tuple(table[f"index_{axis}"] for axis in range(3))
    assert_array_equal(places, np.nonzero(MASK))
    assert_array_equal(table["mean_tau"], fits.expect(lambda tau: tau)[places])
    assert repr(fits).startswith(f"Fits({MASK.sum()} curves of 3 × 4 × 5: ")


def test_the_bootstrap_of_a_global_fit_has_each_sets_sigma_and_baseline():
    first, second = image((2,))
    sets = [
        pmf.Data(pmf.models.decay, T, first, sigma=3.0),
        pmf.Data(pmf.models.decay, T, first + (second - second.round(-1)) + 50, baseline="fit"),
    ]
    fits = pmf.fit_global(sets, (0.01, 0.2), grid=25).bootstrap(2, rng=0)
    for name in "sigma", "baseline":
        assert_array_equal(getattr(fits, name)[1], [getattr(one, name) for one in fits[1].parts])


def memory_map(values, folder):
    np.save(folder / "image.npy", values)
    return np.load(folder / "image.npy", mmap_mode="r+")


def data_set(values, folder):
    file = pytest.importorskip("h5py").File(folder / "image.h5", "w")
    return file.create_dataset("image", data=values, compression="gzip")


HOLDERS = {
    "integers": lambda values, _: values.astype(">u2"),
    "single, by columns": lambda values, _: np.asfortranarray(values, np.float32),
    "masked array": lambda values, _: np.ma.array(values, dtype=np.int16),
    "memory map": memory_map,
    "HDF5": data_set,
}


@pytest.mark.usefixtures("large")
@pytest.mark.parametrize("holder", HOLDERS.values(), ids=HOLDERS)
def test_an_image_that_is_referred_to(holder, tmp_path):
    """It gives the bits and the checkpoint of a plain array, and no stale residuals."""
    curves, options = holder(image(), tmp_path), {"mask": MASK, "t0": 0.025}
    plain = fit(image(), **options, checkpoint=tmp_path / "work")
    with ThreadPoolExecutor(2) as pool:
        assert_same(fits := fit(curves, **options, executor=pool), plain)
    assert_same(fit(curves, **options, checkpoint=tmp_path / "work"), plain)
    assert_array_equal(fits[1, 2, 3].residuals, plain[1, 2, 3].residuals)
    fits.save(tmp_path / "fits.npz")
    pickled = pickle.dumps(fits)

    curves[1, 2, 3, 7] += 1
    for use in lambda: fits.save(tmp_path / "fits.npz"), lambda: fits[1, 2, 3]:
        with pytest.raises(ValueError, match=r"curves\[1, 2, 3\] has changed since it was fitted"):
            use()
    assert_same(fits, plain)
    for stored in fastest.load(tmp_path / "fits.npz"), pickle.loads(pickled):
        assert_same(stored, plain)
        assert_array_equal(stored[1, 2, 3].v, plain[1, 2, 3].v)


@pytest.mark.usefixtures("large")
def test_a_result_outlives_its_hdf5_file_as_far_as_it_can(tmp_path):
    curves = data_set(image(), tmp_path)
    with curves.file:
        fits = fit(curves)
    assert_array_equal(fits[1, 2, 3].v, image()[1, 2, 3])
    (tmp_path / "image.h5").unlink()
    with pytest.raises(ValueError, match="curves cannot be read"):
        fits[0, 0, 0]


def test_small_images_and_those_in_double_precision_are_copied(request):
    def survives(curves):
        fits = fit(curves)
        curves[:] = 0
        assert_array_equal(fits[1, 2, 3].v, image()[1, 2, 3])

    survives(image(dtype=np.uint16))
    request.getfixturevalue("large")
    survives(image())


def test_a_large_image_is_never_copied(monkeypatch, tmp_path):
    monkeypatch.setattr(images, "_SMALL", 2**20)
    t, curves = np.linspace(0.01, 1, 4000), np.zeros((60, 50, 4000), np.float32)
    curves[...] = np.exp(-t / 0.1)
    fit(curves[0], t, t0="peak")
    tracemalloc.start()
    try:
        fit(curves, t, t0="peak", checkpoint=tmp_path, workers=1)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < curves.nbytes / 2
