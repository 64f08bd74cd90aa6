"""Results answer as they did, once saved or pickled, and also if a released version pickled them.

`python -m tests.test_stored VERSION` adds a release's sample. Never rewrite an earlier one.
"""

import pickle
import pickletools
import sys
import warnings
from itertools import chain
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import fastest
from fastest import pmf, spde

SAMPLES = Path(__file__).parent / "stored"
T = np.geomspace(0.02, 20, 24)


def answers_of_fit(fit):
    return [fit.measure.nodes, fit.measure.weights, fit.rss, fit.residuals, fit.predict()]


def answers_of_part(part):
    return [part.scale, part.sigma, list(part.nuisance.values()), part.residuals]


def answers_of_posterior(posterior):
    return [posterior.mle, posterior.mean(), posterior.var(), posterior.cdf(0.9)]


QUESTIONS = {
    "Model": lambda model: [model.mu, model.u0, model.information()],
    "Paths": lambda paths: [paths.t, paths.u],
    "Estimate": lambda estimate: [estimate.mle, estimate.sigma, estimate.interval()],
    "Study": lambda study: [study.mle, study.interval(), study.summary().rmse],
    "Summary": lambda summary: [summary.bias, summary["coverage"]],
    "Posterior": answers_of_posterior,
    "Measure": lambda measure: [measure.nodes, measure.mean()],
    "Solution": lambda solution: [solution.weights, solution.objective, solution.gap],
    "Fit": answers_of_fit,
    "Fits": lambda fits: [fits.rss, fits.expect(np.log), *answers_of_fit(fits[1])],
    "used Fit": lambda fit: [*answers_of_fit(fit), fit.sigma, fit.baseline, fit.peaks().nodes],
    "used Fits": lambda fits: [fits.rss, fits.sigma, fits.expect(np.log), *answers_of_fit(fits[1])],
    "global Fit": lambda fit: [
        fit.measure.nodes,
        fit.aic,
        *chain(*map(answers_of_part, fit.parts)),
    ],
    "image Fits": lambda fits: [fits.mask, fits.rss, fits.scale, *answers_of_fit(fits[1, 0])],
    "Table": lambda table: [np.asarray(table["v"])],
    "growth": lambda model: [model(T[:, None], np.array([0.4, 0.8]))],
    "transport": lambda model: [model((T[:, None] / 20, T[:, None]), np.array([0.4, 0.8]))],
    "diffusion": lambda model: [model((T[:, None] / 20, T[:, None]), [0.01], [0.5])],
    "ode": lambda model: [model(T[:, None], np.array([0.4, 0.8]))],
}
WITHOUT_FUNCTIONS = {
    "used Fit": lambda fit: [fit.table(), fit.measure.weights, fit.residuals, fit.sigma, fit.notes],
    "used Fits": lambda fits: [fits.table(), fits.expect(np.log), fits[1].measure.nodes],
    "ode": repr,
}


def shrinking(t, y, rate):
    return (-rate * y[0],)


def exponential(t, rate):
    return np.exp(-rate * t)


def stretched(t, tau, beta):
    return np.exp(-((t / tau) ** beta))


def slow_share(rate):
    return rate < 0.2


def prior_density(theta):
    return np.exp(-np.abs(theta))


def used_fits(curves):
    """Fits of users' own models, and fits that have been asked for all that they cache."""
    from tests.test_stored import exponential, shrinking, slow_share, stretched  # Not `__main__`'s

    decay, v, rates, box = pmf.models.decay, curves[1], (0.1, 4), [(0.2, 5), (0.6, 1.2)]
    counts = np.random.default_rng(1).poisson(5 + 1000 * np.exp(-T / 2))
    single = [
        pmf.fit(exponential, T, v, rates),
        pmf.fit(exponential, T, v, rates, grid=15, moments=[(slow_share, 0, 0.1)]),
        pmf.fit(exponential, T, v, rates, nodes=[0.25, 0.5, 1], sigma=0.01 + 0 * T),
        pmf.fit(exponential, T, v, rates, vectorized=False, baseline=T[:, None] / 20),
        pmf.fit(pmf.models.ode(shrinking, [1.0]), T, v, rates, grid=15),
        pmf.fit(decay, T, v, grid=30, smoothing=0.1),
        pmf.fit(decay, T, v, grid=400, smoothing="auto"),
        pmf.fit(decay, T, np.where(np.arange(len(T)) == 3, np.nan, v), grid=20),
        pmf.fit(decay, T, counts, noise="poisson", baseline="fit"),
        pmf.fit(decay, T, np.exp(0.5j) * (v + 1j * (curves[0] - np.exp(-2 * T)))),
        pmf.fit(stretched, T, v, box),
        pmf.fit(stretched, T, v, box, grid=8, smoothing="auto"),
    ]
    for fit in single:
        fit.interval(lambda first, *others: np.log(first))
    many = [
        *(single[k].bootstrap(3, rng=0) for k in (0, 5)),
        pmf.fit_many(exponential, T, curves, rates, moments=[(slow_share, 0, 0.1)]),
        pmf.fit_many(decay, T, curves, grid=20, smoothing="auto"),
        pmf.fit_many(decay, T, curves, grid=20, sigma=np.full(curves.shape, 0.01)),
        pmf.fit_many(decay, T, np.tile(curves, (17, 1)))[:3],
        pmf.fit_many(stretched, T, curves, box, grid=8),
    ]
    return {"used Fit": single, "used Fits": many}


def joint_fits(curves, spectrum):
    """Fits of several sets, with nuisance parameters, and of images."""
    from tests.test_stored import stretched  # Not `__main__`'s

    decay, echoes, t = pmf.models.decay, pmf.models.cpmg(50.0), np.arange(1, 25) / 4
    train = 3 * echoes(t, 2.0, angle=150) + curves[0] - np.exp(-2 * T)
    own = pmf.Data(stretched, T, curves[1], nuisance={"beta": (0.6, 1.2)})
    mask = np.array([[True, False], [True, True]])
    return {
        "global Fit": [
            pmf.fit(echoes, t, train, grid=20),
            pmf.fit_global([own, pmf.Data(echoes, t, train)], (0.2, 5), grid=20),
            pmf.fit_global(
                [pmf.Data(decay, T, curves[0]), pmf.Data(pmf.models.debye, T, spectrum)]
            ),
        ],
        "image Fits": [
            pmf.fit_many(decay, T, np.float32([curves, curves]), mask=mask, robust=True),
            pmf.fit_many(echoes, t, np.tile(train, (2, 2, 1)), grid=20, smoothing=0.1),
        ],
    }


def estimates_under_other_laws():
    for model, theta in [
        (spde.heat(3, noise="additive"), 1.0),
        (spde.heat(3, noise="additive", error=0.01), 1.0),
        (spde.heat(3, error=0.01, relative=True), 1.0),
        (spde.heat(3, reaction=True), [1.0, 2.0]),
        (spde.Model([1, 4], q=[[1, 0.5], [0.2, 1]]), 1.0),
    ]:
        yield spde.estimate(model, spde.simulate(model, theta, dt=0.01, rng=0))


def results(folder):
    """One result of each kind, named by the questions that it is asked."""
    from tests.test_stored import prior_density, shrinking  # Not `__main__`'s

    rng, models, x = np.random.default_rng(0), pmf.models, np.linspace(0, 1, 5)
    heat = spde.heat(3)
    paths = spde.simulate(heat, 1.0, dt=0.05, rng=0)
    study = spde.study(heat, 1.0, replicates=5, modes=[2, 3], rng=0)
    curves = np.exp(-T / [[0.5], [2.0]]) + rng.normal(0, 0.01, (2, len(T)))
    spectrum = 2 + models.debye(T, 0.3) + rng.normal(0, 0.001, (len(T), 2)) @ [1, 1j]
    surface = np.outer(1 - 2 * np.exp(-T[::4]), curves[1]) + rng.normal(0, 0.02, (6, len(T)))
    covariance = 1e-4 * 0.3 ** abs(np.subtract.outer(*[np.arange(len(T))] * 2))
    (folder / "table.csv").write_text("t,v\n1,2.5\n2,3.5\n")
    atoms = pmf.Measure([0.5, 0.8, 1.5])
    priors = None, stats.gamma(2), stats.uniform(0, 1.5), stats.norm(1, 2), prior_density, atoms
    options = [
        {},
        {"grid": 20, "baseline": "fit", "sigma": 0.01},
        {"grid": 20, "smoothing": "auto"},
        {"noise": covariance, "moments": [(np.log, -3, 3)]},
    ]
    return {
        "Model": [heat],
        "Paths": [paths],
        "Estimate": [
            *(spde.estimate(spde.heat(3, sigma=sigma), paths) for sigma in (1, None)),
            *estimates_under_other_laws(),
        ],
        "Study": [study, spde.study(heat, 1.0, replicates=5, method="ito", dt=0.01, rng=0)],
        "Summary": [study.summary()],
        "Posterior": [spde.Posterior([0.7, 1.1], 17.0, prior) for prior in priors],
        "Measure": [atoms],
        "Solution": [pmf.solve(models.decay(T[:, None], T), curves)],
        "Fit": [
            *(pmf.fit(models.decay, T, curves[1], **option) for option in options),
            pmf.fit(models.decay, T, 0.5 + curves[1], noise="relative", baseline="fit"),
            pmf.fit(models.debye, T, spectrum),
            pmf.fit(models.separable(models.recovery, models.decay), (T[::4], T), surface, grid=20),
        ],
        "Fits": [pmf.fit_many(models.decay, T, curves, grid=grid) for grid in (None, 20)],
        **used_fits(curves),
        **joint_fits(curves, spectrum),
        "Table": [fastest.read_table(folder / "table.csv")],
        "growth": [models.logistic(2, 50)],
        "transport": [models.sinko_streifer(x, 1 - x, max_size=2)],
        "diffusion": [models.fisher_kpp(x, 1 - x, 2)],
        "ode": [models.ode(shrinking, [1.0])],
    }


@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("*.pickle")), ids=lambda path: path.stem)
@pytest.mark.parametrize("kind", QUESTIONS)
def test_a_stored_result_answers_as_it_did(sample, kind):
    for stored, expected in pickle.loads(sample.read_bytes()).get(kind, []):
        result = pickle.loads(stored)
        assert repr(result)
        for answer, recorded in zip(QUESTIONS[kind](result), expected, strict=True):
            np.testing.assert_allclose(answer, recorded, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("*.pickle")), ids=lambda path: path.stem)
@pytest.mark.filterwarnings("ignore:these data may hold mass")  # 2% lies on a default bound.
def test_a_stored_fit_still_gives_its_uncertainty(sample):
    for stored, _ in pickle.loads(sample.read_bytes())["Fit"][:4]:
        fit = pickle.loads(stored)
        low, high = fit.interval(np.log)
        assert low < np.log(2) < high
        assert low < np.median(fit.bootstrap(9, rng=0).expect(np.log)) < high


def test_a_pickle_of_the_release_keeps_the_sigma_of_a_gap():
    fit = pickle.loads((SAMPLES / "gap" / "b0fd5f7.pickle").read_bytes())
    np.testing.assert_array_equal(fit.sigma, np.linspace(0.01, 0.02, len(T)))


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    with warnings.catch_warnings(action="ignore"):
        return results(tmp_path_factory.mktemp("results"))


def assert_same(found, result, questions):
    assert (type(found), repr(found)) == (type(result), repr(result))
    np.testing.assert_equal(questions(found), questions(result))


@pytest.mark.parametrize("kind", QUESTIONS)
def test_a_pickle_keeps_a_result_and_names_no_class(kind, today):
    for result in today[kind]:
        data = pickle.dumps(result, protocol=2)
        names = {name for code, name, _ in pickletools.genops(data) if code.name == "GLOBAL"}
        assert {name for name in names if name.startswith("fastest")} == {"fastest._store restore"}
        assert_same(pickle.loads(data), result, QUESTIONS[kind])


@pytest.mark.parametrize("kind", QUESTIONS)
def test_a_file_keeps_a_result(kind, today, tmp_path):
    questions = WITHOUT_FUNCTIONS.get(kind, QUESTIONS[kind])
    for result in today[kind]:
        result.save(tmp_path / "result.npz")
        assert_same(fastest.load(tmp_path / "result.npz"), result, questions)


def test_a_saved_fit_asks_for_its_model_and_takes_no_other(today, tmp_path):
    fit, path = today["used Fit"][0], tmp_path / "fit.npz"
    fit.save(path)
    with pytest.raises(ValueError, match=r"your function exponential.*model="):
        fastest.load(path).interval(np.log)
    with pytest.raises(ValueError, match="other values than exponential, with which the saved"):
        fastest.load(path, model=lambda t, rate: 1 / (1 + rate * t))
    found = fastest.load(path, model=exponential)
    np.testing.assert_allclose(found.interval(np.log), fit.interval(np.log), rtol=1e-6)
    np.testing.assert_allclose(found.predict(2 * T), fit.predict(2 * T))


@pytest.mark.parametrize("kind", [kind for kind in QUESTIONS if not kind.islower()])
def test_a_table_has_equally_long_columns(kind, today):
    for result in today[kind]:
        ((rows,),) = {np.shape(column) for column in result.table().values()}
        assert rows > 0


if __name__ == "__main__":
    import tempfile

    with tempfile.TemporaryDirectory() as scratch:
        sample = {
            kind: [(pickle.dumps(result), QUESTIONS[kind](result)) for result in group]
            for kind, group in results(Path(scratch)).items()
        }
    (SAMPLES / f"{sys.argv[1]}.pickle").write_bytes(pickle.dumps(sample))
