import io
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from fastest import _run, pmf, spde
from fastest._run import parcels, progress


def squares(start, stop):
    return {"squares": np.arange(start, stop) ** 2, "chunks": np.array([[start, stop]])}


def collect(task, total, name="squares", **options):
    results = list(_run.run(task, total, **{"chunk": 7, "identity": dict, **options}))
    assert [done.start for done in results] == [0] + [done.stop for done in results[:-1]]
    return np.concatenate([done.arrays[name] for done in results])


@pytest.mark.parametrize("workers", [1, 3])
def test_results_come_in_order_from_the_same_chunks(workers):
    np.testing.assert_array_equal(collect(squares, 5000, workers=workers), np.arange(5000) ** 2)
    chunks = collect(squares, 5000, "chunks", workers=workers)
    assert chunks.tolist() == [[start, min(start + 7, 5000)] for start in range(0, 5000, 7)]
    items = np.arange(100.0)
    found = collect(lambda part: {"squares": part**2}, 100, items=items, workers=workers)
    np.testing.assert_array_equal(found, items**2)


@pytest.mark.parametrize("workers", [1, 3])
def test_a_tasks_error_reaches_the_caller(workers):
    def fail(start, stop):
        return squares(start, stop) if start < 700 else 1 / 0

    with pytest.raises(ZeroDivisionError):
        collect(fail, 10**12, workers=workers)
    with pytest.raises(ZeroDivisionError):
        _run.in_threads(fail, 10**12, 7, workers)


class WatchedPool(ThreadPoolExecutor):
    def __init__(self, workers):
        super().__init__(workers)
        self.futures, self.widest, self.with_task = [], 0, 0

    def submit(self, function, parcel, name, task):
        self.with_task += task is not None
        self.futures.append(super().submit(function, parcel, name, task))
        self.widest = max(self.widest, sum(not future.done() for future in self.futures))
        return self.futures[-1]


def test_the_window_grows_to_the_executors_size_and_stays_bounded(monkeypatch):
    monkeypatch.setattr("fastest._run.schedule._REMOTE_SECONDS", 0.01)

    def slow(start, stop):
        time.sleep(0.01)
        return squares(start, stop)

    with WatchedPool(16) as pool:
        collect(slow, 1500, chunk=1, workers=1, executor=pool)
    assert 16 <= pool.widest <= 200
    assert pool.with_task <= 2
    assert not parcels._tasks


@pytest.mark.parametrize("workers", [1, 3])
def test_a_parcel_is_cut_short_when_items_turn_costly(workers, monkeypatch):
    """Ctrl-C, the checkpoint and the bar all wait for parcels."""
    monkeypatch.setattr("fastest._run.schedule._LOCAL_SECONDS", 0.002)

    def uneven(start, stop):
        if 5000 <= start < 5100:
            time.sleep(0.005)
        return squares(start, stop)

    results = list(_run.run(uneven, 20_000, chunk=1, identity=dict, workers=workers))
    assert max(min(done.stop, 5100) - max(done.start, 5000) for done in results) <= 2
    found = np.concatenate([done.arrays["squares"] for done in results])
    np.testing.assert_array_equal(found, np.arange(20_000) ** 2)


def test_blas_is_serial_in_tasks_and_restored_after():
    def blas_threads(*_):
        found = [lib["num_threads"] for lib in threadpool_info() if lib["user_api"] == "blas"]
        return {"threads": np.array(found, int)}

    with threadpool_limits(2):
        before = blas_threads()["threads"].tolist()
        assert set(collect(blas_threads, 70, "threads", workers=3)) <= {1}
        assert blas_threads()["threads"].tolist() == before


def test_blas_stays_serial_until_the_last_of_overlapping_calls_ends():
    def threads():
        return {lib["num_threads"] for lib in threadpool_info() if lib["user_api"] == "blas"}

    first, second = _run.one_blas_thread(), _run.one_blas_thread()
    with threadpool_limits(2), ThreadPoolExecutor(1) as other:
        before = threads(), other.submit(threads).result()
        first.__enter__()
        other.submit(second.__enter__).result()
        first.__exit__(None, None, None)
        assert other.submit(threads).result() <= {1}
        other.submit(second.__exit__, None, None, None).result()
        assert (threads(), other.submit(threads).result()) == before


@pytest.mark.parametrize(
    "options",
    [
        {"replicates": 2_000_000},
        {"replicates": 100, "method": "ito", "modes": [2, 20]},
        {"replicates": 2, "method": "ito", "dt": 1e-6},
    ],
)
def test_studies_on_an_executor_have_the_same_bits(executor, options):
    threaded = spde.study(spde.heat(20), 1, rng=0, **options)
    remote = spde.study(spde.heat(20), 1, rng=0, executor=executor, **options)
    np.testing.assert_array_equal(remote.mle, threaded.mle)


@dataclass
class KillsItsWorkerOnce:
    task: object
    marker: str

    def __call__(self, start, stop):
        if start >= 50 and not os.path.exists(self.marker):
            os.mkdir(self.marker)
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        return self.task(start, stop)


def test_a_study_survives_a_killed_dask_worker(dask_client, tmp_path, monkeypatch):
    options = {"replicates": 60, "method": "ito", "dt": 1e-5, "rng": 0}
    expected, run, marker = spde.study(spde.heat(20), 1, **options), _run.run, tmp_path / "killed"
    monkeypatch.setattr(
        _run, "run", lambda task, *a, **k: run(KillsItsWorkerOnce(task, str(marker)), *a, **k)
    )
    found = spde.study(spde.heat(20), 1, executor=dask_client.get_executor(), **options)
    assert marker.exists()
    np.testing.assert_array_equal(found.mle, expected.mle)


@pytest.mark.parametrize("workers", [1, 2])
def test_ctrl_c_stops_one_very_long_replicate(workers):
    spde.study(spde.heat(1), 1, replicates=1, method="ito")
    threads = threading.active_count()
    timer = threading.Timer(0.2, signal.raise_signal, [signal.SIGINT])
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        spde.study(spde.heat(1), 1, replicates=1, dt=1e-11, method="ito", workers=workers)
    timer.join()
    assert threading.active_count() <= threads


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "long", "wanted", "shown"),
    [
        (Terminal, True, None, True),
        (Terminal, False, None, False),
        (io.StringIO, True, None, False),
        (io.StringIO, False, True, True),
        (Terminal, True, False, False),
    ],
)
def test_progress_shows_for_long_work_on_a_terminal(stream, long, wanted, shown, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setattr(progress, "_PATIENCE", 0 if long else 1e9)
    collect(squares, 100, progress=wanted)
    assert ("100%" in sys.stderr.getvalue()) if shown else not sys.stderr.getvalue()


def test_a_bar_leaves_threads_and_the_start_method_alone():
    program = """
import multiprocessing, threading
from fastest._run.progress import progress_bar
for wanted in (False, True):
    progress_bar(1, wanted).close()
print(threading.active_count(), multiprocessing.get_start_method(allow_none=True))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1 None\n"


def test_progress_shows_for_the_bounds_of_many_curves(monkeypatch):
    t = np.linspace(0.1, 5, 50)
    curves = np.random.default_rng(0).normal(np.exp(-t), 0.01, (3, 50))
    fits = pmf.fit_many(pmf.models.decay, t, curves, (0.1, 10))
    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(progress, "_PATIENCE", 0)
    fits[0].interval(np.log)
    assert not sys.stderr.getvalue()
    fits.interval(np.log)
    assert "100%" in sys.stderr.getvalue()
