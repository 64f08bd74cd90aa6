"""The examples in docstrings run, and give what they show."""

import doctest
import inspect
import pkgutil
import re
from importlib import import_module
from pathlib import Path

import matplotlib
import numpy as np
import pytest

import fastest
from fastest import plot, pmf, spde

NAMES = [
    module.name
    for module in pkgutil.walk_packages(fastest.__path__, "fastest.")
    if ">>>" in Path(module.module_finder.find_spec(module.name).origin).read_text("utf-8")
]
PUBLIC = {
    f"{owner.__name__}.{name}": getattr(owner, name)
    for owner in (fastest, spde, pmf, pmf.models, plot)
    for name in owner.__all__
    if not inspect.ismodule(getattr(owner, name))
}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    matplotlib.use("agg")
    from matplotlib import pyplot

    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


@pytest.mark.parametrize("name", NAMES)
def test_the_examples_of_a_module(name):
    found = doctest.testmod(
        import_module(name), extraglobs={"np": np}, optionflags=doctest.NORMALIZE_WHITESPACE
    )
    assert (found.failed, found.attempted > 0) == (0, True)


def test_the_examples_of_the_readme():
    readme = (Path(__file__).parents[1] / "README.md").read_text("utf-8")
    text = "".join(re.findall(r"(?ms)^```pycon\n(.*?)^```", readme))
    found = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, {}, "", "", 0))
    assert (found.failed, found.attempted > 0) == (0, True)


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_is_documented(name):
    text = inspect.getdoc(PUBLIC[name])
    assert "Examples\n---" in text
    if not inspect.isclass(PUBLIC[name]):
        assert "Parameters\n---" in text
        assert "Returns\n---" in text
