"""`fastest fit` on the layouts and conventions of instruments."""

from pathlib import Path

import numpy as np
import pytest

from fastest import pmf
from fastest._cli.fit.sweeps import sweep_starts
from tests.test_cli_fit import T, V, W, save
from tests.test_table_shapes import workbook

F = np.geomspace(1e5, 0.1, 31)
Z = 20 + 100 * pmf.models.debye(F, 1e-3) + 50 * pmf.models.debye(F, 0.1)
LOG_MEAN = pytest.approx(1e-3 ** (2 / 3) * 0.1 ** (1 / 3), rel=1e-4)
DEBYE, DECAY = (f"fit a.csv --no-intervals --model {name}" for name in ("debye", "decay"))
DEGREES, STEPS = np.angle(Z, deg=True), np.arange(31)


def rows(*columns):
    return "".join(",".join(map(str, row)) + "\n" for row in zip(*columns, strict=True))


@pytest.mark.parametrize(
    ("header", "columns", "options"),
    [
        ("Zimag,Zreal,freq", [Z.imag, Z.real, F], ""),
        ("freq/Hz,-Im(Z)/Ohm,Re(Z)/Ohm", [F, -Z.imag, Z.real], ""),
        ("f,Re,-Im(Z)", [F, Z.real, -Z.imag], "--t f --v Re --imag -Im(Z)"),
        ("f,-Z',Z''", [F, -Z.real, Z.imag], ""),
        ("f,Z'',other", [F, Z.imag, Z.real], ""),
        ("f (kHz),Z',Z''", [F / 1e3, Z.real, Z.imag], ""),
        ("f (kHz),Z',Z''", [F / 1e3, Z.real, Z.imag], "--t-range 0 10"),
        ("f,Z',Z''\nMHz,Ohm,Ohm", [F / 1e6, Z.real, Z.imag], ""),
        ("f,E Real,E Imag,Z Real,Z Imag,Z2 Real,Z2 Imag", [F, F, F, Z.real, Z.imag, F, F], ""),
        ("omega,Z',Z''", [2 * np.pi * F, Z.real, Z.imag], ""),
        ("w,Z',Z''", [2 * np.pi * F, Z.real, Z.imag], ""),
        ("w (1/s),Z',Z''", [2 * np.pi * F, Z.real, Z.imag], ""),
        ("ImagZ,RealZ,FreqKHz", [Z.imag, Z.real, F / 1e3], ""),
        ("w (rad/s),a,b", [2 * np.pi * F, Z.real, Z.imag], ""),
        ("f,Zmod,Zphz", [F, abs(Z), DEGREES], ""),
        ("f,Zmod,Zphz", [F, abs(Z), np.angle(Z)], ""),
        ("f,Zmod,Zphz", [F, abs(Z + 1e4), np.angle(Z + 1e4, deg=True)], ""),
        ("f,Zmod,Zphz", [F, abs(Z + 1e4), np.angle(Z + 1e4)], ""),
        ("-Phase (°),|Z|,Freq", [-DEGREES, abs(Z), F], ""),
        ("f,gain,shift (deg)", [F, abs(Z), DEGREES], ""),
        ("f,Zreal,Zimag,Zmod,Zphz", [F, 0 * F, 0 * F, abs(Z), DEGREES], "--v Zmod"),
        (
            "time/s,Re(Y),Im(Y),freq/Hz,|Z|,Phase(Z),Re(Z),-Im(Z),Re(Zce)",
            [STEPS, (1 / Z).real, (1 / Z).imag, F, F, F, Z.real, -Z.imag, F],
            "",
        ),
        ("Freq,Eps1,Eps2", [F, Z.real, -Z.imag], ""),
        ("", [F, Z.real + 1e5, -Z.imag], ""),
        ("f,Re,-Im", [F, Z.real, Z.imag], ""),
        ("f,Re,Im", [F, Z.real, Z.imag + 0.01 * F], ""),
        ("f,Re,Im", [F, Z.real, -Z.imag - 0.01 * F], ""),
        ("f,Re,Im", [np.r_[np.zeros(50), part] for part in (F, Z.real, Z.imag)], ""),
    ],
)
def test_each_export_of_a_spectrum_gives_its_times(command, header, columns, options):
    save(header, *columns)
    found = command.json(f"{DEBYE} {options}")
    assert (found["log_mean"], found["scale"]) == (LOG_MEAN, pytest.approx(150, rel=1e-4))


def test_it_says_what_it_took(command):
    save("omega (rad/s),|Z|,Phase", 2 * np.pi * F, abs(Z), -DEGREES)
    text = command.text(f"{DEBYE} --plot spectrum.png")
    assert "t is in rad/s, and was converted to Hz\n  v is a modulus, and imag is its phase" in text
    assert all(part in text for part in ("degrees", "tau (s)", "the other sign convention"))


@pytest.mark.parametrize(
    ("header", "options", "message"),
    [
        ("f,Im,Re", "--v 2 --imag 3", "their names say otherwise"),
        ("f,Z' (Ohm),Z'' (kOhm)", "", "must have one unit"),
        ("log(f/Hz),Re,Im", "", "must be a plain frequency"),
        ("f,Mag (dB),Phase", "", "must be a plain modulus"),
    ],
)
def test_parts_that_contradict_their_use(command, header, options, message):
    save(header, F, abs(Z), DEGREES)
    assert message in command.error(f"{DEBYE} {options}")


@pytest.mark.parametrize("options", ["", "--t Freq --v Zreal --imag Zimag", "--t 1 --imag 3"])
def test_the_block_with_the_names_is_taken(command, options):
    rest = "Pt,T,Vf\n" + rows(STEPS, STEPS, STEPS)
    Path("a.csv").write_text(f"{rest}\nFreq,Zreal,Zimag\n{rows(F, Z.real, Z.imag)}\n{rest}")
    found = command.json(f"{DEBYE} {options}")
    assert (found["log_mean"], found["warnings"]) == (LOG_MEAN, [])


def test_the_parts_of_a_decay_are_found_by_name(command):
    save("X,Y,Real,Imaginary", T, 0 * T, -0.6 * V, 0.8 * V)
    assert command.json(DECAY)["scale"] == pytest.approx(10, rel=0.01)


def test_magnitudes_of_an_inversion_recovery(command):
    t = np.geomspace(400, 6000, 12)
    signed = 1 - 1.9 * np.exp(-t / 900) + np.random.default_rng(0).normal(0, 2e-3, len(t))
    save("TI,a,b,c", t, np.abs(signed), signed, signed + 1)
    found = command.json("fit a.csv --t 1 --v 2-4 --model recovery --no-intervals")["fits"]
    assert found[0]["nodes"] == found[1]["nodes"]
    assert found[2]["nodes"] == pytest.approx(found[1]["nodes"], rel=1e-3)
    assert ["are magnitudes, so" in "".join(fit["notes"]) for fit in found] == [True, False, False]


@pytest.mark.parametrize("between", ["", "\n", "\nt,v\n", "\nSweep 2\nt,v\n"])
@pytest.mark.parametrize("order", [1, -1])
def test_sweeps_are_fitted_apart(command, between, order):
    Path("a.csv").write_text(f"t,v\n{rows(T, V)}{between}{rows(T[::order], W[::order])}")
    found = command.json(f"{DECAY} --out atoms.csv")
    assert [(fit["sweep"], fit["n"]) for fit in found["fits"]] == [(1, 60), (2, 60)]
    assert [fit["log_mean"] for fit in found["fits"]] == pytest.approx([10, 8], rel=0.05)
    assert ["--pool" in note for note in found["warnings"]] == [True]
    assert Path("atoms.csv").read_text().startswith("file,column,sweep,tau,")
    assert command.json(f"{DECAY} --pool")["n"] == 120


@pytest.mark.parametrize(
    ("t", "starts"),
    [
        ([*range(9), *range(9), *range(9), 0, 1], [9, 18]),
        ([*range(9), *range(7, -1, -1)], [9]),
        ([*range(20), *range(6)], [20]),
        ([*range(6), *np.arange(20) + 0.01], [6]),
        ([1, 2, 4] * 3, [3, 6]),
        (np.repeat([*range(6), *range(6)], 2), [12]),
        (np.repeat(range(9), 3), []),
        ([*range(9), 10, 9, *range(11, 20)], []),
        ([*range(20), 3, 7], []),
        ([*range(10, 20), *range(10)], []),
        ([*range(10), *range(8, 30)], []),
        ([5], []),
    ],
)
def test_where_sweeps_start(t, starts):
    assert sweep_starts(np.array(t, float)).tolist() == starts


@pytest.mark.parametrize("count", [6, 12, 1000])
def test_shuffled_times_are_one_sweep(count):
    rng = np.random.default_rng(count)
    assert not any(sweep_starts(rng.permutation(count) * 1.0).size for _ in range(50))


HOURS = np.arange(25)
GROWTH = [pmf.models.logistic(0.01, 1.1)(HOURS, rate) for rate in (0.6, 0.4)]
PLATE = [
    ["Cycle Nr.", *HOURS + 1],
    ["Time", *(f"{hour}:00:00" for hour in HOURS)],
    ["Temp. [°C]", *30 + HOURS % 2],
    ["A1", *GROWTH[0]],
    ["A2", *GROWTH[1]],
]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (rows(*PLATE).encode(), ""),
        (rows(*zip(*PLATE, strict=True)).encode(), "--rows"),
        (rows(*zip(["", *HOURS], *PLATE[3:], strict=True)).encode(), "--rows"),
        (rows(*zip(HOURS, *GROWTH, strict=True)).encode(), "--rows"),
        (workbook(Info=[["Gain", 4]], Plate=PLATE), "--rows --sheet plate"),
    ],
    ids=["columns", "rows", "bare corner", "no names", "workbook"],
)
def test_a_plate_gives_a_curve_for_each_well(command, content, options):
    Path("a").write_bytes(content)
    line = "fit a --model logistic:0.01,1.1 --bounds 0.05 3 --no-intervals"
    found = command.json(f"{line} {options}")
    assert [fit["mean"] for fit in found["fits"]] == pytest.approx([0.6, 0.4])
    assert found["warnings"] == []


def test_a_control_among_the_wells_is_fitted_too(command):
    save("A1,control,A2,time", V, W, V, T)
    assert [fit["name"] for fit in command.json(DECAY)["fits"]] == ["A1", "control", "A2"]


def test_curves_in_rows_are_suggested(command):
    Path("a.csv").write_text(rows(*zip(["", *HOURS], *PLATE[3:], strict=True)))
    assert "or --rows if each row is a curve" in command.error(DECAY)


def test_time_stamps_yield_to_a_time_in_numbers(command):
    stamps = [f"2024-01-05 10:{minute:02}:00" for minute in range(60)]
    Path("a.csv").write_text("stamp,time,v\n" + rows(stamps, T, V))
    assert command.json(DECAY)["columns"] == {"t": [2], "v": [3]}
    Path("a.csv").write_text("stamp,v\n" + rows(stamps, np.exp(-np.arange(60) / 30)))
    assert "log mean tau  0.5 h" in command.text(DECAY)


@pytest.mark.parametrize(
    ("name", "form", "message"),
    [("Time", "{}wk", "line 2 has '1wk'"), ("Date", "{}/1/2024", "the day or the month first")],
)
def test_no_well_stands_in_for_times_that_cannot_be_read(command, name, form, message):
    times = [form.format(k) for k in range(1, 10)]
    Path("a.csv").write_text(f"{name},A1,A2\n" + rows(times, T[:9], V[:9]))
    assert message in command.error(DECAY)


@pytest.mark.parametrize("channels", [False, True])
def test_counts_without_times(command, channels):
    counts = 900 * np.exp(-STEPS / 8)
    save("", *[STEPS] * channels, counts)
    found = command.json(f"{DECAY} --dt 0.25")
    assert (found["log_mean"], found["scale"]) == pytest.approx((2, 900))


def test_counts_need_their_step_and_no_gaps(command):
    Path("a.csv").write_text("9\n7\n\n4\n3\n")
    assert "give --dt" in command.error(DECAY)
    assert "line 3 is one" in command.error(f"{DECAY} --dt 1")


def test_a_batch_keeps_the_warnings_of_each_curves_bounds(command):
    Path("mine.py").write_text("import numpy as np\nf = lambda t, rate: np.exp(-rate * t)\n")
    save("t,a,b", T + 1, V, W)
    line = "fit a.csv --t t --model mine.py:f --bounds 0.01 1e3 --log --scale fit --v"
    notes = [fit["notes"] for fit in command.json(f"{line} a b")["fits"]]
    assert notes == [command.json(f"{line} {name}")["notes"] for name in "ab"]
    assert all("the confidence bounds allow for that" in "".join(own) for own in notes)


@pytest.mark.parametrize(
    ("header", "f"),
    [
        ("Freq (Rad/s),Z'',Z'", 2 * np.pi * F),
        ("f (кГц),Im,Re", F / 1e3),
        ("Frequency(Hz),X(Ohm),R(Ohm)", F),
        ("Frequency/Hz,Impedance I/Ohm,Impedance R/Ohm", F),
    ],
)
def test_further_spellings(command, header, f):
    Path("a.csv").write_text(f"{header}\n{rows(f, Z.imag, Z.real)}", "utf-8")
    assert command.json(DEBYE)["log_mean"] == LOG_MEAN


def test_mhz_in_one_case_is_not_guessed(command):
    save("FREQ (MHZ),REAL,IMAG", F, Z.real, Z.imag)
    assert "may be in mHz or in MHz" in command.error(DEBYE)


def test_settings_with_a_value_for_each_curve_are_no_rows(command):
    settings = "#channels\n31\n#curve no.\n0\t1\n#ns/channel\n0.5\t0.5\n#counts\n"
    counts = rows(np.exp(-STEPS / 4), np.exp(-STEPS / 8)).replace(",", "\t")
    Path("a.csv").write_text(settings + counts)
    found = command.json(f"{DECAY} --dt 0.5 --v 2")
    assert (found["n"], found["log_mean"]) == (31, pytest.approx(4))


def test_a_curve_in_a_row_is_not_taken_for_unreadable_times(command):
    Path("a.csv").write_text("Time,0 wk,1 wk,2 wk,3 wk\nfirst,2,1,4,8\nsecond,1,2,4,8\n")
    assert "no row holds times" in command.error(f"{DECAY} --rows")


def test_samples_in_turn_are_not_pooled_in_silence(command):
    Path("a.csv").write_text("t,well,v\n" + rows(T.repeat(2), ["A1", "A2"] * 60, V.repeat(2)))
    assert "whatever column 2 'well' says" in command.text(DECAY)
    assert "whatever" not in command.text(f"{DECAY} --pool")


def test_names_that_a_spreadsheet_would_change_stay_text(command):
    save("t,007,1E5,2-3,1.10,SEPT2,True,400,A1,Marker1", T, *[V] * 9)
    command.text(f"{DECAY} --t 1 --v 2-10 --summary s.csv")
    names = [line.split(",")[1] for line in Path("s.csv").read_text().splitlines()[1:]]
    assert names == ["'007", "'1E5", "'2-3", "'1.10", "'SEPT2", "'True", "400", "A1", "Marker1"]


def test_temperatures_in_turn_are_not_pooled_in_silence(command):
    save("f,T (K),Z',Z''", F.repeat(2), [300, 310] * 31, Z.real.repeat(2), Z.imag.repeat(2))
    assert "whatever column 2 'T (K)' says" in command.text(DEBYE)


def test_an_index_before_the_times_is_no_data(command):
    save(",t,v", np.arange(len(T)), T, V)
    assert command.json(DECAY)["columns"] == {"t": [2], "v": [3]}


def test_a_growth_by_the_clock_is_pointed_to_its_origin(command):
    hours = np.arange(14)
    growth = pmf.models.logistic(0.01, 1.1)(hours, 0.6)
    Path("a.csv").write_text("Time,OD\n" + rows([f"{9 + h}:00:00" for h in hours], growth))
    line = "fit a.csv --model logistic:0.01,1.1 --bounds 0.05 3 --no-intervals"
    assert "give --t0 9" in command.text(line)
    assert command.json(f"{line} --t0 9")["mean"] == pytest.approx(0.6)


def test_sweeps_below_titles_share_the_names_above_the_first(command):
    first = "f (kHz),Z',Z''\nSweep 1\n" + rows(F / 1e3, Z.real, Z.imag)
    Path("a.csv").write_text(f"{first}Sweep 2\n" + rows(F / 1e3, 2 * Z.real, 2 * Z.imag))
    assert [fit["log_mean"] for fit in command.json(DEBYE)["fits"]] == [LOG_MEAN] * 2
    Path("a.csv").write_text(f"{first}Other\n" + rows(F / 2e3, 2 * Z.real, 2 * Z.imag))
    assert "left out block 2" in command.text(DEBYE)


def test_a_well_is_not_taken_for_the_times(command):
    Path("a.csv").write_text("Time,1 ms,2 ms,3 ms,4 ms\nA1,8,4,2,1\nA2,9,3,1,0.3\n")
    assert "no row holds times" in command.error(f"{DECAY} --rows")


def test_dates_without_separators_are_refused(command):
    Path("a.csv").write_text("day,v\n20240130,8\n20240131,4\n20240201,2\n20240202,1\n")
    assert "holds dates" in command.error(f"{DECAY} --t0 peak")
