import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import stats

from fastest import spde
from fastest._kernels.spde.stream import ENDPOINTS
from fastest.spde._simulate import stream_key
from tests.naive import spde as naive

K = np.arange(1, 8)
MIXED = spde.Model(K**2, q=K**1.5 / 20, sigma=3, nu=5 - K, u0=[1, -1, 0, 2, 1, 1, 1e-300])


@pytest.mark.parametrize(
    ("model", "T", "dt"),
    [
        (spde.heat(20), 1, 5e-5),
        (spde.heat(20, alpha=0.999), 1, 5e-5),
        (spde.heat(1000), 0.1, 5e-5),  # μΔ = 50
        (spde.heat(2), 1, 1 / 3_200_001),  # Tiles of steps
        (spde.heat(1700), 0.1, 5e-5),  # Tiles of modes
        (spde.heat(3, sigma=100), 2, 1),
        (spde.Model([1, -300], sigma=8), 1, 0.5),
        *((MIXED, 1, 1 / steps) for steps in (1, 7, 288, 289, 1537)),
    ],
)
def test_an_ito_replicate_is_the_estimate_on_its_path(model, T, dt):
    modes = [1, model.mu.size]
    study = spde.study(model, 1.3, replicates=3, T=T, dt=dt, method="ito", modes=modes, rng=9)
    paths = spde.simulate(model, 1.3, T=T, dt=dt, rng=9, replicate=2)
    estimate = spde.estimate(model, paths, method="ito", modes=modes)
    np.testing.assert_allclose(study.mle[2], estimate.mle, rtol=1e-11)
    np.testing.assert_allclose(study.information[2], estimate.information)


@pytest.mark.parametrize("dt", [1e-300, 1e-12, 1e-4, 1e-2, 0.08, 1, 1e4])
def test_the_ito_sum_is_right_to_rounding_at_any_step(dt):
    model, key = spde.Model([1, 50], q=[1, 2]), stream_key(1)
    z = np.array([[naive.normal(key, mode, 0, step) for step in range(30)] for mode in (0, 1)])
    steps = -(model.mu + model.q**2 / 2) * dt + model.q * np.sqrt(dt) * z.T
    expected = -np.sum(np.expm1(steps) * model.mu / model.q**2) / (30 * dt * 626)
    found = spde.study(model, 1, replicates=1, T=30 * dt, dt=dt, method="ito", rng=1)
    assert found.mle[0] == pytest.approx(expected, rel=1e-14, abs=0)


def test_an_exact_replicate_is_equation_3_3():
    study, key = spde.study(MIXED, 2, replicates=1600, T=4, rng=3), stream_key(3)
    ratios = (MIXED.u0 != 0) * MIXED.mu / MIXED.q
    for replicate in (0, 5, 1535, 1599):
        w = 2 * np.array([naive.normal(key, mode, int(ENDPOINTS), replicate) for mode in range(7)])
        expected = 2 - 3 * (ratios @ w) / (4 * ratios @ ratios)
        assert study.mle[replicate] == pytest.approx(expected, rel=1e-14)


def test_few_exact_replicates_of_many_modes_begin_a_longer_study():
    model, modes = spde.heat(700, alpha=2), [1, 255, 256, 257, 700]
    few, many = (spde.study(model, 1, replicates=n, modes=modes, rng=0).mle for n in (13, 300))
    np.testing.assert_array_equal(few, many[:13])


def test_exact_estimates_are_normal_and_nested():
    model = spde.heat(20, alpha=0.5, sigma=2)
    study = spde.study(model, 1, replicates=200_000, T=3, modes=[2, 4, 20], rng=0)
    assert study.information[0, 2] == pytest.approx(model.information(3))
    for scores in ((study.mle - 1) / study.stderr).T:
        assert stats.kstest(scores, "norm").pvalue > 1e-3
    shared = np.sqrt(study.information[0, 0] / study.information[0, 1])
    assert np.corrcoef(study.mle.T)[0, 1] == pytest.approx(shared, abs=0.01)


@pytest.mark.parametrize(
    ("alpha", "dt", "replicates"), [(0, 5e-5, 500), (0.999, 1e-3, 10_000), (0.5, 0.02, 100_000)]
)
def test_ito_estimates_have_the_closed_form_mean_and_variance(alpha, dt, replicates):
    model = spde.heat(20, alpha=alpha)
    mean, variance = naive.ito_mean_and_variance(model, 1, 1, dt)
    study = spde.study(model, 1, replicates=replicates, dt=dt, method="ito", rng=0)
    assert abs(study.mle.mean() - mean) < 4 * np.sqrt(variance / replicates)
    assert study.mle.var() == pytest.approx(variance, rel=4 * np.sqrt(2 / replicates))
    summary = study.summary()
    assert (summary.theory_bias, summary.theory_sd**2) == pytest.approx((mean - 1, variance))


def test_the_papers_own_sum_is_six_standard_errors_low():
    study = spde.study(spde.heat(100), 1, replicates=1, method="ito", modes=[20, 100])
    assert 1 + study.bias[0, 0] == pytest.approx(0.992552398, abs=1e-9)
    assert 1 + study.bias[0, 1] == pytest.approx(0.841, abs=5e-4)
    assert study.bias[0, 0] / study.stderr[0, 0] == pytest.approx(-6.3, abs=0.05)


@pytest.mark.parametrize(
    ("method", "dt", "replicates"),
    [("exact", 1, 700_001), ("ito", 0.1, 70_001), ("ito", 1e-3, 701), ("ito", 1e-6, 5)],
)
def test_bits_do_not_depend_on_workers_or_on_how_much_is_asked(method, dt, replicates):
    def run(replicates, **options):
        return spde.study(
            MIXED, 1, replicates=replicates, dt=dt, method=method, rng=4, **options
        ).mle

    whole = run(replicates, workers=1)
    np.testing.assert_array_equal(run(replicates, workers=3), whole)
    np.testing.assert_array_equal(run(replicates // 2, workers=2), whole[: replicates // 2])
    np.testing.assert_array_equal(run(3, modes=[7, 2, 7])[:, 0], whole[:3])


@pytest.mark.parametrize(
    "rng", [None, 2**70, [1, 2], np.random.default_rng(0), np.random.SeedSequence(1), np.int8(3)]
)
def test_the_seed_repeats_the_study(rng):
    first = pickle.loads(pickle.dumps(spde.study(MIXED, 1, replicates=5, rng=rng)))
    np.testing.assert_array_equal(spde.study(MIXED, 1, replicates=5, rng=first.seed).mle, first.mle)
    assert not np.isin(spde.study(MIXED, 1, replicates=5).mle, first.mle).any()


@pytest.mark.parametrize(
    ("modes", "options", "constant"),
    [
        (20, {"replicates": 10**7}, 40e6),
        (10**5, {"replicates": 100}, 20e6),
        (1, {"replicates": 1, "dt": 1e-8, "method": "ito"}, 1e6),
    ],
)
def test_memory_is_what_is_returned_plus_a_constant(modes, options, constant):
    model = spde.heat(modes)
    spde.study(model, 1, replicates=1, dt=1, method=options.get("method", "exact"))
    tracemalloc.start()
    study = spde.study(model, 1, rng=0, workers=2, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < study.mle.nbytes + constant
    assert np.abs(study.mle - 1).max() < 7 * study.stderr[0]


@pytest.mark.parametrize("prior", [None, stats.gamma(2)])
@pytest.mark.parametrize("loss", [None, np.abs])
def test_the_summary_equals_plain_statistics(prior, loss, monkeypatch):
    monkeypatch.setattr("fastest.spde._study.summary._VALUES_PER_BLOCK", 700)
    study = spde.study(spde.heat(4), 0.3, replicates=900, modes=[1, 4], rng=0)
    summary, posterior = study.summary(prior, loss, 0.8), study.posterior(prior)
    bayes = posterior.mean() if loss is None else posterior.ppf(0.5)
    for prefix, values, source in (("", study.mle, study), ("bayes_", bayes, posterior)):
        errors, (low, high) = values - 0.3, source.interval(0.8)
        rmse = np.sqrt(np.mean(errors**2, axis=0))
        expected = {
            "bias": errors.mean(axis=0),
            "bias_error": stats.sem(errors),
            "sd": errors.std(axis=0, ddof=1),
            "rmse": rmse,
            "rmse_error": np.std(errors**2, axis=0) / 30 / (2 * rmse),
            "coverage": np.mean((low <= 0.3) & (high >= 0.3), axis=0),
        }
        for name, value in expected.items():
            np.testing.assert_allclose(summary[prefix + name], value, rtol=1e-5, err_msg=name)
    np.testing.assert_allclose(summary.sd_error, summary.sd / np.sqrt(1800), rtol=0.15)
    np.testing.assert_allclose(summary.coverage_error, np.sqrt(0.16 / 900), rtol=0.1)
    np.testing.assert_allclose(summary.theory_coverage, 0.8)
    np.testing.assert_allclose(summary.theory_rmse, [1, 354**-0.5])
    assert len(repr(pickle.loads(pickle.dumps(summary))).splitlines()) == 7
    assert ("risk" in summary, "risk" in repr(summary)) == (loss is not None,) * 2


@pytest.mark.parametrize("scaled", [False, True])
def test_the_summarys_risk_is_the_mean_loss(scaled):
    def pinball(x):
        return x * (0.9 if x > 0 else -0.1)

    study = spde.study(spde.heat(4), 1, replicates=2000, modes=[2, 4], rng=0)
    summary = study.summary(loss=pinball, scaled=scaled)
    unit = study.stderr[0] if scaled else 1
    losses = np.vectorize(pinball)((1 - study.posterior().ppf(0.9)) / unit)
    np.testing.assert_allclose(summary.bayes_risk, losses.mean(axis=0), rtol=1e-6)
    np.testing.assert_allclose(summary.bayes_risk_error, stats.sem(losses), rtol=1e-6)
    expected = study.stderr[0] / unit / np.sqrt(2 * np.pi)  # Half of E |error|
    assert (np.abs(summary.risk - expected) < 3 * summary.risk_error).all()


@pytest.mark.parametrize(
    ("model", "options", "error", "message"),
    [
        (MIXED, {"replicates": 10**13}, MemoryError, r"would need 80,000\.0 GB"),
        (MIXED, {"replicates": 0}, ValueError, "replicates must be at least 1"),
        (MIXED, {"dt": 0}, ValueError, "dt must be positive"),
        (MIXED, {"dt": 1e-20, "method": "ito"}, ValueError, "T/dt must be below"),
        (MIXED, {"modes": 8}, ValueError, "from 1 to 7"),
        (MIXED, {"workers": 0}, ValueError, "workers must be at least 1"),
        (MIXED, {"rng": "seed"}, TypeError, "`rng` must be"),
        (MIXED, {"executor": 4}, TypeError, "executor must be"),
        (spde.heat(2, sigma=None), {}, ValueError, "study needs a model with a number for sigma"),
        (spde.Model(1, u0=0), {}, ValueError, "no information"),
        (spde.Model(-1e4), {"dt": 1, "method": "ito"}, ValueError, "mode 1 grows"),
        (20, {}, TypeError, "model must be a Model"),
    ],
)
def test_bad_input_is_named(model, options, error, message):
    with pytest.raises(error, match=message):
        spde.study(model, 1, **options)
