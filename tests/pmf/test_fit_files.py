"""Public measurements, each with its known answer."""

import numpy as np
import pytest
from scipy.optimize import least_squares
from scipy.signal import lfilter

from fastest import pmf
from fastest.pmf.models import debye, decay, recovery, separable


@pytest.fixture
def table(public_file):
    def load(name, **options):
        return np.loadtxt(public_file(f"data/{name}"), encoding="latin-1", **options).T

    return load


def log_mean(fit):
    return np.exp(fit.measure.expect(np.log))


def heaviest(fit):
    return fit.measure.nodes[fit.measure.weights.argmax()]


@pytest.mark.parametrize("bounds", [(0.1, 1e4), None])
def test_sandstone_t2_from_unphased_echoes(table, bounds):
    t, _, real, imaginary = table("CPMG_bunter.txt", skiprows=168)
    fit = pmf.fit(decay, t, real + 1j * imaginary, bounds)
    assert log_mean(fit) == pytest.approx(13.0, abs=0.05)
    assert fit.rss == pytest.approx(1.92e8, rel=1e-3)
    assert fit.adequate
    assert fit.converged


@pytest.mark.parametrize(("bounds", "expected"), [((0.1, 1e3), 17.5), (None, 17.435)])
def test_sandstone_t1(table, bounds, expected):
    t, _, real, imaginary = table("IR_bunter.txt", skiprows=169)
    fit = pmf.fit(recovery, t, real + 1j * imaginary, bounds)
    assert log_mean(fit) == pytest.approx(expected, abs=0.05)
    assert fit.adequate


def test_graphene(table):
    t, v = table("CPMG_graphene.csv", delimiter=",")
    fit = pmf.fit(decay, t, v, bounds=(1e-4, 1))
    assert 6.8775e-4 < fit.rss < 6.877585e-4
    assert fit.scale == pytest.approx(0.587, abs=5e-4)
    assert pmf.fit(decay, t, v).scale == pytest.approx(0.587, rel=0.01)


@pytest.mark.parametrize("options", [{"bounds": (0.1, 1e4)}, {}])
def test_minispec(table, options):
    _, t, v = table("cpmg.dps")
    fit = pmf.fit(decay, t, v, **options)
    assert 27.188 < fit.rss < 27.188475
    assert log_mean(fit) == pytest.approx(43.4, abs=0.05)
    assert fit.adequate
    assert fit.converged
    assert log_mean(pmf.fit(decay, t, v, grid=100, **options)) == pytest.approx(43.4, abs=0.05)


@pytest.mark.parametrize("grid", [100, None])
def test_berea_t1_t2_map(table, grid):
    values = table("T1IRT2.dat", delimiter=",").T
    t = np.geomspace(1, 3000, 16), 0.1 * np.arange(1, 1025)
    fit = pmf.fit(separable(recovery, decay), t, values[:, ::2] + 1j * values[:, 1::2], grid=grid)
    assert log_mean(fit) == pytest.approx([86, 3.0], rel=0.01)
    assert np.sqrt(np.mean(fit.residuals**2)) == pytest.approx(35, abs=0.5)
    assert fit.adequate
    assert fit.converged


def test_the_smooth_berea_map_is_one_ridge_on_any_grid(table):
    values = table("T1IRT2.dat", delimiter=",").T
    t = np.geomspace(1, 3000, 16), 0.1 * np.arange(1, 1025)
    data = separable(recovery, decay), t, values[:, ::2] + 1j * values[:, 1::2]
    coarse, fine = (pmf.fit(*data, grid=grid, smoothing="auto") for grid in (40, 56))
    assert len(coarse.peaks().weights) == len(fine.peaks().weights) == 3
    assert coarse.smoothing.weight == pytest.approx(fine.smoothing.weight, rel=0.3)
    assert coarse.adequate


def test_light_scattering(table):
    columns = table("7 2021 MW002-030000_averaged.ASC", skiprows=39, max_rows=150)
    t, g2 = columns[[0, 5]][:, columns[0] >= 1e-3]
    end = np.argmax(g2 < 0.01)
    fit = pmf.fit(
        lambda t, radius: np.exp(-74.54 * t / radius),
        t[:end],
        np.sqrt(g2[:end]),
        bounds=(1, 1e4),
        log=True,
        scale="fit",
    )
    assert 1.6564e-4 < fit.rss < 1.656475e-4
    assert heaviest(fit) == pytest.approx(66.5, abs=0.1)


def test_circuit(table):
    f, real, imaginary = table("Circuit1_EIS_1.z", skiprows=123, usecols=(0, 4, 5))
    fit = pmf.fit(debye, f, real + 1j * imaginary)
    near = np.abs(np.log(fit.measure.nodes / 4.86e-4)) < 0.2
    main = pmf.Measure(fit.measure.nodes[near], fit.measure.weights[near])
    assert fit.measure.weights[near].sum() > 0.98
    assert main.mean() == pytest.approx(4.86e-4, rel=0.005)
    assert fit.baseline[0] == pytest.approx(29, abs=0.1)
    assert fit.adequate


def test_battery_has_a_tail_that_no_mixture_fits(table):
    f, real, imaginary = table("exampleData.csv", delimiter=",")
    with pytest.warns(RuntimeWarning, match=r"no mixture fits.*bounds, on which 6\d%"):
        fit = pmf.fit(debye, f, real + 1j * imaginary)
    assert not fit.adequate
    assert fit.mass_on_bounds > 0.5
    assert heaviest(fit) == fit.bounds[0][1]
    inner = fit.measure.nodes < 1
    peak = fit.measure.nodes[inner][fit.measure.weights[inner].argmax()]
    assert peak == pytest.approx(0.03, rel=0.05)


@pytest.mark.parametrize("bounds", [None, (0.01, 100), (0.15, 1.01)])
def test_lanczos_has_the_certified_values(table, bounds):
    v, t = table("Lanczos1.dat", skiprows=60)
    fit = pmf.fit(decay, t, v, bounds)
    assert 1 / fit.measure.nodes == pytest.approx([5, 3, 1], abs=1e-7)
    assert fit.scale * fit.measure.weights == pytest.approx([1.5576, 0.8607, 0.0951], abs=1e-7)
    assert fit.rss < 1e-22
    assert fit.converged


@pytest.mark.parametrize("log", [False, True])
def test_lanczos_with_a_plain_function(table, log):
    v, t = table("Lanczos1.dat", skiprows=60)
    fit = pmf.fit(lambda t, rate: np.exp(-rate * t), t, v, (0.1, 100), log=log, scale="fit")
    assert fit.measure.nodes == pytest.approx([1, 3, 5], abs=1e-7)
    assert fit.rss < 1e-22


def test_mgh17_is_no_positive_mixture(table):
    v, t = table("MGH17.dat", skiprows=60)
    with pytest.warns(RuntimeWarning, match="no mixture fits.*long waves"):
        assert not pmf.fit(decay, t, v, baseline="fit").adequate


@pytest.mark.parametrize("smoothing", [None, "auto"])
def test_photon_counts(table, smoothing):
    counts = table("Atto550_DNA.txt", skiprows=10)[1]
    response = np.roll(table("irf.txt", skiprows=10)[1], 4)

    def convolved(channels, tau):
        return lfilter([1], [1, -np.exp(-0.02743484 / tau)], response)[channels.astype(int) - 1]

    channels = np.arange(202, 3895)
    options = {"scale": "fit", "baseline": "fit", "noise": "poisson", "vectorized": False}
    options |= {"log": True, "smoothing": smoothing}
    fit = pmf.fit(convolved, channels, counts[channels - 1], (0.1, 30), **options)
    assert fit.measure.mean() == pytest.approx(3.1, abs=0.05)
    assert fit.converged


def test_scratch_assay(table):
    position, density, time = table(
        "CellDensity_20.csv", delimiter=",", skiprows=1, usecols=(1, 9, 12)
    )
    start, later = time == 0, time > 0
    model = pmf.models.fisher_kpp(position[start], density[start], 1.7e-3)
    t, v, bounds = (position[later], time[later]), density[later], [(10, 1e4), (1e-3, 0.3)]
    with pytest.warns(RuntimeWarning, match="no mixture fits"):
        fit = pmf.fit(model, t, v, bounds, log=True)
    single = least_squares(lambda p: 1e3 * (model(t, *np.exp(p)) - v), np.log([500, 0.05]))
    assert 1.02 * fit.rss < 2e-6 * single.cost < 2.60e-6
    assert fit.rss == pytest.approx(2.45e-6, rel=0.02)
    assert not fit.adequate
    assert fit.converged
    assert fit.names == ("D", "rho")


def test_smoothing_keeps_the_instruments_log_means(table):
    for name, header, model, expected in [
        ("CPMG_bunter.txt", 168, decay, 12.777),
        ("IR_bunter.txt", 169, recovery, 17.435),
    ]:
        t, _, real, imaginary = table(name, skiprows=header)
        fit = pmf.fit(model, t, real + 1j * imaginary, smoothing="auto")
        assert log_mean(fit) == pytest.approx(expected, rel=0.01)
        assert fit.converged
