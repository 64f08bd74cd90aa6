"""One distribution behind several data sets."""

import numpy as np
import pytest
from scipy.optimize import nnls
from scipy.special import fresnel

import fastest
from fastest import pmf
from fastest.pmf.models import debye, decay, recovery

NODES, WEIGHTS, BOX = np.array([0.5, 3.0]), np.array([0.4, 0.6]), (0.1, 20)
T = np.geomspace(0.05, 20, 60)


def curve(model, t, scale, sigma, seed, **nuisance):
    clean = scale * model(t[:, None], NODES, **nuisance) @ WEIGHTS
    noise = np.random.default_rng(seed).normal(0, sigma, (len(t), 2))
    return clean + (noise @ [1, 1j] if clean.dtype.kind == "c" else noise[:, 0])


def unlike_sets(seed=0):
    """They differ in model, length, units, baseline and noise, and one needs a phase."""
    counts = np.random.default_rng(seed).poisson(5 + curve(decay, T[::2], 2e4, 0, 0))
    return [
        pmf.Data(
            decay, T, curve(decay, T, 1e-6, 2e-9, seed) * np.exp(2j) + 1j * curve(decay, T, 0, 0, 0)
        ),
        pmf.Data(recovery, T[10:], 7 + curve(recovery, T[10:], 300, 2, seed + 100)),
        pmf.Data(debye, 0.1 / T, 3 + curve(debye, 0.1 / T, 40, 0.05, seed + 200)),
        pmf.Data(decay, T[::2], counts, noise="poisson", baseline="fit"),
    ]


def delayed(t, tau, *, delay, speed=1.0):
    return 1 / (1 + (speed * (t - delay) / tau) ** 2)


def test_with_all_scales_and_noises_known_it_is_stacked_least_squares():
    scales, sigmas, grid = [2, 500], [0.01, 3], np.geomspace(*BOX, 30)
    v = [
        curve(m, T, s, sigma, k)
        for k, (m, s, sigma) in enumerate(zip((decay, recovery), scales, sigmas, strict=True))
    ]
    sets = [
        pmf.Data(decay, T, v[0], scale=2, sigma=0.01),
        pmf.Data(recovery, T, v[1], scale=500, sigma=3, baseline=0),
    ]
    fit = pmf.fit_global(sets, nodes=grid)
    A = np.vstack([200 * decay(T[:, None], grid), 500 / 3 * recovery(T[:, None], grid), [1e7] * 30])
    weights, norm = nnls(A, np.r_[v[0] / 0.01, v[1] / 3, 1e7])
    assert fit.objective == pytest.approx(norm**2, rel=1e-6)
    assert fit.measure.weights == pytest.approx(weights, abs=1e-5)
    assert fit.rss == pytest.approx(sum(np.sum(part.residuals**2) for part in fit.parts))


def test_one_set_is_a_plain_fit():
    v = curve(decay, T, 5, 0.01, 0)
    fit, plain = pmf.fit_global([pmf.Data(decay, T, v)]), pmf.fit(decay, T, v)
    assert (fit.rss, fit.scale, fit.parts[0].sigma) == (plain.rss, plain.scale, plain.sigma)


@pytest.mark.parametrize("options", [{}, {"grid": 60}, {"moments": [(np.log, 0.3, 0.5)]}])
def test_unlike_sets_each_get_their_own_scale_baseline_and_noise(options):
    fit = pmf.fit_global(unlike_sets(), BOX, **options)
    assert [part.scale for part in fit.parts] == pytest.approx([1e-6, 300, 40, 2e4], rel=0.02)
    assert [part.sigma for part in fit.parts] == pytest.approx([2e-9, 2, 0.05, 1], rel=0.3)
    assert (fit.parts[0].phase, fit.parts[1].baseline) == pytest.approx((2, 7), abs=0.7)
    assert fit.measure.cdf(1.2) == pytest.approx(0.4, abs=0.02)
    assert (fit.converged, fit.adequate, fit.n) == (True, True, 200)
    assert fit.parts[1].predict([1.0]) == pytest.approx(
        7 + curve(recovery, np.ones(1), 300, 0, 0), abs=2
    )
    assert "4 data sets" in repr(fit)
    with pytest.raises(AttributeError, match=r"see fit\.parts"):
        _ = fit.scale


def test_neither_the_order_nor_the_units_of_the_sets_matter():
    sets = unlike_sets()[:3]
    fit = pmf.fit_global(sets, BOX)
    other = pmf.fit_global([sets[2], pmf.Data(recovery, T[10:], 1e9 * sets[1].v), sets[0]], BOX)
    assert other.measure.expect(np.log) == pytest.approx(fit.measure.expect(np.log), abs=1e-4)
    assert other.parts[1].scale == pytest.approx(1e9 * fit.parts[1].scale, rel=1e-4)


@pytest.mark.parametrize("fixed", [None, 0, 2])
def test_bounds_allow_for_the_scales(fixed):
    scales = [1, 30, 0.2]
    sets = [
        pmf.Data(
            decay, t, curve(decay, t, scale, scale / 500, k), scale=scale if k == fixed else None
        )
        for k, (t, scale) in enumerate(zip((T, T[:40], T[20:]), scales, strict=True))
    ]
    if fixed != 2:
        sets[2] = pmf.Data(decay, sets[2].t, sets[2].v, t0=0)
    fit = pmf.fit_global(sets, BOX)
    low, high = fit.interval(np.log)
    assert low < WEIGHTS @ np.log(NODES) < high < low + 0.2
    for k, (part, scale) in enumerate(zip(fit.parts, scales, strict=True)):
        low, high = part.interval("scale")
        assert (
            low == high == scale if k == fixed else 0.9 * scale < low < scale < high < 1.1 * scale
        )


def test_a_set_that_disagrees_is_named():
    sets = [pmf.Data(decay, T, curve(decay, T, 1, 0.002, k), sigma=0.002) for k in range(4)]
    sets.append(pmf.Data(decay, T, curve(decay, 1.3 * T, 1, 0.004, 9)))
    with pytest.warns(RuntimeWarning, match="in data set 4, no mixture"):
        fit = pmf.fit_global(sets, BOX)
    assert [part.adequate for part in fit.parts] == [True] * 4 + [False]
    assert not fit.adequate


def test_a_dozen_parameters_of_their_own_and_a_common_one():
    t, delays = np.linspace(-5, 15, 120), np.random.default_rng(0).uniform(-1, 9, 12)
    known = pmf.Data(
        delayed, t, curve(delayed, t, 1, 0.003, 99, delay=0), nuisance={"delay": 0, "speed": 1}
    )
    sets = [
        pmf.Data(
            delayed,
            t,
            curve(delayed, t, 1 + k, 0.01, k, delay=delay, speed=1.7),
            scale="fit",
            nuisance={"delay": (-2, 10)},
        )
        for k, delay in enumerate(delays)
    ]
    fit = pmf.fit_global([*sets, known], BOX, log=True, nuisance={"speed": (0.2, 5)})
    assert [part.nuisance["delay"] for part in fit.parts] == pytest.approx([*delays, 0], abs=0.01)
    assert fit.nuisance == {"speed": pytest.approx(1.7, abs=0.01)}
    assert (fit.parts[0].nuisance["speed"], fit.converged) == (fit.nuisance["speed"], True)
    for (low, high), truth in (
        (fit.interval("speed"), 1.7),
        (fit.parts[3].interval("delay"), delays[3]),
    ):
        assert truth - 0.1 < low < truth < high < truth + 0.1
    assert fit.parts[3].profile("delay", delays[3] + np.array([-0.1, 0, 0.1])).argmin() == 1
    with pytest.raises(ValueError, match=r"fit\.parts"):
        fit.profile("delay", [1])


def test_the_work_grows_as_the_sets_do():
    def evaluations(count):
        seen = []

        def model(t, tau, *, delay):
            seen.append(len(tau))
            return delayed(t, tau, delay=delay)

        t = np.linspace(-5, 5, 40)
        curves = [curve(delayed, t, 1 + k % 3, 0.01, k, delay=k % 2) for k in range(count)]
        sets = [pmf.Data(model, t, v, scale="fit", nuisance={"delay": (-2, 2)}) for v in curves]
        assert pmf.fit_global(sets, BOX, log=True).converged
        return sum(seen)

    assert evaluations(40) < 15 * evaluations(4)


def test_it_is_resampled_and_stored(tmp_path):
    sets = [
        *unlike_sets()[1:],
        pmf.Data(delayed, T, curve(delayed, T, 1, 0.01, 0, delay=1), nuisance={"delay": (0, 2)}),
    ]
    fit = pmf.fit_global(sets, BOX)
    fits = fit.bootstrap(12, rng=0)
    assert fits.converged.all()
    assert fits.scale.mean(axis=0) == pytest.approx([300, 40, 2e4, 1], rel=0.02)
    assert 0 < np.std([one.parts[3].nuisance["delay"] for one in fits]) < 0.05
    fit.save(tmp_path / "fit.npz")
    bare, whole = fastest.load(tmp_path / "fit.npz"), fastest.load(tmp_path / "fit.npz", delayed)
    assert bare.parts[3].residuals == pytest.approx(fit.parts[3].residuals)
    assert whole.interval(np.log) == pytest.approx(fit.interval(np.log))
    assert whole.aic == bare.aic == pytest.approx(fit.aic)


@pytest.mark.parametrize(
    ("sets", "options", "message"),
    [
        ([], {}, "at least one"),
        (pmf.Data(decay, T, T), {}, "list of pmf.Data"),
        ([(decay, T, T)], {}, "list of pmf.Data"),
        ([pmf.Data(decay, T, T), pmf.Data(decay, T, T[1:])], {}, "in data set 1, decay needs"),
        ([pmf.Data(decay, T, 1 / T)] * 2, {"nuisance": {"shift": (0, 1)}}, "names 'shift'"),
    ],
)
def test_bad_input_is_named(sets, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pmf.fit_global(sets, **options)


def dipolar(t, r, *, rate, zero, depth):
    phase = 2 * np.pi * 52.04 * np.abs(t - zero) / r**3
    z = np.sqrt(6 * phase / np.pi) + 1e-30
    sine, cosine = fresnel(z)
    kernel = (cosine * np.cos(phase) + sine * np.sin(phase)) / z
    return np.exp(-rate * np.abs(t - zero)) * (1 - depth + depth * kernel)


def test_two_dipolar_traces_have_their_distance_and_depths(public_file):
    traces = [
        np.loadtxt(public_file(f"data/deer_{k}.csv"), delimiter=",", skiprows=1) for k in (1, 2)
    ]
    nuisance = {"rate": (0, 1), "zero": (0, 1), "depth": (0, 1)}  # With a false minimum at zero = 0
    sets = [pmf.Data(dipolar, *trace.T, scale="fit", nuisance=nuisance) for trace in traces]
    fit = pmf.fit_global(sets, (2, 6), grid=100, smoothing="auto")
    assert fit.measure.mean() == pytest.approx(4.194, abs=0.01)
    assert [part.nuisance["depth"] for part in fit.parts] == pytest.approx(
        [0.182, 0.201], abs=0.003
    )
    assert fit.converged


def test_one_distribution_does_not_explain_all_angles_of_the_light_scattering(public_file):
    path = public_file("data/7 2021 MW002-030000_averaged.ASC")
    table = np.loadtxt(path, skiprows=39, max_rows=150, encoding="latin-1")
    t, *columns = table[table[:, 0] >= 1e-3].T

    def scattering(t, radius, *, angle):
        return np.exp(-2 * 74.54 * np.sin(np.radians(angle / 2)) ** 2 * t / radius)

    sets = []
    for angle, g2 in zip(range(26, 139, 16), columns, strict=True):
        used = slice(np.argmax(g2 < 0.01))
        sets.append(
            pmf.Data(scattering, t[used], np.sqrt(g2[used]), scale="fit", nuisance={"angle": angle})
        )
    with pytest.warns(RuntimeWarning, match="no mixture fits"):
        fit = pmf.fit_global(sets, (1, 1e4), log=True)
    assert fit.measure.ppf(0.5) == pytest.approx(65.4, abs=0.5)
    assert [part.adequate for part in fit.parts[::7]] == [False, False]
    assert fit.parts[5].adequate


def test_a_tiny_set_earns_no_weight_by_being_fitted_exactly():
    truth, covered = np.log(NODES) @ WEIGHTS, 0
    for seed in range(30):
        times = [np.linspace(0.1, 6, count) for count in (30, 4, 3)]
        curves = [curve(decay, t, 1, 0.01, (seed, len(t))) for t in times]
        sets = [pmf.Data(decay, t, v, scale=1) for t, v in zip(times, curves, strict=True)]
        fit = pmf.fit_global(sets, (0.1, 10))
        low, high = fit.interval(np.log)
        covered += low <= truth <= high
    assert covered >= 28


def test_parameters_that_only_the_other_sets_determine_are_found():
    def sped(t, rate, *, speed):
        return np.exp(-rate * speed * t)

    t, rng = np.linspace(0.1, 3, 25), np.random.default_rng(9)
    sets = []
    for speed, given in (1, 1), (0.3, (0.05, 5)), (2, (0.05, 5)):
        v = sped(t[:, None], NODES, speed=speed) @ WEIGHTS + rng.normal(0, 0.02, len(t))
        sets.append(pmf.Data(sped, t, v, scale="fit", nuisance={"speed": given}))
    fit = pmf.fit_global(sets, (0.1, 10), log=True)
    assert [part.nuisance["speed"] for part in fit.parts] == pytest.approx([1, 0.3, 2], rel=0.25)


@pytest.mark.parametrize("starts", [(-1, 5), (-1, 5, 11)])
def test_sets_that_see_different_parts_leave_their_scales_open(starts):
    def peak(t, centre):
        return np.exp(-2 * (t - centre) ** 2)

    rng, sets = np.random.default_rng(0), []
    for start in starts:
        t = start + np.linspace(0, 6, 40)
        sets.append(pmf.Data(peak, t, peak(t, start + 3) + rng.normal(0, 0.003, 40), scale="fit"))
    with pytest.warns(RuntimeWarning, match="do not determine the scale of data set"):
        fit = pmf.fit_global(sets, (1, starts[-1] + 4))
    low, high = fit.interval(lambda centre: centre < 5)
    assert (low, high) == pytest.approx((0, 1), abs=0.02)


def test_a_ratio_that_noise_has_driven_far_off_leaves_the_bounds_wide():
    def peak(t, centre):
        return np.exp(-2 * (t - centre) ** 2)

    for seed in range(6):
        rng, sets = np.random.default_rng(seed), []
        for t, centre, height in (np.linspace(-1, 5, 40), 2, 0.4), (np.linspace(5, 11, 40), 8, 1.8):
            v = height * peak(t, centre) + rng.normal(0, 0.003, 40)
            sets.append(pmf.Data(peak, t, v, scale="fit"))
        with pytest.warns(RuntimeWarning):
            fit = pmf.fit_global(sets, (1, 9))
        low, high = np.transpose(
            [
                fit.interval(lambda centre: centre < 5),
                *(part.interval("scale") for part in fit.parts),
            ]
        )
        assert ((low < [0.4, 1, 3]) & (high > [0.4, 1, 3])).all()
