"""`fastest drift` and `fastest study`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import fastest
from fastest import spde

PATHS = spde.simulate(spde.heat(3, alpha=0.5, sigma=0.4), 0.8, dt=0.01, rng=0)
T, U = PATHS.t, PATHS.u


def save(header, *columns):
    np.savetxt("u.csv", np.transpose(columns), delimiter=",", header=header, comments="")


@pytest.mark.parametrize(
    ("options", "model", "settings"),
    [
        ("--alpha 0.5", spde.heat(3, alpha=0.5, sigma=None), {}),
        ("--alpha 0.5 --sigma 0.4", spde.heat(3, alpha=0.5, sigma=0.4), {}),
        ("--alpha 0.5 --modes 2", spde.heat(3, alpha=0.5, sigma=None), {"modes": 2}),
        ("--alpha .5 --modes 1,3", spde.heat(3, alpha=0.5, sigma=None), {"modes": [1, 3]}),
        ("--sigma 1 --method ito --no-check", spde.heat(3), {"method": "ito", "check": False}),
        ("--mu 2,8,18 --q 1,1.4,1.7 --nu -1", spde.Model([2, 8, 18], [1, 1.4, 1.7], None, -1), {}),
    ],
)
def test_drift_gives_the_librarys_estimate(command, options, model, settings):
    save("t,u1,u2,u3", T, *U)
    found = command.json(f"drift u.csv {options} --out out.csv")
    estimate = spde.estimate(model, spde.Paths(T, U), **settings)
    for name in ("mle", "stderr", "sigma", "bias"):
        np.testing.assert_array_equal(found[name], getattr(estimate, name))
    np.testing.assert_array_equal(found["interval"], estimate.interval())
    np.testing.assert_array_equal(
        np.genfromtxt("out.csv", delimiter=",", names=True)["mle"], found["mle"]
    )
    assert "95% interval" in command.text(f"drift u.csv {options}")


@pytest.mark.parametrize(
    ("spec", "prior"),
    [
        ("uniform:0.5,0.8", stats.uniform(0.5, 0.3)),
        ("'Normal: 0, 0.1'", stats.halfnorm(scale=0.1)),
        ("lognormal:-1,0.1", stats.lognorm(0.1, scale=np.exp(-1))),
        ("gamma:2,0.01", stats.gamma(2, scale=0.01)),
        ("exponential:0.01", stats.expon(scale=0.01)),
    ],
)
def test_priors(command, spec, prior):
    save("", T, *U)
    found = command.json(f"drift u.csv --alpha 0.5 --prior {spec} --level 0.9")
    model = spde.heat(3, alpha=0.5, sigma=None)
    posterior = spde.estimate(model, spde.Paths(T, U)).posterior(prior)
    assert found["posterior_mean"] == pytest.approx(posterior.mean())
    assert found["credible_interval"] == pytest.approx(posterior.interval(0.9))


@pytest.mark.parametrize(
    ("header", "columns", "options"),
    [
        ("t,1,2,3", [T, *U], ""),
        ("u_3,u_2,u_1,time", [*U[::-1], T], ""),
        (",t,u1,u2,u3", [range(101), T, *U], ""),
        ("", [T * np.nan, T, *U], ""),
        ("", [range(101), T, *U], "--t 2"),
        ("", [T, *U[::-1], T], "--v 4-2"),
    ],
)
def test_drift_finds_its_columns(command, header, columns, options):
    save(header, *columns)
    expected = spde.estimate(spde.heat(3, alpha=0.5, sigma=None), spde.Paths(T, U)).mle
    assert command.json(f"drift u.csv --alpha 0.5 {options}")["mle"] == expected


@pytest.mark.parametrize(
    ("header", "columns", "options", "message"),
    [
        ("", [range(101), T, *U], "", "the time or an index; give --t"),
        ("t,u1,v1,u5", [T, *U], "", "a k of its own"),
        ("t,u1,u2,kelvin", [T, *U], "", "some columns are numbered"),
        ("t", [T], "", "one for each mode"),
        ("t,u", [np.minimum(T, 0.5), U[0]], "", "line 53, column 1: 0.5 is not after"),
        ("t,u", [T, U[0] * np.sign(0.505 - T)], "", "additive, use --noise additive"),
        ("", [T, *U], "--sigma 5", "estimate it with --sigma fit;"),
        ("", [T, *U], "--modes 4", "from 1 to 3"),
        ("", [T, *U], "--out u.csv", "overwrite an input"),
    ],
)
def test_drift_refuses(command, header, columns, options, message):
    save(header, *columns)
    assert message in command.error(f"drift u.csv {options}")


@pytest.mark.parametrize(
    ("header", "theta", "u0"), [("step,x,y", 0.1, 1), ("", 0.1, -1), ("day,u1,u2", -0.1, 1)]
)
def test_times_that_count_the_steps(command, header, theta, u0):
    paths = spde.simulate(spde.heat(2, sigma=0.01, u0=u0), theta, T=30, dt=1, rng=0)
    save(header, paths.t, *paths.u)
    assert command.json("drift u.csv")["mle"] == pytest.approx(theta, rel=0.05)


def test_a_column_of_text_does_not_renumber_the_modes(command):
    Path("u.csv").write_text("".join(f"{t},{a},-,{c}\n" for t, a, _, c in zip(T, *U, strict=True)))
    assert "among the modes holds text" in command.error("drift u.csv")


@pytest.mark.parametrize(
    ("k", "options"), [([0, 1, 2, 3, 4], ""), ([5, 1, 3], ""), ([0, 1, 2], "--boundary neumann")]
)
def test_names_give_the_modes_their_own_k(command, k, options):
    model = spde.Model(np.square(k), sigma=None)
    paths = spde.simulate(replace(model, sigma=0.1), 1.0, dt=0.01, rng=0)
    save(",".join(["t", *(f"u{number}" for number in k)]), paths.t, *paths.u)
    found = command.json(f"drift u.csv {options}")
    assert found["mle"] == pytest.approx(spde.estimate(model, paths).mle)
    assert len(found["warnings"]) == (0 in k and not options)
    assert command.json(f"drift u.csv --v u{k[-1]}")["mle"] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("options", "model", "unknown"),
    [
        ("--noise additive", spde.heat(4, noise="additive"), {}),
        ("--error fit --relative", spde.heat(4, error=0.1, relative=True), {"error": None}),
        ("--error 0.01", spde.heat(4, error=0.01), {}),
        ("--reaction --length 2,3", spde.heat(4, reaction=True, length=(2, 3)), {}),
        ("--common 2", spde.Model([1, 4, 9, 16], np.c_[np.eye(4), [2] * 4]), {}),
        (
            "--noise additive --stationary --q fit --reaction --boundary periodic",
            spde.heat(4, noise="additive", u0="stationary", reaction=True, boundary="periodic"),
            {"q": None},
        ),
    ],
)
def test_both_commands_serve_every_model(command, options, model, unknown):
    theta = [1, 2] if model.mu.ndim > 1 else 1
    paths, fit = spde.simulate(model, theta, dt=0.01, rng=0), replace(model, sigma=None, **unknown)
    save("", paths.t, *paths.u)
    found = command.json(f"drift u.csv {options} --out out.csv --plot u.png --save u.npz")
    estimate = spde.estimate(fit, paths)
    np.testing.assert_allclose(found["interval"], estimate.interval(), rtol=1e-6)
    assert np.ravel(fastest.load("u.npz").mle).tolist() == np.ravel(found["mle"]).tolist()
    assert "95% interval" in command.text(f"drift u.csv {options}")

    options = options.replace("--error fit", "--error 0.1").replace("--q fit", "")
    options += f" --theta {'1,2' if np.ndim(theta) else 1} --fit {','.join(['sigma', *unknown])}"
    found = command.json(
        f"study --modes 4 --replicates 20 --dt 0.01 --seed 0 {options} --plot s.png"
    )
    study = spde.study(model, theta, fit=fit, replicates=20, dt=0.01, rng=0)
    np.testing.assert_allclose(found["rmse"], study.summary().rmse, rtol=1e-6)


def test_measurement_error_is_refused_with_a_mend_that_works(command):
    paths = spde.simulate(spde.heat(10, error=0.05, relative=True), 1.0, dt=0.001, rng=0)
    save("", paths.t, *paths.u)
    message = command.error("drift u.csv")
    assert [name in message for name in ("--error fit", "--relative", "--sigma")] == [1, 1, 0]
    found = command.json("drift u.csv --error fit --relative")
    assert (found["mle"], found["error"]) == pytest.approx((1, 0.05), rel=0.03)


@pytest.mark.parametrize(("layout", "x"), [("cells", np.arange(8) + 0.5), ("points", np.arange(9))])
def test_drift_reads_a_field(command, layout, x):
    model = spde.heat(6, noise="additive", length=8, boundary="neumann")
    paths = spde.simulate(model, 1.0, T=50, dt=0.1, rng=0)
    save("", paths.t, *paths.field(x).T)
    options = f"--field {layout} --length 8 --boundary neumann --noise additive --sigma 1 --modes 6"
    expected = spde.estimate(model, paths).mle
    assert command.json(f"drift u.csv {options}")["mle"] == pytest.approx(expected)


def test_a_study_draws_theta_from_its_prior(command):
    command.json(
        "study --modes 3 --replicates 9 --theta prior --prior gamma:2,1 --seed 1 --out o.csv"
    )
    study = spde.study(spde.heat(3), stats.gamma(2), replicates=9, rng=1)
    assert (
        np.genfromtxt("o.csv", delimiter=",", names=True)["theta"].tolist() == study.theta.tolist()
    )
    assert "not flat" in command.error("study --modes 3 --theta prior")


def test_an_empty_mode_keeps_its_place(command):
    save("", T, U[0], U[1] * np.nan, U[2])
    found = command.json("drift u.csv --alpha 0.5 --sigma 0.4 --plot u.png")
    model = spde.Model([1, 9], [1, 3**0.5], 0.4)
    assert found["mle"] == pytest.approx(spde.estimate(model, spde.Paths(T, U[::2])).mle)
    assert found["warnings"] == ["left out modes with no value but zero: 2"]
    assert Path("u.png").read_bytes().startswith(b"\x89PNG")


def test_single_precision_underflow_is_seen(command):
    paths = spde.simulate(spde.heat(12), 1.0, dt=0.01, rng=0)
    t, u = np.float32(paths.t), np.float32(paths.u)
    np.save("u.npy", np.transpose([t, *u]))
    expected = spde.estimate(spde.heat(12), spde.Paths(t, u)).mle
    assert command.json("drift u.npy --sigma 1")["mle"] == expected


@pytest.mark.parametrize("method", ["exact", "ito"])
def test_study_gives_the_librarys_summary(command, method):
    found = command.json(
        f"study --modes 2,4 --replicates 1e2 --theta 2 --alpha 0.5 --sigma 0.3 --T 2 --dt 0.01 "
        f"--method {method} --seed 7 --prior uniform:0,3 --level 0.9 --out mle.csv --plot mle.png"
    )
    model, settings = spde.heat(4, alpha=0.5, sigma=0.3), {"T": 2, "dt": 0.01, "method": method}
    study = spde.study(model, 2, replicates=100, modes=[2, 4], rng=7, **settings)
    for name, values in study.summary(stats.uniform(0, 3), level=0.9).items():
        assert found[name] == values.tolist()
    assert np.loadtxt("mle.csv", delimiter=",", skiprows=1)[:, 1:].tolist() == study.mle.tolist()
    assert Path("mle.png").exists()


def test_a_study_resumes_from_its_checkpoint_and_repeats_from_its_seed(command):
    line = "study --modes 3 --replicates 50"
    first = command.json(f"{line} --checkpoint saved")
    assert command.json(f"{line} --checkpoint saved") == first != command.json(line)
    assert command.json(f"{line} --seed {first['seed']}") == first
    assert "theta" in command.error(f"{line} --checkpoint saved --theta 2")


def test_the_gpu_gives_the_same_study_or_says_what_it_needs(command):
    line = "study --modes 3 --replicates 50 --seed 1"
    status, out, err = command.run(f"{line} --device cuda")
    if status:
        assert err.startswith("fastest: --device cuda needs an NVIDIA GPU")
    else:
        assert out == command.text(line)
