import errno
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from fastest import spde
from fastest._run import checkpoint
from fastest.spde._study.experiment import ExactTask, ItoTask

MODEL = spde.heat(5)
FIXTURES = Path(__file__).parent / "checkpoints"


def study(folder, replicates=2000, model=MODEL, theta=1, **options):
    options = {"method": "ito", "dt": 1e-3, "rng": 0, "workers": 1, **options}
    return spde.study(model, theta, replicates=replicates, checkpoint=folder, **options)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def computed(monkeypatch):
    """The items that were computed rather than read. Each parcel gets a file."""
    monkeypatch.setattr(checkpoint, "_SECONDS_BETWEEN_WRITES", -1)
    items = []

    def watch(call):
        return lambda task, start, stop: items.extend(range(start, stop)) or call(task, start, stop)

    for kind in (ExactTask, ItoTask):
        monkeypatch.setattr(kind, "__call__", watch(kind.__call__))
    return items


@pytest.mark.parametrize(
    ("options", "count", "tiles"),
    [({"method": "exact"}, 1001, 1), ({"dt": 0.1}, 1001, 1), ({}, 101, 1), ({"dt": 1e-6}, 3, 2)],
)
def test_a_run_is_reused_extended_and_cut(options, count, tiles, tmp_path, computed):
    seed = study(tmp_path, count, rng=None, **options).seed
    expected = study(None, 2 * count, rng=seed, **options).mle
    computed.clear()
    for replicates in (count, 2 * count, count - 1):
        found = study(tmp_path, replicates, rng=None, **options)
        np.testing.assert_array_equal(found.mle, expected[:replicates])
    assert computed == list(range(count * tiles, 2 * count * tiles))


@pytest.mark.parametrize(
    "tear",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-400] + bytes(8) + data[-392:],
        lambda data: bytes(len(data)),
    ],
)
def test_only_a_torn_file_is_recomputed(tear, tmp_path, computed):
    expected = study(tmp_path, rng=None).mle
    (first,) = tmp_path.glob("fastest-0-*")
    first.write_bytes(tear(first.read_bytes()))
    computed.clear()
    for _ in range(2):
        np.testing.assert_array_equal(study(tmp_path, rng=None).mle, expected)
    assert computed == list(range(int(first.stem.split("-")[2])))


def test_the_same_call_resumes_after_kill_9(tmp_path, computed):
    program = f"""
from fastest import spde
spde.study(spde.heat(5), 1, replicates=10**7, dt=1e-3, method="ito", checkpoint={str(tmp_path)!r})
"""
    with subprocess.Popen([sys.executable, "-c", program]) as child:
        while child.poll() is None and not any(tmp_path.glob("*.npz")):
            time.sleep(0.01)
        child.kill()
    saved = max(int(path.stem.split("-")[2]) for path in tmp_path.glob("*.npz"))
    found = study(tmp_path, saved + 50, rng=None)
    assert computed == list(range(saved, saved + 50))
    np.testing.assert_array_equal(found.mle, study(None, saved + 50, rng=found.seed, workers=2).mle)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"theta": 2}, "theta was 1.0 and is now 2.0"),
        ({"rng": 1}, "seed was 0 and is now 1"),
        ({"dt": 0.01}, r"steps \(T/dt\) was 1000 and is now 100"),
        ({"method": "exact"}, "method was ito and is now exact"),
        ({"modes": [2, 5]}, "modes was"),
        ({"model": spde.heat(5, alpha=0.1)}, "run: q was array 5"),
        ({"model": spde.heat(5, sigma=2)}, "sigma was 1.0"),
    ],
)
def test_another_configuration_is_refused_untouched(change, message, tmp_path):
    study(tmp_path, 10)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=message):
        study(tmp_path, 20, **change)
    assert contents(tmp_path) == before


def test_other_files_and_later_formats_are_refused_untouched(tmp_path, monkeypatch):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(ValueError, match=r"holds 'thesis\.tex'"):
        study(tmp_path)
    with pytest.raises(ValueError, match="is a file"):
        study(tmp_path / "thesis.tex")
    assert contents(tmp_path) == {"thesis.tex": b"mine"}
    with monkeypatch.context() as future:
        future.setattr(checkpoint, "FORMAT", 99)
        study(tmp_path / "new", 10)
    with pytest.raises(ValueError, match="has format 99"):
        study(tmp_path / "new", 10)


def test_output_beside_a_checkpoint_does_not_block_it(command, computed):
    Path("d").mkdir()
    line = "study --modes 5 --theta 1 --replicates 20 --checkpoint d --out d/r.csv"
    assert command.run(line)[0] == 0
    first = Path("d/r.csv").read_text()
    computed.clear()
    assert command.run(line)[0] == 0
    assert (computed, Path("d/r.csv").read_text()) == ([], first)


def test_a_full_disk_is_named_and_loses_nothing(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    study(tmp_path, 10)
    before = contents(tmp_path)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"cannot write to the checkpoint.*No space left"):
        study(tmp_path, 20)
    assert contents(tmp_path) == before


# A mode for each form of `growth`, which differ in what their sums leave out
SPREADS = spde.Model([1, 4, 9, 16, 25, 36], q=[0.1, 4, 5, 18, 19, 30])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("exact", {"method": "exact"}),
        ("ito", {}),
        ("tiled", {"dt": 2.5e-7}),
        ("spreads", {"model": SPREADS, "modes": [1, 2, 3, 4, 5, 6]}),
    ],
)
def test_studies_of_format_1_open_whole(name, options, tmp_path, computed):
    folder = shutil.copytree(FIXTURES / "1" / name, tmp_path / name)
    options = {"model": spde.Model([1, 4], q=[1, 30]), "modes": [1, 2], **options}
    found = study(folder, 3, rng=None, **options)
    assert not computed
    np.testing.assert_allclose(found.mle, study(None, 3, rng=7, **options).mle, rtol=1e-12)
