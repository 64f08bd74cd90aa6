"""The library as a guest in other programs."""

import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import fastest
from fastest import pmf, spde

T = np.geomspace(0.01, 10, 50)
CURVES = np.exp(-T / np.geomspace(0.1, 3, 400)[:, None])
CURVES += np.random.default_rng(0).normal(0, 0.01, CURVES.shape)


def work(seed):
    study = spde.study(spde.heat(20), 1, replicates=20, method="ito", rng=seed, workers=2)
    fits = pmf.fit_many(pmf.models.decay, T, CURVES, sigma=0.01, workers=2)
    return np.concatenate([study.mle, study.posterior().mean(), fits.rss])


def python(program, folder=None, **environment):
    command = [sys.executable, "-c", program]
    return subprocess.check_output(command, cwd=folder, env=os.environ | environment, text=True)


@pytest.fixture
def package(tmp_path):
    """A copy of the package, without its caches."""
    source, ignore = Path(fastest.__file__).parent, shutil.ignore_patterns("__pycache__")
    return shutil.copytree(source, tmp_path / "fastest", ignore=ignore)


def test_several_threads_may_call_at_once():
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(work, range(8)))
    np.testing.assert_array_equal(together, [work(seed) for seed in range(8)])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_may_call():
    expected = work(0)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply(work, [0]), expected)


def test_importing_spde_loads_neither_matplotlib_nor_osqp():
    program = "import sys, fastest.spde; print({'matplotlib', 'osqp'} & set(sys.modules))"
    assert python(program) == "set()\n"


def test_a_second_process_compiles_nothing():
    work(0)
    program = """
from numba.core import event
from tests.test_embedding import work
with event.install_recorder("numba:compile") as recorder:
    work(0)
print(len(recorder.buffer))
"""
    assert python(program, Path(__file__).parents[1]) == "0\n"


SMALL_KERNEL = """
from fastest._kernels.spde.modes import too_narrow
too_narrow(1.0, 2, 0.5)
print(len(too_narrow.stats.cache_hits), too_narrow.stats.cache_path is not None)
"""


def test_a_change_to_an_imported_kernel_source_empties_the_cache(package):
    def run():
        return python(SMALL_KERNEL, package.parent, NUMBA_CACHE_DIR=str(package.parent / "cache"))

    assert (run(), run()) == ("0 True\n", "1 True\n")
    with (package / "_kernels" / "elementary.py").open("a") as source:
        source.write("# Another release\n")
    assert run() == "0 True\n"


@pytest.mark.skipif(sys.platform != "linux", reason="blocks the cache folders of Linux")
def test_it_runs_with_nowhere_to_cache(package):
    # Files stand in the folders' way, since permissions would not stop root.
    for module in package.rglob("__init__.py"):
        (module.parent / "__pycache__").touch()
    blocked = str(package / "py.typed")
    output = python(SMALL_KERNEL, package.parent, NUMBA_CACHE_DIR=blocked, XDG_CACHE_HOME=blocked)
    assert output == "0 False\n"
