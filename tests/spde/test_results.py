"""Every result saves, pickles, makes a table and has its figures."""

import inspect
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import fastest
from fastest import plot, spde

BOX = spde.heat(5, noise="additive", length=(2, 3), boundary="neumann", reaction=True)
COMMON = spde.Model([1, 4, 9], np.column_stack([np.eye(3), np.ones(3)]))


@cache
def results():
    heat, x = spde.heat(3), np.linspace(0, np.pi, 6)
    plain, box = spde.simulate(heat, 1, dt=0.05, rng=0), spde.simulate(BOX, [1, 2], dt=0.01, rng=0)
    rough, additive = (
        spde.simulate(spde.heat(99, noise="additive"), 1, dt=0.01, rng=0),
        replace(heat, noise="additive"),
    )
    field = spde.Paths.from_field(rough.t, x, rough.field(x), additive)
    vector = spde.estimate(replace(BOX, q=None), box, modes=[4, 5])
    study = spde.study(
        BOX, [stats.gamma(9, scale=0.1), 2], dt=0.01, replicates=9, modes=[4, 5], rng=0
    )
    ito = spde.study(heat, 1, method="ito", dt=0.1, replicates=9, rng=0)
    return {
        "model": replace(BOX, q=None, error=None, u0="stationary"),
        "loadings": COMMON,
        "paths": plain,
        "box": box,
        "field": field,
        "estimate": spde.estimate(replace(heat, sigma=None), plain, modes=[2, 3]),
        "ito estimate": spde.estimate(heat, plain, method="ito"),
        "aliased estimate": spde.estimate(additive, field),
        "common estimate": spde.estimate(COMMON, spde.simulate(COMMON, 1, dt=0.1, rng=0)),
        "vector estimate": vector,
        "vector study": study,
        "ito study": ito,
        "vector summary": study.summary(loss=np.abs),
        "ito summary": ito.summary(),
        "posterior": spde.Posterior(1.1, 17, lambda x: np.exp(-x)),
        "marginals": vector.posterior(stats.gamma(2)),
    }


NAMES = ["model", "loadings", "paths", "box", "field", "posterior", "marginals"]
NAMES += [f"{kind}estimate" for kind in ("", "ito ", "aliased ", "common ", "vector ")]
NAMES += [f"{kind} {result}" for kind in ("vector", "ito") for result in ("study", "summary")]


@pytest.mark.parametrize("name", NAMES)
def test_a_result_comes_back_whole(name, tmp_path):
    result = results()[name]
    result.save(tmp_path / "result.npz")
    table, pickled = pd.DataFrame(result.table()), pickle.dumps(result)
    assert b"fastest.spde" not in pickled
    for other in (fastest.load(tmp_path / "result.npz"), pickle.loads(pickled)):
        assert repr(other) == repr(result)
        pd.testing.assert_frame_equal(pd.DataFrame(other.table()), table)
        if isinstance(result, spde.Estimate):
            np.testing.assert_array_equal(other.test(1.1).pvalue, result.test(1.1).pvalue)


def test_saved_paths_remember_their_grid(tmp_path):
    results()["field"].save(tmp_path / "paths.npz")
    found = spde.estimate(spde.heat(3, noise="additive"), fastest.load(tmp_path / "paths.npz"))
    assert found.mle == results()["aliased estimate"].mle


def test_tables_have_a_row_for_each_replicate_count_time_or_mode():
    study, estimate = results()["vector study"], results()["vector estimate"]
    np.testing.assert_array_equal(study.table()["mle_5_0"], study.mle[:, 1, 0])
    np.testing.assert_array_equal(study.table()["theta_0"], study.theta[:, 0])
    np.testing.assert_array_equal(estimate.table()["high_1"], estimate.interval()[1][:, 1])
    assert list(results()["paths"].table()) == ["t", "u1", "u2", "u3"]
    assert results()["loadings"].table()["mu"].tolist() == [1, 4, 9]
    assert results()["ito summary"].table()["modes"].tolist() == [3]


def test_an_executor_runs_any_study():
    options = {"dt": 0.05, "replicates": 20, "rng": 0, "fit": replace(BOX, sigma=None)}
    with ThreadPoolExecutor(2) as pool:
        found = spde.study(BOX, [1, 2], executor=pool, **options)
    np.testing.assert_array_equal(found.mle, spde.study(BOX, [1, 2], **options).mle)


def test_figures_show_the_chosen_entry_and_the_box():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    axes, made = figure.subplots(5), results()
    estimate = made["vector estimate"]
    x, density = plot.posteriors(estimate, stats.gamma(2), entry=1, ax=axes[0]).lines[1].get_data()
    assert np.average(x, weights=density) == pytest.approx(made["marginals"].mean()[1, 1], rel=0.01)
    line = plot.convergence(estimate, stats.gamma(2), entry=1, ax=axes[1]).lines[0]
    np.testing.assert_array_equal(line.get_ydata(), estimate.mle[:, 1])
    assert len(plot.errors(made["vector study"], entry=1, ax=axes[2]).patches) == 2
    line = plot.summary(made["vector summary"], entry=1, ax=axes[3]).lines[0]
    np.testing.assert_array_equal(line.get_ydata(), made["vector summary"].theory_rmse[:, 1])
    assert plot.field(made["box"], ax=axes[4]).get_ylim() == pytest.approx((0, 3), abs=0.01)
    with pytest.raises(ValueError, match="entry must be below 2"):
        plot.errors(made["vector study"], entry=2)


@pytest.mark.parametrize("prior", [None, stats.gamma(2), stats.uniform(0.2, 0.5)])
def test_the_distance_of_theorem_4_2_takes_any_weight(prior):
    posterior = spde.Posterior([0.4, 1.1], 17, prior)
    expected = posterior.bvm_distance(1.5)
    assert posterior.bvm_distance(lambda x: abs(x) ** 1.5) == pytest.approx(
        expected, rel=1e-7, abs=1e-11
    )
    one, x = spde.Posterior(0.4, 17, prior), np.linspace(-15, 15, 300_001)
    gaps = np.abs(one.pdf(0.4 + x / 17**0.5) / 17**0.5 - stats.norm.pdf(x))
    expected = integrate.trapezoid(gaps * np.exp(x**2 / 4) * (x < 1), x)
    assert one.bvm_distance(lambda x: np.exp(x**2 / 4) * (x < 1)) == pytest.approx(
        expected, rel=1e-3
    )
    with pytest.raises(ValueError, match="infinite"):
        one.bvm_distance(lambda x: np.exp(x**2 / 2))


@pytest.mark.parametrize("kind", dict(inspect.getmembers(spde, inspect.isclass)).values())
def test_every_public_method_is_documented(kind):
    for name, method in inspect.getmembers(kind, inspect.isroutine):
        if name.startswith("_") or not method.__module__.startswith("fastest.spde"):
            continue
        text, arguments = inspect.getdoc(method), set(inspect.signature(method).parameters)
        assert "Returns\n---" in text, name
        assert "Examples\n---" in text, name
        assert ("Parameters\n---" in text) == bool(arguments - {"self"}), name
