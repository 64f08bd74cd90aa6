"""Additive noise, measurement error, a vector θ, estimated weights and loadings."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, stats

from fastest import pmf, spde
from fastest.spde._simulate import stream_key
from tests.naive import spde as naive

ADDITIVE = spde.Model(
    [0, 1, 4, 9], [1, 2, 1, 0.5], 0.7, [0.5, -2, 0, 1], [1, -1, 0, 2], noise="additive"
)
STATIONARY = replace(ADDITIVE, nu=0.5, u0="stationary")
GEOMETRIC = replace(ADDITIVE, noise="multiplicative", u0=[1, -1, 3, 2])
TWO = np.column_stack([ADDITIVE.mu, np.ones(4)])
CASES = {
    "additive": (ADDITIVE, {}),
    "additive, sigma": (ADDITIVE, {"sigma": None}),
    "stationary": (STATIONARY, {"sigma": None}),
    "known error": (replace(ADDITIVE, error=0.2), {}),
    "unknown error": (replace(STATIONARY, error=0.2), {"sigma": None, "error": None}),
    "relative": (replace(GEOMETRIC, error=0.2, relative=True), {"sigma": None, "error": None}),
    "absolute": (replace(GEOMETRIC, error=0.05), {"sigma": None, "error": None}),
    "vector": (replace(GEOMETRIC, mu=TWO), {"sigma": None}),
    "additive vector": (replace(STATIONARY, mu=TWO, error=0.1), {"sigma": None}),
    "levels": (ADDITIVE, {"q": None}),
    "geometric levels": (GEOMETRIC, {"q": None}),
    "levels with error": (replace(ADDITIVE, error=0.03), {"q": None}),
}
EVERY_CASE = pytest.mark.parametrize(("model", "unknown"), CASES.values(), ids=CASES)


def truth(model):
    return 1.0 if model.mu.ndim == 1 else np.array([1.0, 0.5])


def observed(model, messy):
    paths, rng = spde.simulate(model, truth(model), T=2, dt=0.04, rng=1), np.random.default_rng(0)
    if not messy:
        return paths
    times = np.sort(rng.choice(51, 40, replace=False))
    u = np.where(rng.random((4, 40)) < 0.15, np.nan, paths.u[:, times])
    u[0, :2] = np.nan
    return spde.Paths(paths.t[times], u)


@EVERY_CASE
@pytest.mark.parametrize("messy", [False, True])
def test_the_estimate_maximises_the_plain_likelihood(model, unknown, messy):
    fit, paths = replace(model, **unknown), observed(model, messy)
    found = spde.estimate(fit, paths)
    best = [found.mle, found.sigma, found.error]
    assert found.loglik(found.mle) == pytest.approx(naive.loglik(fit, paths, *best), abs=1e-6)
    for place, free in enumerate([True, "sigma" in unknown or "q" in unknown, "error" in unknown]):
        for step in 1e-5 * np.eye(np.size(best[place])) if free else ():
            shift = step.reshape(np.shape(best[place]))
            sides = ([*best[:place], best[place] + s, *best[place + 1 :]] for s in (shift, -shift))
            up, down = (naive.loglik(fit, paths, *side) for side in sides)
            assert (up - down) / 2e-5 == pytest.approx(0, abs=5e-3)


@EVERY_CASE
def test_the_test_rejects_what_the_interval_leaves_out(model, unknown):
    found = spde.estimate(replace(model, **unknown), observed(model, True))
    for ends in found.interval(0.9):
        values = np.where(np.eye(2), ends, np.nan) if np.ndim(ends) else ends
        assert found.test(values).pvalue == pytest.approx(0.1, rel=1e-4)
    assert found.test(found.mle).pvalue == pytest.approx(1, abs=1e-3)
    assert found.test(truth(model)).df == np.size(found.mle)


def test_the_profile_maximises_over_the_noise_and_the_error():
    model, unknown = CASES["unknown error"]
    fit, paths = replace(model, **unknown), observed(model, False)
    best = optimize.minimize(lambda x: -naive.loglik(fit, paths, 1.7, *np.exp(x)), [0, -2])
    assert spde.estimate(fit, paths).loglik([1.7, 1.7]) == pytest.approx(-best.fun, abs=1e-6)


@pytest.mark.parametrize("sigma", [0.7, None])
def test_the_papers_model_has_its_likelihood_and_its_test(sigma):
    paths = observed(GEOMETRIC, True)
    found = spde.estimate(replace(GEOMETRIC, sigma=sigma), paths, modes=[3, 4])
    expected = naive.log_likelihood(
        naive.increments(GEOMETRIC, paths), found.mle[1], found.sigma[1]
    )
    assert found.loglik(found.mle)[1] == pytest.approx(expected)
    assert found.test(found.interval()).pvalue == pytest.approx(0.05)


@EVERY_CASE
def test_a_replicate_is_the_estimate_on_its_path(model, unknown):
    fit, options = replace(model, **unknown), {"T": 2, "dt": 0.04, "rng": 1}
    study = spde.study(model, truth(model), fit=fit, replicates=3, modes=[4, 3], **options)
    paths = spde.simulate(model, truth(model), replicate=2, **options)
    found = spde.estimate(fit, paths, modes=[4, 3], check=False)
    for name in ("mle", "stderr", "cov", "information", "sigma", "error"):
        np.testing.assert_allclose(
            getattr(study, name)[2], getattr(found, name), 1e-5, err_msg=name
        )
    for ours, theirs in zip(study.interval(), found.interval(), strict=True):
        assert np.abs((ours[2] - theirs) / found.stderr).max() < 0.01
    alone = spde.estimate(fit, paths, modes=3, check=False)
    np.testing.assert_allclose(found.mle[1], alone.mle)


@pytest.mark.parametrize("name", ["additive, sigma", "relative", "levels", "additive vector"])
def test_a_studys_bits_do_not_depend_on_how_it_is_run(name, tmp_path):
    model, unknown = CASES[name]

    def run(replicates, **options):
        options = {"fit": replace(model, **unknown), "dt": 0.05, "rng": 3, **options}
        study = spde.study(model, truth(model), replicates=replicates, **options)
        return np.array([study.mle, *study.interval()])

    whole = run(40, workers=1)
    np.testing.assert_array_equal(run(1), whole[:, :1])
    np.testing.assert_array_equal(run(17, checkpoint=tmp_path), whole[:, :17])
    np.testing.assert_array_equal(run(40, checkpoint=tmp_path, rng=None), whole)
    with pytest.raises(ValueError, match="fit's sigma was"):
        run(40, checkpoint=tmp_path, fit=replace(model, sigma=3))


def test_additive_paths_step_exactly_on_the_stream():
    paths, key = spde.simulate(ADDITIVE, 2, dt=0.05, rng=5, replicate=4), stream_key(5)
    rates, u = ADDITIVE.nu + 2 * ADDITIVE.mu, [ADDITIVE.u0]
    assert rates[1] == 0
    variances = [-np.expm1(-0.1 * rate) / (2 * rate) if rate else 0.05 for rate in rates]
    for step in range(20):
        noise = 0.7 * ADDITIVE.q * [naive.normal(key, mode, 4, step) for mode in range(4)]
        u.append(np.exp(-0.05 * rates) * u[-1] + np.sqrt(variances) * noise)
    np.testing.assert_allclose(paths.u, np.transpose(u), atol=1e-13)


def test_a_stationary_start_and_the_errors_have_their_laws():
    model = spde.Model(np.full(5000, 2.0), sigma=3, u0="stationary", noise="additive")
    clean, noisy = (spde.simulate(replace(model, error=e), 1, dt=0.5, rng=0).u for e in (0, 0.1))
    for values in (clean[:, 0] / 1.5, clean[:, -1] / 1.5, (noisy - clean).ravel() / 0.1):
        assert stats.kstest(values, "norm").pvalue > 1e-3
    assert abs(np.corrcoef(clean[:, 0], (noisy - clean)[:, 0])[0, 1]) < 0.05


HEAT = spde.heat(20, noise="additive", u0=0)
COMMON = spde.Model(HEAT.mu, np.column_stack([0.5 * np.eye(20), np.ones(20)]))
FREE = {"sigma": None, "error": None}


@pytest.mark.parametrize(
    ("model", "unknown", "dt", "mean", "sd"),
    [
        (HEAT, {}, 0.01, 1.002, 0.039),
        (replace(HEAT, u0="stationary", error=0.03), FREE, 0.002, 1.001, 0.0424),
        (spde.heat(10, error=0.05, relative=True), FREE, 0.001, 1, 0.0062),
        (spde.heat(10, error=1e-5, u0=np.arange(1, 11.0) ** -3), FREE, 0.005, 1.001, 0.026),
        (spde.heat(10, error=1e-5), FREE, 0.05, 1.003, 0.0296),  # Steps that are far from normal
        (COMMON, {}, 1, 1, 0.00089),
        (COMMON, {"sigma": None}, 0.1, 1, 0.00089),
        (spde.heat(20, reaction=True), {}, 1, [1, 0.5], [0.00179, 0.341]),
    ],
)
def test_studies_give_the_reference_values(model, unknown, dt, mean, sd):
    study = spde.study(
        model, truth(model), fit=replace(model, **unknown), dt=dt, replicates=1000, rng=0
    )
    summary = study.summary()
    assert np.all(np.abs(study.mle.mean(axis=0) - mean) < 4 * summary.bias_error)
    assert summary.sd == pytest.approx(sd, rel=0.1)
    assert summary.theory_sd == pytest.approx(sd, rel=0.05)
    assert summary.coverage == pytest.approx(0.95, abs=0.025)


def test_the_profile_covers_on_a_coarse_grid_where_the_standard_error_does_not():
    study = spde.study(HEAT, 1, fit=replace(HEAT, sigma=None), dt=0.1, replicates=8000, rng=0)
    assert study.summary().coverage == pytest.approx(0.948, abs=0.008)
    assert np.mean(np.abs(study.mle - 1) < 1.96 * study.stderr) < 0.93
    assert study.summary(level=0.8).coverage == pytest.approx(0.8, abs=0.02)


@pytest.mark.parametrize("level", [0.8, 0.99])
def test_a_study_follows_a_skewed_profile_to_other_levels(level):
    model = spde.heat(20, noise="additive", u0=0)
    fit = replace(model, sigma=None)
    study = spde.study(model, 1, fit=fit, dt=0.1, replicates=12, rng=5)
    paths = (spde.simulate(model, 1, dt=0.1, rng=5, replicate=r) for r in range(12))
    exact = np.transpose([spde.estimate(fit, one, check=False).interval(level) for one in paths])
    np.testing.assert_allclose(study.interval(level) - study.mle, exact - study.mle, rtol=0.05)


def test_a_study_of_a_wrong_model_shows_its_failure():
    model = spde.heat(10, error=0.05, relative=True)
    summary = spde.study(
        model, 1, fit=spde.heat(10, sigma=None), dt=1e-3, replicates=200, rng=0
    ).summary()
    assert summary.bias == pytest.approx(-0.038, abs=0.002)
    assert summary.coverage < 0.2
    reacting = spde.study(
        spde.heat(10, reaction=True), [1, 10], fit=spde.heat(10), replicates=99, rng=0
    )
    assert reacting.summary().bias == pytest.approx(0.152, abs=0.003)


@pytest.mark.parametrize(
    ("model", "dt", "mean"),
    [(HEAT, 0.01, 0.406), (HEAT, 0.001, 0.886), (spde.heat(20), 1e-3, 0.866)],
)
def test_the_ito_sum_is_biased_and_its_interval_covers(model, dt, mean):
    study = spde.study(model, 1, method="ito", dt=dt, replicates=3000, rng=0)
    summary = study.summary()
    assert (study.mle.mean(), 1 + summary.theory_bias) == pytest.approx((mean, mean), abs=2e-3)
    assert (summary.coverage, summary.bayes_coverage) == pytest.approx((0.95, 0.95), abs=0.015)
    assert summary.uncorrected_coverage < 0.05
    assert "uncorrected_coverage" in repr(summary)
    found = spde.estimate(
        model, spde.simulate(model, 1, dt=dt, rng=0, replicate=2000), method="ito"
    )
    assert (found.mle, *found.interval()) == pytest.approx(
        (study.mle[2000], *np.array(study.interval())[:, 2000]), rel=1e-6
    )
    assert found.posterior().interval() == pytest.approx(found.interval())


def test_the_ito_interval_covers_on_an_uneven_grid():
    model, times, hits = spde.heat(6), np.arange(32) ** 2, 0
    for seed in range(300):
        paths = spde.simulate(model, 1, dt=1e-3, rng=seed)
        found = spde.estimate(model, spde.Paths(paths.t[times], paths.u[:, times]), method="ito")
        hits += found.interval()[0] < 1 < found.interval()[1]
    assert hits / 300 == pytest.approx(0.95, abs=0.04)


def test_loadings_give_generalised_least_squares():
    q = np.random.default_rng(0).normal(size=(4, 6))
    model = replace(GEOMETRIC, mu=TWO, q=q)
    paths, k = spde.simulate(model, [1, 2], T=2, dt=0.01, rng=0), 0.49 * q @ q.T
    change = paths.log_abs[:, -1] - paths.log_abs[:, 0] + (model.nu + np.diag(k) / 2) * 2
    information = 2 * TWO.T @ np.linalg.solve(k, TWO)
    found = spde.estimate(model, paths)
    np.testing.assert_allclose(
        found.mle, -np.linalg.solve(information, TWO.T @ np.linalg.solve(k, change))
    )
    np.testing.assert_allclose([found.information, model.information(2)], [information] * 2)
    np.testing.assert_allclose(np.cov(np.diff(paths.log_abs)) / 0.01, k, atol=0.25 * k.max())


@pytest.mark.parametrize("sigma", [1, None])
@pytest.mark.parametrize("q", [np.ones(4), np.arange(1, 5) ** 0.5])
def test_one_common_noise_gives_theta_without_error(sigma, q):
    model = spde.Model([1, 4, 9, 16], q[:, None])
    found = spde.estimate(replace(model, sigma=sigma), spde.simulate(model, 1.3, dt=0.1, rng=0))
    assert (found.mle, found.stderr) == pytest.approx((1.3, 0), abs=1e-12)
    assert found.interval()[0] < 1.3 < found.interval()[1]
    assert found.information == model.information() == np.inf
    with pytest.raises(ValueError, match="give `q` a column"):
        spde.estimate(model, spde.simulate(spde.heat(4), 1.3, dt=0.1, rng=0))


def test_one_common_noise_hides_only_the_reaction_rate():
    model = spde.Model(spde.heat(5, reaction=True).mu, np.ones((5, 1)))
    study = spde.study(model, [1, 2], T=4, replicates=2000, rng=0)
    np.testing.assert_allclose(study.stderr[0], [0, 0.5])
    np.testing.assert_allclose(study.summary().sd, [0, 0.5], 0.05, 1e-12)


@pytest.mark.parametrize(
    "prior", [stats.gamma(2), stats.uniform(0.5, 1), lambda x: np.exp(-x) * x**0.5, None]
)
def test_the_posterior_is_that_of_the_profile(prior):
    found = spde.estimate(replace(HEAT, sigma=None), spde.simulate(HEAT, 1, dt=0.04, rng=1))
    x = np.arange(0.005, 4, 0.01)
    weights = np.exp(found.loglik(x) - found.loglik(found.mle))
    weights *= 1 if prior is None else getattr(prior, "pdf", prior)(x)
    mean = np.average(x, weights=weights)
    posterior = found.posterior(prior)
    assert posterior.mean() == pytest.approx(mean, abs=1e-4)
    assert posterior.var() == pytest.approx(np.average((x - mean) ** 2, weights=weights), rel=1e-3)
    assert abs(spde.Posterior(found.mle, found.information, prior).mean() - mean) > 0.01


def test_each_entry_of_theta_has_its_own_marginal_and_prior():
    model, unknown = CASES["additive vector"]
    found = spde.estimate(replace(model, **unknown), observed(model, False))
    nodes, x = np.array([0.5, 1, 2]), np.arange(0.025, 12, 0.05)
    posterior = found.posterior([pmf.Measure(nodes), stats.gamma(2)])
    first = np.exp(found.loglik([[node, None] for node in nodes]))
    second = np.exp(found.loglik([[None, value] for value in x])) * stats.gamma(2).pdf(x)
    expected = np.average(nodes, weights=first), np.average(x, weights=second)
    assert posterior.mean() == pytest.approx(expected, rel=2e-3)
    assert posterior.cdf(posterior.ppf(0.3))[1] == pytest.approx(0.3)


def test_a_likelihood_that_levels_off_needs_a_proper_prior():
    found = spde.estimate(replace(HEAT, sigma=None), spde.simulate(HEAT, 1, dt=0.25, rng=1))
    assert found.interval(1 - 1e-9)[1] == np.inf
    with pytest.raises(ValueError, match="no firm upper limit"):
        found.posterior()
    assert 0.3 < found.posterior(stats.gamma(2)).mean() < 4


@pytest.mark.parametrize(
    ("model", "options"),
    [(spde.heat(2), {}), (spde.heat(2), {"method": "ito"}), (spde.heat(8, noise="additive"), {})],
)
def test_with_theta_from_the_prior_the_credible_interval_covers(model, options):
    prior, options = stats.gamma(2, scale=0.25), {"dt": 0.02, "rng": 0, **options}
    study = spde.study(model, prior, replicates=4000, **options)
    assert stats.kstest(study.theta, prior.cdf).pvalue > 1e-3
    summary = study.summary(prior)
    assert summary.bayes_coverage == pytest.approx(0.95, abs=0.012)
    assert summary.bayes_rmse < summary.rmse
    np.testing.assert_array_equal(
        spde.study(model, prior, replicates=5, **options).mle, study.mle[:5]
    )


def test_entries_of_theta_are_drawn_from_their_own_priors():
    study = spde.study(spde.heat(3, reaction=True), [2, pmf.Measure([1, 3])], replicates=50, rng=0)
    assert set(map(tuple, study.theta)) == {(2, 1), (2, 3)}


def test_an_error_that_is_not_there_is_estimated_as_none():
    paths = spde.simulate(spde.heat(20), 1, dt=0.01, rng=0)
    found = spde.estimate(spde.heat(20, sigma=None, error=None), paths)
    assert found.error < 1e-20
    assert abs(found.mle - 1) < 3 * found.stderr < 0.01


FEW = spde.Paths([0, 1, 2], [[3.1, 2.2, 1.4], [2.1, 1.1, 0.6]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: spde.heat(2, u0="stationary"), "needs `noise='additive'`"),
        (lambda: spde.heat(2, noise="additive", relative=True), "`relative=True` is not supported"),
        (lambda: spde.heat(2, noise="white"), "noise must be one of"),
        (lambda: spde.heat(2, error=-1), "`error` must lie"),
        (lambda: replace(COMMON, error=0.1), "loadings .* not supported"),
        (lambda: spde.Model([1, 2], None, error=0.1), "`q=None` is not supported"),
        (lambda: HEAT.information(), "depends on theta"),
        (lambda: spde.simulate(spde.heat(2, error=None), 1), "a number for error"),
        (lambda: spde.simulate(spde.heat(2, reaction=True), 1), "mu's 2 columns"),
        (lambda: spde.simulate(replace(STATIONARY, nu=0), 1), "mode 1 does not decay"),
        (lambda: spde.simulate(HEAT, -9, dt=0.1), "beyond the range of floats"),
        (
            lambda: spde.estimate(spde.heat(2, error=0.1), FEW, method="ito"),
            "`method='ito'` is not",
        ),
        (lambda: spde.estimate(spde.heat(2, reaction=True), FEW, modes=1), "cannot tell the 2"),
        (lambda: spde.estimate(spde.Model([1, 4], None), FEW), "needs 4 usable samples"),
        (lambda: spde.estimate(spde.heat(2), FEW).test(np.nan), "must be finite"),
        (lambda: spde.study(HEAT, 1, device="cuda"), "`device='cuda'` is not supported"),
        (lambda: spde.study(HEAT, 1, fit=spde.heat(20), dt=0.1), "change sign"),
        (lambda: spde.study(HEAT, lambda x: 1.0), "finite mass"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("seed", [242, 497])
def test_the_search_recovers_from_a_start_at_which_the_modes_explode(seed):
    model = spde.heat(10, noise="additive", u0=0)
    found = spde.estimate(model, spde.simulate(model, 1, dt=0.25, rng=seed))
    assert found.loglik(found.mle) >= found.loglik(np.linspace(-2, 4, 61)).max()


@pytest.mark.parametrize("boundary", ["dirichlet", "neumann"])
def test_with_a_stationary_start_each_estimate_and_limit_has_modes_that_decay(boundary):
    model = spde.heat(5, noise="additive", u0="stationary", reaction=True, boundary=boundary)
    fit = replace(model, sigma=None)
    out = spde.study(model, [1, 2], fit=fit, dt=0.02, replicates=1000, rng=1)
    assert (out.mle @ model.mu.T > 0).all()
    low, high = out.interval()
    assert ((2 * out.stderr < high - low) & (high - low < 20 * out.stderr)).all()
    assert out.summary().coverage == pytest.approx([0.95, 0.95], abs=0.02)
