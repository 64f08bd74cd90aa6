"""`fastest fit`."""

import csv
import io
import shlex
import warnings
from pathlib import Path

import numpy as np
import pytest

from fastest import pmf, read_table

T = np.geomspace(0.1, 100, 60)
NOISE = np.random.default_rng(0).normal(0, 0.01, (2, 60))
V = 3 * np.exp(-T / 2) + 7 * np.exp(-T / 20) + NOISE[0]
W = 5 * np.exp(-T / 8) + NOISE[1]
MODEL = "import numpy as np\n\ndef rates(t, rate):\n    return np.exp(-rate * t)\n"


def save(header, *columns, name="a.csv"):
    np.savetxt(
        name, np.transpose(columns), delimiter=",", header=header, comments="", encoding="u8"
    )


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ("", {}),
        ("--bounds 0.5 50 --no-log --grid 200", {"bounds": (0.5, 50), "log": False, "grid": 200}),
        ("--scale 10 --baseline fit --sigma 0.01", {"scale": 10, "baseline": "fit", "sigma": 0.01}),
        ("--nodes 2,20 --baseline -1e-3", {"nodes": [2, 20], "baseline": -1e-3}),
        ("--noise poisson --workers 1", {"noise": "poisson"}),
        ("--noise power --robust", {"noise": "power", "robust": True}),
        ("--grid 99 --solver active-set", {"grid": 99, "solver": "active-set"}),
    ],
)
def test_it_gives_the_librarys_fit(command, options, settings):
    save("time,signal", T, V)
    found = command.json(f"fit a.csv --model decay {options}")
    fit = pmf.fit(pmf.models.decay, T, V, **settings)
    assert (found["rss"], found["scale"], found["n"]) == (fit.rss, fit.scale, 60)
    assert found["nodes"] == fit.measure.nodes.tolist()
    assert found["weights"] == fit.measure.weights.tolist()


@pytest.mark.parametrize("smoothing", ["auto", 1e-5])
def test_smoothing(command, smoothing):
    save("time,signal", T, V)
    line = f"fit a.csv --model decay --smoothing {smoothing}"
    found = command.json(f"{line} --out density.csv --plot density.png")
    fit = pmf.fit(pmf.models.decay, T, V, smoothing=smoothing)
    assert (found["smoothing"], found["density"]) == (fit.smoothing.weight, fit.density.tolist())
    assert found["peaks"]["nodes"] == fit.peaks().nodes.tolist()
    assert read_table("density.csv")["density"].tolist() == found["density"]
    assert "smoothing" in command.text(line)


def test_the_mean_has_the_librarys_bounds(command):
    save("time,signal", T, V)
    low, high = np.exp(pmf.fit(pmf.models.decay, T, V).interval(np.log, 0.9))
    line = "fit a.csv --model decay --level 0.9"
    assert command.json(line)["interval"] == [low, high]
    assert f"(90% bounds {low:.4g} to {high:.4g})" in command.text(line)
    linear = pmf.fit(pmf.models.decay, T, V, (1, 50), log=False).interval(lambda tau: tau, 0.9)
    assert command.json(f"{line} --no-log --bounds 1 50")["interval"] == list(linear)
    assert command.json(f"{line} --no-intervals")["interval"] == [None, None]
    assert "Warning: the mean has no bounds" in command.text(f"{line} --bounds 5 10")


def test_outliers_are_given_by_their_lines(command):
    save("t,v", T, V + 2 * (np.arange(60) == 20))
    line = "fit a.csv --model decay --robust --no-intervals"
    assert command.json(line)["outliers"] == [22]
    assert "1, at line 22" in command.text(line)


def test_the_range_that_the_bounds_assume_is_given(command):
    v = V + 5 * np.exp(-T / 5000)
    save("t,v", T, v)
    with warnings.catch_warnings(action="ignore"):
        ((low, high),) = pmf.fit(pmf.models.decay, T, v).assumed_range
    assert high > 2 * T[-1]
    text = " ".join(command.text("fit a.csv --model decay --summary s.csv").split())
    assert f"assumed range {low:.4g} to {high:.4g}, for the 95% bounds" in text
    (row,) = csv.DictReader(Path("s.csv").read_text().splitlines())
    assert float(row["assumed_tau_high"]) == high


def test_the_summary_has_columns_rows_units_and_peaks(command):
    save("Run 7\ntime (ms),signal (V)", T, V)
    text = " ".join(command.text("fit a.csv --model decay --nodes 2,20").split())
    assert "60 rows from lines 3-62 t is column 1 'time (ms)', v is column 2 'signal (V)'" in text
    assert "tau (ms) share 2 29.9% 20 70.1% log mean tau 10.04 ms" in text
    assert "V (estimated)" in text


@pytest.mark.parametrize(
    ("header", "columns", "options"),
    [
        ("signal,time", [V, T], ""),
        ("wait,f(t)", [T, V], ""),
        ("y,x", [V, T], ""),
        ("signal,T (ms)", [V, T], ""),
        ("t,v,remark", [T, V, T * np.nan], ""),
        (",a,b", [T * np.nan, T, V], ""),
        ("", [V, T], "--t 2"),
        ("i,b,c", [range(60), T, V], "--t ' B' --v 3"),
        ("i,Time,c", [range(60), T, V], "--v c"),
        ("t,1,2", [T, V, W], "--v '#2'"),
    ],
)
def test_columns_are_found(command, header, columns, options):
    save(header, *columns)
    found = command.json(f"fit --model decay {options} a.csv")
    assert found["rss"] == pytest.approx(pmf.fit(pmf.models.decay, T, V).rss)


@pytest.mark.parametrize("header", ["n,f(t)", "day,X", "wait,F", "min,T", "a,b"])
@pytest.mark.parametrize("t", [T, T[::-1], np.arange(60)], ids=["rising", "falling", "whole"])
def test_data_named_like_a_regressor_stay_the_data(command, header, t):
    v = pmf.models.recovery(t, 8.0)
    save(header, t, v)
    found = command.json("fit a.csv --model recovery --no-intervals")
    assert found["rss"] == pmf.fit(pmf.models.recovery, t, v).rss


@pytest.mark.parametrize(
    ("header", "columns", "options", "message"),
    [
        ("i,b,c", [range(60), T, V], "", "give --t and --v. The columns are 1 'i', 2 'b', 3 'c'"),
        ("", [V, T], "", "give --t and --v"),
        ("t", [T], "", "too few columns"),
        ("t,v", [T, V], "--v sig", "a.csv: there is no column 'sig'"),
        ("t,v", [T, V], "--v 2-999999999999", "no column 3"),
        ("t,v", [T, V], "--t 1 --v 1", "given for two"),
        ("t,1,2", [T, V, W], "--v 2", "2 is the name of column 3"),
        ("t,v", [T, V * np.nan], "", "column 2 'v' has no values"),
        ("t,v", [T, np.where(T > 1, np.inf, V)], "", "line 22, column 2: inf is infinite"),
        ("t,v,s", [T, V, 0 * T], "--sigma-column s", "line 2, column 3: 0 is no standard dev"),
        ("t,v", [T, V], "--t-range 200 300", "no row is left"),
        ("t,v", [T, V], "--block 2", "no block 2"),
        ("", [range(60), T, V], "--model debye", "give --t, --v and --imag"),
        ("a,b,f", [T, V, T[::-1]], "--model debye", "give --t, --v and --imag"),
        ("t,v", [T, -V], "", "negate v, or give its imaginary part"),
        ("t,v", [T, V], "--bounds 0 9", "pass --no-log"),
        ("t,v", [T, V], "--model logistic:1,x", "--model: 'x' is not a number"),
        ("f,Re,Zphz", [T, V, W], "--model debye", "their names say otherwise"),
    ],
)
def test_an_unclear_choice_is_refused(command, header, columns, options, message):
    save(header, *columns)
    assert message in command.error(f"fit a.csv --model decay {options}")


@pytest.mark.parametrize("header", ["t,signal,,sd", "t,signal,,sd\n,a,b,", "t,signal,signal,sd"])
def test_replicates_are_pooled(command, header):
    save(header, T, V, V + NOISE[1], 0.01 + T / 1e4)
    line = "fit a.csv --model decay --t t --v signal --sigma-column sd --no-intervals"
    t = np.tile(T, 2)
    fit = pmf.fit(pmf.models.decay, t, np.append(V, V + NOISE[1]), sigma=0.01 + t / 1e4)
    found = command.json(f"{line} --pool")
    assert (found["rss"], found["n"], found["columns"]["v"]) == (fit.rss, 120, [2, 3])
    apart = command.json(line)
    assert len(apart["fits"]) == 2
    assert "--pool" in apart["warnings"][0]
    assert "several columns" in command.error("fit a.csv --model decay --t signal --v 1")


def test_cells_may_be_declared_missing(command):
    save("t,v", T, V)
    Path("a.csv").write_text(Path("a.csv").read_text() + "200,<LOQ\n300,n.b.\n")
    line = "fit a.csv --model decay --no-intervals"
    assert "--missing" in command.error(line)
    assert command.json(f"{line} --missing '<LOQ' --missing n.b.")["n"] == 60


def test_a_message_spells_its_mend_as_an_option(command):
    Path("a.txt").write_text("1\t8,125\n2\t4,062\n3\t2,031\n")
    assert "pass --decimal , if" in command.error("fit a.txt --model decay")
    assert command.json("fit a.txt --model decay --decimal ,")["scale"] == pytest.approx(
        16.25, 0.01
    )


def test_rows_with_gaps_or_out_of_range_are_left_out(command):
    t, v, sigma = T.copy(), V.copy(), 0.01 + T / 1e4
    t[30], v[20] = np.nan, np.nan
    save("t,v,s", t, v, sigma)
    found = command.json("fit a.csv --model decay --sigma-column s --t-range 0.2 1e9")
    rows = t >= 0.2
    assert found["rss"] == pmf.fit(pmf.models.decay, t[rows], v[rows], sigma=sigma[rows]).rss
    assert found["warnings"] == [
        "a.csv: left out line 32, which has no value in column 1 't' or 3 's'"
    ]


@pytest.mark.parametrize(("name", "sign"), [("Im", 1), ("-Im(Z)", -1)])
def test_impedance(command, name, sign):
    z = 5 + 20 * pmf.models.debye(T, 0.05)
    save(f"freq/Hz,Re,{name}", T, z.real, sign * z.imag)
    found = command.json("fit a.csv --model debye")
    assert (found["log_mean"], found["baseline"][0]) == pytest.approx((0.05, 5))
    assert (found["unit"], len(found["warnings"])) == ("s", sign < 0)


@pytest.mark.parametrize("columns", ["v w", "v --v 3", "2,3", "2-3"])
def test_a_batch_of_files_and_columns(command, columns):
    save("t,v,w", T, V, W)
    save("t,v,w", 2 * T, W, V, name="b.csv")
    found = command.json(f"fit a.csv b.csv --model decay --checkpoint saved --v {columns}")["fits"]
    assert [fit["file"] + fit["name"] for fit in found] == ["a.csvv", "a.csvw", "b.csvv", "b.csvw"]
    assert [fit["log_mean"] for fit in found] == pytest.approx([10, 8, 16, 20], rel=0.05)
    alone = command.json("fit b.csv --model decay --v w")
    assert found[3]["interval"] == pytest.approx(alone["interval"], rel=1e-3)


def test_a_failed_curve_spares_the_others(command):
    save("t,v,w", T, V * np.nan, W)
    status, out, err = command.run("fit a.csv --model decay --v v w --out atoms.csv")
    assert (status, out.count("not fitted"), out.count("log mean")) == (1, 1, 1)
    assert err.startswith("fastest: 1 of 2 curves failed; a.csv, column 2 'v': ")


def test_the_users_model(command):
    save("t,v", T, V)
    Path("mine.py").write_text(MODEL + "print('loaded')\n")
    found = command.json("fit a.csv --model mine.py:rates --bounds 0.01 10 --log --scale fit")
    assert (found["names"], found["log_mean"]) == (["rate"], pytest.approx(0.1, rel=0.02))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (MODEL.replace("np.exp", "exp"), "mine.py, line 4: NameError: name 'exp'"),
        ("import math\nrates = lambda t, k: math.exp(-k * t)", "pass --no-vectorized"),
        ("import absent_module", "mine.py, line 1: ModuleNotFoundError"),
        ("def rates(", "SyntaxError"),
        (MODEL.replace("rates", "other"), "mine.py has no function 'rates'; it has other"),
    ],
)
def test_a_fault_in_the_users_model(command, source, message):
    save("t,v", T, V)
    Path("mine.py").write_text(source)
    assert message in command.error("fit a.csv --model mine.py:rates --bounds 0.01 10")


def test_two_parameters_and_two_regressors(command):
    x = np.cos(np.arange(60))
    save("x,t,v", x, T, np.exp(-0.1 * T - 0.5 * x))
    Path("mine.py").write_text(
        "from numpy import exp\nf = lambda r, a, b: exp(-a * r[1] - b * r[0])"
    )
    found = command.json(
        "fit a.csv --t x --t t --model mine.py:f --bounds 0.01 1 --bounds -1 1 --log-axes 1 "
        "--out atoms.csv --plot fit.png"
    )
    assert found["mean"] == pytest.approx([0.1, 0.5], abs=1e-4)
    assert found["log_mean"] == [pytest.approx(0.1, abs=1e-4), None]
    assert Path("atoms.csv").read_text().startswith("a,b,weight,amplitude\n")


def test_the_logistic_model(command):
    save("t,v", T, pmf.models.logistic(1, 50)(T, 0.2))
    found = command.json("fit a.csv --model logistic:1,50 --bounds 0.01 1")
    assert found["mean"] == pytest.approx(0.2)


def test_names_stay_text_in_what_is_written(command):
    import matplotlib

    save(r"cost $\x$,=1+1,@b $_$", T, V, W, name="+a.csv")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        command.text("fit +a.csv --model decay --t 1 --v 2 3 --out atoms.csv --plot fit.svg")
    header, *rows = csv.reader(Path("atoms.csv").read_text().splitlines())
    assert header == ["file", "column", "tau", "weight", "amplitude"]
    assert {tuple(row[:2]) for row in rows} == {("'+a.csv", "'=1+1"), ("'+a.csv", "'@b $_$")}
    assert sum(float(row[4]) for row in rows) == pytest.approx(15, rel=0.01)
    assert all(f">{name}<" in Path("fit.svg").read_text("u8") for name in (r"cost $\x$", "@b $_$"))


@pytest.mark.parametrize("output", ["--out ./a.csv", "--out link", "--out mine.py", "--plot link"])
def test_an_output_never_overwrites_an_input(command, output):
    save("t,v", T, V)
    Path("mine.py").write_text(MODEL)
    Path("link").hardlink_to("a.csv")
    before = Path("a.csv").read_bytes()
    assert "overwrite an input" in command.error(f"fit a.csv --model mine.py:rates {output}")
    assert (Path("a.csv").read_bytes(), Path("mine.py").read_text()) == (before, MODEL)


def test_standard_input(command, monkeypatch):
    save("t,v", T, V)
    monkeypatch.setattr("sys.stdin", io.StringIO(Path("a.csv").read_text()))
    assert command.json("fit - --model decay --out atoms.csv")["n"] == 60
    with open("a.csv") as redirected:
        monkeypatch.setattr("sys.stdin", redirected)
        assert "overwrite an input" in command.error("fit - --model decay --out a.csv")


@pytest.mark.parametrize(
    ("name", "options", "key", "expected"),
    [
        ("CPMG_bunter.txt", "decay --t X --v Real --imag Imaginary", "log_mean", 13.0),
        ("IR_bunter.txt", "recovery --t X --v Real --imag Imaginary", "log_mean", 17.435),
        ("CPMG_graphene.csv", "decay --bounds 1e-4 1", "rss", 6.87758e-4),
        ("cpmg.dps", "decay --t 2 --v 3 --bounds 0.1 1e4", "rss", 27.18847),
        ("Circuit1_EIS_1.z", "debye --t 1 --v 5 --imag 6", "adequate", True),
        ("exampleData.csv", "debye", "adequate", False),
        ("Lanczos1.dat", "decay", "nodes", [1 / 5, 1 / 3, 1]),
        ("MGH17.dat", "decay --baseline fit", "adequate", False),
    ],
)
def test_public_files(command, public_file, name, options, key, expected):
    found = command.json(f"fit {shlex.quote(str(public_file(f'data/{name}')))} --model {options}")
    assert found[key] == pytest.approx(expected, rel=3e-3)
    assert any("no mixture fits" in text for text in found["warnings"]) != found["adequate"]
