"""Very long curves are fitted in coordinates, which must change no result."""

import pickle
import tracemalloc

import numpy as np
import pytest

from fastest import pmf
from fastest.pmf._problem import condensed

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
SIZE = 6000


def own_decay(t, tau):
    return np.exp(-t / tau)


def curve(size=SIZE):
    t = np.linspace(0.1, 600, size)
    noise = np.random.default_rng(0).normal(0, 0.01, size)
    return t, (300 * np.exp(-t / 15) + 700 * np.exp(-t / 170)) * (1 + noise)


@pytest.fixture
def shorter(monkeypatch):
    def apply():
        monkeypatch.setattr(condensed, "_LONG", SIZE)
        monkeypatch.setattr(condensed, "_LONGEST_STRETCH", SIZE // 3 - 1)  # The last has 3 values.

    return apply


def is_condensed(fit):
    return isinstance(fit._outcome.problem.forwards[0], condensed.Condensed)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"noise": "relative", "baseline": "fit"},
        {"sigma": np.linspace(9, 1, SIZE), "scale": 1000.0},
        {"robust": True, "grid": 80},
        {"smoothing": 1e-3, "baseline": np.linspace(0, 1, SIZE)[:, None] ** [0, 1]},
        {"model": own_decay, "bounds": (1e-3, 2000), "log": True, "scale": "fit"},
    ],
    ids=lambda options: "-".join(options),
)
@pytest.mark.parametrize("tidy", [True, False])
def test_results_are_those_of_the_whole_columns(shorter, options, tidy):
    t, v = curve()
    if not tidy:
        order = np.random.default_rng(1).permutation(SIZE)
        t, v = t[order], v[order]
        v[::7] = np.nan
    arguments = {"model": pmf.models.decay, "t": t, "v": v} | options

    def numbers(fit):
        ends = [fit.interval(np.log), fit.interval("scale") if "sigma" not in options else ()]
        return np.hstack([fit.scale, fit.measure.expect(np.log), *ends])

    whole = pmf.fit(**arguments)
    expected, saved = numbers(whole), pickle.dumps(whole)
    shorter()
    found = pmf.fit(**arguments)
    assert is_condensed(found)
    assert not is_condensed(whole)
    assert found.converged
    assert found.notes == whole.notes
    assert found.objective == pytest.approx(whole.objective, rel=1e-7)
    np.testing.assert_allclose(found.residuals, whole.residuals, atol=1e-3)
    np.testing.assert_allclose(numbers(found), expected, rtol=2e-3)
    np.testing.assert_allclose(numbers(pickle.loads(saved)), expected, rtol=2e-3)


def test_columns_between_the_scans_nodes_are_spanned(shorter):
    shorter()
    t, v = curve()
    forward = pmf.fit(pmf.models.decay, t, v)._outcome.problem.forwards[0]
    tau = np.exp(np.random.default_rng(0).uniform(np.log(0.1), np.log(1200), (50, 1)))
    columns = forward.mixtures(tau, np.ones(50), forward.columns(tau), np.arange(50))
    np.testing.assert_allclose(columns, np.exp(-t / tau), rtol=0, atol=1e-11)


@pytest.mark.parametrize(
    ("model", "bounds"),
    [
        (lambda t, edge: 1.0 * (t < edge), (1, 600)),
        (lambda t, tau: np.exp(-t / tau).astype(np.float32), (1, 600)),
        (lambda t, tau: 1 / (1 + 1j * t / tau), (1, 600)),
    ],
)
def test_rough_noisy_and_complex_models_keep_whole_columns(shorter, model, bounds):
    shorter()
    t, _ = curve()
    v = model(t, 50.0) + np.random.default_rng(0).normal(0, 0.01, SIZE)
    assert not is_condensed(pmf.fit(model, t, v, bounds, log=True))


def test_bounds_on_a_long_curve_take_little_memory():
    pmf.fit(pmf.models.decay, *curve(100)).interval(np.log)  # Compiles
    t, v = curve(300_000)
    tracemalloc.start()
    try:
        pmf.fit(pmf.models.decay, t, v).interval(np.log)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 80 * v.nbytes
