"""A model or a moment that is not the one that was fitted is refused wherever it is met again."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import fastest
from fastest import pmf
from fastest.pmf.models import decay

T = np.geomspace(0.1, 100, 40)
NOISE = np.random.default_rng(0).normal(0, 1e-3, (3, 40))
CURVES = decay(T[:, None], np.array([4, 30])) @ [0.4, 0.6] + NOISE


def none_below(limit):
    return [(lambda tau: tau < limit, None, 0)]


@pytest.mark.parametrize("grid", [None, 200])
@pytest.mark.parametrize(("bounds", "log"), [((0.5, 200), True), ((0.5, 1e3), False)])
@pytest.mark.parametrize("other", [10, 6])
@pytest.mark.filterwarnings("ignore:of 3 curves")
def test_a_checkpoint_refuses_a_moved_limit(other, bounds, log, grid, tmp_path):
    job = partial(pmf.fit_many, decay, T, CURVES, bounds, log=log, grid=grid, checkpoint=tmp_path)
    first = job(moments=none_below(2))
    with pytest.raises(ValueError, match="another run: moments was"):
        job(moments=none_below(other))
    assert job(moments=none_below(2)).rss.tolist() == first.rss.tolist()


@pytest.mark.parametrize("grid", [None, 8])
@pytest.mark.parametrize(
    "edited",
    [
        lambda t, a, b: np.exp(-t / b) / (1 + t / a),
        lambda t, a, b: np.exp(-t / a) / (1 + t / b) * np.where((a > 49) & (b < 1.1), 1.01, 1),
        lambda t, a, b: np.exp(-t / a) / (1 + t / b) + 1e-4 * (t == T[7]),
        lambda t, a, b: 1.00001 * np.exp(-t / a) / (1 + t / b),
    ],
    ids=["swapped", "in a corner", "at one time", "by a factor"],
)
@pytest.mark.filterwarnings("ignore:of 3 curves")
def test_a_checkpoint_refuses_an_edited_formula(edited, grid, tmp_path):
    job = {"bounds": [(1, 50)] * 2, "log": True, "grid": grid, "checkpoint": tmp_path}
    first = pmf.fit_many(lambda t, a, b: np.exp(-t / a) / (1 + t / b), T, CURVES, **job)
    with pytest.raises(ValueError, match="another run: model was"):
        pmf.fit_many(edited, T, CURVES, **job)
    rewritten = pmf.fit_many(lambda t, a, b: b * np.exp(-t * (1 / a)) / (b + t), T, CURVES, **job)
    assert rewritten.rss.tolist() == first.rss.tolist()


def test_a_checkpoint_refuses_swapped_nuisance_parameters(tmp_path):
    job = {
        "bounds": (1, 50),
        "grid": 9,
        "checkpoint": tmp_path,
        "nuisance": {"p": (0, 1), "q": (0, 1)},
    }
    with pytest.warns(RuntimeWarning):
        pmf.fit_many(lambda t, tau, p, q: p * np.exp(-t / tau) + q / 99, T, CURVES, **job)
    with pytest.raises(ValueError, match="another run: model was"):
        pmf.fit_many(lambda t, tau, p, q: q * np.exp(-t / tau) + p / 99, T, CURVES, **job)


@pytest.mark.parametrize("options", [{}, {"grid": 60}, {"smoothing": 1e-4}])
def test_a_fit_refuses_a_model_whose_variable_has_moved_on(options):
    def model(t, tau):
        return np.exp(-speed * t / tau)

    speed, job = 1, {"bounds": (0.5, 200), "log": True, "sigma": 2e-3, **options}
    fit, fits = pmf.fit(model, T, CURVES[0], **job), pmf.fit_many(model, T, CURVES, **job)
    asked = pmf.fit(model, T, CURVES[0], **job)
    bounds, speed = asked.interval(np.log), 1.001
    assert fit.residuals @ fit.residuals == pytest.approx(fit.rss)
    questions = [
        *(partial(one.interval, np.log) for one in (fit, asked, fits)),
        lambda: fit.cdf_band([10]),
        lambda: fit.predict([1.0]),
        lambda: fit.bootstrap(2),
        lambda: fits[0].residuals,
    ]
    for question in questions:
        with pytest.raises(ValueError, match="the model changed"):
            question()
    speed = 1
    assert fit.interval(np.log) == bounds


def test_a_fit_refuses_a_moment_whose_variable_has_moved_on():
    limit = 2
    fit = pmf.fit(decay, T, CURVES[0], moments=[(lambda tau: tau < limit, None, 0)])
    limit = 2.02
    with pytest.raises(ValueError, match="the moments changed"):
        fit.interval(np.log)


@pytest.mark.parametrize("grid", [None, 30])
def test_a_solver_that_steps_its_nodes_together_is_known_again(grid, tmp_path):
    def model(t, tau):
        ones, times = np.ones(len(tau)), t[:, 0]
        return solve_ivp(lambda _, y: -y / tau, (0, 100), ones, t_eval=times, rtol=1e-6).y.T

    fit = pmf.fit(model, T, CURVES[0], (3, 200), log=True, grid=grid, sigma=2e-3)
    fit.save(tmp_path / "fit.npz")
    assert fastest.load(tmp_path / "fit.npz", model).predict(T[1:]) == pytest.approx(
        fit.predict()[1:], abs=1e-4
    )


SCRIPT = """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
import numpy as np
from fastest import pmf

SPEED = 1.0

def model(t, rate):
    return np.exp(-SPEED * rate * t)

if __name__ == "__main__":
    t = np.linspace(0, 5, 30)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for SPEED in 1.0, 2.0:
            try:
                fits = pmf.fit_many(model, t, [model(t, 0.35)] * 2, (0.1, 3), executor=pool)
                print(fits.expect(lambda rate: rate).round(6))
            except ValueError as error:
                print(error)
"""


def test_a_worker_that_lacks_a_global_of_the_script_says_so(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    first, second = subprocess.check_output(
        [sys.executable, tmp_path / "script.py"], text=True
    ).splitlines()
    assert first == "[0.35 0.35]"
    assert second.startswith("a worker gets other values from the model")
    assert "__main__" in second
