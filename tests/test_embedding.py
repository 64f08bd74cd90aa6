"""The library as a guest in other programs."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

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


def test_without_the_compiler_calls_say_so():
    program = """
import pytest
from fastest import pmf, spde
from tests.test_embedding import CURVES, T
for call in (
    lambda: spde.study(spde.heat(2), 1),
    lambda: pmf.fit_many(pmf.models.decay, T, CURVES),
    lambda: pmf.fit(lambda t, tau: tau / (t + tau), T, CURVES[0], (1, 2)),
    lambda: pmf.models.ode(lambda t, y, rate: (-rate * y[0],), [1.0])(T, 1.0),
):
    pytest.raises(RuntimeError, call).match("unset NUMBA_DISABLE_JIT")
"""
    python(program, Path(__file__).parents[1], NUMBA_DISABLE_JIT="1")
