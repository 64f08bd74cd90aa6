"""`pmf.fit_many` on a real cluster, and from a checkpoint of each format."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from fastest import pmf
from fastest.pmf._estimate.batch import Task

FIXTURES = Path(__file__).parent / "checkpoints"
T = np.arange(1, 41) / 8


def mixtures(model, count):
    """Noisy curves of two rates each. The second has a gap, and the third cannot be fitted."""
    rng = np.random.default_rng(0)
    curves = rng.dirichlet([2, 2], count) @ model(T[:, None], np.array([0.5, 2.0])).T
    curves += rng.normal(0, 1e-3, curves.shape)
    curves[1, 5] = curves[2] = np.nan
    return curves


def fit_many(*arguments, **options):
    with pytest.warns(RuntimeWarning, match=r"1 failed \(curve 2"):
        return pmf.fit_many(*arguments, bounds=(0.25, 4), **options)


@pytest.mark.parametrize(
    ("model", "count", "grid"),
    [
        (lambda t, rate: np.exp(-rate * t), 400, None),
        (lambda t, rate: np.exp(-rate * t), 400, 50),
        (pmf.models.ode(lambda t, y, rate: (rate * y[0] * (1 - y[0]),), y0=(0.1,)), 140, None),
    ],
    ids=["lambda", "lambda on a grid", "ode"],
)
def test_fits_on_dask_have_the_same_bits(dask_client, model, count, grid):
    curves = mixtures(model, count)
    threaded = fit_many(model, T, curves, grid=grid, workers=2)
    remote = fit_many(model, T, curves, grid=grid, executor=dask_client.get_executor())
    for name in ("rss", "gap", "sigma", "converged", "errors"):
        np.testing.assert_array_equal(getattr(remote, name), getattr(threaded, name))
    np.testing.assert_array_equal(remote.expect(np.log), threaded.expect(np.log))
    np.testing.assert_array_equal(remote[-1].measure.nodes, threaded[-1].measure.nodes)
    np.testing.assert_array_equal(remote[-1].measure.weights, threaded[-1].measure.weights)


def portable_job():
    """Made by correctly rounded arithmetic alone, so that every machine knows it as the same."""

    def model(t, rate):
        return 1 / (1 + rate * t)

    noise = (np.arange(4 * T.size).reshape(4, -1) ** 3 % 101 - 50) / 2**15
    shares = np.array([[0.125], [0.25], [0.5], [0.75]])
    curves = shares * model(T, 0.5) + (1 - shares) * model(T, 2) + noise
    curves[1, 5] = curves[2] = np.nan
    return model, T, curves


def test_fits_of_format_1_open_whole(tmp_path, monkeypatch):
    folder = shutil.copytree(FIXTURES / "1" / "fits", tmp_path / "fits")
    fresh = fit_many(*portable_job())
    monkeypatch.setattr(Task, "__call__", lambda *_: pytest.fail("a saved fit was computed again"))
    found = fit_many(*portable_job(), checkpoint=folder)
    np.testing.assert_array_equal(found.errors != "", [False, False, True, False])
    np.testing.assert_allclose(found.rss, fresh.rss, rtol=1e-6)
    np.testing.assert_allclose(found.expect(np.log), fresh.expect(np.log), atol=1e-4)
    np.testing.assert_allclose(found[3].predict(T), fresh[3].predict(T), atol=1e-6)


def two_rates(t, a, b):
    return 1 / (1 + a * t + b * t * t / 64)


@pytest.mark.filterwarnings("ignore:of 4 curves")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("fits-own", {"grid": 16}),
        ("fits-moments", {"moments": [(lambda rate: rate < 0.375, 0, 0)]}),
        ("fits-two", {"model": two_rates, "bounds": [(0.25, 4), (0.25, 4)]}),
    ],
)
def test_other_fits_of_format_1_resume(name, options, tmp_path, monkeypatch):
    folder = shutil.copytree(FIXTURES / "1" / name, tmp_path / name)
    model, t, curves = portable_job()
    options = {"model": model, "bounds": (0.25, 4), **options}
    job = options.pop("model"), t, curves
    fresh = pmf.fit_many(*job, **options)
    monkeypatch.setattr(Task, "__call__", lambda *_: pytest.fail("a saved fit was computed again"))
    found = pmf.fit_many(*job, **options, checkpoint=folder)
    np.testing.assert_allclose(found.rss, fresh.rss, rtol=1e-6)
    np.testing.assert_allclose(found[3].predict(T), fresh[3].predict(T), atol=1e-6)


@pytest.mark.filterwarnings("ignore:of 4 curves, 1 failed")
def test_saved_fits_vouch_for_a_model_that_other_solvers_computed(tmp_path, monkeypatch):
    folder = shutil.copytree(FIXTURES / "1" / "fits", tmp_path / "fits")
    model, t, curves = portable_job()

    def resume(factor, checkpoint):
        return pmf.fit_many(
            lambda t, rate: factor * model(t, rate), t, curves, (0.25, 4), checkpoint=checkpoint
        )

    saved = resume(1, folder)
    resume(1, tmp_path / "recent")
    monkeypatch.setattr(Task, "__call__", lambda *_: pytest.fail("a saved fit was computed again"))
    np.testing.assert_array_equal(resume(1 + 1e-5, folder).rss, saved.rss)
    for factor, checkpoint in (1.01, folder), (1 + 1e-5, tmp_path / "recent"):
        with pytest.raises(ValueError, match=r"another run: model was [^;]*$"):
            resume(factor, checkpoint)


def late_job():
    _, t, curves = portable_job()
    return pmf.models.decay, t + 4, curves


def below(limit):
    return [(lambda rate: rate < limit, 0, 0)]


@pytest.mark.filterwarnings("ignore:of 4 curves")
@pytest.mark.parametrize("name", ["smoothed", "relative"])
def test_fits_of_format_1_refuse_a_moved_limit_or_a_slight_edit(name, tmp_path):
    folder = shutil.copytree(FIXTURES / "1" / f"fits-{name}", tmp_path / name)
    options = {"smoothing": 0.125} if name == "smoothed" else {"noise": "relative"}
    model, t, curves = portable_job()

    def resume(limit, speed=1):
        job = lambda t, rate: model(t, speed * rate), t, curves, (0.25, 4)
        return pmf.fit_many(*job, grid=16, moments=below(limit), checkpoint=folder, **options)

    for limit in 0.375, 0.875:
        with pytest.raises(ValueError, match="another run: moments was"):
            resume(limit)
    with pytest.raises(ValueError, match="another run: model was"):
        resume(0.625, speed=1.001)
    assert resume(0.625).converged.sum() == 3


@pytest.mark.filterwarnings("ignore:of 4 curves")
def test_late_fits_of_format_1_resume_with_the_origin_that_they_had(tmp_path, monkeypatch):
    folder = shutil.copytree(FIXTURES / "1" / "fits-late", tmp_path / "late")
    fresh = pmf.fit_many(*late_job(), (0.25, 4), t0=0)
    monkeypatch.setattr(Task, "__call__", lambda *_: pytest.fail("a saved fit was computed again"))
    found = pmf.fit_many(*late_job(), (0.25, 4), t0=0, checkpoint=folder)
    np.testing.assert_allclose(found.rss, fresh.rss, rtol=1e-6)
    with pytest.raises(ValueError, match="t0 was"):
        pmf.fit_many(*late_job(), (0.25, 4), t0=4, checkpoint=folder)


@pytest.mark.filterwarnings("ignore:of 4 curves")
def test_fits_of_format_1_allow_for_a_solver_that_steps_its_nodes_together(tmp_path):
    def solved(t, rate):
        ones = np.ones(len(rate))
        return solve_ivp(lambda _, y: -rate * y**2, (0, 5), ones, t_eval=t[:, 0]).y.T

    folder = shutil.copytree(FIXTURES / "1" / "fits", tmp_path / "fits")
    assert pmf.fit_many(solved, *portable_job()[1:], (0.25, 4), checkpoint=folder).converged[0]
