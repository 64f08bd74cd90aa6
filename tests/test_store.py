"""The mechanism of `save`, `load` and pickles, on results made for the purpose."""

import copy
import json
import os
import pickle
import pickletools
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import fastest
from fastest import _migrations, pmf
from fastest._store import LeftOut, LeftOutError, Stored, stored


@dataclass(frozen=True)
class Result(Stored, kind="test.Result", needs_functions=False):
    value: Any
    model: Any = None

    def _with_model(self, model):
        return Result(self.value, model)


@dataclass(frozen=True)
class Model(Stored, kind="test.Model"):
    rhs: Any

    def __call__(self, t):
        return self.rhs(t)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "result"


@pytest.fixture(params=["file", "pickle"])
def again(request, path, monkeypatch):
    """A result after a round trip, in a process that cannot pickle functions by value."""
    monkeypatch.setattr(stored, "_PICKLERS_BY_VALUE", ())

    def through_a_file(result):
        result.save(path)
        return fastest.load(path)

    return through_a_file if request.param == "file" else lambda x: pickle.loads(pickle.dumps(x))


VALUES = [
    [None, True, 2**70, 0.1, -0.0, np.nan, -np.inf, "τ \udc80", (), [(1,)]],
    {"tuple": 1, 2: {"kind": "pmf.Measure", "state": {}}, (3, 4): None},
    (np.float32(0.1), np.float64(np.nan), np.bool_(True), np.int64(3)),
    [np.eye(2, dtype=np.float32), np.array([1j]), np.empty((0, 3)), np.array(["a", "bc"])],
    [np.array([["", "no fit"], ["", ""]], object), np.array([], object)],
    [np.log, pmf.Measure([1, 2]), Model(np.exp)],
]


@pytest.mark.parametrize("value", VALUES)
def test_plain_state_comes_back_the_same(value, again):
    assert repr(again(Result(value)).value) == repr(value)


def test_a_file_of_format_1_opens():
    result = fastest.load(Path(__file__).parent / "stored" / "format-1.npz")
    assert (repr(result.value), result.model) == (repr(VALUES), LeftOut("len"))


def test_a_result_outlives_its_lambdas(again):
    found = again(again(Result([1.5, Result(lambda: 0)], Model(lambda t: t))))
    assert found.value[0] == 1.5
    for function in found.model, found.value[1].value:
        with pytest.raises(LeftOutError, match=r"<lambda>.*load\(path, model="):
            function(1)


def test_a_model_is_never_pickled_without_its_function():
    with pytest.raises((pickle.PicklingError, AttributeError), match="lambda"):
        pickle.dumps(Model(lambda t: t))


def test_pickles_and_copies_keep_the_functions_that_they_can():
    assert pickle.loads(pickle.dumps(Result(1, os.getcwd))).model is os.getcwd
    result = Result(1, lambda: 7)
    assert copy.copy(result).model is copy.deepcopy(result).model is result.model
    assert pickle.loads(pytest.importorskip("cloudpickle").dumps(result)).model() == 7


class Analysis:
    def __init__(self):
        self.result, self.visits = Result(1, self.model), 0

    def __getstate__(self):
        self.visits += 1
        return vars(self)

    def model(self):
        return self.result.value


def test_a_model_may_be_a_method_of_what_keeps_the_result():
    analysis = Analysis()
    assert pickle.loads(pickle.dumps(analysis)).result.model() == 1
    assert analysis.visits <= 2
    assert pickle.loads(pickle.dumps(analysis.result)).model() == 1


def test_a_pickle_names_one_function_of_ours(monkeypatch):
    monkeypatch.setattr(stored, "_PICKLERS_BY_VALUE", ())
    data = pickle.dumps(Result(pmf.Measure([1]), lambda: 0), protocol=2)
    names = {name for code, name, _ in pickletools.genops(data) if code.name == "GLOBAL"}
    assert {name for name in names if "fastest" in name} == {"fastest._store restore"}


def test_a_file_holds_no_function_and_takes_the_model_back(path):
    Result(1, os.getcwd).save(path)
    assert fastest.load(path).model == LeftOut("getcwd")
    assert fastest.load(path, model=len).model is len
    pmf.Measure([1]).save(path)
    with pytest.raises(TypeError, match="only for a saved fit"):
        fastest.load(path, model=len)


def test_a_failed_save_leaves_the_old_file(path):
    Result(1).save(path)
    with pytest.raises(TypeError, match="a set cannot be saved"):
        Result({1}).save(path)
    assert fastest.load(path).value == 1


def test_cut_and_changed_files_are_refused(path):
    Result(np.full(100, 0.1)).save(path)
    data = path.read_bytes()
    changed = data.replace(np.float64(0.1).tobytes(), bytes(8), 1)
    for damaged in changed, pickle.dumps(1), *(data[:size] for size in range(0, len(data), 97)):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="cut short or damaged"):
            fastest.load(path)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ({"format": 2}, "has format 2.*upgrade"),
        ({"format": 1, "identity": {}}, "is not a result"),
        ({"format": 1, "kind": "os.getcwd", "state": {"dict": []}}, "'os.getcwd' is unknown"),
        ({"format": 1, "kind": "pmf.fit", "state": {"dict": []}}, "'pmf.fit' is unknown"),
        ({"format": 1, "kind": "pmf.Measure", "state": {"dict": []}}, "holds no result"),
    ],
)
def test_foreign_and_later_files_are_refused(header, message, tmp_path):
    np.savez(tmp_path / "other.npz", header=json.dumps(header))
    with pytest.raises(ValueError, match=message):
        fastest.load(tmp_path / "other.npz")


def test_a_new_process_finds_the_kinds(path):
    pmf.Measure([1, 3]).save(path)
    program = f"import fastest; assert fastest.load({str(path)!r}).mean() == 2"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_names_that_are_gone_are_served_to_old_pickles(monkeypatch):
    monkeypatch.setitem(_migrations.OLD_NAMES, "fastest.pmf._gone", "")
    monkeypatch.setitem(_migrations.OLD_NAMES, "fastest.pmf._gone.deep", "Measure Pair")
    new = b"cfastest.pmf._gone.deep\n%b\n(%bt\x81"
    assert pickle.loads(new % (b"Pair", b"I1\nI2\n") + b".").items == (1, 2)
    fields = pickle.dumps({"nodes": [1, 3], "dropped": 0}, protocol=0)[:-1]
    assert pickle.loads(new % (b"Pair", b"") + fields + b"b.").nodes == [1, 3]
    assert pickle.loads(new % (b"Measure", b"") + fields + b"b.").mean() == 2
    with pytest.raises(AttributeError, match="Other"):
        pickle.loads(new % (b"Other", b"") + b".")
