"""Data with other signs than the model's."""

import numpy as np
import pytest

import fastest
from fastest import pmf
from fastest.pmf.models import debye, decay, recovery

FEW, MANY = np.array([50.0, 400, 1100, 2500, 4000]), np.geomspace(400, 6000, 12)


def recovered(t, tau=900.0, noise=2e-3, seed=0):
    mean = 1 - 1.9 * np.exp(-t / np.asarray(tau)[..., None])
    return mean + np.random.default_rng(seed).normal(0, noise, mean.shape)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("t", [FEW, MANY, MANY[::-1], MANY.repeat(2)])
def test_magnitudes_give_the_fit_of_the_signed_data(t, seed):
    signed = recovered(t, seed=seed)
    with pytest.warns(RuntimeWarning, match="the data are magnitudes"):
        fit = pmf.fit(recovery, t, abs(signed))
    assert np.array_equal(fit.v, signed)
    assert np.exp(fit.measure.expect(np.log)) == pytest.approx(900, rel=0.15)  # Of 5 points


def test_an_image_of_magnitudes_keeps_its_notes_when_saved(tmp_path):
    signed = np.round(1000 * recovered(MANY, [[800, 1200], [1600, 2000]]))
    image = abs(signed).astype(np.uint16)
    image[1, 1] = signed[1, 1] + 1000
    with pytest.warns(RuntimeWarning, match="signs were changed to the model's for 3"):
        pmf.fit_many(recovery, MANY, image).save(tmp_path / "fits.npz")
    fits = fastest.load(tmp_path / "fits.npz")
    assert np.exp(fits.expect(np.log)).ravel() == pytest.approx([800, 1200, 1600, 2000], rel=0.1)
    assert np.array_equal(fits[0, 1].v, signed[0, 1])
    assert ["magnitudes" in "".join(fits[1, k].notes) for k in (0, 1)] == [True, False]


def test_each_set_of_a_global_fit_has_its_own_signs():
    falling = pmf.Data(decay, MANY, (1 - recovered(MANY, seed=1)) / 2, t0=0)
    with pytest.warns(RuntimeWarning, match="in data set 1, the data are magnitudes"):
        fit = pmf.fit_global([falling, pmf.Data(recovery, MANY, abs(recovered(MANY)))])
    assert np.exp(fit.measure.expect(np.log)) == pytest.approx(900, rel=0.05)


@pytest.mark.filterwarnings("ignore:of 300 curves")
def test_a_noisy_saturation_recovery_keeps_its_signs():
    t = np.array([200.0, 500, 1000, 2000, 4000])
    curves = 1 - np.exp(-t / 900) + np.random.default_rng(0).normal(0, 0.03, (300, 5))
    fits = pmf.fit_many(recovery, t, curves)
    assert np.mean([(fits[k].v != curves[k]).any() for k in range(300)]) <= 0.01


def test_magnitudes_that_fit_either_way_are_noted():
    with pytest.warns(RuntimeWarning, match="fit as well with the first negated"):
        pmf.fit(recovery, FEW, abs(recovered(FEW, 150, noise=0)))


def test_magnitudes_through_zero_are_not_rician():
    with pytest.raises(ValueError, match="passes through zero"):
        pmf.fit(recovery, MANY, abs(recovered(MANY)), noise="rician")


def test_a_spectrum_of_the_other_convention():
    f = np.geomspace(1, 1e5, 30)
    with pytest.warns(RuntimeWarning, match="other sign convention"):
        fit = pmf.fit(debye, f, (3 + 4 * debye(f, 1e-3)).conj())
    assert (fit.measure.mean(), fit.scale) == pytest.approx((1e-3, 4))


def test_one_such_curve_costs_no_other_its_rician_fit():
    t = np.geomspace(20, 6000, 12)
    curves = [abs(recovered(t)), *(recovered(t, [700, 900]) + 1)]
    with pytest.warns(RuntimeWarning, match="1 failed"):
        fits = pmf.fit_many(recovery, t, curves, noise="rician")
    assert np.isnan(fits.scale).tolist() == [True, False, False]
