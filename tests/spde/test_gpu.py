"""`on_device` tests run on a card, and in a child process on Numba's CUDA simulator."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from fastest import spde
from fastest.spde import _experiment, _gpu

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
    monkeypatch.setattr(_experiment, "_STEPS_PER_TILE", 1536)
    options = {"dt": 1 / steps, "method": method, "rng": 2}
    spde.study(MODEL, 1, replicates=1, device="cuda", checkpoint=tmp_path, **options)
    found = spde.study(MODEL, 1, replicates=2, device="cuda", checkpoint=tmp_path, **options)
    np.testing.assert_allclose(found.mle, spde.study(MODEL, 1, replicates=2, **options).mle, 1e-10)


@on_device
def test_on_device_a_card_that_disagrees_is_refused(monkeypatch):
    honest = _gpu._sums
    monkeypatch.setattr(_gpu, "_sums", lambda *args: honest(*args) * (1 + 1e-9))
    _gpu.require_gpu.cache_clear()
    with pytest.raises(RuntimeError, match="GPU differs from the CPU"):
        spde.study(MODEL, 1, replicates=1, device="cuda")


def test_the_simulator_passes_the_device_tests():
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "on_device"]
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    assert "9 passed" in result.stdout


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
