"""The files that the commands write."""

import csv
import os
from pathlib import Path

import numpy as np
import pytest

from fastest import load, pmf
from tests.test_cli_fit import T, V, W, save


def summary():
    return list(csv.DictReader(Path("summary.csv").read_text("u8").splitlines()))


def test_a_summary_has_a_row_for_each_curve(command):
    save("t (ms),none,=wet,wavy", T, V * np.nan, V, V + np.sin(np.arange(60) / 2))
    line = "fit a.csv --model decay --v 2-4 --cutoffs 50,6 --level 0.9 --summary summary.csv"
    assert command.run(line)[0] == 1
    failed, wet, wavy = summary()
    fit = pmf.fit(pmf.models.decay, T, V)
    expected = {"scale": fit.scale, "log_mean": np.exp(fit.measure.expect(np.log))}
    expected["log_mean_low"], expected["log_mean_high"] = np.exp(fit.interval(np.log, 0.9))
    for name, low, high in [("below_6", 0, 6), ("6_to_50", 6, 50), ("above_50", 50, np.inf)]:

        def inside(tau, low=low, high=high):
            return (low < tau) & (tau <= high)

        values = fit.measure.expect(inside), *fit.interval(inside, 0.9)
        expected |= zip((f"fraction_{name}{e}" for e in ("", "_low", "_high")), values, strict=True)
    assert {name: float(wet[name]) for name in expected} == pytest.approx(expected, 1e-3, 1e-4)
    assert [wet[name] for name in ("column", "unit", "adequate", "notes")] == [
        *("'=wet", "ms", "True", "")
    ]
    assert (failed["scale"], failed["adequate"], wavy["adequate"]) == ("", "False", "False")
    assert failed["notes"]
    assert "no mixture fits" in wavy["notes"]


def test_a_fit_is_saved(command):
    save("t,v,w", T, V, W)
    for options in ("", "--checkpoint d"):
        found = command.json(f"fit a.csv --model decay --v v --save fit.npz {options}")
        fit = load("fit.npz")
        assert fit.measure.nodes.tolist() == found["nodes"]
        assert np.exp(fit.interval(np.log)) == pytest.approx(found["interval"])


def test_a_batch_is_saved_in_a_file_for_each_set_of_times(command):
    save("t,v,w", T, V, W)
    save("t,v,w", 2 * T, W, V, name="b.csv")
    found = command.json("fit a.csv b.csv --model decay --v v w --save fits.npz --no-intervals")
    saved = [*load("fits.npz").rss, *load("fits-2.npz").rss]
    assert saved == [fit["rss"] for fit in found["fits"]]
    assert "from fits.npz to fits-2.npz" in found["warnings"][0]


def test_fractions_are_printed(command):
    save("t (ms),v", T, V)
    line = "fit a.csv --model decay --cutoffs 6"
    below, above = command.json(line)["fractions"]
    assert (below["range"], above["range"]) == ([None, 6], [6, None])
    assert below["interval"][0] < 0.3 < below["interval"][1]
    assert f"below 6 ms    {below['fraction']:.1%} (95% bounds" in command.text(line)


@pytest.mark.parametrize(
    ("options", "shown"), [("", True), ("--no-intervals", False), ("--bounds 5 10", False)]
)
def test_the_figure_shows_the_band(command, options, shown):
    save("t,v", T, V)
    command.text(f"fit a.csv --model decay --level 0.9 --plot fit.svg {options}")
    assert ("90% band" in Path("fit.svg").read_text("u8")) == shown


def test_any_format_of_matplotlib(command):
    command.text("study --modes 2 --replicates 9 --plot a.ps")
    assert Path("a.ps").read_bytes().startswith(b"%!PS")


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError(28, "No space left on device")])
@pytest.mark.parametrize(
    "line",
    [
        "fit a.csv --model decay --no-intervals --out",
        "fit a.csv --model decay --no-intervals --summary",
        "fit a.csv --model decay --no-intervals --save",
        "fit a.csv --model decay --no-intervals --plot",
        "study --modes 2 --replicates 9 --out",
        "study --modes 2 --replicates 9 --plot",
    ],
)
def test_a_failed_write_leaves_the_old_file(command, monkeypatch, line, error):
    def fail(*_):
        raise error

    save("t,v", T, W)
    Path("old.png").write_text("old")
    monkeypatch.setattr("os.fsync", fail)
    command.error(f"{line} old.png")
    assert (Path("old.png").read_text(), sorted(os.listdir())) == ("old", ["a.csv", "old.png"])


@pytest.mark.parametrize("line", ["study --modes 2 --replicates 9", "fit a.csv --model decay"])
def test_output_in_the_checkpoints_folder(command, line):
    save("t,v", T, V)
    line += f" --checkpoint d --out '{Path.cwd()}/d/r.csv'"
    first = command.json(line), Path("d/r.csv").read_text()
    assert (command.json(line), Path("d/r.csv").read_text()) == first
