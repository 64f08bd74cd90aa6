import pytest
from matplotlib.image import imread

from fastest._cli import main


def test_the_demo_finds_its_truths_and_draws_them(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path / "figures")]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if line[:2] == "  "]
    table = {row[0]: row[1:] for row in rows}
    for alpha in ("0", "0.999"):
        exact, _, stderr, *bayes = map(float, table[alpha])
        assert [exact, *bayes] == pytest.approx([1, 1, 1], abs=3 * stderr)
    assert float(table["exact"][0]) == pytest.approx(0, abs=2e-4)
    assert float(table["ito"][0]) == pytest.approx(-0.00745, abs=2e-4)
    assert list(map(float, table["fit"])) == pytest.approx([0.4, 4, 60], rel=0.03)
    assert float(table["low"][0]) < 0.4 < float(table["high"][0])
    for name in ("spde.png", "pmf.png"):
        assert imread(tmp_path / "figures" / name).std() > 0.05
