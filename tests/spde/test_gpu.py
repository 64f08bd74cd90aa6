"""`on_device` tests run on a card, and in a child process on Numba's CUDA simulator."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from fastest import spde
from fastest.spde._study import experiment
from fastest.spde._study import gpu as tasks

gpu = pytest.importorskip("fastest._kernels.spde.gpu", exc_type=ImportError)

on_device = pytest.mark.skipif(gpu.absence() is not None, reason="needs an NVIDIA GPU")
MODEL = spde.Model([1, 4, 9, 16, 25], q=[0.01, 1, 1, 30, 2], nu=0.5, u0=[1, -1, 0, 1, 1])


@pytest.fixture(autouse=True)
def small_blocks_on_the_simulator(monkeypatch):
    if os.environ.get("NUMBA_ENABLE_CUDASIM"):  # It starts a Python thread for each of CUDA's.
        monkeypatch.setattr(gpu, "THREADS", 16)


@on_device
@pytest.mark.parametrize(
    ("model", "method", "steps", "replicates"),
    [
        (MODEL, "exact", 1, 200),
        (spde.heat(300), "exact", 1, 13),
        (MODEL, "ito", 1, 34),
        (MODEL, "ito", 61, 9),
        (MODEL, "ito", 1601, 2),
    ],
)
def test_on_device_agrees_with_the_cpu_and_repeats(model, method, steps, replicates):
    def run(device, replicates):
        options = {"dt": 1 / steps, "method": method, "modes": [1, 4, model.mu.size], "rng": 1}
        return spde.study(model, 1, replicates=replicates, device=device, **options).mle

    found = run("cuda", replicates)
    np.testing.assert_allclose(found, run("cpu", replicates), rtol=1e-10)
    np.testing.assert_array_equal(run("cuda", replicates // 2), found[: replicates // 2])


@on_device
@pytest.mark.parametrize(("method", "steps"), [("ito", 1600), ("ito", 700), ("exact", 1)])
def test_on_device_tiles_and_checkpoints(method, steps, tmp_path, monkeypatch):
    monkeypatch.setattr(experiment, "_STEPS_PER_TILE", 1536)
    options = {"dt": 1 / steps, "method": method, "rng": 2}
    spde.study(MODEL, 1, replicates=1, device="cuda", checkpoint=tmp_path, **options)
    found = spde.study(MODEL, 1, replicates=2, device="cuda", checkpoint=tmp_path, **options)
    np.testing.assert_allclose(found.mle, spde.study(MODEL, 1, replicates=2, **options).mle, 1e-10)


@on_device
@pytest.mark.parametrize(("method", "modes", "steps"), [("ito", 7, 301), ("exact", 300, 1)])
def test_on_device_several_blocks_share_a_replicate(method, modes, steps, monkeypatch):
    monkeypatch.setattr(gpu, "_MOST_GROUPS_PER_THREAD", 16)
    assert gpu.team_size(300, 3) > gpu.THREADS

    def run(device, replicates):
        options = {"dt": 1 / steps, "method": method, "modes": [1, 4, modes], "rng": 1}
        return spde.study(spde.heat(modes), 1, replicates=replicates, device=device, **options).mle

    found = run("cuda", 2)
    np.testing.assert_allclose(found, run("cpu", 2), rtol=1e-10)
    np.testing.assert_array_equal(run("cuda", 1), found[:1])


@on_device
def test_on_device_a_card_that_disagrees_is_refused(monkeypatch):
    honest = tasks._sums
    monkeypatch.setattr(tasks, "_sums", lambda *args: honest(*args) * (1 + 1e-9))
    tasks._compare_with_cpu.cache_clear()
    with pytest.raises(RuntimeError, match="GPU differs from the CPU"):
        spde.study(MODEL, 1, replicates=1, device="cuda")


def test_the_simulator_passes_the_device_tests():
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "on_device"]
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    assert "11 passed" in result.stdout


def test_the_kernels_compile_for_sm_90(monkeypatch):
    pytest.importorskip("numba_cuda")
    from numba import cuda, float64, int64, types, uint64

    # Numba asks the driver what to compile the callees for.
    card = SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: card)
    key, stops = types.UniTuple(uint64, 2), int64[::1]
    signatures = {
        gpu.ito_sums: (int64, key, int64, int64, int64[:, ::1], float64[:, ::1], stops),
        gpu.endpoint_sums: (int64, key, int64, float64[::1], stops),
    }
    for (kernel, inputs), dimensions in zip(signatures.items(), (2, 3), strict=True):
        out = types.Array(float64, dimensions, "C")
        ptx, _ = cuda.compile_ptx(kernel.py_func, (*inputs, out), cc=(9, 0))
        assert ".target sm_90" in ptx
        assert "fma.rn.f64" in ptx


@pytest.mark.skipif(gpu.absence() is None, reason="there is a GPU")
def test_without_a_gpu_the_error_says_what_is_missing():
    with pytest.raises(RuntimeError, match=r"needs an NVIDIA GPU, its driver.*extra.*Error"):
        spde.study(MODEL, 1, device="cuda")


@pytest.mark.parametrize(("modes", "steps"), [(10**5, 250), (10**5, 1), (20, 10**7), (20, 1000)])
def test_a_full_launch_has_several_blocks_for_each_multiprocessor(modes, steps):
    task = experiment.ItoTask((0, 0), np.zeros((modes, 3)), np.array([modes]), steps)
    threads = tasks.GpuTask(task).chunk * gpu.team_size(task.draws // gpu.GROUP, 1)
    assert threads / gpu.THREADS >= 8 * 132  # An H100's


class Cards(threading.local):
    """A driver with four GPUs, of which each thread may select one."""

    current = None

    def __len__(self):
        return 4

    def __iter__(self):
        return (SimpleNamespace(uuid=f"GPU-{number}") for number in range(4))

    def select(self, number):
        self.current = number


@pytest.fixture
def cards(monkeypatch, tmp_path):
    cards = Cards()
    driver = SimpleNamespace(gpus=cards, select_device=cards.select, current_context=lambda: None)
    monkeypatch.setattr(gpu, "cuda", driver)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    return cards


@pytest.mark.skipif(os.name != "posix", reason="needs file locks")
def test_workers_spread_evenly_over_the_gpus_and_keep_theirs(cards):
    together = threading.Barrier(8)

    def work(_):
        gpu.absence()
        first = cards.current
        together.wait()
        gpu.absence()
        return first, cards.current

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(work, range(8))) == [(n // 2, n // 2) for n in range(8)]


def test_a_driver_without_the_extra_is_told_to_install_it(cards, monkeypatch):
    cards.select(3)
    monkeypatch.setattr(gpu, "find_spec", lambda name: None)
    with pytest.raises(RuntimeError, match=r"pip install.*but the extra is not"):
        spde.study(MODEL, 1, device="cuda")
    assert cards.current == 3
