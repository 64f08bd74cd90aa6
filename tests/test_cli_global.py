"""`fastest fit` with --nuisance and --global."""

import warnings
from pathlib import Path

import numpy as np
import pytest

from fastest import load, pmf, read_table
from tests.test_cli_fit import NOISE, T, V, save

TIMES = np.linspace(0, 20, 60)
GROWTH = "fit a.csv --model logistic:2,100 --bounds 0.1 3 --no-intervals"


def grown(capacity):
    return pmf.models.logistic(2, capacity)(TIMES, 0.5)


@pytest.mark.parametrize("values", ["30 150", "80"])
def test_a_constant_is_fitted_or_fixed(command, values):
    save("t,v", TIMES, grown(80))
    line = f"{GROWTH} --nuisance capacity {values}"
    found = command.json(line)
    assert (found["nuisance"]["capacity"], found["mean"]) == pytest.approx((80, 0.5), rel=1e-4)
    assert "capacity 80" in " ".join(command.text(line).split())


def test_a_fitted_constant_has_the_librarys_bounds(command):
    v = grown(80) + 10 * NOISE[0]
    save("t,v", TIMES, v)
    line = GROWTH.replace("--no-intervals", "--nuisance capacity 30 150 --level 0.9")
    fit = pmf.fit(pmf.models.logistic(2, (30, 150)), TIMES, v, (0.1, 3))
    low, high = fit.interval("capacity", 0.9)
    assert command.json(line)["nuisance_intervals"] == {"capacity": pytest.approx([low, high])}
    assert f"(90% bounds {low:.4g} to {high:.4g})" in command.text(f"{line} --summary s.csv")
    ends = [read_table("s.csv")[f"nuisance_capacity_{end}"][0] for end in ("low", "high")]
    assert ends == pytest.approx([low, high])


def test_each_curve_of_a_batch_has_its_own_constant(command):
    save("t,v,w", TIMES, grown(80), grown(50))
    command.text(f"{GROWTH} --v 2 3 --nuisance capacity 30 150 --summary s.csv")
    assert read_table("s.csv")["nuisance_capacity"] == pytest.approx([80, 50], rel=1e-4)


def test_a_global_fit_is_the_librarys(command):
    w = 0.3 * np.exp(-T[:40] / 2) + 0.7 * np.exp(-T[:40] / 20) + NOISE[1, :40] / 10
    save("t,v", T, V)
    save("t,w", T[:40], w, name="b.csv")
    line = "fit a.csv b.csv --model decay --global --baseline fit"
    found = command.json(f"{line} --save g.npz --summary s.csv --out o.csv --plot g.png")
    sets = [pmf.Data(pmf.models.decay, t, v, baseline="fit") for t, v in [(T, V), (T[:40], w)]]
    fit = pmf.fit_global(sets)
    assert found["nodes"] == fit.measure.nodes.tolist() == load("g.npz").measure.nodes.tolist()
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert found["interval"] == pytest.approx(np.exp(fit.interval(np.log)))
    assert found["warnings"] == [str(warning.message) for warning in caught]
    scales = [part.scale for part in fit.parts]
    assert [part["scale"] for part in found["parts"]] == scales
    assert read_table("s.csv")["scale"].tolist() == scales
    assert read_table("o.csv")["amplitude"].sum() == pytest.approx(sum(scales))
    text = command.text(line)
    assert (text.count("log mean"), text.count("adequate  yes")) == (1, 2)


@pytest.mark.parametrize(("option", "gains"), [("nuisance", (2, 2)), ("own-nuisance", (2, 3))])
def test_common_and_own_constants(command, option, gains):
    save("t,v,w", T, *(gain * np.exp(-0.1 * T) for gain in gains))
    Path("mine.py").write_text("from numpy import exp\nf = lambda t, k, *, g: g * exp(-k * t)")
    found = command.json(
        f"fit a.csv --v 2 3 --model mine.py:f --bounds 0.01 1 --global --{option} g 1 5"
    )
    assert [part["nuisance"]["g"] for part in found["parts"]] == pytest.approx(gains, rel=1e-3)
    assert ("g" in found["nuisance"]) == (option == "nuisance")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--nuisance shift", "NAME LOW HIGH"),
        ("--nuisance shift 1 x", "'x' is not a number"),
        ("--nuisance shfit -1 1", "--nuisance names 'shfit'"),
        ("--own-nuisance shift 1", "is for --global"),
        ("--global --checkpoint d", "cannot divide"),
        ("--global", "t in one unit, not in ms and s"),
    ],
)
def test_what_is_refused(command, options, message):
    save("t (ms),v", T, V)
    save("t (s),v", T, V, name="b.csv")
    assert message in command.error(f"fit a.csv b.csv --model decay {options}")
