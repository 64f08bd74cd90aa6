"""`fastest fit` on images."""

import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastest import load, pmf, read_table
from tests.run.test_images import MASK, SHAPE, T, fit, image

pytestmark = pytest.mark.filterwarnings("ignore:of .* curves:RuntimeWarning")

MODEL = "--model decay --bounds 0.01 1 --grid 12"
LINE = f"fit a.npy {MODEL} --maps maps"
AFFINE = np.array([[0, -2, 0, 30], [1.5, 0, 0, -20], [0, 0, 3, 7], [0, 0, 0, 1]])


@pytest.fixture(autouse=True)
def files(command):
    np.save("a.npy", image(dtype=np.uint16))
    np.save("mask.npy", MASK)


@pytest.fixture
def nibabel():
    return pytest.importorskip("nibabel")


def test_the_maps_are_the_librarys(command):
    more = "--cutoffs 0.04,0.2 --smoothing 0.001 --save maps/f.npz --summary s.csv --plot p.png"
    found = command.json(f"{LINE} --echo-spacing 0.01 --mask mask.npy {more}")
    fits = fit(image(), mask=MASK, smoothing=0.001)
    expected = {
        "scale": fits.scale,
        "log_mean": np.exp(fits.expect(np.log)),
        "fraction_below_0.04": fits.cdf(0.04),
        "fraction_0.04_to_0.2": fits.cdf(0.2) - fits.cdf(0.04),
        "fraction_above_0.2": 1 - fits.cdf(0.2),
        "sigma": fits.sigma,
        "adequate": fits.adequate,
        "density": fits.density,
    }
    assert list(found["maps"]) == list(expected)
    for name, values in expected.items():
        assert_allclose(np.load(f"maps/{name}.npy"), values, atol=1e-14, strict=True)
    assert (found["voxels"], found["fitted"]) == (MASK.sum(), MASK.sum())
    assert_array_equal(load("maps/f.npz")[1, 2, 3].v, image()[1, 2, 3])
    assert_array_equal(read_table("s.csv")["scale"], fits.scale[MASK])
    assert Path("p.png").stat().st_size > 10_000


@pytest.mark.parametrize("times", [",".join(map(str, T)), "column.txt", "row.txt", "t.npy"])
def test_listed_times_and_their_range(command, times):
    np.savetxt("column.txt", T, header="TE")
    np.savetxt("row.txt", [T])
    np.save("t.npy", T)
    command.text(f"{LINE} --times {times} --t-range 0.03 0.2")
    assert_array_equal(np.load("maps/scale.npy"), fit(image()[..., 2:20], T[2:20]).scale)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
def test_nifti_keeps_its_geometry_and_loses_its_scaling(command, nibabel, suffix):
    source = nibabel.Nifti1Image(image(dtype=np.int16), AFFINE)
    source.set_qform(AFFINE, "scanner")
    source.header.set_slope_inter(0.5, 2)
    source.header.set_xyzt_units("mm")
    source.header["cal_max"] = 900
    source.to_filename(f"a{suffix}")
    nibabel.Nifti1Image(MASK[..., None].astype(np.uint8), AFFINE).to_filename("mask.nii")
    command.text(f"fit a{suffix} {MODEL} --echo-spacing 0.01 --mask mask.nii --maps maps")
    fits = fit(0.5 * image() + 2, mask=MASK)
    for name in "scale", "adequate":
        made = nibabel.load(f"maps/{name}{suffix}")
        assert_allclose(made.get_fdata(), getattr(fits, name), rtol=1e-6)
        assert_allclose([made.get_sform(), made.get_qform()], [AFFINE, AFFINE], atol=1e-6)
        header = made.header
        assert (header["qform_code"], header["cal_max"], header.get_xyzt_units()[0]) == (1, 0, "mm")


def test_faulty_nifti_files(command, nibabel, monkeypatch):
    line = f"{MODEL} --dt 1 --maps maps"
    nibabel.Nifti1Image(image(), AFFINE).to_filename("a.nii.gz")
    nibabel.Nifti1Image(1.0 * MASK, np.eye(4)).to_filename("mask.nii")
    Path("cut.nii.gz").write_bytes(Path("a.nii.gz").read_bytes()[:-500])
    assert "another position" in command.error(f"fit a.nii.gz {line} --mask mask.nii")
    assert "x, y, z and time" in command.error(f"fit mask.nii {line}")
    assert "cut.nii.gz is no whole image" in command.error(f"fit cut.nii.gz {line}")
    monkeypatch.setitem(sys.modules, "nibabel", None)
    assert "pip install nibabel" in command.error(f"fit a.nii.gz {line}")
    assert not Path("maps").exists()


def test_a_lifetime_image_by_its_response_and_by_its_tail(command):
    t, lifetimes = 0.1 * np.arange(150), [[1.0, 4.0]]
    response = np.exp(-(((t - 2) / 0.2) ** 2))
    model = pmf.models.reconvolution(t, response)
    mean = np.array([[1e5 * model(t, tau) for tau in lifetimes[0]]])
    np.save("a.npy", np.random.default_rng(0).poisson(mean).astype(np.uint32))
    np.savetxt("lamp.txt", response)
    line = "fit a.npy --model decay --dt 0.1 --noise poisson --nodes 1,2,4 --maps maps"
    command.text(f"{line} --response lamp.txt")
    assert_allclose(np.load("maps/log_mean.npy"), lifetimes, rtol=0.01)
    command.text(f"{line} --t0 peak --t-range 3 15 --save f.npz")
    assert_allclose(np.load("maps/log_mean.npy"), lifetimes, rtol=0.01)
    assert load("f.npz")[0, 0].t0 == t[mean.sum(axis=(0, 1)).argmax()] < 3


def test_a_map_of_the_angle(command):
    angles = [[130.0, 160.0]]
    np.save("a.npy", [[pmf.models.cpmg(2.0)(T, 0.1, angle=angle) for angle in angles[0]]])
    command.text("fit a.npy --model cpmg:2 --nodes 0.02,0.1 --echo-spacing 0.01 --maps maps")
    assert_allclose(np.load("maps/nuisance_angle.npy"), angles, atol=0.5)


def test_bounds_with_a_map_of_the_noise(command):
    np.save("a.npy", image((1, 2)))
    np.save("noise.npy", [[3.0, 6.0]])
    command.text(f"{LINE} --echo-spacing 0.01 --sigma-map noise.npy --intervals")
    expected = np.exp(fit(image((1, 2)), sigma=[[3.0, 6.0]]).interval(np.log))
    assert_allclose([np.load(f"maps/log_mean_{end}.npy") for end in ("low", "high")], expected)


def test_two_axes_are_a_table_unless_maps_are_asked_for(command):
    np.save("a.npy", np.transpose([T, image((1,))[0]]))
    assert command.json(f"fit a.npy {MODEL} --no-intervals")["n"] == len(T)
    assert "--mask is for an image" in command.error(f"fit a.npy {MODEL} --mask mask.npy")
    np.save("a.npy", image((7,)))
    assert command.json(f"{LINE} --echo-spacing 0.01 --plot p.png")["shape"] == [7]


def test_troubled_voxels_are_named_and_explained(command):
    curves = image()
    curves[0, 0, 1], curves[2, 1, 0] = 0, 500 + 400 * np.sin(30 * T)
    np.save("a.npy", curves)
    summed, explained, *_ = command.json(f"{LINE} --echo-spacing 0.01")["warnings"]
    assert "1 failed (curve (0, 0, 1)" in summed
    assert "such as voxel (2, 1, 0)" in summed
    assert explained.startswith("voxel (2, 1, 0): no mixture fits")
    np.save("a.npy", 0 * curves)
    status, _, error = command.run(f"{LINE} --echo-spacing 0.01")
    assert (status, "no voxel was fitted" in error) == (1, True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (LINE, "needs its times"),
        (f"{LINE} --dt 1 --echo-spacing 1", "needs its times"),
        (f"{LINE} --times 1,2,3", "gives 3 times, but the last axis of a.npy has 24"),
        (f"{LINE} --times none.txt", "none.txt: No such file"),
        (f"{LINE} --dt 1 --t-range 50 60", "they go from 0 to 23"),
        (f"{LINE} --dt 1 --mask a.npy", f"the shape of the image's voxels, {SHAPE}"),
        (f"{LINE} --dt 1 --v 2", "--v is for tables"),
        (f"{LINE} --dt 1 --mask mask.npy --save mask.npy", "would overwrite an input"),
        (f"fit a.npy {MODEL} --dt 1", "--maps DIR"),
        (f"fit a.npy {MODEL} --dt 1 --mask adequate.npy --maps .", "could overwrite adequate.npy"),
    ],
)
def test_refusals(command, line, message):
    np.save("adequate.npy", MASK)
    assert message in command.error(line)


def test_an_interrupted_map_leaves_the_earlier_one(command, monkeypatch):
    command.text(f"{LINE} --echo-spacing 0.01")
    before = {path: path.read_bytes() for path in Path("maps").iterdir()}

    def interrupted(file, _):
        file.write(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(np, "save", interrupted)
    assert "interrupted" in command.error(f"{LINE} --echo-spacing 0.02")
    assert {path: path.read_bytes() for path in Path("maps").iterdir()} == before


def test_a_mask_that_was_stored_with_a_slope(command):
    np.save("a.npy", image((1, 2)))
    np.save("m.npy", [[1 - 2e-10, 3e-10]])
    command.text(f"{LINE} --echo-spacing 0.01 --mask m.npy")
    assert np.isnan(np.load("maps/scale.npy")).tolist() == [[False, True]]


def test_maps_of_an_earlier_run_are_named(command):
    np.save("a.npy", image((1, 2)))
    line = f"{LINE} --echo-spacing 0.01"
    assert not command.json(f"{line} --intervals")["warnings"]
    (warning,) = command.json(line)["warnings"]
    assert warning.endswith("an earlier run: log_mean_high.npy, log_mean_low.npy")
