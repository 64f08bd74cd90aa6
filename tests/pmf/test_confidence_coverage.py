"""How often the strict bounds hold the truth, and what they say of public measurements."""

import numpy as np
import pytest
from scipy import stats

from fastest import pmf
from fastest.pmf._confidence.balls import confidence_balls
from fastest.pmf.models import debye, decay, recovery, separable

pytestmark = pytest.mark.filterwarnings(
    "ignore:no distribution within `bounds`", "ignore:of .* curves"
)

BOX = (0.01, 10)
FINE = np.geomspace(*BOX, 301)
TRUTHS = {
    "one atom": pmf.Measure([0.2345], [1]),
    "two close atoms": pmf.Measure([0.2345, 0.3579], [1, 1]),
    "atom on a bound": pmf.Measure([0.2345, 10], [0.7, 0.3]),
    "broad": pmf.Measure(FINE, stats.norm.pdf(np.log(FINE / 0.3))),
}


def questions(tau):
    return np.array([np.log(tau), tau <= 0.2345])


def clean(model, t, truth):
    return model(t[:, None], truth.nodes) @ truth.weights


def assert_covers(fits, truth):
    (low, high), answers = fits.interval(questions), truth.expect(questions)
    held = ((low - 1e-12 <= answers) & (answers <= high + 1e-12)).all(axis=1)
    assert held.sum() >= stats.binom.ppf(0.005, len(fits), 0.95)


@pytest.mark.parametrize("truth", TRUTHS)
@pytest.mark.parametrize(
    ("model", "n", "noise", "options"),
    [(decay, 100, 1e-2, {"scale": 1, "sigma": 1e-2}), (recovery, 32, 1e-4, {})],
)
def test_coverage(truth, model, n, noise, options):
    t, rng = np.geomspace(0.005, 30, n), np.random.default_rng(0)
    curves = clean(model, t, TRUTHS[truth]) + noise * rng.standard_normal((200, n))
    assert_covers(pmf.fit_many(model, t, curves, BOX, **options), TRUTHS[truth])


@pytest.mark.parametrize("scale", [1, "fit"])
def test_coverage_for_a_model_that_spans_many_decades(scale):
    t, truth = np.geomspace(0.01, 100, 40), TRUTHS["two close atoms"]
    curves = clean(np.power, t, truth) + 1e-3 * np.random.default_rng(0).standard_normal((100, 40))
    assert_covers(pmf.fit_many(np.power, t, curves, (0.01, 15), scale=scale), truth)


@pytest.mark.parametrize("kind", ["poisson", "relative", "phase", "covariance", "complex"])
def test_coverage_with_other_noise(kind):
    t, rng, truth = np.geomspace(0.005, 3, 60), np.random.default_rng(0), TRUTHS["two close atoms"]
    mean, (real, imaginary) = clean(decay, t, truth), 0.01 * rng.standard_normal((2, 60, 60))
    covariance = 0.7 ** np.abs(np.subtract.outer(range(60), range(60)))
    model, curves, options = {
        "poisson": (decay, rng.poisson(2000 * mean, (60, 60)), {"noise": "poisson"}),
        "relative": (decay, mean * (1 + real), {"noise": "relative"}),
        "phase": (decay, np.exp(2j) * mean + real + 1j * imaginary, {}),
        "covariance": (
            decay,
            mean + real @ np.linalg.cholesky(covariance).T,
            {"noise": covariance},
        ),
        "complex": (debye, 3 + clean(debye, t, truth) + real + 1j * imaginary, {}),
    }[kind]
    assert_covers(pmf.fit_many(model, t, curves, BOX, **options), truth)


@pytest.mark.parametrize("options", [{"sigma": 1e-3}, {"sigma": 1e-3, "scale": 1}, {}])
@pytest.mark.parametrize("n", [16, 100])
def test_the_ball_holds_the_true_curve_at_its_level(options, n):
    """This event implies every bound, so it is the sharpest test of the guarantee."""
    t = np.geomspace(0.005, 30, n)
    mean = clean(decay, t, TRUTHS["broad"])
    curves = mean + 1e-3 * np.random.default_rng(0).standard_normal((20_000, n))
    space = pmf.fit(decay, t, curves[0], BOX, **options)._evidence.space
    centres, radii, ranks, _ = confidence_balls(space, [curves], 0.95, np.nan)
    errors = (
        centres - space.directions @ mean / space.least_squares.targets([curves]).units[:, None]
    )
    errors *= np.arange(errors.shape[1]) < ranks[:, None]
    assert 0.946 < np.mean(np.linalg.norm(errors, axis=1) <= radii) < (0.955 if options else 0.99)


@pytest.mark.parametrize(
    ("name", "skip", "model", "log_mean"),
    [("CPMG_bunter.txt", 168, decay, 12.777), ("IR_bunter.txt", 169, recovery, 17.435)],
)
def test_the_instruments_log_mean_is_within_the_bounds(public_file, name, skip, model, log_mean):
    t, _, real, imaginary = np.loadtxt(
        public_file(f"data/{name}"), encoding="latin-1", skiprows=skip
    ).T
    low, high = np.exp(pmf.fit(model, t, real + 1j * imaginary).interval(np.log))
    assert 0.75 * log_mean < low < log_mean < high < 1.25 * log_mean


def test_a_good_file_is_not_rejected(public_file):
    fit = pmf.fit(decay, *np.loadtxt(public_file("data/cpmg.dps")).T[-2:])
    low, high = fit.interval(np.log)
    assert low < fit.measure.expect(np.log) < high


def test_a_file_that_ends_before_its_decay_has_no_upper_bound(public_file):
    fit = pmf.fit(decay, *np.loadtxt(public_file("data/CPMG_graphene.csv"), delimiter=",").T)
    with pytest.warns(RuntimeWarning, match="may hold mass beyond the default bounds"):
        low, high = fit.interval(np.log)
    assert low < fit.measure.expect(np.log) < high == np.inf


def test_a_map_with_systematic_errors_has_wide_bounds(public_file):
    values = np.loadtxt(public_file("data/T1IRT2.dat"), delimiter=",")
    t = np.geomspace(1, 3000, 16), 0.1 * np.arange(1, 1025)
    fit = pmf.fit(separable(recovery, decay), t, values.view(complex))
    with pytest.warns(RuntimeWarning, match="counted as noise"):
        low, high = np.exp(fit.interval(np.log))
    assert (np.diff([[30, 1], low, [86, 3], high, [200, 4]], axis=0) > 0).all()


def test_a_circuit_has_bounds(public_file):
    file = public_file("data/Circuit1_EIS_1.z")
    f, real, imaginary = np.loadtxt(file, skiprows=123, usecols=(0, 4, 5), encoding="latin-1").T
    low, high = np.exp(pmf.fit(debye, f, real + 1j * imaginary).interval(np.log))
    assert 4.7e-4 < low < 4.86e-4 < high < 5e-4
