"""`fastest fit` with --t0 and --response."""

import shlex
from pathlib import Path

import numpy as np
import pytest
from scipy.special import erfc

from tests.test_cli_fit import save

T = 0.1 * np.arange(400)
DECAY = "fit a.csv --model decay --no-intervals"
LOG_MEAN = 2**0.4 * 4.5**0.6


def pulse(start):
    return (start - 0.01 < T) * (400 * np.exp((start - T) / 2) + 600 * np.exp((start - T) / 4.5))


def blurred(centre, sd=0.25):
    """The same decays, convolved with a normal response."""
    return sum(
        a / 2 * np.exp((sd / tau) ** 2 / 2 - (T - centre) / tau)
        * erfc((sd / tau - (T - centre) / sd) / 2**0.5)
        for a, tau in [(400, 2), (600, 4.5)]
    )  # fmt: skip


@pytest.mark.parametrize("origin", ["3", "peak"])
@pytest.mark.parametrize("options", ["", "--t-range 3.5 40", "--t-range 3.5 40 --v 2 3 --pool"])
def test_a_tail_counts_from_its_pulse(command, origin, options):
    save("t,v,w", T, pulse(3), pulse(3))
    line = f"{DECAY} --t0 {origin} {options} {'' if '--v' in options else '--v 2'}"
    found = command.json(line)
    assert (found["t0"], found["scale"]) == pytest.approx((3, 1000), rel=1e-4)
    assert found["log_mean"] == pytest.approx(LOG_MEAN, rel=1e-4)
    assert "t0            3; earlier rows" in command.text(line)


def test_each_curve_has_its_own_peak(command):
    save("t,v,w", T, pulse(3), pulse(5))
    found = command.json(f"{DECAY} --v 2 3 --t0 peak")["fits"]
    assert [fit["t0"] for fit in found] == pytest.approx([3, 5])
    assert [fit["log_mean"] for fit in found] == pytest.approx([LOG_MEAN] * 2, rel=1e-4)


def test_a_late_start_is_a_question(command):
    save("t,v", T, pulse(3))
    assert "--t0 0 if t counts from there" in command.error(f"{DECAY} --t-range 3.5 40")
    assert "rise until t = 3; after a pulse, give --t0 peak or --response" in command.text(DECAY)
    save("year,amount", 2000 + np.arange(20), np.exp(-np.arange(20) / 6))
    assert "--t0 2000 or" in command.error(DECAY)
    assert command.json(f"{DECAY} --t0 2000")["log_mean"] == pytest.approx(6)


RESPONSE = np.exp(-(((T - 3) / 0.25) ** 2) / 2)


@pytest.mark.parametrize(
    ("data", "lamp", "options"),
    [
        ({"t": T, "v": blurred(3)}, {"ns": T, "irf": RESPONSE}, "--t t --v v --t-range 2.5 30"),
        ({"i": 0 * T, "t": T, "v": blurred(3)}, {"i": 0 * T, "t": T, "v": RESPONSE}, "--v v"),
        ({"v": blurred(3)}, {"irf": RESPONSE}, "--dt 0.1"),
        ({"t": T, "irf": RESPONSE, "v": blurred(3)}, None, "--v v --response-column irf"),
    ],
)
def test_reconvolution(command, data, lamp, options):
    save(",".join(data), *data.values())
    if lamp:
        save(",".join(lamp), *lamp.values(), name="b.csv")
    found = command.json(f"{DECAY} --response {'b' if lamp else 'a'}.csv {options}")
    assert (found["log_mean"], found["scale"]) == pytest.approx((LOG_MEAN, 1000), rel=2e-3)


def test_the_responses_shift_is_found(command):
    save("t,v", T, blurred(3.13))
    save("t,v", T, RESPONSE, name="b.csv")
    found = command.json(f"{DECAY} --response b.csv")
    shift = 0.13 + 0.1 / 2  # The model counts it as a sum over channels does.
    assert (found["nuisance"]["shift"], found["log_mean"]) == pytest.approx((shift, LOG_MEAN), 0.01)


def test_a_dye_with_its_measured_response(command, public_file):
    dye, lamp = (shlex.quote(str(public_file(f"data/{n}.txt"))) for n in ("Atto550_DNA", "irf"))
    found = command.json(
        f"fit {dye} --response {lamp} --model decay --dt 0.02743484 --t-range 5.53 106.84 "
        "--noise poisson --baseline fit --bounds 0.1 30 --no-intervals"
    )
    assert found["mean"] == pytest.approx(2.97, rel=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--response a.csv", "give --response-column"),
        ("--response-column 2", "needs --model decay and --response"),
        ("--response b.csv --model recovery", "needs --model decay"),
        ("--response b.csv --t0 3", "which sets the origin"),
        ("--response b.csv --out b.csv", "would overwrite an input"),
        ("--response b.csv", "b.csv: t must be rising in even steps"),
    ],
)
def test_a_response_that_cannot_be_used(command, options, message):
    save("t,v", T, blurred(3))
    save("t,v", T**2, RESPONSE, name="b.csv")
    assert message in command.error(f"{DECAY} {options}")


def test_the_question_gives_the_first_time_in_full(command):
    Path("a.csv").write_text("".join(f"{1700000123 + k},{0.5**k}\n" for k in range(9)))
    assert "--t0 1700000123 or" in command.error(DECAY)


def test_options_take_times_as_the_file_spells_them(command):
    Path("a.csv").write_text("".join(f"14:{k:02}:00,{np.exp(-k / 15)}\n" for k in range(60)))
    found = command.json(f"{DECAY} --t0 14:10 --t-range 14:20:00 14:49:00")
    assert (found["n"], found["log_mean"]) == (30, pytest.approx(0.25))
    assert found["scale"] == pytest.approx(np.exp(-10 / 15))


def test_a_late_recovery_is_pointed_to_its_origin(command):
    save("t,v", 1000 + T, 1 - 2 * np.exp(-T / 5))
    assert "give --t0 1000" in command.text("fit a.csv --model recovery --no-intervals")


def test_a_time_of_day_is_asked_about(command):
    def write(start):
        values = 50 * np.exp(-np.arange(72) / 10) + 50 * np.exp(-np.arange(72) / 60)
        rows = (f"{(start + k) % 24:02d}:00:00,{v:.6f}\n" for k, v in enumerate(values))
        Path("a.csv").write_text("Time,Signal\n" + "".join(rows))

    write(8)
    assert "--t0 8, or --t0 0" in command.error(DECAY)
    assert command.json(f"{DECAY} --t0 8")["log_mean"] == pytest.approx(600**0.5, rel=1e-3)
    write(0)
    assert command.json(DECAY)["log_mean"] == pytest.approx(600**0.5, rel=1e-3)


def test_minutes_and_seconds_do_not_take_the_headings_unit(command):
    rows = (f"{s // 60}:{s % 60:02d},{np.exp(-s / 30):.8f}\n" for s in range(0, 100, 2))
    Path("a.csv").write_text("Time (s),Signal\n" + "".join(rows))
    found = command.json(DECAY)
    assert (found["log_mean"], found["unit"]) == (pytest.approx(0.5, rel=1e-4), "")


def test_a_late_file_spares_the_others(command):
    np.savetxt("a.csv", np.c_[T, pulse(0)])
    np.savetxt("late.csv", np.c_[T + 2000, pulse(0)])
    status, out, err = command.run(DECAY.replace("a.csv", "late.csv a.csv") + " --summary s.csv")
    assert (status, f"{LOG_MEAN:.4g}" in out) == (1, True)
    assert "late.csv, column 2: the data begin at t = 2000" in err
    assert "--t0 2000" in Path("s.csv").read_text("utf-8-sig")


def test_a_response_in_another_unit_is_refused(command):
    save("t (ps),v", 1000 * T, blurred(3))
    np.savetxt("lamp.csv", np.c_[T, np.exp(-8 * (T - 3) ** 2)], delimiter=",", header="t (ns),v")
    assert "unit of the data, ps, not ns" in command.error(f"{DECAY} --response lamp.csv")
